"""The solver for many groups: a dense block for each, and features for the terms that they share."""

from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from bayesgp._compiler.graph import Values
from bayesgp._utils.checks import check_count
from bayesgp.kernels.base import Kernel
from bayesgp.priors.hyperparameters import Registry
from bayesgp.solvers.base import (
    ApproximationError,
    Factorization,
    Plan,
    Solver,
    System,
    Target,
    require_definite,
    stacked,
)
from bayesgp.solvers.grouped.blocks import BlockPlan, cross_within
from bayesgp.solvers.grouped.structure import Split, best_split
from bayesgp.solvers.grouped.whitening import Whitened, whiten
from bayesgp.solvers.low_rank import Features, LowRankPlan, LowRankUpdate
from bayesgp.solvers.neighbors import geometry
from bayesgp.solvers.neighbors.pivots import greedy_points

_TOLERANCE = 0.1  # The variance that the points may miss, as a fraction of the noise.
_WORTH_REFINING = 0.7  # New points must miss less than this fraction of what the old ones do.


@dataclass(frozen=True, repr=False)
class Grouped(Solver):
    """Exact, for kernels with `Group` or `by=` terms. Time and memory grow as the number of groups.

    Each term that the groups share costs a feature for each distinct value of its columns. `Linear` costs one
    a column.

    Parameters
    ----------
    points : int, optional
        The most features for a shared term. One that needs more is then approximated at so many inducing
        points.
    chosen
        The inducing points that a fit chose for each shared term. Leave it out.

    Examples
    --------
    >>> gp = bg.GP(bg.Matern52(columns="day") + bg.Group("subject"), solver=bg.Grouped(points=100))
    """

    points: int | None = None
    chosen: tuple | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        check_count(self.points, "points")

    def __repr__(self) -> str:
        return "Grouped()" if self.exact else f"Grouped(points={self.points})"

    @property
    def exact(self) -> bool:  # type: ignore[override]
        return self.points is None

    @property
    def _most_features(self) -> float:
        return self.points or np.inf

    def _split(self, system: System) -> Split | None:
        return best_split(system, self._most_features)

    def settled(self, system: System) -> Solver:
        split = self._split(system)
        enough = split is not None and all(len(term.rows) <= self._most_features for term in split.shared)
        return Grouped() if enough else self

    def objection(self, system: System) -> str | None:
        return "the kernel is not a sum with a Group or a `by=` term" if self._split(system) is None else None

    def cost(self, system: System) -> tuple[float, float]:
        split = self._split(system)
        assert split is not None
        return split.cost(self._most_features, system.outputs)

    def prepare(self, system: System) -> Plan:
        split = self._split(system)
        assert split is not None
        blocks = BlockPlan(system, split)
        if not split.shared:
            return blocks
        points = self.chosen or _points(self, system, split, geometry.typical_values(system.registry))
        terms = [
            _Term(system, term.kernel, np.array(Z), len(Z) < len(term.rows))
            for term, Z in zip(split.shared, points, strict=True)
        ]
        return _GroupedPlan(blocks, _SharedFeatures(terms, system), system, self, split)


def _points(solver: Grouped, system: System, split: Split, values: Values) -> tuple:
    """For each shared term, as nested tuples."""
    found = []
    for term in split.shared:
        Z = system.data.X[term.rows]
        if solver.points is not None and len(Z) > solver.points:
            own = replace(
                system,
                data=system.data.subset(term.rows),
                function=replace(system.function, kernel=term.kernel),
            )
            Z = greedy_points(own, values, solver.points)
        found.append(tuple(map(tuple, Z.tolist())))
    return tuple(found)


class _Term:
    """A shared term's features are k(X, Z) U⁻¹, where UᵀU = k(Z, Z). `approximate` says that they miss some of it."""

    def __init__(self, system: System, kernel: Kernel, Z: np.ndarray, approximate: bool) -> None:
        self.kernel, self.Z, self.approximate = kernel, Z, approximate
        self.covariance = Target(kernel, system.function.columns).cross
        self._cross = cache(lambda target: cross_within(target, kernel))

    def symbolic(self, X: Variable, Z: Variable) -> Variable:
        return Whitened()(self.covariance.symbolic(Z, Z), self.covariance.symbolic(Z, X))[0]

    def at(self, target: Target, values: Values, X: np.ndarray) -> np.ndarray:
        if (cross := self._cross(target)) is None:
            return np.zeros((len(X), len(self.Z)))
        with_points = cross.matrix(values, X, self.Z).T.copy()
        features, factor = whiten(self.covariance.triangle(values, self.Z), with_points)
        require_definite(factor[0, 0])
        return features.T

    def missed(self, values: Values, X: np.ndarray, features: np.ndarray) -> np.ndarray:
        return np.maximum(self.covariance.diagonal(values, X) - np.vecdot(features, features), 0.0)


class _SharedFeatures(Features):
    of_mean = False

    def __init__(self, terms: list[_Term], system: System) -> None:
        self.terms, self._system = terms, system
        self._symbols = [
            system.registry.array(f"shared_points{k}", t.Z, static=[1]) for k, t in enumerate(terms)
        ]

    def symbolic(self, X: Variable) -> tuple[Variable, Variable | None]:
        parts = [term.symbolic(X, Z) for term, Z in zip(self.terms, self._symbols, strict=True)]
        missed = [
            pt.maximum(term.kernel.pair(X, X, pt.ones(X.shape[:1])) - pt.sum(part**2, axis=0), 0.0)
            for term, part in zip(self.terms, parts, strict=True)
            if term.approximate
        ]
        return stacked(*parts), sum(missed) if missed else None

    def on_rows(self, values: Values) -> tuple[np.ndarray, np.ndarray | float]:
        X = self._system.data.X
        parts = {term: term.at(self._system.function, values, X) for term in self.terms}
        missed = sum(term.missed(values, X, part) for term, part in parts.items() if term.approximate)
        return np.hstack(list(parts.values())), missed

    def at(self, target: Target, values: Values, X: np.ndarray) -> np.ndarray:
        return np.hstack([term.at(target, values, X) for term in self.terms])


@dataclass(frozen=True, eq=False)
class _GroupedPlan(LowRankPlan):
    solver: Grouped
    split: Split

    def factorize(self, values: Values, noise: np.ndarray) -> Factorization:
        return _WithShared(self, values, noise)


class _WithShared(LowRankUpdate):
    def __init__(self, plan: _GroupedPlan, values: Values, noise: np.ndarray) -> None:
        super().__init__(plan, values, noise)
        self._plan = plan

    @property
    def _missed_over_noise(self) -> float:
        return float(np.mean(self.missed / self.noise))

    def refined_solver(self, rhs: np.ndarray) -> Solver | None:
        solver = self._plan.solver
        other = replace(solver, chosen=_points(solver, self.system, self._plan.split, self.values))
        scratch = replace(self.system, registry=Registry())
        missed = other.prepare(scratch).features.on_rows(self.values)[1]  # type: ignore[attr-defined]
        worth = np.mean(missed / self.noise) < _WORTH_REFINING * self._missed_over_noise - 1e-3
        return other if worth else None

    def approximation_error(self, rhs: np.ndarray) -> ApproximationError:
        count, missed = self._plan.solver.points or 0, self._missed_over_noise
        meaning = f"The {count} inducing points miss a variance of {missed:.2g} times the noise's."
        advice = f"That is above {_TOLERANCE}: try bg.Grouped(points={2 * count})."
        return ApproximationError(missed, meaning, advice if missed > _TOLERANCE else None)

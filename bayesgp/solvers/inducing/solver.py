"""Inducing points: the function is summarised by its values at a few hundred places."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from pytensor.graph import Variable

from bayesgp._compiler import lapack, loops
from bayesgp._compiler.graph import Values
from bayesgp.data import read_inputs
from bayesgp.kernels.basic import White
from bayesgp.solvers.base import (
    ApproximationError,
    Factorization,
    Plan,
    Solver,
    System,
    Target,
    require_definite,
)
from bayesgp.solvers.inducing.ops import BLOCK_ROWS, JITTER, InducingBound
from bayesgp.solvers.neighbors import geometry, local

_TOLERANCE = 0.1  # The variance that the points may miss, as a fraction of the noise.
_CANDIDATES = 10_000
_WORTH_REFINING = 1.0  # Nats.
_CHECKED_ROWS = 2000
_DRAW_NEIGHBORS = 30


@dataclass(frozen=True, eq=False, repr=False)
class Inducing(Solver):
    """Approximate, for smooth functions of many columns: the collapsed variational bound of Titsias (2009).

    Time grows as rows × points², and memory as rows + points². The likelihood is a lower bound.

    Parameters
    ----------
    points
        How many rows to choose as inducing points, by greedy variance reduction, and again at the
        optimum. Or the points themselves, as an array or a table like X, which then stay as they are.
    """

    exact: ClassVar[bool] = False
    points: Any = 500
    chosen: np.ndarray | None = field(default=None, kw_only=True)  # What a fit chose for a count.
    names: tuple[str, ...] | None = field(default=None, kw_only=True)  # The columns of a given table.

    def __post_init__(self) -> None:
        points, names = self.points, self.names
        if isinstance(points, int | np.integer) and not isinstance(points, bool) and points >= 1:
            points = int(points)
        elif np.isscalar(points) or points is None:
            raise ValueError(
                f"points must be a whole number of 1 or more, or a table like X, not {points!r}."
            )
        else:
            try:
                points, schema = read_inputs(points)
            except ValueError as error:
                raise ValueError(
                    f"points must be a count, or a table like X. Read as such, {error}"
                ) from error
            names = schema.names if schema.named else names  # type: ignore[assignment]
        chosen = None if self.chosen is None else np.array(self.chosen, dtype=float)
        vars(self).update(points=points, chosen=chosen, names=None if names is None else tuple(names))

    @property
    def count(self) -> int:
        return self.points if isinstance(self.points, int) else len(self.points)

    def _key(self) -> tuple:
        arrays = (np.asarray(v) for v in (self.points, self.chosen) if v is not None)
        return self.names, *((array.shape, array.tobytes()) for array in arrays)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Inducing) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        return f"Inducing(points={self.count if isinstance(self.points, int) else f'<{self.count} given>'})"

    def objection(self, system: System) -> str | None:
        inputs, given = system.data.inputs, self.chosen if isinstance(self.points, int) else self.points
        if given is not None and given.shape[1] != len(inputs.columns):
            return f"its points have {given.shape[1]} column(s), and X has {len(inputs.columns)}"
        if self.names and inputs.named and len(self.names) > 1 and set(self.names) != set(inputs.names):
            return f"its points have the columns {list(self.names)}, and X has {inputs.names}"
        if not isinstance(self.points, int) and any(column.kind == "category" for column in inputs.columns):
            return "X has a categorical column, so `points` must be a count"
        return None

    def cost(self, system: System) -> tuple[float, float]:
        rows, columns = system.data.X.shape
        size = min(self.count, rows) if isinstance(self.points, int) else self.count
        per_pair = 5 * size / 9e10 + len(system.covariance.program.steps) / 1e10
        memory = 8 * size * (10 * size + 3 * BLOCK_ROWS) + 64 * rows * (columns + system.data.y.shape[1])
        return (rows + 2 * size) * size * per_pair, memory

    def prepare(self, system: System) -> Plan:
        _require_noise(system)
        if not isinstance(self.points, int):
            inputs = system.data.inputs
            by_name = self.names and inputs.named and len(self.names) > 1
            Z = self.points[:, [self.names.index(n) for n in inputs.names]] if by_name else self.points  # type: ignore[union-attr]
        elif (Z := self.chosen) is None:
            Z = greedy_points(system, geometry.typical_values(system.registry), self.points)
        Z = np.ascontiguousarray(Z)
        return _InducingPlan(self, system, Z, system.registry.array("inducing_points", Z, static=[1]))


def _require_noise(system: System) -> None:
    settings = [h.setting for h in system.registry.hyperparameters if h.role == "noise"]
    if (
        any(isinstance(setting, np.ndarray) and not setting.any() for setting in settings)
        and (system.data.yerr is None or not system.data.yerr.all())
        and not system.kernel.has(White)
    ):
        raise ValueError(
            "Inducing needs noise in every row, since its bound divides by the noise variance. "
            "bg.Vecchia() and bg.Dense() fit data without noise."
        )


def greedy_points(system: System, values: Values, count: int) -> np.ndarray:
    """Rows, each the one whose variance is the largest given those before: a pivoted Cholesky factorisation.

    On large data the candidates are an even spread of rows. Where no variance is left, so are the last points.
    """
    X = system.data.X
    X = X[geometry.coarse_to_fine(geometry.Space(X, geometry.column_weights(system, values))(X))]
    X = X[: max(_CANDIDATES, 2 * count)]
    X = X[np.sort(np.unique(X, axis=0, return_index=True)[1])]
    if len(X) <= count:
        return X
    (left, right, theta), fill = (
        system.covariance.arrays(values, X, X),
        loops.block(system.covariance.program),
    )
    variance = geometry.paired(system, values, X, X)
    factor, picked, unit = np.empty((count, len(X))), [], 100 * JITTER * variance.max()
    for k in range(count if unit > 0 else 0):
        best = int(np.argmax(np.round(variance / unit)))  # Round-off does not decide between equals.
        if not variance[best] > unit:
            break
        fill(factor[k : k + 1], left[:, [best]].copy(), right, theta, False)
        factor[k] = (factor[k] - factor[:k, best] @ factor[:k]) / np.sqrt(variance[best])
        variance -= factor[k] ** 2
        picked.append(best)
    return X[list(dict.fromkeys([*picked, *range(count)]))[:count]]


@dataclass(frozen=True, eq=False)
class _InducingPlan(Plan):
    solver: Inducing
    system: System
    Z: np.ndarray
    symbol: Variable

    def log_density(self, X: Variable, noise: Variable, residual: Variable) -> Variable:
        covariance = self.system.covariance
        operands = *covariance.operands(X), *covariance.operands(self.symbol)[:2], noise, residual.T
        return InducingBound(covariance.program)(*operands)[0]

    def factorize(self, values: Values, noise: np.ndarray) -> Factorization:
        return _LowRank(self.solver, self.system, self.Z, values, noise)


class _LowRank(Factorization):
    """S is AAᵀ + Λ, for the rows' features A and their noise Λ, which includes any `White` part.

    The complexity includes the bound's penalty for the variance that the points miss, and predictions and
    leave-one-out count that variance too.
    """

    def __init__(
        self, solver: Inducing, system: System, Z: np.ndarray, values: Values, noise: np.ndarray
    ) -> None:
        super().__init__(values, noise)
        self._solver, self._system, self._Z, covariance, X = (
            solver,
            system,
            Z,
            system.covariance,
            system.data.X,
        )
        operands = *covariance.arrays(values, X, X), *covariance.arrays(values, Z, Z)[:2]
        state = InducingBound(covariance.program).evaluate(*operands, noise, np.zeros((1, len(X))))
        bound, (_, self._complexity), self._whitener, _, self._root, _, self._total_noise, gap = state
        require_definite(bound)
        lapack.invert_factor(self._root)
        self._missed = np.maximum(gap, 0.0)

    def _with_rows(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Some of the rows at a time, with their covariances with the inducing points."""
        X = self._system.data.X
        for start in range(0, len(X), BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            yield block, self._system.covariance.matrix(self.values, X[block], self._Z)

    def _whitened_projection(self, rhs: np.ndarray) -> np.ndarray:
        """R⁻ᵀAᵀΛ⁻¹ rhs, transposed, where RᵀR = I + AᵀΛ⁻¹A."""
        weighted = rhs / self._total_noise[:, None]
        projected = np.zeros((rhs.shape[1], len(self._Z)))
        for block, cross in self._with_rows():
            projected += weighted[block].T @ cross
        lapack.whiten_rows(self._whitener, projected)
        return self._spread(projected)

    def _coefficients(self, rhs: np.ndarray) -> np.ndarray:
        """The posterior mean of the features' coefficients: points × columns."""
        return np.triu(self._root) @ self._whitened_projection(rhs).T

    def terms(self, rhs: np.ndarray) -> tuple[float, float]:
        squares = np.sum(rhs**2 / self._total_noise[:, None]) - np.sum(self._whitened_projection(rhs) ** 2)
        return float(squares) / 2, rhs.shape[1] * float(self._complexity)

    def solve(self, rhs: np.ndarray) -> np.ndarray:
        weights = np.triu(self._whitener) @ self._coefficients(rhs)
        fitted = np.vstack([cross @ weights for _, cross in self._with_rows()])
        return (rhs - fitted) / self._total_noise[:, None]

    def leave_one_out(self, rhs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, _, after = self._project(self._system.function, self._system.data.X, rhs)
        kept = np.maximum(1 - after / self._total_noise, 1e-16)
        return (rhs - mean) / kept[:, None], self._total_noise / kept + self._missed

    def refined_solver(self, rhs: np.ndarray) -> Solver | None:
        if not isinstance(self._solver.points, int):
            return None
        Z = greedy_points(self._system, self.values, self._solver.points)
        other = _LowRank(self._solver, self._system, Z, self.values, self.noise)
        gain = sum(self.terms(rhs)) - sum(other.terms(rhs))
        return replace(self._solver, chosen=Z) if gain > _WORTH_REFINING else None

    def approximation_error(self, rhs: np.ndarray) -> ApproximationError:
        count, missed = len(self._Z), float(np.mean(self._missed / self._total_noise))
        meaning = f"The {count} inducing points miss a variance of {missed:.2g} times the noise's."
        remedy = f"try bg.Inducing(points={2 * count}), or bg.Vecchia() for a rough function of few columns."
        if missed > _TOLERANCE:
            return ApproximationError(missed, meaning, f"That is above {_TOLERANCE}: {remedy}")
        # With far too few points, the optimum is a smooth function that they do cover, and much noise.
        if (alike := self._likeness(rhs)) > 0.1:
            advice = f"Yet neighbouring rows have like residuals (correlation {alike:.2f}), so detail may be passing for noise: "
            return ApproximationError(missed, meaning, advice + remedy)
        return ApproximationError(missed, meaning)

    def _likeness(self, rhs: np.ndarray) -> float:
        """The correlation between the residuals of rows and of their nearest rows, or 0 if chance explains it."""
        X = self._system.data.X
        if len(X) <= len(self._Z):
            return 0.0
        points = geometry.separated(geometry.Space.of_ranges(X)(X))
        rows = np.linspace(0, len(X) - 1, min(len(X), _CHECKED_ROWS)).astype(int)
        others = geometry.nearest(geometry.build_tree(points), points[rows], 2)[:, 1]
        signs = np.sign(self.solve(rhs))  # Outliers do not sway them.
        agreement = float(np.mean(signs[rows] * signs[others]))
        return float(np.sin(np.pi / 2 * agreement)) if agreement > 5 / np.sqrt(len(rows)) else 0.0

    def _features(self, target: Target, X: np.ndarray) -> np.ndarray:
        features = target.cross.matrix(self.values, X, self._Z)
        lapack.whiten_rows(self._whitener, features)
        return features

    def _spread(self, features: np.ndarray) -> np.ndarray:
        """Overwrite features with a root of the posterior covariance of the function that they span."""
        lapack.whiten_rows(self._root, features)
        return features

    def _project(
        self, target: Target, X: np.ndarray, rhs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mean, and the variance of the part that the points span, before and after the data."""
        coefficients = self._coefficients(rhs)
        mean, (before, after) = np.empty((len(X), rhs.shape[1])), np.empty((2, len(X)))
        for start in range(0, len(X), BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            features = self._features(target, X[block])
            mean[block], before[block] = features @ coefficients, np.vecdot(features, features)
            after[block] = np.vecdot(spread := self._spread(features), spread)
        return mean, before, after

    def conditional(self, target: Target, X: np.ndarray, rhs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, before, after = self._project(target, X, rhs)
        return mean, target.prior.diagonal(self.values, X) - before + after

    def joint(self, target: Target, X: np.ndarray, rhs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        features = self._features(target, X)
        mean, missed = (
            features @ self._coefficients(rhs),
            target.prior.matrix(self.values, X) - features @ features.T,
        )
        return mean, missed + (spread := self._spread(features)) @ spread.T

    def sample(
        self, target: Target, X: np.ndarray, rhs: np.ndarray, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """On many points, the part that the inducing points miss is drawn from each point's neighbours."""
        if len(X) <= local.FEW_POINTS:
            return super().sample(target, X, rhs, count, rng)
        values = self.values
        path = local.Path(target, X, geometry.column_weights(self._system, values), _DRAW_NEIGHBORS)

        def unexplained(matrices: np.ndarray, slots: np.ndarray) -> None:
            points, places = np.unique(slots.T, return_inverse=True)
            features = self._features(target, path.X[np.maximum(points, 0)])[places]
            matrices -= np.moveaxis(features @ features.mT, 0, -1)

        # In a tree's order, the sets of a chunk share most of their points.
        order, parts = path.nearby_order(), [*path.prior_parts(values, 0), unexplained]
        with np.errstate(all="ignore"):  # The upper triangles hold anything.
            weights, variances = (v[np.argsort(order)] for v in local.regress(path.sets[order], parts))
        draws = path.draw(weights, variances, count * rhs.shape[1], rng)
        normal = rng.standard_normal((len(self._Z), draws.shape[1]))
        coefficients = np.tile(self._coefficients(rhs), count) + np.triu(self._root) @ normal
        for start in range(0, len(draws), BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            draws[block] += self._features(target, path.X[block]) @ coefficients
        return path.restore(draws, count)

"""Inducing points: the function is summarised by its values at a few hundred places."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from pytensor.graph import Variable

from bayesgp._compiler import lapack, loops
from bayesgp._compiler.graph import Values
from bayesgp.data import read_inputs
from bayesgp.kernels.basic import White
from bayesgp.priors.hyperparameters import Registry
from bayesgp.solvers.base import (
    ApproximationError,
    Draw,
    Factorization,
    Plan,
    Solver,
    Target,
    Task,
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

    def objection(self, task: Task) -> str | None:
        inputs, given = task.data.inputs, self.chosen if isinstance(self.points, int) else self.points
        if given is not None and given.shape[1] != len(inputs.columns):
            return f"its points have {given.shape[1]} column(s), and X has {len(inputs.columns)}"
        if self.names and inputs.named and len(self.names) > 1 and set(self.names) != set(inputs.names):
            return f"its points have the columns {list(self.names)}, and X has {inputs.names}"
        if not isinstance(self.points, int) and any(column.kind == "category" for column in inputs.columns):
            return "X has a categorical column, so `points` must be a count"
        return None

    def cost(self, task: Task) -> tuple[float, float]:
        rows, columns = task.data.X.shape
        size = min(self.count, rows) if isinstance(self.points, int) else self.count
        per_pair = 5 * size / 9e10 + len(task.covariance.program.steps) / 1e10
        memory = 8 * size * (10 * size + 3 * BLOCK_ROWS) + 64 * rows * (columns + task.data.y.shape[1])
        return (rows + 2 * size) * size * per_pair, memory

    def prepare(self, task: Task, registry: Registry) -> Plan:
        _require_noise(task, registry)
        if not isinstance(self.points, int):
            inputs = task.data.inputs
            by_name = self.names and inputs.named and len(self.names) > 1
            Z = self.points[:, [self.names.index(n) for n in inputs.names]] if by_name else self.points  # type: ignore[union-attr]
        elif (Z := self.chosen) is None:
            Z = greedy_points(task, geometry.typical_values(registry), self.points)
        Z = np.ascontiguousarray(Z)
        return _InducingPlan(self, task, Z, registry.array("inducing_points", Z, static=[1]))


def _require_noise(task: Task, registry: Registry) -> None:
    settings = [h.setting for h in registry.hyperparameters if h.role == "noise"]
    if (
        any(isinstance(setting, np.ndarray) and not setting.any() for setting in settings)
        and (task.data.yerr is None or not task.data.yerr.all())
        and not task.kernel.has(White)
    ):
        raise ValueError(
            "Inducing needs noise in every row, since its bound divides by the noise variance. "
            "bg.Vecchia() and bg.Dense() fit data without noise."
        )


def greedy_points(task: Task, values: Values, count: int) -> np.ndarray:
    """Rows, each the one whose variance is the largest given those before: a pivoted Cholesky factorisation.

    On large data the candidates are an even spread of rows. Where no variance is left, so are the last points.
    """
    X = task.data.X
    X = X[geometry.coarse_to_fine(geometry.Space(X, geometry.column_weights(task, values))(X))]
    X = X[: max(_CANDIDATES, 2 * count)]
    X = X[np.sort(np.unique(X, axis=0, return_index=True)[1])]
    if len(X) <= count:
        return X
    (left, right, theta), fill = task.covariance.arrays(values, X, X), loops.block(task.covariance.program)
    variance = geometry.paired(task, values, X, X)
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
    task: Task
    Z: np.ndarray
    symbol: Variable

    def log_density(self, X: Variable, noise: Variable, residual: Variable) -> Variable:
        covariance = self.task.covariance
        operands = *covariance.operands(X), *covariance.operands(self.symbol)[:2], noise, residual.T
        return InducingBound(covariance.program)(*operands)[0]

    def factorize(self, draw: Draw) -> "_LowRank":
        return _LowRank(self.task, self.Z, draw)

    def refined(self, draw: Draw) -> Solver | None:
        if not isinstance(self.solver.points, int):
            return None
        Z = greedy_points(self.task, draw.values, self.solver.points)
        gain = sum(self.factorize(draw).terms()) - sum(_LowRank(self.task, Z, draw).terms())
        return replace(self.solver, chosen=Z) if gain > _WORTH_REFINING else None

    def error(self, draw: Draw) -> ApproximationError:
        fit = self.factorize(draw)
        missed = float(np.mean(fit.gap / fit.noise))
        meaning = f"The {len(self.Z)} inducing points miss a variance of {missed:.2g} times the noise's."
        remedy = (
            f"try bg.Inducing(points={2 * len(self.Z)}), or bg.Vecchia() for a rough function of few columns."
        )
        if missed > _TOLERANCE:
            return ApproximationError(missed, meaning, f"That is above {_TOLERANCE}: {remedy}")
        # With far too few points, the optimum is a smooth function that they do cover, and much noise.
        if (alike := self._likeness(fit)) > 0.1:
            advice = f"Yet neighbouring rows have like residuals (correlation {alike:.2f}), so detail may be passing for noise: "
            return ApproximationError(missed, meaning, advice + remedy)
        return ApproximationError(missed, meaning)

    def _likeness(self, fit: "_LowRank") -> float:
        """The correlation between the residuals of rows and of their nearest rows, or 0 if chance explains it."""
        X = self.task.data.X
        if len(X) <= len(self.Z):
            return 0.0
        points = geometry.separated(geometry.Space.of_ranges(X)(X))
        rows = np.linspace(0, len(X) - 1, min(len(X), _CHECKED_ROWS)).astype(int)
        others = geometry.nearest(geometry.build_tree(points), points[rows], 2)[:, 1]
        signs = np.sign(fit.errors)  # Outliers do not sway them.
        agreement = float(np.mean(signs[rows] * signs[others]))
        return float(np.sin(np.pi / 2 * agreement)) if agreement > 5 / np.sqrt(len(rows)) else 0.0


class _LowRank(Factorization):
    """The complexity includes the bound's penalty for the variance that the points miss."""

    def __init__(self, task: Task, Z: np.ndarray, draw: Draw) -> None:
        super().__init__(draw)
        self._task, self._Z, covariance, X = task, Z, task.covariance, task.data.X
        operands = *covariance.arrays(draw.values, X, X), *covariance.arrays(draw.values, Z, Z)[:2]
        bound, self._terms, self._whitener, _, self._root, self._v, self.noise, gap = InducingBound(
            covariance.program
        ).evaluate(*operands, draw.noise, draw.residual.T)
        require_definite(bound)
        lapack.invert_factor(self._root)
        self.gap = np.maximum(gap, 0.0)

    def terms(self) -> tuple[float, float]:
        return float(self._terms[0]), float(self._terms[1])

    def _features(self, target: Target, X: np.ndarray) -> np.ndarray:
        features = target.cross.matrix(self.draw.values, X, self._Z)
        lapack.whiten_rows(self._whitener, features)
        return features

    def _spread(self, features: np.ndarray) -> np.ndarray:
        """Overwrite features with a root of the posterior covariance of the function that they span."""
        lapack.whiten_rows(self._root, features)
        return features

    def _project(self, target: Target, X: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mean, and the variance of the part that the points span, before and after the data."""
        mean, (before, after) = np.empty((len(X), len(self._v))), np.empty((2, len(X)))
        for start in range(0, len(X), BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            features = self._features(target, X[block])
            mean[block], before[block] = features @ self._v.T, np.vecdot(features, features)
            after[block] = np.vecdot(spread := self._spread(features), spread)
        return mean, before, after

    @cached_property
    def _left_out(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's error and variance as `conditional` would predict it from the other rows."""
        mean, _, after = self._project(self._task.function, self._task.data.X)
        kept = np.maximum(1 - after / self.noise, 1e-16)
        return (self.draw.residual - mean) / kept[:, None], self.noise / kept + self.gap

    @property
    def errors(self) -> np.ndarray:
        return self._left_out[0]

    # These two serve leave-one-out, so they count the variance that the points miss, as predictions do.

    def solved(self) -> np.ndarray:
        return self.errors / self._left_out[1][:, None]

    def inverse_diagonal(self) -> np.ndarray:
        return 1 / self._left_out[1]

    def conditional(self, target: Target, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, before, after = self._project(target, X)
        return mean, target.prior.diagonal(self.draw.values, X) - before + after

    def joint(self, target: Target, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        features = self._features(target, X)
        mean, missed = features @ self._v.T, target.prior.matrix(self.draw.values, X) - features @ features.T
        return mean, missed + (spread := self._spread(features)) @ spread.T

    def sample(self, target: Target, X: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """On many points, the part that the inducing points miss is drawn from each point's neighbours."""
        if len(X) <= local.FEW_POINTS:
            return super().sample(target, X, count, rng)
        values = self.draw.values
        path = local.Path(target, X, geometry.column_weights(self._task, values), _DRAW_NEIGHBORS)

        def unexplained(matrices: np.ndarray, slots: np.ndarray) -> None:
            points, places = np.unique(slots.T, return_inverse=True)
            features = self._features(target, path.X[np.maximum(points, 0)])[places]
            matrices -= np.moveaxis(features @ features.mT, 0, -1)

        # In a tree's order, the sets of a chunk share most of their points.
        order, parts = path.nearby_order(), [*path.prior_parts(values, 0), unexplained]
        with np.errstate(all="ignore"):  # The upper triangles hold anything.
            weights, variances = (v[np.argsort(order)] for v in local.regress(path.sets[order], parts))
        draws = path.draw(weights, variances, count * len(self._v), rng)
        normal = rng.standard_normal((len(self._Z), draws.shape[1]))
        coefficients = np.tile(self._v.T, count) + np.triu(self._root) @ normal
        for start in range(0, len(draws), BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            draws[block] += self._features(target, path.X[block]) @ coefficients
        return path.restore(draws, count)

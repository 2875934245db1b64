"""Vecchia's approximation: each row is conditioned on its nearest earlier rows, not on all of them."""

from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import ClassVar

import numpy as np
from pytensor.graph import Variable
from scipy.spatial import KDTree

from bayesgp.priors.hyperparameters import Registry
from bayesgp.solvers.base import ApproximationError, Draw, Factorization, Plan, Solver, Target, Task
from bayesgp.solvers.neighbors import geometry, lanes, local
from bayesgp.solvers.vecchia.ops import VecchiaLogDensity

_TOLERANCE = 0.02  # Nats a row: the sd of a row given its neighbours is then 2% too large.
_CHECKED_ROWS = 1024
_RESHAPED = 1.3  # Neighbours are chosen again when two columns' weights change by this much between them.
_BLOCK_POINTS = 8192
_BLOCK_ENTRIES = 4_000_000
_MOST_JOINT_ROWS = 100_000


@dataclass(frozen=True)
class Vecchia(Solver):
    """Approximate, for any kernel on scattered data in few columns. Time and memory grow as the rows.

    Parameters
    ----------
    neighbors
        How many nearby rows each row is conditioned on; a new point gets four times as many. Time grows
        between its square and its cube. With one less than there are rows, the result is exact.
    weights
        What each column is multiplied by before distances are taken. Left out, they follow the kernel's
        length scales, and a fit updates them at its optimum.
    """

    exact: ClassVar[bool] = False
    neighbors: int = 20
    weights: tuple[float, ...] | None = field(default=None, repr=False, kw_only=True)
    adapt: bool | None = field(default=None, repr=False, kw_only=True)  # Whether a fit may change `weights`.

    def __post_init__(self) -> None:
        count = self.neighbors
        if isinstance(count, bool) or not isinstance(count, int | np.integer) or count < 1:
            raise ValueError(f"neighbors must be a whole number of 1 or more, not {count!r}.")
        object.__setattr__(self, "neighbors", int(count))
        object.__setattr__(self, "adapt", self.weights is None if self.adapt is None else bool(self.adapt))
        if self.weights is not None:
            weights = np.ravel(self.weights).astype(float)
            if not np.all(np.isfinite(weights) & (weights >= 0)):
                raise ValueError(f"weights must be finite and non-negative, not {self.weights!r}.")
            object.__setattr__(self, "weights", tuple(weights.tolist()))

    @property
    def wider(self) -> int:
        """The neighbours of a new point, and of the model that the error is measured against."""
        return min(4 * self.neighbors, self.neighbors + 100)

    def objection(self, task: Task) -> str | None:
        if self.weights is not None and len(self.weights) != task.data.X.shape[1]:
            return f"it has {len(self.weights)} weight(s) for {task.data.X.shape[1]} column(s)"
        return None

    def cost(self, task: Task) -> tuple[float, float]:
        (rows, columns), size = task.data.X.shape, min(self.neighbors + 1, task.data.rows)
        per_row = size**2 * len(task.covariance.program.steps) / 1e10 + size**3 / 5e10
        memory = (
            rows * (20 * size + 64 * (columns + task.data.y.shape[1]))
            + 8 * lanes.LANES * min(self.wider, rows) ** 2
        )
        return max(rows, lanes.LANES) * per_row, memory

    def prepare(self, task: Task, registry: Registry) -> Plan:
        return _VecchiaPlan(self, task, registry)


class _VecchiaPlan(Plan):
    def __init__(self, solver: Vecchia, task: Task, registry: Registry) -> None:
        self.solver, self.task, X = solver, task, task.data.X
        self.neighbors = min(solver.neighbors, len(X) - 1)
        self.weights = np.array(
            solver.weights or geometry.column_weights(task, geometry.typical_values(registry))
        )
        self._space = geometry.Space(X, self.weights)
        self._order = geometry.coarse_to_fine(points := self._space(X))
        self._points = geometry.separated(points[self._order])
        self._trees: list[KDTree] = [geometry.build_tree(self._points)]
        while (size := self._trees[-1].n // 4) > solver.neighbors and len(self._trees) < 5:
            self._trees.append(geometry.build_tree(self._points[:size]))
        # In the tree's order, consecutive sets share most of their rows, which keeps those in the cache.
        self.sets = lanes.pack(self._sets(self.neighbors, self._trees[0].indices))
        self.summands = registry.array("vecchia_sets", self.sets)
        self._remembered = lru_cache(maxsize=32)(self._search)

    def _sets(self, count: int, positions: np.ndarray) -> np.ndarray:
        """For these positions in the order, the rows of their neighbours and then their own."""
        rows = np.append(self._order, -1).astype(np.int32)
        return rows[geometry.earlier_neighbors(self._points, count, positions)]

    def _search(self, key: bytes) -> tuple[np.ndarray, np.ndarray]:
        points = self._space(np.frombuffer(key).reshape(-1, self.task.data.X.shape[1]))
        count = min(self.solver.wider, len(self._points))
        sets = self._order[geometry.near_and_far(self._trees, points, count)]
        rows, sets = np.unique(sets, return_inverse=True)
        return rows, sets.astype(np.int32)

    def around(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows that new points are predicted from, and each point's set among those. All draws ask."""
        return self._remembered(X.tobytes())

    def log_density(self, X: Variable, noise: Variable, residual: Variable) -> Variable:
        covariance = self.task.covariance
        operands = *covariance.operands(X), noise, residual.T, self.summands
        return VecchiaLogDensity(covariance.program)(*operands)[0]

    def factorize(self, draw: Draw) -> Factorization:
        return _SparseInverse(self, draw)

    def row_parts(self, draw: Draw, rows: np.ndarray, size: int) -> list[local.Assemble]:
        """S within the first `size` slots, which index these rows."""
        X, slots = self.task.data.X[rows], slice(0, size)
        noise = draw.noise[rows] if len(draw.noise) > 1 else draw.noise.copy()
        return [
            local.kernel_part(self.task.covariance, draw.values, X, X, slots, slots),
            local.noise_part(noise, slots),
        ]

    def refined(self, draw: Draw) -> Solver | None:
        if not self.solver.adapt or self.neighbors == len(self._points) - 1:
            return None
        weights, span = geometry.column_weights(self.task, draw.values), np.ptp(self.task.data.X, axis=0)
        # A column along which all the data lie closer together than neighbours do counts for nothing.
        least = 0.3 * (self.neighbors / len(self._points)) ** (1 / max(len(span) - 1, 1))
        old, new = (np.maximum(w * span / ((w * span).max() or 1.0), least) for w in (self.weights, weights))
        if np.ptp(np.log(new / old)) < np.log(_RESHAPED):
            return None
        return replace(self.solver, weights=tuple(weights))

    def error(self, draw: Draw) -> ApproximationError:
        """The Kullback-Leibler divergence is the mean log ratio of the rows' conditional sds."""
        self.factorize(draw).terms()  # Raises for a kernel that is not a valid covariance.
        rows, count = len(self._points), self.neighbors
        more, loss = min(self.solver.wider, rows - 1), 0.0
        if more > count:
            wide = self._sets(more, np.linspace(0, rows - 1, min(rows, _CHECKED_ROWS)).astype(int))
            narrow_variance, wide_variance = (
                local.regress(sets, self.row_parts(draw, np.arange(rows), sets.shape[1]))[1]
                for sets in (wide[:, [*range(count), more]], wide)
            )
            loss = float(np.mean(np.log(narrow_variance / np.maximum(wide_variance, draw.noise.min()))) / 2)
        meaning = (
            f"With {count} neighbours, Vecchia's approximation is {max(loss, 0.0):.2g} nats a row from "
            + ("the exact model." if more == rows - 1 else f"that with {more}.")
        )
        advice = f"That is above {_TOLERANCE}: try bg.Vecchia(neighbors={2 * count})."
        return ApproximationError(max(loss, 0.0), meaning, advice if loss > _TOLERANCE else None)


class _SparseInverse(Factorization):
    """S⁻¹ = Σ uuᵀ/v over the rows. Prediction needs none of it, so it is computed on first use."""

    def __init__(self, plan: _VecchiaPlan, draw: Draw) -> None:
        super().__init__(draw)
        self._plan, self._X = plan, plan.task.data.X

    @cached_property
    def _rows(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """u, r/v and v."""
        covariance, draw = self._plan.task.covariance, self.draw
        operands = *covariance.arrays(draw.values, self._X, self._X), draw.noise, draw.residual.T
        total, u, _, scaled, variance = VecchiaLogDensity(covariance.program).evaluate(
            *operands, self._plan.sets
        )
        if not np.isfinite(total):
            raise _not_positive_definite()
        return u, scaled, variance

    def terms(self) -> tuple[float, float]:
        _, scaled, variance = self._rows
        variance = variance.ravel()[: len(self._X)]
        squares = (scaled**2).sum(axis=1).ravel()[: len(self._X)]
        return float(squares @ variance) / 2, scaled.shape[1] * float(np.log(variance).sum()) / 2

    def _sum_by_row(self, entries: np.ndarray) -> np.ndarray:
        return np.bincount(self._plan.sets.ravel() + 1, entries.ravel())[1:]

    def solved(self) -> np.ndarray:
        u, scaled, _ = self._rows
        return np.column_stack([self._sum_by_row(u * scaled[:, None, k]) for k in range(scaled.shape[1])])

    def inverse_diagonal(self) -> np.ndarray:
        u, _, variance = self._rows
        return self._sum_by_row(u * u / variance[:, None])

    def _regress(
        self, target: Target, X: np.ndarray, rows: np.ndarray, sets: np.ndarray, own: np.ndarray, prior: list
    ) -> tuple[np.ndarray, np.ndarray]:
        """Regress on `sets` of these rows and on the `own` sets of new points, which `prior` assembles."""
        size, end = sets.shape[1], sets.shape[1] + own.shape[1]
        cross = local.kernel_part(
            target.cross, self.draw.values, X, self._X[rows], slice(size, end), slice(0, size)
        )
        parts = [*self._plan.row_parts(self.draw, rows, size), cross, *prior]
        return local.regress(np.hstack([sets, own]), parts)

    def _weights(self, target: Target, X: np.ndarray) -> tuple[np.ndarray, ...]:
        """The rows in use, the sparse weights of each point on them, and its variance."""
        rows, sets = self._plan.around(X)
        last = slice(sets.shape[1], sets.shape[1] + 1)
        prior = local.kernel_part(target.prior, self.draw.values, X, X, last, last)
        weights, variance = self._regress(target, X, rows, sets, np.arange(len(X))[:, None], [prior])
        if not np.all(variance >= -1e-6 * target.prior.diagonal(self.draw.values, X)):
            raise _not_positive_definite()
        return rows, local.weight_matrix(weights, sets, len(rows)), variance

    def conditional(self, target: Target, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = np.empty((len(X), self.draw.residual.shape[1])), np.empty(len(X))
        for start in range(0, len(X), _BLOCK_POINTS):
            block = slice(start, start + _BLOCK_POINTS)
            rows, weights, variance[block] = self._weights(target, X[block])
            mean[block] = weights @ self.draw.residual[rows]
        return mean, variance

    def joint(self, target: Target, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The covariance of the errors of `conditional`'s means, so its diagonal holds their variances."""
        (rows, weights, _), values = self._weights(target, X), self.draw.values
        if len(rows) > _MOST_JOINT_ROWS:
            raise ValueError(
                f"The covariance of these {len(X):,} points rests on {len(rows):,} rows, and Vecchia takes at "
                f"most {_MOST_JOINT_ROWS:,}. Use fewer points, `fit.draw`, or bg.Inducing()."
            )
        points, kernel, by_column = self._X[rows], self._plan.task.covariance, weights.tocsc()  # type: ignore[attr-defined]
        diagonal = kernel.diagonal(values, points) + np.resize(self.draw.noise, len(self._X))[rows]
        total, step = target.prior.matrix(values, X), _BLOCK_ENTRIES // max(len(rows), len(X))
        for start in range(0, len(rows), step):
            block = slice(start, start + step)
            S = kernel.matrix(values, points, points[block])
            np.fill_diagonal(S[block], diagonal[block])
            total += by_column[:, block] @ (weights @ S - 2 * target.cross.matrix(values, X, points[block])).T
        return weights @ self.draw.residual[rows], (total + total.T) / 2

    def sample(self, target: Target, X: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        if len(X) <= local.FEW_POINTS and len(self._plan.around(X)[0]) <= local.FEW_POINTS:
            return super().sample(target, X, count, rng)
        path = local.Path(target, X, self._plan.weights, max(self._plan.solver.neighbors, 20))
        weights, variances, prior = np.empty(path.sets[:, 1:].shape), np.empty(len(path.X)), None
        for start in range(0, len(path.X), _BLOCK_POINTS):
            block = slice(start, start + _BLOCK_POINTS)
            rows, sets = self._plan.around(path.X[block])
            prior = prior or path.prior_parts(self.draw.values, sets.shape[1])
            found, variances[block] = self._regress(target, path.X, rows, sets, path.sets[block], prior)
            weights[block] = found[:, sets.shape[1] :]
        mean = self.conditional(target, path.X)[0]
        draws = path.draw(weights, variances, count * mean.shape[1], rng)
        return path.restore(draws + np.tile(mean, count), count)


def _not_positive_definite() -> np.linalg.LinAlgError:
    return np.linalg.LinAlgError(
        "The covariance matrix of a set of neighbours is not positive definite. Check that the kernel is a "
        "valid covariance, or allow for more noise."
    )

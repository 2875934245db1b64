"""Vecchia's approximation: each row is conditioned on its nearest earlier rows, not on all of them."""

from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import ClassVar

import numpy as np
from pytensor.graph import Variable
from scipy import sparse
from scipy.spatial import KDTree

from bayesgp._compiler.graph import Values
from bayesgp._utils.checks import is_count
from bayesgp.solvers.base import (
    ApproximationError,
    Factorization,
    Plan,
    Solver,
    System,
    Target,
    from_precision,
)
from bayesgp.solvers.neighbors import geometry, lanes, local
from bayesgp.solvers.vecchia.ops import VecchiaLogDensity

_TOLERANCE = 0.02  # Nats a row: the sd of a row given its neighbours is then 2% too large.
_CHECKED_ROWS = 1024  # The approximation's error is measured on these.
_WEIGHT_CHANGE = (
    1.3  # Neighbours are chosen again when the ratio of two columns' weights changes by this factor.
)
_MOST_TREES = 5
_FEWEST_DRAW_NEIGHBORS = 20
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
        if isinstance(count, bool) or not is_count(count):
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

    def objection(self, system: System) -> str | None:
        if system.latent:
            return "it takes only Gaussian observations that are not censored"
        if self.weights is not None and len(self.weights) != system.data.X.shape[1]:
            return f"it has {len(self.weights)} weight(s) for {system.data.X.shape[1]} column(s)"
        return None

    def cost(self, system: System) -> tuple[float, float]:
        rows, columns = system.data.X.shape
        size = min(self.neighbors + 1, rows)
        # Seconds to fill a row's matrix, and to factorise it.
        per_row = size**2 * len(system.covariance.program.steps) / 1e10 + size**3 / 5e10
        memory = (
            rows * (20 * size + 64 * (columns + system.data.y.shape[1]))
            + 8 * lanes.LANES * min(self.wider, rows) ** 2
        )
        return max(rows, lanes.LANES) * per_row, memory

    def prepare(self, system: System) -> Plan:
        return _VecchiaPlan(self, system)


class _VecchiaPlan(Plan):
    def __init__(self, solver: Vecchia, system: System) -> None:
        self.solver, self.system = solver, system
        X = system.data.X
        self.neighbors = min(solver.neighbors, len(X) - 1)
        self.weights = np.array(
            solver.weights or geometry.column_weights(system, geometry.typical_values(system.registry))
        )
        self._space = geometry.Space(X, self.weights)
        points = self._space(X)
        self._order = geometry.coarse_to_fine(points)
        self._points = geometry.separated(points[self._order])
        # Each further tree holds the first quarter of the one before, which is an even, coarser spread.
        self._trees: list[KDTree] = [geometry.build_tree(self._points)]
        size = len(X) // 4
        while size > solver.neighbors and len(self._trees) < _MOST_TREES:
            self._trees.append(geometry.build_tree(self._points[:size]))
            size //= 4
        # In the tree's order, consecutive sets have most rows in common, which keeps those in the cache.
        self.sets = lanes.pack(self.neighbor_sets(self.neighbors, self._trees[0].indices))
        self.summands = system.registry.array("vecchia_sets", self.sets)
        self._cached_search = lru_cache(maxsize=32)(self._search)

    def neighbor_sets(self, count: int, positions: np.ndarray) -> np.ndarray:
        """For these positions in the order, the rows of their neighbours and then their own."""
        rows = np.append(self._order, -1).astype(np.int32)  # An empty slot, -1, stays -1.
        return rows[geometry.earlier_neighbors(self._points, count, positions)]

    def _search(self, key: bytes) -> tuple[np.ndarray, np.ndarray]:
        points = self._space(np.frombuffer(key).reshape(-1, self.system.data.X.shape[1]))
        count = min(self.solver.wider, len(self._points))
        sets = self._order[geometry.near_and_far(self._trees, points, count)]
        rows, sets = np.unique(sets, return_inverse=True)
        return rows, sets.astype(np.int32)

    def prediction_sets(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows that new points are predicted from, and each point's set among those.

        It is cached, since every posterior draw asks about the same points.
        """
        return self._cached_search(X.tobytes())

    def log_density(self, X: Variable, noise: Variable, residual: Variable) -> Variable:
        covariance = self.system.covariance
        operands = *covariance.operands(X), noise, residual.T, self.summands
        return VecchiaLogDensity(covariance.program)(*operands)[0]

    def factorize(self, values: Values, noise: np.ndarray) -> Factorization:
        return _SparseInverse(self, values, noise)

    def weights_have_moved(self, weights: np.ndarray) -> bool:
        """Whether these weights for the columns would choose other neighbours."""
        span = np.ptp(self.system.data.X, axis=0)
        # A column along which all the data lie closer together than neighbours do counts for nothing.
        least = 0.3 * (self.neighbors / len(self._points)) ** (1 / max(len(span) - 1, 1))

        def relative_spans(weights: np.ndarray) -> np.ndarray:
            weighted = weights * span
            return np.maximum(weighted / (weighted.max() or 1.0), least)

        change = np.log(relative_spans(weights) / relative_spans(self.weights))
        return bool(np.ptp(change) >= np.log(_WEIGHT_CHANGE))


class _SparseInverse(Factorization):
    """S⁻¹ = Σ uuᵀ/v over the rows. Prediction needs none of it, so it is computed on first use."""

    def __init__(self, plan: _VecchiaPlan, values: Values, noise: np.ndarray) -> None:
        super().__init__(values, noise)
        self._plan, self._X = plan, plan.system.data.X

    @cached_property
    def _root(self) -> tuple[sparse.csr_array, float]:
        """The matrix with u/√v in each row, and log|S|."""
        covariance = self._plan.system.covariance
        rows = len(self._X)
        operands = *covariance.arrays(self.values, self._X, self._X), self.noise, np.zeros((1, rows))
        total, u, _, _, variance = VecchiaLogDensity(covariance.program).evaluate(*operands, self._plan.sets)
        if not np.isfinite(total):
            raise _not_positive_definite()
        u = lanes.unpack(u, rows)
        sets = lanes.unpack(self._plan.sets, rows)
        variance = variance.ravel()[:rows]
        return local.weight_matrix(u / np.sqrt(variance)[:, None], sets, rows), float(np.log(variance).sum())

    def terms(self, rhs: np.ndarray) -> tuple[float, float]:
        root, log_determinant = self._root
        return float(np.sum((root @ rhs) ** 2)) / 2, rhs.shape[1] * log_determinant / 2

    def solve(self, rhs: np.ndarray) -> np.ndarray:
        root = self._root[0]
        return root.T @ (root @ rhs)

    def leave_one_out(self, rhs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        root = self._root[0]
        column_squares = np.bincount(root.indices, root.data**2, len(self._X))
        return from_precision(self.solve(rhs), column_squares)

    def _row_parts(self, rows: np.ndarray, size: int) -> list[local.Assemble]:
        """S within the first `size` slots, which index these rows."""
        X = self._X[rows]
        slots = slice(0, size)
        noise = self.noise[rows] if len(self.noise) > 1 else self.noise.copy()
        return [
            local.kernel_part(self._plan.system.covariance, self.values, X, X, slots, slots),
            local.noise_part(noise, slots),
        ]

    def refined_solver(self, rhs: np.ndarray) -> Solver | None:
        plan = self._plan
        if not plan.solver.adapt or plan.neighbors == len(self._X) - 1:
            return None
        weights = geometry.column_weights(plan.system, self.values)
        return replace(plan.solver, weights=tuple(weights)) if plan.weights_have_moved(weights) else None

    def _divergence(self, count: int, more: int) -> float:
        """Kullback-Leibler, in nats a row, between the models with `more` and with `count` neighbours.

        It is the mean log ratio of the rows' conditional sds, here over a sample of them.
        """
        rows = len(self._X)
        checked = np.linspace(0, rows - 1, min(rows, _CHECKED_ROWS)).astype(int)
        wide = self._plan.neighbor_sets(more, checked)
        narrow = wide[:, [*range(count), more]]  # The nearest neighbours, and the row itself.

        def variance(sets: np.ndarray) -> np.ndarray:
            return local.regress(sets, self._row_parts(np.arange(rows), sets.shape[1]))[1]

        ratio = variance(narrow) / np.maximum(variance(wide), self.noise.min())
        return max(float(np.mean(np.log(ratio)) / 2), 0.0)

    def approximation_error(self, rhs: np.ndarray) -> ApproximationError:
        self.terms(rhs)  # Raises for a kernel that is not a valid covariance.
        rows = len(self._X)
        count = self._plan.neighbors
        more = min(self._plan.solver.wider, rows - 1)
        loss = self._divergence(count, more) if more > count else 0.0
        reference = "the exact model" if more == rows - 1 else f"that with {more}"
        meaning = (
            f"With {count} neighbours, Vecchia's approximation is {loss:.2g} nats a row from {reference}."
        )
        advice = f"That is above {_TOLERANCE}: try bg.Vecchia(neighbors={2 * count})."
        return ApproximationError(loss, meaning, advice if loss > _TOLERANCE else None)

    def _regress(
        self, target: Target, X: np.ndarray, rows: np.ndarray, sets: np.ndarray, own: np.ndarray, prior: list
    ) -> tuple[np.ndarray, np.ndarray]:
        """Regress on `sets` of these rows and on the `own` sets of new points, which `prior` assembles."""
        size = sets.shape[1]
        end = size + own.shape[1]
        cross = local.kernel_part(
            target.cross, self.values, X, self._X[rows], slice(size, end), slice(0, size)
        )
        parts = [*self._row_parts(rows, size), cross, *prior]
        return local.regress(np.hstack([sets, own]), parts)

    def _weights(self, target: Target, X: np.ndarray) -> tuple[np.ndarray, sparse.csr_array, np.ndarray]:
        """The rows in use, the sparse weights of each point on them, and its variance."""
        rows, sets = self._plan.prediction_sets(X)
        last = slice(sets.shape[1], sets.shape[1] + 1)
        prior = local.kernel_part(target.prior, self.values, X, X, last, last)
        weights, variance = self._regress(target, X, rows, sets, np.arange(len(X))[:, None], [prior])
        if not np.all(variance >= -1e-6 * target.prior.diagonal(self.values, X)):
            raise _not_positive_definite()
        return rows, local.weight_matrix(weights, sets, len(rows)), variance

    def conditional(self, target: Target, X: np.ndarray, rhs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = np.empty((len(X), rhs.shape[1])), np.empty(len(X))
        for start in range(0, len(X), _BLOCK_POINTS):
            block = slice(start, start + _BLOCK_POINTS)
            rows, weights, variance[block] = self._weights(target, X[block])
            mean[block] = weights @ rhs[rows]
        return mean, variance

    def joint(self, target: Target, X: np.ndarray, rhs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The covariance of the errors of `conditional`'s means, so its diagonal holds their variances.

        For the weights W it is k(X, X) - 2 W k(rows, X) + W S Wᵀ, made symmetric.
        """
        rows, weights, _ = self._weights(target, X)
        values = self.values
        if len(rows) > _MOST_JOINT_ROWS:
            raise ValueError(
                f"The covariance of these {len(X):,} points rests on {len(rows):,} rows, and Vecchia takes at "
                f"most {_MOST_JOINT_ROWS:,}. Use fewer points, `fit.draw`, or bg.Inducing()."
            )
        points = self._X[rows]
        kernel = self._plan.system.covariance
        by_column = weights.tocsc()
        diagonal = kernel.diagonal(values, points) + np.resize(self.noise, len(self._X))[rows]
        total = target.prior.matrix(values, X)
        step = _BLOCK_ENTRIES // max(len(rows), len(X))
        for start in range(0, len(rows), step):
            block = slice(start, start + step)
            S = kernel.matrix(values, points, points[block])
            np.fill_diagonal(S[block], diagonal[block])
            total += by_column[:, block] @ (weights @ S - 2 * target.cross.matrix(values, X, points[block])).T
        return weights @ rhs[rows], (total + total.T) / 2

    def sample(
        self, target: Target, X: np.ndarray, rhs: np.ndarray, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        if len(X) <= local.FEW_POINTS and len(self._plan.prediction_sets(X)[0]) <= local.FEW_POINTS:
            return super().sample(target, X, rhs, count, rng)
        path = local.Path(
            target, X, self._plan.weights, max(self._plan.solver.neighbors, _FEWEST_DRAW_NEIGHBORS)
        )
        weights = np.empty(path.sets[:, 1:].shape)  # Of each point on the new points before it.
        variances = np.empty(len(path.X))
        prior = None
        for start in range(0, len(path.X), _BLOCK_POINTS):
            block = slice(start, start + _BLOCK_POINTS)
            rows, sets = self._plan.prediction_sets(path.X[block])
            if prior is None:
                prior = path.prior_parts(self.values, sets.shape[1])
            found, variances[block] = self._regress(target, path.X, rows, sets, path.sets[block], prior)
            weights[block] = found[:, sets.shape[1] :]
        mean = self.mean(target, path.X, rhs)
        draws = path.draw(weights, variances, count * mean.shape[1], rng)
        return path.restore(draws + np.tile(mean, count), count)


def _not_positive_definite() -> np.linalg.LinAlgError:
    return np.linalg.LinAlgError(
        "The covariance matrix of a set of neighbours is not positive definite. Check that the kernel is a "
        "valid covariance, or allow for more noise."
    )

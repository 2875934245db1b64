"""Vecchia's approximation of Gaussian observations: of the function and the noise together."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from pytensor.graph import Variable
from scipy import sparse

from bayesgp._compiler.graph import Values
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
from bayesgp.solvers.vecchia.kriging import Kriging, not_positive_definite
from bayesgp.solvers.vecchia.neighborhoods import Neighborhoods, wider
from bayesgp.solvers.vecchia.ops import VecchiaLogDensity

TOLERANCE = 0.02  # Nats a row: the sd of a row given its neighbours is then 2% too large.
CHECKED_ROWS = 1024  # The approximation's error is measured on these.


class ResponsePlan(Plan):
    def __init__(self, solver: Any, system: System, weights: np.ndarray) -> None:
        self.solver, self.system, rows = solver, system, system.data.rows
        self.neighbors = min(solver.neighbors, rows - 1)
        self.near = Neighborhoods(system.data, weights, solver.neighbors, rows)
        # In the tree's order, consecutive sets have most rows in common, which keeps those in the cache.
        self.sets = lanes.pack(self.near.earlier_sets(self.neighbors, self.near.trees[0].indices))
        self.summands = system.registry.array("vecchia_sets", self.sets)

    def log_density(self, X: Variable, noise: Variable, residual: Variable) -> Variable:
        covariance = self.system.covariance
        operands = *covariance.operands(X), noise, residual.T, self.summands
        return VecchiaLogDensity(covariance.program)(*operands)[0]

    def factorize(self, values: Values, noise: np.ndarray) -> Factorization:
        return _SparseInverse(self, values, noise)


class _SparseInverse(Factorization):
    """S⁻¹ = Σ uuᵀ/v over the rows. Prediction needs none of it, so it is computed on first use."""

    def __init__(self, plan: ResponsePlan, values: Values, noise: np.ndarray) -> None:
        super().__init__(plan.system, values, noise)
        self._plan, self._X = plan, plan.system.data.X
        self._kriging = Kriging(plan.near, plan.system.covariance, values, noise)

    @cached_property
    def _root(self) -> tuple[sparse.csr_array, float]:
        """The matrix with u/√v in each row, and log|S|."""
        covariance = self._plan.system.covariance
        rows = len(self._X)
        operands = *covariance.arrays(self.values, self._X, self._X), self.noise, np.zeros((1, rows))
        total, u, _, _, variance = VecchiaLogDensity(covariance.program).evaluate(*operands, self._plan.sets)
        if not np.isfinite(total):
            raise not_positive_definite()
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

    def refined_solver(self, rhs: np.ndarray) -> Solver | None:
        plan = self._plan
        if not plan.solver.adapt or plan.neighbors == len(self._X) - 1:
            return None
        weights = geometry.column_weights(plan.system, self.values)
        return replace(plan.solver, weights=tuple(weights)) if plan.near.weights_have_moved(weights) else None

    def _divergence(self, count: int, more: int) -> float:
        """Kullback-Leibler, in nats a row, between the models with `more` and with `count` neighbours.

        It is the mean log ratio of the rows' conditional sds, here over a sample of them.
        """
        rows = len(self._X)
        checked = np.linspace(0, rows - 1, min(rows, CHECKED_ROWS)).astype(int)
        wide = self._plan.near.earlier_sets(more, checked)
        narrow = wide[:, [*range(count), more]]  # The nearest neighbours, and the row itself.
        variance = self._kriging.variance_left
        ratio = variance(narrow) / np.maximum(variance(wide), self.noise.min())
        return max(float(np.mean(np.log(ratio)) / 2), 0.0)

    def approximation_error(self, rhs: np.ndarray) -> ApproximationError:
        self.terms(rhs)  # Raises for a kernel that is not a valid covariance.
        rows = len(self._X)
        count = self._plan.neighbors
        more = min(wider(self._plan.solver.neighbors), rows - 1)
        loss = self._divergence(count, more) if more > count else 0.0
        reference = "the exact model" if more == rows - 1 else f"that with {more}"
        meaning = (
            f"With {count} neighbours, Vecchia's approximation is {loss:.2g} nats a row from {reference}."
        )
        advice = f"That is above {TOLERANCE}: try bg.Vecchia(neighbors={2 * count})."
        return ApproximationError(loss, meaning, advice if loss > TOLERANCE else None)

    def conditional(self, target: Target, X: np.ndarray, rhs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._kriging.conditional(target, X, rhs)

    def sums(
        self, target: Target, X: np.ndarray, weights: np.ndarray, rhs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        rows, on_rows, variances = self._kriging.sums(target, X, weights)
        return on_rows @ rhs[rows], variances

    def joint(self, target: Target, X: np.ndarray, rhs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._kriging.joint(target, X, rhs)

    def sample(
        self, target: Target, X: np.ndarray, rhs: np.ndarray, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        return self._kriging.sample(target, X, rhs, count, rng)

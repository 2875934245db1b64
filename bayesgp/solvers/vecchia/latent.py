"""Vecchia's approximation of a latent function, for likelihoods that are not Gaussian.

A binary row says so little that its neighbours' observations do not screen off the rest. The function's values do. So
the function is held at knots, which are the first rows in the coarse-to-fine order, each given its nearest earlier
ones. Every other row is given its nearest knots, and keeps the variance that they leave as its own. The posterior of
the knots is then a sparse least-squares problem, with an equation for each row and then one for each knot's prior.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable
from scipy import sparse

from bayesgp._compiler.backend import plain
from bayesgp._compiler.graph import Evaluator, Values
from bayesgp._utils.errors import has_memory
from bayesgp.kernels.basic import White
from bayesgp.kernels.covariance import Covariance
from bayesgp.solvers.base import (
    ApproximationError,
    CompiledSolve,
    Factorization,
    Plan,
    Solver,
    System,
    Target,
    from_precision,
    require_definite,
)
from bayesgp.solvers.neighbors import geometry, lanes
from bayesgp.solvers.vecchia import multifrontal
from bayesgp.solvers.vecchia.dissection import dissect
from bayesgp.solvers.vecchia.kriging import BLOCK_POINTS, Kriging
from bayesgp.solvers.vecchia.latent_ops import Regressions, SparseLogDensity, SparseSolve, log_terms
from bayesgp.solvers.vecchia.neighborhoods import Neighborhoods, wider
from bayesgp.solvers.vecchia.response import CHECKED_ROWS, TOLERANCE

_FIRST_KNOTS = 2000
_MOST_SECONDS = 3.0  # For one factorisation and its inverse. Knots are added no further unless the user asks.
_KNOT_TOLERANCE = 0.003  # Nats a row that may be lost for want of knots.
_NUGGET = 1e-8  # Of the kernel's variance. It keeps the precision of a smooth function within floats.
_SOLVED_POINTS = 256  # New points whose variances are found in one pass through the factor.


def cost(rows: int, knots: int, columns: int, size: int) -> tuple[float, float]:
    """Seconds and bytes for the sparse algebra. Both follow the size of the first separator."""
    separator = min(knots / 3, size ** (1 / columns) * knots ** (1 - 1 / columns))
    entries = max(3 * separator**2 * np.log2(knots + 1), 200 * knots)
    return rows * size**2 / 1e9 + entries / 2e8 + 25 * separator**3 / 4e10, 16 * entries + 40 * rows * size


def _most_knots(system: System, size: int) -> int:
    rows, columns = system.data.X.shape
    knots = rows
    while knots > _FIRST_KNOTS and cost(0, knots, columns, size)[0] > _MOST_SECONDS:
        knots = int(0.9 * knots)
    return knots


def knot_count(solver: Any, system: System) -> int:
    """A search starts with few. Where nothing is learned there is no search, and it takes all that it can."""
    learns = any(h.learned for h in system.registry.hyperparameters)
    wanted = solver.knots or (_FIRST_KNOTS if learns else _most_knots(system, solver.neighbors + 1))
    return min(wanted, system.data.rows)


class LatentPlan(Plan):
    def __init__(self, solver: Any, system: System, weights: np.ndarray) -> None:
        self.solver, self.system, X = solver, system, system.data.X
        self.neighbors, self.distinct = min(solver.neighbors, len(X) - 1), len(np.unique(X, axis=0))
        self.count = min(knot_count(solver, system), self.distinct)
        self.near = near = Neighborhoods(system.data, weights, solver.neighbors, self.count)
        self.knots = near.order[: self.count]
        # A `White` term is left out of the regressions, and joins the noise.
        self.smooth = system.covariance
        if system.kernel.has(White):
            self.smooth = Covariance(lambda a, b, same: system.kernel.pair(a, b, 0 * same), X.shape[1])

        sets = self.conditioning_sets(self.count, np.arange(len(X)))
        is_knot = np.arange(len(X)) < self.count
        observed = np.where(is_knot[:, None] == (np.arange(sets.shape[1]) == self.neighbors), sets, -1)
        by_row = np.argsort(near.order)
        self.tree, self.numbers = dissect(
            np.vstack([observed[by_row], sets[: self.count]]), near.points[: self.count]
        )

        array = system.registry.array
        self._sets = array(
            "vecchia_sets", lanes.pack(near.rows_at(sets[geometry.build_tree(near.points).indices]))
        )
        self._is_knot, self._knots = array("is_knot", 1.0 * is_knot[by_row]), array("knots", self.knots)
        self._tree = [array(f"vecchia_{name}", value) for name, value in self.tree._asdict().items()]

    def conditioning_sets(self, knots: int, positions: np.ndarray) -> np.ndarray:
        """For these positions in the order, those of their neighbours among so many knots, and then their own."""
        points, later = self.near.points, positions >= knots
        sets = np.full((len(positions), self.neighbors + 1), -1, np.int32)
        sets[~later] = geometry.earlier_neighbors(points[:knots], self.neighbors, positions[~later])
        if later.any():
            found = geometry.nearest(
                geometry.build_tree(points[:knots]), points[positions[later]], self.neighbors
            )
            sets[later, : found.shape[1]], sets[later, -1] = found, positions[later]
        return sets

    def _equations(self, X: Variable) -> tuple[Variable, Variable, Variable]:
        """Their coefficients, their variances before any noise, and the nugget."""
        kernel = self.system.kernel
        nugget = pt.atleast_1d(_NUGGET * kernel.level(X))
        contrasts, variances = Regressions(self.smooth.program)(*self.smooth.operands(X), nugget, self._sets)
        own = (1 - self._is_knot) * variances
        if kernel.has(White):
            own += kernel.pair(X, X, pt.ones(X.shape[:1])) - kernel.pair(X, X, pt.zeros(X.shape[:1]))
        # A knot's row is its value plus noise. Any other's is minus its contrast over the knots, plus noise.
        observed = (1 - 2 * self._is_knot[:, None]) * contrasts
        coefficients = pt.concatenate([observed, contrasts[self._knots]])
        return coefficients, pt.concatenate([own, variances[self._knots]]), nugget

    @cached_property
    def _evaluator(self) -> tuple[Variable, Evaluator]:
        X = pt.tensor(dtype="float64", shape=(None, self.system.data.X.shape[1]))
        return X, Evaluator(self._equations(X))

    def equations(self, values: Values) -> list[np.ndarray]:
        X, evaluator = self._evaluator
        return [plain(part) for part in evaluator({**values, X: self.system.data.X})]

    def log_density(self, X: Variable, noise: Variable, residual: Variable) -> Variable:
        coefficients, variances, _ = self._equations(X)
        none = pt.zeros(self._knots.shape)
        variances, targets = (
            variances + pt.concatenate([noise, none]),
            pt.concatenate([residual, pt.zeros((none.shape[0], residual.shape[1]))]),
        )
        return SparseLogDensity()(coefficients, variances, targets, *self._tree)[0]

    def compiled_solve(self, X: Variable) -> tuple[CompiledSolve, list[Variable]]:
        return SparseSolve(), [*self._equations(X)[:2], *self._tree]

    def factorize(self, values: Values, noise: np.ndarray) -> Factorization:
        return _KnotPosterior(self, values, noise)


class _KnotPosterior(Factorization):
    """New points are kriged from the knots' values, whose uncertainty is then added."""

    def __init__(self, plan: LatentPlan, values: Values, noise: np.ndarray) -> None:
        super().__init__(plan.system, values, noise)
        self._plan, self._rows = plan, plan.system.data.rows
        self._coefficients, variances, self._nugget = plan.equations(values)
        self._variances = variances + np.append(np.resize(noise, self._rows), np.zeros(plan.count))
        self._factor, self._log_determinant = multifrontal.factorize(
            self._coefficients, self._variances, *plan.tree
        )
        require_definite(self._log_determinant)
        self._kriging = Kriging(plan.near, plan.smooth, values, self._nugget)
        self._number_of_row = np.zeros(self._rows, int)  # Among the unknowns. Only a knot has one.
        self._number_of_row[plan.knots] = plan.numbers

    def _least_squares(self, rhs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        targets = plain(np.vstack([rhs, np.zeros((self._plan.count, rhs.shape[1]))]))
        return multifrontal.solve(
            self._factor, self._coefficients, self._variances, targets, *self._plan.tree
        )

    def terms(self, rhs: np.ndarray) -> tuple[float, float]:
        squares, logs = log_terms(self._least_squares(rhs)[1], self._variances)
        return squares / 2, rhs.shape[1] * (logs + self._log_determinant) / 2

    def solve(self, rhs: np.ndarray) -> np.ndarray:
        return (self._least_squares(rhs)[1] / self._variances[:, None])[: self._rows]

    def leave_one_out(self, rhs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        tree, inverse = self._plan.tree, self._factor.copy()
        multifrontal.invert(inverse, tree.fronts, tree.unknowns)
        spreads = multifrontal.covariances(inverse, self._coefficients, tree.fronts, tree.equations)[1]
        return from_precision(
            self.solve(rhs), ((1 - spreads / self._variances) / self._variances)[: self._rows]
        )

    # Prediction

    def _knot_means(self, rhs: np.ndarray) -> np.ndarray:
        """With an entry for each row, of which only the knots' are read."""
        return self._least_squares(rhs)[0][self._number_of_row]

    def _root(self, rows: np.ndarray, weights: sparse.csr_array) -> np.ndarray:
        """R, such that RᵀR is the posterior covariance of these weighted sums of some knots."""
        root, entries = np.zeros((self._plan.count, weights.shape[0])), weights.tocoo()
        np.add.at(root, (self._number_of_row[rows[entries.col]], entries.row), entries.data)
        multifrontal.forward(self._factor, *self._plan.tree[:2], root)
        return root

    def mean(self, target: Target, X: np.ndarray, rhs: np.ndarray) -> np.ndarray:
        return self._kriging.conditional(target, X, self._knot_means(rhs))[0]

    def conditional(self, target: Target, X: np.ndarray, rhs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        at_knots, mean, variance = self._knot_means(rhs), np.empty((len(X), rhs.shape[1])), np.empty(len(X))
        for start in range(0, len(X), BLOCK_POINTS):
            block = slice(start, start + BLOCK_POINTS)
            rows, weights, left = self._kriging.weights(target, X[block])
            # Points that rest on knots of the same fronts go together, which leaves most fronts out of a pass.
            numbers = self._number_of_row[rows[weights.indices]].reshape(len(left), -1)
            order = np.argsort(np.median(numbers, axis=1), kind="stable")
            for part in np.array_split(order, -(-len(order) // _SOLVED_POINTS)):
                root = self._root(rows, weights[part])
                left[part] += np.einsum("kp,kp->p", root, root)
            mean[block], variance[block] = weights @ at_knots[rows], left
        return mean, variance

    def sums(
        self, target: Target, X: np.ndarray, weights: np.ndarray, rhs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        rows, on_knots, variances = self._kriging.sums(target, X, weights)
        root = self._root(rows, sparse.csr_array(on_knots))
        return on_knots @ self._knot_means(rhs)[rows], variances + np.sum(root**2, axis=0)

    def joint(self, target: Target, X: np.ndarray, rhs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, covariance = self._kriging.joint(target, X, self._knot_means(rhs))
        root = self._root(*self._kriging.weights(target, X)[:2])
        return mean, covariance + root.T @ root

    def sample(
        self, target: Target, X: np.ndarray, rhs: np.ndarray, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        deviations = rng.standard_normal((self._plan.count, count * rhs.shape[1]))
        multifrontal.backward(self._factor, *self._plan.tree[:2], deviations)
        at_knots = np.tile(self._knot_means(rhs), count) + deviations[self._number_of_row]
        return self._kriging.sample(target, X, at_knots, 1, rng)[0].reshape(len(X), count, -1).swapaxes(0, 1)

    # The error

    def _losses(self, knots: int) -> tuple[float, float]:
        """Nats a row that are lost for want of neighbours, and for want of knots.

        Each is half the log ratio of a row's variance given its set, to that given a wider one. The wider set of a row
        that is no knot holds the observations of its nearest earlier rows too. Both variances count the noise at the
        row's own scale: the kth row in the order stands for rows / k of them.
        """
        plan, rows = self._plan, self._rows
        checked = np.linspace(0, rows - 1, min(rows, CHECKED_ROWS)).astype(int)
        narrow = plan.conditioning_sets(knots, checked)
        more = geometry.earlier_neighbors(
            plan.near.points, min(wider(plan.solver.neighbors), rows - 1), checked
        )
        more = np.where((more[:, :, None] == narrow[:, None]).any(axis=2), -1, more)[:, :-1]
        noise = np.resize(self.noise, rows) + self._nugget
        noise[plan.near.order[:knots]] = self._nugget
        left = Kriging(plan.near, plan.smooth, self.values, noise).variance_left
        narrow_variance, wide_variance = (
            left(plan.near.rows_at(s)) for s in (narrow, np.hstack([more, narrow]))
        )
        unresolved = np.where(checked < knots, (checked + 1) / rows / np.mean(1 / self.noise), 0.0)
        losses = np.log((narrow_variance + unresolved) / (np.maximum(wide_variance, 0.0) + unresolved)) / 2
        return float(np.mean(losses * (checked < knots))), float(np.mean(losses * (checked >= knots)))

    def refined_solver(self, rhs: np.ndarray) -> Solver | None:
        plan, solver, knots = self._plan, self._plan.solver, self._plan.count
        size, columns = plan.neighbors + 1, plan.system.data.X.shape[1]
        most = min(_most_knots(plan.system, size), plan.distinct)
        while knots < most and self._losses(knots)[1] > _KNOT_TOLERANCE:
            more = min(int(1.5 * knots) + 1, most)
            if not has_memory(2 * cost(self._rows, more, columns, size)[1]):
                break
            knots = more
        if knots > plan.count:
            solver = replace(solver, knots=knots)
        if solver.adapt and plan.neighbors < self._rows - 1:
            weights = geometry.column_weights(plan.system, self.values)
            solver = (
                replace(solver, weights=tuple(weights)) if plan.near.weights_have_moved(weights) else solver
            )
        return None if solver is plan.solver else solver

    def approximation_error(self, rhs: np.ndarray) -> ApproximationError:
        plan = self._plan
        by_neighbors, by_knots = self._losses(plan.count)
        loss = max(by_neighbors + by_knots, 0.0)
        meaning = (
            f"With {plan.neighbors} neighbours among {plan.count:,} knots, Vecchia's approximation of the function is "
            f"{loss:.2g} nats a row from one with more of both."
        )
        remedy = f"neighbors={2 * plan.neighbors}" if by_neighbors > by_knots else f"knots={2 * plan.count}"
        advice = f"That is above {TOLERANCE}: try bg.Vecchia({remedy})."
        return ApproximationError(loss, meaning, advice if loss > TOLERANCE else None)

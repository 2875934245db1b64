"""The filter and the smoother at one set of hyperparameters."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bayesgp._compiler.backend import plain
from bayesgp._compiler.graph import Evaluator, Values
from bayesgp.solvers.base import (
    ApproximationError,
    Factorization,
    Solver,
    Target,
    from_precision,
    require_definite,
)
from bayesgp.solvers.state_space import kalman, smoother
from bayesgp.solvers.state_space.dynamics import BLOCK
from bayesgp.solvers.state_space.realization import series_errors

_CHAIN_ENTRIES = 4_000_000  # The smoother holds the links of as many points at a time as take this room.
_WIDE = 48  # The columns that the filter takes at a time, where it has to solve for many.
MARGIN = 0.7  # The series also serves for a learned length scale this much shorter than the one at hand.


def gaps_before(times: np.ndarray) -> np.ndarray:
    """Before each time. The first is infinite, so the state starts in its stationary distribution."""
    return np.diff(times, prepend=-np.inf)


class Filtered(Factorization):
    """It holds no result between calls. A compiled filter takes a fixed number of columns, so they go in batches."""

    def __init__(self, plan: Any, values: Values, noise: np.ndarray) -> None:
        super().__init__(plan.system, values, noise)
        self._plan = plan
        self._size = plan.dynamics.size
        self._outputs = plan.system.outputs
        self._smoother = smoother.specialize(plan.dynamics, self._outputs)
        theta, white = plan.coefficients(values)
        self._theta, self._total_noise = plain(theta), plain(noise + white)

    def _filter(self, batch: np.ndarray) -> Any:
        return kalman.specialize(self._plan.filter_dynamics, batch.shape[1])

    def _batches(self, rhs: np.ndarray, width: int = 0) -> Iterator[np.ndarray]:
        """As many columns at a time as the filter takes, with zeros to fill up the last batch."""
        width = max(width, self._outputs)
        for start in range(0, rhs.shape[1], width):
            batch = rhs[:, start : start + width]
            if missing := width - batch.shape[1]:
                batch = np.pad(batch, [(0, 0), (0, missing)])
            yield plain(batch)

    def _forward(self, batch: np.ndarray) -> tuple[float, float, np.ndarray, tuple]:
        given = self._plan.gaps, self._plan.order, self._total_noise, batch, self._theta
        squares, log_determinant, starts = self._filter(batch).forward(given)
        require_definite(squares, log_determinant)
        return squares, log_determinant, starts, given

    def terms(self, rhs: np.ndarray) -> tuple[float, float]:
        passes = [self._forward(batch)[:2] for batch in self._batches(rhs)]
        return sum(squares for squares, _ in passes) / 2, rhs.shape[1] * passes[0][1] / 2

    def _solve_with_diagonal(self, rhs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        parts = []
        inverse_diagonal = np.empty(len(rhs))
        # A wider filter has to be compiled, which pays for the many columns of points off a calendar.
        room = kalman.MOST_ENTRIES // self._size - self._size
        wide = self._plan.calendar is not None and rhs.shape[1] > _WIDE
        for batch in self._batches(rhs, min(_WIDE, room) if wide else 0):
            _, _, starts, given = self._forward(batch)
            solved = np.empty(batch.shape)
            self._filter(batch).solve(starts, given, solved, inverse_diagonal)
            parts.append(solved)
        return np.hstack(parts)[:, : rhs.shape[1]], inverse_diagonal

    def solve(self, rhs: np.ndarray) -> np.ndarray:
        return self._solve_with_diagonal(rhs)[0]

    def leave_one_out(self, rhs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return from_precision(*self._solve_with_diagonal(rhs))

    @property
    def _shortest_lengthscale(self) -> float:
        return float(min(Evaluator(self._plan.periodic_lengthscales)(self.values)))

    def refined_solver(self, rhs: np.ndarray) -> Solver | None:
        solver, shortest = self._plan.solver, self._shortest_lengthscale
        if solver.enough_for(shortest) == solver:
            return None
        better = [solver.enough_for(margin * shortest) for margin in (MARGIN, 1.0)]
        return next((each for each in better if each.objection(self._plan.system) is None), None)

    def approximation_error(self, rhs: np.ndarray) -> ApproximationError:
        solver, shortest = self._plan.solver, self._shortest_lengthscale
        error = float(series_errors(shortest)[solver.harmonics])
        better = solver.enough_for(MARGIN * shortest)
        meaning = f"Periodic is a series of {solver.harmonics} harmonics, which is within {error:.1g} of its variance."
        remedy = "bg.Dense()" if better.objection(self._plan.system) else f"bg.{better}"
        advice = f"That is above the tolerance of {solver.tolerance:.1g}: use solver={remedy}."
        return ApproximationError(error, meaning, advice if error > solver.tolerance else None)

    def _weights(self, target: Target) -> np.ndarray:
        """The h for which the target is hᵀx. A component keeps only the states that come from its kernels."""
        plan = self._plan
        kernels = {node for _, node in target.kernel.walk()}
        in_target = [origin <= kernels for origin in plan.form.origins]
        weights = np.where(in_target, plan.form.heads, 0.0)
        if target.derivative is None:
            return weights
        if target.derivative != plan.column:
            return np.zeros(self._size)
        return weights @ plan.dynamics.slope(self._theta)

    def _points(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The distinct points in order, and where each row of X is among them.

        One more point ends the series. No row comes after it, so its z is still standard normal.
        """
        points, places = np.unique(X[:, self._plan.column], return_inverse=True)
        return np.append(points, points.max(initial=self._plan.times[-1])), places

    def _chains(
        self, target: Target, points: np.ndarray, batch: np.ndarray
    ) -> Iterator[tuple[slice, smoother.Chain]]:
        """Stretches of the points with their links, from last to first.

        To bound the memory, the filter keeps only its state before each stretch, and runs that stretch again.
        """
        plan, size, outputs = self._plan, self._size, self._outputs
        weights, theta = self._weights(target), self._theta
        if points[0] < plan.times[0]:
            # The series then starts earlier, where a walk has had less time to spread.
            theta = plain(plan.coefficients({**self.values, plan.start: np.asarray(points[0])})[0])
        # One series of the rows and the points, in which `order` marks a point with -1.
        slots = np.searchsorted(plan.times, points, side="right")
        gaps = gaps_before(np.insert(plan.times, slots, points))
        order = np.insert(plan.order, slots, -1)
        most = max(BLOCK, _CHAIN_ENTRIES // ((size + 1) * (2 * size + outputs)))
        stretches = [slice(first, min(first + most, len(points))) for first in range(0, len(points), most)]

        def run(stretch: slice, state: np.ndarray) -> smoother.Chain:
            # Point p is at slots[p] + p in the series. A stretch starts after the point before its first.
            first = slots[stretch.start - 1] + stretch.start if stretch.start else 0
            rows = slice(first, slots[stretch.stop - 1] + stretch.stop)
            chain = smoother.Chain.empty(stretch.stop - stretch.start, size, outputs)
            given = gaps[rows], order[rows], self._total_noise, batch, theta
            self._smoother.forward(state, given, weights, tuple(chain))
            return chain

        starts = [np.zeros((size + outputs, 2 * size))]
        for stretch in stretches[:-1]:
            starts.append(starts[-1].copy())
            run(stretch, starts[-1])
        for stretch in reversed(stretches):
            yield stretch, run(stretch, starts.pop())

    def _moments(self, target: Target, points: np.ndarray, batch: np.ndarray) -> Iterator[tuple]:
        """As `_chains`, and then the target's means, its variances, and its covariances with each z."""
        z = np.zeros((self._outputs, self._size))
        root = np.eye(self._size)
        for stretch, chain in self._chains(target, points, batch):
            means, covariances = np.empty_like(chain.offsets), np.empty_like(chain.loadings)
            variances = np.empty(len(means))
            self._smoother.backward_values(tuple(chain), z, np.zeros(chain.shifts.shape), means)
            self._smoother.backward_variances(tuple(chain), root, variances, covariances)
            yield stretch, chain, means, variances, covariances

    def _stateless(self, target: Target, X: np.ndarray) -> np.ndarray:
        """The points that have no state: off the calendar of a whole period, or before the start of a walk."""
        plan, times = self._plan, X[:, self._plan.column]
        found = times < plan.earliest
        if plan.calendar is not None:
            found |= (target.derivative is not None) | ~plan.calendar.holds(times)
        return found

    def sums(
        self, target: Target, X: np.ndarray, weights: np.ndarray, rhs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """A sum's error is linear in the z of each point, which the chain's links carry from one to the next."""
        if self._stateless(target, X).any():
            return super().sums(target, X, weights, rhs)
        points, places = self._points(X)
        merged = np.zeros((len(points), len(weights)))
        np.add.at(merged, places, weights.T)
        variances = self._plan.white(target, self.values) * np.sum(weights**2, axis=1)
        later = np.zeros((len(weights), self._size))  # The covariance of the sums so far with the z at hand.
        mean = np.empty((len(points), self._outputs))
        for stretch, chain, means, _, covariances in self._moments(target, points, next(self._batches(rhs))):
            mean[stretch] = means
            for k in reversed(range(len(covariances))):
                weight = merged[stretch.start + k]
                own = np.outer(weight, covariances[k])
                variances += weight * ((2 * later + own) @ chain.loadings[k])
                later = (later + own) @ chain.gains[k]
        return weights @ self._all_means(target, X, rhs, mean[places]), variances

    def _all_means(self, target: Target, X: np.ndarray, rhs: np.ndarray, first: np.ndarray) -> np.ndarray:
        """For every column, given those of the first batch."""
        rest = rhs[:, self._outputs :]
        return np.hstack([first, self.mean(target, X, rest)]) if rest.size else first[:, : rhs.shape[1]]

    def conditional(self, target: Target, X: np.ndarray, rhs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        stateless = self._stateless(target, X)
        mean, variance = np.empty((len(X), rhs.shape[1])), np.empty(len(X))
        for chosen, method in ((stateless, super().conditional), (~stateless, self._smoothed)):
            if chosen.any():
                mean[chosen], variance[chosen] = method(target, X[chosen], rhs)
        return mean, variance

    def _smoothed(self, target: Target, X: np.ndarray, rhs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points, places = self._points(X)
        parts = []
        variance = np.empty(len(points))
        for batch in self._batches(rhs):
            parts.append(np.empty((len(points), self._outputs)))
            for stretch, _, means, variances, _ in self._moments(target, points, batch):
                parts[-1][stretch], variance[stretch] = means, variances
        mean = np.hstack(parts)[places, : rhs.shape[1]]
        return mean, variance[places] + self._plan.white(target, self.values)

    def joint(self, target: Target, X: np.ndarray, rhs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self._stateless(target, X).any():
            return super().joint(target, X, rhs)
        points, places = self._points(X)
        covariance = np.empty((len(points), len(points)))
        # The covariance of each later target with the z of the point at hand.
        with_z = np.empty((len(points), self._size))
        mean = np.empty((len(points), self._outputs))
        for stretch, chain, means, _, covariances in self._moments(target, points, next(self._batches(rhs))):
            mean[stretch], with_z[stretch] = means, covariances
            for p in reversed(range(stretch.start, stretch.stop)):
                k = p - stretch.start
                covariance[p, p:] = covariance[p:, p] = with_z[p:] @ chain.loadings[k]
                with_z[p:] = with_z[p:] @ chain.gains[k]
        covariance = covariance[np.ix_(places, places)]
        covariance[np.diag_indices(len(X))] += self._plan.white(target, self.values)
        return self._all_means(target, X, rhs, mean[places]), covariance

    def sample(
        self, target: Target, X: np.ndarray, rhs: np.ndarray, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        if self._stateless(target, X).any():
            return super().sample(target, X, rhs, count, rng)
        points, places = self._points(X)
        parts = []
        for batch in self._batches(rhs):
            parts.append(np.empty((count, len(points), self._outputs)))
            latest = rng.standard_normal((count, self._outputs, self._size))
            for stretch, chain in self._chains(target, points, batch):
                for draw, z in zip(parts[-1], latest, strict=True):
                    normals = rng.standard_normal(chain.shifts.shape)
                    self._smoother.backward_values(tuple(chain), z, normals, draw[stretch])
        draws = np.concatenate(parts, axis=2)[:, places, : rhs.shape[1]]
        if white := self._plan.white(target, self.values):
            draws += np.sqrt(white) * rng.standard_normal(draws.shape)
        return draws

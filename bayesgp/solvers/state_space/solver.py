"""The exact solver for one input column: a Kalman filter, whose time and memory are linear in the rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from bayesgp._compiler.backend import plain
from bayesgp._compiler.graph import Evaluator
from bayesgp.kernels.periodic import Periodic
from bayesgp.kernels.structure import leaves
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
from bayesgp.solvers.state_space import kalman, smoother
from bayesgp.solvers.state_space.dynamics import BLOCK
from bayesgp.solvers.state_space.ops import StateSpaceLogDensity
from bayesgp.solvers.state_space.realization import COVERED, compile_form, extent, realize, series_errors

_CHAIN_ENTRIES = 4_000_000  # The smoother holds the links of as many points at a time as take this room.
_MARGIN = 0.7  # The series also serves for a learned length scale this much shorter than the one at hand.


def _leaves(task: Task) -> list:
    return list(leaves(task.kernel, tuple(range(task.function.columns))))


def _shapes(task: Task) -> list[Variable]:
    """The length scales of the Periodic kernels."""
    return [leaf.lengthscale for leaf, _ in _leaves(task) if type(leaf) is Periodic]


@dataclass(frozen=True, repr=False)
class StateSpace(Solver):
    """Exact, for sums and products of Matern, SHO, Cosine, Constant and White kernels on one column.

    Time and memory grow as the rows. Periodic enters as a harmonic series, and makes the fit approximate.

    Parameters
    ----------
    tolerance
        The error allowed in each Periodic kernel, as a fraction of its variance.
    harmonics
        The fewest harmonics to use. More are added where the tolerance calls for them.
    """

    tolerance: float = 1e-8
    harmonics: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.tolerance, float) or not 1e-15 <= self.tolerance < 1:
            raise ValueError(f"tolerance must be at least 1e-15 and below 1, not {self.tolerance!r}.")
        if self.harmonics is not None and not (
            isinstance(self.harmonics, int | np.integer) and self.harmonics > 0
        ):
            raise ValueError(f"harmonics must be a whole number of 1 or more, not {self.harmonics!r}.")

    def __repr__(self) -> str:
        shown = [f"{key}={value}" for key, value in vars(self).items() if value != getattr(StateSpace, key)]
        return f"StateSpace({', '.join(shown)})"

    @property
    def exact(self) -> bool:  # type: ignore[override]
        return self.harmonics is None

    def enough_for(self, lengthscale: float) -> "StateSpace":
        """With at least the harmonics that a Periodic kernel of this length scale needs."""
        needed = int(np.sum(series_errors(lengthscale) > self.tolerance))
        return replace(self, harmonics=max(needed, self.harmonics or 1))

    def settled(self, task: Task, registry: Registry) -> Solver:
        if not (shapes := _shapes(task)):
            return replace(self, harmonics=None)
        fixed = {h.symbol for h in registry.hyperparameters if not h.learned}
        shortest = min(np.min(registry.typical(s)) * (1.0 if s in fixed else _MARGIN) for s in shapes)
        return self.enough_for(shortest)

    def objection(self, task: Task) -> str | None:
        found = _leaves(task)
        if others := [type(leaf).__name__ for leaf, _ in found if type(leaf) not in COVERED]:
            covered = ", ".join(kind.__name__ for kind in COVERED)
            return f"{others[0]} has no state-space form (sums and products of {covered} do)"
        if len(columns := {column for _, own in found for column in own}) > 1:
            return f"it takes one input column, and the kernel reads {len(columns)}"
        size, outputs = extent(task.kernel, self.harmonics or 1)[0], task.data.y.shape[1]
        if not size:
            return "the kernel is all White, so there is no state to follow"
        if size * (size + outputs) > kalman.MOST_ENTRIES:
            advice = " (a larger `tolerance` needs fewer)" * bool(self.harmonics)
            return f"{size:,} states with {outputs:,} output(s) are more than the filter holds{advice}"
        return None

    def cost(self, task: Task) -> tuple[float, float]:
        (size, entries), (rows, outputs) = extent(task.kernel, self.harmonics or 1), task.data.y.shape
        width = size + outputs
        seconds = 1e-5 + rows * (2.5e-8 + 1e-9 * (entries + size) * width)
        return seconds, 8.0 * (rows * (8 + 4 * outputs) + (rows / BLOCK + 2 * BLOCK) * size * width)

    def prepare(self, task: Task, registry: Registry) -> Plan:
        return _StateSpacePlan(self, task, registry)


def _gaps(times: np.ndarray) -> np.ndarray:
    return np.diff(times, prepend=-np.inf)


class _StateSpacePlan(Plan):
    def __init__(self, solver: StateSpace, task: Task, registry: Registry) -> None:
        self.solver, self.task = solver, task
        self.column = next((own[0] for _, own in _leaves(task) if own), 0)
        self.order = np.argsort(task.data.X[:, self.column], kind="stable")
        self.times = task.data.X[self.order, self.column]
        self.gaps = _gaps(self.times)
        self._symbols = registry.array("gaps", self.gaps), registry.array("order", self.order)
        self.form, self.dynamics, self._theta = compile_form(task.kernel, solver.harmonics or 0)
        self.filter_dynamics = self.dynamics.with_function_first()
        self.coefficients = Evaluator([self._theta, pt.as_tensor(self.form.white)])
        self._whites: dict[Target, Evaluator] = {}

    def log_density(self, X: Variable, noise: Variable, residual: Variable) -> Variable:
        op, white = StateSpaceLogDensity(self.filter_dynamics, self.task.data.y.shape[1]), self.form.white
        noise = noise + white if isinstance(white, Variable) else noise
        return op(*self._symbols, noise, residual, self._theta)[0]

    def factorize(self, draw: Draw) -> Factorization:
        return _Filtered(self, draw)

    def white(self, target: Target, draw: Draw) -> float:
        """The part of a target's variance that no two points share."""
        if target.derivative is not None or not isinstance(self.form.white, Variable):
            return 0.0
        if target not in self._whites:
            self._whites[target] = Evaluator([pt.as_tensor(realize(target.kernel, pt.dscalar(), 1).white)])
        return float(self._whites[target](draw.values)[0])

    def _shortest(self, draw: Draw) -> float:
        return float(min(Evaluator(_shapes(self.task))(draw.values)))

    def refined(self, draw: Draw) -> Solver | None:
        if self.solver.exact or self.solver.enough_for(shortest := self._shortest(draw)) == self.solver:
            return None
        better = [self.solver.enough_for(margin * shortest) for margin in (_MARGIN, 1.0)]
        return next((solver for solver in better if solver.objection(self.task) is None), None)

    def error(self, draw: Draw) -> ApproximationError | None:
        if self.solver.exact:
            return None
        shortest, harmonics = self._shortest(draw), self.solver.harmonics
        error, better = float(series_errors(shortest)[harmonics]), self.solver.enough_for(_MARGIN * shortest)
        meaning = (
            f"Periodic is a series of {harmonics} harmonics, which is within {error:.1g} of its variance."
        )
        remedy = "bg.Dense()" if better.objection(self.task) else f"bg.{better}"
        advice = f"That is above the tolerance of {self.solver.tolerance:.1g}: use solver={remedy}."
        return ApproximationError(error, meaning, advice if error > self.solver.tolerance else None)


class _Filtered(Factorization):
    def __init__(self, plan: _StateSpacePlan, draw: Draw) -> None:
        super().__init__(draw)
        self._plan, self._size, self._outputs = plan, plan.dynamics.size, draw.residual.shape[1]
        self._filter = kalman.specialize(plan.filter_dynamics, self._outputs)
        self._smoother = smoother.specialize(plan.dynamics, self._outputs)
        theta, white = plan.coefficients(draw.values)
        self._numbers = [*map(plain, (draw.noise + white, draw.residual, theta))]
        self._given = plan.gaps, plan.order, *self._numbers
        self._squares, self._log_determinant, self._starts = self._filter.forward(self._given)
        require_definite(self._squares, self._log_determinant)

    def terms(self) -> tuple[float, float]:
        return self._squares / 2, self._outputs * self._log_determinant / 2

    @cached_property
    def _on_rows(self) -> tuple[np.ndarray, np.ndarray]:
        results = np.empty(self.draw.residual.shape), np.empty(len(self.draw.residual))
        self._filter.solve(self._starts, self._given, *results)
        return results

    def solved(self) -> np.ndarray:
        return self._on_rows[0]

    def inverse_diagonal(self) -> np.ndarray:
        return self._on_rows[1]

    def _weights(self, target: Target) -> np.ndarray:
        """The target's own h. A component keeps only the states that come from its kernels."""
        plan, own = self._plan, {node for _, node in target.kernel.walk()}
        weights = np.where([origin <= own for origin in plan.form.origins], plan.form.heads, 0.0)
        if target.derivative is None:
            return weights
        if target.derivative != plan.column:
            return np.zeros(self._size)
        return weights @ plan.dynamics.slope(self._numbers[2])

    def _points(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The distinct points in order, and where each row of X is among them.

        One more point ends the series. No row comes after it, so its z is still standard normal.
        """
        points, places = np.unique(X[:, self._plan.column], return_inverse=True)
        return np.append(points, points.max(initial=self._plan.times[-1])), places

    def _chains(self, target: Target, points: np.ndarray) -> Iterator[tuple[slice, smoother.Chain]]:
        """Stretches of the points with their links, from last to first.

        To bound the memory, the filter keeps only its state before each stretch, and runs that stretch again.
        """
        plan, size, outputs, weights = self._plan, self._size, self._outputs, self._weights(target)
        slots = np.searchsorted(plan.times, points, side="right")
        gaps, order = _gaps(np.insert(plan.times, slots, points)), np.insert(plan.order, slots, -1)
        most = max(BLOCK, _CHAIN_ENTRIES // ((size + 1) * (2 * size + outputs)))
        stretches = [slice(first, min(first + most, len(points))) for first in range(0, len(points), most)]

        def run(own: slice, state: np.ndarray) -> smoother.Chain:
            rows = slice(slots[own.start - 1] + own.start if own.start else 0, slots[own.stop - 1] + own.stop)
            chain = smoother.Chain.empty(own.stop - own.start, size, outputs)
            self._smoother.forward(state, (gaps[rows], order[rows], *self._numbers), weights, tuple(chain))
            return chain

        starts = [np.zeros((size + outputs, 2 * size))]
        for own in stretches[:-1]:
            starts.append(starts[-1].copy())
            run(own, starts[-1])
        for own in reversed(stretches):
            yield own, run(own, starts.pop())

    def _moments(self, target: Target, points: np.ndarray) -> Iterator[tuple]:
        """As `_chains`, and then the target's means, its variances, and its covariances with each z."""
        z, root = np.zeros((self._outputs, self._size)), np.eye(self._size)
        for own, chain in self._chains(target, points):
            means, covariances = np.empty_like(chain.offsets), np.empty_like(chain.loadings)
            variances = np.empty(len(means))
            self._smoother.backward_values(tuple(chain), z, np.zeros(chain.shifts.shape), means)
            self._smoother.backward_variances(tuple(chain), root, variances, covariances)
            yield own, chain, means, variances, covariances

    def conditional(self, target: Target, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points, places = self._points(X)
        mean, variance = np.empty((len(points), self._outputs)), np.empty(len(points))
        for own, _, means, variances, _ in self._moments(target, points):
            mean[own], variance[own] = means, variances
        return mean[places], variance[places] + self._plan.white(target, self.draw)

    def joint(self, target: Target, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points, places = self._points(X)
        mean, covariance = np.empty((len(points), self._outputs)), np.empty((len(points), len(points)))
        # The covariance of each later target with the z of the point at hand.
        with_z = np.empty((len(points), self._size))
        for own, chain, means, _, covariances in self._moments(target, points):
            mean[own], with_z[own] = means, covariances
            for k, p in reversed(list(enumerate(range(own.start, own.stop)))):
                covariance[p, p:] = covariance[p:, p] = with_z[p:] @ chain.loadings[k]
                with_z[p:] = with_z[p:] @ chain.gains[k]
        covariance = covariance[np.ix_(places, places)]
        covariance.flat[:: len(X) + 1] += self._plan.white(target, self.draw)
        return mean[places], covariance

    def sample(self, target: Target, X: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        points, places = self._points(X)
        draws = np.empty((count, len(points), self._outputs))
        latest = rng.standard_normal((count, self._outputs, self._size))
        for own, chain in self._chains(target, points):
            for draw, z in zip(draws, latest, strict=True):
                normals = rng.standard_normal(chain.shifts.shape)
                self._smoother.backward_values(tuple(chain), z, normals, draw[own])
        draws = draws[:, places]
        if white := self._plan.white(target, self.draw):
            draws += np.sqrt(white) * rng.standard_normal(draws.shape)
        return draws

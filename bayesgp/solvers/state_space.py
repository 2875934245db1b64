"""The exact solver for one input column: a Kalman filter, whose time and memory are linear in the rows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from bayesgp.errors import require_memory
from bayesgp.kernels.periodic import Periodic
from bayesgp.kernels.structure import leaves
from bayesgp.ops import kalman
from bayesgp.ops.backend import plain
from bayesgp.ops.dynamics import BLOCK, trace_dynamics
from bayesgp.ops.graph import Evaluator
from bayesgp.ops.state_space import StateSpaceLogDensity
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
from bayesgp.solvers.realization import COVERED, extent, realize, series_errors

_FEW_POINTS = 1000  # Up to here, joint draws come from the full covariance, which needs no floor.
_DRAW_FLOOR = (
    1e-10  # Beyond, this fraction of the prior variance keeps the filter stable between close points.
)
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
        return seconds, 8.0 * (rows * (8 + 4 * outputs) + (rows / BLOCK + BLOCK) * size * width)

    def prepare(self, task: Task, registry: Registry) -> Plan:
        return _StateSpacePlan(self, task, registry)


def _gaps(times: np.ndarray) -> np.ndarray:
    return np.diff(times, prepend=times[0])


class _StateSpacePlan(Plan):
    def __init__(self, solver: StateSpace, task: Task, registry: Registry) -> None:
        self.solver, self.task, self._gap = solver, task, pt.dscalar("gap")
        self.column = next((own[0] for _, own in _leaves(task) if own), 0)
        self.order = np.argsort(task.data.X[:, self.column], kind="stable")
        self.times = task.data.X[self.order, self.column]
        self.gaps = _gaps(self.times)
        self._symbols = registry.array("gaps", self.gaps), registry.array("order", self.order)
        self.form = realize(task.kernel, self._gap, solver.harmonics or 0)
        heads = np.flatnonzero(self.form.heads).tolist()
        self.dynamics, self._theta = trace_dynamics(self._gap, self.form.entries, heads)
        self.coefficients = Evaluator([self._theta, self.form.gain, pt.as_tensor(self.form.white)])
        self._whites: dict[Target, Evaluator] = {}

    def log_density(self, X: Variable, noise: Variable, residual: Variable) -> Variable:
        op, white = StateSpaceLogDensity(self.dynamics, self.task.data.y.shape[1]), self.form.white
        noise = noise + white if isinstance(white, Variable) else noise
        return op(*self._symbols, noise, residual, self._theta, self.form.gain)[0]

    def factorize(self, draw: Draw) -> Factorization:
        return _Filtered(self, draw)

    def white(self, target: Target, draw: Draw) -> float:
        """The part of a target's variance that no two points share."""
        if target.derivative is not None or not isinstance(self.form.white, Variable):
            return 0.0
        if target not in self._whites:
            self._whites[target] = Evaluator([pt.as_tensor(realize(target.kernel, self._gap, 1).white)])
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
        self._plan, (self._rows, self._outputs) = plan, draw.residual.shape
        self._routines = kalman.specialize(plan.dynamics, self._outputs)
        theta, gain, white = plan.coefficients(draw.values)
        self._numbers = [*map(plain, (draw.noise + white, draw.residual, theta, gain))]
        self._squares, self._log_determinant, self._starts = self._routines.forward(
            plan.gaps, plan.order, *self._numbers
        )
        require_definite(self._squares, self._log_determinant)

    def terms(self) -> tuple[float, float]:
        return self._squares / 2, self._outputs * self._log_determinant / 2

    def _room(self, rows: int = 0, points: int = 0, links: int = 0) -> tuple[np.ndarray, ...]:
        """Arrays for the smoother's results."""
        size, outputs = self._plan.dynamics.size, self._outputs
        require_memory(8 * size * (2 * points + links * size), f"Predicting at {points:,} points")
        shapes = [(rows, outputs), (rows,), (points, outputs), (points, size), (points, size)]
        return *map(np.empty, shapes), np.tile(np.eye(size), (links, 1, 1))

    @cached_property
    def _on_rows(self) -> tuple[np.ndarray, ...]:
        results, given = self._room(rows=self._rows), (self._plan.gaps, self._plan.order, *self._numbers)
        self._routines.smooth(self._starts, given, np.empty((2, 0)), results)
        return results

    def solved(self) -> np.ndarray:
        return self._on_rows[0]

    def inverse_diagonal(self) -> np.ndarray:
        return self._on_rows[1]

    def _vectors(self, target: Target) -> np.ndarray:
        """The target's own h and g. A component keeps only the states that come from its kernels."""
        plan, (theta, gain) = self._plan, self._numbers[2:]
        own = {node for _, node in target.kernel.walk()}
        vectors = np.array([plan.form.heads, gain]) * [origin <= own for origin in plan.form.origins]
        if target.derivative is None:
            return vectors
        slope = plan.dynamics.slope(theta) * (target.derivative == plan.column)
        return np.array([vectors[0] @ slope, -slope @ vectors[1]])

    def _merge(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Where each point is among the distinct ones, and the gaps and order of those among the rows."""
        plan = self._plan
        points, places = np.unique(X[:, plan.column], return_inverse=True)
        slots = np.searchsorted(plan.times, points, side="right")
        return places, _gaps(np.insert(plan.times, slots, points)), np.insert(plan.order, slots, -1)

    def _smooth(self, vectors: np.ndarray, given: tuple, linked: bool = False) -> tuple[np.ndarray, ...]:
        """The smoother's results at the points that were merged in."""
        points = len(given[1]) - self._rows
        results = self._room(0, points, linked * (points - 1))
        self._routines.smooth(self._routines.forward(*given)[2], given, vectors, results)
        return results[2:]

    def conditional(self, target: Target, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        places, *merged = self._merge(X)
        means, lefts, rights, _ = self._smooth(self._vectors(target), (*merged, *self._numbers))
        return means[places], np.einsum("ps,ps->p", lefts, rights)[places] + self._plan.white(
            target, self.draw
        )

    def joint(self, target: Target, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        places, *merged = self._merge(X)
        means, lefts, rights, links = self._smooth(self._vectors(target), (*merged, *self._numbers), True)
        covariance = np.empty((len(means), len(means)))
        for q in range(len(means)):
            if q:
                rights[:q] = rights[:q] @ links[q - 1]
            covariance[q, : q + 1] = covariance[: q + 1, q] = rights[: q + 1] @ lefts[q]
        covariance = covariance[np.ix_(places, places)]
        covariance.flat[:: len(X) + 1] += self._plan.white(target, self.draw)
        return means[places], covariance

    def sample(self, target: Target, X: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        if len(X) <= _FEW_POINTS:
            return super().sample(target, X, count, rng)
        # A draw from the prior, corrected by the smoother for what its own y misses (Matheron's rule).
        (places, gaps, order), (noise, residual, *coefficients) = self._merge(X), self._numbers
        vectors, rows = np.array([self._vectors(self._plan.task.function), self._vectors(target)]), order >= 0
        floor, white = _DRAW_FLOOR * float(np.dot(*vectors[1])), self._plan.white(target, self.draw)
        draws, missed = np.empty((count, len(X), self._outputs)), np.empty_like(residual)
        for draw in draws:
            prior = rng.standard_normal((len(order), self._outputs))
            self._routines.simulate((gaps, order, *self._numbers), vectors, floor, prior)
            missed[self._plan.order] = residual[self._plan.order] - prior[rows]
            means = self._smooth(vectors[1], (gaps, order, noise, missed, *coefficients))[0]
            draw[:] = (prior[~rows] + means)[places]
            if white:
                draw += np.sqrt(white) * rng.standard_normal(draw.shape)
        return draws

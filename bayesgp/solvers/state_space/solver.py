"""The exact solver for one input column: a Kalman filter, whose time and memory are linear in the rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from bayesgp._compiler.graph import Evaluator, Values
from bayesgp._utils.checks import check_count
from bayesgp.kernels.periodic import Periodic
from bayesgp.kernels.structure import leaves, terms
from bayesgp.kernels.walks import Walk
from bayesgp.solvers.base import CompiledSolve, Factorization, Plan, Solver, System, Target
from bayesgp.solvers.state_space import kalman
from bayesgp.solvers.state_space.calendar import find_calendar
from bayesgp.solvers.state_space.dynamics import BLOCK
from bayesgp.solvers.state_space.filtered import MARGIN, Filtered, gaps_before
from bayesgp.solvers.state_space.ops import StateSpaceLogDensity, StateSpaceProducts, StateSpaceSolve
from bayesgp.solvers.state_space.realization import (
    COVERED,
    Lags,
    compile_form,
    realize,
    series_errors,
    state_size,
)


def _leaves(system: System) -> list:
    return list(leaves(system.kernel, tuple(range(system.function.columns))))


def _whole_periods(system: System) -> dict[Periodic, int]:
    calendar = find_calendar(system)
    return {} if calendar is None else calendar.periods


def _periodic_lengthscales(system: System) -> list[Variable]:
    """Of the Periodic kernels that enter as a series."""
    whole = _whole_periods(system)
    return [leaf.lengthscale for leaf, _ in _leaves(system) if type(leaf) is Periodic and leaf not in whole]


@dataclass(frozen=True, repr=False)
class StateSpace(Solver):
    """Exact, for sums and products of Matern, SHO, Cosine, Constant and White kernels on one column, plus random walks.

    Time and memory grow as the rows. Periodic is exact too if its period is fixed at a whole number of steps, up to
    60, of a regular calendar. Otherwise it enters as a harmonic series, and makes the fit approximate.

    Parameters
    ----------
    tolerance
        The error allowed in each Periodic kernel, as a fraction of its variance.
    harmonics
        The fewest harmonics to use. More are added where the tolerance calls for them.

    Examples
    --------
    >>> gp = bg.GP(bg.Matern32() + bg.Periodic(), solver=bg.StateSpace(tolerance=1e-6))
    """

    tolerance: float = 1e-8
    harmonics: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.tolerance, float) or not 1e-15 <= self.tolerance < 1:
            raise ValueError(f"tolerance must be at least 1e-15 and below 1, not {self.tolerance!r}.")
        check_count(self.harmonics, "harmonics")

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

    def lags(self, system: System) -> Lags:
        whole, in_series = _whole_periods(system), 2 * (self.harmonics or 1) + 1
        return {leaf: whole.get(leaf, in_series) for leaf, _ in _leaves(system) if type(leaf) is Periodic}

    def settled(self, system: System) -> Solver:
        lengthscales = _periodic_lengthscales(system)
        if not lengthscales:
            return replace(self, harmonics=None)
        fixed = {h.symbol for h in system.registry.hyperparameters if not h.learned}
        shortest = np.inf
        for lengthscale in lengthscales:
            margin = 1.0 if lengthscale in fixed else MARGIN
            shortest = min(shortest, np.min(system.registry.typical(lengthscale)) * margin)
        return self.enough_for(shortest)

    def objection(self, system: System) -> str | None:
        found = _leaves(system)
        if others := [type(leaf).__name__ for leaf, _ in found if type(leaf) not in COVERED]:
            covered = ", ".join(kind.__name__ for kind in COVERED)
            return f"{others[0]} has no state-space form (sums and products of {covered} do)"
        walks = [(leaf, own) for leaf, own in found if isinstance(leaf, Walk)]
        if not {leaf for leaf, _ in walks} <= set(terms(system.kernel)):
            return "a random walk has a state-space form only as a term of its own"
        if any(system.data.X[:, own].min() < leaf.first for leaf, own in walks):
            return "some rows lie before the origin that the random walk had in the first fit"
        columns = {column for _, own in found for column in own}
        if len(columns) > 1:
            return f"it takes one input column, and the kernel reads {len(columns)}"
        size, _ = state_size(system.kernel, self.lags(system))
        outputs = system.outputs
        if not size:
            return "the kernel is all White, so there is no state to follow"
        if size * (size + outputs) > kalman.MOST_ENTRIES:
            advice = " (a larger `tolerance` needs fewer)" if self.harmonics else ""
            return f"{size:,} states with {outputs:,} output(s) are more than the filter holds{advice}"
        return None

    def cost(self, system: System) -> tuple[float, float]:
        size, entries = state_size(system.kernel, self.lags(system))
        rows, outputs = system.data.rows, system.outputs
        width = size + outputs
        seconds = 1e-5 + rows * (2.5e-8 + 1e-9 * (entries + size) * width * min(1 + size / 8, 4))
        return seconds, 8.0 * (rows * (8 + 4 * outputs) + (rows / BLOCK + 2 * BLOCK) * size * width)

    def prepare(self, system: System) -> Plan:
        return _StateSpacePlan(self, system)


class _StateSpacePlan(Plan):
    def __init__(self, solver: StateSpace, system: System) -> None:
        self.solver, self.system = solver, system
        self.column = next((own[0] for _, own in _leaves(system) if own), 0)
        self.order = np.argsort(system.data.X[:, self.column], kind="stable")
        self.times = system.data.X[self.order, self.column]
        self.gaps = gaps_before(self.times)
        self._symbols = system.registry.array("gaps", self.gaps), system.registry.array("order", self.order)
        origins = [leaf.first for leaf, _ in _leaves(system) if isinstance(leaf, Walk)]
        self.earliest = max(origins, default=-np.inf)  # Before this time there is no state.
        self.start = system.registry.array("first_time", self.times[0]) if origins else pt.dscalar()
        self.form, self.dynamics, self._theta = compile_form(system.kernel, solver.lags(system), self.start)
        self.calendar, self.periodic_lengthscales = find_calendar(system), _periodic_lengthscales(system)
        self.filter_dynamics = self.dynamics.with_function_first()
        self.coefficients = Evaluator([self._theta, pt.as_tensor(self.form.white)])
        self._whites: dict[Target, Evaluator] = {}

    def _filtered(self, kind: type, noise: Variable, rhs: Variable) -> Any:
        if isinstance(self.form.white, Variable):
            noise = noise + self.form.white
        return kind(self.filter_dynamics, self.system.outputs)(*self._symbols, noise, rhs, self._theta)

    def log_density(self, X: Variable, noise: Variable, residual: Variable) -> Variable:
        return self._filtered(StateSpaceLogDensity, noise, residual)[0]

    def products(self, X: Variable, noise: Variable, rhs: Variable) -> Variable:
        return self._filtered(StateSpaceProducts, noise, rhs)

    def factorize(self, values: Values, noise: np.ndarray) -> Factorization:
        if self.calendar is not None:
            self.calendar.require_periods(values)
        return Filtered(self, values, noise)

    def compiled_solve(self, X: Variable) -> tuple[CompiledSolve, Sequence[Variable]]:
        white = pt.as_tensor(self.form.white).astype("float64")
        operands = [*self._symbols, self._theta, white]
        return StateSpaceSolve(self.filter_dynamics, self.system.outputs), operands

    def white(self, target: Target, values: Values) -> float:
        """The part of a target's variance that comes from `White` kernels."""
        if target.derivative is not None or not isinstance(self.form.white, Variable):
            return 0.0
        if target not in self._whites:
            self._whites[target] = Evaluator([pt.as_tensor(realize(target.kernel, pt.dscalar(), {}).white)])
        return float(self._whites[target](values)[0])

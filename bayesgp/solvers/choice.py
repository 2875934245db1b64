"""Pick the fastest exact solver that applies, and refuse at once what cannot finish."""

from bayesgp._utils.errors import require_memory
from bayesgp.kernels.structure import columns_read
from bayesgp.solvers.base import Solver, System
from bayesgp.solvers.dense.solver import Dense
from bayesgp.solvers.grouped.solver import Grouped
from bayesgp.solvers.inducing.solver import Inducing
from bayesgp.solvers.kronecker.solver import Kronecker
from bayesgp.solvers.state_space.solver import StateSpace
from bayesgp.solvers.vecchia.solver import Vecchia

_FEW_ROWS = 300  # Below this, compiling another solver takes longer than it saves.
_FEW_COLUMNS = 4  # Up to here, a row's neighbours hold most of what the data say about it.
_EVALUATIONS = 250  # Roughly, in the quickest fit: a point estimate from two starts.
_SWEEPS = 4  # Of expectation propagation in each evaluation, roughly.
_MOST_HOURS = 2.0


def _fastest_exact(system: System) -> Solver:
    if system.data.rows < _FEW_ROWS:
        return Dense()
    solvers = (solver.settled(system) for solver in (Dense(), StateSpace(), Kronecker(), Grouped()))
    usable = [solver for solver in solvers if solver.exact and not solver.objection(system)]
    return min(usable, key=lambda solver: solver.cost(system)[0])


def _suitable_approximation(system: System) -> Solver:
    state_space = StateSpace().settled(system)
    if not state_space.exact and not state_space.objection(system):
        return StateSpace()
    if not Grouped().objection(system):
        return Grouped(points=100)
    if len(columns_read(system.kernel, range(system.function.columns))) <= _FEW_COLUMNS:
        return Vecchia(neighbors=20)
    return Inducing(points=500)


def _approximation(system: System) -> str:
    """The argument that selects it, for a message."""
    return f"solver=bg.{_suitable_approximation(system)}"


def _gradient_seconds(solver: Solver, system: System) -> float:
    return solver.cost(system)[0] * (_SWEEPS if system.latent else 1)


def affordable(system: System, seconds: float) -> Solver:
    """The fastest exact solver, unless a gradient takes it more than so many seconds and an approximation is far quicker."""
    exact, other = _fastest_exact(system), _suitable_approximation(system).settled(system)
    # The time of StateSpace grows no faster than an approximation's.
    if isinstance(exact, StateSpace) or _gradient_seconds(exact, system) <= seconds:
        return exact
    far_quicker = not other.objection(system) and 3 * other.cost(system)[0] < exact.cost(system)[0]
    return other if far_quicker else exact


def _hours(solver: Solver, system: System, evaluations: float = _EVALUATIONS) -> float:
    return evaluations * _gradient_seconds(solver, system) / 3600


def require_time(solver: Solver, system: System, evaluations: float, what: str) -> None:
    """Refuse so many gradients, one after another, if they would take hours."""
    if (hours := _hours(solver, system, evaluations)) > _MOST_HOURS:
        raise ValueError(
            f"{what} to {system.data.rows:,} rows would take about {hours:,.0f} hours or more. To approximate, pass "
            f"{_approximation(system)} to bg.GP. To wait for the exact fit, pass solver=bg.{solver}."
        )


def _automatic(system: System, learns: bool) -> Solver:
    solver = _fastest_exact(system)
    task = f"The best exact solver for {system.data.rows:,} rows, {solver},"
    require_memory(solver.cost(system)[1], task, f"To approximate, pass {_approximation(system)} to bg.GP.")
    if learns:
        require_time(solver, system, _EVALUATIONS, "An exact fit")
    return solver


def _alternative(wanted: Solver, system: System) -> str:
    """What to use in place of a solver that was refused."""
    best = _fastest_exact(system)
    if _hours(best, system) > _MOST_HOURS:
        return f"To approximate, use {_approximation(system)}."
    return f"solver=bg.{best} applies, and is exact." if best != wanted else ""


def _named(wanted: Solver, system: System) -> Solver:
    # Inducing points cannot stand for many groups, so they serve the shared terms alone.
    if isinstance(wanted, Inducing) and isinstance(wanted.points, int) and not Grouped().objection(system):
        wanted = Grouped(wanted.points)
    solver = wanted.settled(system)
    if reason := solver.objection(system):
        raise ValueError(f"{wanted} does not apply: {reason}. {_alternative(wanted, system)}")
    try:
        require_memory(solver.cost(system)[1], f"{solver} on {system.data.rows:,} rows")
    except MemoryError as error:
        advice = _alternative(wanted, system) if solver.exact else ""
        raise MemoryError(f"{error} {advice}".strip()) from None
    return solver


def choose(wanted: Solver | str, system: System, learns: bool) -> Solver:
    """`learns` says whether there are hyperparameters to fit. A solver that is named may take any time."""
    return _named(wanted, system) if isinstance(wanted, Solver) else _automatic(system, learns)

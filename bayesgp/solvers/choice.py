"""Pick the fastest exact solver that applies, and refuse at once what cannot finish."""

from bayesgp._utils.errors import require_memory
from bayesgp.priors.hyperparameters import Registry
from bayesgp.solvers.base import Solver, Task
from bayesgp.solvers.dense.solver import Dense
from bayesgp.solvers.kronecker.solver import Kronecker
from bayesgp.solvers.state_space.solver import StateSpace

_FEW_ROWS = 300  # Below this, compiling another solver takes longer than it saves.
_FEW_COLUMNS = 4  # Up to here, a row's neighbours hold most of what the data say about it.
_EVALUATIONS = 250  # Roughly, in the quickest fit: a point estimate from two starts.
_MOST_HOURS = 2.0


def _fastest_exact(task: Task, registry: Registry) -> Solver:
    if task.data.rows < _FEW_ROWS:
        return Dense()
    solvers = (solver.settled(task, registry) for solver in (Dense(), StateSpace(), Kronecker()))
    return min((s for s in solvers if s.exact and not s.objection(task)), key=lambda s: s.cost(task)[0])


def _approximation(task: Task, registry: Registry) -> str:
    """The line that selects a suitable one."""
    series = StateSpace().settled(task, registry)
    if not series.exact and not series.objection(task):
        return "solver=bg.StateSpace()"
    few = task.function.columns <= _FEW_COLUMNS
    return "solver=bg.Vecchia(neighbors=20)" if few else "solver=bg.Inducing(points=500)"


def _hours(solver: Solver, task: Task, evaluations: float = _EVALUATIONS) -> float:
    return evaluations * solver.cost(task)[0] / 3600


def require_time(solver: Solver, task: Task, registry: Registry, evaluations: float, what: str) -> None:
    """Refuse so many gradients, one after another, if they would take hours."""
    if (hours := _hours(solver, task, evaluations)) > _MOST_HOURS:
        raise ValueError(
            f"{what} to {task.data.rows:,} rows would take about {hours:,.0f} hours or more. To approximate, pass "
            f"{_approximation(task, registry)} to bg.GP. To wait for the exact fit, pass solver=bg.{solver}."
        )


def choose(wanted: Solver | str, task: Task, registry: Registry, learns: bool) -> Solver:
    """`learns` says whether there are hyperparameters to fit. A solver that is named may take any time."""
    rows = f"{task.data.rows:,} rows"
    if not isinstance(wanted, Solver):
        solver = _fastest_exact(task, registry)
        advice = f"To approximate, pass {_approximation(task, registry)} to bg.GP."
        require_memory(solver.cost(task)[1], f"The best exact solver for {rows}, {solver},", advice)
        if learns:
            require_time(solver, task, registry, _EVALUATIONS, "An exact fit")
        return solver

    def alternative() -> str:
        best = _fastest_exact(task, registry)
        if _hours(best, task) > _MOST_HOURS:
            return f"To approximate, use {_approximation(task, registry)}."
        return f"solver=bg.{best} applies, and is exact." if best != wanted else ""

    solver = wanted.settled(task, registry)
    if reason := solver.objection(task):
        raise ValueError(f"{wanted} does not apply: {reason}. {alternative()}")
    try:
        require_memory(solver.cost(task)[1], f"{solver} on {rows}")
    except MemoryError as error:
        raise MemoryError(f"{error} {alternative() if solver.exact else ''}".strip()) from None
    return solver

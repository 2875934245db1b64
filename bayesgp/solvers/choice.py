"""Pick the fastest exact solver that applies, and refuse at once what cannot finish."""

from bayesgp.errors import require_memory
from bayesgp.solvers.base import Solver, Task
from bayesgp.solvers.dense import Dense

_EXACT: tuple[Solver, ...] = (Dense(),)


def choose(wanted: Solver | str, task: Task) -> Solver:
    if isinstance(wanted, Solver):
        if reason := wanted.objection(task):
            raise ValueError(
                f"{wanted} does not apply: {reason}. bg.Dense() takes any kernel and any inputs."
            )
        solver = wanted
    else:
        solver = min((s for s in _EXACT if s.objection(task) is None), key=lambda s: s.cost(task)[0])
    require_memory(solver.cost(task)[1], f"{solver} on {task.data.rows:,} rows")
    return solver

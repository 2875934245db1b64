"""The whole search for a problem's optima: starts, subsamples, L-BFGS, and a solver adapted to the best."""

from dataclasses import replace

import numpy as np

from bayesgp._utils.progress import Reporter
from bayesgp.inference.objective.objective import Kind, Objective
from bayesgp.inference.objective.split import objective_for
from bayesgp.inference.optimize.columns import stepwise
from bayesgp.inference.optimize.local import DEPTH, Optimum, Search, within_reach
from bayesgp.inference.optimize.periods import Period, PeriodSearch, find_periods
from bayesgp.inference.optimize.starts import candidates, choose_starts, spread_of
from bayesgp.inference.optimize.subsamples import subsamples
from bayesgp.model.problem import Problem
from bayesgp.results.outcome import Points

_STARTS, _MOST_STARTS = 8, 24
_FIRST_BATCH_SECONDS, _ALL_BATCHES_SECONDS = 80.0, 1.5  # As the solver estimates them.


def _multistart(
    search: Search,
    typical: np.ndarray,
    periods: list[Period],
    starts: int | None,
    rng: np.random.Generator,
    reporter: Reporter,
    stage: str = "Optimising",
) -> list[Optimum]:
    """Rough optima, from so many starts, or from batches of them until they stop finding new optima."""
    objective = search.objective
    run_seconds = (30 + 2 * objective.size) * objective.seconds
    batch = starts or int(np.clip(_FIRST_BATCH_SECONDS / run_seconds, 2, _STARTS))
    most = starts or int(np.clip(_ALL_BATCHES_SECONDS / run_seconds, batch, _MOST_STARTS))
    optima: list[Optimum] = []
    for used in range(batch, most + 1, batch):
        reporter.stage(f"{stage} from {used} starts", batch)
        points = choose_starts(objective, periods, batch, rng)
        optima = search.merged(optima, search.maximize_all(list(points), reporter))
        # The share of the starts that found an optimum alone estimates the chance of a new one (Good 1953).
        lone = sum(optimum.starts == 1 for optimum in within_reach(optima, DEPTH))
        if periods or (lone <= used / 8 and optima[0].starts >= 3):
            break
    if starts != 1:
        optima = stepwise(search, optima, typical)
    if periods and starts != 1:
        reporter.stage("Trying other periods")
        optima = PeriodSearch(search, optima, every_mode=objective.kind == "posterior").run(periods)
    return optima


def _sharp(objective: Objective, periods: list[Period]) -> list[int]:
    return [
        k for name in dict.fromkeys(period.name for period in periods) for k in objective.coordinates[name]
    ]


def find_optima(
    problem: Problem,
    kind: Kind,
    starts: int | None,
    rng: np.random.Generator,
    reporter: Reporter,
    cores: int | None = None,
    maxiter: int = 1000,
    adapt_solver: bool = True,
    resume: Points | None = None,
) -> tuple[Search, list[Optimum]]:
    """The optima, best first. The search's problem has its solver adapted to them, where it can be.

    `resume` holds earlier optima to start from as well.
    """
    reporter.stage("Compiling")
    objective = objective_for(problem, kind, cores)
    periods = find_periods(objective, rng)
    spread = candidates(objective, [], 48, rng)
    search = Search(objective, spread_of(spread), maxiter, _sharp(objective, periods))
    cheaper = subsamples(objective)
    optima = [] if cheaper else _multistart(search, spread[0], periods, starts, rng, reporter)
    leads: list[np.ndarray | Optimum] = []
    for subsample in cheaper:
        found = _multistart(
            replace(search, objective=subsample.objective),
            spread[0],
            periods,
            starts,
            rng,
            reporter,
            "Optimising on some of the rows",
        )
        for optimum in within_reach(found, DEPTH + 50)[:_STARTS]:
            axes = None if optimum.axes is None else optimum.axes * np.sqrt(subsample.fraction)
            leads.append(replace(optimum, axes=axes))
    if resume is not None:
        leads += [point for point in objective.unconstrain(resume) if np.isfinite(point).all()]
    if leads:
        reporter.stage(f"Optimising from {len(leads)} optima", len(leads))
        optima = search.merged(optima, search.maximize_all(leads, reporter))
    optima = search.polished(optima)
    return with_adapted_solver(search, optima, reporter) if adapt_solver else (search, optima)


def with_adapted_solver(
    search: Search, optima: list[Optimum], reporter: Reporter
) -> tuple[Search, list[Optimum]]:
    """An approximate solver fitted to the best optimum, and the optima under it."""
    for _ in range(2):
        objective, problem = search.objective, search.objective.problem
        if problem.solver.exact:
            break
        conditional = problem.condition(objective.named(optima[0].point))
        if (solver := conditional.factorization.refined_solver(conditional.residual)) is None:
            break
        rivals = within_reach(optima, DEPTH + 0.01 * problem.data.y.size)
        reporter.stage(f"Optimising again with {solver}", len(rivals))
        search = replace(
            search, objective=objective_for(problem.with_solver(solver), objective.kind, objective.cores)
        )
        optima = search.polished(search.merged([], search.maximize_all(rivals, reporter)))
    return search, optima

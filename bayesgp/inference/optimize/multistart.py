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

_BATCH_STARTS, _MOST_STARTS = 8, 24
# Times as the solver estimates them. The first batch shrinks, down to two starts, to fit its time. More batches
# follow only on problems so small that all of them fit in theirs.
_FIRST_BATCH_SECONDS, _ALL_BATCHES_SECONDS = 80.0, 1.5
_SCALE_CANDIDATES = 48  # Their spread is the scale of each coordinate.
_SUBSAMPLE_DEPTH = DEPTH + 50  # A subsample ranks the optima only roughly, so more of them are kept.
_MOST_ADAPTATIONS = 2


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
    evaluations_per_run = 30 + 2 * objective.size
    run_seconds = evaluations_per_run * objective.seconds
    batch = starts or int(np.clip(_FIRST_BATCH_SECONDS / run_seconds, 2, _BATCH_STARTS))
    most = starts or int(np.clip(_ALL_BATCHES_SECONDS / run_seconds, batch, _MOST_STARTS))
    optima: list[Optimum] = []
    for used in range(batch, most + 1, batch):
        reporter.stage(f"{stage} from {used} starts", batch)
        points = choose_starts(objective, periods, batch, rng)
        optima = search.merged(optima, search.maximize_all(list(points), reporter))
        # The fraction of the starts that found an optimum alone estimates the chance of a new one (Good 1953).
        singletons = sum(optimum.starts == 1 for optimum in within_reach(optima, DEPTH))
        if periods or (singletons <= used / 8 and optima[0].starts >= 3):
            break
    if starts == 1:
        return optima
    optima = stepwise(search, optima, typical)
    if periods:
        reporter.stage("Trying other periods")
        optima = PeriodSearch(search, optima, every_mode=objective.kind == "posterior").run(periods)
    return optima


def _period_coordinates(objective: Objective, periods: list[Period]) -> list[int]:
    names = dict.fromkeys(period.name for period in periods)
    return [k for name in names for k in objective.coordinates[name]]


def _warm_starts(optima: list[Optimum], fraction: float) -> list[Optimum]:
    """Starts for all the rows, from the optima on this fraction of them. Posterior sds shrink as 1 / √rows."""
    return [
        optimum if optimum.axes is None else replace(optimum, axes=optimum.axes * np.sqrt(fraction))
        for optimum in within_reach(optima, _SUBSAMPLE_DEPTH)[:_BATCH_STARTS]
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
    points = candidates(objective, [], _SCALE_CANDIDATES, rng)
    typical = points[0]  # The first candidate is the middle of the default priors.
    search = Search(objective, spread_of(points), maxiter, _period_coordinates(objective, periods))
    cheaper = subsamples(objective)
    optima = [] if cheaper else _multistart(search, typical, periods, starts, rng, reporter)
    warm_starts: list[np.ndarray | Optimum] = []
    for subsample in cheaper:
        on_subsample = replace(search, objective=subsample.objective)
        stage = "Optimising on some of the rows"
        found = _multistart(on_subsample, typical, periods, starts, rng, reporter, stage)
        warm_starts += _warm_starts(found, subsample.fraction)
    if resume is not None:
        warm_starts += [point for point in objective.unconstrain(resume) if np.isfinite(point).all()]
    if warm_starts:
        reporter.stage(f"Optimising from {len(warm_starts)} optima", len(warm_starts))
        optima = search.merged(optima, search.maximize_all(warm_starts, reporter))
    optima = search.polished(optima)
    return with_adapted_solver(search, optima, reporter) if adapt_solver else (search, optima)


def with_adapted_solver(
    search: Search, optima: list[Optimum], reporter: Reporter
) -> tuple[Search, list[Optimum]]:
    """An approximate solver fitted to the best optimum, and the optima under it."""
    for _ in range(_MOST_ADAPTATIONS):
        objective, problem = search.objective, search.objective.problem
        if problem.solver.exact:
            break
        conditional = problem.condition(objective.named(optima[0].point))
        solver = conditional.factorization.refined_solver(conditional.residual)
        if solver is None:
            break
        # The approximation's error grows with the rows, and may have changed the order of the optima.
        rivals = within_reach(optima, DEPTH + 0.01 * problem.data.y.size)
        reporter.stage(f"Optimising again with {solver}", len(rivals))
        adapted = objective_for(problem.with_solver(solver), objective.kind, objective.cores)
        search = replace(search, objective=adapted)
        optima = search.polished(search.merged([], search.maximize_all(rivals, reporter)))
    return search, optima

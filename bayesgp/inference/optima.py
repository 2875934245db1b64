"""The whole search for a problem's optima: starts, scouts, climbs, and a solver adapted to the best."""

from dataclasses import replace

import numpy as np

from bayesgp.inference.objective import Kind
from bayesgp.inference.optimize import DEPTH, Optimum, Search, default_starts
from bayesgp.inference.scouts import scouts
from bayesgp.inference.shares import objective_for
from bayesgp.inference.starts import choose_starts
from bayesgp.problem import Problem
from bayesgp.progress import Reporter
from bayesgp.results.outcome import Points

_MOST_MODES = 8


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

    `resume` holds earlier optima to climb from as well; only with it may `starts` be 0.
    """
    reporter.stage("Compiling")
    objective = objective_for(problem, kind, cores)
    cheaper = scouts(objective)
    first = cheaper[0].objective if cheaper else objective
    usual = 8 if kind != "posterior" else int(np.clip(2 * objective.size, 12, 24))
    chosen, scale = choose_starts(first, default_starts(first, usual) if starts is None else starts, rng)
    points: list[np.ndarray | Optimum] = [] if cheaper else list(chosen)
    for scout in cheaper if len(chosen) else ():
        reporter.stage(f"Scouting from {len(chosen)} starts on a sample of the rows", len(chosen))
        found = Search(scout.objective, scale, maxiter).run(list(chosen), reporter, 1e-3)
        points += [
            replace(o, axes=o.axes if o.axes is None else o.axes * np.sqrt(scout.share))
            for o in within_reach(found, DEPTH + 50)
        ]
    if resume is not None:
        points = [*objective.unconstrain(resume), *points]
    reporter.stage(f"Climbing from {len(points)} starts", len(points))
    search, tolerance = Search(objective, scale, maxiter), 1e-5 if kind == "posterior" else 1e-8
    optima = search.run(points, reporter, tolerance)
    for _ in range(2 * adapt_solver):
        best = objective.named(optima[0].point)
        if (solver := objective.problem.plan.refined(objective.problem.draw(best))) is None:
            break
        rivals = within_reach(optima, DEPTH + 0.01 * problem.data.y.size)
        reporter.stage(f"Climbing again with {solver}", len(rivals))
        objective = objective_for(Problem(problem.spec, problem.data, solver), kind, cores)
        search = Search(objective, scale, maxiter)
        optima = search.run(rivals, reporter, tolerance)
    return search, optima


def within_reach(optima: list[Optimum], depth: float) -> list[Optimum]:
    """The optima that are less than so many nats below the best."""
    return [optimum for optimum in optima[:_MOST_MODES] if optima[0].value - optimum.value < depth]

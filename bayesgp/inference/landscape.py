"""Find the modes of the posterior, and a mixture that covers them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from bayesgp.inference.mixture import Mixture, Pool
from bayesgp.inference.objective import Kind, Objective
from bayesgp.inference.optimize import Optimum, Search, default_starts
from bayesgp.inference.starts import choose_starts
from bayesgp.parallel import Reporter
from bayesgp.problem import Problem
from bayesgp.results.outcome import Points

NEGLIGIBLE = 0.005  # NUTS leaves out a separate mode with less of the mass than this.
_MOST_MODES = 8
_DEPTH = 15.0  # Nats below the best at which a mode is not worth weighing.
_CROSSABLE = 2.0  # NUTS crosses a valley that sinks fewer nats than this by itself.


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
    objective = Objective(problem, kind, cores)
    usual = 8 if kind != "posterior" else int(np.clip(2 * objective.size, 12, 24))
    points, scale = choose_starts(
        objective, default_starts(objective, usual) if starts is None else starts, rng
    )
    if resume is not None:
        points = np.vstack([objective.unconstrain(resume), points])
    reporter.stage(f"Climbing from {len(points)} starts", len(points))
    search, tolerance = Search(objective, scale, maxiter), 1e-5 if kind == "posterior" else 1e-8
    optima = search.run(points, reporter, tolerance)
    for _ in range(2 * adapt_solver):
        best = objective.named(optima[0].point)
        if (solver := objective.problem.plan.refined(objective.problem.draw(best))) is None:
            break
        reporter.stage(f"Climbing again with {solver}", len(optima[:2]))
        refined = Objective(Problem(problem.spec, problem.data, solver), kind, cores)
        retry = Search(refined, scale, maxiter)
        found = retry.run(np.array([optimum.point for optimum in optima[:2]]), reporter, tolerance)
        objective, search, optima = refined, retry, found
    return search, optima


@dataclass
class Landscape:
    """The modes that were found, best first, and a mixture with a component on each that has mass."""

    search: Search
    optima: list[Optimum]
    mixture: Mixture
    pool: Pool

    @property
    def objective(self) -> Objective:
        return self.search.objective

    def masses(self, points: np.ndarray | None = None) -> np.ndarray:
        """Each mode's share of the posterior: of these draws, or else by importance sampling."""
        weights = (
            self.mixture.weights
            if points is None
            else softmax(self.mixture.log_parts(points), axis=0).mean(1)
        )
        return np.bincount(self.mixture.modes, weights, minlength=len(self.optima))

    def separate(self) -> Mixture:
        """One component for each group of modes that deep valleys cut off, less the negligible groups."""
        modes = np.unique(self.mixture.modes)
        group = {mode: mode for mode in modes}
        for k, mode in enumerate(modes):
            for higher in modes[:k]:
                if self.search.dip(self.optima[higher], self.optima[mode]) < _CROSSABLE:
                    group[mode] = group[higher]
                    break
        merged = self.mixture.merged(np.array([group[mode] for mode in self.mixture.modes]))
        return merged.select(np.flatnonzero(merged.weights >= NEGLIGIBLE))


def explore(
    problem: Problem, starts: int | None, rng: np.random.Generator, reporter: Reporter, **options: Any
) -> Landscape:
    return survey(*find_optima(problem, "posterior", starts, rng, reporter, **options), rng, reporter)


def survey(search: Search, optima: list[Optimum], rng: np.random.Generator, reporter: Reporter) -> Landscape:
    """Laplace's approximation at each mode, corrected by importance sampling."""
    optima = [optimum for optimum in optima if optima[0].value - optimum.value < _DEPTH][:_MOST_MODES]
    reporter.stage(f"Weighing {len(optima)} modes" if len(optima) > 1 else "Measuring the curvature")
    covariances = np.array([search.covariance(optimum.point) for optimum in optima])
    weights = softmax([optimum.value for optimum in optima] + np.linalg.slogdet(covariances)[1] / 2)
    laplace = Mixture(
        weights, np.array([optimum.point for optimum in optima]), covariances, np.arange(len(optima))
    )
    laplace = laplace.select(np.flatnonzero(weights > 1e-5))
    pool = Pool(search.objective, rng)
    return Landscape(search, optima, pool.adapt(laplace, rounds=4, enough=0.5), pool)

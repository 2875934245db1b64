"""A mixture that covers the posterior's modes and tails."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from bayesgp._utils.progress import Reporter
from bayesgp.inference.objective.objective import Objective
from bayesgp.inference.optimize.local import DEPTH, Optimum, Search, within_reach
from bayesgp.inference.optimize.multistart import find_optima
from bayesgp.inference.proposal.importance import HOPELESS, Pool
from bayesgp.inference.proposal.mixture import Mixture
from bayesgp.inference.proposal.ridges import ridge_points
from bayesgp.model.problem import Problem

_NEGLIGIBLE = 0.005  # NUTS leaves out separate modes that together have less of the mass than this.
_GOOD = 0.65  # The share of its proposals that a close mixture gets accepted.
_NEGLECT = 2.0  # Nats by which the mixture falls short of the posterior, more than at the mode.
_CROSSABLE = 2.0  # NUTS crosses a valley that sinks fewer nats than this by itself.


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

    def masses(self, draws: np.ndarray) -> np.ndarray:
        """Each mode's share of these draws."""
        weights = softmax(self.mixture.log_parts(draws), axis=0).mean(1)
        return np.bincount(self.mixture.modes, weights, minlength=len(self.optima))

    def refine(self) -> None:
        """Give the mixture more components, where one for each mode does not follow the posterior."""
        if self.pool.acceptance < HOPELESS:
            return
        self._add_tails()
        if self.pool.acceptance < _GOOD:
            self.mixture = self.pool.adapt(self.mixture, rounds=8, enough=_GOOD, split=True)

    def _add_tails(self) -> None:
        """Put components on the ridges from the best mode, where the mixture is too thin."""
        best, before = self.optima[0], self.mixture
        level = best.value - before.log_density(best.point[None])[0]
        for top in ridge_points(self.search, best, self.search.covariance(best.point)):
            if top.value - self.mixture.log_density(top.point[None])[0] > level + _NEGLECT:
                self.mixture = self.mixture.adding(top.point, self.search.covariance(top.point), 0, 0.01)
        if self.mixture is not before:
            self.mixture = self.pool.adapt(self.mixture, rounds=2, enough=1.0)

    def learn(self, draws: np.ndarray) -> None:
        """Fit the mixture to draws from the posterior."""
        self.mixture = self.mixture.fitted(draws, np.full(len(draws), 1 / len(draws)))

    def cover(self, draws: np.ndarray, values: np.ndarray) -> None:
        """Stretch the mixture to the draws that it neglects most. `values` are their log posteriors."""
        for _ in range(2):
            self.mixture = self.mixture.reaching(draws[np.argmax(values - self.mixture.log_density(draws))])
        self.learn(draws)
        self.mixture = self.pool.adapt(self.mixture, rounds=2, enough=1.0)

    def separate(self) -> Mixture:
        """One component for each group of modes that deep valleys cut off, less the negligible groups."""
        modes = np.unique(self.mixture.modes)
        group = {mode: mode for mode in modes}
        for k, mode in enumerate(modes):
            for higher in modes[:k]:
                if self.search.joined(self.optima[higher], self.optima[mode], _CROSSABLE):
                    group[mode] = group[higher]
                    break
        merged = self.mixture.merged(np.array([group[mode] for mode in self.mixture.modes]))
        return merged.without_lightest(_NEGLIGIBLE)


def explore(
    problem: Problem, starts: int | None, rng: np.random.Generator, reporter: Reporter, **options: Any
) -> Landscape:
    return survey(*find_optima(problem, "posterior", starts, rng, reporter, **options), rng, reporter)


def laplace_mixture(search: Search, optima: list[Optimum]) -> Mixture:
    """Laplace's approximation at each mode that has mass."""
    covariances = np.array([search.covariance(optimum.point) for optimum in optima])
    weights = softmax([optimum.value for optimum in optima] + np.linalg.slogdet(covariances)[1] / 2)
    means = np.array([optimum.point for optimum in optima])
    return Mixture(weights, means, covariances, np.arange(len(optima))).without_lightest(1e-4)


def survey(search: Search, optima: list[Optimum], rng: np.random.Generator, reporter: Reporter) -> Landscape:
    """Laplace's approximation at each mode, corrected by importance sampling."""
    optima = within_reach(optima, DEPTH)
    reporter.stage(f"Weighing {len(optima)} modes" if len(optima) > 1 else "Measuring the curvature")
    pool = Pool(search.objective, rng)
    return Landscape(search, optima, pool.adapt(laplace_mixture(search, optima), rounds=4, enough=0.5), pool)

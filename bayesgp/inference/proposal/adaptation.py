"""Fit a mixture to the posterior, by adaptive multiple importance sampling (Cornuet, Marin, Mira and Robert 2012).

It starts from Laplace's approximation at each mode. Each round draws from the mixture, adds a component where
the posterior most exceeds it (Raftery and Bao 2010), and refits it by EM to all the points so far.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import logsumexp, softmax

from bayesgp._utils.progress import Reporter
from bayesgp.inference.optimize.local import DEPTH, Optimum, Search, within_reach
from bayesgp.inference.proposal.importance import (
    MOST_DIMENSIONS,
    Weighed,
    effective_size,
    proposals_per_effective_draw,
    propose,
    truncated,
)
from bayesgp.inference.proposal.mixture import Mixture
from bayesgp.inference.proposal.ridges import ridge_points, slice_quantiles
from bayesgp.inference.proposal.transport import Skew, Transport

_MOST_ROUNDS, _PATIENCE = 12, 3
# The mixture is fitted to the posterior to this power, which is a little wider in the posterior's own shape. A chain
# sticks where the mixture is too thin, and that would be in the tails, on which intervals depend.
_TEMPERING = 0.85
_NEGLECT = 2.0  # Nats by which the mixture falls short of the posterior, more than it typically does.
_NEARLY_NORMAL = 0.7  # The sd over the posterior of its log ratio to a single component.
_MANY_MODES = 20  # With so many, the mass between the modes counts too.
_BACKGROUND = 0.1  # The first weight of the broad component that then covers it.
_CROSSABLE = 2.0  # NUTS crosses a valley that sinks fewer nats than this by itself.
_NEGLIGIBLE = 0.005  # NUTS leaves out separate modes that together have less of the mass than this.


def laplace_mixture(search: Search, optima: list[Optimum]) -> Mixture:
    """Laplace's approximation at each mode that has mass."""
    covariances = np.array([search.covariance(optimum.point) for optimum in optima])
    weights = softmax([optimum.value for optimum in optima] + np.linalg.slogdet(covariances)[1] / 2)
    means = np.array([optimum.point for optimum in optima])
    transport = Transport.identity(search.objective.locations)
    return Mixture(weights, means, covariances, np.arange(len(optima)), transport).without_lightest(1e-4)


class Adaptation:
    """The modes, best first, and a mixture that learns from every point that it is shown.

    `cost` is the number of proposals for each effective draw of an independence sampler, as last measured, and
    `failures` the fraction of those proposals at which the density could not be computed.
    """

    def __init__(
        self, search: Search, optima: list[Optimum], rng: np.random.Generator, reporter: Reporter
    ) -> None:
        self.search, self.optima = search, within_reach(optima, DEPTH)
        self.objective = search.objective.around(optima[0].point)
        self._rng, self._reporter = rng, reporter
        count = len(self.optima)
        reporter.stage(f"Weighing {count} modes" if count > 1 else "Measuring the curvature")
        self.mixture = laplace_mixture(search, self.optima)
        has_best = self.mixture.modes[0] == 0  # The highest mode may be too narrow to have any mass.
        self._at_best = self.mixture.covariances[0] if has_best else search.covariance(optima[0].point)
        if self.objective.size > MOST_DIMENSIONS:
            self._bend_by_slices()
        self.cost, self.failures = np.inf, 0.0
        self._rounds: list[tuple[Mixture, int]] = []
        self._pool = Weighed(np.empty((0, self.objective.size)), np.empty(0), np.empty(0))
        self._draws = np.empty((0, self.objective.size))  # From MCMC, and so of equal weight.
        self._draws_worth = 0.0  # Their effective number.

    def _bend_by_slices(self) -> None:
        """With too many dimensions for importance sampling, fit the first skew to each coordinate's own density."""
        quantiles = slice_quantiles(self.search, self.optima[0], self._at_best)
        skew = Skew.fitted(quantiles, np.full(len(quantiles), 1 / len(quantiles)))
        self.mixture = self.mixture.under(replace(self.mixture.transport, skew=skew))

    @property
    def effective_points(self) -> float:
        """What all the points so far are worth, as independent draws from the posterior."""
        return self._draws_worth + (effective_size(self._pool.log_weights) if self._rounds else 0.0)

    @property
    def modes_with_mass(self) -> int:
        return len(np.unique(self.mixture.without_lightest(_NEGLIGIBLE).modes))

    @property
    def is_rugged(self) -> bool:
        """Whether the mass is spread over many modes, as that of a period is under a weak signal."""
        return self.modes_with_mass >= _MANY_MODES

    def _add_to_pool(self, proposal: Mixture, new: Weighed) -> None:
        """Each point is weighed against all the proposals together, whichever it came from."""
        old, count = self._pool, len(new.points)
        self._rounds.append((proposal, count))
        # A weight's denominator is the sum, over the rounds, of their number of points times their density.
        with np.errstate(invalid="ignore"):
            this_round = proposal.log_density(old.points) + np.log(count)
            at_old = np.logaddexp(old.values - old.log_weights, this_round)
        at_new = logsumexp([q.log_density(new.points) + np.log(size) for q, size in self._rounds], axis=0)
        points, values = np.vstack([old.points, new.points]), np.append(old.values, new.values)
        finite = np.isfinite(values)
        self._pool = Weighed(points[finite], values[finite], (values - np.append(at_old, at_new))[finite])

    def _refit(self) -> None:
        pool, from_draws = self._pool, self._draws_worth / self.effective_points
        weights = [np.full(len(self._draws), from_draws / max(len(self._draws), 1))]
        if len(pool.points):
            weights.append((1 - from_draws) * truncated(pool.log_weights - (1 - _TEMPERING) * pool.values))
        self.mixture = self.mixture.fitted(np.vstack([self._draws, pool.points]), np.concatenate(weights))

    def _cover(self, points: np.ndarray, values: np.ndarray, weights: np.ndarray) -> None:
        """Add a component for the one among these weighted points that the mixture neglects most."""
        shortfall = values - self.mixture.log_density(points)
        worst = np.argmax(np.where(weights > 0.2 / len(weights), shortfall, -np.inf))
        if shortfall[worst] > weights @ shortfall + _NEGLECT / 2:
            self.mixture = self.mixture.adding(points[worst], None, 0.1)

    def learn_from_proposals(self, proposal: Mixture, new: Weighed) -> None:
        self.failures = float(np.mean(~np.isfinite(new.values)))
        if self.failures == 1:
            return
        self._add_to_pool(proposal, new)
        self._cover(self._pool.points, self._pool.values, truncated(self._pool.log_weights))
        self._refit()

    def learn_from_draws(self, points: np.ndarray, values: np.ndarray, worth: float) -> None:
        """From draws of the posterior with these log densities, worth so many independent ones."""
        self._draws, self._draws_worth = np.vstack([self._draws, points]), self._draws_worth + worth
        self._refit()
        if self.objective.size <= MOST_DIMENSIONS:
            self._cover(points, values, np.full(len(points), 1 / len(points)))
            self._refit()

    def add_tails(self) -> None:
        """Put components where the mixture is too thin: on the ridges from the best mode, and between many modes."""
        if self.objective.size > MOST_DIMENSIONS:
            return
        if self.is_rugged:
            self.mixture = self.mixture.with_background(_BACKGROUND)
        self._reporter.stage("Following the posterior's ridges")
        best, covariance = self.optima[0], self._at_best
        level = best.value - self.mixture.log_density(best.point[None])[0]
        for top in ridge_points(self.search, best, covariance):
            if top.value - self.mixture.log_density(top.point[None])[0] > level + _NEGLECT:
                there = self.search.covariance(top.point, covariance)
                self.mixture = self.mixture.adding(top.point, there, 0.01)

    def run(self, draws: float, rounds: int = _MOST_ROUNDS) -> None:
        """Adapt for as long as it pays, for a sampler that is to make so many effective draws."""
        size, lowest, stalled = self.objective.size, np.inf, 0
        if size > MOST_DIMENSIONS:
            return
        for _ in range(rounds):
            count = max(150, 35 * size) + 20 * min(len(self.mixture.weights) - 1, 100)
            self._reporter.stage("Fitting a mixture to the posterior")
            proposal = self.mixture.defensive(0.15)
            new = propose(self.objective, proposal, count, self._rng)
            any_valid = np.isfinite(new.values).any()
            self.cost = proposals_per_effective_draw(new.log_weights) if any_valid else np.inf
            self.learn_from_proposals(proposal, new)
            stalled = 0 if self.cost < 0.85 * lowest else stalled + 1
            lowest = min(lowest, self.cost)
            # A further round may save a fifth of the proposals beyond one for each draw.
            if (self.cost - 1) * draws / 5 < count or stalled >= _PATIENCE:
                break

    def is_nearly_normal(self, mixture: Mixture) -> bool:
        """Whether a mixture of one component follows the posterior closely, wherever proposals have reached."""
        if len(mixture.weights) > 1 or not self._rounds:
            return False
        pool, weights = self._pool, softmax(self._pool.log_weights)
        gaps = pool.values - mixture.log_density(pool.points)
        return bool(weights @ (gaps - weights @ gaps) ** 2 < _NEARLY_NORMAL**2)

    def masses(self, draws: np.ndarray) -> np.ndarray:
        """Each mode's share of these draws."""
        weights = self.mixture.responsibilities(draws).mean(axis=1)
        return np.bincount(self.mixture.modes, weights, minlength=len(self.optima))

    @cached_property
    def _groups(self) -> np.ndarray:
        """For each mode, the highest one that no deep valley cuts it off from."""
        groups, modes = np.arange(len(self.optima)), np.unique(self.mixture.modes)
        for k, mode in enumerate(modes):
            nearest = self.search.nearest([self.optima[higher] for higher in modes[:k]], self.optima[mode])
            for higher in modes[np.sort(nearest)]:
                if self.search.joined(self.optima[higher], self.optima[mode], _CROSSABLE):
                    groups[mode] = groups[higher]
                    break
        return groups

    def separate_modes(self) -> Mixture:
        """One component for each group of modes that deep valleys cut off, less the negligible groups."""
        return self.mixture.merged(self._groups[self.mixture.modes]).without_lightest(_NEGLIGIBLE)

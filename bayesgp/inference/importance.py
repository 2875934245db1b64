"""Importance weights, and fitting a mixture to the posterior with them."""

import warnings
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from bayesgp.inference.mixture import Mixture
from bayesgp.inference.objective import Objective

MAX_PARETO_K = 0.7  # Above this, averages under importance weights are unreliable.
HOPELESS = 0.03  # Of proposals that are accepted.


class Weighed(NamedTuple):
    """Points in rows, their log posteriors, and the log of their importance weights."""

    points: np.ndarray
    values: np.ndarray
    log_weights: np.ndarray


def propose(objective: Objective, proposal: Mixture, count: int, rng: np.random.Generator) -> Weighed:
    points = proposal.draw(count, rng)
    values = objective.values(points)
    return Weighed(points, values, values - proposal.log_density(points))


def _capped(log_weights: np.ndarray) -> np.ndarray:
    """Weights that sum to one, of which no single one rules."""
    weights = np.minimum(softmax(log_weights), 1 / np.sqrt(len(log_weights)))
    return weights / weights.sum()


def acceptance(log_weights: np.ndarray) -> float:
    """About how many of these proposals a Metropolis chain would accept: the mean of min(w, w') over that of w."""
    return float(
        np.sort(_capped(log_weights))[::-1] @ np.arange(1, 2 * len(log_weights), 2) / len(log_weights)
    )


def pareto_k(log_weights: np.ndarray) -> float:
    """The tail shape of importance weights."""
    from arviz_stats.base import array_stats  # Slow to import, and point fits do without.

    log_weights = log_weights[np.isfinite(log_weights)]
    if len(log_weights) < 50:
        return np.inf
    if np.ptp(log_weights) < 1e-9:
        return 0.0
    with warnings.catch_warnings(action="ignore"):
        return float(array_stats.psislw(-log_weights)[1])  # It takes log likelihoods, and negates them.


def efficiency(log_weights: np.ndarray) -> float:
    """The effective sample size for each evaluation."""
    return float(1 / (len(log_weights) * np.sum(softmax(log_weights) ** 2)))


@dataclass
class Pool:
    """Every point evaluated while adapting, weighted against all the proposals used so far."""

    objective: Objective
    rng: np.random.Generator
    rounds: list[tuple[Mixture, Weighed]] = field(default_factory=list)

    @property
    def acceptance(self) -> float:
        """Of the last round."""
        return acceptance(self.rounds[-1][1].log_weights)

    def weighted(self) -> tuple[np.ndarray, np.ndarray]:
        points = np.vstack([own.points for _, own in self.rounds])
        parts = [proposal.log_density(points) + np.log(len(own.points)) for proposal, own in self.rounds]
        return points, _capped(
            np.concatenate([own.values for _, own in self.rounds]) - logsumexp(parts, axis=0)
        )

    def adapt(self, mixture: Mixture, rounds: int, enough: float, split: bool = False) -> Mixture:
        """Draw, weigh and refit, until `enough` of a round would be accepted or the rounds run out."""
        count = max(150, 30 * self.objective.size) + 50 * (len(mixture.weights) - 1)
        for _ in range(rounds):
            proposal = mixture.evened(0.25)
            self.rounds.append((proposal, propose(self.objective, proposal, count, self.rng)))
            points, weights = self.weighted()
            if split and HOPELESS < self.acceptance < enough:
                mixture = mixture.split(points, weights)
            mixture = mixture.fitted(points, weights)
            if self.acceptance >= enough:
                break
        return mixture

"""Importance weights, and fitting a mixture to the posterior with them."""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from bayesgp.inference.objective.objective import Objective
from bayesgp.inference.proposal.mixture import Mixture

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


def _acceptance(log_weights: np.ndarray) -> float:
    """About how many of these proposals a Metropolis chain would accept: the mean of min(w, w') over that of w."""
    return float(
        np.sort(_capped(log_weights))[::-1] @ np.arange(1, 2 * len(log_weights), 2) / len(log_weights)
    )


def efficiency(log_weights: np.ndarray) -> float:
    """The effective sample size for each evaluation."""
    return float(1 / (len(log_weights) * np.sum(softmax(log_weights) ** 2)))


class Pool:
    """Every point evaluated while adapting, weighted against all the proposals used so far."""

    def __init__(self, objective: Objective, rng: np.random.Generator) -> None:
        self.objective, self.rng = objective, rng
        self.acceptance = 0.0  # Of the last round.
        self._rounds: list[tuple[Mixture, int]] = []
        self._points, self._values = np.empty((0, objective.size)), np.empty(0)
        self._log_densities = np.empty(0)  # Of all the rounds together.

    def _extend(self, proposal: Mixture, count: int) -> None:
        new = propose(self.objective, proposal, count, self.rng)
        self.acceptance = _acceptance(new.log_weights)
        self._rounds.append((proposal, count))
        old = np.logaddexp(self._log_densities, proposal.log_density(self._points) + np.log(count))
        added = logsumexp([q.log_density(new.points) + np.log(size) for q, size in self._rounds], axis=0)
        self._points, self._values = (
            np.vstack([self._points, new.points]),
            np.append(self._values, new.values),
        )
        self._log_densities = np.append(old, added)

    def adapt(self, mixture: Mixture, rounds: int, enough: float, split: bool = False) -> Mixture:
        """Draw, weigh and refit, until `enough` of a round would be accepted or the rounds run out."""
        count = max(150, 30 * self.objective.size) + 50 * (len(mixture.weights) - 1)
        for _ in range(rounds):
            self._extend(mixture.evened(0.25), count)
            points, weights = self._points, _capped(self._values - self._log_densities)
            if split and HOPELESS < self.acceptance < enough:
                mixture = mixture.split(points, weights)
            mixture = mixture.fitted(points, weights)
            if self.acceptance >= enough:
                break
        return mixture

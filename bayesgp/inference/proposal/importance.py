"""Importance weights, and what they say about a proposal."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from bayesgp.inference.objective.objective import Objective
from bayesgp.inference.proposal.mixture import Mixture

MOST_DIMENSIONS = 24  # Beyond this, importance weights are too uneven to learn from or to sample by.


class Weighed(NamedTuple):
    """Points in rows, their log posteriors, and the log of their importance weights."""

    points: np.ndarray
    values: np.ndarray
    log_weights: np.ndarray


def propose(objective: Objective, proposal: Mixture, count: int, rng: np.random.Generator) -> Weighed:
    points = proposal.draw(count, rng)
    values = objective.values(points)
    return Weighed(points, values, values - proposal.log_density(points))


def truncated(log_weights: np.ndarray) -> np.ndarray:
    """Weights that sum to one, of which no single one rules (Ionides 2008)."""
    weights = np.minimum(softmax(log_weights), 1 / np.sqrt(len(log_weights)))
    return weights / weights.sum()


def effective_size(log_weights: np.ndarray) -> float:
    return float(1 / np.sum(softmax(log_weights) ** 2))


def proposals_per_effective_draw(log_weights: np.ndarray) -> float:
    """About how many such proposals an independence sampler needs for each effective draw.

    At a point where it accepts with probability a, the chain repeats itself for 2/a - 1 steps in effect.
    """
    weights = np.sort(softmax(log_weights))
    weights, count = weights[weights > 1e-12], len(weights)
    acceptance = (weights.cumsum() / weights + np.arange(len(weights))[::-1]) / count
    return float(weights @ (2 / acceptance - 1))

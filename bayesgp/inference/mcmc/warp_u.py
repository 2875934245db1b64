"""Coordinates z in which every mode of the posterior looks like one standard normal.

With components (μₖ, Aₖ) and any weights rₖ(u) that sum to one, the chain targets
π(z) = Σₖ p(uₖ) rₖ(uₖ) |Aₖ| at uₖ = μₖ + Aₖz. Picking k in proportion to its term then makes uₖ an
exact draw from p (the Warp-U transformation of Wang, Jones and Meng). So a single Markov chain
visits all modes in the right proportions, and its diagnostics mean what they usually do. With one
component this is plain whitening.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesgp.inference.objective.objective import Objective
from bayesgp.inference.proposal.mixture import Mixture

_FREEDOM = 30.0  # Of the t densities behind r: their slow tails keep the borders between modes soft.


class Candidates(NamedTuple):
    """The points that one z stands for, their log posteriors, and unless there is only one, their chances."""

    points: np.ndarray
    values: Sequence[float] | np.ndarray
    chances: np.ndarray | None = None

    def pick(self, rng: np.random.Generator) -> tuple[np.ndarray, float]:
        k = 0 if self.chances is None else int(self.chances.cumsum()[:-1].searchsorted(rng.random()))
        return self.points[k], self.values[k]


class Warp:
    """Threads may share it."""

    def __init__(self, objective: Objective, mixture: Mixture) -> None:
        self.objective, self._mixture = objective, mixture
        self._log_heights = np.log(mixture.weights) - mixture.log_volumes

    def _shares(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """log rₖ at the kth point, and its gradient."""
        white = self._mixture.whiten(points)
        spread, power = _FREEDOM + np.vecdot(white, white), _FREEDOM + points.shape[1]
        parts = self._log_heights[:, None] - power / 2 * np.log(spread)
        slopes = -(power / spread)[..., None] * (white @ self._mixture.whiteners)
        logs = parts - np.logaddexp.reduce(parts, axis=0)
        return logs.diagonal(), slopes.diagonal().T - np.sum(np.exp(logs)[..., None] * slopes, axis=0)

    def __call__(self, z: np.ndarray) -> tuple[float, np.ndarray, Candidates]:
        """log π(z), and its gradient."""
        mixture = self._mixture
        points = mixture.means + mixture.roots @ z
        if len(points) == 1:
            value, gradient = self.objective.value_and_gradient(points[0])
            return value, gradient @ mixture.roots[0], Candidates(points, [value])
        values, gradients = map(np.array, zip(*map(self.objective.value_and_gradient, points), strict=True))
        log_shares, slopes = self._shares(points)
        terms = values + log_shares + mixture.log_volumes
        if not np.isfinite(total := np.logaddexp.reduce(terms)):
            return -np.inf, np.zeros(len(z)), Candidates(points, values)
        chances = np.exp(terms - total)
        gradient = np.einsum("k,ki,kij->j", chances, gradients + slopes, mixture.roots)
        return total, gradient, Candidates(points, values, chances)

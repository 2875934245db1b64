"""Coordinates z in which every mode of the posterior looks like one standard normal.

With components (μₖ, Aₖ) and any weights rₖ(v) that sum to one, the chain targets
π(z) = Σₖ p(vₖ) rₖ(vₖ) |Aₖ| at vₖ = μₖ + Aₖz, where p is the posterior in the coordinates of the mixture's transport.
Picking k in proportion to its term then makes vₖ an exact draw from p (the Warp-U transformation of Wang, Jones
and Meng 2022). So a single Markov chain visits all modes in the right proportions, and its diagnostics mean what
they usually do. With one component this is plain whitening.
"""

import numpy as np
from scipy.special import softmax

from bayesgp.inference.objective.objective import Objective
from bayesgp.inference.proposal.mixture import Mixture

_FREEDOM = 30.0  # Of the t densities behind r: their slow tails keep the borders between modes soft.


class WarpU:
    """Threads may share it."""

    def __init__(self, objective: Objective, mixture: Mixture) -> None:
        self.objective, self._mixture = objective, mixture
        self._log_heights = np.log(mixture.weights) - mixture.log_volumes

    def _log_partition(self, transported: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """log rₖ at the kth point, and its gradient."""
        white = self._mixture.whiten(transported)
        spread, power = _FREEDOM + np.vecdot(white, white), _FREEDOM + transported.shape[1]
        parts = self._log_heights[:, None] - power / 2 * np.log(spread)
        slopes = -(power / spread)[..., None] * (white @ self._mixture.whiteners)
        logs = parts - np.logaddexp.reduce(parts, axis=0)
        return logs.diagonal(), slopes.diagonal().T - np.sum(np.exp(logs)[..., None] * slopes, axis=0)

    def value_and_gradient(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        """log π(z), up to a constant, and its gradient."""
        mixture = self._mixture
        transported = mixture.means + mixture.roots @ z
        if len(transported) == 1:
            point, log_jacobian, pull_back = mixture.transport.backward(transported[0])
            value, gradient = self.objective.value_and_gradient(point)
            return value + log_jacobian, pull_back(gradient) @ mixture.roots[0]
        points, log_jacobians, pull_back = mixture.transport.backward(transported)
        values, gradients = map(np.array, zip(*map(self.objective.value_and_gradient, points), strict=True))
        log_partition, partition_slopes = self._log_partition(transported)
        terms = values + log_jacobians + log_partition + mixture.log_volumes
        if not np.isfinite(total := np.logaddexp.reduce(terms)):
            return -np.inf, np.zeros(len(z))
        gradients = pull_back(gradients) + partition_slopes
        return total, np.einsum("k,ki,kij->j", np.exp(terms - total), gradients, mixture.roots)

    def draws(
        self, z: np.ndarray, log_pi: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draws from the posterior and their log densities, for rows z whose log π are known."""
        mixture = self._mixture
        transported = mixture.means + np.einsum("kij,nj->nki", mixture.roots, z)
        points, log_jacobians, _ = mixture.transport.backward(transported)
        if len(mixture.weights) == 1:
            return points[:, 0], log_pi - log_jacobians[:, 0]
        values = np.array([[self.objective.value(point) for point in each] for each in points])
        log_partition = np.array([self._log_partition(each)[0] for each in transported])
        chances = softmax(values + log_jacobians + log_partition + mixture.log_volumes, axis=1)
        picked = np.sum(chances.cumsum(axis=1)[:, :-1] < rng.random((len(z), 1)), axis=1)
        return points[np.arange(len(z)), picked], values[np.arange(len(z)), picked]

"""Normal distributions, and mixtures of them over a posterior's draws."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from bayesgp._utils.parallel import thread_map, usable_cores
from bayesgp.likelihoods.quantiles import mixture_quantiles

LOG_TWO_PI = float(np.log(2 * np.pi))
_BLOCK_POINTS = 128


class Normal(NamedTuple):
    """See `Predictive`."""

    mean: np.ndarray
    variance: np.ndarray

    def log_density(self, y: np.ndarray) -> np.ndarray:
        return -0.5 * ((y - self.mean) ** 2 / self.variance + np.log(self.variance) + LOG_TWO_PI)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return ndtr((y - self.mean) / np.sqrt(self.variance))

    def survival(self, y: np.ndarray | float) -> np.ndarray:
        return ndtr((self.mean - y) / np.sqrt(self.variance + 1e-300))

    def random(self, rng: np.random.Generator) -> np.ndarray:
        return self.mean + np.sqrt(self.variance) * rng.standard_normal(self.mean.shape)

    def mixture(self, weights: np.ndarray, prob: float) -> np.ndarray:
        """From draws × points × outputs, to 4 × points × outputs."""
        z = ndtri((1 + prob) / 2)
        if len(weights) == 1:
            mean, sd = self.mean[0], np.sqrt(self.variance[0])
            return np.array([mean, sd, mean - z * sd, mean + z * sd])

        def block(start: int) -> np.ndarray:
            parts = [array[:, start : start + _BLOCK_POINTS] for array in self]
            centres, variances = (np.ascontiguousarray(part.reshape(len(weights), -1).T) for part in parts)
            mean = centres @ weights
            centres = centres - mean[:, None]
            sd, sds = np.sqrt((variances + centres**2) @ weights), np.sqrt(variances)
            lower = mixture_quantiles(weights, centres, sds, (1 - prob) / 2, -z, -z * sd)
            upper = mixture_quantiles(weights, centres, sds, (1 + prob) / 2, z, z * sd)
            return np.reshape([mean, sd, mean + lower, mean + upper], (4, *parts[0].shape[1:]))

        starts = range(0, self.mean.shape[1], _BLOCK_POINTS)
        return np.concatenate(thread_map(block, starts, usable_cores()), axis=1)

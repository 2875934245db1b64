"""Normal distributions, and mixtures of them over a posterior's draws."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from bayesgp._compiler.arrays import LOG_TWO_PI
from bayesgp._utils.blocks import slices
from bayesgp._utils.parallel import thread_map, usable_cores
from bayesgp.likelihoods.bound import Predictive, mixed_moments
from bayesgp.likelihoods.quantiles import mixture_quantiles

_BLOCK_POINTS = 128


@dataclass(frozen=True, eq=False)
class Normal(Predictive):
    mean: np.ndarray
    variance: np.ndarray

    @property
    def arrays(self) -> Sequence[np.ndarray]:
        return self.mean, self.variance

    def like(self, arrays: Sequence[np.ndarray]) -> "Normal":
        return Normal(*arrays)

    @property
    def squared_scale(self) -> np.ndarray:
        return self.variance

    def affine(self, shift: np.ndarray | float, scale: np.ndarray | float) -> "Normal":
        """The distribution of shift + scale × y."""
        return Normal(shift + scale * self.mean, scale**2 * self.variance)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        return -0.5 * ((y - self.mean) ** 2 / self.variance + np.log(self.variance) + LOG_TWO_PI)

    def random(self, draws: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        mean = self.mean[draws]
        return mean + np.sqrt(self.variance)[draws] * rng.standard_normal(mean.shape)

    def moments(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return mixed_moments(weights, self.mean, self.variance)

    def quantiles(self, weights: np.ndarray, levels: Sequence[float]) -> np.ndarray:
        if len(weights) == 1:
            return self.mean + ndtri(levels)[:, None, None] * np.sqrt(self.variance)

        def in_block(block: slice) -> np.ndarray:
            part = self.of_points(block)
            mean, sd = part.moments(weights)
            # A row for each point, about the mixture's own mean, so that a large level costs no digits.
            centres, sds = (
                np.ascontiguousarray(array.reshape(len(weights), -1).T)
                for array in np.broadcast_arrays(part.mean - mean, np.sqrt(part.variance))
            )
            found = [
                mixture_quantiles(weights.ravel(), centres, sds, level, z, z * sd.ravel())
                for level, z in zip(levels, ndtri(levels), strict=True)
            ]
            return mean + np.reshape(found, (len(levels), *mean.shape))

        blocks = slices(self.mean.shape[1], _BLOCK_POINTS)
        return np.concatenate(thread_map(in_block, blocks, usable_cores()), axis=1)

    def survival(self, weights: np.ndarray, level: float) -> np.ndarray:
        return np.sum(weights * ndtr((self.mean - level) / np.sqrt(self.variance + 1e-300)), axis=0)

    def pit(self, weights: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.sum(weights * ndtr((y - self.mean) / np.sqrt(self.variance)), axis=0)

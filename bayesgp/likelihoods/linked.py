"""The distribution of a value after an inverse link or transform, from the distribution before it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import ndtri

from bayesgp.likelihoods.bound import Predictive, mixed_moments
from bayesgp.likelihoods.links import LINKS, BoxCox, Link

_NEWTON_STEPS = 3


@dataclass(frozen=True, eq=False)
class _Linked(Predictive):
    """`inner` is a `Normal`, or `Observations` that are the function plus noise."""

    inner: Any
    link: Link

    @property
    def arrays(self) -> Sequence[np.ndarray]:
        return self.inner.arrays

    def like(self, arrays: Sequence[np.ndarray]) -> Self:
        return replace(self, inner=self.inner.like(arrays))

    def _near(self, y: np.ndarray) -> tuple[Any, np.ndarray, Link]:
        """A distribution, a value and a link for all draws alike, under which the value is as likely as y is."""
        return self.inner, self.link(y), self.link

    def log_density(self, y: np.ndarray) -> np.ndarray:
        inner, z, link = self._near(y)
        is_density = getattr(inner, "censored", 0) == 0
        return inner.log_density(z) - is_density * np.log(link.slope(z))

    def random(self, draws: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.of_draws(draws).link.inverse(self.inner.random(draws, rng))

    def moments(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The exponential of a Student t has no mean, so a normal of the same scale stands in for it."""
        return mixed_moments(weights, *self.link.moments(self.inner.mean, self.inner.squared_scale))

    def quantiles(self, weights: np.ndarray, levels: Sequence[float]) -> np.ndarray:
        return self.link.inverse(self.inner.quantiles(weights, levels))

    def survival(self, weights: np.ndarray, level: float) -> np.ndarray:
        if level <= self.link.lower:
            return np.ones(self.inner.mean.shape[1:])
        inner, z, _ = self._near(np.asarray(level))
        return inner.survival(weights, float(z))

    def pit(self, weights: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        inner, z, _ = self._near(y)
        return inner.pit(weights, z, rng)


@dataclass(frozen=True, eq=False)
class _Powered(_Linked):
    """Each draw has its own Box-Cox power. Near one y, each draw's transform is a straight line in log y."""

    link: BoxCox

    @property
    def arrays(self) -> Sequence[np.ndarray]:
        return *self.inner.arrays, self.link.power

    def like(self, arrays: Sequence[np.ndarray]) -> Self:
        return replace(self, inner=self.inner.like(arrays[:-1]), link=replace(self.link, power=arrays[-1]))

    def _of_logarithm(self, near: np.ndarray) -> Any:
        """The distribution of log y, whose CDF and density are exact at `near`."""
        z, log_slope = self.link.from_logarithm(near)
        scale = np.exp(-log_slope)
        return self.inner.affine(near - scale * z, scale)

    def _near(self, y: np.ndarray) -> tuple[Any, np.ndarray, Link]:
        return self._of_logarithm(np.log(y)), np.log(y), LINKS["log"]

    def quantiles(self, weights: np.ndarray, levels: Sequence[float]) -> np.ndarray:
        if len(weights) == 1:
            return super().quantiles(weights, levels)
        found = []
        for level in levels:
            own = self.inner.mean + ndtri(level) * np.sqrt(self.inner.squared_scale)
            log_y = np.median(self.link.to_logarithm(own), axis=0)
            for _ in range(_NEWTON_STEPS):
                (proposed,) = self._of_logarithm(log_y).quantiles(weights, [level])
                log_y = np.clip(proposed, log_y - 2, log_y + 2)
            found.append(LINKS["log"].inverse(log_y))
        return np.array(found)


def linked(inner: Predictive, link: Link) -> Predictive:
    if isinstance(link, BoxCox):
        return _Powered(inner, link)
    return inner if link is LINKS["identity"] else _Linked(inner, link)

"""A heavy-tailed mixture that stands in for the posterior.

It preconditions NUTS, proposes jumps, and integrates the evidence.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import gammaln, softmax

# Each component is two multivariate t's with one centre: (share, degrees of freedom, widening).
# The wide one bounds the weights where the posterior has a long tail.
_LAYERS = ((0.9, 12.0, 0.95), (0.1, 3.0, 1.5))


@dataclass(frozen=True, eq=False)
class Mixture:
    """`modes` gives, for each component, the number of the posterior mode that it belongs to."""

    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray
    modes: np.ndarray

    @cached_property
    def roots(self) -> np.ndarray:
        return np.linalg.cholesky(self.covariances)

    @cached_property
    def whiteners(self) -> np.ndarray:
        return np.linalg.inv(self.roots)

    @cached_property
    def log_volumes(self) -> np.ndarray:
        return np.log(np.diagonal(self.roots, axis1=1, axis2=2)).sum(axis=1)

    def whiten(self, points: np.ndarray) -> np.ndarray:
        """components × points × coordinates."""
        return (points - self.means[:, None]) @ self.whiteners.mT

    def log_parts(self, points: np.ndarray) -> np.ndarray:
        """The log of weight × density: components × points."""
        size, white = self.means.shape[1], self.whiten(points)
        squares = np.vecdot(white, white)
        narrow, wide = (
            np.log(share)
            + gammaln((df + size) / 2)
            - gammaln(df / 2)
            - size / 2 * np.log(df * np.pi * widening**2)
            - (df + size) / 2 * np.log(1 + squares / (df * widening**2))
            for share, df, widening in _LAYERS
        )
        # The wide layer is never far below the narrow one. This form is several times faster than logaddexp.
        return wide + np.log(1 + np.exp(narrow - wide)) + (np.log(self.weights) - self.log_volumes)[:, None]

    def log_density(self, points: np.ndarray) -> np.ndarray:
        parts = self.log_parts(points)
        return (top := parts.max(axis=0)) + np.log(np.exp(parts - top).sum(axis=0))

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        component = rng.choice(len(self.weights), count, p=self.weights)
        _, df, widening = np.array(_LAYERS)[rng.choice(2, count, p=[layer[0] for layer in _LAYERS])].T
        z = (
            rng.standard_normal((count, self.means.shape[1]))
            * (widening * np.sqrt(df / rng.chisquare(df)))[:, None]
        )
        points = self.means[component]
        for k, root in enumerate(self.roots):
            points[component == k] += z[component == k] @ root.T
        return points

    def fitted(self, points: np.ndarray, weights: np.ndarray) -> "Mixture":
        """After a few EM steps on weighted points, and without the components that they leave empty."""
        mixture, matter = self, weights > 1e-3 / len(weights)
        for _ in range(1 if len(self.weights) == 1 else 3):
            mixture = mixture._refit(points[matter], weights[matter])
        return mixture.select(np.flatnonzero(mixture.weights > 1e-5))

    def _refit(self, points: np.ndarray, weights: np.ndarray) -> "Mixture":
        """The fewer effective points a component has, the less it moves."""
        shares = softmax(self.log_parts(points), axis=0) * weights + 1e-300
        masses = shares.sum(axis=1)
        means, covariances, size = self.means.copy(), self.covariances.copy(), points.shape[1]
        for k, share in enumerate(shares / masses[:, None]):
            effective = 1 / np.sum(share**2) - 1
            trust = effective / (effective + 2 * size + size**2 / 4 + 4)
            means[k] += trust * (share @ points - means[k])
            centred = points - means[k]
            covariances[k] += trust * ((centred.T * share) @ centred - covariances[k])
        return Mixture(masses / masses.sum(), means, covariances, self.modes)

    def split(self, points: np.ndarray, weights: np.ndarray) -> "Mixture":
        """Halve the heaviest component along the direction in which its points lean most."""
        k = int(self.weights.argmax())
        share, z = softmax(self.log_parts(points), axis=0)[k] * weights, self.whiten(points)[k]
        lean = share * np.sum(z**2, axis=1) @ z + 1e-12
        step = 0.6 * self.roots[k] @ lean / np.linalg.norm(lean)
        halves = self.select(np.append(np.arange(len(self.weights)), k), np.append(self.weights, 0.0))
        halves.weights[[k, -1]] = self.weights[k] / 2
        halves.means[[k, -1]] += np.array([step, -step])
        halves.covariances[[k, -1]] -= np.outer(step, step)
        return halves

    def adding(self, mean: np.ndarray, covariance: np.ndarray, mode: int, weight: float) -> "Mixture":
        return Mixture(
            np.append((1 - weight) * self.weights, weight),
            np.vstack([self.means, mean]),
            np.vstack([self.covariances, covariance[None]]),
            np.append(self.modes, mode),
        )

    def reaching(self, point: np.ndarray) -> "Mixture":
        """With a light copy of the nearest component, moved most of the way to a point that it neglects."""
        k = int(self.log_parts(point[None]).argmax())
        step = point - self.means[k]
        return self.adding(
            self.means[k] + 0.7 * step, self.covariances[k] + 0.15 * np.outer(step, step), self.modes[k], 0.03
        )

    def select(self, chosen: np.ndarray, weights: np.ndarray | None = None) -> "Mixture":
        weights = self.weights[chosen] if weights is None else weights
        return Mixture(
            weights / weights.sum(), self.means[chosen], self.covariances[chosen], self.modes[chosen]
        )

    def without_lightest(self, mass: float) -> "Mixture":
        """Without the lightest components, as far as they together have less than this weight."""
        order = np.argsort(self.weights, kind="stable")
        return self.select(np.sort(order[self.weights[order].cumsum() >= mass]))

    def merged(self, groups: np.ndarray) -> "Mixture":
        """One component for each distinct label in `groups`, with the same moments."""
        labels = np.unique(groups)
        shares = (groups == labels[:, None]) * self.weights
        masses = shares.sum(axis=1)
        shares = shares / masses[:, None]
        means = shares @ self.means
        gaps = self.means - means[:, None]
        spread = self.covariances + gaps[..., None] * gaps[..., None, :]
        return Mixture(masses, means, np.einsum("gk,gkij->gij", shares, spread), labels)

    def evened(self, share: float) -> "Mixture":
        """With this share of the weight spread evenly, so that light components get explored."""
        return replace(self, weights=(1 - share) * self.weights + share / len(self.weights))

"""A heavy-tailed mixture fitted to the posterior by importance sampling.

It preconditions NUTS, proposes for the independence sampler, and integrates the evidence.
"""

import warnings
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.special import gammaln, logsumexp, softmax

from bayesgp.inference.objective import Objective

MAX_PARETO_K = 0.7  # Above this, averages under importance weights are unreliable.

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
        size, squares = self.means.shape[1], np.sum(self.whiten(points) ** 2, axis=-1)
        layers = [
            np.log(share)
            + gammaln((df + size) / 2)
            - gammaln(df / 2)
            - size / 2 * np.log(df * np.pi * widening**2)
            - (df + size) / 2 * np.log1p(squares / (df * widening**2))
            for share, df, widening in _LAYERS
        ]
        return np.logaddexp(*layers) + (np.log(self.weights) - self.log_volumes)[:, None]

    def log_density(self, points: np.ndarray) -> np.ndarray:
        return logsumexp(self.log_parts(points), axis=0)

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

    def refit(self, points: np.ndarray, weights: np.ndarray) -> "Mixture":
        """One EM step on weighted points. The fewer effective points a component has, the less it moves."""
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

    def select(self, chosen: np.ndarray, weights: np.ndarray | None = None) -> "Mixture":
        weights = self.weights[chosen] if weights is None else weights
        return Mixture(
            weights / weights.sum(), self.means[chosen], self.covariances[chosen], self.modes[chosen]
        )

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
    rounds: list[tuple[Mixture, np.ndarray, np.ndarray]] = field(default_factory=list)

    def extend(self, proposal: Mixture, count: int) -> float:
        """Evaluate a round of points, and return its efficiency."""
        points = proposal.draw(count, self.rng)
        values = self.objective.values(points)
        self.rounds.append((proposal, points, values))
        return efficiency(values - proposal.log_density(points))

    def weighted(self) -> tuple[np.ndarray, np.ndarray]:
        """Points, and weights that are capped so that no single point rules a fit."""
        proposals, points, values = zip(*self.rounds, strict=True)
        everything = np.vstack(points)
        parts = [
            q.log_density(everything) + np.log(len(own)) for q, own in zip(proposals, points, strict=True)
        ]
        weights = softmax(np.concatenate(values) - logsumexp(parts, axis=0))
        weights = np.minimum(weights, 1 / np.sqrt(len(weights)))
        return everything, weights / weights.sum()

    def adapt(self, mixture: Mixture, rounds: int, enough: float, split: bool = False) -> Mixture:
        """Draw, weigh and refit, until a round is efficient `enough` or the rounds run out."""
        count = max(150, 30 * self.objective.size) + 100 * (len(mixture.weights) - 1)
        for _ in range(rounds):
            reached = self.extend(mixture.evened(0.25), count)
            points, weights = self.weighted()
            if split and 0.05 < reached < enough:
                mixture = mixture.split(points, weights)
            for _ in range(1 if len(mixture.weights) == 1 else 3):
                mixture = mixture.refit(points, weights)
            mixture = mixture.select(np.flatnonzero(mixture.weights > 1e-5))
            if reached >= enough:
                break
        return mixture

"""A mixture of heavy-tailed distributions, in transported coordinates, that stands in for the posterior."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import gammaln, softmax

from bayesgp.inference.proposal.transport import Transport

# Each component is two multivariate t's with one centre: (weight, degrees of freedom, widening).
# The wide one bounds the importance weights where the posterior has a long tail (Hesterberg 1995).
_LAYERS = ((0.92, 20.0, 0.98), (0.08, 3.0, 1.5))
_EM_STEPS = 4
_MOST_POINTS_FOR_TRANSPORT = 1500


def _moments_after(change: Callable, means: np.ndarray, roots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The means and covariances of components after a smooth change, from steps of one sd along each axis."""
    centres = change(means)
    ahead, behind = (change(means[:, None] + sign * roots.mT) for sign in (1, -1))
    steps = (ahead - behind) / 2
    return centres + np.sum((ahead + behind) / 2 - centres[:, None], axis=1), steps.mT @ steps


@dataclass(frozen=True, eq=False)
class Mixture:
    """`means` and `covariances` are in the coordinates of `transport`. Methods take and give the objective's own points.

    `modes` gives, for each component, the number of the posterior mode that it belongs to.
    """

    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray
    modes: np.ndarray
    transport: Transport

    @cached_property
    def roots(self) -> np.ndarray:
        return np.linalg.cholesky(self.covariances)

    @cached_property
    def whiteners(self) -> np.ndarray:
        return np.linalg.inv(self.roots)

    @cached_property
    def log_volumes(self) -> np.ndarray:
        return np.log(np.diagonal(self.roots, axis1=1, axis2=2)).sum(axis=1)

    def whiten(self, transported: np.ndarray) -> np.ndarray:
        """components × points × coordinates, from points that have been through the transport."""
        return (transported - self.means[:, None]) @ self.whiteners.mT

    def _log_parts(self, transported: np.ndarray) -> np.ndarray:
        """The log of weight × density: components × points."""
        size, white = self.means.shape[1], self.whiten(transported)
        squares = np.vecdot(white, white)
        narrow, wide = (
            np.log(weight)
            + gammaln((df + size) / 2)
            - gammaln(df / 2)
            - size / 2 * np.log(df * np.pi * widening**2)
            - (df + size) / 2 * np.log(1 + squares / (df * widening**2))
            for weight, df, widening in _LAYERS
        )
        # The wide layer is never far below the narrow one. This form is several times faster than logaddexp.
        return wide + np.log(1 + np.exp(narrow - wide)) + (np.log(self.weights) - self.log_volumes)[:, None]

    def responsibilities(self, points: np.ndarray) -> np.ndarray:
        """The chance that each point came from each component: components × points."""
        return softmax(self._log_parts(self.transport.forward(points)[0]), axis=0)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        transported, log_jacobian = self.transport.forward(points)
        parts = self._log_parts(transported)
        top = parts.max(axis=0)
        return top + np.log(np.exp(parts - top).sum(axis=0)) + log_jacobian

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        component = rng.choice(len(self.weights), count, p=self.weights)
        _, df, widening = np.array(_LAYERS)[rng.choice(2, count, p=[layer[0] for layer in _LAYERS])].T
        radius = widening * np.sqrt(df / rng.chisquare(df))
        z = radius[:, None] * rng.standard_normal((count, self.means.shape[1]))
        transported = self.means[component]
        for k, root in enumerate(self.roots):
            transported[component == k] += z[component == k] @ root.T
        return self.transport.backward(transported)[0]

    # Fitting

    def fitted(self, points: np.ndarray, weights: np.ndarray) -> "Mixture":
        """With a transport fitted to these weighted points, and after a few EM steps on them."""
        matter = weights > 1e-3 / len(weights)
        points, weights = points[matter], weights[matter] / weights[matter].sum()
        # Systematic resampling keeps the shape of the points in fewer of them.
        marks = (np.arange(_MOST_POINTS_FOR_TRANSPORT) + 0.5) / _MOST_POINTS_FOR_TRANSPORT
        chosen, counts = np.unique(weights.cumsum().searchsorted(marks), return_counts=True)
        mixture = self.under(self.transport.fitted(points[chosen], counts / counts.sum()))
        transported = mixture.transport.forward(points)[0]
        start = mixture
        for _ in range(1 if len(self.weights) == 1 else _EM_STEPS):
            mixture = mixture._em_step(transported, weights, start)
        return mixture.select(np.flatnonzero(mixture.weights > 1e-5))

    def _em_step(self, transported: np.ndarray, weights: np.ndarray, start: "Mixture") -> "Mixture":
        """The fewer effective points a component has, the closer it stays to its `start`."""
        owned = softmax(self._log_parts(transported), axis=0) * weights + 1e-300
        masses = owned.sum(axis=1)
        means, covariances, size = start.means.copy(), start.covariances.copy(), transported.shape[1]
        for k, own in enumerate(owned / masses[:, None]):
            effective = 1 / np.sum(own**2) - 1
            trust = effective / (effective + 2 * size + size**2 / 4 + 4)
            means[k] += effective / (effective + size + 2) * (own @ transported - means[k])
            centred = transported - means[k]
            found = (centred.T * own) @ centred
            # Variances need far fewer points than correlations, so the start is first stretched to match them.
            ratios = found.diagonal() / covariances[k].diagonal() + 1e-12
            stretch = ratios ** (effective / (effective + 20) / 2)
            covariances[k] = trust * found + (1 - trust) * covariances[k] * np.outer(stretch, stretch)
        return replace(self, weights=masses / masses.sum(), means=means, covariances=covariances)

    def under(self, transport: Transport) -> "Mixture":
        """About the same distribution, in the coordinates of another transport."""

        def change(transported: np.ndarray) -> np.ndarray:
            return transport.forward(self.transport.backward(transported)[0])[0]

        means, covariances = _moments_after(change, self.means, self.roots)
        return replace(self, means=means, covariances=covariances, transport=transport)

    def adding(self, point: np.ndarray, covariance: np.ndarray | None, weight: float) -> "Mixture":
        """With a component at this point. Without a `covariance` it has the shape of the nearest one."""
        centre = self.transport.forward(point)[0]
        nearest = int(self._log_parts(centre[None]).argmax())
        if covariance is None:  # It lies between the two, and reaches both.
            step = centre - self.means[nearest]
            centre, covariance = centre - 0.3 * step, self.covariances[nearest] + 0.1 * np.outer(step, step)
        else:
            root = np.linalg.cholesky(covariance)
            (centre,), (covariance,) = _moments_after(
                lambda u: self.transport.forward(u)[0], point[None], root[None]
            )
        return Mixture(
            np.append((1 - weight) * self.weights, weight),
            np.vstack([self.means, centre]),
            np.vstack([self.covariances, [covariance]]),
            np.append(self.modes, self.modes[nearest]),
            self.transport,
        )

    def with_background(self, weight: float) -> "Mixture":
        """With one broad component that spans all the others. It counts as part of the last mode."""
        spanning = self.defensive(1.0).merged(np.zeros(len(self.weights), int))
        return Mixture(
            np.append((1 - weight) * self.weights, weight),
            np.vstack([self.means, spanning.means]),
            np.vstack([self.covariances, 2 * spanning.covariances]),
            np.append(self.modes, self.modes.max()),
            self.transport,
        )

    def select(self, chosen: np.ndarray) -> "Mixture":
        weights = self.weights[chosen] / self.weights[chosen].sum()
        return Mixture(
            weights, self.means[chosen], self.covariances[chosen], self.modes[chosen], self.transport
        )

    def without_lightest(self, mass: float) -> "Mixture":
        """Without the lightest components, as far as they together have less than this weight."""
        order = np.argsort(self.weights, kind="stable")
        return self.select(np.sort(order[self.weights[order].cumsum() >= mass]))

    def merged(self, groups: np.ndarray) -> "Mixture":
        """One component for each distinct label in `groups`, with the same moments."""
        labels = np.unique(groups)
        members = (groups == labels[:, None]) * self.weights
        masses = members.sum(axis=1)
        members = members / masses[:, None]
        means = members @ self.means
        gaps = self.means - means[:, None]
        spread = self.covariances + gaps[..., None] * gaps[..., None, :]
        return Mixture(masses, means, np.einsum("gk,gkij->gij", members, spread), labels, self.transport)

    def defensive(self, weight: float) -> "Mixture":
        """With this much of the weight spread evenly, so that light components get explored."""
        return replace(self, weights=(1 - weight) * self.weights + weight / len(self.weights))

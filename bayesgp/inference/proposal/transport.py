"""A change of coordinates, learned in warm-up, under which the posterior is closer to normal.

It undoes the two shapes that GP posteriors nearly always have. A mean is pinned down the better the smaller the
kernel's variance is, which makes a funnel. And a length scale often has a wall on one side, where the data rule it
out, and its prior's long tail on the other. Points are along the last axis.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

_STRETCH = 1.5  # The log of the most by which the funnel widens or narrows a coordinate.
_NEWTON_STEPS, _SLOPE_PENALTY = 6, 25.0

# What `Skew.fitted` tries for each coordinate.
_KNEE_LEVELS = (0.1, 0.3, 0.5, 0.7, 0.9)
_WIDTHS = (0.25, 0.8)  # In sds.
_BENDS = (-0.9, -0.8, -0.65, -0.45, -0.3, -0.15, 0.15, 0.3, 0.45, 0.65, 0.8, 0.9)
_BEND_PENALTY = 2.0  # In nats, so that a few points leave a coordinate straight.


@dataclass(frozen=True, eq=False)
class Funnel:
    """Divides each location's distance from its `centre` by a scale, whose log is linear in the other coordinates.

    `slopes` is coordinates × coordinates. It is zero but in the rows of the others and the columns of locations.
    """

    centre: np.ndarray
    slopes: np.ndarray

    def log_scales(self, points: np.ndarray) -> np.ndarray:
        """The same before and after the change, which moves none of the coordinates that they depend on."""
        return _STRETCH * np.tanh((points - self.centre) @ self.slopes / _STRETCH)

    @classmethod
    def fitted(cls, points: np.ndarray, weights: np.ndarray, locations: np.ndarray) -> "Funnel":
        """By a penalised regression of each location's variance on the other coordinates."""
        centre, slopes = weights @ points, np.zeros((points.shape[1],) * 2)
        sd = np.sqrt(weights @ (points - centre) ** 2) + 1e-300
        standard, counts = (points - centre) / sd, weights / np.sum(weights**2)
        design = np.column_stack([np.ones(len(points)), standard[:, ~locations]])
        penalty = np.diag(np.append(0.0, np.full(design.shape[1] - 1, _SLOPE_PENALTY)))
        information = 2 * (design.T * counts) @ design + penalty
        values = standard[:, locations]
        coefficients, offsets = np.zeros((design.shape[1], values.shape[1])), np.zeros(values.shape[1])
        for _ in range(_NEWTON_STEPS):
            precisions = np.exp(-2 * np.clip(design @ coefficients, -3, 3))
            offsets = counts @ (precisions * values) / (counts @ precisions)
            excess = np.minimum((values - offsets) ** 2 * precisions, 16.0) - 1
            score = (design.T * counts) @ excess - penalty @ coefficients
            coefficients += np.linalg.solve(information, score)
        slopes[np.ix_(~locations, locations)] = coefficients[1:] / sd[~locations, None]
        centre[locations] += offsets * sd[locations]
        return cls(centre, slopes)


@dataclass(frozen=True, eq=False)
class Skew:
    """v = u + width × bend × (√(1 + t²) - 1), with t = (u - knee) / width, for each coordinate u.

    This hyperbola's slope goes from 1 - bend to 1 + bend. It is the sinh-arcsinh transformation of Jones and
    Pewsey (2009), without its change of kurtosis.
    """

    knee: np.ndarray
    width: np.ndarray
    bend: np.ndarray

    def forward(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """v, and dv/du."""
        t = (u - self.knee) / self.width
        root = np.sqrt(1 + t * t)
        return u + self.width * self.bend * (root - 1), 1 + self.bend * t / root

    def backward(self, v: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """u, du/dv, and the derivative of log(du/dv) in v."""
        flat = 1 - self.bend**2
        y = (v - self.knee) / self.width + self.bend
        root = np.sqrt(y * y + flat)
        slope = (1 - self.bend * y / root) / flat
        u = self.knee + self.width * (y - self.bend * root) / flat
        return u, slope, -self.bend / (root**3 * slope * self.width)

    @classmethod
    def fitted(cls, points: np.ndarray, weights: np.ndarray) -> "Skew":
        """For each coordinate, the hyperbola under which these weighted points are likeliest to be normal."""
        effective, size = 1 / np.sum(weights**2), points.shape[1]
        centred = points - weights @ points
        sd = np.sqrt(weights @ centred**2) + 1e-100
        best, result = np.zeros(size), np.array([np.zeros(size), np.ones(size), np.zeros(size)])
        for knee in np.quantile(points, _KNEE_LEVELS, axis=0, weights=weights, method="inverted_cdf"):
            for width in np.outer(_WIDTHS, sd):
                t = (points - knee) / width
                root = np.sqrt(1 + t * t)
                curve, tilt = width * (root - weights @ root) / sd, t / root
                covariance, variance = weights @ (curve * centred / sd), weights @ curve**2
                for bend in _BENDS:
                    log_sd = np.log(np.maximum(1 + 2 * bend * covariance + bend**2 * variance, 1e-12)) / 2
                    log_jacobian = weights @ np.log(1 + bend * tilt)
                    gain = effective * (log_jacobian - log_sd) - _BEND_PENALTY * (1 + bend**2)
                    better = gain > best
                    best[better] = gain[better]
                    result[:, better] = knee[better], width[better], np.full(better.sum(), bend)
        return cls(*result)


@dataclass(frozen=True, eq=False)
class Transport:
    """The funnel, and then the skew. `locations` marks the coordinates of means, slopes and the like."""

    locations: np.ndarray
    funnel: Funnel
    skew: Skew

    @classmethod
    def identity(cls, locations: np.ndarray) -> "Transport":
        zeros = np.zeros(len(locations))
        return cls(locations, Funnel(zeros, np.diag(zeros)), Skew(zeros, zeros + 1, zeros))

    def fitted(self, points: np.ndarray, weights: np.ndarray) -> "Transport":
        funnel = Funnel.fitted(points, weights, self.locations)
        narrowed = points + (points - funnel.centre) * np.expm1(-funnel.log_scales(points))
        return Transport(self.locations, funnel, Skew.fitted(narrowed, weights))

    def forward(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The transported points, and the log of the Jacobian determinant."""
        log_scales = self.funnel.log_scales(points)
        narrowed = points + (points - self.funnel.centre) * np.expm1(-log_scales)
        transported, slopes = self.skew.forward(narrowed)
        return transported, np.sum(np.log(slopes) - log_scales, axis=-1)

    def backward(self, transported: np.ndarray) -> tuple[np.ndarray, np.ndarray, Callable]:
        """The objective's own points; the log of the Jacobian determinant; and a function that turns the
        gradient of a log density there into that of the transported density."""
        narrowed, slopes, curvatures = self.skew.backward(transported)
        log_scales = self.funnel.log_scales(narrowed)
        scales = np.exp(log_scales)
        distances = (narrowed - self.funnel.centre) * scales

        def pull_back(gradient: np.ndarray) -> np.ndarray:
            tanh_slopes = 1 - (log_scales / _STRETCH) ** 2
            through_scales = (gradient * distances + 1) * tanh_slopes @ self.funnel.slopes.T
            return (gradient * scales + through_scales) * slopes + curvatures

        return self.funnel.centre + distances, np.sum(np.log(slopes) + log_scales, axis=-1), pull_back

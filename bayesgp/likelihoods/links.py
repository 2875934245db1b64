"""Link functions, between the mean of an observation and the GP's own scale."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable
from scipy import special

from bayesgp._compiler.trace import trace_scalars
from bayesgp.likelihoods.quadrature import LOG_MASS, Integrand, Quadrature, quadrature
from bayesgp.likelihoods.special import log_normal_cdf, softplus


class Link(ABC):
    """The mean lies between `lower` and `upper`, for one unit of exposure or one trial."""

    lower, upper = -np.inf, np.inf

    @abstractmethod
    def __call__(self, mean: Any) -> np.ndarray: ...

    @abstractmethod
    def inverse(self, f: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def slope(self, f: np.ndarray) -> np.ndarray:
        """Of the inverse."""

    @abstractmethod
    def moments(self, mean: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the variance of the inverse, for a normal f with this mean and variance."""

    @abstractmethod
    def peak(self, y: Variable, trials: Variable, discrete: bool) -> tuple[Variable, Variable | float]:
        """The f that one observation suggests, and roughly within what. Half a count keeps it finite.

        A continuous y is taken to be known to within 1.
        """


class _Identity(Link):
    def __call__(self, mean: Any) -> np.ndarray:
        return np.asarray(mean)

    def inverse(self, f: np.ndarray) -> np.ndarray:
        return f

    def slope(self, f: np.ndarray) -> np.ndarray:
        return np.ones_like(f)

    def moments(self, mean: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return mean, variance

    def peak(self, y: Variable, trials: Variable, discrete: bool) -> tuple[Variable, Variable | float]:
        return y, 1.0


class _Log(Link):
    lower = 0.0
    _LARGEST = 300.0  # An exponent up to which a square is still finite.

    def __call__(self, mean: Any) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(np.maximum(mean, 0.0))

    def inverse(self, f: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(f, self._LARGEST))

    slope = inverse

    def moments(self, mean: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sd = self.inverse(mean + variance) * np.sqrt(-np.expm1(-variance))
        return self.inverse(mean + variance / 2), sd**2

    def peak(self, y: Variable, trials: Variable, discrete: bool) -> tuple[Variable, Variable | float]:
        if discrete:
            return pt.log(y + 0.5), 1 / pt.sqrt(y + 0.5)
        return pt.log(y), 1 / y


@dataclass(frozen=True, eq=False)
class BoxCox(Link):
    """z = ((y/g)^power - 1) / power + log g, for the geometric mean g, so that z is near log y under any power.

    That formula leaves some z without a y. So on that side, beyond the data, z goes on as a straight line in log y.
    `extent` has the mean, the least and the largest log y of the data. `xp` is NumPy or `pytensor.tensor`.
    """

    power: Any
    extent: Any
    xp: Any = np
    lower = 0.0

    def _parts(self) -> tuple[Any, Any, Any]:
        """A power that is not quite zero, log g, and the log(y/g) from which the line is straight."""
        power = self.xp.where(abs(self.power) < 1e-7, 1e-7, self.power)
        centre, least, largest = (self.extent[k] for k in range(3))
        return power, centre, self.xp.where(power > 0, least, largest) - centre

    def from_logarithm(self, log_y: Any) -> tuple[Any, Any]:
        """z, and the logarithm of its slope in log y."""
        (power, centre, knee), xp = self._parts(), self.xp
        log_slope = xp.maximum(power * (log_y - centre), power * knee)
        curved = centre + xp.expm1(log_slope) / power
        beyond_knee = log_y - centre - log_slope / power
        return curved + xp.exp(log_slope) * beyond_knee, log_slope

    def to_logarithm(self, z: Any) -> Any:
        (power, centre, knee), xp = self._parts(), self.xp
        curved = xp.maximum(power * (z - centre), xp.expm1(power * knee))
        return centre + xp.log1p(curved) / power + (z - centre - curved / power) * xp.exp(-power * knee)

    def __call__(self, mean: Any) -> np.ndarray:
        return self.from_logarithm(np.log(mean))[0]

    def inverse(self, f: np.ndarray) -> np.ndarray:
        return LINKS["log"].inverse(self.to_logarithm(f))

    def slope(self, f: np.ndarray) -> np.ndarray:
        return self.inverse(f) * np.exp(-self.from_logarithm(self.to_logarithm(f))[1])

    def moments(self, mean: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        middle, sd, first, second = self.inverse(mean), np.sqrt(variance), 0.0, 0.0
        for node, weight in zip(*special.roots_hermitenorm(16), strict=True):
            change = self.inverse(mean + sd * node) - middle
            first, second = first + weight * change, second + weight * change**2
        first, second = first / np.sqrt(2 * np.pi), second / np.sqrt(2 * np.pi)
        return middle + first, np.maximum(second - first**2, 0.0)

    def peak(self, y: Variable, trials: Variable, discrete: bool) -> tuple[Variable, Variable | float]:
        raise NotImplementedError("Box-Cox transforms y, and is no likelihood's link.")


class Sigmoid(Link):
    """A link whose inverse is the CDF of a symmetric distribution."""

    lower, upper = 0.0, 1.0

    @abstractmethod
    def log_inverse(self, f: Variable) -> Variable: ...

    @cached_property
    def _powers(self) -> Quadrature:
        """Of the inverse, to the power that the table gives."""
        f, power = pt.dscalar(), pt.dscalar()
        density = trace_scalars([power * self.log_inverse(f)], f, [power])
        peak = trace_scalars([pt.constant(0.0), pt.constant(0.7)], f, [])
        return quadrature(Integrand(density, density, peak))

    def moments(self, mean: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = np.broadcast_arrays(mean, variance)
        # The smaller of the two probabilities keeps more digits.
        first, second = (
            np.exp(self._powers.moments(np.full((1, *mean.shape), power), -np.abs(mean), variance)[LOG_MASS])
            for power in (1.0, 2.0)
        )
        return np.where(mean > 0, 1 - first, first), np.maximum(second - first**2, 0.0)


def _proportion(y: Variable, trials: Variable, discrete: bool) -> tuple[Variable, Variable]:
    """An estimate of the mean that is neither 0 nor 1, and its sd."""
    if not discrete:
        return y, pt.ones_like(y)
    p = (y + 0.5) / (trials + 1)
    return p, pt.sqrt(p * (1 - p) / (trials + 1))


class _Logit(Sigmoid):
    def __call__(self, mean: Any) -> np.ndarray:
        return special.logit(np.clip(mean, 0.0, 1.0))

    def inverse(self, f: np.ndarray) -> np.ndarray:
        return special.expit(f)

    def slope(self, f: np.ndarray) -> np.ndarray:
        return special.expit(f) * special.expit(-f)

    def log_inverse(self, f: Variable) -> Variable:
        return -softplus(-f)

    def peak(self, y: Variable, trials: Variable, discrete: bool) -> tuple[Variable, Variable | float]:
        p, sd = _proportion(y, trials, discrete)
        return pt.log(p / (1 - p)), sd / (p * (1 - p))


class _Probit(Sigmoid):
    def __call__(self, mean: Any) -> np.ndarray:
        return special.ndtri(np.clip(mean, 0.0, 1.0))

    def inverse(self, f: np.ndarray) -> np.ndarray:
        return special.ndtr(f)

    def slope(self, f: np.ndarray) -> np.ndarray:
        return np.exp(-(f**2) / 2) / np.sqrt(2 * np.pi)

    def log_inverse(self, f: Variable) -> Variable:
        return log_normal_cdf(f)

    def peak(self, y: Variable, trials: Variable, discrete: bool) -> tuple[Variable, Variable | float]:
        p, sd = _proportion(y, trials, discrete)
        size = pt.sqrt(pt.abs(np.pi / 2 * pt.log(4 * p * (1 - p))))  # Pólya's approximation of |Φ⁻¹(p)|.
        return pt.switch(p < 0.5, -size, size), sd * np.sqrt(2 * np.pi) * pt.exp(size**2 / 2)


LINKS: dict[str, Link] = {"identity": _Identity(), "log": _Log(), "logit": _Logit(), "probit": _Probit()}

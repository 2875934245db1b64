"""The damped harmonic oscillator, driven by white noise."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from bayesgp.kernels.base import Kernel
from bayesgp.priors import defaults
from bayesgp.priors.hyperparameters import Parameter

_SERIES_BELOW, _SERIES_TERMS = 0.1, 5  # For |b| u. Together they leave out less than round-off.
_HEAVY_DAMPING = 1.25  # Beyond this, the two rates of decay are more than a factor of 4 apart.
_UNDERFLOW = 750.0  # exp(-x) is zero from here on.


def polynomial(coefficients: Sequence[Variable | float], x: Variable) -> Variable:
    """By Horner's rule. The constant term comes first."""
    total = pt.as_tensor(coefficients[-1], dtype="float64")
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + pt.as_tensor(coefficient, dtype="float64")
    return total


class Oscillation(NamedTuple):
    """The free motion at the phase u ≥ 0, for the damping a and b² = 1 - a².

    `response` is exp(-au) sin(bu) / b, the motion after an impulse, and `envelope` is exp(-rate × u).
    Ordinarily `rate` is a, and `cosine` is exp(-au) cos(bu). Under heavy damping, the derivatives of those
    terms would cancel in the correlation. `rate` is then the slower of the two rates of decay, a - |b|, and
    `cosine` is the envelope itself.
    """

    rate: Variable
    envelope: Variable
    cosine: Variable
    response: Variable

    @property
    def correlation(self) -> Variable:
        return self.cosine + self.rate * self.response


def oscillation(phase: Variable, damping: Variable) -> Oscillation:
    """Near critical damping, where b turns imaginary, a series keeps the results smooth in the damping.

    The branch that a switch passes over still enters the gradient, times zero. So each branch gets
    arguments at which it is finite.
    """
    square = (1 - damping) * (1 + damping)
    oscillates, heavy = square > 0, damping > _HEAVY_DAMPING
    b = pt.sqrt(pt.abs(square) + 1e-60)
    slow_rate = pt.switch(oscillates, damping, 1 / (damping + b))
    decay, slow, fast = (pt.exp(phase * -rate) for rate in (damping, slow_rate, damping + b))

    angle = pt.switch(phase < pt.switch(oscillates, _UNDERFLOW / damping, 0.0), b * phase, 0.0)
    cosine = pt.switch(oscillates, decay * pt.cos(angle), 0.5 * (slow + fast))
    response = pt.switch(oscillates, decay * pt.sin(angle), 0.5 * (slow - fast)) * (1 / b)

    near = b * phase < _SERIES_BELOW
    small = pt.sqr(pt.switch(near, phase, 0.0)) * -square
    even = [1 / math.factorial(2 * k) for k in range(_SERIES_TERMS)]
    odd = [1 / math.factorial(2 * k + 1) for k in range(_SERIES_TERMS)]
    cosine = pt.switch(near, decay * polynomial(even, small), cosine)
    response = pt.switch(near, decay * phase * polynomial(odd, small), response)
    return Oscillation(
        rate=pt.switch(heavy, slow_rate, damping),
        envelope=pt.switch(heavy, slow, decay),
        cosine=pt.switch(heavy, slow, cosine),
        response=response,
    )


class SHO(Kernel):
    """A damped oscillator that is driven by noise: an oscillation that drifts out of phase.

    ::

        k(x, x') = variance × Π exp(-au) (cos(bu) + (a/b) sin(bu)),   Π over the columns
        u = 2π |x - x'| / period,   a = 1 / (2 quality),   b² = 1 - a²

    Parameters
    ----------
    period : hyperparameter, optional
        The undamped period, in the units of each column.
    quality : hyperparameter, optional
        The oscillation fades by a factor e in quality / π periods. ½ is critical damping, and gives
        `Matern32` with the length scale √3 period / 2π. Below that nothing oscillates; far above, it tends to
        `Cosine`.
    variance, sd : hyperparameter, optional
        The factor in front of the formula, or its square root. Give at most one.
    columns : str, int or list, optional
        The columns to read, by name or position. All by default.
    by : str or int, optional
        A column of labels. Each group then gets an independent function.
    isotropic : bool
        Whether the columns share each hyperparameter, in place of having one each.
    name : str, optional
        Prefixes the hyperparameters, and names the term as a component.

    Examples
    --------
    >>> rotation = bg.SHO(period=bg.Around(5, factor=2), name="rotation")
    """

    period = Parameter(defaults.period, per_column=True, role="period")
    quality = Parameter(defaults.quality, per_column=True)

    def formula(self, x1: Variable, x2: Variable) -> Variable:
        lag, damping = (x1 - x2) * (2 * np.pi / self.period), 0.5 / self.quality
        # Unlike abs, this has a slope at zero, which the variance of the function's own slope needs.
        factors = oscillation(pt.switch(lag < 0, -lag, lag), damping).correlation
        # The gradient of pt.prod divides by each factor, and these underflow to zero at long lags.
        return functools.reduce(pt.mul, (factors[..., k] for k in range(x1.type.shape[-1])))

    def spectrum(self, omega: Variable) -> Variable:
        natural = 2 * np.pi / self.period
        ratio = omega / natural
        resonance = pt.sqr(1 - pt.sqr(ratio)) + pt.sqr(ratio / self.quality)
        return pt.prod(2 / (natural * self.quality * resonance), axis=-1, no_zeros_in_input=True)

    def level(self, x: Variable) -> Variable:
        return self.variance

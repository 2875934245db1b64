"""The damped harmonic oscillator, driven by white noise."""

import functools
import math

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from bayesgp.kernels.base import Kernel
from bayesgp.priors import defaults
from bayesgp.priors.hyperparameters import Parameter

_SERIES_BELOW, _SERIES_TERMS = 0.0625, 7  # Together they leave out less than round-off.


def oscillation(phase: Variable, damping: Variable) -> tuple[Variable, Variable]:
    """exp(-au) cos(bu) and exp(-au) sin(bu) / b, for the phase u ≥ 0, the damping a, and b² = 1 - a².

    Both are smooth in a. Near critical damping, where b turns imaginary, a series stands in.
    """
    square = (1 - damping) * (1 + damping)
    b, decay = pt.sqrt(pt.abs(square) + 1e-60), pt.exp(-damping * phase)
    near = pt.abs(square) * pt.sqr(phase) < _SERIES_BELOW
    small = pt.switch(near, -square * pt.sqr(phase), 0.0)

    def series(first: int) -> Variable:
        terms = [np.float64(1 / math.factorial(2 * k + first)) for k in reversed(range(_SERIES_TERMS))]
        return decay * functools.reduce(lambda total, term: total * small + term, terms)

    slow, fast = pt.exp(-phase * (1 / (damping + b))), pt.exp(-phase * (damping + b))
    even = pt.switch(square > 0, decay * pt.cos(b * phase), 0.5 * (slow + fast))
    odd = pt.switch(square > 0, decay * pt.sin(b * phase), 0.5 * (slow - fast)) * (1 / b)
    return pt.switch(near, series(0), even), pt.switch(near, phase * series(1), odd)


class SHO(Kernel):
    """exp(-au) (cos(bu) + (a/b) sin(bu)), multiplied over columns: an oscillation that drifts out of phase.

    Here u = 2π |d| / period, a = 1 / (2 quality) and b² = 1 - a². `period` is the undamped one, and the
    oscillation fades by a factor e in quality / π periods. A quality of ½ is critical damping, and gives
    Matern32 with length scale √3 period / 2π. Below that nothing oscillates; far above, it tends to Cosine.
    """

    period = Parameter(defaults.period, per_column=True, role="period")
    quality = Parameter(defaults.quality, per_column=True)

    def formula(self, x1: Variable, x2: Variable) -> Variable:
        lag, damping = (x1 - x2) * (2 * np.pi / self.period), 0.5 / self.quality
        # Unlike abs, this has a slope at zero, which the variance of the function's own slope needs.
        even, odd = oscillation(pt.switch(lag < 0, -lag, lag), damping)
        return pt.prod(even + damping * odd, axis=-1, no_zeros_in_input=True)

    def level(self, x: Variable) -> Variable:
        return self.variance

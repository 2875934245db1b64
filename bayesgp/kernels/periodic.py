"""Kernels that repeat."""

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from bayesgp.kernels.base import Kernel
from bayesgp.priors import defaults
from bayesgp.priors.hyperparameters import Parameter


class Periodic(Kernel):
    """exp(-2 Σ sin²(π d / period) / lengthscale²), summed over columns: any shape that repeats exactly.

    The length scale has no unit. It is scikit-learn's, and twice PyMC's.
    """

    repeats = True
    period = Parameter(defaults.period, per_column=True, role="period")
    lengthscale = Parameter(per_column=True)

    def formula(self, x1: Variable, x2: Variable) -> Variable:
        wave = pt.sin((x1 - x2) * (np.pi / self.period))
        return pt.exp(-2 * pt.sum(pt.sqr(wave) * pt.sqr(1 / self.lengthscale), axis=-1))

    def level(self, x: Variable) -> Variable:
        return self.variance


class Cosine(Kernel):
    """Π cos(2π d / period), multiplied over columns: a sinusoid of unknown amplitude and phase."""

    repeats = True
    period = Parameter(defaults.period, per_column=True, role="period")

    def formula(self, x1: Variable, x2: Variable) -> Variable:
        return pt.prod(pt.cos((x1 - x2) * (2 * np.pi / self.period)), axis=-1, no_zeros_in_input=True)

    def level(self, x: Variable) -> Variable:
        return self.variance

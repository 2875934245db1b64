"""Functions for log densities, as PyTensor expressions that keep their digits at extreme arguments."""

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from bayesgp._compiler.arrays import LOG_TWO_PI

_LARGE = 1e3  # From here on, Stirling's series is more accurate than a difference of log gammas.


def softplus(x: Variable) -> Variable:
    """log(1 + eˣ), in a form that vectorises."""
    return pt.switch(x > 0, x, 0.0) + pt.log1p(pt.exp(-pt.abs(x)))


def log_normal_cdf(z: Variable) -> Variable:
    far = -0.5 * (z**2 + LOG_TWO_PI) + pt.log((1 - (1 - 3 / z**2) / z**2) / pt.abs(z))
    return pt.switch(z < -30, far, pt.log(0.5 * pt.erfc(-z * np.sqrt(0.5))))


def stirling_error(x: Variable) -> Variable:
    """log Γ(x), less Stirling's (x - ½) log x - x + ½ log 2π."""
    direct = pt.gammaln(x) - (x - 0.5) * pt.log(x) + x - 0.5 * LOG_TWO_PI
    return pt.switch(x > _LARGE, 1 / (12 * x), direct)


def log_rising(a: Variable, x: Variable | float) -> Variable:
    """log(Γ(a + x) / (Γ(a) aˣ)), which goes to zero as a grows."""
    return (a + x - 0.5) * pt.log1p(x / a) - x + stirling_error(a + x) - stirling_error(a)


def log_gamma_variate(shape: Variable, x: Variable) -> Variable:
    """The log density at x of the logarithm of a gamma variable with mean one."""
    return shape * (x - (pt.exp(x) - 1)) + 0.5 * (pt.log(shape) - LOG_TWO_PI) - stirling_error(shape)

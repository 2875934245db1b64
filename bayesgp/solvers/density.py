"""The last step of the solvers' compiled log densities."""

import math

import numpy as np

from bayesgp._compiler.arrays import LOG_TWO_PI
from bayesgp._compiler.backend import jit


@jit()
def log_density(squares: float, log_determinant: float, entries: int) -> np.ndarray:
    """Of a Gaussian with so many entries, from eᵀS⁻¹e and log|S|, as an Op's output: -inf unless it is finite."""
    value = -0.5 * (squares + log_determinant + entries * LOG_TWO_PI)
    return np.asarray(value if math.isfinite(value) else -np.inf)

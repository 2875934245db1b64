"""What the solvers' compiled log densities and their gradients share."""

import math

import numpy as np

from bayesgp._compiler import lapack
from bayesgp._compiler.arrays import LOG_TWO_PI
from bayesgp._compiler.backend import FAST_MATH, jit


@jit()
def log_density(squares: float, log_determinant: float, entries: int) -> np.ndarray:
    """Of a Gaussian with so many entries, from eᵀS⁻¹e and log|S|, as an Op's output: -inf unless it is finite."""
    value = -0.5 * (squares + log_determinant + entries * LOG_TWO_PI)
    return np.asarray(value if math.isfinite(value) else -np.inf)


@jit(fastmath=FAST_MATH)
def to_weights(matrix: np.ndarray, solved: np.ndarray) -> None:
    """Overwrite the factor with the gradient of the log density in S: ½(aaᵀ - S⁻¹) for each a = S⁻¹e in `solved`.

    Only the upper triangle is set. An entry off the diagonal stands for two, so it is not halved.
    """
    lapack.invert_factor(matrix)
    lapack.square_inverse(matrix)
    lapack.add_outer_products(matrix, -1.0 * len(solved), solved)
    for i in range(len(matrix)):
        matrix[i, i] *= 0.5

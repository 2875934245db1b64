"""What the solvers' compiled log densities and their gradients share."""

import math
from typing import Any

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
def to_weights(matrix: np.ndarray, solved: np.ndarray, outputs: int) -> None:
    """Overwrite the factor with the gradient of the log density in S: ½(Σ aaᵀ - outputs × S⁻¹).

    The sum is over the rows a of `solved`, which are S⁻¹e for each output e, or those from `gradient_with_features`.
    Only the upper triangle is set. An entry off the diagonal stands for two, so it is not halved.
    """
    lapack.invert_factor(matrix)
    lapack.square_inverse(matrix)
    lapack.add_outer_products(matrix, -1.0 * outputs, solved)
    for i in range(len(matrix)):
        matrix[i, i] *= 0.5


# From here on, `rhs` has a row for each of the `outputs` e, and then one for each feature in H. `solved` has S⁻¹
# times each. The features' coefficients are standard normal, so their posterior precision is A = I + HᵀS⁻¹H.


@jit(forceinline=False)
def _regress(rhs: Any, solved: Any, outputs: int) -> tuple:
    """The Cholesky factor of A, log|A|, and for each output the coefficients β and S⁻¹(e - Hβ)."""
    count, rows = len(rhs) - outputs, rhs.shape[1]
    factor, coefficients = np.empty((count, count)), np.empty((outputs, count))
    lapack.multiply(factor, 0.0, rhs[outputs:], False, solved[outputs:], True, (count, rows, count))
    lapack.multiply(coefficients, 0.0, rhs, False, solved[outputs:], True, (outputs, rows, count))
    log_determinant = lapack.cholesky(factor, np.ones(1))
    lapack.solve_rows(factor, coefficients)
    return factor, log_determinant, coefficients, _less_fitted(solved, coefficients)


@jit()
def _less_fitted(rhs: Any, coefficients: Any) -> Any:
    outputs, count = coefficients.shape
    left = np.empty((outputs, rhs.shape[1]))
    lapack.multiply(left, 0.0, coefficients, False, rhs[outputs:], False, (outputs, count, rhs.shape[1]))
    for i in range(left.size):
        left.flat[i] = rhs.flat[i] - left.flat[i]
    return left


@jit(forceinline=False)
def terms_with_features(rhs: Any, solved: Any, outputs: int) -> tuple[float, float]:
    """The sum of eᵀ(S + HHᵀ)⁻¹e, and log|S + HHᵀ| - log|S|. This form is stationary in β, and so accurate."""
    _, log_determinant, coefficients, solved_left = _regress(rhs, solved, outputs)
    left, squares = _less_fitted(rhs, coefficients), 0.0
    for i in range(left.size):
        squares += left.flat[i] * solved_left.flat[i]
    for i in range(coefficients.size):
        squares += coefficients.flat[i] ** 2
    return squares, log_determinant


@jit(forceinline=False)
def gradient_with_features(rhs: Any, solved: Any, outputs: int) -> tuple:
    """The rows for `to_weights`, and minus the log density's gradient in `rhs`.

    Both have the shape of `rhs`, and a = S⁻¹(e - Hβ) in each output's row. With A = UᵀU, the features' rows are
    √outputs × U⁻ᵀHᵀS⁻¹ in the first, and outputs × A⁻¹HᵀS⁻¹ - βaᵀ in the second.
    """
    factor, _, coefficients, solved_left = _regress(rhs, solved, outputs)
    lapack.invert_factor(factor)
    count, rows = len(factor), rhs.shape[1]
    root, mixing = np.zeros((count, count)), np.zeros((len(rhs), len(rhs)))
    for i in range(count):
        for j in range(i, count):
            root[i, j] = mixing[outputs + i, outputs + j] = math.sqrt(outputs) * factor[i, j]
    for k in range(outputs):
        mixing[k, k] = 1.0
        for i in range(count):
            mixing[outputs + i, k] = -coefficients[k, i]
    directions, descent = np.empty(rhs.shape), np.empty(rhs.shape)
    for i in range(solved_left.size):
        directions.flat[i] = solved_left.flat[i]
    lapack.multiply(directions[outputs:], 0.0, root, True, solved[outputs:], False, (count, count, rows))
    lapack.multiply(descent, 0.0, mixing, False, directions, False, (len(rhs), len(rhs), rows))
    return directions, descent

"""Linear algebra for a group of a few rows, where a call to LAPACK would cost more than the arithmetic.

A factor is U in the upper triangle, with S = UᵀU, as in `lapack`.
"""

import math
from typing import Any

import numpy as np

from bayesgp._compiler.backend import jit

MOST_ROWS = 10


@jit()
def cholesky(matrix: Any, noise: Any, rows: Any) -> float:
    """As `lapack.cholesky`. The `noise` has one entry, or one for each row of the data."""
    log_determinant = 0.0
    for i in range(len(matrix)):
        matrix[i, i] += noise[min(rows[i], len(noise) - 1)]
        for j in range(i, len(matrix)):
            entry = matrix[i, j]
            for k in range(i):
                entry -= matrix[k, i] * matrix[k, j]
            matrix[i, j] = math.sqrt(entry) if i == j else entry / matrix[i, i]
        log_determinant += 2.0 * math.log(matrix[i, i])
    return log_determinant if math.isfinite(log_determinant) else np.nan


@jit()
def solve_rows(factor: Any, rhs: Any, rows: Any) -> float:
    """As `lapack.solve_rows`, in place, for the columns of `rhs` that belong to these `rows` of the data."""
    squares = 0.0
    for i in range(len(factor)):
        here, inverse = np.uint64(rows[i]), 1.0 / factor[i, i]
        for k in range(np.uint64(len(rhs))):
            entry = rhs[k, here]
            for j in range(np.uint64(i)):
                entry -= factor[j, i] * rhs[k, np.uint64(rows[j])]
            rhs[k, here] = entry * inverse
            squares += (entry * inverse) ** 2
    for i in range(len(factor) - 1, -1, -1):
        here, inverse = np.uint64(rows[i]), 1.0 / factor[i, i]
        for k in range(np.uint64(len(rhs))):
            entry = rhs[k, here]
            for j in range(np.uint64(i + 1), np.uint64(len(factor))):
                entry -= factor[i, j] * rhs[k, np.uint64(rows[j])]
            rhs[k, here] = entry * inverse
    return squares


@jit()
def invert(factor: Any, inverse: Any) -> None:
    """Set `inverse` to S⁻¹, from the last row up: U S⁻¹ is lower triangular, with the diagonal of U⁻¹."""
    for i in range(len(factor) - 1, -1, -1):
        pivot = 1.0 / factor[i, i]
        for j in range(len(factor) - 1, i - 1, -1):
            entry = pivot if i == j else 0.0
            for k in range(i + 1, len(factor)):
                entry -= factor[i, k] * inverse[k, j]
            inverse[i, j] = inverse[j, i] = entry * pivot


@jit()
def fill_weights(factor: Any, solved: Any, rows: Any, outputs: int, weights: Any) -> None:
    """As `to_weights`, into another matrix."""
    invert(factor, weights)
    for i in range(len(factor)):
        for j in range(i, len(factor)):
            entry = -outputs * weights[i, j]
            for k in range(np.uint64(len(solved))):
                entry += solved[k, np.uint64(rows[i])] * solved[k, np.uint64(rows[j])]
            weights[i, j] = entry / 2 if i == j else entry

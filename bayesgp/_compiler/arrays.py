"""Small compiled loops over arrays."""

import math

import numpy as np

from bayesgp._compiler import vector_math
from bayesgp._compiler.backend import FAST_MATH, jit

LOG_TWO_PI = math.log(2 * math.pi)


@jit()
def mirror(matrix: np.ndarray) -> None:
    """Copy the upper triangle into the lower."""
    for i in range(len(matrix)):
        for j in range(i):
            matrix[i, j] = matrix[j, i]


@jit()
def rescale(gradient: np.ndarray, scale: float) -> None:
    for i in range(gradient.size):
        gradient.flat[i] *= scale


@jit(fastmath=FAST_MATH)
def total(values: np.ndarray) -> float:
    result = 0.0
    for i in range(np.uint64(values.size)):
        result += values.flat[i]
    return result


@jit(fastmath=FAST_MATH)
def sum_of_logs(values: np.ndarray, offset: float) -> float:
    """Σ log(values + offset). The logarithms vectorise only in a loop of their own."""
    logs, result = np.empty(256), 0.0
    for start in range(0, len(values), len(logs)):
        part = values[start : start + len(logs)]
        for j in range(np.uint64(len(part))):
            logs[j] = vector_math.log(part[j] + offset)
        for j in range(np.uint64(len(part))):
            result += logs[j]
    return result

"""Sparse least squares, by a multifrontal Cholesky factorisation (Duff and Reid 1983).

Equation k says that `coefficients[k]` times its unknowns, plus `targets[k]`, is noise of `variances[k]`. The unknowns'
precision is then P = Σ ccᵀ/variance. Its inverse Σ is found only where the fronts have entries (Takahashi 1973).

All fronts lie in one `buffer`, each in an upper triangle, which BLAS sees as a lower one. The comments use BLAS's view,
in which a front's own unknowns are block 1, and the others block 2.
"""

import math
from typing import Any

import numpy as np

from bayesgp._compiler import lapack
from bayesgp._compiler.arrays import mirror
from bayesgp._compiler.backend import FAST_MATH, jit
from bayesgp._compiler.lapack import LEFT, LOWER, NO, RIGHT, YES
from bayesgp.solvers.vecchia.dissection import (
    EQUATIONS,
    FIRST_ENTRY,
    FIRST_EQUATION,
    FIRST_UNKNOWN,
    OWN,
    PARENT,
    SIZE,
)

_potrf, _potri = (lapack.routine("lapack", name) for name in ("dpotrf", "dpotri"))
_gemm, _symm, _syrk, _trsm = (lapack.routine("blas", name) for name in ("dgemm", "dsymm", "dsyrk", "dtrsm"))


@jit()
def _matrix(buffer: Any, front: Any) -> Any:
    size = front[SIZE]
    return buffer[front[FIRST_ENTRY] : front[FIRST_ENTRY] + size * size].reshape(size, size)


@jit()
def _read(equation: Any, coefficients: Any, places: Any, values: Any) -> int:
    """Set the places and the coefficients of an equation's unknowns. Returns how many it has."""
    count = 0
    for slot in range(len(places)):
        if equation[1 + slot] >= 0:
            places[count], values[count] = equation[1 + slot], coefficients[equation[0], slot]
            count += 1
    return count


@jit(forceinline=False)
def factorize(coefficients: Any, variances: Any, fronts: Any, unknowns: Any, equations: Any) -> tuple:
    """The buffer with the factor L, and log|P|, which is NaN if P is not positive definite."""
    buffer = np.zeros(fronts[-1, FIRST_ENTRY] + fronts[-1, SIZE] ** 2)
    places, values = np.empty(coefficients.shape[1], np.uint32), np.empty(coefficients.shape[1])
    info, log_determinant = np.empty(1, np.int32), 0.0
    for front in fronts:
        F, p, size = _matrix(buffer, front), front[OWN], front[SIZE]
        for equation in equations[front[FIRST_EQUATION] :][: front[EQUATIONS]]:
            count = np.uint64(_read(equation, coefficients, places, values))
            for a in range(count):
                weight = values[a] / variances[equation[0]]
                for b in range(a, count):
                    F[min(places[a], places[b]), max(places[a], places[b])] += weight * values[b]
        _potrf((LOWER, p, F, size, info))
        if info[0] != 0:
            return buffer, np.nan
        for a in range(p):
            log_determinant += 2.0 * math.log(F[a, a])
        if size > p:
            _trsm((RIGHT, LOWER, YES, NO, size - p, p, 1.0, F, size, F[0, p:], size))
            _syrk((LOWER, NO, size - p, p, -1.0, F[0, p:], size, 1.0, F[p, p:], size))
            parent, there = _matrix(buffer, fronts[front[PARENT]]), unknowns[front[FIRST_UNKNOWN] :, 1]
            for a in range(np.uint64(p), np.uint64(size)):
                row = parent[there[a]]
                for b in range(a, np.uint64(size)):
                    row[np.uint32(there[b])] += F[a, b]
    return buffer, log_determinant


@jit(forceinline=False)
def forward(buffer: Any, fronts: Any, unknowns: Any, x: Any) -> None:
    """Overwrite x, which is unknowns × columns, with L⁻¹x. Fronts whose part of x is zero cost nothing."""
    columns = x.shape[1]
    for front in fronts:
        F, p, size = _matrix(buffer, front), front[OWN], front[SIZE]
        numbers = unknowns[front[FIRST_UNKNOWN] :, 0]
        own = x[numbers[0] : numbers[0] + p]
        if not own.any():
            continue
        _trsm((RIGHT, LOWER, YES, NO, columns, p, 1.0, F, size, own, columns))
        if size > p:
            later = np.empty((size - p, columns))
            _gemm((NO, YES, columns, size - p, p, 1.0, own, columns, F[0, p:], size, 0.0, later, columns))
            for a in range(p, size):
                for j in range(columns):
                    x[numbers[a], j] -= later[a - p, j]


@jit(forceinline=False)
def backward(buffer: Any, fronts: Any, unknowns: Any, x: Any) -> None:
    """Overwrite x with L⁻ᵀx."""
    columns = x.shape[1]
    for front in fronts[::-1]:
        F, p, size = _matrix(buffer, front), front[OWN], front[SIZE]
        numbers = unknowns[front[FIRST_UNKNOWN] :, 0]
        own = x[numbers[0] : numbers[0] + p]
        if size > p:
            later = np.empty((size - p, columns))
            for a in range(p, size):
                for j in range(columns):
                    later[a - p, j] = x[numbers[a], j]
            _gemm((NO, NO, columns, p, size - p, -1.0, later, columns, F[0, p:], size, 1.0, own, columns))
        _trsm((RIGHT, LOWER, NO, NO, columns, p, 1.0, F, size, own, columns))


@jit(forceinline=False)
def solve(
    buffer: Any, coefficients: Any, variances: Any, targets: Any, fronts: Any, unknowns: Any, equations: Any
) -> tuple:
    """The unknowns' mean, and the equations' residuals there, for each column of the targets."""
    columns = targets.shape[1]
    places, values = np.empty(coefficients.shape[1], np.uint32), np.empty(coefficients.shape[1])
    mean, residuals = np.zeros((unknowns[-1, 0] + 1, columns)), targets.copy()
    for front in fronts:
        for equation in equations[front[FIRST_EQUATION] :][: front[EQUATIONS]]:
            for a in range(_read(equation, coefficients, places, values)):
                unknown, weight = (
                    unknowns[front[FIRST_UNKNOWN] + places[a], 0],
                    values[a] / variances[equation[0]],
                )
                for j in range(columns):
                    mean[unknown, j] -= weight * targets[equation[0], j]
    forward(buffer, fronts, unknowns, mean)
    backward(buffer, fronts, unknowns, mean)
    for front in fronts:
        for equation in equations[front[FIRST_EQUATION] :][: front[EQUATIONS]]:
            for a in range(_read(equation, coefficients, places, values)):
                unknown = unknowns[front[FIRST_UNKNOWN] + places[a], 0]
                for j in range(columns):
                    residuals[equation[0], j] += values[a] * mean[unknown, j]
    return mean, residuals


@jit(forceinline=False)
def invert(buffer: Any, fronts: Any, unknowns: Any) -> None:
    """Overwrite the factor with Σ, in both triangles. With Y = L₂₁L₁₁⁻¹, Σ₂₁ = -Σ₂₂Y and Σ₁₁ = (L₁₁L₁₁ᵀ)⁻¹ - YᵀΣ₂₁."""
    info = np.empty(1, np.int32)
    for front in fronts[::-1]:
        F, p, size = _matrix(buffer, front), front[OWN], front[SIZE]
        q = size - p
        Y = F[:p, p:].copy()
        if q:
            _trsm((RIGHT, LOWER, NO, NO, q, p, 1.0, F, size, Y, q))
        _potri((LOWER, p, F, size, info))
        if q:
            parent, there = _matrix(buffer, fronts[front[PARENT]]), unknowns[front[FIRST_UNKNOWN] :, 1]
            for a in range(np.uint64(p), np.uint64(size)):
                row = parent[there[a]]
                for b in range(a, np.uint64(size)):
                    F[a, b] = row[np.uint32(there[b])]
            _symm((LEFT, LOWER, q, p, -1.0, F[p, p:], size, Y, q, 0.0, F[0, p:], size))
            _gemm((YES, NO, p, p, q, -1.0, Y, q, F[0, p:], size, 1.0, F, size))
        mirror(F)


@jit(fastmath=FAST_MATH)
def covariances(inverse: Any, coefficients: Any, fronts: Any, equations: Any) -> tuple:
    """For each equation, Σc in its slots, and the variance cᵀΣc."""
    products, variances = np.zeros(coefficients.shape), np.zeros(len(coefficients))
    places, values = np.empty(coefficients.shape[1], np.uint32), np.empty(coefficients.shape[1])
    for front in fronts:
        F = _matrix(inverse, front)
        for equation in equations[front[FIRST_EQUATION] :][: front[EQUATIONS]]:
            k, count = equation[0], np.uint64(_read(equation, coefficients, places, values))
            for slot in range(len(places)):
                if equation[1 + slot] >= 0:
                    row, total = np.uint32(equation[1 + slot]), 0.0
                    for b in range(count):
                        total += F[row, places[b]] * values[b]
                    products[k, slot] = total
                    variances[k] += coefficients[k, slot] * total
    return products, variances

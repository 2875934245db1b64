"""Inducing points under a likelihood that is not Gaussian (FITC; Naish-Guzman and Holden 2007).

The variational bound has no leave-one-out terms of its own for expectation propagation to work on. So the prior itself
becomes AAᵀ + diag(missed): each row keeps, as its own, the variance that the points miss.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from bayesgp._compiler import lapack
from bayesgp._compiler.arrays import LOG_TWO_PI
from bayesgp._compiler.backend import FAST_MATH, jit
from bayesgp.solvers.base import CompiledSolve, System
from bayesgp.solvers.neighbors.pivots import JITTER

_LEAST_VARIANCE = 1e-6  # As a fraction of the mean over the inducing points.


def features(system: System, X: Variable, Z: Variable) -> tuple[Variable, Variable]:
    """A, as rows × points, and the variance that it misses in each row."""
    covariance = system.covariance
    among_points = covariance.symbolic(Z, Z)
    # A point may have no variance of its own to scale its jitter by, as at the origin of a walk.
    floor = JITTER * _LEAST_VARIANCE * pt.mean(pt.diagonal(among_points))
    identity = pt.eye(Z.shape[0])
    root = pt.linalg.cholesky(among_points * (1 + JITTER * identity) + floor * identity)
    A = pt.linalg.solve_triangular(root, covariance.symbolic(Z, X), lower=True).T
    variances = system.kernel.pair(X, X, pt.ones(X.shape[:1]))
    return A, pt.maximum(variances - pt.sum(A**2, axis=1), 0.0)


def log_density(A: Variable, diagonal: Variable, residual: Variable) -> Variable:
    """log N(residual | 0, AAᵀ + diag(diagonal)), by Woodbury's identity."""
    weighted = A / diagonal[:, None]
    root = pt.linalg.cholesky(pt.eye(A.shape[1]) + A.T @ weighted)
    projected = pt.linalg.solve_triangular(root, weighted.T @ residual, lower=True)
    squares = pt.sum(residual**2 / diagonal[:, None]) - pt.sum(projected**2)
    log_determinant = pt.sum(pt.log(diagonal)) + 2 * pt.sum(pt.log(pt.diag(root)))
    return -0.5 * (squares + residual.shape[1] * (log_determinant + A.shape[0] * LOG_TWO_PI))


@jit(fastmath=FAST_MATH)
def _low_rank_solve(noise: Any, rhs: Any, inverse_diagonal: Any, A: Any, missed: Any) -> bool:
    """With D the diagonal and W = D^(-1/2) A R⁻¹, where RᵀR = I + AᵀD⁻¹A, S⁻¹ is D^(-1/2) (I - WWᵀ) D^(-1/2)."""
    rows, points = A.shape
    W, inner, roots = np.empty((rows, points)), np.empty((points, points)), np.empty(rows)
    for i in range(rows):
        roots[i] = 1.0 / math.sqrt(noise[i] + missed[i])
        for k in range(len(rhs)):
            rhs[k, i] *= roots[i]
        for j in range(points):
            W[i, j] = roots[i] * A[i, j]
    lapack.multiply(inner, 0.0, W, True, W, False, (points, rows, points))
    if math.isnan(lapack.cholesky(inner, np.ones(1))):
        return False
    lapack.invert_factor(inner)
    lapack.whiten_rows(inner, W)
    projected = np.empty((len(rhs), points))
    lapack.multiply(projected, 0.0, rhs, False, W, False, (len(rhs), rows, points))
    fitted = np.empty(rhs.shape)
    lapack.multiply(fitted, 0.0, projected, False, W, True, (len(rhs), points, rows))
    for i in range(rows):
        leverage = 0.0
        for j in range(points):
            leverage += W[i, j] ** 2
        inverse_diagonal[i] = roots[i] ** 2 * (1.0 - leverage)
        for k in range(len(rhs)):
            rhs[k, i] = roots[i] * (rhs[k, i] - fitted[k, i])
    return True


@dataclass(frozen=True)
class LowRankSolve(CompiledSolve):
    """Its operands are what `features` returns."""

    def routine(self) -> Callable:
        return _low_rank_solve

"""The collapsed variational bound of Titsias (2009) and its gradient, a block of rows at a time.

With the inducing points' covariance UᵀU, a row has the features a = k(x, Z) U⁻¹ and the noise λ. With
B = I + Σ aᵀa/λ, their coefficients have the posterior mean v = B⁻¹ Σ aᵀe/λ, and the bound is
log N(e | 0, AAᵀ + Λ) - ½ Σ (k(x, x) - |a|²)/λ. A kernel's `White` part counts as noise.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pytensor.graph import Apply, Variable

from bayesgp._compiler import lapack, loops
from bayesgp._compiler.arrays import mirror, rescale
from bayesgp._compiler.backend import FAST_MATH, CompiledOp, Pullback, jit
from bayesgp._compiler.program import Program
from bayesgp.solvers.density import log_density
from bayesgp.solvers.neighbors.pivots import JITTER

BLOCK_ROWS = 512

_syrk = lapack.routine("blas", "dsyrk")


@jit()
def _multiply(
    a: np.ndarray, b: np.ndarray, out: np.ndarray, transpose_a: bool, transpose_b: bool, keep: float
) -> None:
    """out = keep × out + ab, with either factor transposed."""
    lapack.multiply(out, keep, a, transpose_a, b, transpose_b, (len(out), a.size // len(out), out.shape[1]))


@jit()
def _columns(array: np.ndarray, start: int) -> np.ndarray:
    """A contiguous copy of one block, from an array that has a column for each row of the data."""
    return array[:, start : start + BLOCK_ROWS].copy()


@jit()
def _whitener(matrix: np.ndarray) -> bool:
    """Overwrite the inducing points' covariance with U⁻¹, zeros below. Returns whether that worked."""
    jitter = np.empty(len(matrix))
    for i in range(len(matrix)):
        jitter[i] = JITTER * matrix[i, i] + 1e-200
        matrix[i, :i] = 0.0
    if math.isnan(lapack.cholesky(matrix, jitter)):
        return False
    lapack.invert_factor(matrix)
    return True


@jit()
def _add_white(noise: np.ndarray, with_white: np.ndarray, without: np.ndarray) -> None:
    """Overwrite `with_white` with λ: the noise, plus the rows' variances with a `White` part less those without."""
    for i in range(len(without)):
        with_white[i] = noise[min(i, len(noise) - 1)] + (with_white[i] - without[i])


@jit(fastmath=FAST_MATH)
def _accumulate(
    A: np.ndarray,
    whitener: np.ndarray,
    noise: np.ndarray,
    missed: np.ndarray,
    residual: np.ndarray,
    B: np.ndarray,
    projected: np.ndarray,
    terms: np.ndarray,
) -> None:
    """Add a block, whose k(x, Z) is in A, to the sums B - I, Σ aᵀe/λ (`projected`) and `terms`.

    `missed` comes as the rows' k(x, x), and leaves as k(x, x) - |a|². A and `residual` are overwritten.
    """
    lapack.whiten_rows(whitener, A)
    size = len(B)
    for i in range(len(A)):
        root = 1.0 / math.sqrt(noise[i])
        explained = 0.0
        for j in range(size):
            explained += A[i, j] * A[i, j]
            A[i, j] *= root
        missed[i] -= explained
        terms[1] += len(residual) * (math.log(noise[i]) + missed[i] / noise[i]) / 2
        for k in range(len(residual)):
            residual[k, i] *= root
            terms[0] += residual[k, i] * residual[k, i] / 2
    _syrk((lapack.LOWER, lapack.NO, size, len(A), 1.0, A, size, 1.0, B, size))
    _multiply(residual, A, projected, False, False, 1.0)


@jit()
def _finish(B: np.ndarray, projected: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """Complete the terms, and overwrite `projected` with v. B comes without I, and its factor returns with it."""
    factor = B.copy()
    terms[1] += len(projected) * lapack.cholesky(factor, np.ones(len(B))) / 2
    terms[0] -= lapack.solve_rows(factor, projected) / 2
    return factor


@jit(fastmath=FAST_MATH)
def _pull_points(
    whitener: np.ndarray, B: np.ndarray, factor: np.ndarray, v: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The gradient in k(Z, Z), and what `_pull_block` takes as `shrink`, (I - B⁻¹)U⁻ᵀ, and as `weights`, vU⁻ᵀ.

    B comes without I.
    """
    size, outputs = len(B), len(v)
    shrink, inner, half = factor.copy(), np.empty(B.shape), np.empty(B.shape)
    lapack.invert_factor(shrink)
    lapack.square_inverse(shrink)
    _multiply(v, v, inner, True, False, 0.0)
    for i in range(size):
        for j in range(i, size):
            shrink[i, j] = (1.0 if i == j else 0.0) - shrink[i, j]
            inner[i, j] = 0.5 * (outputs * (shrink[i, j] - B[i, j]) - inner[i, j])
    mirror(shrink)
    mirror(inner)
    _multiply(whitener, inner, half, False, False, 0.0)
    _multiply(half, whitener, inner, False, True, 0.0)
    for i in range(size):
        inner[i, i] *= 1.0 + JITTER
    weights = np.empty(v.shape)
    _multiply(shrink, whitener, half, False, True, 0.0)
    _multiply(v, whitener, weights, False, True, 0.0)
    return inner, half, weights


@jit(fastmath=FAST_MATH)
def _pull_block(
    K: np.ndarray,
    A: np.ndarray,
    d_K: np.ndarray,
    whitener: np.ndarray,
    shrink: np.ndarray,
    v: np.ndarray,
    weights: np.ndarray,
    noise: np.ndarray,
    variance: np.ndarray,
    residual: np.ndarray,
    d_noise: np.ndarray,
    d_variance: np.ndarray,
) -> None:
    """Set a block's gradients, and overwrite its residual with the gradient in that. A is scratch.

    Going through A, and not straight from K, keeps the precision where k(Z, Z) is close to singular.
    """
    outputs, size = v.shape
    for i in range(len(K)):
        for j in range(size):
            A[i, j] = K[i, j]
    lapack.whiten_rows(whitener, A)
    _multiply(A, shrink, d_K, False, False, 0.0)
    for i in range(len(K)):
        precision = 1.0 / noise[i]
        explained = 0.0
        for j in range(size):
            explained += K[i, j] * d_K[i, j]
            d_K[i, j] *= outputs * precision
        d_variance[i] = -0.5 * outputs * precision
        d_noise[i] = d_variance[i] * (1.0 - (variance[i] - explained) * precision)
        for k in range(outputs):
            fitted = 0.0
            for j in range(size):
                fitted += A[i, j] * v[k, j]
            solved = (residual[k, i] - fitted) * precision
            for j in range(size):
                d_K[i, j] += solved * weights[k, j]
            d_noise[i] += 0.5 * solved * solved
            residual[k, i] = -solved
        d_variance[i] -= d_noise[i]  # λ holds the variance with its white part, less that without.


@jit()
def _add_columns(total: np.ndarray, start: int, block: np.ndarray) -> None:
    """Add a block to the columns from `start` on. A total of one column takes the sum of them all."""
    for k in range(len(block)):
        for i in range(block.shape[1]):
            total[k, min(start + i, total.shape[1] - 1)] += block[k, i]


class InducingBound(CompiledOp):
    """(left, right, theta, Z's left, Z's right, noise, residual) -> (bound, state...).

    The state is the data fit and the complexity, U⁻¹, B - I, B's factor, v (outputs × points), λ, and
    the variance that the points leave unexplained in each row. The bound is -inf where a factorisation fails.
    """

    __props__ = ("program",)
    program: Program
    output_ndims = (0, 1, 2, 2, 2, 2, 1, 1)

    def routine(self) -> Callable:
        block, pairs = loops.block(self.program), loops.pairs(self.program)

        def bound(
            left: Any, right: Any, theta: Any, z_left: Any, z_right: Any, noise: Any, residual: Any
        ) -> Any:
            rows, size = left.shape[1], z_right.shape[1]
            A = np.empty((BLOCK_ROWS, size))
            whitener = np.empty((size, size))
            B = np.zeros((size, size))
            v = np.zeros((len(residual), size))
            terms = np.zeros(2)
            total_noise, missed = np.empty(rows), np.empty(rows)
            # Each row's variance as one and the same row, and as two rows, which leaves out any `White` part.
            pairs(total_noise, left, right, theta, np.ones(rows))
            pairs(missed, left, right, theta, np.zeros(rows))
            _add_white(noise, total_noise, missed)
            block(whitener, z_left, z_right, theta, False)
            worked = _whitener(whitener)
            for start in range(0, rows if worked else 0, BLOCK_ROWS):
                K = A[: rows - start]
                block_residual = _columns(residual, start)
                block(K, _columns(left, start), z_right, theta, False)
                _accumulate(K, whitener, total_noise[start:], missed[start:], block_residual, B, v, terms)
            factor = _finish(B, v, terms)
            value = log_density(2 * terms[0], 2 * terms[1] if worked else np.nan, residual.size)
            return value, terms, whitener, B, factor, v, total_noise, missed

        return bound

    def perform_jax(self, *inputs: Any) -> Any:
        raise NotImplementedError(f"{self} does not run under JAX; use solver=bg.Dense().")

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True] + [False] * 7 for _ in node.inputs]

    def pullback(self, inputs: Sequence[Variable], outputs: Sequence[Variable], cotangents: Any) -> Any:
        return _InducingPullback(self.program)(cotangents[0], outputs[0], *outputs[2:7], *inputs)


class _InducingPullback(Pullback):
    __props__ = ("program",)
    program: Program
    of = slice(7, None)

    def routine(self) -> Callable:
        block, pull = loops.block(self.program), loops.block_pullback(self.program)
        pairs, pull_pairs = loops.pairs(self.program), loops.pairs_pullback(self.program)

        def bound_pullback(
            cotangent: Any,
            value: Any,
            whitener: Any,
            B: Any,
            factor: Any,
            v: Any,
            total_noise: Any,
            left: Any,
            right: Any,
            theta: Any,
            z_left: Any,
            z_right: Any,
            noise: Any,
            residual: Any,
        ) -> Any:
            d_left, d_right, d_theta = np.zeros(left.shape), np.zeros(right.shape), np.zeros(theta.shape)
            d_z_left, d_z_right = np.zeros(z_left.shape), np.zeros(z_right.shape)
            d_noise, d_residual = np.zeros((1, len(noise))), np.zeros(residual.shape)
            if cotangent.item() != 0.0 and value.item() > -np.inf:
                rows = len(total_noise)
                work = np.empty((3, BLOCK_ROWS, len(B)))
                variance, d_total_noise, d_variance = np.empty(rows), np.empty((1, rows)), np.empty(rows)
                pairs(variance, left, right, theta, np.zeros(rows))
                d_points, shrink, weights = _pull_points(whitener, B, factor, v)
                pull(d_points, z_left, z_right, theta, False, d_z_left, d_z_right, d_theta)
                for start in range(0, rows, BLOCK_ROWS):
                    block_left, block_residual = _columns(left, start), _columns(residual, start)
                    K, A, d_K = work[0][: rows - start], work[1][: rows - start], work[2][: rows - start]
                    block(K, block_left, z_right, theta, False)
                    given = whitener, shrink, v, weights, total_noise[start:], variance[start:]
                    _pull_block(
                        K, A, d_K, *given, block_residual, d_total_noise[0][start:], d_variance[start:]
                    )
                    d_block_left = np.zeros(block_left.shape)
                    pull(d_K, block_left, z_right, theta, False, d_block_left, d_z_right, d_theta)
                    _add_columns(d_left, start, d_block_left)
                    _add_columns(d_residual, start, block_residual)
                pull_pairs(d_total_noise[0], left, right, theta, np.ones(rows), d_left, d_right, d_theta)
                pull_pairs(d_variance, left, right, theta, np.zeros(rows), d_left, d_right, d_theta)
                _add_columns(d_noise, 0, d_total_noise)
                for gradient in (d_left, d_right, d_z_left, d_z_right, d_noise, d_residual):
                    rescale(gradient, cotangent.item())
                rescale(d_theta, cotangent.item())
            return d_left, d_right, d_theta, d_z_left, d_z_right, d_noise[0], d_residual

        return bound_pullback

"""The Gaussian log density for S = K₁ ⊗ K₂ ⊗ ... + noise I, and its closed-form gradient.

The factors' eigenvectors make S diagonal. The gradient does not pass through them, so equal eigenvalues
do no harm. `order` lists the rows as the grid's cells, with the last factor changing fastest.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pytensor.gradient import disconnected_type
from pytensor.graph import Apply, Variable

from bayesgp._compiler import lapack
from bayesgp._compiler.arrays import LOG_TWO_PI, sum_of_logs
from bayesgp._compiler.backend import FAST_MATH, CompiledOp, Pullback, jit
from bayesgp.solvers.density import log_density
from bayesgp.solvers.kronecker.eigen import eigen

_ROUND_OFF = 1e-12  # An eigenvalue this far below zero, relative to their sum, counts as zero.


@jit()
def _multiply(a: np.ndarray, flip_a: bool, b: np.ndarray, flip_b: bool, shape: tuple) -> np.ndarray:
    """The product as a new, flat array. See `lapack.multiply`."""
    result = np.empty(shape[0] * shape[2])
    lapack.multiply(result, 0.0, a, flip_a, b, flip_b, shape)
    return result


@jit()
def _outer(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    result = np.empty((len(left), len(right)))
    for i in range(len(left)):
        for j in range(len(right)):
            result[i, j] = left[i] * right[j]
    return result.ravel()


@jit()
def _sizes(factors: tuple) -> np.ndarray:
    sizes = np.empty(len(factors), np.int64)
    for axis in range(len(factors)):
        sizes[axis] = len(factors[axis])
    return sizes


@jit(fastmath=FAST_MATH)
def _invert(spectrum: np.ndarray, noise: float) -> float:
    """Overwrite K's eigenvalues with those of S⁻¹. Returns log|S|."""
    log_determinant = sum_of_logs(spectrum, noise)
    for i in range(np.uint64(len(spectrum))):
        spectrum[i] = 1.0 / (spectrum[i] + noise)
    return log_determinant


@jit()
def diagonalize(factors: tuple, noise: float) -> Any:
    """log|S|, which is not finite unless S is positive definite; the factors' eigenvectors and eigenvalues,
    flat and end to end; and the eigenvalues of S⁻¹."""
    sizes, start, corner = _sizes(factors), 0, 0
    for n in sizes:
        start, corner = start + n, corner + n * n
    values, vectors, spectrum = np.empty(start), np.empty(corner), np.ones(1)
    start = corner = 0
    for axis, n in enumerate(sizes):
        own = values[start : start + n]
        eigen(factors[axis], own, vectors[corner : corner + n * n].reshape(n, n))
        lowest = -_ROUND_OFF * own.sum()
        for i in range(n):
            own[i] = 0.0 if lowest < own[i] < 0 else own[i]
        spectrum = _outer(spectrum, own)
        start, corner = start + n, corner + n * n
    return _invert(spectrum, noise), vectors, values, spectrum


@jit(fastmath=FAST_MATH)
def solve_rotated(
    vectors: Any, sizes: Any, order: Any, precisions: Any, rhs: Any
) -> tuple[float, np.ndarray]:
    """Σ eᵀS⁻¹e over the columns e of `rhs`, and S⁻¹e in the eigenvectors' basis (columns × cells)."""
    (cells, columns), rotated = rhs.shape, np.empty(rhs.size)
    for k in range(columns):
        for i in range(cells):
            rotated[i * columns + k] = rhs[order[i], k]
    corner, squares = 0, 0.0
    for n in sizes:  # Each turn rotates the first axis, and moves it to the end.
        rotated = _multiply(rotated, True, vectors[corner : corner + n * n], True, (len(rotated) // n, n, n))
        corner += n * n
    for k in range(columns):
        column = rotated[k * cells :]
        for i in range(np.uint64(cells)):
            squares += column[i] * column[i] * precisions[i]
            column[i] *= precisions[i]
    return squares, rotated


@jit()
def restore(
    vectors: np.ndarray, sizes: np.ndarray, order: np.ndarray, rotated: np.ndarray, scale: float
) -> np.ndarray:
    """From outputs × cells in the eigenvectors' basis to rows × outputs, times `scale`."""
    corner = len(vectors)
    for axis in range(len(sizes) - 1, -1, -1):
        n = sizes[axis]
        corner -= n * n
        rotated = _multiply(vectors[corner : corner + n * n], True, rotated, True, (n, n, len(rotated) // n))
    result = np.empty((len(order), len(rotated) // len(order)))
    for k in range(result.shape[1]):
        for i in range(len(order)):
            result[order[i], k] = scale * rotated[i * result.shape[1] + k]
    return result


@jit(fastmath=FAST_MATH)
def _noise_gradient(precisions: np.ndarray, solved: np.ndarray) -> float:
    squares = trace = 0.0
    for i in range(len(solved)):
        squares += solved[i] * solved[i]
    for i in range(len(precisions)):
        trace += precisions[i]
    return 0.5 * (squares - len(solved) // len(precisions) * trace)


@jit(fastmath=FAST_MATH)
def _factor_gradient(
    axis: int, scale: float, sizes: Any, vectors: Any, values: Any, precisions: Any, solved: Any
) -> np.ndarray:
    """`scale` times ½(aaᵀ - S⁻¹), contracted with every other factor."""
    before, after, start, corner = np.ones(1), np.ones(1), 0, 0
    for other, n in enumerate(sizes):
        if other < axis:
            before, corner = _outer(before, values[start : start + n]), corner + n * n
        elif other > axis:
            after = _outer(after, values[start : start + n])
        start += n
    n, outputs, basis = sizes[axis], len(solved) // len(precisions), vectors[corner:]
    weights, rest, traces = _outer(before, after), len(solved) // n, np.zeros(n)
    plain, weighted = np.empty(n * rest), np.empty(n * rest)
    for k in range(outputs):  # The axis moves to the end.
        for other in range(len(weights)):
            cell, place = (
                other // len(after) * n * len(after) + other % len(after),
                (k * len(weights) + other) * n,
            )
            for i in range(np.uint64(n)):
                source, target = np.uint64(cell) + i * np.uint64(len(after)), np.uint64(place) + i
                plain[target] = solved[np.uint64(k * len(precisions)) + source]
                weighted[target] = weights[other] * plain[target]
                traces[i] += weights[other] * precisions[source]
    inner = _multiply(plain, True, weighted, False, (n, rest, n))
    for i in range(n):
        inner[i * (n + 1)] -= traces[i]
    for i in range(n * n):
        inner[i] *= 0.5 * scale
    half = _multiply(basis, True, inner, False, (n, n, n))
    return _multiply(half, False, basis, False, (n, n, n)).reshape(n, n)


class KroneckerLogDensity(CompiledOp):
    """(order, noise, residual, *factors) -> (log density, and what the pullback needs).

    `noise` is one number, and `residual` is rows × outputs. The density is -inf where S is not positive
    definite.
    """

    output_ndims = (0, 1, 1, 1, 1)

    def routine(self) -> Callable:
        def kronecker(order: Any, noise: Any, residual: Any, *factors: Any) -> Any:
            log_determinant, vectors, values, precisions = diagonalize(factors, noise.item())
            squares, solved = solve_rotated(vectors, _sizes(factors), order, precisions, residual)
            density = log_density(squares, residual.shape[1] * log_determinant, residual.size)
            return density, vectors, values, precisions, solved

        return kronecker

    def perform_jax(self, *inputs: Any) -> Any:
        import jax.numpy as jnp

        return _jax_density(inputs[0])(*inputs[1:]), *(jnp.zeros(0),) * 4

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[k > 0, False, False, False, False] for k in range(len(node.inputs))]

    def pullback(self, inputs: Sequence[Variable], outputs: Sequence[Variable], cotangents: Any) -> Any:
        arguments = cotangents[0], *outputs, *inputs
        factors = [_FactorPullback(axis)(*arguments) for axis in range(len(inputs) - 3)]
        return [disconnected_type(), *_RowsPullback()(*arguments), *factors]


def _jax_gradients(inputs: Any) -> Any:
    import jax

    return jax.vjp(_jax_density(inputs[6]), *inputs[7:])[1](inputs[0])


class _RowsPullback(Pullback):
    """(cotangent, *the density's outputs, *its inputs) -> the gradients for the noise and the residual."""

    of = slice(7, 9)

    def routine(self) -> Callable:
        def rows_pullback(*inputs: Any) -> Any:
            cotangent, density, vectors, _, precisions, solved, order, _, residual = inputs[:9]
            scale = cotangent.item()
            if scale == 0.0 or density.item() == -np.inf:
                return np.zeros(()), np.zeros(residual.shape)
            d_noise = scale * _noise_gradient(precisions, solved)
            return np.asarray(d_noise), restore(vectors, _sizes(inputs[9:]), order, solved, -scale)

        return rows_pullback

    def perform_jax(self, *inputs: Any) -> Any:
        return _jax_gradients(inputs)[:2]


class _FactorPullback(Pullback):
    __props__ = ("axis",)
    axis: int
    of = slice(9, 10)  # Like every factor's, its shape is unknown.

    def routine(self) -> Callable:
        axis = self.axis

        def factor_pullback(*inputs: Any) -> Any:
            cotangent, density, vectors, values, precisions, solved = inputs[:6]
            sizes = _sizes(inputs[9:])
            if cotangent.item() == 0.0 or density.item() == -np.inf:
                return np.zeros((sizes[axis], sizes[axis]))
            return _factor_gradient(axis, cotangent.item(), sizes, vectors, values, precisions, solved)

        return factor_pullback

    def perform_jax(self, *inputs: Any) -> Any:
        return _jax_gradients(inputs)[2 + self.axis]


def _jax_density(order: Any) -> Callable:
    import jax
    import jax.numpy as jnp

    def along_each(matrices: Any, grid: Any) -> Any:
        for axis, matrix in enumerate(matrices):
            grid = jnp.moveaxis(jnp.tensordot(matrix, grid, (1, axis)), 0, axis)
        return grid

    def outer(values: Any) -> Any:
        return functools.reduce(lambda a, b: a[..., None] * b, values)[..., None]

    def forward(noise: Any, grid: Any, factors: Any) -> Any:
        values, vectors = zip(*map(jnp.linalg.eigh, factors), strict=True)
        values = tuple(jnp.where(v > -_ROUND_OFF * v.sum(), jnp.maximum(v, 0.0), v) for v in values)
        spectrum, rotated = outer(values) + noise, along_each([q.T for q in vectors], grid)
        total = -0.5 * jnp.sum(rotated**2 / spectrum + jnp.log(spectrum) + LOG_TWO_PI)
        return jnp.where(jnp.isfinite(total), total, -jnp.inf), (
            values,
            vectors,
            spectrum,
            rotated / spectrum,
        )

    def backward(saved: Any, cotangent: Any) -> Any:
        (values, vectors, spectrum, solved), d_factors = saved, []
        for axis, q in enumerate(vectors):
            weights = outer([jnp.ones_like(v) if k == axis else v for k, v in enumerate(values)])
            rest = [k for k in range(solved.ndim) if k != axis]
            traces = solved.shape[-1] * jnp.sum(weights / spectrum, rest)
            inner = jnp.tensordot(solved, weights * solved, (rest, rest)) - jnp.diag(traces)
            d_factors.append(0.5 * cotangent * q @ inner @ q.T)
        d_noise = 0.5 * cotangent * jnp.sum(solved**2 - 1 / spectrum)
        return d_noise, -cotangent * along_each(vectors, solved), tuple(d_factors)

    gaussian = jax.custom_vjp(lambda *arguments: forward(*arguments)[0])
    gaussian.defvjp(forward, backward)
    return lambda noise, residual, *factors: gaussian(
        noise, jnp.asarray(residual)[order].reshape(*map(len, factors), -1), factors
    )

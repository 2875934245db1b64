"""The Gaussian log density and its closed-form gradient, in one n × n array."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pytensor.graph import Apply, Variable

from bayesgp._compiler import lapack, loops
from bayesgp._compiler.arrays import LOG_TWO_PI, rescale
from bayesgp._compiler.backend import CompiledOp, Pullback, jit
from bayesgp._compiler.program import Program
from bayesgp.solvers.base import CompiledSolve
from bayesgp.solvers.density import log_density, to_weights

_FAILED, _FACTOR, _WEIGHTS = 0.0, 1.0, 2.0  # What the workspace holds.


class DenseLogDensity(CompiledOp):
    """(left, right, theta, noise, residual) -> (log density, workspace, solved rows, state).

    `noise` has one entry or n, and `residual` has a row for each output. The density is -inf where
    S is not positive definite. The last three results are for the pullback alone, which goes on
    from the factor in place. It notes that in `state`, so running it twice is safe.
    """

    __props__ = ("program",)
    program: Program
    output_ndims = (0, 2, 2, 1)

    def routine(self) -> Callable:
        fill = loops.block(self.program)

        def dense(left: Any, right: Any, theta: Any, noise: Any, residual: Any) -> Any:
            matrix = np.empty((left.shape[1], left.shape[1]))
            solved = residual.copy()
            fill(matrix, left, right, theta, True)
            log_determinant = len(solved) * lapack.cholesky(matrix, noise)
            density = log_density(lapack.solve_rows(matrix, solved), log_determinant, solved.size)
            state = np.empty(1)
            state[0] = _FACTOR if density.item() > -np.inf else _FAILED
            return density, matrix, solved, state

        return dense

    def perform_jax(self, *inputs: Any) -> Any:
        import jax.numpy as jnp

        residual = inputs[-1]
        return _jax_density(self.program)(*inputs), jnp.zeros((0, 0)), residual, jnp.zeros(1)

    def do_constant_folding(self, fgraph: Any, node: Apply) -> bool:
        return False  # The workspace has to stay writable.

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True, False, False, False] for _ in node.inputs]

    def pullback(self, inputs: Sequence[Variable], outputs: Sequence[Variable], cotangents: Any) -> Any:
        return _DensePullback(self.program)(cotangents[0], *outputs[1:], *inputs)


class _DensePullback(Pullback):
    __props__ = ("program",)
    program: Program
    of = slice(4, None)

    def routine(self) -> Callable:
        pull = loops.block_pullback(self.program)

        def dense_pullback(
            cotangent: Any,
            matrix: Any,
            solved: Any,
            state: Any,
            left: Any,
            right: Any,
            theta: Any,
            noise: Any,
            _: Any,
        ) -> Any:
            d_left, d_right, d_theta = np.zeros(left.shape), np.zeros(right.shape), np.zeros(theta.shape)
            d_noise, d_residual = np.zeros(noise.shape), np.zeros(solved.shape)
            scale = cotangent.item()
            if scale != 0.0 and state[0] != _FAILED:
                if state[0] == _FACTOR:
                    to_weights(matrix, solved)
                    state[0] = _WEIGHTS
                pull(matrix, left, right, theta, True, d_left, d_right, d_theta)
                for i in range(len(matrix)):
                    d_noise[i % len(noise)] += scale * matrix[i, i]  # One entry may serve all rows.
                    for k in range(len(solved)):
                        d_residual[k, i] = -scale * solved[k, i]
                rescale(d_left, scale)
                rescale(d_right, scale)
                rescale(d_theta, scale)
            return d_left, d_right, d_theta, d_noise, d_residual

        return dense_pullback

    def perform_jax(self, *inputs: Any) -> Any:
        import jax

        return jax.vjp(_jax_density(self.program), *inputs[4:])[1](inputs[0])


@dataclass(frozen=True)
class DenseSolve(CompiledSolve):
    """Its operands are left, right and theta."""

    program: Program

    def routine(self) -> Callable:
        fill = loops.block(self.program)

        def dense_solve(
            noise: Any, rhs: Any, inverse_diagonal: Any, left: Any, right: Any, theta: Any
        ) -> bool:
            matrix = np.empty((len(noise), len(noise)))
            fill(matrix, left, right, theta, True)
            if math.isnan(lapack.cholesky(matrix, noise)):
                return False
            lapack.solve_rows(matrix, rhs)
            lapack.invert_factor(matrix)
            squares = lapack.row_squares(matrix)
            for i in range(len(noise)):
                inverse_diagonal[i] = squares[i]
            return True

        return jit(self)(dense_solve)


def _jax_density(program: Program) -> Callable:
    import jax
    import jax.numpy as jnp
    from jax.scipy.linalg import cho_solve

    def forward(matrix: Any, residual: Any) -> Any:
        factor = jnp.linalg.cholesky(matrix)
        solved = cho_solve((factor, True), residual.T)
        terms = jnp.sum(residual.T * solved) + residual.size * LOG_TWO_PI
        total = -0.5 * terms - len(residual) * jnp.log(jnp.diag(factor)).sum()
        return jnp.where(jnp.isfinite(total), total, -jnp.inf), (factor, solved)

    def backward(saved: Any, cotangent: Any) -> Any:
        factor, solved = saved
        inverse = cho_solve((factor, True), jnp.eye(len(factor)))
        return 0.5 * cotangent * (solved @ solved.T - solved.shape[1] * inverse), -cotangent * solved.T

    gaussian = jax.custom_vjp(lambda matrix, residual: forward(matrix, residual)[0])
    gaussian.defvjp(forward, backward)

    def density(left: Any, right: Any, theta: Any, noise: Any, residual: Any) -> Any:
        kernel = loops.jax_block(program, True, left, right, theta)
        return gaussian(kernel + noise * jnp.eye(len(kernel)), residual)

    return density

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
from bayesgp.solvers.density import gradient_with_features, log_density, terms_with_features, to_weights

_FAILED, _FACTOR, _WEIGHTS = 0.0, 1.0, 2.0  # What the workspace holds.


class DenseLogDensity(CompiledOp):
    """(left, right, theta, noise, rhs) -> (log density, workspace, solved rows, state).

    `noise` has one entry or n. `rhs` has a row for each of the `outputs`, and `with_features` it has more rows,
    for features whose coefficients are integrated out. The density is -inf where S is not positive definite.

    The last three results are for the pullback alone, which goes on from the factor in place. It notes that in
    `state`, so running it twice is safe.
    """

    __props__ = ("program", "outputs", "with_features")
    program: Program
    outputs: int
    with_features: bool
    output_ndims = (0, 2, 2, 1)

    def routine(self) -> Callable:
        fill, outputs, with_features = loops.block(self.program), self.outputs, self.with_features

        def dense(left: Any, right: Any, theta: Any, noise: Any, rhs: Any) -> Any:
            matrix = np.empty((left.shape[1], left.shape[1]))
            solved = rhs.copy()
            fill(matrix, left, right, theta, True)
            log_determinant = lapack.cholesky(matrix, noise)
            squares = lapack.solve_rows(matrix, solved)
            if with_features:
                squares, of_features = terms_with_features(rhs, solved, outputs)
                log_determinant += of_features
            density = log_density(squares, outputs * log_determinant, outputs * len(matrix))
            state = np.empty(1)
            state[0] = _FACTOR if density.item() > -np.inf else _FAILED
            return density, matrix, solved, state

        return dense

    def perform_jax(self, *inputs: Any) -> Any:
        import jax.numpy as jnp

        return _jax_density(self.program, self.outputs)(*inputs), jnp.zeros((0, 0)), inputs[-1], jnp.zeros(1)

    def do_constant_folding(self, fgraph: Any, node: Apply) -> bool:
        return False  # The workspace has to stay writable.

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True, False, False, False] for _ in node.inputs]

    def pullback(self, inputs: Sequence[Variable], outputs: Sequence[Variable], cotangents: Any) -> Any:
        op = _DensePullback(self.program, self.outputs, self.with_features)
        return op(cotangents[0], *outputs[1:], *inputs)


class _DensePullback(Pullback):
    __props__ = DenseLogDensity.__props__
    program: Program
    outputs: int
    with_features: bool
    of = slice(4, None)

    def routine(self) -> Callable:
        pull, outputs, with_features = loops.block_pullback(self.program), self.outputs, self.with_features

        def dense_pullback(
            cotangent: Any,
            matrix: Any,
            solved: Any,
            state: Any,
            left: Any,
            right: Any,
            theta: Any,
            noise: Any,
            rhs: Any,
        ) -> Any:
            d_left, d_right, d_theta = np.zeros(left.shape), np.zeros(right.shape), np.zeros(theta.shape)
            d_noise, d_rhs = np.zeros(noise.shape), np.zeros(solved.shape)
            scale = cotangent.item()
            if scale != 0.0 and state[0] != _FAILED:
                directions = descent = solved
                if with_features:
                    directions, descent = gradient_with_features(rhs, solved, outputs)
                if state[0] == _FACTOR:
                    to_weights(matrix, directions, outputs)
                    state[0] = _WEIGHTS
                pull(matrix, left, right, theta, True, d_left, d_right, d_theta)
                for i in range(len(matrix)):
                    d_noise[i % len(noise)] += scale * matrix[i, i]  # One entry may serve all rows.
                    for k in range(len(solved)):
                        d_rhs[k, i] = -scale * descent[k, i]
                rescale(d_left, scale)
                rescale(d_right, scale)
                rescale(d_theta, scale)
            return d_left, d_right, d_theta, d_noise, d_rhs

        return dense_pullback

    def perform_jax(self, *inputs: Any) -> Any:
        import jax

        return jax.vjp(_jax_density(self.program, self.outputs), *inputs[4:])[1](inputs[0])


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


def _jax_density(program: Program, outputs: int) -> Callable:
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

    def density(left: Any, right: Any, theta: Any, noise: Any, rhs: Any) -> Any:
        kernel, features = loops.jax_block(program, True, left, right, theta), rhs[outputs:]
        return gaussian(kernel + features.T @ features + noise * jnp.eye(len(kernel)), rhs[:outputs])

    return density

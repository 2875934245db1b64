"""The Gaussian log density and its gradient through the Kalman filter."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pytensor.gradient import disconnected_type
from pytensor.graph import Apply, Variable

from bayesgp._compiler.arrays import LOG_TWO_PI
from bayesgp._compiler.backend import CompiledOp, Pullback, jit
from bayesgp.solvers.base import CompiledSolve
from bayesgp.solvers.density import log_density
from bayesgp.solvers.state_space import kalman
from bayesgp.solvers.state_space.dynamics import Dynamics, jax_matrices


class StateSpaceLogDensity(CompiledOp):
    """(gaps, order, noise, residual, theta) -> (log density, the filter's state before each block).

    `order` sorts the rows, and `gaps` come before the sorted rows. `noise` has one entry or n, and
    `residual` is rows × outputs. The function is the first entry of the state. The density is -inf where
    S is not positive definite.
    """

    __props__ = ("dynamics", "outputs")
    dynamics: Dynamics
    outputs: int
    output_ndims = (0, 2)

    def routine(self) -> Callable:
        forward = kalman.specialize(self.dynamics, self.outputs).forward

        def state_space(gaps: Any, order: Any, noise: Any, residual: Any, theta: Any) -> Any:
            squares, log_determinant, starts = forward((gaps, order, noise, residual, theta))
            return log_density(squares, residual.shape[1] * log_determinant, residual.size), starts

        return state_space

    def perform_jax(self, *inputs: Any) -> Any:
        import jax.numpy as jnp

        return _jax_density(self.dynamics, *inputs[:2])(*inputs[2:]), jnp.zeros((0, 0))

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        # The gaps and the order have no gradient, and the filter's states pass none on.
        return [[k >= 2, False] for k in range(len(node.inputs))]

    def pullback(self, inputs: Sequence[Variable], outputs: Sequence[Variable], cotangents: Any) -> Any:
        gradients = _StateSpacePullback(self.dynamics, self.outputs)(cotangents[0], *outputs, *inputs)
        return [disconnected_type(), disconnected_type(), *gradients]


class _StateSpacePullback(Pullback):
    __props__ = ("dynamics", "outputs")
    dynamics: Dynamics
    outputs: int
    of = slice(5, None)

    def routine(self) -> Callable:
        gradient = kalman.specialize(self.dynamics, self.outputs).gradient

        def state_space_pullback(cotangent: Any, density: Any, starts: Any, *given: Any) -> Any:
            _, _, noise, residual, theta = given
            results = np.zeros(len(noise)), np.zeros(residual.shape), np.zeros(len(theta))
            if cotangent.item() != 0.0 and density.item() > -np.inf:
                gradient(cotangent.item(), starts, given, results)
            return results

        return state_space_pullback

    def perform_jax(self, *inputs: Any) -> Any:
        import jax

        return jax.vjp(_jax_density(self.dynamics, *inputs[3:5]), *inputs[5:])[1](inputs[0])


class StateSpaceProducts(CompiledOp):
    """The same inputs -> residualᵀS⁻¹residual, in one pass of the filter. It has no gradient."""

    __props__ = ("dynamics", "outputs")
    dynamics: Dynamics
    outputs: int
    output_ndims = (2,)

    def routine(self) -> Callable:
        products = kalman.specialize(self.dynamics, self.outputs).products

        def state_space_products(gaps: Any, order: Any, noise: Any, residual: Any, theta: Any) -> Any:
            return products((gaps, order, noise, residual, theta))

        return state_space_products

    def perform_jax(self, *inputs: Any) -> Any:
        import jax

        return -inputs[3].T @ jax.grad(_jax_density(self.dynamics, *inputs[:2]), 1)(*inputs[2:])


@dataclass(frozen=True)
class StateSpaceSolve(CompiledSolve):
    """Its operands are gaps, order, theta, and the variance of the kernel's `White` part."""

    dynamics: Dynamics
    outputs: int

    def routine(self) -> Callable:
        filter_ = kalman.specialize(self.dynamics, self.outputs)
        forward, solve = filter_.forward, filter_.solve

        def state_space_solve(
            noise: Any, rhs: Any, inverse_diagonal: Any, gaps: Any, order: Any, theta: Any, white: Any
        ) -> bool:
            total_noise, columns, solved = np.empty(len(noise)), rhs.T.copy(), np.empty(rhs.T.shape)
            for i in range(len(noise)):
                total_noise[i] = noise[i] + white.item()
            given = gaps, order, total_noise, columns, theta
            squares, log_determinant, starts = forward(given)
            solve(starts, given, solved, inverse_diagonal)
            for k in range(len(rhs)):
                for i in range(len(noise)):
                    rhs[k, i] = solved[i, k]
            return math.isfinite(squares + log_determinant)

        return jit(self)(state_space_solve)


def _jax_density(dynamics: Dynamics, gaps: Any, order: Any) -> Callable:
    """The steps of `kalman.py`, for JAX to differentiate."""
    import jax
    import jax.numpy as jnp

    def step(state: Any, row: Any) -> Any:
        A, Q, noise, y = row
        P, mean = state
        P = A @ P @ A.T + Q
        mean = A @ mean
        v = P[0]
        r = y - mean[0]
        s = P[0, 0] + noise
        P = (P - jnp.outer(v / s, v)).at[0].set(v * (noise / s))
        state = jnp.triu(P) + jnp.triu(P, 1).T, mean + jnp.outer(v / s, r)
        return state, -0.5 * jnp.sum(r**2 / s + jnp.log(s) + LOG_TWO_PI)

    def density(noise: Any, residual: Any, theta: Any) -> Any:
        matrices = jax.vmap(lambda gap: jax_matrices(dynamics, gap, theta))(gaps)
        rows = *matrices, jnp.broadcast_to(noise, len(order))[order], jnp.asarray(residual)[order]
        start = jnp.zeros((dynamics.size, dynamics.size)), jnp.zeros((dynamics.size, residual.shape[1]))
        total = jax.lax.scan(step, start, rows)[1].sum()
        return jnp.where(jnp.isfinite(total), total, -jnp.inf)

    return density

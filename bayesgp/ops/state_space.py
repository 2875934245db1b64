"""The Gaussian log density and its gradient through the Kalman filter."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pytensor.gradient import disconnected_type
from pytensor.graph import Apply, Variable

from bayesgp.ops import kalman
from bayesgp.ops.backend import CompiledOp
from bayesgp.ops.dynamics import Dynamics, jax_transitions


class StateSpaceLogDensity(CompiledOp):
    """(gaps, order, noise, residual, theta, gain) -> (log density, the filter's state before each block).

    `order` sorts the rows, and `gaps` lie between the sorted rows. `noise` has one entry or n, and
    `residual` is rows × outputs. The density is -inf where S is not positive definite.
    """

    __props__ = ("dynamics", "outputs")
    dynamics: Dynamics
    outputs: int
    output_ndims = (0, 2)

    def routine(self) -> Callable:
        forward = kalman.specialize(self.dynamics, self.outputs).forward

        def state_space(gaps: Any, order: Any, noise: Any, residual: Any, theta: Any, gain: Any) -> Any:
            noise, residual = np.ascontiguousarray(noise), np.ascontiguousarray(residual)
            squares, log_determinant, starts = forward(
                gaps, order, noise, residual, theta.copy(), gain.copy()
            )
            total = squares + residual.shape[1] * log_determinant + residual.size * math.log(2 * math.pi)
            return np.asarray(-0.5 * total if math.isfinite(total) else -np.inf), starts

        return state_space

    def perform_jax(self, *inputs: Any) -> Any:
        import jax.numpy as jnp

        return _jax_density(self.dynamics, *inputs[:2])(*inputs[2:]), jnp.zeros((0, 0))

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[k >= 2, False] for k in range(len(node.inputs))]

    def pullback(self, inputs: Sequence[Variable], outputs: Sequence[Variable], cotangents: Any) -> Any:
        gradients = _StateSpacePullback(self.dynamics, self.outputs)(cotangents[0], *outputs, *inputs)
        return [disconnected_type(), disconnected_type(), *gradients]


class _StateSpacePullback(CompiledOp):
    """A zero cotangent skips the work, so one compiled function also serves for values alone."""

    __props__ = ("dynamics", "outputs")
    dynamics: Dynamics
    outputs: int
    output_ndims = (1, 2, 1, 1)

    def routine(self) -> Callable:
        gradient = kalman.specialize(self.dynamics, self.outputs).gradient

        def state_space_pullback(
            cotangent: Any,
            density: Any,
            starts: Any,
            gaps: Any,
            order: Any,
            noise: Any,
            residual: Any,
            theta: Any,
            gain: Any,
        ) -> Any:
            results = (
                np.zeros(noise.shape),
                np.zeros(residual.shape),
                np.zeros(len(theta)),
                np.zeros(len(gain)),
            )
            if cotangent.item() != 0.0 and density.item() > -np.inf:
                noise, residual = np.ascontiguousarray(noise), np.ascontiguousarray(residual)
                given = gaps, order, noise, residual, theta.copy(), gain.copy()
                gradient(cotangent.item(), starts, given, results)
            return results

        return state_space_pullback

    def perform_jax(self, *inputs: Any) -> Any:
        import jax

        return jax.vjp(_jax_density(self.dynamics, *inputs[3:5]), *inputs[5:])[1](inputs[0])


def _jax_density(dynamics: Dynamics, gaps: Any, order: Any) -> Callable:
    import jax
    import jax.numpy as jnp

    transition, h = jax_transitions(dynamics), np.isin(np.arange(dynamics.size), dynamics.heads) * 1.0

    def density(noise: Any, residual: Any, theta: Any, gain: Any) -> Any:
        def step(state: Any, row: Any) -> Any:
            A, own_noise, y = row
            explained, mean = A @ state[0] @ A.T, A @ state[1]
            v, r = gain - explained @ h, y - h @ mean
            v = jnp.where(h @ v < 0, 0.0, v)
            s = h @ v + own_noise
            state = explained + jnp.outer(v, v) / s, mean + jnp.outer(v, r) / s
            return state, -0.5 * jnp.sum(r**2 / s + jnp.log(2 * math.pi * s))

        matrices = jax.vmap(transition, (0, None))(gaps, theta)
        rows = matrices, jnp.broadcast_to(noise, len(order))[order], jnp.asarray(residual)[order]
        total = jax.lax.scan(
            step, (jnp.zeros((len(h), len(h))), jnp.zeros((len(h), residual.shape[1]))), rows
        )[1]
        return jnp.where(jnp.isfinite(total.sum()), total.sum(), -jnp.inf)

    return density

"""The Gaussian log density and its gradient through the Kalman filter."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pytensor.gradient import disconnected_type
from pytensor.graph import Apply, Variable

from bayesgp.ops import kalman
from bayesgp.ops.arrays import LOG_TWO_PI, log_density
from bayesgp.ops.backend import CompiledOp, Pullback
from bayesgp.ops.dynamics import Dynamics, jax_transition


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
            squares, log_determinant, starts = forward(gaps, order, noise, residual, theta, gain)
            return log_density(squares, residual.shape[1] * log_determinant, residual.size), starts

        return state_space

    def perform_jax(self, *inputs: Any) -> Any:
        import jax.numpy as jnp

        return _jax_density(self.dynamics, *inputs[:2])(*inputs[2:]), jnp.zeros((0, 0))

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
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
            _, _, noise, residual, theta, gain = given
            results = (
                np.zeros(len(noise)),
                np.zeros(residual.shape),
                np.zeros(len(theta)),
                np.zeros(len(gain)),
            )
            if cotangent.item() != 0.0 and density.item() > -np.inf:
                gradient(cotangent.item(), starts, given, results)
            return results

        return state_space_pullback

    def perform_jax(self, *inputs: Any) -> Any:
        import jax

        return jax.vjp(_jax_density(self.dynamics, *inputs[3:5]), *inputs[5:])[1](inputs[0])


def _jax_density(dynamics: Dynamics, gaps: Any, order: Any) -> Callable:
    import jax
    import jax.numpy as jnp

    h = np.isin(np.arange(dynamics.size), dynamics.heads) * 1.0

    def density(noise: Any, residual: Any, theta: Any, gain: Any) -> Any:
        def step(state: Any, row: Any) -> Any:
            A, own_noise, y = row
            explained, mean = A @ state[0] @ A.T, A @ state[1]
            v, r = gain - explained @ h, y - h @ mean
            v = jnp.where(h @ v < 0, 0.0, v)
            s = h @ v + own_noise
            state = explained + jnp.outer(v, v) / s, mean + jnp.outer(v, r) / s
            return state, -0.5 * jnp.sum(r**2 / s + jnp.log(s) + LOG_TWO_PI)

        matrices = jax.vmap(lambda gap: jax_transition(dynamics, gap, theta))(gaps)
        rows = matrices, jnp.broadcast_to(noise, len(order))[order], jnp.asarray(residual)[order]
        total = jax.lax.scan(
            step, (jnp.zeros((len(h), len(h))), jnp.zeros((len(h), residual.shape[1]))), rows
        )[1]
        return jnp.where(jnp.isfinite(total.sum()), total.sum(), -jnp.inf)

    return density

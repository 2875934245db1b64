"""Vecchia's log density, a sum over rows of the density of each given its neighbours, and its gradient.

A row's error is r = uᵀe, over its neighbours and itself, with variance v. With S the neighbours'
covariance, the gradient in the covariance of the whole set is ½(ugᵀ + guᵀ), where
g = S⁻¹e r/v + ½(r²/v² - 1/v) u. So a row keeps two vectors for the pullback, and no matrix.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pytensor.gradient import disconnected_type
from pytensor.graph import Apply, Variable

from bayesgp._compiler import vector_math
from bayesgp._compiler.arrays import LOG_TWO_PI, rescale
from bayesgp._compiler.backend import FAST_MATH, CompiledOp, Pullback, jit
from bayesgp._compiler.program import Program
from bayesgp.solvers.neighbors import lanes
from bayesgp.solvers.neighbors.lanes import LANES, add_noise, gather, regress, same_flags, scatter, workspace


@jit(fastmath=FAST_MATH)
def _condition(
    matrices: np.ndarray,
    slots: np.ndarray,
    residual: np.ndarray,
    u: np.ndarray,
    g: np.ndarray,
    scaled: np.ndarray,
    variance: np.ndarray,
) -> float:
    """One chunk's log density, or NaN. Sets its u, g, r/v (outputs × lanes) and v."""
    last = len(slots) - 1
    outputs = len(residual)
    total = 0.0
    if not regress(matrices, u, variance):
        return np.nan
    values = gather(residual, slots)
    curvature = np.empty(LANES)  # r²/v² - 1/v, summed over the outputs.
    for lane in range(LANES):
        term = vector_math.log(variance[lane]) + LOG_TWO_PI
        total += outputs * term if slots[last, lane] >= 0 else 0.0
        curvature[lane] = -outputs / variance[lane]
    g[:] = 0.0
    for k in range(outputs):
        scaled[k] = 0.0
        lanes.subtract_products(scaled[k], u, values[:, k])
        for lane in range(LANES):
            error = -scaled[k, lane]
            scaled[k, lane] = error / variance[lane]
            total += error * scaled[k, lane]
            curvature[lane] += scaled[k, lane] * scaled[k, lane]
        for a in range(last):
            for lane in range(LANES):
                g[a, lane] += scaled[k, lane] * values[a, k, lane]
    lanes.forward(matrices, g, last)
    lanes.backward(matrices, g, last)
    for a in range(last + 1):
        for lane in range(LANES):
            g[a, lane] += 0.5 * curvature[lane] * u[a, lane]
    return -0.5 * total


@jit()
def _pull_rows(
    slots: np.ndarray,
    u: np.ndarray,
    g: np.ndarray,
    scaled: np.ndarray,
    d_noise: np.ndarray,
    d_residual: np.ndarray,
) -> None:
    """Add one chunk's gradient in the noise and the residual."""
    for a in range(len(slots)):
        total = 0.0
        for lane in range(LANES):
            if slots[a, lane] >= 0:
                if len(d_noise) > 1:
                    d_noise[slots[a, lane]] += u[a, lane] * g[a, lane]
                else:
                    total += u[a, lane] * g[a, lane]
        d_noise[0] += total
        for k in range(len(scaled)):
            for lane in range(LANES):
                if slots[a, lane] >= 0:
                    d_residual[k, slots[a, lane]] -= scaled[k, lane] * u[a, lane]


class VecchiaLogDensity(CompiledOp):
    """(left, right, theta, noise, residual, sets) -> (log density, u, g, r/v, v), by chunk.

    `sets` is chunks × size × lanes, with each row last in its own set. `noise` has one entry or n, and
    `residual` has a row for each output. The density is -inf where a set is not positive definite.
    """

    __props__ = ("program",)
    program: Program
    output_ndims = (0, 3, 3, 3, 2)

    def routine(self) -> Callable:
        fill = lanes.fill(self.program)

        def vecchia(left: Any, right: Any, theta: Any, noise: Any, residual: Any, sets: Any) -> Any:
            u, g = np.empty(sets.shape), np.empty(sets.shape)
            scaled = np.empty((len(sets), len(residual), LANES))
            variance = np.empty((len(sets), LANES))
            matrices = workspace(sets.shape[1])
            same = same_flags()
            total = 0.0
            for c in range(len(sets)):
                slots = sets[c]
                fill(matrices, gather(left, slots), gather(right, slots), theta, same, 0, 0)
                add_noise(matrices, slots, noise, 0)
                total += _condition(matrices, slots, residual, u[c], g[c], scaled[c], variance[c])
                if not math.isfinite(total):
                    total = -np.inf
                    break
            return np.asarray(total), u, g, scaled, variance

        return vecchia

    def perform_jax(self, *inputs: Any) -> Any:
        raise NotImplementedError(f"{self} does not run under JAX; use solver=bg.Dense().")

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[value.dtype == "float64", False, False, False, False] for value in node.inputs]

    def pullback(self, inputs: Sequence[Variable], outputs: Sequence[Variable], cotangents: Any) -> Any:
        return [*_VecchiaPullback(self.program)(cotangents[0], *outputs[:4], *inputs), disconnected_type()]


class _VecchiaPullback(Pullback):
    __props__ = ("program",)
    program: Program
    of = slice(5, 10)

    def routine(self) -> Callable:
        pull = lanes.pull(self.program)
        features_vary = any(side != "theta" for side, _ in self.program.varying)

        def vecchia_pullback(
            cotangent: Any,
            total: Any,
            all_u: Any,
            all_g: Any,
            scaled: Any,
            left: Any,
            right: Any,
            theta: Any,
            noise: Any,
            residual: Any,
            sets: Any,
        ) -> Any:
            d_left, d_right, d_theta = np.zeros(left.shape), np.zeros(right.shape), np.zeros(theta.shape)
            d_noise, d_residual = np.zeros(noise.shape), np.zeros(residual.shape)
            if cotangent.item() != 0.0 and total.item() > -np.inf:
                same = same_flags()
                scratch = np.empty(LANES)
                for c in range(len(sets)):
                    slots, u, g = sets[c], all_u[c], all_g[c]
                    a, b = gather(left, slots), gather(right, slots)
                    d_a, d_b = np.zeros(a.shape), np.zeros(b.shape)
                    pull(u, g, a, b, theta, same, (d_a, d_b, d_theta), scratch)
                    if features_vary:
                        scatter(d_a, slots, d_left)
                        scatter(d_b, slots, d_right)
                    _pull_rows(slots, u, g, scaled[c], d_noise, d_residual)
                for matrix in (d_left, d_right, d_residual):
                    rescale(matrix, cotangent.item())
                for vector in (d_theta, d_noise):
                    rescale(vector, cotangent.item())
            return d_left, d_right, d_theta, d_noise, d_residual

        return vecchia_pullback

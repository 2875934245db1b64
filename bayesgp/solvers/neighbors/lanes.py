"""Many small covariance matrices side by side, so that every step on them is one vector operation.

The last axis of each array holds `LANES` independent problems. `slots` (size × lanes) gives the point
at each position of each matrix, and -1 where there is none. Only lower triangles are used.
"""

import math
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from bayesgp._compiler import instructions, loops
from bayesgp._compiler.backend import FAST_MATH, jit
from bayesgp._compiler.emit import Array
from bayesgp._compiler.program import Program

LANES = 64  # Enough to hide the cost of a call, and few enough that matrices of 50 stay in the cache.


def pack(sets: np.ndarray) -> np.ndarray:
    """From one set of points in each row to chunks × size × lanes, filled up with empty sets."""
    chunks = math.ceil(len(sets) / LANES)
    padded = np.full((chunks * LANES, sets.shape[1]), -1, np.int32)
    padded[: len(sets)] = sets
    return np.ascontiguousarray(padded.reshape(-1, LANES, sets.shape[1]).swapaxes(1, 2))


def unpack(packed: np.ndarray, count: int) -> np.ndarray:
    """The reverse of `pack`, for so many sets."""
    return packed.swapaxes(1, 2).reshape(-1, packed.shape[1])[:count]


@intrinsic
def subtract_products(_: Any, total: Any, a: Any, b: Any) -> Any:
    """total -= (a * b).sum(0). Written as loops, the running total would not stay in registers."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        vector_pointer = ir.VectorType(instructions.DOUBLE, LANES).as_pointer()
        target = builder.bitcast(Array(context, builder, total, values[0]).data, vector_pointer)
        left, right = Array(context, builder, a, values[1]), Array(context, builder, b, values[2])

        def row(array: Array, k: Any) -> Any:
            start = instructions.bytes_on(builder, array.data, builder.mul(k, array.strides[0]))
            return builder.load(builder.bitcast(start, vector_pointer), align=8)

        running = instructions.variable(builder, builder.load(target, align=8))
        with instructions.loop(builder, 0, left.shape[0]) as k:
            product = builder.fmul(row(left, k), row(right, k), flags=["contract"])
            builder.store(builder.fsub(builder.load(running), product, flags=["contract"]), running)
        builder.store(builder.load(running), target, align=8)

    return numba.void(total, a, b), emit


@jit()
def workspace(size: int) -> np.ndarray:
    """Room for the matrices, starting on a cache line."""
    memory = np.empty(size * size * LANES + 8)
    skip = -np.int64(memory.ctypes.data // 8) % 8  # Entries up to the next multiple of 64 bytes.
    return memory[skip : skip + size * size * LANES].reshape(size, size, LANES)


@jit()
def gather(features: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """From features × points to size × features × lanes."""
    result = np.empty((len(slots), len(features), LANES))
    for a in range(len(slots)):
        for k in range(len(features)):
            for lane in range(LANES):
                result[a, k, lane] = features[k, np.uint32(max(slots[a, lane], 0))]
    return result


@jit()
def scatter(values: np.ndarray, slots: np.ndarray, features: np.ndarray) -> None:
    """The transpose of `gather`: add the values to the features of their points."""
    for a in range(len(slots)):
        for k in range(len(features)):
            for lane in range(LANES):
                if slots[a, lane] >= 0:
                    features[k, np.uint32(slots[a, lane])] += values[a, k, lane]


@jit()
def add_noise(matrices: np.ndarray, slots: np.ndarray, noise: np.ndarray, start: int) -> None:
    """Add to the diagonal from `start` on. An empty slot gets an infinite variance, and so a weight of 0."""
    for a in range(len(slots)):
        for lane in range(LANES):
            point = slots[a, lane]
            matrices[start + a, start + a, lane] += (
                noise[min(point, len(noise) - 1)] if point >= 0 else np.inf
            )


@jit(fastmath=FAST_MATH)
def forward(factor: np.ndarray, vector: np.ndarray, size: int) -> None:
    """Overwrite the first entries of v with L⁻¹v. The factor holds the reciprocals of its diagonal."""
    for a in range(size):
        subtract_products(vector[a], vector[:a], factor[a])
        for lane in range(LANES):
            vector[a, lane] *= factor[a, a, lane]


@jit(fastmath=FAST_MATH)
def backward(factor: np.ndarray, vector: np.ndarray, size: int) -> None:
    """Overwrite the first entries of v with L⁻ᵀv."""
    for a in range(size - 1, -1, -1):
        subtract_products(vector[a], vector[a + 1 : size], factor[a + 1 :, a])
        for lane in range(LANES):
            vector[a, lane] *= factor[a, a, lane]


@jit(fastmath=FAST_MATH)
def regress(matrices: np.ndarray, contrast: np.ndarray, variance: np.ndarray) -> bool:
    """Predict the last point from the others, whose covariance is overwritten with its Cholesky factor.

    The error is the points' values times `contrast`, whose last entry is 1, and has this `variance`.
    Returns whether the others' covariance is positive definite. Any point that spoils that is left out.
    """
    last = len(matrices) - 1
    failures = 0
    for a in range(last + 1):
        forward(matrices, matrices[a], a)
        subtract_products(matrices[a, a], matrices[a, :a], matrices[a])
        if a < last:
            for lane in range(LANES):
                pivot = matrices[a, a, lane]
                failures += not pivot > 0.0  # Counted without a branch, so that the loop vectorises.
                matrices[a, a, lane] = 1.0 / math.sqrt(pivot if pivot > 0.0 else np.inf)
    for a in range(last):
        for lane in range(LANES):
            contrast[a, lane] = -matrices[last, a, lane]
    backward(matrices, contrast, last)
    for lane in range(LANES):
        contrast[last, lane], variance[lane] = 1.0, matrices[last, last, lane]
    return failures == 0


@jit()
def same_flags() -> np.ndarray:
    """The `same` that `fill` and `pull` take: a row of zeros and a row of ones."""
    flags = np.zeros((2, LANES))
    flags[1] = 1.0
    return flags


@cache
def fill(program: Program) -> Any:
    """`f(matrices, left, right, theta, same, top, start)` sets the kernel between gathered points, as the
    part of the matrices whose first entry is at (top, start)."""
    pairs = loops.pairs(program)

    def fill_lanes(matrices: Any, left: Any, right: Any, theta: Any, same: Any, top: int, start: int) -> None:
        for a in range(len(left)):
            for b in range(min(len(right), top + a + 1 - start)):
                pairs(matrices[top + a, start + b], left[a], right[b], theta, same[int(top + a == start + b)])

    return jit(program.key, fastmath=FAST_MATH)(fill_lanes)


@cache
def pull(program: Program) -> Any:
    """`f(u, g, left, right, theta, same, (d_left, d_right, d_theta), scratch)` adds the gradient of uᵀKg."""
    pairs = loops.pairs_pullback(program)

    def pull_lanes(
        u: Any, g: Any, left: Any, right: Any, theta: Any, same: Any, d: Any, weights: Any
    ) -> None:
        for a in range(len(u)):
            for b in range(a + 1):
                half = 0.5 if a == b else 1.0
                for lane in range(LANES):
                    weights[lane] = half * (g[a, lane] * u[b, lane] + u[a, lane] * g[b, lane])
                pairs(weights, left[a], right[b], theta, same[int(a == b)], d[0][a], d[1][b], d[2])

    return jit(program.key, fastmath=FAST_MATH)(pull_lanes)

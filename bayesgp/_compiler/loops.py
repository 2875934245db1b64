"""Turn a pair program into vectorised numba loops, or into a JAX function.

`left` and `right` hold one feature per row and one point per column. Every array is C-ordered float64.
"""

from contextlib import nullcontext
from functools import cache
from typing import Any

import numba

from bayesgp._compiler.backend import FAST_MATH, array_type, compile_once, jit
from bayesgp._compiler.cache import digest
from bayesgp._compiler.emit import Array, Writer, written
from bayesgp._compiler.instructions import DOUBLE, index
from bayesgp._compiler.program import Program, pullback


def _compile(program: Program, paired: bool, backward: bool) -> Any:
    """One loop nest. The inner loop runs over the right points, and is the one that vectorises."""

    def write(
        code: Writer, values: Array, left: Array, right: Array, theta: Array, same: Any, *d: Array
    ) -> None:
        builder, gradients = code.builder, dict(zip(("left", "right", "theta"), d, strict=False))
        moving = ("left", "right") if paired else ("right",)
        code.steps(theta=theta.read)
        with nullcontext(0) if paired else code.loop(0, left.shape[1]) as i:
            if not paired:
                code.steps(left=lambda k: left.read(k, i))
            totals = {step: code.zero() for step in program.varying if backward and step[0] not in moving}
            with code.loop(0 if paired else builder.select(same, i, index(0)), right.shape[1]) as j:
                entry = (j,) if paired else (i, j)
                code.steps(
                    left=lambda k: left.read(k, j),
                    right=lambda k: right.read(k, j),
                    weight=lambda _: values.read(*entry),
                    same=lambda _: (
                        same.read(j)
                        if paired
                        else builder.uitofp(builder.and_(same, builder.icmp_signed("==", i, j)), DOUBLE)
                    ),
                )
                if not backward:
                    builder.store(code.results[0], values.pointer(*entry))
                for (side, k), result in zip(program.varying if backward else (), code.results, strict=False):
                    code.add(gradients[side].pointer(k, j) if side in moving else totals[side, k], result)
            for (side, k), total in totals.items():
                code.add(gradients[side].pointer(*((k, i) if side == "left" else (k,))), builder.load(total))

    body = written(write, pullback(program) if backward and program.varying else program)

    # With *arguments here, numba would compile a loop twice: for Python, and for compiled callers.
    def pair_loop(values: Any, left: Any, right: Any, theta: Any, same: Any) -> None:
        body((values, left, right, theta, same))

    def pair_pullback(
        values: Any, left: Any, right: Any, theta: Any, same: Any, d_left: Any, d_right: Any, d_theta: Any
    ) -> None:
        body((values, left, right, theta, same, d_left, d_right, d_theta))

    key = digest(program.key, paired, backward)
    function = jit(key, fastmath=FAST_MATH)(pair_pullback if backward else pair_loop)
    if paired:  # These run on few points at a time, and gain from being copied into their callers.
        return function
    sides = [array_type(2), array_type(2), array_type(1)]
    kinds = [array_type(2), *sides, numba.boolean, *sides * backward]
    return compile_once(function, kinds, key)


@cache
def block(program: Program) -> Any:
    """`f(values, left, right, theta, same)` sets values[i, j] = k(left i, right j).

    With `same` true the two sides are the same rows, and only j ≥ i is written.
    """
    return _compile(program, paired=False, backward=False)


@cache
def block_pullback(program: Program) -> Any:
    """`f(values, left, right, theta, same, d_left, d_right, d_theta)` adds the gradient of Σ values × k."""
    return _compile(program, paired=False, backward=True)


@cache
def pairs(program: Program) -> Any:
    """`f(values, left, right, theta, same)` sets values[j] = k(left j, right j); same[j] is 0.0 or 1.0."""
    return _compile(program, paired=True, backward=False)


@cache
def pairs_pullback(program: Program) -> Any:
    """As `block_pullback`, for `pairs`."""
    return _compile(program, paired=True, backward=True)


def jax_block(program: Program, symmetric: bool, left: Any, right: Any, theta: Any) -> Any:
    """The whole matrix in JAX."""
    import jax.numpy as jnp

    size = (left.shape[1], right.shape[1])
    same = [jnp.eye(*size) * symmetric]
    return jnp.zeros(size) + program.in_jax(left=left[..., None], right=right, theta=theta, same=same)[0]

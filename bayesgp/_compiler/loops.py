"""Turn a pair program into vectorised numba loops, or into a JAX function.

`left` and `right` hold one feature per row and one point per column. Every array is C-ordered float64.
The innermost loop runs over the right points, and is the one that vectorises.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numba

from bayesgp._compiler.backend import FAST_MATH, array_type, compile_once, jit
from bayesgp._compiler.cache import digest
from bayesgp._compiler.emit import Array, Writer, written
from bayesgp._compiler.instructions import DOUBLE, Value, index
from bayesgp._compiler.program import Program, Step, pullback

_MATRIX, _VECTOR = array_type(2), array_type(1)
_BLOCK_ARGUMENTS = (_MATRIX, _MATRIX, _MATRIX, _VECTOR, numba.boolean)


def _loop(write: Callable, program: Program, key: str) -> Any:
    body = written(write, program)

    # With *arguments here, numba would compile a loop twice: for Python, and for compiled callers.
    def pair_loop(values: Any, left: Any, right: Any, theta: Any, same: Any) -> None:
        body((values, left, right, theta, same))

    return jit(key, fastmath=FAST_MATH)(pair_loop)


def _pullback_loop(write: Callable, program: Program, key: str) -> Any:
    body = written(write, pullback(program) if program.varying else program)

    def pair_pullback(
        values: Any, left: Any, right: Any, theta: Any, same: Any, d_left: Any, d_right: Any, d_theta: Any
    ) -> None:
        body((values, left, right, theta, same, d_left, d_right, d_theta))

    return jit(key, fastmath=FAST_MATH)(pair_pullback)


@contextmanager
def _along_row(code: Writer, i: Value, values: Array, right: Array, same: Value) -> Iterator[Value]:
    """A loop over row i of a block, in which the results for the entry (i, j) are ready."""
    builder = code.builder
    first = builder.select(same, i, index(0))
    with code.loop(first, right.shape[1]) as j:

        def on_diagonal(_: int) -> Value:
            return builder.uitofp(builder.and_(same, builder.icmp_signed("==", i, j)), DOUBLE)

        code.steps(right=lambda k: right.read(k, j), weight=lambda _: values.read(i, j), same=on_diagonal)
        yield j


@contextmanager
def _along_pairs(code: Writer, values: Array, left: Array, right: Array, same: Array) -> Iterator[Value]:
    """A loop over the pairs, in which the results for pair j are ready."""
    with code.loop(0, right.shape[1]) as j:
        code.steps(
            left=lambda k: left.read(k, j),
            right=lambda k: right.read(k, j),
            weight=lambda _: values.read(j),
            same=lambda _: same.read(j),
        )
        yield j


def _gradients(code: Writer, program: Program) -> Iterable[tuple[Step, Value]]:
    """Each varying input, with the pullback's result for it."""
    if not program.varying:
        return []
    return zip(program.varying, code.results, strict=True)


@cache
def block(program: Program) -> Any:
    """`f(values, left, right, theta, same)` sets values[i, j] = k(left i, right j).

    With `same` true the two sides are the same rows, and only j ≥ i is written.
    """

    def write(code: Writer, values: Array, left: Array, right: Array, theta: Array, same: Value) -> None:
        code.steps(theta=theta.read)
        with code.loop(0, left.shape[1]) as i:
            code.steps(left=lambda k: left.read(k, i))
            with _along_row(code, i, values, right, same) as j:
                code.builder.store(code.results[0], values.pointer(i, j))

    key = digest(program.key, "block")
    return compile_once(_loop(write, program, key), _BLOCK_ARGUMENTS, key)


@cache
def block_pullback(program: Program) -> Any:
    """`f(values, left, right, theta, same, d_left, d_right, d_theta)` adds the gradient of Σ values × k."""

    def write(
        code: Writer, values: Array, left: Array, right: Array, theta: Array, same: Value, *out: Array
    ) -> None:
        d_left, d_right, d_theta = out
        code.steps(theta=theta.read)
        with code.loop(0, left.shape[1]) as i:
            code.steps(left=lambda k: left.read(k, i))
            # What is fixed along the row gets a running total, which can stay in a register.
            totals = {(side, k): code.zero() for side, k in program.varying if side != "right"}
            with _along_row(code, i, values, right, same) as j:
                for (side, k), gradient in _gradients(code, program):
                    target = d_right.pointer(k, j) if side == "right" else totals[side, k]
                    code.add(target, gradient)
            for (side, k), total in totals.items():
                target = d_left.pointer(k, i) if side == "left" else d_theta.pointer(k)
                code.add(target, code.builder.load(total))

    key = digest(program.key, "block_pullback")
    kinds = (*_BLOCK_ARGUMENTS, _MATRIX, _MATRIX, _VECTOR)
    return compile_once(_pullback_loop(write, program, key), kinds, key)


# The next three run on few points at a time, and gain from being inlined in their callers.


@cache
def pairs(program: Program) -> Any:
    """`f(values, left, right, theta, same)` sets values[j] = k(left j, right j); same[j] is 0.0 or 1.0."""

    def write(code: Writer, values: Array, left: Array, right: Array, theta: Array, same: Array) -> None:
        code.steps(theta=theta.read)
        with _along_pairs(code, values, left, right, same) as j:
            code.builder.store(code.results[0], values.pointer(j))

    return _loop(write, program, digest(program.key, "pairs"))


@cache
def pairs_pullback(program: Program) -> Any:
    """As `block_pullback`, for `pairs`."""

    def write(
        code: Writer, values: Array, left: Array, right: Array, theta: Array, same: Array, *out: Array
    ) -> None:
        d_left, d_right, d_theta = out
        code.steps(theta=theta.read)
        totals = {k: code.zero() for side, k in program.varying if side == "theta"}
        with _along_pairs(code, values, left, right, same) as j:
            for (side, k), gradient in _gradients(code, program):
                if side == "left":
                    code.add(d_left.pointer(k, j), gradient)
                elif side == "right":
                    code.add(d_right.pointer(k, j), gradient)
                else:
                    code.add(totals[k], gradient)
        for k, total in totals.items():
            code.add(d_theta.pointer(k), code.builder.load(total))

    return _pullback_loop(write, program, digest(program.key, "pairs_pullback"))


@cache
def along(program: Program) -> Any:
    """`f(values, x, theta, count)` sets values[r × count + j] to result r at x[j], the input ("right", 0)."""

    def write(code: Writer, values: Array, x: Array, theta: Array, count: Value) -> None:
        builder = code.builder
        code.steps(theta=theta.read)
        with code.loop(0, count) as j:
            code.steps(right=lambda _: x.read(j))
            for r, result in enumerate(code.results):
                builder.store(result, values.pointer(builder.add(builder.mul(index(r), count), j)))

    body = written(write, program)

    def loop_along(values: Any, x: Any, theta: Any, count: Any) -> None:
        body((values, x, theta, count))

    return jit(digest(program.key, "along"), fastmath={"contract"})(loop_along)


def jax_block(program: Program, symmetric: bool, left: Any, right: Any, theta: Any) -> Any:
    """The whole matrix in JAX."""
    import jax.numpy as jnp

    size = (left.shape[1], right.shape[1])
    same = [jnp.eye(*size) if symmetric else jnp.zeros(size)]
    return jnp.zeros(size) + program.in_jax(left=left[..., None], right=right, theta=theta, same=same)[0]

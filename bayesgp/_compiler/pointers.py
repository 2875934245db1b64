"""Short rows of numbers behind bare pointers, for numba loops whose every cycle counts.

Each length must be a constant. An operation on a row is then straight-line code, and a row on the stack
can live in registers. Nothing is checked, and no references are counted.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

type Pointer = Any

_POINTER, _DOUBLE, _FLAGS = numba.types.CPointer(numba.float64), ir.DoubleType(), ("contract", "nsz")
_SCALAR_UP_TO = 4  # Moving numbers between the lanes of a vector would cost more than it saves.


def _constant(length: Any) -> bool:
    return isinstance(length, numba.types.IntegerLiteral)


@intrinsic(prefer_literal=True)
def stack(_: Any, length: Any) -> Any:
    """Room that lasts until the function returns."""

    def emit(_context: Any, builder: Any, *_: Any) -> Any:
        room = cgutils.alloca_once(builder, _DOUBLE, length.literal_value)
        room.align = 64
        return room

    return (_POINTER(length), emit) if _constant(length) else None


@intrinsic
def at(_: Any, base: Any, offset: Any) -> Any:
    """So many numbers on from a pointer, or from the start of an array, which must outlive the result."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        start = values[0] if base == _POINTER else context.make_array(base)(context, builder, values[0]).data
        return builder.gep(start, [values[1]], inbounds=True)

    return _POINTER(base, numba.int64), emit


def _pieces(builder: Any, length: Any, *pointers: Any) -> list[list]:
    """The pointers, moved to each piece of a row and typed as that piece."""
    count = length.literal_value
    if count <= _SCALAR_UP_TO:
        return [[builder.gep(p, [ir.IntType(64)(k)]) for p in pointers] for k in range(count)]
    return [[builder.bitcast(p, ir.VectorType(_DOUBLE, count).as_pointer()) for p in pointers]]


def _load(builder: Any, pointer: Any, like: Any) -> Any:
    return builder.load(pointer, align=8, typ=like)


def _row_update(combine: Callable) -> Any:
    """An intrinsic `f(length, target, factor, source)` that sets target to `combine`(target, factor × source)."""

    @intrinsic(prefer_literal=True)
    def update(_: Any, length: Any, target: Any, factor: Any, source: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            count, scale = length.literal_value, values[2]
            if count > _SCALAR_UP_TO:
                empty, lanes = ir.VectorType(_DOUBLE, count)(None), ir.VectorType(ir.IntType(32), count)(None)
                scale = builder.shuffle_vector(
                    builder.insert_element(empty, scale, ir.IntType(32)(0)), empty, lanes
                )
            for into, out_of in _pieces(builder, length, values[1], values[3]):
                term = builder.fmul(scale, _load(builder, out_of, scale.type), flags=_FLAGS)
                builder.store(combine(builder, _load(builder, into, scale.type), term), into, align=8)
            return context.get_dummy_value()

        return (numba.void(length, target, numba.float64, source), emit) if _constant(length) else None

    return update


add = _row_update(lambda builder, old, term: builder.fadd(old, term, flags=_FLAGS))
assign = _row_update(lambda builder, old, term: term)


@intrinsic(prefer_literal=True)
def clear(_: Any, length: Any, target: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        cgutils.memset(builder, values[1], ir.IntType(64)(8 * length.literal_value), 0)
        return context.get_dummy_value()

    return (numba.void(length, target), emit) if _constant(length) else None


@intrinsic(prefer_literal=True)
def copy(_: Any, length: Any, target: Any, source: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        cgutils.raw_memcpy(builder, values[1], values[2], ir.IntType(64)(length.literal_value), 8)
        return context.get_dummy_value()

    return (numba.void(length, target, source), emit) if _constant(length) else None


@intrinsic(prefer_literal=True)
def dot(_: Any, length: Any, left: Any, right: Any) -> Any:
    def emit(_context: Any, builder: Any, _: Any, values: Any) -> Any:
        count, total = length.literal_value, _DOUBLE(0.0)
        kind = _DOUBLE if count <= _SCALAR_UP_TO else ir.VectorType(_DOUBLE, count)
        for a, b in _pieces(builder, length, *values[1:]):
            product = builder.fmul(_load(builder, a, kind), _load(builder, b, kind), flags=_FLAGS)
            if kind == _DOUBLE:
                total = builder.fadd(total, product, flags=_FLAGS)
            else:
                name, signature = (
                    f"llvm.vector.reduce.fadd.v{count}f64",
                    ir.FunctionType(_DOUBLE, [_DOUBLE, kind]),
                )
                reduce = cgutils.get_or_insert_function(builder.module, signature, name)
                total = builder.call(reduce, [total, product], fastmath=("reassoc", "nsz"))
        return total

    return (numba.float64(length, left, right), emit) if _constant(length) else None


def _tile_move(origin: Callable[[int, int], tuple[int, int]]) -> Any:
    """An intrinsic `f(size, target, target_width, source, source_width)` on square tiles of two matrices.

    It sets the target's entry (r, c) to the source's entry `origin(r, c)`. Left to itself, LLVM would turn
    such a loop into scatter instructions, which are several times slower than moving whole rows.
    """

    @intrinsic(prefer_literal=True)
    def move(_: Any, size: Any, target: Any, target_width: Any, source: Any, source_width: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            count, lane = size.literal_value, ir.IntType(32)
            kind = ir.VectorType(_DOUBLE, count)

            def row(start: Any, width: Any, r: int) -> Any:
                return builder.bitcast(
                    builder.gep(start, [builder.mul(width, width.type(r))]), kind.as_pointer()
                )

            rows = [_load(builder, row(values[3], values[4], r), kind) for r in range(count)]
            for r in range(count):
                moved = kind(None)
                for c in range(count):
                    i, j = origin(r, c)
                    moved = builder.insert_element(moved, builder.extract_element(rows[i], lane(j)), lane(c))
                builder.store(moved, row(values[1], values[2], r), align=8)
            return context.get_dummy_value()

        return (numba.void(size, target, numba.int64, source, numba.int64), emit) if _constant(size) else None

    return move


transpose = _tile_move(lambda r, c: (c, r))
mirror = _tile_move(lambda r, c: (min(r, c), max(r, c)))

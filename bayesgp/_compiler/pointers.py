"""Short rows of numbers behind bare pointers, for numba loops whose every cycle counts.

Each length must be a constant. An operation on a row is then straight-line code, and a row on the stack
can live in registers. Nothing is checked, and no references are counted.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

from bayesgp._compiler.emit import Array
from bayesgp._compiler.instructions import BYTE_POINTER, DOUBLE, INDEX, Value, declare, reserve

type Pointer = Any

_POINTER = numba.types.CPointer(numba.float64)
_FLAGS = ("contract", "nsz")
_LANE = ir.IntType(32)  # The type of an index into a vector.
_NOT_VOLATILE = ir.IntType(1)(0)
_SCALAR_UP_TO = 4  # Moving numbers between the lanes of a vector would cost more than it saves.


def _constant(length: Any) -> bool:
    return isinstance(length, numba.types.IntegerLiteral)


@intrinsic(prefer_literal=True)
def stack(_: Any, length: Any) -> Any:
    """Room that lasts until the function returns."""

    def emit(_context: Any, builder: Any, *_: Any) -> Value:
        room = reserve(builder, DOUBLE, length.literal_value)
        room.align = 64
        return room

    return (_POINTER(length), emit) if _constant(length) else None


@intrinsic
def at(_: Any, base: Any, offset: Any) -> Any:
    """So many numbers on from a pointer, or from the start of an array, which must outlive the result."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Value:
        start, steps = values
        if isinstance(base, numba.types.Array):
            start = Array(context, builder, base, start).data
        return builder.gep(start, [steps], inbounds=True)

    return _POINTER(base, numba.int64), emit


def _pieces(builder: Any, count: int, row: Value) -> list[Value]:
    """Pointers to each number of a short row, or one pointer to a longer row as a vector."""
    if count <= _SCALAR_UP_TO:
        return [builder.gep(row, [INDEX(k)]) for k in range(count)]
    return [builder.bitcast(row, ir.VectorType(DOUBLE, count).as_pointer())]


def _load(builder: Any, pointer: Value, llvm_type: Any) -> Value:
    return builder.load(pointer, align=8, typ=llvm_type)


def _broadcast(builder: Any, number: Value, count: int) -> Value:
    """A vector with this number in every lane."""
    zeros = ir.VectorType(DOUBLE, count)(None)
    in_first_lane = builder.insert_element(zeros, number, _LANE(0))
    all_from_first_lane = ir.VectorType(_LANE, count)(None)
    return builder.shuffle_vector(in_first_lane, zeros, all_from_first_lane)


def _row_update(accumulate: bool) -> Any:
    """An intrinsic `f(length, target, factor, source)` that adds factor × source to target, or assigns it."""

    @intrinsic(prefer_literal=True)
    def update(_: Any, length: Any, target: Any, factor: Any, source: Any) -> Any:
        def emit(_context: Any, builder: Any, _: Any, values: Any) -> None:
            count = length.literal_value
            _, target_row, scale, source_row = values
            if count > _SCALAR_UP_TO:
                scale = _broadcast(builder, scale, count)
            targets, sources = _pieces(builder, count, target_row), _pieces(builder, count, source_row)
            for into, out_of in zip(targets, sources, strict=True):
                result = builder.fmul(scale, _load(builder, out_of, scale.type), flags=_FLAGS)
                if accumulate:
                    result = builder.fadd(_load(builder, into, scale.type), result, flags=_FLAGS)
                builder.store(result, into, align=8)

        return (numba.void(length, target, numba.float64, source), emit) if _constant(length) else None

    return update


add = _row_update(accumulate=True)
assign = _row_update(accumulate=False)


@intrinsic(prefer_literal=True)
def clear(_: Any, length: Any, target: Any) -> Any:
    def emit(_context: Any, builder: Any, _: Any, values: Any) -> None:
        memset = builder.module.declare_intrinsic("llvm.memset", [BYTE_POINTER, INDEX])
        start = builder.bitcast(values[1], BYTE_POINTER)
        builder.call(memset, [start, ir.IntType(8)(0), INDEX(8 * length.literal_value), _NOT_VOLATILE])

    return (numba.void(length, target), emit) if _constant(length) else None


@intrinsic(prefer_literal=True)
def copy(_: Any, length: Any, target: Any, source: Any) -> Any:
    def emit(_context: Any, builder: Any, _: Any, values: Any) -> None:
        memcpy = builder.module.declare_intrinsic("llvm.memcpy", [BYTE_POINTER, BYTE_POINTER, INDEX])
        into, out_of = (builder.bitcast(row, BYTE_POINTER) for row in values[1:])
        builder.call(memcpy, [into, out_of, INDEX(8 * length.literal_value), _NOT_VOLATILE])

    return (numba.void(length, target, source), emit) if _constant(length) else None


def _add_lanes(builder: Any, total: Value, vector: Value) -> Value:
    """`total` plus all the lanes of a vector, in any order."""
    name = f"llvm.vector.reduce.fadd.v{vector.type.count}f64"
    reduce = declare(builder, name, ir.FunctionType(DOUBLE, [DOUBLE, vector.type]))
    return builder.call(reduce, [total, vector], fastmath=("reassoc", "nsz"))


@intrinsic(prefer_literal=True)
def dot(_: Any, length: Any, left: Any, right: Any) -> Any:
    def emit(_context: Any, builder: Any, _: Any, values: Any) -> Value:
        count, total = length.literal_value, DOUBLE(0.0)
        piece = DOUBLE if count <= _SCALAR_UP_TO else ir.VectorType(DOUBLE, count)
        for a, b in zip(_pieces(builder, count, values[1]), _pieces(builder, count, values[2]), strict=True):
            product = builder.fmul(_load(builder, a, piece), _load(builder, b, piece), flags=_FLAGS)
            if piece == DOUBLE:
                total = builder.fadd(total, product, flags=_FLAGS)
            else:
                total = _add_lanes(builder, total, product)
        return total

    return (numba.float64(length, left, right), emit) if _constant(length) else None


def _tile_move(origin: Callable[[int, int], tuple[int, int]]) -> Any:
    """An intrinsic `f(size, target, target_width, source, source_width)` on square tiles of two matrices.

    It sets the target's entry (r, c) to the source's entry `origin(r, c)`. Left to itself, LLVM would turn
    such a loop into scatter instructions, which are several times slower than moving whole rows.
    """

    @intrinsic(prefer_literal=True)
    def move(_: Any, size: Any, target: Any, target_width: Any, source: Any, source_width: Any) -> Any:
        def emit(_context: Any, builder: Any, _: Any, values: Any) -> None:
            count = size.literal_value
            _, into, into_width, out_of, out_of_width = values
            vector = ir.VectorType(DOUBLE, count)

            def row(start: Value, width: Value, r: int) -> Value:
                pointer = builder.gep(start, [builder.mul(width, width.type(r))])
                return builder.bitcast(pointer, vector.as_pointer())

            rows = [_load(builder, row(out_of, out_of_width, r), vector) for r in range(count)]
            for r in range(count):
                moved = vector(None)
                for c in range(count):
                    i, j = origin(r, c)
                    entry = builder.extract_element(rows[i], _LANE(j))
                    moved = builder.insert_element(moved, entry, _LANE(c))
                builder.store(moved, row(into, into_width, r), align=8)

        return (numba.void(size, target, numba.int64, source, numba.int64), emit) if _constant(size) else None

    return move


transpose = _tile_move(lambda r, c: (c, r))
mirror = _tile_move(lambda r, c: (min(r, c), max(r, c)))

"""The few patterns of LLVM instructions that intrinsics share, written with llvmlite's `IRBuilder`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numba
from llvmlite import ir

type Value = Any  # An LLVM value.

DOUBLE = ir.DoubleType()
INDEX = ir.IntType(numba.intp.bitwidth)
BYTE_POINTER = ir.IntType(8).as_pointer()


def index(value: int | Value) -> Value:
    return INDEX(value) if isinstance(value, int) else value


def unpack(builder: Any, values: Value) -> list[Value]:
    """The entries of a tuple."""
    return [builder.extract_value(values, k) for k in range(len(values.type.elements))]


def to_double(builder: Any, value: Value, kind: Any) -> Value:
    """A number or truth value of this numba type as a float64."""
    if value.type == DOUBLE:
        return value
    if isinstance(kind, numba.types.Float):
        return builder.fpext(value, DOUBLE)
    if isinstance(kind, numba.types.Integer) and kind.signed:
        return builder.sitofp(value, DOUBLE)
    return builder.uitofp(value, DOUBLE)


def reserve(builder: Any, llvm_type: Any, count: int = 1) -> Value:
    """A pointer to room on the stack. It is reserved once, on entry to the function, even from within a loop."""
    with builder.goto_entry_block():
        return builder.alloca(llvm_type, size=count)


def variable(builder: Any, initial: Value) -> Value:
    """A pointer to a variable on the stack, which is set to `initial` here."""
    pointer = reserve(builder, initial.type)
    builder.store(initial, pointer)
    return pointer


def bytes_on(builder: Any, pointer: Value, offset: Value) -> Value:
    """The pointer, moved by so many bytes."""
    moved = builder.gep(builder.bitcast(pointer, BYTE_POINTER), [offset])
    return builder.bitcast(moved, pointer.type)


def declare(builder: Any, name: str, function_type: Any) -> Any:
    """A function that is defined elsewhere, and linked by its name."""
    if name in builder.module.globals:
        return builder.module.globals[name]
    return ir.Function(builder.module, function_type, name)


@contextmanager
def loop(builder: Any, first: int | Value, end: int | Value) -> Iterator[Value]:
    """What is written in this block runs for each index in range(first, end)."""
    before = builder.block
    test, body, after = (builder.append_basic_block(name) for name in ("test", "body", "after"))
    builder.branch(test)

    builder.position_at_end(test)
    counter = builder.phi(INDEX)
    counter.add_incoming(index(first), before)
    builder.cbranch(builder.icmp_signed("<", counter, index(end)), body, after)

    builder.position_at_end(body)
    yield counter
    counter.add_incoming(builder.add(counter, index(1), flags=["nsw"]), builder.block)
    builder.branch(test)

    builder.position_at_end(after)

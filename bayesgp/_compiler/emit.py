"""Write a program as LLVM instructions inside a numba function.

From Python source, numba would spend milliseconds on the types of each step, and a kernel has thousands.
"""

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numba
import numpy as np
import pytensor.scalar as ps
from llvmlite import ir
from numba.extending import intrinsic

from bayesgp._compiler import _compat, instructions, vector_math
from bayesgp._compiler.backend import jit_helper, scalar_for_numba
from bayesgp._compiler.instructions import DOUBLE, Value, index, to_double, unpack
from bayesgp._compiler.program import Program

_UNARY = ir.FunctionType(DOUBLE, [DOUBLE])
_MOST_REGROUPED = 12
_ARITHMETIC = {ps.Add: "fadd", ps.Sub: "fsub", ps.TrueDiv: "fdiv"}
_COMPARISONS = {ps.LT: "<", ps.LE: "<=", ps.GT: ">", ps.GE: ">=", ps.EQ: "=="}
_BUILT_IN = {ps.Sqrt: "llvm.sqrt", ps.Abs: "llvm.fabs", ps.Exp: "llvm.exp", ps.Log: "llvm.log"}
_VECTORISED = {
    ps.Exp: vector_math.exp,
    ps.Expm1: vector_math.expm1,
    ps.Log: vector_math.log,
    ps.Log1p: vector_math.log1p,
    ps.Pow: vector_math.power,
    ps.Sigmoid: vector_math.sigmoid,
    ps.Sin: vector_math.sin,
    ps.Cos: vector_math.cos,
}


def operations(program: Program) -> int:
    """Roughly how many instructions a vectorised loop over it has. Functions such as exp are written out."""
    return sum(25 if type(head) in _VECTORISED else 1 for head, *_ in program.steps)


@jit_helper
def _empty(shape: tuple[int, ...]) -> np.ndarray:
    return np.empty(shape)


class Array:
    """An array in the function being written. Its entries are read as floats."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Value) -> None:
        self._builder, self.kind, self.value = builder, kind, value
        self.data, shape, strides = _compat.array_fields(context, builder, kind, value)
        self.shape, self.strides = unpack(builder, shape), unpack(builder, strides)

    def pointer(self, *place: int | Value) -> Value:
        """To the entry at this place, which is not checked."""
        builder, offset = self._builder, index(0)
        if self.kind.layout == "C":  # Without strides, LLVM sees that the entries of a row are adjacent.
            for k, length in zip(place, self.shape, strict=True):
                offset = builder.add(builder.mul(offset, length), index(k))
            return builder.gep(self.data, [offset])
        for k, stride in zip(place, self.strides, strict=True):
            offset = builder.add(offset, builder.mul(index(k), stride))
        return instructions.bytes_on(builder, self.data, offset)

    def read(self, *place: int | Value) -> Value:
        return to_double(self._builder, self._builder.load(self.pointer(*place)), self.kind.dtype)


class Writer:
    """Writes a program's steps, each as soon as its inputs can be read. In `vectorised` loops it calls no library."""

    def __init__(self, context: Any, builder: Any, program: Program, vectorised: bool) -> None:
        self._context, self.builder, self._program = context, builder, program
        self._functions = _VECTORISED if vectorised else {}
        self._values: dict[int, Value] = {}
        self._factors: dict[Value, int] = {}  # How many a product has that LLVM may regroup.

    def steps(self, **reads: Callable[[Any], Value]) -> None:
        """Write here all the steps that these kinds of input now make possible.

        `steps(theta=read)` takes each input ("theta", k) from `read(k)`.
        """
        reads["constant"] = DOUBLE
        for k, (head, *rest) in enumerate(self._program.steps):
            if k in self._values:
                continue
            if isinstance(head, str):
                if head in reads:
                    self._values[k] = reads[head](rest[0])
            elif all(argument in self._values for argument in rest):
                values = [self._values[argument] for argument in rest]
                if isinstance(head, ps.Mul):
                    self._values[k] = functools.reduce(self._multiply, values)
                else:
                    self._values[k] = self._apply(head, values)

    @property
    def results(self) -> list[Value]:
        return [self._values[k] for k in self._program.results]

    def loop(self, first: int | Value, end: int | Value) -> AbstractContextManager[Value]:
        return instructions.loop(self.builder, first, end)

    def zero(self) -> Value:
        """A pointer to a running total, which starts here."""
        return instructions.variable(self.builder, DOUBLE(0.0))

    def add(self, pointer: Value, value: Value) -> None:
        self.builder.store(self.builder.fadd(self.builder.load(pointer), value), pointer)

    def empty(self, shape: Sequence[int]) -> Array:
        kind = numba.typeof(tuple(shape))
        lengths = self.make_tuple(kind, [index(length) for length in shape])
        array, array_kind = _compat.call(self._context, self.builder, _empty, [kind], [lengths])
        return Array(self._context, self.builder, array_kind, array)

    def make_tuple(self, kind: Any, values: Sequence[Value]) -> Value:
        return _compat.make_tuple(self._context, self.builder, kind, values)

    def _multiply(self, a: Value, b: Value) -> Value:
        """LLVM may regroup only a few factors at a time. In a long product of Matérn kernels it would multiply
        all the polynomials first and all the exponentials next, and reach inf × 0."""
        factors = self._factors.get(a, 1) + self._factors.get(b, 1)
        if factors > _MOST_REGROUPED:
            return self.builder.fmul(a, b, flags=["contract"])  # numba adds no flags to those given.
        product = self.builder.fmul(a, b)
        self._factors[product] = factors
        return product

    def _apply(self, op: Any, values: list[Value]) -> Value:
        builder, kind = self.builder, type(op)
        if kind in _ARITHMETIC:
            return functools.reduce(getattr(builder, _ARITHMETIC[kind]), values)
        if kind in _COMPARISONS:
            return builder.uitofp(builder.fcmp_ordered(_COMPARISONS[kind], *values), DOUBLE)
        if kind is ps.Switch:
            return builder.select(builder.fcmp_unordered("!=", values[0], DOUBLE(0.0)), *values[1:])
        if kind is ps.Neg:
            return builder.fneg(*values)
        if kind is ps.Sqr:
            return builder.fmul(*values, *values)
        if kind is ps.Reciprocal:
            return builder.fdiv(DOUBLE(1.0), *values)
        if kind in _BUILT_IN and kind not in self._functions:
            return builder.call(builder.module.declare_intrinsic(_BUILT_IN[kind], [DOUBLE], _UNARY), values)
        function = self._functions.get(kind) or scalar_for_numba(op, len(values))
        result, result_kind = _compat.call(
            self._context, builder, function, [numba.float64] * len(values), values
        )
        return to_double(builder, result, result_kind)


def written(
    write: Callable[..., Any], program: Program, vectorised: bool = True, returns: Any = numba.none
) -> Any:
    """An intrinsic on a tuple of arguments, whose code is what `write(writer, *arguments)` writes."""

    @intrinsic
    def call(_: Any, arguments: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> Value:
            given = []
            for kind, value in zip(arguments, unpack(builder, values[0]), strict=True):
                is_array = isinstance(kind, numba.types.Array)
                given.append(Array(context, builder, kind, value) if is_array else value)
            return write(Writer(context, builder, program, vectorised), *given)

        return returns(arguments), emit

    return call

"""Write a program as LLVM instructions inside a numba function.

From Python source, numba would spend milliseconds on the types of each step, and a kernel has thousands.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numba
import pytensor.scalar as ps
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import _empty_nd_impl

from bayesgp._compiler import vector_math
from bayesgp._compiler.backend import scalar_for_numba
from bayesgp._compiler.native import array_type
from bayesgp._compiler.program import Program

type Value = Any  # An LLVM value.

DOUBLE = ir.DoubleType()
_MOST_REGROUPED = 12
_ARITHMETIC = {ps.Add: "fadd", ps.Sub: "fsub", ps.TrueDiv: "fdiv"}
_COMPARISONS = {ps.LT: "<", ps.LE: "<=", ps.GT: ">", ps.GE: ">=", ps.EQ: "=="}
_BUILT_IN = {ps.Sqrt: "llvm.sqrt", ps.Abs: "llvm.fabs", ps.Exp: "llvm.exp", ps.Log: "llvm.log"}
_VECTORISED = {
    ps.Exp: vector_math.exp,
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


def index(value: int | Value) -> Value:
    return cgutils.intp_t(value) if isinstance(value, int) else value


class Array:
    """An array in the function being written. Its entries are read as floats."""

    def __init__(self, writer: "Writer", kind: Any, value: Value) -> None:
        self._context, self._builder, self._kind, self.value = writer.context, writer.builder, kind, value
        self._parts = writer.context.make_array(kind)(writer.context, writer.builder, value)
        self.shape = cgutils.unpack_tuple(writer.builder, self._parts.shape)

    def pointer(self, *place: int | Value) -> Value:
        indices = [*map(index, place)]
        return cgutils.get_item_pointer(self._context, self._builder, self._kind, self._parts, indices)

    def read(self, *place: int | Value) -> Value:
        entry = self._context.unpack_value(self._builder, self._kind.dtype, self.pointer(*place))
        return self._context.cast(self._builder, entry, self._kind.dtype, numba.float64)


class Writer:
    """Writes a program's steps, each as soon as its inputs can be read. In `vectorised` loops it calls no library."""

    def __init__(self, context: Any, builder: Any, program: Program, vectorised: bool) -> None:
        self.context, self.builder, self._program = context, builder, program
        self._functions = _VECTORISED if vectorised else {}
        self._values: dict[int, Value] = {}
        self._factors: dict[Value, int] = {}  # How many a product has that LLVM may regroup.

    def steps(self, **reads: Callable[[Any], Value]) -> None:
        """Write here all the steps that these kinds of input now make possible."""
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

    @contextmanager
    def loop(self, first: int | Value, end: int | Value) -> Iterator[Value]:
        with cgutils.for_range(self.builder, index(end), start=index(first)) as counter:
            yield counter.index

    def zero(self) -> Value:
        """A pointer to a running total, which starts here."""
        return cgutils.alloca_once_value(self.builder, DOUBLE(0.0))

    def add(self, pointer: Value, value: Value) -> None:
        self.builder.store(self.builder.fadd(self.builder.load(pointer), value), pointer)

    def empty(self, shape: Sequence[int]) -> Array:
        kind = array_type(len(shape))
        return Array(
            self, kind, _empty_nd_impl(self.context, self.builder, kind, [*map(index, shape)])._getvalue()
        )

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
        function = numba.typeof(self._functions.get(kind) or scalar_for_numba(op, len(values)))
        signature = self.context.typing_context.resolve_function_type(
            function, (numba.float64,) * len(values), {}
        )
        result = self.context.get_function(function, signature)(builder, values)
        return self.context.cast(builder, result, signature.return_type, numba.float64)


_UNARY = ir.FunctionType(DOUBLE, [DOUBLE])


def written(
    write: Callable[..., Any], program: Program, vectorised: bool = True, returns: Any = numba.none
) -> Any:
    """An intrinsic on a tuple of arguments, whose code is what `write(writer, *arguments)` writes."""

    @intrinsic
    def call(_: Any, arguments: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> Value:
            writer, given = (
                Writer(context, builder, program, vectorised),
                cgutils.unpack_tuple(builder, values[0]),
            )
            wrapped = [
                Array(writer, kind, value) if isinstance(kind, numba.types.Array) else value
                for kind, value in zip(arguments, given, strict=True)
            ]
            return write(writer, *wrapped) or context.get_dummy_value()

        return returns(arguments), emit

    return call

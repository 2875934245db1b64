"""What it takes from numba's insides to compile each function once, and to get the same bits from the cache."""

import uuid
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import binding
from numba.core import cgutils
from numba.core.compiler import Compiler
from numba.extending import intrinsic, overload


class SelfContained(Compiler):
    """Makes a function run its own copies of its callees.

    LLVM optimises those copies again, which reorders sums. Left shared, the first copy that a process
    loaded would run, so a seed would give other draws once the function came from the disk cache.
    """

    def compile_extra(self, function: Callable) -> Any:
        self.state.library = library = self.state.targetctx.codegen().create_library(function.__name__)
        library.enable_object_caching()
        optimize, suffix = library._optimize_final_module, uuid.uuid4().hex

        def rename_and_optimize() -> None:
            # Private linkage would not do: the JIT loader resolves even private symbols by name.
            for callee in library._final_module.functions:
                if callee.linkage == binding.Linkage.linkonce_odr and callee.name.startswith("_ZN"):
                    callee.name = f"{callee.name}.{suffix}"
            optimize()

        library._optimize_final_module = rename_and_optimize
        return super().compile_extra(function)


def array_type(ndim: int, dtype: str = "float64") -> Any:
    return numba.types.Array(numba.from_dtype(np.dtype(dtype)), ndim, "C")


def _form(kind: Any) -> Any:
    return (kind.dtype, kind.ndim) if isinstance(kind, numba.types.Array) else numba.types.unliteral(kind)


def _in_c_order(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array)


def by_name(function: Any, kinds: Sequence[Any], symbol: str) -> Callable:
    """Compile a function of these types now, and give one for numba to compile, which calls it by name.

    numba would copy the function into each caller, and into each caller's caller, and optimise it there
    again. A call by name needs no copy, and survives in the disk cache. Arrays in another layout are
    copied into C order.
    """
    parameters = function.get_call_template(tuple(kinds), {})[2]  # The last may gather several arguments.
    compiled = function.overloads[parameters]
    returns = compiled.signature.return_type
    binding.add_symbol(symbol, compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))

    @intrinsic
    def call(_: Any, arguments: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, given: Any) -> Any:
            values, copies = cgutils.unpack_tuple(builder, given[0]), []
            for k, kind in enumerate(arguments):
                if getattr(kind, "ndim", 0) and kind.layout != "C":
                    ordered = kind.copy(layout="C")
                    values[k] = context.compile_internal(builder, _in_c_order, ordered(kind), [values[k]])
                    copies.append((ordered, values[k]))
            if parameters and isinstance(gathered := parameters[-1], numba.types.BaseTuple):
                first = len(parameters) - 1
                values[first:] = [context.make_tuple(builder, gathered, values[first:])]
            form = context.call_conv.get_function_type(returns, parameters)
            target = cgutils.get_or_insert_function(builder.module, form, symbol)
            status, result = context.call_conv.call_function(builder, target, returns, parameters, values)
            for copy in copies:
                context.nrt.decref(builder, *copy)
            with cgutils.if_unlikely(builder, status.is_error):
                context.call_conv.return_status_propagate(builder, status)
            return result

        return (returns(arguments), emit) if [*map(_form, arguments)] == [*map(_form, kinds)] else None

    def linked(*arguments: Any) -> Any:
        return call(arguments)

    return linked


def in_both(python: Callable, compiled: Callable) -> Callable:
    """One function, which is `python` when Python calls it, and `compiled` when numba code does."""

    def either(*arguments: Any) -> Any:
        return python(*arguments)

    overload(either, strict=False)(lambda *arguments: compiled)
    return either

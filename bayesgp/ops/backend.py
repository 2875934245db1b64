"""The bridge to numba and JAX, and the only module that touches PyTensor's private helpers."""

import hashlib
import pickle
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import numba
import numpy as np
import pytensor
import pytensor.tensor as pt
from llvmlite.binding import Linkage
from numba.core.caching import FunctionCache
from numba.core.compiler import Compiler
from pytensor.compile.mode import Mode
from pytensor.graph import Apply, Variable
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.link.jax.ops import JAXOp
from pytensor.link.numba.cache import CACHED_SRC_FUNCTIONS, NUMBA_CACHE_PATH, compile_numba_function_src
from pytensor.link.numba.dispatch.basic import (
    numba_funcify,
    numba_funcify_and_cache_key,
    numba_njit,
    register_funcify_default_op_cache_key,
)
from pytensor.link.numba.linker import NumbaLinker

# Reordering lets sums vectorise. Infinities and NaNs keep their meaning.
FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}
_DAMAGE = (EOFError, pickle.UnpicklingError, UnicodeDecodeError)  # From a damaged cache file.


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


# All compiled code lives in this folder, so keying the disk cache on it rules out stale code.
SOURCE_HASH = digest(
    pytensor.__version__, *(p.read_bytes() for p in sorted(Path(__file__).parent.rglob("*.py")))
)


class _ForgivingCache(FunctionCache):
    """The disk cache only saves time, so a damaged or read-only one means compiling, not failing."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except (OSError, *_DAMAGE):
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError, *_DAMAGE):
            super().save_overload(signature, result)


class _SelfContained(Compiler):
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
                from_numba = callee.linkage == Linkage.linkonce_odr and callee.name.startswith("_ZN")
                if from_numba and function.__name__ not in callee.name:
                    callee.name = f"{callee.name}.{suffix}"
            optimize()

        library._optimize_final_module = rename_and_optimize
        return super().compile_extra(function)


def _cached(dispatcher: Any) -> Any:
    if pytensor.config.numba__cache and dispatcher.py_func in CACHED_SRC_FUNCTIONS:
        dispatcher._cache = _ForgivingCache(dispatcher.py_func)
    return dispatcher


def jit(**options: Any) -> Callable[[Callable], Any]:
    """`numba.njit` without the GIL, cached on disk beside PyTensor's own compiled code."""

    def decorate(function: Callable) -> Any:
        CACHED_SRC_FUNCTIONS.setdefault(function, digest(SOURCE_HASH, function.__module__))
        settings = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "fastmath": False}
        return _cached(numba.njit(pipeline_class=_SelfContained, **(settings | options))(function))

    return decorate


def jit_source(source: str, name: str, namespace: dict[str, Any], key: str) -> Any:
    """Compile the generated function `name`. `key` must identify the source and the namespace."""
    namespace = namespace | {"__name__": __name__}  # Loading from the cache imports the function's module.
    function = compile_numba_function_src(source, name, namespace, cache_key=digest(SOURCE_HASH, key))
    return jit(fastmath=FAST_MATH)(function)


def scalar_for_numba(op: Any, arity: int) -> Callable:
    """PyTensor's own numba version of a scalar Op on floats."""
    return numba_funcify(op, node=op.make_node(*(pytensor.scalar.float64() for _ in range(arity))))


def scalar_for_jax(op: Any, arity: int) -> Callable:
    """PyTensor's own JAX version of a scalar Op, broadcasting over arrays."""
    from pytensor.link.jax.dispatch import jax_funcify

    elemwise = pt.elemwise.Elemwise(op)
    return jax_funcify(op, node=elemwise.make_node(*(pt.dvector() for _ in range(arity))))


class CompiledOp(JAXOp):
    """An Op on float64 arrays, given by one routine that runs both in Python and under numba.

    The routine is a thin driver around `jit` functions. The disk cache knows an Op by its class and
    the `repr` of its `__props__`. The base class is JAXOp only because the JAX back end then finds
    `perform_jax` by itself, so JAX is not imported until it is used.
    """

    __props__: tuple[str, ...] = ()
    output_ndims: ClassVar[tuple[int, ...]]

    def __init__(self, *props: Any) -> None:
        self.__dict__.update(zip(self.__props__, props, strict=True))

    def __repr__(self) -> str:
        return type(self).__name__

    def __str__(self) -> str:
        return type(self).__name__

    def routine(self) -> Callable:
        """A function of the input arrays that returns an array, or a tuple of several."""
        raise NotImplementedError

    def make_node(self, *inputs: Any) -> Apply:
        outputs = [pt.tensor(dtype="float64", shape=(None,) * ndim) for ndim in self.output_ndims]
        return Apply(self, [pt.as_tensor(value) for value in inputs], outputs)

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: list[list]) -> None:
        results = self.routine()(*inputs)
        for cell, result in zip(outputs, results if len(outputs) > 1 else [results], strict=True):
            cell[0] = result

    def perform_jax(self, *inputs: Any) -> Any:
        raise NotImplementedError(f"{self} does not run under JAX; use solver=bg.Dense().")

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[value.dtype == "float64"] * len(node.outputs) for value in node.inputs]

    def pullback(self, inputs: Sequence[Variable], outputs: Sequence[Variable], cotangents: Any) -> Any:
        raise NotImplementedError(f"{self} has no gradient: bayesgp gives first derivatives only.")


@register_funcify_default_op_cache_key(CompiledOp)
def _funcify(op: CompiledOp, node: Apply, **_: Any) -> tuple[Callable, int]:
    return numba_njit(op.routine(), error_model="numpy"), int(SOURCE_HASH, 16)


class _ThreadedLinker(NumbaLinker):
    """Releases the GIL, and does without a wrapper that would have LLVM optimise everything once more."""

    def fgraph_convert(self, fgraph: Any, **options: Any) -> tuple[Any, str | None]:
        return numba_funcify_and_cache_key(fgraph, **options)

    def jit_compile(self, fn_and_cache: tuple[Any, str | None]) -> Callable:
        function, key = fn_and_cache[0].py_func, fn_and_cache[1]
        if key is not None:
            CACHED_SRC_FUNCTIONS[function] = digest(
                SOURCE_HASH, key, "nogil", pytensor.config.numba__fastmath
            )
            # The cache file is named after the source file, whose own name changes from run to run.
            function.__code__ = function.__code__.replace(co_filename="<string>")
            function.__module__ = function.__globals__["__name__"] = __name__
        return _cached(
            numba_njit(
                function,
                final_function=True,
                no_cfunc_wrapper=True,
                nogil=True,
                pipeline_class=_SelfContained,
            )
        )


@cache
def _threaded_mode() -> Mode:
    return Mode(_ThreadedLinker(), RewriteDatabaseQuery(include=["fast_run", "numba"]))


def compile_threadsafe(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Callable:
    """Compile a graph without shared variables into a function that threads can run side by side."""
    function = pytensor.function(inputs, outputs, mode=_threaded_mode(), on_unused_input="ignore")
    compiled = function.vm.jit_fn

    def call(*arguments: np.ndarray) -> Any:
        try:
            return compiled(*arguments)
        except _DAMAGE:  # In the cache of one of PyTensor's own Ops, as the first call compiles it.
            for index in NUMBA_CACHE_PATH.glob("*.nbi"):
                index.unlink(missing_ok=True)
            return compiled(*arguments)

    return call

"""The bridge to numba and JAX, and the only module that touches PyTensor's private helpers."""

import hashlib
import types
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import numba
import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile.mode import Mode
from pytensor.graph import Apply, Variable
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.link.jax.ops import JAXOp
from pytensor.link.numba.linker import NumbaLinker

from bayesgp._compiler.cache import use_checked_cache
from bayesgp._compiler.native import SelfContained, array_type, by_name
from bayesgp._utils.interrupts import raise_any_interrupt

try:
    from pytensor.link.numba.cache import CACHED_SRC_FUNCTIONS, NUMBA_CACHE_PATH
    from pytensor.link.numba.dispatch.basic import (
        numba_funcify,
        numba_funcify_and_cache_key,
        numba_njit,
        register_funcify_default_op_cache_key,
    )
except OSError as error:
    raise OSError(
        f"PyTensor cannot make its compilation cache ({error}). Name a folder that can be written, by setting "
        "the environment variable PYTENSOR_FLAGS to base_compiledir=FOLDER."
    ) from error

# Reordering lets sums vectorise. Infinities and NaNs keep their meaning.
FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}
_CACHING = pytensor.config.numba__cache

# PyTensor lists each function that it caches under a key, and `jit` adds ours to the same list.
use_checked_cache(NUMBA_CACHE_PATH, CACHED_SRC_FUNCTIONS)


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


# Compiled code lives all over the package, so only a key on all of its source rules out stale code.
SOURCE_HASH = digest(
    pytensor.__version__, *(p.read_bytes() for p in sorted(Path(__file__).parent.parent.rglob("*.py")))
)


def jit(key: object = None, **options: Any) -> Callable[[Callable], Any]:
    """`numba.njit` without the GIL, cached on disk beside PyTensor's own compiled code.

    For a function that is made at run time, the `repr` of `key` must identify all that it closes over.
    """

    def decorate(function: Callable) -> Any:
        CACHED_SRC_FUNCTIONS[function] = digest(SOURCE_HASH, function.__module__, key)
        settings = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "fastmath": False}
        return numba.njit(cache=_CACHING, pipeline_class=SelfContained, **(settings | options))(function)

    return decorate


def with_globals(function: Any, names: dict[str, Any]) -> Callable:
    """A copy of a template, for which these names are constants."""
    return types.FunctionType(function.__code__, function.__globals__ | names)


@cache
def scalar_for_numba(op: Any, arity: int) -> Callable:
    """PyTensor's own numba version of a scalar Op on floats."""
    return numba_funcify(op, node=op.make_node(*(pytensor.scalar.float64() for _ in range(arity))))


@cache
def scalar_for_jax(op: Any, arity: int) -> Callable:
    """PyTensor's own JAX version of a scalar Op, broadcasting over arrays."""
    from pytensor.link.jax.dispatch import jax_funcify

    elemwise = pt.elemwise.Elemwise(op)
    return jax_funcify(op, node=elemwise.make_node(*(pt.dvector() for _ in range(arity))))


def plain(value: Any) -> np.ndarray:
    """In the one memory layout that compiled functions get: numba compiles again for each other."""
    return np.require(value, requirements=["C", "W"])


class CompiledOp(JAXOp):
    """An Op on float64 arrays, given by one routine that runs both in Python and under numba.

    The routine is a thin driver around `jit` functions. It gets C-ordered arrays, returns none of them, and
    changes none but a workspace that another routine made for it. The disk cache knows an Op by its class
    and the `repr` of its `__props__`. The base class is JAXOp only because the JAX back end then finds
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

    def output_shapes(self, inputs: Sequence[Variable]) -> Sequence[tuple]:
        return [(None,) * ndim for ndim in self.output_ndims]

    def make_node(self, *inputs: Any) -> Apply:
        tensors = [pt.as_tensor(value) for value in inputs]
        return Apply(
            self, tensors, [pt.tensor(dtype="float64", shape=s) for s in self.output_shapes(tensors)]
        )

    def evaluate(self, *inputs: np.ndarray) -> Any:
        """The routine's results, with its driver run in Python."""
        return self.routine()(*map(plain, inputs))

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: list[list]) -> None:
        results = self.evaluate(*inputs)
        for cell, result in zip(outputs, results if len(outputs) > 1 else [results], strict=True):
            cell[0] = result

    def perform_jax(self, *inputs: Any) -> Any:
        raise NotImplementedError(f"{self} does not run under JAX; use solver=bg.Dense().")

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[value.dtype == "float64"] * len(node.outputs) for value in node.inputs]

    def pullback(self, inputs: Sequence[Variable], outputs: Sequence[Variable], cotangents: Any) -> Any:
        raise NotImplementedError(f"{self} has no gradient: bayesgp gives first derivatives only.")


class Pullback(CompiledOp):
    """(cotangent, ...) -> the gradients for the inputs at the places `of`.

    A zero cotangent skips the work, so one compiled function also serves for values alone.
    """

    of: slice

    def output_shapes(self, inputs: Sequence[Variable]) -> Sequence[tuple]:
        return [value.type.shape for value in inputs[self.of]]


@cache
def _stub(op: CompiledOp, kinds: tuple) -> Callable:
    key = digest(SOURCE_HASH, type(op).__qualname__, op._props(), kinds)
    return numba_njit(by_name(jit(key, no_cpython_wrapper=True)(op.routine()), kinds, f"bayesgp_{key}"))


@register_funcify_default_op_cache_key(CompiledOp)
def _funcify(op: CompiledOp, node: Apply, **_: Any) -> tuple[Callable, int]:
    kinds = tuple(array_type(value.ndim, value.dtype) for value in node.inputs)
    return _stub(op, kinds), int(SOURCE_HASH, 16)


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
        return numba_njit(
            function,
            cache=_CACHING and key is not None,
            final_function=True,
            no_cfunc_wrapper=True,
            nogil=True,
            pipeline_class=SelfContained,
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
        except SystemError as error:
            raise_any_interrupt(error)
            raise

    return call

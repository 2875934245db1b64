"""The bridge to numba and JAX: `jit` for functions, and `CompiledOp` for the PyTensor Ops that call them."""

import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

import numba
import numpy as np
import pytensor
import pytensor.tensor as pt
from numba.extending import typeof_impl
from pytensor.graph import Apply, Variable

from bayesgp._compiler import _compat
from bayesgp._compiler.cache import SOURCE_HASH, digest
from bayesgp._utils.interrupts import raise_any_interrupt

# Reordering lets sums vectorise. Infinities and NaNs keep their meaning.
FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}
_SHARED_OPTIONS = {"error_model": "numpy", "forceinline": True}


def _require_jit(*_: Any) -> None:
    if numba.config.DISABLE_JIT:
        raise ValueError(
            "bayesgp cannot run while numba's compiler is off, since its loops are written as LLVM instructions. "
            "Unset the environment variable NUMBA_DISABLE_JIT."
        )


@dataclass(frozen=True, eq=False)
class Compiled:
    """A function in two forms. Each compiles only if it is used, and only the first needs machine code of its own."""

    from_python: Any
    from_numba: Any

    def __call__(self, *arguments: Any) -> Any:
        return self.from_python(*arguments)


@typeof_impl.register(Compiled)
def _type_in_numba(function: Compiled, _: Any) -> Any:
    return _compat.type_of_callee(function.from_numba)


def _renamed(function: Any, suffix: str) -> Callable:
    """numba's linker knows a function by its name and a count, which another process may give to another closure."""
    copy = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__qualname__ = f"{function.__qualname__}_{suffix}"
    return copy


def jit(key: object = None, **options: Any) -> Callable[[Callable], Any]:
    """`numba.njit` without the GIL, cached on disk beside PyTensor's own compiled code.

    For a function that is made at run time, the `repr` of `key` must identify all that it closes over.

    Compiled callers always inline it. Otherwise each would hold a copy, which LLVM optimises again, with its sums in
    another order, and the first copy that a process loads would serve them all. A seed would then give other
    draws once the code came from the disk cache. So `forceinline=False` is safe only where neither the function
    nor any that it calls has `fastmath`.
    """
    defaults = {"nogil": True, "fastmath": False, **_SHARED_OPTIONS, **_compat.NO_C_WRAPPER}

    def decorate(function: Callable) -> Any:
        if numba.config.DISABLE_JIT:
            return _require_jit  # Importing the package still works, and the first call says what is wrong.
        identity = digest(SOURCE_HASH, function.__module__, key)
        function = _renamed(function, identity)
        from_python = numba.njit(function, pipeline_class=_compat.OptimizeOnce, **(defaults | options))
        from_numba = numba.njit(function, **(defaults | options | _compat.NO_WRAPPERS))
        _compat.cache_on_disk(from_python, identity)
        _compat.cache_on_disk(from_numba, digest(identity, "linked"))
        return Compiled(from_python, from_numba)

    return decorate


def jit_helper(function: Callable, **options: Any) -> Any:
    """`numba.njit` for a function that only compiled code calls. It is cached as a part of its callers."""
    return numba.njit(function, **_SHARED_OPTIONS, **_compat.NO_WRAPPERS, **options)


def array_type(ndim: int, dtype: str = "float64") -> Any:
    return numba.types.Array(numba.from_dtype(np.dtype(dtype)), ndim, "C")


def _link(function: Any, kinds: Sequence[Any], key: str) -> Callable:
    _require_jit()
    return _compat.by_name(function.from_python, kinds, f"bayesgp_{key}")


def compile_once(function: Any, kinds: Sequence[Any], key: str) -> Callable:
    """Compile a `jit` function for these types now. Compiled callers link to the result, and do not copy it."""
    linked = _link(function, kinds, key)
    return Compiled(function.from_python, linked)


def with_globals(function: Any, names: dict[str, Any]) -> Callable:
    """A copy of a template, for which these names are constants."""
    return types.FunctionType(function.__code__, function.__globals__ | names)


@cache
def scalar_for_numba(op: Any, arity: int) -> Callable:
    """PyTensor's own numba version of a scalar Op on floats."""
    return _compat.numba_funcify(op, node=op.make_node(*(pytensor.scalar.float64() for _ in range(arity))))


@cache
def scalar_for_jax(op: Any, arity: int) -> Callable:
    """PyTensor's own JAX version of a scalar Op, broadcasting over arrays."""
    from pytensor.link.jax.dispatch import jax_funcify

    elemwise = pt.elemwise.Elemwise(op)
    return jax_funcify(op, node=elemwise.make_node(*(pt.dvector() for _ in range(arity))))


def plain(value: Any) -> np.ndarray:
    """In the one memory layout that compiled functions get: numba compiles again for each other."""
    return np.require(value, requirements=["C", "W"])


class CompiledOp(_compat.OpWithJAX):
    """An Op on float64 arrays, given by one routine that runs both in Python and under numba.

    The routine is a thin driver around `jit` functions. It gets C-ordered arrays, returns none of them, and
    changes none but a workspace that another routine made for it. The disk cache knows an Op by its class
    and the `repr` of its `__props__`. Under JAX, `perform_jax` runs in its place.
    """

    __props__: tuple[str, ...] = ()
    output_ndims: ClassVar[tuple[int, ...]]

    def __init__(self, *props: Any) -> None:
        super().__init__()
        for name, value in zip(self.__props__, props, strict=True):
            setattr(self, name, value)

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
        outputs = [pt.tensor(dtype="float64", shape=shape) for shape in self.output_shapes(tensors)]
        return Apply(self, tensors, outputs)

    def evaluate(self, *inputs: np.ndarray) -> Any:
        """The routine's results, with its driver run in Python."""
        return self.routine()(*map(plain, inputs))

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: list[list]) -> None:
        results = self.evaluate(*inputs)
        if len(outputs) == 1:
            results = [results]
        for cell, result in zip(outputs, results, strict=True):
            cell[0] = result

    def perform_jax(self, *inputs: Any) -> Any:
        raise NotImplementedError(f"{self} does not run under JAX.")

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
def _compiled_routine(op: CompiledOp, kinds: tuple) -> Callable:
    props = [getattr(op, name) for name in op.__props__]
    key = digest(SOURCE_HASH, type(op).__module__, type(op).__qualname__, props, kinds)
    routine = jit(key, **_compat.NO_WRAPPERS)(op.routine())
    return _link(routine, kinds, key)


@_compat.register_funcify_default_op_cache_key(CompiledOp)
def _funcify(op: CompiledOp, node: Apply, **_: Any) -> tuple[Callable, int]:
    """What PyTensor's numba back end calls for the Op, and a version for PyTensor's key of it."""
    kinds = tuple(array_type(value.ndim, value.dtype) for value in node.inputs)
    return _compiled_routine(op, kinds), int(SOURCE_HASH, 16)


def compile_threadsafe(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Callable:
    """Compile a graph without shared variables into a function that threads can run side by side."""
    _require_jit()
    compiled = _compat.compile_without_gil(inputs, outputs)

    def call(*arguments: np.ndarray) -> Any:
        try:
            return compiled(*arguments)
        except SystemError as error:
            raise_any_interrupt(error)
            raise

    return call

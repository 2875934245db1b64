"""Every use of numba's and PyTensor's insides. The rest of the package keeps to their documented interfaces.

docs/internals/compiler.md says what each hook buys. Each has a test in tests/_compiler/test_compat.py, which fails if
the library stops honouring it, and pyproject.toml admits only the minor versions that pass.
"""

import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numba
import numpy as np
import pytensor
from llvmlite import binding
from numba.core import caching, codegen, dispatcher, registry, serialize
from numba.core.compiler import Compiler, CompileResult
from numba.extending import intrinsic
from pytensor.compile.mode import Mode
from pytensor.graph import Variable
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.link.jax.ops import JAXOp
from pytensor.link.numba.linker import NumbaLinker

from bayesgp._compiler import cache
from bayesgp._compiler.instructions import Value, declare, unpack

try:
    from pytensor.link.numba.cache import CACHED_SRC_FUNCTIONS
    from pytensor.link.numba.dispatch.basic import (
        numba_funcify,  # noqa: F401
        numba_funcify_and_cache_key,
        numba_njit,
        register_funcify_default_op_cache_key,  # noqa: F401
    )
except OSError as error:
    raise OSError(
        f"PyTensor cannot make its compilation cache ({error}). Name a folder that can be written, by setting "
        "the environment variable PYTENSOR_FLAGS to base_compiledir=FOLDER."
    ) from error


# Options of `numba.njit` that numba does not document.

NO_C_WRAPPER = {"no_cfunc_wrapper": True}  # Nothing here is called through a C function pointer.
NO_WRAPPERS = NO_C_WRAPPER | {"no_cpython_wrapper": True}  # For a function that Python never calls.


# What an intrinsic asks of the `context` that numba hands it.


def array_fields(context: Any, builder: Any, kind: Any, array: Value) -> tuple[Value, Value, Value]:
    """An array's pointer to its first entry, its shape, and its strides in bytes."""
    fields = context.make_array(kind)(context, builder, array)
    return fields.data, fields.shape, fields.strides


def make_tuple(context: Any, builder: Any, kind: Any, values: Sequence[Value]) -> Value:
    return context.make_tuple(builder, kind, values)


def type_of_callee(function: Any) -> Any:
    """As `numba.typeof`, which does not know intrinsics."""
    return registry.cpu_target.typing_context.resolve_value_type(function)


def call(
    context: Any, builder: Any, function: Callable, kinds: Sequence[Any], values: Sequence[Value]
) -> tuple[Value, Any]:
    """Write a call to a `numba.njit` function. Returns the result and its numba type."""
    function_type = type_of_callee(function)
    signature = context.typing_context.resolve_function_type(function_type, tuple(kinds), {})
    return context.get_function(function_type, signature)(builder, values), signature.return_type


# The disk cache. numba has no public way to choose how a function is cached.


class _CheckedCache(caching.NullCache):
    """The files of one function: one for each signature and processor. numba calls its two public methods."""

    def __init__(self, function: Callable, key: str) -> None:
        self._name = function.__name__
        self._identity = (key, function.__qualname__, function.__code__.co_code)

    def _path(self, signature: Any, codegen: Any) -> Path:
        # The `repr` of a numba type would not do: it is the same for a tuple and for gathered *arguments.
        kinds = [kind.name for kind in signature]
        return cache.path_for(self._name, self._identity, kinds, codegen.magic_tuple())

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()  # Sets up numba's runtime, which the loaded code calls.
        content = cache.read(self._path(signature, context.codegen()))
        if content is None:
            return None
        return CompileResult._rebuild(context, *pickle.loads(content))

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals or not all(block.can_cache for block in result.lifted):
            return  # The code holds addresses that mean nothing in another process.
        cache.write(self._path(signature, result.codegen), serialize.dumps(result._reduce()))


def cache_on_disk(compiled: Any, key: str) -> None:
    """Cache a `numba.njit` function in checked files. `key` must identify all that the function closes over."""
    if pytensor.config.numba__cache:
        compiled._cache = _CheckedCache(compiled.py_func, key)


def _checked_for_pytensor(variant: str) -> Callable:
    """A stand-in for numba's `FunctionCache`. Functions that are not PyTensor's keep numba's own cache."""

    def cache_for(function: Callable) -> Any:
        if function in CACHED_SRC_FUNCTIONS:  # PyTensor lists there the key of each function that it writes.
            return _CheckedCache(function, CACHED_SRC_FUNCTIONS[function] + variant)
        return caching.FunctionCache(function)

    return cache_for


_switching_cache = threading.RLock()


def check_pytensors_cache() -> None:
    """From now on, what PyTensor compiles in this process goes to checked files too."""
    with _switching_cache:
        dispatcher.FunctionCache = _checked_for_pytensor("")  # type: ignore[attr-defined]


@contextmanager
def _checking_pytensors_cache() -> Iterator[None]:
    """The same for one of our graphs alone. Its Ops are compiled for inlining, so they have files of their own."""
    with _switching_cache:
        before = dispatcher.FunctionCache  # type: ignore[attr-defined]
        dispatcher.FunctionCache = _checked_for_pytensor("inlined")  # type: ignore[attr-defined]
        try:
            yield
        finally:
            dispatcher.FunctionCache = before  # type: ignore[attr-defined]


# Optimising once. numba optimises every function and makes machine code of it, and then again inside each caller.


class _Library(codegen.JITCodeLibrary):
    """The LLVM code of one function. If it can only be linked into callers, they alone optimise it in full."""

    runs = False  # Whether machine code is wanted even without a wrapper.

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:  # numba would set up all the passes for those too.
                passes, builder = self._codegen._function_pass_manager()
                passes.run(function, builder)

    def _optimize_final_module(self) -> None:
        module = self._final_module
        own = [f for f in module.functions if not f.is_declaration and f.linkage == binding.Linkage.external]
        has_wrapper = any(f.name.startswith("_ZN7cpython") or not f.name.startswith("_Z") for f in own)
        if self.runs or has_wrapper:
            super()._optimize_final_module()
            return
        inlining, builder = self._codegen._module_pass_manager(
            opt=0, loop_vectorize=False, slp_vectorize=False, cost="cheap"
        )
        inlining.add_global_dead_code_eliminate_pass()
        inlining.run(module, builder)
        self._finalize_dynamic_globals()
        for function in list(module.functions):
            if not function.is_declaration and function.linkage == binding.Linkage.external:
                function.linkage = "linkonce_odr"
        self._shared_module = module.clone()  # What callers link, and the disk cache keeps.
        emptying = binding.create_new_module_pass_manager()
        emptying.add_global_dead_code_eliminate_pass()
        emptying.run(module, builder)


class OptimizeOnce(Compiler):
    """A `pipeline_class` that makes machine code of its own function, and of none that this calls."""

    def compile_extra(self, function: Callable) -> CompileResult:
        generator = self.state.targetctx.codegen()
        self.state.library = _Library(generator, function.__qualname__)
        self.state.library.runs = True
        self.state.library.enable_object_caching()
        before, generator._library_class = generator._library_class, _Library  # numba holds its lock here.
        try:
            return super().compile_extra(function)
        finally:
            generator._library_class = before


# Linking.


_GATHERED = (numba.types.StarArgTuple, numba.types.StarArgUniTuple)  # The types of *arguments.


def _without_layout(kind: Any) -> Any:
    if isinstance(kind, numba.types.Array):
        return kind.dtype, kind.ndim
    if isinstance(kind, numba.types.BaseTuple):
        return tuple(kind)  # Its arrays are not copied, so their layout has to match.
    return numba.types.unliteral(kind)


def _in_c_order(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array)


def by_name(function: Any, kinds: Sequence[Any], symbol: str) -> Callable:
    """Compile a function of these types now, and give an intrinsic that calls it by name.

    numba would copy the function into each caller, and into each caller's caller, and optimise it there
    again. A call by name needs no copy, and survives in the disk cache. Arrays in another layout are
    copied into C order.
    """
    parameters = function.get_call_template(tuple(kinds), {})[2]  # The last may gather several arguments.
    compiled = function.overloads[parameters]
    returns = compiled.signature.return_type
    binding.add_symbol(symbol, compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))

    @intrinsic
    def call_by_name(_: Any, *arguments: Any) -> Any:
        if list(map(_without_layout, arguments)) != list(map(_without_layout, kinds)):
            return None

        def emit(context: Any, builder: Any, _: Any, given: Any) -> Value:
            values = unpack(builder, given[0])
            copies = []
            for k, kind in enumerate(arguments):
                if isinstance(kind, numba.types.Array) and kind.ndim > 0 and kind.layout != "C":
                    ordered = kind.copy(layout="C")
                    values[k] = context.compile_internal(builder, _in_c_order, ordered(kind), [values[k]])
                    copies.append((ordered, values[k]))
            if parameters and isinstance(parameters[-1], _GATHERED):
                last = len(parameters) - 1
                values[last:] = [make_tuple(context, builder, parameters[last], values[last:])]

            convention = context.call_conv
            target = declare(builder, symbol, convention.get_function_type(returns, parameters))
            status, result = convention.call_function(builder, target, returns, parameters, values)
            for kind, copy in copies:
                context.nrt.decref(builder, kind, copy)
            with builder.if_then(status.is_error, likely=False):
                convention.return_status_propagate(builder, status)
            return result

        return returns(numba.types.StarArgTuple.from_types(arguments)), emit

    return call_by_name


# PyTensor's back ends.


class OpWithJAX(JAXOp):
    """An Op whose method `perform_jax` the JAX back end finds by itself.

    Both `jax_funcify.register` and `JAXOp.__init__` would import JAX in every process, whether it is used or
    not. A subclass must replace JAXOp's other methods too, since they read what its `__init__` sets.
    """

    def __init__(self) -> None:
        pass


class _ThreadedLinker(NumbaLinker):
    """Releases the GIL, and does without a wrapper that would have LLVM optimise everything once more."""

    def fgraph_convert(self, fgraph: Any, **options: Any) -> tuple[Any, str | None]:
        with _checking_pytensors_cache():  # Each Op's function is cached, as well as the whole graph's.
            function, key = numba_funcify_and_cache_key(fgraph, **options)
        # PyTensor wraps each Op's function in order to cache it. A call by name is quicker to write again.
        names = function.py_func.__globals__
        for name, wrapper in names.items():
            if getattr(wrapper, "__name__", None) == "call_by_name" and hasattr(wrapper, "py_func"):
                names[name] = wrapper.py_func.__globals__["jitable_func"]
        return function, key

    def jit_compile(self, converted: tuple[Any, str | None]) -> Callable:
        function, key = converted
        # numba passes `forceinline` on to PyTensor's functions for the Ops. `backend.jit` says why it matters.
        options = {"nogil": True, "forceinline": True, "pipeline_class": OptimizeOnce, **NO_C_WRAPPER}
        compiled = numba_njit(function.py_func, final_function=True, **options)
        if key is not None:  # PyTensor has no key for a graph with an Op that it cannot cache.
            cache_on_disk(compiled, cache.digest(cache.SOURCE_HASH, key, pytensor.config.numba__fastmath))
        return compiled


def compile_without_gil(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Callable:
    """The bare numba function of a graph. PyTensor's own callable keeps its arguments where threads would clash."""
    mode = Mode(_ThreadedLinker(), RewriteDatabaseQuery(include=["fast_run", "numba"]))
    function = pytensor.function(inputs, outputs, mode=mode, on_unused_input="ignore")
    return function.vm.jit_fn

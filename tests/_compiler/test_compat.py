"""Each hook into numba or PyTensor still has its effect. After an upgrade, a failure here names the hook."""

import ast
import inspect
import re
from pathlib import Path

import numba
import numpy as np
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
import pytest
from numba.core import caching, dispatcher, event
from pytensor.link.jax.ops import JAXOp

import bayesgp as bg
from bayesgp._compiler import _compat, cache
from bayesgp._compiler.backend import FAST_MATH, CompiledOp, array_type, compile_once, jit, jit_helper
from bayesgp._compiler.emit import written
from bayesgp._compiler.program import Draft

PACKAGE = Path(bg.__file__).parent


def llvm(function):
    (text,) = function.inspect_llvm().values()
    return text


def copied_callees(function):
    """The compiled Python functions of which this one holds a copy that is not inlined."""
    return re.findall(r'^define linkonce_odr [^@]*@"?(_ZN\w+)', llvm(function), re.MULTILINE)


def test_only_compat_uses_the_insides_and_the_compiler_imports_no_solver():
    private = re.compile(r"numba\.(?!extending$|types$)|pytensor\.link\.(?!jax\.dispatch$)")
    for file in PACKAGE.rglob("*.py"):
        source = file.read_text(encoding="utf-8")
        for node in ast.walk(ast.parse(source)):
            if not isinstance(node, ast.Import | ast.ImportFrom):
                continue
            modules = [node.module] if isinstance(node, ast.ImportFrom) else [a.name for a in node.names]
            for module in modules:
                assert file.name == "_compat.py" or not private.match(module), file
                if file.parent.name == "_compiler":
                    assert not re.match(r"bayesgp(?!\._compiler|\._utils)", module), file
        if file.name != "_compat.py" and ("numba" in source or "_compiler.emit" in source):
            assert not re.search(r"context\.\w|numba\.core|_nrt|no_c\w+_wrapper", source), file


def test_wrappers_are_left_out():
    def wrappers(**options):
        function = numba.njit(lambda: 1, **options)
        function.compile(())
        return set(re.findall(r"^define .*?@\S*?(cfunc|cpython)", llvm(function), re.MULTILINE))

    assert wrappers() == {"cfunc", "cpython"}
    assert wrappers(**_compat.NO_C_WRAPPER) == {"cpython"}
    assert wrappers(**_compat.NO_WRAPPERS) == set()


def test_an_intrinsic_reads_any_array_calls_functions_and_makes_tuples():
    draft = Draft()
    entries = [draft.add("entry", k) for k in range(3)]
    program = draft.finish([draft.apply(ps.tanh, draft.apply(ps.add, *entries))])
    returns = numba.types.Tuple([array_type(0), array_type(2)])

    def write(code, *arrays):
        code.steps(entry=lambda k: arrays[k].read(1, 2))
        scalar, matrix = code.empty(()), code.empty((1, 1))
        code.builder.store(code.results[0], scalar.pointer())
        code.builder.store(code.results[0], matrix.pointer(0, 0))
        return code.make_tuple(returns, [scalar.value, matrix.value])

    body, table = written(write, program, returns=returns), np.arange(24).reshape(4, 6)
    arrays = (table / 8).astype("float32").T, -table.astype("int8")[:, ::2] // 4, table > 0
    scalar, matrix = numba.njit(lambda *given: body(given))(*arrays)
    assert scalar == matrix.item() == pytest.approx(np.tanh(13 / 8 - 3 + 1))


def our_function():
    return jit("test")(lambda x: 1234.5 * x)


def our_graph():
    """PyTensor's function for the Op has a checked file, and so has the whole graph."""
    x, scalar = pt.dscalar(), ps.float64()
    scaled = pt.elemwise.Elemwise(ps.Composite([scalar], [1234.5 * scalar]))(x)
    function = _compat.compile_without_gil([x], [scaled])
    assert dispatcher.FunctionCache is caching.FunctionCache
    return lambda value: function(np.array(value))[0]


def pytensors_graph_after_build():
    bg.GP(bg.ExpQuad()).build([0.0, 1.0, 3.0], [1.0, 2.0, 0.0])
    x = pt.dscalar()
    return pytensor.function([x], 1234.5 * x, mode="NUMBA")


@pytest.mark.parametrize(
    ("make", "count"), [(our_function, 1), (our_graph, 2), (pytensors_graph_after_build, 1)]
)
def test_damage_inside_machine_code_leads_to_compiling_again(make, count, folder):
    assert make()(2.0) == 2469
    right, wrong = np.float64(1234.5).tobytes(), np.float64(7).tobytes()
    files = [file for file in folder.iterdir() if right in file.read_bytes()]
    assert files and sum(cache.read(file) is not None for file in folder.iterdir()) >= count
    for file in files:
        file.write_bytes(file.read_bytes().replace(right, wrong))
    assert make()(2.0) == 2469
    repaired = [file.read_bytes() for file in files]
    assert make()(2.0) == 2469
    assert [file.read_bytes() for file in files] == repaired  # They were loaded, not written again.
    assert all(right in content for content in repaired)


def test_other_peoples_functions_keep_numbas_cache():
    _compat.check_pytensors_cache()
    assert isinstance(dispatcher.FunctionCache(our_function), caching.FunctionCache)


def test_a_function_that_is_called_by_name_is_not_copied():
    def second(values):
        if len(values) < 2:
            raise IndexError("too short")
        return 1234.5 * values[1]

    linked = compile_once(jit("by name")(second), [array_type(1)], "test_second")
    caller = numba.njit(lambda values, step: linked(values[::step]))
    assert caller(np.arange(4.0), 2) == 2469
    assert re.search(r"^declare .*@bayesgp_test_second\(", llvm(caller), re.MULTILINE)
    assert "1.2345" not in llvm(caller)
    with pytest.raises(IndexError, match="too short"):
        caller(np.arange(4.0), 4)


def long_sum(x):
    """Too long for LLVM to inline by choice."""
    total = 0.0
    for value in x:
        for k in range(30):
            total += value / (value + k)
    return total


@pytest.mark.parametrize("compile_", [jit("inlined", fastmath=FAST_MATH), jit_helper])
def test_callers_hold_no_copy_of_our_functions(compile_):
    callee = compile_(long_sum)
    caller = numba.njit(lambda x: callee(x) * callee(x[1:]))
    caller.compile((array_type(1),))
    assert not copied_callees(caller)


def test_a_graph_releases_the_gil_and_holds_no_copy_of_pytensors_functions():
    x = pt.dvector()
    function = _compat.compile_without_gil([x], [sum(x / (x + k) for k in range(30))])
    assert function(np.ones(3))[0] == pytest.approx(np.sum(1 / np.arange(1, 31)))
    assert "PyEval_SaveThread" in llvm(function)
    assert not copied_callees(function)


def test_only_the_outermost_function_becomes_machine_code():
    def has_machine_code(function):
        (compiled,) = function.overloads.values()
        return bool(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))

    def pair(key):
        callee = jit("callee", fastmath=FAST_MATH)(long_sum)
        return callee, jit(key)(lambda x: callee(x))

    for callee, caller in map(pair, "ab"):  # The second caller links what the disk cache holds.
        assert caller(np.ones(1)) == pytest.approx(np.sum(1 / np.arange(1, 31)))
        assert has_machine_code(caller.from_python)
        assert not has_machine_code(callee.from_numba) and not callee.from_python.overloads
    assert callee.from_numba.stats.cache_hits
    theirs = numba.njit(long_sum, **_compat.NO_WRAPPERS)
    theirs.compile((array_type(1),))
    assert has_machine_code(theirs)


class Doubled(CompiledOp):
    output_ndims = (0,)

    def routine(self):
        return lambda x: np.asarray(2 * x.item())

    def perform(self, *_):
        raise AssertionError("The back end fell back on Python.")

    def perform_jax(self, x):
        return 2 * x


@pytest.mark.parametrize("mode", ["NUMBA", "JAX"])
def test_pytensors_back_ends_find_our_ops(mode):
    x = pt.dscalar()
    assert pytensor.function([x], Doubled()(x), mode=mode)(1.5) == 3


def test_our_graphs_call_our_ops_without_pytensors_wrapper():
    x = pt.dscalar()
    with event.install_recorder("numba:compile") as seen:
        assert _compat.compile_without_gil([x], [Doubled()(x)])(np.array(1.5))[0] == 3
    compiled = {record.data["dispatcher"].__name__ for _, record in seen.buffer}
    assert "numba_funcified_fgraph" in compiled and "call_by_name" not in compiled


def test_our_ops_replace_every_method_of_jaxop():
    methods = {name for name, member in vars(JAXOp).items() if inspect.isfunction(member)}
    assert {name for name in methods if getattr(Doubled, name) is getattr(JAXOp, name)} == set()

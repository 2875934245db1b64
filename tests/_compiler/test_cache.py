"""Whatever changes the machine code changes its key."""

import itertools
import shutil
from pathlib import Path

import numba
import pytest

import bayesgp
from bayesgp._compiler import backend, cache


def test_the_key_covers_the_source_in_every_folder(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(Path(bayesgp.__file__).parent, tmp_path / "bayesgp", ignore=ignored)
    keys = [cache.hash_source(package)]
    assert keys == [cache.SOURCE_HASH]
    for file in {file.parent: file for file in package.rglob("*.py")}.values():
        file.write_bytes(file.read_bytes() + b"\n")
        keys.append(cache.hash_source(package))
    assert len(set(keys)) == len(keys) > 10


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("bayesgp._compiler.backend.SOURCE_HASH", "0"),
        ("numba.config.BOUNDSCHECK", 1),
        ("llvmlite.__version__", "0"),
    ],
)
def test_other_source_settings_or_versions_compile_again(name, value, monkeypatch):
    def is_loaded():
        function = backend.jit("keys")(lambda: 1)
        assert function() == 1
        return bool(function.from_python.stats.cache_hits)

    assert not is_loaded()
    assert is_loaded()
    monkeypatch.setattr(name, value)
    assert not is_loaded()


def test_each_signature_of_a_function_has_its_own_cached_code():
    def make():
        return backend.jit("signatures")(lambda *values: values[0] + values[1]).from_python

    for function in (make(), make()):
        function.get_call_template((numba.int64, numba.float64), {})  # As when it is linked by name.
        assert [function(1, 2.5), function(1, 2), function(1.5, 2)] == [3.5, 3, 3.5]
        assert len(function.signatures) == 4
    assert not function.stats.cache_misses


def test_closures_that_two_processes_compiled_stay_apart_in_one_caller(monkeypatch):
    def scaling(factor):
        return backend.jit(factor)(lambda x: factor * x)

    for factor in (2.0, 3.0):
        with monkeypatch.context() as patch:  # Each process counts its functions from the same start.
            patch.setattr("numba.core.bytecode.FunctionIdentity._unique_ids", itertools.count(10**6))
            scaling(factor).from_numba.compile((numba.float64,))
    twice, thrice = scaling(2.0), scaling(3.0)
    assert backend.jit("caller")(lambda x: (twice(x), thrice(x)))(1.0) == (2, 3)

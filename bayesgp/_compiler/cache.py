"""A disk cache for numba's machine code that checks every file before it uses it.

numba's own cache runs whatever it reads, so one damaged block there can crash every later run, or change its
numbers. Here each compiled function is one file that starts with a checksum. A file that is missing, damaged
or cannot be written costs only the time to compile again.
"""

import hashlib
import pickle
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import caching, dispatcher, serialize
from numba.core.compiler import CompileResult

_VERSIONS = (
    sys.implementation.cache_tag,
    getattr(sys, "abiflags", ""),
    numba.__version__,
    llvmlite.__version__,
)
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def _checksum(path: Path, content: bytes) -> bytes:
    """It covers the name too, which rules out a sound file that holds another function."""
    return hashlib.sha256(path.name.encode() + content).digest()


class _CheckedCache(caching.NullCache):
    """The files of one function: one for each signature and processor. numba calls its two public methods."""

    def __init__(self, folder: Path, function: Callable, key: str) -> None:
        self._folder, self._name = folder, function.__name__
        self._identity = (key, function.__qualname__, function.__code__.co_code, _VERSIONS)

    def _path(self, signature: Any, codegen: Any) -> Path:
        # The `repr` of a numba type would not do: it is the same for a tuple and for gathered *arguments.
        identity = repr((self._identity, [kind.name for kind in signature], codegen.magic_tuple()))
        return self._folder / f"{self._name[:40]}-{hashlib.sha256(identity.encode()).hexdigest()[:32]}.nbc"

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()  # Sets up numba's runtime, which the loaded code calls.
        path = self._path(signature, context.codegen())
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if checksum != _checksum(path, content):
            return None
        return CompileResult._rebuild(context, *pickle.loads(content))

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals or not all(block.can_cache for block in result.lifted):
            return  # The code holds addresses that mean nothing in another process.
        path, content = self._path(signature, result.codegen), serialize.dumps(result._reduce())
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            # Writers need no lock: a file that is half written fails its checksum.
            path.write_bytes(_checksum(path, content) + content)


def use_checked_cache(folder: Path, keys: Mapping[Callable, str]) -> None:
    """From now on, `cache=True` means this cache for the functions in `keys`. Others keep numba's own.

    A key must identify its function and all that it closes over. `keys` may grow later.
    """
    numbas_own = caching.FunctionCache

    def cache_for(function: Callable) -> Any:
        return _CheckedCache(folder, function, keys[function]) if function in keys else numbas_own(function)

    # numba has no public way to choose a cache.
    dispatcher.FunctionCache = cache_for  # type: ignore[attr-defined]

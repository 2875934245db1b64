"""The keys and the files of the disk cache for machine code.

numba's own cache runs whatever it reads, so one damaged block there can crash every later run, or change its
numbers. Here each compiled function is one file that starts with a checksum. A file that is missing, damaged
or cannot be written costs only the time to compile again.
"""

import hashlib
import sys
from contextlib import suppress
from pathlib import Path

import llvmlite
import numba
import numpy as np
import pytensor

FOLDER = Path(pytensor.config.base_compiledir, "numba")  # Where PyTensor keeps its own.
# numba's settings that change the machine code. The processor's are in the name of each file.
_SETTINGS = ("OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "BOUNDSCHECK", "DEBUGINFO_DEFAULT")
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def digest(*parts: object) -> str:
    """A key for these objects, by their `repr`."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def hash_source(package: Path) -> str:
    return digest(*(file.read_bytes() for file in sorted(package.rglob("*.py"))))


# Compiled code lives all over the package, so only a key on all of its source rules out stale code.
SOURCE_HASH = hash_source(Path(__file__).parent.parent)


def path_for(name: str, *identity: object) -> Path:
    """The file for a compiled function. It differs for each `identity`, and for each way to compile it."""
    python = sys.implementation.cache_tag, getattr(sys, "abiflags", "")
    versions = [library.__version__ for library in (llvmlite, numba, np, pytensor)]
    settings = [getattr(numba.config, setting) for setting in _SETTINGS]
    key = digest(identity, python, versions, settings)
    return FOLDER / f"{name[:40]}-{key}.nbc"


def _checksum(path: Path, content: bytes) -> bytes:
    """It covers the name too, which rules out a sound file that holds another function."""
    return hashlib.sha256(path.name.encode() + content).digest()


def read(path: Path) -> bytes | None:
    """What `write` stored, or None if the file is missing or damaged."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    return content if checksum == _checksum(path, content) else None


def write(path: Path, content: bytes) -> None:
    """Writers need no lock: a file that is half written fails its checksum."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(_checksum(path, content) + content)

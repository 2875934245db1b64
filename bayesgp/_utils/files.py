"""Writing a file so that it is either whole and new, or as it was, whatever other processes do.

A writer holds a lock on a hidden file beside its target. The system frees that lock when the writer ends, even
by a kill, so hidden files whose lock is free are leftovers, and the next save in that folder removes them.
"""

import errno
import hashlib
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_HIDDEN = re.compile(r"(\.[0-9a-f]{32}\.partial)(\.lock)?")
_NO_LOCKS_HERE = (errno.ENOLCK, errno.EOPNOTSUPP)  # What some network file systems answer.


@contextmanager
def _locked(partial: Path, seconds: float) -> Iterator[None]:
    """Hold the lock of a partial file, and remove both at the end. TimeoutError if another holds it for so long."""
    lock = partial.with_name(f"{partial.name}.lock")
    with FileLock(lock, timeout=seconds, mode=0o666):  # Any user may take over the lock of a killed writer.
        try:
            yield
        finally:
            # While the lock is still held, so that no later holder loses its files.
            for path in (partial, lock):
                with suppress(OSError):
                    path.unlink()


@contextmanager
def _locked_if_possible(partial: Path, seconds: float) -> Iterator[None]:
    """A file system that has no locks can still be written to."""
    with ExitStack() as stack:
        try:
            stack.enter_context(_locked(partial, seconds))
        except OSError as error:
            if error.errno not in _NO_LOCKS_HERE:
                raise
            partial.with_name(f"{partial.name}.lock").unlink(missing_ok=True)
            stack.callback(partial.unlink, missing_ok=True)
        yield


def _remove_leftovers(folder: Path) -> None:
    """What is in use, or is another user's and cannot be removed, stays."""
    with suppress(PermissionError):
        partials = {match[1] for name in os.listdir(folder) if (match := _HIDDEN.fullmatch(name))}
        for name in partials:
            with suppress(OSError), _locked(folder / name, seconds=0):
                pass  # Giving the lock back removes the files.


def _target(path: str | os.PathLike) -> Path:
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it is a folder or a device, not a file.")
    return target


@contextmanager
def claimed(path: str | os.PathLike) -> Iterator[None]:
    """Be the only one to have claimed this path until the block ends. TimeoutError if another has it."""
    target = _target(path)
    name = hashlib.sha256(os.fsencode(target.name)).hexdigest()[:32]
    with ExitStack() as stack:
        try:
            # A short wait, since the search for leftovers holds each lock for a moment.
            stack.enter_context(_locked_if_possible(target.with_name(f".{name}.partial"), seconds=0.25))
        except TimeoutError:  # It is an OSError too, and must keep its type.
            raise
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from error
        yield


def write_atomically(path: str | os.PathLike, content: bytes | memoryview | Iterator[bytes]) -> None:
    target = _target(path)
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        _remove_leftovers(target.parent)
        with _locked_if_possible(partial, seconds=60):
            with partial.open("xb") as file:
                file.writelines(content if isinstance(content, Iterator) else [content])
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, partial)
            partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error

"""Threads for independent evaluations, with BLAS held to one thread each."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import loky
import scipy.linalg  # noqa: F401  SciPy's own BLAS must be loaded before it can be limited.
from threadpoolctl import OpenBLASController, ThreadpoolController

from bayesgp import cgroups
from bayesgp.errors import free_memory


def usable_cores(cores: int | None = None, bytes_each: float = 0) -> int:
    """All cores that this process may use unless the user gives a number, and no more than memory has room for."""
    if cores is None:
        # loky knows the affinity and a container's own quota, but not the quota of a nested group.
        cores = int(min(loky.cpu_count(), cgroups.cores()))
    return max(1, min(cores, int(0.8 * free_memory() / bytes_each))) if bytes_each > 1e7 else cores


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def _from_any_thread() -> Iterator[None]:
    """threadpoolctl otherwise ignores every thread but the first that set a limit."""
    OpenBLASController.clear_controlling_thread(force=True)
    yield
    OpenBLASController.clear_controlling_thread()


class _OneBlasThread:
    """The limit is global, so overlapping fits share it, and the last to end restores the old one."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                with _from_any_thread():
                    self._limit = _controller().limit(limits=1, user_api="blas")
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                with _from_any_thread():
                    self._limit.restore_original_limits()


one_blas_thread = _OneBlasThread()


def thread_map[T, R](
    function: Callable[[T], R], items: Sequence[T], cores: int, stop: threading.Event | None = None
) -> list[R]:
    """Results in order. A single item keeps all of BLAS's threads.

    An error or Ctrl-C waits only for the calls in progress, and sets `stop` for long ones to watch.
    """
    if len(items) <= 1:
        return [function(item) for item in items]
    results: list = [None] * len(items)
    positions, halt = iter(range(len(items))), stop or threading.Event()

    def work() -> None:
        try:
            while not halt.is_set() and (k := next(positions, None)) is not None:
                results[k] = function(items[k])
        except BaseException:
            halt.set()
            raise

    with one_blas_thread, ThreadPoolExecutor(max(cores - 1, 1)) as pool:
        try:
            helpers = [pool.submit(work) for _ in range(min(cores, len(items)) - 1)]
            work()
            for helper in helpers:
                helper.result()
        except BaseException:
            halt.set()
            raise
    return results

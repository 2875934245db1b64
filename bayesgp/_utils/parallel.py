"""Threads for independent evaluations, with BLAS held to one thread each."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import loky
import scipy.linalg  # noqa: F401  SciPy's own BLAS must be loaded before it can be limited.
from threadpoolctl import LibController, OpenBLASController, ThreadpoolController

from bayesgp._utils import cgroups
from bayesgp._utils.errors import NEGLIGIBLE_BYTES, free_memory

_USABLE_MEMORY = 0.8  # The fraction of the free memory that parallel work may plan on.


def usable_cores(cores: int | None = None, bytes_each: float = 0) -> int:
    """All cores that this process may use unless the user gives a number, and no more than memory has room for."""
    if cores is None:
        # loky knows the affinity and a container's own quota, but not the quota of a nested group.
        cores = int(min(loky.cpu_count(), cgroups.cores()))
    if bytes_each <= NEGLIGIBLE_BYTES:
        return cores
    room_for = int(_USABLE_MEMORY * free_memory() / bytes_each)
    return max(1, min(cores, room_for))


def _limits_each_thread(library: LibController) -> bool:
    """Whether a limit holds only in the thread that sets it. Otherwise it holds for the whole process."""
    return library.internal_api == "mkl" or getattr(library, "threading_layer", None) == "openmp"


@cache
def _blas_libraries(per_thread: bool) -> list[LibController]:
    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    return [library for library in libraries if _limits_each_thread(library) == per_thread]


def _set_threads(libraries: list[LibController], counts: list[int]) -> list[int]:
    """Returns the counts that they had before."""
    before = [library.get_num_threads() for library in libraries]
    for library, count in zip(libraries, counts, strict=True):
        library.set_num_threads(count)
    return before


def _set_process_threads(counts: list[int]) -> list[int]:
    # threadpoolctl otherwise ignores every thread but the first that set a limit.
    OpenBLASController.clear_controlling_thread(force=True)
    before = _set_threads(_blas_libraries(per_thread=False), counts)
    OpenBLASController.clear_controlling_thread()
    return before


def limit_this_thread() -> None:
    """Bring a thread that was started inside `one_blas_thread` under that limit, for the rest of its life.

    It is cheap enough for the top of a function that another library's threads call over and over.
    """
    for library in _blas_libraries(per_thread=True):
        library.set_num_threads(1)


class _OneBlasThread:
    """Holds BLAS to one thread inside a `with` block. Threads that start in it call `limit_this_thread`.

    Each block restores its own thread's limits. Overlapping blocks share a limit on the whole process,
    and the last of them to end restores that.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process_counts: list[int] = []
        self._thread_counts: dict[int, list[list[int]]] = {}  # By thread, with an entry for each open block.

    def __enter__(self) -> None:
        with self._lock:
            if not self._thread_counts:
                self._process_counts = _set_process_threads([1] * len(_blas_libraries(per_thread=False)))
            own = _blas_libraries(per_thread=True)
            before = _set_threads(own, [1] * len(own))
            self._thread_counts.setdefault(threading.get_ident(), []).append(before)

    def __exit__(self, *_: object) -> None:
        with self._lock:
            blocks = self._thread_counts[threading.get_ident()]
            _set_threads(_blas_libraries(per_thread=True), blocks.pop())
            if not blocks:
                del self._thread_counts[threading.get_ident()]
            if not self._thread_counts:
                _set_process_threads(self._process_counts)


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
    positions = iter(range(len(items)))  # Each thread takes the next one when it is free.
    halt = stop or threading.Event()

    def work() -> None:
        try:
            for k in positions:
                if halt.is_set():
                    return
                results[k] = function(items[k])
        except BaseException:
            halt.set()
            raise

    with one_blas_thread, ThreadPoolExecutor(max(cores - 1, 1), initializer=limit_this_thread) as pool:
        try:
            others = [pool.submit(work) for _ in range(min(cores, len(items)) - 1)]
            work()  # The calling thread is one of the `cores`.
            for future in others:
                future.result()
        except BaseException:
            halt.set()
            raise
    return results

"""Run jobs on an executor, and outlive the death of its workers."""

import signal
from collections import deque
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import BrokenExecutor, Executor, Future
from queue import SimpleQueue
from typing import Any

from loky import get_reusable_executor

from bayesgp.many.jobs import describe

type Finish = Callable[[Any, Any], None]

# Local workers wait two minutes, with their compiled code, for another call. Ctrl-C is left to the caller.
_POOL = {"timeout": 120, "initializer": signal.signal, "initargs": (signal.SIGINT, signal.SIG_IGN)}
_TRIES_ALONE = 2
_DIED = "The worker died each time that it ran this group, perhaps for lack of memory."


def _drain(
    executor: Executor, work: Callable, jobs: Mapping, waiting: deque, most: int, finish: Finish
) -> list:
    """Keep up to `most` jobs submitted. If the executor breaks, returns the keys of those that it lost."""
    running: dict[Future, Hashable] = {}
    ended: SimpleQueue[Future] = SimpleQueue()
    lost: list[Hashable] = []
    try:
        while running or (waiting and not lost):
            while waiting and not lost and len(running) < most:
                key = waiting.popleft()
                try:
                    future = executor.submit(work, jobs[key])
                except BrokenExecutor:
                    lost.append(key)
                else:
                    running[future] = key
                    future.add_done_callback(ended.put)
            if running:
                key = running.pop(future := ended.get())
                if future.cancelled():
                    finish(key, "The executor cancelled this group.")
                elif isinstance(error := future.exception(), BrokenExecutor):
                    lost.append(key)
                else:
                    finish(key, future.result() if error is None else describe(error))
    finally:
        for future in running:
            future.cancel()
    return lost


def run(
    work: Callable,
    jobs: Mapping,
    executor: Executor | None,
    workers: int,
    finish: Finish,
    fresh: bool = False,
) -> bool:
    """Call `finish` with each key and its result, or its failure as text, as each ends.

    With `fresh`, no local worker is one from an earlier call, which has modules as they were then.
    Returns whether the user's executor broke, and so left the rest to local workers.
    """
    waiting, broke = deque(jobs), False
    if executor is not None:
        waiting.extend(_drain(executor, work, jobs, waiting, len(jobs), finish))
        broke = bool(waiting)

    def locally(keys: deque, most: int) -> list:
        pool = get_reusable_executor(workers, **_POOL)  # A pool that has broken is replaced here.
        try:
            return _drain(pool, work, jobs, keys, most, finish)
        except BaseException:
            pool.shutdown(kill_workers=True)
            raise

    if waiting and fresh:
        get_reusable_executor(workers, reuse=False, **_POOL)
    while waiting:
        # One death breaks the whole pool. Running each lost job alone tells the cause from the bystanders.
        for key in locally(waiting, 2 * workers):
            if all(locally(deque([key]), 1) for _ in range(_TRIES_ALONE)):
                finish(key, _DIED)
    return broke

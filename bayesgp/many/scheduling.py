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
_TRIES_ALONE = 2  # A job that breaks the pool so many times, with no other job in it, has failed.
_DIED = "The worker died each time that it ran this group, perhaps for lack of memory."


def _run_until_broken(
    executor: Executor, work: Callable, jobs: Mapping, waiting: deque, most: int, finish: Finish
) -> list:
    """Run the jobs whose keys are `waiting`, with up to `most` submitted at a time.

    If the executor breaks, this submits no more, and returns the keys of the jobs that were lost with it.
    """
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
                future = ended.get()
                key = running.pop(future)
                if future.cancelled():
                    finish(key, "The executor cancelled this group.")
                elif (error := future.exception()) is None:
                    finish(key, future.result())
                elif isinstance(error, BrokenExecutor):
                    lost.append(key)
                else:
                    finish(key, describe(error))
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

    With `fresh`, the local workers are new ones: those of an earlier call have the user's modules as they were then.
    Returns whether the user's executor broke, and so left the rest to local workers.
    """
    waiting = deque(jobs)
    broke = False
    if executor is not None:
        waiting.extend(_run_until_broken(executor, work, jobs, waiting, len(jobs), finish))
        broke = bool(waiting)

    def run_locally(keys: deque, most: int) -> list:
        """Returns the keys that were lost."""
        pool = get_reusable_executor(workers, **_POOL)  # A pool that has broken is replaced here.
        try:
            return _run_until_broken(pool, work, jobs, keys, most, finish)
        except BaseException:
            pool.shutdown(kill_workers=True)
            raise

    if waiting and fresh:
        get_reusable_executor(workers, reuse=False, **_POOL)
    while waiting:
        # One death breaks the whole pool. Running each lost job alone tells the cause from the bystanders.
        for key in run_locally(waiting, 2 * workers):
            for _ in range(_TRIES_ALONE):
                lost_again = run_locally(deque([key]), 1)
                if not lost_again:
                    break
            else:
                finish(key, _DIED)
    return broke

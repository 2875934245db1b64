"""Ctrl-C, where it would otherwise do harm or get lost."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


def raise_any_interrupt(error: BaseException) -> None:
    """Ctrl-C while compiled code hands back its arrays comes out as the cause of a SystemError."""
    while isinstance(error, SystemError) and error.__cause__:
        error = error.__cause__
    if isinstance(error, KeyboardInterrupt):
        raise error from None


@contextmanager
def deferred() -> Iterator[None]:
    """Hold Ctrl-C back until the block ends."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not (in_main_thread and callable(signal.getsignal(signal.SIGINT))):  # No handler of Python's to defer.
        yield
        return
    pending = []
    handler = signal.signal(signal.SIGINT, lambda *_: pending.append(True))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if pending:
            signal.raise_signal(signal.SIGINT)

"""One line that says how far a long job is."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

from bayesgp._utils.interrupts import raise_any_interrupt
from bayesgp._utils.notebook import NotebookLine

_LONG_JOB_SECONDS = 20.0  # From here, a job says at its start how long it should take.


def _duration(seconds: float) -> str:
    if seconds >= 1.5 * 3600:
        return f"{seconds / 3600:.1f} hours"
    return f"{math.ceil(seconds / 60)} minute(s)"


class Reporter:
    """One line of progress, in a notebook or on a terminal's standard error. Elsewhere, each stage prints once."""

    def __init__(self, progress: Progress | None = None, notebook: NotebookLine | None = None) -> None:
        self._progress, self._notebook = progress, notebook
        self._task = progress.add_task("", total=None) if progress else None

    def stage(self, description: str, total: int | None = None) -> None:
        if self._progress is not None and self._task is not None:
            self._progress.remove_task(self._task)  # A new one forgets the last stage's total and speed.
            self._task = self._progress.add_task(description, total=total)
            if not (self._notebook or self._progress.console.is_terminal):
                self._progress.console.print(description, markup=False, highlight=False, soft_wrap=True)

    def expect(self, seconds: float) -> None:
        """Say at the start how long a long job should take. The line stays above the progress bar."""
        if self._progress is not None and seconds >= _LONG_JOB_SECONDS:
            message = f"Expected time: about {_duration(seconds)}."
            if self._notebook:
                self._notebook.remark = message
            else:
                self._progress.console.print(message, markup=False, highlight=False)

    def advance(self, steps: float = 1) -> None:
        if self._progress is not None and self._task is not None:
            self._progress.advance(self._task, steps)


@contextmanager
def reporting(show: bool) -> Iterator[Reporter]:
    """All long work runs inside this, so it also makes sure that Ctrl-C leaves as a KeyboardInterrupt."""
    with ExitStack() as stack:
        progress = notebook = None
        if show:
            console = Console(stderr=True)
            columns = (
                TextColumn("{task.description}", markup=False),
                BarColumn(),
                TimeElapsedColumn(),
                TimeRemainingColumn(),
            )
            progress = Progress(*columns, console=console, transient=True, refresh_per_second=4)
            if console.is_jupyter:
                notebook = stack.enter_context(NotebookLine(progress))
            elif console.is_terminal:
                stack.enter_context(progress)
        try:
            yield Reporter(progress, notebook)
        except SystemError as error:
            raise_any_interrupt(error)
            raise

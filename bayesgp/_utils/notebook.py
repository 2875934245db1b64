"""Progress in a notebook, as plain HTML that is redrawn in place. rich's own display there needs ipywidgets."""

import html
import threading
from typing import Self

from rich.progress import Progress

_REDRAW_SECONDS = 0.25
_NOTHING = {"text/plain": "", "text/html": ""}


def _clock(seconds: float) -> str:
    return f"{int(seconds) // 60}:{int(seconds) % 60:02}"


class NotebookLine:
    """While it is entered, it shows the last task of `progress`, and then its `remark`. It leaves an empty output."""

    def __init__(self, progress: Progress) -> None:
        self.remark = ""
        self._progress, self._done = progress, threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)

    def __enter__(self) -> Self:
        from IPython.display import DisplayHandle  # Only a notebook is sure to have it.

        self._handle = DisplayHandle()
        self._handle.display(_NOTHING, raw=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()
        self._handle.update(_NOTHING, raw=True)

    def _follow(self) -> None:
        shown = _NOTHING
        while not self._done.wait(_REDRAW_SECONDS):
            if (line := self._line()) != shown:
                self._handle.update(shown := line, raw=True)

    def _line(self) -> dict[str, str]:
        if not (tasks := self._progress.tasks):
            return _NOTHING
        task = tasks[-1]
        left = f", about {_clock(task.time_remaining)} left" if task.time_remaining else ""
        text = f"{task.description or 'Starting'} ({_clock(task.elapsed or 0)}{left}). {self.remark}".strip()
        # Without a value, the browser shows a bar that moves to and fro.
        value = f" max='100' value='{task.percentage:.0f}'" if task.total else ""
        return {"text/plain": text, "text/html": f"<progress{value}></progress> {html.escape(text)}"}

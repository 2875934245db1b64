"""Warnings, hints for typos, and the check that refuses work too large for memory."""

import difflib
import warnings
from collections.abc import Iterable
from pathlib import Path

import psutil

from bayesgp._utils import cgroups

NEGLIGIBLE_BYTES = 1e7  # For so little, it is not worth the time to ask the system what is free.


class FitWarning(UserWarning):
    """A result needs a second look. What concerns the fit itself is also in `fit.notes`.

    Examples
    --------
    To make any such warning an error:

    >>> import warnings
    >>> with warnings.catch_warnings(action="error", category=bg.FitWarning):
    ...     nile = bg.datasets.nile()
    ...     fit = bg.GP(bg.Matern52()).find_MAP(nile[["year"]], nile["volume"])
    """


def warn(message: str) -> None:
    warnings.warn(message, FitWarning, skip_file_prefixes=(str(Path(__file__).parent.parent),))


def suggestion(word: str, choices: Iterable[str]) -> str:
    """' Did you mean ...?' for a near miss, and otherwise nothing."""
    by_case = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), by_case, n=1)
    return f" Did you mean {by_case[close[0]]!r}?" if close else ""


def free_memory() -> int:
    """Bytes that this process can still take, under the machine's, its container's and its own limit."""
    process = psutil.Process()
    limits = [psutil.virtual_memory().available, cgroups.free_memory()]
    address_space = process.rlimit(psutil.RLIMIT_AS)[0] if psutil.LINUX else 0
    if address_space > 0:
        limits.append(address_space - process.memory_info().vms)
    return int(min(limits))


def has_memory(size: float) -> bool:
    return size <= NEGLIGIBLE_BYTES or size <= free_memory()


def require_memory(size: float, task: str, advice: str = "") -> None:
    if not has_memory(size):
        message = f"{task} needs {size / 1e9:,.1f} GB of memory, and {free_memory() / 1e9:,.1f} GB are free. {advice}"
        raise MemoryError(message.strip())

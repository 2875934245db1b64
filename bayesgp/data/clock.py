"""Dates as a wall clock or a calendar shows them. Each is a piecewise linear function of the days since 1970 in UTC."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt

_FIRST_DAY, _LAST_DAY = -25_567, 47_482  # 1900 and 2100. Outside them, a zone's offset stays as it is.
_QUARTER_HOURS = np.arange(97) / 96  # Of a day. Clocks change at one of them.
_ROUND_OFF = 1e-8  # In days.


@dataclass(frozen=True, eq=False)
class Piecewise:
    """From each of the `starts` on, the function is `values + slopes × (x - starts)`. The first piece has no lower end."""

    starts: np.ndarray
    values: np.ndarray
    slopes: np.ndarray

    def __call__(self, x: Any) -> Any:
        """Of an array, or of a PyTensor variable."""
        library: Any = np if isinstance(x, np.ndarray) else pt
        piece = library.searchsorted(self.starts[1:] - _ROUND_OFF, x)
        start, value, slope = (
            library.take(table, piece) for table in (self.starts, self.values, self.slopes)
        )
        return value + slope * (x - start)


def _offsets(days: np.ndarray, zone: str) -> np.ndarray:
    """How far the zone's clocks are ahead of UTC, in days."""
    utc = pd.DatetimeIndex(np.round(days * 86400).astype("datetime64[s]"))
    local = utc.tz_localize("UTC").tz_convert(zone).tz_localize(None)
    return np.asarray((local - utc) / pd.Timedelta(days=1))


@cache
def local_time(zone: str | None) -> Piecewise:
    """In days. It jumps where the clocks change."""
    zone, days = zone or "UTC", np.arange(_FIRST_DAY, _LAST_DAY, dtype=float)
    within = days[:-1][np.diff(_offsets(days, zone)) != 0, None] + _QUARTER_HOURS
    offsets = _offsets(within.ravel(), zone).reshape(within.shape)
    changes = within[np.arange(len(within)), np.argmax(offsets != offsets[:, :1], axis=1)]
    starts = np.append(days[0], changes)
    return Piecewise(starts, starts + _offsets(starts, zone), np.ones(len(starts)))


@cache
def months() -> Piecewise:
    """Of the local time. Each calendar month counts as 1, however many days it has."""
    firsts = np.arange("1600", "2400", dtype="datetime64[M]")
    starts = firsts.astype("datetime64[D]").astype(float)
    return Piecewise(starts[:-1], firsts[:-1].astype(float), 1 / np.diff(starts))


def clocks_change(zone: str | None, first: float, last: float) -> bool:
    """Whether they do between two times."""
    changes = local_time(zone).starts[1:]
    return bool(np.any((first < changes) & (changes <= last)))

"""The values that follow a column's last, at its usual step."""

import numpy as np
import pandas as pd

from bayesgp.data.columns import Column

_DAYS_IN_MONTH = 365.25 / 12


def usual_gap(values: np.ndarray) -> float:
    """Between the distinct values."""
    return float(np.quantile(np.diff(np.unique(values)), 0.5, method="lower"))


def _calendar_step(clock: pd.DatetimeIndex, days: float) -> pd.DateOffset | None:
    """In whole months, working days or days. None unless all the dates have the same time of day."""
    if len(set(clock.time)) > 1:
        return None
    months = round(days / _DAYS_IN_MONTH)
    if months and clock.is_month_end.all():
        return pd.offsets.MonthEnd(months)
    if months and len(set(clock.day)) == 1:
        return pd.DateOffset(months=months)
    if round(days) == 1 and clock.day_of_week.max() < 5 and (clock[-1] - clock[0]).days > 14:
        return pd.offsets.BusinessDay()
    if (
        months
        and abs(days / months - _DAYS_IN_MONTH) < 2.5
        and np.ptp(np.diff(clock.normalize())) > np.timedelta64(0)
    ):
        return pd.DateOffset(months=months)  # Such as the first working day of each month.
    return pd.DateOffset(days=round(days))


def later_values(column: Column, values: np.ndarray, steps: int) -> pd.Index:
    """In the user's terms. Dates keep to the local clock."""
    x, gap = np.unique(values), usual_gap(values)
    multiples = np.diff(x) / gap
    # Rounded values, such as 1949.08, would add up their error.
    if np.abs(multiples - multiples.round()).max() < 0.1:
        gap = np.ptp(x) / multiples.round().sum()
    found = pd.Index(column.decode(np.r_[x, x[-1] + gap * np.arange(1, steps + 1)]))
    if column.kind != "date":
        return found[-steps:]
    found = found.round("ms").tz_localize("UTC").tz_convert(column.timezone)
    clock = found[:-steps].tz_localize(None)
    if (step := _calendar_step(clock, gap)) is None:
        return found[-steps:]
    later = pd.DatetimeIndex([clock[-1] + k * step for k in range(1, steps + 1)])
    return later.tz_localize(found.tz, ambiguous=np.ones(steps, bool), nonexistent="shift_forward")

"""The values that follow a column's last, at its usual step."""

import numpy as np
import pandas as pd

from bayesgp.data.columns import Column

DAYS_IN_MONTH = 365.25 / 12
_CYCLES = {"month": 365.25, "day_of_week": 7.0, "hour": 1.0}  # In days.
_MOST_PAST_STEPS = 1500


def usual_gap(values: np.ndarray) -> float:
    """Between the distinct values."""
    return float(np.quantile(np.diff(np.unique(values)), 0.5, method="lower"))


def regular_step(values: np.ndarray) -> float | None:
    """That of which all gaps are nearly multiples. It averages out the rounding of values such as 1949.08."""
    multiples = np.diff(np.unique(values)) / usual_gap(values)
    regular = np.abs(multiples - multiples.round()).max() < 0.2 and multiples.min() > 0.5
    return float(np.ptp(values) / multiples.round().sum()) if regular else None


def _calendar_step(clock: pd.DatetimeIndex, days: float) -> pd.DateOffset | None:
    """In whole months, half months or days. None unless all the dates have the same time of day."""
    if len(set(clock.time)) > 1:
        return None
    months = round(days / DAYS_IN_MONTH)
    if months and clock.is_month_end.all():
        return pd.offsets.MonthEnd(months)
    # A few days of leeway take in the first working day of each month, but not a fixed step of 28 or 30 days.
    drift, equal_gaps = np.ptp(clock.day), np.ptp(np.diff(clock)) == np.timedelta64(0, "s")
    if months and (drift == 0 or (drift < 4 and not equal_gaps)):
        return pd.DateOffset(months=months)
    if 13 <= days <= 17 and set(clock.day) in ({1, 15}, {1, 16}):
        return pd.offsets.SemiMonthBegin(day_of_month=int(clock.day.max()))
    return pd.DateOffset(days=round(days))


def _grid(dates: pd.DatetimeIndex, gap: float, numbers: range) -> pd.DatetimeIndex:
    """The times so many steps from the last."""
    clock = dates.tz_localize(None)
    if (step := _calendar_step(clock, gap)) is None:
        return dates[-1] + pd.to_timedelta(gap * np.array(numbers), "D").round("ms")
    grid = pd.DatetimeIndex([clock[-1] + k * step for k in numbers])
    return grid.tz_localize(dates.tz, ambiguous=np.ones(len(grid), bool), nonexistent="shift_forward")


def _later_dates(dates: pd.DatetimeIndex, gap: float, steps: int) -> pd.DatetimeIndex:
    """Rows that always skip some months, weekdays or hours, as a summer's survey or an office does, go on skipping them."""
    count = int(min((dates[-1] - dates[0]) / pd.Timedelta(days=gap), _MOST_PAST_STEPS))
    past = _grid(dates, gap, range(-count, 1))
    skipped, kept = {}, np.ones(len(past), bool)
    for part, cycle in _CYCLES.items():
        passed = getattr(past, part).value_counts().drop(getattr(dates, part).unique(), errors="ignore")
        if gap < cycle / 3 and len(passed) and passed.min() >= 2 and count * gap > 1.5 * cycle:
            skipped[part] = passed.index
            kept &= ~getattr(past, part).isin(passed.index)
    if np.sum(dates >= past[0]) < 0.8 * kept.sum():  # The rows are too sparse to show a rule.
        skipped = {}
    reach = steps
    if skipped:  # Enough more steps to make up for those that are skipped.
        longest_cycle = max(_CYCLES[part] for part in skipped)
        reach = int(steps * len(past) / kept.sum() + longest_cycle / gap) + 8
    later = _grid(dates, gap, range(1, reach + 1))
    for part, values in skipped.items():
        later = later[~getattr(later, part).isin(values)]
    return later[:steps]


def later_values(column: Column, values: np.ndarray, steps: int) -> pd.Index:
    """In the user's terms. Dates keep to the local clock."""
    x, gap = np.unique(values), regular_step(values) or usual_gap(values)
    if column.kind != "date":
        return pd.Index(column.decode(x[-1] + gap * np.arange(1, steps + 1)))
    dates = pd.DatetimeIndex(column.decode(x)).round("ms").tz_localize("UTC").tz_convert(column.timezone)
    return _later_dates(dates, usual_gap(values) if gap > 0.9 else gap, steps)

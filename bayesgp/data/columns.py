"""One column of numbers, dates, durations or categories as float64 values."""

import re
import zoneinfo
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

_DAY = pd.Timedelta(days=1)
_EPOCH = np.datetime64(0, "s")
_NUMBERS = {"floating", "integer", "mixed-integer-float", "boolean", "decimal", "empty"}
_DATES = {"datetime64", "datetime", "date", "period"}
_ISO_DATE = r"\d{4}-\d\d(?:$|-\d\d)"  # No number looks like this, and day and month cannot trade places.
_ISO_OFFSET = r"\d:\d\d.*(?:Z|[+-]\d\d(?::?\d\d)?)$"
_ROUNDING = 0.01  # The error that a date may have as a float of days, as a fraction of the usual gap.

type Kind = Literal["number", "date", "duration", "category"]


@dataclass(frozen=True)
class Column:
    """Dates count days since 1970, durations count days, and categories count from 0."""

    name: str
    kind: Kind = "number"
    categories: tuple = ()
    timezone: str | None = None

    def decode(self, values: np.ndarray) -> np.ndarray:
        """Numbers back in the user's terms. Dates that had a time zone come back in UTC."""
        if self.kind == "category":
            return np.asarray(label_index(self.categories))[values.astype(int)]
        if self.kind == "number":
            return values
        durations = np.round(values * 86400e6).astype("timedelta64[us]")
        return _EPOCH + durations if self.kind == "date" else durations


def label_index(labels: Any) -> pd.Index:
    """Labels of any kind, each as it is. NumPy would turn 1 beside "1" into text, and tuples into rows."""
    return pd.Index(list(labels), tupleize_cols=False)


def refuse_rows(bad: Any, series: pd.Series, where: str, problem: str, advice: str = "") -> None:
    """Raise an error that names the first row marked as bad, if there is one."""
    if np.any(bad):
        row, count = int(np.argmax(bad)), int(np.sum(bad))
        value = series.iloc[row : row + 1].tolist()[0]
        more = f" ({count} such rows in all)" if count > 1 else ""
        raise ValueError(f"{where} has {problem} in row {row}: {value!r}{more}. {advice}".strip())


def zone_name(zone: Any) -> str | None:
    """A time zone's IANA name, whichever library made it, or "UTC" for one that has none."""
    if zone is None:
        return None
    # dateutil prints a named zone as the path of its file.
    name = re.sub(r"^tzfile\('(?:.*zoneinfo/)?(.*)'\)$", r"\1", str(zone))
    if re.fullmatch(r"UTC[+-]\d\d:\d\d", name):
        return name
    try:
        return zoneinfo.ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        return "UTC"


def _encode_categories(
    series: pd.Series, name: str, where: str, categories: tuple
) -> tuple[np.ndarray, Column]:
    categories = categories or tuple(pd.Categorical(series.to_numpy()).categories.tolist())
    codes = pd.Index(categories, dtype=object, tupleize_cols=False).get_indexer(series.astype(object))
    if (codes < 0).any():
        # A saved fit keeps labels of unusual types as their text.
        by_text = {label: code for code, label in enumerate(categories) if isinstance(label, str)}
        codes[codes < 0] = [by_text.get(str(label), -1) for label in series[codes < 0]]
    refuse_rows(codes < 0, series, where, f"a category that is not one of {list(categories)}")
    return codes.astype(float), Column(name, "category", categories)


def _parse_iso_dates(series: pd.Series) -> pd.Series:
    """Text as dates, if all of it is in ISO 8601. Offsets that vary, as across summer time, give UTC."""
    if series.str.match(_ISO_DATE).all():
        with suppress(ValueError):
            return pd.to_datetime(series, format="ISO8601")
        if series.str.contains(_ISO_OFFSET).all():
            with suppress(ValueError):
                return pd.to_datetime(series, format="ISO8601", utc=True)
    return series


def _require_resolved(times: np.ndarray, days: np.ndarray, where: str) -> None:
    """Refuse times that are closer together than floats of days can tell, which is about a microsecond."""
    gaps, distinct_days = np.diff(np.unique(times)) / np.timedelta64(1, "D"), np.unique(days)
    if not len(gaps):
        return
    if len(distinct_days) <= len(gaps) or np.spacing(np.abs(days).max()) > _ROUNDING * np.median(gaps):
        raise ValueError(
            f"{where} has times as little as {gaps.min() * 86400:.1g} s apart, which a count of days cannot "
            "keep apart exactly. Give them as seconds since the first, as in (t - t.min()).dt.total_seconds()."
        )


def encode_column(
    series: pd.Series, name: str, where: str, categories: tuple | None, fitted: bool = False
) -> tuple[np.ndarray, Column]:
    """The values of a column, and what it holds. `where` names it in errors.

    `categories` is None for a column of quantities, and empty where they are still to be found.
    `fitted` says that a model will be fitted to these values, and not just evaluated there.
    """
    refuse_rows(series.isna(), series, where, "a missing value (NaN)", "Drop such rows, or fill them in.")
    if categories is not None:
        return _encode_categories(series, name, where, categories)
    if isinstance(series.dtype, pd.CategoricalDtype):
        series = pd.Series(series.to_numpy())
    if pd.api.types.infer_dtype(series) == "string":
        series = _parse_iso_dates(series)
    kind = pd.api.types.infer_dtype(series)

    if kind in _DATES:
        if kind == "period":
            series = pd.Series(pd.PeriodIndex(series).to_timestamp())
        times = pd.to_datetime(series, utc=True).dt.tz_localize(None).to_numpy() - _EPOCH
        column = Column(name, "date", timezone=zone_name(getattr(series.iloc[0], "tzinfo", None)))
    elif kind in ("timedelta64", "timedelta"):
        times, column = pd.to_timedelta(series).to_numpy(), Column(name, "duration")
    else:
        return _encode_numbers(series, kind, where), Column(name)
    days = times / np.timedelta64(1, "D")
    if fitted:
        _require_resolved(times, days, where)
    return days, column


def _encode_numbers(series: pd.Series, kind: str, where: str) -> np.ndarray:
    if kind not in _NUMBERS:
        unreadable = [not isinstance(value, int | float | np.integer | np.floating) for value in series]
        advice = ""
        if kind == "string":
            advice = "Dates as text must all be like 2024-01-31; read others with pd.to_datetime."
        problem = "text or another value that is not a real number or a date"
        refuse_rows(unreadable, series, where, problem, advice)
    values = series.to_numpy(dtype=float)
    refuse_rows(np.isinf(values), series, where, "an infinite value")
    return values

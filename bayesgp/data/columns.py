"""One column of numbers, dates, durations or categories as float64 values."""

import re
import zoneinfo
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

_EPOCH = np.datetime64(0, "s")
_NUMBERS = {"floating", "integer", "mixed-integer-float", "boolean", "decimal", "empty"}
_DATES = {"datetime64", "datetime", "date", "period"}
_ISO_DATE = r"\d{4}-\d\d(?:$|-\d\d)"  # No number looks like this, and day and month cannot trade places.
_ISO_OFFSET = r"\d:\d\d.*(?:Z|[+-]\d\d(?::?\d\d)?)$"
_ROUNDING = 0.01  # The error that a date may have as a float of days, as a fraction of the usual gap.

_LIKE_A_QUANTITY = r"[^\w]*\d[\d\WeET]*"  # Digits, with only the signs and marks that numbers and dates have.
_MOST_RARE_LABELS = 20

type Kind = Literal["number", "date", "duration", "category"]
type Role = Literal["group", "positive", "longitude", "latitude"]


@dataclass(frozen=True)
class Column:
    """Dates count days since 1970, durations count days, and categories count from 0.

    The `role` is what the kernel makes of it, which decides the values that new rows may have.
    """

    name: str
    kind: Kind = "number"
    categories: tuple = ()
    timezone: str | None = None
    role: Role | None = None

    def check(self, values: np.ndarray, where: str) -> None:
        """Refuse values that its role rules out."""
        series = pd.Series(values)
        if self.role == "positive":
            refuse_rows(values <= 0, series, where, "a value that has no logarithm")
        elif self.role == "latitude":
            advice = "The sphere takes degrees, with the longitude first."
            refuse_rows(np.abs(values) > 90, series, where, "a latitude beyond ±90", advice)
        elif self.role == "longitude":
            refuse_rows(
                np.abs(values) > 360, series, where, "a longitude beyond ±360", "The sphere takes degrees."
            )

    def decode(self, values: np.ndarray) -> np.ndarray:
        """Numbers back in the user's terms. Dates that had a time zone come back in UTC."""
        if self.kind == "category":
            return np.asarray(label_index(self.categories))[values.astype(int)]
        if self.kind == "number":
            return values
        durations = np.round(values * 86400e6).astype("timedelta64[us]")
        return _EPOCH + durations if self.kind == "date" else durations

    def decode_with_zone(self, values: np.ndarray) -> Any:
        """As `decode`, with dates in the column's own time zone. They can be read again."""
        decoded = self.decode(values)
        if self.timezone is None:
            return decoded
        return pd.DatetimeIndex(decoded).tz_localize("UTC").tz_convert(self.timezone)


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


def label_codes(series: pd.Series, categories: tuple) -> np.ndarray:
    """Each label's place among the categories, or -1."""
    if all(isinstance(label, bool) for label in categories) and series.isin([0, 1]).all():
        series = series.astype(bool)
    codes = pd.Index(categories, dtype=object, tupleize_cols=False).get_indexer(series.astype(object))
    if (codes < 0).any():
        # A saved fit keeps labels of unusual types as their text, and a file has every label as text.
        by_text = {str(label): code for code, label in enumerate(categories)}
        codes[codes < 0] = [by_text.get(str(label), -1) for label in series[codes < 0]]
    if (codes < 0).any() and pd.api.types.infer_dtype(label_index(categories)) in _DATES - {"period"}:
        known, given = (
            pd.to_datetime(labels, errors="coerce", utc=True, format="ISO8601")
            for labels in (list(categories), series)
        )
        codes = np.where(codes < 0, pd.Index(known).get_indexer(given), codes)
    return codes


def refuse_near_misses(new: pd.Series, categories: tuple, where: str) -> None:
    """A label that differs from a known one only in case, spaces or zeros is more likely that one than a new group."""

    def plain(label: Any) -> str:
        return re.sub(r"^0+(?=\d)|\.0+$", "", str(label).strip().casefold())

    known = {plain(label): label for label in categories}
    for label in new:
        if plain(label) in known:
            raise ValueError(
                f"{where} has the label {label!r}, and the fit has {known[plain(label)]!r}. Write it the same way, or for a "
                "new group, choose a label that differs more."
            )


def _encode_categories(
    series: pd.Series, name: str, where: str, categories: tuple
) -> tuple[np.ndarray, Column]:
    categories = categories or tuple(pd.Categorical(series.to_numpy()).categories.tolist())
    codes = label_codes(series, categories)
    advice = "To allow for it, declare it in a pd.Categorical when you fit. bg.Coregion needs rows of it too."
    refuse_rows(codes < 0, series, where, f"a category that is not one of {list(categories[:30])}", advice)
    return codes.astype(float), Column(name, "category", categories)


def like_quantities(text: pd.Series) -> pd.Series:
    """Whether each text could be a number or a date, in any spelling."""
    return text.str.fullmatch(_LIKE_A_QUANTITY)


def repeat_enough(labels: int, rows: int) -> bool:
    """Whether so many different texts pass for categories, and not for a name for each row."""
    return labels < rows and labels <= max(rows / 2, _MOST_RARE_LABELS)


def _check_labels(text: pd.Series, where: str) -> None:
    """Refuse text that is more likely a badly read column, or a name for each row, than categories."""
    distinct, advice = text.drop_duplicates(), "If it does hold categories, give it as a pd.Categorical."
    if like_quantities(distinct).mean() >= 0.5:
        odd = pd.to_numeric(text, errors="coerce").isna()
        advice = (
            f"Read numbers with pd.to_numeric, and dates other than 2024-01-31 with pd.to_datetime. {advice}"
        )
        refuse_rows(odd if odd.any() else ~odd, text, where, "text in place of a number or a date", advice)
    if not repeat_enough(len(distinct), len(text)):
        raise ValueError(
            f"{where} has text with {len(distinct):,} different values in {len(text):,} rows, such as "
            f"{distinct.iloc[0]!r} in row 0. Leave it out, or read dates with pd.to_datetime. {advice}"
        )


def evident_categories(series: pd.Series, where: str) -> tuple | None:
    """The categories of a column of text, booleans or a Categorical, or else None.

    For text they are still to be found. A Categorical keeps its order. Its categories that no row has come last, so that new rows may have them.
    """
    if isinstance(series.dtype, pd.CategoricalDtype):
        declared = series.dtype.categories
        present = declared.isin(series)
        return (*declared[present].tolist(), *declared[~present].tolist())
    kind = pd.api.types.infer_dtype(series)
    if kind == "boolean":
        return (False, True)
    if (
        kind != "string"
        or series.isna().any()
        or pd.api.types.infer_dtype(_parse_iso_dates(series)) != "string"
    ):
        return None
    _check_labels(series, where)
    return ()


def _parse_iso_dates(series: pd.Series) -> pd.Series:
    """Text as dates, if all of it is in ISO 8601. Offsets that vary, as across summer time, give UTC."""
    if series.str.match(_ISO_DATE).all():
        with suppress(ValueError):
            return pd.to_datetime(series, format="ISO8601")
        if series.str.contains(_ISO_OFFSET).all():
            with suppress(ValueError):
                return pd.to_datetime(series, format="ISO8601", utc=True)
    return series


def with_years_as_dates(series: pd.Series) -> pd.Series:
    """Where dates are expected, text such as "1994" is the start of that year."""
    if series.dtype == "category" or pd.api.types.infer_dtype(series) != "string":
        return series
    return series.str.replace(r"^(\d{4})$", r"\1-01", regex=True)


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

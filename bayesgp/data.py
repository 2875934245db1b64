"""Users' arrays and tables as checked float64 arrays, and what it takes to read more of the same."""

import datetime
import hashlib
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from bayesgp.errors import suggestion

_DAY = pd.Timedelta(days=1)
_EPOCH = np.datetime64(0, "s")
_NUMBERS = {"floating", "integer", "mixed-integer-float", "boolean", "decimal", "empty"}
_DATES = {"datetime64", "datetime", "date", "period"}
_ISO_DATE = r"\d{4}-\d\d(?:$|-\d\d)"  # No number looks like this, and day and month cannot trade places.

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
            return np.array(self.categories)[values.astype(int)]
        if self.kind == "number":
            return values
        durations = np.round(values * 86400e6).astype("timedelta64[us]")
        return _EPOCH + durations if self.kind == "date" else durations


def is_timed(value: Any) -> bool:
    """Whether it is a date or a duration, or a list with one in it."""
    if isinstance(value, list | tuple):
        return any(map(is_timed, value))
    return isinstance(value, datetime.date | datetime.timedelta) or (
        isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "mM"
    )


def is_among(columns: Collection[str | int], name: str, position: int, count: int) -> bool:
    """Whether one of so many columns is listed, by its name or by its position from either end."""
    return not {name, position, position - count}.isdisjoint(columns)


def to_days(value: Any) -> Any:
    """A date or a duration, or a list of them, in days. Anything else comes back as it is."""
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return pd.Timedelta(value) / _DAY
    if isinstance(value, datetime.date | np.datetime64):
        return pd.Timestamp(value).timestamp() / 86400
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype.kind in "mM"):
        return [to_days(entry) for entry in value]
    return value


def _split(table: Any, argument: str) -> tuple[list[pd.Series], list[str] | None]:
    """The columns of anything table-like, and their names where it has any."""
    if isinstance(table, pd.DataFrame):
        if not table.columns.is_unique:
            raise ValueError(
                f"{argument} has two columns named {table.columns[table.columns.duplicated()][0]!r}."
            )
        return [table[name] for name in table], [str(name) for name in table]
    if isinstance(table, pd.Series | pd.Index):
        return [pd.Series(table)], None if table.name is None else [str(table.name)]
    native = nw.from_native(table, pass_through=True, allow_series=True, eager_only=True)
    if isinstance(native, nw.DataFrame | nw.Series):
        parts = list(native.iter_columns()) if isinstance(native, nw.DataFrame) else [native]
        series = [pd.Series(part.to_numpy()) for part in parts]
        for k, part in enumerate(parts):
            if zone := getattr(part.dtype, "time_zone", None):
                series[k] = series[k].dt.tz_localize("UTC").dt.tz_convert(zone)
        return series, [part.name for part in parts] if all(part.name for part in parts) else None
    if isinstance(table, dict):
        if any(np.ndim(column) > 1 for column in table.values()):
            raise ValueError(
                f"{argument} has a column with several dimensions. Flatten a grid with .ravel()."
            )
        return _split(pd.DataFrame(table), argument)
    if np.ma.is_masked(table):
        table = table.astype(float).filled(np.nan)
    try:
        array = np.atleast_1d(np.asarray(table))
    except ValueError as error:
        raise ValueError(f"The rows of {argument} are not all of one length.") from error
    if array.dtype.kind in "US":  # One word in a list turns all its numbers into text.
        array = np.atleast_1d(np.asarray(table, dtype=object))
    if array.ndim > 2:
        raise ValueError(f"{argument} has shape {array.shape}; it takes rows and columns only.")
    return [pd.Series(column, copy=False) for column in (array.T if array.ndim == 2 else [array])], None


def _refuse(bad: Any, series: pd.Series, where: str, problem: str, advice: str = "") -> None:
    if np.any(bad):
        row, count = int(np.argmax(bad)), int(np.sum(bad))
        value = series.iloc[row : row + 1].tolist()[0]
        more = f" ({count} such rows in all)" if count > 1 else ""
        raise ValueError(f"{where} has {problem} in row {row}: {value!r}{more}. {advice}".strip())


def _encode(series: pd.Series, name: str, where: str, categories: tuple | None) -> tuple[np.ndarray, Column]:
    """`categories` is None for a column of quantities, and empty where they are still to be found."""
    _refuse(series.isna(), series, where, "a missing value (NaN)", "Drop such rows, or fill them in.")
    if categories is not None:
        categories = categories or tuple(pd.Categorical(series.to_numpy()).categories.tolist())
        codes = pd.Index(categories).get_indexer(series)
        _refuse(codes < 0, series, where, f"a category that is not one of {list(categories)}")
        return codes.astype(float), Column(name, "category", categories)
    if isinstance(series.dtype, pd.CategoricalDtype):
        series = pd.Series(series.to_numpy())
    kind = pd.api.types.infer_dtype(series)
    if kind == "string" and series.str.match(_ISO_DATE).all():
        with suppress(ValueError):  # They then get the error for text.
            series, kind = pd.to_datetime(series, format="ISO8601"), "datetime"
    if kind in _DATES:
        series = pd.Series(pd.PeriodIndex(series).to_timestamp()) if kind == "period" else series
        zone = getattr(series.iloc[0], "tzinfo", None)
        moments = pd.to_datetime(series, utc=True).dt.tz_localize(None).to_numpy()
        return (moments - _EPOCH) / np.timedelta64(1, "D"), Column(name, "date", (), zone and str(zone))
    if kind in ("timedelta64", "timedelta"):
        return (pd.to_timedelta(series) / _DAY).to_numpy(), Column(name, "duration")
    if kind not in _NUMBERS:
        unreadable = np.array(
            [not isinstance(value, int | float | np.integer | np.floating) for value in series]
        )
        advice = "Dates as text must all be like 2024-01-31; read others with pd.to_datetime." * (
            kind == "string"
        )
        _refuse(
            unreadable, series, where, "text or another value that is not a real number or a date", advice
        )
    values = series.to_numpy(dtype=float)
    _refuse(np.isinf(values), series, where, "an infinite value")
    return values, Column(name)


def _where(argument: str, names: Sequence[str] | None, position: int, count: int) -> str:
    if names:
        return f"{argument}, column {names[position]!r},"
    return f"{argument}, column {position}," if count > 1 else argument


def _read(table: Any, argument: str, categorical: Collection[str | int] = ()) -> tuple[np.ndarray, "Schema"]:
    parts, names = _split(table, argument)
    if not parts or not len(parts[0]):
        raise ValueError(f"{argument} has no {'rows' if parts else 'columns'}.")
    count, stem = len(parts), argument.lower()
    labels = names or ([stem] if count == 1 else [f"{stem}{k}" for k in range(count)])
    encoded = [
        _encode(
            part,
            name,
            _where(argument, names, k, count),
            () if is_among(categorical, name, k, count) else None,
        )
        for k, (part, name) in enumerate(zip(parts, labels, strict=True))
    ]
    values, columns = zip(*encoded, strict=True)
    return np.column_stack(values), Schema(columns, named=names is not None)


@dataclass(frozen=True)
class Schema:
    """The columns of a table. `named` says whether the user gave their names."""

    columns: tuple[Column, ...]
    named: bool

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def position(self, column: str | int) -> int:
        count = len(self.columns)
        if column in self.names:
            return self.names.index(str(column))
        if isinstance(column, int | np.integer) and -count <= column < count:
            return int(column) % count
        raise ValueError(
            f"There is no column {column!r}; the columns are {self.names}.{suggestion(str(column), self.names)}"
        )

    def read(self, table: Any, argument: str) -> np.ndarray:
        """More rows with these columns, matched by name where both sides have names."""
        parts, names = _split(table, argument)
        lone_series = len(self.columns) == 1 and len(getattr(table, "shape", ())) == 1
        if names and self.named and not lone_series:
            missing, extra = (
                [n for n in a if n not in b] for a, b in ((self.names, names), (names, self.names))
            )
            if missing or extra:
                faults = [
                    f"{what} columns {which}"
                    for what, which in (("lacks the", missing), ("has extra", extra))
                    if which
                ]
                raise ValueError(f"{argument} {' and '.join(faults)}; the fit has {self.names}.")
            parts, names = [parts[names.index(name)] for name in self.names], self.names
        if len(parts) != len(self.columns):
            raise ValueError(f"{argument} has {len(parts)} column(s), and the fit has {len(self.columns)}.")
        if not len(parts[0]):
            raise ValueError(f"{argument} has no rows.")
        result = np.empty((len(parts[0]), len(parts)))
        for k, (part, column) in enumerate(zip(parts, self.columns, strict=True)):
            where = _where(argument, names, k, len(parts))
            result[:, k], found = _encode(part, column.name, where, column.categories or None)
            if found.kind != column.kind:
                raise ValueError(f"{where} holds {found.kind}s, and the fit has {column.kind}s there.")
            if bool(found.timezone) != bool(column.timezone):
                raise ValueError(
                    f"{where} has time zone {found.timezone}, and the fit has {column.timezone}."
                )
        return result


def read_inputs(X: Any, categorical: Collection[str | int] = ()) -> tuple[np.ndarray, Schema]:
    return _read(X, "X", categorical)


def read_errors(yerr: Any, rows: int) -> np.ndarray | None:
    """Known standard deviations: one for all rows, or one for each."""
    if yerr is None:
        return None
    values = _read(yerr, "yerr")[0]
    if values.shape not in ((rows, 1), (1, 1)):
        raise ValueError(
            f"yerr has shape {values.shape}; it takes one number, or one for each of {rows} rows."
        )
    _refuse(values[:, 0] < 0, pd.Series(values[:, 0]), "yerr", "a negative value")
    return np.broadcast_to(values[:, 0], rows).copy()


@dataclass(frozen=True, eq=False)
class Data:
    """X is rows × columns and y is rows × outputs, both in the user's row order."""

    X: np.ndarray
    y: np.ndarray
    yerr: np.ndarray | None
    inputs: Schema
    outputs: Schema

    def __post_init__(self) -> None:
        if len(self.X) != len(self.y):
            raise ValueError(f"X has {len(self.X)} rows and y has {len(self.y)}.")

    @classmethod
    def read(cls, X: Any, y: Any, yerr: Any = None, categorical: Collection[str | int] = ()) -> "Data":
        (points, inputs), (values, outputs) = read_inputs(X, categorical), _read(y, "y")
        if any(column.kind != "number" for column in outputs.columns):
            raise ValueError("y must hold numbers, not dates or durations.")
        return cls(points, values, read_errors(yerr, len(values)), inputs, outputs)

    def like(self, X: Any, y: Any, yerr: Any = None) -> "Data":
        """Other rows with the same columns."""
        values = self.outputs.read(y, "y")
        return replace(self, X=self.inputs.read(X, "X"), y=values, yerr=read_errors(yerr, len(values)))

    def extended(self, more: "Data") -> "Data":
        if (self.yerr is None) != (more.yerr is None):
            raise ValueError("Give yerr for the new rows if, and only if, the old rows have it.")
        yerr = None if self.yerr is None or more.yerr is None else np.append(self.yerr, more.yerr)
        return replace(self, X=np.vstack([self.X, more.X]), y=np.vstack([self.y, more.y]), yerr=yerr)

    @property
    def rows(self) -> int:
        return len(self.X)

    @cached_property
    def digest(self) -> str:
        """Equal for equal numbers."""
        parts = (self.X, self.y, np.zeros(0) if self.yerr is None else self.yerr)
        return hashlib.sha256(
            b"".join(part.tobytes() + str(part.shape).encode() for part in parts)
        ).hexdigest()


def first_repeat(table: np.ndarray) -> tuple[int, int] | None:
    """The first two rows that are equal."""
    later = pd.DataFrame(table).duplicated().to_numpy()
    if not later.any():
        return None
    second = int(later.argmax())
    return int((table == table[second]).all(axis=1).argmax()), second

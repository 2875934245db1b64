"""Anything table-like as a matrix, and the `Schema` that reads more rows of the same columns."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from bayesgp._utils.errors import suggestion
from bayesgp.data.columns import (
    Column,
    Role,
    encode_column,
    evident_categories,
    label_codes,
    refuse_near_misses,
    with_years_as_dates,
)


def is_among(columns: Collection[str | int], name: str, position: int, count: int) -> bool:
    """Whether one of so many columns is listed, by its name or by its position from either end."""
    return not {name, position, position - count}.isdisjoint(columns)


def _split(table: Any, argument: str) -> tuple[list[pd.Series], list[str] | None]:
    """The columns of anything table-like, and their names where it has any."""
    if isinstance(table, pd.DataFrame):
        names = pd.Index([str(name) for name in table])
        if not names.is_unique:
            raise ValueError(f"{argument} has two columns named {names[names.duplicated()][0]!r}.")
        return [table[name] for name in table], list(names)
    if isinstance(table, pd.Series | pd.Index):
        return [pd.Series(table)], None if table.name is None else [str(table.name)]
    native = nw.from_native(table, pass_through=True, allow_series=True, eager_only=True)
    if isinstance(native, nw.DataFrame | nw.Series):
        parts = list(native.iter_columns()) if isinstance(native, nw.DataFrame) else [native]
        series = [pd.Series(part.to_numpy()) for part in parts]
        for k, part in enumerate(parts):
            if part.dtype == nw.Enum:
                series[k] = series[k].astype(pd.CategoricalDtype(list(part.dtype.categories)))  # type: ignore[attr-defined]
            elif part.dtype == nw.Categorical:
                series[k] = series[k].astype("category")
            elif zone := getattr(part.dtype, "time_zone", None):
                series[k] = series[k].dt.tz_localize("UTC").dt.tz_convert(zone)
        return series, [part.name for part in parts] if all(part.name for part in parts) else None
    if isinstance(table, dict):
        dimensions = max(map(np.ndim, table.values()), default=1)
        if dimensions > 1:
            raise ValueError(
                f"{argument} has a column with several dimensions. Flatten a grid with .ravel()."
            )
        return _split(pd.DataFrame(table if dimensions else [table]), argument)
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


def _where(argument: str, names: Sequence[str] | None, position: int, count: int) -> str:
    if names:
        return f"{argument}, column {names[position]!r},"
    return f"{argument}, column {position}," if count > 1 else argument


def read_table(
    table: Any, argument: str, categorical: Collection[str | int] = (), fitted: bool = False
) -> tuple[np.ndarray, "Schema"]:
    """A matrix of rows × columns. In inputs that are to be `fitted`, categories need not be listed."""
    parts, names = _split(table, argument)
    if not parts or not len(parts[0]):
        raise ValueError(f"{argument} has no {'rows' if parts else 'columns'}.")
    count, stem = len(parts), argument.lower()
    labels = names or ([stem] if count == 1 else [f"{stem}{k}" for k in range(count)])
    values, columns = [], []
    for k, (part, name) in enumerate(zip(parts, labels, strict=True)):
        where, categories = _where(argument, names, k, count), None
        if is_among(categorical, name, k, count):
            categories = ()
        elif fitted:
            categories = evident_categories(part, where)
        encoded, column = encode_column(part, name, where, categories, fitted)
        values.append(encoded)
        columns.append(column)
    return np.column_stack(values), Schema(tuple(columns), named=names is not None)


@dataclass(frozen=True)
class Schema:
    """The columns of a table. `named` says whether the user gave their names."""

    columns: tuple[Column, ...]
    named: bool

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def quantities(self) -> list[int]:
        """The positions of the columns that hold numbers, dates or durations."""
        return [k for k, column in enumerate(self.columns) if column.kind != "category"]

    def position(self, column: str | int) -> int:
        """Text is a column's name, and a whole number is its position."""
        count, name = len(self.columns), str(column)
        if not isinstance(column, int | np.integer):
            if name in self.names:
                return self.names.index(name)
        elif name in self.names and self.names.index(name) not in (column, column + count):
            raise ValueError(
                f"Column {column} could be a position, or the label of the column at position "
                f"{self.names.index(name)}. For the label write {name!r}; the columns are {self.names}."
            )
        elif -count <= column < count:
            return int(column) % count
        raise ValueError(
            f"There is no column {column!r}; the columns are {self.names}.{suggestion(name, self.names)}"
        )

    def subset(self, positions: Sequence[int]) -> "Schema":
        return replace(self, columns=tuple(self.columns[k] for k in positions))

    def with_roles(self, roles: Mapping[str, Role], X: np.ndarray) -> "Schema":
        """With these roles by name, which the values in X must suit."""
        columns = tuple(replace(column, role=roles.get(column.name)) for column in self.columns)
        for column, values in zip(columns, X.T, strict=True):
            column.check(values, f"X, column {column.name!r},")
        return replace(self, columns=columns)

    def _matched(self, table: Any, argument: str) -> tuple[list[pd.Series], list[str] | None]:
        """As `_split`, in this schema's order. Of a table with names, other columns are ignored."""
        if isinstance(table, pd.Series) and len(self.columns) > 1 and set(self.names) <= set(table.index):
            table = table.to_frame().T.infer_objects()  # One row of a table.
        parts, names = _split(table, argument)
        lone_series = len(self.columns) == 1 and len(getattr(table, "shape", ())) == 1
        if names and self.named and not lone_series:
            if missing := [name for name in self.names if name not in names]:
                groups = [c.name for c in self.columns if c.role == "group" and c.name in missing]
                advice = ""
                if groups:
                    advice = f" For a new group, give {groups[0]!r} any label that the data lack."
                raise ValueError(f"{argument} lacks the columns {missing}; the fit has {self.names}.{advice}")
            parts, names = [parts[names.index(name)] for name in self.names], self.names
        if len(parts) != len(self.columns):
            raise ValueError(f"{argument} has {len(parts)} column(s), and the fit has {len(self.columns)}.")
        return parts, names

    def including(self, table: Any, argument: str) -> "Schema":
        """With the new groups that this table has, after the known ones."""
        columns = list(self.columns)
        if any(column.role == "group" for column in columns):
            for k, part in enumerate(self._matched(table, argument)[0]):
                if columns[k].role == "group":
                    new = part[label_codes(part, columns[k].categories) < 0].dropna().drop_duplicates()
                    refuse_near_misses(new, columns[k].categories, f"{argument}, column {columns[k].name!r},")
                    columns[k] = replace(columns[k], categories=(*columns[k].categories, *new.tolist()))
        return replace(self, columns=tuple(columns))

    def with_new_group(self) -> "Schema":
        """With one more label in each column of groups, which stands for a group without rows."""
        columns = (
            replace(c, categories=(*c.categories, "a new one")) if c.role == "group" else c
            for c in self.columns
        )
        return replace(self, columns=tuple(columns))

    def read(self, table: Any, argument: str, fitted: bool = False) -> np.ndarray:
        """More rows with these columns, matched by name where both sides have names."""
        parts, names = self._matched(table, argument)
        if not len(parts[0]):
            raise ValueError(f"{argument} has no rows.")
        result = np.empty((len(parts[0]), len(parts)))
        for k, (part, column) in enumerate(zip(parts, self.columns, strict=True)):
            where = _where(argument, names, k, len(parts))
            if column.kind == "date":
                part = with_years_as_dates(part)
            result[:, k], found = encode_column(part, column.name, where, column.categories or None, fitted)
            if found.kind != column.kind:
                raise ValueError(f"{where} holds {found.kind}s, and the fit has {column.kind}s there.")
            if bool(found.timezone) != bool(column.timezone):
                raise ValueError(
                    f"{where} has time zone {found.timezone}, and the fit has {column.timezone}."
                )
            column.check(result[:, k], where)
        return result

"""`Data`: the rows that a GP is fitted to."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.data.columns import refuse_rows
from bayesgp.data.schema import Schema, read_table


def read_inputs(X: Any, categorical: Collection[str | int] = ()) -> tuple[np.ndarray, Schema]:
    return read_table(X, "X", categorical)


def read_errors(yerr: Any, rows: int) -> np.ndarray | None:
    """Known standard deviations: one for all rows, or one for each."""
    if yerr is None:
        return None
    values = read_table(yerr, "yerr")[0]
    if values.shape not in ((rows, 1), (1, 1)):
        raise ValueError(
            f"yerr has shape {values.shape}; it takes one number, or one for each of {rows} rows."
        )
    refuse_rows(values[:, 0] < 0, pd.Series(values[:, 0]), "yerr", "a negative value")
    return np.broadcast_to(values[:, 0], rows).copy()


def _row_labels(table: Any) -> pd.Index | None:
    if isinstance(table, dict):
        series = {name: column for name, column in table.items() if isinstance(column, pd.Series)}
        return pd.DataFrame(series).index if series else None
    return table.index if isinstance(table, pd.Series | pd.DataFrame) else None


def require_one_order(**tables: Any) -> None:
    """Rows are paired by position. Refuse pandas objects whose indexes show that they would be mispaired."""
    indexes = {name: index for name, table in tables.items() if (index := _row_labels(table)) is not None}
    for (first, a), (second, b) in combinations(indexes.items(), 2):
        if len(a) == len(b) and not a.equals(b) and a.isin(b).all() and b.isin(a).all():
            raise ValueError(
                f"{first} and {second} have the same index labels in different orders. To pair the rows by "
                f"label, pass {second}.loc[{first}.index]; to pair them by position, {second}.to_numpy()."
            )


@dataclass(frozen=True, eq=False)
class Data:
    """X is rows × columns and y is rows × outputs, both in the user's row order.

    `originals` gives for each row the row of which it is a copy, or itself. It is None if none is a copy.
    """

    X: np.ndarray
    y: np.ndarray
    yerr: np.ndarray | None
    inputs: Schema
    outputs: Schema
    originals: np.ndarray | None = None

    def __post_init__(self) -> None:
        if len(self.X) != len(self.y):
            raise ValueError(f"X has {len(self.X)} rows and y has {len(self.y)}.")

    @classmethod
    def read(cls, X: Any, y: Any, yerr: Any = None, categorical: Collection[str | int] = ()) -> "Data":
        points, inputs = read_table(X, "X", categorical, fitted=True)
        values, outputs = read_table(y, "y")
        require_one_order(X=X, y=y, yerr=yerr)
        if any(column.kind != "number" for column in outputs.columns):
            raise ValueError("y must hold numbers, not dates or durations.")
        return cls(points, values, read_errors(yerr, len(values)), inputs, outputs)

    def like(self, X: Any, y: Any, yerr: Any = None) -> "Data":
        """Other rows with the same columns."""
        points, values = self.inputs.read(X, "X", fitted=True), self.outputs.read(y, "y")
        require_one_order(X=X, y=y, yerr=yerr)
        return replace(self, X=points, y=values, yerr=read_errors(yerr, len(values)), originals=None)

    def extended(self, more: "Data") -> "Data":
        if (self.yerr is None) != (more.yerr is None):
            raise ValueError("Give yerr for the new rows if, and only if, the old rows have it.")
        yerr = None if self.yerr is None or more.yerr is None else np.append(self.yerr, more.yerr)
        return Data(np.vstack([self.X, more.X]), np.vstack([self.y, more.y]), yerr, self.inputs, self.outputs)

    @cached_property
    def counted_rows(self) -> np.ndarray:
        """The positions of the rows that are not copies."""
        return np.arange(self.rows) if self.originals is None else np.unique(self.originals)

    def without_copies(self) -> "Data":
        if self.originals is None:
            return self
        rows = self.counted_rows
        yerr = None if self.yerr is None else self.yerr[rows]
        return Data(self.X[rows], self.y[rows], yerr, self.inputs, self.outputs)

    def with_copies(self, values: np.ndarray, axis: int = 0) -> np.ndarray:
        """Values for the counted rows, repeated so that each copy has those of its original."""
        if self.originals is None:
            return values
        return values.take(self.counted_rows.searchsorted(self.originals), axis)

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

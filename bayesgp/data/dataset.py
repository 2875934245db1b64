"""`Data`: the rows that a GP is fitted to."""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.data.row_data import RowData, joined, read_row_data, some_rows
from bayesgp.data.schema import Schema, read_table


def read_inputs(X: Any, categorical: Collection[str | int] = ()) -> tuple[np.ndarray, Schema]:
    return read_table(X, "X", categorical)


def count_rows(X: Any, categorical: Collection[str | int]) -> int:
    return len(read_table(X, "X", categorical, fitted=True)[0])


def _declared_classes(y: Any) -> tuple | None:
    """The two categories of a pandas Categorical, whether or not both occur."""
    dtype = y.dtypes.iloc[0] if isinstance(y, pd.DataFrame) else getattr(y, "dtype", None)
    if not isinstance(dtype, pd.CategoricalDtype):
        return None
    categories = dtype.categories
    if len(categories) > 2:
        categories = categories[categories.isin(np.ravel(y))]
    if len(categories) != 2:
        return None
    return tuple(categories if dtype.ordered else categories.sort_values())


def _read_classes(y: Any) -> tuple[np.ndarray, Schema]:
    """Two labels as 0 and 1, in sorted order or in that of an ordered Categorical."""
    codes, schema = read_table(y, "y", categorical=[0])
    labels = _declared_classes(y) or schema.columns[0].categories
    if labels in ((0,), (1,), (0, 1)) or codes.shape[1] > 1:
        return read_table(y, "y")
    if len(labels) == 1:
        raise ValueError(
            f"y has only one class, {labels[0]!r}. Give it as 0 or 1, to say which of two it is."
        )
    if len(labels) > 2:
        row = int(np.sort(np.unique(codes, return_index=True)[1])[2])
        raise ValueError(
            f"y has {len(labels)} different values, where a Bernoulli likelihood takes two classes: a third, "
            f"{labels[int(codes[row, 0])]!r}, is in row {row}. For successes out of several trials use "
            "likelihood='binomial', and for more classes bayesgp.sklearn.GPClassifier."
        )
    schema = replace(schema, columns=(replace(schema.columns[0], categories=labels),))
    return schema.read(y, "y"), schema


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
    row_data: RowData
    inputs: Schema
    outputs: Schema
    originals: np.ndarray | None = None
    row_labels: pd.Index | None = None  # Of a pandas X, until the fit is saved.

    def __post_init__(self) -> None:
        if len(self.X) != len(self.y):
            raise ValueError(f"X has {len(self.X)} rows and y has {len(self.y)}.")

    @classmethod
    def read(
        cls,
        X: Any,
        y: Any,
        row_data: Mapping[str, Any] | None = None,
        categorical: Collection[str | int] = (),
        classes: bool = False,
    ) -> "Data":
        """`categorical` lists the columns of X that hold categories. With `classes`, y holds two labels."""
        row_data = row_data or {}
        points, inputs = read_table(X, "X", categorical, fitted=True)
        values, outputs = _read_classes(y) if classes else read_table(y, "y")
        require_one_order(X=X, y=y, **row_data)
        if any(column.kind in ("date", "duration") for column in outputs.columns):
            raise ValueError("y must hold numbers, not dates or durations.")
        return cls(
            points, values, read_row_data(row_data, len(values)), inputs, outputs, None, _row_labels(X)
        )

    def like(self, X: Any, y: Any, row_data: Mapping[str, Any] | None = None) -> "Data":
        """Other rows with the same columns, and perhaps with new groups."""
        row_data = row_data or {}
        inputs = self.inputs.including(X, "X")
        points, values = inputs.read(X, "X", fitted=True), self.outputs.read(y, "y")
        require_one_order(X=X, y=y, **row_data)
        return Data(points, values, read_row_data(row_data, len(values)), inputs, self.outputs)

    def extended(self, more: "Data") -> "Data":
        row_data = joined(self.row_data, self.rows, more.row_data, more.rows)
        return Data(
            np.vstack([self.X, more.X]), np.vstack([self.y, more.y]), row_data, more.inputs, self.outputs
        )

    @cached_property
    def counted_rows(self) -> np.ndarray:
        """The positions of the rows that are not copies."""
        return np.arange(self.rows) if self.originals is None else np.unique(self.originals)

    def without_copies(self) -> "Data":
        return self if self.originals is None else self.subset(self.counted_rows)

    def subset(self, rows: np.ndarray) -> "Data":
        return Data(self.X[rows], self.y[rows], some_rows(self.row_data, rows), self.inputs, self.outputs)

    def with_copies(self, values: np.ndarray, axis: int = 0) -> np.ndarray:
        """Values for the counted rows, repeated so that each copy has those of its original."""
        if self.originals is None:
            return values
        return values.take(self.counted_rows.searchsorted(self.originals), axis)

    @property
    def rows(self) -> int:
        return len(self.X)

    def output_name(self, position: int) -> str:
        """What the function is, for labels: y, its rate, or the probability of one of its two classes."""
        column = self.outputs.columns[position]
        for size in ("exposure", "trials"):
            if size in self.row_data:
                return f"{column.name} / {size}"
        return f"P({column.name} = {column.categories[1]})" if column.categories else column.name

    @property
    def yerr(self) -> np.ndarray | None:
        return self.row_data.get("yerr")

    @cached_property
    def digest(self) -> str:
        """Equal for equal numbers."""
        parts = (self.X, self.y, self.row_data.get("yerr", np.zeros(0)))
        digest = hashlib.sha256(b"".join(part.tobytes() + str(part.shape).encode() for part in parts))
        for name in sorted(self.row_data.keys() - {"yerr"}):
            digest.update(name.encode() + self.row_data[name].tobytes())
        return digest.hexdigest()


def first_repeat(table: np.ndarray) -> tuple[int, int] | None:
    """The first two rows that are equal."""
    later = pd.DataFrame(table).duplicated().to_numpy()
    if not later.any():
        return None
    second = int(later.argmax())
    return int((table == table[second]).all(axis=1).argmax()), second

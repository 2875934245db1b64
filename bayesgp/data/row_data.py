"""What a row may bring besides X and y: a known error, an exposure, a number of trials, or censoring."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.data.columns import refuse_rows
from bayesgp.data.schema import read_table

type RowData = Mapping[str, np.ndarray]  # Those of `ROW_DATA` that were given, each with one value a row.

ROW_DATA = ("yerr", "exposure", "trials", "censored")


def _read(name: str, given: Any, rows: int) -> np.ndarray:
    table, schema = read_table(given, name)
    if table.shape not in ((rows, 1), (1, 1)):
        raise ValueError(
            f"{name} has shape {table.shape}; it takes one number, or one for each of {rows} rows."
        )
    if schema.columns[0].kind == "date":
        raise ValueError(f"{name} must hold numbers, not dates.")
    values = pd.Series(table[:, 0])
    if name == "censored":
        advice = "It is -1 where the true value is below y, 1 where it is above, and otherwise 0."
        if values.any() and pd.api.types.infer_dtype(np.ravel(given)) == "boolean":
            raise ValueError(f"censored holds True and False, which do not say on which side. {advice}")
        refuse_rows(~values.isin([-1, 0, 1]), values, name, "a value that is not -1, 0 or 1", advice)
    else:
        refuse_rows(values < 0, values, name, "a negative value")
    if name == "trials":
        refuse_rows(values % 1 != 0, values, name, "a value that is not a whole number")
    return np.broadcast_to(table[:, 0], rows).copy()


def read_row_data(given: Mapping[str, Any], rows: int) -> RowData:
    """Each is one number for all rows, one for each, or None."""
    return {name: _read(name, given[name], rows) for name in ROW_DATA if given.get(name) is not None}


def some_rows(row_data: RowData, rows: slice | np.ndarray) -> RowData:
    return {name: values[rows] for name, values in row_data.items()}


def joined(old: RowData, old_rows: int, new: RowData, new_rows: int) -> RowData:
    """Rows that say nothing of censoring are not censored. The others must be given for all rows or for none."""
    for name in ROW_DATA:
        if name != "censored" and (name in old) != (name in new):
            raise ValueError(f"Give {name} for the new rows if, and only if, the old rows have it.")
    return {
        name: np.append(old.get(name, np.zeros(old_rows)), new.get(name, np.zeros(new_rows)))
        for name in ROW_DATA
        if name in old or name in new
    }

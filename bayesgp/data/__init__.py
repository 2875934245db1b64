"""Users' arrays and tables as checked float64 arrays, and what it takes to read more of the same."""

from bayesgp.data.columns import Column
from bayesgp.data.dataset import Data, count_rows, first_repeat, read_inputs, require_one_order
from bayesgp.data.row_data import ROW_DATA, RowData, read_row_data, some_rows
from bayesgp.data.schema import Schema, is_among

__all__ = [
    "Column",
    "Data",
    "ROW_DATA",
    "RowData",
    "Schema",
    "count_rows",
    "first_repeat",
    "is_among",
    "read_row_data",
    "read_inputs",
    "require_one_order",
    "some_rows",
]

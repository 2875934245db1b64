"""The rows of a forecast."""

import numpy as np
import pandas as pd

from bayesgp._utils.checks import require_count
from bayesgp._utils.errors import require_memory
from bayesgp.data import Data
from bayesgp.data.calendar import later_values


def future_rows(data: Data, steps: int) -> pd.DataFrame:
    """So many steps past the last time, for each series: each combination of labels that the rows have."""
    require_count(steps, "steps")
    columns, quantities = data.inputs.columns, data.inputs.quantities
    if len(quantities) != 1 or not np.ptp(data.X[:, quantities]):
        raise ValueError(
            f"A forecast needs one column of dates or numbers, and the fit has {data.inputs.subset(quantities).names}. "
            "Give the future rows, with all their columns, to predict."
        )
    (time,) = quantities
    series = np.unique(np.delete(data.X, time, axis=1), axis=0) if len(columns) > 1 else np.empty((1, 0))
    require_memory(200 * steps * len(series), f"A forecast of {steps:,} steps")
    later = later_values(columns[time], data.X[:, time], steps)
    labels = np.insert(np.repeat(series, steps, axis=0), time, 0.0, axis=1)
    table = pd.DataFrame(
        {column.name: column.decode(codes) for column, codes in zip(columns, labels.T, strict=True)}
    )
    table[columns[time].name] = later[np.tile(np.arange(steps), len(series))]
    return table

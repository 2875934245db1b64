"""Dates and durations in arguments, which count in days."""

import datetime
from typing import Any

import numpy as np
import pandas as pd


def is_timed(value: Any) -> bool:
    """Whether it is a date or a duration, or a list with one in it."""
    if isinstance(value, list | tuple):
        return any(map(is_timed, value))
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "mM"
    return isinstance(value, datetime.date | datetime.timedelta)


def to_days(value: Any) -> Any:
    """A date or a duration, or a list of them, in days. Anything else comes back as it is."""
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return pd.Timedelta(value) / pd.Timedelta(days=1)
    if isinstance(value, datetime.date | np.datetime64):
        return pd.Timestamp(value).timestamp() / 86400
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype.kind in "mM"):
        return [to_days(entry) for entry in value]
    return value

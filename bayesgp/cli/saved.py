"""The commands that start from saved fits."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesgp import comparison
from bayesgp._utils.errors import FitWarning
from bayesgp.cli import output
from bayesgp.cli.reading.layout import Kind, Layout
from bayesgp.cli.reading.tables import read_table
from bayesgp.data import Data
from bayesgp.fit import Fit
from bayesgp.loading import load

_DAYS_IN_MONTH = 365.25 / 12


def _on_the_calendar(dates: pd.DatetimeIndex, days: float, steps: int) -> pd.DatetimeIndex | None:
    """Dates beyond the last, about `days` apart, in whole months or whole days on the local clock.

    None unless all the dates have the same time of day.
    """
    clock = dates.tz_localize(None)
    if len(set(clock.time)) > 1:
        return None
    months = round(days / _DAYS_IN_MONTH)
    if months and clock.is_month_end.all():
        step = pd.offsets.MonthEnd(months)
    elif months and len(set(clock.day)) == 1:
        step = pd.DateOffset(months=months)
    else:
        step = pd.DateOffset(days=round(days))
    later = pd.DatetimeIndex([clock[-1] + k * step for k in range(1, steps + 1)])
    return later.tz_localize(dates.tz, ambiguous=np.ones(steps, bool), nonexistent="shift_forward")


def _ahead(data: Data, steps: int) -> pd.DataFrame:
    """Rows beyond the last, at the usual gap."""
    column = data.inputs.columns[0]
    x = np.unique(data.X[:, 0])
    if len(data.inputs.columns) > 1 or column.kind == "category" or len(x) < 2:
        raise ValueError("--ahead needs a fit along one column of dates or numbers. Give a file of new rows.")
    gap = np.quantile(np.diff(x), 0.5, method="lower")
    values = pd.Index(column.decode(np.r_[x, x[-1] + gap * np.arange(1, steps + 1)]))
    if column.kind == "date":
        values = values.round("ms").tz_localize("UTC").tz_convert(column.timezone)
        if (later := _on_the_calendar(values[:-steps], gap, steps)) is not None:
            values = later
    return pd.DataFrame({column.name: values[-steps:]})


def _read(
    fit: Fit, data: Path, layout: Layout, row_columns: Mapping[str, str]
) -> tuple[pd.DataFrame, list[str]]:
    columns = fit.data.inputs.columns
    kinds: dict[str, Kind] = {column.name: column.kind for column in columns}
    kinds |= dict.fromkeys(row_columns.values(), "number")
    fitted = {column.name: fit.data.X[:, k] for k, column in enumerate(columns) if column.kind == "number"}
    rows, notes = read_table(data, kinds, layout, trusted=fitted)
    for column in columns:
        if column.categories:  # They are text in a CSV file, whatever they were in the fit.
            known = {str(label): label for label in column.categories}
            rows[column.name] = [known.get(str(label), label) for label in rows[column.name]]
    return rows, notes


def predict(
    path: Path,
    data: Path | int,
    layout: Layout,
    row_columns: Mapping[str, str],
    average: bool,
    **options: Any,
) -> pd.DataFrame:
    """`data` is a file of new rows, or a number of steps ahead. With `average`, the result is one weighted sum."""
    if isinstance(data, int) and row_columns:
        raise ValueError(
            f"--{min(row_columns)} names a column in a file of new rows, so it does not go with --ahead."
        )
    fit = load(path)
    notes: list[str] = []
    if isinstance(data, int):
        rows = _ahead(fit.data, data)
    else:
        rows, notes = _read(fit, data, layout, row_columns)
    if average:
        for name in {*options, *row_columns} - {"prob", "component", "weights"}:
            raise ValueError(f"--{name} does not go with --average or --weights.")
        for note in notes + fit.notes:
            output.tell(f"Note: {note}")
        return fit.average(rows, rows.get(row_columns.get("weights")), **options)
    for key in fit.data.row_data.keys() - row_columns.keys() - {"censored"}:
        notes.append(
            f"The fit was given --{key}. Pass --{key} to predict new observations as well as the function."
        )
    with warnings.catch_warnings(record=True, action="always", category=FitWarning) as raised:
        table = output.predictions(fit, rows, row_columns, **options)
    warned = [str(warning.message) for warning in raised if warning.category is FitWarning]
    for note in notes + fit.notes + warned:
        output.tell(f"Note: {note}")
    return table


def compare(paths: Sequence[Path], evidence: bool, **design: Any) -> pd.DataFrame:
    fits = {str(path): load(path) for path in paths}
    with warnings.catch_warnings(action="ignore", category=FitWarning):  # The table has a column for these.
        table = comparison.compare(fits, evidence, **design)
    for name, fit in fits.items():
        if not fit.converged:
            output.tell(f"Note: {name} has not converged, so its scores are not reliable.")
    return table.rename_axis("fit").reset_index()

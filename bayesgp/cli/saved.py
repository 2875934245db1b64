"""The commands that start from saved fits."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from bayesgp import comparison
from bayesgp._utils.errors import FitWarning
from bayesgp.cli import output
from bayesgp.cli.reading.layout import Kind, Layout
from bayesgp.cli.reading.tables import read_table
from bayesgp.fit import Fit
from bayesgp.loading import load
from bayesgp.results.future import future_rows


def tell_notes(fit: Fit, notes: Sequence[str]) -> None:
    for note in notes:
        output.tell(f"Note: {fit._for_command_line(note)}")


def read_rows(
    fit: Fit, data: Path, layout: Layout, row_columns: Mapping[str, str]
) -> tuple[pd.DataFrame, list[str]]:
    """A file's rows with the fit's input columns and these others, and the notes from reading it."""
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
        rows = future_rows(fit.data, data)
    else:
        rows, notes = read_rows(fit, data, layout, row_columns)
    if average:
        if others := {*options, *row_columns} - {"prob", "component", "weights"}:
            raise ValueError(f"--{min(others)} does not go with --average or --weights.")
        tell_notes(fit, notes + fit.notes)
        return fit.average(rows, rows.get(row_columns.get("weights")), **options)
    for key in fit.data.row_data.keys() - row_columns.keys() - {"censored"}:
        notes.append(
            f"The fit was given --{key}. Pass --{key} to predict new observations as well as the function."
        )
    table = output.predictions(fit, rows, row_columns, **options)
    tell_notes(fit, notes + fit.notes)
    return table


def compare(paths: Sequence[Path], evidence: bool, **design: Any) -> pd.DataFrame:
    fits = {str(path): load(path) for path in paths}
    with warnings.catch_warnings(action="ignore", category=FitWarning):  # The table has a column for these.
        table = comparison.compare(fits, evidence, **design)
    for name, fit in fits.items():
        if not fit.converged:
            output.tell(f"Note: {name} has not converged, so its scores are not reliable.")
    return table.rename_axis("fit").reset_index()

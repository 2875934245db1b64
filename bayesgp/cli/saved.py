"""The commands that start from saved fits."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from bayesgp import comparison
from bayesgp.cli import output
from bayesgp.cli.tables import Kind, Layout, read_table
from bayesgp.errors import FitWarning
from bayesgp.loading import load


def predict(path: Path, data: Path, layout: Layout, yerr: str | None, **options: Any) -> pd.DataFrame:
    fit = load(path)
    columns = fit.data.inputs.columns
    kinds: dict[str, Kind] = {column.name: column.kind for column in columns}
    rows, notes = read_table(data, kinds if yerr is None else kinds | {yerr: "number"}, layout)
    for column in columns:
        if column.categories:  # They are text in a CSV file, whatever they were in the fit.
            known = {str(label): label for label in column.categories}
            rows[column.name] = [known.get(str(label), label) for label in rows[column.name]]
    if yerr is None and fit.data.yerr is not None:
        notes.append(
            "The fit has an error column. Pass --yerr to predict new observations as well as the function."
        )
    table = output.predictions(fit, rows, yerr, **options)
    for note in notes + fit.notes:
        output.tell(f"Note: {note}")
    return table


def compare(paths: Sequence[Path], evidence: bool) -> pd.DataFrame:
    fits = {str(path): load(path) for path in paths}
    with warnings.catch_warnings(action="ignore", category=FitWarning):  # The table has a column for these.
        table = comparison.compare(fits, evidence)
    for name, fit in fits.items():
        if not fit.converged:
            output.tell(f"Note: {name} has not converged, so its scores are not reliable.")
    return table.rename_axis("fit").reset_index()

"""The command that writes the next runs."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from bayesgp._utils.errors import FitWarning
from bayesgp.cli import output, saved
from bayesgp.cli.reading.layout import Layout
from bayesgp.data import Column, Data
from bayesgp.decisions.space import as_table
from bayesgp.loading import load

_FORMS = "COLUMN=LOW..HIGH, with :log or :int after it if you like, COLUMN=A,B,C or COLUMN=VALUE"


def _value(text: str, column: Column) -> Any:
    text = text.strip()
    if column.kind == "category":
        return {str(label): label for label in column.categories}.get(text, text)
    try:
        if column.kind == "number":
            return int(text) if text.lstrip("+-").isdigit() else float(text)
        if column.kind == "duration":
            return pd.Timedelta(text)
        date = pd.to_datetime(text, format="ISO8601")
        return date if date.tz else date.tz_localize(column.timezone)
    except ValueError:
        raise ValueError(
            f"--input has {text!r} for {column.name!r}, which holds {column.kind}s. Write {_FORMS}."
        ) from None


def _values(text: str, column: Column) -> Any:
    """As `fit.suggest` takes them."""
    if column.kind == "category" or ".." not in text:
        return {_value(entry, column) for entry in text.split(",")}
    bounds, _, scale = text.rpartition(":")
    has_scale = scale in ("log", "int")  # A time of day has colons too.
    low, high = (_value(end, column) for end in (bounds if has_scale else text).split("..", 1))
    return (low, high, scale) if has_scale else (low, high)


def _inputs(data: Data, options: Sequence[str]) -> dict[str, Any]:
    """A column without an option keeps to the range or the categories of the data."""
    inputs, table = {}, as_table(data.inputs, data.X)
    for option in options:
        name, equals, text = option.partition("=")
        if not equals or not text:
            raise ValueError(f"--input takes {_FORMS}, not {option!r}.")
        column = data.inputs.columns[data.inputs.position(name.strip())]
        if column.name in inputs:
            raise ValueError(f"--input has {column.name!r} twice.")
        inputs[column.name] = _values(text, column)
    for column in (column for column in data.inputs.columns if column.name not in inputs):
        if column.kind == "category":
            inputs[column.name] = list(column.categories)
            continue
        low, high = table[column.name].min(), table[column.name].max()
        whole = column.kind == "number" and column.role is None and not (table[column.name] % 1).any()
        if whole:
            inputs[column.name] = (int(low), int(high), "int")
        else:
            inputs[column.name] = (low, high, "log") if column.role == "positive" else (low, high)
        what = "whole number" if whole else "value"
        output.tell(
            f"Note: {column.name!r} takes any {what} from {low} to {high}, as in the data. --input sets others."
        )
    return inputs


def suggest(
    path: Path,
    options: Sequence[str],
    candidates: Path | None,
    pending: Path | None,
    layout: Layout,
    **settings: Any,
) -> pd.DataFrame:
    if options and candidates:
        raise ValueError("Give either --input or --candidates.")
    fit, notes = load(path), []
    tables: dict[str, Any] = {}
    for key, file in {"inputs": candidates, "pending": pending}.items():
        if file:
            tables[key], more = saved.read_rows(fit, file, layout, {})
            notes += more
    if not candidates:
        tables["inputs"] = _inputs(fit.data, options)
    with warnings.catch_warnings(record=True, action="always", category=FitWarning) as raised:
        rows = fit.suggest(**tables, **settings)
    warned = [str(w.message) for w in raised if w.category is FitWarning]
    saved.tell_notes(fit, notes + fit.notes + warned)
    output.tell(f"{len(rows)} run(s) to {settings['goal']} {settings['output'] or fit.data.output_name(0)}.")
    return rows

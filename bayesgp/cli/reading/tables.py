"""A user's file as a table of numbers, dates and labels, with notes of all that was assumed or left out."""

import shlex
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from bayesgp.cli.reading.cells import Cells
from bayesgp.cli.reading.delimited import read_delimited
from bayesgp.cli.reading.header import position
from bayesgp.cli.reading.layout import Kind, Layout, RawTable
from bayesgp.cli.reading.missing import declared_for, find_codes, is_one_of, means_missing
from bayesgp.cli.reading.spelling import Spelling, spelling_of
from bayesgp.cli.reading.workbooks import read_workbook


def _read_parquet(path: Path, kinds: Mapping[str, Kind]) -> RawTable:
    with path.open("rb") as file:
        try:
            table = pd.read_parquet(file)
        except (ValueError, OSError) as error:
            raise ValueError(f"{path} cannot be read as Parquet: {error}") from error
    table = table.reset_index(drop=not any(table.index.names), allow_duplicates=True)
    positions = [position([str(name).strip() for name in table], name, str(path)) for name in kinds]
    columns = table.iloc[:, positions].set_axis(list(kinds), axis=1).set_axis(table.index + 1)
    return RawTable(columns, f"{path}, row")


def _read(path: Path, kinds: Mapping[str, Kind], layout: Layout) -> RawTable:
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xlsm"):
        return read_workbook(path, kinds, layout)
    if layout.sheet is not None:
        raise ValueError(f"--sheet is for .xlsx workbooks, and {path} is not one.")
    if suffix in (".parquet", ".pq"):
        return _read_parquet(path, kinds)
    return read_delimited(path, kinds, layout)


class _Column:
    """One wanted column: which of its cells are missing, and the values of the others.

    `empty` marks the cells without a value, `declared` those with a code from --missing, and `real` those with a
    number from --real.
    """

    def __init__(self, raw: RawTable, name: str, kind: Kind, layout: Layout) -> None:
        self.name, self.kind, self.values = name, kind, raw.columns[name]
        self.empty = self.values.isna()
        self.numbers = pd.Series(np.nan, self.values.index)  # NaN where a cell is not a number.
        self.cells: Cells | None = None
        self.found_labels = False  # Whether it was wanted as numbers or dates, and has words.
        codes = declared_for(name, layout.missing, raw.columns.columns, "--missing")
        self.declared = pd.Series(False, self.values.index)
        content = pd.api.types.infer_dtype(self.values)
        if content == "string":
            self._read_text(raw, codes, layout.spelling)
        elif kind != "category" and content in ("floating", "integer", "decimal"):
            self.numbers = self.values.astype("Float64").astype(float)
        elif codes:
            text = self.values.map(str).str.removesuffix(" 00:00:00")  # A date is declared without its time.
            self.declared = text.isin(codes)
        self.declared |= is_one_of(self.numbers, codes)
        self.real = is_one_of(self.numbers, declared_for(name, layout.real, raw.columns.columns, "--real"))

    def _read_text(self, raw: RawTable, codes: list[str], spelling: Spelling) -> None:
        text = self.values = self.values.fillna("").astype(str).str.strip()
        self.declared = text.isin(codes)
        if self.kind == "category":  # "NA", "None" and "***" are fair labels.
            self.empty = text == ""
            return
        self.empty = text.map(means_missing).astype(bool)
        typed = pd.Series(False, text.index) if raw.typed is None else raw.typed[self.name]
        if self.kind in ("number", "quantity", "number or class"):
            spelling = spelling_of(text[~typed & ~self.declared], raw.sample, spelling)
        self.cells = Cells(text, typed, self.name, raw.where, spelling, raw.allows_decimal_comma)
        filled = self.cells.only(~self.empty & ~self.declared)
        two_classes = self.kind == "number or class" and filled.text.str.casefold().nunique() == 2
        if (self.kind == "quantity" or two_classes) and filled.are_labels:
            filled.refuse_case_variants()
            self.kind, self.cells, self.found_labels = "category", None, True
            self.empty &= text.str.lower() != "none"  # No treatment is a treatment.
        else:
            self.numbers = self.cells.numbers_or_nan()

    def parsed(self, keep: pd.Series) -> pd.Series:
        if self.cells is None:
            return self.values[keep]
        cells = self.cells.only(keep)
        readers = {
            "number": cells.numbers,
            "number or class": cells.numbers,
            "date": cells.dates,
            "duration": cells.durations,
            "quantity": cells.numbers_or_dates,
        }
        return readers[self.kind]()


def _rows_to_keep(raw: RawTable, columns: list[_Column], drop_missing: bool) -> tuple[pd.Series, list[str]]:
    declared = pd.DataFrame({column.name: column.declared for column in columns}).any(axis=1)
    empty = pd.DataFrame({column.name: column.empty for column in columns})
    incomplete = empty.any(axis=1) & ~declared
    if incomplete.any() and not drop_missing:
        line = incomplete.idxmax()
        message = (
            f"{raw.where} {line}: column {empty.loc[line].idxmax()!r} has no value; {incomplete.sum()} row(s) are "
            "incomplete. Fill them in, or pass --drop-missing to leave them out."
        )
        if raw.typed is not None:
            message += (
                " A formula has no value if it gives an error, or until a spreadsheet program saves it."
            )
        raise ValueError(message)
    dropped = incomplete | declared
    notes = []
    if dropped.any():
        notes.append(
            f"Left out {dropped.sum()} row(s) with missing values; the first is {raw.where} {dropped.idxmax()}."
        )
    return ~dropped, notes


def _refuse_codes(
    raw: RawTable, columns: list[_Column], keep: pd.Series, trusted: Mapping[str, np.ndarray]
) -> None:
    """Stop at a number that looks like a code for a missing value, unless the user has said what it is."""
    codes = {
        column.name: find_codes(column.numbers[~column.declared & ~column.real], trusted.get(column.name, ()))
        for column in columns
    }
    for column in columns:
        for code in codes[column.name]:
            rows = keep & (column.numbers == code)
            if not rows.any():
                continue
            shown = f"{code:.0f}" if code % 1 == 0 and abs(code) < 1e15 else str(np.float32(code))
            # Where another column has this number as a real value, the advice must spare that column.
            real_elsewhere = any(
                (other.numbers == code).any() and code not in codes[other.name] for other in columns
            )
            argument = shlex.quote(f"{column.name}={shown}") if real_elsewhere else shown
            raise ValueError(
                f"{raw.where} {rows.idxmax()}: {shown} in column {column.name!r} looks like a code for a missing "
                f"value, since it is far from the other values; {rows.sum()} row(s) have it. Pass --missing "
                f"{argument} to leave them out, or --real {argument} to keep them."
            )


def _assumed_spellings(columns: list[_Column], keep: pd.Series, given: Spelling) -> list[str]:
    """A note for each column whose commas or points were read unasked. Beside decimal commas, 1.234 is in doubt."""
    texts = [column.cells.only(keep) for column in columns if column.cells is not None]
    assumed = [cells for cells in texts if cells.spelling != given]
    if any(cells.spelling.decimal == "," for cells in assumed):
        for cells in texts:
            if cells.spelling == given:
                cells.refuse_if_points_may_group()
    notes = [f"Read column {cells.name!r} with {cells.spelling.describe_marks()}." for cells in assumed]
    for cells in texts:
        if cells.points_may_group:
            notes.append(
                f"Read column {cells.name!r} with decimal points. If they stand between thousands, pass "
                "--decimal ',' --thousands '.'."
            )
    return notes


def read_table(
    path: Path, kinds: Mapping[str, Kind], layout: Layout, trusted: Mapping[str, np.ndarray] | None = None
) -> tuple[pd.DataFrame, list[str]]:
    """The named columns, under those names, and the notes. `trusted` has values of them that are known to be real."""
    raw = _read(path, kinds, layout)
    if not len(raw.columns):
        raise ValueError(f"{path} has no rows.")
    columns = [_Column(raw, name, kind, layout) for name, kind in kinds.items()]
    keep, dropped = _rows_to_keep(raw, columns, layout.drop_missing)
    if not keep.any():
        raise ValueError(f"{path} has no complete rows.")
    assumed = _assumed_spellings(columns, keep, layout.spelling)
    _refuse_codes(raw, columns, keep, trusted or {})
    table = pd.DataFrame({column.name: column.parsed(keep) for column in columns})
    for name in (column.name for column in columns if column.found_labels):
        table[name] = table[name].astype("category")
        labels = table[name].cat.categories
        assumed.append(
            f"Read column {name!r} as {len(labels)} categories: {', '.join(labels[:8])}{', ...' if len(labels) > 8 else ''}."
        )
    return table.reset_index(drop=True), raw.notes + assumed + dropped

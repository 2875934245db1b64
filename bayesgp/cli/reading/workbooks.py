"""Reading a sheet of an Excel workbook."""

import datetime
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from bayesgp.cli.reading.header import TOP_LINES, Header, Rows, find_header, position, width
from bayesgp.cli.reading.layout import Kind, Layout, RawTable
from bayesgp.cli.reading.rows import data_rows, named_columns, title_notes


@dataclass(frozen=True, eq=False)
class _Sheet:
    name: str
    values: list[list[Any]]  # A formula gives its saved value, and an error gives an empty cell.
    top: Rows
    header: Header


def _as_text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return repr(value).removesuffix(".0")  # As a label, 7 is "7", as it is in a CSV file.
    if isinstance(value, datetime.date):
        return value.isoformat()
    return str(value).strip()


def _rows(values: list[list[Any]], after: int, count: int | None = None) -> Rows:
    chosen = values[after:][:count]
    return {number: [_as_text(value) for value in row] for number, row in enumerate(chosen, after + 1)}


def _load(path: Path, sheet: str | None) -> dict[str, list[list[Any]]]:
    """The values of the sheet that is named, or else of every visible one."""
    with path.open("rb") as file:
        try:
            book = CalamineWorkbook.from_filelike(file)
            sheets = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
            if sheet is None:
                names = [each.name for each in sheets if each.visible == SheetVisibleEnum.Visible]
            else:
                names = [each.name for each in sheets if each.name.casefold() == sheet.casefold()]
                if not names:
                    raise ValueError(
                        f"{path} has no sheet {sheet!r}; it has {[each.name for each in sheets]}."
                    )
            return {
                name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
                for name in names
            }
        except CalamineError as error:
            raise ValueError(f"{path} cannot be read as an Excel workbook: {error}.") from error


def _choose(path: Path, kinds: Mapping[str, Kind], layout: Layout) -> tuple[_Sheet, list[str]]:
    """The one sheet that has the wanted columns, or else the nearest miss, and a note if there was a choice."""
    sheets = []
    for name, values in _load(path, layout.sheet).items():
        top = _rows(values, layout.skip_rows, TOP_LINES)
        if header := find_header({"": top}, kinds, layout.spelling):
            sheets.append(_Sheet(name, values, top, header))
    if not sheets:
        raise layout.empty_error(f"{path}, sheet {layout.sheet!r}" if layout.sheet else str(path))
    complete = [sheet.name for sheet in sheets if sheet.header.found == len(kinds)]
    if len(complete) > 1:
        raise ValueError(
            f"{path} has these columns on the sheets {complete}. Choose one: --sheet {complete[0]!r}."
        )
    best = max(sheets, key=lambda sheet: sheet.header.found)
    if len(sheets) == 1:
        return best, []
    return best, [f"Read the sheet {best.name!r} of {path}, the only one that has these columns."]


def read_workbook(path: Path, kinds: Mapping[str, Kind], layout: Layout) -> RawTable:
    sheet, notes = _choose(path, kinds, layout)
    header = sheet.header
    source = f"{path}, sheet {sheet.name!r}"
    where = f"{source}, row"
    positions = {name: position(header.names, name, source) for name in kinds}
    above = {number: row for number, row in sheet.top.items() if number < header.line}
    notes += title_notes(header, above, layout.spelling, where)
    count = width(header.names)
    below = _rows(sheet.values, header.line)
    # Remarks beside a table are common. A whole column without a name may mean that the names are shifted.
    rows, skipped = data_rows(header, {k: row[:count] for k, row in below.items()}, layout.spelling, where)
    unnamed = [number for number in rows if any(below[number][count : count + 1])]
    if len(unnamed) > len(rows) / 2:
        raise ValueError(
            f"{where} {unnamed[0]}: there are more cells than the header in row {header.line} has names, so it is "
            "unclear which is which. Give every column a name."
        )
    columns, sample = named_columns(header, rows, kinds, source)
    typed = {
        name: [not isinstance(sheet.values[number - 1][k], str) for number in rows]
        for name, k in positions.items()
    }
    return RawTable(columns, where, notes + skipped, sample, pd.DataFrame(typed, columns.index, dtype=bool))

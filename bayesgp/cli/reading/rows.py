"""Sorting the rows around a header into a title, comments, units and data."""

from collections.abc import Mapping
from itertools import islice, zip_longest

import pandas as pd

from bayesgp.cli.reading.header import COMMENT_MARKS, Header, Rows, position, width
from bayesgp.cli.reading.layout import Kind
from bayesgp.cli.reading.missing import means_missing
from bayesgp.cli.reading.spelling import Spelling, looks_like_a_value

_UNIT_ROWS = 3  # Data loggers write the units, the type and the statistic under each name.
_SAMPLE_ROWS = 1000


def title_notes(header: Header, above: Rows, spelling: Spelling, where: str) -> list[str]:
    """Say that the rows above the header were skipped, or refuse where they may be data."""
    for line, row in above.items():
        complete = width(row) == width(header.names) and len(header.measurements(row)) == len(header.measured)
        if header.measured and complete and header.fits(row, spelling):
            raise ValueError(
                f"{where} {line}: this looks like data, but it stands above the header. Move the header to the "
                f"top, or pass --skip-rows {header.line - 1} to leave out all that is above it."
            )
    notes = []
    if count := sum(any(row) for row in above.values()):
        notes.append(
            f"Skipped {count} row(s) of title or comments above the header, which is {where} {header.line}."
        )
    if header.in_comment:
        notes.append(f"Took the names of the columns from the comment at {where} {header.line}.")
    return notes


def _is_comment(row: list[str], header: Header, spelling: Spelling) -> bool:
    """The first character does not settle it: a label such as #7 and an error such as #N/A start alike."""
    first = row[0]
    if not first.startswith(COMMENT_MARKS):
        return False
    if any("\n" in cell for cell in row):  # An open quote may have swallowed rows of data.
        return False
    if header.sep == " " and not first.strip("#%/"):  # The mark stands alone.
        return True
    if means_missing(first) and len(row) >= width(header.names):
        return False
    if 0 in header.measured:  # No number or date starts with the mark.
        return True
    if not header.measured:
        return len(row) < width(header.names)
    return not any(looks_like_a_value(cell, spelling) for cell in header.measurements(row))


def _could_be_units(cells: list[str], spelling: Spelling) -> bool:
    if not cells or any(looks_like_a_value(cell, spelling) for cell in cells):
        return False
    return len(cells) > 1 or not cells[0][0].isdigit()  # Alone, "5 kg" or "2O24" is a faulty value.


def _unit_lines(rows: Rows, header: Header, spelling: Spelling) -> list[int]:
    """The first rows, if they have only words where the row after them has values."""
    lines: list[int] = []
    for line, row in rows.items():
        cells = header.measurements(row)
        if _could_be_units(cells, spelling):
            lines.append(line)
        elif cells:
            return lines
        if len(lines) > _UNIT_ROWS:
            break
    return []


def data_rows(header: Header, below: Rows, spelling: Spelling, where: str) -> tuple[Rows, list[str]]:
    """The rows under the header that are data, and notes about those that are not."""
    rows: Rows = {}
    comments, marked, notes = [], [], []
    for line, row in below.items():
        if not any(row):
            continue
        if _is_comment(row, header, spelling):
            comments.append(line)
            continue
        rows[line] = row
        if row[0].startswith(COMMENT_MARKS) and not means_missing(row[0]):
            marked.append(line)
    for line in _unit_lines(rows, header, spelling):
        units = ", ".join(header.measurements(rows.pop(line)))
        notes.append(f"Skipped {where} {line} as units: {units[:80]}.")
    if comments:
        notes.append(
            f"Skipped {len(comments)} comment(s) among the rows; the first is {where} {comments[0]}."
        )
    if marked:
        notes.append(
            f"Kept {len(marked)} row(s) that start like a comment but hold data; the first is {where} {marked[0]}."
        )
    return rows, notes


def named_columns(
    header: Header, rows: Rows, kinds: Mapping[str, Kind], source: str
) -> tuple[pd.DataFrame, list[tuple[str, ...]]]:
    """The wanted columns under the wanted names, and the first cells of every column."""
    columns = {}
    for name in kinds:
        k = position(header.names, name, source)
        columns[name] = [row[k] if k < len(row) else "" for row in rows.values()]
    sample = list(zip_longest(*islice(rows.values(), _SAMPLE_ROWS), fillvalue=""))
    return pd.DataFrame(columns, index=list(rows), dtype=str), sample

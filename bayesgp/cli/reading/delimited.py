"""Reading text files that have commas, semicolons, tabs, bars or spaces between their cells."""

import csv
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from bayesgp.cli.reading.header import COMMENT_MARKS, TOP_LINES, Header, Rows, find_header, position, width
from bayesgp.cli.reading.layout import Kind, Layout, RawTable
from bayesgp.cli.reading.rows import data_rows, named_columns, title_notes

_SEPARATORS = (",", ";", "\t", "|", " ")
_HEADER_LINES = 50  # Quoted names may hold line breaks, and so spread a header over this many lines.


def _separators(given: str | None) -> tuple[str, ...]:
    if given is None:
        return _SEPARATORS
    if given in ("tab", "\\t"):
        return ("\t",)
    if len(given) != 1:
        raise ValueError(f"--sep takes one character, or 'tab', not {given!r}.")
    return (given,)


def _read_lines(path: Path, encoding: str) -> list[str]:
    advice = (
        f"{path} is not {encoding} text. If it is CSV, name its encoding, such as --encoding cp1252 or "
        "--encoding utf-16. Save a workbook as .xlsx."
    )
    try:
        text = path.read_text(encoding).removeprefix("\ufeff")
    except UnicodeError as error:
        raise ValueError(advice) from error
    except LookupError as error:
        raise ValueError(f"--encoding: {error}.") from error
    if "\0" in text:
        raise ValueError(advice)
    return text.split("\n")


def _split(lines: list[str], start: int, sep: str, count: int | None = None) -> Rows:
    """All the rows from line number `start` on, or the first `count` of them."""
    stop = None if count is None else start - 1 + count * _HEADER_LINES
    chosen = lines[start - 1 : stop]
    if sep == " ":
        chosen = [line.expandtabs().strip() for line in chosen]
    reader = csv.reader((f"{line}\n" for line in chosen), delimiter=sep, skipinitialspace=True)
    rows: Rows = {}
    line = start
    for row in reader:
        rows[line] = [cell.strip() for cell in row]
        line = start + reader.line_num
        if len(rows) == count:
            break
    return rows


def _rows_below(header: Header, lines: list[str], where: str) -> Rows:
    # An added empty line comes back as a row of its own, unless an open quote has swallowed it.
    rows = _split([*lines, ""], header.line, header.sep)
    last_line, last_row = rows.popitem()
    if last_row:
        raise ValueError(f"{where} {last_line}: there is an unclosed quote.")
    del rows[header.line]
    return rows


def _starts_with_comment_mark(header: Header, below: Rows) -> bool:
    """Whether a first cell such as "#" marks a comment. It may also be the name of a column of row numbers."""
    if header.names[0] not in COMMENT_MARKS:
        return False
    rows = [row for row in below.values() if any(row) and not row[0].startswith(COMMENT_MARKS)]
    if all(len(row) < len(header.names) for row in rows):  # The data have no column for it.
        return True
    if header.sep != "\t" or header.names[0] != "#":  # Only a tab is a usual gap after a comment's mark.
        return False
    first = [row[0] for row in rows if row[0]]
    are_row_numbers = all(cell.isdigit() for cell in first) and len(set(first)) == len(first)
    return not are_row_numbers


def _lines_up(line: str, full_line: str) -> bool:
    """Whether each word starts or ends where the same word of a full line does."""
    pairs = zip(
        re.finditer(r"\S+", line.expandtabs()), re.finditer(r"\S+", full_line.expandtabs()), strict=False
    )
    return all(word.start() == other.start() or word.end() == other.end() for word, other in pairs)


def _check_short_rows(header: Header, rows: Rows, used: list[int], lines: list[str], where: str) -> None:
    """Between spaces, an empty cell leaves no trace and a name of two words looks like two names."""
    short = [line for line, row in rows.items() if len(row) < len(header.names)]
    if not short:
        return
    full = next((line for line, row in rows.items() if len(row) == len(header.names)), None)
    if full is None and max(used) >= len(used):  # A stray word stands before a name that is used.
        raise ValueError(
            f"{where} {short[0]}: there are {len(rows[short[0]])} cells for the header's {len(header.names)} "
            "names, so it is unclear which is which. Put quotes around names of several words, and remove "
            "words that are not names."
        )
    for line in short:
        text = lines[line - 1]
        has_wide_gap = re.search(r"^\s|\s\s|\t", text.rstrip())
        if full is not None and has_wide_gap and not _lines_up(text, lines[full - 1]):
            raise ValueError(
                f"{where} {line}: there are fewer cells than the header has names, and spaces do not show "
                "which is empty. Write NA in the empty cell."
            )


def _check_long_rows(header: Header, rows: Rows, where: str) -> None:
    count = width(header.names)
    for line, row in rows.items():
        if any(row[count:]):
            advice = "Give every column a name, and put quotes around values that hold the separator"
            if header.sep == ",":
                advice += ", such as numbers with decimal commas"
            raise ValueError(
                f"{where} {line}: there are more cells ({width(row)}) than the header on line {header.line} has "
                f"names ({count}), so it is unclear which is which. {advice}."
            )


def read_delimited(path: Path, kinds: Mapping[str, Kind], layout: Layout) -> RawTable:
    csv.field_size_limit(2**31 - 1)  # A column that is not used may hold whole documents or map shapes.
    lines = _read_lines(path, layout.encoding)
    where = f"{path}, line"
    top = range(layout.skip_rows + 1, min(layout.skip_rows + TOP_LINES, len(lines)) + 1)
    # Each line is split by itself, so that a stray quote in a title does not hide the header.
    splits = {
        sep: {line: _split(lines, line, sep, count=1)[line] for line in top}
        for sep in _separators(layout.sep)
    }
    header = find_header(splits, kinds, layout.spelling)
    if header is None:
        raise layout.empty_error(str(path))
    used = [position(header.names, name, str(path)) for name in kinds]
    above = {line: row for line, row in splits[header.sep].items() if line < header.line}
    below = _rows_below(header, lines, where)
    if 0 not in used and _starts_with_comment_mark(header, below):
        measured = [k - 1 for k in header.measured]
        header = replace(header, names=header.names[1:], measured=measured, in_comment=True)
    notes = title_notes(header, above, layout.spelling, where)
    rows, skipped = data_rows(header, below, layout.spelling, where)
    _check_long_rows(header, rows, where)
    if header.sep == " ":
        _check_short_rows(header, rows, used, lines, where)
    columns, sample = named_columns(header, rows, kinds, str(path))
    return RawTable(columns, where, notes + skipped, sample, allows_decimal_comma=header.sep != ",")

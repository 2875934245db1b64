"""Reading users' CSV and Parquet files."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from bayesgp.cli.cells import Cells, Spelling
from bayesgp.errors import suggestion

type Kind = Literal["number", "date", "duration", "category", "quantity"]  # A quantity is a number or a date.

_SEPARATORS = (",", ";", "\t", "|", " ")
_MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none"]
_TITLE_LINES = 100  # How far down a header is looked for, to say where it is.


@dataclass(frozen=True)
class Layout:
    """The options that say how a file is written, and whether incomplete rows may go."""

    sep: str | None = None
    encoding: str = "utf-8"
    skip_rows: int = 0
    drop_missing: bool = False
    spelling: Spelling = field(default_factory=Spelling)


def _key(name: Any) -> str:
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", str(name)).casefold()).strip()


def _position(header: list[str], name: str, path: Path) -> int:
    found = [k for k, cell in enumerate(header) if cell == name]
    found = found or [k for k, cell in enumerate(header) if _key(cell) == _key(name)]
    if len(found) > 1:
        raise ValueError(f"{path} has {len(found)} columns named {name!r}. Rename all but one.")
    if not found:
        shown = [cell[:40] for cell in header if cell][:30]
        hint = " For several columns, repeat the option." if "," in name else suggestion(name, header)
        raise ValueError(f"{path} has no column {name!r}; its header has {shown}.{hint}")
    return found[0]


def _header(lines: list[str], names: Collection[str], layout: Layout, path: Path) -> tuple[int, str]:
    """The header's place, and the separator under which it shows the most of these names."""
    separators = (
        _SEPARATORS if layout.sep is None else ({"\\t": "\t", "tab": "\t"}.get(layout.sep, layout.sep),)
    )
    if len(separators[0]) != 1:
        raise ValueError(f"--sep takes one character, or 'tab', not {layout.sep!r}.")
    wanted = set(map(_key, names))

    def split(line: str) -> tuple[int, int, str]:
        rows = {s: next(csv.reader([line], delimiter=s, skipinitialspace=True)) for s in separators}
        scores = [(len(wanted & set(map(_key, row))), len(row) * (s != " "), s) for s, row in rows.items()]
        return max(scores, key=lambda score: score[:2])

    filled = (k for k in range(layout.skip_rows, len(lines)) if lines[k].strip(' \t\r\n,;|"'))
    if (first := next(filled, None)) is None:
        raise ValueError(
            f"{path} is empty" + " after --skip-rows." * bool(layout.skip_rows) + "." * (not layout.skip_rows)
        )
    if (best := split(lines[first]))[0] < len(wanted):
        for k in range(first + 1, min(first + _TITLE_LINES, len(lines))):
            if split(lines[k])[0] == len(wanted):
                raise ValueError(
                    f"{path} has a title above its header, which is on line {k + 1}. Pass --skip-rows {k}."
                )
    return first, best[2]


def _read_csv(path: Path, names: Collection[str], layout: Layout) -> tuple[pd.DataFrame, str]:
    """The named columns as text, by line number, and the separator."""
    try:
        text = path.read_text(layout.encoding).removeprefix("\ufeff")
    except UnicodeError:
        text = "\0"
    except LookupError as error:
        raise ValueError(f"--encoding: {error}.") from error
    if "\0" in text:
        raise ValueError(
            f"{path} is not {layout.encoding} text. If it is CSV, name its encoding, such as --encoding cp1252 "
            "or --encoding utf-16. Save a workbook as CSV."
        )
    lines = text.split("\n")
    try:
        first, sep = _header(lines, names, layout, path)
        # Every line gets a row, however many cells it has, so that the checks below can name it.
        width = 1 + max(line.count(sep) for line in lines)
        options = {"dtype": str, "na_filter": False, "skip_blank_lines": False, "skipinitialspace": True}
        cells = pd.read_csv(io.StringIO("\n".join(lines[first:])), sep=sep, names=range(width), **options)
    except (csv.Error, pd.errors.ParserError) as error:
        raise ValueError(f"{path} cannot be read as CSV, perhaps for an unclosed quote: {error}") from error
    cells = cells.fillna("").apply(lambda column: column.str.strip()).set_axis(cells.index + first + 1)
    header, rows = cells.iloc[0].tolist(), cells.iloc[1:]
    positions = [_position(header, name, path) for name in names]
    rows = rows[(rows != "").any(axis=1)]
    last = max(k for k, cell in enumerate(header) if cell)
    if (spilled := (rows.iloc[:, last + 1 :] != "").any(axis=1)).any():
        raise ValueError(
            f"{path}, line {spilled.idxmax()}: there are more cells than the header has names. With decimal "
            "commas, pass --sep ';' --decimal ','; otherwise quote the values that hold the separator."
        )
    return rows.iloc[:, positions].set_axis(list(names), axis=1), sep


def _read_parquet(path: Path, names: Collection[str]) -> pd.DataFrame:
    with path.open("rb") as file:
        try:
            table = pd.read_parquet(file)
        except (ValueError, OSError) as error:
            raise ValueError(f"{path} cannot be read as Parquet: {error}") from error
    table = table.reset_index(drop=not any(table.index.names), allow_duplicates=True)
    positions = [_position([str(name).strip() for name in table], name, path) for name in names]
    return table.iloc[:, positions].set_axis(list(names), axis=1).set_axis(table.index + 1)


def read_table(path: Path, kinds: Mapping[str, Kind], layout: Layout) -> tuple[pd.DataFrame, list[str]]:
    """The named columns, under those names, and a note of any rows that were dropped."""
    if path.suffix.lower() in (".parquet", ".pq"):
        table, sep, where = _read_parquet(path, kinds), ",", f"{path}, row"
    else:
        (table, sep), where = _read_csv(path, kinds, layout), f"{path}, line"
    texts = [name for name in kinds if pd.api.types.infer_dtype(table[name]) == "string"]
    missing, notes = table.isna(), []
    for name in texts:
        table[name] = table[name].astype(str).str.strip()
        # "NA" and "None" are fair labels.
        missing[name] |= table[name].str.lower().isin([""] if kinds[name] == "category" else _MISSING)
    if count := int((incomplete := missing.any(axis=1)).sum()):
        line = incomplete.idxmax()
        if not layout.drop_missing:
            raise ValueError(
                f"{where} {line}: column {missing.loc[line].idxmax()!r} has no value; {count} row(s) are "
                "incomplete. Fill them in, or pass --drop-missing to leave them out."
            )
        table = table[~incomplete]
        notes.append(f"Left out {count} row(s) with missing values; the first is {where} {line}.")
    if not len(table):
        raise ValueError(f"{path} has no {'complete ' * bool(count)}rows.")
    for name in texts:
        cells = Cells(table[name], name, where, layout.spelling, continental=sep != ",")
        readers = {
            "number": cells.numbers,
            "date": cells.dates,
            "duration": cells.durations,
            "quantity": cells.quantities,
        }
        if kinds[name] in readers:
            table[name] = readers[kinds[name]]()
    return table.reset_index(drop=True), notes

"""Finding the header among a file's first lines, from the names that the command asks for."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bayesgp._utils.errors import suggestion
from bayesgp.cli.reading.layout import Kind
from bayesgp.cli.reading.missing import means_missing
from bayesgp.cli.reading.spelling import Spelling, looks_like_a_value

TOP_LINES = 1000  # How far down the header is looked for.
COMMENT_MARKS = ("#", "%", "//")
_LEADING_SYMBOLS = re.compile(r"^[^\w\s]+\s*")

type Rows = dict[int, list[str]]  # The cells of each line, by line number.


def _key(name: Any) -> str:
    """Equal for names that differ only in case, in Unicode's forms, or in what stands between their words."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", str(name)).casefold()).strip()


def position(names: list[str], name: str, source: str) -> int:
    """Of a name in a header. An exact match goes before a loose one."""
    found = [k for k, cell in enumerate(names) if cell == name]
    found = found or [k for k, cell in enumerate(names) if _key(cell) == _key(name)]
    if len(found) > 1:
        raise ValueError(f"{source} has {len(found)} columns named {name!r}. Rename all but one.")
    if not found:
        shown = [cell[:40] for cell in names if cell][:30]
        hint = " For several columns, repeat the option." if "," in name else suggestion(name, names)
        raise ValueError(f"{source} has no column {name!r}; its header has {shown}.{hint}")
    return found[0]


def width(cells: Sequence[str]) -> int:
    """The number of cells up to the last one that is filled."""
    count = len(cells)
    while count and not cells[count - 1]:
        count -= 1
    return count


@dataclass(frozen=True)
class Header:
    """A line, read as the names of the columns."""

    line: int
    sep: str
    names: list[str]
    in_comment: bool
    found: int  # How many of the wanted names it holds.
    measured: list[int]  # The positions of the wanted columns of numbers and dates.

    @classmethod
    def of(cls, line: int, sep: str, cells: list[str], kinds: Mapping[str, Kind]) -> "Header":
        wanted = {_key(name): kind for name, kind in kinds.items()}
        names, in_comment = cells, False
        bare = _LEADING_SYMBOLS.sub("", cells[0])
        if bare != cells[0] and _key(cells[0]) not in wanted:
            if sep == " " and not bare:
                names, in_comment = cells[1:], True
            elif bare and cells[0].startswith(COMMENT_MARKS):
                names, in_comment = [bare, *cells[1:]], True
        keys = [_key(name) for name in names]
        measured = [k for k, key in enumerate(keys) if key in wanted and wanted[key] != "category"]
        return cls(line, sep, names, in_comment, len(wanted.keys() & set(keys)), measured)

    def measurements(self, row: list[str]) -> list[str]:
        """What the row holds where numbers or dates belong, apart from missing values."""
        return [row[k] for k in self.measured if k < len(row) and not means_missing(row[k])]

    def fits(self, row: list[str], spelling: Spelling) -> bool:
        """Whether the row reads as data under this header."""
        if not any(row) or row[0].startswith(COMMENT_MARKS):
            return False
        if not self.measured:
            return True
        cells = self.measurements(row)
        return bool(cells) and all(looks_like_a_value(cell, spelling) for cell in cells)


def find_header(splits: Mapping[str, Rows], kinds: Mapping[str, Kind], spelling: Spelling) -> Header | None:
    """The line that holds the wanted names and has data under it, or else the nearest miss. None if all are empty.

    `splits` has the file's first lines as each possible separator would split them.
    """
    candidates: list[Header] = []
    misses: list[Header] = []
    for line in next(iter(splits.values())):
        rows = {sep: split[line] for sep, split in splits.items()}
        if fitting := [header for header in candidates if header.fits(rows[header.sep], spelling)]:
            return _header_of_row(fitting, rows)
        if not all(any(row) for row in rows.values()):
            continue
        best = max((Header.of(line, sep, row, kinds) for sep, row in rows.items()), key=_likeness)
        if best.found == len(kinds):
            candidates.append(best)
        else:
            misses.append(best)
    return max(candidates or misses, key=_likeness, default=None)


def _header_of_row(headers: list[Header], rows: Mapping[str, list[str]]) -> Header:
    """The likeliest of several lines with the wanted names, given the first row of data, split by each separator."""

    def rank(header: Header) -> tuple[bool, bool, int]:
        # A title or a comment may mention the names too, but it seldom has one word for each column.
        same_width = width(header.names) == width(rows[header.sep])
        return same_width, not header.in_comment, header.line

    return max(headers, key=rank)


def _likeness(header: Header) -> tuple[int, int]:
    """How much a line is like the header: first by the wanted names that it holds, and then by its cells."""
    cells = 0 if header.sep == " " else len(header.names)  # Spaces split any sentence into many cells.
    return header.found, cells

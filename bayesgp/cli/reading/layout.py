"""What the readers of input files are told, and what they hand back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import pandas as pd

from bayesgp.cli.reading.spelling import Spelling

# A quantity is a number or a date.
type Kind = Literal["number", "date", "duration", "category", "quantity", "number or class"]


@dataclass(frozen=True)
class Layout:
    """The options that say how a file is written, and which of its rows may go."""

    sep: str | None = None
    encoding: str = "utf-8"
    skip_rows: int = 0
    drop_missing: bool = False
    spelling: Spelling = field(default_factory=Spelling)
    sheet: str | None = None
    missing: Sequence[str] = ()
    real: Sequence[str] = ()

    def empty_error(self, source: str) -> ValueError:
        return ValueError(
            f"{source} is empty after --skip-rows." if self.skip_rows else f"{source} is empty."
        )


@dataclass(frozen=True, eq=False)
class RawTable:
    """The columns that were asked for, by line or row number, before their text becomes numbers and dates."""

    columns: pd.DataFrame
    where: str  # What goes before that number in a message, such as "data.csv, line".
    notes: list[str] = field(default_factory=list)
    sample: Sequence[Sequence[str]] = ()  # The first cells of every column, to show how numbers are written.
    typed: pd.DataFrame | None = None  # True where a workbook holds a number or a date, and not text.
    allows_decimal_comma: bool = False  # True for a text file whose separator is not the comma.

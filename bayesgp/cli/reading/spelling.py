"""How a file writes its numbers and dates: as the options say, or in the only way that fits."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd
from pandas.tseries.api import guess_datetime_format

NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
GROUPED = r"[+-]?[1-9]\d{{0,2}}(?:{0}\d{{3}})+"  # To be formatted with the mark between the groups.
_SPACES = "[ \u00a0\u202f]"
_DIGITS_AND_MARKS = rf"[+\-−]?[.,]*\d(?:[\d.,]|{_SPACES})*(?:[eE][+-]?\d+)?"


@dataclass(frozen=True)
class Spelling:
    """The options that say how values are written."""

    decimal: str | None = None
    thousands: str | None = None
    date_format: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"--decimal takes '.' or ',', not {self.decimal!r}.")
        if self.thousands == (self.decimal or "."):
            raise ValueError("--thousands must differ from the decimal mark; set that with --decimal.")

    def normalize(self, text: pd.Series) -> pd.Series:
        """The numbers as Python writes them: with a decimal point and no grouping."""
        text = text.str.replace("−", "-")
        if mark := self.thousands:
            text = text.str.replace(_SPACES, " ", regex=True)
            decimals = rf"(?:{re.escape(self.decimal or '.')}\d*)?"
            grouped = text.str.replace(mark, "_").str.fullmatch(GROUPED.format("_") + decimals)
            text = text.mask(grouped, text.str.replace(mark, ""))
        return text.str.translate(str.maketrans(",.", ".,")) if self.decimal == "," else text

    def reads(self, text: pd.Series) -> pd.Series:
        """Which cells are numbers in this spelling."""
        return self.normalize(text).str.fullmatch(NUMBER)

    def describe_marks(self) -> str:
        if self.thousands is None:
            return "decimal commas"
        if self.thousands == " ":
            return "decimal commas, and spaces between thousands"
        if self.thousands == ".":
            return "decimal commas, and points between thousands"
        return "decimal points, and commas between thousands"


def _proves(text: pd.Series, spelling: Spelling) -> bool:
    """Whether all the numbers in a column fit this spelling, and one of them would not with the marks swapped."""
    numbers = text[text.str.fullmatch(_DIGITS_AND_MARKS)].str.replace(_SPACES, " ", regex=True)
    swapped = Spelling(".", ",") if spelling.decimal == "," else Spelling(",", ".")
    shows_mark = numbers.str.contains(spelling.thousands or spelling.decimal, regex=False)
    if spelling.thousands == " ":  # Spaces alone do not show what a comma means.
        shows_mark &= numbers.str.contains(",", regex=False)
    return bool(spelling.reads(numbers).all() and (shows_mark & ~swapped.reads(numbers)).any())


def spelling_of(text: pd.Series, sample: Sequence[Sequence[str]], given: Spelling) -> Spelling:
    """The spelling of a column that has commas in its numbers, where the file allows only one. Else `given`."""
    if given.decimal or given.thousands or not text.str.contains(",", regex=False).any():
        return given
    for decimal, thousands in ((",", None), (",", "."), (",", " "), (".", ",")):
        spelling = replace(given, decimal=decimal, thousands=thousands)
        if _proves(text, spelling):
            return spelling
    # A column of numbers like 1,234 could be either, but another column may show what the comma means.
    commas = replace(given, decimal=",")
    numbers = text[text.str.fullmatch(_DIGITS_AND_MARKS)]
    if numbers.empty or not commas.reads(numbers).all():
        return given
    others = [pd.Series(column, dtype=str) for column in sample]
    has_commas = any(_proves(other, commas) for other in others)
    has_points = any(_proves(other, Spelling(".")) for other in others)
    return commas if has_commas and not has_points else given


def looks_like_a_value(cell: str, spelling: Spelling) -> bool:
    """Whether it is meant as a number or a date, even a faulty one, and not as a name or a unit."""
    if not re.search(r"\d", cell):
        return False
    if re.fullmatch(r"\W*\d[\W\deETZ]*", cell):  # No letters but those of 1e3 and of ISO dates.
        return True
    if spelling.date_format not in (None, "none"):
        return pd.notna(pd.to_datetime(cell, format=spelling.date_format, errors="coerce"))
    with warnings.catch_warnings(action="ignore"):
        return guess_datetime_format(cell) is not None

"""A column of text as numbers or dates. What could be read in two ways is refused, with the option that settles it."""

import re
import warnings
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from bayesgp.cli.reading.spelling import GROUPED, NUMBER, Spelling

_COMPACT_DATES = {"%Y%m": 6, "%Y%m%d": 8, "%Y%m%d%H": 10, "%Y%m%d%H%M": 12}  # With their digits.
_SMALL = r"[+-]?\d{1,3}"
_ZONED = r"\d:\d\d.*(?:Z|UTC|[+-]\d\d(?::?\d\d)?)$"
_MISSING_ADVICE = "If it stands for a missing value, declare it with --missing."
_FORMAT_ADVICE = "If these are dates, give their form, such as --date-format '%d/%m/%Y'."


@dataclass(frozen=True, eq=False)
class Cells:
    """The cells of one column, by line number. `where` goes before that number in a message."""

    text: pd.Series
    stored: pd.Series  # True for a workbook's own numbers and dates, which no option about spelling concerns.
    name: str
    where: str
    spelling: Spelling
    continental: bool = False  # Whether the file's separator leaves the comma free to be a decimal mark.

    def only(self, rows: pd.Series) -> "Cells":
        return replace(self, text=self.text[rows], stored=self.stored[rows])

    def _refuse(self, bad: pd.Series, problem: str) -> NoReturn:
        line = bad.idxmax()
        raise ValueError(f"{self.where} {line}: {self.text[line][:40]!r} in column {self.name!r} {problem}")

    def _plain(self) -> pd.Series:
        return self.spelling.plain(self.text).mask(self.stored, self.text)

    def refuse_if_points_may_group(self) -> None:
        """Stop if every point in the column could stand between thousands, as in 987 and 1.234."""
        text = self._plain()[~self.stored]
        dotted = text.str.fullmatch(GROUPED.format(r"\."))
        if dotted.any() and (dotted | text.str.fullmatch(_SMALL)).all():
            self._refuse(
                dotted,
                "may have a decimal point or grouped thousands. Pass --decimal '.', or --decimal ',' --thousands '.'.",
            )

    @property
    def points_may_group(self) -> bool:
        """Whether every value is like 10.012, in a file that could have decimal commas."""
        dotted = self.text.str.fullmatch(GROUPED.format(r"\.")) & ~self.stored
        return self.continental and not self.spelling.decimal and bool(dotted.all())

    def numbers_or_nan(self) -> pd.Series:
        text = self._plain()
        return text[text.str.fullmatch(NUMBER)].astype(object).astype(float).reindex(text.index)

    def numbers(self, advice: str = _MISSING_ADVICE) -> pd.Series:
        text = self._plain()
        if (bad := ~text.str.fullmatch(NUMBER)).any():
            if re.fullmatch(r"(?=.*\d)[-+−\deE.,'’\s]+", self.text[bad.idxmax()]):
                advice = (
                    "Say how numbers are written: --decimal ',' for decimal commas, --thousands for grouping."
                )
            self._refuse(bad, f"is not a number. {advice}")
        if self.continental and not self.spelling.decimal and text.str.fullmatch(_SMALL).any():
            self.refuse_if_points_may_group()
        values = text.astype(object).astype(float)
        if np.isinf(values).any():
            self._refuse(np.isinf(values), "is too large.")
        return values

    def _as(self, form: str) -> pd.Series:
        zoned = self.text.str.contains(_ZONED)
        if zoned.any() and not zoned.all():
            self._refuse(zoned != zoned.iloc[0], "differs from the first row in having a time zone or not.")
        moments = pd.to_datetime(self.text, format=form, errors="coerce", utc=bool(zoned.any()))
        if self.stored.any():
            own_dates = self.text[self.stored & ~self.text.str.fullmatch(NUMBER)]
            own = pd.to_datetime(own_dates, format="ISO8601", errors="coerce")
            moments = pd.concat([moments.drop(own.index), own]).sort_index()
        if form == "ISO8601":  # pandas reads a code such as -9999 as a year.
            moments = moments.mask(self.text.str.fullmatch(NUMBER) & ~self.text.str.match(r"[12]\d{3}"))
        return moments.where(self.text.str.contains(r"\d"))  # pandas reads "now" and "today" too.

    def _guessed_forms(self) -> list[str]:
        """Day first and month first, as far as the first value allows."""
        with warnings.catch_warnings(action="ignore"):
            forms = [guess_datetime_format(self.text.iloc[0], dayfirst=first) for first in (False, True)]
        found = [
            form for form in dict.fromkeys(forms) if form and "%Y" in form and not form.startswith("%Y-%d")
        ]
        found = [
            form for form in found if not (form.startswith("%Y") and 0 < form.find("%d") < form.find("%m"))
        ]
        # "May" is both a full name and a short one.
        return [*found, *(form.replace("%B", "%b") for form in found if "%B" in form)]

    def dates(self) -> pd.Series:
        given = self.spelling.date_format
        if given is None and (iso := self._as("ISO8601")).notna().all():
            return iso
        readings = {
            form: self._as(form) for form in ([given] if given else self._guessed_forms() or ["ISO8601"])
        }
        whole = [(form, moments) for form, moments in readings.items() if moments.notna().all()]
        if not whole:
            best = max(readings.values(), key=lambda moments: moments.count())
            problem = (
                f"is not a date of the form {given!r}."
                if given
                else f"is not a date that can be read. {_FORMAT_ADVICE}"
            )
            self._refuse(best.isna(), f"{problem} {_MISSING_ADVICE}")
        (form, moments), (other_form, other) = whole[0], whole[-1]
        if (moments != other).any():
            self._refuse(
                moments != other,
                f"may have the day or the month first. Pass --date-format '{other_form}' or --date-format '{form}'.",
            )
        return moments

    def durations(self) -> pd.Series:
        values = pd.to_timedelta(self.text, errors="coerce")
        if (bad := values.isna() | self.text.str.fullmatch(NUMBER)).any():
            self._refuse(bad, "is not a duration, such as '2 days' or '01:30:00'.")
        return values

    def quantities(self) -> pd.Series:
        """Numbers or dates, whichever the first value is."""
        form = self.spelling.date_format
        if form == "none":
            return self.numbers()
        if form is not None and pd.notna(self._as(form).iloc[0]):
            return self.dates()
        if not self._plain().iloc[:1].str.fullmatch(NUMBER).all():
            dated = pd.notna(self._as("ISO8601").iloc[0]) or self._guessed_forms()
            return (
                self.dates()
                if dated and self.text.iloc[0].strip("0123456789,")
                else self.numbers(f"{_FORMAT_ADVICE} {_MISSING_ADVICE}")
            )
        for compact_form, digits in _COMPACT_DATES.items() if form is None else ():
            compact = self.text.str.fullmatch(rf"(18|19|20|21)\d{{{digits - 2}}}")
            # A few six-digit numbers, such as coordinates, can end like months by chance.
            telling = digits > 6 or self.text.nunique() >= 6
            if compact.all() and telling and self._as(compact_form).notna().all():
                self._refuse(
                    compact,
                    f"may be a date or a number. Pass --date-format '{compact_form}' or --date-format none.",
                )
        return self.numbers()

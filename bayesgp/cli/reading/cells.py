"""A column of text as numbers or dates. What could be read in two ways is refused, with the option that settles it."""

import re
import shlex
import warnings
import zoneinfo
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from bayesgp.cli.reading.spelling import GROUPED, NUMBER, Spelling
from bayesgp.data.columns import repeat_enough

_COMPACT_DATES = {"%Y%m": 6, "%Y%m%d": 8, "%Y%m%d%H": 10, "%Y%m%d%H%M": 12}  # With their digits.
_UP_TO_THREE_DIGITS = r"[+-]?\d{1,3}"
_GROUPED_BY_POINTS = GROUPED.format(r"\.")
_NUMBER_LIKE = r"(?=.*\d)[-+−\deE.,'’\s]+"  # Digits, with nothing but signs and marks that numbers may have.
_ZONED = r"\d:\d\d.*(?:Z|UTC|[+-]\d\d(?::?\d\d)?)$"
_NAMED_MONTH = r"(?i)(\w+,? )?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|q[1-4])\w*\W+\d"
_MISSING_ADVICE = "If it stands for a missing value, declare it with --missing."
_FORMAT_ADVICE = "If these are dates, give their form, such as --date-format '%d/%m/%Y'."


def _zone_of(moments: pd.Series, text: pd.Series) -> str:
    """A time zone that has the offsets in the text, if they change as for summer time. Otherwise UTC."""
    parts = text.str.extract(r"([+-])(\d\d):?(\d\d)?$").fillna({0: "+", 1: "0", 2: "0"})
    seconds = np.where(parts[0] == "-", -1, 1) * (3600 * parts[1].astype(int) + 60 * parts[2].astype(int))
    offsets = seconds.set_axis(moments).sort_index()
    around_changes = offsets[(offsets != offsets.shift(1)) | (offsets != offsets.shift(-1))]
    for name in sorted(zoneinfo.available_timezones()) if offsets.nunique() > 1 else ():
        if all(
            at.tz_convert(name).utcoffset().total_seconds() == given for at, given in around_changes.items()
        ):
            return name
    return "UTC"


def _is_plausible(form: str) -> bool:
    """Whether a form of dates has the whole year, and is not year-day-month, which nobody writes."""
    day_before_month = 0 < form.find("%d") < form.find("%m")
    year_day_month = form.startswith("%Y-%d") or (form.startswith("%Y") and day_before_month)
    return "%Y" in form and not year_day_month


@dataclass(frozen=True, eq=False)
class Cells:
    """The cells of one column, by line number. `where` goes before that number in a message."""

    text: pd.Series
    typed: pd.Series  # True for a workbook's own numbers and dates, which no option about spelling concerns.
    name: str
    where: str
    spelling: Spelling
    allows_decimal_comma: bool = False

    def only(self, rows: pd.Series) -> "Cells":
        return replace(self, text=self.text[rows], typed=self.typed[rows])

    def _refuse(self, bad: pd.Series, problem: str) -> NoReturn:
        line = bad.idxmax()
        raise ValueError(f"{self.where} {line}: {self.text[line][:40]!r} in column {self.name!r} {problem}")

    def _normalized(self) -> pd.Series:
        return self.spelling.normalize(self.text).mask(self.typed, self.text)

    @property
    def _decimal_mark_unknown(self) -> bool:
        return self.allows_decimal_comma and not self.spelling.decimal

    def refuse_if_points_may_group(self) -> None:
        """Stop if every point in the column could stand between thousands, as in 987 and 1.234."""
        text = self._normalized()[~self.typed]
        dotted = text.str.fullmatch(_GROUPED_BY_POINTS)
        if dotted.any() and (dotted | text.str.fullmatch(_UP_TO_THREE_DIGITS)).all():
            self._refuse(
                dotted,
                "may have a decimal point or grouped thousands. Pass --decimal '.', or --decimal ',' --thousands '.'.",
            )

    @property
    def points_may_group(self) -> bool:
        """Whether every value is like 10.012, in a file that could have decimal commas."""
        dotted = self.text.str.fullmatch(_GROUPED_BY_POINTS) & ~self.typed
        return self._decimal_mark_unknown and bool(dotted.all())

    def numbers_or_nan(self) -> pd.Series:
        text = self._normalized()
        return text[text.str.fullmatch(NUMBER)].astype(object).astype(float).reindex(text.index)

    def numbers(self, advice: str = _MISSING_ADVICE) -> pd.Series:
        text = self._normalized()
        bad = ~text.str.fullmatch(NUMBER)
        if bad.any():
            if re.fullmatch(_NUMBER_LIKE, self.text[bad.idxmax()]):
                advice = (
                    "Say how numbers are written: --decimal ',' for decimal commas, --thousands for grouping."
                )
            self._refuse(bad, f"is not a number. {advice}")
        if self._decimal_mark_unknown and text.str.fullmatch(_UP_TO_THREE_DIGITS).any():
            self.refuse_if_points_may_group()
        values = text.astype(object).astype(float)
        if np.isinf(values).any():
            self._refuse(np.isinf(values), "is too large.")
        return values

    def _as_dates(self, form: str) -> pd.Series:
        """The cells read in this form, with NaT for those that do not fit it."""
        zoned = self.text.str.contains(_ZONED)
        if zoned.any() and not zoned.all():
            self._refuse(zoned != zoned.iloc[0], "differs from the first row in having a time zone or not.")
        moments = pd.to_datetime(self.text, format=form, errors="coerce", utc=bool(zoned.any()))
        if zoned.any() and moments.notna().all():
            moments = moments.dt.tz_convert(_zone_of(moments, self.text))
        if self.typed.any():
            typed_text = self.text[self.typed & ~self.text.str.fullmatch(NUMBER)]
            typed_dates = pd.to_datetime(typed_text, format="ISO8601", errors="coerce")
            moments = pd.concat([moments.drop(typed_dates.index), typed_dates]).sort_index()
        if form == "ISO8601":  # pandas reads a code such as -9999 as a year.
            moments = moments.mask(self.text.str.fullmatch(NUMBER) & ~self.text.str.match(r"[12]\d{3}"))
        return moments.where(self.text.str.contains(r"\d"))  # pandas reads "now" and "today" too.

    def _guessed_forms(self) -> list[str]:
        """Day first and month first, as far as the first value allows."""
        with warnings.catch_warnings(action="ignore"):
            forms = [guess_datetime_format(self.text.iloc[0], dayfirst=first) for first in (False, True)]
        found = [form for form in dict.fromkeys(forms) if form and _is_plausible(form)]
        # "May" is both a full name and a short one.
        return [*found, *(form.replace("%B", "%b") for form in found if "%B" in form)]

    def dates(self) -> pd.Series:
        given = self.spelling.date_format
        if given is None:
            iso = self._as_dates("ISO8601")
            if iso.notna().all():
                return iso
        forms = [given] if given else (self._guessed_forms() or ["ISO8601"])
        readings = {form: self._as_dates(form) for form in forms}
        complete = [(form, moments) for form, moments in readings.items() if moments.notna().all()]
        if not complete:
            best = max(readings.values(), key=lambda moments: moments.count())
            if given:
                problem = f"is not a date of the form {given!r}."
            else:
                problem = f"is not a date that can be read. {_FORMAT_ADVICE}"
            self._refuse(best.isna(), f"{problem} {_MISSING_ADVICE}")
        form, moments = complete[0]
        other_form, other = complete[-1]
        if (moments != other).any():
            self._refuse(
                moments != other,
                f"may have the day or the month first. Pass --date-format '{other_form}' or --date-format '{form}'.",
            )
        return moments

    def durations(self) -> pd.Series:
        values = pd.to_timedelta(self.text, errors="coerce")
        bad = values.isna() | self.text.str.fullmatch(NUMBER)  # A bare number has no unit.
        if bad.any():
            self._refuse(bad, "is not a duration, such as '2 days' or '01:30:00'.")
        return values

    def _refuse_compact_dates(self) -> None:
        """Stop if every number could be a date without separators, such as 20240131."""
        for form, digits in _COMPACT_DATES.items():
            compact = self.text.str.fullmatch(rf"(18|19|20|21)\d{{{digits - 2}}}")
            # A few six-digit numbers, such as coordinates, can end like months by chance.
            beyond_chance = digits > 6 or self.text.nunique() >= 6
            if compact.all() and beyond_chance and self._as_dates(form).notna().all():
                self._refuse(
                    compact, f"may be a date or a number. Pass --date-format '{form}' or --date-format none."
                )

    @property
    def are_labels(self) -> bool:
        """Whether most of them are words, and they repeat. A few faulty numbers or dates are not."""
        distinct = self.text.drop_duplicates()
        words = (
            distinct.str.match(r"[^\W\d]") & ~distinct.str.match(_NAMED_MONTH) & ~self.typed[distinct.index]
        )
        return (
            bool(words.mean() > 0.5)
            and repeat_enough(len(distinct), len(self.text))
            and self.numbers_or_nan().count() < len(self.text) / 2
        )

    def refuse_case_variants(self) -> None:
        distinct = self.text.drop_duplicates()
        if (again := distinct.str.casefold().duplicated()).any():
            self._refuse(
                again,
                "differs from an earlier label only in its letter case. Correct it, or to keep both, pass "
                f"--category {shlex.quote(self.name)}.",
            )

    def numbers_or_dates(self) -> pd.Series:
        """Whichever the first value is."""
        form = self.spelling.date_format
        if form == "none":
            return self.numbers()
        if form is not None and pd.notna(self._as_dates(form).iloc[0]):
            return self.dates()
        if self._normalized().iloc[:1].str.fullmatch(NUMBER).all():
            if form is None:
                self._refuse_compact_dates()
            return self.numbers()
        reads_as_date = pd.notna(self._as_dates("ISO8601").iloc[0]) or self._guessed_forms()
        only_digits_and_commas = not self.text.iloc[0].strip("0123456789,")
        if reads_as_date and not only_digits_and_commas:
            return self.dates()
        return self.numbers(f"{_FORMAT_ADVICE} {_MISSING_ADVICE} For labels, pass --category.")

"""A column of text as numbers or dates. What could be read in two ways is refused, with the option that settles it."""

import warnings
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
_GROUPED = r"[+-]?[1-9]\d{{0,2}}(?:{0}\d{{3}})+"
_ZONED = r"\d:\d\d.*(?:Z|UTC|[+-]\d\d(?::?\d\d)?)$"
_FORMAT_ADVICE = "If these are dates, give their form, such as --date-format '%d/%m/%Y'."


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


@dataclass(frozen=True, eq=False)
class Cells:
    """The values of one column that are not missing, by line number. `where` has a {} for that number."""

    text: pd.Series
    name: str
    where: str
    spelling: Spelling
    continental: bool = False  # Whether the file's separator leaves the comma free to be a decimal mark.

    def _refuse(self, bad: pd.Series, problem: str) -> NoReturn:
        line = bad.idxmax()
        raise ValueError(f"{self.where} {line}: {self.text[line][:40]!r} in column {self.name!r} {problem}")

    def _plain(self) -> pd.Series:
        """With a decimal point and no grouping."""
        text, mark = self.text.str.replace("−", "-"), self.spelling.thousands
        if mark:
            text = text.str.replace("[\u00a0\u202f]", " ", regex=True)
            grouped = text.str.replace(mark, "_").str.fullmatch(_GROUPED.format("_") + r"(?:[.,]\d*)?")
            text = text.mask(grouped, text.str.replace(mark, ""))
        return text.str.translate(str.maketrans(",.", ".,")) if self.spelling.decimal == "," else text

    def numbers(self, advice: str = "") -> pd.Series:
        text = self._plain()
        if (bad := ~text.str.fullmatch(_NUMBER)).any():
            if self.text[bad.idxmax()].strip("+-−0123456789eE.,'’ \u00a0\u202f") == "":
                advice = (
                    "Say how numbers are written: --decimal ',' for decimal commas, --thousands for grouping."
                )
            self._refuse(bad, f"is not a number. {advice}".strip())
        dotted = text.str.fullmatch(_GROUPED.format(r"\."))
        small = text.str.fullmatch(r"[+-]?\d{1,3}")
        if (
            self.continental
            and not self.spelling.decimal
            and dotted.any()
            and small.any()
            and (dotted | small).all()
        ):
            self._refuse(
                dotted,
                "may have a decimal point or grouped thousands. Pass --decimal '.', or --decimal ',' --thousands '.'.",
            )
        values = text.astype(object).astype(float)
        if np.isinf(values).any():
            self._refuse(np.isinf(values), "is too large.")
        return values

    def _as(self, form: str) -> pd.Series:
        zoned = self.text.str.contains(_ZONED)
        if zoned.any() and not zoned.all():
            self._refuse(zoned != zoned.iloc[0], "differs from the first row in having a time zone or not.")
        moments = pd.to_datetime(self.text, format=form, errors="coerce", utc=bool(zoned.any()))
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
            self._refuse(best.isna(), problem)
        (form, moments), (other_form, other) = whole[0], whole[-1]
        if (moments != other).any():
            self._refuse(
                moments != other,
                f"may have the day or the month first. Pass --date-format '{other_form}' or --date-format '{form}'.",
            )
        return moments

    def durations(self) -> pd.Series:
        values = pd.to_timedelta(self.text, errors="coerce")
        if (bad := values.isna() | self.text.str.fullmatch(_NUMBER)).any():
            self._refuse(bad, "is not a duration, such as '2 days' or '01:30:00'.")
        return values

    def quantities(self) -> pd.Series:
        """Numbers or dates, whichever the first value is."""
        form = self.spelling.date_format
        if form == "none":
            return self.numbers()
        if form is not None and pd.notna(self._as(form).iloc[0]):
            return self.dates()
        if not self._plain().iloc[:1].str.fullmatch(_NUMBER).all():
            dated = pd.notna(self._as("ISO8601").iloc[0]) or self._guessed_forms()
            return (
                self.dates()
                if dated and self.text.iloc[0].strip("0123456789,")
                else self.numbers(_FORMAT_ADVICE)
            )
        compact = self.text.str.fullmatch(r"(18|19|20|21)\d{6}")
        if form is None and compact.all() and self._as("%Y%m%d").notna().all():
            self._refuse(
                compact, "may be a date or a number. Pass --date-format '%Y%m%d' or --date-format none."
            )
        return self.numbers()

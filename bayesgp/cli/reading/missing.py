"""The ways in which a file says that a value is missing: words, symbols, and numeric codes such as -9999."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

_MISSING = re.compile(
    r"|na|n/a|nan|null|none|\*+"
    # A spreadsheet's errors in any language, such as #DIV/0! and #WERT!, and a cell too narrow for its number.
    r"|#\S+[!?]|#n/[ad]|#nv|#getting_data|err:\d{3}|###+",
    re.IGNORECASE,
)
_INTEGER_LIMITS = (-(2**31), -(2**31) + 1, -32768, -32767, 32767, 65535, 2**31 - 1, 2**32 - 1)
_MOST_CODES = 3  # On one side of the data. Some files have a code for each reason that a value is missing.
_FEW_LEVELS = 12  # So few distinct values may be doses or settings, which are often far apart.


def means_missing(cell: str) -> bool:
    return _MISSING.fullmatch(cell) is not None


def declared_for(name: str, declarations: Sequence[str], names: Collection[str], option: str) -> list[str]:
    """The values of --missing or --real that concern this column. Each is VALUE or COLUMN=VALUE."""
    values = []
    for declaration in declarations:
        column, _, value = declaration.rpartition("=")
        if column and column not in names:
            raise ValueError(
                f"{option} {declaration}: {column!r} is not among the columns used, {list(names)}."
            )
        if column in ("", name):
            values.append(value.strip())
    return values


def is_one_of(numbers: pd.Series, values: Sequence[str]) -> pd.Series:
    """Which numbers equal one of the values, to the precision of single floats, where -999.99 is -999.98999."""
    found = pd.Series(False, numbers.index)
    for value in values:
        with suppress(ValueError):  # A word may be declared too, and it equals no number.
            found |= np.isclose(numbers, float(value.replace(",", ".")), rtol=6e-8, atol=0)
    return found


def _is_conventional_code(value: float) -> bool:
    """Whether it is all nines (but not 9), three or more sevens or eights, or the limit of an integer type."""
    digits = f"{abs(value):.7g}" if abs(value) < 1e7 else f"{abs(value):.0f}"
    repeats = re.fullmatch(r"9+(\.9+)?|([78])\2\2+(\.\2+)?", digits)
    return bool(repeats and value != 9) or value in _INTEGER_LIMITS


def _stands_apart(value: float, others: np.ndarray) -> bool:
    """Whether a value beyond the other distinct values is a code. The more it looks like one, the nearer it may be."""
    gap = np.abs(others - value).min()
    step = np.median(np.diff(others)) if len(others) > 1 else abs(others[0])
    spread = np.ptp(others)
    if gap < abs(value) / 5:  # Zero aside, a code is of another size than the data: 999 hPa is just low.
        return False
    only_negative = value < 0 <= others.min()
    if _is_conventional_code(value):
        steps = 3 if value < -9 else 10
        return gap > steps * step and (gap > spread or only_negative)
    # A few levels that are all at or below zero, such as depths, may well end in a round number.
    if value < 0 and value % 100 == 0 and (others.max() > 0 or len(others) > _FEW_LEVELS):
        return gap > 5 * step and (gap > spread or only_negative)
    is_whole = value != 0 and value % 1 == 0
    return is_whole and len(others) > _FEW_LEVELS and gap > 10 * spread


def find_codes(numbers: pd.Series, trusted: Sequence[float] | np.ndarray = ()) -> list[float]:
    """The values at either end of a column that are probably codes. `trusted` are real values from elsewhere."""
    counts = numbers[np.isfinite(numbers)].value_counts()
    distinct = np.union1d(counts.index, trusted)
    codes = []
    for outermost_first in (distinct, distinct[::-1]):
        for size in range(1, min(_MOST_CODES, len(distinct) - 1) + 1):
            group, rest = outermost_first[:size], outermost_first[size:]
            # A code at the far end would widen the spread.
            if len(rest) > 1 and _is_conventional_code(rest[-1]):
                rest = rest[:-1]
            if all(_stands_apart(value, np.sort(rest)) for value in group):
                codes += [value for value in group if value not in trusted]
    # One far value may be an outlier, which is the model's business, unless it is as plain as -999.
    return [
        float(code)
        for code in dict.fromkeys(codes)
        if counts[code] > 1 or (code < -99 and _is_conventional_code(code))
    ]

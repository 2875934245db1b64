"""Numbers as people read them: 1971 and not 1.971e+03, and with the digits that tell an interval's ends apart."""

import math


def _decimals(size: float, digits: int) -> int:
    """After the point, to show so many digits of a number of this size."""
    return digits - 1 - math.floor(math.log10(size)) if 0 < size < math.inf else 0


def number(value: float, resolution: float | None = None) -> str:
    """To four digits and at least its whole part, or to two digits of a `resolution` that is finer."""
    if not math.isfinite(value):
        return str(value)
    decimals = _decimals(abs(value), 4)
    if resolution:
        decimals = min(max(decimals, _decimals(resolution, 2)), _decimals(abs(value), 15))
    if value and not 1e-4 <= abs(value) < 1e12:
        return f"{value:.{decimals - _decimals(abs(value), 0)}g}"
    fixed = f"{value:{',' if abs(value) >= 1e5 else ''}.{max(decimals, 0)}f}"
    return fixed.rstrip("0").rstrip(".") if "." in fixed else fixed


def interval(middle: float, low: float, high: float) -> str:
    middle_text, low_text, high_text = (number(value, high - low) for value in (middle, low, high))
    return f"{middle_text} ({low_text} to {high_text})"

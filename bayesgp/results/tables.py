"""Tables as people read them, in plain text and in HTML."""

import html
import re

import numpy as np
import pandas as pd

from bayesgp.results.display import number

# Statistics of a sampler, and the decimals that they deserve.
_DECIMALS = {"ess_bulk": 0, "ess_tail": 0, "r_hat": 3}
_PLACES = re.compile(r"mean|median|eti.*|.*%")  # Columns that say where a quantity lies.


def cell(value: object, resolution: float | None = None) -> str:
    """A missing number is left blank."""
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else number(float(value), resolution)
    return str(value)


def exact_cells(values: np.ndarray) -> list[str]:
    """To six digits, which hold 1971.25, or to as many as tell the values apart."""
    if values.dtype.kind != "f":
        return pd.Series(values).astype(str).tolist()
    gaps = np.diff(np.unique(values))
    return [cell(value, gaps.min(initial=abs(value) / 1e4)) for value in values]


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """As text. Each row's centre and interval have the digits that its spread calls for."""
    places = [name for name in table if _PLACES.fullmatch(str(name))]
    widths = (table[places].max(axis=1) - table[places].min(axis=1)).fillna(0.0)
    result = {}
    for name, values in table.items():
        if name in _DECIMALS:
            result[name] = ["" if np.isnan(value) else f"{value:.{_DECIMALS[name]}f}" for value in values]
        elif name in places:
            result[name] = list(map(cell, values, widths))
        else:
            result[name] = list(map(cell, values))
    return pd.DataFrame(result, table.index)


def paragraph(text: str) -> str:
    """What stands in backticks is set as code."""
    return f"<p style='margin: 0.3em 0'>{re.sub('`([^`]+)`', r'<code>\1</code>', html.escape(text))}</p>"


def block(*parts: str) -> str:
    """The classes keep MathJax from reading the dollar signs in users' names as mathematics."""
    return f"<div class='tex2jax_ignore mathjax_ignore'>{''.join(parts)}</div>"

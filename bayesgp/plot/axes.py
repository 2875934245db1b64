"""Panels, and axes that speak the user's terms: names, dates and categories."""

import datetime
import math
import textwrap
from collections.abc import Iterable
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from bayesgp.data import Column, Data, Schema
from bayesgp.data.columns import zone_name

_MOST_MARKERS = 5000
_MOST_OUTPUTS = 6
MOST_VECTOR_MARKERS = 1000  # More are rasterised, which keeps a PDF or an SVG small.


def escape(text: object) -> str:
    """Text that Matplotlib neither reads as mathematics nor hides from a legend."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def wrapped(text: object) -> str:
    """As `escape`, in lines that fit beside a panel."""
    return "\n".join(escape(line) for line in textwrap.wrap(str(text), 32))


def panels(
    ax: Any, count: int = 1, across: int = 3, size: tuple[float, float] = (3.4, 2.6)
) -> tuple[Any, list[Axes]]:
    """What the plot function returns, and a list of `count` Axes to draw on.

    New Axes stand in rows of `across`. In a new figure of several, each has this `size` in inches.
    """
    across = min(across, count)
    down = math.ceil(count / across)
    if ax is None:
        inches = (7.0, 3.6) if count == 1 else (size[0] * across, size[1] * down)
        figure = plt.figure(figsize=inches, layout="constrained")
        grid = figure.add_gridspec(down, across)
        made = [figure.add_subplot(grid[k]) for k in range(count)]
        returned = made[0] if count == 1 else np.array(made)
        return returned, made
    given = list(np.ravel(ax))
    if not all(isinstance(each, Axes) for each in given):
        raise TypeError("`ax` must be Matplotlib Axes. To draw beyond the data, pass `limits=(first, last)`.")
    if len(given) >= count:
        return ax, given[:count]
    if len(given) > 1 or given[0].get_subplotspec() is None:
        raise ValueError(f"This picture has {count} panels, and `ax` holds {len(given)}.")
    # Divide the place of the one Axes among the panels. It becomes the first of them.
    first = given[0]
    cells = first.get_subplotspec().subgridspec(down, across)
    first.set_subplotspec(cells[0])
    return ax, [first, *(first.figure.add_subplot(cells[k]) for k in range(1, count))]


def equalize_y_limits(axes: list[Axes]) -> None:
    bottom = min(ax.get_ylim()[0] for ax in axes)
    top = max(ax.get_ylim()[1] for ax in axes)
    for ax in axes:
        ax.set_ylim(bottom, top)


def encode(column: Column, values: Iterable, argument: str) -> np.ndarray:
    """The user's places along an axis, as numbers. A date without a time zone is on the axis's own clock."""
    given = list(values)
    if column.timezone is not None:
        given = [_in_zone(value, column.timezone) for value in given]
    return Schema((column,), named=False).read(given, argument)[:, 0]


def _in_zone(value: Any, zone: str) -> Any:
    """What is not a date comes back as it is, for the schema to refuse."""
    if not isinstance(value, str | datetime.date | np.datetime64):
        return value
    date = pd.to_datetime(value, format="ISO8601", errors="coerce")
    if pd.isna(date):
        return value
    return date if date.tz else date.tz_localize(zone, ambiguous=True, nonexistent="shift_forward")


def positions(column: Column, values: np.ndarray) -> np.ndarray:
    """Encoded values as Matplotlib places them."""
    return column.decode(np.asarray(values)) if column.kind == "date" else values


def label(axis: Axis, column: Column) -> None:
    """Name an axis after a column, and give it the column's dates or categories as ticks."""
    unit = " (days)" if column.kind == "duration" else ""
    axis.set_label_text(escape(column.name) + unit)
    if column.kind == "date":
        zone = pd.Timestamp(0, tz=zone_name(column.timezone)).tz
        locator = dates.AutoDateLocator(tz=zone, minticks=3, maxticks=8)
        axis.set_major_locator(locator)
        axis.set_major_formatter(dates.ConciseDateFormatter(locator, tz=zone))
    elif column.role == "positive":
        axis.axes.set(**{f"{axis.axis_name}scale": "log"})  # type: ignore[attr-defined]
    elif column.kind == "category":
        axis.set_ticks(range(len(column.categories)), [escape(name) for name in column.categories])


def legend(ax: Axes, where: Any = "best") -> None:
    ax.legend(loc=where, fontsize="small", framealpha=0.6)


def sample_rows(count: int, most: int = _MOST_MARKERS) -> np.ndarray:
    """All rows, or a sample of them. It is random because every k-th row of a grid would show stripes."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))


def outputs(data: Data, output: str | int | None) -> list[int]:
    """The position of the chosen column of y, or those of the first few."""
    if output is None:
        return list(range(min(data.y.shape[1], _MOST_OUTPUTS)))
    return [data.outputs.position(output)]


def of_output(values: Any, output: int) -> np.ndarray:
    """One output's column of a result, which has no such axis if there is only one."""
    array = np.asarray(values)
    return array.reshape(len(array), -1)[:, output]

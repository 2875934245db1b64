"""Panels of bands along lines through the inputs."""

from itertools import pairwise
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from bayesgp.plot.axes import (
    equalize_y_limits,
)
from bayesgp.plot.inspection import Inspection, Shown
from bayesgp.plot.slices import Slice

_SLICE_POINTS = 80  # Along each line, where a picture has several.


def _predict_parts(view: Inspection, parts: list[np.ndarray], prob: float, shown: Shown) -> list[xr.Dataset]:
    """One pass over the draws for several sets of points."""
    result = view.predict(np.vstack(parts), prob, shown)
    ends = np.cumsum([0, *map(len, parts)])
    return [result.isel(point=slice(start, stop)) for start, stop in pairwise(ends)]


def draw_curves(
    view: Inspection,
    axes: list[Axes],
    lines: list[Slice],
    chosen: list[int],
    prob: float,
    limits: Any,
    shown: Shown,
) -> None:
    """A row of panels for each chosen output, with a panel for each line and a colour for each category."""
    count = None if len(lines) == 1 else _SLICE_POINTS
    grids = [line.grid(count, limits) for line in lines]
    curves = [
        (k, f"C{position}", category, curve)
        for k, line in enumerate(lines)
        for position, (category, curve) in enumerate(line.by_category().items())
    ]
    results = _predict_parts(view, [curve.points(grids[k]) for k, _, _, curve in curves], prob, shown)
    for row, output in enumerate(chosen):
        row_axes = axes[row * len(lines) : (row + 1) * len(lines)]
        for (k, colour, category, curve), result in zip(curves, results, strict=True):
            curve.draw_band(row_axes[k], grids[k], result, output, colour, category)
            if shown.is_whole:
                curve.draw_data(row_axes[k], output, colour if category else "black")
            in_legend = curve.held.keys() - lines[k].held.keys()
            lines[k].label(row_axes[k], shown.name(view.data, output), skip=in_legend)
        if len(lines) > 1:
            equalize_y_limits(row_axes)
            for ax, line in zip(row_axes, lines, strict=True):
                if line.column.kind == "number" and ax.get_xscale() == "linear":
                    ax.locator_params("x", nbins=4)

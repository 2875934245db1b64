"""Maps of the function's mean and sd over two columns."""

import re
from itertools import product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.spatial import KDTree

from bayesgp.kernels.metrics import geographic_columns
from bayesgp.kernels.structure import leaves
from bayesgp.plot.axes import label, of_output, positions, sample_rows, wrapped
from bayesgp.plot.inspection import Inspection, Shown
from bayesgp.plot.slices import Slice, observed

_SIDE = 60  # Points along each side.
_MOST_MARKERS = 2000
_MOST_ELONGATION = 8.0  # Of a map that is drawn in its true shape.
_COORDINATE = r"(?i)[xy]|.*(east|north|utm).*|[xy]_?(km|m|coord.*|loc)"


class _Frame:
    """Where the points of a plane go on the page. `aspect` is None unless its two columns share a unit."""

    def __init__(self, view: Inspection, plane: Slice) -> None:
        self.varying, inputs = list(plane.varying), view.data.inputs
        self.aspect: float | None = None
        self._west: float | None = None
        globe = geographic_columns(inputs, view.data.X)
        if globe and set(globe) == set(self.varying):
            self.varying = globe
            longitude, latitude = view.data.X[:, globe].T
            self.aspect = 1 / np.cos(np.radians(min(abs(np.median(latitude)), 80.0)))
            around = np.unique(longitude % 360)
            gaps = np.diff(around, append=around[0] + 360)
            # The rows lie across the meridian where the numbers jump.
            if 360 - gaps.max() < np.ptp(longitude) - 90:
                self._west = around[gaps.argmax()] + gaps.max() / 2
        elif all(inputs.columns[k].kind == "number" and inputs.columns[k].role is None for k in self.varying):
            parts = leaves(view.problem.kernel, range(len(inputs.columns)))
            isotropic = any(leaf.isotropic and set(own) >= set(self.varying) for leaf, own in parts)
            if isotropic or all(re.fullmatch(_COORDINATE, inputs.names[k]) for k in self.varying):
                self.aspect = 1.0
        spans = np.ptp(self.place(view.data.X), axis=0)
        if spans.max() > _MOST_ELONGATION * spans.min():
            self.aspect = None

    def place(self, X: np.ndarray) -> np.ndarray:
        points = X[:, self.varying]
        if self._west is not None:
            points[:, 0] = (points[:, 0] - self._west) % 360 + self._west - 360 * (self._west > 180)
        return points

    def is_far(self, points: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """From every row: by more than the rows' own wider gaps, and by more than a few percent of the map."""
        units = np.ptp(rows, axis=0) + 1e-300
        if self.aspect:
            units = np.array([1.0, 1 / self.aspect]) * np.max(units * [1.0, self.aspect])
        tree = KDTree(np.unique(rows, axis=0) / units)
        reach = max(2.5 * np.quantile(tree.query(tree.data, 2)[0][:, 1], 0.9), 0.05)
        return tree.query(points / units)[0] > reach


def _own_grid(view: Inspection, plane: Slice, frame: _Frame, limits: Any) -> np.ndarray:
    X = view.data.X.copy()
    X[:, frame.varying] = frame.place(X)
    placed = plane.with_points(X)
    return plane.points(
        *(placed.grid(_SIDE, None if limits is None else limits[k], axis=k) for k in range(2))
    )


def _paint(ax: Axes, columns: list, points: np.ndarray, values: np.ndarray, colours: str) -> Any:
    """As cells where the points lie on a lattice, and otherwise as dots."""
    (first, across), (second, down) = (np.unique(column, return_inverse=True) for column in points.T)
    if len(first) * len(second) > 20 * len(points):
        x, y = map(positions, columns, points.T)
        return ax.scatter(x, y, c=values, s=12, cmap=colours, rasterized=True)
    cells = np.full((len(second), len(first)), np.nan)
    cells[down, across] = values
    return ax.pcolormesh(*map(positions, columns, (first, second)), cells, cmap=colours, rasterized=True)


def draw_maps(
    view: Inspection,
    axes: list[Axes],
    plane: Slice,
    chosen: list[int],
    shown: Shown,
    limits: Any,
    grid: Any,
    mask: bool | None,
) -> None:
    """Two maps for each chosen output, of the mean and of the sd, with a dot for each row."""
    data, frame = view.data, _Frame(view, plane)
    columns = [data.inputs.columns[k] for k in frame.varying]
    X, inputs = (_own_grid(view, plane, frame, limits), None) if grid is None else view.fit._points(grid)
    result, points = view.predict(X, 0.95, shown, inputs), frame.place(X)
    masked = (limits is None and grid is None) if mask is None else mask
    hidden = frame.is_far(points, frame.place(data.X)) & masked
    rows = plane.rows() if plane.contains_rows and grid is None else np.arange(data.rows)
    rows = rows[sample_rows(len(rows), _MOST_MARKERS)]
    first, second = map(positions, columns, frame.place(data.X[rows]).T)
    size = float(np.clip(50 / np.sqrt(len(rows) + 1), 0.7, 5))
    for ax, (output, statistic) in zip(axes, product(chosen, ("mean", "sd")), strict=True):
        values = np.where(hidden, np.nan, of_output(result[f"f_{statistic}"], output))
        colours = "viridis" if statistic == "mean" else "magma"
        mesh = _paint(ax, columns, points, values, colours)
        meaning = f"{statistic} of {shown.name(data, output)}"
        if statistic == "sd":
            meaning += ", without noise"
        ax.figure.colorbar(mesh, ax=ax, label=wrapped(meaning))
        # The dots must not widen the map.
        ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim(), aspect=frame.aspect or "auto")
        if statistic == "mean" and (plane.contains_rows or grid is not None) and shown.is_whole:
            style: dict[str, Any] = {
                "cmap": colours,
                "norm": mesh.norm,
                "edgecolors": "white",
                "linewidths": size / 10,
            }
            ax.scatter(first, second, s=size**2, c=observed(data)[rows, output], **style)
        else:
            ax.plot(first, second, "o", color="white", mew=0, ms=0.6 * size)
        label(ax.xaxis, columns[0])
        label(ax.yaxis, columns[1])
        if columns[0].kind == "number" and ax.get_xscale() == "linear":
            ax.locator_params("x", nbins=3)
        ax.set_title(plane.caption() if grid is None else "", fontsize="small")

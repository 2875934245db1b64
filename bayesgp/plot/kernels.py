"""Pictures of a kernel: its matrix, and its value against the lag."""

from typing import Any

import numpy as np
from matplotlib.colors import CenteredNorm

from bayesgp._compiler.graph import evaluate
from bayesgp._utils.days import to_days
from bayesgp.data import Column, read_inputs
from bayesgp.fit import Fit
from bayesgp.kernels.base import Kernel
from bayesgp.plot.axes import escape, label, legend, panels, positions, sample_rows
from bayesgp.plot.inspection import Inspection
from bayesgp.plot.slices import Slice

_MOST_ROWS = 600
_MOST_DRAWS = 200


def covariance(model: Kernel | Fit, X: Any = None, ax: Any = None) -> Any:
    """The covariance matrix as an image.

    A single column is sorted and labels the axes. Of more than 600 rows, a sample of 600 is shown.

    Parameters
    ----------
    model : Kernel or Fit
        A kernel whose hyperparameters have values, or a fit, for its kernel at a typical draw.
    X : table or array, optional
        The points. A fit has its own rows by default.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The one that was given, or a new one.

    Examples
    --------
    >>> ax = bg.plot.covariance(bg.Matern52(lengthscale=2), np.linspace(0, 10, 50))
    """
    if isinstance(model, Kernel):
        if X is None:
            raise ValueError("Give X, the points at which to evaluate the kernel.")
        points, schema = read_inputs(X, model.categorical_columns())
    else:
        view = Inspection(model)
        schema = view.data.inputs
        points = view.data.X if X is None else schema.read(X, "X")
    single = len(schema.columns) == 1
    if single:
        points = np.unique(points, axis=0)
    rows = sample_rows(len(points), _MOST_ROWS)
    if isinstance(model, Kernel):
        table = {
            column.name: column.decode(x) for column, x in zip(schema.columns, points[rows].T, strict=True)
        }
        matrix = evaluate(model(table))
    else:
        matrix = view.covariance(view.point, points[rows])
    result, (panel,) = panels(ax)
    column = schema.columns[0] if single else Column("row")
    ticks = positions(column, points[rows, 0] if single else rows)
    style: dict[str, Any] = {"cmap": "RdBu_r", "norm": CenteredNorm()} if matrix.min() < 0 else {"vmin": 0.0}
    mesh = panel.pcolormesh(ticks, ticks, matrix, shading="nearest", rasterized=True, **style)
    panel.figure.colorbar(mesh, ax=panel, label="covariance")
    panel.set_box_aspect(1)
    panel.yaxis.set_inverted(True)
    label(panel.xaxis, column)
    label(panel.yaxis, column)
    return result


def _curve_of_kernel(kernel: Kernel, lags: np.ndarray) -> np.ndarray:
    """k(0, lag). At a lag of 0 it is the variance, which counts white noise too."""
    first_row = evaluate(kernel(np.r_[0.0, lags]))[0]
    return np.where(lags == 0, first_row[0], first_row[1:])


def _curves_of_fit(view: Inspection, line: Slice, lags: np.ndarray) -> np.ndarray:
    """Draws × lags: k(x, x + lag) from the centre of the line, with the variance at a lag of 0."""
    origin = line.centre[None]
    points = line.points(line.centre[line.varying[0]] + lags)
    draw_count = max(map(len, view.posterior.values()), default=1)
    curves = []
    for k in sample_rows(draw_count, _MOST_DRAWS):
        draw = view.point | {name: values[k] for name, values in view.posterior.items()}
        variance = view.covariance(draw, origin)[0]
        curves.append(np.where(lags == 0, variance, view.covariance(draw, origin, points)[0]))
    return np.array(curves)


def kernel(
    model: Kernel | Fit,
    lags: Any = None,
    ax: Any = None,
    *,
    column: str | int | None = None,
    label: str | None = None,
) -> Any:
    """The covariance k(x, x + lag) against the lag, along one column.

    Parameters
    ----------
    model : Kernel or Fit
        For a kernel x is 0, and for a fit it is the middle of the data. A posterior shows its median and its
        central 95%.
    lags : array, optional
        By default -5 to 5 for a kernel, and up to half the data's range for a fit.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.
    column : str or int, optional
        The column of a fit to move along.
    label : str, optional
        Names the curve in a legend.

    Returns
    -------
    matplotlib.axes.Axes
        The one that was given, or a new one.

    Examples
    --------
    >>> ax = bg.plot.kernel(bg.Matern52(lengthscale=2), label="Matérn 5/2")
    """
    name = "lag"
    if lags is not None:
        lags = read_inputs(to_days(lags))[0][:, 0]
    if isinstance(model, Kernel):
        if lags is None:
            lags = np.linspace(-5, 5, 401)
        curves = _curve_of_kernel(model, lags)[None]
    else:
        view = Inspection(model)
        line = Slice.of(view.data, column)
        if line.column.kind == "category":
            raise ValueError(f"Column {line.column.name!r} holds categories, so there is no lag along it.")
        name = f"lag in {escape(line.column.name)}"
        if line.column.kind != "number":
            name += " (days)"
        if lags is None:
            first, last = line.grid(2)
            lags = np.linspace(0, (last - first) / 2, 400)
        curves = _curves_of_fit(view, line, lags)
    result, (panel,) = panels(ax)
    low, middle, high = np.quantile(curves, [0.025, 0.5, 0.975], axis=0)
    (curve,) = panel.plot(lags, middle, label=label and escape(label))
    if len(curves) > 1:
        panel.fill_between(lags, low, high, color=curve.get_color(), alpha=0.25, lw=0)
    panel.set(xlabel=name, ylabel="covariance")
    if label:
        legend(panel)
    return result

"""Pictures of the fitted function: bands, maps and slices."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from bayesgp.fit import Fit
from bayesgp.kernels.structure import innermost_columns
from bayesgp.plot.axes import (
    equalize_y_limits,
    escape,
    legend,
    outputs,
    panels,
)
from bayesgp.plot.curves import draw_curves
from bayesgp.plot.inspection import Inspection, Shown
from bayesgp.plot.maps import draw_maps
from bayesgp.plot.slices import Slice

_MOST_SLICES = 12


def _default_columns(view: Inspection, held: Collection[int]) -> tuple[int, ...]:
    """The quantities that the kernel reads, or failing those, the covariates. Of many, those that matter most."""
    free = [k for k in view.data.inputs.quantities if k not in held]
    read = innermost_columns(view.problem.kernel, range(view.data.X.shape[1]))
    free = [k for k in free if k in read] or free
    if len(free) > _MOST_SLICES:
        ranked = map(view.data.inputs.position, view.fit.relevance(draws=5).index)
        free = [k for k in ranked if k in free][:_MOST_SLICES]
    return tuple(free)


def fit(
    fit: Fit,
    ax: Any = None,
    *,
    columns: Any = None,
    at: Mapping | None = None,
    limits: Any = None,
    output: str | int | None = None,
    prob: float = 0.95,
    component: str | Sequence[str] | None = None,
    derivative: str | int | None = None,
    centered: bool = False,
    grid: Any = None,
    mask: bool | None = None,
) -> Any:
    """The fit: bands along one column, maps of the mean and sd over two, and a slice for each of more.

    Parameters
    ----------
    fit : Fit
        The fit to draw.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.
    columns : str, int or list, optional
        The columns to vary. By default, the quantities that the kernel reads, or the twelve that matter most.
    at : dict, optional
        Values for other columns, by name. The rest stay at their medians, and categories get a curve each. Of
        many groups, the curve is that of a new one.
    limits : optional
        The ends of the horizontal axis, or for maps, a pair of ends for each column.
    output : str or int, optional
        One column of y. By default, the first six.
    prob : float
        The mass of the bands.
    component, derivative, centered
        As in `Fit.predict`.
    grid : table, optional
        For a map, your own points, with the covariates there.
    mask : bool, optional
        Whether a map leaves out what is far from any row. By default it does, without `limits` or `grid`.

    Returns
    -------
    matplotlib.axes.Axes or array of them
        What was given as `ax`, or else the new panels.

    Examples
    --------
    >>> nile = bg.datasets.nile()
    >>> fit = bg.GP(bg.Matern52()).find_MAP(nile[["year"]], nile["volume"])
    >>> ax = bg.plot.fit(fit, limits=(1871, 1990))
    """
    view = Inspection(fit)
    asked = Slice.of(view.data, columns, at)
    chosen = outputs(view.data, output)
    shown = Shown(component, derivative, centered)
    varying = (columns is None and _default_columns(view, asked.held)) or asked.varying
    if grid is not None and len(varying) != 2:
        raise ValueError("`grid` is for a map. Name its two `columns`.")
    if len(varying) == 2:
        result, axes = panels(ax, 2 * len(chosen), across=2, size=(4.6, 3.6))
        draw_maps(view, axes, Slice(view.data, varying, asked.held), chosen, shown, limits, grid, mask)
        return result
    lines = [Slice(view.data, (k,), asked.held) for k in varying]
    if len(lines) == 1:
        result, axes = panels(ax, len(chosen), across=1, size=(7.0, 2.4))
    else:
        result, axes = panels(ax, len(lines) * len(chosen), across=3 if len(lines) % 3 == 0 else 4)
    draw_curves(view, axes, lines, chosen, prob, limits, shown)
    legend(axes[0])
    return result


def bands(
    fits: Mapping[str, Fit],
    ax: Any = None,
    *,
    column: str | int | None = None,
    at: Mapping | None = None,
    limits: Any = None,
    output: str | int = 0,
    prob: float = 0.95,
) -> Any:
    """The function's band under each of several fits, side by side and on one scale.

    Parameters
    ----------
    fits : dict
        The fits, by the titles of their panels.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.
    column : str or int, optional
        The column to draw along.
    at : dict, optional
        Values for the other columns, which otherwise stay at their medians.
    limits : (low, high), optional
        The ends of the horizontal axis.
    output : str or int
        Which column of y, if there are several.
    prob : float
        The mass of the bands.

    Returns
    -------
    matplotlib.axes.Axes or array of them
        What was given as `ax`, or else the new panels.

    Examples
    --------
    >>> nile = bg.datasets.nile()
    >>> fit = bg.GP(bg.Matern52()).find_MAP(nile[["year"]], nile["volume"])
    >>> ml = fit.gp.find_MAP(nile[["year"]], nile["volume"], priors=False)
    >>> left, right = bg.plot.bands({"MAP": fit, "type-II ML": ml})
    """
    if not isinstance(fits, Mapping) or not fits:
        raise TypeError("bands takes a dictionary of fits: bg.plot.bands({'ML': point, 'NUTS': posterior}).")
    views = [Inspection(one) for one in fits.values()]
    if any(view.data.inputs != views[0].data.inputs for view in views):
        raise ValueError("The fits have different input columns, so their bands do not compare.")
    result, axes = panels(ax, len(views), size=(4.4, 3.2))
    for panel, name, view in zip(axes, fits, views, strict=True):
        line = Slice.of(view.data, column, at)
        draw_curves(view, [panel], [line], outputs(view.data, output), prob, limits, Shown())
        panel.set_title(f"{escape(name)}\n{panel.get_title()}".strip(), fontsize="medium")
    equalize_y_limits(axes)
    legend(axes[0])
    return result

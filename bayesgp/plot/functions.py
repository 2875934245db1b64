"""Pictures of the function: its bands, maps, slices, components and draws."""

from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from bayesgp._utils.checks import check_count, generator
from bayesgp.fit import Fit
from bayesgp.gp import GP
from bayesgp.kernels.base import Kernel, Product, Sum, Warped
from bayesgp.kernels.structure import leaves, own_columns
from bayesgp.plot.axes import (
    equalize_y_limits,
    escape,
    legend,
    of_output,
    outputs,
    panels,
    positions,
)
from bayesgp.plot.inspection import Inspection, Shown
from bayesgp.plot.maps import draw_maps
from bayesgp.plot.slices import Slice, numeric_columns

_MOST_SLICES = 12
_SLICE_POINTS = 80  # Along each line, where a picture has several.
_DRAW_POINTS = 400


def _predict_parts(view: Inspection, parts: list[np.ndarray], prob: float, shown: Shown) -> list[xr.Dataset]:
    """One pass over the draws for several sets of points."""
    result = view.predict(np.vstack(parts), prob, shown)
    ends = np.cumsum([0, *map(len, parts)])
    return [result.isel(point=slice(start, stop)) for start, stop in pairwise(ends)]


def _draw_curves(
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


def _default_columns(view: Inspection, held: Collection[int]) -> tuple[int, ...]:
    """The quantities that the kernel reads, or failing those, the covariates. Of many, those that matter most."""
    free = [k for k in numeric_columns(view.data) if k not in held]
    read = _innermost_columns(view.problem.kernel, range(view.data.X.shape[1]))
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
    _draw_curves(view, axes, lines, chosen, prob, limits, shown)
    legend(axes[0])
    return result


def _term_names(kernel: Kernel, known: list[str]) -> list[str]:
    """A name among the `known` for each term of a sum. A product takes the names of its factor that has most."""
    if kernel.name:
        return [kernel.name] if kernel.name in known else []
    by_child = [_term_names(child, known) for child in kernel.children]
    if isinstance(kernel, Product):
        return max(by_child, key=len)
    return [name for names in by_child for name in names]


def components(
    fit: Fit,
    ax: Any = None,
    *,
    names: Sequence[str | Sequence[str]] | None = None,
    column: str | int | None = None,
    at: Mapping | None = None,
    limits: Any = None,
    output: str | int = 0,
    prob: float = 0.95,
    centered: bool = False,
) -> Any:
    """A panel for each named term of a sum.

    Each runs along the first column that it reads. One that repeats exactly is drawn over one period.

    Parameters
    ----------
    fit : Fit
        The fit to draw.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.
    names : list, optional
        The components to draw. An entry that is itself a list gives their sum.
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
    centered : bool
        As in `Fit.predict`.

    Returns
    -------
    matplotlib.axes.Axes or array of them
        What was given as `ax`, or else the new panels.

    Examples
    --------
    >>> nile = bg.datasets.nile()
    >>> kernel = bg.Matern52(30, sd=100, name="slow") + bg.Matern52(3, sd=50, name="fast")
    >>> fit = bg.GP(kernel, mean=900, noise_sd=120).condition(nile[["year"]], nile["volume"])
    >>> slow, fast = bg.plot.components(fit)
    """
    view = Inspection(fit)
    kernel = view.problem.kernel
    if not names:
        # The name of the whole sum would hide those of its terms.
        terms = kernel.children if isinstance(kernel, Sum) else [kernel]
        names = [name for term in terms for name in _term_names(term, view.components)]
    if not names:
        raise ValueError("No term of the kernel has a name. Give each one: bg.ExpQuad(name='trend') + ...")
    result, axes = panels(ax, len(names), across=1, size=(7.0, 1.9))
    for panel, name in zip(axes, names, strict=True):
        line = Slice.of(view.data, column, at)
        part = kernel.component(*np.atleast_1d(name))
        read = _innermost_columns(part, range(view.data.X.shape[1])) if part else set()
        free = [k for k in numeric_columns(view.data) if k in read and k not in line.held]
        if column is None and free:
            line = Slice(view.data, (free[0],), line.held)
        ends = limits if limits is not None or part is None else _last_period(view, part, line)
        _draw_curves(
            view, [panel], [line], outputs(view.data, output), prob, ends, Shown(name, None, centered)
        )
    legend(axes[0])
    return result


def _last_period(view: Inspection, part: Kernel, line: Slice) -> np.ndarray | None:
    """The ends of the data's last whole cycle, if a component is one periodic kernel along this line."""
    varying = [leaf for leaf, own in leaves(part, range(view.data.X.shape[1])) if line.varying[0] in own]
    if len(varying) != 1 or not varying[0].repeats:
        return None
    period, x = view.at_point(varying[0].settings["period"]).max(), view.data.X[:, line.varying[0]]
    return line.column.decode(x.max() - np.array([period, 0.0])) if period < np.ptp(x) else None


def _innermost_columns(kernel: Kernel, given: Sequence[int]) -> set[int]:
    """The columns that the innermost kernels read.

    `columns_read` would add those of a scaling function or a changepoint around them.
    """
    own = own_columns(kernel, given)
    if not kernel.children or isinstance(kernel, Warped):
        return set(own)
    return {column for child in kernel.children for column in _innermost_columns(child, own)}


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
        _draw_curves(view, [panel], [line], outputs(view.data, output), prob, limits, Shown())
        panel.set_title(f"{escape(name)}\n{panel.get_title()}".strip(), fontsize="medium")
    equalize_y_limits(axes)
    legend(axes[0])
    return result


def _draw_functions(
    view: Inspection, ax: Any, count: int, line: Slice, limits: Any, output: Any, seed: Any, from_prior: bool
) -> Any:
    check_count(count, "draws")
    result, (panel,) = panels(ax)
    x = line.grid(_DRAW_POINTS, limits)
    k = view.data.outputs.position(output)
    for values in view.draw(line.points(x), count, generator(seed), from_prior):
        panel.plot(
            positions(line.column, x), of_output(values, k), lw=1.0, alpha=min(1.0, 3 / np.sqrt(count))
        )
    if not from_prior:
        line.draw_data(panel, k)
    line.label(panel, view.data.output_name(k))
    return result


def posterior_draws(
    fit: Fit,
    ax: Any = None,
    *,
    draws: int = 5,
    column: str | int | None = None,
    at: Mapping | None = None,
    limits: Any = None,
    output: str | int = 0,
    random_seed: Any = None,
) -> Any:
    """Functions drawn from the posterior, with the data.

    Parameters
    ----------
    fit : Fit
        The fit to draw.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.
    draws : int
        How many functions.
    column : str or int, optional
        The column to draw along.
    at : dict, optional
        Values for the other columns, which otherwise stay at their medians.
    limits : (low, high), optional
        The ends of the horizontal axis.
    output : str or int
        Which column of y, if there are several.
    random_seed : int or numpy.random.Generator, optional
        The same seed gives the same result.

    Returns
    -------
    matplotlib.axes.Axes
        The one that was given, or a new one.

    Examples
    --------
    >>> nile = bg.datasets.nile()
    >>> fit = bg.GP(bg.Matern52()).find_MAP(nile[["year"]], nile["volume"])
    >>> ax = bg.plot.posterior_draws(fit, draws=3, random_seed=1)
    """
    view = Inspection(fit)
    line = Slice.of(view.data, column, at)
    return _draw_functions(view, ax, draws, line, limits, output, random_seed, from_prior=False)


def _with_unit_variances(kernel: Kernel) -> Kernel:
    left_out = {name for name, setting in kernel.hyperparameters.items() if setting is None}
    return kernel.replace(**dict.fromkeys(left_out & kernel._variance_names(), 1.0))


def prior_draws(
    model: Kernel | GP | Fit,
    X: Any = None,
    ax: Any = None,
    *,
    draws: int = 5,
    column: str | int | None = None,
    at: Mapping | None = None,
    limits: Any = None,
    output: str | int = 0,
    random_seed: Any = None,
) -> Any:
    """Functions drawn from the prior, to see what a model assumes.

    Parameters
    ----------
    model : Kernel, GP or Fit
        For a kernel alone the mean is 0, and a variance that is left out counts as 1.
    X : table or array, optional
        The points whose range the draws cover. A fit brings its own.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.
    draws : int
        How many functions.
    column : str or int, optional
        The column to draw along.
    at : dict, optional
        Values for the other columns, which otherwise stay at their medians.
    limits : (low, high), optional
        The ends of the horizontal axis.
    output : str or int
        Which column of y, if there are several.
    random_seed : int or numpy.random.Generator, optional
        The same seed gives the same result.

    Returns
    -------
    matplotlib.axes.Axes
        The one that was given, or a new one.

    Examples
    --------
    >>> ax = bg.plot.prior_draws(bg.Matern52(lengthscale=2), np.linspace(0, 10, 50))
    """
    if isinstance(model, Kernel | GP):
        if X is None:
            raise ValueError("Give X, the points whose range the draws are to cover.")
        gp = GP(_with_unit_variances(model), mean=0.0) if isinstance(model, Kernel) else model
        view = Inspection.before_fitting(gp._for_prior(X))
    elif X is not None:
        raise ValueError("A fit brings its own X. Use `limits` to choose the range.")
    else:
        view = Inspection(model)
    line = Slice.of(view.data, column, at)
    return _draw_functions(view, ax, draws, line, limits, output, random_seed, from_prior=True)

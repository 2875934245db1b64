"""Pictures of random functions, from the prior or the posterior."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesgp._utils.checks import generator, require_count
from bayesgp.fit import Fit
from bayesgp.gp import GP
from bayesgp.kernels.base import Kernel
from bayesgp.plot.axes import (
    of_output,
    panels,
    positions,
)
from bayesgp.plot.inspection import Inspection
from bayesgp.plot.slices import Slice

_DRAW_POINTS = 400


def _draw_functions(
    view: Inspection, ax: Any, count: int, line: Slice, limits: Any, output: Any, seed: Any, from_prior: bool
) -> Any:
    require_count(count, "draws")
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

"""Pictures of how much each column matters, and of what it does."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesgp._utils.checks import as_columns, check_count, check_prob, generator
from bayesgp._utils.progress import Reporter
from bayesgp.fit import Fit
from bayesgp.plot.axes import equalize_y_limits, escape, label, legend, panels, positions

_MOST_BARS, _MOST_PANELS, _PATHS = 20, 6, 200
_ERRORS = 2  # Standard errors to each side of a relevance.


def _bars(result: Any) -> dict[str, pd.DataFrame]:
    """For each kind of index, a table of its value and the ends of its interval."""
    if isinstance(result, pd.Series) and "standard_error" in result.attrs:
        half = _ERRORS * pd.Series(result.attrs["standard_error"])[result.index]
        return {"total": pd.DataFrame({0: result, 1: (result - half).clip(lower=0), 2: result + half})}
    if not isinstance(result, pd.DataFrame) or not {"first_lower", "total_lower"} <= set(result):
        raise TypeError("sensitivity takes a fit, or what fit.sobol or fit.relevance returned.")
    names = {"total": "total", "first order": "first"}
    return {text: result[[name, f"{name}_lower", f"{name}_upper"]] for text, name in names.items()}


def sensitivity(result: Any, ax: Any = None, *, most: int = _MOST_BARS) -> Any:
    """Sobol's indices as bars with their intervals, the largest total first.

    Parameters
    ----------
    result
        What `fit.sobol` or `fit.relevance` returned, or a fit, for `fit.sobol()`.
    ax
        The Axes to draw on.
    most
        The number of columns to show.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> X = pd.DataFrame(np.random.default_rng(0).random((40, 2)), columns=["a", "b"])
    >>> fit = bg.GP(bg.Matern52(), noise_sd=0.01).find_MAP(X, 2 * X["a"] + X["b"])
    >>> ax = bg.plot.sensitivity(fit.sobol({"a": (0, 1), "b": (0, 1)}))
    """
    check_count(most, "most")
    bars = _bars(result.sobol() if isinstance(result, Fit) else result)
    order = bars["total"].iloc[:, 0].sort_values(ascending=False, kind="stable").index
    shown, height = order[:most], 0.8 / len(bars)
    returned, (panel,) = panels(ax)
    if ax is None:
        panel.figure.set_figheight(max(1.2 + 0.3 * len(shown), 2.4))  # type: ignore[union-attr]
    for k, (text, table) in enumerate(bars.items()):
        value, lower, upper = table.loc[shown].to_numpy().T
        places = np.arange(len(shown)) + (k - (len(bars) - 1) / 2) * height
        panel.barh(places, value, height, label=text, color=f"C{k}")
        panel.hlines(places, lower, upper, color="black", lw=1.2)
    panel.set_yticks(range(len(shown)), [escape(name) for name in shown])
    panel.set(xlabel="share of the variance", xlim=(0, None), ylim=(len(shown) - 0.5, -0.5))
    if len(shown) < len(order):
        panel.set_title(f"the {len(shown)} largest of {len(order)} columns", fontsize="small")
    legend(panel, "lower right")
    return returned


def main_effects(
    fit: Fit,
    inputs: Any = None,
    ax: Any = None,
    *,
    columns: Sequence[str | int] | None = None,
    prob: float = 0.95,
    output: str | int | None = None,
    random_seed: Any = 0,
) -> Any:
    """The function along each column, averaged over all the others, with a band for what the data leave open.

    Parameters
    ----------
    fit
        The fit.
    inputs
        How the columns vary, as for `fit.sobol`.
    ax
        The Axes to draw on.
    columns
        Those to draw. By default, up to six that vary, the most relevant first.
    prob
        The mass of the bands.
    output
        Which column of y, if there are several.
    random_seed
        Seeds the posterior functions.

    Returns
    -------
    matplotlib.axes.Axes, or an array of them

    Examples
    --------
    >>> X = pd.DataFrame(np.random.default_rng(0).random((40, 2)), columns=["a", "b"])
    >>> fit = bg.GP(bg.Matern52(), noise_sd=0.01).find_MAP(X, 2 * X["a"] + X["b"])
    >>> len(bg.plot.main_effects(fit))
    2
    """
    from bayesgp.decisions import sensitivity
    from bayesgp.decisions.paths import Paths
    from bayesgp.decisions.space import Space

    check_prob(prob)
    space, position, rng = Space.read(inputs, fit.data), fit._output(output), generator(random_seed)
    paths = Paths(fit._thinned(32), _PATHS, rng, Reporter(), white=False)
    if columns is None:
        chosen = sensitivity.ranked(paths, space, position, rng)[:_MOST_PANELS]
    else:
        chosen = [space.inputs.position(name) for name in as_columns(columns)]
    if not len(chosen):
        raise ValueError(
            "There is no column to draw: `columns` is empty, or every column of inputs is fixed."
        )
    returned, axes = panels(ax, len(chosen))
    for panel, k in zip(axes, chosen, strict=True):
        column, (values, curves) = space.inputs.columns[k], sensitivity.main_effect(paths, space, k, rng)
        x, mean = positions(column, values), curves[..., position].mean(axis=0)
        lower, upper = np.quantile(curves[..., position], [(1 - prob) / 2, (1 + prob) / 2], axis=0)
        if column.kind == "category" or len(values) == 1:
            panel.vlines(x, lower, upper, lw=6, alpha=0.3)
            panel.plot(x, mean, "o")
            panel.margins(x=0.2)
        else:
            panel.fill_between(x, lower, upper, lw=0, alpha=0.3)
            panel.plot(x, mean)
        if space.margins[k].logarithmic:
            panel.set_xscale("log")
        else:
            panel.locator_params(axis="x", nbins=4)
        label(panel.xaxis, column)
        panel.set_ylabel(escape(f"average {fit.data.output_name(position)}"))
    equalize_y_limits(axes)
    return returned

"""Pictures that criticise a fit by leaving out each row."""

from typing import Any

import numpy as np
import xarray as xr
from scipy.special import ndtri
from scipy.stats import binom, kstwo

from bayesgp.data import Column
from bayesgp.fit import Fit
from bayesgp.plot.axes import (
    MOST_VECTOR_MARKERS,
    escape,
    label,
    legend,
    of_output,
    outputs,
    panels,
    positions,
    sample_rows,
    wrapped,
)
from bayesgp.plot.inspection import Inspection

_MOST_BINS, _ROWS_A_BIN = 10, 20
_WORST_ROWS = 50  # So many of the largest residuals are drawn, even where the rows are sampled.


def _left_out(view: Inspection) -> xr.Dataset:
    return view.fit.loo_predictive(draws=view.affordable(least=50, most=1000))


def _note_approximation(fit: Fit, ax: Any) -> None:
    if not fit.solver.exact:
        ax.set_title("from an approximate solver's covariance", fontsize="small")


def residuals(
    fit: Fit, ax: Any = None, *, column: str | int | None = None, output: str | int | None = None
) -> Any:
    """Each row's error when it is left out, in predictive sds. About 95% should lie in the band, in no pattern.

    Under other likelihoods than the Gaussian, and with censoring, they are randomised quantile residuals
    (Dunn and Smyth 1996).

    Parameters
    ----------
    fit : Fit
        The fit to draw.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.
    column : str or int, optional
        What to draw them against. By default the only column, or else the leave-one-out mean.
    output : str or int, optional
        One column of y. By default, the first six.

    Returns
    -------
    matplotlib.axes.Axes or array of them
        What was given as `ax`, or else the new panels.

    Examples
    --------
    >>> nile = bg.datasets.nile()
    >>> fit = bg.GP(bg.Matern52()).find_MAP(nile[["year"]], nile["volume"])
    >>> ax = bg.plot.residuals(fit)
    """
    view = Inspection(fit)
    data = view.data
    chosen = outputs(data, output)
    if column is None and data.X.shape[1] == 1:
        column = 0
    along = None if column is None else data.inputs.position(column)
    left_out = _left_out(view)
    result, axes = panels(ax, len(chosen), across=1, size=(7.0, 2.2))
    for panel, k in zip(axes, chosen, strict=True):
        name = data.outputs.names[k]
        z = of_output(left_out["residual"] / left_out["sd"], k)
        if not view.problem.likelihood.exact or fit.gp.transform:
            z = ndtri(np.clip(of_output(left_out["pit"], k), 1e-15, 1 - 1e-15))
        rows = np.union1d(sample_rows(data.rows), np.argsort(-np.abs(z))[:_WORST_ROWS])
        if along is None:
            against = Column(f"leave-one-out mean of {name}")
            x = of_output(left_out["mean"], k)
        else:
            against = data.inputs.columns[along]
            x = data.X[:, along]
        inside = f"±1.96, which holds {np.mean(np.abs(z) < 1.96):.0%} of {data.rows:,} rows"
        panel.axhspan(-1.96, 1.96, color="0.9", lw=0, label=inside)
        size = float(np.clip(50 / np.sqrt(len(rows)), 1.5, 5))
        rasterized = len(rows) > MOST_VECTOR_MARKERS
        panel.plot(positions(against, x[rows]), z[rows], "o", ms=size, mew=0, rasterized=rasterized)
        label(panel.xaxis, against)
        panel.set_ylabel(wrapped(f"LOO residual of {name} / sd"))
        legend(panel)
    _note_approximation(fit, axes[0])
    return result


def calibration(fit: Fit, ax: Any = None, *, output: str | int | None = None) -> Any:
    """The distribution function of the LOO-PIT, less the uniform one. A calibrated fit stays in the band.

    Above zero on the left and below it on the right, the intervals are too narrow; the reverse, too wide.
    The band is Kolmogorov's at 95%, which takes the rows as independent. The PIT of a count or of a censored row is
    drawn at random from the probability that its value stands for.

    Parameters
    ----------
    fit : Fit
        The fit to draw.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.
    output : str or int, optional
        One column of y. By default, the first six.

    Returns
    -------
    matplotlib.axes.Axes
        The one that was given, or a new one.

    Examples
    --------
    >>> nile = bg.datasets.nile()
    >>> fit = bg.GP(bg.Matern52()).find_MAP(nile[["year"]], nile["volume"])
    >>> ax = bg.plot.calibration(fit)
    """
    view = Inspection(fit)
    chosen = outputs(view.data, output)
    pit = _left_out(view)["pit"]
    result, (panel,) = panels(ax)
    grid = np.linspace(0, 1, 501)
    half_width = kstwo.ppf(0.95, view.data.rows)
    # A distribution function lies between 0 and 1, which cuts the band's corners.
    lower = np.maximum(-half_width, -grid)
    upper = np.minimum(half_width, 1 - grid)
    panel.fill_between(grid, lower, upper, color="0.9", lw=0, label="95% band")
    panel.axhline(0, color="0.5", lw=0.8)
    for k in chosen:
        below = np.searchsorted(np.sort(of_output(pit, k)), grid, side="right") / view.data.rows
        panel.plot(grid, below - grid, label=escape(view.data.outputs.names[k]))
    panel.set(xlabel="LOO-PIT", ylabel="share of rows below − expected", xlim=(0, 1))
    _note_approximation(fit, panel)
    legend(panel, "upper right")
    return result


def reliability(fit: Fit, ax: Any = None) -> Any:
    """For classes or successes: how often they occur, against their leave-one-out probability, in groups of rows.

    A calibrated fit has 95% of its points on their bars, which take the trials as independent.

    Parameters
    ----------
    fit : Fit
        One with a Bernoulli or binomial likelihood.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The one that was given, or a new one.

    Examples
    --------
    >>> nile = bg.datasets.nile()
    >>> fit = bg.GP(bg.Matern52(), likelihood="bernoulli").find_MAP(nile[["year"]], nile["volume"] > 900)
    >>> ax = bg.plot.reliability(fit)
    """
    view = Inspection(fit)
    data, likelihood = view.data, fit.gp.likelihood
    if not (likelihood.classes or likelihood.size_name == "trials"):
        raise ValueError(
            "A reliability curve needs a Bernoulli or binomial likelihood. Use bg.plot.calibration."
        )
    trials = data.row_data.get("trials", np.ones(data.rows))
    expected, rows = _left_out(view)["mean"].values, np.flatnonzero(trials)
    order = rows[np.argsort(expected[rows] / trials[rows])]
    groups = np.array_split(order, int(np.clip(len(order) // _ROWS_A_BIN, 1, _MOST_BINS)))
    totals, predicted, seen = (
        np.array([v[group].sum() for group in groups]) for v in (trials, expected, data.y[:, 0])
    )
    chances = predicted / totals
    result, (panel,) = panels(ax)
    panel.plot([0, 1], [0, 1], color="0.5", lw=0.8)
    panel.vlines(
        chances, *(binom.interval(0.95, totals, chances) / totals), color="0.8", lw=5, label="95% range"
    )
    panel.plot(chances, seen / totals, "o-", label=escape(data.outputs.names[0]))
    panel.set(xlabel="leave-one-out probability", ylabel="observed frequency")
    legend(panel, "upper left")
    return result

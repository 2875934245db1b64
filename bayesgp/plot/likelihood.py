"""Pictures of the hyperparameters: prior against posterior, and the marginal likelihood around a fit."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from arviz_stats.base import array_stats
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from bayesgp.fit import Fit
from bayesgp.plot.axes import label, legend, panels, positions, sample_rows
from bayesgp.plot.inspection import Entry, Inspection
from bayesgp.results.outcome import Points

_CONTOUR_NATS = 20.0  # How far below its maximum a surface usually has contours.
_FEWEST_FOR_DENSITY = 10  # Fewer distinct draws are shown as lines.


def _density(entry: Entry, arrays: Points) -> tuple[np.ndarray, np.ndarray]:
    """A grid and a kernel density estimate on it, of the logarithm if the entry is positive.

    Its peak is 1, so that a wide prior shows beside a narrow posterior.
    """
    values = entry.of(arrays)
    if entry.positive:
        values = np.log(values[values > 0])
    low, high = np.quantile(values, [0.002, 0.998])
    inside = (values[(values >= low) & (values <= high)] - low) / (high - low)
    grid, density, _ = array_stats.kde(inside, bw="silverman")
    grid = low + (high - low) * grid
    if entry.positive:
        grid = np.exp(grid)
    return positions(entry.column, grid), density / density.max()


def _label(panel: Axes, side: str, entry: Entry, logarithmic: bool) -> None:
    axis = panel.xaxis if side == "x" else panel.yaxis
    if logarithmic:
        panel.set(**{f"{side}scale": "log"})
        low, high = axis.get_view_interval()
        axis.set_minor_formatter(NullFormatter())
        if high < 300 * low:  # Powers of ten alone would leave the axis nearly bare.
            axis.set_major_locator(LogLocator(subs=(1, 3)) if high > 10 * low else MaxNLocator(4))
            axis.set_major_formatter("{x:g}")
    label(axis, entry.column)


def _learned_entries(view: Inspection, names: Sequence[str] | str | None) -> list[Entry]:
    """All of them, or those that `names` picks, one by one or as whole hyperparameters."""
    learned = {key: entry for key, entry in view.entries.items() if entry.learned}
    if names is None:
        return list(learned.values())
    wanted = [names] if isinstance(names, str) else names
    for name in wanted:
        if all(name not in (key, entry.name) for key, entry in learned.items()):
            raise ValueError(f"{name!r} is not a learned hyperparameter; those are {list(learned)}.")
    return [entry for key, entry in learned.items() if key in wanted or entry.name in wanted]


def hyperparameters(fit: Fit, ax: Any = None, *, names: Sequence[str] | str | None = None) -> Any:
    """Prior against posterior for each learned hyperparameter. A point estimate is a line.

    Parameters
    ----------
    fit : Fit
        The fit to draw.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.
    names : str or list of str, optional
        The hyperparameters to show. By default, all.

    Returns
    -------
    matplotlib.axes.Axes or array of them
        What was given as `ax`, or else the new panels.

    Examples
    --------
    >>> nile = bg.datasets.nile()
    >>> fit = bg.GP(bg.Matern52()).find_MAP(nile[["year"]], nile["volume"])
    >>> ax = bg.plot.hyperparameters(fit, names="lengthscale")
    """
    view = Inspection(fit)
    entries = _learned_entries(view, names)
    across = 3 if len(entries) in (3, 5, 6, 9) else 4  # Whichever leaves fewer gaps in the last row.
    result, axes = panels(ax, max(len(entries), 1), across, size=(2.5, 1.9))
    if not entries:
        axes[0].text(0.5, 0.5, "Every hyperparameter is fixed.", ha="center")
        axes[0].set_axis_off()
        return result
    priors = view.prior_draws(3000)
    for panel, entry in zip(axes, entries, strict=True):
        if entry.name in priors:
            panel.fill_between(*_density(entry, priors), color="0.82", lw=0, label="prior")
        distinct = np.unique(entry.of(view.posterior))
        if len(distinct) >= _FEWEST_FOR_DENSITY:
            panel.fill_between(*_density(entry, view.posterior), color="C0", alpha=0.7, label="posterior")
        else:
            meaning = "estimate" if fit.is_point else "draws"
            panel.vlines(positions(entry.column, distinct), 0, 1, color="C0", label=meaning)
        panel.set(yticks=[], ylim=(0, 1.05))
        _label(panel, "x", entry, entry.positive)
    legend(axes[0])
    return result


def _default_limits(view: Inspection, entry: Entry) -> tuple[float, float]:
    """Well past the entry's values in the fit: its estimate, its draws and its optima."""
    seen = [entry.of(arrays) for arrays in (view.point, view.posterior, view.optima) if entry.name in arrays]
    known = np.concatenate(seen, axis=None)
    if not entry.positive:
        margin = entry.default.sigma if entry.default else (np.abs(known).max() or 1.0)
        return known.min() - margin, known.max() + margin
    # A value that is fixed at zero has no place on a log scale, so the default prior stands in.
    known = known[known > 0] if known.any() else entry.default.at([-3.0, 1.0])  # type: ignore[union-attr]
    # Aim at three decades in all, with a factor of 2 to 14 beyond each end.
    factor = np.clip(1e3 / (known.max() / known.min()), 4, 200) ** 0.5
    return known.min() / factor, known.max() * factor


def _grid(view: Inspection, key: str, limits: Any, count: int) -> tuple[np.ndarray, bool]:
    """Values of one entry, and whether they are spaced logarithmically."""
    entry = view.entry(key)
    if limits is None:
        limits = _default_limits(view, entry)
    low, high = entry.read_ends(limits, "limits")
    if not low < high or (entry.positive and low < 0):
        raise ValueError(
            f"The limits of {key} must be a lower and a higher value that it can take, not {limits!r}."
        )
    if entry.positive and low > 0:
        return np.geomspace(low, high, count), True
    return np.linspace(low, high, count), False


def profile(fit: Fit, name: str, ax: Any = None, *, limits: Any = None) -> Any:
    """The data fit, the complexity and their sum along one hyperparameter, with the others held.

    Parameters
    ----------
    fit : Fit
        The fit to draw.
    name : str
        The hyperparameter, as `fit.summary()` labels it. It may be a fixed one.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.
    limits : (low, high), optional
        The range to cover.

    Returns
    -------
    matplotlib.axes.Axes
        The one that was given, or a new one.

    Examples
    --------
    >>> nile = bg.datasets.nile()
    >>> fit = bg.GP(bg.Matern52()).find_MAP(nile[["year"]], nile["volume"])
    >>> ax = bg.plot.profile(fit, "lengthscale")
    """
    view = Inspection(fit)
    x, logarithmic = _grid(view, name, limits, view.affordable(least=20, most=200))
    entry = view.entry(name)
    fitted = float(entry.of(view.point))
    if x[0] < fitted < x[-1]:
        x = np.union1d(x, [fitted])
    data_fit, complexity = view.terms([view.point_with({name: value}) for value in x]).T
    total = data_fit + complexity
    result, (panel,) = panels(ax)
    where = positions(entry.column, x)
    panel.plot(where, data_fit, label="data fit")
    panel.plot(where, complexity, label="complexity")
    panel.plot(where, total, color="black", label="their sum")
    if x[0] <= fitted <= x[-1]:
        panel.axvline(where[np.searchsorted(x, fitted)], color="0.5", ls=":", label="the fit's value")
    # The data fit explodes where the model is too stiff, and would flatten everything else.
    best = np.nanargmin(total)
    bottom = min(np.nanmin(complexity), 0.0)
    top = max(data_fit[best], total[best]) + max(10.0, view.data.y.size, data_fit[best] - bottom)
    if np.nanmax([data_fit, total]) > top:
        panel.set_ylim(bottom - 0.05 * (top - bottom), top)
    panel.set_ylabel("share of −log p(y), nats")
    _label(panel, "x", entry, logarithmic)
    legend(panel)
    return result


def _contour_levels(log_likelihood: np.ndarray) -> np.ndarray:
    """Closest together near the maximum. They reach far enough down to cover a tenth of the grid."""
    top = np.nanmax(log_likelihood)
    usual = min(_CONTOUR_NATS, top - np.nanmin(log_likelihood))
    depth = max(usual, top - np.nanquantile(log_likelihood, 0.9), 1e-6)
    return top - depth * np.linspace(1, 0, 15) ** 2


def _mark_draws_and_optima(panel: Axes, view: Inspection, entries: Sequence[Entry]) -> None:
    def places(arrays: Points) -> Sequence[np.ndarray]:
        """Along each axis. What `arrays` lacks stays at the fit's own value."""
        values = view.point | arrays
        along = [positions(entry.column, np.atleast_1d(entry.of(values))) for entry in entries]
        return np.broadcast_arrays(*along)

    is_point = view.fit.is_point
    if not is_point:
        x, y = places(view.posterior)
        shown = sample_rows(len(x), 600)
        panel.plot(x[shown], y[shown], ".", color="C1", ms=3, mew=0, label="draws")
    if view.optima:
        name = "optima" if is_point else "modes"
    elif is_point:
        name = "the fit"
    else:
        return
    panel.plot(*places(view.optima), "*", color="white", mec="black", ms=12, label=name)


def surface(fit: Fit, x: str, y: str, ax: Any = None, *, limits: Any = (None, None)) -> Any:
    """The log marginal likelihood over two hyperparameters, with the fit's optima and draws on it.

    The others are held at the estimate or at a typical draw.

    Parameters
    ----------
    fit : Fit
        The fit to draw.
    x, y : str
        The two hyperparameters, as `fit.summary()` labels them.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.
    limits : pair of (low, high), optional
        The range of each.

    Returns
    -------
    matplotlib.axes.Axes
        The one that was given, or a new one.

    Examples
    --------
    >>> nile = bg.datasets.nile()
    >>> fit = bg.GP(bg.Matern52()).find_MAP(nile[["year"]], nile["volume"])
    >>> ax = bg.plot.surface(fit, "lengthscale", "noise_variance")
    """
    view = Inspection(fit)
    if x == y:
        raise ValueError(f"A surface needs two different hyperparameters, not {x!r} twice.")
    side = int(np.sqrt(view.affordable(least=12**2, most=50**2)))
    xs, x_log = _grid(view, x, limits[0], side)
    ys, y_log = _grid(view, y, limits[1], side)
    terms = view.terms([view.point_with({x: a, y: b}) for b in ys for a in xs])
    log_likelihood = -terms.sum(axis=1).reshape(side, side) - view.problem.likelihood.constant
    result, (panel,) = panels(ax)
    levels = _contour_levels(log_likelihood)
    entries = view.entry(x), view.entry(y)
    xs, ys = positions(entries[0].column, xs), positions(entries[1].column, ys)
    filled = panel.contourf(xs, ys, log_likelihood, levels, extend="min", cmap="Blues")
    panel.figure.colorbar(filled, ax=panel, label="log marginal likelihood", format="%.1f")
    panel.set(xlim=xs[[0, -1]], ylim=ys[[0, -1]])
    _label(panel, "x", entries[0], x_log)
    _label(panel, "y", entries[1], y_log)
    _mark_draws_and_optima(panel, view, entries)
    legend(panel)
    return result

"""Pictures of the hyperparameters: prior against posterior, and the marginal likelihood around a fit."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from arviz_stats.base import array_stats
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from bayesgp._utils.days import to_days
from bayesgp.fit import Fit
from bayesgp.plot.axes import label, legend, panels, positions, some_rows
from bayesgp.plot.inspection import Entry, Inspection
from bayesgp.results.outcome import Points

_DEPTH = 20.0  # Nats below the top that a surface tells apart.


def _density(entry: Entry, arrays: Points) -> tuple[np.ndarray, np.ndarray]:
    """On the scale of the axis, with a peak of 1 so that a wide prior shows beside a narrow posterior."""
    values = entry.of(arrays)
    values = np.log(values[values > 0]) if entry.positive else values
    low, high = np.quantile(values, [0.002, 0.998])
    inside = (values[(values >= low) & (values <= high)] - low) / (high - low)
    grid, density, _ = array_stats.kde(inside, bw="silverman")
    grid = low + (high - low) * grid
    return positions(entry.column, np.exp(grid) if entry.positive else grid), density / density.max()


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


def hyperparameters(fit: Fit, ax: Any = None, *, names: Sequence[str] | str | None = None) -> Any:
    """Prior against posterior for each learned hyperparameter, or for `names`. An estimate is a line."""
    view = Inspection(fit)
    entries = {key: entry for key, entry in view.entries.items() if entry.learned}
    if names is not None:
        wanted = [names] if isinstance(names, str) else names
        for name in wanted:
            if all(name not in (key, entry.name) for key, entry in entries.items()):
                raise ValueError(f"{name!r} is not a learned hyperparameter; those are {list(entries)}.")
        entries = {key: entry for key, entry in entries.items() if key in wanted or entry.name in wanted}
    result, axes = panels(
        ax, max(len(entries), 1), across=3 if len(entries) in (3, 5, 6, 9) else 4, size=(2.5, 1.9)
    )
    if not entries:
        axes[0].text(0.5, 0.5, "Every hyperparameter is fixed.", ha="center")
        axes[0].set_axis_off()
        return result
    priors = view.prior_draws(3000)
    for panel, entry in zip(axes, entries.values(), strict=True):
        if entry.name in priors:
            panel.fill_between(*_density(entry, priors), color="0.82", lw=0, label="prior")
        if len(distinct := np.unique(entry.of(view.posterior))) >= 10:
            panel.fill_between(*_density(entry, view.posterior), color="C0", alpha=0.7, label="posterior")
        else:
            panel.vlines(
                positions(entry.column, distinct),
                0,
                1,
                color="C0",
                label="estimate" if fit.is_point else "draws",
            )
        panel.set(yticks=[], ylim=(0, 1.05))
        _label(panel, "x", entry, entry.positive)
    legend(axes[0])
    return result


def _grid(view: Inspection, key: str, limits: Any, count: int) -> tuple[np.ndarray, bool]:
    """Values of one entry, and whether they are spaced logarithmically. By default they reach well past the fit's own."""
    entry = view.entry(key)
    if limits is None:
        seen = [
            entry.of(arrays) for arrays in (view.point, view.posterior, view.optima) if entry.name in arrays
        ]
        known = np.concatenate(seen, axis=None)
        if entry.positive:
            known = known[known > 0] if known.any() else entry.default.at([-3.0, 1.0])  # type: ignore[union-attr]
            margin = np.clip(1e3 / (known.max() / known.min()), 4, 200) ** 0.5
            limits = known.min() / margin, known.max() * margin
        else:
            margin = entry.default.sigma if entry.default else np.abs(known).max() or 1.0
            limits = known.min() - margin, known.max() + margin
    low, high = to_days(list(limits))
    if not low < high or (entry.positive and low < 0):
        raise ValueError(
            f"The limits of {key} must be a lower and a higher value that it can take, not {limits!r}."
        )
    logarithmic = entry.positive and low > 0
    return (np.geomspace if logarithmic else np.linspace)(low, high, count), logarithmic


def profile(fit: Fit, name: str, ax: Any = None, *, limits: Any = None) -> Any:
    """The data fit, the complexity and their sum along one hyperparameter, with the others held."""
    view = Inspection(fit)
    x, logarithmic = _grid(view, name, limits, view.affordable(20, 200))
    entry = view.entry(name)
    own = float(entry.of(view.point))
    x = np.union1d(x, [own]) if x[0] < own < x[-1] else x
    data_fit, complexity = view.terms([view.moved({name: value}) for value in x]).T
    total = data_fit + complexity
    result, (panel,) = panels(ax)
    where = positions(entry.column, x)
    panel.plot(where, data_fit, label="data fit")
    panel.plot(where, complexity, label="complexity")
    panel.plot(where, total, color="black", label="their sum")
    if x[0] <= own <= x[-1]:
        panel.axvline(where[np.searchsorted(x, own)], color="0.5", ls=":", label="the fit's value")
    # The data fit explodes where the model is too stiff, and would flatten everything else.
    best, bottom = np.nanargmin(total), min(np.nanmin(complexity), 0.0)
    top = max(data_fit[best], total[best]) + max(10.0, view.data.y.size, data_fit[best] - bottom)
    if np.nanmax([data_fit, total]) > top:
        panel.set_ylim(bottom - 0.05 * (top - bottom), top)
    panel.set_ylabel("share of −log p(y), nats")
    _label(panel, "x", entry, logarithmic)
    legend(panel)
    return result


def surface(fit: Fit, x: str, y: str, ax: Any = None, *, limits: Any = (None, None)) -> Any:
    """The log marginal likelihood over two hyperparameters, with the fit's optima and draws on it.

    The others are held at the estimate or at a typical draw. `limits` has a pair of ends for each axis.
    """
    view = Inspection(fit)
    if x == y:
        raise ValueError(f"A surface needs two different hyperparameters, not {x!r} twice.")
    side = int(np.sqrt(view.affordable(144, 2500)))
    (xs, x_log), (ys, y_log) = _grid(view, x, limits[0], side), _grid(view, y, limits[1], side)
    terms = view.terms([view.moved({x: a, y: b}) for b in ys for a in xs])
    height = -terms.sum(axis=1).reshape(side, side) - view.problem.likelihood.constant
    result, (panel,) = panels(ax)
    depth = max(
        min(_DEPTH, np.nanmax(height) - np.nanmin(height)),
        np.nanmax(height) - np.nanquantile(height, 0.9),
        1e-6,
    )
    levels = np.nanmax(height) - depth * np.linspace(1, 0, 15) ** 2
    entries = view.entry(x), view.entry(y)
    xs, ys = positions(entries[0].column, xs), positions(entries[1].column, ys)
    filled = panel.contourf(xs, ys, height, levels, extend="min", cmap="Blues")
    panel.figure.colorbar(filled, ax=panel, label="log marginal likelihood", format="%.1f")
    panel.set(xlim=xs[[0, -1]], ylim=ys[[0, -1]])
    _label(panel, "x", entries[0], x_log)
    _label(panel, "y", entries[1], y_log)

    def places(arrays: Any) -> Sequence[np.ndarray]:
        return np.broadcast_arrays(
            *(positions(e.column, np.atleast_1d(e.of(view.point | arrays))) for e in entries)
        )

    if not fit.is_point:
        a, b = places(view.posterior)
        shown = some_rows(len(a), 600)
        panel.plot(a[shown], b[shown], ".", color="C1", ms=3, mew=0, label="draws")
    if view.optima or fit.is_point:
        name = "the fit" if not view.optima else "optima" if fit.is_point else "modes"
        panel.plot(*places(view.optima), "*", color="white", mec="black", ms=12, label=name)
    legend(panel)
    return result

"""A series folded on its period."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bayesgp._utils.checks import as_vector
from bayesgp._utils.days import is_timed, to_days
from bayesgp.fit import Fit
from bayesgp.kernels.base import Kernel, Sum
from bayesgp.kernels.structure import leaves, own_columns
from bayesgp.plot.axes import escape, legend, of_output, panels, sample_rows
from bayesgp.plot.inspection import Inspection
from bayesgp.plot.slices import Slice, observed
from bayesgp.results.display import number
from bayesgp.results.prediction import link_of

_PHASES = 200
# A term repeats with the period if that holds a whole number of the term's own cycles, to within so much of one.
_MISMATCH = 0.02


def _periods(view: Inspection, kernel: Kernel, given: Any, column: int) -> list[float]:
    """Of the single kernels in a bound one, along one of the data's columns."""
    return [
        float(np.broadcast_to(view.at_point(leaf.settings["period"]), len(own))[own.index(column)])
        for leaf, own in leaves(kernel, given)
        if column in own and "period" in leaf.settings
    ]


def _cyclic_terms(view: Inspection, kernel: Kernel, given: Any, column: int, period: float) -> Kernel | None:
    """The part of a bound kernel that repeats with this period, exactly or with a slow change of shape."""
    if type(kernel) is Sum:
        parts = [
            _cyclic_terms(view, child, own_columns(kernel, given), column, period)
            for child in kernel.children
        ]
        kept = tuple(part for part in parts if part is not None)
        return kernel._with(children=kept) if kept else None
    cycles = period / np.array(_periods(view, kernel, given, column))
    return kernel if np.any(np.abs(cycles - np.maximum(cycles.round(), 1)) < _MISMATCH) else None


def _read_period(period: Any, line: Slice, own_periods: list[float]) -> float:
    if period is None:
        if not own_periods:
            raise ValueError(f"The kernel has no period along {line.column.name!r}. Pass `period`.")
        return max(own_periods)
    if is_timed(period) and line.column.kind == "number":
        raise ValueError(f"{line.column.name!r} holds plain numbers, so give the period as a number.")
    days = float(as_vector(to_days(period), 1, "period")[0])
    if not days > 0:
        raise ValueError(f"period must be above zero, not {period!r}.")
    return days


def folded(
    fit: Fit,
    period: Any = None,
    ax: Any = None,
    *,
    column: str | int | None = None,
    at: Mapping | None = None,
    output: str | int = 0,
    prob: float = 0.95,
) -> Any:
    """The data against their phase, with the fitted cycle: a folded light curve.

    Phase 0 is at the first row. Where some terms of the kernel repeat with the period, the others, such as a trend,
    are taken off the data. A cycle that changes its shape is drawn as it was in the period with the most rows.

    Parameters
    ----------
    fit
        A fit to a series.
    period
        A number in the column's unit, which along dates is a day, or a `pd.Timedelta`. By default, the longest of
        the kernel's periods, at the estimate or at a typical draw.
    ax
        The Matplotlib Axes to draw on. By default, a new figure's.
    column
        The column to fold along. By default, the first along which the kernel has a period.
    at
        Values for other columns, by name, such as the category whose rows to show.
    output
        One column of y.
    prob
        The mass of the band.

    Returns
    -------
    matplotlib.axes.Axes
        Those that were drawn on.

    Examples
    --------
    >>> t = np.random.default_rng(0).uniform(0, 40, 80)
    >>> gp = bg.GP(bg.Periodic(period=2.5, lengthscale=1.0, sd=1.0), mean=0.0, noise_sd=0.1)
    >>> bg.plot.folded(gp.condition(t, np.sin(2 * np.pi * t / 2.5))).get_xlabel()
    'phase, for a period of 2.5 in x'
    """
    view = Inspection(fit)
    data, problem, columns = view.data, view.problem, range(view.data.X.shape[1])
    periods = {k: _periods(view, problem.kernel, columns, k) for k in data.inputs.quantities}
    line = Slice.of(data, next((k for k in periods if periods[k]), None) if column is None else column, at)
    along, k = line.varying[0], data.outputs.position(output)
    if along not in periods:
        raise ValueError(f"{line.column.name!r} holds categories, which cannot be folded.")
    length = _read_period(period, line, periods[along])
    if not len(rows := line.rows()):
        raise ValueError(f"No row has {line.caption()}.")

    shown, start = rows[sample_rows(len(rows))], data.X[:, along].min()
    cycles, phases = np.divmod((data.X[shown, along] - start) / length, 1)
    distinct, counts = np.unique(cycles, return_counts=True)
    grid = np.linspace(0, 1, _PHASES)
    points = line.points(start + length * (distinct[counts.argmax()] + grid))
    y = observed(data)[shown, k]

    def predicted(target: Any, X: np.ndarray, *names: str) -> list[np.ndarray]:
        result = view.predict_target(target, X, prob)
        return [of_output(result[name], k) for name in names]

    if (part := _cyclic_terms(view, problem.kernel, columns, along, length)) is None:
        curves = predicted(problem.function, points, "f_mean", "f_lower", "f_upper")
    else:
        # Centred, the cycle's band leaves out the level that it trades against the other terms.
        cycle = replace(problem.target(centered=True), kernel=part, with_mean=False, is_part=True)
        both = predicted(cycle, np.vstack([points, data.X[shown]]), "f_mean", "f_lower", "f_upper")
        rest = predicted(problem.function, data.X[shown], "latent_mean")[0] - both[0][_PHASES:]
        link = link_of(problem, problem.function, problem.values(view.point))

        def through(function: Any, values: np.ndarray) -> np.ndarray:
            """A link may differ between the outputs, which are along its last axis."""
            return function(np.tile(values[:, None], data.y.shape[1]))[:, k]

        curves = [through(link.inverse, rest.mean() + curve[:_PHASES]) for curve in both]
        y = through(link.inverse, through(link, y) - (rest - rest.mean()))

    result, (panel,) = panels(ax)
    panel.fill_between(
        grid, curves[1], curves[2], color="C0", alpha=0.3, lw=0, label=f"function, {100 * prob:g}%"
    )
    panel.plot(grid, curves[0], color="C0", lw=1.3, label="mean")
    line.draw_rows(panel, shown, phases, y, len(rows))
    unit = f"in {line.column.name}" if line.column.kind == "number" else "days"
    # An error in the period adds up over the cycles, so it is given to as many digits as the fold can tell.
    digits = length / max(float(np.ptp(cycles)), 1.0) / 10
    panel.set(xlabel=escape(f"phase, for a period of {number(length, digits)} {unit}"), xlim=(0, 1))
    panel.set_ylabel(escape(data.output_name(k)))
    remark = "The curve is that of a single period" if part is None else ""
    panel.set_title(f"{line.caption()}\n{remark}".strip(), fontsize="small")
    legend(panel)
    return result

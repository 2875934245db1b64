"""Warnings that follow from a fit's hyperparameters, or from its predictions."""

import numpy as np

from bayesgp.data import Data
from bayesgp.kernels.structure import leaves
from bayesgp.model.problem import Problem
from bayesgp.results.draws import Draws
from bayesgp.results.outcome import Points

_UNLIKE = 5.0  # The ratio of two outputs' sds from which one variance cannot serve both.
_STEADY = 0.8  # The correlation of y with the input from which it has a trend.


def _on_noise(problem: Problem, point: Points) -> list[str]:
    data, draw, notes = problem.data, problem.draw(point), []
    learned = any(h.role == "noise" for h in problem.learned)
    stated, floor = problem.stated_noise_at(point), problem.jitter(point)[0]
    # Learned noise sinks to the floor on noise-free data, which is as it should be.
    sunk = learned and floor < 1e-5 * data.y[:, 0].var()
    if np.any((stated > 0) & (stated < 3 * floor)) and not sunk:
        notes.append(
            f"The noise variance is raised to a floor (jitter) of {floor:.2g}, which round-off calls for beside "
            "the kernel's variance. If the kernel is far larger than y, centre or rescale the inputs."
        )
    if problem.noise.zero and data.yerr is None and problem.solver.exact:
        misses = np.abs(floor * problem.factorize(point).solved()).max(axis=1)
        if misses.max() > 1e-2 * np.abs(draw.residual).max():
            notes.append(
                f"The model has no noise, yet misses row {misses.argmax()} by {misses.max():.3g}: this kernel "
                "cannot pass through the data. Allow for noise, or use a rougher kernel."
            )
    return notes


def _on_columns(problem: Problem) -> list[str]:
    data, notes = problem.data, []
    constant = [
        name for name, span in zip(data.inputs.names, np.ptp(data.X, axis=0), strict=True) if span == 0
    ]
    if constant and any(h.setting is None and h.role in ("lengthscale", "period") for h in problem.learned):
        notes.append(f"The column(s) {constant} are constant, so the data say nothing of other values there.")
    fixed = {h.symbol for h in problem.hyperparameters if not h.learned}
    for leaf, columns in leaves(problem.kernel, range(data.X.shape[1])):
        if (symbol := leaf.settings.get("period")) is None or symbol not in fixed:
            continue
        for k, period in zip(columns, np.resize(problem.fixed[symbol], len(columns)), strict=True):
            column = data.inputs.columns[k]
            if (
                column.kind == "date"
                and period < (gap := np.diff(np.unique(data.X[:, k])).min(initial=np.inf)) < np.inf
            ):
                notes.append(
                    f"Along {column.name!r}, a period is in days, and {period:g} is shorter than any gap between "
                    f"the rows ({gap:.3g} or more). A year is period=365.25."
                )
    return notes


def _on_outputs(problem: Problem) -> list[str]:
    sds, names = (problem.data.y - problem.mean.rough).std(axis=0), problem.data.outputs.names
    if problem.scale is not None or not problem.unknowns or not sds.max() > _UNLIKE * sds.min():
        return []
    return [
        f"The columns {names[sds.argmax()]!r} and {names[sds.argmin()]!r} of y differ in scale, yet share the "
        "variance or noise that was set. Leave both out, and each column gets a scale of its own."
    ]


def on_rows(problem: Problem) -> list[str]:
    """Remarks, which call for no action."""
    if not (copies := problem.observations.rows - problem.data.rows):
        return []
    return [f"{copies:,} row(s) are exact copies of others, y included, so they count once."]


def on_fit(draws: Draws) -> list[str]:
    """At a typical draw."""
    return _on_noise(draws.problem, draws.middle) + _on_columns(draws.problem) + _on_outputs(draws.problem)


def on_forecast(data: Data, X: np.ndarray, mean: np.ndarray) -> list[str]:
    """Whether a forecast of a series with a steady trend turns back, by half the sd of the series."""
    if data.X.shape[1] + data.y.shape[1] > 2 or data.rows < 20:
        return []
    x, y, new = data.X[:, 0], data.y[:, 0], X[:, 0]
    ahead = (new > x.max()) & (new < x.max() + np.ptp(x))
    if ahead.sum() < 6 or not y.std() or abs(trend := np.corrcoef(x, y)[0, 1]) < _STEADY:
        return []
    recent, later = y[x >= np.quantile(x, 0.9)].mean(), mean[ahead & (new >= np.median(new[ahead]))].mean()
    if (recent - later) * np.sign(trend) < y.std() / 2:
        return []
    return [
        f"y {'rises' if trend > 0 else 'falls'} steadily in the data, and the forecast turns back towards its "
        "average, as a GP's does beyond its length scale. To carry the trend on, use bg.GP(kernel, mean='linear')."
    ]

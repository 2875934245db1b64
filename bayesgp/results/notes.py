"""Warnings that follow from a fit's hyperparameters, or from its predictions."""

import numpy as np

from bayesgp.data import Data
from bayesgp.kernels.structure import columns_read, leaves
from bayesgp.model.means import covariate_names
from bayesgp.model.problem import Problem
from bayesgp.results import propagation_error
from bayesgp.results.draws import Draws
from bayesgp.solvers.base import ApproximationError

_STEADY = 0.8  # The correlation of y with the input from which it has a trend.


def _on_columns(problem: Problem) -> list[str]:
    data, notes = problem.data, []
    constant = [
        name for name, span in zip(data.inputs.names, np.ptp(data.X, axis=0), strict=True) if span == 0
    ]
    if constant and any(h.setting is None and h.role in ("lengthscale", "period") for h in problem.learned):
        notes.append(f"The column(s) {constant} are constant, so the data say nothing of other values there.")
    if problem.mean.covariates and (collinear := problem.mean.covariates.collinear()):
        notes.append(
            f"The data cannot tell the effects of {collinear[:10]} from each other or from the level, so their coefficients "
            "rest on the prior. Leave some out of the mean."
        )
    return notes + _on_days(problem)


def _on_days(problem: Problem) -> list[str]:
    """A fixed period or length scale along dates may have been meant in months or years."""
    data, notes = problem.data, []
    fixed = {
        h.symbol: h for h in problem.hyperparameters if not h.learned and h.role in ("period", "lengthscale")
    }
    for leaf, columns in leaves(problem.kernel, range(data.X.shape[1])):
        for h in (fixed[symbol] for symbol in leaf.settings.values() if symbol in fixed):
            for k, value in zip(columns, np.resize(h.typical, len(columns)), strict=True):
                column, gaps = data.inputs.columns[k], np.diff(np.unique(data.X[:, k]))
                shortest, name = (1.0, "period") if h.role == "period" else (0.5, "length scale")
                if column.kind == "date" and len(gaps) and value < shortest * gaps.min():
                    notes.append(
                        f"Along {column.name!r}, a {name} is in days, and {value:g} is shorter than any gap between "
                        f"the rows ({gaps.min():.3g} or more). A year is {h.role}=365.25."
                    )
    return notes


def on_rows(problem: Problem) -> list[str]:
    """Remarks, which call for no action."""
    remarks, names = [], problem.data.inputs.names
    if copies := problem.observations.rows - problem.data.rows:
        remarks.append(f"{copies:,} row(s) are copies of others, y included, so they count once.")
    read = {
        names[k]
        for k in columns_read(problem.kernel, range(len(names)))
        if not problem.data.inputs.columns[k].categories
    }
    covariates = covariate_names(problem.spec.mean)
    if (shared := [name for name in covariates if name in read]) and read - set(covariates):
        remarks.append(
            f"The kernel reads {shared[:10]} too, and takes a part of their effects. For plain coefficients, give it "
            f"columns={[name for name in names if name in read and name not in covariates]}."
        )
    return remarks


def on_fit(draws: Draws) -> list[str]:
    """At a typical draw."""
    problem, point = draws.problem, draws.middle
    needed = not problem.likelihood.exact or (problem.likelihood.noise_free and problem.solver.exact)
    conditional = problem.condition(point) if needed else None
    on_noise = problem.likelihood.notes(problem.values(point), problem.jitter_at(point), conditional)
    return on_noise + _on_columns(problem)


def approximation_errors(draws: Draws, corrected: bool) -> list[ApproximationError]:
    """The solver's, and then the likelihood's, for each that is approximate."""
    problem, errors = draws.problem, []
    if not problem.solver.exact:
        conditional = problem.condition(draws.middle)
        errors.append(conditional.factorization.approximation_error(conditional.residual))
    if not problem.likelihood.exact:
        errors.append(propagation_error.measure(draws, corrected))
    return errors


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

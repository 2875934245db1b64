"""Warnings that follow from a fit's hyperparameters."""

import numpy as np

from bayesgp.kernels.structure import columns_read, leaves
from bayesgp.likelihoods.bound import Conditional
from bayesgp.likelihoods.rows import sizes
from bayesgp.model.means import covariate_names
from bayesgp.model.problem import Problem
from bayesgp.results import propagation_error
from bayesgp.results.draws import Draws
from bayesgp.solvers.base import ApproximationError


def _on_columns(problem: Problem) -> list[str]:
    data, notes = problem.data, []
    constant = [data.inputs.names[k] for k in np.flatnonzero(np.ptp(data.X, axis=0) == 0)]
    if constant and any(h.setting is None and h.role in ("lengthscale", "period") for h in problem.learned):
        notes.append(f"The column(s) {constant} are constant, so the data say nothing of other values there.")
    if problem.mean.covariates and (collinear := problem.mean.covariates.collinear()):
        notes.append(
            f"The data cannot tell the effects of {collinear[:10]} from each other or from the level, so their coefficients "
            "rest on the prior. Leave some out of the mean, or if they are powers of one column, centre that first."
        )
    learns_noise = any(h.role == "noise" for h in problem.learned)
    for column, codes in zip(data.inputs.columns, data.X.T, strict=True):
        if learns_noise and column.role == "group" and len(np.unique(codes)) == data.rows:
            notes.append(
                f"Each {column.name!r} has one row, so only the priors tell the groups' variance from the noise."
            )
    return notes + _on_separation(problem) + _on_days(problem)


def _on_separation(problem: Problem) -> list[str]:
    """Where a category has no events, or nothing else, the likelihood rises for ever with its effect."""
    data, likelihood = problem.data, problem.spec.likelihood
    if problem.mean.covariates is None or not likelihood.discrete:
        return []
    most = np.inf if likelihood.link == "log" else sizes(likelihood, data.row_data, data.rows)
    y, found = data.y[:, 0], []
    for k in np.unique(problem.mean.covariates.columns):
        column, values = data.inputs.columns[k], np.unique(data.X[:, k])
        if not column.categories and len(values) != 2:
            continue
        for value, label in zip(values, column.decode(values), strict=True):
            rows = data.X[:, k] == value
            if np.all(y[rows] == 0) or np.all((y == most)[rows]):
                found.append(f"{column.name} = {label}")
    if not found:
        return []
    return [
        f"The rows with {', '.join(found[:5])} have no events or nothing else, so the size of that effect rests on the prior."
    ]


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
    positions = columns_read(problem.kernel, range(len(names)))
    read = {names[k] for k in problem.data.inputs.quantities if k in positions}
    covariates = covariate_names(problem.spec.mean)
    if (shared := [name for name in covariates if name in read]) and read - set(covariates):
        remarks.append(
            f"The kernel reads {shared[:10]} too, and takes a part of their effects. For plain coefficients, give it "
            f"columns={[name for name in names if name in read and name not in covariates]}."
        )
    return remarks


def on_fit(problem: Problem, conditional: Conditional) -> list[str]:
    """At a typical draw."""
    needed = not problem.likelihood.exact or (problem.likelihood.noise_free and problem.solver.exact)
    on_noise = problem.likelihood.notes(
        conditional.values, conditional.jitter, conditional if needed else None
    )
    return on_noise + _on_columns(problem)


def approximation_errors(draws: Draws, conditional: Conditional, corrected: bool) -> list[ApproximationError]:
    """The solver's, and then the likelihood's, for each that is approximate."""
    problem, errors = draws.problem, []
    if not problem.solver.exact:
        errors.append(conditional.factorization.approximation_error(conditional.residual))
    if not problem.likelihood.exact:
        errors.append(propagation_error.measure(draws, corrected))
    return errors

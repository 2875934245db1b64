"""Score each fold's rows under the posterior from the other rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayesgp._utils.errors import warn
from bayesgp._utils.parallel import one_blas_thread
from bayesgp._utils.pareto import MAX_PARETO_K, pareto_smoothed
from bayesgp._utils.progress import Reporter
from bayesgp.inference.mcmc import sampling
from bayesgp.inference.mcmc.settings import Settings
from bayesgp.inference.optimize import point
from bayesgp.inference.optimize.multistart import find_optima
from bayesgp.inference.proposal.adaptation import Adaptation
from bayesgp.inference.proposal.importance import effective_size
from bayesgp.inference.update import POINT_KINDS
from bayesgp.inference.validation.folds import Fold
from bayesgp.model.problem import Problem
from bayesgp.results import prediction
from bayesgp.results.draws import Draws
from bayesgp.results.outcome import to_tree
from bayesgp.solvers.kronecker.solver import Kronecker

DRAWS = 400
_FEWEST_EFFECTIVE = 40


class FittedBy(NamedTuple):
    """The method of the fit to all the rows, and the number of starts that the user chose for it."""

    method: str
    starts: int | None


def _scores(rows: pd.DataFrame) -> pd.Series:
    rmse = np.sqrt(np.mean((rows["y"] - rows["mean"]) ** 2))
    return pd.Series(
        {"rmse": rmse, "log_density": rows["log_density"].mean(), "coverage": rows["inside"].mean()}
    )


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation:
    """Held-out scores, in the units of y.

    Attributes
    ----------
    rows
        For each held-out row: its `row` number and `fold`; `y`; the predictive `mean`, `sd` and `log_density`; and
        whether it is `inside` its interval. A forecast's rows also have their `step` beyond the origin.
    folds
        For each fold: the `rmse`, the mean `log_density`, the `coverage`, the number of `rows`, and how the
        `posterior` without them was found.
    prob
        The mass of the intervals.
    """

    rows: pd.DataFrame
    folds: pd.DataFrame
    prob: float

    @property
    def rmse(self) -> float:
        """The root-mean-square error of the predictive mean, over all folds."""
        return float(_scores(self.rows)["rmse"])

    @property
    def elpd(self) -> float:
        """The log predictive density, summed over the held-out rows."""
        return float(self.rows["log_density"].sum())

    @property
    def coverage(self) -> float:
        """The share of held-out rows inside their intervals."""
        return float(self.rows["inside"].mean())

    def __repr__(self) -> str:
        return (
            f"{len(self.rows):,} held-out values in {len(self.folds)} folds: RMSE {self.rmse:.4g}, elpd {self.elpd:.1f}, "
            f"and {self.coverage:.0%} inside their {100 * self.prob:g}% intervals\n\n"
            + self.folds.to_string(float_format="{:.4g}".format)
        )


def _training_problem(problem: Problem, fold: Fold) -> Problem:
    """Its hyperparameters mean what they did, and have the same priors."""
    if not (problem.mean.extends and problem.likelihood.extends):
        raise ValueError("The mean or the noise was given row by row, so held-out rows cannot be predicted.")
    counted = problem.observations.counted_rows
    solver = "auto" if isinstance(problem.solver, Kronecker) else problem.solver  # A fold breaks a grid.
    return Problem(
        problem.spec, problem.data.subset(fold.train[counted]), replace(problem.anchors, solver=solver)
    )


def _refitted(problem: Problem, fitted_by: FittedBy, rng: np.random.Generator) -> Draws:
    """From fresh starts: the optimum of all the rows has seen those that are held out."""
    method, starts = fitted_by
    search, optima = find_optima(problem, POINT_KINDS.get(method, "posterior"), starts, rng, Reporter())
    if method in POINT_KINDS:
        outcome = point.estimate(search, optima)
    else:
        with one_blas_thread:
            settings = Settings(target_ess=DRAWS)
            outcome = sampling.sample(Adaptation(search, optima, rng, Reporter()), settings, rng, Reporter())
    if not outcome.converged:
        warn(f"The fit to one fold has not converged. {' '.join(outcome.warnings)}")
    problem = search.objective.problem
    return Draws.of(problem, to_tree(problem, outcome)["posterior"], DRAWS)


def _without_fold(
    draws: Draws, of_all_rows: np.ndarray | None, fitted_by: FittedBy, fold: Fold, rng: np.random.Generator
) -> tuple[Draws, str]:
    """The posterior, and how it was found. `of_all_rows` has the draws' log likelihoods, if there are several."""
    method, kept = fitted_by.method, replace(draws, problem=_training_problem(draws.problem, fold))
    if of_all_rows is not None:
        log_weights, k = pareto_smoothed((kept.log_likelihoods(Reporter()) - of_all_rows).ravel())
        reliable = k <= MAX_PARETO_K and effective_size(log_weights) >= _FEWEST_EFFECTIVE
        if not reliable and method == "given":
            warn(
                f"The scores of fold {fold.label!r} are unreliable: the given draws' weights have a Pareto k of {k:.2f}."
            )
        if reliable or method == "given":
            return replace(kept, log_weights=log_weights), "reweighted"
    if method in ("fixed", "given"):
        return kept, "fixed"
    return _refitted(kept.problem, fitted_by, rng), "refitted"


def _fold_rows(
    draws: Draws, whole: Problem, fold: Fold, prob: float, rng: np.random.Generator
) -> pd.DataFrame:
    rows = whole.observations.counted_rows
    rows = rows[fold.test[rows]]
    test = whole.observations.subset(rows)
    found = prediction.held_out(draws, test, rng)
    inside = np.abs(found.pop("pit") - 0.5) <= prob / 2
    columns = {"y": test.y, **found, "inside": inside}
    coords = {"row": rows, "output": test.outputs.names}
    dataset = xr.Dataset({name: (list(coords), values) for name, values in columns.items()}, coords)
    table = dataset.to_dataframe().reset_index().drop(columns=["output"] if test.y.shape[1] == 1 else [])
    return table if fold.steps is None else table.assign(step=fold.steps[table["row"]])


def cross_validate(
    draws: Draws,
    fitted_by: FittedBy,
    folds: list[Fold],
    prob: float,
    rng: np.random.Generator,
    reporter: Reporter,
) -> CrossValidation:
    reporter.stage("Scoring each fold", len(folds))
    of_all_rows = draws.log_likelihoods(Reporter()) if draws.index.size > 1 else None
    rows, summaries = [], []
    for fold in folds:
        if not fold.test[draws.problem.observations.counted_rows].any():
            continue  # It has only copies of other folds' rows.
        posterior, how = _without_fold(draws, of_all_rows, fitted_by, fold, rng)
        table = _fold_rows(posterior, draws.problem, fold, prob, rng)
        rows.append(table.assign(fold=[fold.label] * len(table)))
        summaries.append({"fold": fold.label, **_scores(table), "rows": len(table), "posterior": how})
        reporter.advance()
    return CrossValidation(
        pd.concat(rows, ignore_index=True), pd.DataFrame(summaries).set_index("fold"), prob
    )

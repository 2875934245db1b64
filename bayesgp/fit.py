"""`Fit`: a specification, its data and draws of its hyperparameters."""

import json
import os
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesgp._utils.checks import as_vector, check_count, generator
from bayesgp._utils.errors import has_memory, warn
from bayesgp._utils.files import write_atomically
from bayesgp._utils.progress import reporting
from bayesgp.data import Data, read_row_data, require_one_order
from bayesgp.inference import evidence
from bayesgp.inference.evidence import Evidence
from bayesgp.inference.update import update
from bayesgp.likelihoods.links import LINKS
from bayesgp.likelihoods.rows import check_row_data, check_rows
from bayesgp.model.problem import Anchors, Problem
from bayesgp.model.pymc_model import build_model
from bayesgp.results import loo, notes, prediction, summary
from bayesgp.results.derived import derived
from bayesgp.results.draws import Draws, flatten
from bayesgp.results.idata import for_arviz
from bayesgp.results.outcome import Outcome, to_tree
from bayesgp.solvers.base import Target, require_joint_memory
from bayesgp.storage import netcdf

_PATIENCE = 10.0  # Work that is expected to take more seconds than this shows its progress.


class Fit:
    """The result of `GP.find_MAP`, `GP.sample` or `GP.condition`. A point estimate is one draw."""

    def __init__(self, problem: Problem, tree: xr.DataTree) -> None:
        self._problem, self._tree = problem, tree
        self._draws = Draws.of(problem, tree["posterior"])
        self._spec, self._data = problem.spec, problem.observations

    @classmethod
    def _of(cls, problem: Problem, outcome: Outcome) -> "Fit":
        """Check an outcome against its data, and raise its warnings."""
        fit = cls(problem, to_tree(problem, outcome))
        warnings, remarks = (
            outcome.warnings + notes.on_fit(fit._draws),
            outcome.remarks + notes.on_rows(problem),
        )
        errors = notes.approximation_errors(fit._draws, outcome.corrected)
        if errors:
            fit._tree.attrs["approximation_error"] = errors[0].value
        for error in errors:
            (warnings if error.advice else remarks).append(f"{error.meaning} {error.advice or ''}".strip())
        fit._tree.attrs |= {
            "notes": json.dumps(warnings + remarks),
            "warning_count": len(warnings),
            "jitter": problem.jitter_at(fit._draws.middle),
        }
        for message in warnings:
            warn(message)
        return fit

    # What was fitted, and how

    @property
    def gp(self) -> Any:
        """The specification."""
        return self._spec

    @property
    def data(self) -> Data:
        """`X`, `y` and `row_data` as float64 arrays, and the columns' names and kinds."""
        return self._data

    @property
    def solver(self) -> Any:
        """The solver that was used."""
        return self._problem.solver

    @property
    def method(self) -> str:
        """One of "ML", "MAP", "fixed", "NUTS", "independence" and "given"."""
        return self._tree.attrs["method"]

    @property
    def is_point(self) -> bool:
        """Whether there is one set of hyperparameters, not a posterior."""
        return self._draws.index.size == 1

    @property
    def converged(self) -> bool:
        """Whether the optimiser converged, or the sampler met its targets without divergences."""
        return bool(self._tree.attrs["converged"])

    @property
    def interrupted(self) -> bool:
        """Whether Ctrl-C cut the sampling short."""
        return bool(self._tree.attrs["interrupted"])

    @property
    def notes(self) -> list[str]:
        """What is wrong and what to try, or otherwise worth knowing, in plain words."""
        return json.loads(self._tree.attrs["notes"])

    @property
    def _warnings(self) -> list[str]:
        """The notes that call for action. A file of format 1 does not tell them from the rest."""
        return self.notes[: self._tree.attrs.get("warning_count")]

    @property
    def jitter(self) -> float:
        """The floor under the noise variance, at a typical draw."""
        return float(self._tree.attrs["jitter"])

    @property
    def modes(self) -> pd.DataFrame:
        """The optima that were found, best first, with their mass or the starts that reached them."""
        return summary.modes(self._tree)

    @property
    def priors(self) -> pd.DataFrame:
        """The prior or fixed value of each hyperparameter."""
        return summary.priors(self._problem)

    @property
    def posterior(self) -> xr.Dataset:
        """The hyperparameter draws: `idata.posterior` without the wait for the leave-one-out terms."""
        return self._tree["posterior"].to_dataset()

    @cached_property
    def derived(self) -> xr.Dataset:
        """At each draw: a Coregion's correlations, a SpectralMixture's periods and weights, a Changepoint's date."""
        return derived(self._draws)

    @cached_property
    def model(self) -> Any:
        """The PyMC model."""
        return build_model(self._problem)

    @cached_property
    def idata(self) -> xr.DataTree:
        """The ArviZ DataTree. The first use adds the prior, and leave-one-out terms up to 20 million rows × draws."""
        if not self._problem.likelihood.observed:
            return self._tree.copy()
        tree = self._tree_with_loo
        return for_arviz(tree, self._draws, self._loo_terms.joint if "log_likelihood" in tree else None)

    @cached_property
    def _tree_with_loo(self) -> xr.DataTree:
        tree, entries = self._tree.copy(), self._draws.index.size * self.data.y.size
        if self._loo_fits and not has_memory(loo.BYTES_TO_SAVE * entries):
            warn("Memory is too short for the leave-one-out terms, so `idata` lacks them. Use `fit.loo()`.")
        elif self._loo_fits:
            groups = loo.groups(self._draws, self._loo_terms.rows)
            tree.update({name: xr.DataTree(group) for name, group in groups.items()})
        return tree

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """A table of the hyperparameters. Printed, it also shows the method, the modes and the notes."""
        header = summary.heading(self._draws, self.method)
        if self.is_point and self._problem.likelihood.observed:
            header.append(f"Log marginal likelihood {self.log_marginal_likelihood:.3f}")
        if self.method not in ("fixed", "given") or not self.is_point:
            header.append("Converged" if self.converged else "NOT converged")
        if self._problem.likelihood.noise_free:
            header.append(f"Jitter {self.jitter:.2g}")
        footer = [f"Note: {note}" for note in self.notes]
        if len(self.modes) > 1:
            title = "Optima" if self.is_point else "Modes"
            footer.insert(0, f"{title}:\n{self.modes.head(8).T.to_string(float_format='{:.4g}'.format)}")
        result = summary.Summary(summary.table(self._tree, prob))
        result.attrs = {"header": "\n".join(header), "footer": "\n".join(footer)}
        return result

    def __repr__(self) -> str:
        return repr(self.summary())

    # Saving and copying

    def save(self, path: str | os.PathLike) -> None:
        """Write one netCDF file, which `bg.load` and ArviZ open. A failure leaves an earlier file whole."""
        write_atomically(path, netcdf.to_bytes(self._problem, self._tree, self._tree_with_loo))

    @classmethod
    def _unbuilt(cls, spec: Any, data: Data, anchors: Anchors, tree: xr.DataTree) -> "Fit":
        """A fit that builds its graphs only once something needs them."""
        fit = cls.__new__(cls)
        fit._spec, fit._data, fit._anchors, fit._tree = spec, data, anchors, tree
        return fit

    def __reduce__(self) -> tuple:
        return self._unbuilt, (self._spec, self._data, self._anchors, self._tree)

    @cached_property
    def _anchors(self) -> Anchors:
        return self._problem.anchors

    @cached_property
    def _problem(self) -> Problem:
        return Problem(self._spec, self._data, self._anchors)

    @cached_property
    def _draws(self) -> Draws:
        return Draws.of(self._problem, self._tree["posterior"])

    # Likelihood and evidence

    @cached_property
    def likelihood_terms(self) -> pd.Series:
        """The negative log marginal likelihood of a point fit, split into data fit, complexity and constant."""
        if not self.is_point:
            raise ValueError(
                "A posterior has no single marginal likelihood. Use fit.evidence() or fit.loo()."
            )
        return pd.Series(self._problem.likelihood.terms(self._problem.condition(self._draws.points[0])))

    @property
    def log_marginal_likelihood(self) -> float:
        """log p(y | X, hyperparameters) of a point fit, with no prior in it."""
        return -float(self.likelihood_terms.sum())

    def evidence(self, error: float = 0.01, random_seed: Any = 0) -> Evidence:
        """log p(y | X) with the hyperparameters integrated out, as `.value` and `.error`.

        It samples until the standard error is `error`, or 20,000 evaluations are spent. It is a property
        of the model and its priors, so a point fit gives the same value as a posterior.
        """
        if not self._problem.unknowns:
            return evidence.corrected(Evidence(self.log_marginal_likelihood, 0.0), self._draws)
        evidence.check_priors(self.model)
        sampled = flatten(self.posterior) if self.method in ("NUTS", "independence") else None
        with reporting(5000 * self._problem.cost[0] > _PATIENCE) as reporter:
            found = evidence.integrate(self._problem, sampled, error, generator(random_seed), reporter)
        return evidence.corrected(found, self._draws)

    def update(
        self,
        X: Any,
        y: Any,
        yerr: Any = None,
        *,
        exposure: Any = None,
        trials: Any = None,
        censored: Any = None,
        random_seed: Any = None,
        progressbar: bool = False,
    ) -> "Fit":
        """A fit to the old rows and these new ones, by the same method.

        The search for optima runs as in a fresh fit. Draws are then reweighted, if they cover every mode
        and the Pareto k and the remaining ESS allow; otherwise the posterior is sampled again.
        """
        row_data = {"yerr": yerr, "exposure": exposure, "trials": trials, "censored": censored}
        data = self.data.extended(self.data.like(X, y, row_data))
        with reporting(progressbar) as reporter:
            return Fit._of(*update(self._draws, self._tree, data, generator(random_seed), reporter))

    # Leave-one-out

    @property
    def _loo_fits(self) -> bool:
        entries = self._draws.index.size * self.data.y.size
        return self._problem.likelihood.observed and entries <= loo.MOST_ENTRIES

    @cached_property
    def _loo_terms(self) -> Any:
        with self._reporting(self._draws) as reporter:
            reporter.stage("Leaving out each row", len(self._draws.points))
            return loo.left_out(self._draws, slice(None), reporter)

    def loo_predictive(self, draws: int | None = None) -> xr.Dataset:
        """Each row given all the others: `mean`, `sd`, `residual`, `pit`, `log_density` and `pareto_k`."""
        from bayesgp.results import psis  # It imports ArviZ, which is slow.

        chosen = self._thinned(draws)
        with self._reporting(chosen) as reporter:
            stored = chosen is self._draws and self._loo_fits
            blocks: Iterator = iter([self._loo_terms.rows]) if stored else loo.blocks(chosen, reporter)
            return psis.predictive(chosen, blocks)

    def loo(self, draws: int | None = None) -> Any:
        """ArviZ's leave-one-out result. For a point fit, the hyperparameters stay as they are."""
        from bayesgp.results import psis

        return psis.score(self._thinned(draws), self.loo_predictive(draws))

    # Prediction

    def _thinned(self, draws: int | None) -> Draws:
        check_count(draws, "draws")
        return self._draws if draws is None else Draws.of(self._problem, self._tree["posterior"], draws)

    def _reporting(self, draws: Draws, points: int = 0) -> Any:
        return reporting(draws.seconds * (1 + points / self.data.rows) / 2 > _PATIENCE)

    def _target(self, component: str | None = None, derivative: str | int | None = None) -> Target:
        return self._problem.target(
            component, None if derivative is None else self.data.inputs.position(derivative)
        )

    def predict(
        self,
        X_new: Any,
        prob: float = 0.95,
        component: str | None = None,
        derivative: str | int | None = None,
        yerr: Any = None,
        *,
        exposure: Any = None,
        trials: Any = None,
        covariance: bool = False,
        threshold: float | None = None,
        draws: int | None = None,
    ) -> xr.Dataset:
        """The predictive distribution at new points, averaged over the posterior.

        Parameters
        ----------
        prob
            The mass of the central intervals, which are the mixture's own quantiles.
        component
            The name of a term of a sum, to predict that term alone, or "mean" for the mean function.
        derivative
            A column's name or position, to predict the slope along it.
        yerr, exposure, trials
            Those of the new observations.
        covariance
            Whether to add `f_cov`, the covariance between all the points. Under a link it is `latent_cov`.
        threshold
            A level, to add `f_above` and `y_above`: the chances that the function and an observation exceed it.
        draws
            Average over so many evenly spaced draws, not over all.

        Returns
        -------
        `f_mean`, `f_sd`, `f_lower` and `f_upper` for the function after the inverse link, such as a probability or a
        rate; `latent_mean` and `latent_sd` on the GP's own scale, which components and slopes are on too; and
        `y_mean`, `y_median`, `y_sd`, `y_lower` and `y_upper` for a new observation. If the data came with `yerr`,
        `exposure` or `trials`, those last need the same for the new points.
        """
        X, chosen, target = (
            self.data.inputs.read(X_new, "X_new"),
            self._thinned(draws),
            self._target(component, derivative),
        )
        given = {"yerr": yerr, "exposure": exposure, "trials": trials}
        require_one_order(X_new=X_new, **given)
        row_data = read_row_data(given, len(X))
        check_row_data(self.gp.likelihood, row_data)
        linked = prediction.link_of(self._problem, target) is not LINKS["identity"]
        level = None if threshold is None else float(as_vector(threshold, 1, "threshold")[0])
        if covariance:
            require_joint_memory(len(X))
        with self._reporting(chosen, len(X)) as reporter:
            result = prediction.predict(chosen, target, X, row_data, prob, reporter, level)
            if covariance:
                matrices = prediction.covariance(
                    chosen, target, X, result["latent_mean"].values.reshape(len(X), -1), reporter
                )
                array = xr.DataArray(matrices, dims=("output", "point", "other_point"))
                result["latent_cov" if linked else "f_cov"] = array if len(matrices) > 1 else array[0]
        if target.is_whole and not linked:
            for message in notes.on_forecast(self.data, X, result["f_mean"].values):
                warn(message)
        return result

    def relevance(self, draws: int | None = 50) -> pd.Series:
        """The share of the prediction's variance in which each column has a part, largest first.

        Unlike length scales, these compare across units. They are Sobol's total effects, so interactions count
        for every column in them. The columns vary independently, each as it does in the data.
        It prints with standard errors, which cover the integration and what the data leave open about the
        function. They are also in `attrs["standard_error"]`.
        """
        from bayesgp.results.relevance import total_effects  # It imports scipy.stats, which is slow.

        chosen = self._thinned(draws)
        with self._reporting(chosen, 2000 * self.data.X.shape[1]) as reporter:
            return total_effects(chosen, reporter)

    def log_density(
        self,
        X_test: Any,
        y_test: Any,
        yerr: Any = None,
        *,
        exposure: Any = None,
        trials: Any = None,
        censored: Any = None,
        draws: int | None = None,
    ) -> np.ndarray:
        """The log predictive density of each row, averaged over the posterior."""
        row_data = {"yerr": yerr, "exposure": exposure, "trials": trials, "censored": censored}
        test, chosen = self.data.like(X_test, y_test, row_data), self._thinned(draws)
        check_rows(self.gp.likelihood, test)
        with self._reporting(chosen, test.rows) as reporter:
            return prediction.log_density(chosen, test.X, test.y, test.row_data, reporter)

    def draw(
        self,
        X_new: Any,
        draws: int = 1,
        *,
        component: str | None = None,
        derivative: str | int | None = None,
        random_seed: Any = None,
    ) -> np.ndarray:
        """Joint draws of the function after the inverse link: draws × points (× outputs, if there are several)."""
        check_count(draws, "draws")
        X, target = self.data.inputs.read(X_new, "X_new"), self._target(component, derivative)
        with self._reporting(self._thinned(draws), len(X)) as reporter:
            latent = prediction.draw_functions(
                self._draws, target, X, draws, generator(random_seed), reporter
            )
        return prediction.link_of(self._problem, target).inverse(latent)

"""What a fit holds: a specification, its data and draws of its hyperparameters."""

import json
import os
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesgp._utils.checks import check_count
from bayesgp._utils.errors import has_memory, warn
from bayesgp._utils.files import write_atomically
from bayesgp._utils.progress import reporting
from bayesgp.data import Data, Schema
from bayesgp.model.anchors import Anchors
from bayesgp.model.problem import Problem
from bayesgp.model.pymc_model import build_model
from bayesgp.results import checks, loo, notes, summary
from bayesgp.results.derived import derived
from bayesgp.results.draws import Draws
from bayesgp.results.idata import for_arviz
from bayesgp.results.outcome import Outcome, to_tree
from bayesgp.solvers.base import Target
from bayesgp.storage import netcdf

PATIENCE = 10.0  # Work that is expected to take more seconds than this shows its progress.


class FitCore:
    """The part of a `Fit` that describes, summarises and saves it."""

    _kept_loo_terms: loo.Terms | None = None

    def __init__(self, problem: Problem, tree: xr.DataTree) -> None:
        self._problem, self._tree = problem, tree
        self._draws = Draws.of(problem, tree["posterior"])
        self._spec, self._data = problem.spec, problem.observations

    @classmethod
    def _of(cls, problem: Problem, outcome: Outcome, chosen: bool = False) -> Self:
        """Check an outcome against its data, and raise its warnings. A model that was `chosen` has had the remedies tried."""
        fit = cls(problem, to_tree(problem, outcome))
        conditional = problem.condition(fit._draws.middle)
        found = checks.findings(problem, conditional, thorough=False, after_remedies=chosen)
        warnings = outcome.warnings + notes.on_fit(problem, conditional) + [str(finding) for finding in found]
        remarks = outcome.remarks + notes.on_rows(problem)
        errors = notes.approximation_errors(fit._draws, conditional, outcome.corrected)
        if errors:
            fit._tree.attrs["approximation_error"] = errors[0].value
        for error in errors:
            (warnings if error.advice else remarks).append(f"{error.meaning} {error.advice or ''}".strip())
        fit._tree.attrs |= {
            "notes": json.dumps(warnings + remarks),
            "warning_count": len(warnings),
            "jitter": conditional.jitter,
            "command_line_notes": json.dumps({finding: finding.for_command_line for finding in found}),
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
    def choices(self) -> list[str]:
        """What `bg.auto` found in the data, and what it chose for that. It is empty for a model of your own."""
        return json.loads(self._tree.attrs.get("choices", "[]"))

    def _for_command_line(self, text: str) -> str:
        """With each finding's remedy as an option."""
        for in_python, as_option in json.loads(self._tree.attrs.get("command_line_notes", "{}")).items():
            text = text.replace(in_python, as_option)
        return text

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
        if not self._has_room_for_loo_groups():
            return for_arviz(self._tree.copy(), self._draws, None)
        joint = self._loo_terms(with_joint=True).joint
        return for_arviz(self._tree_with_loo, self._draws, joint)

    def _has_room_for_loo_groups(self) -> bool:
        if not self._keeps_loo_terms:
            return False
        if has_memory(loo.BYTES_TO_SAVE * self._draws.index.size * self.data.y.size):
            return True
        warn("Memory is too short for the leave-one-out terms, so `idata` lacks them. Use `fit.loo()`.")
        return False

    @cached_property
    def _tree_with_loo(self) -> xr.DataTree:
        tree, groups = self._tree.copy(), loo.groups(self._draws, self._loo_terms().rows)
        tree.update({name: xr.DataTree(group) for name, group in groups.items()})
        return tree

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """A table of the hyperparameters. Printed, it also shows the method, the modes and the notes.

        Parameters
        ----------
        prob : float
            The mass of the intervals.

        Returns
        -------
        pandas.DataFrame
            A row for each learned hyperparameter.

        Examples
        --------
        >>> nile = bg.datasets.nile()
        >>> fit = bg.GP(bg.Matern52()).find_MAP(nile[["year"]], nile["volume"])
        >>> fit.summary().index.tolist()
        ['lengthscale', 'variance', 'noise_variance', 'mean']
        """
        header = summary.heading(self._draws, self.method)
        if self.is_point and self._problem.likelihood.observed:
            header.append(f"Log marginal likelihood {self.log_marginal_likelihood:.3f}")
        if self.method not in ("fixed", "given") or not self.is_point:
            header.append("Converged" if self.converged else "NOT converged")
        if self._problem.likelihood.noise_free:
            header.append(f"Jitter {self.jitter:.2g}")
        footer = [f"Chosen: {choice}" for choice in self.choices] + [f"Note: {note}" for note in self.notes]
        result = summary.Summary(summary.table(self._tree, prob))
        result.attrs = {"header": header, "footer": footer}
        if len(self.modes) > 1:
            title = "Optima" if self.is_point else "Modes"
            result.attrs["modes"] = [title, summary.modes_as_text(self.modes.head(8))]
        return result

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()  # type: ignore[operator]

    # Saving and copying

    def save(self, path: str | os.PathLike) -> None:
        """Write the fit to one netCDF file, which `bg.load` and ArviZ open.

        Parameters
        ----------
        path : str or path
            The file. An earlier one is replaced, but a failure leaves it whole.

        Examples
        --------
        >>> nile = bg.datasets.nile()
        >>> fit = bg.GP(bg.Matern52()).find_MAP(nile[["year"]], nile["volume"])
        >>> fit.save("nile.nc")
        """
        write_atomically(path, self._to_bytes())

    def _to_bytes(self) -> bytes:
        idata = self._tree_with_loo if self._has_room_for_loo_groups() else self._tree
        return bytes(netcdf.to_bytes(self._problem, self._tree, idata))

    @classmethod
    def _unbuilt(cls, spec: Any, data: Data, anchors: Anchors, tree: xr.DataTree) -> Self:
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

    # The likelihood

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

    # Leave-one-out

    @property
    def _keeps_loo_terms(self) -> bool:
        """Whether it has them, and they are few enough to hold all at once."""
        entries = self._draws.index.size * self.data.y.size
        return self._problem.likelihood.observed and entries <= loo.MOST_ENTRIES

    def _loo_terms(self, with_joint: bool = False) -> loo.Terms:
        """They are computed once. Only `idata` needs the joint likelihood."""
        terms = self._kept_loo_terms
        if terms is not None and (terms.joint is not None or not with_joint):
            return terms
        with self._reporting(self._draws) as reporter:
            reporter.stage("Leaving out each row", len(self._draws.points))
            if terms is None:
                terms = loo.left_out(self._draws, slice(None), reporter, with_joint)
            else:
                terms = loo.Terms(terms.rows, self._draws.log_likelihoods(reporter))
        self._kept_loo_terms = terms
        return terms

    # For the methods of `Fit`

    def _thinned(self, draws: int | None) -> Draws:
        check_count(draws, "draws")
        if draws is None or draws >= self._draws.index.size:
            return self._draws
        return Draws.of(self._problem, self._tree["posterior"], draws)

    def _reporting(self, draws: Draws, points: int = 0) -> Any:
        return reporting(draws.seconds * (1 + points / self.data.rows) / 2 > PATIENCE)

    def _target(
        self, component: Any = None, derivative: str | int | None = None, centered: bool = False
    ) -> Target:
        position = None if derivative is None else self.data.inputs.position(derivative)
        return self._problem.target(component, position, centered)

    def _points(self, X_new: Any) -> tuple[np.ndarray, Schema]:
        """New points as numbers, and their columns with any new groups."""
        inputs = self.data.inputs.including(X_new, "X_new")
        return inputs.read(X_new, "X_new"), inputs

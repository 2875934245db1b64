"""`GP`, the front that users call."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from bayesgp._compiler._compat import check_pytensors_cache
from bayesgp._utils.checks import check_count, generator
from bayesgp._utils.errors import warn
from bayesgp._utils.parallel import one_blas_thread, usable_cores
from bayesgp._utils.progress import reporting
from bayesgp.fit import Fit
from bayesgp.inference.mcmc import sampling
from bayesgp.inference.mcmc.given import given_outcome
from bayesgp.inference.mcmc.settings import Settings
from bayesgp.inference.optimize import point
from bayesgp.inference.optimize.multistart import find_optima
from bayesgp.inference.proposal.adaptation import Adaptation
from bayesgp.model import latent_function
from bayesgp.model.problem import Anchors, Problem
from bayesgp.model.pymc_data import Variables, problem_to_build, problem_to_condition
from bayesgp.model.pymc_model import build_model
from bayesgp.model.specification import Specification
from bayesgp.results import prior, summary
from bayesgp.results.outcome import Outcome
from bayesgp.solvers.base import Solver
from bayesgp.solvers.choice import require_time
from bayesgp.solvers.dense.solver import Dense


@dataclass(frozen=True, eq=False, repr=False)  # For an `__init__` of its own, whose arguments `help` shows.
class GP(Specification):
    """An immutable specification of a Gaussian-process regression.

    Parameters
    ----------
    kernel
        The covariance function: a kernel, or one from `pm.gp.cov`.
    mean
        "constant" or "linear" (learned); a list of columns, for a level plus their linear effects; a number, a
        `Prior` or a PyMC variable; or a function from a PyTensor matrix of points to one value a row.
    noise_variance, noise_sd
        Left out, learned. Otherwise a number (0 for none), a `Prior`, a PyMC variable or expression (one
        value, or one a row), a function of the points, or `VaryingNoise()`.
    solver
        "auto" picks the fastest exact solver that applies. It never approximates.
    name
        Prefixes the GP's variables, to tell several in one PyMC model apart.
    likelihood
        "gaussian", "student_t", "bernoulli", "binomial", "poisson", "negative_binomial", "gamma", or an object
        of `bg.likelihoods`. The kernel and the mean are then on the scale of its link.
    transform
        "log", or "boxcox" with a learned `power`, for a positive and skewed y. The kernel, the mean and the noise are
        then on that scale. Predictions and scores are in the units of y.

    Inputs `X` are arrays, lists, or pandas or Polars tables. `y` has one column, or several that share
    the kernel. Rows may bring more, as one number for all or one for each:

    - `yerr`, known standard deviations on top of the noise;
    - `exposure`, by which the mean of a count is multiplied;
    - `trials`, of which a binomial y counts the successes;
    - `censored`, which is -1 where the true value is below y, 1 where it is above, and otherwise 0.
    """

    def _problem(self, X: Any, y: Any, yerr: Any = None, **row_data: Any) -> Problem:
        return Problem.to_fit(self, self._read(X, y, {"yerr": yerr, **row_data}))

    def _problem_to_fit(self, X: Any, y: Any, **row_data: Any) -> Problem:
        problem = self._problem(X, y, **row_data)
        origins = [self.context.origin_of(variable) for variable in problem.user_ancestry]
        if any(origin is not None and origin.has_other_terms for origin in origins):
            raise ValueError(
                "The GP reads variables of a model that has other data or potentials, which this fit would "
                "ignore. Use gp.build, pm.sample and gp.condition."
            )
        if None in origins:
            warn(
                f"The model of {problem.user_ancestry[origins.index(None)].name!r} no longer exists, so any transform, "
                "potential or other data that it had is ignored. Keep it, by `with pm.Model() as model:`."
            )
        return problem

    def _for_prior(self, X: Any, y: Any = None, solver: Solver | None = None, **row_data: Any) -> Problem:
        """Left out, y is such that the function has a mean near 0 and a variance near 1."""
        if y is None:
            y, stand_ins = self._stand_in(X)
            row_data |= stand_ins
        return Problem(self, self._read(X, y, row_data), Anchors(solver))

    def priors(
        self, X: Any, y: Any, *, exposure: Any = None, trials: Any = None, censored: Any = None
    ) -> pd.DataFrame:
        """A table of the priors that a fit to these data would use."""
        return summary.priors(self._for_prior(X, y, exposure=exposure, trials=trials, censored=censored))

    def build(
        self,
        X: Any,
        y: Any,
        yerr: Any = None,
        *,
        exposure: Any = None,
        trials: Any = None,
        censored: Any = None,
    ) -> pm.Model:
        """The PyMC model, with priors and one observed variable `y`.

        Inside `with pm.Model()` it adds to that model. Names that are taken there, and then `y` too,
        get the prefix `gp2_`, `gp3_` and so on. X and y may be `pm.Data`, and the model then follows `pm.set_data`.
        """
        check_pytensors_cache()  # PyMC compiles this model, and a damaged cache must not crash it later.
        model = pm.Model.get_context(error_if_none=False)
        row_data = {"yerr": yerr, "exposure": exposure, "trials": trials, "censored": censored}
        return build_model(problem_to_build(self, X, y, row_data), model, Variables.among(X, y))

    def find_MAP(
        self,
        X: Any,
        y: Any,
        priors: bool = True,
        *,
        yerr: Any = None,
        exposure: Any = None,
        trials: Any = None,
        censored: Any = None,
        starts: int | None = None,
        maxiter: int = 1000,
        cores: int | None = None,
        random_seed: Any = 0,
        progressbar: bool | None = None,
    ) -> Fit:
        """The posterior mode, or with `priors=False`, type-II maximum likelihood.

        It is the mode that `pm.find_MAP` finds on the built model: under a default prior that of the
        hyperparameter's logarithm, and under a `Prior` that of the hyperparameter itself.

        Parameters
        ----------
        starts
            How many local optimisations, from points scaled to the data: 8 to 24, or fewer on large data.
        maxiter
            The most iterations in each.
        progressbar
            By default, progress shows on data large enough to need it.
        """
        for name, value in {"starts": starts, "maxiter": maxiter, "cores": cores}.items():
            check_count(value, name)
        problem = self._problem_to_fit(X, y, yerr=yerr, exposure=exposure, trials=trials, censored=censored)
        if not problem.unknowns:
            return Fit._of(problem, Outcome("fixed", {}))
        kind, rng = "map" if priors else "likelihood", generator(random_seed)
        slow = problem.cost[0] > 0.02
        with reporting(slow if progressbar is None else progressbar) as reporter:
            search, optima = find_optima(problem, kind, starts, rng, reporter, cores, maxiter)  # type: ignore[arg-type]
        return Fit._of(search.objective.problem, point.estimate(search, optima))

    def sample(
        self,
        X: Any,
        y: Any,
        sampler: str = "auto",
        *,
        yerr: Any = None,
        exposure: Any = None,
        trials: Any = None,
        censored: Any = None,
        draws: int | None = None,
        tune: int | None = None,
        chains: int = 4,
        cores: int | None = None,
        target_accept: float | None = None,
        target_ess: float = 1000,
        max_draws: int = 5000,
        starts: int | None = None,
        random_seed: Any = None,
        progressbar: bool = True,
    ) -> Fit:
        """The full posterior: find its modes, fit a mixture to it, and sample with that mixture held fixed.

        Ctrl-C returns the draws made so far, with `fit.interrupted` set.

        Parameters
        ----------
        sampler
            "nuts", "independence", or "auto": NUTS on small problems, and otherwise whichever warm-up shows
            to be faster. Both are exact, and `fit.method` says which ran. The independence sampler hands over
            to NUTS where its proposal does not fit.
        draws
            Draws for each chain. Left out, sampling goes on until the bulk and tail ESS of every
            hyperparameter reach `target_ess` and R-hat is at most 1.01, or to `max_draws` a chain.
        tune
            Warm-up steps for each chain. Preconditioning makes the default of 60 enough.
        target_accept
            For NUTS, which "auto" then runs. Left out, it starts at 0.9 and rises after divergences.
        starts
            How many local optimisations look for modes: 8 to 24, or fewer on large data.
        """
        settings = Settings(sampler, draws, tune, chains, target_accept, target_ess, max_draws)
        for name, value in {"starts": starts, "cores": cores}.items():
            check_count(value, name)
        problem, rng = (
            self._problem_to_fit(X, y, yerr=yerr, exposure=exposure, trials=trials, censored=censored),
            generator(random_seed),
        )
        if not problem.unknowns:
            raise ValueError(
                "Every hyperparameter is fixed, so there is nothing to sample. Use gp.condition."
            )
        workers = usable_cores(cores, problem.cost[1])
        gradients = settings.gradients(sum(int(np.prod(h.shape)) for h in problem.learned)) / workers
        if self.solver == "auto":
            require_time(problem.solver, problem.system, gradients, "Fitting an exact posterior")
        with reporting(progressbar) as reporter, one_blas_thread:
            reporter.expect(gradients * problem.cost[0])
            search, optima = find_optima(problem, "posterior", starts, rng, reporter, cores)
            outcome = sampling.sample(Adaptation(search, optima, rng, reporter), settings, rng, reporter)
        return Fit._of(search.objective.problem, outcome)

    def condition(
        self,
        X: Any,
        y: Any,
        posterior: Any = None,
        *,
        yerr: Any = None,
        exposure: Any = None,
        trials: Any = None,
        censored: Any = None,
    ) -> Fit:
        """A fit from hyperparameters that are all fixed, or from a DataTree of draws, as from `pm.sample`.

        `posterior` may also be a dictionary with one value for each hyperparameter, by its name in the posterior.
        Draws keep their `sample_stats`, and are checked for R-hat, ESS and divergences. X and y may be `pm.Data`.
        """
        row_data = {"yerr": yerr, "exposure": exposure, "trials": trials, "censored": censored}
        problem = problem_to_condition(self, X, y, row_data, posterior)
        if posterior is None and problem.unknowns:
            raise ValueError(
                f"{list(problem.unknowns)} have no values. Fix them, pass `posterior`, or use gp.find_MAP or gp.sample."
            )
        return Fit._of(problem, given_outcome(problem, posterior))

    def build_latent(self, X: Any, name: str = "f") -> Any:
        """The function's values on the rows of X, as a variable in the current PyMC model, for a likelihood of your own.

        They are on the GP's own scale, where default priors take the function to vary by about 1 around 0. Names of
        hyperparameters that are taken in the model get `name` as a prefix.

        Examples
        --------
        >>> with pm.Model():
        ...     f = gp.build_latent(X)
        ...     pm.ZeroInflatedPoisson("y", psi=pm.Beta("psi", 2, 2), mu=pm.math.exp(f), observed=y)
        ...     idata = pm.sample()
        >>> gp.condition_latent(X, idata).predict(X_new)
        """
        model = pm.Model.get_context(error_if_none=False)
        if model is None:
            raise TypeError("Call build_latent inside `with pm.Model():`, beside a likelihood of your own.")
        check_pytensors_cache()
        return latent_function.add_function(self, X, name, model)

    def condition_latent(self, X: Any, idata: Any, name: str = "f") -> Fit:
        """A fit from draws of the variable that `build_latent` made for this X.

        It predicts and draws the function, after the inverse link of the GP's likelihood. It knows no observations.
        """
        problem, draws = latent_function.problem_of_draws(self, X, idata, name)
        return Fit._of(problem, given_outcome(problem, draws))

    def draw_prior(self, X: Any, draws: int = 1, *, y: Any = None, random_seed: Any = None) -> np.ndarray:
        """Joint draws of the function from the prior, as an array of draws × points.

        Default priors are scaled to X and to `y`, or without it, to a y of mean 0 and variance 1.
        """
        check_count(draws, "draws")
        return prior.draw_prior(self._for_prior(X, y, Dense()), draws, generator(random_seed))

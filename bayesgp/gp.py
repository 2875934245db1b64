"""`GP`, the front that users call."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from bayesgp._compiler._compat import check_pytensors_cache
from bayesgp._utils.checks import check_count, generator, require_count
from bayesgp._utils.errors import warn
from bayesgp._utils.parallel import one_blas_thread, usable_cores
from bayesgp._utils.progress import reporting
from bayesgp.fit import Fit
from bayesgp.inference.mcmc import sampling
from bayesgp.inference.mcmc.given import given_outcome
from bayesgp.inference.mcmc.settings import Settings
from bayesgp.inference.objective.objective import Kind
from bayesgp.inference.optimize import point
from bayesgp.inference.optimize.multistart import find_optima
from bayesgp.inference.proposal.adaptation import Adaptation
from bayesgp.model import latent_function
from bayesgp.model.anchors import Anchors
from bayesgp.model.problem import Problem
from bayesgp.model.pymc_data import Variables, problem_to_build, problem_to_condition
from bayesgp.model.pymc_model import build_model
from bayesgp.model.specification import Specification
from bayesgp.results import prior, summary
from bayesgp.results.draws import ignored_values
from bayesgp.results.outcome import Outcome
from bayesgp.results.specification_table import specification_table
from bayesgp.solvers.base import Solver
from bayesgp.solvers.choice import require_time
from bayesgp.solvers.dense.solver import Dense

_SLOW_GRADIENT = 0.02  # In seconds. From here on, `find_MAP` shows its progress.


@dataclass(frozen=True, eq=False, repr=False)  # For an `__init__` of its own, whose arguments `help` shows.
class GP(Specification):
    """A Gaussian-process model, before it has seen any data.

    `sample` fits it fully, and `find_MAP` gives a quick point estimate. Both return a `Fit`, and leave the
    model as it is. Whatever you leave out is learned, under a prior that is scaled to the data. To have the
    model chosen for you, use `auto`.

    Parameters
    ----------
    kernel : Kernel
        The covariance function, such as `bg.Matern52()`, or one from `pm.gp.cov`.
    mean : str, list, hyperparameter or callable
        "constant" or "linear", which are learned; a list of columns, for a level plus their linear effects; a
        number, a `Prior` or a PyMC variable; or a function from a PyTensor matrix of points to one value a
        row.
    noise_variance, noise_sd : hyperparameter or callable, optional
        Left out, the noise is learned. Otherwise give one of the two: a number (0 for none), a `Prior`, a
        PyMC variable or expression (one value, or one a row), a function of the points, or `VaryingNoise()`.
    solver : "auto" or a solver
        "auto" picks the fastest exact solver that applies. It never approximates.
    name : str, optional
        Prefixes the GP's variables, to tell several in one PyMC model apart.
    likelihood : str or Likelihood
        "gaussian", "student_t", "bernoulli", "binomial", "poisson", "negative_binomial", "gamma", or an
        object of `bg.likelihoods`. The kernel and the mean are then on the scale of its link.
    transform : {"log", "boxcox"}, optional
        For a positive and skewed y. "boxcox" learns a `power`. The kernel, the mean and the noise are then on
        that scale, while predictions and scores stay in the units of y.

    Notes
    -----
    The methods take `X` as an array, a list, or a pandas or Polars table of numbers, dates and categories.
    `y` has one column, or several that share the kernel. The rows may bring more, as one number for all or
    one for each:

    - `yerr`, known standard deviations on top of the noise;
    - `exposure`, by which the mean of a count is multiplied;
    - `trials`, of which a binomial y counts the successes;
    - `censored`, which is -1 where the true value is below y, 1 where it is above, and otherwise 0.

    Examples
    --------
    >>> nile = bg.datasets.nile()
    >>> fit = bg.GP(bg.Matern52()).find_MAP(nile[["year"]], nile["volume"])
    >>> round(fit.predict([1950])["f_mean"].item(), -1)
    850.0
    """

    def _repr_html_(self) -> str:
        return specification_table(self)

    def _problem(self, X: Any, y: Any, yerr: Any = None, **row_data: Any) -> Problem:
        return Problem.to_fit(self, self._read(X, y, {"yerr": yerr, **row_data}))

    def _problem_to_fit(self, X: Any, y: Any, **row_data: Any) -> Problem:
        problem = self._problem(X, y, **row_data)
        self.context.check_standalone(problem.user_ancestry)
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
        """The priors that a fit to these data would use.

        Parameters
        ----------
        X : table or array
            The inputs, as rows × columns. One column may be a vector.
        y : array
            The observations, one for each row.
        exposure, trials, censored : number or array, optional
            What else is known about the rows. See `GP`.

        Returns
        -------
        pandas.DataFrame
            A row for each hyperparameter.

        Examples
        --------
        >>> nile = bg.datasets.nile()
        >>> bg.GP(bg.Matern52()).priors(nile[["year"]], nile["volume"]).index.tolist()
        ['lengthscale', 'variance', 'noise_variance', 'mean']
        """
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
        """The PyMC model, to sample yourself or to make part of a larger one.

        Inside `with pm.Model()` it adds to that model. Names that are taken there, and then `y` too, get the
        prefix `gp2_`, `gp3_` and so on. Hand the draws to `condition` for a `Fit`.

        Parameters
        ----------
        X, y : table, array or pm.Data
            The inputs and the observations. With `pm.Data`, the model follows `pm.set_data`.
        yerr, exposure, trials, censored : number or array, optional
            What else is known about the rows. See `GP`.

        Returns
        -------
        pymc.Model
            It has the priors and one observed variable, `y`. The function is integrated out.

        Examples
        --------
        >>> nile = bg.datasets.nile()
        >>> model = bg.GP(bg.Matern52()).build(nile[["year"]], nile["volume"])
        >>> sorted(variable.name for variable in model.free_RVs)
        ['lengthscale', 'mean', 'noise_variance', 'variance']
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
        """Fit one best set of hyperparameters: the posterior mode, or type-II maximum likelihood.

        It is quicker than `sample`, but its intervals leave out what is unknown about the hyperparameters.
        The mode is the one that `pm.find_MAP` finds on the built model: under a default prior that of the
        hyperparameter's logarithm, and under a `Prior` that of the hyperparameter itself.

        Parameters
        ----------
        X : table or array
            The inputs, as rows × columns. One column may be a vector.
        y : array
            The observations, one for each row.
        priors : bool
            False gives type-II maximum likelihood, in which the priors play no part.
        yerr, exposure, trials, censored : number or array, optional
            What else is known about the rows. See `GP`.
        starts : int, optional
            How many local optimisations, from points scaled to the data. By default 8 to 24, or fewer on
            large data.
        maxiter : int
            The most iterations in each.
        cores : int, optional
            The most cores to use. By default, all.
        random_seed : int or numpy.random.Generator, optional
            The same seed gives the same result.
        progressbar : bool, optional
            By default, progress shows on data large enough to need it.

        Returns
        -------
        Fit
            Its posterior is that one point.

        Examples
        --------
        >>> nile = bg.datasets.nile()
        >>> fit = bg.GP(bg.Matern52()).find_MAP(nile[["year"]], nile["volume"])
        >>> fit.method, fit.converged
        ('MAP', True)
        """
        for name, value in {"starts": starts, "maxiter": maxiter, "cores": cores}.items():
            check_count(value, name)
        problem = self._problem_to_fit(X, y, yerr=yerr, exposure=exposure, trials=trials, censored=censored)
        if not problem.unknowns:
            return Fit._of(problem, Outcome("fixed", {}))
        kind: Kind = "map" if priors else "likelihood"
        rng, slow = generator(random_seed), problem.cost[0] > _SLOW_GRADIENT
        with reporting(slow if progressbar is None else progressbar) as reporter:
            search, optima = find_optima(problem, kind, starts, rng, reporter, cores, maxiter)
        return Fit._of(search.objective.problem, replace(point.estimate(search, optima), starts=starts))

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
        """Fit the full posterior of the hyperparameters.

        It looks for the posterior's modes, and then samples until the diagnostics are good. Ctrl-C returns
        the draws made so far, with `fit.interrupted` set.

        Parameters
        ----------
        X : table or array
            The inputs, as rows × columns. One column may be a vector.
        y : array
            The observations, one for each row.
        sampler : {"auto", "nuts", "independence"}
            "auto" takes NUTS on small problems, and otherwise whichever warm-up shows to be faster. Both are
            exact, and `fit.method` says which ran. The independence sampler hands over to NUTS where its
            proposal does not fit.
        yerr, exposure, trials, censored : number or array, optional
            What else is known about the rows. See `GP`.
        draws : int, optional
            A fixed number of draws for each chain. Left out, sampling goes on until it meets its targets.
        tune : int, optional
            Warm-up steps for each chain. Preconditioning makes the default of 60 enough.
        chains : int
            The number of chains.
        cores : int, optional
            The most cores to use. By default, all. The draws do not depend on it.
        target_accept : float, optional
            For NUTS, which "auto" then runs. Left out, it starts at 0.9 and rises after divergences.
        target_ess : float
            Sampling stops once every hyperparameter has this bulk and tail ESS, and an R-hat of at most 1.01.
        max_draws : int
            It stops at so many draws a chain in any case, and then warns.
        starts : int, optional
            How many local optimisations look for modes. By default 8 to 24, or fewer on large data.
        random_seed : int or numpy.random.Generator, optional
            The same seed gives the same result.
        progressbar : bool
            Whether to show progress.

        Returns
        -------
        Fit
            Its predictions average over the draws.

        Examples
        --------
        >>> nile = bg.datasets.nile()
        >>> fit = bg.GP(bg.Matern52()).sample(nile[["year"]], nile["volume"], random_seed=1, progressbar=False)
        >>> fit.converged
        True
        """
        settings = Settings(sampler, draws, tune, chains, target_accept, target_ess, max_draws)
        for name, value in {"starts": starts, "cores": cores}.items():
            check_count(value, name)
        problem = self._problem_to_fit(X, y, yerr=yerr, exposure=exposure, trials=trials, censored=censored)
        rng = generator(random_seed)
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
        return Fit._of(search.objective.problem, replace(outcome, starts=starts))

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
        """A fit from hyperparameters that you supply, with no search or sampling.

        Parameters
        ----------
        X, y : table, array or pm.Data
            The inputs and the observations.
        posterior : dict or xarray.DataTree, optional
            One value for each hyperparameter, by its name in the posterior; or draws, as from `pm.sample`.
            Draws keep their `sample_stats`, and are checked for R-hat, ESS and divergences. Leave it out if
            the model fixes every hyperparameter.
        yerr, exposure, trials, censored : number or array, optional
            What else is known about the rows. See `GP`.

        Returns
        -------
        Fit
            At those values.

        Examples
        --------
        >>> gp = bg.GP(bg.Matern52(lengthscale=2, variance=1), mean=0, noise_sd=0)
        >>> gp.condition([0, 1, 2], [0.0, 0.8, 0.9]).predict([1])["f_mean"].values.round(3)
        array([0.8])
        """
        row_data = {"yerr": yerr, "exposure": exposure, "trials": trials, "censored": censored}
        problem = problem_to_condition(self, X, y, row_data, posterior)
        if posterior is None and problem.unknowns:
            raise ValueError(
                f"{list(problem.unknowns)} have no values. Fix them, pass `posterior`, or use gp.find_MAP or gp.sample."
            )
        if isinstance(posterior, dict) and (ignored := ignored_values(problem, posterior)):
            warn(
                f"The model fixes {ignored}, so `posterior` has no say in them. To set them there, leave them out "
                "of the model."
            )
        return Fit._of(problem, given_outcome(problem, posterior))

    def build_latent(self, X: Any, name: str = "f") -> Any:
        """Add the function's values to the current PyMC model, for a likelihood of your own.

        They are on the GP's own scale, where default priors take the function to vary by about 1 around 0.

        Parameters
        ----------
        X : table or array
            The inputs, as rows × columns.
        name : str
            The variable's name. It also prefixes those of hyperparameters that are taken in the model.

        Returns
        -------
        pytensor.tensor.TensorVariable
            One value for each row. After `pm.sample`, `condition_latent` predicts from its draws.

        Examples
        --------
        >>> import pymc as pm
        >>> with pm.Model() as model:
        ...     f = bg.GP(bg.Matern52()).build_latent(np.arange(5))
        ...     y = pm.ZeroInflatedPoisson("y", psi=0.8, mu=pm.math.exp(f), observed=[0, 2, 0, 3, 5])
        """
        model = pm.Model.get_context(error_if_none=False)
        if model is None:
            raise TypeError("Call build_latent inside `with pm.Model():`, beside a likelihood of your own.")
        check_pytensors_cache()
        return latent_function.add_function(self, X, name, model)

    def condition_latent(self, X: Any, idata: Any, name: str = "f") -> Fit:
        """A fit from draws of the variable that `build_latent` made.

        Parameters
        ----------
        X : table or array
            The inputs that `build_latent` had.
        idata : xarray.DataTree
            The draws, as from `pm.sample`.
        name : str
            The name that `build_latent` had.

        Returns
        -------
        Fit
            It predicts and draws the function, after the inverse link of the GP's likelihood. It knows no
            observations, so it has no `y_` results and no scores.

        Examples
        --------
        >>> import pymc as pm
        >>> gp = bg.GP(bg.Matern52(lengthscale=2, variance=1), mean=0, likelihood="poisson")
        >>> with pm.Model():
        ...     y = pm.Poisson("y", pm.math.exp(gp.build_latent([0, 1, 2])), observed=[1, 2, 4])
        ...     idata = pm.sample(random_seed=1, progressbar=False)
        >>> rate = gp.condition_latent([0, 1, 2], idata).predict([3])["f_mean"]
        """
        problem, draws = latent_function.problem_of_draws(self, X, idata, name)
        return Fit._of(problem, given_outcome(problem, draws))

    def draw_prior(self, X: Any, draws: int = 1, *, y: Any = None, random_seed: Any = None) -> np.ndarray:
        """Random functions from the prior, to see what a model assumes.

        Parameters
        ----------
        X : table or array
            The points at which to draw them.
        draws : int
            How many functions.
        y : array, optional
            Observations to scale the default priors to. Without them, a y of mean 0 and variance 1 stands in.
        random_seed : int or numpy.random.Generator, optional
            The same seed gives the same result.

        Returns
        -------
        numpy.ndarray
            draws × points.

        Examples
        --------
        >>> bg.GP(bg.Matern52()).draw_prior(np.linspace(0, 10, 50), draws=3).shape
        (3, 50)
        """
        require_count(draws, "draws")
        return prior.draw_prior(self._for_prior(X, y, Dense()), draws, generator(random_seed))

"""A fit as a stand-in for a simulator or an experiment.

Most of `bayesgp.decisions` is imported on first use, since it needs scipy.stats, which is slow to import.
"""

from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any

import pandas as pd

from bayesgp._utils.checks import check_prob, generator, require_count
from bayesgp._utils.errors import warn
from bayesgp._utils.parallel import one_blas_thread
from bayesgp.decisions.predictor import Predictor
from bayesgp.fit.core import FitCore
from bayesgp.results.draws import Draws
from bayesgp.results.ensemble import Ensemble
from bayesgp.solvers.dense.solver import Dense

if TYPE_CHECKING:
    from bayesgp.decisions.paths import Paths

_MEMORY = 1e9
# Up to here, a dense factor is the fastest way to a few points, whichever solver made the fit.
_DENSE_ROWS = 600
_CONTROL_DRAWS = 4  # Their mean is the control variate for Sobol's indices.


class Deciding(FitCore):
    def _output(self, output: str | int | None) -> int:
        names = self.data.outputs.names
        if output is None and len(names) > 1:
            raise ValueError(f"The fit has several outputs. Choose one of {names} with `output=`.")
        return 0 if output is None else self.data.outputs.position(output)

    def _for_few_points(self, draws: int | None, memory: float) -> Ensemble:
        if not isinstance(memory, Real) or not memory >= 0:
            raise ValueError(f"memory must be a number of bytes, such as 2e9, not {memory!r}.")
        chosen, problem = self._thinned(draws), self._problem
        if problem.exact and problem.data.rows <= _DENSE_ROWS and problem.solver != Dense():
            chosen = replace(chosen, problem=problem.with_solver(Dense()))
        ensemble = Ensemble.keeping(chosen, memory)
        if ensemble.room < len(ensemble.points):
            warn(
                f"{len(ensemble.points):,} factorisation(s) need {len(ensemble.points) * ensemble.bytes_each / 1e6:,.0f} MB, "
                f"and there is room for {ensemble.room:,}. The others are made again at every use, which is slow. Lower "
                "`draws`, or raise `memory`."
            )
        return ensemble

    def predictor(
        self, draws: int | None = 100, *, latent: bool = False, memory: float = _MEMORY
    ) -> Predictor:
        """A fast function from points to the predictive mean and sd, for loops, optimisers and servers.

        It factorises once, takes points as `predict` does, and is safe to call from several threads.

        Parameters
        ----------
        draws
            The number of evenly spaced posterior draws to average over. None takes all.
        latent
            Whether to give `latent_mean` and `latent_sd`, and not `f_mean` and `f_sd`.
        memory
            The most bytes that it keeps. A dense factor takes 4 rows² for each draw. Draws beyond that are factorised
            at every call, with a warning.

        Returns
        -------
        callable
            `predictor(X_new)` gives NumPy arrays `(mean, sd)`. `predictor.gradient(X_new)` gives their gradients, each
            of points × columns. Several outputs go last.

        Examples
        --------
        >>> x = np.linspace(0, 6, 30)
        >>> predictor = bg.GP(bg.Matern52(), noise_sd=0.01).find_MAP(x, np.sin(x)).predictor()
        >>> mean, sd = predictor([np.pi / 2, 4.0])
        >>> mean.round(1)
        array([ 1. , -0.8])
        """
        ensemble = self._for_few_points(draws, memory)
        with self._reporting(ensemble) as reporter:
            ensemble.fill(reporter)
        return Predictor(ensemble, latent)

    def paths(self, draws: int = 1, *, latent: bool = False, random_seed: Any = None) -> "Paths":
        """Functions from the posterior, which can be evaluated at any points, later and again.

        The time is linear in the points. Their mean is exact, and their spread is approximate, by a few per cent.

        Parameters
        ----------
        draws
            The number of functions. They come from up to 100 of the posterior's draws.
        latent
            Whether to stay on the GP's own scale, before any inverse link or transform.
        random_seed
            The same seed gives the same functions.

        Returns
        -------
        callable
            `paths(X_new)` gives an array of draws × points (× outputs, if there are several). `paths.error(X_new)`
            measures the relative error of their sd there.

        Examples
        --------
        >>> x = np.linspace(0, 6, 30)
        >>> paths = bg.GP(bg.Matern52(), noise_sd=0.1).find_MAP(x, np.sin(x)).paths(5, random_seed=1)
        >>> paths(np.linspace(0, 6, 10_000)).shape
        (5, 10000)
        >>> np.allclose(paths([0.0, 6.0]), paths(np.linspace(0, 6, 7))[:, [0, -1]])
        True
        """
        from bayesgp.decisions.paths import Paths

        require_count(draws, "draws")
        with self._reporting(self._thinned(min(draws, 100))) as reporter:
            return Paths(self._draws, draws, generator(random_seed), reporter, latent)

    def sobol(
        self,
        inputs: Any = None,
        *,
        prob: float = 0.95,
        output: str | int | None = None,
        latent: bool = False,
        draws: int = 400,
        random_seed: Any = 0,
    ) -> pd.DataFrame:
        """Sobol's indices: the share of the function's variance that each column causes alone, and in all.

        They are posterior means. The intervals cover what the data leave open about the function and its
        hyperparameters, and the error of the integration. The columns vary independently.

        Parameters
        ----------
        inputs
            For each column: `(low, high)`, `(low, high, "log")`, `(low, high, "int")`, a list of equally likely values,
            one fixed value, or a SciPy distribution. By default each varies as it does in the data.
        prob
            The mass of the central intervals.
        output
            Which column of y, if there are several.
        latent
            Whether to stay on the GP's own scale, before any inverse link or transform.
        draws
            The number of posterior functions.
        random_seed
            Seeds those and the integration.

        Returns
        -------
        pandas.DataFrame
            `first`, `first_lower`, `first_upper`, `total`, `total_lower` and `total_upper`, with a row for each column.

        Examples
        --------
        >>> X = pd.DataFrame(np.random.default_rng(0).random((40, 2)), columns=["a", "b"])
        >>> fit = bg.GP(bg.Matern52(), noise_sd=0.01).find_MAP(X, 2 * X["a"] + X["b"])
        >>> fit.sobol({"a": (0, 1), "b": (0, 1)})["first"].round(1).to_dict()
        {'a': 0.8, 'b': 0.2}
        """
        from bayesgp.decisions import sensitivity
        from bayesgp.decisions.paths import Paths
        from bayesgp.decisions.space import Space, warn_if_unexplored

        check_prob(prob)
        require_count(draws, "draws")
        space, position, rng = Space.read(inputs, self.data), self._output(output), generator(random_seed)
        warn_if_unexplored(space, self.data, least=0.5)
        few = Ensemble.keeping(self._thinned(_CONTROL_DRAWS))
        with self._reporting(self._thinned(100), 1000 * self.data.X.shape[1]) as reporter:
            paths = Paths(self._draws, draws, rng, reporter, latent, white=False)
            return sensitivity.sobol(paths, few, space, position, prob, latent, rng, reporter)

    def relevance(self, draws: int | None = 50) -> pd.Series:
        """Rank the columns by the share of the prediction's variance in which each has a part.

        Unlike length scales, these compare across units. They are Sobol's total effects, so interactions
        count for every column in them. The columns vary independently: each as it does in the data, or
        uniformly over its range if the rows fill that evenly. For other ranges, or intervals, use `sobol`.

        Parameters
        ----------
        draws : int, optional
            The number of evenly spaced posterior draws to average over. None takes all.

        Returns
        -------
        pandas.Series
            The shares, largest first. It prints with standard errors, which cover the integration and what
            the data leave open about the function. They are also in `attrs["standard_error"]`.

        Examples
        --------
        >>> X = pd.DataFrame(np.random.default_rng(0).random((40, 2)), columns=["a", "b"])
        >>> fit = bg.GP(bg.Matern52(), noise_sd=0.01).find_MAP(X, X["a"] + 2 * X["b"])
        >>> fit.relevance().index.tolist()
        ['b', 'a']
        """
        from bayesgp.decisions import sensitivity

        chosen: Draws = Ensemble.keeping(self._thinned(draws))
        with self._reporting(chosen, 2000 * self.data.X.shape[1]) as reporter:
            return sensitivity.relevance(chosen, reporter)

    def suggest(
        self,
        inputs: Any,
        count: int = 1,
        goal: str = "minimize",
        feasible: Callable | None = None,
        random_seed: Any = None,
        *,
        pending: Any = None,
        output: str | int | None = None,
        draws: int | None = 32,
        memory: float = _MEMORY,
    ) -> pd.DataFrame:
        """The runs to make next, averaged over the posterior of the hyperparameters.

        Parameters
        ----------
        inputs
            For each column: `(low, high)`, `(low, high, "log")`, `(low, high, "int")`, a list of values or categories,
            one fixed value, or a SciPy distribution. Or a table of candidates, of which some rows come back.
        count
            The number of runs. Each takes account of those before it.
        goal
            "minimize" or "maximize" takes the largest expected improvement of the function, allowing for noise.
            "learn" takes the largest fall in its variance, averaged over `inputs`.
        feasible
            A function from a table of points to True or False for each, such as `lambda x: x["a"] + x["b"] <= 1`.
        random_seed
            Seeds the search.
        pending
            Points that are being run, and have no result yet.
        output
            Which column of y, if there are several.
        draws
            The number of evenly spaced posterior draws to average over. None takes all.
        memory
            As for `predictor`.

        Returns
        -------
        pandas.DataFrame
            A row for each run, with the fit's columns. `fit.update` takes it with the results.

        Examples
        --------
        >>> runs = pd.DataFrame({"speed": [0.0, 1.0, 1.5, 2.5, 3.0, 4.0, 5.0]})
        >>> fit = bg.GP(bg.Matern52(), noise_sd=0.01).find_MAP(runs, (runs["speed"] - 2) ** 2)
        >>> fit.suggest({"speed": (0, 5)}, goal="minimize", random_seed=1).round()
           speed
        0    2.0
        """
        from bayesgp.decisions import suggestions

        require_count(count, "count")
        suggestions.check_goal(goal)
        position, rng = self._output(output), generator(random_seed)
        domain, waiting = suggestions.read_domain(inputs, self.data, feasible, rng), self.data.X[:0]
        if pending is not None and len(pending):
            waiting = domain.inputs.including(pending, "pending").read(pending, "pending")
        ensemble = self._for_few_points(draws, memory)
        with self._reporting(ensemble, 1000 * count) as reporter, one_blas_thread:
            return suggestions.suggest(ensemble, domain, count, goal, waiting, position, rng, reporter)

"""What a fit says about the function."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesgp._utils.checks import as_vector, check_prob, generator, is_count, require_count
from bayesgp.data import read_row_data, require_one_order
from bayesgp.decisions import averages
from bayesgp.fit.core import FitCore
from bayesgp.likelihoods.links import LINKS
from bayesgp.likelihoods.rows import check_row_data
from bayesgp.results import ensemble, prediction, summary
from bayesgp.results.coefficients import coefficients
from bayesgp.solvers.base import require_joint_memory


class Predicting(FitCore):
    def _kept(self, draws: Any = None) -> ensemble.Ensemble:
        """The draws that `predict` averages over, with any factorisations from its last call."""
        if draws is None:
            draws = self._tree.attrs.get("prediction_draws")
        elif isinstance(draws, str) and draws == "all":
            draws = None
        elif not is_count(draws):
            raise ValueError(f"draws must be a whole number of 1 or more, or 'all', not {draws!r}.")
        return ensemble.shared(self._draws, draws, self._thinned)

    def predict(
        self,
        X_new: Any,
        prob: float = 0.95,
        component: str | Sequence[str] | None = None,
        derivative: str | int | None = None,
        yerr: Any = None,
        *,
        exposure: Any = None,
        trials: Any = None,
        centered: bool = False,
        covariance: bool = False,
        threshold: float | None = None,
        draws: int | str | None = None,
    ) -> xr.Dataset:
        """Predict the function and new observations, averaged over the posterior.

        Parameters
        ----------
        X_new : table, dict or array
            The points. Columns with names are matched by name, and others by position.
        prob : float
            The mass of the central intervals, which are the mixture's own quantiles.
        component : str or list of str, optional
            The name of a term of a sum, to predict that term alone, or "mean" for the mean function. A list
            gives their sum.
        derivative : str or int, optional
            A column, to predict the slope along it.
        yerr, exposure, trials : number or array, optional
            Those of the new observations.
        centered : bool
            Whether to take off the average over the data's rows. A component's band then shows what is open
            about its shape, and not about the level that it trades against the others.
        covariance : bool
            Whether to add `f_cov`, the covariance between all the points. Under a link it is `latent_cov`.
        threshold : float, optional
            A level, to add `f_above` and `y_above`: the chances that the function and an observation exceed
            it.
        draws : int or "all", optional
            The number of evenly spaced draws to average over. By default, 256 of those that `gp.sample` made,
            and all that were given to `gp.condition`. Their factorisations are kept for the next call.

        Returns
        -------
        xarray.Dataset
            Its `to_dataframe()` gives a table.

            - `f_mean`, `f_sd`, `f_lower` and `f_upper` are of the function after any inverse link, such as a
              probability or a rate.
            - `latent_mean` and `latent_sd` are on the GP's own scale, which components and slopes are on too.
            - `y_mean`, `y_median`, `y_sd`, `y_lower` and `y_upper` are of a new observation. If the data came
              with `yerr`, `exposure` or `trials`, they need the same for the new points.

        Examples
        --------
        >>> nile = bg.datasets.nile()
        >>> fit = bg.GP(bg.Matern52()).find_MAP(nile[["year"]], nile["volume"])
        >>> round(fit.predict([1971], threshold=1000)["y_above"].item(), 1)
        0.1
        """
        (X, inputs), chosen = self._points(X_new), self._kept(draws)
        target = self._target(component, derivative, centered)
        given = {"yerr": yerr, "exposure": exposure, "trials": trials}
        require_one_order(X_new=X_new, **given)
        row_data = read_row_data(given, len(X))
        check_row_data(self.gp.likelihood, row_data)
        linked = prediction.link_of(self._problem, target) is not LINKS["identity"]
        level = None if threshold is None else float(as_vector(threshold, 1, "threshold")[0])
        if covariance:
            require_joint_memory(len(X))
        with self._reporting(chosen, len(X)) as reporter:
            result = prediction.predict(chosen, target, X, row_data, prob, reporter, level, inputs)
            if covariance:
                matrices = prediction.covariance(
                    chosen, target, X, result["latent_mean"].values.reshape(len(X), -1), reporter
                )
                array = xr.DataArray(matrices, dims=("output", "point", "other_point"))
                result["latent_cov" if linked else "f_cov"] = array if len(matrices) > 1 else array[0]
        return result

    def draw(
        self,
        X_new: Any,
        draws: int = 1,
        *,
        component: str | Sequence[str] | None = None,
        derivative: str | int | None = None,
        centered: bool = False,
        random_seed: Any = None,
    ) -> np.ndarray:
        """Random functions from the posterior, each drawn jointly at all the points.

        Parameters
        ----------
        X_new : table, dict or array
            The points.
        draws : int
            How many functions.
        component, derivative, centered
            As in `predict`.
        random_seed : int or numpy.random.Generator, optional
            The same seed gives the same result.

        Returns
        -------
        numpy.ndarray
            draws × points (× outputs, if there are several), after any inverse link.

        Examples
        --------
        >>> nile = bg.datasets.nile()
        >>> fit = bg.GP(bg.Matern52()).find_MAP(nile[["year"]], nile["volume"])
        >>> decades = fit.draw(np.arange(1971, 1981), draws=500, random_seed=1)
        >>> decades.min(axis=1).shape  # The lowest level in each possible decade.
        (500,)
        """
        require_count(draws, "draws")
        (X, _), target = self._points(X_new), self._target(component, derivative, centered)
        with self._reporting(self._thinned(draws), len(X)) as reporter:
            return prediction.draw_functions(self._draws, target, X, draws, generator(random_seed), reporter)

    def average(
        self,
        X_new: Any,
        weights: Any = None,
        *,
        component: str | Sequence[str] | None = None,
        latent: bool = False,
        prob: float = 0.95,
        draws: int | None = 200,
    ) -> pd.DataFrame:
        """Weighted sums of the function, with their uncertainty: the mean over an area, or a contrast.

        The sums are of `f_*`, so after any inverse link or transform. Their sd and interval then come from
        draws of the function, which beyond 2,000 points are `paths`, and are good to a few per cent. Otherwise they are exact.

        Parameters
        ----------
        X_new
            The points. Memory grows as their number, and under most solvers time as its square.
        weights
            One for each point, used as they are; by default, those of a plain mean. Booleans select the points of a
            plain mean. For several sums, give a matrix with a row for each, or a table or dictionary with a column.
        component
            As in `predict`.
        latent
            Whether to sum on the GP's own scale, where a contrast is a log ratio or a log odds ratio.
        prob
            The mass of the central intervals.
        draws
            The number of evenly spaced posterior draws to average over. None takes all.

        Returns
        -------
        pandas.DataFrame
            `mean`, `sd`, `lower` and `upper`, with a row for each sum.

        Examples
        --------
        >>> nile = bg.datasets.nile()
        >>> fit = bg.GP(bg.Matern32()).find_MAP(nile[["year"]], nile["volume"])
        >>> change = fit.average([1880, 1920], weights=[-1, 1])
        >>> bool(change["upper"].item() < 0)
        True
        """
        check_prob(prob)
        (X, _), target, chosen = self._points(X_new), self._target(component), self._thinned(draws)
        require_one_order(X_new=X_new, weights=weights)
        matrix, names = averages.read_weights(weights, len(X))
        with self._reporting(chosen, len(X)) as reporter:
            parts = averages.average(chosen, target, X, matrix, prob, latent, reporter)
        return summary.interval_table(parts, names, self.data.outputs.names)

    def coefficients(
        self, prob: float = 0.95, *, intercept: bool = False, draws: int | None = 1000
    ) -> pd.DataFrame:
        """The effects of the columns in `mean=[...]`, on the GP's own scale.

        A quantity's is for one of its units, or for one day. A category's is its difference from the column's first.

        Parameters
        ----------
        prob
            The mass of the central intervals.
        intercept
            Whether to add the mean where every quantity is 0 and every category is the first.
        draws
            The number of evenly spaced posterior draws to average over. None takes all.

        Returns
        -------
        pandas.DataFrame
            `mean`, `sd`, `lower` and `upper`, with rows such as `dist` and `flood[2]`.

        Examples
        --------
        >>> nile = bg.datasets.nile().assign(dam=lambda table: table["year"] > 1898)
        >>> gp = bg.GP(bg.Matern32(columns="year"), mean=["dam"])
        >>> gp.find_MAP(nile[["year", "dam"]], nile["volume"]).coefficients().index.tolist()
        ['dam[True]']
        """
        check_prob(prob)
        chosen = self._thinned(draws)
        with self._reporting(chosen) as reporter:
            return coefficients(chosen, prob, intercept, reporter)

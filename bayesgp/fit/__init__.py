"""`Fit`. Its methods are in a module for each kind of question."""

from typing import Any

import xarray as xr

from bayesgp._utils.checks import check_count, generator
from bayesgp._utils.progress import reporting
from bayesgp.fit.deciding import Deciding
from bayesgp.fit.predicting import Predicting
from bayesgp.fit.scoring import Scoring
from bayesgp.inference.update import update
from bayesgp.results.future import future_rows


class Fit(Predicting, Scoring, Deciding):
    """A fitted model, which predicts, scores and saves itself.

    You get one from `auto`, `GP.sample`, `GP.find_MAP`, `GP.condition` or `load`. Print it for the
    hyperparameters, the diagnostics and any notes. A point estimate counts as a posterior of one draw, so the
    same methods serve both.

    Examples
    --------
    >>> nile = bg.datasets.nile()
    >>> fit = bg.GP(bg.Matern52()).find_MAP(nile[["year"]], nile["volume"])
    >>> fit.predict([1971, 1975]).to_dataframe()["year"].tolist()
    [1971.0, 1975.0]
    """

    def forecast(self, steps: int, prob: float = 0.95, **options: Any) -> xr.Dataset:
        """`predict` at so many steps past the last row.

        A step is the usual gap between rows. Dates follow the calendar: months, month ends, quarters, working days and the
        local clock. Where the rows have categories or groups, each series gets its own forecast.

        Parameters
        ----------
        steps
            How many.
        prob, options
            As in `predict`.

        Returns
        -------
        xarray.Dataset
            As from `predict`, with the future times as a coordinate.

        Examples
        --------
        >>> months = pd.date_range("2020-01-31", periods=24, freq="ME")
        >>> fit = bg.GP(bg.RandomWalk(sd=0.2), mean=0.0, noise_sd=0.1).condition(months, np.sin(np.arange(24) / 3))
        >>> fit.forecast(2)["x"].dt.day.values.tolist()
        [31, 28]
        """
        return self.predict(future_rows(self.data, steps), prob, **options)

    def update(
        self,
        X: Any,
        y: Any,
        yerr: Any = None,
        *,
        exposure: Any = None,
        trials: Any = None,
        censored: Any = None,
        starts: int | None = None,
        random_seed: Any = None,
        progressbar: bool = False,
    ) -> "Fit":
        """A new fit to the old rows and some more, by the same method.

        The search for optima runs as in a fresh fit. Draws are then reweighted, if they cover every mode and
        the Pareto k and the remaining ESS allow. Otherwise the posterior is sampled again.

        Parameters
        ----------
        X, y : table or array
            The new rows alone.
        yerr, exposure, trials, censored : number or array, optional
            What else is known about the rows. See `GP`.
        starts : int, optional
            As for `GP.find_MAP`; the earlier optima are always starts too. In a loop that adds a row at a
            time, one or two save most of the search.
        random_seed : int or numpy.random.Generator, optional
            The same seed gives the same result.
        progressbar : bool
            Whether to show progress.

        Returns
        -------
        Fit
            A new one. This one stays as it is.

        Examples
        --------
        >>> nile = bg.datasets.nile()
        >>> fit = bg.GP(bg.Matern52()).find_MAP(nile[["year"]], nile["volume"])
        >>> fit.update([1971], [750.0]).data.rows
        101
        """
        check_count(starts, "starts")
        row_data = {"yerr": yerr, "exposure": exposure, "trials": trials, "censored": censored}
        data = self.data.extended(self.data.like(X, y, row_data))
        with reporting(progressbar) as reporter:
            fit = Fit._of(*update(self._draws, self._tree, data, generator(random_seed), reporter, starts))
        # The `starts` given here go beside the earlier optima, so they are no guide for a search from scratch.
        fit._tree.attrs |= {
            key: self._tree.attrs[key] for key in ("choices", "starts") if key in self._tree.attrs
        }
        return fit

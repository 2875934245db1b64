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
    """The result of `GP.find_MAP`, `GP.sample` or `GP.condition`. A point estimate is one draw."""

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
        """A fit to the old rows and these new ones, by the same method.

        The search for optima runs as in a fresh fit. Draws are then reweighted, if they cover every mode
        and the Pareto k and the remaining ESS allow; otherwise the posterior is sampled again.
        `starts` is as for `find_MAP`, and the earlier optima are always starts too. In a loop that adds a row at a time,
        one or two save most of the search.
        """
        check_count(starts, "starts")
        row_data = {"yerr": yerr, "exposure": exposure, "trials": trials, "censored": censored}
        data = self.data.extended(self.data.like(X, y, row_data))
        with reporting(progressbar) as reporter:
            fit = Fit._of(*update(self._draws, self._tree, data, generator(random_seed), reporter, starts))
        if self.choices:
            fit._tree.attrs["choices"] = self._tree.attrs["choices"]
        return fit

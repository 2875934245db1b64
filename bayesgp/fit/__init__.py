"""`Fit`. Its methods are in a module for each kind of question."""

from typing import Any

from bayesgp._utils.checks import check_count, generator
from bayesgp._utils.progress import reporting
from bayesgp.fit.deciding import Deciding
from bayesgp.fit.predicting import Predicting
from bayesgp.fit.scoring import Scoring
from bayesgp.inference.update import update


class Fit(Predicting, Scoring, Deciding):
    """The result of `GP.find_MAP`, `GP.sample` or `GP.condition`. A point estimate is one draw."""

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
        `starts=1` is several times as fast.
        """
        check_count(starts, "starts")
        row_data = {"yerr": yerr, "exposure": exposure, "trials": trials, "censored": censored}
        data = self.data.extended(self.data.like(X, y, row_data))
        with reporting(progressbar) as reporter:
            return Fit._of(*update(self._draws, self._tree, data, generator(random_seed), reporter, starts))

"""How well a fit suits its data, and predicts rows that it has not seen."""

from typing import Any

import numpy as np
import xarray as xr

from bayesgp._utils.checks import check_prob, generator
from bayesgp._utils.progress import reporting
from bayesgp.fit.core import PATIENCE, FitCore
from bayesgp.inference import evidence
from bayesgp.inference.evidence import Evidence
from bayesgp.inference.validation import scores
from bayesgp.inference.validation.folds import Fold, make_folds
from bayesgp.inference.validation.scores import CrossValidation
from bayesgp.likelihoods.rows import check_rows
from bayesgp.likelihoods.transformed import check_transformable
from bayesgp.results import checks, loo, prediction
from bayesgp.results.checks import Findings
from bayesgp.results.draws import flatten


class Scoring(FitCore):
    def evidence(self, error: float = 0.01, random_seed: Any = 0) -> Evidence:
        """The evidence for the model: log p(y | X), with the hyperparameters integrated out.

        It is a property of the model and its priors, so a point fit gives the same value as a posterior.

        Parameters
        ----------
        error : float
            It samples until the standard error is this small, or 20,000 evaluations are spent.
        random_seed : int or numpy.random.Generator, optional
            The same seed gives the same result.

        Returns
        -------
        Evidence
            It has the `value` and its standard `error`.

        Examples
        --------
        >>> nile = bg.datasets.nile()
        >>> fit = bg.GP(bg.Matern52()).find_MAP(nile[["year"]], nile["volume"])
        >>> bool(-647 < fit.evidence(error=0.05).value < -644)
        True
        """
        if not self._problem.unknowns:
            return evidence.corrected(Evidence(self.log_marginal_likelihood, 0.0), self._draws)
        evidence.check_priors(self.model)
        sampled = flatten(self.posterior) if self.method in ("NUTS", "independence") else None
        with reporting(5000 * self._problem.cost[0] > PATIENCE) as reporter:
            found = evidence.integrate(self._problem, sampled, error, generator(random_seed), reporter)
        return evidence.corrected(found, self._draws)

    def loo_predictive(self, draws: int | None = None) -> xr.Dataset:
        """Predict each row from all the others.

        Parameters
        ----------
        draws : int, optional
            The number of evenly spaced posterior draws to use. By default, all.

        Returns
        -------
        xarray.Dataset
            For each row: `mean`, `sd`, `residual`, `pit`, `log_density` and `pareto_k`.

        Examples
        --------
        >>> nile = bg.datasets.nile()
        >>> fit = bg.GP(bg.Matern52()).find_MAP(nile[["year"]], nile["volume"])
        >>> worst = abs(fit.loo_predictive()["residual"].values).argmax()
        >>> int(nile["year"][worst])
        1913
        """
        from bayesgp.results import psis  # It imports ArviZ, which is slow.

        chosen = self._thinned(draws)
        with self._reporting(chosen) as reporter:
            if chosen is self._draws and self._keeps_loo_terms:
                return psis.predictive(chosen, [self._loo_terms().rows])
            return psis.predictive(chosen, loo.blocks(chosen, reporter))

    def loo(self, draws: int | None = None) -> Any:
        """Score the model by leave-one-out cross-validation.

        For a point fit the score is optimistic, since the hyperparameters stay as they are.

        Parameters
        ----------
        draws : int, optional
            The number of evenly spaced posterior draws to use. By default, all.

        Returns
        -------
        arviz.ELPDData
            As from `az.loo`. Its `elpd` is the summed log density, so higher is better.

        Examples
        --------
        >>> nile = bg.datasets.nile()
        >>> fit = bg.GP(bg.Matern52()).find_MAP(nile[["year"]], nile["volume"])
        >>> round(float(fit.loo().elpd), -1)
        -630.0
        """
        from bayesgp.results import psis

        return psis.score(self._thinned(draws), self.loo_predictive(draws))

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
        """Score test rows by their log predictive density, averaged over the posterior.

        Parameters
        ----------
        X_test, y_test : table or array
            The rows to score.
        yerr, exposure, trials, censored : number or array, optional
            What else is known about the rows. See `GP`.
        draws : int, optional
            The number of evenly spaced posterior draws to use. By default, all.

        Returns
        -------
        numpy.ndarray
            A value for each row. Higher is better.

        Examples
        --------
        >>> nile = bg.datasets.nile()
        >>> fit = bg.GP(bg.Matern52()).find_MAP(nile[["year"]], nile["volume"])
        >>> usual, flood = fit.log_density([1971, 1971], [800, 1400])
        >>> bool(usual > flood)
        True
        """
        row_data = {"yerr": yerr, "exposure": exposure, "trials": trials, "censored": censored}
        test, chosen = self.data.like(X_test, y_test, row_data), self._thinned(draws)
        check_rows(self.gp.likelihood, test)
        check_transformable(self.gp.transform, test)
        with self._reporting(chosen, test.rows) as reporter:
            return prediction.log_density(chosen, test, reporter)

    def cross_validate(
        self,
        groups: Any = None,
        horizon: Any = None,
        *,
        folds: int | None = None,
        prob: float = 0.95,
        random_seed: Any = 0,
    ) -> CrossValidation:
        """Held-out scores, by group, by spatial block, or as forecasts from rolling origins.

        Leaving out one row flatters a model where its neighbours, or the rest of its group, stay in. A posterior is
        reweighted for each fold where the weights allow, and otherwise sampled again. A point fit is fitted again.
        New fits have as many `starts` as this one had.

        Parameters
        ----------
        groups
            The name of a column of X, or a label for each row, to leave out each group in turn. Or a number of
            blocks, which are compact regions of the columns that the kernel reads.
        horizon
            To forecast instead: so many distinct times ahead, or a `pd.Timedelta`.
        folds
            The most folds, among which more groups or blocks are dealt out. By default 10 for groups, one for each
            block, or 5 origins.
        prob
            The mass of the intervals whose coverage is counted.
        random_seed
            Seeds any new fits.

        Returns
        -------
        CrossValidation
            It has `rmse`, `elpd` and `coverage`, and the tables `folds` and `rows`.

        Examples
        --------
        >>> nile = bg.datasets.nile()
        >>> fit = bg.GP(bg.Matern32()).find_MAP(nile[["year"]], nile["volume"])
        >>> fit.cross_validate(horizon=10).rows.shape[0]
        50
        """
        return self._scored(make_folds(self._draws, groups, horizon, folds), prob, random_seed)

    def _scored(self, folds: list[Fold], prob: float = 0.95, random_seed: Any = 0) -> CrossValidation:
        check_prob(prob)
        chosen = self._thinned(scores.DRAWS)
        fitted_by = scores.FittedBy(self.method, self._tree.attrs.get("starts"))
        with reporting(len(folds) * scores.DRAWS * self._problem.cost[0] > PATIENCE) as reporter:
            return scores.cross_validate(chosen, fitted_by, folds, prob, generator(random_seed), reporter)

    def check(self) -> Findings:
        """Whether the model suits the data. Each finding is one sentence, with its remedy.

        It looks for outliers; a y of counts, of classes or with a skew; noise that varies; a trend or a season that a
        forecast would lose; replicates; longitudes that wrap; an input that spans decades; errors that are correlated;
        intervals of the wrong width; and inputs that predict nothing. The cheap checks are in `notes` already.

        Returns
        -------
        list of str
            Empty if nothing was found. Each has a `kind`, such as "outliers", and `details`, such as their rows.

        Examples
        --------
        >>> x = np.linspace(0, 10, 60)
        >>> y = np.sin(x) + np.random.default_rng(0).normal(0, 0.1, 60)
        >>> y[40] += 3
        >>> bg.GP(bg.Matern52()).find_MAP(x, y).check()[0].details
        {'rows': [40]}
        """
        return checks.findings(self._problem, self._problem.condition(self._draws.middle), thorough=True)

"""The posterior of the mean's coefficients."""

import numpy as np
import pandas as pd

from bayesgp._utils.progress import Reporter
from bayesgp.likelihoods.bound import Conditional, Predictive
from bayesgp.likelihoods.normal import Normal
from bayesgp.results.draws import Draws
from bayesgp.results.summary import interval_table
from bayesgp.solvers.low_rank import LowRankUpdate


def coefficients(draws: Draws, prob: float, level: bool, reporter: Reporter) -> pd.DataFrame:
    problem, covariates = draws.problem, draws.problem.mean.covariates
    if covariates is None:
        raise ValueError("The mean has no covariates. Name them, as in bg.GP(kernel, mean=['age', 'arm']).")
    # The first row gives the mean where every quantity is 0 and every category the first.
    rows = np.vstack(
        [covariates.loadings[0] - covariates.centre @ covariates.loadings[1:], covariates.loadings[1:]]
    )
    shown = np.append(level, covariates.observed)

    def of(_: int, conditional: Conditional) -> list[Predictive]:
        update, scale = conditional.factorization, conditional.scale
        assert isinstance(update, LowRankUpdate)
        mean = scale * (rows @ update.coefficients(conditional.residual))
        mean[0] += problem.mean_at(problem.function, conditional.values, problem.data.X[:1])[0]
        variance = scale**2 * np.sum((rows @ update.root) ** 2, axis=1, keepdims=True)
        return [Normal(mean[shown], variance[shown])]

    reporter.stage("Solving for the coefficients", len(draws.points))
    (mixture,) = draws.stack(of, reporter)
    names = np.array(["intercept", *covariates.names])[shown].tolist()
    weights = draws.weights[:, None, None]
    ends = mixture.quantiles(weights, [(1 - prob) / 2, (1 + prob) / 2])
    return interval_table([*mixture.moments(weights), *ends], names, problem.data.outputs.names)

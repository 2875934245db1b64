"""Reweight draws from expectation propagation's posterior towards the true one."""

from dataclasses import replace

import numpy as np

from bayesgp._utils.progress import Reporter
from bayesgp.inference.mcmc.resampling import PoorWeights, resample
from bayesgp.likelihoods.expansion import MOST_ROWS
from bayesgp.model.problem import Problem
from bayesgp.results import propagation_error
from bayesgp.results.draws import Draws
from bayesgp.results.outcome import Outcome, to_dataset

_NEGLIGIBLE = 0.07  # In posterior sds.


def corrected(problem: Problem, outcome: Outcome, rng: np.random.Generator, reporter: Reporter) -> Outcome:
    """The outcome as it is, where the error is negligible or the weights do not allow it."""
    if problem.likelihood.exact or outcome.interrupted or problem.data.rows > MOST_ROWS:
        return outcome
    chains, count = outcome.statistics["lp"].shape
    draws = Draws.of(problem, to_dataset(problem, outcome.posterior, {"chain": chains, "draw": count}))
    if propagation_error.probe(draws).std() < _NEGLIGIBLE:
        return outcome
    reporter.stage("Correcting expectation propagation", len(draws.points))
    log_weights = propagation_error.log_corrections(draws, reporter)
    try:
        posterior, statistics, _ = resample(outcome.posterior, outcome.statistics, log_weights, rng)
    except PoorWeights:
        return outcome
    return replace(outcome, posterior=posterior, statistics=statistics, corrected=True)

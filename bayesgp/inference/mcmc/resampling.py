"""Importance resampling of a posterior's draws, which keeps them in chains that can still be diagnosed."""

import numpy as np
from scipy.special import softmax

from bayesgp._utils.pareto import MAX_PARETO_K, pareto_k
from bayesgp.inference.mcmc.diagnostics import MAX_RHAT, MIN_ESS, diagnose
from bayesgp.results.outcome import Points


class PoorWeights(ValueError):
    """The draws cannot be reweighted. The message says why, as a clause."""


def resample(
    posterior: Points, statistics: Points, log_weights: np.ndarray, rng: np.random.Generator
) -> tuple[Points, Points, str]:
    """The new draws, their statistics, and a few words on their quality. `log_weights` is chains × draws.

    Each chain is resampled in order, so repeats lie side by side, where ESS and R-hat see them.
    """
    if not (k := pareto_k(log_weights.ravel())) <= MAX_PARETO_K:
        raise PoorWeights(f"the Pareto k of their weights is {k:.2f}")
    chains, draws = log_weights.shape
    marks = (np.arange(draws) + rng.random((chains, 1))) / draws
    totals = softmax(log_weights, axis=1).cumsum(axis=1)
    places = [total.searchsorted(mark) for total, mark in zip(totals, marks, strict=True)]
    picked = np.minimum(places, draws - 1)  # Round-off can leave the last total below a mark.

    def take(arrays: Points) -> Points:
        return {name: values[np.arange(chains)[:, None], picked] for name, values in arrays.items()}

    old, new = diagnose(posterior), diagnose(take(posterior))
    least_ess = MIN_ESS if old.ess >= MIN_ESS else old.ess / 2
    if new.ess < least_ess or new.rhat > max(MAX_RHAT, old.rhat + 0.01):
        raise PoorWeights(f"that leaves an ESS of {new.ess:.0f} and an R-hat of {new.rhat:.3f}")
    return take(posterior), take(statistics), f"Pareto k {k:.2f}, ESS {new.ess:.0f}"

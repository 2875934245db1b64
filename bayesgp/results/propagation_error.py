"""The error of expectation propagation in a fit, and what it means."""

import numpy as np

from bayesgp._utils.progress import Reporter
from bayesgp.likelihoods.bound import Conditional
from bayesgp.results.draws import Draws
from bayesgp.solvers.base import ApproximationError

_PROBES = 24
# An error that is the same at every draw changes no posterior. Its sd over the draws is the most by which it can move
# a hyperparameter's mean, in posterior sds. Reweighting leaves up to half of that.
_MOST_SHIFT, _LEFT_BY_REWEIGHTING = 0.2, 0.5
_MOST_NATS, _MOST_NATS_A_ROW = 1.0, 0.01
_REMEDY = "For an exact posterior, use gp.build_latent in a PyMC model."


def log_corrections(draws: Draws, reporter: Reporter) -> np.ndarray:
    """The true log marginal likelihood less the approximate one, by chain and draw."""
    found = np.empty(len(draws.points))

    def work(k: int, conditional: Conditional) -> None:
        found[k] = draws.problem.likelihood.log_correction(conditional)

    draws.each(work, reporter)
    return found[draws.index]


def probe(draws: Draws) -> np.ndarray:
    """The same at a few evenly spaced draws."""
    places = np.linspace(0, draws.index.size - 1, min(draws.index.size, _PROBES)).astype(int)
    distinct, index = np.unique(draws.index.ravel()[places], return_inverse=True)
    few = Draws(draws.problem, [draws.points[k] for k in distinct], index[None])
    return log_corrections(few, Reporter())[0]


def measure(draws: Draws, corrected: bool) -> ApproximationError:
    """In nats for a point, and in posterior sds for draws. `corrected` says that they were reweighted for it."""
    errors = probe(draws)
    nats, shift = abs(float(errors.mean())), float(errors.std())
    meaning = f"Expectation propagation is about {nats:.2g} nats from the true log marginal likelihood"
    if corrected:
        meaning += f". That would move the posterior by up to {shift:.2g} sd, so the draws were reweighted."
        shift *= _LEFT_BY_REWEIGHTING
    elif len(errors) > 1:
        meaning += f", which moves the posterior by up to {shift:.2g} sd."
    else:
        meaning += "."
    acceptable = shift <= _MOST_SHIFT and nats <= max(_MOST_NATS, _MOST_NATS_A_ROW * draws.problem.data.rows)
    value = shift if len(errors) > 1 else nats
    return ApproximationError(value, meaning, None if acceptable else f"That is large. {_REMEDY}")

"""log p(y | X) with the hyperparameters integrated out, by importance sampling."""

import math
from dataclasses import dataclass

import numpy as np
import pymc as pm
from scipy.special import logsumexp

from bayesgp._compiler.graph import is_flat
from bayesgp._utils.errors import warn
from bayesgp._utils.pareto import MAX_PARETO_K, pareto_k
from bayesgp._utils.progress import Reporter
from bayesgp.inference.optimize.multistart import find_optima
from bayesgp.inference.proposal.adaptation import Adaptation
from bayesgp.inference.proposal.importance import effective_size, propose
from bayesgp.model.context import restricted_variables
from bayesgp.model.problem import Problem
from bayesgp.results import propagation_error
from bayesgp.results.draws import Draws
from bayesgp.results.outcome import Points

_BATCH, _MOST = 1000, 20_000


@dataclass(frozen=True)
class Evidence:
    """The log evidence, its Monte Carlo standard error, and the Pareto k of the importance weights."""

    value: float
    error: float
    pareto_k: float = 0.0


def check_priors(model: pm.Model) -> None:
    if any(map(is_flat, model.free_RVs)):
        raise ValueError("A flat prior has no evidence. Give every hyperparameter a proper prior.")
    if restricted := restricted_variables(model):
        warn(
            f"The transform of {restricted[0]!r} rules out part of its prior. PyMC does not rescale the rest, so the "
            "evidence is too low by the log of the mass that is left: log 2 for an ordered pair."
        )


def corrected(evidence: Evidence, draws: Draws) -> Evidence:
    """The evidence plus the estimated error of expectation propagation. Half of that joins its standard error."""
    if draws.problem.likelihood.exact:
        return evidence
    correction = float(propagation_error.probe(draws).mean())
    error = float(np.hypot(evidence.error, correction / 2))
    return Evidence(evidence.value + correction, error, evidence.pareto_k)


def integrate(
    problem: Problem, draws: Points | None, error: float, rng: np.random.Generator, reporter: Reporter
) -> Evidence:
    """Posterior `draws`, where there are any, help to shape the proposal."""
    search, optima = find_optima(problem, "posterior", None, rng, reporter, adapt_solver=False)
    adaptation = Adaptation(search, optima, rng, reporter)
    objective = adaptation.objective
    if draws is None:
        adaptation.run(_BATCH, rounds=2)
    adaptation.add_tails()
    if draws is not None:
        points = objective.unconstrain(draws)
        chosen = points[:: math.ceil(len(points) / _BATCH)]
        adaptation.learn_from_draws(chosen, objective.values(chosen), len(chosen) / 2)
    adaptation.run(0.3 / error**2)
    reporter.stage("Integrating the evidence")
    proposal = adaptation.mixture.defensive(0.02)
    log_weights, reached = np.empty(0), np.inf
    while reached > error and len(log_weights) < _MOST:
        log_weights = np.append(log_weights, propose(objective, proposal, _BATCH, rng).log_weights)
        reached = float(np.sqrt(max(1 / effective_size(log_weights) - 1 / len(log_weights), 0.0)))
    if (k := pareto_k(log_weights)) > MAX_PARETO_K:
        warn(f"The evidence may be too low, and its error too small: the Pareto k of its weights is {k:.2f}.")
    return Evidence(float(logsumexp(log_weights) - np.log(len(log_weights))), reached, k)

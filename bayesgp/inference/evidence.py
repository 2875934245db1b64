"""log p(y | X) with the hyperparameters integrated out, by importance sampling."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from bayesgp._utils.errors import warn
from bayesgp._utils.pareto import MAX_PARETO_K, pareto_k
from bayesgp._utils.progress import Reporter
from bayesgp.inference.proposal.adaptation import Adaptation
from bayesgp.inference.proposal.importance import effective_size, propose

_BATCH, _MOST = 1000, 20_000


@dataclass(frozen=True)
class Evidence:
    """The log evidence, its Monte Carlo standard error, and the Pareto k of the importance weights."""

    value: float
    error: float
    pareto_k: float = 0.0


def integrate(
    adaptation: Adaptation,
    draws: np.ndarray | None,
    error: float,
    rng: np.random.Generator,
    reporter: Reporter,
) -> Evidence:
    """Unconstrained posterior `draws`, where there are any, help to shape the proposal."""
    objective = adaptation.objective
    if draws is None:
        adaptation.run(_BATCH, rounds=2)
    adaptation.add_tails()
    if draws is not None:
        chosen = draws[:: -(-len(draws) // _BATCH)]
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

"""Type-II maximum likelihood and MAP estimates."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesgp._compiler.graph import Evaluator, evaluate
from bayesgp.inference.optimize.local import Optimum, Search
from bayesgp.model.problem import Problem
from bayesgp.priors import Prior
from bayesgp.results.outcome import Outcome

_RIVAL = 3.0  # An optimum within so many nats of the best is a serious alternative.
_TIE = 0.005


def _signature(problem: Problem, point: dict[str, np.ndarray]) -> np.ndarray:
    """The variance of differences between points in and among the rows, which tells two GPs apart."""
    X, values = problem.data.X, problem.values(point)
    rng = np.random.default_rng(0)
    rows = X[rng.integers(len(X), size=12)]
    step = [(column.kind != "category") for column in problem.data.inputs.columns] * np.ptp(X, axis=0)
    matrix = problem.system.covariance.matrix(
        values, rows + step * np.geomspace(1e-4, 0.3, 12)[:, None], rows
    )
    return np.append(
        matrix.max() - matrix, Evaluator([pt.mean(v) for v in problem.likelihood.inputs])(values)
    )


def _log_own_priors(problem: Problem, point: dict[str, np.ndarray]) -> float:
    own = [(h.setting, point[problem.label(h.name)]) for h in problem.learned if isinstance(h.setting, Prior)]
    return sum(float(evaluate(pm.logp(prior.dist(), value)).sum()) for prior, value in own)


def _without_relabellings(search: Search, optima: list[Optimum]) -> list[Optimum]:
    """Terms of a sum that trade places give one GP. Keep the labelling that the user's priors expect."""
    problem, kept = search.objective.problem, [optima[0]]
    for optimum in optima[1:]:
        if abs(kept[-1].value - optimum.value) < _TIE:
            a, b = (search.objective.named(o.point) for o in (kept[-1], optimum))
            first, second = _signature(problem, a), _signature(problem, b)
            if np.allclose(first, second, rtol=0.02, atol=1e-6 * first.max()):
                better = optimum if _log_own_priors(problem, b) > _log_own_priors(problem, a) else kept[-1]
                kept[-1] = replace(better, starts=kept[-1].starts + optimum.starts)
                continue
        kept.append(optimum)
    return kept


def estimate(search: Search, optima: list[Optimum]) -> Outcome:
    objective, optima = search.objective, _without_relabellings(search, optima)
    best, found = optima[0], objective.constrain(np.array([optimum.point for optimum in optima]))
    converged, notes = best.converged and search.at_summit(best), []
    if not converged:
        advice = "Raise `maxiter`." if not best.converged else "Allow for some noise, or use priors."
        notes.append(f"The optimiser has not converged after {best.iterations} iteration(s). {advice}")
    elif len(optima) > 1 and (gap := abs(best.value - optima[1].value)) < _RIVAL:
        notes.append(
            f"A rival optimum is only {gap:.2f} nats below this one, so a point estimate hides a real "
            "alternative. See `fit.modes`; `gp.sample` averages over both."
        )
    modes = found | {
        "log_density": np.array([o.value for o in optima]),
        "starts": np.array([o.starts for o in optima]),
    }
    posterior = {name: values[None, :1] for name, values in found.items()}
    method = "ML" if objective.kind == "likelihood" else "MAP"
    return Outcome(method, posterior, modes=modes, warnings=notes, converged=converged)

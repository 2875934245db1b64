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
_TIE = 0.005  # Optima within so many nats of each other may be one GP with its terms relabelled.
_PROBES = 12  # Pairs of points on which two such GPs are compared.


def _variogram(problem: Problem, point: dict[str, np.ndarray]) -> np.ndarray:
    """Numbers that tell two GPs apart: how the covariance falls off around a few rows, and the noise."""
    X = problem.data.X
    values = problem.values(point)
    rows = X[np.random.default_rng(0).integers(len(X), size=_PROBES)]
    numeric = [column.kind != "category" for column in problem.data.inputs.columns]
    spans = np.where(numeric, np.ptp(X, axis=0), 0.0)
    moved = rows + spans * np.geomspace(1e-4, 0.3, _PROBES)[:, None]
    matrix = problem.system.covariance.matrix(values, moved, rows)
    noise = Evaluator([pt.mean(v) for v in problem.likelihood.inputs])(values)
    return np.append(matrix.max() - matrix, noise)


def _same_gp(problem: Problem, a: dict[str, np.ndarray], b: dict[str, np.ndarray]) -> bool:
    first, second = _variogram(problem, a), _variogram(problem, b)
    return np.allclose(first, second, rtol=0.02, atol=1e-6 * first.max())


def _log_user_priors(problem: Problem, point: dict[str, np.ndarray]) -> float:
    own = [(h.setting, point[problem.label(h.name)]) for h in problem.learned if isinstance(h.setting, Prior)]
    return sum(float(evaluate(pm.logp(prior.dist(), value)).sum()) for prior, value in own)


def _without_relabellings(search: Search, optima: list[Optimum]) -> list[Optimum]:
    """Terms of a sum that trade places give one GP. Keep the labelling that the user's priors expect."""
    problem = search.objective.problem
    kept = [optima[0]]
    for optimum in optima[1:]:
        if abs(kept[-1].value - optimum.value) < _TIE:
            a, b = (search.objective.named(o.point) for o in (kept[-1], optimum))
            if _same_gp(problem, a, b):
                better = optimum if _log_user_priors(problem, b) > _log_user_priors(problem, a) else kept[-1]
                kept[-1] = replace(better, starts=kept[-1].starts + optimum.starts)
                continue
        kept.append(optimum)
    return kept


def estimate(search: Search, optima: list[Optimum]) -> Outcome:
    """The best optimum as a point fit, with all the optima and any warnings."""
    objective = search.objective
    optima = _without_relabellings(search, optima)
    best = optima[0]
    found = objective.constrain(np.array([optimum.point for optimum in optima]))
    converged = best.converged and search.is_stationary(best)
    gap = abs(best.value - optima[1].value) if len(optima) > 1 else np.inf
    notes = []
    if not converged:
        advice = "Raise `maxiter`." if not best.converged else "Allow for some noise, or use priors."
        notes.append(f"The optimiser has not converged after {best.iterations} iteration(s). {advice}")
    elif gap < _RIVAL:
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

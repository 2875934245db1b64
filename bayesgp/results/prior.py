"""Draws of the function before any y is seen."""

from collections.abc import Sequence

import numpy as np
import pymc as pm

from bayesgp._compiler.graph import evaluate, is_flat
from bayesgp._utils.errors import require_memory
from bayesgp.model.problem import Problem
from bayesgp.model.pymc_model import add_priors
from bayesgp.priors.prior import draw_uncompiled
from bayesgp.results.outcome import Points, per_output
from bayesgp.solvers.base import gaussian_draws, require_joint_memory


def draw_hyperparameters(
    problem: Problem, count: int, rng: np.random.Generator, names: Sequence[str] | None = None
) -> Points:
    """Joint draws of those variables that have a proper prior: of these names, or of all that are learned."""
    own = add_priors(problem, pm.Model(model=None))[0]
    known = {v.name: v for v in problem.user_ancestry} | {
        n: own.get(v, v) for n, v in problem.unknowns.items()
    }
    proper = [name for name in names or problem.unknowns if not is_flat(known[name])]
    if not proper:
        return {}
    return dict(zip(proper, draw_uncompiled([known[name] for name in proper], count, rng), strict=True))


def draw_prior(
    problem: Problem, count: int, rng: np.random.Generator, X: np.ndarray | None = None
) -> np.ndarray:
    """count × points, at the data's own unless X is given. Each function has hyperparameters of its own."""
    X = problem.data.X if X is None else X
    require_joint_memory(len(X))
    require_memory(count * (16 * len(X) + 200), f"{count:,} draws at {len(X):,} points")
    drawn, parts = draw_hyperparameters(problem, count, rng), []
    for name in problem.unknowns.keys() - drawn.keys():
        raise ValueError(f"{name} has a flat prior, so nothing can be drawn from it. Give it a proper one.")
    for k in range(count if drawn else 1):
        values = problem.values({name: column[k] for name, column in drawn.items()})
        covariance = problem.system.covariance.matrix(values, X)
        mean = problem.mean_at(problem.function, values, X)
        deviations = gaussian_draws(np.zeros_like(mean), covariance, 1 if drawn else count, rng)
        parts.append(mean + evaluate(problem.likelihood.scale, values) * deviations)
    return per_output(np.concatenate(parts))

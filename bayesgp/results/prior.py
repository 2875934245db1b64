"""Draws of the function before any y is seen."""

from collections.abc import Mapping

import numpy as np
import pymc as pm
from pytensor.compile.mode import Mode
from pytensor.graph import Variable

from bayesgp.errors import require_memory
from bayesgp.model import add_priors
from bayesgp.ops.graph import is_flat
from bayesgp.problem import Problem
from bayesgp.results.outcome import Points, per_output
from bayesgp.results.quantity import Quantity
from bayesgp.solvers.base import gaussian_draws, require_joint_memory


def draw_variables(variables: Mapping[str, Variable], count: int, rng: np.random.Generator) -> Points:
    """Joint draws of those PyMC variables that have a proper prior."""
    proper = {name: variable for name, variable in variables.items() if not is_flat(variable)}
    if not proper:
        return {}
    drawn = pm.draw(list(proper.values()), draws=max(count, 2), random_seed=rng, mode=Mode("py", None))
    return {name: values[:count] for name, values in zip(proper, drawn, strict=True)}


def draw_hyperparameters(problem: Problem, count: int, rng: np.random.Generator) -> Points:
    """Draws of everything that is learned under a proper prior."""
    own = add_priors(problem, pm.Model(model=None))[0]
    return draw_variables({name: own.get(v, v) for name, v in problem.unknowns.items()}, count, rng)


def draw_prior(
    problem: Problem, count: int, rng: np.random.Generator, X: np.ndarray | None = None
) -> np.ndarray:
    """count × points, at the data's own unless X is given. Each function has hyperparameters of its own."""
    X, quantity = problem.data.X if X is None else X, Quantity(problem)
    require_joint_memory(len(X))
    require_memory(count * (16 * len(X) + 200), f"{count:,} draws at {len(X):,} points")
    drawn, parts = draw_hyperparameters(problem, count, rng), []
    for name in problem.unknowns.keys() - drawn.keys():
        raise ValueError(f"{name} has a flat prior, so nothing can be drawn from it. Give it a proper one.")
    for k in range(count if drawn else 1):
        values = problem.values({name: column[k] for name, column in drawn.items()})
        covariance = problem.task.covariance.matrix(values, X)
        parts.append(gaussian_draws(quantity.mean(values, X), covariance, 1 if drawn else count, rng))
    return per_output(np.concatenate(parts))

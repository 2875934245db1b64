"""Draws of the function before any y is seen."""

from collections.abc import Collection

import numpy as np
import pymc as pm
from pytensor.compile.mode import Mode

from bayesgp.model import add_priors
from bayesgp.problem import Problem
from bayesgp.results.outcome import Points, per_output
from bayesgp.results.prediction import Quantity
from bayesgp.solvers.base import gaussian_draws, require_joint_memory


def draw_hyperparameters(
    problem: Problem, count: int, rng: np.random.Generator, skip: Collection[str] = ()
) -> Points:
    """Draws of everything that is learned, from its prior."""
    wanted = {name: variable for name, variable in problem.unknowns.items() if name not in skip}
    if not wanted:
        return {}
    own = add_priors(problem, pm.Model(model=None))[0]
    variables = [own.get(variable, variable) for variable in wanted.values()]
    drawn = pm.draw(variables, draws=max(count, 2), random_seed=rng, mode=Mode("py", None))
    return {name: values[:count] for name, values in zip(wanted, drawn, strict=True)}


def draw_prior(
    problem: Problem, count: int, rng: np.random.Generator, X: np.ndarray | None = None
) -> np.ndarray:
    """count × points, at the data's own unless X is given. Each function has hyperparameters of its own."""
    X, quantity = problem.data.X if X is None else X, Quantity(problem)
    require_joint_memory(len(X))
    drawn, parts = draw_hyperparameters(problem, count, rng), []
    for k in range(count if drawn else 1):
        values = problem.values({name: column[k] for name, column in drawn.items()})
        covariance = problem.task.covariance.matrix(values, X)
        parts.append(gaussian_draws(quantity.mean(values, X), covariance, 1 if drawn else count, rng))
    return per_output(np.concatenate(parts))

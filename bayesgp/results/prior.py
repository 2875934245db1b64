"""The prior: draws of the hyperparameters and of the function before any y is seen, and its density."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.exceptions import TruncationError
from pytensor.graph import graph_replace, vectorize_graph

from bayesgp._compiler.graph import Evaluator, evaluate, is_flat, substitute
from bayesgp._utils.errors import require_memory
from bayesgp.model.problem import Problem
from bayesgp.model.pymc_model import prior_variables
from bayesgp.priors.prior import draw_uncompiled
from bayesgp.results.outcome import Points, per_output
from bayesgp.solvers.base import gaussian_draws, require_joint_memory


def draw_hyperparameters(
    problem: Problem, count: int, rng: np.random.Generator, names: Sequence[str] | None = None
) -> Points:
    """Joint draws of those variables that have a proper prior: of these names, or of all that are learned."""
    known = prior_variables(problem)
    proper = [name for name in names or problem.unknowns if not is_flat(known[name])]
    if not proper:
        return {}
    # `pm.set_data` may since have changed the data that the priors read.
    as_fitted = {shared: pt.constant(value) for shared, value in problem.shared_values.items()}
    variables = graph_replace([known[name] for name in proper], as_fitted, strict=False)
    return dict(zip(proper, draw_uncompiled(variables, count, rng), strict=True))


def draw_for_comparison(
    problem: Problem, names: Sequence[str], count: int, rng: np.random.Generator
) -> Points:
    """Draws of those of a posterior's variables that can be drawn. Default priors take a quicker way than PyMC's."""
    defaults = {problem.label(h.name): h for h in problem.learned if h.setting is None}
    drawn = {name: h.default.at(rng.standard_normal((count, *h.shape))) for name, h in defaults.items()}
    if others := [name for name in names if name not in defaults]:
        # Some distributions have a density and no way to draw, or hang on a flat prior.
        with suppress(NotImplementedError, TruncationError):
            drawn |= draw_hyperparameters(problem, count, rng, others)
    return {name: drawn[name] for name in names if name in drawn}


def log_prior(problem: Problem, draws: Points) -> Points:
    """The prior's log density for each variable at these draws, as `pm.compute_log_prior` has it.

    It is empty unless the draws hold every variable that the priors read, since a part of it would mislead.
    """
    variables = prior_variables(problem)
    if not variables.keys() <= draws.keys():
        return {}
    values = {variable: variable.type() for variable in variables.values()}
    densities = []
    for variable, value in values.items():
        parents = {other: stand_in for other, stand_in in values.items() if other is not variable}
        densities.append(pm.logp(substitute(variable, parents), value, warn_rvs=False))
    batches = {
        value: pt.tensor(dtype=value.dtype, shape=(None, *value.type.shape)) for value in values.values()
    }
    given = {batches[values[v]]: draws[name].astype(v.dtype) for name, v in variables.items()}
    found = Evaluator(vectorize_graph(densities, batches))(problem.shared_values | given)
    return {name: np.asarray(density) for name, density in zip(variables, found, strict=True)}


def draw_prior(
    problem: Problem, count: int, rng: np.random.Generator, X: np.ndarray | None = None
) -> np.ndarray:
    """count × points, at the data's own unless X is given. Each function has hyperparameters of its own."""
    X = problem.data.X if X is None else X
    require_joint_memory(len(X))
    require_memory(count * (16 * len(X) + 200), f"{count:,} draws at {len(X):,} points")
    drawn, parts = draw_hyperparameters(problem, count, rng), []
    if flat := [name for name in problem.unknowns if name not in drawn]:
        raise ValueError(
            f"{flat[0]} has a flat prior, so nothing can be drawn from it. Give it a proper one."
        )
    for k in range(count if drawn else 1):
        values = problem.values({name: column[k] for name, column in drawn.items()})
        covariance = problem.prior_covariance_at(values, X)
        mean = problem.mean_at(problem.function, values, X)
        deviations = gaussian_draws(np.zeros_like(mean), covariance, 1 if drawn else count, rng)
        latent = mean + evaluate(problem.likelihood.scale, values) * deviations
        parts.append(problem.likelihood.link_at(values).inverse(latent))
    return per_output(np.concatenate(parts))

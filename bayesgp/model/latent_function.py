"""The function's values as a variable in the user's own PyMC model, and the problem that its draws then pose."""

from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph import Variable

from bayesgp._compiler.graph import substitute
from bayesgp._utils.errors import require_memory, suggestion
from bayesgp.data import Data, count_rows
from bayesgp.likelihoods.known import VALUES, FunctionValues
from bayesgp.likelihoods.rows import stand_in_rows
from bayesgp.model.anchors import Anchors
from bayesgp.model.problem import Problem
from bayesgp.model.pymc_model import add_priors
from bayesgp.model.specification import Specification
from bayesgp.solvers.dense.solver import Dense

# Of the kernel's variance. NUTS needs a Cholesky factor that is smooth in the hyperparameters.
_JITTER = 1e-8


def _problem(spec: Specification, X: Any) -> Problem:
    """It depends on X alone, so building and conditioning give the same priors and the same meanings."""
    if spec.noise_variance is not None or spec.noise_sd is not None:
        raise ValueError("A latent function has no noise. Put the noise in your own likelihood.")
    if spec.solver not in ("auto", Dense()):
        raise ValueError(f"A latent function needs the whole matrix, so it cannot use {spec.solver}.")
    if isinstance(X, Variable):
        raise TypeError("X must be an array or a table. To predict at other points, use gp.condition_latent.")
    likelihood = FunctionValues(spec.likelihood.link)
    if spec.transform:
        raise ValueError("A latent function has no y to transform. Put the transform in your own likelihood.")
    rows = count_rows(X, spec.kernel.categorical_columns())
    require_memory(48 * rows**2, f"A latent function on {rows:,} rows")
    latent = spec._with_likelihood(likelihood)
    return Problem.to_fit(
        latent, latent._read(X, *stand_in_rows(likelihood, rows)), Anchors(Dense(), jitter=_JITTER)
    )


def add_function(spec: Specification, X: Any, name: str, model: pm.Model) -> Variable:
    """f = mean + Lz, for a standard normal z and the Cholesky factor L of the kernel's matrix."""
    problem = _problem(spec, X)
    learned = [h for h in problem.learned if h.name != VALUES]
    names = {h.name: problem.label(h.name) for h in learned}
    for key, label in names.items():
        if model.name_for(label) in model.named_vars:
            names[key] = f"{name}_{label}"
    inputs = {symbol: pt.constant(value) for symbol, value in problem.fixed.items()}
    inputs |= add_priors(problem, model, names)
    rows = problem.data.rows
    matrix = problem.prior_covariance + problem.jitter * pt.eye(rows)
    with model:
        whitened = pm.Normal(f"{name}_whitened", shape=rows)
        values = problem.row_mean + (pt.linalg.cholesky(matrix) @ whitened)[:, None]
        typed = {symbol: symbol.type.filter_variable(value) for symbol, value in inputs.items()}
        return pm.Deterministic(name, pt.specify_shape(substitute(values[:, 0], typed), rows))


def _check_rows(problem: Problem, point: dict[str, np.ndarray], whitened: np.ndarray, name: str) -> None:
    """One draw's values must follow from its hyperparameters and its whitened values, on these rows."""
    conditional = problem.condition(point)
    matrix = problem.prior_covariance_at(conditional.values, problem.data.X)
    expected = np.linalg.cholesky(matrix + conditional.jitter * np.eye(len(matrix))) @ whitened
    if not np.allclose(conditional.residual[:, 0], expected, atol=1e-3 * np.sqrt(matrix.diagonal().max())):
        raise ValueError(
            f"The draws of {name} do not follow from this GP and X. Pass the X that it was built on, in the same order."
        )


def problem_of_draws(spec: Specification, X: Any, tree: Any, name: str) -> tuple[Problem, xr.DataTree]:
    """The problem, and the draws under the names that it gives them. Its y is the function's posterior mean."""
    if not isinstance(tree, xr.DataTree) or "posterior" not in tree.children:
        raise TypeError("idata must be a DataTree with a posterior group, as from pm.sample.")
    posterior, problem = tree["posterior"].to_dataset(), _problem(spec, X)
    if name not in posterior:
        known = [str(key) for key in posterior]
        raise ValueError(f"The posterior has no {name!r}; it has {known}.{suggestion(name, known)}")
    means = posterior[name].mean(("chain", "draw")).values
    if means.shape != (problem.data.rows,):
        raise ValueError(
            f"X has {problem.data.rows} rows, and {name} has shape {means.shape}. Pass the X that it was built on."
        )

    scope, separator, _ = name.rpartition("::")
    renamed = {problem.label(VALUES): posterior[name]}
    for label in problem.unknowns.keys() - renamed.keys():
        for stored in (f"{name}_{label}", f"{scope}{separator}{label}", label):
            if stored in posterior:
                renamed[label] = posterior[stored]
                break
    groups = {"posterior": xr.Dataset(renamed)}
    if "sample_stats" in tree.children:
        groups["sample_stats"] = tree["sample_stats"].to_dataset()
    data: Data = replace(problem.data, y=problem.likelihood.link.inverse(np.array(means)[:, None]))
    if f"{name}_whitened" in posterior and problem.unknowns.keys() <= renamed.keys():
        first = {label: values.values[0, 0] for label, values in renamed.items()}
        _check_rows(problem, first, posterior[f"{name}_whitened"].values[0, 0], name)
    return Problem(problem.spec, data, problem.anchors), xr.DataTree.from_dict(groups)

"""A problem as a PyMC model: priors, and one observed variable with the marginal likelihood."""

from itertools import count
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph import Variable

from bayesgp._compiler.graph import sources, substitute
from bayesgp.model.context import GP_CLASS_NAME
from bayesgp.model.problem import Problem
from bayesgp.priors import Prior, distributions
from bayesgp.priors.hyperparameters import Hyperparameter


def prior_numbers(h: Hyperparameter, own_priors: bool) -> dict[str, np.ndarray]:
    """The parameters of a hyperparameter's prior. With `own_priors` false, those of its default."""
    if own_priors and isinstance(h.setting, Prior):
        return distributions.numbers_of(h.setting, h.default.positive)
    return {"mu": h.default.mu, "sigma": h.default.sigma, "lower": np.float64(h.default.lower)}


def model_inputs(problem: Problem, own_priors: bool) -> dict[str, np.ndarray]:
    """Every number that the model takes from the data or the settings.

    They enter as shared variables, not constants, so one compiled function serves any data.
    """
    values = {symbol.name: value for symbol, value in problem.fixed.items()}
    for h in problem.learned:
        values |= {f"{h.name}_prior_{key}": value for key, value in prior_numbers(h, own_priors).items()}
    return values


def _dims(model: pm.Model, problem: Problem, coords: Any) -> tuple[str, ...]:
    dims = []
    for dim, labels in coords.items():
        name = model.name_for(problem.label(dim))
        while name in model.named_vars or model.coords.get(name, tuple(labels)) != tuple(labels):
            name += "_"
        model.add_coord(name, labels)
        dims.append(name)
    return tuple(dims)


def add_priors(
    problem: Problem, model: pm.Model, own_priors: bool = True
) -> tuple[dict[Variable, Variable], dict[Variable, str]]:
    """Returns what stands for each symbol, and the name in `model_inputs` of each shared variable.

    With `own_priors` false the defaults stand in for the user's, which frees an optimiser of their limits.
    """
    numbers, created = model_inputs(problem, own_priors), {}

    def shared(name: str, shape: tuple) -> Variable:
        label = model.name_for(f"{problem.label('y')}.{name}")  # JAX samplers need distinct names.
        variable = pytensor.shared(np.asarray(numbers[name]), name=label, shape=shape, borrow=True)
        created[variable] = name
        return variable

    with model:
        inputs = {symbol: shared(symbol.name, symbol.type.shape) for symbol in problem.fixed}
        for h in problem.learned:
            own_numbers = prior_numbers(h, own_priors)
            params = {key: shared(f"{h.name}_prior_{key}", np.shape(v)) for key, v in own_numbers.items()}
            name, positive = problem.label(h.name), h.default.positive
            options = {"shape": h.shape, "dims": _dims(model, problem, h.coords) or None}
            if own_priors and isinstance(h.setting, Prior):
                inputs[h.symbol] = distributions.add_own(name, h.setting, positive, params, **options)
            else:
                inputs[h.symbol] = distributions.add_default(name, positive, params, **options)
    return inputs, created


def _avoid_clashes(problem: Problem, model: pm.Model) -> None:
    """Where the model already uses some of the GP's names, those and `y` take the prefix gp2_, gp3_, ..."""
    y, _ = problem.label("y"), problem.unknowns  # The second refuses a clash with what the GP itself reads.
    names = [y, *(problem.label(h.name) for h in problem.learned)]
    if taken := [name for name in names if model.name_for(name) in model.named_vars]:
        number = next(k for k in count(2) if model.name_for(f"gp{k}_{y}") not in model.named_vars)
        problem.renamed = {name: f"gp{number}_{name}" for name in (y, *taken)}


def add_to_model(problem: Problem, model: pm.Model, own_priors: bool = True) -> dict[Variable, str]:
    """Add the priors and the likelihood. Returns the shared variables, as `add_priors` does."""
    _avoid_clashes(problem, model)
    inputs, created = add_priors(problem, model, own_priors)
    with model:
        _add_likelihood(problem, model, inputs)
    return created


def _add_likelihood(problem: Problem, model: pm.Model, inputs: dict[Variable, Variable]) -> None:
    data, X = problem.data, problem.X
    single = data.y.shape[1] == 1
    covariance = problem.task.covariance.symbolic(X) + pt.diag(problem.row_noise + pt.zeros(X.shape[:1]))
    parts = [problem.log_likelihood, problem.row_mean, covariance, problem.output_scale]
    symbols = [v for v in sources(parts) if v is not problem.y]

    def restore(expression: Variable, params: tuple, extra: dict) -> Variable:
        typed = {s: s.type.filter_variable(p) for s, p in zip(symbols, params, strict=True)}
        return substitute(expression, typed | extra)

    def logp(value: Variable, *params: Variable) -> Variable:
        y = problem.y.type.filter_variable(value[:, None] if single else value)
        return restore(problem.log_likelihood, params, {problem.y: y})

    def dist(*arguments: Variable) -> Variable:
        mean, matrix, scale = (restore(part, arguments[:-1], {}) for part in parts[1:])
        normal = pm.Normal.dist(shape=(matrix.shape[0], data.y.shape[1]))
        draws = mean + scale * (pt.linalg.cholesky(matrix) @ normal)
        return draws[:, 0] if single else draws

    cores = [f"({','.join(f'p{k}_{axis}' for axis in range(s.ndim))})" for k, s in enumerate(symbols)]
    coords = {"row": problem.observations.counted_rows.tolist()} | (
        {} if single else {"output": data.outputs.names}
    )
    pm.CustomDist(
        problem.label("y"),
        *(inputs.get(symbol, symbol) for symbol in symbols),
        logp=logp,
        dist=dist,
        signature=f"{','.join(cores)}->{'(n)' if single else '(n,k)'}",
        class_name=GP_CLASS_NAME,
        observed=inputs[problem.y][:, 0] if single else inputs[problem.y],
        dims=_dims(model, problem, coords),
    )


def standalone_model(problem: Problem, own_priors: bool = True) -> tuple[pm.Model, dict[Variable, str]]:
    """A new model of this GP alone, with the user's PyMC variables that it reads, and their parents."""
    model = pm.Model(model=None)
    for variable in foreign_ancestry(problem):
        if not variable.name:
            raise ValueError(
                f"The PyMC variable {variable} has no name. Create it in a `with pm.Model():` block."
            )
        origin = problem.spec.context.origin_of(variable)
        options = {} if origin is None else {"default_transform": origin.transforms[variable.name]}
        model.register_rv(variable, variable.name, **options)
    return model, add_to_model(problem, model, own_priors)


def foreign_ancestry(problem: Problem) -> list[Variable]:
    """The user's random variables behind the GP, parents first."""
    found: dict[Variable, None] = {}

    def visit(variable: Variable) -> None:
        for parent in sources(variable.owner.inputs):
            if parent.owner is not None:
                visit(parent)
        if (
            variable.name or variable in problem.foreign
        ):  # Others are parts of a distribution, as in a mixture.
            found[variable] = None

    for variable in (*problem.foreign, *problem.foreign_in_priors):
        visit(variable)
    return list(found)

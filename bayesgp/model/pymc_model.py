"""A problem as a PyMC model: priors, and one observed variable with the marginal likelihood."""

from itertools import count
from typing import Any

import numpy as np
import pymc as pm
import pytensor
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


def _names_in(model: pm.Model, problem: Problem) -> dict[str, str]:
    """The GP's names for its variables. Those that the model uses already, and then `y`, take gp2_, gp3_, ..."""
    names = {name: problem.label(name) for name in ("y", *(h.name for h in problem.learned))}
    taken = [name for name, label in names.items() if model.name_for(label) in model.named_vars]
    if not taken:
        return names
    number = next(k for k in count(2) if model.name_for(f"gp{k}_{names['y']}") not in model.named_vars)
    return names | {name: f"gp{number}_{names[name]}" for name in ("y", *taken)}


def add_priors(
    problem: Problem, model: pm.Model, own_priors: bool = True
) -> tuple[dict[Variable, Variable], dict[Variable, str]]:
    """Returns what stands for each symbol, and the name in `model_inputs` of each shared variable.

    With `own_priors` false the defaults stand in for the user's, which frees an optimiser of their limits.
    """
    numbers, names, created = model_inputs(problem, own_priors), _names_in(model, problem), {}

    def shared(name: str, shape: tuple) -> Variable:
        label = model.name_for(f"{names['y']}.{name}")  # JAX samplers need distinct names.
        variable = pytensor.shared(np.asarray(numbers[name]), name=label, shape=shape, borrow=True)
        created[variable] = name
        return variable

    with model:
        inputs = {symbol: shared(symbol.name, symbol.type.shape) for symbol in problem.fixed}
        for h in problem.learned:
            own_numbers = prior_numbers(h, own_priors)
            params = {key: shared(f"{h.name}_prior_{key}", np.shape(v)) for key, v in own_numbers.items()}
            name, positive = names[h.name], h.default.positive
            options = {"shape": h.shape, "dims": _dims(model, problem, h.coords) or None}
            if own_priors and isinstance(h.setting, Prior):
                inputs[h.symbol] = distributions.add_own(name, h.setting, positive, params, **options)
            else:
                inputs[h.symbol] = distributions.add_default(name, positive, params, **options)
    return inputs, created


def add_to_model(problem: Problem, model: pm.Model, own_priors: bool = True) -> dict[Variable, str]:
    """Add the priors and the likelihood. Returns the shared variables, as `add_priors` does."""
    name = _names_in(model, problem)["y"]
    inputs, created = add_priors(problem, model, own_priors)
    with model:
        _add_likelihood(name, problem, model, inputs)
    return created


def _add_likelihood(name: str, problem: Problem, model: pm.Model, inputs: dict[Variable, Variable]) -> None:
    """One observed variable, whose parameters are all the symbols that the problem's graphs read."""
    single = problem.data.y.shape[1] == 1
    covariance = problem.system.covariance.symbolic(problem.X)
    parts = [problem.log_likelihood, problem.row_mean, covariance, problem.jitter, *problem.likelihood.inputs]
    symbols = [v for v in sources(parts) if v is not problem.y]

    def with_parameters(expression: Variable, params: tuple, extra: dict) -> Variable:
        typed = {s: s.type.filter_variable(p) for s, p in zip(symbols, params, strict=True)}
        return substitute(expression, typed | extra)

    def logp(value: Variable, *params: Variable) -> Variable:
        y = problem.y.type.filter_variable(value[:, None] if single else value)
        return with_parameters(problem.log_likelihood, params, {problem.y: y})

    def dist(*arguments: Variable) -> Variable:
        random = problem.likelihood.random(problem.row_mean, covariance, problem.jitter)
        draws = with_parameters(random, arguments[:-1], {})  # The last argument is the size.
        return draws[:, 0] if single else draws

    cores = [f"({','.join(f'p{k}_{axis}' for axis in range(s.ndim))})" for k, s in enumerate(symbols)]
    coords: dict = {"row": problem.observations.counted_rows.tolist()}
    if not single:
        coords["output"] = problem.data.outputs.names
    pm.CustomDist(
        name,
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
    for variable in problem.user_ancestry:
        if not variable.name:
            raise ValueError(
                f"The PyMC variable {variable} has no name. Create it in a `with pm.Model():` block."
            )
        if variable.name in problem.unknowns and problem.unknowns[variable.name] is not variable:
            raise ValueError(
                f"Your PyMC variable and the GP both use the name {variable.name!r}. Give the GP a `name`."
            )
        origin = problem.spec.context.origin_of(variable)
        options = {} if origin is None else {"default_transform": origin.transforms[variable.name]}
        model.register_rv(variable, variable.name, **options)
    return model, add_to_model(problem, model, own_priors)

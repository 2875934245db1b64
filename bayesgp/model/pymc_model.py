"""A problem as a PyMC model: priors, and one observed variable with the marginal likelihood."""

from collections.abc import Callable, Mapping
from itertools import count
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph import Variable

from bayesgp._compiler.fold import fold_users_gradients
from bayesgp._compiler.graph import sources, substitute
from bayesgp.model import anchors
from bayesgp.model.context import mark_as_gp
from bayesgp.model.problem import Problem
from bayesgp.model.pymc_data import Variables, require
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


class _Numbers:
    """Makes a variable for each of `model_inputs`, and keeps the names that the shared ones have there."""

    def __init__(self, problem: Problem, model: pm.Model, own_priors: bool) -> None:
        self._values = model_inputs(problem, own_priors)
        self._prefix = model.name_for(_names_in(model, problem)["y"])
        self.names: dict[Variable, str] = {}

    def shared(self, name: str, shape: tuple | None = None) -> Variable:
        value, label = np.asarray(self._values[name]), f"{self._prefix}.{name}"  # JAX needs distinct names.
        variable = pytensor.shared(
            value, name=label, shape=value.shape if shape is None else shape, borrow=True
        )
        self.names[variable] = name
        return variable

    def constant(self, name: str) -> Variable:
        return pt.constant(np.asarray(self._values[name]))


def _add_priors(
    problem: Problem,
    model: pm.Model,
    own_priors: bool,
    number: Callable[[str], Variable],
    names: Mapping[str, str] | None = None,
) -> dict[Variable, Variable]:
    """Returns the variable for each learned symbol. `number` gives each parameter of a prior, by its name."""
    names, variables = _names_in(model, problem) if names is None else names, {}
    with model:
        for h in (h for h in problem.learned if h.name in names):
            params = {key: number(f"{h.name}_prior_{key}") for key in prior_numbers(h, own_priors)}
            name, positive = names[h.name], h.default.positive
            options = {"shape": h.shape, "dims": _dims(model, problem, h.coords) or None}
            if own_priors and isinstance(h.setting, Prior):
                variables[h.symbol] = distributions.add_own(name, h.setting, positive, params, **options)
            else:
                variables[h.symbol] = distributions.add_default(name, positive, params, **options)
    return variables


def add_priors(problem: Problem, model: pm.Model, names: Mapping[str, str]) -> dict[Variable, Variable]:
    """Add the hyperparameters that are keys of `names`, under its values. Returns the variable for each symbol."""
    fold_users_gradients()
    return _add_priors(problem, model, True, _Numbers(problem, model, True).constant, names)


def _row_dims(problem: Problem, model: pm.Model, variables: Variables) -> tuple | None:
    """Where the rows may change, they have no labels of ours. They then take the dimensions of the user's y."""
    if variables.y is not None:
        dims = model.named_vars_to_dims.get(variables.y.name)
        return dims[:1] if dims and problem.data.y.shape[1] == 1 else dims
    if variables.X is not None:
        return None
    coords: dict = {"row": problem.observations.counted_rows.tolist()}
    if problem.data.y.shape[1] > 1:
        coords["output"] = problem.data.outputs.names
    return _dims(model, problem, coords)


def _checked_log_likelihood(problem: Problem) -> Variable:
    """A solver's loops trust that X, y and the noise have the same rows, which `pm.set_data` can undo."""
    by_row = [problem.X, *(noise for noise in problem.likelihood.noise_terms if noise.ndim)]
    agree = pt.all([pt.eq(values.shape[0], problem.y.shape[0]) for values in by_row])
    message = "X, y and any yerr or noise that was given row by row must all have the same number of rows."
    checked_y = require(problem.y, agree, message)
    return problem.likelihood.log_marginal(problem.plan, checked_y, problem.row_mean, problem.jitter)


def _add_likelihood(
    name: str, problem: Problem, model: pm.Model, inputs: dict[Variable, Variable], variables: Variables
) -> None:
    """One observed variable, whose parameters are all the symbols that the problem's graphs read."""
    single = problem.data.y.shape[1] == 1
    covariance = problem.prior_covariance
    parts = [problem.log_likelihood, problem.row_mean, covariance, problem.jitter, *problem.likelihood.inputs]
    symbols = [v for v in sources(parts) if v is not problem.y]
    log_likelihood = _checked_log_likelihood(problem) if variables else problem.log_likelihood

    def with_parameters(expression: Variable, params: tuple, extra: dict) -> Variable:
        typed = {s: s.type.filter_variable(p) for s, p in zip(symbols, params, strict=True)}
        return substitute(expression, typed | extra)

    def logp(value: Variable, *params: Variable) -> Variable:
        y = problem.y.type.filter_variable(value[:, None] if single else value)
        return with_parameters(log_likelihood, params, {problem.y: y})

    def dist(*arguments: Variable) -> Variable:
        random = problem.likelihood.random(problem.row_mean, covariance, problem.jitter)
        draws = with_parameters(random, arguments[:-1], {})  # The last argument is the size.
        return draws[:, 0] if single else draws

    cores = [f"({','.join(f'p{k}_{axis}' for axis in range(s.ndim))})" for k, s in enumerate(symbols)]
    if variables.y is not None and variables.y.ndim == (1 if single else 2):
        observed = variables.y
    else:
        observed = inputs[problem.y][:, 0] if single else inputs[problem.y]
    with model:
        variable = pm.CustomDist(
            name,
            *(inputs.get(symbol, symbol) for symbol in symbols),
            logp=logp,
            dist=dist,
            signature=f"{','.join(cores)}->{'(n)' if single else '(n,k)'}",
            class_name="GP",
            observed=observed,
            dims=_row_dims(problem, model, variables),
        )
    mark_as_gp(variable)


def _model_of_user_variables(problem: Problem) -> pm.Model:
    """A new model with the user's PyMC variables that the GP reads, and their parents."""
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
    return model


def prior_variables(problem: Problem) -> dict[str, Variable]:
    """The GP's learned hyperparameters and the user's variables behind it, as random variables by name."""
    model = pm.Model(model=None)
    own = _add_priors(problem, model, True, _Numbers(problem, model, True).constant)
    users = {variable.name: variable for variable in problem.user_ancestry}
    return users | {name: own.get(symbol, symbol) for name, symbol in problem.unknowns.items()}


def build_model(
    problem: Problem, model: pm.Model | None = None, variables: Variables | None = None
) -> pm.Model:
    """The model that the user gets: this one with the GP added, or else a new one.

    The numbers in its priors are constants, as PyMC would take a shared variable there for data that have changed.
    """
    fold_users_gradients()
    model = _model_of_user_variables(problem) if model is None else model
    variables, numbers = variables or Variables(), _Numbers(problem, model, True)
    name = _names_in(model, problem)["y"]
    inputs = {symbol: numbers.shared(symbol.name, symbol.type.shape) for symbol in problem.fixed}
    inputs |= variables.in_place_of_arrays(problem)
    inputs |= _add_priors(problem, model, True, numbers.constant)
    _add_likelihood(name, problem, model, inputs, variables)
    anchors.add_to_model(problem.registry.anchors, name, model)
    return model


def standalone_model(problem: Problem, own_priors: bool = True) -> tuple[pm.Model, dict[Variable, str]]:
    """The model that our own samplers compile, and the name in `model_inputs` of each of its shared variables.

    With `own_priors` false the defaults stand in for the user's, which frees an optimiser of their limits.
    """
    model = _model_of_user_variables(problem)
    numbers, name = _Numbers(problem, model, own_priors), _names_in(model, problem)["y"]
    inputs = {symbol: numbers.shared(symbol.name, symbol.type.shape) for symbol in problem.fixed}
    inputs |= _add_priors(problem, model, own_priors, numbers.shared)
    _add_likelihood(name, problem, model, inputs, Variables())
    return model, numbers.names

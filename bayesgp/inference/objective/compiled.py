"""The PyMC model of a problem, compiled once for each structure.

One function serves type-II ML, MAP and sampling, with or without the gradient, and any data with the same
columns. `pm.find_MAP` would compile again for each of those.
"""

import math
import threading
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from cachetools import LRUCache
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph import Variable, clone_replace, graph_replace, rewrite_graph, vectorize_graph
from pytensor.graph.rewriting.basic import in2out

from bayesgp._compiler.backend import compile_threadsafe, plain
from bayesgp._compiler.fold import fold
from bayesgp._compiler.graph import Evaluator, Values, data_only_outputs, fingerprint, sources, substitute
from bayesgp.model.problem import Problem
from bayesgp.model.pymc_model import prior_numbers, standalone_model
from bayesgp.priors import Prior
from bayesgp.priors.hyperparameters import Hyperparameter


def _packed(
    variables: Sequence[Variable], shapes: Sequence[tuple]
) -> tuple[Variable, dict[Variable, Variable]]:
    """One vector, and the piece of it that stands for each variable."""
    ends = np.cumsum([0, *map(math.prod, shapes)]).tolist()
    vector = pt.tensor(dtype="float64", shape=(ends[-1],))
    return vector, {
        variable: variable.type.filter_variable(vector[a:b].reshape(shape) if shape else vector[a])
        for variable, shape, a, b in zip(variables, shapes, ends, ends[1:], strict=False)
    }


def _log_density(model: pm.Model, prior_weight: Variable, jacobian_weight: Variable) -> Variable:
    rvs = model.free_RVs
    *priors, likelihood = model.logp([*rvs, *model.observed_RVs], jacobian=False, sum=False)
    total = likelihood + prior_weight * sum(map(pt.sum, priors)) + jacobian_weight * model.logp(rvs)
    # The rewrites work in place, and constant parts of the graph are the problem's own.
    checks = in2out(local_check_parameter_to_ninf_switch)
    return rewrite_pregrad(rewrite_graph(clone_replace(total), include=(), custom_rewrite=checks))


class CompiledModel:
    """The graphs of one model structure. It keeps no data.

    `function(point, cotangent, *arguments)` gives the log density, and its gradient times the cotangent.
    """

    def __init__(self, problem: Problem, own_priors: bool) -> None:
        if pytensor.config.floatX != "float64":
            raise ValueError("A GP needs double precision. Take floatX=float32 out of PyTensor's settings.")
        model, shared = standalone_model(problem, own_priors)
        rvs = model.free_RVs
        for rv in rvs:
            if rv.dtype != "float64":
                raise ValueError(f"{rv.name} is not continuous. Use gp.build, pm.sample and gp.condition.")
        self.names = [rv.name for rv in rvs]
        self.symbols = {name: variable.type(name) for variable, name in shared.items()}
        defaults = [problem.label(h.name) for h in problem.learned if h.setting is None or not own_priors]
        self.own_names = [name for name in self.names if name not in defaults]

        def without_data(outputs: list[Variable], more: Mapping[Variable, Variable]) -> list[Variable]:
            inputs = {variable: self.symbols[name] for variable, name in shared.items()}
            return graph_replace(outputs, inputs | dict(more), strict=False)

        def forward(rv: Variable) -> Variable:
            transform = model.rvs_to_transforms[rv]
            return transform.forward(rv, *rv.owner.inputs) if transform else rv

        forwards, values = [forward(rv) for rv in rvs], [model.rvs_to_values[rv] for rv in rvs]
        shapes = [np.shape(value) for value in Evaluator(forwards)({})]
        self.point, pieces = _packed(values, shapes)
        ends = np.cumsum([0, *map(math.prod, shapes)])
        self.coordinates = dict(zip(self.names, map(range, ends, ends[1:]), strict=True))
        self.size = self.point.type.shape[0]
        self._constrained = without_data(model.replace_rvs_by_values(rvs), pieces)
        self._given = {rv: rv.type() for rv in rvs}
        self._unconstrained = without_data([substitute(v, self._given) for v in forwards], {})

        cotangent, *weights = (pt.dscalar() for _ in range(3))
        total = _log_density(model, *weights)
        gradients = pytensor.grad(None, values, known_grads={total: cotangent}, disconnected_inputs="ignore")
        outputs = without_data([total, pt.concatenate([g.ravel() for g in gradients])], pieces)
        self._compile(outputs, cotangent, weights)

    def _compile(self, outputs: list[Variable], cotangent: Variable, weights: list[Variable]) -> None:
        """Each argument costs time in every call, so those of a fixed size share one vector.

        What follows from the rows alone is prepared beforehand.
        """
        read = sources(outputs)
        used = [symbol for symbol in self.symbols.values() if symbol in read]
        self._short = [s for s in used if None not in s.type.shape and s.dtype == "float64"]
        long = {s for s in used if s not in self._short}
        numbers, pieces = _packed([*weights, *self._short], [v.type.shape for v in (*weights, *self._short)])
        # The user's own shared variables, such as pm.Data, have the values of each fit.
        self._user_data = {v: v.type() for v in read if hasattr(v, "get_value")}
        outputs = graph_replace(outputs, pieces | self._user_data, strict=False)
        if self.own_names:  # Some distributions' gradients are finite only once they are stabilised.
            # As `rewrite_pregrad`, less the distributor, which takes minutes on hundreds of priors.
            left_out = ("local_view_op", "local_greedy_distributor")
            outputs = rewrite_graph(clone_replace(outputs), ("canonicalize", "stabilize"), exclude=left_out)
        self._prepared = Evaluator(data_only_outputs(outputs, long))
        prepared = {v: v.type() for v in self._prepared.outputs}
        outputs = graph_replace(outputs, prepared, strict=False)
        inputs = [self.point, cotangent, numbers, *prepared.values(), *self._user_data.values()]
        self.function = compile_threadsafe(inputs, fold(outputs))

    def arguments(
        self, weights: Sequence[float], numbers: Mapping[str, np.ndarray], user_data: Values
    ) -> tuple[np.ndarray, ...]:
        """From the weights of the log prior without and with the transforms' Jacobian, and `model_inputs`."""
        short = np.concatenate([weights, *(numbers[symbol.name] for symbol in self._short)], axis=None)
        prepared = self._prepared({symbol: numbers[name] for name, symbol in self.symbols.items()})
        return short, *map(plain, prepared), *(plain(user_data[v]) for v in self._user_data)

    @cached_property
    def constrain(self) -> tuple[Variable, Evaluator]:
        points = pt.tensor(dtype="float64", shape=(None, self.size))
        return points, Evaluator(vectorize_graph(self._constrained, {self.point: points}))

    @cached_property
    def unconstrain(self) -> tuple[list[Variable], Evaluator]:
        batches = {v: pt.tensor(dtype="float64", shape=(None, *v.type.shape)) for v in self._given.values()}
        return list(batches.values()), Evaluator(vectorize_graph(self._unconstrained, batches))


_cache: LRUCache = LRUCache(maxsize=64)
_lock = threading.Lock()


def _structure(problem: Problem, own_priors: bool) -> Hashable:
    def prior_key(h: Hyperparameter) -> Hashable:
        if not (own_priors and isinstance(h.setting, Prior)):
            return None
        numbers, form = prior_numbers(h, own_priors), {}
        for key, value in h.setting.params.items():
            if key in numbers:
                form[key] = numbers[key].shape
            else:
                form[key] = value if isinstance(value, Variable) else (value.shape, value.tobytes())
        return h.setting.name, h.setting.reaches_below_zero, *form.items()

    likelihood = problem.log_likelihood
    labels = {symbol: symbol.name for symbol in (*problem.fixed, *(h.symbol for h in problem.learned))}
    learned = tuple((problem.label(h.name), h.shape, prior_key(h)) for h in problem.learned)
    return fingerprint([likelihood], labels), learned


def compiled_model(problem: Problem, own_priors: bool) -> CompiledModel:
    key = _structure(problem, own_priors)
    with _lock:
        if key not in _cache:
            _cache[key] = CompiledModel(problem, own_priors)
        return _cache[key]

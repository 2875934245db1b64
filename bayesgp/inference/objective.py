"""The log density of the PyMC model as a fast function of one unconstrained vector.

One compiled function serves type-II ML, MAP and sampling, with or without the gradient, and any
data of the same shape of columns. `pm.find_MAP` would compile again for each of those.
"""

import threading
from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from typing import Literal

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from cachetools import LRUCache
from pytensor.compile.mode import Mode
from pytensor.graph import Variable, clone_replace, graph_replace, vectorize_graph

from bayesgp.model import model_inputs, standalone_model
from bayesgp.ops.backend import compile_threadsafe
from bayesgp.ops.graph import Evaluator, fingerprint, sources, substitute
from bayesgp.parallel import thread_map, usable_cores
from bayesgp.priors import Prior
from bayesgp.problem import Problem
from bayesgp.results.outcome import Points

type Kind = Literal["likelihood", "map", "posterior"]

# The weights of the log prior without and with the Jacobian of the transforms.
_WEIGHTS = {"likelihood": (0.0, 0.0), "map": (1.0, 0.0), "posterior": (0.0, 1.0)}


class _Compiled:
    """The graphs of one model structure. It keeps no data."""

    def __init__(self, problem: Problem, own_priors: bool) -> None:
        model, shared = standalone_model(problem, own_priors)
        rvs = model.free_RVs
        for rv in rvs:
            if rv.dtype != "float64":
                raise ValueError(f"{rv.name} is not continuous. Use gp.build, pm.sample and gp.condition.")
        self.names = [rv.name for rv in rvs]
        self.symbols = {name: variable.type(name) for variable, name in shared.items()}
        self._given = [rv.type() for rv in rvs]
        value_vars = [model.rvs_to_values[rv] for rv in rvs]

        def without_data(outputs: list[Variable], more: Mapping[Variable, Variable]) -> list[Variable]:
            inputs = {variable: self.symbols[name] for variable, name in shared.items()}
            return graph_replace(outputs, inputs | dict(more), strict=False)

        def forward(rv: Variable) -> Variable:
            transform = model.rvs_to_transforms[rv]
            return transform.forward(rv, *rv.owner.inputs) if transform else rv

        forwards = [forward(rv) for rv in rvs]
        shapes = [np.shape(value) for value in Evaluator(forwards)({})]
        ends = np.cumsum([0, *(int(np.prod(shape)) for shape in shapes)])
        self.size = int(ends[-1])
        self.point = pt.tensor("point", dtype="float64", shape=(self.size,))
        pieces = {
            var: var.type.filter_variable(
                self.point[int(a) : int(b)].reshape(shape) if shape else self.point[int(a)]
            )
            for var, shape, a, b in zip(value_vars, shapes, ends, ends[1:], strict=False)
        }
        self._constrained = without_data(model.replace_rvs_by_values(rvs), pieces)
        given = dict(zip(rvs, self._given, strict=True))
        self._unconstrained = without_data([substitute(v, given) for v in forwards], {})
        self.own = {rv.name: rv for rv in rvs if not any(v in shared for v in sources(rv.owner.inputs))}

        prior_weight, jacobian_weight, cotangent = (pt.dscalar() for _ in range(3))
        *priors, likelihood = model.logp([*rvs, *model.observed_RVs], jacobian=False, sum=False)
        total = likelihood + prior_weight * sum(map(pt.sum, priors)) + jacobian_weight * model.logp(rvs)
        # The rewrite works in place, and constant parts of the graph are the problem's own.
        total = pm.pytensorf.rewrite_pregrad(clone_replace(total))
        gradients = pytensor.grad(
            None, value_vars, known_grads={total: cotangent}, disconnected_inputs="ignore"
        )
        outputs = without_data([total, pt.concatenate([g.ravel() for g in gradients])], pieces)
        # The user's own shared variables, such as pm.Data, are read afresh for each fit.
        self.user_data = {v: v.type() for v in sources(outputs) if hasattr(v, "get_value")}
        outputs = graph_replace(outputs, self.user_data, strict=False)
        self.used = [name for name, symbol in self.symbols.items() if symbol in set(sources(outputs))]
        inputs = [
            self.point,
            cotangent,
            prior_weight,
            jacobian_weight,
            *(self.symbols[name] for name in self.used),
        ]
        self.function = compile_threadsafe([*inputs, *self.user_data.values()], outputs)

    @cached_property
    def constrain(self) -> tuple[Variable, Evaluator]:
        points = pt.tensor(dtype="float64", shape=(None, self.size))
        return points, Evaluator(vectorize_graph(self._constrained, {self.point: points}))

    @cached_property
    def unconstrain(self) -> tuple[list[Variable], Evaluator]:
        batches = [pt.tensor(dtype="float64", shape=(None, *v.type.shape)) for v in self._given]
        return batches, Evaluator(
            vectorize_graph(self._unconstrained, dict(zip(self._given, batches, strict=True)))
        )


_cache: LRUCache = LRUCache(maxsize=64)
_lock = threading.Lock()


def _structure(problem: Problem, own_priors: bool) -> Hashable:
    def prior_key(prior: object) -> Hashable:
        if not (own_priors and isinstance(prior, Prior)):
            return None
        params = prior.params.items()
        return prior.name, *((k, v if isinstance(v, Variable) else (v.shape, v.tobytes())) for k, v in params)

    likelihood = problem.log_likelihood
    labels = {symbol: symbol.name for symbol in (*problem.fixed, *(h.symbol for h in problem.learned))}
    learned = tuple((problem.label(h.name), h.shape, prior_key(h.setting)) for h in problem.learned)
    return fingerprint([likelihood], labels), learned


class Objective:
    """The log likelihood, the MAP objective or the log posterior of a problem. Threads may share it."""

    def __init__(self, problem: Problem, kind: Kind, cores: int | None = None) -> None:
        self.problem, self.kind = problem, kind
        self.seconds, memory = problem.solver.cost(problem.task)
        self.cores = usable_cores(cores, memory)
        self.own_priors = kind != "likelihood"
        key = _structure(problem, self.own_priors)
        with _lock:
            if key not in _cache:
                _cache[key] = _Compiled(problem, self.own_priors)
            self._compiled: _Compiled = _cache[key]
        self.size, self.names = self._compiled.size, self._compiled.names
        numbers = model_inputs(problem)
        self._inputs = {symbol: np.asarray(numbers[name]) for name, symbol in self._compiled.symbols.items()}
        arguments = [*_WEIGHTS[kind], *(numbers[name] for name in self._compiled.used)]
        arguments += [variable.get_value() for variable in self._compiled.user_data]
        # One memory layout for every call, or numba would compile again.
        self._arguments = tuple(np.require(value, requirements=["C", "W"]) for value in arguments)
        self._on, self._off = np.array(1.0), np.array(0.0)

    def value_and_gradient(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """The value is -inf wherever either is not finite."""
        value, gradient = self._compiled.function(np.array(point), self._on, *self._arguments)
        value = float(value)
        return (value, gradient) if abs(value + gradient.sum()) < np.inf else (-np.inf, np.zeros(self.size))

    def value(self, point: np.ndarray) -> float:
        value = float(self._compiled.function(np.array(point), self._off, *self._arguments)[0])
        return value if abs(value) < np.inf else -np.inf

    def map[T](self, function: Callable[[np.ndarray], T], points: np.ndarray) -> list[T]:
        """On all cores, unless each call is too short to be worth a thread."""
        return thread_map(function, list(points), self.cores if self.seconds > 3e-5 else 1)

    def values(self, points: np.ndarray) -> np.ndarray:
        return np.array(self.map(self.value, points))

    def constrain(self, points: np.ndarray) -> Points:
        """Rows of unconstrained points, under the user's names and in the user's units."""
        batch, evaluator = self._compiled.constrain
        return dict(zip(self.names, evaluator(self._inputs | {batch: points}), strict=True))

    def named(self, point: np.ndarray) -> dict[str, np.ndarray]:
        """`constrain` for one point."""
        return {name: values[0] for name, values in self.constrain(point[None]).items()}

    def unconstrain(self, points: Points) -> np.ndarray:
        """The inverse of `constrain`. Values outside a prior's support give NaN."""
        batches, evaluator = self._compiled.unconstrain
        parts = evaluator(
            self._inputs | {b: points[name] for b, name in zip(batches, self.names, strict=True)}
        )
        return np.hstack([part.reshape(len(part), -1) for part in parts])

    def draw_own_priors(self, count: int, rng: np.random.Generator) -> Points:
        """Draws of the variables that the user gave a proper prior."""
        own = {name: rv for name, rv in self._compiled.own.items() if "flat" not in str(rv.owner.op).lower()}
        if not own:
            return {}
        draws = pm.draw(list(own.values()), draws=max(count, 2), random_seed=rng, mode=Mode("py", None))
        return {name: values[:count] for name, values in zip(own, draws, strict=True)}

"""The log density of a problem as a fast function of one unconstrained vector."""

import copy
import math
from collections.abc import Callable, Mapping
from typing import Literal, Self

import numpy as np

from bayesgp._utils.parallel import thread_map, usable_cores
from bayesgp.inference.objective.compiled import compiled_model
from bayesgp.model.problem import Problem
from bayesgp.model.pymc_model import model_inputs
from bayesgp.results.outcome import Points
from bayesgp.results.prior import draw_hyperparameters

type Kind = Literal["likelihood", "map", "posterior"]

# The weights of the log prior without and with the Jacobian of the transforms.
_WEIGHTS = {"likelihood": (0.0, 0.0), "map": (1.0, 0.0), "posterior": (0.0, 1.0)}


class Objective:
    """The log likelihood, the MAP objective or the log posterior of a problem. Threads may share it."""

    def __init__(self, problem: Problem, kind: Kind, cores: int | None = None) -> None:
        self.problem, self.kind = problem, kind
        self.seconds, memory = problem.cost
        self.cores = usable_cores(cores, memory)
        self._compiled = compiled_model(problem, own_priors=kind != "likelihood")
        self.size, self.names = self._compiled.size, self._compiled.names
        self.coordinates = self._compiled.coordinates  # Where each variable is in a point.
        self._numbers = numbers = model_inputs(problem, own_priors=kind != "likelihood")
        self._inputs = {symbol: np.asarray(numbers[name]) for name, symbol in self._compiled.symbols.items()}
        self._inputs |= problem.shared_values
        self._arguments = self._compiled.arguments(_WEIGHTS[kind], numbers, problem.shared_values)
        self._value_arguments = self._arguments
        self._weighted_as = kind  # The kind whose weights it has, which `altered` may change.
        # The cotangents. With zero, the compiled function skips the work of the gradient.
        self._with_gradient, self._without_gradient = np.array(1.0), np.array(0.0)

    def altered(self, kind: Kind, numbers: Mapping[str, np.ndarray], cost: float) -> Self:
        """A copy with the weights of another kind, and with some of the `model_inputs` replaced.

        Its evaluations take the fraction `cost` of the time.
        """
        other = copy.copy(self)
        other._arguments = other._value_arguments = self._arguments_with(kind, numbers)
        other._numbers, other._weighted_as = self._numbers | dict(numbers), kind
        other.seconds = cost * self.seconds
        return other

    def _arguments_with(self, kind: Kind, numbers: Mapping[str, np.ndarray]) -> tuple:
        all_numbers = self._numbers | dict(numbers)
        return self._compiled.arguments(_WEIGHTS[kind], all_numbers, self.problem.shared_values)

    def around(self, point: np.ndarray) -> Self:
        """A copy for a sampler. Any iteration inside it starts from its solution at this point.

        The start never moves, so the density still depends on the hyperparameters alone.
        """
        if self.problem.likelihood.exact:
            return self
        shortcuts = self.problem.likelihood.shortcuts(self.problem.condition(self.named(point)))
        other = copy.copy(self)
        other._arguments = self._arguments_with(self.kind, shortcuts.for_gradients)
        other._value_arguments = self._arguments_with(self.kind, shortcuts.for_values)
        return other

    def following(self, nats: float) -> Self:
        """A copy for one run of an optimiser, and so for one thread. Its values are good to so many nats."""
        numbers = self.problem.likelihood.following(len(self._numbers[self.problem.y.name]), nats)
        return self.altered(self._weighted_as, numbers, cost=1.0) if numbers else self

    @property
    def locations(self) -> np.ndarray:
        """Whether each coordinate is of a hyperparameter that may take either sign, such as a mean."""
        result = np.zeros(self.size, bool)
        for h in self.problem.learned:
            result[self.coordinates[self.problem.label(h.name)]] = not h.default.positive
        return result

    def value_and_gradient(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """The value is -inf wherever either is not finite."""
        value, gradient = self._compiled.function(np.array(point), self._with_gradient, *self._arguments)
        value = float(value)
        return (value, gradient) if math.isfinite(value + gradient.sum()) else (-np.inf, np.zeros(self.size))

    def value(self, point: np.ndarray) -> float:
        value, _ = self._compiled.function(np.array(point), self._without_gradient, *self._value_arguments)
        return float(value) if math.isfinite(value) else -np.inf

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
        given = {batch: points[name] for batch, name in zip(batches, self.names, strict=True)}
        parts = evaluator(self._inputs | given)
        return np.hstack([part.reshape(len(part), -1) for part in parts])

    def draw_own_priors(self, count: int, rng: np.random.Generator) -> Points:
        """Draws of the variables that the user gave a proper prior."""
        if not (names := self._compiled.own_names):
            return {}
        return draw_hyperparameters(self.problem, count, rng, names)

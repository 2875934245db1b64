"""A log likelihood that is a sum over rows, split between the cores."""

import threading
from collections.abc import Callable

import numpy as np

from bayesgp._utils.parallel import thread_map, usable_cores
from bayesgp.inference.objective.objective import Kind, Objective
from bayesgp.model.problem import Problem

_SHORTEST_PART = 0.005  # Seconds: enough to be worth a thread.
_MOST_PARTS = 16  # Each repeats a little work on all the rows.


class SplitObjective(Objective):
    """An objective whose every evaluation uses all the cores that other threads leave free.

    The parts depend on the machine but not on `cores`, and are added in order, so results do not either.
    """

    def __init__(self, problem: Problem, kind: Kind, cores: int | None = None) -> None:
        super().__init__(problem, kind, cores)
        self._whole, self._free = Objective(problem, kind, cores), threading.Semaphore(self.cores)
        self._name = problem.plan.summands.name  # type: ignore[union-attr]
        self.terms = self._numbers[self._name]
        count = np.clip(self.seconds // _SHORTEST_PART, 1, min(usable_cores(), _MOST_PARTS))
        first, *others = np.array_split(self.terms, min(int(count), len(self.terms)))
        self._parts = [self.over(first, kind), *(self.over(terms, "likelihood") for terms in others)]

    def over(self, terms: np.ndarray, kind: Kind) -> Objective:
        """A plain objective over some of the terms."""
        return self._whole.altered(kind, {self._name: terms}, len(terms) / len(self.terms))

    def _each[T](self, evaluate: Callable[[Objective], T]) -> list[T]:
        def in_turn(part: Objective) -> T:
            with self._free:
                return evaluate(part)

        return thread_map(in_turn, self._parts, self.cores)

    def value_and_gradient(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        values, gradients = zip(*self._each(lambda part: part.value_and_gradient(point)), strict=True)
        if (value := sum(values)) == -np.inf:
            return value, np.zeros(self.size)
        return value, np.sum(gradients, axis=0)

    def value(self, point: np.ndarray) -> float:
        return sum(self._each(lambda part: part.value(point)))


def objective_for(problem: Problem, kind: Kind, cores: int | None = None) -> Objective:
    return (Objective if problem.plan.summands is None else SplitObjective)(problem, kind, cores)

"""What it takes to build a fit's `Problem` again, as plain values that can be copied, pickled and saved."""

from dataclasses import dataclass

from bayesgp.data import Data
from bayesgp.model.problem import Anchors, Problem
from bayesgp.model.specification import Specification
from bayesgp.solvers.base import Solver


@dataclass(frozen=True, eq=False)
class Recipe:
    """`solver` is the one that was used."""

    spec: Specification
    data: Data
    solver: Solver
    anchors: Anchors

    @classmethod
    def of(cls, problem: Problem) -> "Recipe":
        return cls(problem.spec, problem.observations, problem.solver, problem.anchors)

    def problem(self) -> Problem:
        return Problem(self.spec, self.data, self.solver, self.anchors)

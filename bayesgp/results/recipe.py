"""What it takes to build a fit's `Problem` again, as plain values that can be copied, pickled and saved."""

from dataclasses import dataclass, replace

from bayesgp.data import Data
from bayesgp.priors import Default
from bayesgp.problem import Problem
from bayesgp.solvers.base import Solver
from bayesgp.specification import Specification


@dataclass(frozen=True, eq=False)
class Recipe:
    """`solver` is the one that was used, and `defaults` are the default priors as they were then."""

    spec: Specification
    data: Data
    solver: Solver
    defaults: dict[str, Default]

    @classmethod
    def of(cls, problem: Problem) -> "Recipe":
        return cls(problem.spec, problem.data, problem.solver, {h.name: h.default for h in problem.learned})

    def problem(self) -> Problem:
        problem = Problem(self.spec, self.data, self.solver)
        problem.registry.hyperparameters = [
            replace(h, default=self.defaults.get(h.name, h.default)) for h in problem.hyperparameters
        ]
        return problem

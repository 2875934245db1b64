"""A cheap stand-in for a costly objective, on a sample of the rows, on which to try many starts.

Even for maximum likelihood it has the priors, which keep it off plateaus that all the rows would leave.
"""

from typing import NamedTuple

import numpy as np

from bayesgp.inference.objective import Objective
from bayesgp.inference.shares import SharedObjective
from bayesgp.solvers import geometry
from bayesgp.solvers.dense import Dense

_SUMMED_ROWS = 8000
_DENSE_FROM, _DENSE_ROWS = 1000, 400


class Scout(NamedTuple):
    objective: Objective
    share: float  # Of the rows.


def _pairs(X: np.ndarray, count: int) -> np.ndarray:
    """Random rows, each with its nearest: without those, detail on a short scale would pass for noise."""
    points = geometry.separated(geometry.Space.of_ranges(X)(X))
    chosen = np.random.default_rng(0).choice(len(X), count // 2, replace=False)
    return np.unique(geometry.nearest(geometry.build_tree(points), points[chosen], 2))


def scout(objective: Objective) -> Scout | None:
    """None where it would save little. A posterior's dense search saves little beside its sampling."""
    problem, rows = objective.problem, objective.problem.data.rows
    if isinstance(objective, SharedObjective):
        stride = rows // _SUMMED_ROWS
        return (
            Scout(objective.over(objective.terms[::stride], "posterior"), 1 / stride) if stride >= 3 else None
        )
    by_formula = problem.mean.extends and problem.noise.extends
    if (
        not (isinstance(problem.solver, Dense) and rows >= _DENSE_FROM and by_formula)
        or objective.kind == "posterior"
    ):
        return None
    chosen = _pairs(problem.data.X, max(_DENSE_ROWS, rows // 4))
    arrays = {
        s.name: array[chosen] for s, array in problem.registry.arrays.items() if s.type.shape[:1] == (None,)
    }
    share = len(chosen) / rows
    return Scout(objective.altered("posterior", arrays, share**3), share)

"""Cheap stand-ins for a costly objective, on samples of the rows, on which to try many starts.

Even for maximum likelihood they have the priors, which keep them off plateaus that all the rows would leave.
"""

from typing import NamedTuple

import numpy as np

from bayesgp.inference.objective.objective import Objective
from bayesgp.inference.objective.split import SplitObjective
from bayesgp.solvers.dense.solver import Dense
from bayesgp.solvers.neighbors import geometry

_SUMMED_ROWS = 8000  # About so many are kept of a likelihood that is a sum over rows.
_DENSE_FROM = 1000  # Rows from which the dense solver gets subsamples, of a quarter of them.
_DENSE_FEWEST_ROWS = 400


class Subsample(NamedTuple):
    objective: Objective
    fraction: float  # Of the rows.


def _samples(X: np.ndarray, count: int) -> list[np.ndarray]:
    """Two samples of about `count` rows: pairs of neighbours from everywhere, and the rows around the middle.

    Both have rows close together, so that detail on a short scale does not pass for noise.
    """
    points = geometry.separated(geometry.Space.of_ranges(X)(X))
    tree = geometry.build_tree(points)
    chosen = np.random.default_rng(0).choice(len(X), count // 2, replace=False)
    pairs = geometry.nearest(tree, points[chosen], 2)
    region = geometry.nearest(tree, np.median(points, axis=0)[None], count)
    return [np.unique(pairs), np.unique(region)]


def subsamples(objective: Objective) -> list[Subsample]:
    """The list is empty where they would save little."""
    problem = objective.problem
    rows = problem.data.rows
    if isinstance(objective, SplitObjective):
        stride = rows // _SUMMED_ROWS
        if stride < 3:
            return []
        return [Subsample(objective.over(objective.terms[::stride], "posterior"), 1 / stride)]
    costly = isinstance(problem.solver, Dense) and rows >= _DENSE_FROM
    if not (costly and problem.mean.extends and problem.likelihood.extends):
        return []
    # The arrays whose length the graph leaves open are those with an entry for each row.
    by_row = {s.name: array for s, array in problem.registry.arrays.items() if s.type.shape[:1] == (None,)}
    result = []
    for chosen in _samples(problem.data.X, max(_DENSE_FEWEST_ROWS, rows // 4)):
        fraction = len(chosen) / rows
        arrays = {name: array[chosen] for name, array in by_row.items()}
        result.append(Subsample(objective.altered("posterior", arrays, cost=fraction**3), fraction))
    return result

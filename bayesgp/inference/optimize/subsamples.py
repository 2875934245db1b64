"""Cheap stand-ins for a costly objective, on samples of the rows, on which to try many starts.

Even for maximum likelihood they have the priors, which keep them off plateaus that all the rows would leave.
"""

from typing import NamedTuple

import numpy as np

from bayesgp.inference.objective.objective import Objective
from bayesgp.inference.objective.split import SplitObjective
from bayesgp.solvers.dense.solver import Dense
from bayesgp.solvers.neighbors import geometry

_SUMMED_ROWS = 8000
_DENSE_FROM, _DENSE_ROWS = 1000, 400


class Subsample(NamedTuple):
    objective: Objective
    fraction: float  # Of the rows.


def _samples(X: np.ndarray, count: int) -> list[np.ndarray]:
    """Rows from everywhere, and the rows of one region: there, detail on a short scale does not pass for noise."""
    points = geometry.separated(geometry.Space.of_ranges(X)(X))
    tree, chosen = (
        geometry.build_tree(points),
        np.random.default_rng(0).choice(len(X), count // 2, replace=False),
    )
    places = points[chosen], np.median(points, axis=0)[None]
    return [
        np.unique(geometry.nearest(tree, where, size)) for where, size in zip(places, (2, count), strict=True)
    ]


def subsamples(objective: Objective) -> list[Subsample]:
    """None where they would save little."""
    problem, rows = objective.problem, objective.problem.data.rows
    if isinstance(objective, SplitObjective):
        stride = rows // _SUMMED_ROWS
        return (
            [Subsample(objective.over(objective.terms[::stride], "posterior"), 1 / stride)]
            if stride >= 3
            else []
        )
    costly = isinstance(problem.solver, Dense) and rows >= _DENSE_FROM
    if not (costly and problem.mean.extends and problem.likelihood.extends):
        return []
    by_row = {s.name: array for s, array in problem.registry.arrays.items() if s.type.shape[:1] == (None,)}

    def on(chosen: np.ndarray) -> Subsample:
        fraction, arrays = len(chosen) / rows, {name: array[chosen] for name, array in by_row.items()}
        return Subsample(objective.altered("posterior", arrays, fraction**3), fraction)

    return [*map(on, _samples(problem.data.X, max(_DENSE_ROWS, rows // 4)))]

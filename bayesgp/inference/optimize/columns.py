"""The search over which columns matter.

With a length scale for each column, the likelihood is flat until one of the few columns that matter has about
the right one, so no gradient can find it. This tries each column in turn, as stepwise regression does.
"""

from dataclasses import dataclass

import numpy as np

from bayesgp._utils.progress import Reporter
from bayesgp.inference.objective.objective import Objective
from bayesgp.inference.optimize.local import Optimum, Search
from bayesgp.priors import Scales

_RUNGS = 3  # Length scales that each column tries, besides one so long that it is idle.
_IDLE = 10.0  # In spans.
_RUNS, _MOST_STEPS = 2, 5


@dataclass(frozen=True)
class _Moves:
    """Values that single coordinates may take, and the coordinates of all columns with their idle values."""

    coordinates: np.ndarray
    values: np.ndarray
    idle: dict[int, float]


def _ladder(scales: Scales) -> np.ndarray:
    """Rungs × columns: from what one column alone resolves to its span, and last the idle value."""
    shortest = np.minimum(np.maximum(3 * scales.spacing, scales.neighbor_distance / 100), scales.span)
    rungs = np.geomspace(shortest, scales.span, 2 * _RUNGS + 1)[1::2]
    return np.vstack([rungs, _IDLE * np.sqrt(scales.X.shape[1]) * scales.whole_span])


def _moves(objective: Objective, start: np.ndarray) -> _Moves:
    named, coordinates, values = objective.constrain(np.tile(start, (_RUNGS + 1, 1))), [], []
    idle: dict[int, float] = {}
    for h in objective.problem.learned:
        if h.role == "lengthscale" and h.scales is not None and h.shape == h.scales.span.shape:
            name = objective.problem.label(h.name)
            own = list(objective.coordinates[name])
            ladder = objective.unconstrain(named | {name: _ladder(h.scales)})[:, own]
            allowed = np.isfinite(ladder)  # A user's prior may rule some out.
            coordinates += list(np.broadcast_to(own, ladder.shape)[allowed])
            values += list(ladder[allowed])
            idle |= {k: value for k, value in zip(own, ladder[-1], strict=True) if np.isfinite(value)}
    return _Moves(np.array(coordinates), np.array(values), idle)


def _best_neighbors(search: Search, point: np.ndarray, moves: _Moves) -> list[np.ndarray]:
    """The best points that differ much from this one in one coordinate, each in another."""
    far = np.abs(moves.values - point[moves.coordinates]) > search.scale[moves.coordinates] / 2
    coordinates, points = moves.coordinates[far], np.tile(point, (far.sum(), 1))
    points[np.arange(len(points)), coordinates] = moves.values[far]
    heights = search.objective.values(points)
    best: dict[int, np.ndarray] = {}
    for k in np.argsort(-heights, kind="stable"):
        if heights[k] > -np.inf:
            best.setdefault(coordinates[k], points[k])
    return list(best.values())[:_RUNS]


def stepwise(search: Search, optima: list[Optimum], typical: np.ndarray) -> list[Optimum]:
    """With the optima that follow from switching on columns, from none at the `typical` point, and from the best."""
    moves = _moves(search.objective, typical)
    if not len(moves.values):
        return optima
    none = typical.copy()
    none[list(moves.idle)] = list(moves.idle.values())
    for from_best in (False, True):
        point, height = (optima[0].point, optima[0].value) if from_best else (none, -np.inf)
        for _ in range(_MOST_STEPS):
            found = search.maximize_all(_best_neighbors(search, point, moves), Reporter())
            known, optima = len(optima), search.merged(optima, found)
            top = max(found, key=lambda optimum: optimum.value, default=None)
            if top is None or len(optima) == known or top.value < height + 0.1:
                break
            point, height = top.point, top.value
    return optima

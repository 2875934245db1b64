"""The search over which columns matter.

With a length scale for each column, the likelihood is flat until one of the few columns that matter has about
the right one, so no gradient can find it. This tries each column in turn, as stepwise regression does.
"""

from dataclasses import dataclass

import numpy as np

from bayesgp._utils.progress import Reporter
from bayesgp.inference.objective.objective import Objective
from bayesgp.inference.optimize.local import MIN_GAIN, Optimum, Search
from bayesgp.priors import Scales

_GRID_SIZE = 3  # Length scales that each column tries, besides one so long that it switches the column off.
_OFF_SPANS = 10.0  # That length scale, in spans of the column.
_STARTS_PER_STEP = 2
_MOST_STEPS = 5


@dataclass(frozen=True)
class _Moves:
    """The changes to try: move k sets the coordinate `coordinates[k]` to `values[k]`.

    `off` has, for the coordinate of each length scale, the value that switches its column off.
    """

    coordinates: np.ndarray
    values: np.ndarray
    off: dict[int, float]


def _lengthscale_grid(scales: Scales) -> np.ndarray:
    """Values × columns: from what one column alone resolves to its span, and last the one that switches it off."""
    shortest = np.minimum(np.maximum(3 * scales.spacing, scales.neighbor_distance / 100), scales.span)
    midpoints = np.geomspace(shortest, scales.span, 2 * _GRID_SIZE + 1)[1::2]
    return np.vstack([midpoints, _OFF_SPANS * np.sqrt(scales.X.shape[1]) * scales.whole_span])


def _moves(objective: Objective, start: np.ndarray) -> _Moves:
    named = objective.constrain(np.tile(start, (_GRID_SIZE + 1, 1)))
    coordinates, values = [], []
    off: dict[int, float] = {}
    for h in objective.problem.learned:
        if h.role == "lengthscale" and h.scales is not None and h.shape == h.scales.span.shape:
            name = objective.problem.label(h.name)
            own = list(objective.coordinates[name])
            grid = objective.unconstrain(named | {name: _lengthscale_grid(h.scales)})[:, own]
            allowed = np.isfinite(grid)  # A user's prior may rule some out.
            coordinates += list(np.broadcast_to(own, grid.shape)[allowed])
            values += list(grid[allowed])
            off |= {k: value for k, value in zip(own, grid[-1], strict=True) if np.isfinite(value)}
    return _Moves(np.array(coordinates), np.array(values), off)


def _best_moves(search: Search, point: np.ndarray, moves: _Moves) -> list[np.ndarray]:
    """The best few points that one large move makes of this one. No two come from the same coordinate."""
    large = np.abs(moves.values - point[moves.coordinates]) > search.scale[moves.coordinates] / 2
    coordinates = moves.coordinates[large]
    points = np.tile(point, (len(coordinates), 1))
    points[np.arange(len(points)), coordinates] = moves.values[large]
    values = search.objective.values(points)
    best: dict[int, np.ndarray] = {}
    for k in np.argsort(-values, kind="stable"):
        if values[k] > -np.inf:
            best.setdefault(coordinates[k], points[k])
    return list(best.values())[:_STARTS_PER_STEP]


def _step_from(
    search: Search, optima: list[Optimum], moves: _Moves, point: np.ndarray, value: float
) -> list[Optimum]:
    """Change one column and optimise, for as long as that finds new and better optima. Returns all of them."""
    for _ in range(_MOST_STEPS):
        found = search.maximize_all(_best_moves(search, point, moves), Reporter())
        known = len(optima)
        optima = search.merged(optima, found)
        best = max(found, key=lambda optimum: optimum.value, default=None)
        if best is None or len(optima) == known or best.value < value + MIN_GAIN:
            break
        point, value = best.point, best.value
    return optima


def stepwise(search: Search, optima: list[Optimum], typical: np.ndarray) -> list[Optimum]:
    """The optima, with those of two stepwise searches added.

    The first starts at the `typical` point with every column off, and the second at the best optimum.
    """
    moves = _moves(search.objective, typical)
    if not len(moves.values):
        return optima
    all_off = typical.copy()
    all_off[list(moves.off)] = list(moves.off.values())
    optima = _step_from(search, optima, moves, all_off, -np.inf)
    return _step_from(search, optima, moves, optima[0].point, optima[0].value)

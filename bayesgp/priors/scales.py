"""The distances at which the data can say something, from their neighbours up to their range."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

_FENCE = 3.0  # A value is a stray beyond so many widths of the middle 80% of the values.
_TREE_ROWS, _QUERY_ROWS = 2000, 250  # The most rows among which, and for which, neighbours are sought.
_OFF_LATTICE = 0.15  # How far, in steps, a gap may be from a multiple. Months, for one, are not quite equal.


def bulk(column: np.ndarray) -> tuple[float, float]:
    """The smallest and the largest value that is not a stray, far from all the rest."""
    values = np.unique(column)
    skipped = math.ceil(len(values) / 10) if len(values) >= 5 else 0
    low, high = values[skipped], values[-1 - skipped]
    margin = _FENCE * (high - low)
    inside = values[(values >= low - margin) & (values <= high + margin)]
    return inside[0], inside[-1]


def without_strays(X: np.ndarray) -> np.ndarray:
    """With the strays of each column moved to the edge of its bulk."""
    return np.clip(X, *np.transpose([bulk(column) for column in X.T]))


def _lattice_step(gaps: np.ndarray) -> float:
    """The step of which nearly all gaps are multiples, or 0 if they are irregular."""
    for step in (np.median(gaps), gaps.min()):
        steps = gaps / step
        if np.mean(np.abs(steps - np.maximum(steps.round(), 1)) < _OFF_LATTICE) >= 0.9:
            return step
    return 0.0


def _nearest_distance(points: np.ndarray) -> float:
    """The median distance from a distinct point to its nearest neighbour. Large data are sampled."""
    rows, columns = points.shape
    if rows > _TREE_ROWS:
        chosen = np.random.default_rng(0).choice(rows, _TREE_ROWS, replace=False)
        # Sorted along an oblique line first, so that the sample does not depend on the order of the rows.
        order = np.argsort(points @ np.sqrt(np.arange(2, 2 + columns)))
        points = points[order[chosen]]
    points = np.unique(points, axis=0)
    if len(points) < 2:
        return 1.0
    stride = math.ceil(len(points) / _QUERY_ROWS)
    distances = KDTree(points).query(points[::stride], 2)[0][:, 1]  # The nearest is the point itself.
    sampled_fraction = min(_TREE_ROWS / rows, 1.0)  # Among all the rows, neighbours are closer.
    return float(np.median(distances) * sampled_fraction ** (1 / columns))


@dataclass(frozen=True, eq=False)
class Scales:
    """What a default prior may look at: a kernel's own columns, and y less a rough mean.

    Each scale has a value for each column, or one for all if they are `shared`. It is 1 for a constant column.
    """

    X: np.ndarray
    residual: np.ndarray
    shared: bool = False  # Whether one value serves all columns.
    beside_cycle: Sequence[bool] = (False,)  # For each column, whether another factor repeats along it.

    @cached_property
    def _gaps(self) -> dict[int, np.ndarray]:
        """Between the distinct values of each column that is not constant, by its position."""
        every = (np.diff(np.unique(column)) for column in self.X.T)
        return {position: gaps for position, gaps in enumerate(every) if len(gaps)}

    def _by_column(self, values: Sequence[float] | np.ndarray) -> np.ndarray:
        """A scale, from its values for the columns that vary. A `shared` one is their root mean square."""
        if self.shared:
            return np.sqrt(np.mean(np.square(values), keepdims=True)) if len(values) else np.ones(1)
        result = np.ones(self.X.shape[1])
        result[list(self._gaps)] = values
        return result

    @cached_property
    def spacing(self) -> np.ndarray:
        """The median gap between distinct values."""
        return self._by_column([np.median(gaps) for gaps in self._gaps.values()])

    @cached_property
    def span(self) -> np.ndarray:
        """The range, without strays."""
        return self._by_column([np.ptp(bulk(self.X[:, position])) for position in self._gaps])

    @cached_property
    def whole_span(self) -> np.ndarray:
        """The range, with any strays."""
        return self._by_column([gaps.sum() for gaps in self._gaps.values()])

    @cached_property
    def neighbor_distance(self) -> np.ndarray:
        """How far it is from a row to the nearest other one, over all columns, in the unit of each."""
        if len(self._gaps) < 2:
            return self.spacing
        # The range that a column would have if its values were as dense everywhere as they typically are.
        # Unlike the span, this does not grow with the empty space between sites. The gaps between
        # random values are exponential, so their mean is their median over log 2.
        widths = np.array([min(len(g) * np.median(g) / np.log(2), g.sum()) for g in self._gaps.values()])
        if self.shared:
            widths[:] = 1.0
        varying = self.X[:, list(self._gaps)]
        distance = _nearest_distance((varying - varying.min(axis=0)) / widths)
        return np.maximum(self._by_column(distance * widths), self.spacing)

    @cached_property
    def shortest_period(self) -> np.ndarray:
        """Two steps on a lattice, below which periods have aliases. Irregular times resolve far less."""
        shortest = [max(2 * _lattice_step(gaps), np.median(gaps) / 10) for gaps in self._gaps.values()]
        return np.minimum(self._by_column(shortest), self.span)

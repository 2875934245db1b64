"""The order of the rows, and which of them each row or new point is conditioned on."""

from functools import lru_cache

import numpy as np
from scipy.spatial import KDTree

from bayesgp.data import Data
from bayesgp.solvers.neighbors import geometry

_WEIGHT_CHANGE = 1.3  # Neighbours are chosen again when the ratio of two columns' weights changes by this.
_MOST_TREES = 5


def wider(neighbors: int) -> int:
    """The neighbours of a new point, and of the model that the error is measured against."""
    return min(4 * neighbors, neighbors + 100)


class Neighborhoods:
    """`order` has the rows from coarse to fine. New points are predicted from the first so many `sources`."""

    def __init__(self, data: Data, weights: np.ndarray, neighbors: int, sources: int) -> None:
        self.X, self.inputs, self.weights, self.neighbors = data.X, data.inputs, weights, neighbors
        self._space = geometry.Space(data.X, weights, data.inputs)
        points = self._space(data.X)
        self.order = geometry.coarse_to_fine(points)
        self.points = geometry.separated(points[self.order])
        # Each further tree holds the first quarter of the one before, which is an even, coarser spread.
        self.trees: list[KDTree] = [geometry.build_tree(self.points[:sources])]
        size = sources // 4
        while size > neighbors and len(self.trees) < _MOST_TREES:
            self.trees.append(geometry.build_tree(self.points[:size]))
            size //= 4
        self._cached_search = lru_cache(maxsize=32)(self._search)

    def rows_at(self, positions: np.ndarray) -> np.ndarray:
        """The rows at these positions in the order. An empty slot, -1, stays -1."""
        return np.append(self.order, -1).astype(np.int32)[positions]

    def earlier_sets(self, count: int, positions: np.ndarray) -> np.ndarray:
        """For these positions in the order, the rows of their neighbours and then their own."""
        return self.rows_at(geometry.earlier_neighbors(self.points, count, positions))

    def _search(self, key: bytes) -> tuple[np.ndarray, np.ndarray]:
        points = self._space(np.frombuffer(key).reshape(-1, self.X.shape[1]))
        count = min(wider(self.neighbors), self.trees[0].n)
        sets = self.order[geometry.near_and_far(self.trees, points, count)]
        rows, sets = np.unique(sets, return_inverse=True)
        return rows, sets.astype(np.int32)

    def prediction_sets(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows that new points are predicted from, and each point's set among those.

        It is cached, since every posterior draw asks about the same points.
        """
        return self._cached_search(X.tobytes())

    def weights_have_moved(self, weights: np.ndarray) -> bool:
        """Whether these weights for the columns would choose other neighbours."""
        span = np.ptp(self.X, axis=0)
        # A column along which all the data lie closer together than neighbours do counts for nothing.
        least = 0.3 * (self.neighbors / len(self.points)) ** (1 / max(len(span) - 1, 1))

        def relative_spans(weights: np.ndarray) -> np.ndarray:
            weighted = weights * span
            return np.maximum(weighted / (weighted.max() or 1.0), least)

        change = np.log(relative_spans(weights) / relative_spans(self.weights))
        return bool(np.ptp(change) >= np.log(_WEIGHT_CHANGE))

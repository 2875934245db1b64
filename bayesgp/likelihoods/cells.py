"""Distributions of y as the probabilities of cells, which need nothing but a density.

The cells are fine near the middle, and grow doubly exponentially on the link's scale. For a whole number they hold
whole numbers: one each, unless the counts are large.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from bayesgp.likelihoods.links import Link

_CELLS = 256
_OFFSETS = np.sinh(np.sinh(np.linspace(-3.1, 3.1, 2 * _CELLS + 1)))  # Edges and middles in turn, in sds.
_LARGEST_COUNT = 1e13  # Beyond it, a log density has no digits left.
_EXTREME = 1e-14  # A probability.


def _probit(probability: np.ndarray) -> np.ndarray:
    return ndtri(np.clip(probability, _EXTREME, 1 - _EXTREME))


@dataclass(frozen=True, eq=False)
class Cells:
    """Each row of the arrays is one distribution. A cell's probability is its `measure` times the density at its `y`.

    `edges` are on the link's scale, or if y is `discrete`, each cell's first whole number.
    """

    link: Link
    discrete: bool
    edges: np.ndarray
    y: np.ndarray
    measure: np.ndarray

    @classmethod
    def around(
        cls, link: Link, discrete: bool, centre: np.ndarray, sd: np.ndarray, size: np.ndarray
    ) -> "Cells":
        """`centre` and `sd` are on the link's scale, and `size` is the exposure or the trials."""
        places, size = centre[:, None] + sd[:, None] * _OFFSETS, size[:, None]
        edges, middles = places[:, ::2], places[:, 1::2]
        y = size * link.inverse(middles)
        if not discrete:
            inside = (y > max(link.lower + 1e-300, -1e100)) & (y < min(link.upper, 1e100))
            return cls(link, discrete, edges, y, inside * link.slope(middles) * np.diff(edges))
        end = size + 1 if link.upper == 1 else np.where(size > 0, _LARGEST_COUNT, 1.0)
        first, steps = max(link.lower, -_LARGEST_COUNT), np.arange(_CELLS + 1)
        # No cell is empty while there are whole numbers left, so small counts have one each far into the tail.
        edges = np.clip(
            np.round(size * link.inverse(edges)), first + steps, np.maximum(end - _CELLS, first) + steps
        )
        edges = np.minimum(edges, end)
        edges[:, :1], edges[:, -1:] = first, end
        low, high = edges[:, :-1], edges[:, 1:] - 1
        y = np.where(high - low < np.abs(low), (low + high) / 2, np.clip(np.round(y), low, high))
        return cls(link, discrete, edges, y, np.diff(edges))

    @staticmethod
    def _cumulative(masses: np.ndarray) -> np.ndarray:
        totals = np.cumsum(masses, axis=-1)
        return np.concatenate([np.zeros_like(totals[..., :1]), totals / totals[..., -1:]], axis=-1)

    def moments(self, masses: np.ndarray) -> np.ndarray:
        """The means, and the sds."""
        weights = masses / masses.sum(axis=1, keepdims=True)
        mean = np.vecdot(weights, self.y)
        return np.array([mean, np.sqrt(np.vecdot(weights, (self.y - mean[:, None]) ** 2))])

    def quantiles(self, masses: np.ndarray, levels: np.ndarray, which: np.ndarray | int = 0) -> np.ndarray:
        """`levels` has a column for each distribution. `masses` may be a stack, from which `which` picks for each."""
        cumulative, rows = self._cumulative(masses).reshape(-1, _CELLS + 1), len(self.edges)
        if not self.discrete:  # On the probit scale, a CDF is nearly straight.
            cumulative, levels = _probit(cumulative), _probit(levels)
        # Each distribution is shifted to a range of its own, so that one search serves them all.
        shifted = cumulative + 20.0 * np.arange(len(cumulative))[:, None]
        edges = np.resize(self.edges, shifted.size)
        found = np.interp(levels + 20.0 * (which * rows + np.arange(rows)), shifted.ravel(), edges)
        return np.maximum(np.ceil(found) - 1, self.edges[:, 0]) if self.discrete else self.link.inverse(found)

    def cdf(self, masses: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The chances of a value below y, and of one up to y."""
        rows = zip(np.broadcast_to(y, len(masses)), self.edges, self._cumulative(masses), strict=True)
        if self.discrete:
            return np.transpose(
                [np.interp([np.ceil(v), np.floor(v) + 1], edges, total) for v, edges, total in rows]
            )
        chances = ndtr([np.interp(self.link(v), edges, _probit(total)) for v, edges, total in rows])
        return np.array([chances, chances])

"""Which points are near each other, as a kernel sees it, and an order that spreads them evenly."""

import math

import numpy as np
from scipy.spatial import KDTree

from bayesgp._compiler import loops
from bayesgp._compiler.graph import Values
from bayesgp._utils.parallel import usable_cores
from bayesgp.data import Schema
from bayesgp.kernels.metrics import EARTH_RADIUS, on_sphere
from bayesgp.priors.hyperparameters import Registry
from bayesgp.solvers.base import System

_BITS = 32  # Positions are rounded to this many, so that round-off does not decide between equal distances.
_PROBES = 32  # Points from which a variogram is measured.
_STEPS = 2.0 ** np.arange(-30, 0.25, 0.5)  # Its lags, as fractions of a column's span.
_LEVEL = 0.01  # Columns are compared where their variograms reach this fraction of the largest value.
_QUERY_ENTRIES = 2_000_000  # Points × neighbours in one query of a tree.


def typical_values(registry: Registry) -> Values:
    """Fixed hyperparameters as they are, and the others in the middle of their priors."""
    return {h.symbol: h.typical for h in registry.hyperparameters} | registry.arrays


def paired(system: System, values: Values, X: np.ndarray, X2: np.ndarray) -> np.ndarray:
    """The kernel between each point and its partner, as different rows: without any `White` part."""
    result = np.empty(len(X))
    loops.pairs(system.covariance.program)(result, *system.covariance.arrays(values, X, X2), np.zeros(len(X)))
    return result


def _variogram(system: System, values: Values, start: np.ndarray, moved: np.ndarray) -> np.ndarray:
    """For each step, the variance of f(moved) - f(start), averaged over the probes and made never to fall."""
    variances = paired(system, values, start, start) + paired(system, values, moved, moved)
    increments = np.nan_to_num(variances - 2 * paired(system, values, start, moved), posinf=0.0, neginf=0.0)
    return np.maximum.accumulate(np.maximum(increments.reshape(-1, _PROBES).mean(axis=1), 0.0))


def _inverse_step(variogram: np.ndarray, level: float) -> float:
    """One over the step at which a variogram reaches this level."""
    end = int(np.argmax(variogram >= level))
    if end == 0:  # No step crosses the level, so take the variogram as quadratic through its last value.
        return np.sqrt(variogram[-1] / level)
    logs = np.log(np.maximum(variogram[end - 1 : end + 1] / level, 1e-16))
    return np.exp(-np.interp(0.0, logs, np.log(_STEPS[end - 1 : end + 1])))


def column_weights(system: System, values: Values) -> np.ndarray:
    """Factors for the columns under which equal steps change the function equally.

    They come from its variogram along each column, so any kernel has them. For a stationary kernel
    they are proportional to the inverse length scales, and for a column that it ignores, zero.
    """
    X = system.data.X
    span = np.ptp(X, axis=0)
    if len(span) == 1:
        return np.ones(1)
    probes = np.quantile(X, (np.arange(_PROBES) + 0.5) / _PROBES, axis=0, method="lower")
    start = np.tile(probes, (len(_STEPS), 1))
    variograms = []
    for k, column in enumerate(system.data.inputs.columns):
        moved = start.copy()
        if column.kind == "category":  # Any step leads to the next category.
            moved[:, k] = (moved[:, k] + 1) % len(column.categories)
            span[k] = 1.0
        else:
            moved[:, k] += np.repeat(_STEPS, _PROBES) * span[k]
        variograms.append(_variogram(system, values, start, moved))
    level = _LEVEL * np.max(variograms)
    weights = np.ones(len(span))
    if level > 0:
        weights[:] = [_inverse_step(variogram, level) for variogram in variograms]
    return np.divide(weights, span, out=np.zeros(len(span)), where=span > 0)


class Space:
    """Weighted columns, in which given points fill the unit cube along their longest side.

    A longitude and a latitude among the `inputs` become three columns in space, so neighbours reach across the date line.
    """

    def __init__(self, X: np.ndarray, weights: np.ndarray, inputs: Schema | None = None) -> None:
        roles = [column.role for column in inputs.columns] if inputs else []
        self._globe = [roles.index(role) for role in ("longitude", "latitude") if role in roles]
        if self._globe:
            per_km = weights[self._globe].max() * 180 / (np.pi * EARTH_RADIUS)
            X, weights = self._embedded(X), np.append(np.delete(weights, self._globe), [per_km] * 3)
        self._used = np.flatnonzero(weights) if weights.any() else np.arange(1)
        self._origin = X.min(axis=0)[self._used]
        self._factors = weights[self._used] / ((np.ptp(X, axis=0) * weights).max() or 1.0)

    @classmethod
    def of_ranges(cls, X: np.ndarray) -> "Space":
        """In which every column has the same range."""
        span = np.ptp(X, axis=0)
        return cls(X, 1 / np.where(span > 0, span, np.inf))

    def _embedded(self, X: np.ndarray) -> np.ndarray:
        return (
            np.hstack([np.delete(X, self._globe, axis=1), on_sphere(X[:, self._globe])]) if self._globe else X
        )

    def __call__(self, X: np.ndarray) -> np.ndarray:
        points = np.clip((self._embedded(X)[:, self._used] - self._origin) * self._factors, -1e100, 1e100)
        return np.round(points * 2.0**_BITS) / 2.0**_BITS


def coarse_to_fine(points: np.ndarray) -> np.ndarray:
    """An order of points in the unit cube in which the first few, however many, cover the whole region evenly.

    Each round halves the spacing of a lattice, and adds the nearest point to each node that has none yet.
    That is close to the max-min distance order. It does not depend on the order of the rows.
    """
    rng = np.random.default_rng(0)
    # Sorting removes the order of the rows, and the shuffles around it break ties at random.
    shuffled = rng.permutation(len(points))
    shuffled = shuffled[np.lexsort(points[shuffled].T)][rng.permutation(len(points))]
    points = points[shuffled]
    hash_factors = rng.integers(
        2**63, size=points.shape[1]
    )  # A product with these hashes a node to one number.
    _, waiting = np.unique((points * 2.0**_BITS).astype(np.int64) @ hash_factors, return_index=True)
    repeats = np.setdiff1d(np.arange(len(points)), waiting, assume_unique=True)
    taken = np.zeros(0, int)
    for level in range(_BITS + 1):
        if not len(waiting):
            break
        scaled = points[waiting] * 2.0**level
        nodes = np.round(scaled).astype(np.int64)
        keys = nodes @ hash_factors
        taken_keys = np.round(points[taken] * 2.0**level).astype(np.int64) @ hash_factors
        free = np.flatnonzero(~np.isin(keys, taken_keys))
        # Of the points around each free node, keep the nearest.
        free = free[np.argsort(((scaled - nodes)[free] ** 2).sum(axis=1), kind="stable")]
        new = free[np.unique(keys[free], return_index=True)[1]]
        # Nodes that are new along the most axes are the farthest from the old ones.
        new = new[np.lexsort((waiting[new], -(nodes[new] & 1).sum(axis=1)))]
        taken = np.concatenate([taken, waiting[new]])
        waiting = np.delete(waiting, new)
    return shuffled[np.concatenate([taken, waiting, repeats])]


def separated(points: np.ndarray) -> np.ndarray:
    """Moved by less than their rounding, since a k-d tree cannot split a heap of equal points."""
    return points + np.random.default_rng(0).random(points.shape) / 2.0 ** (_BITS + 2)


def nearest(tree: KDTree, points: np.ndarray, count: int) -> np.ndarray:
    """Positions in the tree, nearest first: points × count, or fewer if the tree is smaller."""
    workers = usable_cores() if len(points) > 1000 else 1
    return tree.query(points, min(count, tree.n), workers=workers)[1].reshape(len(points), -1)


def build_tree(points: np.ndarray) -> KDTree:
    return KDTree(points, balanced_tree=False)


def earlier_neighbors(points: np.ndarray, count: int, wanted: np.ndarray | None = None) -> np.ndarray:
    """For each point, or each of the `wanted` ones, its nearest among those before it and then itself.

    The nearest comes first, and -1 fills up where there are too few.
    """
    if wanted is None:
        wanted = np.arange(len(points))
    result = np.full((len(wanted), count + 1), -1, np.int32)
    result[:, -1] = wanted
    low = 0
    while low < len(points):
        # Most of this tree comes before any point that asks it, so a few spare neighbours mostly suffice.
        high = min(len(points), max(2 * count + 1, int(1.4 * low)))
        tree = build_tree(points[:high])
        asked = count + count // 2 + 2
        waiting = np.flatnonzero((wanted >= low) & (wanted < high))
        while len(waiting):
            short = []  # Of the points that got too few, and ask again for twice as many.
            for part in np.array_split(waiting, math.ceil(len(waiting) * asked / _QUERY_ENTRIES)):
                found = nearest(tree, points[wanted[part]], asked)
                earlier = found < wanted[part, None]
                places = np.cumsum(earlier, axis=1)
                rows, columns = np.nonzero(earlier & (places <= count))
                result[part[rows], places[rows, columns] - 1] = found[rows, columns]
                short.append(part[places[:, -1] < np.minimum(count, wanted[part])])
            waiting = np.concatenate(short)
            asked *= 2
        low = high
    return result


def near_and_far(trees: list[KDTree], points: np.ndarray, count: int) -> np.ndarray:
    """`count` neighbours for each point, where those early in the order count as nearer than they are.

    Each further tree holds the first points of the first. The nearest points alone would lie in a heap
    on one side of a gap, and would say little of what varies slowly.
    """
    whole, *sparser = trees
    found = np.hstack([nearest(whole, points, count), *(nearest(t, points, count // 2) for t in sparser)])
    found.sort(axis=1)
    squares = sum((whole.data[found, k] - points[:, [k]]) ** 2 for k in range(whole.m))
    # Distance over the cube root of the spacing, which left the least variance on rough fields with gaps.
    scores = squares * np.maximum(found, trees[-1].n) ** (2 / (3 * whole.m))
    scores[:, 1:][found[:, 1:] == found[:, :-1]] = np.inf  # A point that several trees found counts once.
    return np.take_along_axis(found, np.argpartition(scores, count - 1, axis=1)[:, :count], axis=1)

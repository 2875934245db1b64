"""Choose inducing points among the rows."""

import numpy as np

from bayesgp._compiler import loops
from bayesgp._compiler.graph import Values
from bayesgp.solvers.base import System
from bayesgp.solvers.neighbors import geometry

JITTER = 1e-11  # Of each inducing point's own variance.
_CANDIDATES = 10_000  # Rows among which the points are chosen.


def _candidates(system: System, values: Values, most: int) -> np.ndarray:
    """Distinct rows, in an order that spreads them evenly."""
    X = system.data.X
    space = geometry.Space(X, geometry.column_weights(system, values))
    X = X[geometry.coarse_to_fine(space(X))[:most]]
    first_occurrences = np.unique(X, axis=0, return_index=True)[1]
    return X[np.sort(first_occurrences)]


def greedy_points(system: System, values: Values, count: int) -> np.ndarray:
    """Rows, each the one whose variance is the largest given those before: a pivoted Cholesky factorisation.

    On large data the candidates are an even spread of rows. Once no variance is left, that spread supplies the rest.
    """
    X = _candidates(system, values, max(_CANDIDATES, 2 * count))
    if len(X) <= count:
        return X
    left, right, theta = system.covariance.arrays(values, X, X)
    fill = loops.block(system.covariance.program)
    variance = geometry.paired(system, values, X, X)
    resolution = 100 * JITTER * variance.max()
    if not resolution > 0:
        return X[:count]
    factor = np.empty((count, len(X)))
    picked = []
    for k in range(count):
        best = int(np.argmax(np.round(variance / resolution)))  # Round-off does not decide between equals.
        if not variance[best] > resolution:
            break
        fill(factor[k : k + 1], left[:, [best]].copy(), right, theta, False)
        factor[k] = (factor[k] - factor[:k, best] @ factor[:k]) / np.sqrt(variance[best])
        variance -= factor[k] ** 2
        picked.append(best)
    filled_up = list(dict.fromkeys([*picked, *range(count)]))
    return X[filled_up[:count]]

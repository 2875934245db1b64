"""A square-root smoother: the distribution of a target at new points, given all the rows.

The data may shrink a variance to 1e-15 of the prior's, so no covariance is ever subtracted from another, or
inverted. Given the rows so far, the state is m + Uᵀz, for a triangular U and standard normal z. Gaps and rows
change U only by Givens rotations, which replace z by other standard normals.

The filter treats the z of the latest point as more entries of the state. On reaching the next point it
thereby has a link back, previous z = shift + Gᵀz + Bᵀw, where the standard normal w is independent of z and
of all the rows. Going back along the links, as in the Rauch-Tung-Striebel smoother, gives each point's z.

A `Chain` holds the links. The functions are templates, as in `templates.py`.
"""

import types
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from bayesgp._compiler.pointers import Pointer, add, assign, at, clear, copy, dot, stack
from bayesgp.solvers.state_space.dynamics import BLOCK, Dynamics
from bayesgp.solvers.state_space.templates import Templates, gather

_TINY = float(np.finfo(float).tiny)  # A square below this has lost digits to underflow.
# G shrinks along the rows. Below this it becomes zero, since subnormal numbers are slow.
_NEGLIGIBLE_GAIN = 1e-100

# Placeholders for the templates' constants, which `specialize` sets.
SIZE = OUTPUTS = SQUARE = ENTRIES = 0  # As in the Kalman filter.
WIDTH = 0  # 2 × SIZE: the state, and then the previous point's z.
LENGTH = 0  # Of the rows in a rotation: WIDTH, or SIZE in a square matrix.
ROOT = MEANS = 0  # The entries of [U | G], which is SIZE × WIDTH, and of [m | shift], OUTPUTS × WIDTH.
ROWS = COLUMNS = Q_ROWS = Q_COLUMNS = HEADS = np.zeros(0, np.int64)
TRANSITIONS: Any = None


class Chain(NamedTuple):
    """For each of several points: the target, which is offset + loadingᵀz, and the link back."""

    offsets: np.ndarray
    loadings: np.ndarray
    shifts: np.ndarray
    gains: np.ndarray  # G
    roots: np.ndarray  # B

    @classmethod
    def empty(cls, points: int, size: int, outputs: int) -> "Chain":
        shapes = [(outputs,), (size,), (outputs, size), (size, size), (size, size)]
        return cls(*(np.empty((points, *shape)) for shape in shapes))


def _rotate(first: Pointer, second: Pointer, square: float, entry: float) -> float:
    """Turn two rows by the rotation that takes (√square, entry) to (√total, 0). Returns the total.

    Passing squares along spares each rotation the wait for the square root of the one before.
    """
    total = square + entry * entry
    old = stack(LENGTH)
    cosine, sine = np.sqrt(square) / np.sqrt(total), entry / np.sqrt(total)
    copy(LENGTH, old, first)
    assign(LENGTH, first, cosine, old)
    add(LENGTH, first, sine, second)
    assign(LENGTH, second, cosine, second)
    add(LENGTH, second, -sine, old)
    return total


def _fold(triangle: Pointer, rows: Pointer) -> None:
    """Rotate SIZE rows, which lie WIDTH apart, into an upper triangle, until their first SIZE entries are zero."""
    for j in range(SIZE):
        pivot = at(triangle, j * LENGTH)
        square = pivot[j] * pivot[j]
        for r in range(SIZE):
            row = at(rows, r * WIDTH)
            if row[j] * row[j] > _TINY:
                square = _rotate(pivot, row, square, row[j])
            row[j] = 0.0


_fold_square = _fold  # With SIZE for LENGTH, once specialised.


def _noise_root(root: Pointer, entries: Pointer) -> None:
    """`root` becomes [Cholesky factor of Q | 0]. A state without process noise gets a row of zeros."""
    clear(ROOT, root)
    for e in range(len(Q_ROWS)):
        root[Q_ROWS[e] * WIDTH + Q_COLUMNS[e]] = entries[(len(ROWS) + e) * BLOCK]
    for j in range(SIZE):
        row = at(root, j * WIDTH)
        for c in range(j):
            row[c] = 0.0
        assign(SIZE, row, 1.0 / np.sqrt(row[j]) if row[j] > _TINY else 0.0, row)
        for r in range(j + 1, SIZE):
            if row[r] != 0.0:
                add(SIZE, at(root, r * WIDTH), -row[r], row)


def _transition(moved: Pointer, row: Pointer, entries: Pointer) -> None:
    """`moved` becomes the row with A applied to its first half."""
    clear(SIZE, moved)
    copy(SIZE, at(moved, SIZE), at(row, SIZE))
    for e in range(len(ROWS)):
        moved[ROWS[e]] += entries[e * BLOCK] * row[COLUMNS[e]]


def _advance(root: Pointer, means: Pointer, rest: Pointer, entries: Pointer) -> None:
    """Cross one gap. What the new state no longer says about the previous z goes into `rest`, which is B."""
    moved, row = stack(ROOT), stack(WIDTH)
    for r in range(SIZE):
        _transition(at(moved, r * WIDTH), at(root, r * WIDTH), entries)
    _noise_root(root, entries)
    _fold(root, moved)
    _fold_square(rest, at(moved, SIZE))
    for k in range(OUTPUTS):
        _transition(row, at(means, k * WIDTH), entries)
        copy(SIZE, at(means, k * WIDTH), row)


def _function(row: Pointer) -> float:
    """hᵀ times a row: the sum of its entries at the heads."""
    total = 0.0
    for h in range(len(HEADS)):
        total += row[HEADS[h]]
    return total


def _observe(root: Pointer, means: Pointer, observed: Pointer) -> None:
    """Condition on one row. All that its y depends on is rotated into one standard normal, the innovation."""
    gain = stack(WIDTH)
    variance = observed[0]
    clear(WIDTH, gain)
    for r in range(HEADS[-1], -1, -1):  # In this order, U stays triangular.
        variance = _rotate(gain, at(root, r * WIDTH), variance, _function(at(root, r * WIDTH)))
    for k in range(OUTPUTS):
        mean = at(means, k * WIDTH)
        add(WIDTH, mean, (observed[(1 + k) * BLOCK] - _function(mean)) / np.sqrt(variance), gain)


def _link(root: Pointer, means: Pointer, rest: Pointer, target: Pointer, chain: Any, point: int) -> None:
    """Record a point, and start to follow its z."""
    offsets, loadings, shifts, gains, roots = chain
    for k in range(OUTPUTS):
        offsets[point, k] = dot(SIZE, at(means, k * WIDTH), target)
        copy(SIZE, at(shifts, (point * OUTPUTS + k) * SIZE), at(means, k * WIDTH + SIZE))
        clear(SIZE, at(means, k * WIDTH + SIZE))
    for r in range(SIZE):
        loadings[point, r] = dot(SIZE, at(root, r * WIDTH), target)
        copy(SIZE, at(gains, point * SQUARE + r * SIZE), at(root, r * WIDTH + SIZE))
        clear(SIZE, at(root, r * WIDTH + SIZE))
        root[r * WIDTH + SIZE + r] = 1.0
    copy(SQUARE, at(roots, point * SQUARE), rest)
    clear(SQUARE, rest)


def forward(state: Any, given: Any, target: Any, chain: Any) -> None:
    """Filter a stretch of rows and points that ends with a point, and fill `chain` for its points.

    `state` is [U | G] above [m | shift]. It starts at zero, and is left ready for the next stretch. `given`
    is as in the Kalman filter. The target is `target`ᵀ times the state.
    """
    gaps, order, noise, residual, theta = given
    block, entries = np.zeros((2 + OUTPUTS, BLOCK)), np.empty(ENTRIES * BLOCK)
    point = 0
    root, means, rest = stack(ROOT), stack(MEANS), stack(SQUARE)
    copy(ROOT, root, at(state, 0))
    copy(MEANS, means, at(state, ROOT))
    clear(SQUARE, rest)
    for first in range(0, len(order), BLOCK):
        count = gather(first, gaps, order, noise, residual, block)
        TRANSITIONS(entries, block[0], theta)
        for j in range(count):
            _advance(root, means, rest, at(entries, j))
            if order[first + j] >= 0:
                _observe(root, means, at(block, BLOCK + j))
            else:
                _link(root, means, rest, at(target, 0), chain, point)
                point += 1
        for r in range(SIZE):
            for c in range(SIZE, WIDTH):
                if abs(root[r * WIDTH + c]) < _NEGLIGIBLE_GAIN:
                    root[r * WIDTH + c] = 0.0
    copy(ROOT, at(state, 0), root)
    copy(MEANS, at(state, ROOT), means)


def _add_product(result: Pointer, row: Pointer, matrix: Pointer) -> None:
    for r in range(SIZE):
        add(SIZE, result, row[r], at(matrix, r * SIZE))


def backward_values(chain: Any, z: Any, normals: Any, values: Any) -> None:
    """Fill `values`, points × outputs, with the target when each w is taken from `normals`.

    Zeros give the mean. `z` is that of the last point, outputs × size, and is left at the point before the first.
    """
    offsets, loadings, shifts, gains, roots = chain
    previous = stack(SIZE)
    for point in range(len(offsets) - 1, -1, -1):
        for k in range(OUTPUTS):
            own = at(z, k * SIZE)
            place = (point * OUTPUTS + k) * SIZE
            values[point, k] = offsets[point, k] + dot(SIZE, at(loadings, point * SIZE), own)
            copy(SIZE, previous, at(shifts, place))
            _add_product(previous, at(normals, place), at(roots, point * SQUARE))
            _add_product(previous, own, at(gains, point * SQUARE))
            copy(SIZE, own, previous)


def backward_variances(chain: Any, root: Any, variances: Any, covariances: Any) -> None:
    """Fill `variances` for the target, and `covariances` with its covariance with the same point's z.

    The covariance of z is `root`ᵀ `root`. It is that of the last point, and is left at the point before the first.
    """
    _, loadings, _, gains, roots = chain
    current, moved, row = stack(SQUARE), stack(ROOT), stack(SIZE)
    copy(SQUARE, current, at(root, 0))
    for point in range(len(loadings) - 1, -1, -1):
        for r in range(SIZE):
            row[r] = dot(SIZE, at(current, r * SIZE), at(loadings, point * SIZE))
        variances[point] = dot(SIZE, row, row)
        clear(SIZE, at(covariances, point * SIZE))
        _add_product(at(covariances, point * SIZE), row, current)
        for r in range(SIZE):
            clear(SIZE, at(moved, r * WIDTH))
            _add_product(at(moved, r * WIDTH), at(current, r * SIZE), at(gains, point * SQUARE))
        copy(SQUARE, current, at(roots, point * SQUARE))
        _fold_square(current, moved)
    copy(SQUARE, at(root, 0), current)


@cache
def specialize(dynamics: Dynamics, outputs: int) -> types.SimpleNamespace:
    """`forward`, `backward_values` and `backward_variances` for these dynamics."""
    templates = Templates(dynamics, outputs)
    size = dynamics.size
    templates.names |= {"WIDTH": 2 * size, "ROOT": 2 * size**2, "MEANS": 2 * size * outputs}
    templates.names |= {"LENGTH": 2 * size, "HEADS": np.array(dynamics.heads)}
    # `_fold_square` binds this short `_rotate`, before the loop below puts the full one under that name.
    templates.helper(_rotate, LENGTH=size)
    templates.helper(_fold, name="_fold_square", LENGTH=size)
    for function in (
        _rotate,
        _fold,
        _noise_root,
        _transition,
        _advance,
        _function,
        _observe,
        _link,
        _add_product,
    ):
        templates.helper(function)
    entries = (forward, backward_values, backward_variances)
    return types.SimpleNamespace(**{f.__name__: templates.entry(f) for f in entries})

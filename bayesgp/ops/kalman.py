"""The Kalman filter and its adjoint, for rows in order whose covariance is hᵀ A(gap) g.

The filter's state is [D | m]: the covariance that earlier rows explain, and a mean for each output. Each
row applies A, and then with v = g - Dh, s = hᵀv + noise and the innovation r = y - hᵀm, adds [vvᵀ | vr] / s.
The adjoint [N | b] runs the other way. It gives S⁻¹e, the diagonal of S⁻¹, the gradient and the smoother.
The filter keeps its state only at the start of each block, and the adjoint replays one block at a time.

`order` lists the rows of `noise` and `residual` from first to last, with -1 for a point that has no
observation. The functions are templates: `specialize` compiles them with the names in capitals as
constants, so that for a small state the loops unroll and the state stays in registers.
"""

import types
from functools import cache
from typing import Any

import numba
import numpy as np

from bayesgp.ops import loops
from bayesgp.ops.arrays import sum_of_logs
from bayesgp.ops.backend import FAST_MATH, jit, with_globals
from bayesgp.ops.dynamics import BLOCK, Dynamics, transitions
from bayesgp.ops.pointers import Pointer, add, assign, at, clear, copy, dot, stack

MOST_ENTRIES = 25_000  # Of the state. A few of these have to fit on a thread's stack.

SIZE = OUTPUTS = WIDTH = 0  # The state is SIZE × WIDTH, and WIDTH = SIZE + OUTPUTS.
STATE = SQUARE = MEANS = 0  # The entries of the state, of D and of m.
RECORD = 0  # The entries of a row's record on the tape: the state before it, v / s, r / s and 1 / s.
ROWS = COLUMNS = HEADS = np.zeros(0, np.int64)
TRANSITIONS: Any = None
PULL: Any = None


@jit()
def _gather(first: int, gaps: Any, order: Any, noise: Any, residual: Any, block: Any) -> int:
    """Fill the rows of `block` with one block's gaps, noise and residuals. Returns its length."""
    count, rows, own_gaps = min(BLOCK, len(order) - first), order[first:], gaps[first:]
    for j in range(np.uint64(count)):
        block[0, j] = own_gaps[j]
        block[1, j] = noise[0] if rows[j] >= 0 else np.inf
    for j in range(np.uint64(count if len(noise) > 1 else 0)):
        if rows[j] >= 0:
            block[1, j] = noise[np.uint64(rows[j])]
    for k in range(residual.shape[1]):
        for j in range(np.uint64(count)):
            block[2 + k, j] = residual[np.uint64(max(rows[j], 0)), k]
    return count


@jit(fastmath=FAST_MATH)
def _scatter(scale: float, rows: Any, block: Any, noise: Any, residual: Any) -> None:
    """The reverse of `_gather`, times `scale`."""
    total = 0.0
    for j in range(np.uint64(len(rows))):
        total += block[1, j]
    noise[0] += scale * total if len(noise) == 1 else 0.0
    for j in range(np.uint64(len(rows) if len(noise) > 1 else 0)):
        noise[np.uint64(rows[j])] = scale * block[1, j]
    for k in range(residual.shape[1]):
        for j in range(np.uint64(len(rows))):
            residual[np.uint64(rows[j]), k] = scale * block[2 + k, j]


def _advance(state: Pointer, half: Pointer, entries: Pointer) -> None:
    """[D | m] becomes [ADAᵀ | Am], and `half` DAᵀ."""
    product = stack(STATE)
    clear(STATE, product)
    for e in range(len(ROWS)):
        add(WIDTH, at(product, ROWS[e] * WIDTH), entries[e * BLOCK], at(state, COLUMNS[e] * WIDTH))
    for r in range(SIZE):
        for c in range(SIZE):
            half[r * SIZE + c] = product[c * WIDTH + r]
    for r in range(SIZE):
        clear(SIZE, at(state, r * WIDTH))
        copy(OUTPUTS, at(state, r * WIDTH + SIZE), at(product, r * WIDTH + SIZE))
    for e in range(len(ROWS)):
        add(SIZE, at(state, ROWS[e] * WIDTH), entries[e * BLOCK], at(half, COLUMNS[e] * SIZE))


_retreat = _advance  # With Aᵀ for A, once specialised.


def _absorb(adjoint: Pointer, record: Pointer, pulled: Pointer) -> float:
    """Take the adjoint back over one row. `pulled` becomes [Nv / s | -S⁻¹e]; returns the entry of S⁻¹."""
    clear(SIZE, pulled)
    assign(OUTPUTS, at(pulled, SIZE), -1.0, at(record, STATE + SIZE))
    for r in range(SIZE):
        add(WIDTH, pulled, record[STATE + r], at(adjoint, r * WIDTH))
    precision = record[STATE + WIDTH] + dot(SIZE, at(record, STATE), pulled)
    for h in range(len(HEADS)):
        add(WIDTH, at(adjoint, HEADS[h] * WIDTH), -1.0, pulled)
        for r in range(SIZE):
            adjoint[r * WIDTH + HEADS[h]] -= pulled[r]
        for other in range(len(HEADS)):
            adjoint[HEADS[h] * WIDTH + HEADS[other]] += precision
    return precision


def _filter(
    start: Pointer, end: Pointer, gain: Pointer, entries: Any, block: Any, count: int, tape: Any
) -> float:
    """One block. Leaves s in place of the noise, and records if there is a tape. Returns Σ r² / s."""
    state, half, news, squares = stack(STATE), stack(SQUARE), stack(WIDTH), 0.0
    copy(STATE, state, start)
    for j in range(count):
        record, observed = at(tape, j * RECORD if len(tape) else 0), at(block, BLOCK + j)
        if len(tape):
            copy(STATE, record, state)
        _advance(state, half, at(entries, j))
        copy(SIZE, news, gain)
        for k in range(OUTPUTS):
            news[SIZE + k] = observed[(1 + k) * BLOCK]
        variance = observed[0]
        for h in range(len(HEADS)):
            add(WIDTH, news, -1.0, at(state, HEADS[h] * WIDTH))
        for h in range(len(HEADS)):
            variance += news[HEADS[h]]
        if variance < observed[0]:  # Only round-off makes hᵀv negative, and an update would amplify that.
            variance = observed[0]
            clear(SIZE, news)
        observed[0], precision = variance, 1.0 / variance
        for r in range(SIZE):
            add(WIDTH, at(state, r * WIDTH), news[r] * precision, news)
        squares += precision * dot(OUTPUTS, at(news, SIZE), at(news, SIZE))
        if len(tape):
            assign(WIDTH, at(record, STATE), precision, news)
            record[STATE + WIDTH] = precision
    copy(STATE, end, state)
    return squares


def forward(gaps: Any, order: Any, noise: Any, residual: Any, theta: Any, gain: Any) -> Any:
    """Σ eᵀS⁻¹e, log|S| (not finite unless S is positive definite), and the state before each block."""
    starts = np.zeros((-(-len(order) // BLOCK) + 1, STATE))
    block, entries, no_tape = np.zeros((2 + OUTPUTS, BLOCK)), np.empty(len(ROWS) * BLOCK), np.empty(0)
    squares = log_determinant = 0.0
    for b in range(len(starts) - 1):
        count = _gather(b * BLOCK, gaps, order, noise, residual, block)
        TRANSITIONS(entries, block[0], theta)
        start, end = at(starts, b * STATE), at(starts, (b + 1) * STATE)
        squares += _filter(start, end, at(gain, 0), entries, block, count, no_tape)
        log_determinant += sum_of_logs(block[1, :count], 0.0)
    return squares, log_determinant, starts


def _replay(b: int, starts: Any, given: Any, block: Any, entries: Any, tape: Any) -> int:
    """Run block b again on tape, where the state after its last row opens one more record."""
    gaps, order, noise, residual, theta, gain = given
    count = _gather(b * BLOCK, gaps, order, noise, residual, block)
    TRANSITIONS(entries, block[0], theta)
    _filter(at(starts, b * STATE), at(tape, count * RECORD), at(gain, 0), entries, block, count, tape)
    return count


def _differentiate(carried: Pointer, tape: Any, entries: Any, count: int, block: Any, d_entries: Any) -> None:
    """Take the adjoint back over one block. `carried` holds it, and after it the gradient for the gain.

    The gradients for the noise and the residuals take their places in `block`.
    """
    adjoint, d_gain, pulled, half = stack(STATE), stack(SIZE), stack(WIDTH), stack(SQUARE)
    before, smoothed = stack(MEANS), stack(MEANS)
    copy(STATE, adjoint, carried)
    clear(SIZE, d_gain)
    for j in range(count - 1, -1, -1):
        record, observed, solved = at(tape, j * RECORD), at(block, BLOCK + j), at(pulled, SIZE)
        precision = OUTPUTS * _absorb(adjoint, record, pulled)
        squares = dot(OUTPUTS, solved, solved)
        observed[0] = 0.5 * (squares - precision)
        for k in range(OUTPUTS):
            observed[(1 + k) * BLOCK] = solved[k]
        for r in range(SIZE):
            copy(OUTPUTS, at(before, r * OUTPUTS), at(adjoint, r * WIDTH + SIZE))
            d_gain[r] += OUTPUTS * pulled[r] - dot(OUTPUTS, at(before, r * OUTPUTS), solved)
        for h in range(len(HEADS)):
            d_gain[HEADS[h]] -= 0.5 * (squares + precision)
        _retreat(adjoint, half, at(entries, j))
        for k in range(OUTPUTS):  # m - Db, one output after the other.
            own = at(smoothed, k * SIZE)
            for r in range(SIZE):
                own[r] = record[r * WIDTH + SIZE + k]
            for r in range(SIZE):
                add(SIZE, own, -adjoint[r * WIDTH + SIZE + k], at(record, r * WIDTH))
        result = at(d_entries, j)
        for e in range(len(ROWS)):
            total = OUTPUTS * dot(SIZE, at(half, ROWS[e] * SIZE), at(record, COLUMNS[e] * WIDTH))
            for k in range(OUTPUTS):
                total += before[ROWS[e] * OUTPUTS + k] * smoothed[k * SIZE + COLUMNS[e]]
            result[e * BLOCK] = total
    copy(STATE, carried, adjoint)
    add(SIZE, at(carried, STATE), 1.0, d_gain)


def gradient(scale: float, starts: Any, given: Any, results: Any) -> None:
    """Fill `results`, which start at zero, with `scale` times the gradient of the log density.

    They are for the noise, the residual, theta and the gain. `given` holds the arguments of `forward`.
    """
    order, theta, (d_noise, d_residual, d_theta, d_gain) = given[1], given[4], results
    block, entries = np.zeros((2 + OUTPUTS, BLOCK)), np.empty(len(ROWS) * BLOCK)
    tape, carried = np.empty((BLOCK + 1) * RECORD), np.zeros(STATE + SIZE)
    d_entries, scales = np.zeros((len(ROWS), BLOCK)), np.full(BLOCK, scale)
    for b in range(len(starts) - 2, -1, -1):
        count = _replay(b, starts, given, block, entries, tape)
        _differentiate(at(carried, 0), tape, entries, count, block, d_entries)
        _scatter(scale, order[b * BLOCK : b * BLOCK + count], block, d_noise, d_residual)
        PULL(scales, block, d_entries, theta, scales, block, d_entries, d_theta)
    for r in range(SIZE):
        d_gain[r] = scale * carried[STATE + r]


def _report(state: Pointer, adjoint: Pointer, target: Pointer, point: int, results: Any) -> None:
    """The smoother's results at one point without an observation."""
    mean, left, right = (
        at(results[2], point * OUTPUTS),
        at(results[3], point * SIZE),
        at(results[4], point * SIZE),
    )
    known, told = stack(WIDTH), stack(WIDTH)
    clear(WIDTH, known)
    clear(WIDTH, told)
    for r in range(SIZE):
        add(WIDTH, known, target[r], at(state, r * WIDTH))
    for r in range(SIZE):
        right[r] = target[SIZE + r] - known[r]
        add(WIDTH, told, right[r], at(adjoint, r * WIDTH))
    copy(SIZE, left, target)
    add(SIZE, left, -1.0, told)
    copy(OUTPUTS, mean, at(known, SIZE))
    add(OUTPUTS, mean, 1.0, at(told, SIZE))


def _extend(link: Pointer, record: Pointer, entries: Pointer) -> None:
    """Take a link back over one row and its gap: multiply it by Aᵀ(I - hvᵀ / s)."""
    before, pulled = stack(SQUARE), stack(SIZE)
    copy(SQUARE, before, link)
    clear(SQUARE, link)
    clear(SIZE, pulled)
    for r in range(SIZE):
        add(SIZE, pulled, record[STATE + r], at(before, r * SIZE))
    for h in range(len(HEADS)):
        add(SIZE, at(before, HEADS[h] * SIZE), -1.0, pulled)
    for e in range(len(ROWS)):
        add(SIZE, at(link, COLUMNS[e] * SIZE), entries[e * BLOCK], at(before, ROWS[e] * SIZE))


def smooth(starts: Any, given: Any, target: Any, results: Any) -> None:
    """Fill `results`: (solved, precisions, means, lefts, rights, links). An empty one is skipped.

    The first two are S⁻¹e and the diagonal of S⁻¹. The others are for the points without an observation,
    and a target whose own h and g are the rows of `target`. Given the data, its covariance at p ≤ q is
    rights[p] links[p] ... links[q - 1] lefts[q]. The links come in as identity matrices.
    """
    order, (solved, precisions, means, _, _, links) = given[1], results
    block, entries = np.zeros((2 + OUTPUTS, BLOCK)), np.empty(len(ROWS) * BLOCK)
    tape, point = np.empty((BLOCK + 1) * RECORD), len(means)
    adjoint, pulled, half = stack(STATE), stack(WIDTH), stack(SQUARE)
    clear(STATE, adjoint)
    for b in range(len(starts) - 2, -1, -1):
        for j in range(_replay(b, starts, given, block, entries, tape) - 1, -1, -1):
            record, row = at(tape, j * RECORD), order[b * BLOCK + j]
            if row < 0:
                point -= 1
                _report(at(record, RECORD), adjoint, at(target, 0), point, results)
            precision = _absorb(adjoint, record, pulled)
            if len(solved):
                precisions[row] = precision
                assign(OUTPUTS, at(solved, row * OUTPUTS), -1.0, at(pulled, SIZE))
            if 0 < point <= len(links):
                _extend(at(links, (point - 1) * SQUARE), record, at(entries, j))
            _retreat(adjoint, half, at(entries, j))


def simulate(given: Any, vectors: Any, floor: float, draws: Any) -> None:
    """Turn standard normal `draws`, in the filter's order, into one draw from the prior.

    It is of y at the rows, and of a target at the other points, where `floor` stands for the noise.
    `vectors` holds h and g, and then the target's own.
    """
    gaps, order, noise, residual, theta, _ = given
    block, entries = np.zeros((2 + OUTPUTS, BLOCK)), np.empty(len(ROWS) * BLOCK)
    state, half, news = stack(STATE), stack(SQUARE), stack(WIDTH)
    clear(STATE, state)
    for first in range(0, len(order), BLOCK):
        count = _gather(first, gaps, order, noise, residual, block)
        TRANSITIONS(entries, block[0], theta)
        for j in range(count):
            observed, draw = order[first + j] >= 0, at(draws, (first + j) * OUTPUTS)
            own = at(vectors, 0 if observed else 2 * SIZE)
            _advance(state, half, at(entries, j))
            clear(WIDTH, news)
            copy(SIZE, news, at(own, SIZE))
            for r in range(SIZE):
                add(WIDTH, news, -own[r], at(state, r * WIDTH))
            unknown = max(dot(SIZE, own, news), 0.0)
            variance = unknown + (block[1, j] if observed else floor)
            for k in range(OUTPUTS):
                innovation = np.sqrt(variance) * draw[k]
                draw[k], news[SIZE + k] = innovation - news[SIZE + k], innovation
            for r in range(SIZE if unknown > 0 else 0):
                add(WIDTH, at(state, r * WIDTH), news[r] / variance, news)


@cache
def specialize(dynamics: Dynamics, outputs: int) -> types.SimpleNamespace:
    """`forward`, `gradient`, `smooth` and `simulate` for these dynamics. Each compiles on its first call."""
    size, width = dynamics.size, dynamics.size + outputs
    rows, columns, heads = map(np.array, (dynamics.rows, dynamics.columns, dynamics.heads))
    names: dict[str, Any] = {"SIZE": size, "OUTPUTS": outputs, "WIDTH": width, "MEANS": size * outputs}
    names |= {"STATE": size * width, "SQUARE": size**2, "RECORD": (size + 1) * width + 1}
    names |= {"ROWS": rows, "COLUMNS": columns, "HEADS": heads}
    names |= {"TRANSITIONS": transitions(dynamics.entries), "PULL": loops.pairs_pullback(dynamics.weighted)}

    def helper(function: Any, inline: bool, **changes: Any) -> Any:
        options = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
        return numba.njit(forceinline=inline, fastmath=FAST_MATH, **options)(
            with_globals(function, names | changes)
        )

    def entry(function: Any) -> Any:
        return jit((dynamics, outputs), fastmath=FAST_MATH)(with_globals(function, names))

    names["_retreat"] = helper(_advance, True, ROWS=columns, COLUMNS=rows)
    names |= {f.__name__: helper(f, inline=True) for f in (_advance, _absorb, _report, _extend)}
    for function in (_filter, _replay, _differentiate):
        names[function.__name__] = helper(function, inline=False)
    return types.SimpleNamespace(**{f.__name__: entry(f) for f in (forward, gradient, smooth, simulate)})

"""The Kalman filter and its adjoint: the likelihood, its gradient, S⁻¹e and the diagonal of S⁻¹.

The function must be the first entry of the state (`Dynamics.with_function_first`). The filter holds [P | m]:
the covariance of the state given the rows so far, and its mean for each output. Each gap makes that
[APAᵀ + Q | Am]. With v the first column of P, a row has the innovation r = y - m₀ of variance s = v₀ + noise,
and with the gain k = v / s it adds [-kvᵀ | kr].

Under little noise, 1 - k₀ would be all round-off. It equals noise / s, and the first row and column of P
are scaled by that, so they keep their digits however small they get.

The adjoint [N | b] runs the other way (the modified Bryson-Frazier recursion). The filter keeps its state
only at the start of each block, and the adjoint replays one block at a time. The functions are templates,
as in `templates.py`.
"""

import types
from functools import cache
from typing import Any

import numpy as np

from bayesgp._compiler import arrays, loops
from bayesgp._compiler.backend import jit
from bayesgp._compiler.pointers import Pointer, add, assign, at, clear, copy, dot, mirror, stack, transpose
from bayesgp.solvers.state_space.dynamics import BLOCK, Dynamics
from bayesgp.solvers.state_space.templates import Templates, gather

MOST_ENTRIES = 25_000  # Of the state. A few of these have to fit on a thread's stack.

# Placeholders for the templates' constants, which `specialize` sets.
SIZE = OUTPUTS = WIDTH = 0  # The state is SIZE × WIDTH, and WIDTH = SIZE + OUTPUTS.
STATE = SQUARE = MEANS = ENTRIES = 0  # The entries of the state, of P, of m, and of A and Q together.
FACTORS = RECORD = 0  # A row's record on the tape is the state before its gap, and the factors of `_observe`.
ROWS = COLUMNS = Q_ROWS = Q_COLUMNS = np.zeros(0, np.int64)  # The places of the entries of A, and of Q.
TILE, CORNERS = 0, np.zeros(0, np.int64)  # P is transposed in squares that start here. The last may overlap.
TRANSITIONS: Any = None
PULL: Any = None


def _advance(state: Pointer, half: Pointer, entries: Pointer) -> None:
    """[P | m] becomes [APAᵀ + Q | Am], and `half` PAᵀ. Only the upper triangle gets Q."""
    product = stack(STATE)
    clear(STATE, product)
    for e in range(len(ROWS)):
        add(WIDTH, at(product, ROWS[e] * WIDTH), entries[e * BLOCK], at(state, COLUMNS[e] * WIDTH))
    for r in range(SIZE):
        clear(SIZE, at(state, r * WIDTH))
        copy(OUTPUTS, at(state, r * WIDTH + SIZE), at(product, r * WIDTH + SIZE))
    for e in range(len(Q_ROWS)):
        state[Q_ROWS[e] * WIDTH + Q_COLUMNS[e]] = entries[(len(ROWS) + e) * BLOCK]
    for i in range(len(CORNERS)):
        for j in range(len(CORNERS)):
            r, c = CORNERS[i], CORNERS[j]
            transpose(TILE, at(half, r * SIZE + c), SIZE, at(product, c * WIDTH + r), WIDTH)
    for e in range(len(ROWS)):
        add(SIZE, at(state, ROWS[e] * WIDTH), entries[e * BLOCK], at(half, COLUMNS[e] * SIZE))


_advance_adjoint = _advance  # With Aᵀ for A and without Q, once specialised.


def _mirror(state: Pointer) -> None:
    """Copy the upper triangle into the lower. Round-off that is not symmetric would never be damped."""
    for i in range(len(CORNERS)):
        r = CORNERS[i]
        mirror(TILE, at(state, r * WIDTH + r), WIDTH, at(state, r * WIDTH + r), WIDTH)
        for j in range(i):
            c = CORNERS[j]
            transpose(TILE, at(state, r * WIDTH + c), WIDTH, at(state, c * WIDTH + r), WIDTH)


def _observe(state: Pointer, observed: Pointer, factors: Pointer) -> float:
    """Condition on one row. Leaves s in place of its noise, and [k, -r / s, 1 / s, 1 - k₀] in `factors`.

    Returns r² / s, summed over the outputs.
    """
    noise = observed[0]
    update = stack(WIDTH)
    copy(WIDTH, update, state)  # It becomes [v | -r].
    for k in range(OUTPUTS):
        update[SIZE + k] -= observed[(1 + k) * BLOCK]
    observed[0] = variance = update[0] + noise
    precision = 1.0 / variance
    kept = noise * precision  # 1 - k₀
    for r in range(SIZE):
        add(WIDTH, at(state, r * WIDTH), -update[r] * precision, update)
    assign(SIZE, state, kept, update)
    _mirror(state)
    assign(WIDTH, factors, precision, update)
    factors[WIDTH], factors[WIDTH + 1] = precision, kept
    return precision * dot(OUTPUTS, at(update, SIZE), at(update, SIZE))


def _load(b: int, given: Any, block: Any, entries: Any) -> int:
    """Fill `block` and `entries` for block b. Returns its length."""
    gaps, order, noise, residual, theta = given
    count = gather(b * BLOCK, gaps, order, noise, residual, block)
    TRANSITIONS(entries, block[0], theta)
    return count


def forward(given: Any) -> Any:
    """Σ eᵀS⁻¹e, log|S| (not finite unless S is positive definite), and the state before each block.

    `given` is (gaps, order, noise, residual, theta), as in `StateSpaceLogDensity`.
    """
    order = given[1]
    starts = np.empty(((len(order) + BLOCK - 1) // BLOCK, STATE))
    block, entries = np.zeros((2 + OUTPUTS, BLOCK)), np.empty(ENTRIES * BLOCK)
    state, half, factors = stack(STATE), stack(SQUARE), stack(FACTORS)
    clear(STATE, state)
    squares = log_determinant = 0.0
    for b in range(len(starts)):
        copy(STATE, at(starts, b * STATE), state)
        count = _load(b, given, block, entries)
        for j in range(count):
            _advance(state, half, at(entries, j))
            squares += _observe(state, at(block, BLOCK + j), factors)
        log_determinant += arrays.sum_of_logs(block[1, :count], 0.0)
    return squares, log_determinant, starts


def products(given: Any) -> Any:
    """eᵀS⁻¹e' for each pair of outputs, from their innovations."""
    block, entries = np.zeros((2 + OUTPUTS, BLOCK)), np.empty(ENTRIES * BLOCK)
    result = np.zeros((OUTPUTS, OUTPUTS))
    state, half, factors = stack(STATE), stack(SQUARE), stack(FACTORS)
    clear(STATE, state)
    for b in range((len(given[1]) + BLOCK - 1) // BLOCK):
        for j in range(_load(b, given, block, entries)):
            _advance(state, half, at(entries, j))
            _observe(state, at(block, BLOCK + j), factors)
            for k in range(OUTPUTS):
                add(OUTPUTS, at(result, k * OUTPUTS), factors[SIZE + k] * block[1, j], at(factors, SIZE))
    return result


def _workspace() -> Any:
    """Room for one block: its rows as `gather` gives them, the entries of A and Q, and the tape."""
    return np.zeros((2 + OUTPUTS, BLOCK)), np.empty(ENTRIES * BLOCK), np.empty(BLOCK * RECORD)


def _replay(state: Pointer, block: Pointer, entries: Pointer, tape: Pointer, j: int) -> None:
    """Filter row j of a block again, and record it on the tape."""
    record = at(tape, j * RECORD)
    copy(STATE, record, state)
    _advance(state, stack(SQUARE), at(entries, j))
    _observe(state, at(block, BLOCK + j), at(record, STATE))


def _observe_adjoint(adjoint: Pointer, record: Pointer, pulled: Pointer) -> float:
    """Take the adjoint back over one row. `pulled` becomes [Nk | -S⁻¹e]; returns the entry of S⁻¹.

    With L = I - k [1, 0, ...], the adjoint becomes [LᵀNL | Lᵀb], and its first row gains [1, 0, ... | r] / s.
    """
    gain = at(record, STATE)
    precision, kept = record[STATE + WIDTH], record[STATE + WIDTH + 1]
    first = stack(WIDTH)
    clear(SIZE, pulled)
    copy(OUTPUTS, at(pulled, SIZE), at(gain, SIZE))
    for r in range(1, SIZE):
        add(WIDTH, pulled, gain[r], at(adjoint, r * WIDTH))
    assign(WIDTH, first, -1.0, pulled)
    add(WIDTH, first, kept, adjoint)
    add(WIDTH, pulled, gain[0], adjoint)
    corner = precision + kept * first[0]
    for r in range(1, SIZE):
        corner -= gain[r] * first[r]
    copy(WIDTH, adjoint, first)
    adjoint[0] = corner
    _mirror(adjoint)
    return precision + dot(SIZE, gain, pulled)


def _differentiate(
    adjoint: Pointer, block: Pointer, entries: Pointer, tape: Pointer, j: int, d_entries: Pointer
) -> None:
    """Take the adjoint back over row j of a block and its gap, and find the gradient for their `entries`.

    The gradients for the noise and the residuals take their places in `block`.
    """
    record, observed, result = at(tape, j * RECORD), at(block, BLOCK + j), at(d_entries, j)
    pulled, half, b, smoothed = stack(WIDTH), stack(SQUARE), stack(MEANS), stack(MEANS)
    precision = _observe_adjoint(adjoint, record, pulled)
    solved = at(pulled, SIZE)
    observed[0] = 0.5 * (dot(OUTPUTS, solved, solved) - OUTPUTS * precision)
    for k in range(OUTPUTS):
        observed[(1 + k) * BLOCK] = solved[k]
    for r in range(SIZE):
        copy(OUTPUTS, at(b, r * OUTPUTS), at(adjoint, r * WIDTH + SIZE))
    for e in range(len(Q_ROWS)):  # For Q it is ½ (bbᵀ - N). An entry off the diagonal stands for two.
        r, c = Q_ROWS[e], Q_COLUMNS[e]
        total = dot(OUTPUTS, at(b, r * OUTPUTS), at(b, c * OUTPUTS)) - OUTPUTS * adjoint[r * WIDTH + c]
        result[(len(ROWS) + e) * BLOCK] = 0.5 * total if r == c else total
    _advance_adjoint(adjoint, half, at(entries, j))
    for k in range(OUTPUTS):  # m + PAᵀb, one output after the other.
        own = at(smoothed, k * SIZE)
        for r in range(SIZE):
            own[r] = record[r * WIDTH + SIZE + k]
        for r in range(SIZE):
            add(SIZE, own, adjoint[r * WIDTH + SIZE + k], at(record, r * WIDTH))
    for e in range(len(ROWS)):  # For A it is b (m + PAᵀb)ᵀ - NAP.
        total = -OUTPUTS * dot(SIZE, at(half, ROWS[e] * SIZE), at(record, COLUMNS[e] * WIDTH))
        for k in range(OUTPUTS):
            total += b[ROWS[e] * OUTPUTS + k] * smoothed[k * SIZE + COLUMNS[e]]
        result[e * BLOCK] = total


def _pointers(workspace: Any) -> tuple[Pointer, Pointer, Pointer]:
    return at(workspace[0], 0), at(workspace[1], 0), at(workspace[2], 0)


@jit(forceinline=False)  # Inlined, it slows down the loop over the rows in `gradient`.
def _scatter(scale: float, rows: Any, block: Any, noise: Any, residual: Any) -> None:
    """The reverse of `gather`, times `scale`. A noise that all rows share is left to the caller."""
    if len(noise) > 1:
        for j in range(np.uint64(len(rows))):
            noise[np.uint64(rows[j])] = scale * block[1, j]
    for k in range(residual.shape[1]):
        for j in range(np.uint64(len(rows))):
            residual[np.uint64(rows[j]), k] = scale * block[2 + k, j]


def gradient(scale: float, starts: Any, given: Any, results: Any) -> None:
    """Fill `results`, which start at zero, with `scale` times the gradient of the log density.

    They are for the noise, the residual and theta. Each row has to wait for the result of the one before,
    so one loop differentiates a block and replays the block before it: the processor overlaps the two.
    """
    _, order, _, _, theta = given
    d_noise, d_residual, d_theta = results
    current, earlier = _workspace(), _workspace()
    count = 0
    d_entries, scales = np.zeros((ENTRIES, BLOCK)), np.full(BLOCK, scale)
    state, adjoint = stack(STATE), stack(STATE)
    clear(STATE, adjoint)
    for b in range(len(starts), -1, -1):
        earlier_count = 0
        if b:
            earlier_count = _load(b - 1, given, earlier[0], earlier[1])
            copy(STATE, state, at(starts, (b - 1) * STATE))
        to_replay, to_differentiate = _pointers(earlier), _pointers(current)
        for j in range(max(count, earlier_count)):
            if j < earlier_count:
                _replay(state, *to_replay, j)
            if j < count:
                _differentiate(adjoint, *to_differentiate, count - 1 - j, at(d_entries, 0))
        if count:
            block = current[0]
            _scatter(scale, order[b * BLOCK : b * BLOCK + count], block, d_noise, d_residual)
            if len(d_noise) == 1:
                d_noise[0] += scale * arrays.total(block[1, :count])
            PULL(scales, block, d_entries, theta, scales, block, d_entries, d_theta)
        current, earlier, count = earlier, current, earlier_count


def solve(starts: Any, given: Any, solved: Any, precisions: Any) -> None:
    """Fill `solved` with S⁻¹e and `precisions` with the diagonal of S⁻¹."""
    order = given[1]
    block, entries, tape = _workspace()
    state, adjoint, pulled, half = stack(STATE), stack(STATE), stack(WIDTH), stack(SQUARE)
    clear(STATE, adjoint)
    for b in range(len(starts) - 1, -1, -1):
        count = _load(b, given, block, entries)
        copy(STATE, state, at(starts, b * STATE))
        for j in range(count):
            _replay(state, at(block, 0), at(entries, 0), at(tape, 0), j)
        for j in range(count - 1, -1, -1):
            row = order[b * BLOCK + j]
            precisions[row] = _observe_adjoint(adjoint, at(tape, j * RECORD), pulled)
            assign(OUTPUTS, at(solved, row * OUTPUTS), -1.0, at(pulled, SIZE))
            _advance_adjoint(adjoint, half, at(entries, j))


@cache
def specialize(dynamics: Dynamics, outputs: int) -> types.SimpleNamespace:
    """`forward`, `products`, `gradient` and `solve` for these dynamics."""
    templates = Templates(dynamics, outputs)
    size = dynamics.size
    width = size + outputs
    names = templates.names
    names |= {"WIDTH": width, "STATE": size * width, "MEANS": size * outputs}
    names |= {"FACTORS": width + 2, "RECORD": size * width + width + 2}
    tile = 4 if size > 4 else 1
    names |= {"TILE": tile, "CORNERS": np.minimum(np.arange(0, size, tile), size - tile)}
    names["PULL"] = loops.pairs_pullback(dynamics.weighted)
    # The module's own Q_ROWS is empty, which leaves Q out.
    templates.helper(
        _advance, name="_advance_adjoint", ROWS=names["COLUMNS"], COLUMNS=names["ROWS"], Q_ROWS=Q_ROWS
    )
    for function in (
        _advance,
        _mirror,
        _observe,
        _replay,
        _observe_adjoint,
        _differentiate,
        _pointers,
        _load,
        _workspace,
    ):
        templates.helper(function)
    entries = (forward, products, gradient, solve)
    return types.SimpleNamespace(**{f.__name__: templates.entry(f) for f in entries})

"""The eigendecomposition of a symmetric matrix, with two short cuts that suit covariances along an axis."""

import math

import numpy as np

from bayesgp._compiler import lapack
from bayesgp._compiler.backend import jit
from bayesgp._compiler.lapack import LOWER, VECTORS

_syevd, _sytrd, _orgtr = (lapack.routine("lapack", name) for name in ("dsyevd", "dsytrd", "dorgtr"))
_EPSILON = float(np.finfo(float).eps)
_SMALL = 128  # Up to here, the rotations of the QR algorithm beat LAPACK's divide and conquer.
_WHOLE, _EVEN, _ODD = 0.0, 1.0, -1.0  # A part of a matrix. The last two are also the sign of a reflection.


@jit(fastmath={"contract"})
def _rotate_to_diagonal(diagonal: np.ndarray, beside: np.ndarray, rows: np.ndarray) -> bool:
    """The implicit QR algorithm on a tridiagonal matrix with entries of order 1, applied to `rows` too.

    It stops at round-off of the whole matrix, where LAPACK goes on to resolve each tiny eigenvalue. A smooth
    kernel has many of those.
    """
    last, width = len(diagonal) - 1, np.uint64(rows.shape[1])
    for _ in range(30 * len(diagonal)):
        while last > 0 and abs(beside[last - 1]) <= _EPSILON:
            last -= 1
        if last == 0:
            return True
        first = last - 1
        while first > 0 and abs(beside[first - 1]) > _EPSILON:
            first -= 1
        gap, square = (diagonal[last - 1] - diagonal[last]) / 2, beside[last - 1] ** 2
        shift = diagonal[last] - square / (gap + math.copysign(math.sqrt(gap * gap + square), gap))
        kept, bulge = diagonal[first] - shift, beside[first]
        for k in range(first, last):
            length = math.sqrt(kept * kept + bulge * bulge)
            cosine, sine = kept / length, bulge / length
            if k > first:
                beside[k - 1] = length
            mixed = (diagonal[k + 1] - diagonal[k]) * sine + 2 * beside[k] * cosine
            diagonal[k] += sine * mixed
            diagonal[k + 1] -= sine * mixed
            kept, bulge = cosine * mixed - beside[k], sine * beside[k + 1]
            beside[k + 1] *= cosine
            for j in range(width):
                upper, lower = rows[k, j], rows[k + 1, j]
                rows[k, j], rows[k + 1, j] = cosine * upper + sine * lower, cosine * lower - sine * upper
        beside[last - 1] = kept
    return False


@jit()
def _folded_entry(matrix: np.ndarray, i: int, j: int, sign: float) -> float:
    """Entry (i, j), for i ≤ j, in the basis of even or odd vectors (eᵢ + sign × eᵢ reversed) / √2."""
    end = len(matrix) - 1
    entry = (matrix[i, j] + matrix[end - i, end - j] + sign * (matrix[i, end - j] + matrix[end - i, j])) / 2
    # The middle row of an odd number is its own reflection, so it has been counted twice.
    if 2 * i == end:
        return entry * 0.5
    if 2 * j == end:
        return entry * math.sqrt(0.5)
    return entry


@jit()
def _solve_part(matrix: np.ndarray, size: int, part: float, scale: float, values: np.ndarray) -> np.ndarray:
    """The eigenvectors of one part of the matrix, as padded rows. Its eigenvalues go to the start of `values`."""
    width, info = (size + 7) // 8 * 8, np.zeros(1, np.int32)
    rows, unit = np.zeros((size, width)), 1 / scale
    for i in range(size):
        for j in range(i, size):
            entry = matrix[i, j] if part == _WHOLE else _folded_entry(matrix, i, j, part)
            rows[i, j] = entry * unit
    if size > _SMALL:
        work, integers = np.empty(1 + 70 * size + 2 * size * size), np.empty(3 + 5 * size, np.int32)
        _syevd((VECTORS, LOWER, size, rows, width, values, work, len(work), integers, len(integers), info))
    else:
        beside, reflectors, work = np.zeros(size), np.empty(size), np.empty(64 * size)
        _sytrd((LOWER, size, rows, width, values, beside, reflectors, work, len(work), info))
        _orgtr((LOWER, size, rows, width, reflectors, work, len(work), info))
        info[0] = not _rotate_to_diagonal(values[:size], beside, rows)
    for i in range(size):
        values[i] = np.nan if info[0] else values[i] * scale
    return rows


@jit()
def eigen(matrix: np.ndarray, values: np.ndarray, vectors: np.ndarray) -> None:
    """Fill `values`, in no order and NaN on failure, and the rows of `vectors`.

    A stationary kernel on evenly spaced points reads the same backwards. Its eigenvectors are then even or
    odd, and come from two problems of half the size.
    """
    n, end = len(matrix), len(matrix) - 1
    scale, asymmetry, total = 1e-300, 0.0, 0.0
    for i in range(n):
        scale = max(scale, abs(matrix[i, i]))
        for j in range(i, n):
            total += matrix[i, j]
            asymmetry = max(asymmetry, abs(matrix[i, j] - matrix[end - j, end - i]))
    if not math.isfinite(total):
        values.fill(np.nan)
        return
    mirrored = n > 1 and asymmetry <= n * _EPSILON * scale
    done = 0
    while done < n:  # With one call to `_solve_part`, which is inlined, the compiler has half the work.
        if not mirrored:
            part, size = _WHOLE, n
        elif done == 0:
            part, size = _EVEN, (n + 1) // 2
        else:
            part, size = _ODD, n // 2
        rows = _solve_part(matrix, size, part, scale, values[done:])
        for i in range(size):
            if mirrored:
                vectors[done, n // 2] = 0.0  # The middle entry of an odd vector.
                for j in range(size):
                    entry = rows[i, j] if 2 * j == end else rows[i, j] * math.sqrt(0.5)
                    vectors[done, j], vectors[done, end - j] = entry, part * entry
            else:
                for j in range(n):
                    vectors[done, j] = rows[i, j]
            done += 1

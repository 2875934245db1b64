"""A Cholesky factor U in half the memory, laid out for solving against few points.

Such a solve is bound by the speed of memory, and a processor reads several streams faster than one. So there are four:
stream s has, end to end, the columns s, s + 4, s + 8, ... of U, each down to the last row of its block of four.
"""

import numpy as np

from bayesgp._compiler import lapack
from bayesgp._compiler.backend import FAST_MATH, jit

_FEW_POINTS = 16  # For more, it pays to unpack the factor for BLAS.


def size(rows: int) -> int:
    """The entries in each stream."""
    blocks = -(-rows // 4)
    return 2 * blocks * (blocks + 1)


@jit()
def _copy(factor: np.ndarray, streams: np.ndarray, unpacking: bool) -> None:
    for first in range(0, len(factor), 4):
        start = first * (first + 4) // 8
        for i in range(min(first + 4, len(factor))):
            for j in range(max(first, i), min(first + 4, len(factor))):
                if unpacking:
                    factor[i, j] = streams[j - first, start + i]
                else:
                    streams[j - first, start + i] = factor[i, j]


def pack(factor: np.ndarray) -> np.ndarray:
    streams = np.zeros((4, size(len(factor))))
    _copy(factor, streams, False)
    return streams


def unpack(streams: np.ndarray, rows: int) -> np.ndarray:
    """Only the upper triangle is set."""
    factor = np.empty((rows, rows))
    _copy(factor, streams, True)
    return factor


@jit(fastmath=FAST_MATH)
def _forward(streams: np.ndarray, points: np.ndarray) -> None:
    rows, sums = points.shape[1], np.empty(4)
    for p in range(len(points)):
        for first in range(0, rows, 4):
            start = np.uint64(first * (first + 4) // 8)
            a = b = c = d = 0.0
            for i in range(np.uint64(first)):
                a += streams[0, start + i] * points[p, i]
                b += streams[1, start + i] * points[p, i]
                c += streams[2, start + i] * points[p, i]
                d += streams[3, start + i] * points[p, i]
            sums[0], sums[1], sums[2], sums[3] = a, b, c, d
            for j in range(np.uint64(first), np.uint64(min(first + 4, rows))):
                s = j - np.uint64(first)
                left = points[p, j] - sums[s]
                for i in range(np.uint64(first), j):
                    left -= streams[s, start + i] * points[p, i]
                points[p, j] = left / streams[s, start + j]


def whiten(streams: np.ndarray, points: np.ndarray) -> None:
    """Overwrite each row k with kU⁻¹."""
    if len(points) <= _FEW_POINTS:
        _forward(streams, points)
    else:
        lapack.whiten_by_substitution(unpack(streams, points.shape[1]), points)


@jit(fastmath=FAST_MATH)
def whiten_pullback(streams: np.ndarray, points: np.ndarray) -> None:
    """Overwrite each row w with wU⁻ᵀ."""
    for p in range(len(points)):
        for j in range(points.shape[1] - 1, -1, -1):
            s = j % 4
            start = np.uint64((j - s) * (j - s + 4) // 8)
            solved = points[p, j] / streams[s, start + np.uint64(j)]
            points[p, j] = solved
            for i in range(np.uint64(j)):
                points[p, i] -= solved * streams[s, start + i]

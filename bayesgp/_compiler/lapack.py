"""SciPy's BLAS and LAPACK, callable from cached numba code.

Matrices are C-ordered, and a triangular one lives in the upper triangle: S = UᵀU. Fortran sees the
same memory as a lower triangle. The other triangle is never read.
"""

import math
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.extending import get_cython_function_address, intrinsic

from bayesgp._compiler.backend import FAST_MATH, jit
from bayesgp._compiler.emit import Array
from bayesgp._compiler.instructions import BYTE_POINTER, declare, unpack, variable

LEFT, RIGHT, LOWER, NO, YES, VECTORS = (np.uint8(ord(flag)) for flag in "LRLNTV")
_SMALL = 16  # Below this size LAPACK's own inverse wins; above it, trmm runs three times as fast.


def routine(library: str, name: str) -> Any:
    """A Fortran routine for numba. Arrays go by address; flags, integers and floats by reference."""
    symbol = f"bayesgp_{name}"  # Linking by name, unlike by address, survives in the disk cache.
    binding.add_symbol(symbol, get_cython_function_address(f"scipy.linalg.cython_{library}", name))

    @intrinsic
    def call(_: Any, arguments: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
            pointers = []
            for kind, value in zip(arguments, unpack(builder, values[0]), strict=True):
                if isinstance(kind, numba.types.Array):
                    pointer = Array(context, builder, kind, value).data
                elif isinstance(kind, numba.types.Integer) and kind.bitwidth == 64:
                    pointer = variable(builder, builder.trunc(value, ir.IntType(32)))
                else:
                    pointer = variable(builder, value)
                pointers.append(builder.bitcast(pointer, BYTE_POINTER))
            signature = ir.FunctionType(ir.VoidType(), [BYTE_POINTER] * len(pointers))
            builder.call(declare(builder, symbol, signature), pointers)

        return numba.void(arguments), emit

    return call


_potrf, _trtri, _lauum = (routine("lapack", name) for name in ("dpotrf", "dtrtri", "dlauum"))
_gemm, _syrk, _trmm, _trsm, _trsv = (
    routine("blas", name) for name in ("dgemm", "dsyrk", "dtrmm", "dtrsm", "dtrsv")
)


@jit()
def cholesky(matrix: np.ndarray, diagonal: np.ndarray) -> float:
    """Overwrite K with the factor U of S = K + diag(diagonal). Returns log|S|, or NaN if that fails.

    `diagonal` has one entry, or one for each row.
    """
    n = len(matrix)
    for i in range(n):
        matrix[i, i] += diagonal[min(i, len(diagonal) - 1)]
    info = np.empty(1, np.int32)
    _potrf((LOWER, n, matrix, n, info))
    total = 0.0
    for i in range(n):
        total += 2.0 * math.log(matrix[i, i])
    return total if info[0] == 0 and math.isfinite(total) else np.nan


@jit()
def _substitute(factor: np.ndarray, transposed: Any, rows: np.ndarray) -> None:
    n = len(factor)
    if len(rows) == 1:  # The routine for matrices would first copy the whole factor.
        _trsv((LOWER, transposed, NO, n, factor, n, rows, 1))
    else:
        _trsm((LEFT, LOWER, transposed, NO, n, len(rows), 1.0, factor, n, rows, n))


@jit()
def solve_rows(factor: np.ndarray, rows: np.ndarray) -> float:
    """Overwrite each row e with S⁻¹e. Returns the sum of eᵀS⁻¹e."""
    _substitute(factor, NO, rows)
    total = 0.0
    for k in range(len(rows)):
        for i in range(len(factor)):
            total += rows[k, i] * rows[k, i]
    _substitute(factor, YES, rows)
    return total


@jit(fastmath=FAST_MATH)
def add_outer_products(matrix: np.ndarray, keep: float, rows: np.ndarray) -> None:
    """The upper triangle becomes keep × itself + rowsᵀ rows."""
    n = len(matrix)
    if len(rows) > 1:
        _syrk((LOWER, NO, n, len(rows), 1.0, rows, n, keep, matrix, n))
        return
    for i in range(np.uint64(n)):
        for j in range(i, np.uint64(n)):
            matrix[i, j] = keep * matrix[i, j] + rows[0, i] * rows[0, j]


@jit()
def invert_factor(factor: np.ndarray) -> None:
    """Overwrite U with U⁻¹: invert small diagonal blocks, then merge neighbours, doubling in size."""
    n = len(factor)
    info = np.empty(1, np.int32)
    size = n
    while size > _SMALL:
        size = (size + 1) // 2
    size = (size + 7) // 8 * 8
    for i in range(0, n, size):
        _trtri((LOWER, NO, min(size, n - i), factor[i, i:], n, info))
    while size < n:
        for i in range(0, n - size, 2 * size):
            j = i + size
            rest, corner = min(size, n - j), factor[i, j:]
            _trmm((RIGHT, LOWER, NO, NO, rest, size, -1.0, factor[i, i:], n, corner, n))
            _trmm((LEFT, LOWER, NO, NO, rest, size, 1.0, factor[j, j:], n, corner, n))
        size *= 2


@jit()
def square_inverse(inverse: np.ndarray) -> None:
    """Overwrite U⁻¹ with the upper triangle of S⁻¹."""
    n = len(inverse)
    _lauum((LOWER, n, inverse, n, np.empty(1, np.int32)))


@jit()
def whiten_rows(inverse: np.ndarray, rows: np.ndarray) -> None:
    """Given U⁻¹, overwrite each row k with kU⁻¹, whose squared length is kᵀS⁻¹k."""
    n = len(inverse)
    _trmm((LEFT, LOWER, NO, NO, n, len(rows), 1.0, inverse, n, rows, n))


@jit()
def whiten_by_substitution(factor: np.ndarray, rows: np.ndarray) -> None:
    """As `whiten_rows`, given U itself. It is slower, but stays accurate however badly S is conditioned."""
    n = len(factor)
    _trsm((LEFT, LOWER, NO, NO, n, len(rows), 1.0, factor, n, rows, n))


@jit()
def substitute_columns(factor: np.ndarray, transposed: bool, columns: np.ndarray) -> None:
    """Overwrite each column c with U⁻¹c, or if `transposed` with U⁻ᵀc."""
    n, count = columns.shape
    _trsm((RIGHT, LOWER, YES if transposed else NO, NO, count, n, 1.0, factor, n, columns, count))


@jit(fastmath=FAST_MATH)
def row_squares(inverse: np.ndarray) -> np.ndarray:
    """Given U⁻¹, the diagonal of S⁻¹."""
    n = np.uint64(len(inverse))
    result = np.empty(len(inverse))
    for i in range(n):
        total = 0.0
        for j in range(i, n):
            total += inverse[i, j] * inverse[i, j]
        result[i] = total
    return result


@jit()
def multiply(out: np.ndarray, keep: float, a: Any, flip_a: bool, b: Any, flip_b: bool, shape: tuple) -> None:
    """out = keep × out + ab, for an m × k and a k × n matrix and `shape` (m, k, n).

    A flipped one is stored as its transpose. The arrays' own shapes play no part.
    """
    m, k, n = shape
    flag_a, flag_b = YES if flip_a else NO, YES if flip_b else NO
    width_a, width_b = m if flip_a else k, k if flip_b else n
    # Fortran sees each matrix transposed, so it is asked for bᵀaᵀ.
    _gemm((flag_b, flag_a, n, m, k, 1.0, b, width_b, a, width_a, keep, out, n))

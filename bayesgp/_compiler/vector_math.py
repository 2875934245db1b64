"""Elementary functions without branches or library calls, so that LLVM vectorises loops over them.

Each reduces its argument and sums a polynomial. The results are NumPy's, to within a few units in the last
place, for all arguments except where a function's docstring says otherwise. Reordering is off here: it would
undo the reductions.
"""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from numpy.polynomial import Chebyshev, Polynomial

from bayesgp._compiler.backend import jit_helper


def _inline(function: Callable) -> Any:
    return jit_helper(function, fastmath={"contract"})


def _shortened(series: list[float], terms: int, low: float, high: float) -> tuple[float, ...]:
    """A polynomial with fewer terms that is as good as a Taylor series from `low` to `high`; highest power first.

    The terms that are cut off are replaced by their Chebyshev approximation in the lower powers.
    """
    tail = Polynomial([0.0] * terms + series[terms:]).convert(domain=[low, high], kind=Chebyshev)
    corrections = tail.truncate(terms).convert(kind=Polynomial).coef
    return tuple(np.add(series[:terms], corrections)[::-1].tolist())


_ROUNDER = 1.5 * 2.0**52  # Adding this rounds to an integer, which lands in the low bits.
_BIAS = 1023  # What a float adds to its exponent.
_SMALLEST_NORMAL = 2.0**-1022
# Constants in two parts. The first of log 2 has few enough bits for its multiples to be exact.
_LOG2_HIGH, _LOG2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_PI_HIGH, _PI_LOW = math.pi, 1.2246467991473532e-16
_LARGEST_ANGLE = 1.65  # After reduction: π/2, and room for the rounding of x/π.
_EXP = _shortened([1 / math.factorial(k) for k in range(16)], 12, -0.35, 0.35)
_EXP_ODD, _EXP_EVEN = _EXP[::2], _EXP[1::2]
_EXPM1 = _shortened([1 / math.factorial(k + 1) for k in range(16)], 12, -0.35, 0.35)
# These three are polynomials in the square of the argument.
_SIN = _shortened([(-1) ** k / math.factorial(2 * k + 1) for k in range(13)], 9, 0, _LARGEST_ANGLE**2)
_COS = _shortened([(-1) ** k / math.factorial(2 * k) for k in range(13)], 9, 0, _LARGEST_ANGLE**2)
_ATANH = _shortened([2 / (2 * k + 1) for k in range(13)], 8, 0, 0.03)
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


def _reinterpret(target: Any, llvm_type: Any) -> Any:
    """An intrinsic that reads the same 64 bits as another type."""

    @intrinsic
    def cast(_: Any, value: Any) -> Any:
        def emit(_context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], llvm_type)

        return target(value), emit

    return cast


_bits = _reinterpret(numba.int64, ir.IntType(64))
_float = _reinterpret(numba.float64, ir.DoubleType())


@intrinsic
def _select(_: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen if condition else otherwise`. Given a branch, LLVM may copy what follows into both its arms."""

    def emit(_context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.select(*arguments)

    kind = numba.types.unliteral(chosen)
    return kind(numba.boolean, kind, kind), emit


@intrinsic
def horner(_: Any, coefficients: Any, x: Any) -> Any:
    """A polynomial, highest power first. As a loop it would keep the caller from vectorising."""

    def emit(_context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        total = builder.extract_value(arguments[0], 0)
        for index in range(1, len(coefficients)):
            total = builder.fadd(
                builder.fmul(total, arguments[1]), builder.extract_value(arguments[0], index)
            )
        return total

    return numba.float64(coefficients, numba.float64), emit


@_inline
def exp(x: float) -> float:
    shifted = x * (1 / math.log(2)) + _ROUNDER
    power = shifted - _ROUNDER
    rest = (x - power * _LOG2_HIGH) - power * _LOG2_LOW
    square = rest * rest  # The processor can sum the even and the odd powers side by side.
    series = horner(_EXP_EVEN, square) + rest * horner(_EXP_ODD, square)
    # 2^power may be out of range where the result is not, so a part of it is a factor of its own.
    exponent_bits = (_bits(shifted) << 52) + _select(x < 0.0, (_BIAS + 54) << 52, (_BIAS - 1) << 52)
    result = series * _float(exponent_bits) * _select(x < 0.0, 2.0**-54, 2.0)
    return _select(x > 710.0, np.inf, _select(x < -745.2, 0.0, result))


@_inline
def expm1(x: float) -> float:
    return _select(abs(x) < 0.35, x * horner(_EXPM1, x), exp(x) - 1.0)


@_inline
def _log(x: float, halvings: int) -> float:
    """log(x / 2^halvings), for an x that is neither negative nor subnormal."""
    power = (_bits(x) - _SQRT_HALF_BITS) >> 52
    mantissa = _float(_bits(x) - (power << 52))
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    result = np.int32(power - halvings) * math.log(2) + ratio * horner(_ATANH, ratio * ratio)
    return _select(x == 0.0, -np.inf, _select(x < np.inf, result, x))


@_inline
def log(x: float) -> float:
    size = abs(x * 1.0)  # Working on this lets a power and its gradient share one logarithm.
    subnormal = size < _SMALLEST_NORMAL
    result = _log(_select(subnormal, size * 2.0**52, size), _select(subnormal, 52, 0))
    return _select(x < 0.0, np.nan, result)


@_inline
def log1p(x: float) -> float:
    total = 1.0 + x
    lost = (x - (total - 1.0)) / total
    return _select(total < 0.0, np.nan, _log(total, 0) + _select(abs(x) < 0.5, lost, 0.0))


@_inline
def power(x: float, y: float) -> float:
    """Its relative error grows with the logarithm of the result, to 2e-13 at the ends of the range."""
    whole = np.floor(y) == y
    odd = whole & (np.floor(0.5 * y) != 0.5 * y)
    size = exp(y * log(abs(x)))
    size = _select((y == 0.0) | (x == 1.0) | ((x == -1.0) & whole), 1.0, size)
    result = _select(odd, math.copysign(size, x), size)
    return _select((x < 0.0) & (x > -np.inf) & (not whole), np.nan, result)


@_inline
def sigmoid(x: float) -> float:
    return 1.0 / (1.0 + exp(-x))


@_inline
def _half_turns(x: float) -> tuple[float, int]:
    """x less its nearest multiple k of π, and a sign bit that is set for an odd k.

    This relies on fused multiply-add. On a processor without it, the error is up to x's own round-off.
    """
    shifted = x * (1 / math.pi) + _ROUNDER
    turns = shifted - _ROUNDER
    rest = (x - turns * _PI_HIGH) - turns * _PI_LOW
    rest = _select(rest > _LARGEST_ANGLE, _LARGEST_ANGLE, rest)  # Unlike min and max, these keep a NaN.
    rest = _select(rest < -_LARGEST_ANGLE, -_LARGEST_ANGLE, rest)
    return rest, _bits(shifted) << 63


@_inline
def sin(x: float) -> float:
    """Beyond ±1e15, where floats are an eighth of a radian apart, it is the sine of some angle, but not of x.

    To reduce such an x takes a table or a branch, which would slow down every sine.
    """
    rest, sign = _half_turns(x)
    return _float(_bits(rest) ^ sign) * horner(_SIN, rest * rest)


@_inline
def cos(x: float) -> float:
    """Beyond ±1e15 it is the cosine of the same other angle as in `sin`."""
    rest, sign = _half_turns(x)
    return _float(_bits(horner(_COS, rest * rest)) ^ sign)

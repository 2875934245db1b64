"""Elementary functions without branches or library calls, so that LLVM vectorises loops over them.

Each reduces its argument and sums a Taylor series, to within a few units in the last place.
Reordering is off here: it would undo the reductions.
"""

import math
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

_inline = numba.njit(
    forceinline=True,
    fastmath={"contract"},
    error_model="numpy",
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
)

_ROUNDER = 1.5 * 2.0**52  # Adding this rounds to an integer, which lands in the low bits.
_LOG2_HIGH, _LOG2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_PI_HIGH, _PI_LOW = 3.1415926534682512, 1.2154201013012384e-10
_EXP = tuple(1 / math.factorial(k) for k in range(12, -1, -1))
_SIN = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(10, -1, -1))
_COS = tuple((-1) ** k / math.factorial(2 * k) for k in range(10, -1, -1))
_ATANH = tuple(2 / (2 * k + 1) for k in range(10, -1, -1))
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


def _reinterpret(target: Any) -> Any:
    @intrinsic
    def cast(_: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], context.get_value_type(target))

        return target(value), emit

    return cast


_bits, _float = _reinterpret(numba.int64), _reinterpret(numba.float64)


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
    result = horner(_EXP, rest) * _float((_bits(shifted) + 1023) << 52)
    result = 0.0 if x < -700.0 else result
    return np.inf if x > 709.0 else result


@_inline
def log(x: float) -> float:
    power = (_bits(x * 1.0) - _SQRT_HALF_BITS) >> 52
    mantissa = _float(_bits(x * 1.0) - (power << 52))
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    result = np.int32(power) * math.log(2) + ratio * horner(_ATANH, ratio * ratio)
    result = result if x < np.inf else x
    result = -np.inf if x == 0.0 else result
    return np.nan if x < 0.0 else result


@_inline
def log1p(x: float) -> float:
    total = 1.0 + x
    lost = (x - (total - 1.0)) / total
    return log(total) + (lost if abs(x) < 0.5 else 0.0)


@_inline
def power(x: float, y: float) -> float:
    return 1.0 if y == 0.0 else exp(y * log(x))


@_inline
def sigmoid(x: float) -> float:
    return 1.0 / (1.0 + exp(-x))


@_inline
def _half_turns(x: float) -> tuple[float, float]:
    """x less its nearest multiple k of pi, and (-1)^k."""
    shifted = x * (1 / math.pi) + _ROUNDER
    turns = shifted - _ROUNDER
    return (x - turns * _PI_HIGH) - turns * _PI_LOW, _float(_bits(1.0) | (_bits(shifted) << 63))


@_inline
def sin(x: float) -> float:
    rest, sign = _half_turns(x)
    return sign * rest * horner(_SIN, rest * rest)


@_inline
def cos(x: float) -> float:
    rest, sign = _half_turns(x)
    return sign * horner(_COS, rest * rest)

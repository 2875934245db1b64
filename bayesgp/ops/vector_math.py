"""Elementary functions without branches or library calls, so that LLVM vectorises loops over them.

Each reduces its argument and sums a polynomial. The results are NumPy's, to within a few units in the last
place, for all arguments except where a function's docstring says otherwise. Reordering is off here: it would
undo the reductions.
"""

import functools
import math
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic
from numpy.polynomial import Chebyshev, Polynomial

_inline = numba.njit(
    forceinline=True,
    fastmath={"contract"},
    error_model="numpy",
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
)


def _shortened(series: list[float], terms: int, low: float, high: float) -> tuple[float, ...]:
    """A polynomial with fewer terms that is as good as a Taylor series from `low` to `high`; highest power first.

    The terms that are cut off are replaced by their Chebyshev approximation in the lower powers.
    """
    tail = Polynomial([0.0] * terms + series[terms:]).convert(domain=[low, high], kind=Chebyshev)
    corrections = tail.truncate(terms).convert(kind=Polynomial).coef
    return tuple(np.add(series[:terms], corrections)[::-1].tolist())


_ROUNDER = 1.5 * 2.0**52  # Adding this rounds to an integer, which lands in the low bits.
_SMALLEST_NORMAL = 2.0**-1022
# Constants in parts, whose first has few enough bits for its multiples to be exact.
_LOG2_HIGH, _LOG2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_PI_HIGH, _PI_MIDDLE, _PI_LOW = 3.1415926534682512, 1.2154201013012384e-10, 7.0431197303664e-27
_UNRESOLVED = 2.0**52  # From here on, neighbouring floats are a whole radian or more apart.
_LARGEST_ANGLE = 1.87  # After reduction: π/2, and room for the rounding of x/π.
_EXP = _shortened([1 / math.factorial(k) for k in range(16)], 12, -0.35, 0.35)
# These three are polynomials in the square of the argument.
_SIN = _shortened([(-1) ** k / math.factorial(2 * k + 1) for k in range(13)], 9, 0, _LARGEST_ANGLE**2)
_COS = _shortened([(-1) ** k / math.factorial(2 * k) for k in range(13)], 10, 0, _LARGEST_ANGLE**2)
_ATANH = _shortened([2 / (2 * k + 1) for k in range(13)], 8, 0, 0.03)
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
    """A polynomial, highest power first. As a loop it would keep the caller from vectorising.

    The even and the odd powers have a sum each, which the processor can work on side by side.
    """

    def emit(_context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        terms = [builder.extract_value(arguments[0], index) for index in range(len(coefficients))]
        square = builder.fmul(arguments[1], arguments[1])

        def step(total: Any, term: Any) -> Any:
            return builder.fadd(builder.fmul(total, square), term)

        even, odd = (functools.reduce(step, terms[last::-2][::-1]) for last in (-1, -2))
        return builder.fadd(builder.fmul(odd, arguments[1]), even)

    return numba.float64(coefficients, numba.float64), emit


@_inline
def _power_of_two(exponent: int) -> float:
    """For an exponent from -1022 to 1023. Only its lowest twelve bits are read."""
    return _float((exponent + 1023) << 52)


@_inline
def exp(x: float) -> float:
    shifted = x * (1 / math.log(2)) + _ROUNDER
    power = shifted - _ROUNDER
    rest = (x - power * _LOG2_HIGH) - power * _LOG2_LOW
    # 2^power may be out of range where the result is not, so a part of it is a factor of its own.
    part = -54 if x < 0.0 else 1
    result = horner(_EXP, rest) * _power_of_two(_bits(shifted) - part) * _power_of_two(part)
    result = 0.0 if x < -745.2 else result
    return np.inf if x > 710.0 else result


@_inline
def _log(x: float, halvings: int) -> float:
    """log(x / 2^halvings), for an x that is not subnormal."""
    power = (_bits(x * 1.0) - _SQRT_HALF_BITS) >> 52
    mantissa = _float(_bits(x * 1.0) - (power << 52))
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    result = np.int32(power - halvings) * math.log(2) + ratio * horner(_ATANH, ratio * ratio)
    result = result if x < np.inf else x
    result = -np.inf if x == 0.0 else result
    return np.nan if x < 0.0 else result


@_inline
def log(x: float) -> float:
    subnormal = x < _SMALLEST_NORMAL
    return _log(x * 2.0**52 if subnormal else x, 52 if subnormal else 0)


@_inline
def log1p(x: float) -> float:
    total = 1.0 + x
    lost = (x - (total - 1.0)) / total
    return _log(total, 0) + (lost if abs(x) < 0.5 else 0.0)


@_inline
def power(x: float, y: float) -> float:
    """Its relative error grows with the logarithm of the result, to 2e-13 at the ends of the range."""
    whole = np.floor(y) == y
    odd = whole & (np.floor(0.5 * y) != 0.5 * y)
    size = exp(y * log(abs(x)))
    size = 1.0 if (y == 0.0) | (x == 1.0) | ((x == -1.0) & whole) else size
    result = math.copysign(size, x if odd else 1.0)
    return np.nan if (x < 0.0) & (x > -np.inf) & (not whole) else result


@_inline
def sigmoid(x: float) -> float:
    return 1.0 / (1.0 + exp(-x))


@_inline
def _half_turns(x: float) -> tuple[float, float]:
    """x less its nearest multiple k of π, and (-1)^k.

    A processor without fused multiply-add loses digits beyond ±3e6, up to a unit in the last place of x.
    """
    shifted = x * (1 / math.pi) + _ROUNDER
    turns = shifted - _ROUNDER
    rest = ((x - turns * _PI_HIGH) - turns * _PI_MIDDLE) - turns * _PI_LOW
    return rest, _float(_bits(1.0) | (_bits(shifted) << 63))


@_inline
def sin(x: float) -> float:
    """A finite x beyond ±4.5e15 counts as 0. To reduce it takes a table or a branch, which slows every sine."""
    rest, sign = _half_turns(x)
    result = sign * rest * horner(_SIN, rest * rest)
    return result if abs(x) < _UNRESOLVED else x - x  # NaN for an infinite x.


@_inline
def cos(x: float) -> float:
    """A finite x beyond ±4.5e15 counts as 0, as in `sin`."""
    rest, sign = _half_turns(x)
    result = sign * horner(_COS, rest * rest)
    return result if abs(x) < _UNRESOLVED else 1.0 + (x - x)

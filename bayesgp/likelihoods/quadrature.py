"""Integrals over one latent value f of p(y | f) N(f | mean, variance): the tilted distribution of a row.

The likelihood may be far narrower than the normal, lie far out in its tail, or be a step. So the nodes are
f = centre + width × sinh(t), for even steps in t: dense where the likelihood changes quickly, and ever further apart
away from there. On such nodes the trapezoidal rule converges geometrically (Trefethen and Weideman 2014). The window
and the number of nodes adapt until the ends are negligible, and the even and the odd nodes agree.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from bayesgp._compiler import loops, vector_math
from bayesgp._compiler.arrays import LOG_TWO_PI
from bayesgp._compiler.backend import FAST_MATH, array_type, compile_once, jit, plain
from bayesgp._compiler.cache import digest
from bayesgp._compiler.program import Program

# A `table` has a column for each integral, with these numbers and then the likelihood's hyperparameters.
Y, SIZE, CENSORED, NOISE, PARAMETERS = range(5)
# The rows of the results.
LOG_MASS, MEAN, VARIANCE, SKEWNESS, KURTOSIS = range(5)

_REACH = 8.0  # The first window, in sds each way.
_STEP_IN_SDS, _LONGEST_STEP = 0.75, 0.3  # The second is in t.
_FEWEST_NODES, _MOST_NODES, _MOST_PASSES = 24, 1024, 80
_NEGLIGIBLE = 1e-9  # Of the mass.
_AGREEMENT = 5e-4  # Between the even and the odd nodes. The error of all together is about its square.
_RELATIVE_STEP = 1e-5  # For central differences.


@dataclass(frozen=True)
class Integrand:
    """Programs of f and a column of a table: log p(y | f); the same for a censored row; and the peak's centre and width."""

    density: Program
    tail: Program
    peak: Program


@jit(fastmath=FAST_MATH)
def _place_nodes(start: float, step: float, centre: float, width: float, count: int, f: Any, p: Any) -> None:
    """Set the nodes f, and their spacings p."""
    for j in range(np.uint64(count)):
        up = vector_math.exp(start + step * j)
        down = 1.0 / up
        f[j] = centre + 0.5 * width * (up - down)
        p[j] = 0.5 * step * width * (up + down)


@jit(fastmath=FAST_MATH)
def _to_weights(mean: float, variance: float, count: int, f: Any, logs: Any, p: Any) -> float:
    """Turn the spacings p into weights that sum to one. Returns the log of the integral."""
    top = -np.inf
    for j in range(np.uint64(count)):
        value = logs[j] - 0.5 * (f[j] - mean) ** 2 / variance
        logs[j] = value if value > -np.inf else -np.inf  # Takes a NaN for no mass.
    for j in range(np.uint64(count)):
        top = logs[j] if logs[j] > top else top
    total = 0.0
    for j in range(np.uint64(count)):
        p[j] *= vector_math.exp(logs[j] - top)
        total += p[j]
    for j in range(np.uint64(count)):
        p[j] /= total
    return top + math.log(total / math.sqrt(variance)) - 0.5 * LOG_TWO_PI


@jit(fastmath=FAST_MATH)
def _set_moments(origin: float, count: int, f: Any, p: Any, moments: Any) -> bool:
    """Returns whether the even and the odd nodes agree on the mass and on the mean."""
    shift = 0.0
    for j in range(np.uint64(count)):
        shift += p[j] * (f[j] - origin)
    second = third = fourth = mass_gap = mean_gap = 0.0
    for j in range(np.uint64(count)):
        distance = f[j] - origin - shift
        square = distance * distance
        second += p[j] * square
        third += p[j] * square * distance
        fourth += p[j] * square * square
        signed = -p[j] if j & np.uint64(1) else p[j]
        mass_gap += signed
        mean_gap += signed * distance
    sd = math.sqrt(second)
    moments[MEAN], moments[VARIANCE] = origin + shift, second
    moments[SKEWNESS], moments[KURTOSIS] = third / (second * sd), fourth / (second * second)
    return abs(mass_gap) * sd + abs(mean_gap) < _AGREEMENT * sd


@jit()
def _nodes_with_mass(count: int, p: Any) -> tuple[int, int]:
    """The first and the last, each with one more beyond it."""
    first, last = 0, count - 1
    while first < count - 3 and p[first + 1] < 0.01 * _NEGLIGIBLE:
        first += 1
    while last > first + 2 and p[last - 1] < 0.01 * _NEGLIGIBLE:
        last -= 1
    return first, last


def _log_likelihood(integrand: Integrand) -> Callable:
    density, tail = loops.along(integrand.density), loops.along(integrand.tail)
    censorable = integrand.tail != integrand.density

    def log_likelihood(logs: Any, f: Any, numbers: Any, count: int) -> None:
        if censorable and numbers[CENSORED] != 0.0:
            tail(logs, f, numbers, count)
        else:
            density(logs, f, numbers, count)

    return jit(integrand)(log_likelihood)


def _weigher(integrand: Integrand, log_likelihood: Callable) -> Callable:
    peak = loops.along(integrand.peak)

    def weigh(numbers: Any, mean: float, variance: float, f: Any, p: Any, logs: Any, moments: Any) -> int:
        """Leave one row's nodes in f, their weights in p, and its `moments`. Returns the number of nodes."""
        peak(logs, f, numbers, 1)
        centre, width, sd = logs[0], 2.0 * logs[1], math.sqrt(variance)
        low, high, count = mean - _REACH * sd, mean + _REACH * sd, 0
        peak_unseen = not low < centre < high
        for _ in range(_MOST_PASSES):
            start, end = math.asinh((low - centre) / width), math.asinh((high - centre) / width)
            if not end - start < np.inf:
                break
            if count == 0:
                step = min(_LONGEST_STEP, _STEP_IN_SDS * sd / math.hypot(width, abs(mean - centre) + 2 * sd))
                count = max(_FEWEST_NODES, 8 * int(min((end - start) / step + 7, _MOST_NODES / 4) // 8))
            _place_nodes(start, (end - start) / (count - 1), centre, width, count, f, p)
            log_likelihood(logs, f, numbers, count)
            moments[LOG_MASS] = _to_weights(mean, variance, count, f, logs, p)

            if peak_unseen:  # Under a likelihood with heavy tails there may be a second mode at its peak.
                peak_unseen, first_node, f[0] = False, f[0], centre
                log_likelihood(logs, f, numbers, 1)
                f[0], at_peak = first_node, logs[0] - 0.5 * (centre - mean) ** 2 / variance
                if not at_peak + math.log(width / sd) < moments[LOG_MASS] + math.log(_NEGLIGIBLE):
                    low, high = min(low, centre - 4 * width), max(high, centre + 4 * width)
                    continue
            if not math.isfinite(moments[LOG_MASS]):
                break
            if p[0] > _NEGLIGIBLE:
                low -= high - low
            elif p[count - 1] > _NEGLIGIBLE:
                high += high - low
            elif _set_moments(mean, count, f, p, moments) or count == _MOST_NODES:
                return count
            else:
                first, last = _nodes_with_mass(count, p)
                low, high = f[first], f[last]
                if last - first > count // 2:
                    count = min(2 * count, _MOST_NODES)
        for k in range(len(moments)):
            moments[k] = np.nan
        return 0

    return jit(integrand)(weigh)


@jit()
def _workspace(table: Any) -> tuple:
    """Room for a column of the table, the nodes, their weights, their log likelihoods and the moments."""
    return (
        np.empty(len(table)),
        np.zeros(_MOST_NODES),
        np.empty(_MOST_NODES),
        np.empty(_MOST_NODES),
        np.empty(5),
    )


class Quadrature:
    """The routines for one integrand. Each compiles when it is first asked for."""

    def __init__(self, integrand: Integrand) -> None:
        self.integrand, self._log_likelihood = integrand, _log_likelihood(integrand)
        self._weigh = _weigher(integrand, self._log_likelihood)

    def _compiled(self, function: Any, *ndims: int) -> Callable:
        key = digest(self.integrand, function.__name__)
        return compile_once(jit(key)(function), [array_type(ndim) for ndim in ndims], key)

    @cached_property
    def tilt(self) -> Callable:
        """`f(table, mean, variance, results)`. Columns whose variance is NaN keep their results."""
        weigh = self._weigh

        def tilt(table: Any, mean: Any, variance: Any, results: Any) -> None:
            numbers, f, p, logs, moments = _workspace(table)
            for i in range(len(mean)):
                if not math.isnan(variance[i]):
                    for k in range(len(numbers)):
                        numbers[k] = table[k, i]
                    weigh(numbers, mean[i], variance[i], f, p, logs, moments)
                    for k in range(len(moments)):
                        results[k, i] = moments[k]

        return self._compiled(tilt, 2, 1, 1, 2)

    @cached_property
    def differentiate(self) -> Callable:
        """`f(table, mean, variance, least_scales, d_table)`: the gradient of each log mass.

        It takes central differences on the same nodes, since the incomplete beta and gamma functions of censored
        rows have no derivatives in closed form. Each step is a small part of the entry, or of the least scale for
        its row of the table. Rows for which that is NaN are skipped.
        """
        weigh, log_likelihood = self._weigh, self._log_likelihood

        def differentiate(table: Any, mean: Any, variance: Any, least_scales: Any, d_table: Any) -> None:
            numbers, f, p, logs, moments = _workspace(table)
            for i in range(len(mean)):
                for k in range(len(numbers)):
                    numbers[k] = table[k, i]
                count = weigh(numbers, mean[i], variance[i], f, p, logs, moments)
                for k in range(len(numbers)):
                    if not math.isnan(least_scales[k]):
                        step = _RELATIVE_STEP * max(abs(numbers[k]), least_scales[k])
                        for sign in (-1.0, 1.0):
                            numbers[k] = table[k, i] + sign * step
                            log_likelihood(logs, f, numbers, count)
                            for j in range(count):
                                d_table[k, i] += sign * p[j] * logs[j] / (2 * step) if p[j] > 0.0 else 0.0
                        numbers[k] = table[k, i]

        return self._compiled(differentiate, 2, 1, 1, 1, 2)

    @cached_property
    def _pointwise(self) -> Callable:
        log_likelihood = self._log_likelihood

        def pointwise(table: Any, f: Any, logs: Any) -> None:
            for i in range(len(f)):
                log_likelihood(logs[i], f[i], table[:, i].copy(), f.shape[1])

        return self._compiled(pointwise, 2, 2, 2)

    def log_likelihoods(self, table: np.ndarray, f: np.ndarray) -> np.ndarray:
        """log p(y | f), where f has a row of values for each column of the table."""
        logs = np.empty(f.shape)
        self._pointwise(plain(table), plain(f), logs)
        return logs

    def moments(self, table: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """From `LOG_MASS` to `KURTOSIS`. The table's further axes are those of `mean` and `variance`."""
        results = np.full((5, mean.size), np.nan)
        resolved = np.maximum(
            variance, (1e-9 * np.abs(mean) + 1e-100) ** 2
        )  # Floats must tell the nodes apart.
        self.tilt(plain(table.reshape(len(table), -1)), plain(mean.ravel()), plain(resolved.ravel()), results)
        return results.reshape(5, *mean.shape)


@cache
def quadrature(integrand: Integrand) -> Quadrature:
    return Quadrature(integrand)

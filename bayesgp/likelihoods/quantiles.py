"""Quantiles of mixtures of normal distributions."""

import math

import numpy as np
from scipy.special import erfcx

from bayesgp._compiler import vector_math
from bayesgp._compiler.backend import FAST_MATH, jit


def _erfc_polynomial() -> tuple[float, ...]:
    """P in erfc(x) = t exp(-x² + P(2t - 1)) with t = 2/(2 + x), to about 1e-12: a form that vectorises."""
    series = np.polynomial.Chebyshev.interpolate(lambda u: np.log(erfcx(4 / (u + 1) - 2) * 2 / (u + 1)), 20)
    return tuple(map(float, np.polynomial.chebyshev.cheb2poly(series.coef)[::-1]))


_ERFC = _erfc_polynomial()


@jit(fastmath=FAST_MATH)
def _cdf_and_density(
    x: float, weights: np.ndarray, means: np.ndarray, precisions: np.ndarray
) -> tuple[float, float]:
    cdf = density = 0.0
    for s in range(np.uint64(len(weights))):
        z = (x - means[s]) * precisions[s] * math.sqrt(0.5)
        t = 2.0 / (2.0 + abs(z))
        bell = vector_math.exp(-z * z)
        tail = 0.5 * t * bell * vector_math.exp(vector_math.horner(_ERFC, 2.0 * t - 1.0))
        cdf += weights[s] * (tail if z < 0 else 1.0 - tail)
        density += weights[s] * precisions[s] * bell
    return cdf, density / math.sqrt(2 * math.pi)


@jit()
def mixture_quantiles(
    weights: np.ndarray, means: np.ndarray, sds: np.ndarray, probability: float, z: float, guesses: np.ndarray
) -> np.ndarray:
    """One quantile for each row of `means` and `sds`. `z` is the standard normal's own.

    Newton's method, kept inside a bracket that starts from the components' quantiles.
    """
    result, precisions = np.empty(len(means)), np.empty(len(weights))
    for i in range(len(means)):
        low, high = np.inf, -np.inf
        for s in range(len(weights)):
            own = means[i, s] + z * sds[i, s]
            low, high = min(low, own), max(high, own)
            precisions[s] = 1.0 / max(sds[i, s], 1e-150)
        x, width = min(max(guesses[i], low), high), high - low
        if not width > 0:  # All the components have the same quantile.
            result[i] = x
            continue
        for iteration in range(200):
            cdf, density = _cdf_and_density(x, weights, means[i], precisions)
            if cdf < probability:
                low = x
            else:
                high = x
            step = (probability - cdf) / density
            if iteration < 20 and low <= x + step <= high:
                x += step
                if abs(cdf - probability) < 1e-5 * min(probability, 1 - probability):
                    break
            else:
                x = (low + high) / 2
                if high - low < 1e-13 * width:
                    break
        result[i] = x
    return result

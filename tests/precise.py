"""Kernels of one column, and dense Gaussian algebra, in 100-digit decimal arithmetic.

At that precision the textbook formulas and finite differences are exact, as far as a float can tell.
"""

import decimal
import functools
from decimal import Decimal

import numpy as np

STEP = Decimal("1e-30")
TWO_PI = Decimal(2 * np.pi)  # Rounded as in the library, so that both have the same period.
digits = functools.partial(decimal.localcontext, prec=100, Emin=decimal.MIN_EMIN)
exact = np.frompyfunc(Decimal, 1, 1)


def cos_sin(angle):
    halvings = int(abs(angle)).bit_length() + 8
    small, terms = angle / 2**halvings, [Decimal(1)]
    for k in range(1, 32):
        terms.append(terms[-1] * small / k)
    cos, sin = sum(terms[::4]) - sum(terms[2::4]), sum(terms[1::4]) - sum(terms[3::4])
    for _ in range(halvings):
        cos, sin = cos * cos - sin * sin, 2 * cos * sin
    return cos, sin


def matern(lag, lengthscale, order):
    """`order` is 1, 3 or 5: twice the smoothness."""
    u = abs(lag) * Decimal(order).sqrt() / lengthscale
    return {1: 1, 3: 1 + u, 5: 1 + u + u * u / 3}[order] * (-u).exp()


def cosine(lag, period):
    return cos_sin(TWO_PI * lag / period)[0]


def oscillator(lag, period, quality):
    u, a = TWO_PI * abs(lag) / period, 1 / (2 * quality)
    b = abs(1 - a * a).sqrt()
    if a == 1:
        return (1 + u) * (-u).exp()
    if a > 1:
        return ((1 + a / b) * ((b - a) * u).exp() + (1 - a / b) * (-(a + b) * u).exp()) / 2
    cos, sin = cos_sin(b * u)
    return (-a * u).exp() * (cos + a / b * sin)


def slope(function):
    return lambda x: (function(x + STEP) - function(x - STEP)) / (2 * STEP)


def matrix(kernel, left, right):
    """Of a function of the lag."""
    return np.frompyfunc(functools.cache(kernel), 1, 1)(exact(left)[:, None] - exact(right))


def cholesky(S):
    columns = []
    for k in range(len(S)):
        columns.append(S[k] / S[k, k].sqrt())
        S = S - np.outer(columns[-1], columns[-1])
    return np.column_stack(columns)


def invert(S):
    """S⁻¹ and log|S|, by Gauss-Jordan elimination."""
    table, log_determinant = np.hstack([S, exact(np.eye(len(S)))]), 0
    for k in range(len(S)):
        log_determinant += table[k, k].ln()
        row = table[k] / table[k, k]
        table -= np.outer(table[:, k], row)
        table[k] = row
    return table[:, len(S) :], log_determinant

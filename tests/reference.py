"""Gaussian-process algebra in plain NumPy, written apart from the package, to test it against."""

import numpy as np
from scipy.stats import multivariate_normal

B_X = np.array([0, 1, 2.5, 4, 6.0])
B_Y = np.array([0.3, 1, 0.2, -0.9, 0.4])


def distance(A, B, lengthscale):
    A, B = np.reshape(A, (len(A), -1)), np.reshape(B, (len(B), -1))
    return np.sqrt((((A[:, None] - B[None]) / lengthscale) ** 2).sum(-1))


def expquad(A, B, lengthscale, variance=1.0):
    return variance * np.exp(-(distance(A, B, lengthscale) ** 2) / 2)


def matern52(A, B, lengthscale, variance=1.0):
    s = np.sqrt(5) * distance(A, B, lengthscale)
    return variance * (1 + s + s**2 / 3) * np.exp(-s)


def log_likelihood(S, residual):
    return multivariate_normal(np.zeros(len(S)), S).logpdf(residual)


def conditional(S, cross, prior, residual):
    """`cross` is new points × rows."""
    return cross @ np.linalg.solve(S, residual), prior - cross @ np.linalg.solve(S, cross.T)


def brute_force_loo(S, residual):
    """Each row's log density given the others, as a difference of two joint densities."""
    others = ~np.eye(len(S), dtype=bool)
    return np.array([log_likelihood(S, residual) - log_likelihood(S[o][:, o], residual[o]) for o in others])


def differences(function, point, step=1e-5):
    steps = step * np.eye(len(point))
    return np.array([function(point + h) - function(point - h) for h in steps]) / (2 * step)

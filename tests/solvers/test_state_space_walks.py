"""A walk keeps its origin when the first rows are held out, and the filter then has to start later than the walk."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose

import bayesgp as bg
from bayesgp.solvers.base import Factorization
from bayesgp.solvers.dense.solver import Dense

T = np.arange(700.0) / 4 + 3
Y = np.random.default_rng(0).normal(0, 0.2, 700).cumsum() + np.random.default_rng(1).normal(0, 0.5, 700)


def covariance(a, b):
    def semivariogram(lag):
        return 0.1 * lag / 2 + 0.01 * (20 * lag + 20**2 * np.expm1(-lag / 20))

    return semivariogram(a - T[0])[:, None] + semivariogram(b - T[0]) - semivariogram(abs(a[:, None] - b))


def test_a_long_walk_is_cross_validated_by_the_filter(monkeypatch):
    monkeypatch.setattr(Dense, "prepare", lambda *_: pytest.fail("A fold took the dense solver."))
    monkeypatch.setattr(
        Factorization, "conditional", lambda *_: pytest.fail("It took a solve for each point.")
    )
    kernel = bg.RandomWalk(variance=0.1) + bg.IntegratedRandomWalk(20.0, variance=0.01)
    rows = bg.GP(kernel, mean=0.0, noise_sd=0.5).condition(T, Y).cross_validate(groups=T > 90).rows
    early, late = T <= 90, T > 90
    S = covariance(T[late], T[late]) + 0.25 * np.eye(late.sum())
    mean, spread = reference.conditional(
        S, covariance(T[early], T[late]), covariance(T[early], T[early]), Y[late]
    )
    found = rows.set_index("row").loc[np.flatnonzero(early)]
    assert_allclose(found["mean"], mean, atol=1e-6)
    assert_allclose(found["sd"], np.sqrt(spread.diagonal() + 0.25), rtol=1e-6)

"""Random walks, against their definitions."""

import numpy as np
import pytest
from scipy import stats

import bayesgp as bg

rng = np.random.default_rng(0)
x = np.round(np.sort(rng.uniform(3, 13, 40)), 1)  # With ties.
y = np.cumsum(rng.normal(0, 0.3, 40))
NEW = [1.0, x[0], 7.77, 20.0]


def test_the_covariance_is_that_of_brownian_motion_plus_an_integrated_slope():
    fit = bg.GP(bg.RandomWalk(sd=0.5) + bg.IntegratedRandomWalk(4.0, sd=0.2), 0.0, 0.1).condition(x, y)
    grid = x[0] + (np.arange(2000) + 0.5) * 0.005
    steps = 0.005 * (grid < x[:, None])
    integrated = steps @ np.exp(-np.abs(grid[:, None] - grid) / 4) @ steps.T
    S = 0.25 * (np.minimum.outer(x, x) - x[0]) + 0.04 * integrated + 0.1 * np.eye(40)
    assert fit.log_marginal_likelihood == pytest.approx(stats.multivariate_normal.logpdf(y, cov=S), abs=1e-4)


@pytest.mark.parametrize("lengthscale", [0.3, 1e5])
def test_the_filter_agrees_with_the_dense_solver_also_before_the_first_row(lengthscale):
    kernel = bg.RandomWalk(sd=0.5) + bg.IntegratedRandomWalk(lengthscale, sd=0.2, name="trend")
    dense, filtered = (bg.GP(kernel, 0.0, 0.1, s).condition(x, y) for s in (bg.Dense(), bg.StateSpace()))
    assert filtered.log_marginal_likelihood == pytest.approx(dense.log_marginal_likelihood, abs=1e-7)
    for options in ({}, {"component": "trend", "derivative": 0}):
        for name in ("f_mean", "f_sd"):
            np.testing.assert_allclose(
                filtered.predict(NEW, **options)[name], dense.predict(NEW, **options)[name], atol=1e-5
            )

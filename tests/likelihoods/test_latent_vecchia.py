"""Vecchia's approximation of a latent function, against plain NumPy and the dense solver."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayesgp as bg
from bayesgp.solvers.vecchia import multifrontal
from bayesgp.solvers.vecchia.dissection import dissect


@pytest.mark.parametrize("seed", range(3))
def test_sparse_least_squares_agrees_with_numpy(seed):
    """Two clusters that share no equation, and empty slots."""
    rng = np.random.default_rng(seed)
    points = rng.uniform(size=(300, seed + 1)) + 5 * (np.arange(300) < 150)[:, None]
    members = np.argsort(np.linalg.norm(points[:, None] - points, axis=2), axis=1)[np.arange(600) % 300, :6]
    members[:, 1:][rng.random((600, 5)) < 0.2] = -1
    coefficients, variances, targets = (
        rng.normal(size=(600, 6)),
        rng.uniform(1, 2, 600),
        rng.normal(size=(600, 2)),
    )
    tree, numbers = dissect(members, points)
    C = np.zeros((600, 301))
    np.put_along_axis(C, np.append(numbers, 300)[members], coefficients, axis=1)
    C = C[:, :300]
    P = C.T @ (C / variances[:, None])

    factor, log_determinant = multifrontal.factorize(coefficients, variances, *tree)
    mean, _ = multifrontal.solve(factor, coefficients, variances, targets, *tree)
    assert log_determinant == pytest.approx(np.linalg.slogdet(P)[1])
    assert_allclose(mean, -np.linalg.solve(P, C.T @ (targets / variances[:, None])), atol=1e-8)
    multifrontal.invert(factor, tree.fronts, tree.unknowns)
    spreads = multifrontal.covariances(factor, coefficients, tree.fronts, tree.equations)[1]
    assert_allclose(spreads, np.diag(C @ np.linalg.solve(P, C.T)), rtol=1e-7)


def field(rows=700):
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(rows, 2))
    X[:50] = X[50:100]
    return X, rng.poisson(np.exp(1 + np.sin(9 * X).sum(axis=1))), rng.uniform(size=(40, 2))


def test_it_is_close_to_the_dense_solver_with_repeats_and_a_white_term():
    X, y, new = field()
    kernel = bg.Matern32(0.2, variance=1) + bg.White(variance=0.05)
    dense, fit = (
        bg.GP(kernel, 1, solver=s, likelihood="poisson").condition(X, y) for s in (bg.Dense(), bg.Vecchia())
    )
    assert fit.log_marginal_likelihood == pytest.approx(dense.log_marginal_likelihood, abs=1)
    exact, found = dense.predict(new), fit.predict(new, covariance=True)
    assert np.max(np.abs(found.latent_mean - exact.latent_mean) / exact.latent_sd) < 0.1
    assert_allclose(found.latent_sd, exact.latent_sd, rtol=0.03)
    assert_allclose(np.diag(found.latent_cov), found.latent_sd**2, rtol=1e-5)
    assert_allclose(np.log(fit.draw(new, 2000, random_seed=0)).std(axis=0), found.latent_sd, rtol=0.08)


def test_too_few_knots_are_raised_by_a_fit_and_reported_without_one(tmp_path):
    X, y, new = field()
    options = {"solver": bg.Vecchia(knots=30), "likelihood": "poisson"}
    with pytest.warns(bg.FitWarning, match="knots=60"):
        bg.GP(bg.Matern32(0.2, variance=1), 1, **options).condition(X, y)
    fit = bg.GP(bg.Matern32(), **options).find_MAP(X, y, starts=1)
    assert fit.solver.knots > 150
    fit.save(tmp_path / "fit.nc")
    assert_allclose(bg.load(tmp_path / "fit.nc").predict(new).f_mean, fit.predict(new).f_mean)

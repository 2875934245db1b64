"""Joint Gaussians, and linear regression in weight space, in its dual form and as a GP."""

import numpy as np
import pytest
import reference
import xarray as xr
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from sklearn.kernel_ridge import KernelRidge

import bayesgp as bg


@pytest.mark.parametrize("seed", range(5))
def test_joint_is_marginal_times_conditional(seed):
    rng = np.random.default_rng(seed)
    root, (mean, x) = rng.normal(size=(5, 7)), rng.normal(size=(2, 5))
    covariance, seen = root @ root.T, rng.permutation(5)[:2]
    marginal = bg.marginalize_gaussian(mean, covariance, seen)
    conditional = bg.condition_gaussian(mean, covariance, seen, x[seen])
    parts = multivariate_normal(*marginal).logpdf(x[seen]) + multivariate_normal(*conditional).logpdf(
        np.delete(x, seen)
    )
    assert parts == pytest.approx(multivariate_normal(mean, covariance).logpdf(x))
    units = 10.0 ** rng.integers(-9, 9, 5)
    scaled = bg.condition_gaussian(mean * units, covariance * np.outer(units, units), seen, (x * units)[seen])
    assert_allclose(scaled.mean, conditional.mean * np.delete(units, seen))


@pytest.mark.parametrize("correlation", [0, 0.5, 0.99, 1])
def test_two_entries(correlation):
    given = bg.condition_gaussian(0, [[1, correlation], [correlation, 1]], 0, 2.0)
    assert_allclose([given.mean[0], given.sd[0] ** 2], [2 * correlation, 1 - correlation**2], atol=1e-12)


def test_tied_entries():
    assert_allclose(bg.condition_gaussian(0, np.ones((3, 3)), [0, 1], [2, 2]).draw(3), 2, atol=1e-6)
    with pytest.raises(ValueError, match="break that tie"):
        bg.condition_gaussian(0, np.ones((3, 3)), [0, 1], [2, 3])


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(12, 3))
    return X, X @ [1, -2, 0.5] + 0.3 * rng.standard_normal(12), rng.normal(size=(4, 3))


def test_weight_space_dual_form_and_gp_agree(data):
    X, y, new = data
    A, centre = np.array([[2, 0.5, 0], [0.5, 1, 0], [0, 0, 0.3]]), np.array([0.5, 0, -1])
    model = bg.BayesianLinearRegression(A, 0.09, prior_mean=centre).update(X, y)
    covariance = np.linalg.inv(np.linalg.inv(A) + X.T @ X / 0.09)
    assert_allclose(model.posterior.covariance, covariance)
    assert_allclose(model.posterior.mean, covariance @ (np.linalg.solve(A, centre) + X.T @ y / 0.09))

    S, dual = X @ A @ X.T + 0.09 * np.eye(12), model.dual()
    assert_allclose(dual.coefficients, np.linalg.solve(S, y - X @ centre))
    assert_allclose(dual.weights, model.posterior.mean)

    fit = bg.GP(bg.Linear(A=A, variance=1), lambda x: x @ centre, 0.09).condition(X, y)
    xr.testing.assert_allclose(model.predict(new), fit.predict(new))
    assert_allclose(
        [model.log_evidence, fit.log_marginal_likelihood], reference.log_likelihood(S, y - X @ centre)
    )


def test_the_dual_form_is_kernel_ridge(data):
    X, y, _ = data
    dual = bg.BayesianLinearRegression(noise_variance=0.5).update(X, y).dual()
    assert_allclose(dual.coefficients, KernelRidge(alpha=0.5).fit(X, y).dual_coef_)


def test_point_by_point_equals_all_at_once(data):
    X, y, _ = data
    start = model = bg.BayesianLinearRegression(
        [1, 2, 3], 0.09, features=lambda x: np.c_[x, x**2], intercept=True
    )
    for x, value in zip(X[:, 0], y, strict=True):
        step = model.predict(x)
        before, model = model, model.update(x, value)
        gain = multivariate_normal(step.f_mean, step.y_sd**2).logpdf(value)
        assert model.log_evidence - before.log_evidence == pytest.approx(gain)
    for part, whole in zip(model.posterior, start.update(X[:, 0], y).posterior, strict=True):
        assert_allclose(part, whole)
    assert_allclose(start.posterior.covariance, np.diag([1, 2, 3]))


def test_draws(data):
    X, y, new = data
    model = bg.BayesianLinearRegression(noise_variance=0.09).update(X, y)
    assert_allclose(np.cov(model.posterior.draw(400_000, 0).T), model.posterior.covariance, atol=5e-4)
    assert_allclose(model.draw(new, 20_000, random_seed=0).std(axis=0), model.predict(new).f_sd, rtol=0.03)


def test_timestamps_under_a_wide_prior():
    x = 1.7e9 + np.arange(50.0)
    model = bg.BayesianLinearRegression(1e24, 1e-4, intercept=True).update(x, 2 * (x - 1.7e9))
    assert model.posterior.mean[1] == pytest.approx(2, rel=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bg.condition_gaussian(0, np.eye(2), 2, 1.0), "among 2 entries"),
        (lambda: bg.condition_gaussian(0, np.eye(3), [0, 0], 1.0), "at most once"),
        (lambda: bg.marginalize_gaussian([0, 0], [[1, 2], [2, 1]], 0), "positive semi-definite"),
        (lambda: bg.marginalize_gaussian([0, 0, 0], np.eye(2), 0), "mean must be 2"),
        (lambda: bg.BayesianLinearRegression(-1), "prior_variance"),
        (lambda: bg.BayesianLinearRegression(1, 0), "noise_variance"),
        (lambda: bg.BayesianLinearRegression([1, 1]).update([1, 2], [1, 2]), "1 features, and 2 weights"),
        (lambda: bg.BayesianLinearRegression().prior, "not known yet"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()

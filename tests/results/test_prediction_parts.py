"""Components, slopes, covariances, several outputs and varying noise, against NumPy."""

import numpy as np
import pandas as pd
import pytest
import reference
import xarray as xr
from numpy.testing import assert_allclose
from reference import B_X, B_Y
from scipy.stats import norm

import bayesgp as bg

NEW = np.array([0.0, 3.0, 5.0, 7.5])
FIXED = bg.GP(bg.ExpQuad(1.5, variance=1.0), mean=0.0, noise_sd=0.2)


def posterior(**draws):
    """Each value lists the draws of one chain."""
    return xr.Dataset(
        {k: (("chain", "draw", *[f"{k}{a}" for a in range(np.ndim(v) - 1)]), [v]) for k, v in draws.items()}
    )


def conditional(k, X, y, points, noise=0.04, part=None):
    part = part or k
    return reference.conditional(k(X, X) + noise * np.eye(len(X)), part(points, X), part(points, points), y)


def smooth(A, B):
    return reference.expquad(A, B, 1.5)


def test_components_add_up_and_match():
    kernel = bg.ExpQuad(1.5, variance=1, name="smooth") + bg.Linear(variance=0.3, name="tilt") * bg.Matern52(
        4.0, variance=1, name="fade"
    )
    fit = bg.GP(kernel, mean=0.5, noise_sd=0.2).condition(B_X, B_Y)

    def tilt(A, B):
        return 0.3 * np.outer(A, B) * reference.matern52(A, B, 4.0)

    for name, part in (("smooth", smooth), ("tilt", tilt), ("fade", tilt)):
        mean, covariance = conditional(lambda A, B: smooth(A, B) + tilt(A, B), B_X, B_Y - 0.5, NEW, part=part)
        result = fit.predict(NEW, component=name, covariance=True)
        assert_allclose(result.f_mean, mean, atol=1e-9)
        assert_allclose(result.f_cov, covariance, atol=1e-9)
        assert "y_sd" not in result
    total = sum(fit.predict(NEW, component=name).f_mean for name in ("smooth", "tilt", "mean"))
    assert_allclose(total, fit.predict(NEW).f_mean)
    with pytest.raises(ValueError, match="Did you mean 'smooth'"):
        fit.predict(NEW, component="smoth")


@pytest.mark.parametrize(
    "kernel",
    [
        bg.Matern32([1.5, 2.0], variance=2),
        bg.Periodic(period=3, lengthscale=1, variance=1) * bg.RatQuad(2.0, alpha=1, variance=1)
        + bg.Linear(variance=0.1),
    ],
    ids=["Matern32", "composite"],
)
def test_slopes_are_limits_of_differences(kernel):
    rng, h = np.random.default_rng(0), 1e-4
    X = pd.DataFrame(rng.uniform(0, 5, (15, 2)), columns=["a", "b"])
    fit = bg.GP(kernel, mean=lambda x: x[:, 1] ** 2, noise_sd=0.2).condition(X, np.sin(X["b"]) + X["b"] ** 2)
    points = np.vstack([rng.uniform(0, 5, (3, 2)), X[:1]])
    both = fit.predict(np.vstack([points + [0, h], points - [0, h]]), covariance=True)
    difference = np.hstack([np.eye(4), -np.eye(4)]) / (2 * h)
    slope = fit.predict(points, derivative="b", covariance=True)
    assert_allclose(slope.f_mean, difference @ both.f_mean.values, atol=1e-3)
    assert_allclose(slope.f_cov, difference @ both.f_cov.values @ difference.T, atol=2e-3)
    assert_allclose(slope.f_sd**2, slope.f_cov.values.diagonal())


@pytest.mark.parametrize(
    "kernel",
    [
        bg.Matern12(1.0, variance=1),
        bg.ExpQuad(1.0, variance=1) + bg.White(variance=0.01),
        bg.Changepoint(bg.ExpQuad(1.0, variance=1), bg.Matern12(1.0, variance=1), location=5, width=0.05),
    ],
    ids=["Matern12", "White", "one side"],
)
def test_rough_kernels_have_no_slope(kernel):
    with pytest.raises(ValueError, match="too rough"):
        bg.GP(kernel, mean=0.0, noise_sd=0.2).condition(B_X, B_Y).predict(NEW, derivative=0)


def test_covariance_of_a_mixture():
    gp = bg.GP(bg.ExpQuad(variance=1.0), mean=0.0, noise_sd=0.2)
    lengthscales = [0.5, 3.0, 3.0]
    parts = [conditional(lambda A, B, s=s: reference.expquad(A, B, s), B_X, B_Y, NEW) for s in lengthscales]
    means, covariances = map(np.array, zip(*parts, strict=True))
    result = gp.condition(B_X, B_Y, posterior(lengthscale=lengthscales)).predict(NEW, covariance=True)
    assert_allclose(result.f_cov, covariances.mean(axis=0) + np.cov(means.T, ddof=0), atol=1e-9)


def test_several_outputs_equal_separate_fits():
    y = pd.DataFrame({"u": B_Y, "v": B_Y[::-1] + 3})
    both = bg.GP(FIXED.kernel, mean=[0.0, 3.0], noise_sd=0.2).condition(B_X, y)
    alone = {
        k: bg.GP(FIXED.kernel, mean=m, noise_sd=0.2).condition(B_X, y[k]) for k, m in (("u", 0), ("v", 3))
    }
    assert both.log_marginal_likelihood == pytest.approx(
        sum(f.log_marginal_likelihood for f in alone.values())
    )
    for k, (name, fit) in enumerate(alone.items()):
        for options in ({"covariance": True}, {"derivative": 0}):
            xr.testing.assert_allclose(
                both.predict(NEW, **options).sel(output=name, drop=True), fit.predict(NEW, **options)
            )
        assert_allclose(both.loo_predictive()["pit"].sel(output=name), fit.loo_predictive()["pit"])
        assert_allclose(both.log_density(B_X, y[["v", "u"]])[:, k], fit.log_density(B_X, y[name]))
    draws = both.draw(NEW, 4000, random_seed=0)
    assert_allclose(draws.std(axis=0), both.predict(NEW).f_sd, rtol=0.06)
    assert abs(np.corrcoef(draws[:, -1].T)[0, 1]) < 0.06


def test_likelihood_terms():
    terms = FIXED.condition(B_X, B_Y).likelihood_terms
    assert_allclose(terms, [1.770208, -1.048893, 2.5 * np.log(2 * np.pi)], atol=1e-6)


def test_loo_pit_is_that_of_refitting_without_the_row():
    """The draws are quantiles of the exact posterior, and the reference integrates on a grid."""
    grid = np.exp(np.linspace(-1.2, 1.2, 241))
    matrices = [reference.expquad(B_X, B_X, value) + 0.04 * np.eye(5) for value in grid]
    prior = norm(0, 0.3).pdf(np.log(grid))
    mass = prior * np.exp([reference.log_likelihood(S, B_Y) for S in matrices])
    draws = grid[np.searchsorted(mass.cumsum() / mass.sum(), (np.arange(2000) + 0.5) / 2000)]
    fit = bg.GP(bg.ExpQuad(variance=1.0), 0.0, 0.04).condition(B_X, B_Y, posterior(lengthscale=draws))
    for row, others in enumerate(~np.eye(5, dtype=bool)):
        weights, pits = prior.copy(), []
        for k, S in enumerate(matrices):
            weights[k] *= np.exp(reference.log_likelihood(S[others][:, others], B_Y[others]))
            mean, variance = reference.conditional(
                S[others][:, others], S[row, others], S[row, row], B_Y[others]
            )
            pits.append(norm(mean, np.sqrt(variance)).cdf(B_Y[row]))
        assert fit.loo_predictive()["pit"][row] == pytest.approx(np.average(pits, weights=weights), abs=2e-3)


def test_varying_noise_follows_its_formula_to_new_points():
    weights = np.array([-1.0, 0.5, 2.0])

    def noise(x):
        bumps = np.exp(-1.5 * (np.clip(x / 3, -1, 3)[:, None] - np.arange(3)) ** 2)
        return 0.04 * np.exp(bumps @ weights / bumps.sum(axis=1))

    gp = bg.GP(FIXED.kernel, mean=0.0, noise_sd=bg.VaryingNoise(knots=3))
    fit = gp.condition(B_X, B_Y, posterior(noise_variance=[0.04], noise_weights=[weights]))
    points = np.r_[NEW, 1e6]
    mean, covariance = conditional(smooth, B_X, B_Y, points, noise(B_X))
    assert_allclose(fit.predict(points).f_mean, mean, atol=1e-9)
    assert_allclose(fit.predict(points).y_sd ** 2, covariance.diagonal() + noise(points))


def test_varying_noise_is_learned():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 200)
    y = np.sin(x) + 0.03 * np.exp(0.3 * x) * rng.standard_normal(200)
    result = bg.GP(bg.ExpQuad(), noise_sd=bg.VaryingNoise()).find_MAP(x, y, starts=2).predict([1.0, 5.0, 9.0])
    assert_allclose(np.sqrt(result.y_sd**2 - result.f_sd**2), 0.03 * np.exp([0.3, 1.5, 2.7]), rtol=0.3)

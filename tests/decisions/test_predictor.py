"""`fit.predictor`, and the factorisations that `fit.predict` keeps."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import reference
import xarray as xr
from reference import B_X, B_Y

import bayesgp as bg
from bayesgp.model.problem import Problem
from bayesgp.results import ensemble
from bayesgp.solvers.dense import packed

pytestmark = pytest.mark.filterwarnings("ignore::bayesgp.FitWarning")
RNG = np.random.default_rng(0)
X, NEW = RNG.random((31, 2)), RNG.random((70, 2))
Y = np.sin(4 * X[:, 0]) + X[:, 1] + 0.1 * RNG.standard_normal(31)
LENGTHSCALES = RNG.uniform(0.3, 0.8, (6, 2))


def given(y=Y, lengthscales=LENGTHSCALES, **options):
    posterior = xr.Dataset({"lengthscale": (("chain", "draw", "k"), lengthscales[None])})
    return bg.GP(bg.Matern52(variance=1.3), **{"mean": 0.5, "noise_sd": 0.1} | options).condition(
        X, y, posterior
    )


def assert_gradients(predictor, points, **tolerances):
    for point, *gradients in zip(points, *predictor.gradient(points), strict=True):
        expected = reference.differences(lambda x: np.array(predictor(x))[:, 0], point)
        np.testing.assert_allclose(
            gradients, expected.swapaxes(0, 1), **{"rtol": 1e-5, "atol": 1e-7} | tolerances
        )


@pytest.mark.parametrize("rows", [1, 4, 7, 18])
def test_a_packed_factor_solves_as_the_square_one(rows):
    factor = np.triu(RNG.random((rows, rows))) + np.eye(rows)
    streams = packed.pack(factor)
    np.testing.assert_array_equal(np.triu(packed.unpack(streams, rows)), factor)
    for count in (1, 40):
        points = RNG.random((count, rows))
        forward, backward = points.copy(), points.copy()
        packed.whiten(streams, forward)
        packed.whiten_pullback(streams, backward)
        np.testing.assert_allclose([forward @ factor, backward @ factor.T], [points, points], atol=1e-12)


def test_it_is_the_mixture_of_the_draws_however_many_points_are_asked_for():
    means, variances = [], []
    for lengthscale in LENGTHSCALES:
        S, cross, prior = (
            reference.matern52(a, b, lengthscale, 1.3) for a, b in [(X, X), (NEW, X), (NEW, NEW)]
        )
        mean, covariance = reference.conditional(S + 0.01 * np.eye(31), cross, prior, Y - 0.5)
        means.append(mean + 0.5)
        variances.append(covariance.diagonal())
    expected = np.array([np.mean(means, 0), np.sqrt(np.mean(variances, 0) + np.var(means, 0))])
    fit = given()
    for count in (1, 20, 70):
        np.testing.assert_allclose(fit.predictor()(NEW[:count]), expected[:, :count], rtol=1e-9)
        result = fit.predict(NEW[:count])
        np.testing.assert_allclose([result.f_mean, result.f_sd], expected[:, :count], rtol=1e-9)


@pytest.mark.parametrize(
    ("y", "options"),
    [
        (Y, {}),
        (np.exp(Y), {"transform": "log"}),
        (np.c_[Y, Y**2], {}),
        (Y, {"mean": ["x0"]}),
        (Y, {"mean": lambda x: x[:, 0] ** 2 * x[:, 1]}),
    ],
    ids=["plain", "log", "outputs", "covariates", "mean function"],
)
def test_it_agrees_with_predict_and_its_gradients_with_differences(y, options):
    fit = given(y, **options)
    predictor, result = fit.predictor(), fit.predict(NEW)
    np.testing.assert_allclose(predictor(NEW[:3]), [result.f_mean[:3], result.f_sd[:3]], rtol=1e-9)
    np.testing.assert_allclose(fit.predictor(latent=True)(NEW)[1], result.latent_sd, rtol=1e-9)
    assert_gradients(predictor, NEW[:3])


def test_gradients_pass_through_a_warp_and_a_variance_that_varies():
    kernel = bg.Matern52([0.5, 0.5], variance=1).warp(lambda x: x**2).scale(lambda x: 1 + x[:, 0])
    assert_gradients(bg.GP(kernel, mean=0, noise_sd=0.1).condition(X, Y).predictor(), NEW[:3])


def test_the_published_slopes():
    fit = bg.GP(bg.ExpQuad(1.5, variance=1), mean=0, noise_sd=0.2).condition(B_X, B_Y)
    np.testing.assert_allclose(fit.predictor().gradient([3, 5])[0], [[-0.940094], [0.779543]], atol=1e-6)


def test_threads_share_it():
    predictor = given().predictor()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(predictor, NEW))
    np.testing.assert_array_equal(results, [predictor(point) for point in NEW])


def test_draws_beyond_the_memory_budget_are_factorised_again():
    fit = given()
    whole = fit.predictor()
    with pytest.warns(bg.FitWarning, match="room for 3"):
        half = fit.predictor(memory=0.55 * whole.nbytes)
    assert half.nbytes == whole.nbytes / 2
    np.testing.assert_allclose(half(NEW[:3]), whole(NEW[:3]), rtol=1e-9)


def test_bad_points_are_refused():
    predictor = given().predictor()
    for points, cause in [
        (np.array([[0, np.nan]]), "row 0"),
        (np.ones((2, 3)), "3 column"),
        (np.ones((0, 2)), "no rows"),
    ]:
        with pytest.raises(ValueError, match=cause):
            predictor(points)
    np.testing.assert_array_equal(predictor(pd.DataFrame(NEW)), predictor(NEW))


def test_a_second_prediction_factorises_nothing_until_other_fits_need_the_memory(monkeypatch):
    fit, other, calls, condition = given(), given(), [], Problem.condition
    monkeypatch.setattr(Problem, "condition", lambda *arguments: calls.append(1) or condition(*arguments))
    first = fit.predict(NEW[:2])
    xr.testing.assert_identical(fit.predict(NEW[:2]), first)
    fit.predict(NEW, derivative=0)
    assert len(calls) == 6
    monkeypatch.setattr(ensemble, "SHARED_MEMORY", 1.5 * fit.predictor().nbytes)
    other.predict(NEW)
    calls.clear()
    fit.predict(NEW)
    assert len(calls) == 6


def test_predict_thins_sampled_draws_alone(tmp_path):
    gp = bg.GP(bg.Matern52())
    fit = gp.sample(X, Y, sampler="independence", draws=150, random_seed=1, cores=1, progressbar=False)
    default, everything = fit.predict(NEW), fit.predict(NEW, draws="all")
    xr.testing.assert_identical(default, fit.predict(NEW, draws=256))
    assert 0 < np.abs((default.f_mean - everything.f_mean) / everything.f_sd).max() < 0.1
    xr.testing.assert_allclose(gp.condition(X, Y, fit.posterior).predict(NEW), everything)
    fit.save(tmp_path / "fit.nc")
    xr.testing.assert_allclose(bg.load(tmp_path / "fit.nc").predict(NEW), default)
    with pytest.raises(ValueError, match="or 'all'"):
        fit.predict(NEW, draws="most")

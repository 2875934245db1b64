"""The defaults on data that are clustered, wide, copied, rounded or far from zero."""

import gc
import warnings

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import reference
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import softmax

import bayesgp as bg
from bayesgp.data import ties

DEFAULT = bg.GP(bg.Matern52())
QUIET = {"random_seed": 1, "progressbar": False}


@pytest.fixture(autouse=True)
def no_rival_warnings():
    warnings.filterwarnings("ignore", "A rival optimum")


def rmse(fit, X, truth):
    return np.sqrt(np.mean((fit.predict(X, draws=50).f_mean.values - truth) ** 2))


def noise_sd(fit):
    return fit.posterior["noise_variance"].item() ** 0.5


def wave(rows=30):
    x = np.linspace(0, 10, rows)
    return x, np.sin(x) + 0.1 * np.random.default_rng(0).normal(size=rows)


# The mode


def test_idle_columns_leave_the_signal_and_the_noise():
    def f(X):
        return 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3]

    rng = np.random.default_rng(0)
    X = rng.random((60, 30))
    fit, new = DEFAULT.find_MAP(X, f(X) + rng.normal(size=60)), rng.random((500, 30))
    assert rmse(fit, new, f(new)) < 2.2
    assert noise_sd(fit) > 0.3


def test_a_default_prior_has_its_mode_on_the_log_scale_and_the_users_own_on_its_own():
    x, y = wave(12)
    grid = np.geomspace(0.05, 20, 4000)
    likelihood = [
        reference.log_likelihood(reference.matern52(x, x, ls) + 0.25 * np.eye(12), y) for ls in grid
    ]
    default = bg.GP(bg.Matern52(variance=1), 0, 0.25)
    low, median, high = default.priors(x, y).loc["lengthscale", ["2.5%", "median", "97.5%"]]
    mu, sigma = np.log(median), np.log(high / low) / 3.92
    own = bg.GP(bg.Matern52(bg.Prior("LogNormal", mu=mu, sigma=sigma), variance=1), 0, 0.25)
    on_log_scale = stats.norm(mu, sigma).logpdf(np.log(grid))
    for gp, prior in [(default, on_log_scale), (own, on_log_scale - np.log(grid))]:
        found = gp.find_MAP(x, y).posterior["lengthscale"].item()
        assert found == pytest.approx(grid[np.argmax(likelihood + prior)], rel=2e-3)


# Local scale


def surface(X):
    return np.sin(X[:, 0]) * np.cos(X[:, 1])


@pytest.mark.parametrize("priors", [True, False])
@pytest.mark.parametrize("apart", [(100, 100), (1e4, 0)])
def test_distant_sites_keep_their_detail(apart, priors):
    rng = np.random.default_rng(1)
    X = np.r_[rng.uniform(0, 10, (60, 2)), rng.uniform(0, 10, (60, 2)) + apart]
    y, new = surface(X) + 0.05 * rng.normal(size=120), rng.uniform(1, 9, (200, 2))
    assert rmse(DEFAULT.find_MAP(X, y, priors), new, surface(new)) < 0.15


def test_a_stray_row_hardly_moves_the_priors_or_the_map():
    rng = np.random.default_rng(0)
    X, new = rng.uniform(0, 7, (100, 2)), rng.uniform(0.5, 6.5, (200, 2))
    y = surface(X) + 0.05 * rng.normal(size=100)
    stray = np.r_[X, [[-3e3, -3e4]]], np.r_[y, 0.1]
    gp = bg.GP(bg.Matern52(), "linear")
    assert_allclose(gp.priors(*stray)["97.5%"], gp.priors(X, y)["97.5%"], rtol=0.15)
    assert rmse(DEFAULT.sample(*stray, "independence", **QUIET), new, surface(new)) < 0.06


@pytest.mark.parametrize(
    "kernel", [bg.Linear() + bg.Periodic(period=1), bg.Periodic(period=1) * bg.Linear(), bg.NeuralNetwork()]
)
def test_no_result_depends_on_where_the_inputs_have_their_zero(kernel):
    t = np.arange(60) / 12
    y = 5 + 1.2 * t + (1 + t / 5) * np.sin(2 * np.pi * t) + 0.2 * np.random.default_rng(0).normal(size=60)
    first, second = (bg.GP(kernel).find_MAP(t + zero, y).predict([6.25 + zero]) for zero in (0, 2015))
    assert_allclose([first.f_mean, first.f_sd], [second.f_mean, second.f_sd], rtol=1e-3)


def test_a_season_that_grows_linearly_keeps_its_size_at_the_centre():
    t = 2015 + np.arange(72) / 12
    f = (1 + (t - 2015) / 2) * np.sin(2 * np.pi * t)
    y = f + 0.1 * np.random.default_rng(0).normal(size=72)
    assert rmse(bg.GP(bg.Periodic(period=1) * bg.Linear()).find_MAP(t[:60], y[:60]), t[60:], f[60:]) < 0.15


def test_a_plane_has_a_slope_along_columns_in_any_unit():
    rng = np.random.default_rng(0)
    X = rng.normal([4e4, 0.05], [1e4, 0.01], (80, 2))
    fit = bg.GP(bg.Linear()).find_MAP(X, X @ [5e-5, 100] + 0.1 * rng.normal(size=80))
    assert_allclose([fit.predict(X[:1], derivative=k).f_mean.item() for k in (0, 1)], [5e-5, 100], rtol=0.06)


def test_with_a_fixed_mean_a_line_passes_through_the_origin():
    x = np.linspace(5, 6, 8)
    assert bg.GP(bg.Linear(), 0.0, 0.01).find_MAP(x, 2 * x + 1).predict([0.0]).f_mean.item() == 0


# Periods


@pytest.mark.parametrize(
    ("period", "prior"), [(3.1234, None), (0.4321, None), (3.1234, bg.Prior("Uniform", lower=2.5, upper=4))]
)
def test_irregular_times_resolve_periods_below_their_spacing(period, prior):
    rng = np.random.default_rng(0)
    t = rng.uniform(0, 1400, 110)
    y = (
        np.sin(2 * np.pi * t / period)
        + 0.3 * np.sin(4 * np.pi * t / period + 1)
        + 0.07 * rng.normal(size=110)
    )
    fit = bg.GP(bg.Periodic(period=prior)).find_MAP(t, y)
    assert fit.posterior["period"].item() == pytest.approx(period, rel=1e-4)


def test_a_period_is_found_from_bursts_of_rows_and_as_a_function_of_a_variable():
    rng = np.random.default_rng(3)
    t = (rng.uniform(0, 300, 25)[:, None] + 0.01 * np.arange(4)).ravel()
    y = np.sin(2 * np.pi * t / 3.3) + 0.1 * rng.normal(size=100)
    assert bg.GP(bg.Periodic()).find_MAP(t, y).posterior["period"].item() == pytest.approx(3.3, rel=1e-3)
    with pm.Model():
        fit = bg.GP(bg.Periodic(period=pm.math.exp(pm.Normal("log_period", 2, 1.5)))).find_MAP(t, y)
    assert np.exp(fit.posterior["log_period"].item()) == pytest.approx(3.3, rel=1e-3)


def test_aliases_and_multiples_are_weighed_as_by_quadrature():
    x = np.arange(30.0)
    y = np.sin(2 * np.pi * x / 2.4) + 0.4 * np.random.default_rng(2).normal(size=30)
    prior = bg.Prior("LogNormal", mu=0.3, sigma=1.0)  # It gives mass to more than a dozen modes.
    gp = bg.GP(bg.Periodic(period=prior, lengthscale=1.5, variance=1), 0, noise_sd=0.4)
    frequency = np.arange(0.02, 25, 5e-4)
    S = np.exp(-2 * np.sin(np.pi * frequency[:, None] * x) ** 2 / 1.5**2)[
        :, np.abs(x[:, None] - x).astype(int)
    ]
    S += 0.16 * np.eye(30)
    likelihood = -(np.linalg.slogdet(S)[1] + np.linalg.solve(S, y[:, None])[..., 0] @ y) / 2
    mass = softmax(likelihood + stats.norm(0.3, 1).logpdf(-np.log(frequency)) - np.log(frequency))
    edges = [0, 0.35, 0.5, 1, 2, 3, 100]
    for seed in (1, 2):
        fit = gp.sample(x, y, random_seed=seed, progressbar=False)
        periods = fit.posterior["period"].values
        shares = np.histogram(periods, edges)[0] / periods.size
        assert_allclose(shares, np.histogram(1 / frequency, edges, weights=mass)[0], atol=0.05)
        assert (fit.modes["mass"] > 0).sum() > 8


def test_the_many_peaks_of_a_weak_signal_are_weighed_as_by_quadrature():
    rng = np.random.default_rng(3)
    x = np.sort(rng.uniform(0, 300, 30))
    y = 0.9 * np.sin(2 * np.pi * x / 4.3) + 0.7 * rng.normal(size=30)
    frequency = np.arange(0.005, 4, 2e-4)
    S = 0.2 * np.cos(2 * np.pi * frequency[:, None, None] * (x[:, None] - x)) + 0.8 * np.eye(30)
    likelihood = -(np.linalg.slogdet(S)[1] + np.linalg.solve(S, y[:, None])[..., 0] @ y) / 2
    mass = softmax(likelihood + stats.norm(1.6, 0.8).logpdf(-np.log(frequency)) - np.log(frequency))
    gp = bg.GP(bg.Cosine(period=bg.Prior("LogNormal", mu=1.6, sigma=0.8), variance=0.2), 0, 0.8)
    periods, edges = gp.sample(x, y, **QUIET).posterior["period"].values, [0, 2, 4.2, 4.4, 10, 1e9]
    shares = np.histogram(periods, edges)[0] / periods.size
    assert_allclose(shares, np.histogram(1 / frequency, edges, weights=mass)[0], atol=0.04)


# Updates


@pytest.mark.parametrize("method", ["find_MAP", "sample"])
def test_a_chain_of_updates_finds_detail_as_a_fresh_fit_does(method):
    def f(x):
        return np.sin(x / 8) + 0.5 * np.sin(5 * x)

    rng = np.random.default_rng(0)
    x = np.r_[np.sort(rng.uniform(0, 100, 40)), 50 + np.arange(30) * 0.05]
    y, new = f(x) + 0.02 * rng.normal(size=70), np.linspace(50.02, 51.4, 30)
    fit = getattr(DEFAULT, method)(x[:40], y[:40], **QUIET)
    for k in range(40, 70, 3):
        fit = fit.update(x[k : k + 3], y[k : k + 3], random_seed=k)
    assert rmse(fit, new, f(new)) < 0.015


def test_an_update_leaves_given_values_their_meaning():
    x = np.arange(40.0)
    gp = bg.GP(bg.Matern52(1, variance=0.01), "linear", 0.01)
    fit = gp.condition(x[:20], 2 * x[:20], {"mean": 19.0, "slope": 2.0})
    assert fit.update(x[20:], 2 * x[20:]).predict([50.0]).f_mean.item() == pytest.approx(100)


# Copies and ties


@pytest.mark.parametrize("decimals", [16, 1])
def test_copies_of_rows_count_once(decimals, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 2))
    y = (np.sin(X[:, 0]) + 0.5 * X[:, 1] + 0.3 * rng.normal(size=60)).round(decimals)
    rows = np.r_[0:60, 0:15, 3]
    plain, copied = DEFAULT.find_MAP(X, y, False), DEFAULT.find_MAP(X[rows], y[rows], False)
    copied.save(tmp_path / "fit.nc")
    for fit in (copied, bg.load(tmp_path / "fit.nc")):
        assert noise_sd(fit) == pytest.approx(noise_sd(plain))
        assert fit.data.rows == 76 and "16 row(s) are copies" in fit.notes[0]
        assert_allclose(fit.loo_predictive()["mean"], plain.loo_predictive()["mean"].values[rows])


@pytest.mark.parametrize("written", [lambda a: a.astype(np.float32), lambda a: a.round(4)])
def test_copies_that_differ_in_their_last_digits_count_once(written):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 2))
    y = np.sin(X[:, 0]) + 0.3 * rng.normal(size=60)
    merged = DEFAULT.find_MAP(np.vstack([X, written(X[:20])]), np.r_[y, written(y[:20])])
    assert noise_sd(merged) == pytest.approx(noise_sd(DEFAULT.find_MAP(X, y)))


def test_rows_that_are_close_by_chance_are_not_copies():
    x = np.random.default_rng(0).uniform(0, 10, (20_000, 1))
    assert_allclose(ties.find_originals(x, np.sin(x)), np.arange(20_000))


def test_under_a_fixed_noise_every_row_counts():
    fit = bg.GP(bg.ExpQuad(1, variance=1), 0, 1).condition([0, 0, 50, 99], [2, 2, 0, 1])
    assert fit.predict([0]).f_mean.item() == pytest.approx(4 / 3)


@pytest.mark.parametrize(("noise", "copies"), [(0.02, True), (0.6, False), (3.0, False)])
def test_ties_among_rounded_replicates_are_copies_only_if_chance_cannot_explain_them(noise, copies):
    x = np.repeat(np.linspace(0, 10, 40), 4)
    y = np.round(4 * np.sin(x) + noise * np.random.default_rng(0).normal(size=160))
    assert (len(set(ties.find_originals(x[:, None], y[:, None]))) < 160) == copies
    assert 0.8 < noise_sd(DEFAULT.find_MAP(x, y, False)) / np.std(y - 4 * np.sin(x)) < 1.25


def test_dry_days_among_replicates_are_not_copies():
    rng = np.random.default_rng(0)
    x, y = np.repeat(np.arange(20.0), 12), rng.exponential(size=240) * (rng.random(240) < 0.5)
    assert_allclose(ties.find_originals(x[:, None], y[:, None]), np.arange(240))


def test_the_steps_of_a_rounded_y_are_noise():
    x = np.linspace(0, 10, 200)
    fit = bg.GP(bg.Matern12()).find_MAP(x, np.round(3 * np.sin(x)), priors=False)
    assert noise_sd(fit) >= 12**-0.5


# Several outputs


@pytest.mark.parametrize("mean", ["constant", "linear"])
def test_correlated_outputs_have_their_own_levels_and_noise(mean):
    rng, x = np.random.default_rng(2), np.linspace(0, 10, 50)
    pressure = 1013 + 50 * np.sin(x) + 2.5 * rng.normal(size=50)
    warmth = 15 + 2 * np.sin(x) + 0.1 * rng.normal(size=50)
    X = pd.DataFrame({"x": np.r_[x, x[:30]], "output": ["pressure"] * 50 + ["warmth"] * 30})
    fit = bg.GP(bg.ExpQuad() * bg.Coregion("output"), mean).find_MAP(X, np.r_[pressure, warmth[:30]])
    new = pd.DataFrame({"x": x[30:], "output": "warmth"})
    assert rmse(fit, new, 15 + 2 * np.sin(x[30:])) < 0.15
    assert fit.predict({"x": 3.0, "output": "warmth"}).y_sd.item() == pytest.approx(0.1, rel=0.4)


def test_columns_of_y_have_their_own_scales():
    rng, x, new = np.random.default_rng(0), np.linspace(0, 10, 50), np.array([9.5, 11.0])
    y = np.c_[101300 + 500 * np.sin(x), 15 + 2 * np.cos(x)] + [25, 0.1] * rng.normal(size=(50, 2))
    fit = DEFAULT.find_MAP(x, y)
    point = {name: values.values[0, 0] for name, values in fit.posterior.items()}
    noise, scales = point["noise_variance"], np.array([1, point["output_scale"]])
    assert_allclose(scales * noise**0.5, [25, 0.1], rtol=0.25)

    def k(a, b):
        return reference.matern52(a, b, point["lengthscale"], point["variance"])

    result, total = fit.predict(new, covariance=True), 0.0
    for j, (scale, residual) in enumerate(zip(scales, (y - point["mean"]).T, strict=True)):
        S = scale**2 * (k(x, x) + noise * np.eye(50))
        mean, covariance = reference.conditional(S, scale**2 * k(new, x), scale**2 * k(new, new), residual)
        assert_allclose(result.f_mean[:, j], point["mean"][j] + mean)
        assert_allclose(result.f_cov[j], covariance, rtol=1e-6, atol=1e-12 * covariance.max())
        assert_allclose(result.y_sd[:, j] ** 2, covariance.diagonal() + scale**2 * noise)
        assert_allclose(fit.loo().elpd_i[:, j], reference.brute_force_loo(S, residual), rtol=1e-6)
        total += reference.log_likelihood(S, residual)
    assert fit.log_marginal_likelihood == pytest.approx(total)
    assert_allclose(fit.draw(new, 4000, random_seed=0).std(axis=0), result.f_sd, rtol=0.05)


def test_columns_in_different_units_under_one_stated_noise_get_a_warning():
    x, y = wave()
    with pytest.warns(bg.FitWarning, match="differ in scale"):
        bg.GP(bg.Matern52(), noise_sd=0.1).find_MAP(x, np.c_[y, 100 * y[::-1]])


def test_relevance_is_integrated_accurately_and_shows_its_error():
    X = np.random.default_rng(0).uniform(-1, 1, (150, 3))
    shares = bg.GP(bg.ExpQuad(), noise_sd=1e-3).find_MAP(X, X[:, 0] * (1 + X[:, 1])).relevance()
    assert shares.to_dict() == pytest.approx({"x0": 1.0, "x1": 0.25, "x2": 0.0}, abs=0.01)
    assert max(shares.attrs["standard_error"].values()) < 0.01 and "standard_error" in repr(shares)


# Round-off


def test_the_floor_leaves_a_small_stated_noise_alone():
    x, new = np.linspace(0, 1, 40), np.linspace(0, 1, 11)
    fit = bg.GP(bg.ExpQuad(2.0, variance=1e4), mean=0.0, noise_sd=1e-3).condition(x, np.sin(x))
    S, cross = reference.expquad(x, x, 2.0, 1e4) + 1e-6 * np.eye(40), reference.expquad(new, x, 2.0, 1e4)
    explained = np.sum(np.linalg.solve(np.linalg.cholesky(S), cross.T) ** 2, axis=0)
    assert_allclose(fit.predict(new).f_sd ** 2, 1e4 - explained, rtol=1e-3)


def test_noise_free_data_leave_some_doubt_between_the_rows():
    x, new = np.linspace(0, 10, 299), np.random.default_rng(0).uniform(0, 10, 200)
    fit = DEFAULT.find_MAP(x, x * x)
    result = fit.predict(new)
    assert (np.abs(result.f_mean - new**2) < 3 * result.f_sd).all()
    assert fit.converged and len(fit.modes) == 1


# The user's PyMC variables and priors


@pytest.mark.parametrize("made_inside", [True, False])
def test_a_variable_keeps_its_transform_after_the_with_block(made_inside):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, (40, 2))
    y = np.sin(1.5 * X[:, 1]) + 0.05 * X[:, 0] + 0.1 * rng.normal(size=40)
    with pm.Model() as model:
        ordered = {"transform": pm.distributions.transforms.ordered, "initval": [1, 2]}
        lengths = pm.LogNormal("lengths", 1, 1, shape=2, **ordered)
        gp = bg.GP(bg.Matern52(lengths))
    gp = gp if made_inside else bg.GP(bg.Matern52(lengths))
    first, second = gp.find_MAP(X, y).posterior["lengths"].values.ravel()
    assert first <= second
    with pytest.warns(bg.FitWarning, match="log 2 for an ordered pair"):
        gp.find_MAP(X, y).evidence(error=0.1)
    with model:
        pm.Potential("short", -lengths.sum())
    with pytest.raises(ValueError, match="other data or potentials"):
        gp.find_MAP(X, y)


def test_a_variable_whose_model_is_gone_gets_a_warning():
    with pm.Model():
        length = pm.LogNormal("length")
    gc.collect()
    with pytest.warns(bg.FitWarning, match="model of 'length' no longer exists"):
        bg.GP(bg.Matern52(length)).find_MAP(*wave())


def test_set_data_changes_later_fits_and_no_earlier_one():
    with pm.Model():
        gp = bg.GP(bg.Matern52(), noise_sd=pm.Data("error", 0.1))
        fit = gp.find_MAP(*wave())
        before = fit.predict([5.0]).y_sd.item()
        pm.set_data({"error": 3.0})
        assert gp.find_MAP(*wave()).predict([5.0]).y_sd.item() > 3
    assert fit.predict([5.0]).y_sd.item() == before < 0.2


@pytest.mark.parametrize(
    ("prior", "whole"),
    [
        (bg.Prior("TruncatedNormal", mu=2, sigma=2, upper=2), stats.truncnorm(-np.inf, 0, 2, 2)),
        (bg.Prior("SkewNormal", mu=0.5, sigma=2, alpha=1), stats.skewnorm(1, 0.5, 2)),
        (bg.Prior("Uniform", lower=-1, upper=3), stats.uniform(-1, 4)),
    ],
)
def test_a_prior_that_is_cut_off_at_zero_gives_the_evidence_of_quadrature(prior, whole):
    x, y = wave(8)
    grid = np.linspace(0, min(whole.support()[1], 12), 2001)[1:]
    likelihood = [reference.log_likelihood(reference.matern52(x, x, ls) + 0.25 * np.eye(8), y) for ls in grid]
    evidence = np.log(np.trapezoid(np.exp(likelihood) * whole.pdf(grid), grid) / whole.sf(0))
    fit = bg.GP(bg.Matern52(prior, variance=1), 0, 0.25).sample(x, y, **QUIET)
    assert fit.converged
    assert fit.evidence().value == pytest.approx(evidence, abs=0.04)


def test_other_numbers_in_a_prior_need_no_compilation(monkeypatch):
    def fitted(mu):
        gp = bg.GP(bg.Matern52(bg.Prior("LogNormal", mu=mu, sigma=0.01)))
        return gp.find_MAP(*wave()).posterior["lengthscale"].item()

    fitted(0.0)
    monkeypatch.setattr("bayesgp.inference.objective.compiled.CompiledModel", None)
    assert fitted(1.0) == pytest.approx(np.e, rel=0.01)

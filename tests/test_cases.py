"""Small inputs with known answers: each is a kind of fault that users of GP libraries have met."""

import datetime
import subprocess
import sys
import tracemalloc

import arviz as az
import numpy as np
import pandas as pd
import polars as pl
import pytest
import reference
from reference import B_X, B_Y
from scipy.stats import norm

import bayesgp as bg

NEW = np.array([3.0, 5.0])
LML, MEAN, F_SD, Y_SD = -5.316007, [-0.309884, -0.378827], [0.198965, 0.298027], [0.282112, 0.358915]
LOO = np.array([-0.668967, -0.619457, -0.346951, -1.127080, -1.221372])


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-6, rtol=0)


def case_b(lengthscale=1.5, sd=1.0, mean=0, noise_sd=0.2):
    return bg.GP(bg.ExpQuad(lengthscale, sd=sd), mean=mean, noise_sd=noise_sd)


def assert_b(fit, new=NEW):
    prediction = fit.predict(new)
    close(fit.log_marginal_likelihood, LML)
    close([prediction.f_mean, prediction.f_sd, prediction.y_sd], [MEAN, F_SD, Y_SD])


def test_b():
    fit = case_b().condition(B_X, B_Y)
    assert_b(fit)
    close(fit.likelihood_terms[["data_fit", "complexity"]], [1.770208, -1.048893])
    close(fit.loo().elpd_i, LOO)
    close(fit.predict(NEW, prob=0.5).y_upper, norm.ppf(0.75, MEAN, Y_SD))
    np.testing.assert_allclose(fit.log_density(NEW, [0, 0]), norm.logpdf(0, MEAN, Y_SD), atol=1e-5)
    close(fit.predict([3]).f_mean, fit.predict([3, 100]).f_mean[0])


def test_a_column_of_y_and_shuffled_rows():
    order = [3, 0, 4, 2, 1]
    fit = case_b().condition(B_X[order], B_Y[order, None])
    assert_b(fit)
    close(fit.idata["log_likelihood"]["y"].squeeze(), LOO[order])


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.uint8])
def test_other_number_types(dtype):
    assert_b(case_b(3.0).condition((2 * B_X).astype(dtype), B_Y), (2 * NEW).astype(dtype))


def test_timestamps():
    assert_b(case_b().condition(B_X + 1.7e9, B_Y), NEW + 1.7e9)


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("zone", [None, datetime.UTC])
def test_dates_are_measured_in_days(table, zone):
    def dates(days):
        return table(
            {"when": [datetime.datetime(2020, 1, 1, tzinfo=zone) + datetime.timedelta(d) for d in days]}
        )

    fit = case_b(pd.Timedelta(hours=36)).condition(dates(B_X), B_Y)
    assert_b(fit, dates(NEW))
    assert fit.predict(dates(NEW))["when"].values[0] == np.datetime64("2020-01-04")
    with pytest.raises(ValueError, match="holds numbers, and the fit has dates"):
        fit.predict(NEW)


def test_tiny_y():
    fit = case_b(sd=1e-4, noise_sd=0.2e-4).condition(B_X, 1e-4 * B_Y)
    close(fit.log_marginal_likelihood, 40.735694)
    close([1e4 * fit.predict(NEW).f_mean, 1e4 * fit.predict(NEW).f_sd], [MEAN, F_SD])


@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_extreme_units(unit):
    close(case_b(sd=unit, noise_sd=0.2 * unit).condition(B_X, unit * B_Y).predict(NEW).f_mean / unit, MEAN)


def test_a_fixed_mean():
    fit = case_b(mean=5).find_MAP(B_X, B_Y + 5)
    close(fit.log_marginal_likelihood, LML)
    close(fit.predict([1000]).f_mean, 5)


@pytest.mark.parametrize(
    ("X", "y", "yerr", "message"),
    [
        ([0, 1, np.nan], [1, 2, 3], None, r"X has a missing value \(NaN\) in row 2"),
        ([[0, 1], [1, np.inf]], [1, 2], None, "X, column 1, has an infinite value in row 1"),
        ([0, 1, 2], [1, None, 3], None, "y has a missing value .* in row 1"),
        ([0, 1, 2], np.ma.masked_equal([1, 2, 3], 3), None, "y has a missing value .* in row 2"),
        (pl.DataFrame({"a": [1, None]}), [1, 2], None, "X, column 'a', has a missing value .* in row 1"),
        ([0, 1, 2], [1, 2], None, "X has 3 rows and y has 2"),
        ([], [], None, "X has no rows"),
        ([0, "one", 2], [1, 2, 3], None, "X has text .* in row 1: 'one'"),
        (pd.DataFrame({"a": [1, 2], "b": ["u", "v"]}), [1, 2], None, "X, column 'b', has text"),
        ([0, 1], [1j, 2], None, "y has .* not a real number"),
        ([[0, 1], [2]], [1, 2], None, "rows of X are not all of one length"),
        ([0, 1], [1, 2], [0.1, -0.1], "yerr has a negative value in row 1"),
        ([0, 1, 2], [1, 2, 3], [0.1, 0.1], "one for each of 3 rows"),
    ],
)
def test_bad_data_are_named(X, y, yerr, message):
    with pytest.raises(ValueError, match=message):
        bg.GP(bg.Matern52()).sample(X, y, yerr=yerr)


def test_columns_are_matched_by_name():
    table = pd.DataFrame({"a": B_X, "b": B_X**2})
    fit = case_b([1.0, 9.0]).condition(table, B_Y)
    expected = fit.predict(table.to_numpy()).f_mean
    close(fit.predict(table.assign(c="unused")).f_mean, expected)
    close(fit.predict(table[["b", "a"]]).f_mean, expected)
    close(fit.predict(pl.DataFrame({"b": B_X**2, "a": B_X})).f_mean, expected)
    for bad, message in [
        (table[["a"]], r"lacks the columns \['b'\]"),
        (table.assign(c=1).to_numpy(), "has 3 column"),
        (B_X, "has 1 column"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit.predict(bad)


def test_later_changes_to_the_inputs_do_not_reach_a_fit():
    X, y = B_X.copy(), B_Y.copy()
    fit = case_b().condition(X, y)
    X[:], y[:] = 0, 0
    assert_b(fit)


def test_repeated_inputs():
    prediction = case_b(noise_sd=1).condition([0, 0], [1, 3]).predict([0])
    close([prediction.f_mean, prediction.f_sd**2], [[4 / 3], [1 / 3]])
    with pytest.raises(ValueError, match="Rows 0 and 1 of X are equal"):
        case_b(noise_sd=0).condition([0, 0], [1, 3])
    with pytest.raises(ValueError, match="Rows 0 and 1 of X are equal in the columns that the kernel reads"):
        bg.GP(bg.ExpQuad(1, variance=1, columns=0), 0, 0).condition([[0, 1], [0, 2]], [1, 3])
    with pytest.warns(bg.FitWarning, match="no noise, yet misses row"):
        case_b(noise_sd=0).condition([0, 1e-9], [1, 3])


def test_known_errors():
    fit = case_b(noise_sd=0).condition(B_X, B_Y, yerr=[0.1, 0.1, 0.5, 0.1, 0.1])
    prediction = fit.predict(NEW)
    close(prediction.f_mean, [-0.338250, -0.385312])
    assert "y_sd" not in prediction
    close(fit.predict(NEW, yerr=[0.3, 0]).y_sd, np.hypot(prediction.f_sd.values, [0.3, 0]))
    with pytest.raises(ValueError, match="Pass `yerr`"):
        fit.log_density(B_X, B_Y)


def test_the_prediction_is_the_mixture_over_the_draws():
    lengths = [0.5, 3.0]
    fit = case_b(None).condition(B_X, B_Y, az.from_dict({"posterior": {"lengthscale": np.array([lengths])}}))
    prediction = fit.predict([3])
    close([prediction.f_mean, prediction.f_sd], [[-0.085723], [0.576977]])
    parts = [case_b(length).condition(B_X, B_Y).predict([3]) for length in lengths]
    for bound, sd, level in [
        ("f_lower", "f_sd", 0.025),
        ("f_upper", "f_sd", 0.975),
        ("y_upper", "y_sd", 0.975),
    ]:
        assert np.mean([norm.cdf(prediction[bound], p.f_mean, p[sd]) for p in parts]) == pytest.approx(
            level, abs=1e-8
        )
    close(np.exp(fit.log_density([3], [0.4])), np.mean([norm.pdf(0.4, p.f_mean, p.y_sd) for p in parts]))


def test_joint_draws():
    fit, X = case_b().condition(B_X, B_Y), np.r_[np.linspace(0, 6, 290), np.linspace(0, 6, 290)[::29]]
    draws = fit.draw(X, 4000, random_seed=0)
    np.testing.assert_allclose(draws[:, 290:], draws[:, :290:29], atol=1e-7)
    S = reference.expquad(B_X, B_X, 1.5) + 0.04 * np.eye(5)
    mean, covariance = reference.conditional(
        S, reference.expquad(X, B_X, 1.5), reference.expquad(X, X, 1.5), B_Y
    )
    np.testing.assert_allclose(draws.mean(axis=0), mean, atol=0.02)
    np.testing.assert_allclose(np.cov(draws.T), covariance, atol=0.008)


def test_prior_draws():
    draws = case_b(mean=2).draw_prior(B_X, 20_000, random_seed=0)
    np.testing.assert_allclose(draws.mean(axis=0), 2, atol=0.03)
    np.testing.assert_allclose(np.cov(draws.T), reference.expquad(B_X, B_X, 1.5), atol=0.04)
    mixed = case_b(sd=bg.Prior("HalfNormal", sigma=3)).draw_prior(B_X, 2000, random_seed=0)
    assert mixed.std() == pytest.approx(3, rel=0.1)
    assert np.isfinite(bg.GP(bg.Matern52()).draw_prior(B_X, 3)).all()


def test_no_noise():
    table = bg.datasets.six_point_sine()
    fit = case_b(2.05, noise_sd=0).condition(table["x"], table["y"])
    close(fit.predict(table["x"]).f_mean, table["y"])
    prediction = fit.predict([0, 2, 5.5, 10])
    close(prediction.f_mean, [0.618455, 0.722100, -0.756439, -0.423009])
    close(prediction.f_sd, [0.343634, 0.122039, 0.045925, 0.174224])
    assert fit.jitter == pytest.approx(10 * 6 * np.finfo(float).eps, rel=1e-9, abs=0)
    assert "Jitter 1.3e-14" in repr(fit)


def test_too_little_data_for_default_priors():
    with pytest.raises(ValueError, match="only one row"):
        bg.GP(bg.Matern52()).sample([1.0], [2.0])
    with pytest.raises(ValueError, match="y is constant"):
        bg.GP(bg.Matern52()).find_MAP(B_X, np.full(5, 0.1))
    close(case_b(noise_sd=1).condition([0], [2]).predict([0]).f_mean, 1)


def test_many_new_points_need_no_square_array():
    fit = case_b().condition(B_X, B_Y)
    fit.predict(NEW)
    tracemalloc.start()
    prediction = fit.predict(np.r_[np.linspace(0, 6, 100_000), NEW])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    close(prediction.f_sd[-2:], F_SD)
    assert peak < 50e6


def test_a_problem_too_large_for_memory_is_refused():
    X = np.random.default_rng(0).random((400_000, 2))
    with pytest.raises(MemoryError, match=r"needs 1,28\d\.\d GB"):
        bg.GP(bg.ExpQuad(), solver=bg.Dense()).sample(X, X[:, 0])


def test_comparing_fits_to_different_data():
    fit = case_b().condition(B_X, B_Y)
    for other in (case_b().condition(B_X, B_Y + 1), case_b().condition(B_X + 1, B_Y)):
        with pytest.raises(ValueError, match="different data"):
            bg.compare({"a": fit, "b": other})


def test_importing_changes_no_global_state():
    script = """
import os, warnings, numpy as np, pymc, pytensor, scipy.stats, threadpoolctl, sys
import pytensor.link.numba.dispatch
def state():
    return (dict(os.environ), np.geterr(), str(pytensor.config), sorted(pytensor.compile.optdb._names),
            threadpoolctl.threadpool_info(), list(warnings.filters), list(sys.meta_path))
state()
before = state()
import bayesgp
bayesgp.GP
assert [(a, b) for a, b in zip(before, state()) if a != b] == [], [(a, b) for a, b in zip(before, state()) if a != b]
assert "jax" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)

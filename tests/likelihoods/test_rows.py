"""What each likelihood takes, what it refuses, and what it makes of extreme data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference import B_X, B_Y
from scipy import stats

import bayesgp as bg

KERNEL = bg.ExpQuad(1.5, variance=1)
COUNTS = [3, 7, 2, 0, 4]
pytestmark = pytest.mark.filterwarnings("ignore::bayesgp.FitWarning")


@pytest.mark.parametrize(
    "y",
    [
        ["yes", "yes", "no", "no", "yes"],
        [True, True, False, False, True],
        [1, 1, -1, -1, 1],
        pd.Series(pd.Categorical(["high", "high", "low", "low", "high"], ["low", "high"], ordered=True)),
    ],
)
def test_any_two_labels_give_the_same_fit(y):
    fit = bg.GP(KERNEL, 0, likelihood="bernoulli").condition(B_X, y)
    assert fit.predict([3]).f_mean.item() == pytest.approx(0.403, abs=1e-3)
    assert np.exp(fit.log_density([3], y[:1])).item() == pytest.approx(0.403, abs=1e-3)


@pytest.mark.parametrize(
    ("likelihood", "y", "rows", "message"),
    [
        ("poisson", [3, -1, 2, 0, 4], {}, "negative count.* row 1|row 1.*negative count"),
        ("poisson", [3, 7, 2.5, 0, 4], {}, "whole number.* row 2|row 2.*whole number"),
        ("poisson", COUNTS, {"exposure": [1, 0, 1, 1, 1]}, "`exposure` of 0"),
        ("poisson", COUNTS, {"exposure": [1, 2]}, "exposure has shape"),
        ("poisson", COUNTS, {"censored": [0, 1, 0, 0, 0]}, "takes no `censored`"),
        ("binomial", COUNTS, {"trials": 5}, "more successes than `trials`"),
        ("binomial", COUNTS, {}, "needs `trials=`"),
        ("bernoulli", ["a", "b", "a", "c", "b"], {}, "'c', is in row 3"),
        ("gamma", COUNTS, {}, "not positive"),
        ("gaussian", B_Y, {"exposure": 2}, "takes no `exposure`"),
        ("gaussian", B_Y, {"censored": [True, False, False, False, False]}, "which side"),
        ("posson", COUNTS, {}, "'poisson'"),
    ],
)
def test_bad_rows_are_named(likelihood, y, rows, message):
    with pytest.raises(ValueError, match=message):
        bg.GP(KERNEL, likelihood=likelihood).find_MAP(B_X, y, **rows)


X = np.linspace(0, 10, 40)


def fitted(likelihood, y, **rows):
    return bg.GP(bg.Matern52(), likelihood=likelihood).find_MAP(X, y, **rows).predict(X)


def test_no_counts_give_a_low_rate():
    found = fitted("poisson", np.zeros(40))
    assert np.all((found.f_mean > 0) & (found.f_mean < 0.1)) and np.all(found.y_median == 0)


def test_one_class_is_likely_and_not_certain():
    found = fitted("bernoulli", np.ones(40))
    assert np.all((found.f_mean > 0.9) & (found.f_mean < 1))


def test_classes_that_a_point_separates():
    found = fitted("bernoulli", X > 5)
    assert np.array_equal(found.f_mean > 0.5, X > 5) and found.f_mean[0] < 0.1


def test_counts_near_a_million():
    rate = 1e6 * np.exp(0.01 * np.sin(X))
    found = fitted("poisson", np.random.default_rng(0).poisson(rate))
    assert np.abs(found.f_mean - rate).max() < 2000
    assert_allclose(found.y_upper - found.y_lower, 2 * 1.96 * found.y_sd, rtol=0.01)


def test_the_unit_of_exposure_only_scales_the_rate():
    rng = np.random.default_rng(0)
    exposure = rng.uniform(0, 3, 40).round()
    y = rng.poisson(exposure * np.exp(np.sin(X)))
    one, other = (fitted("poisson", y, exposure=unit * exposure) for unit in (1, 1e5))
    assert_allclose(1e5 * other.f_mean, one.f_mean, rtol=1e-3)
    assert "y_mean" not in one


def test_an_outlier_does_not_sway_student_t():
    y = 20 + np.sin(X) + 0.1 * np.random.default_rng(0).normal(size=40)
    y[17] = 200
    assert np.abs(fitted("student_t", y).f_mean - 20 - np.sin(X)).max() < 0.2


def test_limits_do_not_narrow_the_priors():
    y = np.random.default_rng(0).normal(size=150)
    table = bg.GP(bg.Matern52()).priors(np.arange(150), np.maximum(y, 1.3), censored=-1 * (y < 1.3))
    assert table.loc["mean", "2.5%"] < -1 and table.loc["noise_variance", "97.5%"] > 1


def test_small_values_of_a_gamma_are_no_copies():
    day = np.repeat(np.arange(6.0), 20)
    y = 10 ** (6 - 1.4 * day) * np.random.default_rng(0).gamma(3, 1 / 3, 120)
    assert bg.GP(bg.Matern52(), likelihood="gamma")._problem(day, y).data.rows == 120


def test_many_equal_values_get_a_warning():
    gp = bg.GP(KERNEL, 0, noise_sd=0.2, likelihood=bg.likelihoods.StudentT(4))
    assert "80% of the rows have y = 0" in gp.condition(B_X, [0, 0, 0, 1, 0]).notes[0]


def test_the_tail_of_a_rare_count_and_an_exposure_of_zero():
    fit = bg.GP(bg.ExpQuad(1.5, sd=1.5), -4, likelihood="poisson").condition(B_X, np.zeros(5))
    found = fit.predict([100, 100], exposure=[1, 0], threshold=3)
    f = np.linspace(-15, 7, 2000)
    expected = np.trapezoid(stats.poisson.sf(3, np.exp(f)) * stats.norm.pdf(f, -4, 1.5), f)
    assert_allclose(found.y_above, [expected, 0], rtol=2e-3, atol=1e-12)
    assert found.y_upper[1] == found.y_median[1] == 0


def test_groups_agree_on_which_class_is_which():
    labels = pd.Categorical(["control"] * 5 + ["case"] * 5, ["control", "case"], ordered=True)
    gp = bg.GP(KERNEL, 0, likelihood="bernoulli")
    for y in (labels, labels.codes + 1):
        table = pd.DataFrame({"x": np.tile(B_X, 2), "y": y, "site": np.repeat(["a", "b"], 5)})
        fits = bg.fit_many(gp, table, "x", "y", "site", method="map", progressbar=False)
        assert fits["a"].predict([3]).f_mean.item() < 0.4 < 0.6 < fits["b"].predict([3]).f_mean.item()
        assert f"P(y = {y[-1]})" in repr(fits["a"])

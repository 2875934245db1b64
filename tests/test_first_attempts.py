"""What users type at the first attempt either works, or says what to type."""

import itertools

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from reference import B_X, B_Y
from scipy.stats import norm

import bayesgp as bg

pytestmark = pytest.mark.filterwarnings("error::bayesgp.FitWarning")
MONTHS = pd.date_range("2015-01-01", periods=72, freq="MS")
GROWTH = np.arange(72.0) + 3 * np.sin(np.arange(72) * np.pi / 6)


def fixed(kernel, mean=35.0):
    return bg.GP(kernel, mean, noise_sd=1.0)


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%Y-%m", "%Y-%m-%dT%H:%M"])
def test_iso_dates_as_text_are_dates(form):
    gp = fixed(bg.ExpQuad(100.0, sd=2.0) + bg.IntegratedRandomWalk(1e4, sd=0.03), mean=0.0)
    text, dates = gp.condition(list(MONTHS.strftime(form)), GROWTH), gp.condition(MONTHS, GROWTH)
    assert text.predict(["2018-02-03"]).equals(dates.predict([pd.Timestamp(2018, 2, 3)]))
    assert "along x are in days" in repr(text)


@pytest.mark.parametrize("texts", [["01/02/2020", "03/04/2020"], ["2020", "2021"], ["2020-01", "2020-13"]])
def test_other_text_is_refused_with_a_way_forward(texts):
    with pytest.raises(ValueError, match=r"X has text .* row 0.*pd\.to_datetime"):
        fixed(bg.ExpQuad(1.0, sd=1.0)).condition(texts, [1.0, 2.0])


def test_a_period_in_months_on_dates_gets_a_note():
    season = 35 + GROWTH - np.arange(72) + np.random.default_rng(0).standard_normal(72)
    with pytest.warns(bg.FitWarning) as raised:
        fixed(bg.Periodic(period=12, lengthscale=1.0, sd=3.0)).condition(MONTHS, season)
    assert "in days, and 12 is shorter" in str(raised[0].message)
    assert not fixed(bg.Periodic(period=365.25, lengthscale=1.0, sd=3.0)).condition(MONTHS, season).notes


def test_a_duration_on_plain_numbers_is_refused():
    kernel = bg.ExpQuad(pd.Timedelta(days=2), sd=1.0)
    with pytest.raises(ValueError, match="lengthscale of ExpQuad is a date or a duration"):
        fixed(kernel).condition(B_X, B_Y)
    assert fixed(kernel.replace(lengthscale=2.0)).condition(B_X, B_Y).is_point


def test_a_forecast_that_drops_a_trend_gets_a_warning():
    kernel, ahead = bg.ExpQuad(200.0, sd=5.0), pd.date_range("2021-01-01", periods=24, freq="MS")
    with pytest.warns(bg.FitWarning) as raised:
        fixed(kernel).condition(MONTHS, GROWTH)
    assert any("rising trend" in str(warning.message) for warning in raised)
    linear = fixed(kernel, "linear").condition(MONTHS, GROWTH, {"mean": 35.5, "slope": 12 / 365.25})
    assert linear.predict(ahead).f_mean[-1] == pytest.approx(95, abs=1)


def test_the_chance_of_exceeding_a_level_is_that_of_the_mixture():
    gp, lengths = bg.GP(bg.ExpQuad(sd=1.0), 0.0, noise_sd=0.2), [0.5, 3.0]
    with pytest.warns(bg.FitWarning, match="too few"):
        fit = gp.condition(B_X, B_Y, xr.Dataset({"lengthscale": (("chain", "draw"), [lengths])}))
    found = fit.predict([3.0, 5.0], threshold=-0.2)
    parts = [gp.condition(B_X, B_Y, {"lengthscale": length}).predict([3.0, 5.0]) for length in lengths]
    for letter in "fy":
        expected = np.mean([norm.sf(-0.2, part.f_mean, part[f"{letter}_sd"]) for part in parts], axis=0)
        np.testing.assert_allclose(found[f"{letter}_above"], expected)


def test_relevance_gives_the_total_effects_of_a_known_function():
    levels = np.array([-1, -0.4, 0.4, 1]) / np.sqrt(3 * 0.58)
    X = pd.DataFrame(itertools.product(levels, 1000 * levels, levels), columns=[*"abc"])
    y = X.a + X.a * X.b / 1000  # Variances of 1/3 and 1/9.
    fit = bg.GP(bg.ExpQuad([3.0, 3000.0, 3.0], sd=5.0), 0.0, noise_sd=0.01).condition(X, y)
    assert fit.relevance().to_dict() == pytest.approx({"a": 1.0, "b": 0.25, "c": 0.0}, abs=0.05)
    assert list(fit.relevance().index) == [*"abc"]


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: bg.GP(bg.Matern52(), noise=0), "no keyword 'noise'.*noise_sd"),
        (lambda: bg.Matern52(["x", "y"]), "columns="),
        (lambda: bg.Periodic(period="7D"), "pd.Timedelta"),
        (lambda: bg.plot.fit(fixed(bg.ExpQuad(1.0, sd=1.0)).condition(B_X, B_Y), B_X), "limits="),
        (lambda: bg.GP(bg.Matern52()).priors({"x": np.ones((2, 2))}, [1, 2]), "ravel"),
    ],
)
def test_errors_say_what_to_type(attempt, message):
    with pytest.raises((TypeError, ValueError), match=message):
        attempt()

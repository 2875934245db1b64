"""`bg.auto` applies the remedies, and forecasts."""

import numpy as np
import pandas as pd
import pytest
from misfits import misfit

import bayesgp as bg
from bayesgp.automatic.series import Season, Series, series_terms
from bayesgp.data import Column

pytestmark = pytest.mark.filterwarnings("ignore::bayesgp._utils.errors.FitWarning")
MONTHS = pd.date_range("2010-01-01", periods=84, freq="MS")


def auto(X, y, **options):
    return bg.auto(X, y, method="map", random_seed=0, progressbar=False, **options)


def sales(seed):
    """With a trend, and a season that grows with it. The second result is without noise."""
    t = np.arange(84)
    truth = 100 * np.exp(0.015 * t + 0.2 * np.sin(np.pi * t / 6) + 0.15 * (t % 12 == 11))
    return truth * np.exp(0.02 * np.random.default_rng(seed).standard_normal(84)), truth


def test_a_growing_season_carries_on_and_the_model_prints_as_code(tmp_path):
    y, truth = sales(0)
    fit = auto(MONTHS[:72], y[:72])
    found = fit.forecast(12)
    assert (found["x"].values == MONTHS[72:]).all() and fit.gp.transform == "log"
    np.testing.assert_allclose(found["y_mean"], truth[72:], rtol=0.07)
    assert found["latent_sd"][-1] > 1.3 * found["latent_sd"][0]
    pasted = eval(repr(fit.gp), {"bg": bg}).find_MAP(MONTHS[:72], y[:72])
    np.testing.assert_allclose(pasted.forecast(12)["y_mean"], found["y_mean"], rtol=1e-3)
    fit.save(tmp_path / "fit.nc")
    assert bg.load(tmp_path / "fit.nc").choices == fit.choices and "every year" in " ".join(fit.choices)


def test_many_series_are_forecast_and_reused(tmp_path):
    table = pd.concat(
        [pd.DataFrame({"shop": k, "month": MONTHS[:72], "sales": sales(k)[0][:72]}) for k in range(2)]
    )
    options = {"method": "map", "out": tmp_path, "progressbar": False}
    first, again = (bg.fit_many("auto", table, "month", "sales", "shop", **options) for _ in range(2))
    assert again.reused == [0, 1]
    pd.testing.assert_frame_equal(again.forecast(3), first.forecast(3))
    np.testing.assert_allclose(first.forecast(3).loc[1, "y_mean"], sales(1)[1][72:75], rtol=0.07)


def test_a_straight_line_goes_on():
    found = auto(*misfit("trend")).predict([89])
    assert found["f_lower"] < 54.5 < found["f_upper"] and abs(found["f_mean"] - 54.5) < 3


@pytest.mark.parametrize(
    ("kind", "sign"),
    [
        ("skewed", "transform='log'"),
        ("decades", "warp('log'"),
        ("longitudes", "metric='sphere'"),
        ("replicates", "'replicates'"),
    ],
)
def test_the_remedy_is_applied(kind, sign):
    fit = auto(*misfit(kind))
    assert sign in repr(fit.gp) and not fit.check()


def test_a_tiny_series_keeps_its_trend_and_says_that_it_cannot_be_checked():
    fit = auto(np.arange(5), [10, 12, 14, 16, 18])
    assert fit.forecast(3)["y_mean"][-1] > 21 and fit.check()[0].kind == "few"


def test_what_the_user_settles_stands():
    assert auto(*misfit("skewed"), transform=None).gp.transform is None


@pytest.mark.parametrize(
    ("dates", "following"),
    [
        (pd.date_range("2020-01-31", periods=13, freq="ME"), "2021-02-28"),
        (pd.date_range("2020-01-01", periods=8, freq="QS"), "2022-01-01"),
        (MONTHS[MONTHS.month.isin([5, 6, 7, 8, 9])], "2017-05-01"),
        (
            pd.bdate_range("2024-01-01 09:00", "2024-01-19 16:00", freq="bh", normalize=False),
            "2024-01-22 09:00",
        ),
        (pd.date_range("2024-01-01", periods=12, freq="SMS"), "2024-07-01"),
        (pd.bdate_range("2024-01-01", periods=20), "2024-01-29"),
        (pd.date_range("2024-01-01", periods=30, freq="h").delete([3, 9]), "2024-01-02 06:00"),
    ],
)
def test_a_forecast_follows_the_calendar(dates, following):
    fit = bg.GP(bg.Matern52(30.0, variance=1.0), 0.0, 0.01).condition(dates, np.sin(np.arange(len(dates))))
    assert fit.forecast(1)["x"].values[0] == pd.Timestamp(following)


def test_an_hourly_series_with_gaps_gets_the_day_and_the_weekend_s_own_shape():
    times, rng = pd.date_range("2024-01-01", periods=24 * 28, freq="h"), np.random.default_rng(0)
    hour, weekend = times.hour.to_numpy(), times.day_of_week >= 5
    rush = np.exp(-((hour - 8) ** 2) / 3) + np.exp(-((hour - 17) ** 2) / 4)
    truth = np.where(weekend, 6 * np.exp(-((hour - 13) ** 2) / 12), 10 * rush)
    rows = np.flatnonzero(rng.random(24 * 21) < 0.9)
    fit = auto(times[rows], rng.normal(truth[rows], 0.3))
    assert "every day" in " ".join(fit.choices) and "every week" in " ".join(fit.choices)
    assert np.abs(fit.predict(times[-168:])["f_mean"] - truth[-168:]).mean() < 0.25


def test_a_long_sharp_season_keeps_its_strongest_harmonics():
    x = np.arange(2000.0)
    z = np.sin(2 * np.pi * x / 168) + 0.5 * np.cos(2 * np.pi * 60 * x / 168)
    z += 0.05 * np.random.default_rng(0).standard_normal(len(x))
    terms, _ = series_terms(Series(Column("x"), x, z, None, 0 * x), [Season(168.0, sharp=True)], [])
    shares = {round(168 / wave.period): wave.variance for wave in terms[-1].children[0].children}
    assert (
        len(shares) == 20
        and shares[1] == pytest.approx(0.8, abs=0.02)
        and shares[60] == pytest.approx(0.2, abs=0.02)
    )


def test_a_daily_peak_keeps_to_the_clock_when_summer_time_begins(tmp_path):
    times = pd.date_range("2024-03-21", "2024-04-02", freq="h", tz="Europe/Berlin")
    truth, past = 10 * np.exp(-((times.hour.to_numpy() - 8) ** 2) / 2), times < "2024-03-31"
    auto(times[past], np.random.default_rng(0).normal(truth[past], 0.3)).save(tmp_path / "fit.nc")
    found = bg.load(tmp_path / "fit.nc").forecast(np.sum(~past))
    assert (found["x"].values == times[~past].tz_convert(None)).all()
    np.testing.assert_allclose(found["f_mean"], truth[~past], atol=0.6)


def test_a_spike_on_the_first_of_each_month_is_a_season():
    days = pd.date_range("2021-01-01", periods=250)
    truth = 80.0 * (days.day == 1)
    fit = auto(days[:200], np.random.default_rng(0).normal(truth[:200], 4))
    assert "every month" in " ".join(fit.choices)
    np.testing.assert_allclose(fit.forecast(50)["f_mean"], truth[200:], atol=12)


def test_a_covariate_s_effect_carries_on_beyond_its_past_range():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"month": MONTHS, "price": np.append(rng.uniform(10, 11, 78), np.full(6, 14))})
    found = auto(X[:78], rng.normal(-8 * X["price"][:78], 1)).predict(X[78:])
    assert (found["f_lower"] < -112).all() and (found["f_upper"] > -112).all() and found["f_sd"].max() < 4

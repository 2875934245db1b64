"""Input that could be misread without a word is read rightly, or refused."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pymc as pm
import pytest
import xarray as xr
from matplotlib import dates
from numpy.testing import assert_allclose
from scipy.special import ndtri

import bayesgp as bg
from bayesgp.cli.app import main
from bayesgp.data import clock
from bayesgp.inference.validation import scores
from bayesgp.plot.inspection import Inspection

pytestmark = pytest.mark.filterwarnings("ignore::bayesgp.FitWarning")

X = np.linspace(0, 10, 30)
Y = np.sin(X) + np.random.default_rng(0).normal(0, 0.1, 30)
KERNEL = bg.Matern52(2, variance=1)
FIXED = bg.GP(KERNEL, 0, 0.01)
ON_LOGS = bg.GP(KERNEL, 0, 0.01, transform="log")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_the_anchors_of_draws_outrank_those_of_the_last_build():
    gp = bg.GP(KERNEL, "linear", 0.01)
    early = gp.condition(X[:10], Y[:10], {"mean": 1.0, "slope": 0.5})
    with pm.Model():
        x, y = pm.Data("x", X), pm.Data("observed", Y)
        gp.build(x, y)
    again = gp.condition(x, y, early.posterior)
    assert_allclose(again.predict([X[:10].mean()], component="mean").f_mean, 1.0)


def test_a_value_for_a_fixed_hyperparameter_is_not_dropped_in_silence(recwarn):
    FIXED.condition(X, Y, {"lengthscale": 2})
    assert not any("fixes" in str(warning.message) for warning in recwarn)
    with pytest.warns(bg.FitWarning, match=r"fixes \['lengthscale'\]"):
        FIXED.condition(X, Y, {"lengthscale": 5})


def test_draws_for_other_categories_are_refused():
    gp = bg.GP(KERNEL * bg.Coregion("c", variance=1), 0, 0.01)
    values = {"relative_sd": [2.0, 3.0], "coupling": [0.1, 0.2, 0.3]}
    fit = gp.condition(pd.DataFrame({"x": X, "c": list("abc") * 10}), Y, values)
    with pytest.raises(ValueError, match=r"relative_sd are for \['b', 'c'\]"):
        gp.condition(pd.DataFrame({"x": X, "c": list("bcd") * 10}), Y, fit.posterior)


def test_a_transform_refuses_to_score_what_has_no_logarithm():
    with pytest.raises(ValueError, match="not positive in row 1"):
        ON_LOGS.condition(X, np.exp(Y)).log_density([1, 2], [1.0, 0.0])


def test_weights_mean_the_same_in_any_table():
    fit, weights = FIXED.condition(X, Y), {"rise": [-1.0, 1.0], "mean": [0.5, 0.5]}
    pd.testing.assert_frame_equal(fit.average([1, 2], pl.DataFrame(weights)), fit.average([1, 2], weights))
    chosen = pd.Series([True, False, True], dtype=object)
    pd.testing.assert_frame_equal(fit.average([1, 2, 3], chosen), fit.average([1, 3]))


def test_linear_regression_takes_no_slope_along_categories():
    with pytest.raises(ValueError, match="get_dummies"):
        bg.BayesianLinearRegression().update(pd.DataFrame({"c": list("abc") * 10}), Y)


def test_folds_is_obeyed_or_refused():
    fit = FIXED.condition(X, Y)
    assert len(fit.cross_validate(groups=6, folds=2).folds) == 2
    with pytest.raises(ValueError, match="folds needs groups or a horizon"):
        bg.compare({"only": fit}, evidence=False, folds=3)


def test_refits_have_the_starts_of_the_fit(monkeypatch, tmp_path):
    bg.GP(bg.Matern52()).find_MAP(X, Y, starts=1).update([11], [0.0], starts=2).save(tmp_path / "fit.nc")
    asked, find_optima = [], scores.find_optima

    def watched(problem, kind, starts, *rest):
        asked.append(starts)
        return find_optima(problem, kind, starts, *rest)

    monkeypatch.setattr(scores, "find_optima", watched)
    bg.load(tmp_path / "fit.nc").cross_validate(groups=2)
    assert asked == [1, 1]


def test_idata_is_the_same_after_loo():
    lengthscales = np.random.default_rng(0).uniform(1.5, 2.5, (2, 30))
    posterior = xr.Dataset({"lengthscale": (("chain", "draw"), lengthscales)})
    first, second = (bg.GP(bg.Matern52(variance=1), 0, 0.01).condition(X, Y, posterior) for _ in range(2))
    second.loo()
    xr.testing.assert_allclose(*(fit.idata["log_likelihood"].to_dataset() for fit in (first, second)))


def test_each_output_shows_its_own_quantile_residuals():
    fit = ON_LOGS.condition(X, np.exp(np.column_stack([Y, Y[::-1]])))
    for panel, pit in zip(bg.plot.residuals(fit), fit.loo_predictive()["pit"].values.T, strict=True):
        (dots,) = panel.lines
        assert_allclose(dots.get_ydata(), ndtri(pit))


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
@pytest.mark.parametrize("limits", [("1994", "1995"), ("1994-01-01", "1995")])
def test_limits_may_be_dates_as_text(limits, zone):
    fit = FIXED.condition(pd.date_range("1994-01-01", periods=30, tz=zone), Y)
    drawn = dates.date2num(bg.plot.fit(fit, limits=limits).lines[0].get_xdata())
    wanted = dates.date2num([pd.Timestamp(year, tz=zone) for year in ("1994", "1995")])
    assert_allclose(drawn[[0, -1]], wanted, atol=1e-6, rtol=0)


def test_the_range_of_a_changepoint_may_be_dates_as_text():
    sides = bg.Constant(variance=1), bg.Constant(variance=1)
    kernel = bg.Changepoint(*sides, location=pd.Timestamp("1994-01-15"), width=1)
    fit = bg.GP(kernel, 0, 0.01).condition(pd.date_range("1994-01-01", periods=30), Y)
    drawn = bg.plot.profile(fit, "changepoint_location", limits=("1994", "1994-02")).lines[0].get_xdata()
    assert [drawn[0], drawn[-1]] == [pd.Timestamp("1994-01-01"), pd.Timestamp("1994-02-01")]


def test_a_cycle_is_drawn_over_one_period_in_a_time_zone():
    kernel = KERNEL.named("trend") + bg.Periodic(period=7, lengthscale=1, variance=1, name="week")
    times = pd.date_range("2020-01-01", periods=30, tz="Europe/Berlin")
    _, week = bg.plot.components(bg.GP(kernel, 0, 0.01).condition(times, Y))
    drawn = dates.date2num(week.lines[0].get_xdata())
    assert_allclose(drawn[[0, -1]], dates.date2num(times[[-8, -1]]), atol=1e-6, rtol=0)


def test_draws_are_not_reweighted_once_y_is_no_longer_rounded():
    x = np.linspace(0, 10, 60)
    y = np.round(3 * np.sin(x / 2) + np.random.default_rng(0).normal(0, 0.45, 60))
    fit = bg.GP(bg.Matern52()).sample(x, y, random_seed=1, progressbar=False)
    assert "were reweighted" in " ".join(fit.update([5.05], [2.0], random_seed=1).notes)
    assert "lower limit for the noise" in " ".join(fit.update([5.05], [1.753], random_seed=1).notes)


def test_a_whole_period_can_be_varied_under_state_space():
    kernel = bg.Periodic(period=7, lengthscale=0.5, variance=1)
    fits = [
        bg.GP(kernel, 0, 0.01, solver=s).condition(np.arange(30), Y) for s in (bg.StateSpace(), bg.Dense())
    ]
    found, expected = (Inspection(fit).terms([{"period": np.array(14.0)}]) for fit in fits)
    assert_allclose(found, expected)


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Australia/Lord_Howe", "America/St_Johns"])
def test_the_calendar_warps_agree_with_pandas(zone):
    times = pd.date_range("2023-01-01", "2025-01-01", freq="30min", tz=zone)
    local, epoch, day = times.tz_localize(None), pd.Timestamp(0), pd.Timedelta(days=1)
    days = clock.local_time(zone)(np.asarray((times.tz_convert(None) - epoch) / day))
    assert_allclose(days, (local - epoch) / day, rtol=0, atol=1e-9)
    into_month = (local.day - 1 + (local - local.normalize()) / day) / local.days_in_month
    assert_allclose(
        clock.months()(days), 12 * (local.year - 1970) + local.month - 1 + into_month, atol=1e-9, rtol=0
    )


def test_offsets_in_a_file_keep_their_clock(tmp_path):
    days = pd.date_range("2024-03-15", periods=30, tz="Europe/Berlin")
    pd.DataFrame({"day": days, "y": Y}).to_csv(data := tmp_path / "data.csv", index=False)
    options = ["--x=day", "--y=y", "--method=map", "--kernel=Matern52()", "--out", str(tmp_path)]
    main(["fit", str(data), *options])
    main(["predict", str(tmp_path / "fit.nc"), "--ahead=2", "--out", str(tmp_path / "ahead.csv")])
    assert pd.read_csv(tmp_path / "ahead.csv")["day"].tolist() == [
        f"2024-04-{d} 00:00:00+02:00" for d in (14, 15)
    ]


@pytest.mark.parametrize(("shape", "kinds"), [(2.0, ["overdispersion"]), (1e6, [])])
def test_counts_that_scatter_more_than_poisson_are_named(shape, kinds):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 120)
    y = rng.poisson(np.exp(2 + np.sin(x)) * rng.gamma(shape, 1 / shape, len(x)))
    fit = bg.GP(bg.Matern52(), likelihood="poisson").find_MAP(x, y)
    assert [finding.kind for finding in fit.check()] == kinds

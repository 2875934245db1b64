"""Tables, labels and dates as users have them."""

import datetime
import decimal

import dateutil.tz
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesgp as bg
from bayesgp._utils.pareto import pareto_k
from bayesgp.data import Data, read_inputs

FIXED = bg.GP(bg.ExpQuad(1.5, variance=1), 0, 0.04)
TABLE = pd.DataFrame({"x": [0, 1, 2.5, 4, 6], "y": [0.3, 1, 0.2, -0.9, 0.4], "error": 0.1}, list("abcde"))


def test_the_same_index_labels_in_another_order_are_refused():
    X, y, fit = TABLE[["x"]], TABLE["y"], FIXED.condition(TABLE[["x"]], TABLE["y"])
    for call in (FIXED.condition, fit.update, fit.log_density):
        with pytest.raises(ValueError, match="X and y have the same index labels in different orders"):
            call(X, y[::-1])
    with pytest.raises(ValueError, match="X and yerr"):
        FIXED.condition({"x": X["x"]}, y.to_numpy(), yerr=TABLE["error"][::-1])
    with pytest.raises(ValueError, match="X_new and yerr"):
        fit.predict(X, yerr=TABLE["error"][::-1])
    assert FIXED.condition(X, y.reset_index(drop=True)).log_marginal_likelihood == pytest.approx(-5.316007)


@pytest.mark.parametrize(
    "make",
    [
        lambda: bg.White(columns=0),
        lambda: bg.Constant(columns="x"),
        lambda: bg.Linear(isotropic=True),
        lambda: bg.Sum(bg.ExpQuad(), bg.White(), isotropic=True),
    ],
)
def test_an_argument_that_would_do_nothing_is_refused(make):
    with pytest.raises(TypeError, match="`columns`|`isotropic`"):
        make()


def test_a_number_that_could_be_a_label_or_a_position_is_refused():
    assert read_inputs(pd.DataFrame(np.eye(2)))[1].position(1) == 1
    schema = read_inputs(pd.DataFrame(np.eye(2), columns=[1, 2]))[1]
    assert schema.position("1") == 0
    with pytest.raises(ValueError, match="could be a position"):
        schema.position(1)


def test_a_dictionary_of_scalars_is_one_point():
    fit = FIXED.condition(TABLE[["x"]], TABLE["y"])
    assert fit.predict({"x": 3}).f_mean.item() == pytest.approx(-0.309884, abs=1e-6)


def test_a_random_state_is_a_seed():
    gp = bg.GP(bg.ExpQuad(variance=1), 0, 0.04)
    options = {"draws": 150, "progressbar": False}
    a, b = (gp.sample(TABLE["x"], TABLE["y"], random_seed=np.random.RandomState(3), **options) for _ in "ab")
    assert_allclose(a.posterior["lengthscale"], b.posterior["lengthscale"])
    assert a.draw([1.0], 2, random_seed=np.random.RandomState(0)).shape == (2, 1)


def test_dates_as_text_may_cross_into_summer_time():
    days = pd.date_range("2024-03-29", periods=4, tz="Europe/Berlin")
    assert_allclose(read_inputs([day.isoformat() for day in days])[0], read_inputs(days)[0], rtol=1e-15)


@pytest.mark.parametrize(
    ("zone", "name"),
    [
        (dateutil.tz.tzutc(), "UTC"),
        (dateutil.tz.gettz("Europe/Paris"), "Europe/Paris"),
        (dateutil.tz.tzoffset("odd", 3600), "UTC"),
        (datetime.timezone(datetime.timedelta(hours=2)), "UTC+02:00"),
    ],
)
def test_any_librarys_time_zone_gets_a_name_that_pandas_knows(zone, name):
    assert read_inputs(pd.date_range("2024", periods=3, tz=zone))[1].columns[0].timezone == name
    assert pd.Timestamp(0, tz=name).tz is not None


def test_dates_too_fine_for_a_count_of_days_are_refused():
    for step in ("10ns", "2us"):
        with pytest.raises(ValueError, match="seconds since the first"):
            Data.read(pd.date_range("2024", periods=20, freq=step), np.arange(20))
    X = Data.read(pd.date_range("2024", periods=20, freq="1ms"), np.arange(20)).X
    assert_allclose(np.diff(X[:, 0]) * 86400, 1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    "labels",
    [
        list(pd.interval_range(0.0, 1.5, 3)),
        list(pd.period_range("2024Q1", periods=3, freq="Q")),
        [decimal.Decimal(text) for text in ("0.10", "0.2", "3")],
        [0, 1, "1"],
        [(1, "a"), (1, "b"), (2, "a")],
        [b"a", b"b", b"c"],
    ],
    ids=lambda labels: type(labels[-1]).__name__,
)
def test_labels_that_save_also_load(labels, tmp_path):
    X = pd.DataFrame({"x": np.arange(9.0), "kind": pd.Series(labels * 3)})
    values = {"relative_sd": [1.5, 0.5], "coupling": [0.3, -0.2, 0.6], "mean": [1.0, 5.0, -2.0]}
    gp = bg.GP(bg.ExpQuad(2, variance=1) * bg.Coregion("kind", variance=1), noise_sd=0.1)
    fit = gp.condition(X, np.sin(X["x"]), values)
    fit.save(tmp_path / "fit.nc")
    loaded = bg.load(tmp_path / "fit.nc")
    assert_allclose(loaded.predict(X).f_mean, fit.predict(X).f_mean, rtol=1e-12)
    assert list(loaded.summary()["estimate"]) == list(fit.summary()["estimate"])
    assert loaded.derived["correlation"].shape == (1, 1, 3, 3)


def test_a_fit_with_true_and_false_as_categories_loads(tmp_path):
    X = pd.DataFrame({"x": np.arange(6.0), "treated": [True, False] * 3})
    gp = bg.GP(bg.ExpQuad(2, variance=1) * bg.Coregion("treated", B=np.eye(2)), noise_sd=0.1)
    gp.condition(X, np.sin(X["x"]), {"mean": [1.0, 5.0]}).save(tmp_path / "fit.nc")
    assert bg.load(tmp_path / "fit.nc").predict({"x": 99, "treated": True}).f_mean.item() == 5


def test_weights_with_no_tail_to_fit_count_as_bad():
    assert pareto_k(np.r_[np.zeros(900), np.ones(100) * 5]) > 0.7

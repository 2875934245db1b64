"""Pictures of what repeats: a folded series, and a periodic component."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import reference
from numpy.testing import assert_allclose

import bayesgp as bg

RNG = np.random.default_rng(0)
T = RNG.uniform(0, 40, 90)
WAVE, TREND, NOISE = np.sin(2 * np.pi * T / 2.5), 0.2 * T, RNG.normal(0, 0.05, 90)
CYCLE = bg.Periodic(period=2.5, lengthscale=2.0, sd=1.0, name="cycle")
SLOW = bg.ExpQuad(30.0, sd=4.0, name="trend")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def drawn(ax, label):
    return next(line for line in ax.lines if line.get_label() == label).get_data()


def periodic(a, b):
    return np.exp(-2 * np.sin(np.pi * np.subtract.outer(a, b) / 2.5) ** 2 / 2.0**2)


def test_a_fold_has_the_rows_at_their_phases_and_the_conditional_mean():
    y = WAVE + NOISE
    ax = bg.plot.folded(bg.GP(CYCLE, mean=0.0, noise_sd=0.05).condition(T, y))
    assert_allclose(drawn(ax, "data"), [(T - T.min()) / 2.5 % 1, y], atol=1e-8)
    phase, mean = drawn(ax, "mean")
    cross = periodic(T.min() + 2.5 * phase, T)
    assert_allclose(mean, cross @ np.linalg.solve(periodic(T, T) + 0.05**2 * np.eye(90), y), atol=1e-6)


@pytest.mark.parametrize("transform", [None, "log"])
def test_a_fold_takes_the_trend_off(transform):
    there, back = (np.log, np.exp) if transform else (np.asarray, np.asarray)
    z = WAVE + TREND + NOISE
    ax = bg.plot.folded(
        bg.GP(SLOW + CYCLE, mean=0.0, noise_sd=0.05, transform=transform).condition(T, back(z))
    )
    slow = reference.expquad(T, T, 30.0, 16.0)
    trend = slow @ np.linalg.solve(slow + periodic(T, T) + 0.05**2 * np.eye(90), z)
    phases, dots = drawn(ax, "data")
    assert_allclose(there(dots), z - trend + trend.mean(), atol=1e-6)
    assert np.std(there(dots) - there(np.interp(phases, *drawn(ax, "mean")))) < 0.06


def test_any_fit_folds_on_a_given_period():
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(T, unit="D")
    fit = bg.GP(bg.ExpQuad(0.7, sd=1.0), mean=0.0, noise_sd=0.05).condition(days, WAVE + NOISE)
    ax = bg.plot.folded(fit, pd.Timedelta(hours=60))
    assert_allclose(drawn(ax, "data"), [(T - T.min()) / 2.5 % 1, WAVE + NOISE], atol=1e-6)
    assert ax.get_xlabel() == "phase, for a period of 2.5 days"
    with pytest.raises(ValueError, match="no period along 'x'. Pass `period`"):
        bg.plot.folded(fit)


@pytest.mark.parametrize(("period", "message"), [(-1, "above zero"), (pd.Timedelta(days=1), "plain numbers")])
def test_bad_periods(period, message):
    with pytest.raises(ValueError, match=message):
        bg.plot.folded(bg.GP(CYCLE, mean=0.0, noise_sd=0.05).condition(T, WAVE + NOISE), period)


def test_a_periodic_component_is_drawn_over_one_period():
    fit = bg.GP(SLOW + CYCLE, mean=0.0, noise_sd=0.05).condition(T, WAVE + TREND + NOISE)
    trend, cycle = (drawn(ax, "mean") for ax in bg.plot.components(fit))
    assert np.ptp(trend[0]) > np.ptp(T)
    assert_allclose(cycle[0][[0, -1]], [T.max() - 2.5, T.max()])
    assert cycle[1][0] == pytest.approx(cycle[1][-1]) and np.ptp(cycle[1]) == pytest.approx(2, abs=0.1)

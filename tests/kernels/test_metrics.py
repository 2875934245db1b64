"""The sphere, a rotated plane, logarithmic inputs and whole periods."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import bayesgp as bg
from bayesgp.inference.objective.objective import Objective


def stations(count=80):
    rng = np.random.default_rng(0)
    lon, lat = rng.uniform(170, 190, count), rng.uniform(55, 70, count)
    return pd.DataFrame({"lat": lat, "lon": (lon + 180) % 360 - 180}), np.sin(
        lon / 4
    ) + 0.05 * rng.standard_normal(count)


def test_the_sphere_has_chords_in_kilometres():
    X, y = stations()
    lat, lon = np.radians(X.to_numpy().T)
    haversine = np.sin(np.subtract.outer(lat, lat) / 2) ** 2
    haversine += np.outer(np.cos(lat), np.cos(lat)) * np.sin(np.subtract.outer(lon, lon) / 2) ** 2
    S = np.exp(-2 * 6371 * np.sqrt(haversine) / 500) + 0.01 * np.eye(80)
    fit = bg.GP(bg.Matern12(500, variance=1.0, metric="sphere"), 0.0, 0.01).condition(X, y)
    assert fit.log_marginal_likelihood == pytest.approx(stats.multivariate_normal.logpdf(y, cov=S), abs=1e-5)
    with pytest.raises(ValueError, match="latitude beyond"):
        fit.predict({"lon": [60], "lat": [175]})


@pytest.mark.parametrize("solver", [bg.Dense(), bg.Vecchia(neighbors=20)], ids=repr)
def test_the_date_line_is_no_edge(solver, tmp_path):
    bg.GP(bg.Matern52(metric="sphere"), solver=solver).find_MAP(*stations()).save(tmp_path / "fit.nc")
    found = bg.load(tmp_path / "fit.nc").predict({"lon": [180, -180], "lat": [60, 60]})["f_mean"].values
    assert found[0] == pytest.approx(found[1], abs=1e-6) and found[0] == pytest.approx(np.sin(45), abs=0.1)


@pytest.mark.parametrize("solver", [bg.Dense(), bg.Vecchia(neighbors=20)], ids=repr)
def test_a_rotated_metric_finds_the_direction_of_the_ridges(solver):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, (150, 2))
    across = X @ [-np.sin(np.radians(30)), np.cos(np.radians(30))]
    fit = bg.GP(bg.Matern52(metric="rotated"), solver=solver).find_MAP(
        X, np.sin(across) + 0.1 * rng.standard_normal(150)
    )
    assert fit.derived["angle"].item() == pytest.approx(30, abs=3)
    assert fit.derived["long_axis"].item() > 4 * fit.derived["short_axis"].item()


def test_a_log_warp_is_a_fit_to_the_logarithm_that_can_be_saved(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"rate": 10 ** rng.uniform(-5, 0, 50), "depth": rng.uniform(-1, 1, 50)})
    y, logged = (
        np.sin(np.log10(X["rate"])) + X["depth"] + 0.05 * rng.standard_normal(50),
        X.assign(rate=np.log(X["rate"])),
    )
    bg.GP(bg.Matern52().warp("log", columns="rate")).find_MAP(X, y).save(tmp_path / "fit.nc")
    fit, plain = bg.load(tmp_path / "fit.nc"), bg.GP(bg.Matern52()).find_MAP(logged, y)
    np.testing.assert_allclose(fit.predict(X)["f_mean"], plain.predict(logged)["f_mean"], atol=1e-3)
    with pytest.raises(ValueError, match="no logarithm"):
        fit.predict({"rate": [0.0], "depth": [0.0]})


@pytest.mark.parametrize("period", [7, 12])
def test_a_whole_period_on_a_calendar_has_an_exact_state(period):
    rng = np.random.default_rng(0)
    t = np.delete(np.arange(90.0), [5, 6, 40])
    y = (t % period == 2) + 0.1 * rng.standard_normal(87)
    kernel = bg.Periodic(period=period, lengthscale=0.3, variance=1.0) * bg.Matern32(50.0, variance=1.0)
    dense, filtered = (bg.GP(kernel, 0.0, 0.01, s).condition(t, y) for s in (bg.Dense(), bg.StateSpace()))
    assert filtered.solver.exact and filtered.log_marginal_likelihood == pytest.approx(
        dense.log_marginal_likelihood
    )
    for new in ([5.0, 95.0], [5.5, 95.0]):
        for name in ("f_mean", "f_sd"):
            np.testing.assert_allclose(filtered.predict(new)[name], dense.predict(new)[name], atol=1e-7)


class Squares(bg.Stationary):
    def profile(self, r2):
        return 1 / (1 + r2 * r2 / 4 + r2)


@pytest.mark.parametrize("kernel", [bg.Matern52(metric="rotated"), Squares()], ids=["rotated", "own"])
def test_a_factor_that_is_repeated_has_its_gradient(kernel):
    X = np.random.default_rng(0).uniform(0, 10, (30, 2))
    objective = Objective(bg.GP(kernel)._problem(X, np.sin(X.sum(axis=1))), "map")
    point = np.linspace(-0.6, 0.5, objective.size)
    expected = optimize.approx_fprime(point, objective.value)
    np.testing.assert_allclose(objective.value_and_gradient(point)[1], expected, atol=1e-4)

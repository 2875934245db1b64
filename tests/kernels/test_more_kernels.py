"""Coregion, SpectralMixture and Changepoint."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import reference
import xarray as xr
from numpy.testing import assert_allclose
from reference import B_X, B_Y
from scipy.special import expit

import bayesgp as bg
from bayesgp._compiler.graph import evaluate

LABELS = np.array(["b", "a", "c", "a", "b"])
CODES = np.array([1, 0, 2, 0, 1])
TABLE = pd.DataFrame({"x": B_X, "kind": LABELS})


def partial_correlation(C, i, j):
    """Of i and j, given all that come before j."""
    precision = np.linalg.inv(C[np.ix_([i, j, *range(j)], [i, j, *range(j)])])
    return -precision[0, 1] / np.sqrt(precision[0, 0] * precision[1, 1])


def test_couplings_are_partial_correlations():
    rng = np.random.default_rng(0)
    for _ in range(5):
        coupling, sds = rng.normal(size=6), rng.lognormal(size=3)
        B = evaluate(bg.Coregion(0, coupling=coupling, relative_sd=sds, variance=4)(list("abcd")))
        assert_allclose(np.sqrt(B.diagonal()), 2 * np.r_[1, sds])
        found = [partial_correlation(B, i, j) for i in range(4) for j in range(i)]
        assert_allclose(found, np.tanh(coupling), atol=1e-9)


def test_an_isotropic_coregion_has_one_correlation():
    matrix = evaluate(bg.Coregion(0, isotropic=True, coupling=np.arctanh(0.3))(LABELS))
    assert_allclose(matrix, np.where(CODES[:, None] == CODES, 1, 0.3))


def test_a_given_matrix_is_matched_by_label():
    B = np.array([[1, 0.5, -0.2], [0.5, 2, 0.1], [-0.2, 0.1, 0.5]])
    shuffled = pd.DataFrame(B, list("abc"), list("abc")).loc[list("cab"), list("cab")]
    kernel = bg.ExpQuad(1.5, variance=1) * bg.Coregion("kind", B=shuffled)
    fit = bg.GP(kernel, mean=0.0, noise_sd=0.2).condition(TABLE, B_Y)
    S = reference.expquad(B_X, B_X, 1.5) * B[CODES][:, CODES] + 0.04 * np.eye(5)
    assert fit.log_marginal_likelihood == pytest.approx(reference.log_likelihood(S, B_Y))
    cross, new = reference.expquad([3.0], B_X, 1.5) * B[2, CODES], {"kind": ["c"], "x": [3.0]}
    assert_allclose(fit.predict(new).f_mean, cross @ np.linalg.solve(S, B_Y))
    slope = cross * (B_X - 3) / 1.5**2 @ np.linalg.solve(S, B_Y)
    assert_allclose(fit.predict(new, derivative="x").f_mean, slope)
    with pytest.raises(ValueError, match="not one of"):
        fit.predict({"kind": ["d"], "x": [3.0]})
    with pytest.raises(ValueError, match="holds categories"):
        fit.predict(new, derivative="kind")


def test_correlated_outputs_fill_a_gap():
    rng = np.random.default_rng(0)
    x = np.r_[np.linspace(0, 12, 50), np.linspace(0, 7, 30)]
    table = pd.DataFrame({"x": x, "output": ["a"] * 50 + ["b"] * 30})
    y = np.repeat([1, -100], [50, 30]) * np.sin(x) + np.repeat([0.05, 10], [50, 30]) * rng.standard_normal(80)
    gp = bg.GP(bg.ExpQuad() * bg.Coregion("output"), mean=0.0, noise_sd=bg.VaryingNoise(columns="output"))
    assert [name for name in gp.priors(table, y).index if "variance" in name] == [
        "expquad_variance",
        "noise_variance",
    ]
    fit = gp.find_MAP(table, y, priors=False, starts=4)
    assert (
        fit.derived["coregion_correlation"].sel(coregion_category="a", coregion_other_category="b").item()
        < -0.95
    )
    result = fit.predict({"x": [11.0, 3.0], "output": ["b", "a"]})
    assert result.f_mean[0] == pytest.approx(-100 * np.sin(11), abs=15)
    assert_allclose(np.sqrt(result.y_sd**2 - result.f_sd**2), [10, 0.05], rtol=0.3)
    assert [text.get_text() for text in bg.plot.fit(fit).get_legend().texts] == ["a", "b"]
    assert [text.get_text() for text in bg.plot.fit(fit, columns="output").get_xticklabels()] == ["a", "b"]
    plt.close("all")


def test_spectral_mixture_formula():
    rng = np.random.default_rng(0)
    X, (period, lengthscale), weight = (
        rng.normal(size=(12, 2)),
        rng.lognormal(size=(2, 3, 2)),
        np.array([1, 2, 5]),
    )
    lag = (X[:, None] - X)[:, :, None]
    parts = np.prod(np.exp(-0.5 * (lag / lengthscale) ** 2) * np.cos(2 * np.pi * lag / period), axis=-1)
    matrix = evaluate(
        bg.SpectralMixture(3, period=period, lengthscale=lengthscale, weight=weight, variance=2)(X)
    )
    assert_allclose(matrix, 2 * parts @ weight / 8, atol=1e-12)
    assert np.linalg.eigvalsh(matrix)[0] > -1e-12


@pytest.mark.filterwarnings("ignore:A rival optimum")
def test_spectral_mixture_finds_its_periods_in_order():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 30, 100)
    y = 0.5 * np.sin(2 * np.pi * x / 2.3) + np.sin(2 * np.pi * x / 7) + 0.2 * rng.standard_normal(100)
    found = bg.GP(bg.SpectralMixture(2)).find_MAP(x, y).derived.squeeze()
    assert_allclose(found["period"], [2.3, 7.0], rtol=0.03)
    assert found["weight"][1] > found["weight"][0]


def test_changepoint_formula_and_sides_on_dates():
    start = pd.Timestamp("2020-01-01")
    table = pd.DataFrame({"z": B_Y**2, "day": start + pd.to_timedelta(B_X, "D")})
    before, after = (
        bg.ExpQuad(1.5, variance=1, name="calm"),
        bg.Matern52(1.0, variance=2, columns="z", name="wild"),
    )
    kernel = bg.Changepoint(
        before, after, along="day", location=start + pd.Timedelta(days=3), width=pd.Timedelta(hours=12)
    )
    fit = bg.GP(kernel, mean=0.0, noise_sd=0.2).condition(table, B_Y)
    s, X = expit((B_X - 3) / 0.5), np.column_stack([B_Y**2, B_X])
    sides = {
        "calm": np.outer(1 - s, 1 - s) * reference.expquad(X, X, 1.5),
        "wild": np.outer(s, s) * reference.matern52(B_Y**2, B_Y**2, 1.0, 2.0),
    }
    S = sum(sides.values()) + 0.04 * np.eye(5)
    assert fit.log_marginal_likelihood == pytest.approx(reference.log_likelihood(S, B_Y))
    for name, side in sides.items():
        assert_allclose(fit.predict(table, component=name).f_mean, side @ np.linalg.solve(S, B_Y), atol=1e-9)


@pytest.mark.filterwarnings("ignore:A rival optimum")
def test_the_nile_changed_around_1898():
    """Cobb (1978) places the change after 1898."""
    nile = bg.datasets.nile()
    gp = bg.GP(bg.Changepoint(bg.Constant(), bg.Constant()))
    fit = gp.find_MAP(pd.to_datetime(nile["year"].astype(str)), nile["volume"])
    assert fit.derived["changepoint_location"].dt.year.item() in (1897, 1898)
    ax = bg.plot.profile(fit, "changepoint_location")
    dates, total = ax.lines[2].get_data()
    assert pd.Timestamp(dates[total.argmin()]).year in (1897, 1898)
    plt.close("all")


def test_a_product_keeps_one_free_scale():
    kernel = bg.Changepoint(bg.ExpQuad(), bg.Matern52()) * bg.SpectralMixture(
        2, sd=bg.Prior("HalfNormal", sigma=1)
    )
    names = bg.GP(kernel).priors(B_X, B_Y).index
    assert [n for n in names if n.endswith(("variance", "sd"))] == [
        "matern52_variance",
        "spectralmixture_sd",
        "noise_variance",
    ]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bg.Coregion(["a", "b"]), "one column"),
        (lambda: bg.Coregion(0, B=[[1, 2], [2, 1]]), "positive semi-definite"),
        (lambda: bg.Coregion(0, B=np.eye(2), coupling=1), "no coupling"),
        (lambda: bg.Coregion(0, isotropic=True, coupling=-1), "non-negative"),
        (lambda: bg.Coregion(0, B=np.eye(2))(LABELS), "3 categories"),
        (lambda: bg.GP(bg.Coregion(0)).priors(np.arange(30), np.arange(30)), "isotropic=True"),
        (lambda: bg.GP(bg.Coregion(0)).priors(["a", "a"], [1, 2]), "only one category"),
        (lambda: bg.SpectralMixture(0), "components"),
        (lambda: bg.GP(bg.SpectralMixture(3, period=[1, 2])).priors(B_X, B_Y), "3 components"),
        (lambda: bg.GP(bg.Changepoint(bg.ExpQuad(), bg.ExpQuad())).priors(np.c_[B_X, B_X], B_Y), "along"),
    ],
)
def test_bad_settings(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_they_survive_saving(tmp_path):
    tones = bg.SpectralMixture(2, period=[2, 5], lengthscale=3, weight=[1, 2], variance=1)
    kernel = bg.Changepoint(tones, bg.Coregion("kind", B=np.eye(3)), location=3, width=0.5)
    gp = bg.GP(kernel, mean=0.0, noise_sd=bg.VaryingNoise(columns="kind"))
    draws = {
        "noise_variance": (("chain", "draw"), [[0.1]]),
        "noise_ratio": (("chain", "draw", "k"), [[[2, 3]]]),
    }
    fit = gp.condition(TABLE, B_Y, xr.Dataset(draws))
    fit.save(tmp_path / "fit.nc")
    xr.testing.assert_identical(bg.load(tmp_path / "fit.nc").predict(TABLE), fit.predict(TABLE))

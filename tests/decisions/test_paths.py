"""`fit.paths`, and Sobol's indices from them."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
import reference
import xarray as xr
from reference import B_X, B_Y
from scipy import stats

import bayesgp as bg

RNG = np.random.default_rng(0)
POINTS = np.array([-3, 0.5, 1, 3, 3.3, 5, 9])


class Cauchy(bg.Stationary):
    def profile(self, r2):
        return 1 / (1 + r2)


class Brownian(bg.Kernel):
    def formula(self, x1, x2):
        return pt.minimum(x1, x2).sum(-1) + 1


def assert_like(values, mean, covariance):
    """Thousands of draws, in units of the sd."""
    sd = np.sqrt(covariance.diagonal())
    np.testing.assert_allclose((values.mean(axis=0) - mean) / sd, 0, atol=0.06)
    np.testing.assert_allclose((np.cov(values.T) - covariance) / sd / sd[:, None], 0, atol=0.1)


def test_they_have_the_exact_mean_and_covariance():
    paths = (
        bg.GP(bg.ExpQuad(1.5, variance=1), mean=2, noise_sd=0.2)
        .condition(B_X, B_Y)
        .paths(8000, random_seed=1)
    )
    S, cross, prior = (reference.expquad(a, b, 1.5) for a, b in [(B_X, B_X), (POINTS, B_X), (POINTS, POINTS)])
    mean, covariance = reference.conditional(S + 0.04 * np.eye(5), cross, prior, B_Y - 2)
    assert_like(paths(POINTS), mean + 2, covariance)
    assert paths.error(POINTS) < 0.03


@pytest.mark.parametrize(
    "kernel",
    [
        bg.Matern12(2, variance=1) * bg.Periodic(period=2.2, lengthscale=1, variance=2)
        + bg.Linear(variance=0.1),
        bg.Changepoint(
            Cauchy(1, variance=1) ** 2, bg.SHO(period=3, quality=4, variance=1), location=3, width=1
        )
        + bg.White(variance=0.1),
    ],
    ids=["products", "changepoint"],
)
def test_any_kernel(kernel):
    fit = bg.GP(kernel, mean=0, noise_sd=0.2).condition(B_X, B_Y)
    exact, paths = fit.predict(POINTS, covariance=True), fit.paths(8000, random_seed=1)
    assert_like(paths(POINTS), exact.f_mean.values, exact.f_cov.values)
    np.testing.assert_allclose(paths(POINTS[::-2]), paths(POINTS)[:, ::-2], atol=1e-8)


def test_a_kernel_on_anchors_warns_far_from_them():
    paths = bg.GP(Brownian(variance=1), mean=0, noise_sd=0.2).condition(B_X, B_Y).paths(10, random_seed=1)
    assert paths.error([0.5, 3, 8]) < 0.03
    with pytest.warns(bg.FitWarning, match="vary too little"):
        paths([3, 100])
    assert paths.error([100]) > 0.3


@pytest.mark.filterwarnings("ignore::bayesgp.FitWarning")
def test_they_mix_the_draws_of_a_posterior_on_many_points():
    posterior = xr.Dataset({"lengthscale": (("chain", "draw"), [[0.5, 3.0]])})
    fit = bg.GP(bg.ExpQuad(variance=1), mean=0, noise_sd=0.2).condition(B_X, B_Y, posterior)
    values = fit.paths(8000, random_seed=1)([3.0])
    assert (values.mean(), values.std()) == pytest.approx((-0.085723, 0.576977), abs=0.02)
    grid = np.linspace(0, 6, 80_000)
    np.testing.assert_allclose(
        fit.paths(2, random_seed=1)(grid)[:, ::999], fit.paths(2, random_seed=1)(grid[::999])
    )


def test_groups_covariates_and_a_transform():
    X = pd.DataFrame({"t": np.tile(B_X, 3), "id": np.repeat([*"abc"], 5), "dose": RNG.random(15)})
    kernel = bg.ExpQuad(1.5, variance=0.5, columns="t", by="id") + bg.Group("id", variance=1)
    fit = bg.GP(kernel, mean=["dose"], noise_sd=0.2, transform="log").condition(X, np.exp(np.tile(B_Y, 3)))
    new = pd.DataFrame({"t": [3, 3, 3, 4, 3], "id": [*"abxxy"], "dose": [0, 1, 2, 2, 0.5]})
    exact, paths = fit.predict(new, covariance=True), fit.paths(8000, random_seed=1)
    values = paths(new)
    assert_like(np.log(values), exact.latent_mean.values, exact.latent_cov.values)
    np.testing.assert_allclose(paths(new[4:]), values[:, 4:])  # A new group stays the same group.


@pytest.fixture(scope="module")
def ishigami():
    """At the hyperparameters that find_MAP gives."""
    X = pd.DataFrame(np.pi * (2 * stats.qmc.LatinHypercube(3, rng=0).random(300) - 1), columns=[*"abc"])
    y = np.sin(X.a) + 7 * np.sin(X.b) ** 2 + 0.1 * X.c**4 * np.sin(X.a)
    return bg.GP(bg.ExpQuad([2.7, 2.1, 2.9], variance=4200), mean=2.7, noise_sd=0.0016).condition(X, y)


def test_the_published_indices_of_ishigamis_function(ishigami):
    table = ishigami.sobol(
        {"c": stats.uniform(-np.pi, 2 * np.pi), "a": (-np.pi, np.pi), "b": [-np.pi, np.pi]}
    )
    assert list(table.index) == [*"abc"]
    for name, truth in {"first": [0.3139, 0.4424, 0], "total": [0.5576, 0.4424, 0.2437]}.items():
        np.testing.assert_allclose(table[name], truth, atol=0.01)
        assert (table[f"{name}_lower"] <= truth).all() and (table[f"{name}_upper"] >= truth).all()
        assert (table[f"{name}_upper"] - table[f"{name}_lower"] < 0.03).all()
    ax = bg.plot.sensitivity(table, most=2)
    assert [text.get_text() for text in ax.get_yticklabels()] == ["a", "b"]
    np.testing.assert_allclose(
        [bar.get_width() for bar in ax.patches], table[["total", "first"]][:2].T.values.ravel()
    )
    plt.close("all")


def test_fixed_and_listed_values(ishigami):
    """With c = 0 the function is sin a + 7 sin² b, whose terms have the variances 1/2 and 49/4 here."""
    table = ishigami.sobol({"a": (-np.pi, np.pi), "b": {0, np.pi / 2}, "c": 0}, draws=32)
    np.testing.assert_allclose(table["total"], [0.5 / 12.75, 12.25 / 12.75, 0], atol=0.01)


def test_intervals_hold_the_indices_of_exact_posterior_draws():
    """On a grid of 8 × 8 values, the indices of a joint draw are plain averages."""
    X, values = np.random.default_rng(5).random((12, 2)), np.linspace(0, 1, 8)
    fit = bg.GP(bg.Matern52([0.4, 0.6], variance=1.3), mean=0.5, noise_sd=0.1).condition(
        X, np.sin(4 * X).sum(1)
    )
    table = fit.sobol({0: list(values), 1: list(values)}, prob=0.8, draws=1600)
    grid = np.stack(np.meshgrid(values, values, indexing="ij"), -1).reshape(-1, 2)
    f = fit.draw(grid, 4000, random_seed=1).reshape(-1, 8, 8)
    exact = {"first": f.mean(2).var(1) / f.var((1, 2)), "total": f.var(1).mean(1) / f.var((1, 2))}
    for name, draws in exact.items():
        found = table.loc["x0", [name, f"{name}_lower", f"{name}_upper"]]
        np.testing.assert_allclose(found, [draws.mean(), *np.quantile(draws, [0.1, 0.9])], atol=0.02)


def test_main_effects_are_the_averages_over_the_other_columns(ishigami):
    axes = bg.plot.main_effects(ishigami, {"a": (-np.pi, np.pi), "b": (-np.pi, np.pi), "c": 0})
    assert [ax.get_xlabel() for ax in axes] == ["b", "a"]
    x, curve = axes[0].lines[0].get_data()
    np.testing.assert_allclose(curve, 7 * np.sin(x) ** 2, atol=0.15)
    plt.close("all")

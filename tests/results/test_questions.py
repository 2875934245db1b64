"""Averages, sums of components, centring and cross-validation."""

import numpy as np
import pandas as pd
import pytest

import bayesgp as bg

rng = np.random.default_rng(0)
x = np.sort(rng.uniform(0, 10, 60))
y = 3 + np.sin(x) + 0.2 * rng.standard_normal(60)
KERNEL = bg.Matern32(1.0, variance=0.5, name="short") + bg.Matern52(30.0, variance=9.0, name="long")
NEW = np.linspace(-1, 11, 40)


@pytest.mark.parametrize(
    "solver", [bg.Dense(), bg.StateSpace(), bg.Vecchia(neighbors=60), bg.Inducing(points=60)], ids=repr
)
def test_averages_follow_from_the_covariance(solver):
    joint = bg.GP(KERNEL, 3.0, 0.04).condition(x, y).predict(NEW, covariance=True)
    weights = np.vstack([np.full(40, 1 / 40), np.random.default_rng(1).normal(size=40)])
    found = bg.GP(KERNEL, 3.0, 0.04, solver).condition(x, y).average(NEW, weights)
    np.testing.assert_allclose(found["mean"], weights @ joint["f_mean"].values, atol=1e-4)
    np.testing.assert_allclose(
        found["sd"] ** 2, np.diag(weights @ joint["f_cov"].values @ weights.T), rtol=1e-3
    )


@pytest.mark.parametrize("points", [40, 2100])
def test_an_average_after_a_transform_is_that_of_a_lognormal_field(points):
    fit, new = bg.GP(KERNEL, 3.0, 0.04, transform="log").condition(x, np.exp(y)), np.linspace(-1, 11, points)
    joint, found = (
        fit.predict(new, covariance=True),
        fit.average(new, {"all": np.ones(points, bool)}).loc["all"],
    )
    means = joint["f_mean"].values / points
    assert found["mean"] == pytest.approx(means.sum())
    assert found["sd"] == pytest.approx(
        np.sqrt(means @ np.expm1(joint["latent_cov"].values) @ means), rel=0.08
    )


def test_components_add_up_and_can_be_centred():
    fit = bg.GP(KERNEL, 3.0, 0.04).condition(x, y)
    np.testing.assert_allclose(
        fit.predict(NEW, component=["short", "long", "mean"])["f_upper"], fit.predict(NEW)["f_upper"]
    )
    joint = fit.predict(np.r_[NEW, x], component="long", covariance=True)
    contrast = np.hstack([np.eye(40), np.full((40, 60), -1 / 60)])
    centred = fit.predict(NEW, component="long", centered=True)
    np.testing.assert_allclose(centred["f_mean"], contrast @ joint["f_mean"].values, atol=1e-9)
    np.testing.assert_allclose(
        centred["f_sd"] ** 2, np.diag(contrast @ joint["f_cov"].values @ contrast.T), atol=1e-9
    )


def test_folds_score_as_separate_fits_do():
    gp, labels = bg.GP(KERNEL, 3.0, 0.04), np.arange(60) // 20
    by_hand = [
        gp.condition(x[labels != k], y[labels != k]).log_density(x[labels == k], y[labels == k])
        for k in range(3)
    ]
    for groups in (labels, 3):
        np.testing.assert_allclose(
            gp.condition(x, y).cross_validate(groups).rows["log_density"], np.concatenate(by_hand)
        )
    ahead = gp.condition(x, y).cross_validate(horizon=4, folds=2).rows
    assert ahead["row"].tolist() == list(range(52, 60)) and ahead["step"].tolist() == [1, 2, 3, 4] * 2
    np.testing.assert_allclose(ahead["mean"][:4], gp.condition(x[:52], y[:52]).predict(x[52:56])["y_mean"])


def test_a_reweighted_posterior_scores_as_a_fresh_one_does():
    gp, labels = bg.GP(bg.Matern52()), np.arange(60) % 6
    found = gp.sample(x, y, "independence", random_seed=0, progressbar=False).cross_validate(labels)
    assert found.folds["posterior"][0] == "reweighted"
    fresh = gp.sample(x[labels != 0], y[labels != 0], "independence", random_seed=0, progressbar=False)
    assert found.folds["log_density"][0] == pytest.approx(fresh.log_density(x[::6], y[::6]).mean(), abs=0.03)


def test_leaving_out_groups_shows_what_leaving_out_rows_hides():
    X = pd.DataFrame({"x": x, "site": pd.Categorical(np.arange(60) % 12)})
    levels = y + rng.normal(size=12)[np.arange(60) % 12]
    fits = {
        "sites": bg.GP(bg.Matern52(columns="x") + bg.Group("site")).find_MAP(X, levels),
        "plain": bg.GP(bg.Matern52()).find_MAP(X[["x"]], levels),
    }
    table = bg.compare(fits, evidence=False, groups="site", folds=4)
    assert table.loc["sites", "rmse"] > 2 * fits["sites"].loo_predictive()["residual"].std()


def test_a_contrast_between_many_pairs_of_points_keeps_its_pairs():
    X = pd.DataFrame({"id": np.arange(60) // 4, "x": x})
    fit = bg.GP(bg.Group("id", variance=0.3), ["x"], 0.04, transform="log").condition(X, np.exp(y))
    pairs = pd.DataFrame({"id": 100 + np.tile(np.arange(1100), 2), "x": np.repeat([5.0, 5.1], 1100)})
    found, slope = fit.average(pairs, np.repeat([-1, 1], 1100) / 1100), fit.coefficients()
    level = fit.predict(pairs[:1])["f_mean"].item()
    assert found["sd"].item() == pytest.approx(0.1 * level * slope["sd"].item(), rel=0.15)

"""Covariates in the mean, against generalised least squares and plain NumPy."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayesgp as bg


def table(rows=60, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "t": rng.permutation(rows) * 10 / rows,
            "dose": rng.normal(50, 9, rows),
            "soil": rng.choice(list("abc"), rows),
        }
    )
    y = (
        np.sin(X["t"])
        + 0.1 * X["dose"]
        + X["soil"].map({"a": 0, "b": 1, "c": -0.5})
        + 0.2 * rng.standard_normal(rows)
    )
    return X, y


def design(X):
    return np.column_stack([np.ones(len(X)), X["dose"], X["soil"] == "b", X["soil"] == "c"])


def matern32(a, b):
    s = np.sqrt(3) * np.abs(np.subtract.outer(np.asarray(a), np.asarray(b))) / 1.5
    return 0.5 * (1 + s) * np.exp(-s)


def fixed(solver="auto", **more):
    return bg.GP(bg.Matern32(1.5, variance=0.5, columns="t"), ["dose", "soil"], solver=solver, **more)


SOLVERS = [bg.Dense(), bg.StateSpace(), bg.Vecchia(neighbors=60), bg.Inducing(points=60)]


@pytest.mark.parametrize("solver", SOLVERS, ids=repr)
def test_coefficients_and_predictions_are_those_of_universal_kriging(solver):
    (X, y), (new, _) = table(), table(7, 1)
    fit = fixed(solver, noise_sd=0.2).condition(X, y)
    H, inverse = design(X), np.linalg.inv(matern32(X["t"], X["t"]) + 0.04 * np.eye(60))
    covariance = np.linalg.inv(H.T @ inverse @ H)
    beta = covariance @ H.T @ inverse @ y
    found = fit.coefficients()
    assert found.index.tolist() == ["dose", "soil[b]", "soil[c]"]
    np.testing.assert_allclose(found["mean"], beta[1:], rtol=1e-3)
    np.testing.assert_allclose(found["sd"], np.sqrt(covariance.diagonal())[1:], rtol=1e-3)
    np.testing.assert_allclose(fit.coefficients(intercept=True)["mean"].iloc[0], beta[0], atol=0.01)
    cross = matern32(new["t"], X["t"])
    left = design(new) - cross @ inverse @ H
    variance = 0.5 - np.sum(cross @ inverse * cross, axis=1) + np.sum(left @ covariance * left, axis=1)
    result = fit.predict(new)
    np.testing.assert_allclose(
        result["f_mean"], design(new) @ beta + cross @ inverse @ (y - H @ beta), atol=1e-3
    )
    np.testing.assert_allclose(result["f_sd"], np.sqrt(variance), rtol=2e-3)


@pytest.mark.parametrize("solver", SOLVERS, ids=repr)
def test_the_density_and_its_gradient_are_those_of_one_dense_matrix(solver):
    X, y = table()
    gp = bg.GP(bg.Matern32(variance=0.5, columns="t"), ["dose", "soil"], solver=solver, noise_sd=0.2)
    fit = gp.condition(X, y, {"lengthscale": 1.5})
    H = fit._problem.mean.covariates.of(fit.data.X)
    S = matern32(X["t"], X["t"]) + 0.04 * np.eye(60) + H @ H.T
    assert fit.log_marginal_likelihood == pytest.approx(
        stats.multivariate_normal.logpdf(y - y.mean(), cov=S), abs=1e-4
    )
    inverse = np.linalg.inv(S)
    np.testing.assert_allclose(
        fit.loo_predictive()["residual"], inverse @ (y - y.mean()) / inverse.diagonal(), atol=1e-4
    )

    best = gp.find_MAP(X, y, priors=False, starts=2)
    at = [gp.condition(X, y, {"lengthscale": best.posterior["lengthscale"].item() * k}) for k in (0.99, 1.01)]
    assert best.converged and all(each.log_marginal_likelihood < best.log_marginal_likelihood for each in at)


def test_counts_on_a_series_agree_with_the_dense_solver():
    X, y = table()
    counts = np.random.default_rng(0).poisson(np.exp(y - 4))
    dense, filtered = (fixed(solver, likelihood="poisson").condition(X, counts) for solver in SOLVERS[:2])
    pd.testing.assert_frame_equal(dense.coefficients(), filtered.coefficients(), atol=1e-4)
    assert dense.coefficients().loc["dose", "lower"] < 0.1 < dense.coefficients().loc["dose", "upper"]


def test_a_grid_keeps_its_solver():
    rng = np.random.default_rng(0)
    X = pd.DataFrame([(a, b) for a in range(7) for b in range(6)], columns=["a", "b"]).assign(
        z=rng.random(42)
    )
    y = 2 * X["z"] + np.sin(X["a"]) + 0.1 * rng.standard_normal(42)
    kernel = bg.ExpQuad(2.0, variance=1.0, columns=["a", "b"])
    fits = [bg.GP(kernel, ["z"], 0.01, solver).condition(X, y) for solver in (bg.Dense(), bg.Kronecker())]
    pd.testing.assert_frame_equal(fits[0].coefficients(), fits[1].coefficients())
    np.testing.assert_allclose(*(fit.predict(X + 0.3)["f_sd"] for fit in fits))


def test_the_posterior_has_no_dimension_for_them_and_survives_a_file(tmp_path):
    X, y = table()
    fit = bg.GP(bg.Matern32(columns="t"), ["dose", "soil"]).sample(
        X, y, target_ess=200, random_seed=0, progressbar=False
    )
    assert set(fit.posterior) == {"lengthscale", "variance", "noise_variance"}
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(bg.load(tmp_path / "fit.nc").coefficients(), fit.coefficients())
    slope = fit.predict(X[:1], derivative="dose", draws=1000)["f_mean"].item()
    assert slope == pytest.approx(fit.coefficients().loc["dose", "mean"])


def test_simulating_from_the_built_model_includes_the_effects():
    X, y = table(12)
    with fixed(noise_sd=0.2).build(X, y) as model:
        assert pm.draw(model["y"], 50, random_seed=0, mode="FAST_COMPILE").std() > 5 * y.std()


def test_faults_are_named():
    X, y = table()
    with pytest.warns(bg.FitWarning, match=r"cannot tell the effects of \['dose', 'twice'\]"):
        bg.GP(fixed().kernel, ["dose", "twice"], 0.04).condition(X.assign(twice=2 * X["dose"]), y)
    with pytest.raises(ValueError, match="Did you mean 'dose'"):
        bg.GP(fixed().kernel, ["doze"], 0.04).condition(X, y)
    with pytest.raises(ValueError, match="category that is not one of"):
        fixed(noise_sd=0.2).condition(X, y).predict(X.assign(soil="z"))


def test_a_huge_effect_changes_no_other_result():
    X, y = table(20)
    fits = [
        bg.GP(bg.Matern32(columns="t"), ["dose", "soil"]).find_MAP(X, y + k * X["dose"]) for k in (1, 1e4)
    ]
    np.testing.assert_allclose(*(fit.coefficients()["sd"] for fit in fits), rtol=0.1)


def test_a_category_without_events_is_named():
    X, y = table()
    with pytest.warns(bg.FitWarning, match="soil = c have no events"):
        fixed(likelihood="poisson").condition(X, np.round(y) * (X["soil"] != "c"))


@pytest.mark.filterwarnings("ignore::bayesgp.FitWarning")
def test_covariates_do_not_hide_errors_that_are_correlated_along_the_kernels_columns():
    rng = np.random.default_rng(0)
    X = (
        pd.DataFrame(rng.normal(size=(250, 20)))
        .add_prefix("c")
        .assign(a=np.arange(250.0), b=np.arange(250.0) ** 2)
    )
    y = X["c0"] + np.convolve(rng.normal(size=251), [0.7, 0.7], "valid")
    gp = bg.GP(bg.Matern32([200.0, 1e5], sd=0.1, columns=["a", "b"]), mean=list(X)[:20], noise_sd=1.0)
    assert "correlation" in [finding.kind for finding in gp.condition(X, y).check()]

"""A model built on `pm.Data` follows `pm.set_data`."""

import logging
import warnings

import numpy as np
import pymc as pm
import pytensor
import pytest
import reference

import bayesgp as bg
from bayesgp._compiler.graph import Evaluator

RNG = np.random.default_rng(0)
X, Y = RNG.uniform(0, 3, (6, 2)), RNG.normal(size=6)
X_NEW, Y_NEW = RNG.uniform(0, 5, (9, 2)), RNG.normal(size=9)
POINT = {"lengthscale": np.array([0.8, 1.7]), "variance": 1.3, "noise_variance": 0.1, "mean": 0.4}


def log_likelihood(model, point):
    """It is computed from the values that the model's data have now."""
    density = pm.logp(model["y"], model.rvs_to_values[model["y"]], warn_rvs=False)
    return Evaluator([density])({model[name]: np.asarray(value) for name, value in point.items()})[0]


def expected(X, y, lengthscale=POINT["lengthscale"], mean=0.4):
    return reference.log_likelihood(
        reference.matern52(X, X, lengthscale, 1.3) + 0.1 * np.eye(len(X)), y - mean
    )


def built(gp, X=X, y=Y, **keywords):
    with pm.Model() as model:
        gp.build(pm.Data("X", X), pm.Data("observed", y), **keywords)
    return model


@pytest.mark.parametrize("rows", [1, 6, 9])
def test_the_likelihood_follows_the_data(rows):
    model = built(bg.GP(bg.Matern52()))
    assert log_likelihood(model, POINT) == pytest.approx(expected(X, Y), rel=1e-10)
    pm.set_data({"X": X_NEW[:rows], "observed": Y_NEW[:rows]}, model)
    assert log_likelihood(model, POINT) == pytest.approx(expected(X_NEW[:rows], Y_NEW[:rows]), rel=1e-10)


def test_a_compiled_density_and_its_gradient_follow_the_data():
    gp = bg.GP(bg.Matern52(variance=1.3), mean=0.4, noise_variance=0.1)
    model = built(gp)
    logp = model.logp(model.observed_RVs)
    function = model.compile_fn([logp, pytensor.grad(logp, model.value_vars[0])])
    pm.set_data({"X": X_NEW, "observed": Y_NEW}, model)
    logs = np.log(POINT["lengthscale"])
    value, gradient = function({"lengthscale_log__": logs})
    assert value == pytest.approx(expected(X_NEW, Y_NEW), rel=1e-10)
    slopes = reference.differences(lambda at: expected(X_NEW, Y_NEW, np.exp(at)), logs)
    np.testing.assert_allclose(gradient, slopes, rtol=1e-6)


def test_a_vector_of_inputs_with_repeats_and_several_outputs():
    x, y = np.array([0, 0, 1, 2, 2, 3]), np.column_stack([Y, Y[::-1]])
    gp = bg.GP(bg.Matern52(0.8, variance=1.3), mean=0.4, noise_variance=0.1)
    model = built(gp, x, y)
    x, y = np.array([5, 1, 2, 2]), y[:4] + 1
    pm.set_data({"X": x, "observed": y}, model)
    assert log_likelihood(model, {}) == pytest.approx(
        sum(expected(x, column, 0.8) for column in y.T), rel=1e-10
    )


@pytest.mark.parametrize("solver", ["auto", bg.StateSpace(), bg.Vecchia(neighbors=5)], ids=str)
def test_y_alone_may_be_data_with_any_solver(solver):
    with pm.Model() as model:
        bg.GP(bg.Matern52(), solver=solver).build(X[:, 0], pm.Data("observed", Y))
        pm.set_data({"observed": Y_NEW[:6]})
    found = log_likelihood(model, POINT | {"lengthscale": 0.8})
    assert found == pytest.approx(expected(X[:, 0], Y_NEW[:6], 0.8), rel=1e-10)


def test_inducing_points_follow_the_data():
    """At the new rows themselves, the bound is the exact likelihood, but for its jitter."""
    model = built(bg.GP(bg.Matern52(), solver=bg.Inducing(X_NEW)))
    pm.set_data({"X": X_NEW, "observed": Y_NEW}, model)
    assert log_likelihood(model, POINT) == pytest.approx(expected(X_NEW, Y_NEW), rel=1e-5)


def test_categories_keep_their_meaning():
    B = np.array([[2.0, 0.5, 0.1], [0.5, 1.0, 0.2], [0.1, 0.2, 3.0]])
    gp = bg.GP(bg.Coregion(0, B=B), mean=0, noise_variance=0.1)
    model = built(gp, np.array([10.0, 20, 30, 10, 20, 30]))
    pm.set_data({"X": [30.0, 20, 30], "observed": Y[:3]}, model)
    S = B[[2, 1, 2]][:, [2, 1, 2]] + 0.1 * np.eye(3)
    assert log_likelihood(model, {}) == pytest.approx(reference.log_likelihood(S, Y[:3]), rel=1e-10)
    pm.set_data({"X": [30.0, 20, 40]}, model)
    with pytest.raises(ValueError, match="a category that is not one of"):
        log_likelihood(model, {})


def test_rows_that_disagree_are_refused():
    model = built(bg.GP(bg.Matern52()))
    pm.set_data({"X": X_NEW}, model)
    with pytest.raises(ValueError, match="the same number of rows"):
        log_likelihood(model, POINT)
    model = built(bg.GP(bg.Matern52()), yerr=np.linspace(0.1, 0.2, 6))
    pm.set_data({"X": X_NEW, "observed": Y_NEW}, model)
    with pytest.raises(ValueError, match="the same number of rows"):
        log_likelihood(model, POINT)


def test_what_cannot_follow_the_data_is_refused():
    with pytest.raises(ValueError, match=r"cannot follow pm\.set_data"):
        built(bg.GP(bg.Matern52(), solver=bg.StateSpace()), X[:, 0])
    with pm.Model():
        with pytest.raises(TypeError, match="X must have known values"):
            bg.GP(bg.Matern52()).build(pm.Normal("latent", shape=6), Y)
        with pytest.raises(TypeError, match="yerr must be numbers"):
            bg.GP(bg.Matern52()).build(X, Y, pm.Data("errors", np.ones(6)))


def test_conditioning_on_the_data_agrees_with_the_model():
    """A linear mean is centred on the first X, and its draws mean the same after the data have changed."""
    gp = bg.GP(bg.Matern52(), mean="linear")
    model, point = built(gp), POINT | {"slope": np.array([0.2, -0.3])}
    pm.set_data({"X": X_NEW, "observed": Y_NEW}, model)
    wanted = expected(X_NEW, Y_NEW, mean=0.4 + (X_NEW - X.mean(axis=0)) @ point["slope"])
    assert log_likelihood(model, point) == pytest.approx(wanted, rel=1e-10)
    fit = gp.condition(model["X"], model["observed"], point)
    pm.set_data({"X": X, "observed": Y}, model)
    assert fit.log_marginal_likelihood == pytest.approx(wanted, rel=1e-10)


@pytest.mark.parametrize("with_data", [False, True])
def test_the_posterior_predictive_uses_the_draws_and_does_not_warn(with_data, caplog):
    gp, points = bg.GP(bg.Matern52()), X
    if with_data:
        with pm.Model(coords={"case": range(6), "input": ["a", "b"]}) as model:
            gp.build(pm.Data("X", X, dims=("case", "input")), pm.Data("observed", Y, dims="case"))
            pm.set_data({"X": X_NEW[:4]}, coords={"case": range(4)})
        points = X_NEW[:4]
    else:
        model = gp.build(X, Y)
    with warnings.catch_warnings(action="error"), caplog.at_level(logging.INFO, "pymc"):
        drawn = pm.sample_posterior_predictive(
            [POINT] * 2000,
            model,
            random_seed=0,
            progressbar=False,
            return_inferencedata=False,
            compile_kwargs={"mode": "FAST_COMPILE"},
        )["y"].reshape(2000, -1)
    assert "Sampling: [y]" in caplog.messages
    S = reference.matern52(points, points, POINT["lengthscale"], 1.3) + 0.1 * np.eye(len(points))
    white = np.linalg.solve(np.linalg.cholesky(S), (drawn - 0.4).T)
    np.testing.assert_allclose(white @ white.T / 2000, np.eye(len(points)), atol=4 * np.sqrt(2 / 2000))

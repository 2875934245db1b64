"""`gp.build` gives a real PyMC model with the right density, and sound priors."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import reference
from scipy import stats

import bayesgp as bg
from bayesgp._compiler.graph import Evaluator

RNG = np.random.default_rng(1)
X = pd.DataFrame(RNG.uniform(0, 5, (45, 2)), columns=["east", "north"])
Y = np.sin(X).sum(axis=1).to_numpy() + 0.2 * RNG.normal(size=45)


def likelihood_at(model, **values):
    """The observed variable's log density and its gradient, run without compiling the graph."""
    model = pm.model.transform.conditioning.remove_value_transforms(model)
    variables = {model.rvs_to_values[model[name]]: np.asarray(value, float) for name, value in values.items()}
    logp = model.logp(model.observed_RVs)
    return Evaluator([logp, *pytensor.grad(logp, list(variables))])(variables)


@pytest.mark.parametrize("rows", [3, 45, 171])
def test_value_and_gradient_match_numpy(rows):
    rng = np.random.default_rng(rows)
    points, y, yerr = rng.uniform(0, 5, (rows, 2)), rng.normal(size=rows), rng.uniform(0, 0.3, rows)

    def expected(p):
        S = reference.matern52(points, points, p[:2], p[2]) + np.diag(p[3] + yerr**2)
        return reference.log_likelihood(S, y - p[4] - (points - points.mean(axis=0)) @ p[5:])

    p = np.array([0.8, 1.7, 1.3, 0.1, 0.4, 0.2, -0.3])
    model = bg.GP(bg.Matern52(), mean="linear").build(points, y, yerr)
    value, *gradient = likelihood_at(
        model, lengthscale=p[:2], variance=p[2], noise_variance=p[3], mean=p[4], slope=p[5:]
    )
    assert value == pytest.approx(expected(p), rel=1e-11)
    np.testing.assert_allclose(
        np.hstack(gradient), reference.differences(expected, p, 1e-6), rtol=1e-6, atol=1e-6
    )


def test_the_gradient_at_repeated_inputs():
    model = bg.GP(bg.Matern32(variance=1), mean=0, noise_sd=0.2).build([0, 0, 1, 2.5], [0.1, 0.5, 1, 0.2])
    np.testing.assert_allclose(likelihood_at(model, lengthscale=1.5), [-3.699687, 0.092003], atol=1e-6)


def test_value_and_gradient_share_one_factorisation():
    model = bg.GP(bg.Matern52() + bg.Periodic() * bg.ExpQuad()).build(X, Y)
    function = model.logp_dlogp_function(ravel_inputs=True)._pytensor_function
    names = [type(node.op).__name__ for node in function.maker.fgraph.toposort()]
    assert names.count("DenseLogDensity") == 1
    assert not any("Cholesky" in name or "KernelMatrix" in name for name in names)
    assert "_Folded" in names and not {"Split", "Sum"} & set(names)  # Each takes numba seconds to compile.


def test_names_and_dimensions():
    def names(gp):
        return {rv.name for rv in gp.build(X, Y).free_RVs}

    model = bg.GP(bg.Matern52()).build(X, Y)
    assert {rv.name for rv in model.free_RVs} == {"lengthscale", "variance", "noise_variance", "mean"}
    assert model.coords[model.named_vars_to_dims["lengthscale"][0]] == ("east", "north")
    assert [rv.name for rv in model.observed_RVs] == ["y"]
    half = bg.Prior("HalfNormal", sigma=1)
    assert names(bg.GP(bg.ExpQuad(1, sd=half), mean=0, noise_sd=half)) == {"sd", "noise_sd"}
    kernel = bg.ExpQuad(1, name="trend") + bg.Periodic(period=1, name="season") * bg.ExpQuad(name="drift")
    expected = {"trend_variance", "season_variance", "season_lengthscale", "drift_lengthscale"}
    assert names(bg.GP(kernel, mean=0, noise_sd=1)) == expected


@pytest.mark.parametrize(
    ("kernel", "count"),
    [
        (bg.ExpQuad() * bg.Matern32() * bg.Linear(), 1),
        (bg.Prior("HalfNormal", sigma=1) * bg.ExpQuad(), 1),
        (bg.ExpQuad(variance=2) * bg.Matern32(), 1),
        (bg.Linear() * (bg.ExpQuad() + bg.Matern32()), 2),
        ((bg.Linear() + bg.Constant()) * (bg.ExpQuad() + bg.Matern32()), 3),
        (bg.Linear() ** 2 * bg.ExpQuad(), 1),
    ],
    ids=str,
)
def test_a_product_has_no_redundant_variance(kernel, count):
    assert (
        bg.GP(kernel, noise_sd=1).priors(X, Y).index.str.endswith("variance").sum()
        - ("variance=2" in repr(kernel))
        == count
    )


def test_default_length_scales_lie_between_spacing_and_span_and_widen_with_columns():
    def prior(columns):
        points = np.linspace(0, 10, 101)[np.argsort(RNG.random((101, columns)), axis=0)]
        return bg.GP(bg.Matern52()).priors(points, RNG.normal(size=101)).iloc[0]

    assert 0.1 <= prior(1)["2.5%"] < prior(1)["97.5%"] <= 10
    assert prior(1)["97.5%"] < prior(4)["97.5%"] < prior(16)["97.5%"]
    assert "lengthscale[east]" in repr(bg.GP(bg.Matern52()).priors(X, Y))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bg.Prior("Lognormall", mu=0), "Did you mean 'Log[Nn]ormal'"),
        (lambda: bg.Prior("Poisson", mu=1), "no continuous distribution"),
        (lambda: bg.Prior("Normal", sgima=1), "sgima"),
        (lambda: bg.Prior("HalfNormal", sigma=-1), "not valid"),
        (lambda: bg.GP(bg.ExpQuad), "must be a kernel"),
        (lambda: bg.GP(bg.ExpQuad(), mean="linaer"), "Did you mean 'linear'"),
        (lambda: bg.GP(bg.ExpQuad(), noise_variance=-1), "non-negative"),
        (lambda: bg.GP(bg.ExpQuad(), noise_variance=1, noise_sd=1), "not both"),
        (lambda: bg.GP(bg.ExpQuad(), solver="dense"), "must be 'auto' or a solver"),
        (lambda: bg.GP(bg.ExpQuad(), noise_sd=[1, 2]).build(X, Y), "one for each of 45 rows"),
        (lambda: bg.GP(bg.ExpQuad(), mean=lambda x: x[:, 7]).build(X, Y), "failed on the inputs"),
        (lambda: bg.GP(bg.ExpQuad().warp(lambda x: x / x.std())).build(X, Y), "each row on its own"),
        (lambda: bg.GP(bg.ExpQuad(), mean=lambda x: x[:, 0] - x.mean()).build(X, Y), "each row on its own"),
        (lambda: bg.GP(bg.ExpQuad()).condition(X, Y), "have no values"),
    ],
)
def test_bad_specifications_are_refused(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


def test_a_prior_that_reaches_below_zero_is_truncated():
    model = bg.GP(bg.ExpQuad(1, variance=bg.Prior("Normal", mu=1, sigma=2)), mean=0, noise_sd=1).build(X, Y)
    [logp] = Evaluator([pm.logp(model["variance"], 0.5)])({})
    assert logp == pytest.approx(stats.truncnorm(-0.5, np.inf, 1, 2).logpdf(0.5))


def test_prior_predictive_and_graphviz():
    model = bg.GP(bg.ExpQuad(1.5, variance=1), mean=bg.Prior("Normal", mu=3, sigma=0.5), noise_sd=0.2).build(
        reference.B_X, reference.B_Y
    )
    draws = pm.sample_prior_predictive(4000, model=model, random_seed=0)["prior_predictive"]["y"].values[0]
    np.testing.assert_allclose(draws.mean(axis=0), 3, atol=0.06)
    expected = reference.expquad(reference.B_X, reference.B_X, 1.5) + 0.25 + 0.04 * np.eye(5)
    np.testing.assert_allclose(np.cov(draws.T), expected, atol=0.09)
    assert "mean -> y" in pm.model_to_graphviz(model).source


def test_two_gps_in_a_users_model_and_conditioning_on_its_draws():
    x, other = X["east"].to_numpy(), np.cos(X["east"].to_numpy()) + 0.1 * RNG.normal(size=45)
    with pm.Model() as model:
        shared = pm.LogNormal("shared", pm.Normal("centre", 0, 0.5), 0.5)
        slope, growth = pm.Normal("tilt", 0, 1), pm.Normal("growth", 0, 0.1)
        first = bg.GP(bg.ExpQuad(shared), mean=lambda points: slope * points[:, 0])
        second = bg.GP(bg.ExpQuad(2 * shared), mean=0, noise_sd=0.1 * pt.exp(growth * x))
        assert first.build(x, Y) is second.build(x, other) is model
        idata = pm.sample(draws=100, tune=150, chains=2, cores=1, random_seed=0, progressbar=False)
    draw = idata.isel(chain=[0], draw=[7])
    p = {name: value.item() for name, value in draw["posterior"].data_vars.items()}

    S = reference.expquad(x, x, p["shared"], p["variance"]) + p["noise_variance"] * np.eye(45)
    fit = first.condition(x, Y, draw)
    assert fit.log_marginal_likelihood == pytest.approx(reference.log_likelihood(S, Y - p["tilt"] * x))
    assert fit.predict([1000.0]).f_mean.item() == pytest.approx(1000 * p["tilt"])
    S = reference.expquad(x, x, 2 * p["shared"], p["gp2_variance"]) + np.diag(
        0.01 * np.exp(2 * p["growth"] * x)
    )
    assert second.condition(x, other, draw).log_marginal_likelihood == pytest.approx(
        reference.log_likelihood(S, other)
    )

    whole = second.condition(x, other, idata).predict([1.0, 2.0])
    np.testing.assert_allclose(whole.f_mean, np.cos([1.0, 2.0]), atol=0.15)
    assert "y_sd" not in whole
    with model, pytest.raises(ValueError, match="other data or potentials"):
        first.sample(x, Y)
    with pytest.raises(ValueError, match="lacks .*'tilt'"):
        first.condition(x, Y, az.from_dict({"posterior": {"shared": np.ones((1, 2))}}))


def test_names_that_a_larger_model_already_uses():
    gp = bg.GP(bg.ExpQuad(1.0, name="own"), noise_sd=0.2)
    with pm.Model(coords={"row": list("abc")}) as model:
        pm.Normal("mean")
        gp.build(X, Y)
        with pm.Model("inner"):
            gp.build(X[:9], Y[:9])
    assert [rv.name for rv in model.basic_RVs if "::" not in rv.name] == [
        "mean",
        "own_variance",
        "gp2_mean",
        "gp2_y",
    ]
    draws = {rv.name: np.full((1, 1), k + 1.0) for k, rv in enumerate(model.free_RVs)}
    tree = az.from_dict({"posterior": draws, "observed_data": {"gp2_y": Y, "inner::y": Y[:9]}})
    assert gp.condition(X, Y, tree).posterior["mean"] == draws["gp2_mean"]
    assert gp.condition(X[:9], Y[:9], tree).posterior["mean"] == draws["inner::mean"]
    with pytest.raises(ValueError, match="several GPs"):
        gp.condition(X, Y, tree["posterior"])


def test_jax_gives_the_same_density_and_gradient():
    kernel = (
        bg.Matern52()
        + bg.RatQuad(1.0).warp(pt.sin) * bg.Periodic(period=2.0, lengthscale=1.0)
        + bg.White(sd=0.05)
    )
    model = bg.GP(kernel).build(X, Y)
    point = {var: RNG.normal(size=var.type.shape) for var in model.value_vars}
    outputs = [model.logp(), model.dlogp()]
    on_jax = pytensor.function(list(point), outputs, mode="JAX")(*point.values())
    for theirs, ours in zip(on_jax, Evaluator(outputs)(point), strict=True):
        np.testing.assert_allclose(theirs, ours, rtol=1e-9)


def test_numpyro_samples_the_model():
    gp = bg.GP(bg.Matern52())
    model = gp.build(X, Y)
    idata = pm.sample(
        100, tune=100, chains=1, nuts_sampler="numpyro", model=model, random_seed=0, progressbar=False
    )
    fitted = gp.condition(X, Y, idata).predict(X).f_mean
    assert np.sqrt(np.mean((fitted.values - np.sin(X).sum(axis=1)) ** 2)) < 0.2  # Closer than the data are.


def test_a_pattern_may_outlast_the_data_along_its_own_column_alone():
    X = np.column_stack([np.arange(100.0), np.arange(100.0) * 37 % 100])
    plain, beside = (
        bg.GP(other * bg.ExpQuad(name="e")).priors(X, X[:, 1])["97.5%"]
        for other in (bg.Matern32(columns=0), bg.Periodic(period=12, columns=0))
    )
    assert beside["e_lengthscale[x0]"] > 20 * 99 > plain["e_lengthscale[x0]"]
    assert beside["e_lengthscale[x1]"] == plain["e_lengthscale[x1]"]

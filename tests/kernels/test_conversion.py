"""`bg.from_pymc`, against the matrices and the likelihood that PyMC itself computes."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from pymc.gp import cov

import bayesgp as bg
from bayesgp._compiler.graph import evaluate
from bayesgp.kernels import conversion

RNG = np.random.default_rng(0)
X = np.column_stack([RNG.uniform(0, 3, (7, 2)), [0, 1, 2, 0, 1, 2, 1]])
X_NEW = np.column_stack([RNG.uniform(0, 3, (3, 2)), [2, 0, 2]])
Y = RNG.normal(size=7)
W = np.array([[1.0], [-0.5], [0.3]])

# PyMC adds 1e-12 to a squared distance before it takes the root, which moves exp(-r) by 1e-6 at r = 0.
ROUGH = {"Matern12": 1.1e-6, "Exponential": 0.6e-6}
CASES = {
    "ExpQuad": cov.ExpQuad(3, [0.7, 1.3, 2.0]),
    "Matern12": cov.Matern12(3, 0.8),
    "Exponential": cov.Exponential(3, 0.8),
    "Matern32": cov.Matern32(3, ls_inv=[0.5, 2.0], active_dims=[1, 0]),
    "Matern52": cov.Matern52(3, ls_inv=0.6, active_dims=[1]),
    "RatQuad": cov.RatQuad(3, alpha=0.7, ls=2),
    "Periodic": cov.Periodic(3, period=[1.5, 2.5], ls=[0.6, 0.9], active_dims=[0, 1]),
    "Cosine": cov.Cosine(3, 1.7, active_dims=[1]),
    "Linear": cov.Linear(3, c=0) + cov.Linear(3, c=[0.5, 1.0], active_dims=[0, 1]),
    "Polynomial": cov.Polynomial(3, c=0.4, d=3, offset=0.5),
    "Coregion": cov.Coregion(3, W=W, kappa=np.array([0.1, 0.2, 0.3]), active_dims=[2]),
    "Constant": cov.Constant(2.5),
    "WhiteNoise": cov.WhiteNoise(0.3),
    "Add": 0.5 + cov.ExpQuad(3, 1.0, active_dims=[0]) + cov.WhiteNoise(0.3) + cov.Constant(2),
    "Prod": 2 * (cov.ExpQuad(3, 1.0, active_dims=[0]) + 1) * cov.Matern32(3, 2.0, active_dims=[1]) * 0.3,
    "Exponentiated": (1.5 * cov.ExpQuad(3, 1.0, active_dims=[0])) ** 2,
    "Kron": cov.Kron([cov.ExpQuad(1, 0.7), cov.Matern32(2, 1.2, active_dims=[1])]),
    "WarpedInput": cov.WarpedInput(3, cov.ExpQuad(2, [1, 2]), lambda x, a: pt.tanh(a * x), 0.7, [1, 0]),
    "ScaledCov": cov.ScaledCov(3, cov.ExpQuad(1, 1.0), lambda x, a, b: a + b * x, (0.5, 2.0), [1]),
    "WrappedPeriodic": cov.WrappedPeriodic(cov.Matern52(3, [0.7, 1.1], active_dims=[0, 1]), period=1.9),
}


def test_the_cases_cover_every_class_that_converts():
    assert set(CASES) == {kind.__name__ for kind in conversion._CONVERTERS}


@pytest.mark.parametrize("name", CASES)
def test_the_matrix_is_that_of_pymc(name):
    theirs, ours = CASES[name], bg.from_pymc(CASES[name])
    for keywords in ({"X": X}, {"X": X, "diag": True}):
        expected = evaluate(theirs(**keywords))
        np.testing.assert_allclose(evaluate(ours(**keywords)), expected, rtol=0, atol=ROUGH.get(name, 1e-10))
    np.testing.assert_allclose(evaluate(ours(X, X_NEW)), evaluate(theirs(X, X_NEW)), rtol=0, atol=1e-10)


def test_a_factor_of_kron_sees_only_its_own_columns():
    theirs = cov.Kron([cov.ExpQuad(2, 0.7, active_dims=[-1]), cov.ExpQuad(1, 2.0) + bg.Matern32(1.0)])
    np.testing.assert_allclose(evaluate(bg.from_pymc(theirs)(X)), evaluate(theirs(X)), rtol=1e-12)


def test_random_variables_stay_parameters():
    with pm.Model():
        a, b, c = (pm.HalfNormal(name) for name in "abc")
        each, loadings = pm.HalfNormal("each", shape=2), pm.Normal("loadings", shape=(3, 1))
    theirs = (
        a**2 * cov.RatQuad(3, alpha=b, ls_inv=each, active_dims=[0, 1])
        + cov.Periodic(3, period=[b, 2.0], ls=[a, c], active_dims=[0, 1]) * b
        + cov.Polynomial(3, c=a, d=2, offset=c, active_dims=[0])
        + cov.Coregion(3, W=loadings, kappa=c * np.ones(3), active_dims=[2])
        + cov.WhiteNoise(c)
        + b
    )
    values = {a: np.array(0.7), b: np.array(1.9), c: np.array(0.4), each: np.array([0.5, 1.5]), loadings: W}
    np.testing.assert_allclose(evaluate(bg.from_pymc(theirs)(X), values), evaluate(theirs(X), values), 1e-12)


class Mine(cov.ExpQuad):
    pass


@pytest.mark.parametrize(
    ("theirs", "message"),
    [
        (cov.Gibbs(1, pt.exp), "Gibbs cannot be converted"),
        (cov.ExpQuad(1, 1.0) + 2 * cov.Circular(1, 4.0), "Circular cannot be converted"),
        (Mine(1, 1.0), "Mine cannot be converted"),
        (cov.Cosine(2, 1.0), "Cosine cannot be converted: on several columns"),
        (cov.ExpQuad(1, 1.0) ** 0.5, "Exponentiated cannot be converted: its power"),
        (cov.Polynomial(1, 0, pm.Poisson.dist(2), 1), "Polynomial cannot be converted: its power"),
        (cov.ExpQuad(1, 1.0) + np.eye(3), "Add cannot be converted: it holds an array"),
        (cov.ExpQuad(1, 1.0) * pt.dmatrix("M"), "Prod cannot be converted: it holds an array"),
        (cov.WrappedPeriodic(cov.Cosine(1, 1.0), 2.0), "WrappedPeriodic cannot be converted: .* Cosine"),
    ],
)
def test_the_rest_is_refused_by_name(theirs, message):
    with pytest.raises(ValueError, match=message):
        bg.from_pymc(theirs)


def test_only_covariance_functions_convert():
    with pytest.raises(TypeError, match="takes a covariance function"):
        bg.from_pymc(cov.ExpQuad)
    with pytest.raises(TypeError, match=r"bg\.from_pymc"):
        bg.ExpQuad() + cov.ExpQuad(1, 1.0)


def marginal(theirs, values):
    with pm.Model():
        y = pm.gp.Marginal(cov_func=theirs).marginal_likelihood("y", X, Y, sigma=0.3, jitter=0)
    return evaluate(pm.logp(y, Y, warn_rvs=False), values)


@pytest.mark.parametrize("name", ["Prod", "Linear", "Polynomial", "Coregion", "WrappedPeriodic"])
def test_a_gp_takes_plain_numbers_and_saves_them(name, tmp_path):
    fit = bg.GP(CASES[name], mean=0, noise_sd=0.3).condition(X, Y)
    assert fit.log_marginal_likelihood == pytest.approx(marginal(CASES[name], {}), rel=1e-9)
    fit.save(tmp_path / "fit.nc")
    xr.testing.assert_identical(bg.load(tmp_path / "fit.nc").predict(X_NEW), fit.predict(X_NEW))


def test_a_gp_learns_only_the_random_variables():
    with pm.Model() as model:
        eta, ell = pm.HalfNormal("eta"), pm.Gamma("ell", 2, 1, shape=3)
        theirs = eta**2 * cov.Matern52(3, ell)
        gp = bg.GP(theirs, mean=0, noise_sd=0.3)
        gp.build(X, Y)
    assert model.free_RVs == [eta, ell]
    values = {eta: np.array(1.4), ell: np.array([0.6, 1.1, 2.0])}
    fit = gp.condition(X, Y, {variable.name: value for variable, value in values.items()})
    assert fit.log_marginal_likelihood == pytest.approx(marginal(theirs, values), rel=1e-9)

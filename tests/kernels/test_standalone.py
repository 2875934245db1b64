"""Our kernels in PyMC's own GPs, against the same GPs with PyMC's kernels."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.gp import cov
from scipy.integrate import simpson

import bayesgp as bg
from bayesgp._compiler.graph import Evaluator, evaluate

RNG = np.random.default_rng(0)
X, X_NEW, INDUCING = RNG.uniform(0, 3, (8, 2)), RNG.uniform(0, 3, (3, 2)), RNG.uniform(0, 3, (4, 2))
Y = RNG.normal(size=8)


def ours(eta, ell):
    return eta**2 * bg.Matern52(ell)


def theirs(eta, ell):
    return eta**2 * cov.Matern52(2, ell)


def latent(kernel):
    gp = pm.gp.Latent(cov_func=kernel)
    pm.Normal("y", gp.prior("f", pm.Data("X", X)), 0.3, observed=Y)
    return gp


def marginal(kernel):
    gp = pm.gp.Marginal(cov_func=kernel)
    gp.marginal_likelihood("y", X, Y, sigma=0.3)
    return gp


def sparse(kernel, approx):
    gp = pm.gp.MarginalApprox(approx, cov_func=kernel)
    gp.marginal_likelihood("y", X, pm.Normal("inducing", INDUCING, 0.1), Y, sigma=0.3)
    return gp


def vfe(kernel):
    return sparse(kernel, "VFE")


def fitc(kernel):
    return sparse(kernel, "FITC")


def hilbert(kernel):
    gp = pm.gp.HSGP(m=[3, 4], c=2.0, cov_func=kernel)
    pm.Normal("y", gp.prior("f", X), 0.3, observed=Y)
    return gp


def results(add_gp, make_kernel):
    """The log density, its gradient, and the conditional's parameters, at one arbitrary point."""
    with pm.Model() as model:
        eta = pm.HalfNormal("eta", default_transform=None)
        gp = add_gp(make_kernel(eta, pm.Gamma("ell", 2, 1, shape=2, default_transform=None)))
        logp, variables = model.logp(), model.value_vars
        new = gp.conditional("new", X_NEW)
    moments = [new] if add_gp is hilbert else list(new.owner.op.dist_params(new.owner))
    rng = np.random.default_rng(1)
    values = {v: rng.uniform(0.5, 2, evaluate(model.values_to_rvs[v]).shape) for v in variables}
    return Evaluator([logp, *pytensor.grad(logp, variables), *model.replace_rvs_by_values(moments)])(values)


@pytest.mark.parametrize("add_gp", [latent, marginal, vfe, fitc, hilbert])
def test_logp_gradient_and_conditional_are_those_with_pymcs_kernel(add_gp):
    for found, expected in zip(results(add_gp, ours), results(add_gp, theirs), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-9)


def test_pymcs_gps_add_up():
    means = []
    for make_kernel in (ours, theirs):
        with pm.Model():
            first, second = (pm.gp.Marginal(cov_func=make_kernel(1.0, np.full(2, ell))) for ell in (0.5, 2))
            total = first + second
            total.marginal_likelihood("y", X, Y, sigma=0.3)
            new = first.conditional("new", X_NEW, given={"X": X, "y": Y, "sigma": 0.3, "gp": total})
        means.append(evaluate(new.owner.op.dist_params(new.owner)[0]))
    np.testing.assert_allclose(*means, rtol=1e-9)


def test_a_kernel_is_the_noise_of_a_marginal():
    densities = []
    for noise in (bg.White(sd=0.3), cov.WhiteNoise(0.3)):
        with pm.Model():
            y = pm.gp.Marginal(cov_func=cov.ExpQuad(2, 1.0)).marginal_likelihood("y", X, Y, sigma=noise)
        densities.append(evaluate(pm.logp(y, Y)))
    np.testing.assert_allclose(*densities, rtol=1e-12)


@pytest.mark.parametrize("name", ["ExpQuad", "Matern32", "Matern52", "RatQuad"])
def test_the_spectral_density_is_that_of_pymc(name):
    shape = {"alpha": np.float64(2.5)} if name == "RatQuad" else {}
    lengths, omega = np.array([0.7, 1.6]), np.vstack([np.zeros(2), X])
    found = getattr(bg, name)(lengths, variance=2, **shape).power_spectral_density(omega)
    expected = (2 * getattr(cov, name)(2, ls=lengths, **shape)).power_spectral_density(omega)
    # PyMC computes some of the constant factors in single precision.
    np.testing.assert_allclose(evaluate(found), evaluate(expected), rtol=1e-6)


@pytest.mark.parametrize(
    "kernel",
    [
        bg.Matern12(0.8),
        bg.SHO(period=2.0, quality=1.5, variance=0.7),
        bg.SpectralMixture(2, period=[1.0, 3.0], lengthscale=[1.0, 2.0], weight=[0.3, 0.7]),
        2 * (bg.ExpQuad(1.0) + bg.Matern32(0.5, variance=0.3)),
    ],
    ids=lambda kernel: type(kernel).__name__,
)
def test_the_spectral_density_is_the_fourier_transform(kernel):
    lags, omega = np.linspace(0, 30, 6001), np.array([0, 0.5, 2.0, 5.0])
    expected = 2 * simpson(evaluate(kernel([0.0], lags)) * np.cos(omega[:, None] * lags), x=lags)
    np.testing.assert_allclose(evaluate(kernel.power_spectral_density(omega)), expected, rtol=1e-6)


def hilbert_basis(kernel, m):
    with pm.Model():
        return Evaluator(pm.gp.HSGP(m=m, c=2.0, cov_func=kernel).prior_linearized(X))({})


def test_hsgp_reads_the_kernels_columns():
    for columns, m in (([1], [4]), ([1, 0], [2, 3])):
        found = hilbert_basis(bg.ExpQuad(0.5, columns=columns), m)
        expected = hilbert_basis(cov.ExpQuad(2, 0.5, active_dims=columns), m)
        for a, b in zip(found, expected, strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-6)


@pytest.mark.parametrize(
    ("kernel", "error", "message"),
    [
        (bg.ExpQuad(1.0), ValueError, "Give it `columns`, or a length scale for each column"),
        (bg.ExpQuad(1.0, columns="t"), ValueError, "positions from 0"),
        (bg.ExpQuad(columns=0), ValueError, "lengthscale has no value yet"),
        (bg.ExpQuad(1.0, columns=0) + bg.ExpQuad(1.0, columns=1), ValueError, "the same columns"),
        (bg.Linear(columns=0), NotImplementedError, "Linear has no power spectral density"),
        (bg.ExpQuad(1.0, columns=0) * bg.Matern32(1.0, columns=0), NotImplementedError, "A product"),
    ],
)
def test_hsgp_says_what_it_cannot_take(kernel, error, message):
    with pytest.raises(error, match=message):
        hilbert_basis(kernel, [4])


def test_symbolic_points_give_categories_by_number():
    B, codes = np.array([[2.0, 0.5], [0.5, 1.0]]), np.array([1, 0, 1])
    points = pt.tensor("points", shape=(None, 1))
    found = evaluate(bg.Coregion(0, B=B)(points), {points: codes[:, None].astype(float)})
    np.testing.assert_allclose(found, B[codes][:, codes])
    with pytest.raises(ValueError, match="cannot tell its categories"):
        bg.Coregion(0, relative_sd=1, coupling=0)(points)

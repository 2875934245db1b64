"""Expectation propagation against exact integrals, by importance sampling from the prior in plain NumPy."""

import numpy as np
import pytensor.tensor as pt
import pytest
import reference
from numpy.testing import assert_allclose
from reference import B_X, B_Y
from scipy import stats
from scipy.special import expit, logsumexp, softmax

import bayesgp as bg
from bayesgp.inference.objective.objective import Objective
from bayesgp.likelihoods import Bernoulli, Gamma, Likelihood, NegativeBinomial, StudentT

KERNEL = bg.ExpQuad(1.5, variance=1)
CLASSES, COUNTS, EXPOSURE = [1, 1, 0, 0, 1], np.array([3, 7, 2, 0, 4]), np.array([1, 2, 1, 0.5, 1])
OUTLIER = np.array([0.3, 1, 6, -0.9, 0.4])


@pytest.mark.parametrize(
    ("options", "y", "rows", "expected"),
    [
        ({"likelihood": "bernoulli"}, CLASSES, {}, [-3.465, -0.457, 0.861, 0.403]),
        ({"likelihood": "poisson"}, COUNTS, {"exposure": EXPOSURE}, [-11.099, 0.200, 0.592, 1.442]),
        ({"likelihood": StudentT(nu=4), "noise_sd": 0.2}, OUTLIER, {}, [-17.627, -0.091, 0.534, -0.091]),
        ({"noise_sd": 0.2}, B_Y, {"censored": [0, 0, 0, -1, 0]}, [-6.159, -0.436, 0.227, -0.436]),
    ],
)
def test_values_from_numerical_integration(options, y, rows, expected):
    fit = bg.GP(KERNEL, 0, **options).condition(B_X, y, **rows)
    at = fit.predict([3]).isel(point=0)
    assert_allclose(
        [fit.log_marginal_likelihood, at.latent_mean, at.latent_sd, at.f_mean], expected, atol=0.02
    )
    assert "expectation propagation" in repr(fit)


class Logistic(Likelihood):
    width = bg.Parameter()

    def log_density(self, y, f):
        z = (y - f) / self.width
        return -z - 2 * pt.logaddexp(0.0, -z) - pt.log(self.width)


TRIALS, POSITIVE, SIDES = np.array([4, 9, 5, 3, 4]), np.exp(B_Y), np.array([0, 1, 0, -1, 0])
# The options, y, the row data, and the distribution of y in SciPy, given f and the trials or the exposure.
FAMILIES = {
    "probit": (
        {"likelihood": Bernoulli("probit")},
        CLASSES,
        {},
        lambda f, _: stats.bernoulli(stats.norm.cdf(f)),
    ),
    "binomial": (
        {"likelihood": "binomial"},
        COUNTS,
        {"trials": TRIALS},
        lambda f, n: stats.binom(n, expit(f)),
    ),
    "negative binomial": (
        {"likelihood": NegativeBinomial(2.5)},
        COUNTS,
        {"exposure": EXPOSURE},
        lambda f, size: stats.nbinom(2.5, 2.5 / (2.5 + size * np.exp(f))),
    ),
    "gamma": (
        {"likelihood": Gamma(3)},
        POSITIVE,
        {"censored": SIDES},
        lambda f, _: stats.gamma(3, 0, np.exp(f) / 3),
    ),
    "t": (
        {"likelihood": StudentT(4), "noise_sd": 0.7},
        B_Y,
        {"censored": SIDES},
        lambda f, _: stats.t(4, f, 0.7),
    ),
    "own": ({"likelihood": Logistic(width=0.4)}, B_Y, {}, lambda f, _: stats.logistic(f, 0.4)),
}


def log_terms(distribution, y, censored):
    plain = distribution.logpmf(y) if hasattr(distribution.dist, "pmf") else distribution.logpdf(y)
    if not np.any(censored):
        return plain
    return np.select([censored < 0, censored > 0], [distribution.logcdf(y), distribution.logsf(y)], plain)


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_agrees_with_scipy(name):
    options, y, rows, given = FAMILIES[name]
    x, rng = np.append(B_X, 3.0), np.random.default_rng(0)
    f = rng.multivariate_normal(np.zeros(6), reference.expquad(x, x, 1.5), 150_000)
    terms = log_terms(given(f[:, :5], rows.get("trials", rows.get("exposure"))), y, rows.get("censored", 0))
    total = terms.sum(axis=1)
    fit = bg.GP(KERNEL, 0, **options).condition(B_X, y, **rows)
    assert fit.log_marginal_likelihood == pytest.approx(logsumexp(total) - np.log(len(f)), abs=0.02)

    left_out = logsumexp(total) - logsumexp(total[:, None] - terms, axis=0)
    assert np.abs(fit.loo().elpd_i - left_out).mean() < 0.03

    weights, latent = softmax(total), fit.predict([3]).isel(point=0)
    centre = weights @ f[:, 5]
    exact = centre, np.sqrt(weights @ (f[:, 5] - centre) ** 2)
    assert_allclose([latent.latent_mean, latent.latent_sd], exact, atol=0.02)

    new = given(rng.normal(latent.latent_mean, latent.latent_sd, 200_000), 6)
    size = {key: 6 for key in rows if key != "censored"}
    found, simulated = fit.predict([3], 0.8, threshold=0.5, **size).isel(point=0), new.rvs(random_state=rng)
    sd = simulated.std()
    assert_allclose([found.y_mean, found.y_sd], [simulated.mean(), sd], atol=0.03 * sd)
    for level, quantile in zip([0.1, 0.5, 0.9], [found.y_lower, found.y_median, found.y_upper], strict=True):
        assert (
            np.mean(simulated < quantile.item()) - 0.01 < level < np.mean(simulated <= quantile.item()) + 0.01
        )
    assert found.y_above == pytest.approx(np.mean(simulated > 0.5), abs=0.01)
    expected = np.log(np.mean(np.exp(log_terms(new, 1, 0))))
    assert fit.log_density([3], [1], **size).item() == pytest.approx(expected, abs=0.01)


def test_a_likelihood_of_ones_own_is_fitted_in_any_unit():
    results = []
    for unit in (1, 1e-6):
        likelihood = Logistic(width=bg.Prior("LogNormal", mu=np.log(unit), sigma=1))
        fit = bg.GP(bg.ExpQuad(1.5, sd=unit), 0, likelihood=likelihood).find_MAP(B_X, unit * B_Y)
        results.append(fit.predict([3])[["y_sd", "y_upper"]].to_dataarray() / unit)
    assert_allclose(*results, rtol=1e-3)


def test_the_measured_error_has_the_right_size():
    x = np.linspace(0, 1, 12)
    fit = bg.GP(bg.ExpQuad(1.5, variance=400), 0, likelihood="bernoulli").condition(x, x > 0.45)
    f = np.random.default_rng(0).multivariate_normal(np.zeros(12), reference.expquad(x, x, 1.5, 400), 400_000)
    exact = np.log(expit(np.where(x > 0.45, f, -f)).prod(axis=1).mean())
    error = exact - fit.log_marginal_likelihood
    assert error > 0.04
    assert error == pytest.approx(fit.idata.attrs["approximation_error"], rel=0.5)


def series(rows=40):
    rng = np.random.default_rng(1)
    x = np.sort(rng.uniform(0, 10, rows))
    return x, np.sin(x), rng


@pytest.mark.parametrize(
    "solver", [bg.Dense(), bg.StateSpace(), bg.Inducing(8), bg.Vecchia(5, knots=25)], ids=repr
)
def test_gradients_under_each_solver(solver):
    x, f, rng = series()
    gp = bg.GP(bg.Matern52(), solver=solver, likelihood="negative_binomial")
    problem = gp._problem(x, rng.poisson(3 * np.exp(f)))
    objective, point = Objective(problem, "likelihood"), np.array([0.5, -0.2, 1.5, 1.0])
    value, gradient = objective.value_and_gradient(point)
    assert_allclose(gradient, reference.differences(objective.value, point, 1e-4), atol=1e-3)
    terms = problem.likelihood.terms(problem.condition(objective.named(point)))
    assert value == pytest.approx(-sum(terms.values()), abs=1e-6)


def test_the_gradient_holds_beside_outliers():
    x, f, rng = series()
    y = f + 0.1 * rng.normal(size=40) + 3 * (np.arange(40) % 13 == 5)
    objective = Objective(bg.GP(bg.Matern52(), likelihood="student_t")._problem(x, y), "likelihood")
    point = np.array([0.7, 0.0, -4.0, 0.0, 0.1])
    expected = reference.differences(objective.value, point, 1e-3)
    assert_allclose(objective.value_and_gradient(point)[1], expected, atol=0.01)


@pytest.mark.parametrize("solver", [bg.StateSpace(), bg.Inducing(40), bg.Vecchia(39)], ids=repr)
def test_solvers_agree_with_the_dense_one(solver):
    x, f, rng = series()
    order, counts = rng.permutation(40), rng.poisson(3 * np.exp(f))
    dense, other = (
        bg.GP(bg.Matern52(1.5, variance=1), 1, solver=each, likelihood=NegativeBinomial(5)).condition(
            x[order], counts[order]
        )
        for each in (bg.Dense(), solver)
    )
    assert other.log_marginal_likelihood == pytest.approx(dense.log_marginal_likelihood, abs=1e-5)
    assert_allclose(
        other.predict([2.0, 11.0]).to_dataarray(), dense.predict([2.0, 11.0]).to_dataarray(), rtol=1e-4
    )
    assert_allclose(other.loo().elpd_i, dense.loo().elpd_i, atol=1e-4)


def test_kronecker_refuses_and_names_another():
    X = np.stack(np.meshgrid(np.arange(3.0), np.arange(3.0)), axis=-1).reshape(-1, 2)
    with pytest.raises(ValueError, match=r"only Gaussian.*bg\.Dense"):
        bg.GP(bg.ExpQuad(), solver=bg.Kronecker(), likelihood="poisson").find_MAP(X, np.arange(9))

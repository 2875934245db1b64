"""Large kernels fit, in time that stays reasonable, and those beyond the limits are refused at once."""

import functools
import operator
import time

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph.traversal import toposort
from reference import differences
from scipy import stats
from scipy.special import erf, expit

import bayesgp as bg
from bayesgp._compiler.graph import Evaluator, evaluate
from bayesgp.inference.objective import compiled
from bayesgp.inference.objective.objective import Objective

RNG = np.random.default_rng(0)
X = RNG.uniform(size=(30, 17))
Y = np.sin(4 * X[:, 0]) + X[:, 1] + 0.1 * RNG.normal(size=30)


def nested(rule, times):
    kernel = bg.Matern52()
    for _ in range(times):
        kernel = rule(kernel)
    return kernel


def changepoints(count):
    return nested(lambda kernel: bg.Changepoint(kernel, bg.Matern52()), count)


def test_a_model_with_36_hyperparameters_has_the_right_density_and_fits():
    prior = bg.Prior("Gamma", alpha=2, beta=2)
    kernel = sum(bg.ExpQuad(prior, variance=prior, columns=k, name=f"k{k}") for k in range(17))
    gp = bg.GP(kernel, bg.Prior("Normal", mu=0, sigma=1), noise_variance=prior)
    fit = gp.find_MAP(X, Y, starts=1, random_seed=0)
    assert fit.converged and np.all(fit.predict(X).f_sd > 0)

    objective = Objective(gp._problem(X, Y, None), "posterior")
    point = RNG.normal(scale=0.3, size=36)
    values = {name: value.item() for name, value in objective.named(point).items()}
    mean = values.pop("mean")
    covariance = values["noise_variance"] * np.eye(30)
    for k, x in enumerate(X.T):
        distances = (x[:, None] - x) / values[f"k{k}_lengthscale"]
        covariance += values[f"k{k}_variance"] * np.exp(-(distances**2) / 2)
    priors = sum(stats.gamma.logpdf(value, 2, scale=0.5) + np.log(value) for value in values.values())
    expected = stats.multivariate_normal.logpdf(Y - mean, cov=covariance) + priors + stats.norm.logpdf(mean)
    value, gradient = objective.value_and_gradient(point)
    assert value == pytest.approx(expected, rel=1e-10)
    np.testing.assert_allclose(gradient, differences(objective.value, point), rtol=1e-5, atol=1e-6)


def test_sums_and_products_of_any_length_are_evaluated():
    terms = RNG.uniform(0.5, 2, (40, 3))
    np.testing.assert_allclose(evaluate(pt.add(*terms, 1)), terms.sum(axis=0) + 1)
    np.testing.assert_allclose(evaluate(pt.mul(*terms)), terms.prod(axis=0))
    assert evaluate(pt.add(*[pt.constant(True)] * 40, 0.5)) == 40.5


def test_a_long_product_does_not_overflow_on_its_way_to_zero():
    kernel = functools.reduce(operator.mul, (bg.Matern52(1 + k / 100) for k in range(30)))
    np.testing.assert_allclose(evaluate(kernel([0.0, 1e8])), np.eye(2))


@pytest.mark.parametrize("coefficients", [[0] * 1000 + [1], [2, 0, 0, 3, 1], [0, 0, 2, 0, 0, 0, 1], [1, 1]])
def test_a_polynomial_steps_over_its_zero_coefficients(coefficients):
    kernel, x = bg.ExpQuad(5.0).polynomial(coefficients), X[:, 0]
    expected = np.polynomial.polynomial.polyval(np.exp(-((x[:, None] - x) ** 2) / 50), coefficients)
    np.testing.assert_allclose(evaluate(kernel(x)), expected, rtol=1e-12)
    assert len(bg.GP(kernel)._problem(x, Y, None).system.covariance.program.steps) < 50


def test_more_changepoints_leave_pytensor_no_more_to_compile(monkeypatch):
    sizes = []
    monkeypatch.setattr(
        compiled, "compile_threadsafe", lambda _, outputs: sizes.append(len([*toposort(outputs)]))
    )
    for count in (1, 5):
        compiled.CompiledModel(bg.GP(changepoints(count))._problem(X[:, 0], Y, None), own_priors=True)
    assert sizes[0] == sizes[1]


def test_features_have_the_right_values_and_gradients_in_numba_and_jax():
    def warp(t, x, np, sigmoid, erf):
        """Steps that the loop over rows takes, around others that it leaves to PyTensor."""
        return sigmoid(t[0] * np.cos(x)) * erf(t[1] * x) + t[2] * np.tanh(t[0] * x.T).T

    t, x, new = pt.tensor(shape=(3,), dtype="float64"), X[:9, :2], X[9:13, :2]
    kernel = bg.ExpQuad(1.0).warp(lambda x: warp(t, x, pt, pt.sigmoid, pt.erf))
    total, point = kernel(x, new).sum(), np.array([0.7, 1.3, 0.4])

    def expected(t):
        left, right = (warp(t, points, np, expit, erf) for points in (x, new))
        return np.exp(-((left[:, None] - right) ** 2).sum(axis=-1) / 2).sum()

    outputs = [total, pytensor.grad(total, t)]
    for value, gradient in (Evaluator(outputs)({t: point}), pm.compile([t], outputs, mode="JAX")(point)):
        assert value == pytest.approx(expected(point), rel=1e-12)
        np.testing.assert_allclose(gradient, differences(expected, point), rtol=1e-6)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sum(bg.Matern52() for _ in range(5000)), "at most 256 terms"),
        (lambda: functools.reduce(operator.mul, [bg.Matern52()] * 5000), "at most 256 terms"),
        (lambda: nested(lambda k: k + k, 40), "at most 256 terms"),
        (lambda: nested(lambda k: bg.Changepoint(k, k), 40), "at most 256 terms"),
        (lambda: bg.Matern52().polynomial(np.ones(5000)), "at most 256 terms"),
        (lambda: changepoints(51), "at most 50 deep"),
        (lambda: nested(lambda k: k.warp(pt.tanh), 5000), "at most 50 deep"),
        (lambda: bg.Matern52() ** 10**12, "at most 10,000"),
        (lambda: bg.GP(bg.SpectralMixture(20)).find_MAP(np.tile(X, 3), Y), "limit is 15,000"),
        (lambda: bg.GP(bg.Matern52()).find_MAP(np.tile(X, 80), Y), "1,361 hyperparameter values"),
    ],
)
def test_a_kernel_beyond_the_limits_is_refused_at_once(make, message):
    start = time.thread_time()
    with pytest.raises(ValueError, match=message):
        make()
    assert time.thread_time() - start < 2


def test_kernels_at_the_limits_can_be_built():
    assert len(sum(bg.Matern52(columns=k) for k in range(256)).children) == 256
    assert changepoints(50).has(bg.Changepoint)

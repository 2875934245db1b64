"""The state-space solver under almost no noise, and the SHO kernel at its extremes, against 100 digits."""

from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

import numpy as np
import precise
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from precise import STEP, cosine, exact, matern, oscillator, slope

import bayesgp as bg
from bayesgp._compiler.graph import Evaluator
from bayesgp.solvers.base import Target
from bayesgp.solvers.state_space import filtered

EPSILON = np.finfo(float).eps

# Two clusters with a gap between them. On a grid, few lags are distinct, which keeps the reference quick.
X = np.random.default_rng(0).permutation([*range(14), 16, 17, 17, 23, *range(192, 200), 203, 204]) / 64
# Before the first row, on a row, between rows, in the gap, at its end, and after the last row.
NEW = np.array([-1, -(2**-10), -(2**-24), 0, 5 / 64, 11 / 128, 1.5, 3 - 2**-14, 204 / 64 + 2**-14, 5])


def matern52(lag, v):
    return v["variance"] * matern(lag, v["lengthscale"], 5)


def sho(lag, v):
    return v["variance"] * oscillator(lag, v["period"], v["quality"])


def ring(lag, v):
    fading = matern(lag, v["fade_lengthscale"], 3) * oscillator(lag, v["ring_period"], v["ring_quality"])
    return v["fade_variance"] * fading


def mixture(lag, v):
    return ring(lag, v) + v["wave_variance"] * cosine(lag, v["wave_period"]) + v["level_variance"]


MIXTURE = (
    bg.Matern32(name="fade") * bg.SHO(variance=1.0, name="ring")
    + bg.Cosine(name="wave")
    + bg.Constant(name="level")
)
SHARES = {"fade_variance": 0.3, "wave_variance": 0.2, "wave_period": 7.0, "level_variance": 0.5}


@dataclass
class Case:
    """A kernel of variance 1, its twin in `precise`, and a draw from that."""

    kernel: bg.Kernel
    formula: object
    values: dict
    noise: object = 10 * len(X) * EPSILON

    def __post_init__(self):
        self.noise = np.broadcast_to(self.noise, X.shape).copy()
        self.precise_values = {name: Decimal(value) for name, value in self.values.items()}

    def covariance(self, values):
        return precise.matrix(lambda lag: self.formula(lag, values), X, X) + np.diag(exact(self.noise))

    @cached_property
    def reference(self):
        """y, S⁻¹, S⁻¹y and the log likelihood."""
        S = self.covariance(self.precise_values)
        y = (precise.cholesky(S) @ exact(np.random.default_rng(1).standard_normal(len(X)))).astype(float)
        inverse, log_determinant = precise.invert(S)
        solved = inverse @ exact(y)
        return (
            y,
            inverse,
            solved,
            -float(exact(y) @ solved + log_determinant + len(X) * precise.TWO_PI.ln()) / 2,
        )

    @cached_property
    def problem(self):
        return bg.GP(self.kernel, 0.0, 1.0, bg.StateSpace())._problem(X, self.reference[0], None)

    @cached_property
    def factorization(self):
        """The noise goes straight to the solver, past the model's floor."""
        problem = self.problem
        return problem.plan.factorize(problem.values(self.values), self.noise)

    def conditional(self, formula, derivative):
        def kernel(lag):
            return formula(lag, self.precise_values)

        _, inverse, solved, _ = self.reference
        cross = precise.matrix(kernel if derivative is None else slope(kernel), NEW, X)
        prior = precise.matrix(
            kernel if derivative is None else lambda lag: -slope(slope(kernel))(lag), NEW, NEW
        )
        return (cross @ solved).astype(float), (prior - cross @ inverse @ cross.T).astype(float)


CASES = {
    **{
        f"Matern52 of length {length:g}": Case(
            bg.Matern52(), matern52, {"lengthscale": length, "variance": 1.0}
        )
        for length in (0.1, 3.0, 1e4)
    },
    **{
        f"SHO of quality {quality:g}": Case(
            bg.SHO(), sho, {"period": period, "quality": quality, "variance": 1.0}
        )
        for period, quality in [(5.0, 1e-6), (2.0, 0.39), (2.0, 0.41), (50.0, 0.5), (3.0, 3.0), (5.0, 1e6)]
    },
    "sum and product": Case(
        MIXTURE, mixture, SHARES | {"fade_lengthscale": 10.0, "ring_period": 20.0, "ring_quality": 3.0}
    ),
    "noise from 1e-20 to 1e20": Case(
        bg.Matern52(), matern52, {"lengthscale": 3.0, "variance": 1.0}, np.geomspace(1e-20, 1e20, len(X))
    ),
}


@pytest.fixture(autouse=True)
def many_digits():
    with precise.digits():
        yield


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


def check_likelihood(case, evaluator):
    """Gradients are for the logarithm of each hyperparameter, and of each row's noise."""
    problem, noise, (_, inverse, solved, expected) = case.problem, pt.dvector(), case.reference
    value = problem.plan.log_density(problem.X, noise, problem.y)
    gradients = pytensor.grad(value, [noise, *(problem.unknowns[name] for name in case.values)])
    found, by_noise, *by_name = evaluator([value, *gradients])(
        problem.values(case.values) | {noise: case.noise}
    )
    assert_allclose(found, expected, rtol=0, atol=1e-6)

    weights, values = (np.outer(solved, solved) - inverse) / 2, case.precise_values
    assert_allclose(by_noise * case.noise, weights.diagonal().astype(float) * case.noise, rtol=0, atol=1e-6)
    for name, gradient in zip(values, by_name, strict=True):
        change = (
            case.covariance(values | {name: values[name] * (1 + STEP)}) - case.covariance(values)
        ) / STEP
        assert_allclose(
            gradient * case.values[name], float(np.sum(weights * change)), 1e-6, 1e-6, err_msg=name
        )


def test_likelihood_and_gradient(case):
    check_likelihood(case, Evaluator)


@pytest.mark.parametrize("name", ["Matern52 of length 10000", "sum and product"])
def test_likelihood_and_gradient_under_jax(name):
    from pymc.sampling.jax import get_jaxified_graph

    def evaluator(outputs):
        inputs = Evaluator(outputs).sources
        return lambda given: get_jaxified_graph(inputs, outputs)(*(given[symbol] for symbol in inputs))

    check_likelihood(CASES[name], evaluator)


def test_leave_one_out_terms(case):
    _, inverse, solved, _ = case.reference
    precisions = inverse.diagonal().astype(float)
    assert_allclose(1 / case.factorization.leave_one_out(case.problem.data.y)[1], precisions, rtol=1e-6)
    assert_allclose(
        (case.factorization.solve(case.problem.data.y)[:, 0] - solved.astype(float)) / np.sqrt(precisions),
        0,
        atol=1e-6,
    )


def check_conditional(case, kernel, formula, derivative):
    """Every error is relative to the posterior sd at its own point."""
    target, points, count = Target(kernel, 1, derivative), NEW[:, None], 4000
    mean, covariance = case.conditional(formula, derivative)
    sd = np.sqrt(covariance.diagonal())
    found_mean, found_variance = case.factorization.conditional(target, points, case.problem.data.y)
    assert_allclose(found_mean[:, 0] / sd, mean / sd, rtol=10 * EPSILON, atol=1e-7)
    assert_allclose(np.sqrt(found_variance), sd, rtol=1e-8)
    assert_allclose(
        (case.factorization.joint(target, points, case.problem.data.y)[1] - covariance) / np.outer(sd, sd),
        0,
        atol=1e-8,
    )

    draws = (
        case.factorization.sample(target, points, case.problem.data.y, count, np.random.default_rng(0))[
            ..., 0
        ]
        - mean
    ) / sd
    assert_allclose(draws.mean(0), 0, atol=4.5 / np.sqrt(count))
    assert_allclose(draws.T @ draws / count, covariance / np.outer(sd, sd), atol=6 / np.sqrt(count))


@pytest.mark.parametrize("derivative", [None, 0])
def test_predictions_and_draws(case, derivative):
    check_conditional(case, case.problem.kernel, case.formula, derivative)


@pytest.mark.parametrize("derivative", [None, 0])
def test_a_component(derivative):
    case = CASES["sum and product"]
    check_conditional(case, case.problem.kernel.children[0], ring, derivative)


def test_stretches_of_points_join_up(monkeypatch):
    monkeypatch.setattr(filtered, "_CHAIN_ENTRIES", 0)
    monkeypatch.setattr(filtered, "BLOCK", 3)
    case = CASES["sum and product"]
    check_conditional(case, case.problem.kernel, case.formula, None)


def textbook_filter(x, y, lengthscale, noise):
    """The log likelihood under Matern32, with the state (f, f′) and Q by subtraction."""
    rate, total = Decimal(3).sqrt() / lengthscale, 0
    stationary = np.array([[1, 0], [0, rate**2]])
    mean, P = exact(np.zeros(2)), stationary
    for gap, value in zip(np.diff(x, prepend=x[0]), y, strict=True):
        A = (-rate * gap).exp() * np.array([[1 + rate * gap, gap], [-(rate**2) * gap, 1 - rate * gap]])
        mean, P = A @ mean, A @ (P - stationary) @ A.T + stationary
        r, s = value - mean[0], P[0, 0] + noise
        mean, P = mean + P[0] * r / s, P - np.outer(P[0], P[0]) / s
        total += float(r * r / s) + np.log(2 * np.pi * float(s))
    return -total / 2


@pytest.mark.parametrize("lengthscale", [30.0, 3e6])
def test_the_likelihood_of_a_long_noise_free_series(lengthscale):
    x = np.linspace(0, 30, 2500)
    y, noise = np.cos(1 + x / lengthscale), 10 * len(x) * EPSILON
    problem = bg.GP(bg.Matern32(lengthscale, variance=1.0), 0.0, 1.0, bg.StateSpace())._problem(x, y, None)
    found = problem.plan.log_density(problem.X, pt.constant([noise], dtype="float64"), problem.y)
    expected = textbook_filter(exact(x), exact(y), Decimal(lengthscale), Decimal(noise))
    assert_allclose(Evaluator([found])(problem.values({}))[0], expected, rtol=0, atol=1e-8)


@pytest.mark.parametrize("quality", [1e-12, 1e-4, 0.39, 0.41, 0.5 - 1e-12, 0.5, 0.5 + 1e-12, 2.0, 1e9])
def test_the_derivatives_of_the_oscillator_at_any_lag(quality):
    lags = np.array([0, 1e-15, 1e-6, 0.01, 0.3, -1.1, 40.1, 3000.1, 1e14, 1e200])
    lags = lags[
        (np.abs(lags) < 1e4) | (np.abs(lags) > 1e3 * quality)
    ]  # Otherwise the phase is all round-off.
    values = {"period": 1.0, "quality": quality, "variance": 1.0}
    problem = bg.GP(bg.SHO(), 0.0, 1.0, bg.Dense())._problem(X, np.sin(X), None)
    given, target, points = problem.values(values), Target(problem.kernel, 1, 0), lags[:, None]

    def expected(lag, period=Decimal(1), quality=Decimal(quality)):
        return oscillator(lag, period, quality) if abs(lag) < 1e3 * float(quality + 1 / quality) else 0

    slopes = [float(slope(expected)(lag)) for lag in exact(lags)]
    scale = 2 * np.pi * min(quality, 1)  # Of the steepest slope.
    assert_allclose(target.cross.matrix(given, points, np.zeros((1, 1)))[:, 0], slopes, 1e-9, 1e-13 * scale)
    assert_allclose(target.prior.diagonal(given, points), (2 * np.pi) ** 2, rtol=1e-12)

    weights = pt.dvector()
    column = problem.system.covariance.symbolic(pt.constant(points), pt.zeros((1, 1)))[:, 0]
    gradient = Evaluator(
        pytensor.grad(column @ weights, [problem.unknowns[name] for name in ("period", "quality")])
    )
    for lag, unit in zip(exact(lags), np.eye(len(lags)), strict=True):
        by_period = slope(lambda period, lag=lag: expected(lag, period=period))(Decimal(1))
        by_quality = slope(lambda quality, lag=lag: expected(lag, quality=quality))(Decimal(quality))
        found = np.multiply(gradient(given | {weights: unit}), [1, quality])
        assert_allclose(found, [float(by_period), float(by_quality) * quality], 1e-9, 1e-13)

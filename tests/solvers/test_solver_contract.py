"""What every solver has to do, against dense algebra in plain NumPy.

To add a solver, add a row to `CASES`. An approximate solver enters in the limit where it is exact.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product

import numpy as np
import pytest
import reference
import xarray as xr
from numpy.testing import assert_allclose
from scipy.stats import norm

import bayesgp as bg
from bayesgp.inference.objective.objective import Objective

ROWS = 24
rng = np.random.default_rng(0)


@dataclass(frozen=True)
class Model:
    """A kernel, values for its hyperparameters, and its NumPy twin: (A, B, values) -> components by name."""

    kernel: bg.Kernel
    values: dict
    components: Callable


TWO_TERMS = Model(
    bg.Matern52(name="fast", isotropic=True) + bg.Matern52(name="slow", isotropic=True),
    {"fast_lengthscale": 0.7, "fast_variance": 0.5, "slow_lengthscale": 3.0, "slow_variance": 1.3},
    lambda A, B, v: {
        name: reference.matern52(A, B, v[f"{name}_lengthscale"], v[f"{name}_variance"])
        for name in ("fast", "slow")
    },
)
SEPARABLE = Model(
    bg.ExpQuad(name="field"),
    {"field_lengthscale": np.array([0.9, 1.7]), "field_variance": 1.3},
    lambda A, B, v: {"field": reference.expquad(A, B, v["field_lengthscale"], v["field_variance"])},
)

# All are unsorted. The first two repeat some rows.
LINE = rng.uniform(0, 6, (ROWS - 3, 1))[rng.permutation(ROWS) % (ROWS - 3)]
PLANE = rng.uniform(0, 6, (ROWS - 3, 2))[rng.permutation(ROWS) % (ROWS - 3)]
GRID = rng.permutation(list(product(rng.uniform(0, 6, 4), rng.uniform(0, 6, ROWS // 4))))


@dataclass(frozen=True)
class Case:
    """`yerr` is one number, one for each row, or None."""

    solver: object
    model: Model
    X: np.ndarray
    tolerance: float = 1e-8
    yerr: object = field(default_factory=lambda: np.linspace(0.0, 0.3, ROWS))

    @cached_property
    def y(self):
        return 0.4 + np.sin(self.X).sum(1) + 0.2 * np.random.default_rng(1).standard_normal(len(self.X))

    @cached_property
    def new(self):
        """Inside and outside the data, with one training row and one point twice."""
        points = np.random.default_rng(2).uniform(-2, 8, (7, self.X.shape[1]))
        return np.vstack([points, self.X[:1], points[:1]])

    @property
    def values(self):
        return self.model.values | {"noise_variance": 0.05, "mean": 0.3}

    @property
    def gp(self):
        return bg.GP(self.model.kernel, solver=self.solver)

    @cached_property
    def fit(self):
        draws = {
            name: (("chain", "draw", f"{name}_dim")[: 2 + np.ndim(value)], np.array([[value]]))
            for name, value in self.values.items()
        }
        return self.gp.condition(self.X, self.y, xr.Dataset(draws), yerr=self.yerr)

    def kernel(self, A, B, component=None, values=None):
        parts = self.model.components(A, B, values or self.values)
        return parts[component] if component else sum(parts.values())

    def covariance(self, values=None):
        values = values or self.values
        noise = values["noise_variance"] + np.square(0.0 if self.yerr is None else self.yerr)
        return self.kernel(self.X, self.X, values=values) + noise * np.eye(len(self.X))

    @property
    def residual(self):
        return self.y - self.values["mean"]

    def conditional(self, component=None):
        cross, prior = (self.kernel(self.new, B, component) for B in (self.X, self.new))
        mean, covariance = reference.conditional(self.covariance(), cross, prior, self.residual)
        return mean + (0.0 if component else self.values["mean"]), covariance

    def check(self, found, expected):
        assert_allclose(found, expected, rtol=self.tolerance, atol=self.tolerance)


CASES = {
    "dense": Case(bg.Dense(), TWO_TERMS, PLANE),
    "vecchia": Case(bg.Vecchia(neighbors=ROWS - 1), TWO_TERMS, PLANE),
    "inducing": Case(bg.Inducing(points=ROWS), TWO_TERMS, PLANE),
    "state_space": Case(bg.StateSpace(), TWO_TERMS, LINE),
    "kronecker": Case(bg.Kronecker(), SEPARABLE, GRID, yerr=0.1),
}


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


def test_value(case):
    S = case.covariance()
    assert type(case.fit.solver) is type(case.solver)
    case.check(case.fit.log_marginal_likelihood, reference.log_likelihood(S, case.residual))
    case.check(case.fit.likelihood_terms["complexity"], np.linalg.slogdet(S)[1] / 2)


def test_compiled_value_and_gradient(case):
    objective = Objective(case.fit._problem, "likelihood")
    point = objective.unconstrain({name: np.array([value]) for name, value in case.values.items()})[0]
    value, gradient = objective.value_and_gradient(point)
    case.check(value, reference.log_likelihood(case.covariance(), case.residual))
    case.check(objective.value(point), value)

    # A complex step gives the derivative of S to round-off. Positive values are on the log scale.
    inverse, expected = np.linalg.inv(case.covariance()), []
    solved = inverse @ case.residual
    for name in objective.names:
        if name == "mean":
            expected.append(solved.sum() * 2 * case.y.std())
            continue
        for unit in np.eye(np.size(case.values[name])):
            moved = case.values | {name: case.values[name] * (1 + 1e-30j * unit)}
            change = case.covariance(moved).imag / 1e-30
            expected.append(np.sum((np.outer(solved, solved) - inverse) * change) / 2)
    case.check(gradient, expected)


def test_prediction_and_components(case):
    for component in (None, *case.model.components(case.X, case.X, case.values)):
        mean, covariance = case.conditional(component)
        found = case.fit.predict(case.new, component=component, covariance=True)
        case.check(found.f_mean, mean)
        case.check(found.f_sd**2, covariance.diagonal())
        case.check(found.f_cov, covariance)


def test_a_prediction_ignores_the_other_points(case):
    together, alone = case.fit.predict(case.new), case.fit.predict(case.new[3:4])
    case.check(alone.f_mean, together.f_mean[3:4])
    case.check(alone.f_sd, together.f_sd[3:4])


def test_slope(case):
    step = 1e-30j * np.eye(case.X.shape[1])[0]
    cross = case.kernel(case.new + step, case.X).imag / 1e-30
    near = case.kernel(case.new[:1], case.new[:1] + np.array([[0.0], [1e-4]]) * (step != 0))[0]
    prior = 2 * (near[0] - near[1]) / 1e-8
    mean, covariance = reference.conditional(case.covariance(), cross, prior, case.residual)
    found = case.fit.predict(case.new, derivative=0)
    assert_allclose(found.f_mean, mean, atol=10 * case.tolerance)
    assert_allclose(found.f_sd**2, covariance.diagonal(), atol=1e-6 + case.tolerance)  # `prior` is no better.


def test_log_density_of_new_rows(case):
    (mean, covariance), y = case.conditional(), np.cos(case.new).sum(1)
    sd = np.sqrt(covariance.diagonal() + case.values["noise_variance"] + 0.1**2)
    case.check(case.fit.log_density(case.new, y, yerr=0.1), norm.logpdf(y, mean, sd))


def test_leave_one_out(case):
    case.check(case.fit.loo().elpd_i, reference.brute_force_loo(case.covariance(), case.residual))


def test_one_factorisation_serves_any_right_hand_side(case):
    problem, S = case.fit._problem, case.covariance()
    factorization, rhs = problem.condition(case.values).factorization, np.cos(np.outer(case.y, [1, 2, 3]))
    solved, precisions = np.linalg.solve(S, rhs), np.linalg.inv(S).diagonal()
    case.check(factorization.solve(rhs), solved)
    case.check(factorization.terms(rhs), [np.sum(rhs * solved) / 2, 3 * np.linalg.slogdet(S)[1] / 2])
    errors, variances = factorization.leave_one_out(rhs)
    case.check(errors, solved / precisions[:, None])
    case.check(variances, 1 / precisions)
    case.check(factorization.mean(problem.function, case.new, rhs), case.kernel(case.new, case.X) @ solved)


def test_joint_draws(case):
    (mean, covariance), count = case.conditional(), 20_000
    draws = case.fit.draw(case.new, count, random_seed=0)
    sd = np.sqrt(covariance.diagonal())
    assert_allclose((draws.mean(0) - mean) / sd, 0, atol=4 / np.sqrt(count))
    assert_allclose((np.cov(draws.T) - covariance) / np.outer(sd, sd), 0, atol=6 / np.sqrt(count))
    assert_allclose(draws[:, 0], draws[:, -1], atol=1e-4)


def test_row_order_and_several_outputs(case):
    order, scale = np.random.default_rng(3).permutation(len(case.X)), np.array([1.0, -2.0])
    gp = bg.GP(
        case.model.kernel.replace(**case.model.values), 0.0, case.values["noise_variance"], case.solver
    )
    yerr = case.yerr[order] if np.ndim(case.yerr) else case.yerr
    fit = gp.condition(case.X[order], np.outer(case.residual[order], scale), yerr=yerr)
    expected = sum(reference.log_likelihood(case.covariance(), s * case.residual) for s in scale)
    case.check(fit.log_marginal_likelihood, expected)
    case.check(fit.predict(case.new).f_mean, np.outer(case.conditional()[0] - case.values["mean"], scale))
    case.check(fit.loo().elpd_i[:, 0], reference.brute_force_loo(case.covariance(), case.residual)[order])


@pytest.mark.filterwarnings("ignore::bayesgp.FitWarning")
def test_fitting(case):
    best = case.gp.find_MAP(case.X, case.y, yerr=case.yerr, starts=2)
    values = {name: array.values[0, 0] for name, array in best.posterior.items()}
    expected = reference.log_likelihood(case.covariance(values), case.y - values["mean"])
    assert best.converged
    case.check(best.log_marginal_likelihood, expected)

    options = {"draws": 60, "chains": 1, "starts": 2, "random_seed": 0, "progressbar": False}
    fit = case.gp.sample(case.X, case.y, yerr=case.yerr, **options)
    mode, posterior = best.predict(case.X), fit.predict(case.X)
    assert np.all(np.abs(posterior.f_mean - mode.f_mean) < posterior.f_sd)

"""Vecchia and inducing points away from their exact limits, against their definitions in plain NumPy."""

import dataclasses
import tracemalloc

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, pdist
from scipy.stats import norm

import bayesgp as bg
from bayesgp.inference.objective.objective import Objective
from bayesgp.inference.objective.split import objective_for
from bayesgp.inference.optimize.subsamples import subsamples
from bayesgp.solvers.neighbors import geometry

pytestmark = pytest.mark.filterwarnings("ignore::bayesgp.FitWarning")

SCALES, VARIANCE, NOISE = np.array([0.9, 1.7]), 1.3, 0.05
KERNEL = bg.Matern52(SCALES, variance=VARIANCE)
SOLVERS = [bg.Vecchia(15), bg.Inducing(60)]


def simulate(rows, seed=0):
    """Unsorted, with repeated inputs, errors and two outputs."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 6, (rows, 2))
    X[-5:] = X[:5]
    y = np.column_stack([np.sin(X).sum(1), np.cos(X[:, 0])]) + 0.2 * rng.standard_normal((rows, 2))
    return X, y, rng.uniform(0, 0.2, rows)


def kernel(A, B):
    return reference.matern52(A, B, SCALES, VARIANCE)


def fixed(solver, X, y, yerr=None, kernel=KERNEL, noise=NOISE):
    return bg.GP(kernel, 0.0, noise, solver).condition(X, y, yerr=yerr)


def sets_of(problem):
    sets = problem.plan.sets.swapaxes(1, 2).reshape(-1, problem.plan.sets.shape[1])
    return [s[s >= 0] for s in sets if s[-1] >= 0]


def vecchia_covariance(S, sets):
    """The covariance under which each row depends on the earlier ones through its neighbours alone."""
    root = np.zeros_like(S)
    for s in sets:
        column = np.linalg.inv(S[np.ix_(s, s)])[-1]
        root[s[-1], s] = column / np.sqrt(column[-1])
    return np.linalg.inv(root.T @ root)


def titsias(k, X, Z, noise, y):
    """The bound, and a function that gives the mean and covariance at new points."""
    Q = k(X, Z) @ np.linalg.solve(k(Z, Z), k(Z, X))
    penalty = np.sum(np.diag(k(X, X) - Q) / noise) / 2
    S = Q + noise * np.eye(len(X))

    def predict(new):
        return reference.conditional(S, k(new, Z) @ np.linalg.solve(k(Z, Z), k(Z, X)), k(new, new), y)

    return sum(reference.log_likelihood(S, column) - penalty for column in y.T), predict


@pytest.mark.parametrize("columns", [1, 2, 5])
def test_the_order_spreads_points_and_the_neighbours_are_the_nearest_earlier_ones(columns):
    X = np.random.default_rng(columns).random((700, columns))
    points = geometry.Space(X, np.ones(columns))(X)
    order = geometry.coarse_to_fine(points)
    assert_array_equal(np.sort(order), np.arange(700))
    assert_array_equal(points[::-1][geometry.coarse_to_fine(points[::-1])], points[order])
    assert pdist(points[order[:60]]).min() > 1.5 * pdist(points[:60]).min()
    distances = cdist(points[order], points[order])
    for i, found in enumerate(geometry.earlier_neighbors(points[order], 7)):
        assert_array_equal(found[found >= 0], [*np.argsort(distances[i, :i])[:7], i])


def test_vecchia_is_the_product_of_its_conditionals():
    X, y, yerr = simulate(150)
    fit = fixed(bg.Vecchia(4), X, y, yerr)
    exact = kernel(X, X) + np.diag(NOISE + yerr**2)
    S = vecchia_covariance(exact, sets_of(fit._problem))
    assert_allclose(fit.log_marginal_likelihood, sum(reference.log_likelihood(S, v) for v in y.T), rtol=1e-10)
    assert_allclose(fit.loo().elpd_i[:, 1], reference.brute_force_loo(S, y[:, 1]), atol=1e-8)
    # The error that it reports is most of its divergence from the exact model.
    divergence = (np.linalg.slogdet(S)[1] - np.linalg.slogdet(exact)[1]) / 2 / len(X)
    assert 0.8 * divergence < fit.idata.attrs["approximation_error"] <= divergence


def test_inducing_points_give_the_bound_and_its_predictions():
    (X, y, yerr), Z, new = simulate(600), simulate(25, 1)[0][:20], simulate(9, 2)[0]
    fit, noise = fixed(bg.Inducing(Z), X, y, yerr), NOISE + yerr**2
    bound, predict = titsias(kernel, X, Z, noise, y)
    assert_allclose(fit.log_marginal_likelihood, bound, rtol=1e-8)
    assert bound < fixed(bg.Dense(), X, y, yerr).log_marginal_likelihood
    found, (mean, covariance) = fit.predict(new, covariance=True), predict(new)
    assert_allclose(found.f_mean, mean, atol=1e-8)
    assert_allclose(found.f_cov[0], covariance, atol=1e-8)
    mean, variance = titsias(kernel, X[1:], Z, noise[1:], y[1:])[1](X[:1])
    assert_allclose(fit.loo().elpd_i[:1], norm.logpdf(y[:1], mean, np.sqrt(variance + noise[0])), atol=1e-8)
    missed = np.diag(kernel(X, X) - kernel(X, Z) @ np.linalg.solve(kernel(Z, Z), kernel(Z, X))) / noise
    assert_allclose(fit.idata.attrs["approximation_error"], missed.mean(), rtol=1e-8)


@pytest.mark.parametrize("name", ["vecchia", "inducing"])
def test_gradient_with_learned_features_a_white_part_and_two_outputs(name):
    X, y, _ = simulate(530)
    Z = X[5:17]
    solver = bg.Vecchia(3) if name == "vecchia" else bg.Inducing(Z)
    gp = bg.GP(bg.NeuralNetwork(isotropic=True) + bg.White(), mean=0.0, solver=solver)
    problem = gp._problem(X, y, None)
    objective = Objective(problem, "likelihood")
    sets = name == "vecchia" and sets_of(problem)

    def expected(point):
        bias, weight, variance, white, noise, scale = np.exp(point)
        scaled, jacobian = y / [1, scale], -len(y) * np.log(scale)

        def k(A, B):
            a, b = (np.sqrt(1 + 2 * (bias + weight * (P**2).sum(1))) for P in (A, B))
            return variance * 2 / np.pi * np.arcsin(2 * (bias + weight * A @ B.T) / np.outer(a, b))

        if not sets:
            return titsias(k, X, Z, white + noise, scaled)[0] + jacobian
        S = vecchia_covariance(k(X, X) + (white + noise) * np.eye(len(X)), sets)
        return sum(reference.log_likelihood(S, column) for column in scaled.T) + jacobian

    assert [name.split("_")[-2] for name in objective.names] == [
        "bias",
        "weight",
        "neuralnetwork",
        "white",
        "noise",
        "output",
    ]
    point = np.array([0.3, -0.2, 0.5, -2.0, -1.5, 0.4])
    value, gradient = objective.value_and_gradient(point)
    assert_allclose(value, expected(point), rtol=1e-7)
    assert_allclose(gradient, reference.differences(expected, point, 1e-4), rtol=1e-5)


def test_greedy_points_each_have_the_largest_variance_given_those_before():
    X, y, _ = simulate(200)
    Z = fixed(bg.Inducing(12), X, y)._problem.plan.Z
    for k in range(1, 12):
        variance = reference.conditional(kernel(Z[:k], Z[:k]), kernel(X, Z[:k]), kernel(X, X), np.zeros(k))[1]
        assert_allclose(variance.diagonal()[(Z[k] == X).all(1)], variance.diagonal().max(), rtol=1e-8)
    # Two points exhaust a linear kernel, and the rest are still distinct.
    assert (
        len(np.unique(fixed(bg.Inducing(12), X, y, kernel=bg.Linear(variance=1.0))._problem.plan.Z, axis=0))
        == 12
    )


@pytest.mark.parametrize("solver", [bg.Vecchia(29), bg.Inducing(30)], ids=repr)
def test_a_kernel_of_low_rank_with_a_white_part_is_exact_in_the_limit(solver):
    X, y, _ = simulate(30)
    X[7] = 0.0
    fit = fixed(solver, X, y[:, 0], kernel=bg.Linear(variance=0.5) + bg.White(variance=0.1), noise=0.0)
    S = 0.5 * X @ X.T + 0.1 * np.eye(30)
    expected = reference.log_likelihood(S + fit.jitter * np.eye(30), y[:, 0])
    assert_allclose(fit.log_marginal_likelihood, expected, rtol=1e-8)
    mean, covariance = reference.conditional(S, 0.5 * X @ X.T, S, y[:, 0])
    assert_allclose(fit.predict(X).f_mean, mean, atol=1e-7)
    assert_allclose(fit.predict(X, covariance=True).f_cov, covariance, atol=1e-7)


@pytest.mark.parametrize(
    ("few", "many"), [(bg.Vecchia(3), bg.Vecchia(60)), (bg.Inducing(8), bg.Inducing(200))]
)
def test_the_error_tells_when_to_raise_the_count(few, many):
    X, y, yerr = simulate(500)
    with pytest.warns(bg.FitWarning, match=f"try bg.{type(few).__name__}"):
        coarse = fixed(few, X, y, yerr)
    fine, exact = fixed(many, X, y, yerr), fixed(bg.Dense(), X, y, yerr)
    assert "try" not in fine.notes[0]
    assert fine.idata.attrs["approximation_error"] < coarse.idata.attrs["approximation_error"] / 10
    new = simulate(40, 1)[0]
    for options in ({}, {"derivative": 1}):
        found, expected = fine.predict(new, **options), exact.predict(new, **options)
        assert_allclose((found.f_mean - expected.f_mean) / expected.f_sd, 0, atol=0.4)
        assert_allclose(found.f_sd, expected.f_sd, rtol=0.05)
    assert "approximate" in repr(fine.summary()) and "Approximate" in str(fine.loo())
    assert bg.compare({"fine": fine, "exact": exact}, evidence=False).solver["fine"] == "approximate"


def test_detail_that_passes_for_noise_is_reported():
    X = simulate(1500)[0]
    with pytest.warns(bg.FitWarning, match="like residuals"):
        fixed(
            bg.Inducing(10), X, np.sin(6 * X[:, 0]), kernel=KERNEL.replace(lengthscale=10 * SCALES), noise=0.5
        )


@pytest.mark.parametrize("solver", SOLVERS, ids=repr)
def test_predictions_stand_alone_and_ignore_row_order_and_units(solver):
    X, y, _ = simulate(400)
    X, y, new = X[:-5], y[:-5], np.vstack([simulate(80, 1)[0], [[100.0, 3.0]]])
    fit = fixed(solver, X, y)
    together = fit.predict(new, covariance=True)
    for name in ("f_mean", "f_sd"):
        assert_allclose(fit.predict(new[70:71])[name], together[name][70:71], atol=1e-12)
    assert_allclose(np.diag(together.f_cov[0]), together.f_sd[:, 0] ** 2, atol=1e-10)
    assert np.linalg.eigvalsh(together.f_cov[0])[0] > -1e-10
    units = np.array([1e3, 1e-2])
    moved = fixed(solver, X[::-1] * units + 5, y[::-1], kernel=KERNEL.replace(lengthscale=SCALES * units))
    assert_allclose(moved.log_marginal_likelihood, fit.log_marginal_likelihood, rtol=1e-9)
    assert_allclose(moved.predict(new * units + 5).f_mean, together.f_mean, atol=1e-8)


@pytest.mark.parametrize("solver", SOLVERS, ids=repr)
def test_draws_at_many_points(solver):
    X, y, yerr = simulate(300)
    fit, new = fixed(solver, X, y, yerr), simulate(2500, 1)[0]
    draws, expected = fit.draw(new, 1000, random_seed=0), fit.predict(new)
    assert_array_equal(draws[:, :5], draws[:, -5:])
    assert_array_equal(fit.draw(new, 2, random_seed=1), fit.draw(new, 2, random_seed=1))
    assert_allclose((draws.mean(0) - expected.f_mean) / expected.f_sd, 0, atol=0.16)
    ratios = draws.std(0) / expected.f_sd.values
    assert abs(ratios.mean() - 1) < 0.05 and ratios.min() > 0.8 and ratios.max() < 1.2
    covariance = fit.predict(new[:80], covariance=True).f_cov[0].values
    sd = np.sqrt(covariance.diagonal())
    assert_allclose(np.corrcoef(draws[:, :80, 1].T), covariance / np.outer(sd, sd), atol=0.2)


def test_vecchia_sees_across_a_gap():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 6, (4000, 2))
    X, new = X[np.abs(X[:, 0] - 3) > 0.6], np.column_stack([np.linspace(2.5, 3.5, 30), np.full(30, 3.0)])
    y = np.sin(X).sum(1) + 0.2 * rng.standard_normal(len(X))
    found, exact = (fixed(solver, X, y).predict(new) for solver in (bg.Vecchia(20), bg.Dense()))
    assert_allclose(found.f_sd, exact.f_sd, rtol=0.25)


def test_column_weights_follow_the_kernel():
    X = np.random.default_rng(0).uniform(0, 6, (50, 3))
    weights = fixed(bg.Vecchia(5), X, X[:, 0], kernel=bg.Matern52([0.5, 4], variance=1.0, columns=[2, 0]))
    assert_allclose(
        weights._problem.plan.near.weights / weights._problem.plan.near.weights[2], [1 / 8, 0, 1], rtol=0.01
    )


@pytest.mark.parametrize("solver", [bg.Vecchia(10), bg.Inducing(25)], ids=repr)
def test_a_fit_adapts_its_solver_which_can_be_rebuilt_from_its_fields(solver):
    X, y, _ = simulate(400)
    y = np.sin(3 * X[:, 0]) + 0.1 * X[:, 1] + y[:, 1] - np.cos(X[:, 0])
    fit = bg.GP(bg.Matern52(), solver=solver).find_MAP(X, y, starts=2)
    assert fit.converged and fit.solver != solver and repr(fit.solver) == repr(solver)
    unadapted = fit.gp.condition(X, y, fit.posterior)
    assert fit.idata.attrs["approximation_error"] < unadapted.idata.attrs["approximation_error"]
    rebuilt = type(solver)(**dataclasses.asdict(fit.solver))
    assert rebuilt == fit.solver and hash(rebuilt) == hash(fit.solver)
    again = bg.GP(bg.Matern52(), solver=rebuilt).condition(X, y, fit.posterior)
    assert_array_equal(again.predict(X[:9] + 0.1).f_mean, fit.predict(X[:9] + 0.1).f_mean)
    assert fit.update(X[:20] + 0.05, y[:20]).data.rows == 420


def test_a_large_fit_starts_on_a_subsample_splits_over_cores_and_does_not_depend_on_them():
    X, y, _ = simulate(24_000)
    gp = bg.GP(bg.Matern52(), solver=bg.Vecchia(10, weights=(1, 1)))
    problem = gp._problem(X, y[:, 0], None)
    whole, split = Objective(problem, "map"), objective_for(problem, "map")
    point = np.linspace(-1, 0.5, whole.size)
    for found, expected in zip(split.value_and_gradient(point), whole.value_and_gradient(point), strict=True):
        assert_allclose(found, expected, rtol=1e-9)
    assert subsamples(split)
    one, two = (gp.find_MAP(X, y[:, 0], starts=1, cores=cores, progressbar=False) for cores in (1, 2))
    assert one.converged and one.posterior.equals(two.posterior)
    assert_allclose(one.posterior.noise_variance, 0.04, rtol=0.05)


@pytest.mark.parametrize("solver", [bg.Vecchia(10), bg.Inducing(30)], ids=repr)
def test_nothing_has_the_size_of_rows_by_rows(solver):
    X, y, _ = simulate(20_000)
    X[:5000] = X[0]  # A heap of equal points must not slow the search for neighbours down either.
    fixed(solver, X[-99:], y[-99:]).loo()  # Compiling takes memory too.
    tracemalloc.start()
    fit = fixed(solver, X, y)
    assert np.isfinite([fit.loo().elpd, fit.predict(X).f_mean.sum()]).all()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000 * len(X)


@pytest.mark.parametrize("solver", [bg.Vecchia(), bg.Inducing()], ids=repr)
def test_tiny_data(solver):
    gp = bg.GP(bg.Matern52(1.0, variance=1.0), 0.0, 1.0, solver)
    both, one = gp.condition([0, 0], [1, 3]).predict([0]), gp.condition([0], [1]).predict([0])
    assert_allclose([both.f_mean, both.f_sd**2, one.f_mean], [[4 / 3], [1 / 3], [1 / 2]])
    assert_allclose(gp.condition([0], [1]).log_marginal_likelihood, norm.logpdf(1, 0, np.sqrt(2)))


def test_without_noise_vecchia_interpolates_and_inducing_refuses():
    X, y, _ = simulate(100)
    assert_allclose(fixed(bg.Vecchia(), X[5:], y[5:], noise=0.0).predict(X[5:]).f_mean, y[5:], atol=1e-4)
    with pytest.raises(ValueError, match="needs noise.*bg.Vecchia"):
        fixed(bg.Inducing(), X[5:], y[5:], noise=0.0)


@pytest.mark.parametrize("solver", SOLVERS, ids=repr)
def test_an_invalid_kernel_is_an_error(solver):
    class Box(bg.Stationary):
        def profile(self, r2):
            return pt.switch(r2 < 1, 1.0, 0.0)

    X, y, _ = simulate(200)
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
        fixed(bg.Inducing(X[:60]) if solver == SOLVERS[1] else solver, X, y, kernel=Box(1.0, variance=1.0))


def test_given_points_are_matched_by_name():
    X, y, _ = simulate(60)
    table = pd.DataFrame(X, columns=["a", "b"])
    by_name, by_position = (fixed(bg.Inducing(Z), table, y) for Z in (table[["b", "a"]][:9], X[:9]))
    assert by_name.log_marginal_likelihood == by_position.log_marginal_likelihood
    assert repr(by_name.solver) == "Inducing(points=<9 given>)"
    for solver, message in [
        (bg.Inducing(X[:9, 0]), "1 column"),
        (bg.Inducing(table.rename(columns={"a": "c"})), "columns"),
        (bg.Vecchia(weights=[1, 2, 3]), "3 weight"),
    ]:
        with pytest.raises(ValueError, match=message):
            fixed(solver, table, y)


@pytest.mark.parametrize("count", [0, -3, 2.5, True, None, "many", [], [[0.0, np.nan]]])
def test_bad_counts(count):
    with pytest.raises(ValueError, match="neighbors must"):
        bg.Vecchia(count)
    with pytest.raises(ValueError, match="points must"):
        bg.Inducing(count)


def test_an_inducing_point_may_lie_at_the_origin_of_a_walk_under_counts():
    x, counts = np.arange(8.0), np.array([2, 1, 3, 5, 4, 7, 3, 6])
    dense, inducing = (
        bg.GP(bg.RandomWalk(sd=0.3), 1.0, solver=solver, likelihood="poisson").condition(x, counts)
        for solver in (bg.Dense(), bg.Inducing(points=8))
    )
    assert inducing.log_marginal_likelihood == pytest.approx(dense.log_marginal_likelihood, abs=1e-3)

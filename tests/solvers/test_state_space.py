"""The state-space solver and the SHO kernel, against NumPy on inputs that are hard for a filter."""

import numpy as np
import pymc as pm
import pytensor
import pytest
import reference
import xarray as xr
from numpy.testing import assert_allclose
from scipy.linalg import expm

import bayesgp as bg
from bayesgp._compiler.graph import Evaluator

rng = np.random.default_rng(0)
X = rng.uniform(0, 6, 22)[rng.permutation(25) % 22]
Y = np.column_stack([np.sin(X), X / 3 - 1]) + 0.2 * rng.standard_normal((25, 2))
NEW = np.array([7.5, 2.0, X[3], -0.5, 2.0, X.max(), X.min()])


def oscillator(lag, period, quality):
    """The solution of the oscillator's own equation of motion."""
    motion = np.array([[0, 1], [-1, -1 / quality]]) * 2 * np.pi / period
    return expm(np.abs(lag)[..., None, None] * motion)[..., 0, 0]


def matern32(lag, lengthscale):
    s = np.sqrt(3) * np.abs(lag) / lengthscale
    return (1 + s) * np.exp(-s)


def given(gp, x, y, values, **options):
    draws = {name: (("chain", "draw"), [[value]]) for name, value in values.items()}
    return gp.condition(x, y, xr.Dataset(draws), **options)


NESTED = bg.GP(
    bg.SHO(name="ring")
    + (bg.Matern32(name="slow") + bg.White(name="grain")) * bg.Cosine(variance=1.0, name="wave")
    + bg.Matern12(name="rough") * bg.Constant(variance=0.5)
    + bg.Constant(name="level"),
    mean=0.0,
    solver=bg.StateSpace(),
)
USUAL = {
    "ring_period": 2.0,
    "ring_quality": 3.0,
    "ring_variance": 0.7,
    "slow_lengthscale": 1.5,
    "slow_variance": 0.6,
    "grain_variance": 0.02,
    "wave_period": 4.0,
    "rough_lengthscale": 0.8,
    "rough_variance": 0.3,
    "level_variance": 2.0,
    "noise_variance": 0.05,
}


def nested(a, b, v, same):
    lag = a[:, None] - b
    wave = np.cos(2 * np.pi * lag / v["wave_period"])
    parts = {
        "ring": v["ring_variance"] * oscillator(lag, v["ring_period"], v["ring_quality"]),
        "slow": v["slow_variance"] * matern32(lag, v["slow_lengthscale"]) * wave,
        "grain": v["grain_variance"] * np.eye(*lag.shape) * same,
        "rough": v["rough_variance"] * 0.5 * np.exp(-np.abs(lag) / v["rough_lengthscale"]),
        "level": v["level_variance"] * np.ones_like(lag),
    }
    return parts | {"wave": parts["slow"] + parts["grain"], None: sum(parts.values())}


@pytest.mark.parametrize(
    ("changes", "offset"),
    [
        ({}, 0.0),
        ({}, 1.7e9),
        *(({"ring_quality": q}, 0.0) for q in (0.01, 0.3, 0.5 - 1e-9, 0.5, 0.5 + 1e-9, 0.501, 1e4)),
        ({"slow_lengthscale": 1e-7, "rough_lengthscale": 1e-9, "ring_period": 0.01}, 0.0),
        ({"slow_lengthscale": 1e7, "rough_lengthscale": 1e9, "ring_period": 1e6}, 0.0),
    ],
)
def test_nested_kernel_with_two_outputs(changes, offset):
    values, x, new, yerr = USUAL | changes, X + offset, NEW + offset, np.linspace(0, 0.2, len(X))
    fit = given(NESTED, x, Y, values, yerr=yerr)

    def covariance(v):
        return nested(x, x, v, True)[None] + np.diag(v["noise_variance"] + yerr**2)

    S = covariance(values)
    assert_allclose(fit.log_marginal_likelihood, reference.log_likelihood(S, Y.T).sum(), rtol=1e-10)
    assert_allclose(fit.loo().elpd_i[:, 1], reference.brute_force_loo(S, Y[:, 1]), atol=1e-8)

    problem, inverse = fit._problem, np.linalg.inv(S)
    gradients = pytensor.grad(problem.log_likelihood, [problem.unknowns[name] for name in values])
    weights = inverse @ Y @ Y.T @ inverse / 2 - inverse
    for (name, value), found in zip(
        values.items(), Evaluator(gradients)(problem.values(values)), strict=True
    ):
        change = covariance(values | {name: value * (1 + 1e-30j)}).imag / 1e-30
        assert_allclose(found * value, np.sum(weights * change), rtol=1e-8, atol=1e-8, err_msg=name)

    crosses, priors = nested(new, x, values, False), nested(new, new, values, True)
    for component in crosses:
        mean, joint = reference.conditional(S, crosses[component], priors[component], Y)
        found = fit.predict(new, component=component, covariance=True)
        assert_allclose(found.f_mean, mean, atol=1e-8)
        assert_allclose(found.f_sd[:, 0] ** 2, joint.diagonal(), atol=1e-8)
        assert_allclose(found.f_cov[0], joint, atol=1e-8)


@pytest.mark.parametrize("quality", [0.2, 0.5, 0.5001, 3.0])
@pytest.mark.parametrize("solver", [bg.StateSpace(), bg.Dense()], ids=repr)
def test_the_oscillator_and_its_slope(solver, quality):
    kernel = NESTED.kernel.replace(**{k: v for k, v in USUAL.items() if k != "noise_variance"})
    gp = bg.GP(kernel.replace(ring_quality=quality), 0.0, 0.05, solver)
    fit, values = gp.condition(X, Y), USUAL | {"ring_quality": quality}
    S = nested(X, X, values, True)[None] + 0.05 * np.eye(len(X))
    assert_allclose(fit.log_marginal_likelihood, reference.log_likelihood(S, Y.T).sum(), rtol=1e-10)

    lag, motion = NEW[:, None] - X, np.array([[0, 1], [-1, -1 / quality]]) * np.pi
    cross = 0.7 * np.sign(lag) * (motion @ expm(np.abs(lag)[..., None, None] * motion))[..., 0, 0]
    mean, joint = reference.conditional(S, cross, 0.7 * np.pi**2, Y)
    found = fit.predict(NEW, component="ring", derivative=0)
    assert_allclose(found.f_mean, mean, atol=1e-8)
    assert_allclose(found.f_sd[:, 0] ** 2, joint.diagonal(), atol=1e-8)


@pytest.mark.parametrize("quality", [1e-3, 0.5, 2.0])
def test_the_oscillator_has_a_slope_where_its_correlation_underflows(quality):
    x, kernel = np.linspace(0, 3000, 200), bg.SHO(period=1.0, quality=quality, variance=1.0)
    fits = (
        bg.GP(kernel, 0.0, 0.1, solver).condition(x, np.sin(x)) for solver in (bg.Dense(), bg.StateSpace())
    )
    dense, filtered = (fit.predict([1.0, 15.0], derivative=0) for fit in fits)
    assert_allclose(dense.f_mean, filtered.f_mean, rtol=1e-8, equal_nan=False)
    assert_allclose(dense.f_sd, filtered.f_sd, rtol=1e-8, equal_nan=False)


def test_the_oscillator_multiplies_over_chosen_columns():
    table, periods = np.column_stack([X, 1e4 * Y[:, 0], Y[:, 1]]), [2.0, 0.7]
    found = bg.SHO(period=periods, quality=3.0, variance=1.0, columns=[2, 0])(table).eval()
    factors = (oscillator(table[:, [k]] - table[:, k], p, 3.0) for k, p in zip([2, 0], periods, strict=True))
    assert_allclose(found, np.multiply(*factors), atol=1e-12)


def smooth_fit(x, y, lengthscale, noise, **options):
    kernel = bg.Matern32(lengthscale, variance=1.0)
    return bg.GP(kernel, 0.0, noise, bg.StateSpace()).condition(x, y, **options)


def test_the_published_case_with_a_repeated_input():
    fit = smooth_fit([0, 0, 1, 2.5], [0.1, 0.5, 1, 0.2], 1.5, 0.04)
    assert fit.log_marginal_likelihood == pytest.approx(-3.699687, abs=1e-6)


@pytest.mark.parametrize("rows", [1, 223, 224, 225, 700])
def test_blocks_join_up(rows):
    x, noise = np.random.default_rng(rows).uniform(0, 30, rows), np.linspace(0.05, 0.2, rows)
    y, new = np.sin(x), np.linspace(-1, 31, 300)
    fit, S = smooth_fit(x, y, 2.0, noise), matern32(x[:, None] - x, 2.0) + np.diag(noise)
    mean, joint = reference.conditional(
        S, matern32(new[:, None] - x, 2.0), matern32(new[:, None] - new, 2.0), y
    )
    found = fit.predict(new, covariance=True)
    assert_allclose(fit.log_marginal_likelihood, reference.log_likelihood(S, y), rtol=1e-10)
    assert_allclose(found.f_mean, mean, atol=1e-8)
    assert_allclose(found.f_cov, joint, atol=1e-8)

    problem, inverse = fit._problem, np.linalg.inv(S)
    wanted = [problem.kernel.lengthscale, problem.kernel.variance, problem.likelihood.row_noise, problem.y]
    gradients = Evaluator(pytensor.grad(problem.log_likelihood, wanted))(problem.values({}))
    weights = (np.outer(inverse @ y, inverse @ y) - inverse) / 2
    changes = matern32(x[:, None] - x, 2.0 + 1e-30j).imag / 1e-30, S - np.diag(noise)
    expected = *(np.sum(weights * change) for change in changes), weights.diagonal(), -inverse @ y[:, None]
    for pair in zip(gradients, expected, strict=True):
        assert_allclose(*pair, rtol=1e-8, atol=1e-8)


def test_noise_free_data():
    x = np.array([1.01, 7.01, 4.51, 3.51, 7.91, 9.01])
    fit, S = smooth_fit(x, np.sin(x), 2.0, 0.0), matern32(x[:, None] - x, 2.0) + 1e-10 * np.eye(6)
    mean, joint = reference.conditional(S, matern32(NEW[:, None] - x, 2.0), 1.0, np.sin(x))
    assert_allclose(fit.log_marginal_likelihood, reference.log_likelihood(S, np.sin(x)), rtol=1e-10)
    assert_allclose(fit.predict(x).f_mean, np.sin(x), atol=1e-8)
    assert_allclose(fit.predict(NEW).f_mean, mean, atol=1e-8)
    assert_allclose(fit.predict(NEW).f_sd ** 2, joint.diagonal(), atol=1e-8)


@pytest.mark.parametrize(("lengthscale", "noise"), [(1.0, 0.05), (1.0, 0.0), (300.0, 0.05), (0.01, 0.05)])
def test_draws_at_many_points(lengthscale, noise):
    x, count = np.unique(X), 4000
    fit, new = smooth_fit(x, np.sin(x), lengthscale, noise), np.append(np.linspace(8, -2, 1500), NEW)
    draws = fit.draw(new, count, random_seed=0)
    some = np.append(np.arange(0, 1500, 50), [701, 702, 1501, 1502, 1503])
    expected = fit.predict(new[some], covariance=True)
    sd = expected.f_sd.values
    assert_allclose((draws[:, some].mean(0) - expected.f_mean) / sd, 0, atol=4.5 / np.sqrt(count))
    error = np.cov(draws[:, some].T) - expected.f_cov.values
    assert_allclose(error / np.outer(sd, sd), 0, atol=6 / np.sqrt(count))
    assert np.array_equal(draws[:, 1501], draws[:, 1504])


def test_draws_of_a_component_and_of_its_slope_at_many_points():
    fit, new, count = given(NESTED, X, Y, USUAL, yerr=X / 30), np.linspace(-1, 7, 1001), 2000
    for options in ({"component": "wave"}, {"component": "ring", "derivative": 0}):
        draws = fit.draw(new, count, random_seed=0, **options)[:, ::100, 1]
        expected = fit.predict(new[::100], covariance=True, **options).isel(output=1)
        sd = expected.f_sd.values
        assert_allclose((draws.mean(0) - expected.f_mean) / sd, 0, atol=4.5 / np.sqrt(count))
        assert_allclose((np.cov(draws.T) - expected.f_cov) / np.outer(sd, sd), 0, atol=6 / np.sqrt(count))


def test_a_long_draw_stays_close_to_noise_free_data():
    x, new = np.random.default_rng(0).uniform(0, 30, 2000), np.linspace(0, 30, 100_000)
    draw = smooth_fit(x, x / 1e5, 1e5, 0.0).draw(new, random_seed=0)[0]
    assert_allclose(draw, new / 1e5, atol=6e-6)


def test_the_kernel_may_read_one_column_of_several():
    table = np.column_stack([np.cos(7 * X), X])
    gp = bg.GP(bg.Matern32(1.5, variance=1.0, columns=1), 0.0, 0.05, bg.StateSpace())
    fit, alone = gp.condition(table, Y[:, 0]), smooth_fit(X, Y[:, 0], 1.5, 0.05)
    assert_allclose(fit.predict(table, derivative=1).f_mean, alone.predict(X, derivative=0).f_mean)
    assert not fit.predict(table, derivative=0).f_sd.any()


def periodic(lag, lengthscale):
    return np.exp(-2 * np.sin(np.pi * lag / 2.5) ** 2 / lengthscale**2)


def test_periodic_is_within_its_tolerance_and_labelled():
    gp = bg.GP(bg.Periodic(period=2.5, lengthscale=1.2, variance=1.0), 0.0, 0.05, bg.StateSpace(1e-11))
    fit, S = gp.condition(X, Y[:, 0]), periodic(X[:, None] - X, 1.2) + 0.05 * np.eye(len(X))
    mean = reference.conditional(S, periodic(NEW[:, None] - X, 1.2), 1.0, Y[:, 0])[0]
    assert_allclose(fit.log_marginal_likelihood, reference.log_likelihood(S, Y[:, 0]), rtol=1e-9)
    assert_allclose(fit.predict(NEW).f_mean, mean, atol=1e-8)
    assert "approximate" in repr(fit) and f"{fit.solver.harmonics} harmonics" in fit.notes[-1]


def test_too_few_harmonics_are_reported_and_raised():
    gp = bg.GP(bg.Periodic(period=2.5, variance=1.0), 0.0, 0.05, bg.StateSpace())
    with pytest.warns(bg.FitWarning, match=r"use solver=bg.StateSpace\(harmonics=\d+\)"):
        fit = given(gp, X, Y[:, 0], {"lengthscale": 0.3})
    problem = fit._problem
    short, long = (problem.condition({"lengthscale": value}).factorization for value in (0.3, 2.0))
    assert short.refined_solver(Y).harmonics > fit.solver.harmonics
    assert long.refined_solver(Y) is None


@pytest.mark.parametrize("settings", [{"tolerance": 0.0}, {"tolerance": "tight"}, {"harmonics": 0}])
def test_bad_settings(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        bg.StateSpace(**settings)


def test_a_built_model_runs_in_pymc_and_under_jax():
    import jax
    from pymc.sampling.jax import get_jaxified_graph, get_jaxified_logp

    x = np.random.default_rng(1).uniform(0, 30, 300)
    y, gp = np.sin(x), bg.GP(bg.Matern32())
    model, dense = gp.build(x, y), bg.GP(bg.Matern32(), solver=bg.Dense()).build(x, y)
    assert gp._problem(x, y, None).solver == bg.StateSpace()
    point = list(model.initial_point(random_seed=0).values())
    found, expected = (jax.value_and_grad(get_jaxified_logp(m))(point) for m in (model, dense))
    assert_allclose(found[0], expected[0], rtol=1e-10)
    assert_allclose(found[1], expected[1], rtol=1e-8, atol=1e-8)
    assert_allclose(get_jaxified_graph(model.value_vars, [model.dlogp()])(*point)[0], expected[1], atol=1e-8)
    assert pm.draw(model["y"], mode="FAST_COMPILE", random_seed=0).shape == (300,)


@pytest.mark.parametrize("lengthscale", [1e6, 3e6, 1e7, 1e8])
def test_round_off_does_not_build_up_on_even_noise_free_rows(lengthscale):
    x = np.linspace(0, 30, 20_000)
    fit = smooth_fit(x, 1 + x / lengthscale, lengthscale, 0.0)
    assert_allclose(fit.predict(x[::999]).f_mean, 1 + x[::999] / lengthscale, atol=1e-6)

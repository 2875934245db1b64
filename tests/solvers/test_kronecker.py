"""The Kronecker solver: which tables and kernels it takes, and its results against NumPy."""

from itertools import product

import numpy as np
import pytensor
import pytest
import reference
from numpy.testing import assert_allclose

import bayesgp as bg
from bayesgp._compiler.graph import Evaluator
from bayesgp.solvers.kronecker.eigen import eigen

rng = np.random.default_rng(0)
STATIONS = rng.uniform(0, 3, (5, 2))


def grid(*axes):
    return rng.permutation([np.hstack(cell) for cell in product(*axes)])


@pytest.mark.parametrize("size", [1, 2, 3, 8, 33, 130, 261])
@pytest.mark.parametrize("unevenness", [0.0, 0.5])
def test_eigen(size, unevenness):
    x = np.arange(size) + unevenness * rng.uniform(size=size)
    for lengthscale, variance in product((1e-3, 1.0, 10.0, 1e9), (0.0, 1e-200, 1.0, 1e200)):
        matrix, values, vectors = reference.expquad(x, x, lengthscale), np.empty(size), np.empty((size, size))
        eigen(variance * matrix, values, vectors)
        assert_allclose(vectors @ vectors.T, np.eye(size), atol=1e-13)
        assert_allclose(vectors.T * values @ vectors, variance * matrix, rtol=0, atol=1e-12 * variance)


def test_eigen_of_a_matrix_that_is_not_finite():
    eigen(np.array([[1.0, np.nan], [np.nan, 1.0]]), values := np.zeros(2), np.empty((2, 2)))
    assert np.isnan(values).all()


TABLES = {
    "three axes": (grid(range(3), [0.0, 0.4, 1.5, 2.0], range(2)), 3),
    "stations and times": (grid(STATIONS, range(4)), 2),
    "each row twice": (grid(STATIONS, range(3), [[], []]), 3),
    "a constant column": (grid(range(4), [1.0], range(5)), 2),
}


@pytest.mark.parametrize(("X", "axes"), TABLES.values(), ids=TABLES)
def test_grids_with_two_outputs(X, axes):
    lengthscale, new = np.array([0.9, 1.7, 1.2]), np.vstack([rng.uniform(-1, 4, (5, 3)), X[:3]])
    y = np.column_stack([np.sin(X).sum(1), X[:, 0]]) + 0.2 * rng.standard_normal((len(X), 2))
    fit = bg.GP(bg.ExpQuad(lengthscale, variance=1.3), 0.0, 0.05, bg.Kronecker()).condition(X, y)
    problem, K = fit._problem, reference.expquad(X, X, lengthscale, 1.3)
    S = K + 0.05 * np.eye(len(X))
    assert len(problem.plan.sizes) == axes
    assert_allclose(fit.log_marginal_likelihood, reference.log_likelihood(S, y.T).sum(), rtol=1e-10)
    assert_allclose(fit.loo().elpd_i[:, 1], reference.brute_force_loo(S, y[:, 1]), atol=1e-8)

    cross, prior = (reference.expquad(new, B, lengthscale, 1.3) for B in (X, new))
    (mean, joint), found = reference.conditional(S, cross, prior, y), fit.predict(new, covariance=True)
    assert_allclose(found.f_mean, mean, atol=1e-8)
    assert_allclose(found.f_sd[:, 0] ** 2, joint.diagonal(), atol=1e-8)
    assert_allclose(found.f_cov[0], joint, atol=1e-8)

    inverse = np.linalg.inv(S)
    weights = inverse @ y @ y.T @ inverse / 2 - inverse
    d_lengthscale = np.einsum("ij,ijk->k", weights * K, (X[:, None] - X) ** 2) / lengthscale**3
    expected = d_lengthscale, np.sum(weights * K) / 1.3, np.trace(weights), -inverse @ y
    wanted = [problem.kernel.lengthscale, problem.kernel.variance, problem.likelihood.row_noise, problem.y]
    gradients = Evaluator(pytensor.grad(problem.log_likelihood, wanted))(problem.values({}))
    for pair in zip(gradients, expected, strict=True):
        assert_allclose(*pair, rtol=1e-8, atol=1e-8)


def test_a_product_of_different_kernels_and_its_components():
    X, new = TABLES["stations and times"][0], rng.uniform(0, 3, (6, 3))
    y, space = np.sin(X).sum(1), bg.Matern52(1.1, variance=0.8, columns=[0, 1])
    time = bg.Matern52(0.5, variance=0.3, name="fast") + bg.Constant(variance=2.0, name="steady")
    gp = bg.GP(2.0 * space * bg.Sum(*time.children, columns=2), 0.0, 0.05, bg.Kronecker())

    def parts(A, B):
        common = 2.0 * reference.matern52(A[:, :2], B[:, :2], 1.1, 0.8)
        return {"fast": common * reference.matern52(A[:, 2], B[:, 2], 0.5, 0.3), "steady": common * 2.0}

    fit, S = gp.condition(X, y), sum(parts(X, X).values()) + 0.05 * np.eye(len(X))
    assert_allclose(fit.log_marginal_likelihood, reference.log_likelihood(S, y), rtol=1e-10)
    for name, cross in parts(new, X).items():
        (mean, joint), found = (
            reference.conditional(S, cross, parts(new, new)[name], y),
            fit.predict(new, component=name),
        )
        assert_allclose(found.f_mean, mean, atol=1e-8)
        assert_allclose(found.f_sd**2, joint.diagonal(), atol=1e-8)


def test_noise_free_data_on_a_fine_grid():
    X = grid(np.linspace(0, 3, 60), np.linspace(0, 2, 45))
    y = np.sin(X).prod(1)
    fit = bg.GP(bg.ExpQuad([1.5, 1.5], variance=1.0), 0.0, 0.0).condition(X, y)
    new = rng.uniform(0, 2, (20, 2))
    assert fit.solver == bg.Kronecker()
    assert_allclose(fit.predict(new).f_mean, np.sin(new).prod(1), atol=1e-5)


def test_under_jax():
    import jax
    from pymc.sampling.jax import get_jaxified_graph, get_jaxified_logp

    X = grid(range(4), [0.0, 0.4, 1.5])
    model, dense = (
        bg.GP(bg.ExpQuad(), solver=s).build(X, np.sin(X).sum(1)) for s in (bg.Kronecker(), bg.Dense())
    )
    point = list(model.initial_point(random_seed=0).values())
    found, expected = (jax.jit(jax.value_and_grad(get_jaxified_logp(m)))(point) for m in (model, dense))
    assert_allclose(found[0], expected[0], rtol=1e-10)
    assert_allclose(np.hstack(found[1]), np.hstack(expected[1]), atol=1e-8)
    symbolic = jax.jit(get_jaxified_graph(model.value_vars, [model.dlogp()]))(*point)[0]
    assert_allclose(symbolic, np.hstack(expected[1]), atol=1e-8)

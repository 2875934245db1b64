"""Kernel values against scikit-learn and closed forms, gradients against differences."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from reference import differences, distance, expquad
from sklearn.gaussian_process import kernels as sk

import bayesgp as bg
from bayesgp._compiler.graph import Evaluator, evaluate

RNG = np.random.default_rng(0)
A, B = RNG.normal(size=(21, 2)), RNG.normal(size=(13, 2))
SCALES = [0.7, 1.9]
SE = bg.ExpQuad(SCALES, variance=1.3)


def matrix(kernel, X, X2=None):
    return evaluate(kernel(X, X2))


class Cauchy(bg.Stationary):
    def profile(self, r2):
        return 1 / (1 + r2)


class Brownian(bg.Kernel):
    start = bg.Parameter(domain="real")

    def formula(self, x1, x2):
        return pt.minimum(x1[..., 0], x2[..., 0]) - self.start


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (SE, 1.3 * sk.RBF(SCALES)),
        (bg.Matern12(SCALES, sd=2), 4 * sk.Matern(SCALES, nu=0.5)),
        (bg.Matern32(SCALES), sk.Matern(SCALES, nu=1.5)),
        (bg.Matern52(0.8), sk.Matern(0.8, nu=2.5)),
        (bg.RatQuad(0.8, alpha=0.3), sk.RationalQuadratic(0.8, 0.3)),
        (Cauchy(0.8), sk.RationalQuadratic(0.8 / np.sqrt(2), 1.0)),
        (bg.Linear(variance=1) + 4.0, sk.DotProduct(2.0)),
        (SE + bg.White(variance=0.2), 1.3 * sk.RBF(SCALES) + sk.WhiteKernel(0.2)),
        (np.float64(2) * SE * bg.Constant(sd=3), 23.4 * sk.RBF(SCALES)),
        ((bg.Linear() + 1) ** 3, sk.DotProduct(1.0) ** 3),
    ],
    ids=repr,
)
def test_values_match_scikit_learn(ours, theirs):
    np.testing.assert_allclose(matrix(ours, A), theirs(A), rtol=1e-12, atol=1e-14)
    np.testing.assert_allclose(matrix(ours, A, B), theirs(A, B), rtol=1e-12, atol=1e-14)


def test_periodic_matches_scikit_learn_on_one_column():
    ours = matrix(bg.Periodic(period=0.37, lengthscale=0.9), 30 * A[:, 0])
    np.testing.assert_allclose(ours, sk.ExpSineSquared(0.9, 0.37)(30 * A[:, :1]), rtol=1e-11)


@pytest.mark.parametrize(
    ("kernel", "x1", "x2", "expected"),
    [
        (bg.Matern32(1), [[0, 0]], [[0.3, 0.4]], 0.784888),
        (bg.Periodic(period=1, lengthscale=0.5), [0], [0.25], 0.018316),
        (bg.NeuralNetwork(bias_variance=1, weight_variance=1), [0.5], [-1], 0.153669),
        ((bg.ExpQuad(1) + bg.ExpQuad(2)) * bg.ExpQuad(1), [0], [1], 0.903141),
        (bg.Cosine(period=3), [0], [1], -0.5),
        (Brownian(start=-1, variance=2), [3], [0.5], 3.0),
    ],
    ids=str,
)
def test_known_values(kernel, x1, x2, expected):
    assert matrix(kernel, x1, x2).item() == pytest.approx(expected, abs=1e-6)


K = expquad(A, B, SCALES, 1.3)
PSD = np.array([[2.0, 0.5], [0.5, 1.0]])


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        (SE.scale(lambda x: pt.tanh(x[:, 0])), np.tanh(A[:, :1]) * K * np.tanh(B[:, 0])),
        (SE.warp(lambda x: pt.sin(x @ PSD)), expquad(np.sin(A @ PSD), np.sin(B @ PSD), SCALES, 1.3)),
        (SE.polynomial([0.5, 0, 2]), 0.5 + 2 * K**2),
        (SE.exp(), np.exp(K)),
        (bg.Linear(A=PSD), A @ PSD @ B.T),
        (bg.ExpQuad(0.7, columns=0, variance=1.3) * bg.ExpQuad(1.9, columns="x1"), K),
        (
            bg.Matern12(1, columns=[1]) + bg.Linear(columns=0),
            np.exp(-distance(A[:, 1], B[:, 1], 1)) + np.outer(A[:, 0], B[:, 0]),
        ),
    ],
    ids=["scale", "warp", "polynomial", "exp", "A", "column product", "column sum"],
)
def test_building_rules(kernel, expected):
    np.testing.assert_allclose(matrix(kernel, A, B), expected, rtol=1e-12, atol=1e-14)


def test_the_matrix_compiles_and_takes_symbolic_points():
    X = pt.tensor("X", shape=(None, 2))
    total = SE(X, B).sum()
    value, gradient = pytensor.function([X], [total, pytensor.grad(total, X)])(A)
    assert value == pytest.approx(K.sum())
    expected = differences(lambda flat: expquad(flat.reshape(A.shape), B, SCALES, 1.3).sum(), A.ravel())
    np.testing.assert_allclose(gradient.ravel(), expected, atol=1e-7)


def test_gradients_match_differences_even_at_repeated_points():
    t = pt.tensor("t", shape=(6,))
    kernel = (
        bg.ExpQuad(t[:2], variance=t[2]) * bg.Periodic(period=t[3], lengthscale=t[4])
        + bg.Matern12(t[0], sd=t[1])
        + bg.Matern32(t[1:3]) * bg.Cosine(period=t[4:])
        + bg.Matern52(t[5]).warp(lambda x: pt.tanh(t[0] * x)).scale(lambda x: pt.exp(t[1] * x[:, 1] / 3))
        + bg.RatQuad(t[2], alpha=t[3]).exp()
        + bg.NeuralNetwork(bias_variance=t[4], weight_variance=t[:2])
        + bg.Linear(variance=t[5]).polynomial([1, 0.5, 0.1])
        + bg.White(variance=t[0])
    )
    X = np.vstack([A, A[:2]])
    total = pt.sum(kernel(X) * RNG.normal(size=(23, 23)))
    run, point = Evaluator([total, pytensor.grad(total, t)]), RNG.uniform(0.8, 1.6, 6)
    np.testing.assert_allclose(run({t: point})[1], differences(lambda p: run({t: p})[0], point), rtol=1e-6)


def random_kernel(rng, depth):
    size = rng.uniform(0.3, 3)
    if not depth:
        columns = [None, 0, 1][rng.integers(3)]
        leaves = [kind(size, columns=columns) for kind in (bg.ExpQuad, bg.Matern12, bg.Matern32, bg.Matern52)]
        leaves += [
            bg.RatQuad(size, alpha=0.5),
            bg.Periodic(period=size, lengthscale=1),
            bg.Cosine(period=size),
        ]
        leaves += [
            bg.Linear(variance=0.1),
            bg.NeuralNetwork(bias_variance=1, weight_variance=size),
            bg.White(),
        ]
        return leaves[rng.integers(len(leaves))]
    a, b = random_kernel(rng, depth - 1), random_kernel(rng, rng.integers(depth))
    unary = [(0.2 * a).exp(), a.polynomial([0.1, 1, 0.3]), a.warp(pt.sin), a.scale(lambda x: x[:, 0])]
    return [a + b, a * b, size * a + b, *(k * b for k in unary)][rng.integers(7)]


@pytest.mark.parametrize("seed", range(8))
def test_random_compositions_are_positive_semidefinite(seed):
    rng = np.random.default_rng(seed)
    eigenvalues = np.linalg.eigvalsh(matrix(random_kernel(rng, 3), rng.normal(size=(40, 2))))
    assert eigenvalues[0] > -1e-12 * eigenvalues[-1]


@pytest.mark.parametrize(
    "kernel", [bg.Periodic(period=1.7, lengthscale=0.6), bg.Cosine(period=1.7)], ids=repr
)
def test_repeating_kernels_are_valid_on_a_grid(kernel):
    assert np.linalg.eigvalsh(matrix(kernel, np.indices((3, 3)).reshape(2, -1).T))[0] > -1e-12


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bg.ExpQuad(variance=-1), "variance of ExpQuad must be finite and non-negative"),
        (lambda: bg.ExpQuad(lengthscale=0), "lengthscale of ExpQuad must be finite and positive"),
        (lambda: bg.ExpQuad(lenghtscale=1), "Did you mean 'lengthscale'"),
        (lambda: bg.ExpQuad(variance=1, sd=1), "not both"),
        (lambda: bg.ExpQuad(lengthscale="1"), "must be a number"),
        (lambda: -2 * SE, "non-negative"),
        (lambda: SE.polynomial([1, -1]), "non-negative"),
        (lambda: SE**0.5, "whole power"),
        (lambda: bg.Linear(A=[[1, 2], [2, 1]]), "positive semi-definite"),
        (lambda: bg.ExpQuad([1, 2, 3])(A), "3 values, but takes one, or one for each of 2 columns"),
        (lambda: bg.ExpQuad(1, columns="depth")(A), "no column 'depth'"),
        (lambda: bg.ExpQuad()(A), "lengthscale has no value"),
        (lambda: SE.warp(lambda x: pt.log(x))(A), "not finite in row"),
        (lambda: bg.GP(bg.ExpQuad(name="a") + bg.White(name="a")), "Two kernels are named 'a'"),
    ],
)
def test_bad_kernels_are_refused(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


def test_the_tree_lists_and_replaces_its_hyperparameters_and_never_changes():
    kernel = bg.ExpQuad(name="trend") + bg.Matern32() + bg.Matern32(2.0)
    changed = kernel.replace(trend_lengthscale=3, matern321_sd=2)
    assert changed.hyperparameters["trend_lengthscale"] == 3
    assert changed.hyperparameters["matern321_sd"] == 2
    assert changed.hyperparameters["matern322_lengthscale"] == 2
    assert kernel.hyperparameters["trend_lengthscale"] is None
    with pytest.raises(AttributeError, match="immutable"):
        SE.lengthscale = 2


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (bg.ExpQuad(0.7), lambda cov: cov.ExpQuad(1, ls=0.7)),
        (bg.Matern52(0.7), lambda cov: cov.Matern52(1, ls=0.7)),
        (bg.RatQuad(0.7, alpha=3), lambda cov: cov.RatQuad(1, alpha=3, ls=0.7)),
        (bg.Periodic(period=2, lengthscale=0.7), lambda cov: cov.Periodic(1, period=2, ls=0.35)),
        (bg.Cosine(period=2), lambda cov: cov.Cosine(1, ls=2)),
        (bg.Linear(), lambda cov: cov.Linear(1, c=0)),
    ],
)
def test_the_manuals_conversions_from_pymc(ours, theirs):
    x = np.linspace(0, 3, 7)[:, None]
    np.testing.assert_allclose(evaluate(ours(x)), evaluate(theirs(pm.gp.cov)(x)), atol=1e-9)

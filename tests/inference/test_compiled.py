"""The folded, compiled log density agrees with PyMC's own, and stays a handful of Ops."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.graph.traversal import toposort

import bayesgp as bg
from bayesgp._compiler.backend import compile_threadsafe
from bayesgp._compiler.fold import fold
from bayesgp._compiler.graph import Evaluator, evaluate
from bayesgp.inference.objective import compiled
from bayesgp.inference.objective.objective import Objective

RNG = np.random.default_rng(0)
X = RNG.uniform(0, 5, (25, 2))
Y = np.sin(X).sum(axis=1) + 0.2 * RNG.normal(size=25)


def many_priors():
    kernel = bg.RatQuad(
        bg.Prior("InverseGamma", alpha=3, beta=[2, 4]),
        sd=bg.Prior("StudentT", nu=3, mu=0.5, sigma=1),
        alpha=bg.Prior("Uniform", lower=0.5, upper=4),
    )
    return bg.GP(
        kernel, bg.Prior("SkewNormal", mu=0, sigma=1, alpha=2), noise_sd=bg.Prior("HalfCauchy", beta=1)
    )


def hierarchy():
    with pm.Model():
        typical, shares = pm.Gamma("typical", 4, 2), pm.Dirichlet("shares", [2.0, 3.0])
        length = pm.TruncatedNormal("length", typical, 1.0, lower=0.1, shape=2)
    return bg.GP(bg.Matern32(length, variance=shares[0]), "linear", noise_variance=shares[1])


def odd_expressions():
    with pm.Model():
        w, grid = pm.LogNormal("w", shape=2), np.linspace(0, 1, 100)
    length = pt.exp(-((grid[:, None] / w[0] - grid / w[1]) ** 2)).mean()
    return bg.GP(bg.Matern32(length, variance=pt.prod(w)), w[0] * ((w[0] > 0.1) + (w[1] > 0.1)))


class Compact(bg.Kernel):
    reach = bg.Parameter()

    def formula(self, x1, x2):
        d = abs(x1 - x2).sum(-1)
        window = 1.0 * (d < 50) - 1.0 * (d < 0)
        return window * pt.clip(1 - d / self.reach, 0, 1) ** 21 * pt.exp(-pt.neq(x1, x2).sum(-1) / self.reach)


def odd_kernel():
    return bg.GP(Compact(reach=bg.Prior("Uniform", lower=5, upper=9)))


@pytest.mark.parametrize("make", [many_priors, hierarchy, odd_expressions, odd_kernel])
def test_the_value_and_gradient_are_those_of_the_pymc_model(make):
    gp = make()
    objective, model = Objective(gp._problem(X, Y, None), "posterior"), gp.build(X, Y)
    expected = Evaluator([model.logp()])

    def value(point):
        given, start = {}, 0
        for variable, shape in zip(model.value_vars, shapes, strict=True):
            given[variable] = point[start : (start := start + int(np.prod(shape)))].reshape(shape)
        return expected(given)[0]

    shapes = [np.shape(v) for v in model.initial_point().values()]
    for point in np.random.default_rng(1).normal(size=(3, objective.size)):
        found, gradient = objective.value_and_gradient(point)
        slopes = [(value(point + step) - value(point - step)) / 2e-5 for step in 1e-5 * np.eye(len(point))]
        assert found == pytest.approx(value(point), rel=1e-12)
        np.testing.assert_allclose(gradient, slopes, rtol=1e-6, atol=1e-7)


def test_folding_keeps_the_values_of_every_kind_of_step():
    small, long = pt.tensor(shape=(2, 3), dtype="float64"), pt.dvector()
    flags = (small > 0) & ~(small > 1) | pt.eq(small, 0)
    moved = pt.inc_subtensor(small.T.ravel()[[0, 0, 4]], small[1] ** -2).reshape((3, 2))
    scaled = long * pt.max(small @ moved) + pt.cumsum(small[0])[-1]
    outputs = [pt.switch(flags, pt.gammaln(abs(small)), small**3) + scaled.sum(), scaled, flags.sum(axis=0)]
    function = compile_threadsafe([small, long], fold(outputs))
    for seed in range(5):
        a, b = (np.random.default_rng(seed).normal(size=shape) for shape in ((2, 3), 4 + seed))
        for found, expected in zip(function(a, b), Evaluator(outputs)({small: a, long: b}), strict=True):
            assert found.dtype == expected.dtype
            np.testing.assert_allclose(found, expected, rtol=1e-12)


def test_products_and_splits_of_long_arrays_keep_their_values_in_lighter_ops():
    a, b, a_flipped, b_flipped = matrices = [pt.dmatrix() for _ in range(4)]
    outputs = [left @ right for left in (a, a_flipped.T) for right in (b, b_flipped.T)]
    outputs += pt.split(a, [a.shape[1] // 3, 0, a.shape[1] - a.shape[1] // 3], axis=1)
    folded = fold(outputs)
    assert not {"Blockwise", "Dot", "Split"} & {type(node.op).__name__ for node in toposort(folded)}
    function = compile_threadsafe(matrices, folded)
    for m, k, n in [(3, 4, 5), (1, 4, 5), (3, 4, 1), (3, 1, 5), (1, 4, 1), (3, 0, 5), (0, 4, 5)]:
        left, right = np.sin(np.arange(m * k)).reshape(m, k), np.cos(np.arange(k * n)).reshape(k, n)
        values = function(left, right, left.T.copy(), right.T.copy())
        for found, expected in zip(values, [left @ right] * 4 + np.hsplit(left, [k // 3] * 2), strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-14, strict=True)
    with pytest.raises(ValueError, match="do not match"):
        function(*[np.ones((2, 3))] * 4)


def test_a_model_with_many_hyperparameters_leaves_few_ops_to_compile(monkeypatch):
    sizes = []
    monkeypatch.setattr(
        compiled, "compile_threadsafe", lambda _, outputs: sizes.append(len([*toposort(outputs)]))
    )
    for kernel in (bg.Matern52(), bg.Matern52() + bg.Periodic() * bg.RatQuad() + bg.SpectralMixture(2)):
        compiled.CompiledModel(bg.GP(kernel)._problem(X, Y, None), own_priors=True)
    assert sizes[0] == sizes[1] < 10


def test_a_formula_with_truth_values_and_limits_matches_numpy():
    d, unequal = np.abs(X[:, None] - X).sum(-1), (X[:, None] != X).sum(-1)
    expected = np.clip(1 - d / 6, 0, 1) ** 21 * np.exp(-unequal / 6)
    np.testing.assert_allclose(evaluate(Compact(reach=6.0)(X)), expected, rtol=1e-11)

"""What `solver="auto"` picks, and what a refusal says. Nothing here compiles."""

from itertools import product

import numpy as np
import pytest

import bayesgp as bg

rng = np.random.default_rng(0)
LINE = rng.uniform(0, 50, 1000)
GRID = rng.permutation(list(product(range(40), range(25)))).astype(float)


class Flatter(bg.Matern32):
    def profile(self, r2):
        return 1 / (1 + r2)


def chosen(kernel, X, yerr=None, **options):
    return bg.GP(kernel, **options)._problem(X, rng.standard_normal(len(X)), yerr).solver


@pytest.fixture
def memory(monkeypatch):
    monkeypatch.setattr("bayesgp._utils.errors.free_memory", lambda: 16e9)


@pytest.mark.parametrize(
    ("kernel", "X", "options", "solver"),
    [
        (bg.Matern52(), LINE, {}, bg.StateSpace()),
        (bg.Matern52(), LINE[:100], {}, bg.Dense()),
        (bg.SHO() + bg.Matern12() * bg.Cosine() + bg.White(), LINE, {"yerr": LINE / 100}, bg.StateSpace()),
        (bg.Matern32(columns=1), GRID, {"mean": "linear"}, bg.StateSpace()),
        (bg.Matern32() + bg.Periodic(), LINE, {}, bg.Dense()),
        (bg.Matern32().warp(lambda x: x**2), LINE, {}, bg.Dense()),
        (Flatter(), LINE, {}, bg.Dense()),
        (bg.White(), LINE, {}, bg.Dense()),
        (bg.ExpQuad(), LINE, {}, bg.Dense()),
        (bg.ExpQuad(), GRID, {}, bg.Kronecker()),
        (bg.ExpQuad(isotropic=True), GRID, {"yerr": 0.1}, bg.Kronecker()),
        (bg.Matern32(columns=0) * bg.Linear(columns=1), GRID, {}, bg.Kronecker()),
        (bg.ExpQuad(), np.vstack([GRID, GRID]), {}, bg.Kronecker()),
        (bg.ExpQuad(), GRID[1:], {}, bg.Dense()),
        (bg.ExpQuad(), np.vstack([GRID[1:], GRID[-1:]]), {}, bg.Dense()),
        (bg.ExpQuad(), np.vstack([GRID, GRID[:1]]), {}, bg.Dense()),
        (bg.ExpQuad(), np.column_stack([LINE, LINE]), {}, bg.Dense()),
        (bg.ExpQuad(), np.column_stack([GRID, GRID.sum(1) % 5]), {}, bg.Dense()),
        (bg.ExpQuad(), GRID, {"yerr": LINE / 100}, bg.Dense()),
        (bg.ExpQuad(), GRID, {"noise_sd": bg.VaryingNoise()}, bg.Dense()),
        (bg.Matern52(), GRID, {}, bg.Dense()),
        (bg.ExpQuad(columns=0) + bg.ExpQuad(columns=1), GRID, {}, bg.Dense()),
        (bg.ExpQuad(columns=0) * (bg.ExpQuad(columns=1) + bg.White()), GRID, {}, bg.Dense()),
    ],
)
def test_the_fastest_exact_solver(kernel, X, options, solver):
    assert chosen(kernel, X, **options) == solver


@pytest.mark.parametrize(
    ("solver", "kernel", "X", "options", "message"),
    [
        (bg.StateSpace(), bg.ExpQuad(), LINE, {}, r"ExpQuad has no state-space form.*bg.Dense\(\)"),
        (bg.StateSpace(), bg.Matern32(), GRID, {}, r"reads 2.*bg.Dense\(\)"),
        (bg.StateSpace(), bg.ExpQuad(), GRID, {}, r"bg.Kronecker\(\)"),
        (bg.StateSpace(), bg.Periodic(lengthscale=0.01), LINE, {}, "more than the filter holds"),
        (bg.Kronecker(), bg.Matern32(), LINE, {}, r"not a product.*bg.StateSpace\(\)"),
        (bg.Kronecker(), bg.ExpQuad(), GRID[1:], {}, r"not a complete grid.*bg.Dense\(\)"),
        (bg.Kronecker(), bg.ExpQuad(), GRID, {"yerr": LINE}, r"same noise.*bg.Dense\(\)"),
        (bg.Kronecker(), bg.ExpQuad(), rng.uniform(size=(50_000, 2)), {}, "bg.Vecchia"),
    ],
)
def test_an_objection_names_a_solver_that_applies(solver, kernel, X, options, message):
    with pytest.raises(ValueError, match=message):
        chosen(kernel, X, solver=solver, **options)


@pytest.mark.usefixtures("memory")
@pytest.mark.parametrize(("rows", "error"), [(20_000, ValueError), (200_000, MemoryError)])
@pytest.mark.parametrize(
    ("kernel", "columns", "line"),
    [
        (bg.Matern52(), 2, r"solver=bg.Vecchia\(neighbors=20\)"),
        (bg.Matern52(), 8, r"solver=bg.Inducing\(points=500\)"),
        (bg.Periodic(), 1, r"solver=bg.StateSpace\(\)"),
    ],
)
def test_too_large_for_an_exact_fit(rows, error, kernel, columns, line):
    with pytest.raises(error, match=line):
        chosen(kernel, rng.uniform(size=(rows, columns)))


@pytest.mark.usefixtures("memory")
def test_what_may_take_long():
    X = rng.uniform(size=(20_000, 2))
    assert chosen(bg.Matern52(), X[:10_000]) == bg.Dense()
    assert chosen(bg.Matern52(), X, solver=bg.Dense()) == bg.Dense()
    assert chosen(bg.Matern52(1.0, variance=1.0), X, mean=0.0, noise_sd=0.1) == bg.Dense()
    with pytest.raises(MemoryError, match=r"solver=bg.StateSpace\(\) applies"):
        chosen(bg.Matern52(), rng.uniform(size=200_000), solver=bg.Dense())


def test_a_posterior_that_would_take_hours_is_refused_at_once():
    X = np.random.default_rng(0).random((12_000, 2))
    with pytest.raises(ValueError, match=r"exact posterior to 12,000 rows .* hours .*bg.Vecchia.*bg.Dense"):
        bg.GP(bg.Matern52()).sample(X, X[:, 0], cores=2)

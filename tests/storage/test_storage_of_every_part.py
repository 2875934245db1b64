"""Every kernel and solver, from its expression on the command line to a file and back."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesgp as bg
from bayesgp.cli.expressions import parse
from bayesgp.solvers.base import Solver

pytestmark = pytest.mark.filterwarnings("ignore::bayesgp.FitWarning")

GRID = pd.MultiIndex.from_product(
    [pd.date_range("2024-01-01", periods=6), [0.0, 0.7, 1.5, 3.0]], names=["day", "depth"]
)
TABLE = GRID.to_frame(index=False).assign(site=["a", "b", "c"] * 8)
Y = np.random.default_rng(0).normal(size=24)
CASES = [
    ("ExpQuad() + Matern12() + Matern32() + RatQuad() + Product(Constant(), Cosine())", "Dense()", ["day"]),
    ("Sum(Linear(), NeuralNetwork(), White()) + Periodic(period=3)", "auto", ["depth"]),
    ("Changepoint(SpectralMixture(2), SHO(), along='day') * Coregion('site')", "auto", ["day", "site"]),
    ("Matern32() + RandomWalk(sd=Around(2)) + IntegratedRandomWalk()", "StateSpace()", ["day"]),
    ("Matern32(by='site') + Group('site') + Matern52(columns='depth')", "Grouped()", ["depth", "site"]),
    ("ExpQuad()", "Kronecker()", ["day", "depth"]),
    ("Matern52()", "Vecchia(neighbors=4)", ["day", "depth"]),
    ("Matern52()", "Inducing(points=5)", ["day", "depth"]),
    ("Matern52()", "Inducing([[19724, 0.5], [19726, 2]])", ["day", "depth"]),
]


def test_the_cases_cover_every_kernel_and_solver():
    classes = [getattr(bg, name) for name in bg.__all__ if name[0].isupper()]
    names = {kind.__name__ for kind in classes if issubclass(kind, bg.Kernel | Solver)}
    assert {name for name in names if f"{name}(" not in str(CASES)} == {"Kernel", "Stationary"}


@pytest.mark.parametrize(("kernel", "solver", "columns"), CASES)
def test_a_loaded_fit_predicts_identically(kernel, solver, columns, tmp_path):
    gp, X = bg.GP(parse(kernel, "--kernel"), solver=parse(solver, "--solver", ("auto",))), TABLE[columns]
    problem = gp._problem(X, Y, None)
    draws = {
        h.name: (("chain", "draw", *h.coords), np.array([[h.default.at(-0.5), h.default.at(0.5)]]))
        for h in problem.learned
    }
    fit = gp.condition(X, Y, xr.Dataset(draws))
    # As after a search, which adapts an approximation to the optimum.
    conditional = problem.condition(fit._draws.points[0])
    if not problem.solver.exact and (
        adapted := conditional.factorization.refined_solver(conditional.residual)
    ):
        fit = bg.Fit(problem.with_solver(adapted), fit._tree)
    fit.save(tmp_path / "fit.nc")
    for again in (bg.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))):
        assert (again.solver, again.gp.solver, repr(again.gp)) == (fit.solver, gp.solver, repr(gp))
        xr.testing.assert_identical(again.predict(X[::5]), fit.predict(X[::5]))
        xr.testing.assert_identical(again.posterior, fit.posterior)

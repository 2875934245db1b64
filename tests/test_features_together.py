"""Random combinations of features agree with plain NumPy, or are refused at once with a reason.

For more of them, give a range of seeds: BAYESGP_SEEDS=0:200 pytest tests/test_features_together.py
"""

import os
import re

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from together.cases import ADDED, FIRST, NEW, draw_case
from together.truth import Truth, simulate

import bayesgp as bg

# Each new form of model has to be compiled, so these few share a solver and still differ in all else.
QUICK_SEEDS = [98, 107, 181, 200, 203]
SEEDS = (
    range(*map(int, os.environ["BAYESGP_SEEDS"].split(":"))) if "BAYESGP_SEEDS" in os.environ else QUICK_SEEDS
)
REASONS = "does not apply: .+|A transform goes with .+|Known errors do not go with a learned power"

pytestmark = pytest.mark.filterwarnings("ignore::bayesgp.FitWarning", "error::RuntimeWarning")


def tolerance(case):
    """In nats, or in posterior sds. Inducing points have a jitter, and EP and the reference have errors."""
    if not case.is_gaussian:
        return 0.15
    return 1e-3 if case.solver in ("inducing", "grouped") else 1e-5


def fit_by_method(case, rows):
    gp, X, y, extras = case.gp(), case.inputs(rows), rows["y"], case.extras(rows)
    point = {name: np.array(case.values[name]) for name in case.free}
    match case.method:
        case "point":
            return gp.condition(X, y, point, **extras)
        case "draws":  # So close together that they can be reweighted. A sampled reference affords only two.
            rng = np.random.default_rng(0)
            factors = rng.normal(1, 0.01, (2, 30)) if case.is_gaussian else rng.choice([1.0, 1.2], (2, 30))
            draws = {
                name: (("chain", "draw", f"{name}_part")[: 2 + value.ndim], np.multiply.outer(factors, value))
                for name, value in point.items()
            }
            return gp.condition(X, y, xr.DataTree.from_dict({"posterior": xr.Dataset(draws)}), **extras)
        case "sample":
            return gp.sample(X, y, draws=4, chains=2, starts=2, random_seed=0, progressbar=False, **extras)
    return gp.find_MAP(X, y, priors=case.method == "MAP", starts=2, **extras)


class Mixture:
    """A `Truth` for each distinct draw of a fit."""

    def __init__(self, case, fit, seen, first):
        draws = fit.posterior.stack(sample=["chain", "draw"]).transpose("sample", ...)
        table = np.column_stack([draws[name].values for name in case.free])
        _, distinct, counts = np.unique(table, axis=0, return_index=True, return_counts=True)
        self.weights, anchors = counts / counts.sum(), fit.posterior.attrs.get("anchors", "{}")
        points = [{name: draws[name].values[k] for name in case.free} for k in distinct]
        self.truths = [Truth(case, case.values | point, seen, first, anchors) for point in points]

    def mean(self, question):
        return np.tensordot(self.weights, [question(truth) for truth in self.truths], 1)

    def moments(self, question):
        """`question` gives a mean and a covariance."""
        means, covariances = map(np.array, zip(*map(question, self.truths), strict=True))
        gaps = means - self.weights @ means
        return self.weights @ means, gaps.T * self.weights @ gaps + np.tensordot(self.weights, covariances, 1)


def assert_moments(mean, sd, expected, tolerance):
    expected_sd = np.sqrt(np.diag(expected[1]))
    assert_allclose((np.asarray(mean) - expected[0]) / expected_sd, 0, atol=tolerance)
    assert_allclose(sd, expected_sd, rtol=tolerance)


def check_predictions(case, fit, mixture, new):
    X, close = case.inputs(new), tolerance(case)
    mean, covariance = mixture.moments(lambda truth: truth.latent(new))
    result = fit.predict(X, draws="all")
    assert_moments(result["latent_mean"], result["latent_sd"], (mean, covariance), close)

    weights = np.array([[0.2] * 5, [0, 0, 1, -1, 0], [2, 0, -1, 0, 0.5]])
    sums = fit.average(X, weights, latent=True, draws=None)
    assert_moments(sums["mean"], sums["sd"], (weights @ mean, weights @ covariance @ weights.T), close)
    assert_allclose(fit.average(X, draws=None)["mean"], result["f_mean"].mean(), rtol=1e-6, atol=1e-6)

    if case.is_gaussian:  # Otherwise the exponential would magnify the error that the moments are allowed.
        # The quadrature of a Box-Cox mean crosses a kink.
        rtol = 1e-2 if case.transform == "boxcox" else 10 * close
        assert_allclose(result["f_mean"], mixture.mean(lambda truth: truth.function(new)), rtol, close)
    component = fit.predict(X, component=case.terms[-1], draws="all")
    expected = mixture.mean(lambda truth: truth.component(new, case.terms[-1]))
    assert np.all(np.abs(component["f_mean"] - expected) <= close * component["f_sd"] + 1e-6)
    if case.covariates:
        effects = fit.coefficients()
        assert_moments(effects["mean"], effects["sd"], mixture.moments(Truth.coefficients), close)


def check_scores(case, fit, mixture, new):
    densities = [truth.log_density(new) for truth in mixture.truths]
    found = fit.log_density(case.inputs(new), new["y"], **case.extras(new))
    # A new row's known error is taken relative to its prediction, and that of a fitted row to its y.
    if not (case.transform and case.row_data == "yerr"):
        expected = logsumexp(densities, axis=0, b=mixture.weights[:, None])
        assert_allclose(found, expected, atol=tolerance(case), rtol=tolerance(case))
    assert np.isfinite(fit.loo().elpd) and all(finding.kind for finding in fit.check())
    if not fit.is_point:
        return
    (truth,) = mixture.truths
    assert_allclose(fit.log_marginal_likelihood, truth.evidence, atol=3 * tolerance(case))
    if case.method == "ML":  # This one comes from the compiled model.
        assert_allclose(fit.modes["log_density"].iloc[0], truth.evidence, atol=3 * tolerance(case))

    def held_out(rows):
        others = Truth(
            case, truth.h, truth.seen.drop(rows), truth.first, fit.posterior.attrs.get("anchors", "{}")
        )
        return others.log_density(truth.seen.loc[rows])

    expected = [held_out([row]).item() for row in (0, 7)]
    assert_allclose(fit.loo().elpd_i[[0, 7]], expected, atol=tolerance(case), rtol=tolerance(case))
    scores = fit.cross_validate(groups=np.arange(len(truth.seen)) % 3).rows
    assert sorted(scores["row"]) == list(truth.seen.index) and np.isfinite(scores["log_density"]).all()
    if case.method == "point" and not (case.transform and case.row_data == "yerr"):  # The others fit again.
        fold = scores[scores["fold"] == 1]
        assert_allclose(
            fold["log_density"], held_out(fold["row"]), atol=tolerance(case), rtol=tolerance(case)
        )


def check_optimum(case, fit, truth):
    """Nothing near a type-II ML estimate is more likely, which tests the compiled gradient."""
    for name in case.free:
        for factor in (0.95, 1.05):
            h = truth.h | {name: factor * truth.h[name]}
            moved = Truth(case, h, truth.seen, truth.first, fit.posterior.attrs.get("anchors", "{}"))
            assert moved.evidence < truth.evidence + 1e-2, name


def check_plots(case, fit, new):
    X = case.inputs(new).iloc[:1]
    column = next(name for name in ("t", "dose", "lat") if name in X)
    limits = X[column].iloc[0], case.inputs(new.assign(**{column: new[column] + 1}))[column].iloc[0]
    ax = bg.plot.fit(fit, columns=column, at=X.drop(columns=column).iloc[0].to_dict(), limits=limits)
    (curve,) = [line for line in ax.lines if line.get_label() == "mean"]
    assert_allclose(curve.get_ydata()[0], fit.predict(X)["f_mean"], rtol=1e-4, atol=1e-6)
    for plot in (bg.plot.fit, bg.plot.components, bg.plot.residuals):
        assert np.ravel(plot(fit))[0].has_data()
    plt.close("all")


@pytest.mark.parametrize("seed", SEEDS, ids=lambda seed: f"{seed} {draw_case(seed)}")
def test_features_together(seed, tmp_path):
    case = draw_case(seed)
    table = simulate(case)
    first, added, new = (table.iloc[rows] for rows in (FIRST, ADDED, NEW))
    try:
        fit = fit_by_method(case, first)
    except ValueError as error:
        assert re.search(REASONS, str(error)), error
        return
    mixture = Mixture(case, fit, first, first)
    check_predictions(case, fit, mixture, new)
    check_scores(case, fit, mixture, new)
    if case.method == "ML":
        check_optimum(case, fit, mixture.truths[0])

    if case.solver == "kronecker":
        with pytest.raises(ValueError, match="not a complete grid"):
            fit.update(case.inputs(added), added["y"])
    elif fit.is_point or len(mixture.truths) >= 50:  # Fewer draws cannot be reweighted.
        fit = fit.update(case.inputs(added), added["y"], starts=1, random_seed=0, **case.extras(added))
        seen = table.drop(NEW)
        mixture = Mixture(case, fit, seen, first if case.method in ("point", "draws") else seen)
        check_predictions(case, fit, mixture, new)

    fit.save(tmp_path / "fit.nc")
    loaded = bg.load(tmp_path / "fit.nc")
    xr.testing.assert_allclose(loaded.predict(case.inputs(new)), fit.predict(case.inputs(new)), rtol=1e-6)
    assert_array_equal(loaded.check(), fit.check())
    assert repr(loaded) == repr(fit)
    check_plots(case, loaded, new)

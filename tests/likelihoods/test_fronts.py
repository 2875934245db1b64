"""Other likelihoods through every way in."""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import reference
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, logsumexp

import bayesgp as bg
from bayesgp.cli.app import main

GP = bg.GP(bg.Matern52(), likelihood="poisson")
QUIET = {"random_seed": 1, "progressbar": False}


@pytest.fixture(scope="module")
def table():
    rng, x = np.random.default_rng(0), np.linspace(0, 10, 40)
    people = rng.integers(1, 5, 40)
    cases = rng.poisson(people * np.exp(np.sin(x)))
    label = np.where(rng.random(40) < expit(3 * np.sin(x)), "yes", "no")
    return pd.DataFrame({"x": x, "people": people, "cases": cases, "label": label, "site": ["a", "b"] * 20})


@pytest.fixture(scope="module")
def fit(table):
    return GP.sample(table[["x"]], table["cases"], exposure=table["people"], target_ess=500, **QUIET)


@pytest.mark.parametrize("sampler", ["nuts", "independence"])
def test_the_posterior_is_that_of_the_exact_model(sampler):
    """The reference weighs draws of the length scale and of the function from the prior by the likelihood."""
    x, y, rng = np.arange(8.0), np.array([0, 1, 4, 5, 3, 0, 0, 1]), np.random.default_rng(0)
    logs = np.linspace(-3.5, 4.5, 41)
    masses = []
    for log in logs:
        f = rng.multivariate_normal(np.zeros(8), reference.matern52(x, x, np.exp(log)), 40_000)
        masses.append(logsumexp(stats.poisson.logpmf(y, np.exp(f)).sum(axis=1)) + stats.norm.logpdf(log, 0.5))
    weights = np.exp(masses - logsumexp(masses))
    mean = weights @ logs
    sd = np.sqrt(weights @ (logs - mean) ** 2)

    kernel = bg.Matern52(bg.Prior("LogNormal", mu=0.5, sigma=1), variance=1)
    found = bg.GP(kernel, 0, likelihood="poisson").sample(x, y, sampler, **QUIET)
    draws = np.log(found.posterior["lengthscale"])
    assert_allclose([draws.mean(), draws.std()], [mean, sd], atol=0.1 * sd)
    assert found.evidence().value == pytest.approx(logsumexp(masses) + np.log(0.2 / 40_000), abs=0.05)


def test_draws_are_reweighted_where_the_error_varies():
    x = np.linspace(0, 10, 40)
    found = bg.GP(bg.Matern52(), likelihood="bernoulli").sample(x, x > 5, **QUIET)
    assert found.converged and "reweighted" in found.notes[-1]


def test_predictions_are_in_the_units_of_the_data(fit):
    new = [1.5, 4.5]
    found, draws = fit.predict(new, exposure=10, threshold=1, draws=200), fit.draw(new, 3000, random_seed=0)
    assert_allclose(found.y_mean, 10 * found.f_mean)
    assert np.all(found[["y_lower", "y_median", "y_upper"]].to_dataarray() % 1 == 0)
    assert_allclose(draws.mean(axis=0), found.f_mean, rtol=0.03)
    assert_allclose(np.quantile(draws, 0.975, axis=0), found.f_upper, rtol=0.08)
    assert_allclose((draws > 1).mean(axis=0), found.f_above, atol=0.02)
    covariance = fit.predict(new, covariance=True, draws=200).latent_cov
    assert_allclose(np.diag(covariance), found.latent_sd**2)


def test_a_saved_fit_predicts_the_same_and_opens_in_arviz(fit, tmp_path):
    import arviz as az

    fit.save(tmp_path / "fit.nc")
    again = bg.load(tmp_path / "fit.nc")
    xr.testing.assert_identical(*(each.predict([3], exposure=2, draws=20) for each in (fit, again)))
    assert az.loo(az.from_netcdf(tmp_path / "fit.nc")).elpd == pytest.approx(fit.loo().elpd)
    assert stats.kstest(fit.loo_predictive().pit, "uniform").pvalue > 0.05
    assert np.all(fit.idata.posterior_predictive.y % 1 == 0)


def test_an_update_needs_the_exposure_and_ends_as_a_fresh_fit(table):
    old, new = table[:35], table[35:]
    first = GP.find_MAP(old[["x"]], old["cases"], exposure=old["people"])
    with pytest.raises(ValueError, match="Give exposure for the new rows"):
        first.update(new[["x"]], new["cases"])
    updated = first.update(new[["x"]], new["cases"], exposure=new["people"])
    fresh = GP.find_MAP(table[["x"]], table["cases"], exposure=table["people"])
    assert updated.log_marginal_likelihood == pytest.approx(fresh.log_marginal_likelihood, abs=1e-3)


def test_a_probability_is_not_compared_with_a_density(fit, table):
    plain = bg.GP(bg.Matern52(2, variance=1), 1, 1).condition(table[["x"]], table["cases"])
    with pytest.raises(ValueError, match="one gives y a probability"):
        bg.compare({"counts": fit, "plain": plain})


def test_pictures_show_rates(fit, table):
    dots = bg.plot.fit(fit).lines[-1].get_ydata()
    assert_allclose(dots, table["cases"] / table["people"])
    with pytest.raises(ValueError, match="Bernoulli or binomial"):
        bg.plot.reliability(fit)
    explorer = bg.explore(GP, table[["x"]], table["cases"], exposure=table["people"])
    assert (
        set(explorer.sliders) == {"lengthscale", "variance", "mean"} and explorer.prediction.f_lower.min() > 0
    )


def test_the_built_model_simulates_counts(table):
    model = GP.build(table[["x"]], table["cases"], exposure=np.arange(40) * table["people"] + table["cases"])
    y = pm.draw(model["y"], 5, random_seed=0, mode="FAST_COMPILE")
    assert y.shape == (5, 40) and np.all((y % 1 == 0) & (y >= 0)) and y.any()


@pytest.mark.filterwarnings("ignore::bayesgp.FitWarning")
def test_the_command_line_and_many_fits(table, tmp_path):
    table.to_csv(tmp_path / "data.csv", index=False)

    def run(out, *options):
        arguments = [
            str(tmp_path / "data.csv"),
            "--x",
            "x",
            "--kernel",
            "Matern52()",
            "--method",
            "map",
            "--out",
            str(tmp_path / out),
        ]
        assert main(["fit", *arguments, *options]) == 0
        return pd.read_csv(tmp_path / out / "predictions.csv")

    found = run("classes", "--y", "label", "--likelihood", "Bernoulli()")
    expected = bg.GP(bg.Matern52(), likelihood="bernoulli").find_MAP(table["x"], table["label"] == "yes")
    assert_allclose(found["f_mean"], expected.predict(table["x"]).f_mean, rtol=1e-4)
    assert "Observed frequencies" in (tmp_path / "classes/report.html").read_text()

    found, a = (
        run("counts", "--y", "cases", "--likelihood", "poisson", "--exposure", "people", "--by", "site"),
        table[::2],
    )
    expected = GP.find_MAP(a["x"], a["cases"], exposure=a["people"]).predict(a["x"], exposure=a["people"])
    assert_allclose(found["y_mean"][::2], expected.y_mean, rtol=1e-3)


def test_a_file_of_format_2_predicts_what_it_did_when_it_was_written():
    found = bg.load(Path(__file__).parent.parent / "storage/saved/format2_counts.nc").predict(
        [2.5, 11], exposure=2
    )
    assert_allclose(found.f_mean, [0.8280903742174796, 0.23867823248995926], rtol=1e-4)
    assert_allclose(found.y_sd, [1.7085955253141967, 0.855811149468984], rtol=1e-4)

"""Optimisation, sampling and evidence, against quadrature, peers and published results."""

import _thread
import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import arviz as az
import numpy as np
import pymc as pm
import pytest
import reference
import threadpoolctl
from numba.core import event
from reference import B_X, B_Y
from scipy import stats
from scipy.special import logsumexp, softmax
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk

import bayesgp as bg
from bayesgp._utils import progress
from bayesgp.inference.mcmc import sampling
from bayesgp.inference.optimize import multistart
from bayesgp.inference.proposal import adaptation

pytestmark = pytest.mark.filterwarnings("error::bayesgp.FitWarning")
QUIET = {"progressbar": False, "random_seed": 1}
DEFAULT = bg.GP(bg.Matern52())


def simulate(rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 5, (rows, 2))
    return X, np.sin(X).sum(axis=1) + 0.2 * rng.normal(size=rows)


X, Y = simulate(50)


@pytest.fixture(scope="module")
def fit():
    return DEFAULT.sample(X, Y, **QUIET)


def assert_same_posterior(a, b):
    a, b = a.summary(), b.summary()
    assert (abs(a["mean"] - b["mean"]) < 4.5 * np.hypot(a["mcse_mean"], b["mcse_mean"])).all()


def test_type_two_ml_matches_scikit_learn_whatever_the_priors():
    peer = GaussianProcessRegressor(1.0 * sk.Matern([1, 1], nu=2.5) + sk.WhiteKernel(0.1), alpha=0).fit(X, Y)
    narrow = bg.Prior("Uniform", lower=20, upper=21)
    for kernel in (bg.Matern52(), bg.Matern52(narrow, variance=narrow)):
        ours = bg.GP(kernel, mean=0).find_MAP(X, Y, priors=False)
        assert ours.converged
        assert ours.log_marginal_likelihood == pytest.approx(peer.log_marginal_likelihood_value_, abs=1e-6)
        np.testing.assert_allclose(
            ours.posterior["lengthscale"].squeeze(), peer.kernel_.k1.k2.length_scale, rtol=1e-3
        )
        np.testing.assert_allclose(
            ours.predict(X + 0.1).y_sd, peer.predict(X + 0.1, return_std=True)[1], rtol=1e-3
        )


def test_map_agrees_with_pymc():
    ours = DEFAULT.find_MAP(X, Y)
    theirs = pm.find_MAP(model=ours.model, jitter=False, return_inferencedata=True, progressbar=False)
    for name, value in ours.posterior.items():
        np.testing.assert_allclose(value, theirs["posterior"][name], rtol=2e-3, atol=1e-3)


def test_a_stopped_optimiser_says_so():
    with pytest.warns(bg.FitWarning, match="not converged after 1 iteration"):
        stopped = DEFAULT.find_MAP(X, Y, maxiter=1)
    assert not stopped.converged
    assert "NOT converged" in repr(stopped)


def test_default_fits_follow_the_units(fit):
    moved = 1e9 + 3600 * X, 5e-3 + 1e-5 * Y
    for priors in (False, True):
        a, b = (
            DEFAULT.find_MAP(X, Y, priors).predict(X + 0.2),
            DEFAULT.find_MAP(*moved, priors).predict(moved[0] + 720),
        )
        np.testing.assert_allclose([(b.f_mean - 5e-3) * 1e5, b.y_sd * 1e5], [a.f_mean, a.y_sd], atol=1e-4)
    a, b = fit.predict(X[:5] + 0.2), DEFAULT.sample(*moved, **QUIET).predict(moved[0][:5] + 720)
    np.testing.assert_allclose([(b.f_mean - 5e-3) * 1e5, b.y_sd * 1e5], [a.f_mean, a.y_sd], atol=0.01)


def test_awkward_data_get_a_note():
    warnings.filterwarnings("ignore", "A rival optimum")
    with pytest.warns(bg.FitWarning, match=r"\['x1'\] are constant"):
        constant = DEFAULT.find_MAP(X * [1, 0], Y)
    assert (constant.predict(X[:3]).f_sd > 0).all()


def test_the_default_run_meets_its_targets_and_works_with_arviz(fit):
    table = az.summary(fit.idata, round_to="none")
    assert fit.converged
    assert table[["ess_bulk", "ess_tail"]].min().min() >= 1000
    assert table["r_hat"].max() <= 1.01
    assert not fit.idata["sample_stats"]["diverging"].any()
    assert list(table.index) == ["lengthscale[x0]", "lengthscale[x1]", "variance", "noise_variance", "mean"]
    az.plot_trace(fit.idata)
    az.plot_pair(fit.idata)
    theirs, ours = az.loo(fit.idata, pointwise=True), fit.loo()
    np.testing.assert_allclose([ours.elpd, ours.se, ours.p], [theirs.elpd, theirs.se, theirs.p], rtol=1e-6)
    np.testing.assert_allclose(ours.pareto_k, theirs.pareto_k, atol=1e-6)
    np.testing.assert_allclose(az.loo_pit(fit.idata)["y"], fit.loo_predictive()["pit"], atol=0.08)
    rigid = bg.GP(bg.Matern52(50.0, variance=1), mean=0, noise_sd=1).condition(X, Y)
    assert az.compare({"rigid": rigid.loo(), "learned": fit.idata}).index[0] == "learned"


def test_stored_terms_are_exact_leave_one_out_densities(fit):
    p = fit.posterior.isel(chain=2, draw=17)
    S = reference.matern52(X, X, p["lengthscale"].values, p["variance"].item()) + p[
        "noise_variance"
    ].item() * np.eye(50)
    stored = fit.idata["log_likelihood"]["y"].isel(chain=2, draw=17)
    np.testing.assert_allclose(stored, reference.brute_force_loo(S, Y - p["mean"].item()), atol=1e-9)


@pytest.mark.parametrize("sampler", ["nuts", "independence"])
def test_a_seed_fixes_the_draws_on_any_number_of_cores(sampler, monkeypatch):
    monkeypatch.setattr(bg.Dense, "cost", lambda *_: (1e-3, 1e3))  # Long enough to be given threads.
    blas = threadpoolctl.threadpool_info()

    def run(cores, seed):
        return DEFAULT.sample(X, Y, sampler, target_ess=200, cores=cores, random_seed=seed, progressbar=False)

    with ThreadPoolExecutor(3) as pool:
        a, b, c = pool.map(run, [1, 2, 2], [5, 5, 6])
    assert a.posterior.equals(b.posterior)
    assert not a.posterior.equals(c.posterior)
    assert threadpoolctl.threadpool_info() == blas


def test_short_runs_say_what_is_wrong():
    with pytest.warns(bg.FitWarning) as caught:
        short = DEFAULT.sample(X, Y, draws=20, chains=2, **QUIET)
    assert short.posterior.sizes["draw"] == 20
    assert not short.converged
    assert any("effective sample size" in str(w.message) and "more `draws`" in str(w.message) for w in caught)
    with pytest.warns(bg.FitWarning, match="budget ran out"):
        DEFAULT.sample(X, Y, max_draws=30, **QUIET)


def test_divergences_are_reported_or_cured(monkeypatch):
    with pytest.warns(bg.FitWarning) as caught:
        DEFAULT.sample(X, Y, draws=200, target_accept=0.05, **QUIET)
    assert any("diverged" in str(w.message) and "target_accept" in str(w.message) for w in caught)
    monkeypatch.setattr(sampling, "_TARGET_ACCEPTS", (0.05, 0.95, 0.99))
    cured = DEFAULT.sample(X, Y, target_ess=400, **QUIET)
    assert cured.converged
    assert "After divergences" in cured.notes[0]


@pytest.mark.parametrize("sampler", ["nuts", "independence"])
def test_ctrl_c_returns_the_draws_so_far(sampler, monkeypatch):
    ticks = iter(range(10**9))
    monkeypatch.setattr(
        progress.Reporter,
        "advance",
        lambda _, steps=1: 1500 in islice(ticks, int(steps)) and _thread.interrupt_main(),
    )
    with pytest.warns(bg.FitWarning, match="interrupted"):
        stopped = DEFAULT.sample(X, Y, sampler, draws=50_000, **QUIET)
    assert stopped.interrupted
    assert 200 < stopped.posterior["mean"].size < 50_000
    np.testing.assert_allclose(stopped.predict(X).f_mean, Y, atol=0.6)


def test_the_independence_sampler_agrees_with_nuts_or_hands_over(fit, monkeypatch):
    other = DEFAULT.sample(X, Y, "independence", **QUIET)
    assert other.method == "independence"
    assert_same_posterior(fit, other)
    monkeypatch.setattr(adaptation, "proposals_per_effective_draw", lambda _: 500.0)
    with pytest.warns(bg.FitWarning, match="handed over to NUTS"):
        assert DEFAULT.sample(X, Y, "independence", target_ess=200, **QUIET).method == "NUTS"


def test_new_data_compile_nothing_in_this_process_or_the_next(fit):
    fit.predict(X)
    script = (
        "import numpy as np, bayesgp as bg; from numba.core import event\n"
        "X = np.random.default_rng(0).random((33, 2))\n"
        "with event.install_recorder('numba:compile') as seen:\n"
        "    bg.GP(bg.Matern52()).find_MAP(X, np.sin(9 * X).sum(1)).predict(X)\n"
        "assert not seen.buffer, seen.buffer[0][1].data"
    )
    with event.install_recorder("numba:compile") as seen, pytest.MonkeyPatch.context() as patch:
        patch.setattr("pytensor.function", None)
        bg.GP(bg.Matern52()).sample(*simulate(37, seed=3), target_ess=200, **QUIET).predict(X[:7])
    assert not seen.buffer
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | {"PYTHONHASHSEED": "7"})


def test_a_changed_function_is_never_served_from_the_cache():
    level = 0.0
    gp = bg.GP(bg.ExpQuad(1.5, variance=1), mean=lambda x: level + 0 * x[:, 0])
    first = gp.find_MAP(B_X, B_Y, priors=False)
    level = 5.0
    second = gp.find_MAP(B_X, B_Y + 5, priors=False)
    np.testing.assert_allclose(
        second.posterior["noise_variance"], first.posterior["noise_variance"], atol=1e-4
    )


def test_update_agrees_with_a_fresh_fit(fit):
    more, values = simulate(60, seed=9)
    for count, how in [(1, "were reweighted"), (60, "sampled again")]:
        updated = fit.update(more[:count], values[:count], random_seed=0)
        assert how in updated.notes[0]
        together = np.vstack([X, more[:count]]), np.r_[Y, values[:count]]
        assert_same_posterior(updated, DEFAULT.sample(*together, "independence", **QUIET))
    assert fit.data.rows == 50
    point = DEFAULT.find_MAP(X, Y, priors=False).update(more[:2], values[:2])
    fresh = DEFAULT.find_MAP(np.vstack([X, more[:2]]), np.r_[Y, values[:2]], priors=False)
    assert point.log_marginal_likelihood == pytest.approx(fresh.log_marginal_likelihood, abs=1e-6)


def test_compare_ranks_by_loo_and_evidence_and_labels_point_fits(fit):
    rigid = bg.GP(bg.Matern52(50.0, variance=1), mean=0, noise_sd=1).condition(X, Y)
    table = bg.compare({"rigid": rigid, "bayes": fit, "ml": DEFAULT.find_MAP(X, Y, priors=False)})
    assert list(table.index) == ["ml", "bayes", "rigid"]
    assert list(table["kind"]) == ["point", "posterior", "point"]
    assert table.loc["ml", "log_evidence"] == pytest.approx(table.loc["bayes", "log_evidence"], abs=0.06)
    assert table.loc["rigid", "log_evidence"] == rigid.log_marginal_likelihood
    assert table.loc["rigid", "evidence_rank"] == 2


def test_the_evidence_of_case_b():
    gp = bg.GP(bg.ExpQuad(bg.Prior("LogNormal", mu=0, sigma=1), variance=1), mean=0, noise_sd=0.2)
    evidence = gp.sample(B_X, B_Y, **QUIET).evidence()
    assert evidence.error <= 0.01
    assert evidence.value == pytest.approx(-5.817925, abs=0.04)


@pytest.mark.parametrize("sampler", ["nuts", "independence"])
def test_two_separate_modes_get_their_masses(sampler):
    """A fast wiggle on a slow wave is either signal or noise."""
    rng = np.random.default_rng(4)
    x = np.sort(rng.uniform(0, 10, 60))
    y = np.sin(x / 2) + 0.3 * np.sin(7 * x) + 0.105 * rng.normal(size=60)
    lengths, noises = np.linspace(-2.5, 3, 140), np.linspace(-6, 0, 110)
    grid = np.empty((140, 110))
    for i, length in enumerate(lengths):
        values, vectors = np.linalg.eigh(reference.expquad(x, x, np.exp(length)))
        spectra = values + np.exp(noises)[:, None]
        grid[i] = -0.5 * ((y @ vectors) ** 2 / spectra + np.log(2 * np.pi * spectra)).sum(axis=1)
    grid += stats.norm.logpdf(lengths, 0, 1.5)[:, None] + stats.norm.logpdf(noises, -3, 1.5)
    marginal = softmax(grid).sum(axis=1)
    short = marginal[lengths < -0.4].sum()
    assert 0.2 < short < 0.8
    assert marginal[np.abs(lengths + 0.4).argmin()] < 1e-3 * marginal.max()

    kernel = bg.ExpQuad(bg.Prior("LogNormal", mu=0, sigma=1.5), variance=1)
    result = bg.GP(kernel, 0, bg.Prior("LogNormal", mu=-3, sigma=1.5)).sample(x, y, sampler, **QUIET)
    assert result.converged
    assert (np.log(result.posterior["lengthscale"]) < -0.4).mean() == pytest.approx(short, abs=0.05)
    np.testing.assert_allclose(result.modes.sort_values("lengthscale")["mass"], [short, 1 - short], atol=0.05)
    assert "Modes" in repr(result.summary())
    cell = np.diff(lengths)[0] * np.diff(noises)[0]
    assert result.evidence().value == pytest.approx(logsumexp(grid) + np.log(cell), abs=0.05)
    with pytest.warns(bg.FitWarning, match="rival optimum"):
        assert len(result.gp.find_MAP(x, y, priors=False).modes) >= 2


@pytest.mark.parametrize("period", [0.83, 3.7, 21.0])
def test_an_unknown_period_is_found(period):
    rng = np.random.default_rng(2)
    x = rng.uniform(0, 100, 200)
    y = np.sin(2 * np.pi * x / period) + 0.4 * rng.normal(size=200)
    result = bg.GP(bg.Periodic()).sample(x, y, "independence", **QUIET)
    assert result.posterior["period"].median() == pytest.approx(period, rel=0.02)


def test_a_posterior_with_a_flat_ridge_and_a_hard_edge():
    """The length scale is unidentified, and the curvature at the mode says little of the rest."""
    kernel = bg.ExpQuad(bg.Prior("Uniform", lower=0.001, upper=0.1), variance=1)
    result = bg.GP(kernel, mean=0, noise_sd=0.2).sample(B_X, B_Y, **QUIET)
    quartiles = result.posterior["lengthscale"].quantile([0.25, 0.5, 0.75])
    np.testing.assert_allclose(quartiles, stats.uniform(0.001, 0.099).ppf([0.25, 0.5, 0.75]), atol=0.005)


def test_a_users_own_variables_are_sampled_with_their_parents():
    with pm.Model():
        length = pm.LogNormal("length", pm.Normal("centre", 0, 0.6), 0.8)
        result = bg.GP(bg.ExpQuad(length, variance=1), mean=0, noise_sd=0.2).sample(B_X, B_Y, **QUIET)
    assert set(result.posterior) == {"centre", "length"}
    assert result.evidence().value == pytest.approx(-5.817925, abs=0.04)  # The two add up to LogNormal(0, 1).


@pytest.mark.parametrize("sampler", ["nuts", "independence"])
def test_a_funnel_is_sampled_exactly(sampler):
    x = np.linspace(0, 3, 8)
    y, gp = np.sin(x) + np.cos(37 * x) / 9, bg.GP(bg.ExpQuad(2.0), noise_sd=0.3)
    fit, prior = gp.sample(x, y, sampler, target_ess=4000, **QUIET), gp.priors(x, y)
    middle, spread = prior["median"], np.log(prior["97.5%"]["variance"] / prior["median"]["variance"]) / 1.96
    variances = middle["variance"] * np.exp(spread * (z := np.linspace(-5, 5, 401)))
    mean_variance = ((prior["97.5%"]["mean"] - middle["mean"]) / 1.96) ** 2
    shape, rest = np.exp(-(((x[:, None] - x) / 2) ** 2) / 2), mean_variance + 0.09 * np.eye(8)
    heights = [stats.multivariate_normal.logpdf(y - middle["mean"], cov=v * shape + rest) for v in variances]
    masses = softmax(heights - z**2 / 2)
    for level in (0.05, 0.5, 0.95):
        below = fit.posterior["variance"] < np.interp(level, masses.cumsum() - masses / 2, variances)
        assert below.mean() == pytest.approx(level, abs=4 * np.sqrt(level * (1 - level) / 4000))


def test_a_search_on_some_rows_finds_detail_on_a_short_scale(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 100, 1000)
    y, gp = np.sin(x / 10) + 0.3 * np.sin(2 * x) + 0.3 * rng.normal(size=1000), bg.GP(bg.ExpQuad())
    stages = []
    monkeypatch.setattr(progress.Reporter, "stage", lambda _, text, total=0: stages.append(text))
    subsampled = gp.find_MAP(x, y, priors=False)
    assert any("some of the rows" in stage for stage in stages)
    monkeypatch.setattr(multistart, "subsamples", lambda _: [])
    whole = gp.find_MAP(x, y, priors=False, starts=4)
    assert subsampled.log_marginal_likelihood == pytest.approx(whole.log_marginal_likelihood, abs=1e-3)
    assert subsampled.posterior["lengthscale"] < 2

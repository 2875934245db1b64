"""`fit.idata` in ArviZ's plots and statistics, and its densities against SciPy."""

import pickle

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import reference
import xarray as xr
from scipy import stats

import bayesgp as bg

# The draws are few, so the sampler and ArviZ's importance sampling both warn of poor precision.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning:arviz")

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.uniform(0, 3, (10, 2)), columns=["east", "north"])
Y = np.sin(X).sum(axis=1).to_numpy() + 0.2 * RNG.normal(size=10)
POINTS = X.to_numpy()


@pytest.fixture(scope="module")
def fit():
    gp = bg.GP(bg.Matern52(), mean=0, noise_sd=bg.Prior("Normal", mu=0.2, sigma=0.3))
    return gp.sample(X, Y, "nuts", draws=60, chains=2, cores=1, random_seed=0, progressbar=False)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def given(gp, X, y, **shapes):
    """A fit to arbitrary positive draws of these shapes."""
    rng = np.random.default_rng(1)
    draws = {name: rng.uniform(0.5, 1.5, (2, 30, *shape)) for name, shape in shapes.items()}
    return gp.condition(X, y, az.from_dict({"posterior": draws}))


WITHOUT_ARGUMENTS = """
    bfmi diagnose ess eti hdi histogram iqr kde loo loo_expectations loo_influence loo_metrics loo_pit loo_score
    mad mcse mean median metrics mode psense psense_summary qds rhat std summary thin var
    plot_autocorr plot_convergence_dist plot_dgof plot_dgof_dist plot_dist plot_energy plot_ess
    plot_ess_evolution plot_forest plot_lm plot_loo_interval plot_loo_pit plot_mcse plot_pair plot_parallel
    plot_ppc_dist plot_ppc_dist_pit plot_ppc_interval plot_ppc_pit plot_ppc_tstat plot_prior_posterior
    plot_psense_dist plot_psense_quantities plot_rank plot_rank_dist plot_ridge plot_trace plot_trace_dist
"""
CALLS = {name: getattr(az, name) for name in WITHOUT_ARGUMENTS.split()} | {
    "bayes_factor": lambda tree: az.bayes_factor(tree, var_names="variance", ref_vals=1.0),
    "ci_in_rope": lambda tree: az.ci_in_rope(tree, (0, 1)),
    "ecdf": lambda tree: az.ecdf(tree.posterior.dataset),
    "kl_divergence": lambda tree: az.kl_divergence(tree, tree, num_samples=50),
    "loo_i": lambda tree: az.loo_i(0, tree),
    "loo_r2": lambda tree: az.loo_r2(tree, "y"),
    "loo_subsample": lambda tree: az.loo_subsample(tree, 5),
    "plot_bf": lambda tree: az.plot_bf(tree, var_names="variance", ref_val=1.0),
    "plot_compare": lambda tree: az.plot_compare(az.compare({"a": tree, "b": tree})),
    "plot_khat": lambda tree: az.plot_khat(az.loo(tree, pointwise=True)),
    "plot_pair_focus": lambda tree: az.plot_pair_focus(tree, "variance"),
    "wasserstein": lambda tree: az.wasserstein(tree, tree, num_samples=50),
    "weight_predictions": lambda tree: az.weight_predictions([tree, tree]),
}


@pytest.mark.parametrize("name", CALLS)
def test_arviz_takes_it(name, fit):
    assert CALLS[name](fit.idata) is not None


def test_plot_lm_has_a_panel_for_each_input(fit):
    panels = az.plot_lm(fit.idata).viz["observed_scatter"]["X"]
    for column in X:
        drawn = panels.sel(input=column).item().get_offsets()
        np.testing.assert_array_equal(drawn, np.column_stack([X[column], Y]))


def expected_densities(fit):
    """The log prior by variable, and the joint log likelihood. A default prior is a density of the logarithm."""
    draws, defaults = fit.posterior, fit._problem.anchors.defaults
    prior = {
        name: stats.norm(defaults[name].mu, defaults[name].sigma).logpdf(np.log(draws[name]))
        for name in ("lengthscale", "variance")
    }
    prior["noise_sd"] = stats.truncnorm(-0.2 / 0.3, np.inf, 0.2, 0.3).logpdf(draws["noise_sd"])
    joint = np.empty((2, 60))
    for at in np.ndindex(joint.shape):
        lengthscale, variance, noise_sd = (draws[name].values[at] for name in prior)
        S = reference.matern52(POINTS, POINTS, lengthscale, variance) + noise_sd**2 * np.eye(10)
        joint[at] = reference.log_likelihood(S, Y)
    return prior, joint


def total(group):
    """What `az.psense` takes as the log density."""
    return group.dataset.to_stacked_array("term", ["chain", "draw"]).sum("term")


def test_psense_scales_the_prior_and_the_joint_likelihood(fit):
    prior, joint = expected_densities(fit)
    for name, density in prior.items():
        np.testing.assert_allclose(fit.idata["log_prior"][name], density, rtol=1e-9)
    np.testing.assert_allclose(total(fit.idata["log_likelihood"]), joint, rtol=1e-9)
    plain = az.from_dict({"log_prior": prior, "log_likelihood": {"y": joint}})
    plain["posterior"] = fit.posterior
    for group in ("prior", "likelihood"):
        xr.testing.assert_allclose(az.psense(fit.idata, group=group), az.psense(plain, group=group))


def test_the_prior_group_follows_the_priors(fit):
    drawn, default = fit.idata["prior"], fit._problem.anchors.defaults["lengthscale"]
    scores = (np.log(drawn["lengthscale"].values[0]) - default.mu) / default.sigma
    assert stats.kstest(scores.ravel(), "norm").pvalue > 0.001
    truncated = stats.truncnorm(-0.2 / 0.3, np.inf, 0.2, 0.3)
    assert stats.kstest(drawn["noise_sd"].values[0], truncated.cdf).pvalue > 0.001


def test_loo_reads_each_row_given_the_others(fit, tmp_path):
    draw = fit.posterior.isel(chain=1, draw=7)
    S = reference.matern52(POINTS, POINTS, draw["lengthscale"].values, draw["variance"].item())
    expected = reference.brute_force_loo(S + draw["noise_sd"].item() ** 2 * np.eye(10), Y)
    np.testing.assert_allclose(fit.idata["log_likelihood"]["y"][1, 7], expected, rtol=1e-8)

    fit.save(tmp_path / "fit.nc")
    loaded = bg.load(tmp_path / "fit.nc").idata
    xr.testing.assert_equal(loaded, fit.idata)
    with az.from_netcdf(tmp_path / "fit.nc") as opened:
        for tree in (fit.idata, loaded, opened, fit.idata.copy(), pickle.loads(pickle.dumps(fit.idata))):
            np.testing.assert_allclose(az.loo(tree, pointwise=True).elpd_i, fit.loo().elpd_i, rtol=1e-9)


def test_a_file_that_xarray_wrote_keeps_the_joint_likelihood(fit, tmp_path):
    fit.idata.to_netcdf(tmp_path / "tree.nc")
    with az.from_netcdf(tmp_path / "tree.nc") as tree:
        assert az.loo(tree, var_name="y").elpd == pytest.approx(fit.loo().elpd)
        xr.testing.assert_allclose(total(tree["log_likelihood"]), total(fit.idata["log_likelihood"]))


def test_several_outputs():
    y = np.column_stack([Y, Y[::-1]])
    fit = given(bg.GP(bg.Matern52(1.0, variance=1), mean=0), X, y, noise_variance=())
    S = reference.matern52(POINTS, POINTS, 1.0) + fit.posterior["noise_variance"].values[1, 3] * np.eye(10)
    assert total(fit.idata["log_likelihood"])[1, 3] == pytest.approx(reference.log_likelihood(S, y.T).sum())
    assert az.loo(fit.idata).elpd == pytest.approx(fit.loo().elpd)
    # These take one value for each row, and so one output at a time.
    for name in (
        "plot_lm",
        "plot_loo_interval",
        "plot_ppc_interval",
        "plot_ppc_pit",
        "loo_metrics",
        "metrics",
    ):
        CALLS[name](fit.idata.isel(output=0))


def test_the_components_of_a_spectral_mixture():
    kernel = bg.SpectralMixture(2, period=[1.0, 3.0], weight=[0.5, 0.5], variance=1)
    fit = given(bg.GP(kernel, mean=0, noise_sd=0.3), X["east"], Y, lengthscale=(2,))
    assert list(az.psense_summary(fit.idata).index) == ["lengthscale[0]", "lengthscale[1]"]


def test_the_users_own_variables_and_their_parents():
    with pm.Model():
        ell = pm.Gamma("ell", 3, pm.Exponential("rate", pm.Data("hyper", 2.0)))
        gp = bg.GP(bg.Matern52(ell, variance=1), mean=0, noise_sd=0.3)
        fit = gp.sample(X, Y, "independence", draws=20, chains=2, cores=1, random_seed=0, progressbar=False)
        pm.set_data({"hyper": 50.0})  # The fit keeps the prior that it was made with.
    tree, rate = fit.idata, fit.posterior["rate"]
    np.testing.assert_allclose(tree["log_prior"]["rate"], stats.expon(scale=0.5).logpdf(rate))
    np.testing.assert_allclose(
        tree["log_prior"]["ell"], stats.gamma(3, scale=1 / rate).logpdf(fit.posterior["ell"])
    )
    assert stats.kstest(tree["prior"]["rate"].values[0], stats.expon(scale=0.5).cdf).pvalue > 0.001
    assert stats.kstest((tree["prior"]["ell"] * tree["prior"]["rate"])[0], stats.gamma(3).cdf).pvalue > 0.001


def test_a_flat_prior_has_a_density_and_no_draws():
    gp = bg.GP(bg.Matern52(1.0), mean=bg.Prior("Flat"), noise_sd=0.3)
    tree = given(gp, X, Y, variance=(), mean=()).idata
    assert set(tree["prior"]) == {"variance"}
    assert not tree["log_prior"]["mean"].any()

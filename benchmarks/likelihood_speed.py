"""Counts, classes and outliers: speed beside PyMC, Stan, GPy, scikit-learn and GPBoost, and on long series."""

import os
import tempfile
import warnings
from pathlib import Path

import numpy as np

from benchmarks import harness
from benchmarks.harness import isolated, timed, verdict

PARTS = ("samplers", "classes", "long", "spatial")
QUIET = {"random_seed": 1, "progressbar": False}
STAN_MODEL = """
functions {
  matrix kernel(array[] vector x, real variance, real length) {
    return add_diag(gp_matern52_cov(x, sqrt(variance), length), 1e-8);
  }
}
data {
  int n;
  array[n] vector[2] x;
  array[n] int y;
  vector[n] log_exposure;
  array[3] vector[2] priors;
}
transformed data { array[n] int index = linspaced_int_array(n, 1, n); }
parameters { real<lower=0> lengthscale; real<lower=0> variance; real level; }
model {
  lengthscale ~ lognormal(priors[1, 1], priors[1, 2]);
  variance ~ lognormal(priors[2, 1], priors[2, 2]);
  level ~ normal(priors[3, 1], priors[3, 2]);
  y ~ laplace_marginal_poisson_log(index, level + log_exposure, 1, kernel, (x, variance, lengthscale));
}
"""


# Effective draws a second, under the same priors, on two cores. Compilation is left out for all.


def pymc_latent(classes, X, y, rows, priors, draws):
    import pymc as pm

    with pm.Model():
        length, variance = (
            pm.LogNormal(k, priors[k].mu, priors[k].sigma) for k in ("lengthscale", "variance")
        )
        mean = pm.gp.mean.Constant(pm.Normal("mean", priors["mean"].mu, priors["mean"].sigma))
        kernel = variance * pm.gp.cov.Matern52(X.shape[1], length)
        f = pm.gp.Latent(mean_func=mean, cov_func=kernel).prior("f", X)
        if classes:
            pm.Bernoulli("y", logit_p=f, observed=y)
        else:
            pm.Poisson("y", rows.get("exposure", 1) * pm.math.exp(f), observed=y)
        posterior = pm.sample(draws, tune=draws, chains=2, cores=2, **QUIET)["posterior"]
    return {key: posterior[key] for key in priors}, posterior.attrs["sampling_time"]


def stan_laplace(X, y, rows, priors, draws):
    from cmdstanpy import CmdStanModel

    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model.stan")).write_text(STAN_MODEL)
        model = CmdStanModel(stan_file=path, stanc_options={"O1": True})
        numbers = [[float(priors[k].mu), float(priors[k].sigma)] for k in ("lengthscale", "variance", "mean")]
        data = {"n": len(y), "x": X, "y": y, "log_exposure": np.log(rows["exposure"]), "priors": numbers}
        options = {"iter_warmup": draws // 2, "iter_sampling": draws, "inits": 0.5, "show_progress": False}
        run, seconds = timed(lambda: model.sample(data, chains=2, parallel_chains=2, seed=1, **options))
        return dict(run.draws_xr()), seconds


def samplers(options):
    from benchmarks.likelihoods import load
    from benchmarks.sampling import smallest_ess

    for name in ("coal", "finland", "pima"):
        gp, X, y, rows, _ = load(name, options.data)
        gp.sample(X, y, **rows, **QUIET)
        fit, seconds = timed(lambda: gp.sample(X, y, **rows, **QUIET))  # noqa: B023
        ours, priors = smallest_ess(fit.posterior) / seconds, fit._problem.anchors.defaults
        peers = {
            "pm.gp.Latent": (pymc_latent(gp.likelihood.classes, X, y, rows, priors, options.peer_draws), 100)
        }
        if name == "finland" and "CMDSTAN" in os.environ:
            peers["Stan's embedded Laplace"] = stan_laplace(X, y, rows, priors, options.peer_draws), 5
        for peer, ((draws, seconds), target) in peers.items():
            theirs = smallest_ess(draws) / seconds
            print(
                f"{name}: {ours:.0f} ESS/s; {peer} {theirs:.2f}: {verdict(ours / theirs, target)}", flush=True
            )


# Type-II ML for classes, from one start


def classes_table(rows):
    """As many rows again to test on."""
    rng = np.random.default_rng(rows)
    X = rng.normal(size=(2 * rows, 4))
    f = 2 * np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + X[:, 3]
    y = (f + rng.logistic(size=len(f)) > 0).astype(float)
    return X[:rows], y[:rows], X[rows:], y[rows:]


def classify(side, rows):
    """The seconds to fit, and the mean held-out log density."""
    X, y, X_test, y_test = classes_table(rows)
    if side == "GPy":
        import GPy

        def run():
            model = GPy.models.GPClassification(X, y[:, None], kernel=GPy.kern.Matern52(4))
            for _ in range(3):  # Its sites are held fixed within each call, so its tutorial repeats it.
                model.optimize()
            return model

        model, seconds = timed(run)
        p = model.predict(X_test)[0][:, 0]
    elif side == "scikit-learn":
        from sklearn.gaussian_process import GaussianProcessClassifier, kernels

        model, seconds = timed(lambda: GaussianProcessClassifier(1.0 * kernels.Matern(nu=2.5)).fit(X, y))
        p = model.predict_proba(X_test)[:, 1]
    else:
        import bayesgp as bg

        gp = bg.GP(bg.Matern52(isotropic=True), likelihood="bernoulli")
        gp.find_MAP(X[:50], y[:50], priors=False, starts=1)  # Compiles.
        fit, seconds = timed(lambda: gp.find_MAP(X, y, priors=False, starts=1, cores=1, progressbar=False))
        p = fit.predict(X_test).f_mean.values
    return seconds, float(np.mean(np.log(np.where(y_test, p, 1 - p))))


def classes(options):
    pythons = harness.available(["bayesgp", "GPy", "scikit-learn"], options)
    for rows in options.rows:
        found = {
            s: isolated("benchmarks.likelihood_speed:classify", s, rows, python=p) for s, p in pythons.items()
        }
        line = "; ".join(
            f"{side} {seconds:.1f} s, {density:.4f}" for side, (seconds, density) in found.items()
        )
        ratio = verdict(found["GPy"][0] / found["bayesgp"][0], 3) if "GPy" in found else ""
        print(f"{rows:,} rows: {line}. {ratio}", flush=True)


# Posteriors for 100,000 rows in time


def long_posterior(likelihood):
    import bayesgp as bg
    from benchmarks.measure import describe

    rng = np.random.default_rng(0)
    t = np.sort(rng.uniform(0, 10_000, 100_000))
    f = np.sin(t[:, None] * rng.standard_t(3, 50) / 30 + rng.uniform(0, 7, 50)).sum(axis=1) / 5
    y = rng.poisson(np.exp(f)) if likelihood == "poisson" else f + 0.3 * rng.standard_t(3, len(f))
    gp = bg.GP(bg.Matern32(), likelihood=likelihood)
    return f"{likelihood}, compilation included (target 300 s): " + describe(
        *timed(lambda: gp.sample(t, y, **QUIET))
    )


def long(_):
    from benchmarks.measure import in_new_process

    for likelihood in ("poisson", "student_t"):
        in_new_process(long_posterior, likelihood)


# Scattered rows, by Vecchia's approximation with 20 neighbours


def spatial_table(name, folder):
    """The likelihood, X and y, of which the last 20% are held out."""
    rng = np.random.default_rng(0)
    if name == "bei":
        table = np.loadtxt(Path(folder, "bei_grid_10m.csv"), delimiter=",", skiprows=1)
        table = rng.permutation(table)
        return "poisson", table[:, :2].copy(), table[:, -1].copy()
    X = rng.uniform(size=(25_000, 2))
    frequencies = rng.normal(size=(2, 1000)) / np.sqrt(rng.chisquare(3, 1000) / 3) / 0.08  # Matern32's.
    f = np.cos(X @ frequencies + rng.uniform(0, 2 * np.pi, 1000)).sum(axis=1) / np.sqrt(500)
    if name == "counts":
        return "poisson", X, rng.poisson(np.exp(f))
    return "bernoulli", X, (f + rng.logistic(size=len(f)) > 0).astype(float)


def spatial_fit(side, name, folder):
    """The seconds to fit, and the mean held-out log density by quadrature over each side's latent normal."""
    from scipy import special, stats

    likelihood, X, y = spatial_table(name, folder)
    train, test = slice(0, len(y) * 4 // 5), slice(len(y) * 4 // 5, None)
    if side == "GPBoost":
        from gpboost import GPModel

        def run():
            kind = {"bernoulli": "bernoulli_logit"}.get(likelihood, likelihood)
            kernel = {
                "cov_function": "matern",
                "cov_fct_shape": 1.5,
                "gp_approx": "vecchia",
                "num_neighbors": 20,
            }
            model = GPModel(gp_coords=X[train], likelihood=kind, **kernel)
            return model.fit(y[train], np.ones((len(y[train]), 1)))

        model, seconds = timed(run)
        ones = np.ones((len(y[test]), 1))
        found = model.predict(gp_coords_pred=X[test], X_pred=ones, predict_var=True, predict_response=False)
        mean, sd = found["mu"], np.sqrt(found["var"])
    else:
        import bayesgp as bg

        gp = bg.GP(bg.Matern32(isotropic=True), likelihood=likelihood, solver=bg.Vecchia(neighbors=20))
        gp.find_MAP(X[:200], y[:200], priors=False, starts=1)  # Compiles.
        fit, seconds = timed(
            lambda: gp.find_MAP(X[train], y[train], priors=False, starts=1, progressbar=False)
        )
        found = fit.predict(X[test])
        mean, sd = found.latent_mean.values, found.latent_sd.values
    z, weights = special.roots_hermitenorm(100)
    f = mean + sd * z[:, None]
    given_f = stats.poisson(np.exp(f)) if likelihood == "poisson" else stats.bernoulli(special.expit(f))
    return seconds, float(np.mean(np.log(weights @ given_f.pmf(y[test]) / weights.sum())))


def spatial(options):
    for name in ("binary", "counts", "bei"):
        target = "benchmarks.likelihood_speed:spatial_fit"
        ours, theirs = (
            isolated(target, s, name, str(options.data), threads=None) for s in ("bayesgp", "GPBoost")
        )
        print(
            f"{name}: {ours[0]:.1f} s, held-out {ours[1]:.4f}; GPBoost {theirs[0]:.1f} s, {theirs[1]:.4f}: "
            + verdict(theirs[0] / ours[0], 2),
            flush=True,
        )


def main():
    parser = harness.parser(__doc__ + " Stan runs if the variable CMDSTAN names its folder.")
    parser.add_argument("--parts", nargs="+", default=PARTS, choices=PARTS)
    parser.add_argument("--peer-draws", type=int, default=500, help="the peers' draws for each chain")
    parser.add_argument("--rows", type=int, nargs="+", default=[500, 1000, 2000], help="for the classes")
    options = parser.parse_args()
    if options.data is None:
        print("Skipped: it needs --data.")
        return
    warnings.simplefilter("ignore")
    for part in options.parts:
        globals()[part](options)


if __name__ == "__main__":
    main()

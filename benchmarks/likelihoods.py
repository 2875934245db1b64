"""Counts, classes, outliers and censored values: published results and exact references."""

import warnings

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy import stats
from scipy.special import expit, logsumexp, softmax

import bayesgp as bg
from bayesgp._utils.parallel import one_blas_thread
from benchmarks import harness, sampling

QUIET = {"random_seed": 1, "progressbar": False}
PARTS = ("published", "importance", "nuts")
DRAWS, FUNCTIONS = 200, 3000  # For the exact reference: hyperparameter draws, and functions for each.


def standardized(X):
    return ((X - X.mean()) / X.std()).to_numpy()


def load(name, folder):
    """The likelihood, X, y, the row data, and log p(y | f, hyperparameters) in SciPy."""

    def bernoulli(y):
        return "bernoulli", lambda f, _: stats.bernoulli.logpmf(y, expit(f))

    files = {
        "coal": "coal_yearly",
        "neal": "neal_outliers",
        "missouri": "missouri_tcdd",
        "finland": "finland_deaths_100",
    }
    table = pd.read_csv(folder / f"{files.get(name, name)}.csv")
    table = table[table["split"] == "train"] if "split" in table else table
    rows = {}
    if name == "pima":
        X, y = table.iloc[:, :7], table["diabetes"].to_numpy()
        likelihood, density = bernoulli(y)
    elif name == "ripley":
        X, y = table[["x1", "x2"]], table["y"].to_numpy()
        likelihood, density = bernoulli(y)
    elif name == "coal":
        X, y = table[["year"]], table["count"].to_numpy()
        likelihood, density = "poisson", lambda f, _: stats.poisson.logpmf(y, np.exp(f))
    elif name == "finland":
        X, y, rows = table[["x", "y"]], table["deaths"].to_numpy(), {"exposure": table["expected"].to_numpy()}
        likelihood, density = "poisson", lambda f, _: stats.poisson.logpmf(y, rows["exposure"] * np.exp(f))
    elif name == "loaloa":
        X, y, rows = (
            table[["lon", "lat"]],
            table["infected"].to_numpy(),
            {"trials": table["examined"].to_numpy()},
        )
        likelihood, density = "binomial", lambda f, _: stats.binom.logpmf(y, rows["trials"], expit(f))
    elif name == "neal":
        X, y = table[["x"]], table["y"].to_numpy()
        likelihood, density = (
            "student_t",
            lambda f, p: stats.t.logpdf(y, p["nu"], f, p["noise_variance"] ** 0.5),
        )
    else:
        X, y, rows = (
            table[["x", "y"]],
            np.log(table["tcdd"].to_numpy()),
            {"censored": -table["below_limit"].to_numpy()},
        )
        likelihood = "gaussian"

        def density(f, p):
            noise = stats.norm(f, p["noise_variance"] ** 0.5)
            return np.where(rows["censored"], noise.logcdf(y), noise.logpdf(y))

    return bg.GP(bg.Matern52(isotropic=True), likelihood=likelihood), standardized(X), y, rows, density


def matern52(X, lengthscale, variance):
    s = np.sqrt(5 * np.sum((X[:, None] - X) ** 2, axis=2)) / lengthscale
    return variance * (1 + s + s**2 / 3) * np.exp(-s)


def exact_at(problem, X, point, density, rng):
    """By importance sampling: the true log marginal likelihood less ours, and the function's mean on the rows.

    Only the proposal comes from bayesgp. It is the prior given the pseudo-observations, with their noise widened.
    """
    conditional = problem.condition(point)
    pseudo, noise = conditional.sites[:, 0], 1.1 * conditional.sites[:, 1]
    K = matern52(X, point["lengthscale"], point["variance"])
    gain = np.linalg.solve(K + np.diag(noise), K).T
    variances, axes = np.linalg.eigh(K - gain @ K)
    f = point["mean"] + gain @ (pseudo - point["mean"])
    f = f + rng.standard_normal((FUNCTIONS, len(X))) @ (axes * np.sqrt(variances.clip(0))).T
    root = np.linalg.cholesky(K + np.diag(noise))
    gaussian = stats.multivariate_normal(cov=stats.Covariance.from_cholesky(root)).logpdf(
        pseudo - point["mean"]
    )
    log_weights = gaussian + np.sum(density(f, point) - stats.norm.logpdf(pseudo, f, np.sqrt(noise)), axis=1)
    error = logsumexp(log_weights) - np.log(FUNCTIONS) + sum(problem.likelihood.terms(conditional).values())
    return error, softmax(log_weights) @ problem.likelihood.link.inverse(f)


def against_exact(name, folder):
    gp, X, y, rows, density = load(name, folder)
    fit, rng = gp.sample(X, y, **rows, **QUIET), np.random.default_rng(0)
    chosen = fit._thinned(DRAWS)
    errors, means = zip(
        *(exact_at(fit._problem, X, point, density, rng) for point in chosen.points), strict=True
    )
    if fit._tree.attrs.get("corrected"):  # The draws have that much of the weights in them already.
        errors = errors - np.array(
            [fit._problem.likelihood.log_correction(fit._problem.condition(p)) for p in chosen.points]
        )
    exact = softmax(np.array(errors) + np.log(chosen.weights))
    table = np.array(
        [[v if key == "mean" else np.log(v) for key, v in point.items()] for point in chosen.points]
    )
    shift = np.abs((exact - chosen.weights) @ table / table.std(axis=0)).max()
    found = fit.predict(X, draws=DRAWS)
    gaps = np.abs(exact @ np.array(means) - found["f_mean"].values)
    print(
        f"{name}: hyperparameters within {shift:.3f} sd (target 0.1); the function within {gaps.max():.4f}, "
        f"or {np.max(gaps / found['f_sd'].values):.2f} sd. {fit.notes}",
        flush=True,
    )


def against_nuts(name, folder, draws):
    """NUTS on the function's values in plain PyMC, under the same priors.

    The values are a linear map of standard normals. The map only preconditions: it is the Gaussian posterior under the
    pseudo-observations of one typical draw, and a potential puts the true likelihood in their place.
    """
    gp, X, y, rows, _ = load(name, folder)
    fit = gp.sample(X, y, target_ess=4000, **rows, **QUIET)
    priors, sites = fit._problem.anchors.defaults, fit._problem.condition(fit._draws.middle).sites
    pseudo, noise, identity = sites[:, 0], 1.5 * sites[:, 1], np.eye(len(y))
    with pm.Model():
        z = {key: pm.Normal(key, prior.mu, prior.sigma) for key, prior in priors.items()}
        p = {
            key: prior.lower + pm.math.exp(z[key]) if prior.positive else z[key]
            for key, prior in priors.items()
        }
        s = np.sqrt(5 * np.sum((X[:, None] - X) ** 2, axis=2)) / p["lengthscale"]
        root = pt.linalg.cholesky(p["variance"] * ((1 + s + s**2 / 3) * pt.exp(-s) + 1e-8 * identity))
        scaled, target = root / np.sqrt(noise)[:, None], (pseudo - p["mean"]) / np.sqrt(noise)
        inner = pt.linalg.cholesky(identity + scaled.T @ scaled)
        centred = pt.linalg.solve_triangular(inner, scaled.T @ target, lower=True) + pm.Flat(
            "u", shape=len(y)
        )
        whitened = pt.linalg.solve_triangular(inner.T, centred, lower=False)
        pm.Potential("prior", -0.5 * whitened @ whitened - pt.log(pt.diag(inner)).sum())
        f = pm.Deterministic("f", p["mean"] + root @ whitened)
        if name == "coal":
            pm.Poisson("y", pt.exp(f), observed=y)
        elif name == "neal":
            pm.StudentT("y", p["nu"], mu=f, sigma=p["noise_variance"] ** 0.5, observed=y)
        elif name == "missouri":
            limits = np.where(rows["censored"], y, -np.inf)
            pm.Censored("y", pm.Normal.dist(f, p["noise_variance"] ** 0.5), lower=limits, observed=y)
        else:
            pm.Binomial("y", rows.get("trials", 1), logit_p=f, observed=y)
        exact = pm.sample(draws, tune=300, chains=2, cores=2, **QUIET)["posterior"]
    shifts = []
    for key, prior in priors.items():
        ours = fit.posterior[key].values
        ours = np.log(ours - prior.lower) if prior.positive else ours
        shifts.append(abs(ours.mean() - exact[key].mean().item()) / exact[key].std().item())
    means = fit._problem.likelihood.link.inverse(exact["f"].values).mean(axis=(0, 1))
    print(
        f"{name}: hyperparameters within {max(shifts):.3f} sd of NUTS (target 0.1), whose ESS is "
        f"{sampling.smallest_ess({key: exact[key] for key in priors}):.0f}; the function within "
        f"{np.abs(means - fit.predict(X, draws=1000)['f_mean'].values).max():.4f}",
        flush=True,
    )


def posteriordb(folder):
    table = pd.read_csv(folder / "posteriordb_gp_pois_regr.csv")
    reference = pd.read_csv(folder / "posteriordb_gp_pois_regr_reference.csv")
    kernel = bg.ExpQuad(bg.Prior("Gamma", alpha=25, beta=4), sd=bg.Prior("HalfNormal", sigma=2))
    fit = bg.GP(kernel, 0, likelihood="poisson").sample(table["x"], table["k"], target_ess=4000, **QUIET)
    found = np.hstack(
        [fit.posterior["lengthscale"].mean(), fit.posterior["sd"].mean(), fit.predict(table["x"]).latent_mean]
    )
    print(
        f"posteriordb: means within {np.max(np.abs(found - reference['mean']) / reference['sd']):.3f} sd (target 0.1)"
    )


def kuss_and_rasmussen(folder):
    """Probit link, one squared-exponential length scale, type-II ML and ten folds."""
    table = pd.read_csv(folder / "ionosphere.csv").drop(columns="V2")
    X, y = table.iloc[:, :-1].to_numpy(), pd.factorize(table.iloc[:, -1])[0]
    gp = bg.GP(bg.ExpQuad(isotropic=True), 0, likelihood=bg.likelihoods.Bernoulli("probit"))
    fold, logs = np.random.default_rng(0).permutation(len(y)) % 10, np.empty(len(y))
    for k in range(10):
        fit = gp.find_MAP(X[fold != k], y[fold != k], priors=False, starts=2, progressbar=False)
        logs[fold == k] = fit.log_density(X[fold == k], y[fold == k])
    bits = 1 + logs / np.log(2)
    print(
        f"ionosphere: {np.mean(bits < 0):.2%} errors (published 7.99%); {bits.mean():.3f} ± {stats.sem(bits):.3f} bits "
        "(published 0.661)"
    )


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--parts", nargs="+", default=PARTS, choices=PARTS)
    parser.add_argument("--peer-draws", type=int, default=1500, help="for each of two chains of exact NUTS")
    options = parser.parse_args()
    if options.data is None:
        print("Skipped: it needs --data.")
        return
    warnings.simplefilter("ignore")
    with one_blas_thread:
        if "published" in options.parts:
            posteriordb(options.data)
            kuss_and_rasmussen(options.data)
        for name in ("coal", "neal", "missouri", "pima", "loaloa", "ripley"):
            if "importance" in options.parts:
                against_exact(name, options.data)
            if "nuts" in options.parts:
                against_nuts(name, options.data, options.peer_draws)


if __name__ == "__main__":
    main()

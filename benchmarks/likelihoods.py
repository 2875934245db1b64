"""Counts, classes, outliers and censored values: published results and exact references."""

import warnings

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, logsumexp, softmax

import bayesgp as bg
from bayesgp._utils.parallel import one_blas_thread
from benchmarks import harness

QUIET = {"random_seed": 1, "progressbar": False}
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
    options = harness.parser(__doc__).parse_args()
    if options.data is None:
        print("Skipped: it needs --data.")
        return
    warnings.simplefilter("ignore")
    with one_blas_thread:
        posteriordb(options.data)
        kuss_and_rasmussen(options.data)
        for name in ("pima", "ripley", "coal", "loaloa", "neal", "missouri"):
            against_exact(name, options.data)


if __name__ == "__main__":
    main()

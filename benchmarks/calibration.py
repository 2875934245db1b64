"""Simulation-based calibration: the rank of the truth among posterior draws must be uniform.

The samplers run with their defaults, and so stop by their own rule. The data are simulated in plain NumPy. The log
likelihood is ranked too, as it reveals faults that single hyperparameters hide.
"""

import warnings
from collections import Counter

import numpy as np
from loky import get_reusable_executor
from scipy import stats

import bayesgp as bg
from benchmarks import harness

PRIORS = {"lengthscale": (0.0, 1.0), "variance": (0.0, 1.0), "noise_variance": (-2.5, 1.5)}  # Log-normal.
DESIGNS = {1: (25, 10.0), 3: (40, 3.0)}  # By the number of columns: the rows, and the width of each column.
KEPT, BINS = 39, 10
LIKELIHOODS = ("gaussian", "bernoulli", "poisson", "student_t")


def covariance(X, p):
    squares = np.sum(((X[:, None] - X) / p["lengthscale"]) ** 2, axis=2)
    return p["variance"] * np.exp(-squares / 2) + p["noise_variance"] * np.eye(len(X))


def ranks(job):
    """The truth's ranks, the sampler that ran, and whether there were several modes."""
    sampler, columns, seed = job
    rng, (rows, width) = np.random.default_rng([columns, seed]), DESIGNS[columns]
    truth = {name: rng.lognormal(*prior) for name, prior in PRIORS.items()} | {"mean": rng.normal()}
    truth["lengthscale"] = rng.lognormal(*PRIORS["lengthscale"], columns)
    X = rng.uniform(0, width, (rows, columns))
    y = rng.multivariate_normal(np.full(rows, truth["mean"]), covariance(X, truth))
    length, variance, noise = (bg.Prior("LogNormal", mu=mu, sigma=sigma) for mu, sigma in PRIORS.values())
    gp = bg.GP(bg.ExpQuad(length, variance=variance), bg.Prior("Normal", mu=0, sigma=1), noise)
    with warnings.catch_warnings(action="ignore", category=bg.FitWarning):
        fit = gp.sample(X, y, sampler, cores=1, random_seed=rng, progressbar=False)
    draws = {name: np.concatenate(fit.posterior[name].values) for name in truth}
    kept = np.linspace(0, len(draws["mean"]) - 1, KEPT).astype(int)
    points = [truth] + [{name: draws[name][k] for name in truth} for k in kept]
    likelihoods = [stats.multivariate_normal.logpdf(y - p["mean"], cov=covariance(X, p)) for p in points]
    table = np.column_stack([[np.hstack(list(p.values())) for p in points], likelihoods])
    return (table[1:] < table[0]).sum(axis=0), fit.method, len(fit.modes) > 1


def latent_ranks(job):
    """As `ranks`, under another likelihood. The function is ranked too, at a point between the rows."""
    name, seed = job
    rng, x = np.random.default_rng([len(name), seed]), np.linspace(0, 10, 41)
    priors = {"lengthscale": (0.5, 0.5), "variance": (0.0, 0.7)}
    if name == "student_t":
        priors |= {"noise_variance": (-2.5, 1.0), "nu": (1.5, 0.5)}
    truth = {key: rng.lognormal(*prior) for key, prior in priors.items()} | {"mean": rng.normal()}
    f = rng.multivariate_normal(
        np.full(41, truth["mean"]), covariance(x[:, None], truth | {"noise_variance": 0})
    )
    given = {key: bg.Prior("LogNormal", mu=mu, sigma=sigma) for key, (mu, sigma) in priors.items()}
    options = {"likelihood": name}
    if name == "student_t":
        y = f + np.sqrt(truth["noise_variance"]) * rng.standard_t(truth["nu"], 41)
        options = {
            "likelihood": bg.likelihoods.StudentT(given["nu"]),
            "noise_variance": given["noise_variance"],
        }
    else:
        y = rng.poisson(np.exp(f)) if name == "poisson" else 1.0 * (f + rng.logistic(size=41) > 0)
    kernel = bg.ExpQuad(given["lengthscale"], variance=given["variance"])
    gp = bg.GP(kernel, bg.Prior("Normal", mu=0, sigma=1), **options)
    with warnings.catch_warnings(action="ignore", category=bg.FitWarning):
        fit = gp.sample(
            np.delete(x, 20), np.delete(y, 20), target_ess=400, cores=1, random_seed=rng, progressbar=False
        )
    draws = {key: fit.posterior[key].values.ravel() for key in truth}
    kept = np.linspace(0, len(draws["mean"]) - 1, KEPT).astype(int)
    found = {key: np.sum(draws[key][kept] < truth[key]) for key in truth}
    functions = fit.draw([x[20]], KEPT, random_seed=rng)
    return found | {"function": np.sum(functions < fit._problem.likelihood.link.inverse(f[20]))}


def print_uniformity(names, table):
    """`table` has the ranks of each quantity in a column."""
    for name, column in zip(names, table.T, strict=True):
        counts = np.bincount(column * BINS // (KEPT + 1), minlength=BINS)
        print(f"    {name:15} {counts}  chi-square p = {stats.chisquare(counts).pvalue:.2f}", flush=True)


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--likelihoods", nargs="+", default=LIKELIHOODS, choices=LIKELIHOODS)
    options = parser.parse_args()
    runs = options.runs
    for name in (name for name in options.likelihoods if name != "gaussian"):
        found = list(get_reusable_executor().map(latent_ranks, [(name, seed) for seed in range(runs)]))
        print(name)
        print_uniformity(found[0], np.array([list(each.values()) for each in found]))
    for columns in DESIGNS if "gaussian" in options.likelihoods else ():
        names = [*["lengthscale"] * columns, "variance", "noise_variance", "mean", "log likelihood"]
        for sampler in ("auto", "independence"):
            jobs = [(sampler, columns, seed) for seed in range(runs)]
            table, methods, several = zip(*get_reusable_executor().map(ranks, jobs), strict=True)
            print(
                f"{columns} columns, {sampler}: ran {dict(Counter(methods))}; {sum(several)} with several modes"
            )
            print_uniformity(names, np.array(table))


if __name__ == "__main__":
    main()

"""Simulation-based calibration: the rank of the truth among posterior draws must be uniform.

The data are simulated in plain NumPy. The log likelihood is ranked too, as it reveals faults that
single hyperparameters hide.
"""

import warnings

import numpy as np
from scipy import stats

import bayesgp as bg
from benchmarks import harness

PRIORS = {"lengthscale": (0.0, 1.0), "variance": (0.0, 1.0), "noise_variance": (-2.5, 1.5)}  # Log-normal.
ROWS, KEPT, BINS = 25, 39, 10


def covariance(x, p):
    return p["variance"] * np.exp(-(((x[:, None] - x) / p["lengthscale"]) ** 2) / 2) + p[
        "noise_variance"
    ] * np.eye(len(x))


def ranks(sampler, seed):
    rng = np.random.default_rng(seed)
    truth = {name: rng.lognormal(*prior) for name, prior in PRIORS.items()} | {"mean": rng.normal()}
    x = rng.uniform(0, 10, ROWS)
    y = rng.multivariate_normal(np.full(ROWS, truth["mean"]), covariance(x, truth))
    length, variance, noise = (bg.Prior("LogNormal", mu=mu, sigma=sigma) for mu, sigma in PRIORS.values())
    gp = bg.GP(bg.ExpQuad(length, variance=variance), bg.Prior("Normal", mu=0, sigma=1), noise)
    fit = gp.sample(x, y, sampler, draws=200, chains=2, cores=1, random_seed=rng, progressbar=False)
    kept = np.linspace(0, 399, KEPT).astype(int)
    points = [truth] + [{name: fit.posterior[name].values.ravel()[k] for name in truth} for k in kept]
    table = np.array(
        [[*p.values(), stats.multivariate_normal.logpdf(y - p["mean"], cov=covariance(x, p))] for p in points]
    )
    return (table[1:] < table[0]).sum(axis=0), fit.method != "NUTS", len(fit.modes) > 1


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--runs", type=int, default=300)
    runs = parser.parse_args().runs
    warnings.simplefilter("ignore", bg.FitWarning)
    for sampler in ("nuts", "independence"):
        table, stayed, several = map(
            np.array, zip(*(ranks(sampler, seed) for seed in range(runs)), strict=True)
        )
        handed = f", {np.sum(~stayed)} handed over to NUTS" * (sampler != "nuts")
        print(f"{sampler}: {runs} data sets, {several.sum()} with several modes{handed}")
        for name, column in zip([*PRIORS, "mean", "log likelihood"], table.T, strict=True):
            counts = np.bincount(column * BINS // (KEPT + 1), minlength=BINS)
            print(f"    {name:15} {counts}  chi-square p = {stats.chisquare(counts).pvalue:.2f}", flush=True)


if __name__ == "__main__":
    main()

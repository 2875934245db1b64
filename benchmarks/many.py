"""`bg.fit_many` beside a scikit-learn loop and a stock PyMC loop, on 200 series of 200 rows.

    python -m benchmarks.many [ml] [nuts]

Every loop keeps all cores busy. Times include the start of the worker processes, with a warm compile cache.
"""

import logging
import os
import time
import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from loky import get_reusable_executor

import bayesgp as bg
from benchmarks import harness

SERIES, ROWS, STARTS = 200, 200, 8
TARGETS = {"ml": 3, "nuts": 10}


def simulate():
    rng, parts = np.random.default_rng(0), []
    for k in range(SERIES):
        x = np.sort(rng.uniform(0, 10, ROWS))
        s = np.sqrt(5) * np.abs(x[:, None] - x) / rng.uniform(0.5, 2)
        covariance = (1 + s + s**2 / 3) * np.exp(-s) + rng.uniform(0.1, 0.4) ** 2 * np.eye(ROWS)
        y = np.linalg.cholesky(covariance) @ rng.normal(size=ROWS)
        parts.append(pd.DataFrame({"series": k, "x": x, "y": y}))
    return pd.concat(parts, ignore_index=True)


def timed(function, *arguments, **options):
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def ours(gp, table, **options):
    options |= {"x": "x", "y": "y", "by": "series", "progressbar": False}
    bg.fit_many(gp, table[table["series"] < 2], **options)  # Fills the disk cache.
    get_reusable_executor().shutdown()
    seconds, fits = timed(bg.fit_many, gp, table, **options)
    get_reusable_executor().shutdown()
    assert not fits.failures, fits.failures
    return seconds, fits


def scikit_learn_fit(rows):
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

    # Bounds scaled to the data, since the restarts are drawn between them.
    kernel = ConstantKernel(1, (1e-2, 1e2)) * Matern(1, (0.03, 30), nu=2.5) + WhiteKernel(0.1, (1e-4, 10))
    model = GaussianProcessRegressor(kernel, n_restarts_optimizer=STARTS - 1, random_state=0)
    with warnings.catch_warnings(action="ignore"):
        return model.fit(rows[["x"]].to_numpy(), rows["y"]).log_marginal_likelihood_value_


def ml(table, _):
    gp = bg.GP(bg.Matern52(), mean=0)
    seconds, fits = ours(gp, table, method="ml", starts=STARTS)
    # joblib holds each worker's BLAS to one thread. Without these settings, glibc hands each temporary
    # matrix back to the system, and scikit-learn's workers lose much of their time to page faults.
    os.environ.update(MALLOC_MMAP_THRESHOLD_=str(2**25), MALLOC_TRIM_THRESHOLD_=str(2**30))
    peer, values = timed(
        Parallel(-1), (delayed(scikit_learn_fit)(rows) for _, rows in table.groupby("series"))
    )
    gain = np.array([fit.log_marginal_likelihood for fit in fits.values()]) - values
    print(f"Our log marginal likelihood less scikit-learn's: {gain.min():.2g} to {gain.max():.2g}")
    return seconds, peer


def pymc_fit(gp, rows):
    """The same priors, under `pm.sample`'s defaults. Returns the smallest ESS."""
    import arviz as az
    import pymc as pm
    from threadpoolctl import threadpool_limits

    logging.getLogger("pymc").setLevel(logging.ERROR)
    X, y, priors = rows[["x"]].to_numpy(), rows["y"].to_numpy(), gp.priors(rows["x"], rows["y"]).drop("mean")
    with pm.Model(), threadpool_limits(1):
        length, variance, noise = (
            pm.LogNormal(name, np.log(row["median"]), np.log(row["97.5%"] / row["median"]) / 1.96)
            for name, row in priors.iterrows()
        )
        marginal = pm.gp.Marginal(cov_func=variance * pm.gp.cov.Matern52(1, length))
        marginal.marginal_likelihood("y", X, y, sigma=pm.math.sqrt(noise))
        tree = pm.sample(random_seed=0, progressbar=False)
    return az.summary(tree)[["ess_bulk", "ess_tail"]].astype(float).min(axis=None)


def nuts(table, arguments):
    gp = bg.GP(bg.Matern52(), mean=0)
    count, table = arguments.pymc_series, table[table["series"] < arguments.nuts_series]
    seconds, fits = ours(gp, table, method="nuts")
    groups = [rows for _, rows in table.groupby("series")]
    pymc_fit(gp, groups[0][:20])  # Fills the disk cache.
    times, sizes = zip(*(timed(pymc_fit, gp, rows) for rows in groups[:count]), strict=True)
    own = [fits[k].summary()[["ess_bulk", "ess_tail"]].min(axis=None) for k in range(count)]
    converged = sum(fit.converged for fit in fits.values())
    print(f"bayesgp ran on {len(fits)} series in {seconds:.1f} s, and {converged} converged")
    print(f"PyMC ran on {count} series, in {np.round(times, 1)} s. Both times are scaled to {SERIES} series")
    print(f"Smallest ESS on those: ours {np.round(own)}, PyMC's {np.round(sizes)}")
    return seconds * SERIES / len(fits), np.mean(times) * SERIES


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("parts", nargs="*", choices=list(TARGETS))
    parser.add_argument("--nuts-series", type=int, default=40, help="how many series our NUTS is timed on")
    parser.add_argument("--pymc-series", type=int, default=2, help="how many series stock PyMC is timed on")
    arguments, table = parser.parse_args(), simulate()
    warnings.simplefilter("ignore", bg.FitWarning)
    for part in arguments.parts or TARGETS:
        seconds, peer = {"ml": ml, "nuts": nuts}[part](table, arguments)
        print(
            f"{part}: bayesgp {seconds:.1f} s, peer {peer:.1f} s: {peer / seconds:.1f}× (target {TARGETS[part]}×)"
        )


if __name__ == "__main__":
    main()

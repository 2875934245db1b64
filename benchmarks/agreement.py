"""Posterior means and tail quantiles beside a long, plain `pm.sample` run on the built model.

Differences are in Monte Carlo standard errors, on the log of each positive hyperparameter. The plain
chains start at the best mode, since on their own they can stick in one without mass.
"""

import warnings

import numpy as np
import pymc as pm
from arviz_stats.base import array_stats

from bayesgp._utils.parallel import one_blas_thread
from bayesgp.results.summary import columns
from benchmarks import harness, problems

SAMPLERS = ("auto", "nuts", "independence")


def statistics(posterior):
    """The mean and the 5% and 95% quantiles of each hyperparameter, and their standard errors."""
    result = {}
    for name, draws in columns(posterior, 2).items():
        draws = draws if name == "mean" else np.log(draws)
        result[f"mean of {name}"] = draws.mean(), array_stats.mcse(draws)
        for p in (0.05, 0.95):
            result[f"{p:.0%} of {name}"] = (
                np.quantile(draws, p),
                array_stats.mcse(draws, method="quantile", prob=p),
            )
    return result


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--cases", nargs="+", default=problems.NAMES[1:], choices=problems.NAMES)
    parser.add_argument(
        "--draws",
        type=int,
        default=2000,
        help="for each of the two plain chains; ten times as many on small data",
    )
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for case in filter(None, (problems.load(name, options.data) for name in options.cases)):
        fits = [case.gp.sample(case.X, case.y, s, random_seed=2, progressbar=False) for s in SAMPLERS]
        start = {name: fits[0]._tree["modes"][name].values[0] for name in fits[0].posterior}
        with one_blas_thread:
            plain = pm.sample(
                options.draws * (10 if len(case.y) < 200 else 1),
                chains=2,
                model=fits[0].model,
                initvals=start,
                random_seed=3,
                progressbar=False,
                nuts={"adaptation": "low_rank", "target_accept": 0.85},
            )
        reference = statistics(plain["posterior"])
        for sampler, fit in zip(SAMPLERS, fits, strict=True):
            z = {
                k: (v - reference[k][0]) / np.hypot(e, reference[k][1])
                for k, (v, e) in statistics(fit.posterior).items()
            }
            worst, spread = max(z, key=lambda k: abs(z[k])), np.sqrt(np.mean(np.square(list(z.values()))))
            print(
                f"{case.name}, {sampler} (ran {fit.method}): {len(z)} differences, root mean square {spread:.2f}, largest {abs(z[worst]):.1f} ({worst})",
                flush=True,
            )


if __name__ == "__main__":
    main()

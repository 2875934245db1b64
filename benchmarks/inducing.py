"""Inducing points on kin40k beside ptgp, PyMC and GPyTorch, and their growth with the rows.

Every peer gets our points and our optimum. An equal bound with no slope shows that it is theirs too.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import norm

import bayesgp as bg
from benchmarks.harness import available, isolated, parser, timed, verdict
from benchmarks.measure import growth, value_and_gradient

POINTS = 500


def kin40k(table: pd.DataFrame, options: argparse.Namespace) -> None:
    (X, y), (new, actual) = (
        (part.iloc[:, :8].to_numpy(), part["y"].to_numpy())
        for part in (table[table["test_fold"] != 0], table[table["test_fold"] == 0])
    )
    gp = bg.GP(bg.ExpQuad(), solver=bg.Inducing(POINTS))
    fit, seconds = timed(lambda: gp.find_MAP(X, y, priors=False, starts=1, progressbar=False))
    print(f"\n{fit}\nThe fit took {seconds:.0f} s.\n", flush=True)
    values, rows = {name: v.values[0, 0] for name, v in fit.posterior.items()}, {}
    logs = np.log([*values["lengthscale"], values["variance"], values["noise_variance"]])
    with tempfile.TemporaryDirectory() as folder:
        file = str(Path(folder, "given.npz"))
        np.savez(file, X=X, y=y, Z=fit._problem.plan.Z, new=new, theta=np.append(logs, values["mean"]))
        for name, python in available(["bayesgp", "ptgp", "PyMC", "GPyTorch"], options).items():
            one, every = (
                isolated(
                    "benchmarks.inducing_sides:run", name, file, not threads, python=python, threads=threads
                )
                for threads in (1, None)
            )
            mean, variance = np.array(every.pop("prediction"))
            rows[name] = {"one core, ms": one["ms"], "all cores, ms": every.pop("ms"), **every}
            rows[name]["RMSE"] = np.sqrt(np.mean((actual - mean) ** 2))
            rows[name]["NLPD"] = -norm.logpdf(actual, mean, np.sqrt(variance)).mean()
    result = pd.DataFrame(rows).T
    print(f"Value and gradient on {len(X):,} rows with {POINTS} points, and test scores")
    print(result.to_string(float_format="{:.4f}".format))
    for cores in ("one core", "all cores"):
        ours, *peers = result[f"{cores}, ms"]
        print(f"On {cores}, against the fastest peer: {verdict(min(peers) / ours, 2)}")


def evaluation(rows: int) -> Callable:
    X = np.random.default_rng(0).standard_normal((rows, 8))
    values = {"lengthscale": np.full(8, 2.0), "variance": 1.0, "noise_variance": 0.1, "mean": 0.0}
    return value_and_gradient(
        bg.GP(bg.ExpQuad(), solver=bg.Inducing(X[:POINTS])), X, np.sin(X).sum(1), values
    )


def main() -> None:
    options = parser(__doc__).parse_args()
    growth(evaluation, (10_000, 100_000), "value and gradient on all cores, linear in the rows")
    if options.data is None:
        print("Skipped the peers: they need --data DIR with kin40k.csv.")
    else:
        kin40k(pd.read_csv(options.data / "kin40k.csv"), options)


if __name__ == "__main__":
    main()

"""Are the defaults right on untidy data? They are set beside 64 starts, type-II ML and scikit-learn."""

import json
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from loky import get_reusable_executor

import bayesgp as bg
from benchmarks.harness import parser
from benchmarks.ordinary_problems import Problem, problem

RIVALS = ["map64", "ml", "sklearn"]
METHODS = ["map", *RIVALS, "sample"]
_MOST_DRAWS = 200  # To predict from.


def _r2(case: Problem, mean: np.ndarray) -> float:
    return 1 - float(np.mean((case.y_test - mean) ** 2) / case.y_test.var())


def _sklearn(case: Problem) -> dict:
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    shape = kernels.ExpSineSquared() if case.repeats else kernels.Matern(np.ones(case.X.shape[1]), nu=2.5)
    kernel = kernels.ConstantKernel() * shape + kernels.WhiteKernel(0.1)
    model = GaussianProcessRegressor(kernel, normalize_y=True, n_restarts_optimizer=2, random_state=0)
    return {"r2": _r2(case, make_pipeline(StandardScaler(), model).fit(case.X, case.y).predict(case.X_test))}


def _bayesgp(case: Problem, method: str) -> dict:
    gp, options = bg.GP(bg.Periodic() if case.repeats else bg.Matern52()), {"cores": 1, "progressbar": False}
    if method == "sample":
        fit = gp.sample(case.X, case.y, random_seed=1, **options)
    elif method == "map64":
        fit = gp.find_MAP(case.X, case.y, starts=64, random_seed=1, **options)
    else:
        fit = gp.find_MAP(case.X, case.y, priors=method == "map", **options)
    band = fit.predict(case.X_test, draws=_MOST_DRAWS)
    return {
        "r2": _r2(case, band["f_mean"].values),
        "coverage": float(np.mean((band["f_lower"] <= case.f_test) & (case.f_test <= band["f_upper"]))),
        "optimum": float(fit.modes["log_density"].max()),
        "converged": fit.converged,
    }


def score(job: tuple[int, str]) -> dict:
    seed, method = job
    case, start = problem(seed), time.process_time()
    with warnings.catch_warnings(action="ignore"):
        try:
            result = _sklearn(case) if method == "sklearn" else _bayesgp(case, method)
        except Exception as error:
            result = {"error": f"{type(error).__name__}: {error}"}
    return {
        "seed": seed,
        "method": method,
        "name": case.name,
        "seconds": time.process_time() - start,
    } | result


def _worst(title: str, values: pd.Series, bad: pd.Series, names: pd.Series, target: str) -> None:
    print(f"\n{title}: {bad.sum()} of {len(values)} ({bad.mean():.1%}); target {target}")
    for seed in values[bad].sort_values().index[:8]:
        print(f"  {values[seed]:8.2f}  seed {seed}: {names[seed]}")


def report(rows: pd.DataFrame) -> None:
    table, names = rows.pivot(index="seed", columns="method"), rows.groupby("seed")["name"].first()
    r2 = table["r2"].astype(float)
    print(pd.DataFrame({"median R²": r2.median(), "CPU seconds": table["seconds"].sum()}).round(3))
    for row in rows.dropna(subset="error").itertuples() if "error" in rows else ():
        print(f"{row.method} failed on seed {row.seed}: {row.error[:150]}")
    if {"map", "map64"} <= set(r2):
        optima = table["optimum"].astype(float)
        gap = (optima["map"] - optima["map64"]).fillna(-np.inf)
        _worst("find_MAP over 1 nat below the best of 64 starts", gap, gap < -1, names, "at most 2%")
    best = r2[r2.columns.intersection(RIVALS)].max(axis=1)
    for method in r2.columns.intersection(["map", "sample"]):
        gap = (r2[method] - best).fillna(-np.inf)
        _worst(f"{method}: held-out R² over 0.15 below the best rival's", gap, gap < -0.15, names, "none")
    if "sample" in r2:
        coverage = table["coverage"]["sample"].astype(float).fillna(0.0)
        _worst("The 95% band covers under 70% of the truth", coverage, coverage < 0.7, names, "at most 2%")
        print(f"Mean coverage {coverage.mean():.3f}; {table['converged']['sample'].mean():.1%} converged.")


def main() -> None:
    options = parser(__doc__)
    options.add_argument(
        "--first", type=int, default=10_000, help="the first seed; those below 2,000 were tuned to"
    )
    options.add_argument("--count", type=int, default=300)
    options.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    options.add_argument("--workers", type=int, default=2)
    options.add_argument("--log", type=Path, help="a file of results, from which a later run goes on")
    args = options.parse_args()

    logged = args.log.read_text().splitlines() if args.log and args.log.exists() else []
    results = {(row["seed"], row["method"]): row for row in map(json.loads, logged)}
    jobs = [(seed, method) for seed in range(args.first, args.first + args.count) for method in args.methods]
    pool = get_reusable_executor(args.workers, env={"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"})
    for row in pool.map(score, [job for job in jobs if job not in results]):
        results[row["seed"], row["method"]] = row
        if args.log:
            with args.log.open("a") as file:
                print(json.dumps(row), file=file)
    report(pd.DataFrame([results[job] for job in jobs]))


if __name__ == "__main__":
    main()

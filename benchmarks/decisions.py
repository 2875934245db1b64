"""The predictor's speed, the errors of fewer draws, of paths and of Sobol's indices, and optimisers side by side."""

import json
import time
import warnings
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import qmc
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import bayesgp as bg
from benchmarks import harness, problems
from benchmarks.decisions_functions import HELD_OUT, TUNING

ISHIGAMI = np.array([[0.3139, 0.4424, 0], [0.5576, 0.4424, 0.2437]])
QUIET = {"random_seed": 1, "progressbar": False}


def cpu(function, repeats=1):
    """The shortest of so many calls, in CPU seconds."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return min(times)


def prediction(_):
    case = problems.synthetic(700, 4)
    X, y, new = case.X[:400], case.y[:400], case.X[400:]
    gp, one = bg.GP(bg.Matern52()), new[:1]
    peer = GaussianProcessRegressor(1.0 * kernels.Matern(np.ones(4), nu=2.5), alpha=0.01, optimizer=None).fit(
        X, y
    )
    point, posterior = gp.find_MAP(X, y), gp.sample(X, y, **QUIET)
    point.predict(one)
    calls = {
        "scikit-learn, with the sd": partial(peer.predict, one, return_std=True),
        "predictor of a point fit": partial(point.predictor(), one),
        "its gradients": partial(point.predictor().gradient, one),
        "predictor of 100 draws": partial(posterior.predictor(), one),
    }
    for name, call in calls.items():
        print(f"{name}: {1e3 * cpu(call, 300):.3f} ms")
    call = partial(posterior.predict, one)
    print(f"predict from a posterior: {cpu(call):.2f} s at first, then {1e3 * cpu(call, 20):.0f} ms")
    fits = {"400 rows": posterior, "40 rows": gp.sample(X[:40], y[:40], **QUIET)}
    for name, fit in fits.items():
        default, everything = fit.predict(new), fit.predict(new, draws="all")
        for key in ("f_mean", "f_sd", "f_upper"):
            error = ((default[key] - everything[key]) / everything.f_sd).values
            print(
                f"256 draws, {name}, {key}: rms {np.sqrt(np.mean(error**2)):.3f} sd, most {np.abs(error).max():.3f}"
            )
    many = np.random.default_rng(0).uniform(X.min(axis=0), X.max(axis=0), (80_000, 4))
    for name, fit in {"a point fit": point, "a posterior": posterior}.items():
        print(f"100 paths of {name} at 80,000 points: {cpu(partial(fit.paths(100), many)):.1f} s")


def paths(_):
    rng = np.random.default_rng(0)
    X, new = rng.random((200, 2)), rng.uniform(-0.2, 1.2, (256, 2))
    y = np.sin(6 * X[:, 0]) * np.cos(4 * X[:, 1])
    models = {
        "Matern12": bg.GP(bg.Matern12(0.5, variance=1), mean=0, noise_sd=0.1),
        "Matern52": bg.GP(bg.Matern52(0.5, variance=1), mean=0, noise_sd=0.1),
        "Matern52 without noise": bg.GP(bg.Matern52(0.5, variance=1), mean=0, noise_sd=0),
        "ExpQuad without noise": bg.GP(bg.ExpQuad(0.3, variance=1), mean=0, noise_sd=0),
        "RatQuad x Periodic + Linear": bg.GP(
            bg.RatQuad(1, alpha=1, variance=1) * bg.Periodic(period=0.3, lengthscale=1, variance=1, columns=0)
            + bg.Linear(variance=1),
            mean=0,
            noise_sd=0.1,
        ),
    }
    for name, gp in models.items():
        print(f"{name}: the sd of 100 paths is off by {gp.condition(X, y).paths(100).error(new):.3f}")


def _covered(table, truth):
    lower, upper = (table[[f"first_{end}", f"total_{end}"]].to_numpy().T for end in ("lower", "upper"))
    return (lower <= truth) & (truth <= upper)


def sobol(_):
    for kernel in (bg.ExpQuad, bg.Matern52):
        errors, covered = [], []
        for seed in range(20):
            X = np.pi * (2 * qmc.LatinHypercube(3, rng=seed).random(300) - 1)
            y = np.sin(X[:, 0]) * (1 + 0.1 * X[:, 2] ** 4) + 7 * np.sin(X[:, 1]) ** 2
            fit = bg.GP(kernel()).find_MAP(X, y, starts=2)
            table = fit.sobol(dict.fromkeys(range(3), (-np.pi, np.pi)), random_seed=seed)
            errors.append(np.abs(table[["first", "total"]].to_numpy().T - ISHIGAMI).max())
            covered.append(_covered(table, ISHIGAMI))
        print(
            f"Ishigami, {kernel.__name__}: largest error {np.median(errors):.4f} in the median design and "
            f"{max(errors):.4f} in the worst (target 0.01); coverage {np.mean(covered):.2f}"
        )


def coverage(_):
    """Of functions from the model's own prior, on a grid, where the true indices are plain averages."""
    gp, values, covered = (
        bg.GP(bg.Matern52([0.3, 0.6], variance=1), mean=0, noise_sd=0.1),
        np.linspace(0, 1, 16),
        [],
    )
    grid, rng = np.array(list(product(values, values))), np.random.default_rng(0)
    for seed, f in enumerate(gp.draw_prior(grid, 60, random_seed=0)):
        rows, square = rng.choice(len(grid), 25, replace=False), f.reshape(16, 16)
        fit = gp.condition(grid[rows], f[rows] + 0.1 * rng.standard_normal(25))
        first = np.array([square.mean(axis=1).var(), square.mean(axis=0).var()]) / f.var()
        table = fit.sobol({0: list(values), 1: list(values)}, random_seed=seed)
        covered.append(_covered(table, np.array([first, 1 - first[::-1]])))
    print(f"Functions from the prior: coverage {np.mean(covered):.2f}")


def _runs(options):
    """A row for each run. Those in the file `--results` are not made again."""
    path, pythons = options.results, dict.fromkeys(("manual", "default_priors"))
    if options.old_python:
        pythons |= dict.fromkeys(("optuna", "botorch"), options.old_python)
    rows = [json.loads(line) for line in path.read_text().splitlines()] if path and path.exists() else []
    for contender, python in pythons.items():
        seeds = range(min(options.seeds, options.botorch_seeds) if contender == "botorch" else options.seeds)
        done = {tuple(row[1:4]) for row in rows if row[0] == contender}
        cases = [case for case in product(TUNING | HELD_OUT, (False, True), seeds) if case not in done]
        if cases:
            results = harness.isolated(
                "benchmarks.decisions_contenders:runs", contender, cases, python=python
            )
            rows += [[contender, *case, *result] for case, result in zip(cases, results, strict=True)]
        if path:
            path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return pd.DataFrame(rows, columns=["contender", "function", "noisy", "seed", "regret", "seconds"])


def optimization(options):
    runs = _runs(options)
    regrets = runs.pivot_table("regret", ["function", "noisy", "seed"], "contender")
    print(regrets.groupby(["function", "noisy"]).median().to_string(float_format="{:.3g}".format))
    peers = [name for name in ("optuna", "botorch") if name in regrets]
    for count, ours in product(range(1, len(peers) + 1), ("manual", "default_priors")):
        ranks = regrets[[ours, *peers[:count]]].dropna().round(9).rank(axis=1)
        for name, functions in {"tuning": TUNING, "held out": HELD_OUT}.items():
            part = ranks.loc[list(functions)]
            print(f"Mean rank in {len(part)} runs, {name}: {part.mean().round(2).to_dict()}")
    seconds = runs.groupby("contender")["seconds"].mean()
    print(f"CPU seconds a step: {seconds.round(3).to_dict()}")
    if peers:
        print(f"Beside the faster peer: {harness.verdict(seconds[peers].min() / seconds['manual'], 2)}")


def main():
    parts = {part.__name__: part for part in (prediction, paths, sobol, coverage, optimization)}
    parser = harness.parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--botorch-seeds", type=int, default=10, help="each takes about ten minutes")
    parser.add_argument("--results", type=Path, help="a file that keeps the optimisers' runs")
    options = parser.parse_args()
    warnings.simplefilter("ignore", bg.FitWarning)
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()

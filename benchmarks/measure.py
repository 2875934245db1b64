"""Timing and memory, for the benchmarks of the solvers for large data."""

import multiprocessing
import resource
import sys
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

import bayesgp as bg
from bayesgp.inference.mcmc.diagnostics import diagnose
from bayesgp.inference.objective.objective import Objective
from benchmarks.harness import timed


def milliseconds(function: Callable[[], Any], budget: float = 0.4) -> float:
    """The median over at least three calls, after one that may compile."""
    function()
    times: list[float] = []
    while len(times) < 3 or sum(times) < budget:
        times.append(timed(function)[1])
    return 1e3 * float(np.median(times))


def value_and_gradient(gp: bg.GP, X: Any, y: Any, values: dict) -> Callable[[], tuple[float, np.ndarray]]:
    """The log likelihood at these hyperparameters, by the function that the optimiser and the sampler call."""
    objective = Objective(gp._problem(X, y, None), "likelihood")
    point = objective.unconstrain({name: np.array([value]) for name, value in values.items()})[0]
    return lambda: objective.value_and_gradient(point)


def growth(build: Callable[[int], Callable[[], Any]], sizes: tuple[int, ...], promise: str) -> None:
    """Print the time of one value and gradient, and the peak memory of setting it up and running it."""
    print(f"\nGrowth ({promise})\n{'rows':>10} {'ms':>9} {'×':>6} {'MB':>8} {'×':>6}")
    before = np.full(2, np.nan)
    for rows in sizes:
        duration = milliseconds(build(rows))
        tracemalloc.start()
        build(rows)()
        now = np.array([duration, tracemalloc.get_traced_memory()[1] / 1e6])
        tracemalloc.stop()
        ratios, before = now / before, now
        print(
            f"{rows:>10,} {now[0]:9.2f} {ratios[0]:6.1f} {now[1]:8.1f} {ratios[1]:6.1f}".replace("nan", "   ")
        )


def _with_peak(function: Callable[..., str], *arguments: Any) -> str:
    line = function(*arguments)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return f"{line}; peak memory {peak / 1e9:.2f} GB (target: 2)"


def in_new_process(function: Callable[..., str], *arguments: Any) -> None:
    """Print what `function` reports, and its peak memory. That starts from this process's, so call it early."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        print(pool.submit(_with_peak, function, *arguments).result(), flush=True)


def describe(fit: bg.Fit, seconds: float) -> str:
    text = (
        f"{fit.method} on {fit.data.rows:,} rows by {fit.solver}: {seconds:.1f} s, converged {fit.converged}"
    )
    if fit.is_point:
        return text
    worst = diagnose({name: draws.values for name, draws in fit.posterior.items()})
    return f"{text}, smallest bulk ESS {worst.bulk:.0f}, largest R-hat {worst.rhat:.3f}"

"""Weighted sums of the function over new points, in memory that is linear in the points."""

from typing import Any

import numpy as np
import pandas as pd

from bayesgp._utils.progress import Reporter
from bayesgp.data.schema import read_table
from bayesgp.likelihoods.bound import Conditional, Predictive
from bayesgp.likelihoods.links import LINKS
from bayesgp.likelihoods.normal import Normal
from bayesgp.results.draws import Draws
from bayesgp.results.prediction import link_of
from bayesgp.solvers.base import Target

_SIMULATIONS, _SIMULATED_POINTS = 4000, 600


def read_weights(weights: Any, points: int) -> tuple[np.ndarray, list]:
    """Sums × points, and a name for each sum. Booleans select the points of a plain mean."""
    if weights is None:
        return np.full((1, points), 1 / points), [0]
    if isinstance(weights, dict | pd.DataFrame):
        names, parts = list(weights), [weights[name] for name in weights]
    else:
        parts = [weights] if np.ndim(weights) < 2 else list(np.asarray(weights))
        names = list(range(len(parts)))
    rows = []
    for name, part in zip(names, parts, strict=True):
        row = read_table(part, "weights")[0].ravel()
        if len(row) != points:
            raise ValueError(
                f"X_new has {points:,} points, and a sum has {len(row):,} weights. A matrix has a row for each sum, and "
                "a table a column."
            )
        if not row.any():
            raise ValueError(f"The weights of the sum {name!r} are all zero.")
        rows.append(row / row.sum() if np.asarray(part).dtype == bool else row)
    return np.array(rows), names


def _exact(
    draws: Draws, target: Target, X: np.ndarray, weights: np.ndarray, ends: list[float], reporter: Reporter
) -> list:
    def of(_: int, conditional: Conditional) -> list[Predictive]:
        mean, variance = conditional.sums(target, X, weights)
        return [Normal(mean + weights @ draws.problem.mean_at(target, conditional.values, X), variance)]

    (mixture,), shares = draws.stack(of, reporter), draws.weights[:, None, None]
    return [*mixture.moments(shares), *mixture.quantiles(shares, ends)]


def _representatives(weights: np.ndarray, sizes: np.ndarray, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Points and weights that stand for one sum: its own, or a systematic sample in proportion to each one's part."""
    used = np.flatnonzero(weights)
    if len(used) <= _SIMULATED_POINTS:
        return used, weights[used]
    used = used[np.lexsort([*X[used].T, weights[used] > 0])]
    totals = np.cumsum(np.abs(weights[used]) * sizes[used])
    # A random place within each stratum, since even steps could keep time with a grid.
    marks = (
        np.arange(_SIMULATED_POINTS) + np.random.default_rng(0).random(_SIMULATED_POINTS)
    ) / _SIMULATED_POINTS
    picked, counts = np.unique(used[totals.searchsorted(marks * totals[-1])], return_counts=True)
    return picked, np.sign(weights[picked]) * counts * totals[-1] / (_SIMULATED_POINTS * sizes[picked])


def _simulated(
    draws: Draws, target: Target, X: np.ndarray, weights: np.ndarray, ends: list[float], reporter: Reporter
) -> list:
    """After an inverse link a sum is not Gaussian. Its mean is exact, and its spread comes from joint draws."""
    problem, outputs = draws.problem, draws.problem.data.y.shape[1]
    counts = np.ceil(_SIMULATIONS * draws.weights).astype(int)
    means, simulations = np.empty((len(counts), len(weights), outputs)), [np.empty(0)] * len(counts)

    def work(k: int, conditional: Conditional) -> None:
        link, level = (
            link_of(problem, target, conditional.values),
            problem.mean_at(target, conditional.values, X),
        )
        mean, variance = conditional.moments(target, X)
        expected, spread = link.moments(level + mean, variance)
        means[k], rng, parts = weights @ expected, np.random.default_rng(k), []
        for row in weights:
            points, own = _representatives(row, np.sqrt(spread).mean(axis=1) + 1e-150, X)
            values = link.inverse(level[points] + conditional.sample(target, X[points], counts[k], rng))
            parts.append(own @ (values - expected[points]))
        simulations[k] = means[k] + np.stack(parts, axis=1)

    draws.each(work, reporter)
    values = np.concatenate(simulations)
    return [np.tensordot(draws.weights, means, 1), values.std(axis=0), *np.quantile(values, ends, axis=0)]


def average(
    draws: Draws,
    target: Target,
    X: np.ndarray,
    weights: np.ndarray,
    prob: float,
    latent: bool,
    reporter: Reporter,
) -> list[np.ndarray]:
    """The mean, the sd and the interval's ends, each sums × outputs. `latent` keeps to the GP's own scale."""
    used = weights.any(axis=0)
    gaussian = latent or link_of(draws.problem, target) is LINKS["identity"]
    reporter.stage(f"Averaging over {used.sum():,} points", len(draws.points))
    method = _exact if gaussian else _simulated
    return method(draws, target, X[used], weights[:, used], [(1 - prob) / 2, (1 + prob) / 2], reporter)

"""Predictions at new points: the mixture, over the draws, of each draw's Gaussian conditional."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import logsumexp, ndtr, ndtri

from bayesgp._utils.checks import check_prob
from bayesgp._utils.errors import require_memory
from bayesgp._utils.parallel import thread_map, usable_cores
from bayesgp._utils.progress import Reporter
from bayesgp.data import Schema
from bayesgp.likelihoods.quantiles import mixture_quantiles
from bayesgp.results.draws import Draws
from bayesgp.results.loo import log_densities_of
from bayesgp.results.outcome import per_output
from bayesgp.results.quantity import Quantity
from bayesgp.solvers.base import Factorization, require_joint_memory

_CHUNK_ENTRIES = 6_000_000  # Points × draws held at a time.


def _chunks(
    draws: Draws, quantity: Quantity, X: np.ndarray, noisy: bool, reporter: Reporter
) -> Iterator[tuple[slice, np.ndarray, np.ndarray, np.ndarray]]:
    """Rows of X, with each draw's means, variances and noise variances: draws × points × outputs."""
    count, outputs = len(draws.points), draws.problem.data.y.shape[1]
    size = max(1, _CHUNK_ENTRIES // (count * outputs))
    reporter.stage(f"Predicting at {len(X):,} points from {count:,} draws", count * -(-len(X) // size))
    for start in range(0, len(X), size):
        points = X[start : start + size]
        means, variances, noises = np.zeros((3, count, len(points), outputs))

        def work(k: int, factorization: Factorization, points=points, out=(means, variances, noises)) -> None:  # type: ignore[no-untyped-def]
            values, scale = factorization.draw.values, factorization.draw.scale
            out[0][k] = quantity.mean(values, points)
            if quantity.target is not None:
                mean, variance = factorization.conditional(quantity.target, points)
                out[0][k] += scale * mean
                out[1][k] = scale**2 * np.maximum(variance, 0.0)[:, None]
            if noisy:
                out[2][k] = scale**2 * quantity.noise(values, points)[..., None]

        draws.each(work, reporter)
        yield slice(start, start + size), means, variances, noises


def _summarize(weights: np.ndarray, means: np.ndarray, variances: np.ndarray, prob: float) -> np.ndarray:
    """The mean, sd, lower and upper quantile of the mixture: 4 × points × outputs."""
    z = ndtri((1 + prob) / 2)
    if len(weights) == 1:
        sd = np.sqrt(variances[0])
        return np.array([means[0], sd, means[0] - z * sd, means[0] + z * sd])

    def block(start: int) -> np.ndarray:
        part = means[:, start : start + 128]
        centres = np.ascontiguousarray(part.reshape(len(weights), -1).T)
        spreads = np.ascontiguousarray(variances[:, start : start + 128].reshape(len(weights), -1).T)
        mean = centres @ weights
        centres = centres - mean[:, None]
        sd, sds = np.sqrt((spreads + centres**2) @ weights), np.sqrt(spreads)
        ends = [
            mixture_quantiles(weights, centres, sds, (1 + s * prob) / 2, s * z, s * z * sd) for s in (-1, 1)
        ]
        return np.reshape([mean, sd, *(mean + end for end in ends)], (4, *part.shape[1:]))

    return np.concatenate(thread_map(block, range(0, means.shape[1], 128), usable_cores()), axis=1)


def _chance_above(weights: np.ndarray, means: np.ndarray, variances: np.ndarray, level: float) -> np.ndarray:
    return np.tensordot(weights, ndtr((means - level) / np.sqrt(variances + 1e-300)), 1)


def predict(
    draws: Draws,
    quantity: Quantity,
    X: np.ndarray,
    yerr: np.ndarray | None,
    prob: float,
    reporter: Reporter,
    threshold: float | None = None,
) -> xr.Dataset:
    check_prob(prob)
    data, noisy, weights = draws.problem.data, quantity.noise_known(yerr), draws.weights
    quantity.check_slope(draws.problem.values(draws.points[0]), X)
    results = np.empty((1 + noisy, 4 + (threshold is not None), len(X), data.y.shape[1]))
    for rows, means, variances, noises in _chunks(draws, quantity, X, noisy, reporter):
        noises += variances + (0.0 if yerr is None else yerr[rows, None] ** 2)
        for result, spread in zip(results, (variances, noises), strict=False):
            result[:4, rows] = _summarize(weights, means, spread, prob)
            if threshold is not None:
                result[4, rows] = _chance_above(weights, means, spread, threshold)
    return _dataset(results, data.inputs, data.outputs.names, X, prob)


def normal_prediction(
    inputs: Schema, X: np.ndarray, mean: np.ndarray, variance: np.ndarray, noise: float, prob: float
) -> xr.Dataset:
    """One Gaussian at each point, in the form of `predict`."""
    check_prob(prob)
    results = [
        _summarize(np.ones(1), mean[None, :, None], variance[None, :, None] + more, prob)
        for more in (0, noise)
    ]
    return _dataset(np.array(results), inputs, ["y"], X, prob)


def _dataset(
    results: np.ndarray, inputs: Schema, outputs: list[str], X: np.ndarray, prob: float
) -> xr.Dataset:
    """`results` has the summary of the function, and may have that of an observation."""
    named = {
        f"{letter}_{name}": values
        for letter, result in zip("fy", results, strict=False)
        for name, values in zip(("mean", "sd", "lower", "upper", "above"), result, strict=False)
    }
    named.pop("y_mean", None)  # It is the function's.
    dims = ("point", "output") if len(outputs) > 1 else ("point",)
    coords: dict = {"output": outputs} if len(dims) > 1 else {}
    for k, column in enumerate(inputs.columns):
        taken = column.name in (*named, *dims, "f_cov", "other_point")
        coords[f"{column.name}_input" if taken else column.name] = ("point", column.decode(X[:, k]))
    return xr.Dataset(
        {name: (dims, per_output(values)) for name, values in named.items()}, coords, {"prob": prob}
    )


def _average(draws: Draws, of: Callable[[Factorization], np.ndarray], size: int, reporter: Reporter) -> Any:
    """The weighted mean over the draws of arrays of this size. Summing in order keeps it reproducible."""
    total, weights, batch = 0.0, draws.weights, max(usable_cores(), _CHUNK_ENTRIES // size)
    parts: dict[int, np.ndarray] = {}

    def work(k: int, factorization: Factorization) -> None:
        parts[k] = weights[k] * of(factorization)

    for start in range(0, len(weights), batch):
        draws.each(work, reporter, only=range(start, min(start + batch, len(weights))))
        for k in sorted(parts):
            total += parts.pop(k)
    return total


def mean(draws: Draws, quantity: Quantity, X: np.ndarray, reporter: Reporter) -> np.ndarray:
    """The predictive mean alone: points × outputs."""

    def of(factorization: Factorization) -> np.ndarray:
        deviation = factorization.mean(quantity.target, X) if quantity.target else 0.0
        return quantity.mean(factorization.draw.values, X) + factorization.draw.scale * deviation

    return _average(draws, of, len(X) * draws.problem.data.y.shape[1], reporter)


def covariance(
    draws: Draws, quantity: Quantity, X: np.ndarray, centre: np.ndarray, reporter: Reporter
) -> np.ndarray:
    """The covariance of the mixture about its mean `centre`: outputs × points × points."""
    require_joint_memory(int(len(X) * np.sqrt(centre.shape[1] + usable_cores())))
    reporter.stage("Predicting the covariance", len(draws.points))

    def of(factorization: Factorization) -> np.ndarray:
        deviation, own = factorization.joint(quantity.target, X) if quantity.target else (0.0, 0.0)
        scale = factorization.draw.scale
        gap = (scale * deviation + quantity.mean(factorization.draw.values, X) - centre).T
        return scale[:, None, None] ** 2 * own + gap[:, :, None] * gap[:, None]

    return _average(draws, of, centre.size * len(X), reporter)


def log_density(
    draws: Draws,
    quantity: Quantity,
    X: np.ndarray,
    y: np.ndarray,
    yerr: np.ndarray | None,
    reporter: Reporter,
) -> np.ndarray:
    if not quantity.noise_known(yerr):
        fix = (
            "Pass `yerr` for them."
            if draws.problem.noise.extends
            else "Give the noise as a function of the inputs."
        )
        raise ValueError(
            f"The noise of the new rows is unknown, since that of the data was given row by row. {fix}"
        )
    result, log_weights = np.empty(y.shape), np.log(draws.weights)[:, None, None]
    floor = np.array([draws.problem.jitter(point) for point in draws.points])[:, None]
    for rows, means, variances, noises in _chunks(draws, quantity, X, True, reporter):
        total = variances + np.hypot(noises + (0.0 if yerr is None else yerr[rows, None] ** 2), floor)
        result[rows] = logsumexp(log_weights + log_densities_of(y[rows] - means, np.sqrt(total)), axis=0)
    return per_output(result)


def draw_functions(
    draws: Draws, quantity: Quantity, X: np.ndarray, count: int, rng: np.random.Generator, reporter: Reporter
) -> np.ndarray:
    """count × points (× outputs). Each function comes from a posterior draw picked at random."""
    outputs = draws.problem.data.y.shape[1]
    require_memory(16 * count * len(X) * outputs, f"{count:,} draws at {len(X):,} points")
    quantity.check_slope(draws.problem.values(draws.points[0]), X)
    picked = rng.choice(draws.index.ravel(), count)
    streams = dict(zip(needed := np.unique(picked), rng.spawn(len(needed)), strict=True))
    reporter.stage("Drawing functions", len(needed))
    result = np.empty((count, len(X), outputs))

    def work(k: int, factorization: Factorization) -> None:
        rows = np.flatnonzero(picked == k)
        result[rows] = quantity.mean(factorization.draw.values, X)
        if quantity.target is not None:
            deviations = factorization.sample(quantity.target, X, len(rows), streams[k])
            result[rows] += factorization.draw.scale * deviations

    draws.each(work, reporter, only=list(needed))
    return per_output(result)

"""Predictions at new points: the mixture, over the draws, of each draw's conditional."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from bayesgp._utils.checks import check_prob
from bayesgp._utils.errors import require_memory
from bayesgp._utils.parallel import usable_cores
from bayesgp._utils.progress import Reporter
from bayesgp.data import Schema
from bayesgp.likelihoods.base import Conditional, Predictive
from bayesgp.likelihoods.normal import Normal
from bayesgp.results.draws import Draws
from bayesgp.results.outcome import per_output
from bayesgp.results.slopes import check_slope
from bayesgp.solvers.base import Target, require_joint_memory

_CHUNK_ENTRIES = 5_000_000  # Points × draws held at a time.


def _chunks(
    draws: Draws,
    target: Target,
    X: np.ndarray,
    yerr: np.ndarray | None,
    reporter: Reporter,
    observed: bool,
    floored: bool = False,
) -> Iterator[tuple[slice, list[Predictive]]]:
    """Rows of X, with the distribution of the target and, if `observed`, of y: draws × points × outputs."""
    problem, count = draws.problem, len(draws.points)
    size = max(1, _CHUNK_ENTRIES // (count * problem.data.y.shape[1]))
    reporter.stage(f"Predicting at {len(X):,} points from {count:,} draws", count * -(-len(X) // size))

    def distributions(rows: slice, conditional: Conditional) -> list[Predictive]:
        mean, variance = conditional.moments(target, X[rows])
        function = Normal(mean + problem.mean_at(target, conditional.values, X[rows]), variance)
        if not observed:
            return [function]
        errors = None if yerr is None else yerr[rows]
        return [function, problem.likelihood.predictive(conditional, X[rows], errors, *function, floored)]

    for start in range(0, len(X), size):
        rows = slice(start, start + size)
        yield rows, draws.stack(partial(distributions, rows), reporter)


def predict(
    draws: Draws,
    target: Target,
    X: np.ndarray,
    yerr: np.ndarray | None,
    prob: float,
    reporter: Reporter,
    threshold: float | None = None,
) -> xr.Dataset:
    check_prob(prob)
    problem, weights = draws.problem, draws.weights
    check_slope(problem.data, target, problem.values(draws.points[0]), X)
    observed = target.is_whole and not problem.likelihood.unknown_at_new_rows(yerr)
    results = np.empty((2 if observed else 1, 4 if threshold is None else 5, len(X), problem.data.y.shape[1]))
    for rows, distributions in _chunks(draws, target, X, yerr, reporter, observed):
        for result, distribution in zip(results, distributions, strict=True):
            result[:4, rows] = distribution.mixture(weights, prob)
            if threshold is not None:
                result[4, rows] = np.tensordot(weights, distribution.survival(threshold), 1)
    return _dataset(results, problem.data.inputs, problem.data.outputs.names, X, prob)


def normal_prediction(
    inputs: Schema, X: np.ndarray, mean: np.ndarray, variance: np.ndarray, noise: float, prob: float
) -> xr.Dataset:
    """One Gaussian at each point, in the form of `predict`."""
    check_prob(prob)
    normals = [Normal(mean[None, :, None], variance[None, :, None] + more) for more in (0, noise)]
    return _dataset(
        np.array([normal.mixture(np.ones(1), prob) for normal in normals]), inputs, ["y"], X, prob
    )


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


def mean(draws: Draws, target: Target, X: np.ndarray, reporter: Reporter) -> np.ndarray:
    """The predictive mean alone: points × outputs."""

    def of(conditional: Conditional) -> np.ndarray:
        return conditional.mean(target, X) + draws.problem.mean_at(target, conditional.values, X)

    return draws.average(of, len(X) * draws.problem.data.y.shape[1], reporter)


def covariance(
    draws: Draws, target: Target, X: np.ndarray, centre: np.ndarray, reporter: Reporter
) -> np.ndarray:
    """The covariance of the mixture about its mean `centre`: outputs × points × points."""
    require_joint_memory(int(len(X) * np.sqrt(centre.shape[1] + usable_cores())))
    reporter.stage("Predicting the covariance", len(draws.points))

    def of(conditional: Conditional) -> np.ndarray:
        deviation, own = conditional.joint(target, X)
        gap = (deviation + draws.problem.mean_at(target, conditional.values, X) - centre).T
        return own + gap[:, :, None] * gap[:, None]

    return draws.average(of, centre.size * len(X), reporter)


def log_density(
    draws: Draws, X: np.ndarray, y: np.ndarray, yerr: np.ndarray | None, reporter: Reporter
) -> np.ndarray:
    problem = draws.problem
    if reason := problem.likelihood.unknown_at_new_rows(yerr):
        raise ValueError(reason)
    result, log_weights = np.empty(y.shape), np.log(draws.weights)[:, None, None]
    for rows, (_, observation) in _chunks(draws, problem.function, X, yerr, reporter, True, floored=True):
        result[rows] = logsumexp(log_weights + observation.log_density(y[rows]), axis=0)
    return per_output(result)


def draw_functions(
    draws: Draws, target: Target, X: np.ndarray, count: int, rng: np.random.Generator, reporter: Reporter
) -> np.ndarray:
    """count × points (× outputs). Each function comes from a posterior draw picked at random."""
    problem, outputs = draws.problem, draws.problem.data.y.shape[1]
    require_memory(16 * count * len(X) * outputs, f"{count:,} draws at {len(X):,} points")
    check_slope(problem.data, target, problem.values(draws.points[0]), X)
    picked = rng.choice(draws.index.ravel(), count)
    streams = dict(zip(needed := np.unique(picked), rng.spawn(len(needed)), strict=True))
    reporter.stage("Drawing functions", len(needed))
    result = np.empty((count, len(X), outputs))

    def work(k: int, conditional: Conditional) -> None:
        rows = np.flatnonzero(picked == k)
        deviations = conditional.sample(target, X, len(rows), streams[k])
        result[rows] = problem.mean_at(target, conditional.values, X) + deviations

    draws.each(work, reporter, only=list(needed))
    return per_output(result)

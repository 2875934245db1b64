"""Predictions at new points: the mixture, over the draws, of each draw's conditional."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from bayesgp._compiler.graph import Values
from bayesgp._utils.blocks import slices
from bayesgp._utils.checks import check_prob
from bayesgp._utils.errors import require_memory
from bayesgp._utils.parallel import usable_cores
from bayesgp._utils.progress import Reporter
from bayesgp.data import Data, RowData, Schema, some_rows
from bayesgp.likelihoods.bound import Conditional, Predictive
from bayesgp.likelihoods.linked import linked
from bayesgp.likelihoods.links import LINKS, Link
from bayesgp.likelihoods.normal import Normal
from bayesgp.model.problem import Problem
from bayesgp.results.draws import Draws
from bayesgp.results.ensemble import Ensemble
from bayesgp.results.outcome import per_output
from bayesgp.results.prediction_table import Prediction
from bayesgp.results.slopes import check_slope
from bayesgp.solvers.base import Target, require_joint_memory

_CHUNK_ENTRIES = 5_000_000  # Points × draws held at a time.


def link_of(problem: Problem, target: Target, values: Values | None = None) -> Link:
    """Components and slopes stay on the GP's own scale. Without a draw's `values`, it is a link of the same range."""
    if not target.is_whole:
        return LINKS["identity"]
    return problem.likelihood.link if values is None else problem.likelihood.link_at(values)


class _Mixtures(NamedTuple):
    """Distributions of draws × points × outputs. Without a link, `function` is `latent` itself."""

    latent: Predictive
    function: Predictive
    observation: Predictive | None


def _chunks(
    draws: Draws,
    target: Target,
    X: np.ndarray,
    reporter: Reporter,
    of: Callable[[slice, Conditional, Normal], list[Predictive]],
) -> Iterator[tuple[slice, list[Predictive]]]:
    """Some rows of X at a time, with distributions that `of` makes from the target's, stacked over the draws."""
    problem, count = draws.problem, len(draws.points)
    size = max(1, _CHUNK_ENTRIES // (count * problem.data.y.shape[1]))
    blocks = slices(len(X), size)
    reporter.stage(f"Predicting at {len(X):,} points from {count:,} draws", count * len(blocks))
    known = None
    if isinstance(draws, Ensemble) and target is problem.function and draws.stacks(len(X)):
        known = draws.function.moments(X)

    def distributions(rows: slice, k: int, conditional: Conditional) -> list[Predictive]:
        if known is None:
            mean, variance = conditional.moments(target, X[rows])
            mean = mean + problem.mean_at(target, conditional.values, X[rows])
        else:
            mean, variance = known[0][k, rows], conditional.scale**2 * known[1][k, rows, None]
        return of(rows, conditional, Normal(mean, variance))

    for rows in blocks:
        yield rows, draws.stack(partial(distributions, rows), reporter)


def _mixtures(
    draws: Draws, target: Target, X: np.ndarray, row_data: RowData, reporter: Reporter
) -> Iterator[_Mixtures]:
    """For some rows of X at a time."""
    problem, likelihood = draws.problem, draws.problem.likelihood
    has_link = link_of(problem, target) is not LINKS["identity"]
    observed = target.is_whole and not likelihood.unknown_at_new_rows(row_data)

    def of(rows: slice, conditional: Conditional, latent: Normal) -> list[Predictive]:
        found: list[Predictive] = [latent]
        if has_link:
            found.append(linked(latent, likelihood.link_at(conditional.values)))
        if observed:
            own = some_rows(row_data, rows)
            found.append(likelihood.predictive(conditional, X[rows], own, latent.mean, latent.variance))
        return found

    for _, stacked in _chunks(draws, target, X, reporter, of):
        latent = stacked[0]
        yield _Mixtures(latent, stacked[1] if has_link else latent, stacked[-1] if observed else None)


def _observations(draws: Draws, test: Data, reporter: Reporter) -> Iterator[tuple[slice, Predictive]]:
    """For some of these rows at a time, the distributions by which to score their y."""
    likelihood = draws.problem.likelihood
    if reason := likelihood.unknown_at_new_rows(test.row_data):
        raise ValueError(reason)

    def of(rows: slice, conditional: Conditional, latent: Normal) -> list[Predictive]:
        X, own = test.X[rows], some_rows(test.row_data, rows)
        return [likelihood.predictive(conditional, X, own, latent.mean, latent.variance, floored=True)]

    for rows, (observation,) in _chunks(draws, draws.problem.function, test.X, reporter, of):
        yield rows, observation


def _summarize(
    mixtures: _Mixtures, weights: np.ndarray, prob: float, threshold: float | None
) -> dict[str, np.ndarray]:
    """The variables of `predict`."""
    weights, ends, found = weights[:, None, None], [(1 - prob) / 2, (1 + prob) / 2], {}
    latent, function, observation = mixtures
    found["f_mean"], found["f_sd"] = moments = function.moments(weights)
    found["f_lower"], found["f_upper"] = function.quantiles(weights, ends)
    if threshold is not None:
        found["f_above"] = function.survival(weights, threshold)
    if observation is not None:
        mean, found["y_sd"] = observation.moments(weights)
        found["y_lower"], found["y_upper"], median = observation.quantiles(weights, [*ends, 0.5])
        if threshold is not None:
            found["y_above"] = observation.survival(weights, threshold)
        found["y_mean"], found["y_median"] = mean, median
    if latent is not function:
        moments = latent.moments(weights)
    found["latent_mean"], found["latent_sd"] = np.array(moments)  # A copy, as the user may write to either.
    return found


def predict(
    draws: Draws,
    target: Target,
    X: np.ndarray,
    row_data: RowData,
    prob: float,
    reporter: Reporter,
    threshold: float | None = None,
    inputs: Schema | None = None,
) -> xr.Dataset:
    """`inputs` names the points' columns, if they have new groups."""
    check_prob(prob)
    problem = draws.problem
    check_slope(problem.data, target, problem.values(draws.points[0]), X)
    chunks = _mixtures(draws, target, X, row_data, reporter)
    parts = [_summarize(mixtures, draws.weights, prob, threshold) for mixtures in chunks]
    named = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return _dataset(named, inputs or problem.data.inputs, problem.data.outputs.names, X, prob)


def normal_prediction(
    inputs: Schema, X: np.ndarray, mean: np.ndarray, variance: np.ndarray, noise: float, prob: float
) -> xr.Dataset:
    """One Gaussian at each point, in the form of `predict`."""
    check_prob(prob)
    function = Normal(mean[None, :, None], variance[None, :, None])
    observation = Normal(function.mean, function.variance + noise)
    named = _summarize(_Mixtures(function, function, observation), np.ones(1), prob, None)
    return _dataset(named, inputs, ["y"], X, prob)


def _dataset(
    named: dict[str, np.ndarray], inputs: Schema, outputs: list[str], X: np.ndarray, prob: float
) -> xr.Dataset:
    dims = ("point", "output") if len(outputs) > 1 else ("point",)
    coords: dict = {"output": outputs} if len(dims) > 1 else {}
    for k, column in enumerate(inputs.columns):
        taken = column.name in (*named, *dims, "f_cov", "latent_cov", "other_point")
        coords[f"{column.name}_input" if taken else column.name] = ("point", column.decode(X[:, k]))
    return Prediction(
        {name: (dims, per_output(values)) for name, values in named.items()}, coords, {"prob": prob}
    )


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


def log_density(draws: Draws, test: Data, reporter: Reporter) -> np.ndarray:
    result, log_weights = np.empty(test.y.shape), np.log(draws.weights)[:, None, None]
    for rows, observation in _observations(draws, test, reporter):
        result[rows] = logsumexp(log_weights + observation.log_density(test.y[rows]), axis=0)
    return per_output(result)


def held_out(draws: Draws, test: Data, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """The `mean`, `sd`, `log_density` and `pit` of other rows, each rows × outputs."""
    found = {name: np.empty(test.y.shape) for name in ("mean", "sd", "log_density", "pit")}
    weights = draws.weights[:, None, None]
    for rows, observation in _observations(draws, test, Reporter()):
        found["mean"][rows], found["sd"][rows] = observation.moments(weights)
        found["log_density"][rows] = logsumexp(observation.log_density(test.y[rows]), axis=0, b=weights)
        found["pit"][rows] = observation.pit(weights, test.y[rows], rng)
    return found


def draw_functions(
    draws: Draws,
    target: Target,
    X: np.ndarray,
    count: int,
    rng: np.random.Generator,
    reporter: Reporter,
    latent: bool = False,
) -> np.ndarray:
    """count × points (× outputs), after the inverse link unless `latent`. Each function has a random posterior draw."""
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
        if not latent:
            result[rows] = link_of(problem, target, conditional.values).inverse(result[rows])

    draws.each(work, reporter, only=list(needed))
    return per_output(result)

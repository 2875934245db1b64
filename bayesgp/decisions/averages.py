"""Weighted sums of the function over new points, in memory that is linear in the points."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from bayesgp._utils.blocks import slices
from bayesgp._utils.progress import Reporter
from bayesgp.data.schema import read_table
from bayesgp.likelihoods.bound import Conditional, Predictive
from bayesgp.likelihoods.links import LINKS
from bayesgp.likelihoods.normal import Normal
from bayesgp.results.draws import Draws
from bayesgp.results.prediction import draw_functions, link_of
from bayesgp.solvers.base import Target

_JOINT_POINTS = 2000  # Up to here the draws are exact. Beyond, they are paths.
_JOINT_DRAWS, _PATHS = 4000, 2000


def read_weights(weights: Any, points: int) -> tuple[np.ndarray, list]:
    """Sums × points, and a name for each sum. Booleans select the points of a plain mean."""
    if weights is None:
        return np.full((1, points), 1 / points), [0]
    if nw.dependencies.is_into_dataframe(weights) and not isinstance(weights, pd.DataFrame):
        weights = nw.from_native(weights, eager_only=True).to_dict(as_series=False)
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
        selects = pd.api.types.infer_dtype(np.ravel(part)) == "boolean"
        rows.append(row / row.sum() if selects else row)
    return np.array(rows), names


def _exact(
    draws: Draws, target: Target, X: np.ndarray, weights: np.ndarray, ends: list[float], reporter: Reporter
) -> list:
    def of(_: int, conditional: Conditional) -> list[Predictive]:
        mean, variance = conditional.sums(target, X, weights)
        return [Normal(mean + weights @ draws.problem.mean_at(target, conditional.values, X), variance)]

    (mixture,), shares = draws.stack(of, reporter), draws.weights[:, None, None]
    return [*mixture.moments(shares), *mixture.quantiles(shares, ends)]


def _simulated(
    draws: Draws, target: Target, X: np.ndarray, weights: np.ndarray, ends: list[float], reporter: Reporter
) -> list:
    """After an inverse link a sum is not Gaussian. Its mean is exact, and its spread comes from draws of the function."""
    problem, rng = draws.problem, np.random.default_rng(0)

    def mean_of(conditional: Conditional) -> np.ndarray:
        mean, variance = conditional.moments(target, X)
        mean = mean + problem.mean_at(target, conditional.values, X)
        return weights @ link_of(problem, target, conditional.values).moments(mean, variance)[0]

    mean = draws.average(mean_of, len(weights) * problem.data.y.shape[1], reporter)
    if len(X) <= _JOINT_POINTS:
        functions = draw_functions(draws, target, X, _JOINT_DRAWS, rng, reporter)
        values = weights @ functions.reshape(_JOINT_DRAWS, len(X), -1)
    else:
        from bayesgp.decisions.paths import Paths  # It imports scipy.stats, which is slow.

        paths, values = Paths(draws, _PATHS, rng, reporter), np.zeros((_PATHS, *mean.shape))
        paths.check(X)
        for block in slices(len(X), _JOINT_POINTS):
            values += weights[:, block] @ paths.at(X[block]).reshape(_PATHS, len(X[block]), -1)
    return [mean, values.std(axis=0), *np.quantile(values, ends, axis=0)]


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

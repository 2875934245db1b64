"""Sobol's total effects of the columns on the predictive mean."""

import numpy as np
import pandas as pd
from scipy.stats import ks_1samp, qmc, uniform

from bayesgp._utils.progress import Reporter
from bayesgp.data import Column, Data
from bayesgp.results import prediction
from bayesgp.results.draws import Draws

_REPLICATES, _FIRST_POINTS, _MOST_POINTS = 8, 64, 4096  # Points in each replicate.
_AIM = 0.003  # The standard error of the integration.
_FUNCTIONS, _FUNCTION_POINTS, _COLUMNS_AT_A_TIME = 24, 128, 4


def _quantiles(column: Column, values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Of the column's distribution. That of a design which fills its range evenly is taken to be uniform."""
    count = len(values)
    if column.kind != "category" and len(np.unique(values)) >= max(10, count / 2):
        margin = np.ptp(values) / (count - 1)
        even = uniform(values.min() - margin, np.ptp(values) + 2 * margin)
        if ks_1samp(values, even.cdf).pvalue > 1e-3:
            return even.ppf(levels)
    return np.sort(values)[(levels * count).astype(int)]


class Relevance(pd.Series):
    """A Series that prints each share with its standard error, which `attrs["standard_error"]` holds by column."""

    def __repr__(self) -> str:
        errors = pd.Series(self.attrs["standard_error"])[self.index]
        return pd.DataFrame({"relevance": self, "standard_error": errors}).to_string(
            float_format="{:.3f}".format
        )


def _design(data: Data, levels: np.ndarray, moved: np.ndarray) -> np.ndarray:
    """Points from the first half of `levels`, and copies in which one of the `moved` columns has the second."""
    columns = data.X.shape[1]
    points = np.empty((1 + len(moved), *levels.shape[:-1], columns))
    for k, (column, values) in enumerate(zip(data.inputs.columns, data.X.T, strict=True)):
        first, second = _quantiles(column, values, np.array([levels[..., k], levels[..., columns + k]]))
        points[..., k] = first
        points[1:][moved == k, ..., k] = second
    return points


def _jansen(plain: np.ndarray, moved: np.ndarray) -> np.ndarray:
    """Half the mean squared change when a column is drawn afresh, over the variance (Jansen 1999).

    The last two axes are the points and the outputs.
    """
    return np.mean(np.mean((moved - plain) ** 2, axis=-2) / (2 * plain.var(axis=-2) + 1e-300), axis=-1)


def _of_mean(draws: Draws, reporter: Reporter) -> tuple[np.ndarray, np.ndarray]:
    """The shares, and their errors from replicates of a scrambled Sobol sequence.

    The points are doubled for as long as a column needs it.
    """
    data, columns = draws.problem.data, draws.problem.data.X.shape[1]
    engines = [qmc.Sobol(2 * columns, rng=np.random.default_rng(k)) for k in range(_REPLICATES)]
    shares, errors, unsettled = np.zeros(columns), np.zeros(columns), np.arange(columns)
    means = np.empty((1 + columns, _REPLICATES, 0, data.y.shape[1]))
    while len(unsettled) and (count := means.shape[2]) < _MOST_POINTS:
        points = _design(
            data, np.array([engine.random(count or _FIRST_POINTS) for engine in engines]), unsettled
        )
        reporter.stage(f"Predicting at {points[..., 0].size:,} points", len(draws.points))
        more = prediction.mean(draws, draws.problem.function, points.reshape(-1, columns), reporter)
        means = np.concatenate([means, more.reshape(*points.shape[:3], -1)], axis=2)
        estimates = _jansen(means[0], means[1:])
        shares[unsettled] = estimates.mean(axis=1)
        errors[unsettled] = estimates.std(axis=1, ddof=1) / np.sqrt(_REPLICATES)
        again = errors[unsettled] > _AIM
        means, unsettled = means[np.append(True, again)], unsettled[again]
    return shares, errors


def _spread_of_functions(draws: Draws, moved: np.ndarray, reporter: Reporter) -> np.ndarray:
    """The sd of these columns' shares over functions that the posterior allows."""
    data, rng = draws.problem.data, np.random.default_rng(0)
    points = _design(data, qmc.Sobol(2 * data.X.shape[1], rng=rng).random(_FUNCTION_POINTS), moved)
    values = prediction.draw_functions(
        draws, draws.problem.function, np.concatenate(points), _FUNCTIONS, rng, reporter, latent=True
    )
    plain, *others = values.reshape(_FUNCTIONS, *points.shape[:2], -1).swapaxes(0, 1)
    return _jansen(plain, np.array(others)).std(axis=1, ddof=1)


def total_effects(draws: Draws, reporter: Reporter) -> Relevance:
    shares, errors = _of_mean(draws, reporter)
    order, names = np.argsort(-shares, kind="stable"), draws.problem.data.inputs.names
    for leading in np.array_split(order, -(-len(order) // _COLUMNS_AT_A_TIME)):
        errors[leading] = np.hypot(errors[leading], _spread_of_functions(draws, leading, reporter))
    result = Relevance(shares[order], [names[k] for k in order], name="relevance")
    result.attrs["standard_error"] = dict(zip(names, errors.tolist(), strict=True))
    return result

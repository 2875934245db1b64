"""Sobol's indices and main effects, of the predictive mean and of the functions that the posterior allows."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.stats import qmc

from bayesgp._utils.progress import Reporter
from bayesgp.decisions.paths import Paths
from bayesgp.decisions.space import Space
from bayesgp.likelihoods.bound import Conditional
from bayesgp.results.draws import Draws

_REPLICATES, _FIRST_POINTS, _MOST_POINTS = 8, 64, 4096  # Points in each replicate.
_FIRST, _TOTAL = 0, 1
_SOBOL_AIM, _RELEVANCE_AIM = 0.001, 0.003  # The standard errors of the integration.
_SOBOL_POINTS, _RELEVANCE_POINTS, _EFFECT_POINTS = 1024, 128, 128  # For each path.
_RELEVANCE_PATHS, _CURVE_POINTS = 24, 33

type Surface = Callable[[np.ndarray], np.ndarray]  # From points to (any axes ×) points × outputs.


def _levels(engine: qmc.Sobol, count: int) -> np.ndarray:
    """Never 0, where a quantile may be infinite."""
    return engine.random(count) + 2.0**-31


def _design(space: Space, levels: np.ndarray, moved: np.ndarray) -> np.ndarray:
    """Points A and B from the halves of `levels`, and copies of A in which one of the `moved` columns is B's."""
    A, B = (space.at(half) for half in np.split(levels, 2, axis=-1))
    points = np.array([A, B, *[A] * len(moved)])
    for copy, k in zip(points[2:], moved, strict=True):
        copy[..., k] = B[..., k]
    return points


def _indices(values: np.ndarray) -> np.ndarray:
    """First-order indices (Saltelli et al. 2010) and total ones (Jansen 1999), from values on a `_design`.

    The last two axes are the points and the outputs. The result has first the two kinds, and then the moved columns.
    """
    centred, changes = values[:2] - values[:2].mean(axis=(0, -2), keepdims=True), values[2:] - values[0]
    variance = np.mean(centred**2, axis=(0, -2)) + 1e-300
    parts = [np.mean(centred[1] * changes, axis=-2), np.mean(changes**2, axis=-2) / 2]
    return np.mean(parts / variance, axis=-1)


def _integrated(
    surface: Surface, space: Space, kinds: list[int], aim: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The indices of one function, and their errors from replicates of a scrambled Sobol sequence.

    The points are doubled for as long as a column needs it, for these `kinds` of index.
    """
    columns = len(space.margins)
    engines = [qmc.Sobol(2 * columns, rng=stream) for stream in rng.spawn(_REPLICATES)]
    indices, errors, unsettled = np.zeros((2, columns)), np.zeros((2, columns)), np.arange(columns)
    values, count = None, 0
    while len(unsettled) and count < _MOST_POINTS:
        points = _design(space, np.array([_levels(e, count or _FIRST_POINTS) for e in engines]), unsettled)
        more = surface(points.reshape(-1, columns)).reshape(*points.shape[:3], -1)
        values = more if values is None else np.concatenate([values, more], axis=2)
        estimates, count = _indices(values), values.shape[2]
        indices[:, unsettled] = estimates.mean(axis=-1)
        errors[:, unsettled] = estimates.std(axis=-1, ddof=1) / np.sqrt(_REPLICATES)
        again = errors[kinds][:, unsettled].max(axis=0) > aim
        values, unsettled = values[np.append([True, True], again)], unsettled[again]
    return indices, errors


def _on_design(surface: Surface, points: np.ndarray) -> np.ndarray:
    """The indices of each function of a surface, along a last axis."""
    values = surface(np.concatenate(points))
    return _indices(values.reshape(-1, *points.shape[:2], values.shape[-1]).swapaxes(0, 1))


def _mean_surface(draws: Draws, reporter: Reporter, latent: bool) -> Surface:
    """The average over the draws of their conditional means, each after its inverse link unless `latent`."""
    problem = draws.problem

    def surface(X: np.ndarray) -> np.ndarray:
        def of(conditional: Conditional) -> np.ndarray:
            values = conditional.values
            mean = conditional.mean(problem.function, X) + problem.mean_at(problem.function, values, X)
            return mean if latent else problem.likelihood.link_at(values).inverse(mean)

        reporter.stage(f"Predicting at {len(X):,} points", len(draws.points))
        return draws.average(of, len(X) * problem.data.y.shape[1], reporter)

    return surface


def sobol(
    paths: Paths,
    few: Draws,
    space: Space,
    output: int,
    prob: float,
    latent: bool,
    rng: np.random.Generator,
    reporter: Reporter,
) -> pd.DataFrame:
    """The mean of a `few` draws is a control variate: it gets many points, and each path's difference from it few."""
    columns, mean = len(space.margins), _mean_surface(few, reporter, latent)

    def control(X: np.ndarray) -> np.ndarray:
        return mean(X)[:, [output]]

    points = _design(space, _levels(qmc.Sobol(2 * columns, rng=rng), _SOBOL_POINTS), np.arange(columns))
    if not np.ptp(points[0], axis=0).any():
        raise ValueError("Every column of inputs is fixed, so there is no variance to share out.")
    paths.check(points[0])
    indices, errors = _integrated(control, space, [_FIRST, _TOTAL], _SOBOL_AIM, rng)
    reporter.stage(f"Evaluating {len(paths):,} functions")
    samples = _on_design(lambda X: paths.at(X)[..., [output]], points) - _on_design(control, points)
    samples += indices[..., None]
    centres = samples.mean(axis=-1)
    samples += errors[..., None] * rng.standard_t(_REPLICATES - 1, samples.shape)
    lower, upper = np.quantile(samples, [(1 - prob) / 2, (1 + prob) / 2], axis=-1)
    table: dict[str, np.ndarray] = {}
    for kind, name in ((_FIRST, "first"), (_TOTAL, "total")):
        table |= {name: centres[kind], f"{name}_lower": lower[kind], f"{name}_upper": upper[kind]}
    return pd.DataFrame(table, pd.Index(space.inputs.names, name="column")).clip(0.0, 1.0)


class Relevance(pd.Series):
    """A Series that prints each share with its standard error, which `attrs["standard_error"]` holds by column."""

    def __repr__(self) -> str:
        errors = pd.Series(self.attrs["standard_error"])[self.index]
        return pd.DataFrame({"relevance": self, "standard_error": errors}).to_string(
            float_format="{:.3f}".format
        )


def relevance(draws: Draws, reporter: Reporter) -> Relevance:
    """The total indices of the predictive mean. Their errors include their spread over paths."""
    space, rng = Space.read(None, draws.problem.data), np.random.default_rng(0)
    names, mean = space.inputs.names, _mean_surface(draws, reporter, latent=True)
    indices, errors = _integrated(mean, space, [_TOTAL], _RELEVANCE_AIM, rng)
    paths = Paths(draws, _RELEVANCE_PATHS, rng, reporter, latent=True, white=False)
    levels = _levels(qmc.Sobol(2 * len(names), rng=rng), _RELEVANCE_POINTS)
    spread = _on_design(paths.at, _design(space, levels, np.arange(len(names))))[_TOTAL].std(axis=-1, ddof=1)
    result = Relevance(indices[_TOTAL], names, name="relevance")
    result = Relevance(result.sort_values(ascending=False, kind="stable"))
    result.attrs["standard_error"] = dict(zip(names, np.hypot(errors[_TOTAL], spread).tolist(), strict=True))
    return result


def ranked(paths: Paths, space: Space, output: int, rng: np.random.Generator) -> list[int]:
    """The columns that vary, by rough total indices, largest first."""
    columns = len(space.margins)
    points = _design(space, _levels(qmc.Sobol(2 * columns, rng=rng), _RELEVANCE_POINTS), np.arange(columns))
    totals = _on_design(lambda X: paths.at(X)[..., [output]].mean(axis=0), points)[_TOTAL, :, 0]
    return [int(k) for k in np.argsort(-totals, kind="stable") if np.ptp(points[0, :, k])]


def main_effect(
    paths: Paths, space: Space, column: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Values of one column, and at each the function's average over the others: paths × values × outputs."""
    margin = space.margins[column]
    values = np.unique(margin.bounded().quantile(np.linspace(0, 1, _CURVE_POINTS)))
    if space.inputs.columns[column].kind == "category":
        values = np.unique(margin.values)  # type: ignore[arg-type]
    others = space.at(_levels(qmc.Sobol(len(space.margins), rng=rng), _EFFECT_POINTS))
    paths.check(others)
    points = np.tile(others, (len(values), 1, 1))
    points[..., column] = values[:, None]
    curves = paths.at(np.concatenate(points)).reshape(len(paths), *points.shape[:2], -1).mean(axis=2)
    return values, curves

"""The next runs, chosen one after another. Each counts as pending for those after it."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesgp._utils.errors import suggestion
from bayesgp._utils.progress import Reporter
from bayesgp.data import Data
from bayesgp.decisions.acquisition import Acquisition, Improvement, VarianceReduction
from bayesgp.decisions.search import Box, Candidates, Domain
from bayesgp.decisions.space import Space, warn_if_unexplored
from bayesgp.likelihoods.bound import mixed_moments
from bayesgp.results.ensemble import Ensemble

_SIGNS = {"minimize": 1.0, "maximize": -1.0, "learn": 0.0}
_REGION_POINTS = 256
_MOST_CONTENDERS, _PROMISING = 24, 4
_CONTENDING_SDS = 2.5


def check_goal(goal: Any) -> None:
    if not isinstance(goal, str) or goal not in _SIGNS:
        hint = suggestion(str(goal), _SIGNS)
        raise ValueError(f"goal must be 'minimize', 'maximize' or 'learn', not {goal!r}.{hint}")


def read_domain(inputs: Any, data: Data, feasible: Callable | None, rng: np.random.Generator) -> Domain:
    if feasible is not None and not callable(feasible):
        raise TypeError(f"feasible must be a function of a table of points, not {feasible!r}.")
    if isinstance(inputs, Mapping):
        space = Space.read(inputs, data)
        warn_if_unexplored(space, data, least=0.0)
        return Box(space, feasible, rng)
    if inputs is None or isinstance(inputs, str | list | tuple):
        raise TypeError(
            f"inputs must be a dictionary with bounds or values for each of {data.inputs.names}, or a table of candidates."
        )
    return Candidates(inputs, data.inputs, feasible, rng)


def _contenders(ensemble: Ensemble, domain: Domain, output: int, sign: float) -> np.ndarray:
    """The rows in the domain that may be the best, best first. If it has no rows, its best point stands in."""
    X = np.unique(ensemble.problem.data.X, axis=0)
    X = X[domain.contains(X)]
    has_rows = len(X) > 0
    if not has_rows:
        X = domain.spread
    mean, variance, _ = ensemble.function.moments(X)
    variance = variance * ensemble.function.scales[:, [output]] ** 2
    mean, sd = mixed_moments(ensemble.weights[:, None], sign * mean[..., output], variance)
    if not has_rows:
        return X[[mean.argmin()]]
    best = np.argmin(mean + _CONTENDING_SDS * sd)
    gaps = (mean - mean[best]) / (np.hypot(sd, sd[best]) + 1e-300)
    order = np.argsort(gaps, kind="stable")[:_MOST_CONTENDERS]
    order = order[gaps[order] < _CONTENDING_SDS]
    return X[order if len(order) else [best]]


def suggest(
    ensemble: Ensemble,
    domain: Domain,
    count: int,
    goal: str,
    pending: np.ndarray,
    output: int,
    rng: np.random.Generator,
    reporter: Reporter,
) -> pd.DataFrame:
    problem, sign = ensemble.problem, _SIGNS[goal]
    ensemble.fill(reporter)
    references = _contenders(ensemble, domain, output, sign) if sign else domain.spread[:_REGION_POINTS]
    # Without noise, a second run at one of the rows says nothing.
    spent = problem.data.X if problem.likelihood.noise_free else problem.data.X[:0]
    reporter.stage("Choosing runs", count)
    for _ in range(count):
        acquisition: Acquisition
        if sign:
            acquisition = Improvement(ensemble, np.vstack([references, pending]), output, sign, rng)
        else:
            acquisition = VarianceReduction(ensemble, pending, references, output)
        point = domain.best(acquisition, references[:_PROMISING], np.vstack([spent, pending]))
        pending = np.vstack([pending, point])
        reporter.advance()
    return domain.table(pending[-count:])

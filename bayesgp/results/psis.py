"""Leave-one-out results over the posterior: PSIS reweights the draws for each row that is left out."""

from collections.abc import Iterable

import numpy as np
import xarray as xr
from arviz_stats.base import array_stats
from arviz_stats.utils import ELPDDataLOO
from scipy.special import logsumexp

from bayesgp._utils.errors import warn
from bayesgp._utils.pareto import pareto_smoothed
from bayesgp.likelihoods.bound import Predictive
from bayesgp.results.draws import Draws
from bayesgp.results.outcome import per_output, row_dims


class ApproximateLOO(ELPDDataLOO):
    """A result from an approximation, which says so when printed."""

    def __str__(self) -> str:
        return (
            "Approximate: from an approximate solver or from expectation propagation.\n" + super().__str__()
        )


def _log_weights(log_densities: np.ndarray, relative_ess: float) -> tuple[np.ndarray, np.ndarray]:
    """Normalised weights over the draws (the last axis) with each row left out, and their Pareto k."""
    weights, k = np.ascontiguousarray(-log_densities), np.zeros(log_densities.shape[:-1])
    if log_densities.shape[-1] > 1:
        for row in np.ndindex(k.shape):
            weights[row], k[row] = pareto_smoothed(weights[row], relative_ess)
    return weights - logsumexp(weights, axis=-1, keepdims=True), k


def _relative_ess(draws: Draws) -> float:
    """As ArviZ takes it: the mean over the hyperparameters."""
    if len(draws.index) == 1 or draws.index.shape[1] < 8:
        return 1.0
    table = np.array([np.concatenate(list(point.values()), axis=None) for point in draws.points])
    return float(np.mean(array_stats.ess(table.T[:, draws.index], method="mean")) / draws.index.size)


def _summarize(
    distribution: Predictive, y: np.ndarray, relative_ess: float, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """`distribution` is draws × rows × outputs. Returns the variables of `predictive`."""
    log_densities = distribution.log_density(y)
    log_weights, k = _log_weights(np.moveaxis(log_densities, 0, -1), relative_ess)
    log_weights = np.moveaxis(log_weights, -1, 0)
    weights = np.exp(log_weights)
    mean, sd = distribution.moments(weights)
    return {
        "residual": y - mean,
        "sd": sd,
        "pit": distribution.pit(weights, y, rng),
        "log_density": logsumexp(log_weights + log_densities, axis=0),
        "fitted_log_density": logsumexp(log_densities, axis=0) - np.log(len(log_densities)),
        "pareto_k": k,
        "mean": mean,
    }


def predictive(draws: Draws, blocks: Iterable[Predictive]) -> xr.Dataset:
    """For each row given all others: mean, sd, PIT, log density, the fit's own log density, and Pareto k."""
    parts, relative_ess, y = [], _relative_ess(draws), draws.problem.observations.y
    step, done, rng = max(1, 1_000_000 // draws.index.size), 0, np.random.default_rng(0)
    for block in blocks:
        for start in range(0, block.points, step):
            distribution = block.of_points(slice(start, start + step)).of_draws(draws.index.ravel())
            parts.append(_summarize(distribution, y[done : done + distribution.points], relative_ess, rng))
            done += distribution.points
    arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    dims, coords = row_dims(draws.problem)
    return xr.Dataset({name: (dims, per_output(values)) for name, values in arrays.items()}, coords)


def score(draws: Draws, rows: xr.Dataset) -> ELPDDataLOO:
    """ArviZ's result type, also for a single draw, which `az.loo` refuses."""
    count, terms = draws.index.size, rows["log_density"]
    good_k = min(1 - 1 / np.log10(count), 0.7) if count > 10 else 0.7
    if bad := int((rows["pareto_k"] > good_k).sum()):
        warn(
            f"LOO is unreliable for {bad} row(s), whose Pareto k is above {good_k:.2f}: each sways the posterior."
        )
    return (ELPDDataLOO if draws.problem.exact else ApproximateLOO)(
        elpd=float(terms.sum()),
        se=float(np.sqrt(terms.size * terms.var(ddof=int(terms.size > 1)))),
        p=float((rows["fitted_log_density"] - terms).sum()),
        n_samples=count,
        n_data_points=terms.size,
        scale="log",
        warning=bool(bad),
        good_k=good_k,
        elpd_i=terms.rename("elpd_i"),
        pareto_k=rows["pareto_k"],
    )

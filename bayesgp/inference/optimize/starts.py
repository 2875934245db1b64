"""Where a search for optima begins."""

import numpy as np
from scipy.special import ndtr, ndtri

from bayesgp.inference.objective.objective import Objective
from bayesgp.inference.optimize.periods import Period
from bayesgp.priors.hyperparameters import Hyperparameter

_CANDIDATES = 6  # For each start.
_FEWEST_CANDIDATES = 32
_PERIODS_GUESSED = 6
# One candidate has both little noise and a short length scale: from any other, fine detail may pass for noise.
_DETAILED = 2


def _stratified(count: int, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Standard normal draws that cover each entry's range evenly. The first is all zeros."""
    ranks = rng.permuted(np.broadcast_to(np.arange(count), (*shape, count)), axis=-1)
    z = np.moveaxis(ndtri((ranks + 0.5) / count), -1, 0)
    z[0] = 0.0
    return z


def _use_guesses(values: np.ndarray, guesses: np.ndarray) -> None:
    """Overwrite three of every four `values` with guesses: the best one, and each of them in order, by turns."""
    guessed = np.flatnonzero(np.arange(len(values)) % 4 != 3)
    turns = np.arange(len(guessed))
    values[guessed] = guesses[np.where(turns % 2, turns // 2 % len(guesses), 0)]


def _default_candidates(h: Hyperparameter, count: int, rng: np.random.Generator) -> np.ndarray:
    """Values over the default prior. Every other length scale is log-uniform over the distances in the data."""
    z = _stratified(count, h.shape, rng)
    common = _stratified(count, (), rng).reshape(-1, *(1,) * len(h.shape))
    if h.shape:  # The columns of a length scale move partly together.
        z = 0.5 * z + 0.7 * common
    if h.role == "noise":
        z[_DETAILED] = -1.2
    values = h.default.at(z)
    if h.role == "lengthscale" and h.scales is not None:
        uniform = ndtr(common)
        uniform[_DETAILED] = 0.15
        near = np.squeeze(h.scales.neighbor_distance)
        far = 2 * np.squeeze(h.scales.whole_span)
        values[_DETAILED::2] = (near * (far / near) ** uniform)[_DETAILED::2]
    if h.guesses is not None and h.scales is not None:
        _use_guesses(values, h.guesses(h.scales).reshape(-1, *h.shape))
    return values


def candidates(
    objective: Objective, periods: list[Period], count: int, rng: np.random.Generator
) -> np.ndarray:
    """Points spread over the data's own scales and over the user's priors, and at a periodogram's peaks."""
    problem = objective.problem
    by_default = {problem.label(h.name): _default_candidates(h, count, rng) for h in problem.learned}
    by_user = objective.draw_own_priors(count, rng)
    for name in objective.names:
        if name not in by_default and name not in by_user:
            raise ValueError(f"{name} has a flat prior, so there is nowhere to start. Give it a proper one.")
    residual = problem.likelihood.rough_residual
    for period in periods:
        guesses = period.guesses(residual)[:_PERIODS_GUESSED]
        if len(guesses):
            for named in (by_default, by_user):
                if period.name in named:
                    _use_guesses(named[period.name][period.index], period.as_values(guesses))
    # Where the user gives a prior, the candidates take turns between it and the data's scales, if it allows those.
    from_data = objective.unconstrain(by_user | by_default)
    from_priors = objective.unconstrain(by_default | by_user)
    even = np.arange(count) % 2 == 0
    points = np.where(even[:, None] & np.isfinite(from_data), from_data, from_priors)
    return points[np.isfinite(points).all(axis=1)]


def spread_of(points: np.ndarray) -> np.ndarray:
    """A robust sd of each coordinate of the candidates. A normal's quartiles are 1.35 sds apart."""
    quartiles = np.percentile(points, [25, 75], axis=0)
    scale = np.maximum((quartiles[1] - quartiles[0]) / 1.35, 1e-3 * points.std(axis=0))
    return np.where(scale > 0, scale, 1.0)


def choose_starts(
    objective: Objective, periods: list[Period], count: int, rng: np.random.Generator
) -> np.ndarray:
    """Half are the best of several times as many candidates, and half are any, for variety."""
    points = candidates(objective, periods, max(_CANDIDATES * count, _FEWEST_CANDIDATES), rng)
    if count == 1 and np.isfinite(objective.value(points[0])):
        return points[:1]
    points = points[: _CANDIDATES * count]
    values = objective.values(points)
    if not np.isfinite(values).any():
        raise ValueError(
            "The likelihood is not finite at any starting point. Check that the kernel is a valid "
            "covariance, and that the priors suit the units of the data."
        )
    best = np.argsort(-values, kind="stable")[: (count + 1) // 2]
    order = dict.fromkeys([*best, *range(len(points))])
    return points[[k for k in order if np.isfinite(values[k])][:count]]

"""Where a search for optima begins."""

import numpy as np
from scipy.special import ndtri

from bayesgp.inference.objective import Objective

_CANDIDATES = 6  # For each start.


def _stratified(count: int, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Standard normal draws that cover each entry's range evenly. The first is all zeros."""
    ranks = rng.permuted(np.broadcast_to(np.arange(count), (*shape, count)), axis=-1)
    z = np.moveaxis(ndtri((ranks + 0.5) / count), -1, 0)
    z[0] = 0.0
    return z


def candidates(objective: Objective, count: int, rng: np.random.Generator) -> np.ndarray:
    """Points spread over the data's own scales and over the user's priors, and at a periodogram's peaks."""
    problem = objective.problem
    scaled = {}
    for h in problem.learned:
        z = _stratified(count, h.shape, rng)
        if h.shape:  # The columns of a length scale move partly together.
            z = 0.5 * z + 0.7 * _stratified(count, (), rng).reshape(-1, *(1,) * len(h.shape))
        if h.name.endswith(("lengthscale", "noise_variance", "noise_sd")):
            z[2] = -1.2  # From a smoother start, fine detail passes for noise.
        scaled[problem.label(h.name)] = values = h.default.at(z)
        if h.guesses is not None:
            guesses = h.guesses().reshape(-1, *h.shape)
            guessed = np.flatnonzero(np.arange(count) % 4 != 3)
            # The best guess gets every other turn.
            turns = np.arange(len(guessed))
            values[guessed] = guesses[np.where(turns % 2, turns // 2 % len(guesses), 0)]
    own = objective.draw_own_priors(count, rng)
    for name in objective.names:
        if name not in scaled and name not in own:
            raise ValueError(f"{name} has a flat prior, so there is nowhere to start. Give it a proper one.")
    from_data, from_priors = objective.unconstrain(own | scaled), objective.unconstrain(scaled | own)
    use_data = np.isfinite(from_data) & (np.arange(count) % 2 == 0)[:, None]
    points = np.where(use_data, from_data, from_priors)
    return points[np.isfinite(points).all(axis=1)]


def choose_starts(
    objective: Objective, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Starts, and the scale of each coordinate. Half are the best candidates, and half are any, for variety."""
    points = candidates(objective, max(_CANDIDATES * count, 32), rng)
    quartiles = np.percentile(points, [25, 75], axis=0)
    scale = np.maximum((quartiles[1] - quartiles[0]) / 1.35, 1e-3 * points.std(axis=0))
    scale = np.where(scale > 0, scale, 1.0)
    if count == 0 or (count == 1 and np.isfinite(objective.value(points[0]))):
        return points[:count], scale
    points = points[: _CANDIDATES * count]
    values = objective.values(points)
    if not np.isfinite(values).any():
        raise ValueError(
            "The likelihood is not finite at any starting point. Check that the kernel is a valid "
            "covariance, and that the priors suit the units of the data."
        )
    best = np.argsort(-values, kind="stable")[: (count + 1) // 2]
    order = dict.fromkeys([*best, *range(len(points))])
    return points[[k for k in order if np.isfinite(values[k])][:count]], scale

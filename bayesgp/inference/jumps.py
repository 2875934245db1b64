"""Metropolis jumps from each of NUTS's draws, to points that the fitted mixture proposes.

NUTS crosses a funnel or a long tail slowly, and a jump does it at once, for the price of one value. A draw from
the posterior is still one after it. Where the mixture is too thin, jumps are refused and NUTS's draws stand, so
the diagnostics see how well NUTS mixes there. NUTS itself goes on from where it was.
"""

import numpy as np

from bayesgp.inference.diagnostics import diagnose
from bayesgp.inference.importance import HOPELESS, Weighed, propose
from bayesgp.inference.landscape import Landscape
from bayesgp.results.outcome import Points

_ACCEPTED, _MOST = 2.0, 12  # Jumps that a typical draw should make, and the most that it may try.
_ENOUGH_TO_LEARN = 200  # Draws.


def _jumped(
    landscape: Landscape, points: np.ndarray, values: np.ndarray, rng: np.random.Generator
) -> Weighed:
    proposal = landscape.mixture.evened(0.1)
    state = Weighed(points.copy(), values.copy(), values - proposal.log_density(points))
    for _ in range(min(round(_ACCEPTED / max(landscape.pool.acceptance, HOPELESS)), _MOST)):
        offers = propose(landscape.objective, proposal, len(state.points), rng)
        taken = offers.log_weights - np.log(rng.random(len(state.points))) > state.log_weights
        for old, new in zip(state, offers, strict=True):
            old[taken] = new[taken]
    return state


def jump(landscape: Landscape, record: Points, rng: np.random.Generator) -> Points:
    """The record of NUTS's chains, with other points. If too many stick, the mixture learns of them first."""
    if landscape.pool.acceptance < HOPELESS:
        return record
    shape, values = record["point"].shape, record["lp"].ravel()
    draws = _jumped(landscape, record["point"].reshape(len(values), -1), values, rng)
    if len(values) >= _ENOUGH_TO_LEARN and diagnose({"": draws.points.reshape(shape)}).ess < len(values) / 2:
        landscape.cover(draws.points, draws.values)
        draws = _jumped(landscape, draws.points, draws.values, rng)
    diverged = record["diverging"]  # These stay, to show where the trouble is.
    return record | {
        "point": np.where(diverged[..., None], record["point"], draws.points.reshape(shape)),
        "lp": np.where(diverged, record["lp"], draws.values.reshape(shape[:2])),
    }

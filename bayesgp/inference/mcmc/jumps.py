"""Metropolis jumps from each of NUTS's draws, to points that the fitted mixture proposes.

NUTS crosses a funnel or a long tail slowly, and a jump does it at once, for the price of one value. A draw from
the posterior is still one after it. Where the mixture is too thin, jumps are refused and NUTS's draws stand, so
the diagnostics see how well NUTS mixes there. NUTS itself goes on from where it was.
"""

import numpy as np

from bayesgp.inference.mcmc.diagnostics import diagnose
from bayesgp.inference.proposal.adaptation import Landscape
from bayesgp.inference.proposal.importance import HOPELESS, Weighed, propose
from bayesgp.results.outcome import Points

_ACCEPTED, _MOST = 2.0, 12  # Jumps that a typical draw should make, and the most that it may try.
_ENOUGH_TO_LEARN = 200  # Draws.
_STUCK = 0.5  # ESS for each draw, below which the mixture must have a gap.
_FREE = 0.7  # Above this, NUTS on a nearly normal posterior needs no jumps.


def _ess_per_draw(record: Points) -> float:
    return diagnose({"point": record["point"]}).ess / record["lp"].size


class Jumps:
    """For one run of NUTS, whose record grows."""

    def __init__(self, landscape: Landscape, rng: np.random.Generator) -> None:
        self._landscape, self._rng = landscape, rng
        self._done: Points = {}

    def _jumped(self, record: Points, first: int) -> Points:
        """With jumps from this draw of each chain on."""
        landscape, result = self._landscape, {name: record[name].copy() for name in ("point", "lp")}
        # Divergent draws stay, to show where the trouble is.
        chosen = (np.arange(record["lp"].shape[1]) >= first) & ~record["diverging"]
        points, values = record["point"][chosen], record["lp"][chosen]
        proposal = landscape.mixture.evened(0.1)
        state = Weighed(points, values, values - proposal.log_density(points))
        for _ in range(min(round(_ACCEPTED / max(landscape.pool.acceptance, HOPELESS)), _MOST)):
            offers = propose(landscape.objective, proposal, len(points), self._rng)
            taken = offers.log_weights - np.log(self._rng.random(len(points))) > state.log_weights
            for old, new in zip(state, offers, strict=True):
                old[taken] = new[taken]
        result["point"][chosen], result["lp"][chosen] = state.points, state.values
        return record | result

    def __call__(self, record: Points) -> Points:
        """The record with other points. If too many stick, the mixture learns of them, and all jump again."""
        landscape, plain = self._landscape, len(self._landscape.mixture.weights) == 1
        if landscape.pool.acceptance < HOPELESS or (
            plain and not self._done and _ess_per_draw(record) > _FREE
        ):
            return record
        first = self._done["lp"].shape[1] if self._done else 0
        earlier = {name: np.hstack([done, record[name][:, first:]]) for name, done in self._done.items()}
        record = self._jumped(record | earlier, first)
        if record["lp"].size >= _ENOUGH_TO_LEARN and _ess_per_draw(record) < _STUCK:
            landscape.cover(np.concatenate(record["point"]), record["lp"].ravel())
            record = self._jumped(record, 0)
        self._done = {name: record[name] for name in ("point", "lp")}
        return record

"""An independence Metropolis sampler (Tierney 1994). Its proposals ignore the state, so all run in parallel."""

from collections.abc import Callable

import numpy as np

from bayesgp.inference.objective.objective import Objective
from bayesgp.inference.proposal.importance import Weighed
from bayesgp.inference.proposal.mixture import Mixture
from bayesgp.results.outcome import Points

_BATCH_SECONDS, _LARGEST_BATCH = 2.0, 100  # For each chain. A batch is all that Ctrl-C can lose.


class Independence:
    """The proposal is fixed before the first step, so these are true Markov chains.

    A draw is the state after each `stride` steps.
    """

    name = "independence"

    def __init__(
        self,
        objective: Objective,
        proposal: Mixture,
        rngs: list[np.random.Generator],
        tune: int,
        stride: int,
        tick: Callable[[float], None],
    ) -> None:
        self._objective, self.proposal, self._rngs, self._tick = objective, proposal, rngs, tick
        self.tune, self._stride = tune, stride
        self._batch = int(np.clip(_BATCH_SECONDS / objective.seconds, 4, _LARGEST_BATCH))
        self._batches: list[tuple[np.ndarray, ...]] = []

    def _all(self) -> list[np.ndarray]:
        """Points, log posteriors, log weights and log uniforms, each chains × steps."""
        return [np.concatenate(parts, axis=1) for parts in zip(*self._batches, strict=True)]

    def proposals(self) -> Weighed:
        """Every point that was proposed, taken or not."""
        return Weighed(*map(np.concatenate, self._all()[:3]))

    def advance(self, draws: int) -> None:
        chains, steps = len(self._rngs), self._stride * (self.tune + draws)
        made = sum(values.shape[1] for _, values, _, _ in self._batches)
        for first in range(made, steps, self._batch):
            count = min(self._batch, steps - first)
            points = np.concatenate([self.proposal.draw(count, rng) for rng in self._rngs])
            log_uniforms = np.log([rng.random(count) for rng in self._rngs])
            values = self._objective.values(points)
            log_weights = values - self.proposal.log_density(points)
            by_chain = points.reshape(chains, count, -1), values.reshape(chains, count)
            self._batches.append((*by_chain, log_weights.reshape(chains, count), log_uniforms))
            self._tick(chains * count / self._stride)

    def collect(self) -> list[Points]:
        results = []
        for points, values, log_weights, log_uniforms in zip(*self._all(), strict=True):
            current, states = 0, []
            for step, threshold in enumerate((log_weights - log_uniforms).tolist()):
                if threshold > log_weights[current]:
                    current = step
                states.append(current)
            ends = np.arange(self._stride * (self.tune + 1) - 1, len(states), self._stride)
            kept = np.array(states, dtype=int)[ends]
            accepted = kept > ends - self._stride
            # Nothing can diverge without a trajectory, but ArviZ's plots and users' checks look for the flag.
            statistics = {"accepted": accepted, "diverging": np.zeros(len(kept), bool)}
            results.append({"point": points[kept], "lp": values[kept]} | statistics)
        return results

    def close(self) -> None:
        self._batches.clear()

"""An independence Metropolis sampler. Its proposals ignore the state, so all are evaluated in parallel."""

from collections.abc import Callable

import numpy as np

from bayesgp._utils.pareto import MAX_PARETO_K, pareto_k
from bayesgp.inference.objective.objective import Objective
from bayesgp.inference.proposal.importance import efficiency, propose
from bayesgp.inference.proposal.mixture import Mixture
from bayesgp.results.outcome import Points

_BATCH = 100  # Proposals for each chain at a time: all that Ctrl-C can lose.
_MIN_EFFICIENCY = 0.05


class Independence:
    """The proposal is fixed before the first step, so these are true Markov chains."""

    name = "independence"

    def __init__(
        self,
        objective: Objective,
        proposal: Mixture,
        rngs: list[np.random.Generator],
        tune: int,
        tick: Callable[[int], None],
    ) -> None:
        self._objective, self._proposal, self._rngs, self._tick = objective, proposal, rngs, tick
        self.tune = tune
        self._batches: list[tuple[np.ndarray, ...]] = []

    def _all(self) -> list[np.ndarray]:
        """Points, log posteriors, log weights and log uniforms, each chains × steps."""
        return [np.concatenate(parts, axis=1) for parts in zip(*self._batches, strict=True)]

    def advance(self, draws: int) -> None:
        while (count := min(_BATCH, self.tune + draws - sum(b[1].shape[1] for b in self._batches))) > 0:
            chains = [propose(self._objective, self._proposal, count, rng) for rng in self._rngs]
            log_uniforms = np.log([rng.random(count) for rng in self._rngs])
            self._batches.append((*map(np.array, zip(*chains, strict=True)), log_uniforms))
            self._tick(log_uniforms.size)

    def collect(self) -> list[Points]:
        results = []
        for points, values, log_weights, log_uniforms in zip(*self._all(), strict=True):
            current, states = 0, []
            for step, threshold in enumerate((log_weights - log_uniforms).tolist()):
                if threshold > log_weights[current]:
                    current = step
                states.append(current)
            kept = np.array(states[self.tune :], dtype=int)
            accepted = kept == np.arange(self.tune, len(states))
            results.append({"point": points[kept], "lp": values[kept], "accepted": accepted})
        return results

    def misfit(self) -> str | None:
        """Why the proposal does not fit the posterior, if it does not."""
        log_weights = self._all()[2].ravel()
        if (k := pareto_k(log_weights)) > MAX_PARETO_K:
            return f"the Pareto k of its weights is {k:.2f}, above {MAX_PARETO_K}"
        if (share := efficiency(log_weights)) < _MIN_EFFICIENCY:
            return f"only {share:.1%} of its proposals count (Pareto k {k:.2f})"
        return None

    def close(self) -> None:
        self._batches.clear()

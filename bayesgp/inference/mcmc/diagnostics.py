"""R-hat, effective sample sizes and divergences, and what they mean in plain words."""

from dataclasses import dataclass

import numpy as np

from bayesgp.results.outcome import Points

MAX_RHAT = 1.01
MIN_ESS = 400  # Below this, R-hat and the ends of intervals are themselves unreliable.

FEWEST_DRAWS = 8  # In each chain, for R-hat and ESS.


@dataclass(frozen=True)
class Diagnosis:
    """The worst value of each measure, and the variable that has it."""

    rhat: float
    bulk: float
    tail: float
    worst_rhat: str
    worst_ess: str

    @property
    def ess(self) -> float:
        return min(self.bulk, self.tail)

    def meets(self, target_ess: float) -> bool:
        return self.ess >= target_ess and self.rhat <= MAX_RHAT

    def notes(self, target_ess: float | None) -> list[str]:
        """`target_ess` is None where the user chose the number of draws."""
        advice = "Ask for more `draws`" if target_ess is None else "The budget ran out: raise `max_draws`"
        notes = []
        if self.rhat > MAX_RHAT:
            notes.append(
                f"The chains disagree about {self.worst_rhat} (R-hat {self.rhat:.3f}; at most {MAX_RHAT} is safe), so "
                f"the posterior is not reliable yet. {advice}, or narrow its prior, or simplify the kernel."
            )
        if self.ess < (wanted := target_ess or MIN_ESS):
            notes.append(
                f"{self.worst_ess} has an effective sample size (ESS) of {self.ess:.0f}, short of {wanted:.0f}, so "
                f"its summaries are less precise than intended. {advice}."
            )
        return notes


def diagnose(posterior: Points) -> Diagnosis:
    """`posterior` has chains and draws as its first two axes."""
    from arviz_stats.base import array_stats  # Slow to import, and point fits do without.

    chains, draws = next(iter(posterior.values())).shape[:2]
    flat = {name: values.reshape(chains, draws, -1) for name, values in posterior.items()}
    names = [name for name, values in flat.items() for _ in range(values.shape[-1])]
    if draws < FEWEST_DRAWS:
        return Diagnosis(np.inf, 0.0, 0.0, names[0], names[0])
    values = np.moveaxis(np.concatenate(list(flat.values()), axis=-1), -1, 0)
    halves = values if chains > 1 else values[..., : draws // 2 * 2].reshape(len(values), 2, -1)
    with np.errstate(all="ignore"):
        rhat = np.nan_to_num(array_stats.rhat(halves), nan=np.inf, posinf=np.inf)
        bulk = np.nan_to_num(array_stats.ess(values, method="bulk"))
        tail = np.nan_to_num(array_stats.ess(values, method="tail", prob=(0.05, 0.95)))
    worst_rhat, worst_ess = names[rhat.argmax()], names[np.minimum(bulk, tail).argmin()]
    return Diagnosis(float(rhat.max()), float(bulk.min()), float(tail.min()), worst_rhat, worst_ess)


def divergence_note(count: int, total: int) -> str:
    return (
        f"{count} of {total} steps diverged: the sampler could not follow part of the posterior, which may be "
        "missing from the draws. Raise `target_accept`, or narrow the priors, the noise's above all."
    )

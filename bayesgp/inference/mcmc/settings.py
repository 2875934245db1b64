"""What a user asks of a sampler, and how long that may take."""

from dataclasses import dataclass

from bayesgp._utils.checks import check_count, check_prob
from bayesgp._utils.errors import require_memory
from bayesgp.inference.proposal.importance import MOST_DIMENSIONS

SAMPLERS = ("auto", "nuts", "independence")
VALUE_COST = 0.4  # Of a value alone, as a fraction of a value with its gradient.
_BYTES_A_DRAW = 500


@dataclass(frozen=True)
class Settings:
    """See `GP.sample`."""

    sampler: str = "auto"
    draws: int | None = None
    tune: int | None = None
    chains: int = 4
    target_accept: float | None = None
    target_ess: float = 1000
    max_draws: int = 5000

    def __post_init__(self) -> None:
        if self.sampler not in SAMPLERS:
            raise ValueError(f"sampler must be one of {SAMPLERS}, not {self.sampler!r}.")
        for name in ("draws", "tune", "chains", "max_draws"):
            check_count(getattr(self, name), name)
        if self.target_accept is not None:
            check_prob(self.target_accept, "target_accept")
        if not self.target_ess > 0:
            raise ValueError(f"target_ess must be positive, not {self.target_ess!r}.")
        require_memory(
            _BYTES_A_DRAW * self.chains * self.most_draws,
            f"Keeping {self.chains} chains of {self.most_draws:,} draws",
        )

    @property
    def most_draws(self) -> int:
        """For each chain."""
        return self.draws or self.max_draws

    @property
    def wanted(self) -> float:
        """The effective draws to plan for."""
        return self.chains * self.draws if self.draws else self.target_ess

    def gradients(self, dimensions: int) -> float:
        """Roughly the work of a whole run that goes well, counted in gradients."""
        warm_up = 100 + 40 * dimensions
        if self.sampler == "nuts" or dimensions > MOST_DIMENSIONS:
            return warm_up + (4 + dimensions / 3) * (1.5 * self.wanted + 60 * self.chains)
        return warm_up + VALUE_COST * (1 + dimensions / 5) * self.wanted

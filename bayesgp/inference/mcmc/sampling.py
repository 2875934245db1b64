"""Run a sampler until its draws are good enough, and recover when they are not."""

from contextlib import closing
from dataclasses import dataclass, field

import numpy as np

from bayesgp._utils.checks import check_count, check_prob
from bayesgp._utils.errors import require_memory
from bayesgp._utils.progress import Reporter
from bayesgp.inference.mcmc.diagnostics import diagnose, divergence_note
from bayesgp.inference.mcmc.independence import Independence
from bayesgp.inference.mcmc.jumps import Jumps
from bayesgp.inference.mcmc.nuts import Nuts
from bayesgp.inference.proposal.adaptation import Landscape
from bayesgp.inference.proposal.importance import HOPELESS
from bayesgp.results.outcome import Outcome, Points

_SAMPLERS = ("nuts", "independence")
# Each run with divergences is followed by one at the next rate. On a whitened posterior a trajectory takes
# seven steps at 0.9 as at 0.8, so the smaller, safer steps are nearly free.
_TARGET_ACCEPTS = (0.9, 0.97, 0.995)
# Chains that mix this slowly are sticking where their steps are too long, and would diverge later on.
_SLOWEST, _ENOUGH_TO_TELL = 0.15, 400
_BYTES_A_DRAW = 500
_PROPOSALS = 4  # That the independence sampler tries, each fitted to where the last one's chains stuck.


@dataclass(frozen=True)
class Settings:
    """See `GP.sample`."""

    sampler: str = "nuts"
    draws: int | None = None
    tune: int | None = None
    chains: int = 4
    target_accept: float | None = None
    target_ess: float = 1000
    max_draws: int = 5000

    def __post_init__(self) -> None:
        if self.sampler not in _SAMPLERS:
            raise ValueError(f"sampler must be one of {_SAMPLERS}, not {self.sampler!r}.")
        for name in ("draws", "tune", "chains", "max_draws"):
            check_count(getattr(self, name), name)
        if self.target_accept is not None:
            check_prob(self.target_accept, "target_accept")
        if not self.target_ess > 0:
            raise ValueError(f"target_ess must be positive, not {self.target_ess!r}.")
        most = self.draws or self.max_draws
        require_memory(_BYTES_A_DRAW * self.chains * most, f"Keeping {self.chains} chains of {most:,} draws")

    def gradients(self, cores: int) -> float:
        """Roughly the least that a run takes on each core. The independence sampler needs values alone."""
        draws = self.chains * self.draws if self.draws else 1.5 * self.target_ess
        return (500 + (6 * draws + 360 * self.chains if self.sampler == "nuts" else draws)) / min(
            cores, self.chains
        )


def _rectangle(chains: list[Points]) -> Points:
    """As many draws as make chains of one length. Only an interrupted run has any to lose."""
    lengths = np.array([len(chain["lp"]) for chain in chains], dtype=int)
    length = max(lengths, key=lambda n: n * np.sum(lengths >= n), default=0)
    kept = [chain for chain in chains if len(chain["lp"]) >= length]
    return {name: np.array([chain[name][:length] for chain in kept]) for name in kept[0]} if length else {}


@dataclass
class _Run:
    landscape: Landscape
    settings: Settings
    rng: np.random.Generator
    reporter: Reporter
    remarks: list[str] = field(default_factory=list)
    interrupted: bool = False
    setback: str | None = None  # Why the last run was given up.

    def posterior(self, record: Points) -> Points:
        chains, draws, size = record["point"].shape
        named = self.landscape.objective.constrain(record["point"].reshape(-1, size))
        return {name: values.reshape(chains, draws, *values.shape[1:]) for name, values in named.items()}

    def extend(self, sampler: Nuts | Independence, may_give_up: bool, slowest: float = 0.0) -> Points:
        """Draw in rounds until the targets are met, the budget is spent, or a better run is called for.

        `slowest` is the least ESS for each draw that is worth going on with.
        """
        settings, done, record = self.settings, -sampler.tune, {}
        most, jumps = settings.draws or settings.max_draws, Jumps(self.landscape, self.rng)
        draws = min(most, max(100, int(np.ceil(0.6 * settings.target_ess / settings.chains))))
        try:
            while True:
                self.reporter.stage(
                    f"{sampler.name}: {draws:,} draws a chain", settings.chains * (draws - done)
                )
                sampler.advance(draws)
                record, done = _rectangle(sampler.collect()), draws
                if may_give_up and (
                    sampler.misfit() if isinstance(sampler, Independence) else record["diverging"].any()
                ):
                    return record
                if isinstance(sampler, Nuts):
                    record = jumps(record)
                if draws == most:
                    return record
                if settings.draws:
                    draws = most
                    continue
                diagnosis = diagnose(self.posterior(record))
                if diagnosis.meets(settings.target_ess):
                    return record
                if draws >= _ENOUGH_TO_TELL and diagnosis.ess < slowest * record["lp"].size:
                    self.setback = "slow mixing"
                    return record
                growth = np.clip(1.08 * settings.target_ess / max(diagnosis.ess, 1.0), 1.15, 3.0)
                draws = min(most, int(draws * growth))
        except KeyboardInterrupt:
            self.interrupted = True
            return _rectangle(sampler.collect())

    def independence(self) -> Points | None:
        landscape, settings = self.landscape, self.settings
        for attempt in range(_PROPOSALS):
            proposal, rngs = landscape.mixture.evened(0.05), self.rng.spawn(settings.chains)
            self.setback, last = None, attempt == _PROPOSALS - 1
            with closing(
                Independence(landscape.objective, proposal, rngs, settings.tune or 20, self.reporter.advance)
            ) as chains:
                record = self.extend(chains, True, 0.0 if last else _SLOWEST)
                if self.interrupted or not ((reason := chains.misfit()) or self.setback):
                    return record
            if last or landscape.pool.acceptance < HOPELESS:
                break
            self.reporter.stage("Adapting the proposal")
            landscape.cover(record["point"].reshape(-1, landscape.objective.size), record["lp"].ravel())
        self.remarks.append(f"The independence sampler handed over to NUTS: {reason or self.setback}.")
        return None

    def nuts(self) -> Points:
        settings, objective = self.settings, self.landscape.objective
        accepts = _TARGET_ACCEPTS if settings.target_accept is None else (settings.target_accept,)
        record: Points = {}
        for attempt, accept in enumerate(accepts):
            tune, most = settings.tune or 60 * (1 + attempt), settings.draws or settings.max_draws
            mixture, rngs = self.landscape.separate(), self.rng.spawn(settings.chains)
            with closing(Nuts(objective, mixture, rngs, tune, most, accept, self.reporter.advance)) as chains:
                self.setback, last = None, accept == accepts[-1]
                record = self.extend(chains, not last, 0.0 if last or attempt else _SLOWEST) or record
            if self.interrupted or last or not (self.setback or record["diverging"].any()):
                break
            why = self.setback or "divergences"
            self.remarks.append(f"After {why}, NUTS started again with target_accept={accepts[attempt + 1]}.")
            self.landscape.learn(record["point"].reshape(-1, objective.size))
        return record


def sample(landscape: Landscape, settings: Settings, rng: np.random.Generator, reporter: Reporter) -> Outcome:
    reporter.stage("Fitting a mixture to the posterior")
    landscape.refine()
    run = _Run(landscape, settings, rng, reporter)
    record = run.independence() if settings.sampler == "independence" else None
    method = "independence" if record is not None else "NUTS"
    handed_over = list(run.remarks)
    record = run.nuts() if record is None else record
    if not record:
        raise KeyboardInterrupt("Interrupted before the first draw.")
    posterior, objective = run.posterior(record), landscape.objective
    points = record.pop("point").reshape(-1, objective.size)
    if run.interrupted:
        problems = [f"Sampling was interrupted after {len(points):,} draws."]
    else:
        problems = diagnose(posterior).notes(None if settings.draws else settings.target_ess)
    if divergences := int(np.sum(record.get("diverging", 0))):
        problems.append(divergence_note(divergences, len(points)))
    modes = objective.constrain(np.array([optimum.point for optimum in landscape.optima]))
    modes |= {"log_density": np.array([o.value for o in landscape.optima]), "mass": landscape.masses(points)}
    remarks = run.remarks[len(handed_over) :]
    return Outcome(
        method, posterior, record, modes, handed_over + problems, remarks, not problems, run.interrupted
    )

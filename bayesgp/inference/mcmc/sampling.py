"""Adapt, freeze, then sample.

Warm-up fits a mixture to the posterior. One of two exact samplers then runs with that mixture held fixed: the
independence sampler proposes from it, and NUTS takes its coordinates from it. A run that goes badly becomes more
warm-up, and none of its draws is returned. So nothing that made a returned draw was adapted to that draw.
"""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from bayesgp._utils.progress import Reporter
from bayesgp.inference.mcmc.correction import corrected
from bayesgp.inference.mcmc.diagnostics import diagnose, divergence_note
from bayesgp.inference.mcmc.independence import Independence
from bayesgp.inference.mcmc.nuts import Nuts
from bayesgp.inference.mcmc.settings import VALUE_COST, Settings
from bayesgp.inference.optimize.periods import MOST_MODES
from bayesgp.inference.proposal.adaptation import Adaptation
from bayesgp.inference.proposal.importance import MOST_DIMENSIONS
from bayesgp.results.outcome import Outcome, Points

# Each run with divergences is followed by one at the next rate. On a whitened posterior a trajectory takes
# seven steps at 0.9 as at 0.8, so the smaller, safer steps are nearly free.
_TARGET_ACCEPTS = (0.9, 0.97, 0.995)
_NUTS_GRADIENTS = 8.0  # For each effective draw, at best.
_SMALL = 2e-4  # Seconds for a gradient, up to which NUTS ends in a few seconds.
_FEW_DIMENSIONS = 7  # With more, NUTS takes many gradients for each draw.
_ENOUGH_POINTS = 8  # Effective points for each dimension, from which NUTS needs no pilot run.
_PILOT_DRAWS = 200
_RESTART = 2.5  # The cost of a new start, over the proposals that a run was expected to need.
_ATTEMPTS = 4  # The most runs of each sampler.
_MOST_FAILURES = 0.03  # Warm-up tries some points so far out that they fail harmlessly.
# On a rugged posterior, the independence sampler is thinned to about so many draws for each effective one.
_THINNED_DRAWS, _LONGEST_STRIDE = 2.0, 20
_NUTS_DRAWS = 2.0  # For each effective draw, in a good run.


def _rectangle(chains: list[Points]) -> Points:
    """As many draws as make chains of one length. Only an interrupted run has any to lose."""
    lengths = np.array([len(chain["lp"]) for chain in chains], dtype=int)
    length = max(lengths, key=lambda n: n * np.sum(lengths >= n), default=0)
    kept = [chain for chain in chains if len(chain["lp"]) >= length]
    return {name: np.array([chain[name][:length] for chain in kept]) for name in kept[0]} if length else {}


@dataclass
class _Run:
    """A `record` holds the unconstrained `point`, its `lp` and the sampler's statistics, by chain and draw."""

    adaptation: Adaptation
    settings: Settings
    rng: np.random.Generator
    reporter: Reporter
    remarks: list[str] = field(default_factory=list)
    interrupted: bool = False
    rugged: bool = False
    nuts_cost: float = _NUTS_GRADIENTS  # Gradients for each effective draw in one mode, as far as is known.

    def posterior(self, record: Points) -> Points:
        chains, draws, size = record["point"].shape
        named = self.adaptation.objective.constrain(record["point"].reshape(-1, size))
        return {name: values.reshape(chains, draws, *values.shape[1:]) for name, values in named.items()}

    def extend(
        self, sampler: Nuts | Independence, cost: float, went_badly: Callable[[Points, float], bool]
    ) -> tuple[Points, bool]:
        """Draw in rounds until the targets are met, the budget is spent, or the run `went_badly`, which it returns too.

        `cost` is the number of draws that an effective one is expected to take.
        """
        settings, most = self.settings, self.settings.most_draws
        done = -sampler.tune  # So the progress of the first round includes the tuning steps.
        draws = min(most, max(100, int(cost * settings.target_ess / settings.chains)))
        try:
            while True:
                steps = settings.chains * (draws - done)
                self.reporter.stage(f"{sampler.name}: {draws:,} draws a chain", steps)
                sampler.advance(draws)
                record, done = _rectangle(sampler.collect()), draws
                diagnosis = diagnose(self.posterior(record))
                if went_badly(record, diagnosis.ess):
                    return record, True
                if draws == most or (not settings.draws and diagnosis.meets(settings.target_ess)):
                    return record, False
                growth = np.clip(1.05 * settings.target_ess / max(diagnosis.ess, 1.0), 1.12, 1.6)
                draws = most if settings.draws else min(most, int(draws * growth))
        except KeyboardInterrupt:
            self.interrupted = True
            return _rectangle(sampler.collect()), False

    # NUTS

    def _chains(self, tune: int, most: int, target_accept: float) -> Nuts:
        adaptation, rngs = self.adaptation, self.rng.spawn(self.settings.chains)
        mixture = adaptation.separate_modes()
        # On a standard normal, three steps make a quarter of an orbit, and so a fresh draw. Going on to the U-turn
        # would take twice the gradients, and help no quantile.
        normal = target_accept <= _TARGET_ACCEPTS[0] and adaptation.is_nearly_normal(mixture)
        depth = 2 if normal else 10
        return Nuts(
            adaptation.objective, mixture, rngs, tune, most, target_accept, depth, self.reporter.advance
        )

    def _learn_from(self, record: Points) -> None:
        points = record["point"]
        each_ess = [diagnose({"u": points[..., k]}).bulk for k in range(points.shape[2])]
        ess, values = max(float(np.median(each_ess)), 4.0), record["lp"].ravel()
        self.adaptation.learn_from_draws(np.concatenate(points), values, min(ess, len(values)))
        self.nuts_cost = float(record["n_steps"].sum()) / ess

    def pilot(self) -> None:
        """A short run of NUTS to learn from, where importance sampling has found too little."""
        if self.adaptation.effective_points >= _ENOUGH_POINTS * self.adaptation.objective.size:
            return
        tune, draws = 30, max(_PILOT_DRAWS // self.settings.chains, 20)
        self.reporter.stage("A pilot run of NUTS", self.settings.chains * (tune + draws))
        with closing(self._chains(tune, draws, 0.8)) as chains:
            chains.advance(draws)
            self._learn_from(_rectangle(chains.collect()))

    def _too_slow(self, record: Points, ess: float, expected: float) -> bool:
        """Whether finishing a run would take longer than learning from it and starting again, or too long.

        `expected` is the number of draws that a good run needs.
        """
        settings, made = self.settings, record["lp"].size
        if settings.draws or ess >= settings.target_ess:
            return False
        needed = float(made * settings.target_ess / max(ess, 1.0))
        return bool(needed - made > _RESTART * expected or needed > settings.chains * settings.max_draws)

    def nuts(self) -> Points:
        settings = self.settings
        accepts = list(_TARGET_ACCEPTS) if settings.target_accept is None else [settings.target_accept]

        def needs_smaller_steps(record: Points) -> bool:
            return len(accepts) > 1 and bool(record["diverging"].any())

        def went_badly(record: Points, ess: float, last: bool) -> bool:
            if last:
                return False
            return needs_smaller_steps(record) or self._too_slow(record, ess, _NUTS_DRAWS * settings.wanted)

        record: Points = {}
        for attempt in range(1, _ATTEMPTS + 1):
            tune = settings.tune or (60 if accepts[0] < 0.95 else 120)
            with closing(self._chains(tune, settings.most_draws, accepts[0])) as chains:
                latest, given_up = self.extend(chains, 1.0, partial(went_badly, last=attempt == _ATTEMPTS))
            record = latest or record
            if not given_up:
                break
            if needs_smaller_steps(record):
                accepts.pop(0)
                self.remarks.append(f"After divergences, NUTS started again with target_accept={accepts[0]}.")
            self._learn_from(record)
        return record

    # The independence sampler

    @property
    def affordable_cost(self) -> float:
        """The proposals for each effective draw at which NUTS would be as fast, or the budget would run out."""
        if self.rugged:  # NUTS is no way out.
            return np.inf
        modes = len(self.adaptation.separate_modes().weights)
        settings = self.settings
        budget = np.inf if settings.draws else settings.chains * settings.max_draws / settings.wanted
        return min(modes * self.nuts_cost / VALUE_COST, 0.8 * budget)

    def _slower_than_nuts(self, record: Points, ess: float, stride: int) -> bool:
        return bool(stride * record["lp"].size > ess * self.affordable_cost)

    def independence(self) -> Points | None:
        """None if it turns out slower than NUTS would be."""
        adaptation, settings = self.adaptation, self.settings
        for attempt in range(1, _ATTEMPTS + 1):
            if not adaptation.cost < self.affordable_cost:
                return None
            proposal, rngs = adaptation.mixture.defensive(0.03), self.rng.spawn(settings.chains)
            stride = int(np.clip(adaptation.cost / _THINNED_DRAWS, 1, _LONGEST_STRIDE)) if self.rugged else 1
            tune, cost = settings.tune or 20, adaptation.cost / stride
            chains = Independence(adaptation.objective, proposal, rngs, tune, stride, self.reporter.advance)
            went_badly = partial(self._too_slow, expected=cost * settings.wanted)
            # Among many modes, more warm-up costs much and helps little.
            if attempt == _ATTEMPTS or self.rugged:
                went_badly = partial(self._slower_than_nuts, stride=stride)
            with closing(chains):
                record, given_up = self.extend(chains, cost, went_badly)
                if not given_up:
                    return record
                adaptation.learn_from_proposals(proposal, chains.proposals())
            adaptation.run(settings.wanted, rounds=2)
        return None

    def sample(self) -> tuple[str, Points, list[str]]:
        """The sampler that ran, its record, and any warning about the choice."""
        adaptation, settings = self.adaptation, self.settings
        adaptation.run(settings.wanted, rounds=2)
        self.rugged = adaptation.is_rugged
        small = adaptation.modes_with_mass * (adaptation.objective.seconds + 2e-5) < _SMALL
        small &= adaptation.objective.size <= _FEW_DIMENSIONS
        prefers_nuts = settings.sampler == "auto" and (small or settings.target_accept is not None)
        too_many = adaptation.objective.size > MOST_DIMENSIONS
        if settings.sampler == "nuts" or prefers_nuts or too_many:
            adaptation.run(settings.wanted, rounds=2)
            self.pilot()
        else:
            adaptation.add_tails()
            adaptation.run(settings.wanted)
            if not adaptation.cost < self.affordable_cost:
                self.pilot()
                adaptation.run(settings.wanted, rounds=3)
            if (record := self.independence()) is not None:
                return "independence", record, []
        warnings = []
        if settings.sampler == "independence":
            reason = "too few of its proposals are accepted"
            if too_many:
                reason = f"it takes at most {MOST_DIMENSIONS} hyperparameters"
            warnings.append(f"The independence sampler handed over to NUTS: {reason}.")
        if self.rugged:
            warnings.append(
                "The posterior has many modes, among which NUTS is slow and may miss mass. With at most "
                f"{MOST_DIMENSIONS} hyperparameters, the independence sampler covers them better."
            )
        return "NUTS", self.nuts(), warnings


def sample(
    adaptation: Adaptation, settings: Settings, rng: np.random.Generator, reporter: Reporter
) -> Outcome:
    run = _Run(adaptation, settings, rng, reporter)
    method, record, cautions = run.sample()
    if not record:
        raise KeyboardInterrupt("Interrupted before the first draw.")
    posterior, objective = run.posterior(record), adaptation.objective
    points = record.pop("point").reshape(-1, objective.size)
    if run.interrupted:
        problems = [f"Sampling was interrupted after {len(points):,} draws."]
    else:
        problems = diagnose(posterior).notes(None if settings.draws else settings.target_ess)
    if divergences := int(record["diverging"].sum()):
        problems.append(divergence_note(divergences, len(points)))
    if adaptation.failures > _MOST_FAILURES and not objective.problem.likelihood.exact:
        problems.append(
            f"Expectation propagation failed at {adaptation.failures:.0%} of the points that warm-up tried, and the "
            "draws leave out any such region. Use narrower priors, or gp.build_latent for an exact posterior."
        )
    if len(adaptation.optima) >= MOST_MODES:
        cautions.append(
            f"The data hardly fix the period: the search stopped at {len(adaptation.optima)} modes, and narrow ones "
            "that it missed may lack their share of the draws. A prior on the period would help."
        )
    modes = objective.constrain(np.array([optimum.point for optimum in adaptation.optima]))
    modes |= {
        "log_density": np.array([o.value for o in adaptation.optima]),
        "mass": adaptation.masses(points),
    }
    outcome = Outcome(
        method, posterior, record, modes, cautions + problems, run.remarks, not problems, run.interrupted
    )
    return corrected(objective.problem, outcome, rng, reporter)

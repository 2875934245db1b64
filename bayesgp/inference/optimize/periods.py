"""The search along periods, whose likelihood has a narrow peak at every period that fits the rows.

A periodogram shows where the peaks are. If the rows fit a frequency f, they also fit f/k, at its kth harmonic,
and the aliases of either, which differ from it by a frequency at which the times themselves repeat.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesgp._utils.progress import Reporter
from bayesgp.inference.objective.objective import Objective
from bayesgp.inference.optimize.local import DEPTH, Optimum, Search
from bayesgp.kernels import periodogram
from bayesgp.priors import Scales

_PRIOR_DRAWS = 1000
_FAR_BELOW = 50  # Irregular times are searched down to periods of their median gap over this.
_MULTIPLES_GUESSED, _MOST_MULTIPLES = 3, 24
_PEAKS_TRIED = 24
_ALIASING, _MOST_ALIASES = 0.3, 300  # The spectral window's power from which a frequency makes aliases.
_WINDOW_CYCLES = 100_000  # In the span: how far up the window is searched, unless the times are denser.
_MOST_MOVES = 5


@dataclass(frozen=True, eq=False)
class Period:
    """One learned period, the times along which it repeats, and its prior as a normal for its logarithm."""

    name: str
    index: Any  # Picks its entry from the variable, in one point or in many.
    times: np.ndarray
    mu: float
    sigma: float
    shortest: float
    longest: float

    def guesses(self, y: np.ndarray) -> np.ndarray:
        """The peaks of y's periodogram and their multiples, by their prior times the likelihood of a sinusoid."""
        y = periodogram.without_trend(self.times, y)
        found, scores = [], []
        # The data may hold only an overtone of a period that the prior allows.
        for multiple in range(1, _MULTIPLES_GUESSED + 1):
            if multiple == 1 or self.longest < _MULTIPLES_GUESSED * self.shortest:
                low, high = multiple / self.longest, multiple / self.shortest
                frequency, power = periodogram.peaks(self.times, y, low, high)
            periods = multiple / frequency
            fit = -len(y) / 2 * np.log1p(-np.minimum(power, 0.9))
            # Without a penalty, every peak would bring all its multiples before the next peak had a turn.
            score = fit / multiple - ((np.log(periods) - self.mu) / self.sigma) ** 2 / 2
            found.append(periods[periods <= self.longest])
            scores.append(score[periods <= self.longest])
        return np.concatenate(found)[np.argsort(-np.concatenate(scores), kind="stable")]

    @cached_property
    def _window(self) -> np.ndarray:
        """The frequencies at which the times repeat: the peaks of the spectral window."""
        span, gap = np.ptp(self.times), np.median(np.diff(np.unique(self.times)))
        highest = min(_MOST_MULTIPLES / self.shortest, max(_WINDOW_CYCLES / span, 2 / gap))
        frequency, power = periodogram.peaks(self.times, np.ones(len(self.times)), 2 / span, highest)
        return frequency[power / 2 > _ALIASING][:_MOST_ALIASES]

    def aliases(self, period: float, multiple: int) -> np.ndarray:
        """The periods whose harmonic of this number looks like `period` at these times, but its plain multiple."""
        frequencies = (
            np.abs(np.concatenate([1 / period + self._window, 1 / period - self._window])) / multiple
        )
        return 1 / frequencies[(frequencies * self.shortest < 1) & (frequencies * self.longest > 1)]


def find_periods(objective: Objective, rng: np.random.Generator) -> list[Period]:
    """Each entry of each period that is learned, under a default prior, a `Prior` or as the user's variable."""
    problem, result = objective.problem, []
    learned = {name: v for name, v in problem.unknowns.items() if v in problem.registry.periods}
    own = objective.draw_own_priors(_PRIOR_DRAWS, rng) if learned else {}
    defaults = {problem.label(h.name): h.default for h in problem.learned}
    for name, variable in learned.items():
        X, shape = problem.registry.periods[variable].X, np.shape(problem.registry.typical(variable))
        for column, times in enumerate(X.T):
            gaps = np.diff(np.unique(times))
            index: Any = (..., column) if np.prod(shape) > 1 else (..., *[0] * len(shape))
            if len(gaps) < 4:
                continue
            if name in own:
                logs = np.log(np.abs(own[name][index]))
                mu, sigma, margin = logs.mean(), logs.std(), np.ptp(logs) / 20
                ends = np.exp([logs.min() - margin, logs.max() + margin])
                ends[0] = max(ends[0], min(np.exp(mu), np.median(gaps)) / _FAR_BELOW**2)
            elif name in defaults:
                mu, sigma = (np.asarray(value)[index] for value in (defaults[name].mu, defaults[name].sigma))
                ends = np.array([_shortest_searched(times, np.exp(mu - 3.5 * sigma)), 2 * gaps.sum()])
            else:
                continue
            result.append(Period(name, index, times, float(mu), float(sigma), *ends))
    return result


def _shortest_searched(times: np.ndarray, tail: float) -> float:
    """On a lattice all shorter periods are aliases, so the `tail` of the default prior is far enough."""
    scales = Scales(times[:, None], times[:, None])
    shortest, gap = scales.shortest_period.item(), scales.spacing.item()
    return max(tail, shortest / 8) if shortest >= gap else gap / _FAR_BELOW


def _moved(objective: Objective, start: Optimum, period: Period, values: np.ndarray) -> np.ndarray:
    """Points that differ from the start in one period, without those that its prior rules out."""
    points = objective.constrain(np.tile(start.point, (len(values), 1)))
    points[period.name] = points[period.name].copy()
    points[period.name][period.index] = values
    moved = objective.unconstrain(points)
    return moved[np.isfinite(moved).all(axis=1)]


class PeriodSearch:
    """Adds the optima at other periods to those that climbs have found."""

    def __init__(self, search: Search, optima: list[Optimum], every_mode: bool) -> None:
        """With `every_mode` it looks for all that are within reach of the best, and else for the best alone."""
        self._search, self._objective, self.optima = search, search.objective, optima
        self._reach = DEPTH if every_mode else 3.0

    def _climb(self, start: Optimum, period: Period, values: np.ndarray, at_least: int) -> list[Optimum]:
        """From those of these periods that fit about as well as the best optimum, and from `at_least` so many."""
        if not len(values):
            return []
        points = _moved(self._objective, start, period, values)
        heights = self._objective.values(points)
        count = max(at_least, int(np.sum(heights > self.optima[0].value - self._reach)))
        chosen = [points[k] for k in np.argsort(-heights, kind="stable")[:count] if heights[k] > -np.inf]
        found = self._search.climb_all(chosen, Reporter())
        self.optima = self._search.merged(self.optima, found)
        return found

    def _try_relatives(self, period: Period) -> None:
        best = self.optima[0]
        point = self._objective.named(best.point)
        value = float(point[period.name][period.index])
        # S⁻¹e is what the model leaves unexplained, whitened, so a trend or red noise hides no peak in it.
        conditional = self._objective.problem.condition(point)
        unexplained = conditional.factorization.solve(conditional.residual)[:, 0]
        self._climb(best, period, period.guesses(unexplained)[:_PEAKS_TRIED], 2)
        self._climb(best, period, value / np.arange(2, 6), 2)
        self._climb(best, period, period.aliases(value, 1), 0)
        nearest = best
        for multiple in range(2, _MOST_MULTIPLES + 1):
            if self.optima[0].value > best.value + 0.1:  # The multiples of the new best come next.
                return
            found = self._climb(nearest, period, np.array([multiple * value]), 1)
            nearest = found[0] if found else nearest
            found += self._climb(nearest, period, period.aliases(value, multiple), 0)
            if multiple >= 3 and all(o.value < self.optima[0].value - self._reach for o in found):
                return

    def run(self, periods: list[Period]) -> list[Optimum]:
        for _ in range(_MOST_MOVES):
            before = self.optima[0].value
            for period in periods:
                self._try_relatives(period)
            if self.optima[0].value < before + 0.1:
                break
        return self.optima

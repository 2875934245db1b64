"""The search along periods, whose likelihood has a narrow peak at every period that fits the rows.

A periodogram shows where the peaks are. If the rows fit a frequency f, they also fit f/k, at its kth harmonic,
and the aliases of either, which differ from it by a frequency at which the times themselves repeat.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable, vectorize_graph

from bayesgp._compiler.graph import Evaluator, is_random, sources
from bayesgp._utils.progress import Reporter
from bayesgp.inference.objective.objective import Objective
from bayesgp.inference.optimize.local import DEPTH, Optimum, Search
from bayesgp.kernels import periodogram
from bayesgp.model.problem import Problem
from bayesgp.priors import Scales
from bayesgp.results.outcome import Points

_PRIOR_DRAWS = 1000
_FAR_BELOW = 50  # Irregular times are searched down to periods of their median gap over this.
_MULTIPLES_GUESSED, _MOST_MULTIPLES = 3, 24
_MOST_FRACTIONS = 12
_PEAKS_TRIED, _REFITTED_ENTRIES = 24, 200_000
_MOST_SERIES = 4
_ALIASING, _MOST_ALIASES = 0.3, 300  # The spectral window's power from which a frequency makes aliases.
_WINDOW_CYCLES = 100_000  # In the span: how far up the window is searched, unless the times are denser.
_MOST_MOVES = 5


@dataclass(frozen=True, eq=False)
class Period:
    """One learned period, the times along which it repeats, and its prior as a normal for its logarithm.

    `table` is for a period that is a function of the user's variable: it has periods, and the variable's values.
    """

    name: str
    index: Any  # Picks its entry from the variable, in one point or in many.
    times: np.ndarray
    groups: list[np.ndarray]  # The rows of each output, whose cycles need not be in phase.
    mu: float
    sigma: float
    shortest: float
    longest: float
    table: tuple[np.ndarray, np.ndarray] | None = None

    def read(self, point: Points) -> float:
        value = float(point[self.name][self.index])
        if self.table is None:
            return value
        order = np.argsort(self.table[1])
        return float(np.exp(np.interp(value, self.table[1][order], np.log(self.table[0][order]))))

    def as_values(self, periods: np.ndarray) -> np.ndarray:
        """Of the variable."""
        return (
            periods
            if self.table is None
            else np.interp(np.log(periods), np.log(self.table[0]), self.table[1])
        )

    def _log_prior_mass(self, periods: np.ndarray) -> np.ndarray:
        """Of a peak. All peaks are as wide in frequency, and so the wider on the log scale the longer the period."""
        return np.log(periods) - ((np.log(periods) - self.mu) / self.sigma) ** 2 / 2

    def _scored_peaks(self, times: np.ndarray, y: np.ndarray, multiple: int) -> tuple[np.ndarray, np.ndarray]:
        """The best peaks that are this harmonic of an allowed period, and the log likelihood of their sinusoids."""
        frequency, power = periodogram.peaks(times, y, multiple / self.longest, multiple / self.shortest)
        rough = -len(y) / 2 * np.log1p(-np.minimum(power, 0.8)) + self._log_prior_mass(multiple / frequency)
        count = int(np.clip(_REFITTED_ENTRIES // len(y), _PEAKS_TRIED, 200))
        frequency = frequency[np.argsort(-rough, kind="stable")[:count]]
        return frequency, -len(y) / 2 * np.log1p(
            -np.minimum(periodogram.explained(times, y, frequency), 0.999)
        )

    def guesses(self, residual: np.ndarray) -> np.ndarray:
        """The peaks of each output's periodogram and their multiples, the likeliest first."""
        found, scores = [], []
        series = [(self.times[rows], y) for rows in self.groups for y in residual[rows].T]
        for times, y in series[:_MOST_SERIES]:
            y = periodogram.without_trend(times, y)
            for multiple in range(1, _MULTIPLES_GUESSED + 1):
                # Under a narrow prior, the data may hold only an overtone of a period that it allows.
                if multiple == 1 or self.longest < _MULTIPLES_GUESSED * self.shortest:
                    frequency, fit = self._scored_peaks(times, y, multiple)
                periods = multiple / frequency
                # Without the division, every peak would bring all its multiples before the next had a turn.
                scores.append((fit / multiple + self._log_prior_mass(periods))[periods <= self.longest])
                found.append(periods[periods <= self.longest])
        return np.concatenate(found)[np.argsort(-np.concatenate(scores), kind="stable")]

    @cached_property
    def _window(self) -> np.ndarray:
        """The frequencies at which the times repeat: the peaks of the spectral window."""
        span, gap = np.ptp(self.times), np.median(np.diff(np.unique(self.times)))
        highest = min(_MOST_MULTIPLES / self.shortest, max(_WINDOW_CYCLES / span, 2 / gap))
        frequency, power = periodogram.peaks(self.times, np.ones(len(self.times)), 2 / span, highest)
        return np.sort(frequency[power / 2 > _ALIASING])[:_MOST_ALIASES]

    def aliases(self, period: float, multiple: int) -> np.ndarray:
        """The periods whose harmonic of this number looks like `period` at these times, but its plain multiple."""
        frequencies = (
            np.abs(np.concatenate([1 / period + self._window, 1 / period - self._window])) / multiple
        )
        return 1 / frequencies[(frequencies * self.shortest < 1) & (frequencies * self.longest > 1)]


def _groups(problem: Problem) -> list[np.ndarray]:
    """The rows of each category that is an output of its own, largest first."""
    columns = problem.registry.anchors["output_columns"]
    codes = problem.data.X[:, columns[0]] if columns else np.zeros(problem.data.rows)
    return sorted((np.flatnonzero(codes == code) for code in np.unique(codes)), key=len, reverse=True)


def _tabulate(problem: Problem, period: Variable, variable: Variable, draws: np.ndarray) -> Any:
    """A `Period.table` over these draws, or None unless the period is a monotone function of a scalar variable."""
    if variable.ndim or np.size(problem.registry.typical(period)) > 1:
        return None
    batch, margin = pt.dvector(), np.ptp(draws) / 20
    values = np.union1d(draws, np.linspace(draws.min() - margin, draws.max() + margin, 5000))
    evaluator = Evaluator([vectorize_graph(period, {variable: batch})])
    periods = evaluator({batch: values} | problem.shared_values)[0].ravel()
    values, periods = values[periods > 0], periods[periods > 0]
    order = np.argsort(periods)
    return (periods[order], values[order]) if abs(np.diff(order).sum()) == len(order) - 1 else None


def find_periods(objective: Objective, rng: np.random.Generator) -> list[Period]:
    """Each entry of each period that is learned: under a default prior, a `Prior`, or the user's variable's."""
    problem, result = objective.problem, []
    names = {variable: name for name, variable in problem.unknowns.items()}
    own = None
    for period, scales in problem.registry.periods.items():
        read = [v for v in sources([period]) if v in names]
        if len(read) != 1:
            continue
        own = objective.draw_own_priors(_PRIOR_DRAWS, rng) if own is None else own
        name, table = names[read[0]], None
        if is_random(read[0]) and name not in own:  # Its prior is flat.
            continue
        if read[0] is not period and (table := _tabulate(problem, period, read[0], own[name])) is None:
            continue
        shape = np.shape(problem.registry.typical(read[0]))
        for column, times in enumerate(scales.X.T):
            gaps = np.diff(np.unique(times))
            index: Any = (..., column) if np.prod(shape) > 1 else (..., *[0] * len(shape))
            if len(gaps) < 4:
                continue
            if name in own:
                draws = own[name][index]
                if table is not None:
                    order = np.argsort(table[1])
                    draws = np.interp(draws, table[1][order], table[0][order])
                logs = np.log(np.abs(draws))
                mu, sigma, margin = logs.mean(), logs.std(), np.ptp(logs) / 20
                shortest = max(np.exp(logs.min() - margin), min(np.exp(mu), np.median(gaps)) / _FAR_BELOW**2)
                longest = np.exp(logs.max() + margin)
            else:
                default = problem.by_label[name].default
                mu, sigma = np.asarray(default.mu)[index], np.asarray(default.sigma)[index]
                shortest, longest = _shortest_searched(times, np.exp(mu - 3.5 * sigma)), 2 * gaps.sum()
            limits = float(mu), float(sigma), shortest, longest
            result.append(Period(name, index, times, _groups(problem), *limits, table))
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
    points[period.name][period.index] = period.as_values(values)
    moved = objective.unconstrain(points)
    return moved[np.isfinite(moved).all(axis=1)]


class PeriodSearch:
    """Adds the optima at other periods to those that L-BFGS has found."""

    def __init__(self, search: Search, optima: list[Optimum], every_mode: bool) -> None:
        """With `every_mode` it looks for all that are within reach of the best, and else for the best alone."""
        self._search, self._objective, self.optima = search, search.objective, optima
        self._reach = DEPTH if every_mode else 3.0

    def _maximize(self, start: Optimum, period: Period, values: np.ndarray, at_least: int) -> list[Optimum]:
        """From those of these periods that fit about as well as the best optimum, and from `at_least` so many."""
        if not len(values):
            return []
        points = _moved(self._objective, start, period, values)
        heights = self._objective.values(points)
        count = max(at_least, int(np.sum(heights > self.optima[0].value - self._reach)))
        chosen = [points[k] for k in np.argsort(-heights, kind="stable")[:count] if heights[k] > -np.inf]
        found = self._search.maximize_all(chosen, Reporter())
        self.optima = self._search.merged(self.optima, found)
        return found

    def _try_relatives(self, period: Period) -> None:
        best = self.optima[0]
        point = self._objective.named(best.point)
        value = period.read(point)
        # S⁻¹e is what the model leaves unexplained, whitened, so a trend or red noise hides no peak in it.
        conditional = self._objective.problem.condition(point)
        unexplained = conditional.factorization.solve(conditional.residual)
        self._maximize(best, period, period.guesses(unexplained)[:_PEAKS_TRIED], 2)
        self._maximize(best, period, value / np.arange(2, _MOST_FRACTIONS + 1), 2)
        self._maximize(best, period, period.aliases(value, 1), 0)
        nearest = best
        for multiple in range(2, _MOST_MULTIPLES + 1):
            if self.optima[0].value > best.value + 0.1:  # The multiples of the new best come next.
                return
            found = self._maximize(nearest, period, np.array([multiple * value]), 1)
            nearest = found[0] if found else nearest
            found += self._maximize(nearest, period, period.aliases(value, multiple), 0)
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

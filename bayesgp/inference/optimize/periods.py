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
from scipy.special import softmax

from bayesgp._compiler.graph import Evaluator, is_random, sources
from bayesgp._utils.progress import Reporter
from bayesgp.inference.objective.objective import Objective
from bayesgp.inference.optimize.local import DEPTH, MIN_GAIN, Optimum, Search, within_reach
from bayesgp.kernels import periodogram
from bayesgp.model.problem import Problem
from bayesgp.priors import Scales
from bayesgp.results.outcome import Points

_PRIOR_DRAWS = 1000
_FEWEST_TIMES = 5  # Distinct ones, for a periodogram.
_CYCLES_PER_GAP = 50  # Irregular times are searched down to periods that fit so often in their median gap.
_MULTIPLES_GUESSED = 3  # Of each peak of a periodogram.
_MOST_MULTIPLES, _MOST_FRACTIONS = 24, 12  # Of the best period so far.
_PEAKS_TRIED, _MOST_PEAKS = 24, 200
_REFITTED_ENTRIES = 200_000  # Rows × peaks, for which sinusoids are fitted exactly.
_MOST_SERIES = 4  # Outputs that get a periodogram.
_ALIASING_POWER = 0.3  # The spectral window's power from which a frequency makes aliases.
_MOST_ALIASES = 300
_WINDOW_CYCLES = 100_000  # In the span: how far up the window is searched, unless the times are denser.
_MOST_ROUNDS = 5
MOST_MODES = 300  # With so many in reach, only the likeliest of further periods are tried.
_NEGLIGIBLE_MASS = 0.001
_BEST_ONLY_DEPTH = 3.0  # Nats below the best at which a period is still tried, when only the best is wanted.


def _log_likelihood_gain(rows: int, explained: np.ndarray) -> np.ndarray:
    """Of a least-squares fit that explains this fraction of the variance, with the noise at its estimate."""
    return -rows / 2 * np.log1p(-explained)


@dataclass(frozen=True, eq=False)
class _Table:
    """A period as a monotone function of the user's variable: ascending periods, and the variable's values."""

    periods: np.ndarray
    values: np.ndarray

    def by_value(self) -> tuple[np.ndarray, np.ndarray]:
        """The values in ascending order, and their periods."""
        order = np.argsort(self.values)
        return self.values[order], self.periods[order]


@dataclass(frozen=True, eq=False)
class Period:
    """One learned period, the times along which it repeats, and its prior as a normal for its logarithm.

    `name` is that of the variable behind it. If the period is a function of that variable, `table` has the function.
    """

    name: str
    index: Any  # Picks its entry from the variable, in one point or in many.
    times: np.ndarray
    groups: list[np.ndarray]  # The rows of each output, whose cycles need not be in phase.
    mu: float
    sigma: float
    shortest: float
    longest: float
    table: _Table | None = None

    def read(self, point: Points) -> float:
        """The period at a point."""
        value = float(point[self.name][self.index])
        if self.table is None:
            return value
        values, periods = self.table.by_value()
        return float(np.exp(np.interp(value, values, np.log(periods))))

    def as_values(self, periods: np.ndarray) -> np.ndarray:
        """The values of the variable that give these periods."""
        if self.table is None:
            return periods
        return np.interp(np.log(periods), np.log(self.table.periods), self.table.values)

    def _log_prior_mass(self, periods: np.ndarray) -> np.ndarray:
        """The log prior mass of a peak at each period, up to a constant.

        All peaks are equally wide in frequency, so on the log scale their width is proportional to the period.
        """
        return np.log(periods) - ((np.log(periods) - self.mu) / self.sigma) ** 2 / 2

    def _scored_peaks(self, times: np.ndarray, y: np.ndarray, multiple: int) -> tuple[np.ndarray, np.ndarray]:
        """The best peaks that are this harmonic of an allowed period, and the log likelihood of their sinusoids."""
        frequency, power = periodogram.peaks(times, y, multiple / self.longest, multiple / self.shortest)
        rough_gain = _log_likelihood_gain(len(y), np.minimum(power, 0.8))
        rough = rough_gain + self._log_prior_mass(multiple / frequency)
        count = int(np.clip(_REFITTED_ENTRIES // len(y), _PEAKS_TRIED, _MOST_PEAKS))
        frequency = frequency[np.argsort(-rough, kind="stable")[:count]]
        explained = periodogram.explained(times, y, frequency)
        return frequency, _log_likelihood_gain(len(y), np.minimum(explained, 0.999))

    def guesses(self, residual: np.ndarray) -> np.ndarray:
        """The peaks of each output's periodogram and their multiples, the likeliest first."""
        return self.scored_guesses(residual)[0]

    def scored_guesses(self, residual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The `guesses`, and roughly the log of each one's posterior mass, up to a constant."""
        found, scores = [], []
        series = [(self.times[rows], y) for rows in self.groups for y in residual[rows].T]
        narrow_prior = self.longest < _MULTIPLES_GUESSED * self.shortest
        for times, y in series[:_MOST_SERIES]:
            y = periodogram.without_trend(times, y)
            for multiple in range(1, _MULTIPLES_GUESSED + 1):
                # Under a narrow prior, the data may hold only an overtone of a period that it allows, so each
                # multiple has peaks of its own. Otherwise those of the first serve again.
                if multiple == 1 or narrow_prior:
                    frequency, gain = self._scored_peaks(times, y, multiple)
                periods = multiple / frequency
                allowed = periods <= self.longest
                # Without the division, every peak would bring all its multiples before the next had a turn.
                scores.append((gain / multiple + self._log_prior_mass(periods))[allowed])
                found.append(periods[allowed])
        order = np.argsort(-np.concatenate(scores), kind="stable")
        return np.concatenate(found)[order], np.concatenate(scores)[order]

    @cached_property
    def _window(self) -> np.ndarray:
        """The frequencies at which the times repeat: the peaks of the spectral window."""
        span = np.ptp(self.times)
        gap = np.median(np.diff(np.unique(self.times)))
        highest = min(_MOST_MULTIPLES / self.shortest, max(_WINDOW_CYCLES / span, 2 / gap))
        frequency, power = periodogram.peaks(self.times, np.ones(len(self.times)), 2 / span, highest)
        return np.sort(frequency[power / 2 > _ALIASING_POWER])[:_MOST_ALIASES]

    def aliases(self, period: float, multiple: int) -> np.ndarray:
        """The periods whose harmonic of this number looks like `period` at these times, except its plain multiple."""
        shifted = np.concatenate([1 / period + self._window, 1 / period - self._window])
        frequencies = np.abs(shifted) / multiple
        return 1 / frequencies[(frequencies * self.shortest < 1) & (frequencies * self.longest > 1)]


def _groups(problem: Problem) -> list[np.ndarray]:
    """The rows of each category that is an output of its own, largest first."""
    columns = problem.registry.anchors["output_columns"]
    codes = problem.data.X[:, columns[0]] if columns else np.zeros(problem.data.rows)
    return sorted((np.flatnonzero(codes == code) for code in np.unique(codes)), key=len, reverse=True)


def _tabulate(problem: Problem, period: Variable, variable: Variable, draws: np.ndarray) -> _Table | None:
    """Over the range of these draws. None unless the period is a monotone function of a scalar variable."""
    if variable.ndim or np.size(problem.registry.typical(period)) > 1:
        return None
    margin = np.ptp(draws) / 20
    values = np.union1d(draws, np.linspace(draws.min() - margin, draws.max() + margin, 5000))
    batch = pt.dvector()
    evaluator = Evaluator([vectorize_graph(period, {variable: batch})])
    periods = evaluator({batch: values} | problem.shared_values)[0].ravel()
    values, periods = values[periods > 0], periods[periods > 0]
    order = np.argsort(periods)
    monotone = abs(np.diff(order).sum()) == len(order) - 1  # The extremes lie at the two ends.
    return _Table(periods[order], values[order]) if monotone else None


def _range_of_user_prior(draws: np.ndarray, gaps: np.ndarray) -> tuple[float, float, float, float]:
    """A `Period`'s mu, sigma, shortest and longest, from draws of the period and the gaps between the times."""
    logs = np.log(np.abs(draws))
    mu = logs.mean()
    margin = np.ptp(logs) / 20
    floor = min(np.exp(mu), np.median(gaps)) / _CYCLES_PER_GAP**2  # A prior may reach all the way to zero.
    shortest = max(np.exp(logs.min() - margin), floor)
    return float(mu), float(logs.std()), shortest, np.exp(logs.max() + margin)


def _range_of_default_prior(mu: float, sigma: float, times: np.ndarray) -> tuple[float, float, float, float]:
    """The same under a default prior, where the times set the limits."""
    scales = Scales(times[:, None], times[:, None])
    resolved = scales.shortest_period.item()
    gap = scales.spacing.item()
    on_lattice = resolved >= gap  # There all shorter periods are aliases, so the prior's tail is far enough.
    tail = np.exp(mu - 3.5 * sigma)
    shortest = max(tail, resolved / 8) if on_lattice else gap / _CYCLES_PER_GAP
    return mu, sigma, shortest, 2 * np.ptp(times)


def find_periods(objective: Objective, rng: np.random.Generator) -> list[Period]:
    """Each entry of each period that is learned: under a default prior, a `Prior`, or the user's variable's."""
    problem = objective.problem
    names = {variable: name for name, variable in problem.unknowns.items()}
    prior_draws = None
    result = []
    for period, scales in problem.registry.periods.items():
        unknowns = [v for v in sources([period]) if v in names]
        if len(unknowns) != 1:
            continue
        (variable,) = unknowns
        name = names[variable]
        if prior_draws is None:
            prior_draws = objective.draw_own_priors(_PRIOR_DRAWS, rng)
        if is_random(variable) and name not in prior_draws:  # Its prior is flat.
            continue
        table = None
        if variable is not period:
            table = _tabulate(problem, period, variable, prior_draws[name])
            if table is None:
                continue
        shape = np.shape(problem.registry.typical(variable))
        for column, times in enumerate(scales.X.T):
            distinct = np.unique(times)
            if len(distinct) < _FEWEST_TIMES:
                continue
            # Either each column has its entry, or one entry serves them all.
            index: Any = (..., column) if np.prod(shape) > 1 else (..., *[0] * len(shape))
            if name in prior_draws:
                draws = prior_draws[name][index]
                if table is not None:
                    draws = np.interp(draws, *table.by_value())
                limits = _range_of_user_prior(draws, np.diff(distinct))
            else:
                default = problem.by_label[name].default
                mu, sigma = np.asarray(default.mu)[index], np.asarray(default.sigma)[index]
                limits = _range_of_default_prior(float(mu), float(sigma), times)
            result.append(Period(name, index, times, _groups(problem), *limits, table))
    return result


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
        self._every_mode = every_mode
        self._depth = DEPTH if every_mode else _BEST_ONLY_DEPTH

    def _maximize(self, start: Optimum, period: Period, values: np.ndarray, at_least: int) -> list[Optimum]:
        """Optimise from `start` with its period set to each of the `values`, and return the optima.

        Only the values that fit about as well as the best optimum are tried, but `at_least` so many.
        """
        if not len(values):
            return []
        points = _moved(self._objective, start, period, values)
        log_densities = self._objective.values(points)
        room = MOST_MODES - len(within_reach(self.optima, self._depth))
        count = max(at_least, min(room, int(np.sum(log_densities > self.optima[0].value - self._depth))))
        best = np.argsort(-log_densities, kind="stable")[:count]
        chosen = [points[k] for k in best if log_densities[k] > -np.inf]
        found = self._search.maximize_all(chosen, Reporter())
        self.optima = self._search.merged(self.optima, found)
        return found

    def _try_relatives(self, period: Period) -> None:
        """From the best optimum, try the peaks left in its residuals, and its fractions, aliases and multiples."""
        best = self.optima[0]
        point = self._objective.named(best.point)
        value = period.read(point)
        # S⁻¹e is what the model leaves unexplained, whitened, so a trend or red noise hides no peak in it.
        conditional = self._objective.problem.condition(point)
        unexplained = conditional.factorization.solve(conditional.residual)
        self._maximize(best, period, period.guesses(unexplained)[:_PEAKS_TRIED], at_least=2)
        self._maximize(best, period, value / np.arange(2, _MOST_FRACTIONS + 1), at_least=2)
        self._maximize(best, period, period.aliases(value, 1), at_least=0)
        nearest = best
        for multiple in range(2, _MOST_MULTIPLES + 1):
            if self.optima[0].value > best.value + MIN_GAIN:  # The multiples of the new best come next.
                return
            found = self._maximize(nearest, period, np.array([multiple * value]), at_least=1)
            if found:
                nearest = found[0]
            found += self._maximize(nearest, period, period.aliases(value, multiple), at_least=0)
            if multiple >= 3 and all(o.value < self.optima[0].value - self._depth for o in found):
                return

    def _try_weak_peaks(self, period: Period) -> None:
        """Where the signal is weak, the many peaks that chance makes have a notable mass between them."""
        values, scores = period.scored_guesses(self._objective.problem.likelihood.rough_residual)
        if not len(values):
            return
        masses = softmax(scores)
        mass_from_here = masses[::-1].cumsum()[::-1]
        values = values[mass_from_here > _NEGLIGIBLE_MASS][:_MOST_PEAKS]
        self._maximize(self.optima[0], period, values, at_least=len(values))

    def run(self, periods: list[Period]) -> list[Optimum]:
        for _ in range(_MOST_ROUNDS):
            before = self.optima[0].value
            for period in periods:
                self._try_relatives(period)
            if self.optima[0].value < before + MIN_GAIN:
                break
        if self._every_mode:
            for period in periods:
                self._try_weak_peaks(period)
        return self.optima

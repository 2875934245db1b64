"""The kernel for a series: one rich sum, whose priors let the parts that the data do not need shrink away."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesgp.data import Column
from bayesgp.data.calendar import DAYS_IN_MONTH, usual_gap
from bayesgp.kernels.base import Constant, Kernel
from bayesgp.kernels.changepoint import Changepoint
from bayesgp.kernels.periodic import Cosine, Periodic
from bayesgp.kernels.stationary import Matern12
from bayesgp.kernels.walks import IntegratedRandomWalk, RandomWalk
from bayesgp.priors import Around
from bayesgp.results.checks.residuals import ALARM, Residuals
from bayesgp.results.checks.structure import (
    HARMONICS,
    SHARP_HARMONICS,
    harmonics,
    is_long,
    resolved_harmonics,
)

# Each prior's median, as a multiple of its scale in `series_terms`, and its factor. They come from empirical Bayes on
# monthly series of the M3 competition, and from how well those series were then forecast.
PRIORS = {
    "level": (0.22, 2.7),
    "trend": (0.4, 2.7),
    "trend_length": (150.0, 10.0),
    "memory": (0.42, 2.7),
    "memory_length": (3.0, 2.2),
    "season": (0.8, 2.0),
    "season_shape": (0.7, 1.9),
    "sharp_shape": (0.2, 3.0),
    "season_length": (30.0, 3.3),
    "noise": (0.62, 2.0),
}
_HARMONICS_KEPT = 20  # Of a sharp season.
DENSE_ROWS = 1500  # Up to here, a term with no small state-space form is affordable.
# Under a link, most of the change from row to row may be the likelihood's scatter, which says nothing of the function.
_MOST_LINKED_CHANGE = 0.2
_SHORT_ROWS = 200
_SHIFT_CHANCE = 1.0


@dataclass(frozen=True)
class Season:
    """One that is not `exact` has its period learned, and may drift within a few cycles.

    A `sharp` one has detail far shorter than its period, as a week of hours has if its days differ in shape.
    """

    period: float
    exact: bool = True
    sharp: bool = False


@dataclass(frozen=True, eq=False)
class Series:
    """The rows of one series, or of several that the `labels` in the column `by` tell apart."""

    time: Column
    x: np.ndarray
    z: np.ndarray  # y, on the GP's own scale.
    by: str | None
    labels: np.ndarray
    has_noise: bool = True  # Whether the likelihood has a noise setting, and no link.
    local_time: bool = False  # Whether the seasons follow the clock through summer time.


@dataclass(frozen=True)
class Shift:
    """A sudden change of level."""

    location: float
    size: float


def _around(name: str, scale: float) -> Around:
    median, factor = PRIORS[name]
    return Around(float(f"{median * scale:.3g}"), factor)


def _length(name: str, scale: float, rows: int) -> Around | float:
    """A short series says next to nothing about these, and each one that is fixed makes sampling quicker."""
    prior = _around(name, scale)
    return prior if rows > _SHORT_ROWS else prior.median


@dataclass(frozen=True, eq=False)
class _Spectrum:
    """Some harmonics of a season, by their numbers, and the variance that each has in the rows."""

    numbers: np.ndarray
    variances: np.ndarray


def _harmonic_numbers(season: Season, seasons: Sequence[Season], x: np.ndarray) -> np.ndarray:
    """Without those that the rows cannot resolve, or that a shorter season has."""
    numbers = resolved_harmonics(x, season.period, SHARP_HARMONICS if season.sharp else HARMONICS)
    for other in seasons:
        if other.period < season.period:
            numbers = numbers[numbers % (season.period / other.period) != 0]
    return numbers


def _scales(
    x: np.ndarray, z: np.ndarray, series: np.ndarray, seasons: Sequence[Season]
) -> tuple[float, float, list[_Spectrum]]:
    """From the changes between rows of one series: the sd of the irregular part, the mean slope, and the seasons."""
    order = np.lexsort([x, series])
    x, z, within = x[order], z[order], np.diff(series[order]) == 0
    numbers = [_harmonic_numbers(season, seasons, x) for season in seasons]
    if not within.any():
        return float(z.std()) or 1.0, 0.0, [_Spectrum(own, np.zeros(len(own))) for own in numbers]
    frequencies = np.concatenate([[], *(own / s.period for own, s in zip(numbers, seasons, strict=True))])
    phases = np.outer(x - x.min(), 2 * np.pi * frequencies)
    design = np.column_stack([x / np.ptp(x), np.cos(phases), np.sin(phases)])
    design_changes, changes = np.diff(design, axis=0)[within], np.diff(z)[within]
    weights, _, rank, _ = np.linalg.lstsq(design_changes, changes, 1e-3)
    left = changes - design_changes @ weights
    left = np.clip(left, *np.quantile(left, [0.005, 0.995]))  # One wild row must not set the scale.
    irregular = np.sqrt(left @ left / max(len(left) - rank, 1) / 2)
    cosines, sines = np.hsplit(design[:, 1:] * weights[1:], 2)
    variances = np.split(np.var(cosines + sines, axis=0), np.cumsum([len(own) for own in numbers]))
    slope = changes.sum() / (np.diff(x)[within].sum() or 1.0)
    return (
        float(max(irregular, 1e-3 * z.std())) or 1.0,
        float(slope),
        list(map(_Spectrum, numbers, variances)),
    )


def _on_whole_steps(x: np.ndarray, period: float) -> bool:
    steps = np.append(np.diff(np.unique(x)), period) / usual_gap(x)
    return bool(np.abs(steps - steps.round()).max() < 1e-6)


def _sum_of_harmonics(season: Season, spectrum: _Spectrum, column: str) -> Kernel:
    """A sharp season keeps its strongest, at the variances that they have. A high one counts for more, as no other term mimics it."""
    numbers, shares = spectrum.numbers, spectrum.numbers**-1.5
    if season.sharp:
        kept = np.sort(np.argsort(-spectrum.variances * numbers)[:_HARMONICS_KEPT])
        numbers, shares = numbers[kept], spectrum.variances[kept]
    waves = (
        Cosine(period=season.period / k, variance=float(f"{share:.2g}"), columns=column)
        for k, share in zip(numbers.tolist(), shares / shares.sum(), strict=True)
    )
    return sum(waves)  # type: ignore[return-value]


def _pattern(season: Season, spectrum: _Spectrum, rows: Series, alone: bool) -> Kernel:
    """The part of a season's kernel that repeats."""
    period, x, column = season.period, rows.x, rows.time.name
    if not season.exact and alone:
        return Periodic(period=Around(period, 1.05), lengthscale=_around("season_shape", 1.5), columns=column)
    if not season.exact:  # Only its fundamental has shown in the residuals of the other seasons.
        return Cosine(period=Around(period, 1.05), columns=column)
    shape = _around("sharp_shape" if season.sharp else "season_shape", 1.0)
    if period == DAYS_IN_MONTH and season.sharp and len(x) <= DENSE_ROWS:
        return Periodic(period=1.0, lengthscale=shape, columns=column).warp("months")
    periodic = Periodic(period=period, lengthscale=shape, columns=column)
    if rows.local_time:
        return periodic.warp("local_time")
    if not is_long(x, period) and (_on_whole_steps(x, period) or len(x) < 600):
        return periodic
    # A sum of harmonics keeps the state small.
    return periodic if season.sharp and len(x) <= DENSE_ROWS else _sum_of_harmonics(season, spectrum, column)


def _drift(season: Season, sd: float, rows: int, column: str) -> Kernel:
    """The part that lets the pattern change."""
    if season.exact:
        length = _length("season_length", season.period, rows)
    else:
        length = _around("season_length", season.period / 4)
    return Matern12(length, sd=_around("season", sd), columns=column)


def series_terms(
    rows: Series, seasons: Sequence[Season], shifts: Sequence[Shift]
) -> tuple[list[Kernel], Around]:
    """The terms along time, and the prior of the noise sd."""
    x, time, by = rows.x, rows.time, rows.by
    step, seasons = usual_gap(x), sorted(seasons, key=lambda season: season.period)
    irregular, slope, spectra = _scales(x, rows.z, rows.labels, seasons)
    if not rows.has_noise and irregular > _MOST_LINKED_CHANGE:
        slope, irregular = slope * _MOST_LINKED_CHANGE / irregular, _MOST_LINKED_CHANGE
    # A quarter or a year gives the level and the slope more time to change than a month, for which the priors were learned.
    months = max(round(step / DAYS_IN_MONTH), 1) if time.kind == "date" else 1
    level_sd = irregular * np.sqrt(months / step)
    slope_sd = np.hypot(slope, irregular / step / 10) * months**0.25
    column = time.name
    where: dict = {"columns": column, "by": by}
    terms = [
        RandomWalk(sd=_around("level", level_sd), name="level", **where),
        IntegratedRandomWalk(
            _around("trend_length", step / months), sd=_around("trend", slope_sd), name="trend", **where
        ),
        Matern12(
            _length("memory_length", step, len(x)), sd=_around("memory", irregular), name="memory", **where
        ),
    ]
    for k, (season, spectrum) in enumerate(zip(seasons, spectra, strict=True)):
        sd = np.sqrt(spectrum.variances.sum() + (irregular / 3) ** 2)
        pattern = _pattern(season, spectrum, rows, alone=len(seasons) == 1)
        term = (pattern * _drift(season, sd, len(x), column))._with(by=by)
        terms.append(term.named("season" if len(seasons) == 1 else f"season{k + 1}"))
    for k, shift in enumerate(shifts):
        after = Constant(sd=float(f"{2 * shift.size:.3g}"))
        location = float(f"{shift.location:.12g}")
        terms.append(
            Changepoint(
                Constant(sd=0),
                after,
                location=location,
                width=float(f"{step / 50:.2g}"),
                along=column,
                name=f"shift{k + 1}",
            )
        )
    return terms, _around("noise", irregular)


def lacks_detail(r: Residuals, position: int, season: Season) -> bool:
    """Whether a season of a few harmonics leaves a pattern at higher ones."""
    x = r.X[:, position]
    if season.sharp or not season.exact or not is_long(x, season.period):
        return False
    return r.chance_of_pattern(harmonics(x, season.period, SHARP_HARMONICS)) < ALARM


def likeliest_shift(r: Residuals, position: int) -> Shift | None:
    """Where a step would best explain the residuals, if that is worth a trial. A step has no state-space form."""
    times, ranks = np.unique(r.X[:, position], return_inverse=True)
    if not 16 <= len(times) <= len(ranks) <= DENSE_ROWS:
        return None
    # Of a step that starts at each time.
    scores = np.cumsum(np.bincount(ranks, r.errors / r.variances)[::-1])[::-1]
    first = 3 + int(np.abs(scores[3:-2]).argmax())
    step = 1.0 * (ranks >= first)[:, None]
    if len(times) * r.chance_of_pattern(step) > _SHIFT_CHANCE:
        return None
    return Shift((times[first - 1] + times[first]) / 2, abs(scores[first]) / (step.T @ r.solve(step)).item())

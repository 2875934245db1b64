"""The kernel for a series: one rich sum, whose priors let the parts that the data do not need shrink away."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesgp.data.calendar import usual_gap
from bayesgp.kernels.base import Constant, Kernel
from bayesgp.kernels.changepoint import Changepoint
from bayesgp.kernels.periodic import Cosine, Periodic
from bayesgp.kernels.stationary import Matern12
from bayesgp.kernels.walks import IntegratedRandomWalk, RandomWalk
from bayesgp.priors import Around
from bayesgp.results.checks.residuals import Residuals
from bayesgp.results.checks.structure import harmonics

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
    "season_length": (30.0, 3.3),
    "noise": (0.62, 2.0),
}
_MOST_STEPS, _HARMONICS = 24, 6  # A longer season is a few harmonics, which keeps its state small.
_SHORT_ROWS = 200
_SHIFT_ROWS, _SHIFT_CHANCE = 1500, 1.0


@dataclass(frozen=True)
class Season:
    """One that is not `exact` has its period learned, and may drift within a few cycles."""

    period: float
    exact: bool = True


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


def _scales(
    x: np.ndarray, z: np.ndarray, series: np.ndarray, seasons: Sequence[Season]
) -> tuple[float, float, list[float]]:
    """From the changes between rows of one series: the sd of the irregular part, the mean slope, and each season's sd."""
    order = np.lexsort([x, series])
    x, z, within = x[order], z[order], np.diff(series[order]) == 0
    if not within.any():
        return float(z.std()) or 1.0, 0.0, [0.0] * len(seasons)
    waves = [harmonics(x, season.period) for season in seasons]
    design, changes = np.diff(np.column_stack([x / np.ptp(x), *waves]), axis=0)[within], np.diff(z)[within]
    weights, _, rank, _ = np.linalg.lstsq(design, changes, 1e-3)
    left = changes - design @ weights
    left = np.clip(left, *np.quantile(left, [0.005, 0.995]))  # One wild row must not set the scale.
    irregular = np.sqrt(left @ left / max(len(left) - rank, 1) / 2)
    parts = np.split(weights[1:], np.cumsum([wave.shape[1] for wave in waves]))
    sds = [float(np.std(wave @ part)) for wave, part in zip(waves, parts, strict=False)]
    return (
        float(max(irregular, 1e-3 * z.std())) or 1.0,
        float(changes.sum() / (np.diff(x)[within].sum() or 1.0)),
        sds,
    )


def _season(season: Season, sd: float, x: np.ndarray, column: str, shorter: Sequence[Season]) -> Kernel:
    period, steps = season.period, season.period / usual_gap(x)
    drift = Matern12(
        _length("season_length", period, len(x)) if season.exact else _around("season_length", period / 4),
        sd=_around("season", sd),
        columns=column,
    )
    if not season.exact:
        return (
            Periodic(period=Around(period, 1.05), lengthscale=_around("season_shape", 1.5), columns=column)
            * drift
        )
    whole = (
        abs(steps - round(steps)) < 1e-6
        and np.abs((gaps := np.diff(np.unique(x)) / usual_gap(x)) - gaps.round()).max() < 1e-6
    )
    if steps <= _MOST_STEPS + 0.5 and (whole or len(x) < 600):
        return Periodic(period=period, lengthscale=_around("season_shape", 1.0), columns=column) * drift
    numbers = [
        k
        for k in range(1, _HARMONICS + 1)
        if k <= steps / 2 + 0.1 and all(period / k != s.period for s in shorter)
    ]
    shares = np.array(numbers, dtype=float) ** -1.5
    waves = (
        Cosine(period=period / k, variance=round(share, 3), columns=column)
        for k, share in zip(numbers, shares / shares.sum(), strict=True)
    )
    return sum(waves) * drift  # type: ignore[return-value]


def series_terms(
    x: np.ndarray,
    z: np.ndarray,
    series: np.ndarray,
    column: str,
    by: str | None,
    seasons: Sequence[Season],
    shifts: Sequence[Shift],
) -> tuple[list[Kernel], Around]:
    """The terms along `column`, and the prior of the noise sd. z is y on the GP's own scale, and `series` tells series apart."""
    step, seasons = usual_gap(x), sorted(seasons, key=lambda season: season.period)
    irregular, slope, season_sds = _scales(x, z, series, seasons)
    where: dict = {"columns": column, "by": by}
    slope_sd = np.hypot(slope, irregular / step / 10)
    terms = [
        RandomWalk(sd=_around("level", irregular / np.sqrt(step)), name="level", **where),
        IntegratedRandomWalk(
            _around("trend_length", step), sd=_around("trend", slope_sd), name="trend", **where
        ),
        Matern12(
            _length("memory_length", step, len(x)), sd=_around("memory", irregular), name="memory", **where
        ),
    ]
    for k, (season, sd) in enumerate(zip(seasons, season_sds, strict=True)):
        term = _season(season, np.hypot(sd, irregular / 3), x, column, seasons[:k])._with(by=by)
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


def likeliest_shift(r: Residuals, position: int) -> Shift | None:
    """Where a step would best explain the residuals, if that is worth a trial. A step has no state-space form."""
    times, ranks = np.unique(r.X[:, position], return_inverse=True)
    if not 16 <= len(times) <= len(ranks) <= _SHIFT_ROWS:
        return None
    # Of a step that starts at each time.
    scores = np.cumsum(np.bincount(ranks, r.errors / r.variances)[::-1])[::-1]
    first = 3 + int(np.abs(scores[3:-2]).argmax())
    step = 1.0 * (ranks >= first)[:, None]
    if len(times) * r.chance_of_pattern(step) > _SHIFT_CHANCE:
        return None
    return Shift((times[first - 1] + times[first]) / 2, abs(scores[first]) / (step.T @ r.solve(step)).item())

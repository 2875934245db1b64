"""Checks for a pattern along the inputs that the kernel lacks."""

import numpy as np

from bayesgp.data import Column, clock
from bayesgp.data.calendar import DAYS_IN_MONTH, regular_step, usual_gap
from bayesgp.kernels import periodogram
from bayesgp.kernels.metrics import geographic_columns
from bayesgp.kernels.structure import leaves
from bayesgp.kernels.walks import Walk
from bayesgp.results.checks.finding import Finding, quoted
from bayesgp.results.checks.residuals import ALARM, Residuals

CALENDAR = {1.0: "day", 7.0: "week", DAYS_IN_MONTH: "month", 365.25: "year"}
_USUAL_STEPS = (4, 7, 12, 24, 52, 168)  # Of seasons, where rows are only numbered.
HARMONICS, SHARP_HARMONICS = 6, 84  # Of a smooth season, and of one with fine detail.
_MOST_STEPS = 24  # Of a short season.
_PEAKS = 3
_LINE_NATS = 4.0  # By so much a straight line must beat the fit.


def _time(r: Residuals) -> int | None:
    """The column along which a forecast would run."""
    dated = [k for k in r.quantities if r.columns[k].kind == "date"]
    candidates = dated or r.quantities
    return candidates[0] if len(candidates) == 1 and len(np.unique(r.X[:, candidates[0]])) >= 12 else None


def _line_is_better(r: Residuals, x: np.ndarray) -> bool:
    """A long length scale can pass for a line within the data, and then leaves no pattern in the residuals."""
    if not r.gaussian:
        return False
    scatter = np.var(r.residual - np.polyval(np.polyfit(x, r.residual, 1), x))
    fitted = -sum(r.conditional.factorization.terms(r.residual[:, None]))
    return bool(
        scatter < 0.5 * r.residual.var()
        and -len(x) * (np.log(scatter + 1e-300) + 1) / 2 > fitted + _LINE_NATS
    )


def lost_trend(r: Residuals) -> Finding | None:
    """The rows have a trend, and half their span ahead the forecast has fallen well behind it."""
    problem, k = r.problem, _time(r)
    if k is None or len(r.quantities) > 1 or problem.kernel.has(Walk) or r.columns[k].role == "positive":
        return None
    x = (r.X[:, k] - r.X[:, k].mean()) / np.ptp(r.X[:, k])
    if not (r.chance_of_pattern(x[:, None]) < ALARM or _line_is_better(r, x)):
        return None
    slope, level = np.polyfit(x, r.residual, 1, w=r.variances**-0.5)
    ahead = np.repeat(r.X[[x.argmax()]], 8, axis=0)
    later = np.linspace(0.4, 0.6, 8)
    ahead[:, k] += later * np.ptp(r.X[:, k])
    forecast = r.conditional.mean(problem.function, ahead)[:, r.output].mean() / r.conditional.scale[r.output]
    if (level + slope * (x.max() + 0.5) - forecast) / slope < 0.1 or abs(slope) < r.residual.std():
        return None
    name = r.columns[k].name
    return Finding(
        "trend",
        f"{r.name} has a {'rising' if slope > 0 else 'falling'} trend along {name}, which a forecast would lose as it turns back to the average",
        f"use mean=[{name!r}], or add bg.IntegratedRandomWalk() to the kernel",
        "pass --mean linear, or add IntegratedRandomWalk() to --kernel",
        columns=[name],
    )


def expected_periods(column: Column, x: np.ndarray) -> list[float]:
    """Those of the calendar, or of numbered steps, that the rows resolve and repeat."""
    gap = regular_step(x) or usual_gap(x)
    if column.kind == "date":
        periods = list(CALENDAR)
    elif regular_step(x):
        periods = [float(f"{count * gap:.10g}") for count in _USUAL_STEPS]
        periods = [
            round(period) if abs(period - round(period)) < 2e-3 * period else period for period in periods
        ]
    else:
        periods = []
    return [period for period in periods if 1.9 * gap < period < np.ptp(x) / 1.4]


def is_long(x: np.ndarray, period: float) -> bool:
    """Whether a season has so many steps that its first few harmonics may miss much of it."""
    return period / usual_gap(x) > _MOST_STEPS + 0.5


def resolved_harmonics(x: np.ndarray, period: float, most: int) -> np.ndarray:
    """The numbers of those that the rows resolve, from 1."""
    return np.arange(1, int(np.clip(period / usual_gap(x) / 2 + 0.1, 1, most)) + 1)


def harmonics(x: np.ndarray, period: float, most: int) -> np.ndarray:
    cycles = clock.months()(x) if period == DAYS_IN_MONTH else (x - x.min()) / period
    phases = np.outer(cycles, 2 * np.pi * resolved_harmonics(x, period, most))
    return np.hstack([np.cos(phases), np.sin(phases)])


def _likeliest_season(r: Residuals, k: int) -> tuple[float, bool, bool] | None:
    """Its period, whether that is an expected one, and whether it shows only with its high harmonics."""
    x = r.X[:, k]
    parts = leaves(r.problem.kernel, range(len(r.columns)))
    periods: list = [leaf.settings["period"] for leaf, own in parts if leaf.repeats and k in own]
    known = [float(np.max(r.conditional.values.get(period, np.nan))) for period in periods]

    def is_new(period: float) -> bool:
        return not any(abs(other / period - 1) < 0.02 for other in known)

    def likeliest(periods: list[float], most: int, tests: int) -> tuple[float, float]:
        """The least p-value, times the number of tests that it stands for, and its period."""
        chances = [(tests * r.chance_of_pattern(harmonics(x, period, most)), period) for period in periods]
        return min(chances, default=(1.0, np.nan))

    expected = list(filter(is_new, expected_periods(r.columns[k], x)))
    peaks = periodogram.peaks(x, r.errors / r.variances, 2.5 / np.ptp(x), 0.5 / usual_gap(x))
    chance, period = likeliest(expected, HARMONICS, len(expected))
    peak_chance, peak = likeliest(list(filter(is_new, 1 / peaks.frequency[:_PEAKS])), 1, len(x))

    def explains_peak(period: float) -> bool:
        return abs(period / peak - max(round(period / peak), 1)) < period / np.ptp(x) / 4

    # A peak that is no harmonic of an expected period, and clearer, is a cycle of its own.
    if chance < ALARM and (chance < peak_chance or explains_peak(period)):
        return period, True, False
    long = [period for period in expected if is_long(x, period)]
    sharp_chance, period = likeliest(long, SHARP_HARMONICS, len(expected))
    if sharp_chance < min(ALARM, peak_chance):
        return period, True, True
    return (float(f"{peak:.4g}"), False, False) if peak_chance < ALARM else None


def follows_clock(column: Column, x: np.ndarray) -> bool:
    """Whether the rows resolve hours, in a time zone whose clocks change among them or within a year."""
    return usual_gap(x) < 0.5 and clock.clocks_change(column.timezone, x.min(), x.max() + 366)


def lost_season(r: Residuals) -> Finding | None:
    """Among the periods that are to be expected, and failing those, the peaks of a periodogram."""
    if (k := _time(r)) is None or (found := _likeliest_season(r, k)) is None:
        return None
    (period, exact, sharp), column = found, r.columns[k]
    on_calendar = exact and column.kind == "date"
    every = CALENDAR[period] if on_calendar else f"{period:.6g}{'' if column.kind == 'number' else ' days'}"
    if not exact:
        term = f"Periodic(columns={column.name!r})"
    elif every == "month":
        term = f"Periodic(period=1, columns={column.name!r}).warp('months')"
    else:
        warp = ".warp('local_time')" if follows_clock(column, r.X[:, k]) else ""
        term = f"Periodic(period={period:.10g}, columns={column.name!r}){warp}"
    return Finding(
        "season",
        f"{r.name} has a season that repeats every {every} along {column.name}, which a forecast would lose",
        f"add bg.{term} to the kernel",
        f"add {term} to --kernel",
        columns=[column.name],
        period=period,
        exact=exact,
        sharp=sharp,
    )


def spanning_decades(columns: tuple[Column, ...], X: np.ndarray, among: list[int]) -> list[int]:
    """The positive columns in which most rows crowd at the low end."""
    plain = [
        k for k in among if columns[k].kind == "number" and columns[k].role is None and X[:, k].min() > 0
    ]
    return [
        k for k in plain if X[:, k].max() > 30 * X[:, k].min() and np.median(X[:, k]) < 0.15 * X[:, k].max()
    ]


def decades(r: Residuals) -> Finding | None:
    """A column that spans decades, and the residuals have a pattern in its logarithm."""
    candidates, found = spanning_decades(r.columns, r.X, r.quantities), []
    for k in candidates:
        logs = np.log(r.X[:, k])
        basis = np.cos(np.outer((logs - logs.min()) / np.ptp(logs), np.pi * np.arange(1, 7)))
        if r.chance_of_pattern(basis) < 2 * ALARM / len(candidates):
            found.append(r.columns[k].name)
    if not found:
        return None
    return Finding(
        "decades",
        f"{', '.join(found)} spans decades, and {r.name} follows its logarithm",
        f"use kernel.warp('log', columns={found!r})",
        f"add .warp('log', columns={found!r}) to --kernel",
        columns=found,
    )


def wrapping_longitudes(r: Residuals) -> Finding | None:
    globe = geographic_columns(r.problem.data.inputs, r.X)
    if (
        not globe
        or globe[0] not in r.quantities
        or r.columns[globe[0]].role == "longitude"
        or np.ptp(r.X[:, globe[0]]) < 300
    ):
        return None
    names = [r.columns[k].name for k in globe]
    term = f"Matern52(columns={names!r}, metric='sphere')"
    return Finding(
        "longitudes",
        f"The longitudes in {names[0]} wrap around the globe, and the kernel takes their two ends as far apart",
        f"use bg.{term}",
        f"pass --kernel {quoted(term)}",
        columns=names,
    )

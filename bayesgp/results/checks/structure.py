"""Checks for a pattern along the inputs that the kernel lacks."""

import numpy as np

from bayesgp.data import Column
from bayesgp.data.calendar import regular_step, usual_gap
from bayesgp.kernels import periodogram
from bayesgp.kernels.metrics import geographic_columns
from bayesgp.kernels.structure import leaves
from bayesgp.kernels.walks import Walk
from bayesgp.results.checks.finding import Finding, quoted
from bayesgp.results.checks.residuals import ALARM, Residuals

CALENDAR = {1.0: "day", 7.0: "week", 365.25: "year"}
_USUAL_STEPS = (4, 7, 12, 24, 52, 168)  # Of seasons, where rows are only numbered.
_HARMONICS, _PEAKS = 6, 3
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


def harmonics(x: np.ndarray, period: float, most: int = _HARMONICS) -> np.ndarray:
    count = int(np.clip(period / usual_gap(x) / 2 + 0.1, 1, most))
    phases = np.outer(x - x.min(), 2 * np.pi / period * np.arange(1, count + 1))
    return np.hstack([np.cos(phases), np.sin(phases)])


def lost_season(r: Residuals) -> Finding | None:
    """Among the periods that are to be expected, and failing those, the peaks of a periodogram."""
    if (k := _time(r)) is None:
        return None
    x, column = r.X[:, k], r.columns[k]
    parts = [
        leaf for leaf, own in leaves(r.problem.kernel, range(len(r.columns))) if leaf.repeats and k in own
    ]
    known = [float(np.max(r.conditional.values.get(leaf.settings["period"], np.nan))) for leaf in parts]  # type: ignore[arg-type]

    def is_new(period: float) -> bool:
        return not any(abs(other / period - 1) < 0.02 for other in known)

    expected = list(filter(is_new, expected_periods(column, x)))
    chances = {period: len(expected) * r.chance_of_pattern(harmonics(x, period)) for period in expected}
    peaks = periodogram.peaks(x, r.errors / r.variances, 2.5 / np.ptp(x), 0.5 / usual_gap(x)).frequency[
        :_PEAKS
    ]
    others = {
        period: len(x) * r.chance_of_pattern(harmonics(x, period, 1))
        for period in 1 / peaks
        if is_new(period)
    }
    # A peak that is no harmonic of an expected period, and far clearer, is a cycle of its own.
    best = min(chances, key=chances.__getitem__, default=None)
    peak = min(others, key=others.__getitem__, default=None)
    if (
        best is not None
        and chances[best] < ALARM
        and (
            peak is None
            or others[peak] > chances[best]
            or abs(best / peak - max(round(best / peak), 1)) < best / np.ptp(x) / 4
        )
    ):
        period, exact = best, True
    elif peak is not None and others[peak] < ALARM:
        period, exact = float(f"{peak:.4g}"), False
    else:
        return None
    every = CALENDAR[period] if exact and column.kind == "date" else f"{period:.6g}"
    if column.kind != "number" and every not in CALENDAR.values():
        every += " days"
    term = (
        f"Periodic(period={period:.10g}, columns={column.name!r})"
        if exact
        else f"Periodic(columns={column.name!r})"
    )
    return Finding(
        "season",
        f"{r.name} has a season that repeats every {every} along {column.name}, which a forecast would lose",
        f"add bg.{term} to the kernel",
        f"add {term} to --kernel",
        columns=[column.name],
        period=period,
        exact=exact,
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

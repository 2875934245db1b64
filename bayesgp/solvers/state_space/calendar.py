"""Rows on a regular calendar. A period of a whole number of steps has only so many lags, and so an exact state."""

from dataclasses import dataclass

import numpy as np

from bayesgp._compiler.graph import Values
from bayesgp.kernels.periodic import Periodic
from bayesgp.kernels.structure import leaves
from bayesgp.solvers.base import System

_MOST_STEPS = 60  # In a period. A longer one takes fewer states as a series.
_OFF_STEP = 1e-6  # As far as round-off takes dates from their step.


@dataclass(frozen=True, eq=False)
class Calendar:
    """The rows lie whole `step`s from the `origin`. `periods` has those of the fixed Periodic kernels, in steps."""

    origin: float
    step: float
    periods: dict[Periodic, int]

    def holds(self, times: np.ndarray) -> np.ndarray:
        steps = (times - self.origin) / self.step
        return np.abs(steps - steps.round()) < _OFF_STEP

    def require_periods(self, values: Values) -> None:
        """A plot may vary a fixed period, but the state is exact only at the one that it was made for."""
        for kernel, steps in self.periods.items():
            if np.abs(values[kernel.period] / self.step - steps) > 2 * _OFF_STEP:
                raise ValueError(
                    f"StateSpace is prepared for the fixed period {steps * self.step:g}, and is not exact at any other. "
                    "To vary it, give the GP solver=bg.Dense()."
                )


def find_calendar(system: System) -> Calendar | None:
    """None unless it makes some Periodic kernel exact."""
    fixed = {h.symbol: h.typical for h in system.registry.hyperparameters if not h.learned}
    found = [
        (leaf, own)
        for leaf, own in leaves(system.kernel, range(system.function.columns))
        if type(leaf) is Periodic and leaf.period in fixed and len(own) == 1
    ]
    if not found or not system.registry.anchors.get("whole_periods", True):
        return None
    _, (column,) = found[0]
    times = np.unique(system.data.X[:, column])
    if len(times) < 2:
        return None
    span = np.ptp(times)
    step = span / np.round(np.diff(times) / np.diff(times).min()).sum()
    steps = {leaf: float(fixed[leaf.period]) / step for leaf, _ in found}
    # The phase must not drift over the whole span.
    whole = {
        leaf: round(count)
        for leaf, count in steps.items()
        if count < _MOST_STEPS + 0.5 and abs(count - round(count)) * max(span / step / count, 1) < _OFF_STEP
    }
    calendar = Calendar(times[0], step, whole)
    return calendar if whole and calendar.holds(times).all() else None

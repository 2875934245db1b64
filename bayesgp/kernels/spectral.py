"""A kernel whose spectrum is a mixture of Gaussians."""

from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from bayesgp.kernels import periodogram
from bayesgp.kernels.base import Kernel
from bayesgp.kernels.binding import Context
from bayesgp.priors import Scales, defaults
from bayesgp.priors.hyperparameters import Coords, Derived, Parameter

_MOST_COMPONENTS = 20


def _lines(x: np.ndarray, y: np.ndarray, count: int) -> np.ndarray:
    """Periodogram peaks, each found once the earlier ones are taken out, which removes their side lobes."""
    x, y = x - x.mean(), periodogram.without_trend(x, y)
    found = []
    scales = Scales(x[:, None], y[:, None])
    lowest, highest = 0.5 / scales.span.item(), 1 / scales.shortest_period.item()
    for _ in range(count):
        frequencies = periodogram.peaks(x, y, lowest, highest).frequency
        found.append(1 / frequencies[0] if len(frequencies) else 1 / lowest)
        phase = 2 * np.pi * x / found[-1]
        design = np.column_stack([np.cos(phase), np.sin(phase)])
        y = y - design @ np.linalg.lstsq(design, y)[0]
    return np.array(found)


def _period_guesses(scales: Scales, count: int) -> np.ndarray:
    """Guesses × components × columns, ascending: the strongest lines, and fewer of them beside trends."""
    lines = np.column_stack([_lines(x, scales.residual[:, 0], count) for x in scales.X.T])
    trends = scales.span * 4.0 ** np.arange(1, 3)[:, None]
    # The weakest lines give way to none, one or two periods far beyond the span, which act as trends.
    guesses = np.sort([np.vstack([lines[: count - k], trends[:k]]) for k in range(min(count, 3))], axis=1)
    return guesses * (1 + 1e-4 * np.arange(count))[:, None]  # No two may be equal.


class SpectralMixture(Kernel):
    """Several oscillations, each of which forgets its phase over its own length scale (Wilson and Adams 2013).

    ::

        k(x, x') = variance × Σ weight exp(-r²/2) Π cos(2π (x - x') / period)
        r = |(x - x') / lengthscale|,   Σ over the components,   Π over the columns

    Components have no order of their own, so every relabelling would be a mode. On one column, periods that
    are left out are therefore learned in ascending order: `shortest_period`, and each next one longer by the
    fraction `period_step`. Weights that are left out are learned as `weight_ratio`, over the first.
    `fit.derived` has `period` and `weight` themselves.

    Parameters
    ----------
    components : int
        How many oscillations, from 1 to 20.
    period, lengthscale : hyperparameter, optional
        A value for each component (× column).
    weight : hyperparameter, optional
        A value for each component. They are scaled to sum to one.
    variance, sd : hyperparameter, optional
        The factor in front of the formula, or its square root. Give at most one.
    columns : str, int or list, optional
        The columns to read, by name or position. All by default.
    by : str or int, optional
        A column of labels. Each group then gets an independent function.
    isotropic : bool
        Whether the columns share each hyperparameter, in place of having one each.
    name : str, optional
        Prefixes the hyperparameters, and names the term as a component.

    Examples
    --------
    >>> two_cycles = bg.SpectralMixture(2, period=[7, 365.25])
    """

    period = Parameter()
    lengthscale = Parameter()
    weight = Parameter()
    can_be_isotropic = True

    def __init__(self, components: int = 3, **keywords: Any) -> None:
        super().__init__(**keywords)
        if not isinstance(components, int | np.integer) or not 1 <= components <= _MOST_COMPONENTS:
            raise ValueError(
                f"components must be a whole number from 1 to {_MOST_COMPONENTS}, not {components!r}."
            )
        self.components = int(components)

    def _ascending_periods(self, context: Context, scales: Scales) -> Variable:
        add, prefix, count = context.registry.add, context.prefix, self.components
        lowest, step = defaults.ascending_periods(scales, count)

        def shortest_guesses(scales: Scales) -> np.ndarray:
            return _period_guesses(scales, count)[:, 0, 0]

        def step_guesses(scales: Scales) -> np.ndarray:
            return np.expm1(np.diff(np.log(_period_guesses(scales, count)[..., 0])))

        first = add(f"{prefix}shortest_period", None, lowest, scales=scales, guesses=shortest_guesses)
        steps = add(
            f"{prefix}period_step",
            None,
            step,
            {f"{prefix}later_component": range(1, count)},
            scales=scales,
            guesses=step_guesses,
        )
        earlier_steps = np.tri(count, count - 1, -1)  # Row q sums the steps that lead to component q.
        return first * pt.exp(pt.dot(earlier_steps, pt.log1p(steps) + pt.zeros(count - 1)))

    def _unordered_periods(self, context: Context, scales: Scales, coords: Coords) -> Variable:
        count, width = self.components, context.X.shape[1]
        # Rows scattered over several columns resolve far less than each column's own spacing suggests.
        default = defaults.period(scales) if width == 1 else defaults.lengthscale(scales)

        def guesses(scales: Scales) -> np.ndarray:
            """The periodogram's peaks. Periods spread over the prior stand in for those far below it."""
            peaks = _period_guesses(scales, count)
            if self.isotropic:
                peaks = peaks[..., :1]
            spread = default.at(np.linspace(-1, 1, count)[:, None])
            return np.where(peaks > default.at(-2.5), peaks, spread)

        name = f"{context.prefix}period"
        return context.registry.add(name, self.period, default, coords, scales=scales, guesses=guesses)

    def _weights(self, context: Context, by_component: Coords) -> Variable:
        """One for each component, before they are scaled to sum to one."""
        registry, prefix, count = context.registry, context.prefix, self.components
        if self.weight is not None:
            given = registry.add(f"{prefix}weight", self.weight, defaults.ratio(), by_component)
            return given + pt.zeros(count)
        if count == 1:
            return pt.ones(1)
        later = {f"{prefix}later_component": range(1, count)}
        ratio = registry.add(f"{prefix}weight_ratio", None, defaults.ratio(sigma=2.5), later)
        weight = pt.concatenate([pt.ones(1), ratio + pt.zeros(count - 1)])
        registry.derived[f"{prefix}weight"] = Derived(weight / weight.sum(), by_component)
        return weight

    def _bind_parameters(self, context: Context) -> Self:
        registry, prefix, count = context.registry, context.prefix, self.components
        scales, width = Scales(context.X, context.residual, self.isotropic), context.X.shape[1]
        by_component = {f"{prefix}component": range(count)}
        coords = by_component if self.isotropic else by_component | context.column_coords
        per_component = 1 if self.isotropic else width  # How many periods and length scales each has.

        def as_table(values: Variable) -> Variable:
            """components × columns."""
            if values.ndim:
                values = values.reshape((count, per_component))
            return values + pt.zeros((count, width))

        if self.period is None and per_component == 1 and count > 1:
            period = self._ascending_periods(context, scales)
            registry.derived[f"{prefix}period"] = Derived(period, by_component)
        else:
            period = self._unordered_periods(context, scales, coords)
        default = defaults.coherence(scales)
        lengthscale = registry.add(
            f"{prefix}lengthscale", self.lengthscale, default, coords, "lengthscale", scales
        )
        weight = self._weights(context, by_component)
        return self._with(
            {
                "period": as_table(period),
                "lengthscale": as_table(lengthscale),
                "weight": weight / weight.sum(),
            }
        )

    def formula(self, x1: Variable, x2: Variable) -> Variable:
        lag = (x1 - x2)[..., None, :]
        envelope = pt.exp(-0.5 * pt.sum(pt.sqr(lag) * pt.sqr(1 / self.lengthscale), axis=-1))
        wave = pt.prod(pt.cos(lag * (2 * np.pi / self.period)), axis=-1, no_zeros_in_input=True)
        return pt.sum(self.weight * envelope * wave, axis=-1)

    def spectrum(self, omega: Variable) -> Variable:
        """Along each column, a component is two Gaussians, at plus and minus its frequency."""
        omega, centre = omega[:, None, :], 2 * np.pi / self.period
        above = pt.exp(-0.5 * pt.sqr((omega - centre) * self.lengthscale))
        below = pt.exp(-0.5 * pt.sqr((omega + centre) * self.lengthscale))
        along = np.sqrt(np.pi / 2) * self.lengthscale * (above + below)
        return pt.sum(self.weight * pt.prod(along, axis=-1), axis=-1)

    def level(self, x: Variable) -> Variable:
        return self.variance

    def _arguments(self) -> list[str]:
        return [str(self.components), *super()._arguments()]

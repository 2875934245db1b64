"""Sliders for a GP's hyperparameters, in a notebook."""

import io
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bayesgp._utils.days import to_days
from bayesgp.gp import GP
from bayesgp.kernels.base import Kernel
from bayesgp.plot.axes import positions
from bayesgp.plot.inspection import Entry, Inspection
from bayesgp.plot.slices import Slice

try:
    import ipywidgets as widgets
except ImportError as error:
    raise ImportError("bg.explore needs ipywidgets: pip install ipywidgets.") from error

_STEPS = 1_000_000  # The browser rounds every value to a step, the button's estimate included.


def _default_range(entry: Entry, value: float) -> tuple:
    """Most of the default prior, and the starting value."""
    if entry.default is not None:
        low, high = entry.default.at([-3.0, 3.0])
    else:
        low, high = (
            (value / 30, value * 30) if entry.positive else value + np.array([-3, 3]) * (abs(value) or 1)
        )
    low, high = min(low, value), max(high, value)
    return (low, high, "log") if entry.positive and low > 0 else (low, high)


def _slider(name: str, entry: Entry, value: float, ends: Sequence) -> Any:
    low, high = to_days(list(ends[:2]))
    logarithmic = tuple(ends[2:]) == ("log",)
    if (
        len(ends) != 2 + logarithmic
        or not (0 if entry.positive else -np.inf) <= low < high
        or (logarithmic and low <= 0)
    ):
        raise ValueError(
            f"The range of {name} must be (low, high) or (low, high, 'log') among its values, not {ends!r}."
        )
    value = float(np.clip(value, low, high))
    low, high = np.log10([low, high]) if logarithmic else (low, high)
    return (widgets.FloatLogSlider if logarithmic else widgets.FloatSlider)(
        value=value,
        min=low,
        max=high,
        step=(high - low) / _STEPS,
        description=name,
        readout_format=".4g",
        style={"description_width": "14em"},
        layout={"width": "680px"},
    )


def _set(slider: Any, value: float) -> None:
    """Move a slider, and lengthen it if the value lies beyond an end."""
    place = np.log10(max(value, 1e-300)) if isinstance(slider, widgets.FloatLogSlider) else value
    slider.min, slider.max = min(slider.min, place), max(slider.max, place)
    slider.value = value


class Explorer(widgets.VBox):
    """The widget that `explore` returns.

    `sliders` holds the sliders by name. `terms` (data fit and complexity), `prediction` and `figure` follow
    them, and `optimize` is what the button does.
    """

    def __init__(
        self,
        view: Inspection,
        line: Slice,
        x: np.ndarray,
        output: int,
        ranges: Mapping,
        truth: Callable | None,
    ) -> None:
        self._view, self._line, self._x, self._output = view, line, x, output
        self._bands: list[Any] = []
        self._jumping = False
        for name in ranges.keys() - {entry.name for entry in view.entries.values()}:
            view.entry(name)
        self.sliders = {}
        for name, entry in view.entries.items():
            value, ends = float(entry.of(view.point)), ranges.get(name, ranges.get(entry.name))
            if entry.learned or ends is not None or entry.name != view.problem.label("mean"):
                self.sliders[name] = _slider(
                    name, entry, value, _default_range(entry, value) if ends is None else ends
                )
                self.sliders[name].observe(self._redraw, "value")
        self.button = widgets.Button(description="Jump to type-II ML", layout={"width": "14em"})
        self.button.on_click(self.optimize)
        self.picture = widgets.Image(format="png", layout={"width": "700px"})
        super().__init__([self.picture, *self.sliders.values(), self.button])

        # Fixed margins and limits: working them out again would take most of a redraw.
        self.figure = Figure(figsize=(7.0, 3.6), dpi=100)
        self._ax = self.figure.add_axes((0.1, 0.13, 0.88, 0.74))
        rows, where = line.rows(), positions(line.column, x)
        y = view.data.y[rows if len(rows) else slice(None), output]
        line.draw_data(self._ax, output)
        if truth is not None:
            true = np.ravel(truth(line.column.decode(x)))
            self._ax.plot(where, true, "--", color="C1", lw=1.2, label="true function")
            y = np.r_[y, true]
        line.label(self._ax, view.data.outputs.names[output])
        self._caption, margin = self._ax.get_title(), 0.8 * np.ptp(y) or 1.0
        self._ax.set(xlim=where[[0, -1]], ylim=(y.min() - margin, y.max() + margin))
        self._update()
        self._ax.legend(loc="upper center", ncols=5, fontsize="small", frameon=False)
        self._render()

    def _update(self) -> None:
        point = self._view.moved({name: slider.value for name, slider in self.sliders.items()})
        for artist in self._bands:
            artist.remove()
        self.terms = dict(zip(("data_fit", "complexity"), self._view.terms([point])[0].tolist(), strict=True))
        data_fit, complexity = self.terms.values()
        if np.isfinite(data_fit + complexity):
            self.prediction = self._view.predict_at(point, self._line.points(self._x), 0.95)
            self._bands = self._line.draw_band(self._ax, self._x, self.prediction, self._output, "C0")
            total = data_fit + complexity + self._view.problem.likelihood.constant
            title = f"data fit {data_fit:.4g}     complexity {complexity:.4g}     log marginal likelihood {-total:.4g}"
        else:
            self._bands, title = [], "The covariance is singular here. Allow for some variance or noise."
        self._ax.set_title(f"{self._caption}\n{title}".strip(), fontsize="medium", y=1.0)

    def _render(self) -> None:
        self.figure.savefig(buffer := io.BytesIO(), format="png", pil_kwargs={"compress_level": 3})
        self.picture.value = buffer.getvalue()

    def _redraw(self, _: Any = None) -> None:
        if not self._jumping:
            self._update()
            self._render()

    def optimize(self, _: Any = None) -> None:
        """Move the sliders to the type-II ML estimate. Fixed values return, unless nothing else is free."""
        view = self._view
        self.button.disabled = self._jumping = True
        try:
            freed = () if view.problem.unknowns else {view.entries[name].name for name in self.sliders}
            best = view.maximum_likelihood(freed)
            for name, slider in self.sliders.items():
                _set(slider, float(view.entries[name].of(best)))
        finally:
            self.button.disabled = self._jumping = False
        self._redraw()

    def _repr_mimebundle_(self, **options: Any) -> dict:
        """With the picture as well, for viewers that cannot run widgets."""
        return super()._repr_mimebundle_(**options) | {
            "text/plain": "<bayesgp explorer>",
            "image/png": bytes(self.picture.value),
        }


def explore(
    gp: GP | Kernel,
    X: Any,
    y: Any,
    *,
    ranges: Mapping[str, Sequence] | None = None,
    truth: Callable[[np.ndarray], Any] | None = None,
    column: str | int | None = None,
    at: Mapping | None = None,
    limits: Any = None,
    output: str | int = 0,
    yerr: Any = None,
) -> Explorer:
    """A notebook widget with a slider for each hyperparameter, which redraws the fit and its likelihood terms.

    Sliders start at the fixed values, or in the middle of the priors. A fixed mean has none.

    Parameters
    ----------
    ranges
        The ends of sliders, by name: (low, high), or (low, high, "log").
    truth
        The true function, of an array of values along the horizontal axis.
    column, at, limits, output
        What to draw, as in `bg.plot.fit`.
    """
    view = Inspection.before_fitting((GP(gp) if isinstance(gp, Kernel) else gp)._problem(X, y, yerr))
    line = Slice.of(view.data, column, at)
    return Explorer(
        view, line, line.ticks(None, limits), view.data.outputs.position(output), ranges or {}, truth
    )

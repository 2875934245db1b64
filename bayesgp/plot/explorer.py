"""Sliders for a GP's hyperparameters, in a notebook."""

import io
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bayesgp.gp import GP
from bayesgp.kernels.base import Kernel
from bayesgp.plot.axes import positions
from bayesgp.plot.inspection import Entry, Inspection
from bayesgp.plot.slices import Slice, observed
from bayesgp.results.display import number

try:
    import ipywidgets as widgets
except ImportError as error:
    raise ImportError("bg.explore needs ipywidgets: pip install ipywidgets.") from error

_STEPS = 200  # About so many presses of an arrow key take a slider from end to end.
_WIDTH = {"width": "100%", "max_width": "700px", "margin": "2px 0"}


def _default_range(entry: Entry, value: float) -> tuple:
    """A slider's ends, which hold the starting value and three sds of the default prior each way."""
    if entry.default is not None:
        low, high = entry.default.at([-3.0, 3.0])
    elif entry.positive:
        low, high = value / 30, value * 30
    else:
        margin = 3 * (abs(value) or 1)
        low, high = value - margin, value + margin
    low, high = min(low, value), max(high, value)
    return (low, high, "log") if entry.positive and low > 0 else (low, high)


def _step(low: float, high: float, place: float) -> float | None:
    """The browser rounds a value to whole steps from the low end and sends it back, so one step must end at `place`.

    Too near the low end for that, there is none. The browser then rounds nothing, and a key moves a tenth of the way.
    """
    usual = (high - low) / _STEPS
    if place <= low:
        return usual
    count = round((place - low) / usual)
    return (place - low) / count if count else None


def _slider(name: str, entry: Entry, value: float, ends: Sequence) -> Any:
    low, high = entry.read_ends(ends[:2], f"The range of {name}")
    logarithmic = tuple(ends[2:]) == ("log",)
    well_formed = logarithmic or len(ends) == 2
    in_domain = low > 0 if logarithmic else (low >= 0 or not entry.positive)
    if not (well_formed and in_domain and low < high):
        raise ValueError(
            f"The range of {name} must be (low, high) or (low, high, 'log') among its values, not {ends!r}."
        )
    value = place = float(np.clip(value, low, high))
    slider_type = widgets.FloatSlider
    if logarithmic:
        slider_type = widgets.FloatLogSlider
        low, high, place = np.log10([low, high, value])  # It takes exponents for its ends.
    return slider_type(
        value=value,
        min=low,
        max=high,
        step=_step(low, high, place),
        description=name,
        readout_format=".4g",
        tooltip=name,
        style={"description_width": "11em"},
        layout=_WIDTH,
    )


def _move_slider(slider: Any, value: float) -> None:
    """Move a slider, and lengthen it if the value lies beyond an end."""
    place = np.log10(max(value, 1e-300)) if isinstance(slider, widgets.FloatLogSlider) else value
    # The browser takes changes one by one, and sends back the value that each leaves: the old one after a new end, or
    # the old end after a value beyond it. So they go in one message, with the value last.
    with slider.hold_sync():
        slider.min, slider.max = min(slider.min, place), max(slider.max, place)
        slider.step, slider.value = _step(slider.min, slider.max, place), value
        slider.send_state(["min", "max", "step", "value"])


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
        self._optimizing = False  # While the button moves all the sliders, none of them redraws.
        self.sliders = self._make_sliders(ranges)
        self.button = widgets.Button(description="Jump to type-II ML", layout={"width": "14em"})
        self.button.on_click(self.optimize)
        self.picture = widgets.Image(format="png", layout=_WIDTH)
        super().__init__([self.picture, *self.sliders.values(), self.button])

        # Fixed margins and limits: working them out again would take most of a redraw.
        self.figure = Figure(figsize=(7.0, 3.6), dpi=100)
        self._ax = self.figure.add_axes((0.1, 0.13, 0.88, 0.74))
        self._draw_background(truth)
        self._caption = self._ax.get_title()
        self._update()
        self._ax.legend(loc="upper center", ncols=5, fontsize="small", frameon=False)
        self._render()

    def _make_sliders(self, ranges: Mapping) -> dict[str, Any]:
        """`ranges` may name a whole hyperparameter, or one entry of it."""
        view = self._view
        whole_names = {entry.name for entry in view.entries.values()}
        for name in ranges:
            if name not in whole_names:
                view.entry(name)  # Raises unless it names an entry.
        sliders = {}
        for name, entry in view.entries.items():
            value = float(entry.of(view.point))
            ends = ranges.get(name, ranges.get(entry.name))
            if ends is None:
                if entry.name == view.problem.label("mean") and not entry.learned:
                    continue
                ends = _default_range(entry, value)
            sliders[name] = _slider(name, entry, value, ends)
            sliders[name].observe(self._redraw, "value")
        return sliders

    def _draw_background(self, truth: Callable | None) -> None:
        """What no slider changes: the data, the true function, the labels and the limits."""
        data, line = self._view.data, self._line
        rows = line.rows()
        y = observed(data)[rows if len(rows) else slice(None), self._output]
        y = y[~np.isnan(y)]
        where = positions(line.column, self._x)
        line.draw_data(self._ax, self._output)
        if truth is not None:
            true = np.ravel(truth(line.column.decode(self._x)))
            self._ax.plot(where, true, "--", color="C1", lw=1.2, label="true function")
            y = np.r_[y, true]
        line.label(self._ax, data.output_name(self._output))
        margin = 0.8 * np.ptp(y) or 1.0
        self._ax.set(xlim=where[[0, -1]], ylim=(y.min() - margin, y.max() + margin))

    def _update(self) -> None:
        point = self._view.point_with({name: slider.value for name, slider in self.sliders.items()})
        for artist in self._bands:
            artist.remove()
        data_fit, complexity = self._view.terms([point])[0].tolist()
        self.terms = {"data_fit": data_fit, "complexity": complexity}
        if np.isfinite(data_fit + complexity):
            self.prediction = self._view.predict_at(point, self._line.points(self._x), 0.95)
            self._bands = self._line.draw_band(self._ax, self._x, self.prediction, self._output, "C0")
            both = data_fit + complexity
            log_likelihood = -both - self._view.problem.likelihood.constant
            title = (
                f"data fit {number(data_fit)} + complexity {number(complexity)} = {number(both)}      "
                f"log marginal likelihood {number(log_likelihood)}"
            )
        else:
            self._bands = []
            title = "The covariance is singular here. Allow for some variance or noise."
        self._ax.set_title(f"{self._caption}\n{title}".strip(), fontsize="medium", y=1.0)

    def _render(self) -> None:
        buffer = io.BytesIO()
        self.figure.savefig(buffer, format="png", pil_kwargs={"compress_level": 3})
        self.picture.value = buffer.getvalue()

    def _redraw(self, _: Any = None) -> None:
        if not self._optimizing:
            self._update()
            self._render()

    def optimize(self, _: Any = None) -> None:
        """Move the sliders to the type-II ML estimate. Fixed values return, unless nothing else is free."""
        view = self._view
        self.button.disabled = self._optimizing = True
        try:
            freed = () if view.problem.unknowns else {view.entries[name].name for name in self.sliders}
            best = view.maximum_likelihood(freed)
            for name, slider in self.sliders.items():
                _move_slider(slider, float(view.entries[name].of(best)))
        finally:
            self.button.disabled = self._optimizing = False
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
    exposure: Any = None,
    trials: Any = None,
    censored: Any = None,
) -> Explorer:
    """A notebook widget with a slider for each hyperparameter, which redraws the fit and its likelihood terms.

    Sliders start at the fixed values, or in the middle of the priors. A fixed mean has none. It needs the
    `explore` extra.

    Parameters
    ----------
    gp : GP or Kernel
        The model to explore.
    X : table or array
        The inputs, as rows × columns. One column may be a vector.
    y : array
        The observations, one for each row.
    ranges : dict, optional
        The ends of sliders, by name: (low, high), or (low, high, "log").
    truth : callable, optional
        The true function, of an array of values along the horizontal axis.
    column, at, limits, output
        What to draw, as in `bg.plot.fit`.
    yerr, exposure, trials, censored : number or array, optional
        What else is known about the rows. See `GP`.

    Returns
    -------
    Explorer
        It shows itself as the last line of a notebook's cell. Its `sliders` can also be moved from code.

    Examples
    --------
    >>> sine = bg.datasets.six_point_sine()
    >>> explorer = bg.explore(bg.GP(bg.ExpQuad(), mean=0.0), sine["x"], sine["y"], truth=np.sin)
    >>> explorer.sliders["lengthscale"].value = 1.0
    """
    if isinstance(gp, Kernel):
        gp = GP(gp)
    view = Inspection.before_fitting(
        gp._problem(X, y, yerr, exposure=exposure, trials=trials, censored=censored)
    )
    line = Slice.of(view.data, column, at)
    x = line.grid(limits=limits)
    return Explorer(view, line, x, view.data.outputs.position(output), ranges or {}, truth)

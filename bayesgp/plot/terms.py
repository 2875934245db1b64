"""A picture of each named term of a sum."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bayesgp.fit import Fit
from bayesgp.kernels.base import Kernel, Product, Sum
from bayesgp.kernels.structure import innermost_columns, leaves
from bayesgp.plot.axes import (
    legend,
    outputs,
    panels,
)
from bayesgp.plot.curves import draw_curves
from bayesgp.plot.inspection import Inspection, Shown
from bayesgp.plot.slices import Slice


def _term_names(kernel: Kernel, known: list[str]) -> list[str]:
    """A name among the `known` for each term of a sum. A product takes the names of its factor that has most."""
    if kernel.name:
        return [kernel.name] if kernel.name in known else []
    by_child = [_term_names(child, known) for child in kernel.children]
    if isinstance(kernel, Product):
        return max(by_child, key=len)
    return [name for names in by_child for name in names]


def components(
    fit: Fit,
    ax: Any = None,
    *,
    names: Sequence[str | Sequence[str]] | None = None,
    column: str | int | None = None,
    at: Mapping | None = None,
    limits: Any = None,
    output: str | int = 0,
    prob: float = 0.95,
    centered: bool = False,
) -> Any:
    """A panel for each named term of a sum.

    Each runs along the first column that it reads. One that repeats exactly is drawn over one period.

    Parameters
    ----------
    fit : Fit
        The fit to draw.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.
    names : list, optional
        The components to draw. An entry that is itself a list gives their sum.
    column : str or int, optional
        The column to draw along.
    at : dict, optional
        Values for the other columns, which otherwise stay at their medians.
    limits : (low, high), optional
        The ends of the horizontal axis.
    output : str or int
        Which column of y, if there are several.
    prob : float
        The mass of the bands.
    centered : bool
        As in `Fit.predict`.

    Returns
    -------
    matplotlib.axes.Axes or array of them
        What was given as `ax`, or else the new panels.

    Examples
    --------
    >>> nile = bg.datasets.nile()
    >>> kernel = bg.Matern52(30, sd=100, name="slow") + bg.Matern52(3, sd=50, name="fast")
    >>> fit = bg.GP(kernel, mean=900, noise_sd=120).condition(nile[["year"]], nile["volume"])
    >>> slow, fast = bg.plot.components(fit)
    """
    view = Inspection(fit)
    kernel = view.problem.kernel
    if not names:
        # The name of the whole sum would hide those of its terms.
        terms = kernel.children if isinstance(kernel, Sum) else [kernel]
        names = [name for term in terms for name in _term_names(term, view.components)]
    if not names:
        raise ValueError("No term of the kernel has a name. Give each one: bg.ExpQuad(name='trend') + ...")
    result, axes = panels(ax, len(names), across=1, size=(7.0, 1.9))
    for panel, name in zip(axes, names, strict=True):
        line = Slice.of(view.data, column, at)
        part = kernel.component(*np.atleast_1d(name))
        read = innermost_columns(part, range(view.data.X.shape[1])) if part else set()
        free = [k for k in view.data.inputs.quantities if k in read and k not in line.held]
        if column is None and free:
            line = Slice(view.data, (free[0],), line.held)
        ends = limits if limits is not None or part is None else _last_period(view, part, line)
        draw_curves(
            view, [panel], [line], outputs(view.data, output), prob, ends, Shown(name, None, centered)
        )
    legend(axes[0])
    return result


def _last_period(view: Inspection, part: Kernel, line: Slice) -> Any:
    """The ends of the data's last whole cycle, if a component is one periodic kernel along this line."""
    varying = [leaf for leaf, own in leaves(part, range(view.data.X.shape[1])) if line.varying[0] in own]
    if len(varying) != 1 or not varying[0].repeats:
        return None
    period, x = view.at_point(varying[0].settings["period"]).max(), view.data.X[:, line.varying[0]]
    return line.column.decode_with_zone(x.max() - np.array([period, 0.0])) if period < np.ptp(x) else None

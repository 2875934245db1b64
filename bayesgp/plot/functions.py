"""Pictures of the function: its bands, maps, slices, components and draws."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from bayesgp._utils.checks import check_count, generator
from bayesgp.fit import Fit
from bayesgp.gp import GP
from bayesgp.kernels.base import Kernel
from bayesgp.kernels.rules import Product, Sum, Warped
from bayesgp.kernels.structure import own_columns
from bayesgp.plot.axes import label, legend, of_output, outputs, panels, plain, positions, some_rows
from bayesgp.plot.inspection import Inspection
from bayesgp.plot.slices import Slice, quantities

_MAP_SIDE = 60
_SLICE_POINTS = 80


def _predict_parts(view: Inspection, parts: list[np.ndarray], prob: float, **what: Any) -> list[xr.Dataset]:
    """One pass over the draws for several sets of points."""
    result, ends = view.predict(np.vstack(parts), prob, **what), np.cumsum([0, *map(len, parts)])
    return [result.isel(point=slice(a, b)) for a, b in zip(ends, ends[1:], strict=False)]


def _title(view: Inspection, output: int, component: str | None, derivative: str | int | None) -> str:
    name = component or view.data.outputs.names[output]
    name += f" of {view.data.outputs.names[output]}" * bool(component and view.data.y.shape[1] > 1)
    return (
        name
        if derivative is None
        else f"d {name} / d {view.data.inputs.names[view.data.inputs.position(derivative)]}"
    )


def _curves(
    view: Inspection,
    axes: list[Axes],
    lines: list[Slice],
    chosen: list[int],
    prob: float,
    limits: Any,
    **what: Any,
) -> None:
    """A panel for each output and line, with a colour for each category."""
    curves = [(k, name, group) for k, line in enumerate(lines) for name, group in line.groups().items()]
    ticks = [line.ticks(None if len(lines) == 1 else _SLICE_POINTS, limits) for line in lines]
    results = _predict_parts(view, [group.points(ticks[k]) for k, _, group in curves], prob, **what)
    for row, output in enumerate(chosen):
        own = axes[row * len(lines) : (row + 1) * len(lines)]
        for (k, name, group), result in zip(curves, results, strict=True):
            colour = f"C{list(lines[k].groups()).index(name)}"
            group.draw_band(own[k], ticks[k], result, output, colour, name)
            if what["component"] is None and what["derivative"] is None:
                group.draw_data(own[k], output, colour if name else "black")
            lines[k].label(
                own[k], _title(view, output, **what), skip=group.held.keys() - lines[k].held.keys()
            )
        span = min(ax.get_ylim()[0] for ax in own), max(ax.get_ylim()[1] for ax in own)
        for ax in own if len(own) > 1 else ():
            ax.set_ylim(span)
        for ax, line in zip(own, lines, strict=True):
            if len(own) > 1 and line.column.kind == "number":
                ax.locator_params("x", nbins=4)


def _maps(
    view: Inspection, axes: list[Axes], plane: Slice, chosen: list[int], limits: Any, **what: Any
) -> None:
    data, columns = view.data, [view.data.inputs.columns[k] for k in plane.varying]
    ticks = [plane.ticks(_MAP_SIDE, None if limits is None else limits[k], k) for k in range(2)]
    result, rows = view.predict(plane.points(*ticks), 0.95, **what), plane.rows()
    rows = rows[some_rows(len(rows), 2000)]
    for ax, (output, statistic) in zip(axes, product(chosen, ("mean", "sd")), strict=True):
        values = of_output(result[f"f_{statistic}"], output).reshape(len(ticks[1]), -1)
        colours = "viridis" if statistic == "mean" else "magma"
        mesh = ax.pcolormesh(*map(positions, columns, ticks), values, cmap=colours, rasterized=True)
        ax.figure.colorbar(
            mesh,
            ax=ax,
            label=plain(f"{statistic} of {_title(view, output, **what)}")
            + ", without noise" * (statistic == "sd"),
        )
        ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())  # The dots must not widen the map.
        first, second = map(positions, columns, data.X[rows][:, plane.varying].T)
        size = float(np.clip(50 / np.sqrt(len(rows) + 1), 0.7, 5))
        if statistic == "mean" and plane.complete and not any(v is not None for v in what.values()):
            style: dict[str, Any] = {
                "cmap": colours,
                "norm": mesh.norm,
                "edgecolors": "white",
                "linewidths": size / 10,
            }
            ax.scatter(first, second, s=size**2, c=data.y[rows, output], **style)
        else:
            ax.plot(first, second, "o", color="white", mew=0, ms=0.6 * size)
        label(ax.xaxis, columns[0])
        label(ax.yaxis, columns[1])
        ax.set_title(plane.caption(), fontsize="small")


def fit(
    fit: Fit,
    ax: Any = None,
    *,
    columns: Any = None,
    at: Mapping | None = None,
    limits: Any = None,
    output: str | int | None = None,
    prob: float = 0.95,
    component: str | None = None,
    derivative: str | int | None = None,
) -> Any:
    """The fit: bands along one column, maps of the mean and sd over two, and a slice for each of more.

    Parameters
    ----------
    columns
        The columns to vary. By default, all that are not categorical and not in `at`.
    at
        Values for other columns, by name. The rest stay at their medians, and categories get a curve each.
    limits
        The ends of the horizontal axis, or for maps, a pair of ends for each column.
    output
        One column of y. By default, the first six.
    component, derivative
        As in `Fit.predict`.
    """
    view = Inspection(fit)
    whole, chosen = Slice.of(view.data, columns, at), outputs(view.data, output)
    free = [k for k in quantities(view.data) if k not in whole.held]
    varying = tuple(free) if columns is None and free else whole.varying
    what: dict[str, Any] = {"component": component, "derivative": derivative}
    if len(varying) == 2:
        result, axes = panels(ax, 2 * len(chosen), across=2, size=(4.6, 3.6))
        _maps(view, axes, Slice(view.data, varying, whole.held), chosen, limits, **what)
        return result
    lines = [Slice(view.data, (k,), whole.held) for k in varying]
    shape: dict[str, Any] = (
        {"across": 1, "size": (7.0, 2.4)} if len(lines) == 1 else {"across": 3 + (len(lines) % 3 > 0)}
    )
    result, axes = panels(ax, len(lines) * len(chosen), **shape)
    _curves(view, axes, lines, chosen, prob, limits, **what)
    legend(axes[0])
    return result


def _terms(kernel: Kernel, known: list[str]) -> list[str]:
    """One name for each term, where several factors of a product have one."""
    if isinstance(kernel, Sum) and not kernel.name:
        return [name for child in kernel.children for name in _terms(child, known)]
    if kernel.name:
        return [kernel.name] * (kernel.name in known)
    inner = [_terms(child, known) for child in kernel.children]
    return max(inner, key=len) if isinstance(kernel, Product) else [name for part in inner for name in part]


def components(
    fit: Fit,
    ax: Any = None,
    *,
    names: list[str] | None = None,
    column: str | int | None = None,
    at: Mapping | None = None,
    limits: Any = None,
    output: str | int = 0,
    prob: float = 0.95,
) -> Any:
    """A panel for each named term of a sum, or for `names`. Each runs along the first column that it reads."""
    view = Inspection(fit)
    kernel = view.problem.kernel
    names = names or _terms(kernel.named(None) if isinstance(kernel, Sum) else kernel, view.components)  # type: ignore[arg-type]
    if not names:
        raise ValueError("No term of the kernel has a name. Give each one: bg.ExpQuad(name='trend') + ...")
    result, axes = panels(ax, len(names), across=1, size=(7.0, 1.9))
    for panel, name in zip(axes, names, strict=True):
        line = Slice.of(view.data, column, at)
        part = kernel.component(name)
        own = _columns_inside(part, range(view.data.X.shape[1])) if part else set()
        read = [k for k in quantities(view.data) if k in own and k not in line.held]
        line = Slice(view.data, (read[0],), line.held) if column is None and read else line
        _curves(
            view, [panel], [line], outputs(view.data, output), prob, limits, component=name, derivative=None
        )
    legend(axes[0])
    return result


def _columns_inside(kernel: Kernel, given: Sequence[int]) -> set[int]:
    """Those of its innermost kernels. A solver's `columns_read` stops at a scale or a changepoint."""
    own = own_columns(kernel, given)
    if not kernel.children or isinstance(kernel, Warped):
        return set(own)
    return {column for child in kernel.children for column in _columns_inside(child, own)}


def bands(
    fits: Mapping[str, Fit],
    ax: Any = None,
    *,
    column: str | int | None = None,
    at: Mapping | None = None,
    limits: Any = None,
    output: str | int = 0,
    prob: float = 0.95,
) -> Any:
    """The function's band under each of several fits, side by side: `{"ML": point, "NUTS": posterior}`."""
    if not isinstance(fits, Mapping) or not fits:
        raise TypeError("bands takes a dictionary of fits: bg.plot.bands({'ML': point, 'NUTS': posterior}).")
    views = [Inspection(one) for one in fits.values()]
    if any(view.data.inputs != views[0].data.inputs for view in views):
        raise ValueError("The fits have different input columns, so their bands do not compare.")
    result, axes = panels(ax, len(views), size=(4.4, 3.2))
    for panel, name, view in zip(axes, fits, views, strict=True):
        line, chosen = Slice.of(view.data, column, at), outputs(view.data, output)
        _curves(view, [panel], [line], chosen, prob, limits, component=None, derivative=None)
        panel.set_title(f"{plain(name)}\n{panel.get_title()}".strip(), fontsize="medium")
    span = min(panel.get_ylim()[0] for panel in axes), max(panel.get_ylim()[1] for panel in axes)
    for panel in axes:
        panel.set_ylim(span)
    legend(axes[0])
    return result


def _draw_lines(
    view: Inspection, ax: Any, count: int, line: Slice, limits: Any, output: Any, seed: Any, before_data: bool
) -> Any:
    check_count(count, "draws")
    result, (panel,) = panels(ax)
    x, k = line.ticks(400, limits), view.data.outputs.position(output)
    for values in view.draw(line.points(x), count, generator(seed), before_data):
        panel.plot(
            positions(line.column, x), of_output(values, k), lw=1.0, alpha=min(1.0, 3 / np.sqrt(count))
        )
    if not before_data:
        line.draw_data(panel, k)
    line.label(panel, view.data.outputs.names[k])
    return result


def posterior_draws(
    fit: Fit,
    ax: Any = None,
    *,
    draws: int = 5,
    column: str | int | None = None,
    at: Mapping | None = None,
    limits: Any = None,
    output: str | int = 0,
    random_seed: Any = None,
) -> Any:
    """Functions drawn from the posterior, with the data."""
    view = Inspection(fit)
    return _draw_lines(view, ax, draws, Slice.of(view.data, column, at), limits, output, random_seed, False)


def _with_unit_variances(kernel: Kernel) -> Kernel:
    left_out = {name for name, setting in kernel.hyperparameters.items() if setting is None}
    return kernel.replace(**dict.fromkeys(left_out & kernel._variance_names(), 1.0))


def prior_draws(
    model: Kernel | GP | Fit,
    X: Any = None,
    ax: Any = None,
    *,
    draws: int = 5,
    column: str | int | None = None,
    at: Mapping | None = None,
    limits: Any = None,
    output: str | int = 0,
    random_seed: Any = None,
) -> Any:
    """Functions drawn from the prior of a fit, or from that of a kernel or a GP over the range of X.

    For a kernel alone the mean is 0, and a variance that is left out counts as 1.
    """
    if isinstance(model, Kernel | GP):
        if X is None:
            raise ValueError("Give X, the points whose range the draws are to cover.")
        gp = GP(_with_unit_variances(model), mean=0.0) if isinstance(model, Kernel) else model
        view = Inspection.before_fitting(gp._for_prior(X))
    elif X is not None:
        raise ValueError("A fit brings its own X. Use `limits` to choose the range.")
    else:
        view = Inspection(model)
    return _draw_lines(view, ax, draws, Slice.of(view.data, column, at), limits, output, random_seed, True)

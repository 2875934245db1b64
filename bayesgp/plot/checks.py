"""Pictures that criticise a fit by leaving out each row."""

from typing import Any

import numpy as np
import xarray as xr
from scipy.stats import kstwo

from bayesgp.data import Column
from bayesgp.fit import Fit
from bayesgp.plot.axes import label, legend, of_output, outputs, panels, plain, positions, some_rows
from bayesgp.plot.inspection import Inspection


def _left_out(view: Inspection) -> xr.Dataset:
    return view.fit.loo_predictive(draws=view.affordable(50, 1000))


def _note_approximation(fit: Fit, ax: Any) -> None:
    if not fit.solver.exact:
        ax.set_title("from an approximate solver's covariance", fontsize="small")


def residuals(
    fit: Fit, ax: Any = None, *, column: str | int | None = None, output: str | int | None = None
) -> Any:
    """Each row's error when it is left out, in predictive sds. About 95% should lie in the band, in no pattern.

    They are drawn against `column`: by default the only column, or else the leave-one-out mean.
    """
    view = Inspection(fit)
    data, chosen = view.data, outputs(view.data, output)
    along = data.inputs.position(column) if column is not None else 0 if data.X.shape[1] == 1 else None
    left_out = _left_out(view)
    result, axes = panels(ax, len(chosen), across=1, size=(7.0, 2.2))
    for panel, k in zip(axes, chosen, strict=True):
        z, name = of_output(left_out["residual"] / left_out["sd"], k), data.outputs.names[k]
        rows = np.union1d(some_rows(data.rows), np.argsort(-np.abs(z))[:50])  # The worst always show.
        against = Column(f"leave-one-out mean of {name}") if along is None else data.inputs.columns[along]
        x = of_output(left_out["mean"], k) if along is None else data.X[:, along]
        inside = f"±1.96, which holds {np.mean(np.abs(z) < 1.96):.0%} of {data.rows:,} rows"
        panel.axhspan(-1.96, 1.96, color="0.9", lw=0, label=inside)
        size = float(np.clip(50 / np.sqrt(len(rows)), 1.5, 5))
        panel.plot(positions(against, x[rows]), z[rows], "o", ms=size, mew=0, rasterized=len(rows) > 1000)
        label(panel.xaxis, against)
        panel.set_ylabel(plain(f"LOO residual of {name} / sd"))
        legend(panel)
    _note_approximation(fit, axes[0])
    return result


def calibration(fit: Fit, ax: Any = None, *, output: str | int | None = None) -> Any:
    """The distribution function of the LOO-PIT, less the uniform one. A calibrated fit stays in the band.

    Above zero on the left and below it on the right, the intervals are too narrow; the reverse, too wide.
    The band is Kolmogorov's at 95%, which takes the rows as independent.
    """
    view = Inspection(fit)
    chosen, pit = outputs(view.data, output), _left_out(view)["pit"]
    result, (panel,) = panels(ax)
    grid, reach = np.linspace(0, 1, 501), kstwo.ppf(0.95, view.data.rows)
    ends = np.maximum(-reach, -grid), np.minimum(reach, 1 - grid)
    panel.fill_between(grid, *ends, color="0.9", lw=0, label="95% band")
    panel.axhline(0, color="0.5", lw=0.8)
    for k in chosen:
        below = np.searchsorted(np.sort(of_output(pit, k)), grid, side="right") / view.data.rows
        panel.plot(grid, below - grid, label=plain(view.data.outputs.names[k]))
    panel.set(xlabel="LOO-PIT", ylabel="share of rows below − expected", xlim=(0, 1))
    _note_approximation(fit, panel)
    legend(panel, "upper right")
    return result

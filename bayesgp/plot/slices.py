"""Lines and planes through the inputs, and the curves, bands and data that are drawn along them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from bayesgp.data import Column, Data, Schema
from bayesgp.plot.axes import label, of_output, plain, positions, some_rows

_MOST_GROUPS = 10


def encode(column: Column, values: Any, argument: str) -> np.ndarray:
    return Schema((column,), named=False).read(list(values), argument)[:, 0]


def quantities(data: Data) -> list[int]:
    return [k for k, column in enumerate(data.inputs.columns) if column.kind != "category"]


@dataclass(frozen=True, eq=False)
class Slice:
    """Some columns vary. The others are `held`, or stay at their median or their commonest category."""

    data: Data
    varying: tuple[int, ...]
    held: Mapping[int, float] = field(default_factory=dict)

    @classmethod
    def of(cls, data: Data, columns: Any = None, at: Mapping | None = None) -> "Slice":
        """Without `columns`, along the first column that is not held."""
        held = {}
        for name, value in (at or {}).items():
            k = data.inputs.position(name)
            held[k] = encode(data.inputs.columns[k], [value], f"at[{name!r}]")[0]
        if columns is None:
            varying = [k for k in (*quantities(data), *range(data.X.shape[1])) if k not in held][:1]
        else:
            varying = [data.inputs.position(c) for c in np.atleast_1d(np.array(columns, dtype=object))]
        if not varying or len({*varying} - {*held}) < len(varying):
            raise ValueError("A picture needs columns to vary, each named once and none of them in `at`.")
        return cls(data, tuple(varying), held)

    @property
    def column(self) -> Column:
        return self.data.inputs.columns[self.varying[0]]

    @property
    def complete(self) -> bool:
        """Whether every quantity varies, so that rows of the data lie in the slice."""
        return set(quantities(self.data)) <= set(self.varying)

    @property
    def centre(self) -> np.ndarray:
        usual = [
            np.bincount(x.astype(int)).argmax() if column.kind == "category" else np.median(x)
            for column, x in zip(self.data.inputs.columns, self.data.X.T, strict=True)
        ]
        return np.array([self.held.get(k, value) for k, value in enumerate(usual)], dtype=float)

    @property
    def _labels(self) -> list[int]:
        return [k for k in range(self.data.X.shape[1]) if k not in (*self.varying, *quantities(self.data))]

    def groups(self) -> dict[str, "Slice"]:
        """One slice for each of the first ten categories of a column that is still free, or just this one."""
        for k in self._labels:
            if k not in self.held:
                names = self.data.inputs.columns[k].categories[:_MOST_GROUPS]
                return {
                    plain(n): Slice(self.data, self.varying, {**self.held, k: c}) for c, n in enumerate(names)
                }
        return {"": self}

    def rows(self) -> np.ndarray:
        """The rows in this slice's categories."""
        return np.flatnonzero((self.data.X[:, self._labels] == self.centre[self._labels]).all(axis=1))

    def caption(self, skip: Any = ()) -> str:
        """Where the other columns stand."""
        others = [k for k in range(self.data.X.shape[1]) if k not in (*self.varying, *skip)]
        parts, centre = [], self.centre
        for k in others:
            if len(others) <= 2 or k in self.held or k in self._labels:
                column = self.data.inputs.columns[k]
                shown = column.decode(centre[k : k + 1])[0] if column.kind in ("date", "category") else None
                text = f"{centre[k]:.4g}" if shown is None else str(shown).removesuffix("T00:00:00.000000")
                parts.append(plain(f"{column.name} = {text}"))
        return ", ".join(parts + ["others at their medians"] * (len(parts) < len(others)))

    def ticks(self, count: int | None = None, limits: Any = None, axis: int = 0) -> np.ndarray:
        """Values along one varying column. By default a line also passes through each of a few rows."""
        column, x = self.data.inputs.columns[self.varying[axis]], self.data.X[:, self.varying[axis]]
        if column.kind == "category":
            return np.arange(len(column.categories), dtype=float)
        margin = 0.03 * np.ptp(x) or 1.0
        low, high = (
            (x.min() - margin, x.max() + margin) if limits is None else encode(column, limits, "limits")
        )
        if not low < high:
            raise ValueError(f"limits must be a lower and a higher value, not {limits!r}.")
        if count is not None:
            return np.linspace(low, high, count)
        inside = np.unique(x[(x >= low) & (x <= high)])
        even = np.linspace(low, high, int(np.clip(2 * len(inside), 300, 1500)))
        return np.union1d(even, inside) if len(inside) <= 100 else even

    def points(self, *ticks: np.ndarray) -> np.ndarray:
        """Whole rows for a line, or for a plane with its first column changing fastest."""
        mesh = np.meshgrid(*ticks)
        result = np.tile(self.centre, (mesh[0].size, 1))
        result[:, self.varying] = np.column_stack([part.ravel() for part in mesh])
        return result

    def draw_band(
        self, ax: Axes, x: np.ndarray, result: xr.Dataset, output: int, colour: str, name: str = ""
    ) -> list[Any]:
        """The mean and the bands of a prediction. With a `name`, that alone goes in the legend."""
        part = {str(key): of_output(values, output) for key, values in result.items()}
        x, percent, drawn = positions(self.column, x), f"{100 * result.attrs['prob']:g}%", []
        for letter, alpha, meaning in (("y", 0.12, "observation"), ("f", 0.3, "function")):
            if f"{letter}_lower" in part:
                ends = part[f"{letter}_lower"], part[f"{letter}_upper"]
                style: dict[str, Any] = {
                    "color": colour,
                    "alpha": alpha,
                    "label": None if name else f"{meaning}, {percent}",
                }
                bars = self.column.kind == "category"
                drawn.append((ax.vlines if bars else ax.fill_between)(x, *ends, lw=14 * bars, **style))
        shape = "D" if self.column.kind == "category" else "-"
        return drawn + ax.plot(x, part["f_mean"], shape, color=colour, lw=1.3, label=name or "mean")

    def draw_data(self, ax: Axes, output: int, colour: str = "black") -> None:
        """The rows as dots where they lie in the slice, and otherwise as a rug."""
        data, rows = self.data, self.rows()
        shown = rows[some_rows(len(rows), 5000 if self.complete else 500)]
        x, y = positions(self.column, data.X[shown, self.varying[0]]), data.y[shown, output]
        if not self.complete:
            ax.plot(
                x, np.full(len(x), 0.02), "|", color=colour, alpha=0.3, transform=ax.get_xaxis_transform()
            )
            return
        name = "data" if len(shown) == len(rows) else f"{len(shown):,} of {len(rows):,} rows"
        if data.yerr is not None and len(shown) <= 500:
            ax.errorbar(x, y, data.yerr[shown], fmt="none", ecolor=colour, elinewidth=0.6)
        size = float(np.clip(30 / np.sqrt(len(shown) + 1), 1.0, 5.0))
        style: dict[str, Any] = {
            "ms": size,
            "mew": 0,
            "zorder": 3 if len(shown) <= 1000 else 0.5,
            "rasterized": len(shown) > 1000,
        }
        ax.plot(x, y, "o", color=colour, label=name if colour == "black" else None, **style)

    def label(self, ax: Axes, y: str, skip: Any = ()) -> None:
        label(ax.xaxis, self.column)
        ax.set_ylabel(plain(y))
        if caption := self.caption(skip):
            ax.set_title(caption, fontsize="small")

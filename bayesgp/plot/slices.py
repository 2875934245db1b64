"""Lines and planes through the inputs, and the curves, bands and data that are drawn along them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from bayesgp._utils.checks import as_columns
from bayesgp.data import Column, Data
from bayesgp.plot.axes import (
    MOST_VECTOR_MARKERS,
    encode,
    escape,
    label,
    of_output,
    positions,
    sample_rows,
    wrapped,
)

_MOST_CATEGORIES = 10  # Matplotlib's default cycle has so many colours.
_FEW_GROUPS = 6  # So many get a curve each. Of more, the curve is that of a new group.
_MOST_RUG_MARKS = 500
_MOST_ERROR_BARS = 500


def observed(data: Data) -> np.ndarray:
    """y on the function's scale, so a count is for one unit of exposure or one trial. It is NaN where there were none."""
    size = data.row_data.get("exposure", data.row_data.get("trials", np.ones(data.rows)))
    return data.y / np.where(size > 0, size, np.nan)[:, None]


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
            numeric_first = [*data.inputs.quantities, *range(data.X.shape[1])]
            varying = [k for k in numeric_first if k not in held][:1]
        else:
            varying = [data.inputs.position(c) for c in as_columns(columns)]
        repeated = len(set(varying)) < len(varying)
        if not varying or repeated or any(k in held for k in varying):
            raise ValueError("A picture needs columns to vary, each named once and none of them in `at`.")
        return cls(data, tuple(varying), held)

    @property
    def column(self) -> Column:
        return self.data.inputs.columns[self.varying[0]]

    @property
    def contains_rows(self) -> bool:
        """Whether every numeric column varies, so that rows of the data lie in the slice."""
        return set(self.data.inputs.quantities) <= set(self.varying)

    @property
    def centre(self) -> np.ndarray:
        """A whole row: the held values, and the medians or commonest categories of the other columns.

        Where a group is held, those are of its own rows.
        """
        columns, X = self.data.inputs.columns, self.data.X
        groups = [k for k in self.held if columns[k].role == "group"]
        own = (X[:, groups] == [self.held[k] for k in groups]).all(axis=1)
        usual = [
            np.bincount(x.astype(int)).argmax() if column.kind == "category" else np.median(x)
            for column, x in zip(columns, (X[own] if own.any() else X).T, strict=True)
        ]
        new = {} if groups else {k: len(columns[k].categories) for k in self._many_groups}
        return np.array([{**new, **self.held}.get(k, value) for k, value in enumerate(usual)], dtype=float)

    @property
    def _many_groups(self) -> list[int]:
        """The columns of many groups, of which none is held."""
        columns = enumerate(self.data.inputs.columns)
        many = [k for k, c in columns if c.role == "group" and len(c.categories) > _FEW_GROUPS]
        return [k for k in many if k not in (*self.held, *self.varying)]

    def with_points(self, X: np.ndarray) -> "Slice":
        return replace(self, data=replace(self.data, X=X))

    @property
    def _other_categorical(self) -> list[int]:
        """The categorical columns that stand at one of their labels."""
        others = (*self.varying, *self.data.inputs.quantities, *self._many_groups)
        return [k for k in range(self.data.X.shape[1]) if k not in others]

    def by_category(self) -> dict[str, "Slice"]:
        """One slice for each of the first ten categories of a column that is still free, or just this one."""
        in_one_group = any(self.data.inputs.columns[k].role == "group" for k in self.held)
        for k in self._other_categorical:
            if k not in self.held and not in_one_group:
                names = self.data.inputs.columns[k].categories[:_MOST_CATEGORIES]
                return {
                    escape(name): Slice(self.data, self.varying, {**self.held, k: code})
                    for code, name in enumerate(names)
                }
        return {"": self}

    def rows(self) -> np.ndarray:
        """The rows in this slice's categories."""
        columns = self._other_categorical
        return np.flatnonzero((self.data.X[:, columns] == self.centre[columns]).all(axis=1))

    def caption(self, skip: Any = ()) -> str:
        """Where the other columns stand. Of more than two, those at their medians are not listed."""
        others = [k for k in range(self.data.X.shape[1]) if k not in (*self.varying, *skip)]
        listed = [k for k in others if len(others) <= 2 or k in self.held or k in self._other_categorical]
        centre = self.centre
        parts = []
        for k in listed:
            column = self.data.inputs.with_new_group().columns[k]
            if column.kind in ("date", "category"):
                text = str(column.decode(centre[k : k + 1])[0]).removesuffix("T00:00:00.000000")
            else:
                text = f"{centre[k]:.4g}"
            parts.append(escape(f"{column.name} = {text}"))
        if len(listed) < len(others):
            parts.append("others at their medians")
        return ", ".join(parts)

    def grid(self, count: int | None = None, limits: Any = None, axis: int = 0) -> np.ndarray:
        """Evenly spaced values along one varying column.

        Without a `count`, their number follows the data, and the values of small data are among them.
        """
        column = self.data.inputs.columns[self.varying[axis]]
        x = self.data.X[:, self.varying[axis]]
        if column.kind == "category":
            return np.arange(len(column.categories), dtype=float)
        if limits is not None:
            low, high = encode(column, limits, "limits")
        elif column.role == "positive":
            low, high = x.min() / 1.1, x.max() * 1.1
        else:
            margin = 0.03 * np.ptp(x) or 1.0
            low, high = x.min() - margin, x.max() + margin
        if not low < high:
            raise ValueError(f"limits must be a lower and a higher value, not {limits!r}.")
        spaced = np.geomspace if column.role == "positive" and low > 0 else np.linspace
        if count is not None:
            return spaced(low, high, count)
        inside = np.unique(x[(x >= low) & (x <= high)])
        even = spaced(low, high, int(np.clip(2 * len(inside), 300, 1500)))
        many_whole_numbers = len(np.unique(x)) > 200 and not np.any(x % 1)
        if many_whole_numbers and len(inside) > max(5, np.ptp(x.clip(low, high)) / 2):
            # The rows are most of the days or steps of a calendar, and the values between those mean nothing.
            return np.unique(even.round())
        return np.union1d(even, inside) if len(inside) <= 100 else even

    def points(self, *grids: np.ndarray) -> np.ndarray:
        """Whole rows for a line, or for a plane with its first column changing fastest."""
        mesh = np.meshgrid(*grids)
        result = np.tile(self.centre, (mesh[0].size, 1))
        result[:, self.varying] = np.column_stack([part.ravel() for part in mesh])
        return result

    def draw_band(
        self, ax: Axes, x: np.ndarray, result: xr.Dataset, output: int, colour: str, name: str = ""
    ) -> list[Any]:
        """Draw the mean and the bands of a prediction, and return the artists.

        With a `name`, that alone goes in the legend. Along categories, the bands are bars.
        """
        predicted = {str(key): of_output(values, output) for key, values in result.items()}
        x = positions(self.column, x)
        percent = f"{100 * result.attrs['prob']:g}%"
        categorical = self.column.kind == "category"
        artists: list[Any] = []
        for letter, alpha, meaning in (("y", 0.12, "observation"), ("f", 0.3, "function")):
            if f"{letter}_lower" not in predicted:
                continue
            lower, upper = predicted[f"{letter}_lower"], predicted[f"{letter}_upper"]
            style: dict[str, Any] = {
                "color": colour,
                "alpha": alpha,
                "label": None if name else f"{meaning}, {percent}",
            }
            if categorical:
                artists.append(ax.vlines(x, lower, upper, lw=14, **style))
            else:
                artists.append(ax.fill_between(x, lower, upper, lw=0, **style))
        shape = "D" if categorical else "-"
        return artists + ax.plot(x, predicted["f_mean"], shape, color=colour, lw=1.3, label=name or "mean")

    def draw_data(self, ax: Axes, output: int, colour: str = "black") -> None:
        """The rows as dots where they lie in the slice, and otherwise as a rug."""
        if self.contains_rows:
            self._draw_dots(ax, output, colour)
        else:
            self._draw_rug(ax, colour)

    def _draw_rug(self, ax: Axes, colour: str) -> None:
        rows = self.rows()
        shown = rows[sample_rows(len(rows), _MOST_RUG_MARKS)]
        x = positions(self.column, self.data.X[shown, self.varying[0]])
        ax.plot(x, np.full(len(x), 0.02), "|", color=colour, alpha=0.3, transform=ax.get_xaxis_transform())

    def _draw_dots(self, ax: Axes, output: int, colour: str) -> None:
        data, rows = self.data, self.rows()
        shown = rows[sample_rows(len(rows))]
        x = positions(self.column, data.X[shown, self.varying[0]])
        self.draw_rows(ax, shown, x, observed(data)[shown, output], len(rows), colour)

    def draw_rows(
        self, ax: Axes, shown: np.ndarray, x: np.ndarray, y: np.ndarray, total: int, colour: str = "black"
    ) -> None:
        """The rows `shown`, out of a `total`, as dots at these places, with their errors and their censoring."""
        data = self.data
        name = "data" if len(shown) == total else f"{len(shown):,} of {total:,} rows"
        if data.yerr is not None and len(shown) <= _MOST_ERROR_BARS:
            ax.errorbar(x, y, data.yerr[shown], fmt="none", ecolor=colour, elinewidth=0.6)
        crowded = len(shown) > MOST_VECTOR_MARKERS
        style: dict[str, Any] = {
            "ms": float(np.clip(30 / np.sqrt(len(shown) + 1), 1.0, 5.0)),
            "mew": 0,
            "zorder": 0.5 if crowded else 3,  # In front, a crowd of dots would hide the bands.
            "rasterized": crowded,
        }
        censored = data.row_data.get("censored", np.zeros(data.rows))[shown]
        for side, marker, meaning in ((0, "o", name), (-1, "v", "upper limit"), (1, "^", "lower limit")):
            if side == 0 or side in censored:
                which, shown_as = censored == side, meaning if colour == "black" else None
                ax.plot(x[which], y[which], marker, color=colour, label=shown_as, **style)

    def label(self, ax: Axes, y: str, skip: Any = ()) -> None:
        label(ax.xaxis, self.column)
        ax.set_ylabel(wrapped(y))
        if caption := self.caption(skip):
            ax.set_title(caption, fontsize="small")

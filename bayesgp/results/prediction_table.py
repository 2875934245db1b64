"""A prediction that a notebook shows as a table."""

import numpy as np
import pandas as pd
import xarray as xr

from bayesgp.results.tables import block, cell, exact_cells, paragraph

_MOST_ROWS = 20  # Of more, the first and the last few are shown.
_PLACES = ("mean", "median", "lower", "upper")


class Prediction(xr.Dataset):
    """A Dataset in all but its display. What is no longer a table of points is shown as xarray shows it."""

    __slots__ = ()

    def _repr_html_(self) -> str:
        names = [str(name) for name, array in self.data_vars.items() if "other_point" not in array.dims]
        dims = {dim for name in names for dim in self[name].dims}
        if "point" not in dims or not dims <= {"point", "output"} or not self.sizes["point"]:
            return super()._repr_html_()
        points, most = self.sizes["point"], max(_MOST_ROWS // self.sizes.get("output", 1), 2)
        shown = np.arange(points) if points <= most else np.r_[: most // 2, points - most // 2 : points]
        table = _as_text(self[names].isel(point=shown), names)
        caption = f"Prediction at {points:,} point{'' if points == 1 else 's'}"
        if "prob" in self.attrs:
            caption += f", with {100 * self.attrs['prob']:g}% intervals"
        if len(shown) < points:
            gap = pd.DataFrame("…", [0], table.columns)
            table = pd.concat([table.iloc[: len(table) // 2], gap, table.iloc[len(table) // 2 :]])
        legend = "This is an xarray Dataset, and `.to_dataframe()` gives all of it. `f` is the function"
        legend += ", and `y` a new observation." if "y_mean" in names else "."
        if left_out := [name for name in self.data_vars if name not in table]:
            legend += f" It also holds {', '.join(f'`{name}`' for name in left_out)}."
        return block(paragraph(caption), table.to_html(index=False), paragraph(legend))


def _as_text(part: xr.Dataset, names: list[str]) -> pd.DataFrame:
    """The inputs, and then the variables. Without a link, the `latent_` ones would only repeat others."""
    labels = [name for name in part.coords if name != "point" or "point" in part.indexes]
    table = part.to_dataframe(dim_order=sorted(part.dims, key=lambda dim: dim != "point")).reset_index()
    if {"f_mean", "latent_mean"} <= set(names) and table["f_mean"].equals(table["latent_mean"]):
        names = [name for name in names if not name.startswith("latent_")]
    result = {name: exact_cells(table[name].to_numpy()) for name in labels}
    for name in names:
        kind, _, statistic = name.partition("_")
        sds = table.get(f"{kind}_sd") if statistic in _PLACES else None
        result[name] = list(map(cell, table[name], [None] * len(table) if sds is None else sds))
    return pd.DataFrame(result)

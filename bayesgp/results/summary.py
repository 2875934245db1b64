"""Tables of a fit."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesgp.data.columns import label_index
from bayesgp.model.problem import Problem
from bayesgp.results.draws import Draws
from bayesgp.results.outcome import METHODS
from bayesgp.results.tables import block, cell, paragraph, readable


class Summary(pd.DataFrame):
    """A DataFrame that prints the lines in `attrs["header"]` above itself, and those in `attrs["footer"]` below.

    `attrs["modes"]` may hold a second table, of text, as a title and the arguments of a DataFrame.
    """

    def __repr__(self) -> str:
        parts = ["\n".join(self.attrs["header"]), readable(self).to_string() if len(self) else ""]
        if "modes" in self.attrs:
            title, modes = self.attrs["modes"]
            parts.append(f"{title}:\n{pd.DataFrame(**modes).to_string()}")
        parts.append("\n".join(self.attrs["footer"]))
        return "\n\n".join(part for part in parts if part)

    def _repr_html_(self) -> str:
        parts = [*map(paragraph, self.attrs["header"]), readable(self).to_html() if len(self) else ""]
        if "modes" in self.attrs:
            title, modes = self.attrs["modes"]
            parts += [paragraph(f"{title}:"), pd.DataFrame(**modes).to_html()]
        return block(*parts, *map(paragraph, self.attrs["footer"]))


def modes_as_text(modes: pd.DataFrame) -> dict[str, list]:
    """The arguments of a DataFrame with a column for each mode. A row has the digits that show its range."""
    rows = [[cell(value, np.ptp(values)) for value in values] for _, values in modes.items()]
    return {"data": rows, "index": list(modes), "columns": [f"mode {k}" for k in modes.index]}


def columns(dataset: Any, leading: int) -> dict[str, np.ndarray]:
    """One array for each scalar entry, under ArviZ's labels, such as lengthscale[depth]."""
    result = {}
    for name, array in dataset.data_vars.items():
        dims, values = array.dims[leading:], array.values
        for position in np.ndindex(values.shape[leading:]):
            labels = ", ".join(str(array[dim].values[k]) for dim, k in zip(dims, position, strict=True))
            result[f"{name}[{labels}]" if dims else name] = values[(..., *position)]
    return result


def interval_table(parts: Sequence[np.ndarray], names: Sequence, outputs: Sequence[str]) -> pd.DataFrame:
    """From means, sds and the ends of intervals, each names × outputs."""
    if len(outputs) == 1:
        index = label_index(names)
    else:
        index = pd.MultiIndex.from_product([names, outputs], names=[None, "output"])
    return pd.DataFrame(np.reshape(parts, (4, -1)).T, index, ["mean", "sd", "lower", "upper"])


def heading(draws: Draws, method: str) -> list[str]:
    """Lines on what was fitted, and how."""
    problem, (chains, count) = draws.problem, draws.index.shape
    how = METHODS[method] + (f" ({chains} chains × {count:,} draws)" if chains * count > 1 else "")
    solver = f"{problem.solver}, {'exact' if problem.solver.exact else 'approximate'}"
    lines = [f"Fit to {problem.observations.rows:,} rows by {how}; solver {solver}", repr(problem.spec)]
    if not problem.likelihood.exact:
        lines.append("Approximate, by expectation propagation")
    if problem.spec.transform:
        scale = "log" if problem.spec.transform == "log" else "Box-Cox"
        lines.append(f"Hyperparameters are on the {scale} scale of y")
    if problem.mean.covariates:
        lines.append("The mean's effects are in `fit.coefficients()`")
    if problem.data.outputs.columns[0].categories:
        lines.append(f"The function is {problem.data.output_name(0)}")
    dated = [column.name for column in problem.data.inputs.columns if column.kind in ("date", "duration")]
    if dated:
        lines.append(f"Length scales and periods along {', '.join(dated)} are in days")
    return lines


def modes(tree: xr.DataTree) -> pd.DataFrame:
    return pd.DataFrame(columns(tree["modes"], 1) if "modes" in tree.children else {}).rename_axis("mode")


def table(tree: xr.DataTree, prob: float) -> pd.DataFrame:
    posterior = tree["posterior"]
    if posterior.sizes["chain"] * posterior.sizes["draw"] == 1:
        return pd.DataFrame({"estimate": {name: v.item() for name, v in columns(posterior, 2).items()}})
    import arviz_stats

    kind = "all" if posterior.sizes["draw"] >= 8 else "stats"
    return pd.DataFrame(arviz_stats.summary(tree, kind=kind, ci_prob=prob, ci_kind="eti", round_to="none"))


def priors(problem: Problem) -> Summary:
    """Each hyperparameter's setting, and for default priors, the range that holds 95% of them."""
    rows = {}
    for h in problem.hyperparameters:
        if h.setting is not None:
            setting = (
                f"fixed at {h.setting.round(6)}" if isinstance(h.setting, np.ndarray) else repr(h.setting)
            )
            rows[problem.label(h.name)] = [setting, np.nan, np.nan, np.nan]
            continue
        parts = [h.default.mu, h.default.sigma, *(h.default.at(z) for z in (-1.96, 0.0, 1.96))]
        array = xr.DataArray(
            np.array(parts), {"part": range(5), **{k: label_index(v) for k, v in h.coords.items()}}
        )
        for name, (mu, sigma, *spread) in columns(xr.Dataset({problem.label(h.name): array}), 1).items():
            shift = f"{h.default.lower:.4g} + " if h.default.lower else ""
            mu, sigma = cell(mu, sigma).replace(",", ""), cell(sigma).replace(",", "")
            rows[name] = [f"{shift}{h.default.name}(mu={mu}, sigma={sigma})", *spread]
    result = Summary.from_dict(rows, orient="index", columns=["prior", "2.5%", "median", "97.5%"])
    result.attrs = {"header": ["Priors, in the data's units"], "footer": []}
    return result

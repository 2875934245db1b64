"""What inference hands over, and its form as an ArviZ DataTree."""

import json
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version

import numpy as np
import xarray as xr

from bayesgp.data.columns import label_index
from bayesgp.model import anchors
from bayesgp.model.problem import Problem

type Points = dict[str, np.ndarray]  # By name, with the points along the first axes.

# The sampled draws that `predict` averages over by default. Its error is then a few per cent of the predictive sd.
PREDICTION_DRAWS = 256

METHODS = {
    "ML": "type-II maximum likelihood",
    "MAP": "MAP",
    "fixed": "fixed hyperparameters",
    "NUTS": "NUTS",
    "independence": "the independence sampler",
    "given": "given draws",
}


@dataclass(frozen=True)
class Outcome:
    """`posterior` and `statistics` start with chain and draw axes, and `modes` with one for the modes.

    `warnings` call for action; `remarks` only inform.
    """

    method: str
    posterior: Points
    statistics: Points = field(default_factory=dict)
    modes: Points = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    converged: bool = True
    interrupted: bool = False
    corrected: bool = False  # Whether the draws were reweighted for the error of expectation propagation.
    starts: int | None = None  # Of the search for optima, if the user chose their number.


@cache
def _version() -> str:
    return version("bayesgp")


def row_dims(problem: Problem) -> tuple[tuple[str, ...], dict]:
    """The dimensions and coordinates of y. A single output has no dimension of its own."""
    data = problem.observations
    coords = {"row": np.arange(data.rows)} | ({"output": data.outputs.names} if data.y.shape[1] > 1 else {})
    return tuple(coords), coords


def per_output(values: np.ndarray) -> np.ndarray:
    """Without the last axis, that of the outputs, if there is only one."""
    return values[..., 0] if values.shape[-1] == 1 else values


def to_dataset(problem: Problem, arrays: Points, leading: dict[str, int]) -> xr.Dataset:
    """`leading` has the sizes of the first axes. The others take the labels of the hyperparameter of that name."""
    known = {problem.label(h.name): h.coords for h in problem.learned}
    coords: dict = {dim: np.arange(size) for dim, size in leading.items()}
    variables = {}
    for name, values in arrays.items():
        sizes = values.shape[len(leading) :]
        own = known.get(name) or {f"{name}_dim_{k}": range(size) for k, size in enumerate(sizes)}
        coords |= {dim: label_index(labels) for dim, labels in own.items()}
        variables[name] = ((*leading, *own), values)
    return xr.Dataset(variables, coords)


def to_tree(problem: Problem, outcome: Outcome) -> xr.DataTree:
    data, (dims, coords) = problem.observations, row_dims(problem)
    chains, draws = next(iter(outcome.posterior.values()), np.empty((1, 1))).shape[:2]
    constants: dict = {"X": (("row", "input"), data.X)}
    constants |= {name: ("row", values) for name, values in data.row_data.items()}
    if data.originals is not None:
        constants["original_row"] = ("row", data.originals)
    observed = xr.Dataset({"y": (dims, per_output(data.y))}, coords)
    given = xr.Dataset(constants, {"row": coords["row"], "input": data.inputs.names})
    groups = {
        "posterior": to_dataset(problem, outcome.posterior, {"chain": chains, "draw": draws}),
        # Copies, so that a user who edits the tree does not change the fit's data.
        "observed_data": observed.copy(deep=True),
        "constant_data": given.copy(deep=True),
    }
    groups["posterior"].attrs = anchors.as_attributes(problem.registry.anchors)
    if outcome.statistics:
        groups["sample_stats"] = to_dataset(problem, outcome.statistics, {"chain": chains, "draw": draws})
    if outcome.modes:
        groups["modes"] = to_dataset(problem, outcome.modes, {"mode": len(outcome.modes["log_density"])})
    tree = xr.DataTree.from_dict(groups)
    tree.attrs = {  # netCDF takes only numbers and text.
        "inference_library": "bayesgp",
        "inference_library_version": _version(),
        "method": outcome.method,
        "solver": repr(problem.solver),
        "exact": int(problem.exact),
        "converged": int(outcome.converged),
        "interrupted": int(outcome.interrupted),
        "notes": json.dumps(outcome.warnings + outcome.remarks),
    }
    if outcome.method in ("NUTS", "independence"):  # A file keeps it, and so goes on predicting the same.
        tree.attrs["prediction_draws"] = PREDICTION_DRAWS
    if outcome.corrected:
        tree.attrs["corrected"] = 1
    if outcome.starts is not None:
        tree.attrs["starts"] = outcome.starts
    return tree


def with_labels(problem: Problem, tree: xr.DataTree) -> xr.DataTree:
    """A tree from a file, with the model's own labels in place of their text."""
    labels = {dim: label_index(own) for h in problem.learned for dim, own in h.coords.items()}
    for node in tree.children.values():
        node.dataset = node.to_dataset().assign_coords(
            {dim: labels[dim] for dim in node.dims if dim in labels}
        )
    return tree

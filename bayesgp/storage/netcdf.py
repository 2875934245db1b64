"""A fit as one netCDF file: ArviZ's groups, and a JSON description in the root's attributes."""

import io
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5netcdf
import numpy as np
import pytensor.tensor as pt
import xarray as xr

from bayesgp._compiler.graph import Evaluator
from bayesgp._utils.errors import require_memory
from bayesgp.data import ROW_DATA, Data
from bayesgp.model.anchors import Anchors
from bayesgp.model.problem import Problem
from bayesgp.storage.encoding import decode, encode, encode_specification, externals

FORMAT = 2
_DERIVED = ("log_likelihood", "posterior_predictive")  # The bulk of a file. Only ArviZ reads them.
_PROBE_ROWS = 32


def probe(problem: Problem, posterior: Any) -> list[np.ndarray]:
    """The kernel, noise and mean on some rows at the first draw, to recognise the user's own code by."""
    X = problem.data.X
    rows = np.linspace(0, len(X) - 1, _PROBE_ROWS).astype(int)
    left, right = np.tile(rows, 3), np.concatenate([rows, np.minimum(rows + 1, len(X) - 1), np.roll(rows, 1)])
    pairs = problem.kernel.pair(
        pt.constant(X[left]), pt.constant(X[right]), pt.constant(1.0 * (left == right))
    )
    point = {name: posterior[name].values[0, 0] for name in problem.unknowns}
    conditional = problem.condition(point)
    noise = np.resize(conditional.factorization.noise, len(X))
    return [Evaluator([pairs])(conditional.values)[0], noise[rows], conditional.residual[rows]]


def _storable(dataset: xr.Dataset) -> xr.Dataset:
    """Labels of mixed or unusual types as text. `load` puts the labels themselves back."""
    texts = {}
    for name, labels in dataset.coords.items():
        if not (isinstance(labels.dtype, np.dtype) and labels.dtype.kind in "biufUMm"):
            plain = [str(label) for label in labels.to_index()]
            if len(set(plain)) < len(plain):  # As for 1 beside "1".
                plain = [repr(label) for label in labels.to_index()]
            texts[name] = (labels.dims, plain)
    return dataset.assign_coords(texts)


def to_bytes(problem: Problem, tree: xr.DataTree, idata: xr.DataTree) -> memoryview:
    """`tree` is the fit's own, and `idata` has the leave-one-out terms.

    ArviZ opens a file as a plain tree, in which `az.loo` needs `y` to be alone in its group.
    """
    anchors, data = problem.anchors, problem.observations
    description = {
        "specification": encode_specification(problem.spec),
        "solver": encode(anchors.solver),
        "default_priors": encode(anchors.defaults),
        "anchors": encode(anchors.choices),
        "jitter": anchors.jitter,
        "user_data": encode(anchors.shared_values),
        "inputs": encode(data.inputs),
        "outputs": encode(data.outputs),
        "data_digest": data.digest,
    }
    if any(externals(description["specification"])):
        description["probe"] = encode(probe(problem, tree["posterior"]))
    groups = {node.path: node.to_dataset() for node in tree.descendants}
    groups |= {f"/{name}": idata[name].to_dataset()[["y"]] for name in _DERIVED if name in idata.children}
    # HDF5 crashes the process if its buffer cannot grow.
    require_memory(2.2 * sum(group.nbytes for group in groups.values()), "Saving this fit")
    attrs = idata.attrs | tree.attrs | {"bayesgp_format": FORMAT, "bayesgp": json.dumps(description)}
    # Beside a Dask client, `to_netcdf` would ask the cluster for a lock, and fail on a file in memory.
    with h5netcdf.File(buffer := io.BytesIO(), "w", decode_vlen_strings=True) as file:
        for path, group in ({"/": xr.Dataset(attrs=attrs)} | groups).items():
            _storable(group).dump_to_store(xr.backends.H5NetCDFStore(file, path, mode="w"))
    return buffer.getbuffer()


@contextmanager
def reading(path: Any) -> Iterator[None]:
    """Whatever a damaged file makes go wrong, as one kind of error that names it."""
    try:
        yield
    except (OSError, ValueError, TypeError, LookupError, AttributeError, RuntimeError) as error:
        raise ValueError(f"{path} is damaged, cut short or not a saved fit: {error}") from error


@dataclass(frozen=True, eq=False)
class Stored:
    """A file's contents. The specification is still encoded, as it may hold external parts."""

    tree: xr.DataTree
    data: Data
    description: dict[str, Any]

    def anchors(self) -> Anchors:
        """A solver that is the user's own code is left to the specification."""
        used = self.description["solver"]
        return Anchors(
            solver=None if any(externals(used)) else decode(used),
            choices=decode(self.description["anchors"]),
            defaults=decode(self.description["default_priors"]),
            jitter=self.description["jitter"],
            shared_values=decode(self.description["user_data"]),
        )


def _from_format_1(groups: dict, description: dict[str, Any], data: Data) -> tuple[dict, dict[str, Any]]:
    """Format 1 recorded no anchors, since every model then made these same choices."""
    anchors = {
        "centre_dot_products": False,
        "whole_periods": False,
        "output_columns": [],
        "scale_outputs": False,
        "noise_range": np.array([data.X.min(axis=0), data.X.max(axis=0)]),
    }
    renamed = {
        path: group.rename(column="x_column") if "column" in group.dims else group
        for path, group in groups.items()
    }
    return renamed, description | {"anchors": encode(anchors), "jitter": 1e-10, "user_data": []}


def read(path: str | os.PathLike) -> Stored:
    """Everything is read into memory, so the file may then be moved or replaced."""
    with Path(path).expanduser().open("rb") as file:
        if file.read(4) != b"\x89HDF":
            raise ValueError(f"{path} is not a saved fit: it is not a netCDF-4 file.")
        file.seek(0)
        with reading(path), xr.open_datatree(file, engine="h5netcdf", phony_dims="access") as opened:
            version = int(opened.attrs.get("bayesgp_format", 0))
            if 0 < version <= FORMAT:
                tree = opened.drop_nodes(_DERIVED, errors="ignore").load()
    if version < 1:
        raise ValueError(f"{path} is not a saved fit: it was not written by `fit.save`.")
    if version > FORMAT:
        raise ValueError(
            f"{path} is in format {version}, from a newer bayesgp; this one reads up to {FORMAT}. Upgrade bayesgp."
        )
    with reading(path):
        del tree.attrs["bayesgp_format"]
        description, constants = json.loads(tree.attrs.pop("bayesgp")), tree["constant_data"]
        X, y = np.array(constants["X"]), np.array(tree["observed_data"]["y"])
        row_data = {name: np.array(constants[name]) for name in ROW_DATA if name in constants}
        originals = np.array(constants["original_row"]) if "original_row" in constants else None
        inputs, outputs = decode(description["inputs"]), decode(description["outputs"])
        data = Data(X, y.reshape(len(X), -1), row_data, inputs, outputs, originals)
        if data.digest != description["data_digest"]:
            raise ValueError("its data do not match their checksum")
        # A DataTree of its own has no tie to the closed file.
        groups = tree.to_dict()
        if version == 1:
            groups, description = _from_format_1(groups, description, data)
        return Stored(xr.DataTree.from_dict(groups), data, description)

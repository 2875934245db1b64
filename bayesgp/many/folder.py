"""Saved fits that a rerun may reuse: each is stamped with everything that went into it."""

import hashlib
import json
import re
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.graph.traversal import toposort

from bayesgp.automatic.search import Auto
from bayesgp.data import ROW_DATA, Data
from bayesgp.fit import Fit
from bayesgp.gp import GP
from bayesgp.many.jobs import Job
from bayesgp.model.problem import Problem
from bayesgp.storage import netcdf
from bayesgp.storage.encoding import encode, encode_specification, externals


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(encode(value), sort_keys=True).encode()).hexdigest()


def _describe_graph(outputs: Sequence[Variable]) -> list:
    """A graph as plain values that are the same in every process, through priors and inner graphs."""
    computed: dict[Variable, Any] = {}  # Each by its step, its place among that step's outputs, and its name.

    def describe(variable: Variable) -> Any:
        if variable in computed:
            return computed[variable]
        value = variable.get_value() if hasattr(variable, "get_value") else getattr(variable, "data", None)
        if isinstance(value, np.ndarray | np.generic | slice):
            return value
        return [variable.name, str(variable.type)]

    steps: list = []
    for node in toposort(outputs):
        inner = _describe_graph(node.op.inner_outputs) if hasattr(node.op, "inner_outputs") else None
        steps.append([str(node.op), inner, *map(describe, node.inputs)])
        computed |= {output: [len(steps), output.index, output.name] for output in node.outputs}
    return [*steps, *map(describe, outputs)]


def _behaviour(problem: Problem) -> list:
    """What the user's functions, kernel classes and PyMC variables compute, whatever they are called."""
    pair = problem.kernel.pair(problem.X, problem.X.type("other"), pt.dvector("same"))
    return [
        _describe_graph([pair, problem.row_mean, *problem.likelihood.inputs]),
        _describe_graph(problem.prior_inputs),
        [h.default for h in problem.learned],
    ]


def stamp(model: GP | Auto, key: Any, job: Job) -> str:
    """A hash of all that decides the fit of one group."""
    options = dict(job.options)
    row_data = {name: options.pop(name, None) for name in ROW_DATA}
    if isinstance(model, GP):
        gp, spec = model, encode_specification(model)
        data = gp._read(job.X, job.y, row_data)
    else:
        gp, spec = model.stand_in, {"auto": sorted(model.held), **encode_specification(model.stand_in)}
        data = Data.read(job.X, job.y, row_data, (), model.takes_classes(job.y, False))
    behaviour = _behaviour(Problem(gp, data)) if any(externals(spec)) else None
    of_data = [data.digest, data.inputs, data.outputs]
    return digest([version("bayesgp"), key, spec, behaviour, *of_data, job.method, options])


def file_name(key: Any, stamp: str) -> str:
    """Safe whatever the key holds. With the stamp in the name, no fit ever replaces a different one."""
    label = re.sub(r"[^A-Za-z0-9]+", "_", str(key)).strip("_")[:60]
    return f"{label or 'group'}-{stamp[:16]}.nc"


def reuse(path: Path, stamp: str, model: GP | Auto) -> Fit | None:
    """The saved fit with this stamp; None where the file is absent, damaged or another fit's."""
    try:
        stored = netcdf.read(path)
    except (FileNotFoundError, ValueError):
        return None
    if stored.tree.attrs.get("stamp") != stamp:
        return None
    gp = model if isinstance(model, GP) else model.chosen(stored.description["specification"])
    return Fit._unbuilt(gp, stored.data, stored.anchors(), stored.tree)

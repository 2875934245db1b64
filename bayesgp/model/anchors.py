"""Some hyperparameters mean nothing without a choice that was made from the data, such as the centre of a slope.

Draws carry those anchors with them, so that `gp.condition` reads them rightly beside other rows. A fit has them in
its posterior's attributes. A built model has them as `pm.Data`, which `pm.sample` copies to `constant_data`.
"""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from bayesgp.priors import Default
from bayesgp.solvers.base import Solver


@dataclass(frozen=True)
class Anchors:
    """What a model settled on when it was first bound, and keeps when it is built again from a copy or a file.

    Whatever is left out is chosen afresh.
    """

    solver: Solver | str | None = None
    choices: Mapping[str, Any] = field(default_factory=dict)  # See `Registry.anchor`.
    defaults: Mapping[str, Default] = field(default_factory=dict)
    jitter: float | None = None  # As a fraction of the kernel's variance.
    shared_values: Sequence[np.ndarray] = ()  # Of the `pm.Data` that the model reads.


def _recorded(choices: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Flags are left out, since they follow from the specification."""
    return {name: np.asarray(value) for name, value in choices.items() if np.ndim(value) and np.size(value)}


def as_attributes(choices: Mapping[str, Any]) -> dict[str, str]:
    recorded = {name: value.tolist() for name, value in _recorded(choices).items()}
    return {"anchors": json.dumps(recorded)} if recorded else {}


def add_to_model(choices: Mapping[str, Any], y_name: str, model: pm.Model) -> None:
    for name, value in _recorded(choices).items():
        pm.Data(f"{y_name}_anchor_{name}", value, model=model)


def _from_constant_data(tree: xr.DataTree, y_name: str, y: np.ndarray) -> dict[str, np.ndarray]:
    """Among several GPs of one name, the observed y tells which is meant."""
    pattern = re.compile(rf"((?:.+::)?(?:gp\d+_)?{re.escape(y_name)})_anchor_(.+)")
    by_gp: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    for name, array in tree.children.get("constant_data", xr.DataTree()).data_vars.items():
        if match := pattern.fullmatch(str(name)):
            by_gp[match[1]][match[2]] = array.values
    observed = tree.children.get("observed_data", xr.DataTree()).data_vars
    fitting = [
        own for name, own in by_gp.items() if len(by_gp) == 1 or np.array_equal(observed.get(name, ()), y)
    ]
    return fitting[0] if len(fitting) == 1 else {}


def of_draws(draws: Any, y_name: str, y: np.ndarray) -> dict[str, Any]:
    """The anchors that came with a DataTree of draws, or with its posterior group. Anything else has none."""
    if isinstance(draws, xr.DataTree) and draws.name == "posterior" and draws.parent is not None:
        draws = draws.parent
    posterior, found = draws, {}
    if isinstance(draws, xr.DataTree):
        posterior, found = draws.children.get("posterior", draws), _from_constant_data(draws, y_name, y)
    recorded = json.loads(getattr(posterior, "attrs", {}).get("anchors", "{}"))
    found |= {name: np.array(value) for name, value in recorded.items()}
    # Whole numbers are lists of columns.
    return {name: value.tolist() if value.dtype.kind == "i" else value for name, value in found.items()}

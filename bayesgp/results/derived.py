"""Quantities that kernels derive from their hyperparameters, at each draw."""

import numpy as np
import xarray as xr

from bayesgp._compiler.graph import Evaluator
from bayesgp.data.columns import label_index
from bayesgp.results.draws import Draws


def derived(draws: Draws) -> xr.Dataset:
    problem, known = draws.problem, draws.problem.registry.derived
    evaluator = Evaluator([quantity.expression for quantity in known.values()])
    found = [evaluator(problem.values(point)) for point in draws.points]
    arrays = {}
    for k, (name, quantity) in enumerate(known.items()):
        values = np.array([each[k] for each in found])[draws.index]
        coords = {"chain": range(len(values)), "draw": range(values.shape[1]), **quantity.coords}
        values = quantity.column.decode(values) if quantity.column else values
        arrays[problem.label(name)] = xr.DataArray(
            values, {dim: label_index(labels) for dim, labels in coords.items()}, list(coords)
        )
    return xr.Dataset(arrays)

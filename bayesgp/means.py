"""The mean function of a GP."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from bayesgp import priors
from bayesgp.checks import is_function
from bayesgp.data import Data
from bayesgp.errors import suggestion
from bayesgp.functions import per_row, try_on_data
from bayesgp.hyperparameters import Registry, check_setting
from bayesgp.ops.graph import evaluate

_LEARNED = ("constant", "linear")


@dataclass(frozen=True)
class BoundMean:
    """`at` maps points to something that broadcasts to rows × outputs.

    `rough` is a first guess at it on the data. A mean given row by row does not `extend` to new points.
    """

    at: Callable[[Variable], Variable]
    rough: np.ndarray
    extends: bool = True


def check_mean(mean: Any) -> Any:
    if isinstance(mean, str) or mean is None:
        if mean not in _LEARNED:
            raise ValueError(
                f"mean must be 'constant', 'linear', a number, a bg.Prior or a function, not {mean!r}."
                + suggestion(str(mean), _LEARNED)
            )
        return mean
    return mean if is_function(mean) else check_setting(mean, "mean", "real")


def _as_column(value: Variable) -> Variable:
    return value[:, None] if value.ndim == 1 else value


def bind_mean(mean: Any, data: Data, registry: Registry) -> BoundMean:
    X, y = data.X, data.y
    if is_function(mean):
        values = try_on_data(mean, partial(per_row, mean), X, registry)
        return BoundMean(lambda points: _as_column(per_row(mean, points)), values.reshape(-1, 1))
    if isinstance(mean, Variable) and np.size(rough := evaluate(mean)) == data.rows > 1:
        return BoundMean(lambda _: _as_column(mean), rough.reshape(-1, 1), extends=False)

    outputs = {"output": data.outputs.names}
    spread = np.where(y.std(axis=0) > 0, y.std(axis=0), 1.0)
    level = registry.add("mean", None if isinstance(mean, str) else mean, priors.mean(y, spread), outputs)
    if not isinstance(mean, str) or mean == "constant":
        return BoundMean(lambda _: level, mean if isinstance(mean, np.ndarray) else y.mean(axis=0))

    # The level is the mean at the centre of the inputs, which makes it independent of the slopes.
    used = [k for k, column in enumerate(data.inputs.columns) if column.kind != "category"]
    inputs = X[:, used]
    columns = {"slope_column": [data.inputs.names[k] for k in used]}
    slope = registry.add("slope", None, priors.slope(inputs, spread), columns | outputs).reshape(
        (len(used), -1)
    )
    centre = registry.array("centre", inputs.mean(axis=0), static=[0])
    rough = y.mean(axis=0)
    if len(X) > 2 * (len(used) + 1):
        design = (inputs - inputs.mean(axis=0)) / np.where(inputs.std(axis=0) > 0, inputs.std(axis=0), 1.0)
        rough = rough + 0.99 * design @ np.linalg.lstsq(design, y - rough)[0]  # 0.99 keeps a residual.
    return BoundMean(lambda points: level + pt.dot(points[:, used] - centre, slope), rough)

"""Users' own functions of the inputs: means, noise, warps and scales."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from bayesgp._utils.checks import show
from bayesgp.priors.hyperparameters import Registry


def per_row(function: Callable[[Variable], Any], x: Variable) -> Variable:
    """A user's function of the points, as one number a row, or one for all rows."""
    value = pt.as_tensor(function(x)).astype("float64")
    return pt.specify_shape(value, (None, 1))[:, 0] if value.ndim == 2 else value


def try_on_data(
    function: Callable, expression: Callable[[Variable], Variable], X: np.ndarray, registry: Registry
) -> np.ndarray:
    """A user's function on the data, so that its faults show before anything compiles."""
    name, half = show(function), slice(len(X) // 2, None)
    try:
        values = registry.typical(expression(pt.constant(X)))
        alone = registry.typical(expression(pt.constant(X[half])))
    except (TypeError, ValueError, IndexError, AssertionError) as error:
        raise ValueError(
            f"The function {name} failed on the inputs: {error}. It gets a PyTensor matrix of rows × "
            f"{X.shape[1]} column(s), and must work on any number of rows, with pytensor.tensor or pm.math functions."
        ) from error
    if values.ndim and len(values) != len(X):
        raise ValueError(f"The function {name} gave shape {values.shape} for {len(X)} rows.")
    if not np.isfinite(values).all():
        row = np.argwhere(~np.isfinite(np.atleast_1d(values)))[0, 0]
        raise ValueError(f"The function {name} is not finite in row {row}.")
    # The later half of the rows must get the same values alone as among all rows.
    among = values[half] if values.ndim else values
    if alone.shape != among.shape or not np.abs(alone - among).max() <= 1e-9 * np.abs(values).max():
        raise ValueError(
            f"The function {name} must treat each row on its own, or it would mean something else at new "
            "points. Work out any mean or range of the inputs beforehand, and use the number."
        )
    return values

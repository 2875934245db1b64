"""Whether a kernel's functions have a slope to predict."""

import numpy as np

from bayesgp._compiler.graph import Values
from bayesgp.data import Data
from bayesgp.solvers.base import Target


def check_slope(data: Data, target: Target, values: Values, X_new: np.ndarray) -> None:
    """A function has a slope if the variance of its increments shrinks as the square of the step."""
    if target.derivative is None:
        return
    X, column = data.X, data.inputs.columns[target.derivative]
    if column.kind == "category":
        raise ValueError(f"Column {column.name!r} holds categories, so there is no slope along it.")
    if not target.with_kernel:
        return
    function, span = Target(target.kernel, X.shape[1]).cross, np.ptp(X[:, target.derivative]) or 1.0
    points = np.repeat(X[len(X) // 2][None], 16, axis=0)
    points[1:, target.derivative] += span * 0.7 * 10.0 ** -np.arange(-1, 14)
    matrix = function.matrix(values, points)
    increments = (matrix[0, 0] + matrix.diagonal() - 2 * matrix[0])[1:]
    # Each step is a tenth of the one before. Look at the last two whose increments exceed round-off.
    resolved = np.flatnonzero(increments > 1e-11 * matrix[0, 0])
    last = resolved[-1] if len(resolved) else 0
    rough = last > 0 and increments[last - 1] < 50 * increments[last]
    # A kink that lies elsewhere, or beside a far larger term, shows as a slope of absurd variance.
    everywhere = np.vstack([X, X_new])
    steepest = np.abs(target.prior.diagonal(values, everywhere)).max() * span**2
    kinked = not steepest <= 1e24 * function.diagonal(values, everywhere).max(initial=1e-300)
    if rough or kinked:
        raise ValueError(
            f"The kernel is too rough to have a slope along {column.name!r}, as Matern12 and White are. "
            "Use Matern32 or a smoother kernel, or ask for a smooth `component`."
        )

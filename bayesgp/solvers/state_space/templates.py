"""What the Kalman filter and the smoother share: how they are compiled, and how they read a block of rows.

Their functions are templates, compiled for each kind of state with the names in capitals as constants. For
a small state the loops then unroll, and the state stays in registers.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from bayesgp._compiler.backend import FAST_MATH, jit, jit_helper, with_globals
from bayesgp.solvers.state_space.dynamics import BLOCK, Dynamics, transitions


class Templates:
    """`names` holds the constants, and each helper once it is defined, for the templates that follow."""

    def __init__(self, dynamics: Dynamics, outputs: int) -> None:
        self._key = (dynamics, outputs)
        size = dynamics.size
        self.names: dict[str, Any] = {"SIZE": size, "SQUARE": size**2, "OUTPUTS": outputs}
        self.names["ROWS"], self.names["COLUMNS"] = np.transpose(dynamics.transition).copy()
        self.names["Q_ROWS"], self.names["Q_COLUMNS"] = np.transpose(dynamics.process_noise).copy()
        self.names |= {"ENTRIES": len(dynamics.entries.results), "TRANSITIONS": transitions(dynamics.entries)}

    def helper(self, function: Callable, name: str = "", **changes: Any) -> None:
        """Define a template that other templates call, with `changes` to the constants for it alone."""
        specialized = with_globals(function, self.names | changes)
        self.names[name or function.__name__] = jit_helper(specialized, fastmath=FAST_MATH)

    def entry(self, function: Callable) -> Any:
        """A routine for Python and for Ops to call. It compiles on its first call, and is cached on disk."""
        return jit(self._key, fastmath=FAST_MATH)(with_globals(function, self.names))


@jit()
def gather(first: int, gaps: Any, order: Any, noise: Any, residual: Any, block: Any) -> int:
    """Fill the rows of `block` with one block's gaps, noise and residuals. Returns its length.

    `order` lists the rows of `noise` and `residual` from first to last. It has -1 for a point without an
    observation, whose noise and residuals mean nothing.
    """
    count = min(BLOCK, len(order) - first)
    rows, own_gaps = order[first:], gaps[first:]
    # Unsigned indices spare numba its test for negative ones.
    for j in range(np.uint64(count)):
        block[0, j], block[1, j] = own_gaps[j], noise[0]
    if len(noise) > 1:
        for j in range(np.uint64(count)):
            block[1, j] = noise[np.uint64(max(rows[j], 0))]
    for k in range(residual.shape[1]):
        for j in range(np.uint64(count)):
            block[2 + k, j] = residual[np.uint64(max(rows[j], 0)), k]
    return count

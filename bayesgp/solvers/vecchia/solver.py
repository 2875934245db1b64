"""Vecchia's approximation: each row is conditioned on its nearest earlier rows, not on all of them."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from bayesgp._utils.checks import check_count, is_count
from bayesgp.solvers.base import Plan, Solver, System
from bayesgp.solvers.neighbors import geometry, lanes
from bayesgp.solvers.vecchia import latent
from bayesgp.solvers.vecchia.neighborhoods import wider
from bayesgp.solvers.vecchia.response import ResponsePlan


@dataclass(frozen=True)
class Vecchia(Solver):
    """Approximate, for any kernel on scattered data in few columns. Time and memory grow as the rows.

    Parameters
    ----------
    neighbors : int
        How many nearby rows each row is conditioned on; a new point gets four times as many. Time grows
        between its square and its cube. With one less than there are rows, the result is exact.
    weights : list of float, optional
        What each column is multiplied by before distances are taken. Left out, they follow the kernel's
        length scales, and a fit updates them at its optimum.
    adapt : bool, optional
        Whether a fit may change `weights`. By default it may if they were left out.
    knots : int, optional
        Under a likelihood that is not Gaussian: at how many evenly spread rows the function is held. The
        other rows are conditioned on those alone. A fit starts from 2,000, or from this, and adds more as
        needed.

    Examples
    --------
    >>> gp = bg.GP(bg.Matern32(), solver=bg.Vecchia(neighbors=30))
    """

    exact: ClassVar[bool] = False
    neighbors: int = 20
    weights: tuple[float, ...] | None = field(default=None, repr=False, kw_only=True)
    adapt: bool | None = field(default=None, repr=False, kw_only=True)  # Whether a fit may change `weights`.
    knots: int | None = field(default=None, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        count = self.neighbors
        check_count(self.knots, "knots")
        if isinstance(count, bool) or not is_count(count):
            raise ValueError(f"neighbors must be a whole number of 1 or more, not {count!r}.")
        object.__setattr__(self, "neighbors", int(count))
        object.__setattr__(self, "adapt", self.weights is None if self.adapt is None else bool(self.adapt))
        if self.weights is not None:
            weights = np.ravel(self.weights).astype(float)
            if not np.all(np.isfinite(weights) & (weights >= 0)):
                raise ValueError(f"weights must be finite and non-negative, not {self.weights!r}.")
            object.__setattr__(self, "weights", tuple(weights.tolist()))

    def objection(self, system: System) -> str | None:
        if self.weights is not None and len(self.weights) != system.data.X.shape[1]:
            return f"it has {len(self.weights)} weight(s) for {system.data.X.shape[1]} column(s)"
        return None

    def cost(self, system: System) -> tuple[float, float]:
        rows, columns = system.data.X.shape
        size = min(self.neighbors + 1, rows)
        # Seconds to fill a row's matrix, and to factorise it.
        per_row = (
            size**2 * len(system.covariance.program.steps) / 1e10
            + size**3 / 5e10
            + size * system.coefficients / 3e8
        )
        memory = (
            rows * (20 * size + 64 * (columns + system.outputs))
            + 8 * lanes.LANES * min(wider(self.neighbors), rows) ** 2
        )
        seconds = max(rows, lanes.LANES) * per_row
        if not system.latent:
            return seconds, memory
        sparse_seconds, sparse_memory = latent.cost(rows, latent.knot_count(self, system), columns, size)
        return seconds + sparse_seconds, memory + sparse_memory

    def prepare(self, system: System) -> Plan:
        weights = self.weights or geometry.column_weights(system, geometry.typical_values(system.registry))
        return (latent.LatentPlan if system.latent else ResponsePlan)(self, system, np.array(weights))

"""The exact solver for a complete grid: one small eigendecomposition for each axis."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
from pytensor.graph import Variable

from bayesgp._compiler.backend import plain
from bayesgp._compiler.graph import Values
from bayesgp.kernels.basic import White
from bayesgp.solvers.base import (
    Factorization,
    Plan,
    Solver,
    System,
    Target,
    from_precision,
    require_definite,
    unexplained,
)
from bayesgp.solvers.kronecker.grid import Grid, column_groups, find_grid, labels, split
from bayesgp.solvers.kronecker.ops import KroneckerLogDensity, diagonalize, restore, solve_rotated

_BLOCK_ENTRIES = 2**20  # The most entries in the arrays for one block of new points.
_grids: WeakKeyDictionary[System, Grid | None] = WeakKeyDictionary()


def _grid(system: System) -> Grid | None:
    if system not in _grids:
        _grids[system] = find_grid(system.data.X, column_groups(system.kernel, system.function.columns))
    return _grids[system]


@dataclass(frozen=True)
class Kronecker(Solver):
    """Exact, for rows that fill a grid in any order, and a kernel that is a product over its axes.

    Time grows as the rows times the length of an axis, plus that length cubed. Memory grows as the rows.

    Examples
    --------
    >>> kernel = bg.Matern32(columns=["east", "north"]) * bg.Matern12(columns="time")
    >>> gp = bg.GP(kernel, solver=bg.Kronecker())
    """

    def objection(self, system: System) -> str | None:
        if len(column_groups(system.kernel, system.function.columns)) < 2:
            return (
                "the kernel is not a product over two or more columns, as ExpQuad() and "
                "Matern52(columns=0) * Matern52(columns=1) are"
            )
        if system.latent:
            return "it takes only Gaussian observations that are not censored"
        if system.noise_varies:
            return "it needs the same noise in every row"
        if system.kernel.has(White):
            return "White is not a product over columns"
        if _grid(system) is None:
            return "the rows are not a complete grid, with each cell as often as any other"
        return None

    def cost(self, system: System) -> tuple[float, float]:
        grid = _grid(system)
        entries = system.data.rows * system.outputs
        sizes = np.array([len(rows) for rows in grid.rows] if grid else [system.data.rows], float)
        # For each axis: its eigendecomposition, its kernel, and the rotation of y. Then the work on each entry.
        seconds = np.sum(sizes**3 / 7e9 + sizes**2 / 4e7 + entries * sizes / 1e10) + entries * 2e-8
        return float(seconds), 8.0 * float(8 * np.sum(sizes**2) + 12 * entries)

    def prepare(self, system: System) -> Plan:
        grid = _grid(system)
        assert grid is not None
        return _KroneckerPlan(system, grid)


class _KroneckerPlan(Plan):
    def __init__(self, system: System, grid: Grid) -> None:
        self.system, self.grid = system, grid
        self.points = [system.data.X[rows] for rows in grid.rows]
        self.sizes = np.array([len(rows) for rows in grid.rows])
        self._order = system.registry.array("order", grid.order)
        self._axes = [system.registry.array(f"axis{k}", X, static=[1]) for k, X in enumerate(self.points)]
        self._factors: dict[Target, list[Target]] = {}

    def factors(self, target: Target) -> list[Target]:
        """One target for each axis. A slope falls on the axis that has its column, or else on the first."""
        if target not in self._factors:
            groups, column = self.grid.groups, target.derivative
            sloped = next((k for k, group in enumerate(groups) if column in group), 0)
            self._factors[target] = [
                Target(kernel, target.columns, column if k == sloped else None)
                for k, kernel in enumerate(split(target.kernel, target.columns, groups))
            ]
        return self._factors[target]

    def log_density(self, X: Variable, noise: Variable, residual: Variable) -> Variable:
        factors = zip(self.factors(self.system.function), self._axes, strict=True)
        matrices = [factor.cross.symbolic(points) for factor, points in factors]
        return KroneckerLogDensity()(self._order, noise[0], residual, *matrices)[0]

    def factorize(self, values: Values, noise: np.ndarray) -> Factorization:
        return _Eigen(self, values, noise)


def _row_products(blocks: list[np.ndarray]) -> np.ndarray:
    """The Kronecker product of the blocks, row by row."""
    result = blocks[0]
    for block in blocks[1:]:
        result = (result[:, :, None] * block[:, None]).reshape(len(block), -1)
    return result


class _Eigen(Factorization):
    """S = Q (Λ + noise) Qᵀ, where Q and Λ are the Kronecker products of the axes' eigenvectors and eigenvalues.

    "Rotated" means multiplied by Qᵀ, and the precisions are the diagonal of (Λ + noise)⁻¹.
    """

    def __init__(self, plan: _KroneckerPlan, values: Values, noise: np.ndarray) -> None:
        super().__init__(plan.system, values, noise)
        self._plan = plan
        sizes = plan.sizes
        factors = zip(plan.factors(plan.system.function), plan.points, strict=True)
        matrices = tuple(factor.cross.matrix(values, X) for factor, X in factors)
        self._log_determinant, self._vectors, _, self._precisions = diagonalize(matrices, float(noise[0]))
        require_definite(self._log_determinant)
        flat = np.split(self._vectors, np.cumsum(sizes**2)[:-1])
        self._bases = [basis.reshape(size, size) for basis, size in zip(flat, sizes, strict=True)]
        self._longest = int(sizes.argmax())

    def _solve_rotated(self, rhs: np.ndarray) -> tuple[float, np.ndarray]:
        plan = self._plan
        return solve_rotated(self._vectors, plan.sizes, plan.grid.order, self._precisions, plain(rhs))

    def terms(self, rhs: np.ndarray) -> tuple[float, float]:
        return self._solve_rotated(rhs)[0] / 2, rhs.shape[1] * self._log_determinant / 2

    def solve(self, rhs: np.ndarray) -> np.ndarray:
        _, rotated = self._solve_rotated(rhs)
        return restore(self._vectors, self._plan.sizes, self._plan.grid.order, rotated, 1.0)

    def leave_one_out(self, rhs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        diagonal = restore(self._vectors**2, self._plan.sizes, self._plan.grid.order, self._precisions, 1.0)
        return from_precision(self.solve(rhs), diagonal[:, 0])

    def _cross_covariances(self, target: Target, X: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each axis, the longest first: the rotated covariance of the distinct places among the points
        with the axis, and the place of each point."""
        plan = self._plan
        result = []
        for factor, group, points, basis in zip(
            plan.factors(target), plan.grid.groups, plan.points, self._bases, strict=True
        ):
            places = labels(X.T[group]) if group else np.zeros(len(X), int)
            distinct = np.empty((places.max() + 1, X.shape[1]))
            distinct[places] = X
            result.append((factor.cross.matrix(self.values, distinct, points) @ basis.T, places))
        return [result.pop(self._longest), *result]

    def _by_longest(self, cells: np.ndarray) -> np.ndarray:
        """Flat layers of cells as layers × the longest axis × the other axes."""
        sizes = self._plan.sizes
        moved = np.moveaxis(cells.reshape(-1, *sizes), 1 + self._longest, 1)
        return moved.reshape(len(moved), sizes.max(), -1)

    def _prior(self, target: Target, X: np.ndarray) -> np.ndarray:
        return np.prod([factor.prior.diagonal(self.values, X) for factor in self._plan.factors(target)], 0)

    def conditional(self, target: Target, X: np.ndarray, rhs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        solved = self._by_longest(self._solve_rotated(rhs)[1])
        precisions = self._by_longest(self._precisions)[0]
        mean, explained = np.empty((len(X), rhs.shape[1])), np.empty(len(X))
        step = max(1, _BLOCK_ENTRIES // max(precisions.shape[0], precisions.shape[1] * rhs.shape[1]))
        # Points at one place on the longest axis have most of the work in common, so they go together. The zeros
        # give `lexsort` a key even for the axis of repeats, which has no columns.
        ranked = np.lexsort([np.zeros(len(X)), *X.T[self._plan.grid.groups[self._longest]]])
        for block in np.split(ranked, range(step, len(X), step)):
            (first, places), *others = self._cross_covariances(target, X[block])
            rest = _row_products([cross[own] for cross, own in others])
            mean[block] = np.vecdot((first @ solved)[:, places], rest).T
            explained[block] = np.vecdot((first**2 @ precisions)[places], np.square(rest, out=rest))
        return mean, unexplained(self._prior(target, X), explained)

    def joint(self, target: Target, X: np.ndarray, rhs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first, *others = [cross[places] for cross, places in self._cross_covariances(target, X)]
        covariance = np.ones((len(X), len(X)))
        for factor in self._plan.factors(target):
            covariance *= factor.prior.matrix(self.values, X)
        rest = _row_products(others)
        roots = np.sqrt(self._by_longest(self._precisions)[0])
        step = max(1, max(_BLOCK_ENTRIES // len(X), 512) // rest.shape[1])
        for start in range(0, len(roots), step):
            block = slice(start, start + step)
            whitened = _row_products([first[:, block], rest]) * roots[block].ravel()
            covariance -= whitened @ whitened.T
        solved = self._by_longest(self._solve_rotated(rhs)[1])
        return np.vecdot(first @ solved, rest).T, covariance

"""The exact solver for a complete grid: one small eigendecomposition for each axis."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
from pytensor.graph import Variable

from bayesgp._compiler.backend import plain
from bayesgp.kernels.basic import White
from bayesgp.priors.hyperparameters import Registry
from bayesgp.solvers.base import (
    Draw,
    Factorization,
    Plan,
    Solver,
    Target,
    Task,
    require_definite,
    unexplained,
)
from bayesgp.solvers.kronecker.grid import Grid, column_groups, find_grid, labels, split
from bayesgp.solvers.kronecker.ops import KroneckerLogDensity, diagonalize, restore

_BLOCK_ENTRIES = 2**20  # New points at a time, times what each needs.
_grids: WeakKeyDictionary[Task, Grid | None] = WeakKeyDictionary()


def _grid(task: Task) -> Grid | None:
    if task not in _grids:
        _grids[task] = find_grid(task.data.X, column_groups(task.kernel, task.function.columns))
    return _grids[task]


@dataclass(frozen=True)
class Kronecker(Solver):
    """Exact, for rows that fill a grid in any order, and a kernel that is a product over its axes.

    Time grows as the rows times the length of an axis, plus that length cubed. Memory grows as the rows.
    """

    def objection(self, task: Task) -> str | None:
        if len(column_groups(task.kernel, task.function.columns)) < 2:
            return (
                "the kernel is not a product over two or more columns, as ExpQuad() and "
                "Matern52(columns=0) * Matern52(columns=1) are"
            )
        if task.noise_varies:
            return "it needs the same noise in every row"
        if task.kernel.has(White):
            return "White is not a product over columns"
        if _grid(task) is None:
            return "the rows are not a complete grid, with each cell as often as any other"
        return None

    def cost(self, task: Task) -> tuple[float, float]:
        grid, entries = _grid(task), task.data.y.size
        sizes = np.array([len(rows) for rows in grid.rows] if grid else [task.data.rows], float)
        seconds = np.sum(sizes**3 / 7e9 + sizes**2 / 4e7 + entries * sizes / 1e10) + entries * 2e-8
        return float(seconds), 8.0 * float(8 * np.sum(sizes**2) + 12 * entries)

    def prepare(self, task: Task, registry: Registry) -> Plan:
        grid = _grid(task)
        assert grid is not None
        return _KroneckerPlan(task, grid, registry)


class _KroneckerPlan(Plan):
    def __init__(self, task: Task, grid: Grid, registry: Registry) -> None:
        self.task, self.grid = task, grid
        self.points = [task.data.X[rows] for rows in grid.rows]
        self.sizes = np.array([len(rows) for rows in grid.rows])
        self._order = registry.array("order", grid.order)
        self._axes = [registry.array(f"axis{k}", X, static=[1]) for k, X in enumerate(self.points)]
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
        factors = zip(self.factors(self.task.function), self._axes, strict=True)
        matrices = [factor.cross.symbolic(points) for factor, points in factors]
        return KroneckerLogDensity()(self._order, noise[0], residual, *matrices)[0]

    def factorize(self, draw: Draw) -> Factorization:
        return _Eigen(self, draw)


def _row_products(blocks: list[np.ndarray]) -> np.ndarray:
    """The Kronecker product of the blocks, row by row."""
    result = blocks[0]
    for block in blocks[1:]:
        result = (result[:, :, None] * block[:, None]).reshape(len(block), -1)
    return result


class _Eigen(Factorization):
    def __init__(self, plan: _KroneckerPlan, draw: Draw) -> None:
        super().__init__(draw)
        self._plan, self._outputs, sizes = plan, draw.residual.shape[1], plan.sizes
        factors = zip(plan.factors(plan.task.function), plan.points, strict=True)
        matrices = tuple(factor.cross.matrix(draw.values, X) for factor, X in factors)
        self._squares, self._log_determinant, self._vectors, _, self._precisions, self._solved = diagonalize(
            matrices, plan.grid.order, float(draw.noise[0]), plain(draw.residual)
        )
        require_definite(self._squares, self._log_determinant)
        flat = np.split(self._vectors, np.cumsum(sizes**2)[:-1])
        self._bases = [basis.reshape(size, size) for basis, size in zip(flat, sizes, strict=True)]
        self._longest = int(sizes.argmax())

    def terms(self) -> tuple[float, float]:
        return self._squares / 2, self._outputs * self._log_determinant / 2

    def solved(self) -> np.ndarray:
        return restore(self._vectors, self._plan.sizes, self._plan.grid.order, self._solved, 1.0)

    def inverse_diagonal(self) -> np.ndarray:
        return restore(self._vectors**2, self._plan.sizes, self._plan.grid.order, self._precisions, 1.0)[:, 0]

    def _crosses(self, target: Target, X: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each axis, the longest first: the rotated covariance of the distinct places among the points
        with the axis, and the place of each point."""
        plan, result = self._plan, []
        for factor, group, points, basis in zip(
            plan.factors(target), plan.grid.groups, plan.points, self._bases, strict=True
        ):
            places = labels(X.T[group]) if group else np.zeros(len(X), int)
            distinct = np.empty((places.max() + 1, X.shape[1]))
            distinct[places] = X
            result.append((factor.cross.matrix(self.draw.values, distinct, points) @ basis.T, places))
        return [result.pop(self._longest), *result]

    def _by_longest(self, cells: np.ndarray) -> np.ndarray:
        """Flat layers of cells as layers × the longest axis × the other axes."""
        sizes = self._plan.sizes
        moved = np.moveaxis(cells.reshape(-1, *sizes), 1 + self._longest, 1)
        return moved.reshape(len(moved), sizes.max(), -1)

    def _prior(self, target: Target, X: np.ndarray) -> np.ndarray:
        return np.prod(
            [factor.prior.diagonal(self.draw.values, X) for factor in self._plan.factors(target)], 0
        )

    def conditional(self, target: Target, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        solved, precisions = self._by_longest(self._solved), self._by_longest(self._precisions)[0]
        mean, explained = np.empty((len(X), self._outputs)), np.empty(len(X))
        step = max(1, _BLOCK_ENTRIES // max(precisions.shape[0], precisions.shape[1] * self._outputs))
        # Points that share a place on the longest axis share most of the work, so they go together.
        ranked = np.lexsort([np.zeros(len(X)), *X.T[self._plan.grid.groups[self._longest]]])
        for block in np.split(ranked, range(step, len(X), step)):
            (first, places), *others = self._crosses(target, X[block])
            rest = _row_products([cross[own] for cross, own in others])
            mean[block] = np.vecdot((first @ solved)[:, places], rest).T
            explained[block] = np.vecdot((first**2 @ precisions)[places], np.square(rest, out=rest))
        return mean, unexplained(self._prior(target, X), explained)

    def joint(self, target: Target, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first, *others = [cross[places] for cross, places in self._crosses(target, X)]
        covariance = np.ones((len(X), len(X)))
        for factor in self._plan.factors(target):
            covariance *= factor.prior.matrix(self.draw.values, X)
        rest, roots = _row_products(others), np.sqrt(self._by_longest(self._precisions)[0])
        step = max(1, max(_BLOCK_ENTRIES // len(X), 512) // rest.shape[1])
        for start in range(0, len(roots), step):
            whitened = (
                _row_products([first[:, start : start + step], rest]) * roots[start : start + step].ravel()
            )
            covariance -= whitened @ whitened.T
        return np.vecdot(first @ self._by_longest(self._solved), rest).T, covariance

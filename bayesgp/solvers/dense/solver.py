"""The exact solver for any kernel: one Cholesky factorisation of the whole matrix."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pytensor.graph import Variable

from bayesgp._compiler import lapack
from bayesgp._compiler.backend import plain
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
from bayesgp.solvers.dense.ops import DenseLogDensity

_BLOCK_POINTS = 512  # New points at a time: enough for BLAS, and few enough to stay in the cache.


@dataclass(frozen=True)
class Dense(Solver):
    """Exact, for any kernel and any inputs. Time grows as rows³, and memory as rows²."""

    def cost(self, task: Task) -> tuple[float, float]:
        n = task.data.rows
        return n**3 / 7e10 + n**2 / 2e8, 8.0 * n * (n + _BLOCK_POINTS)

    def prepare(self, task: Task, registry: Registry) -> Plan:
        return _DensePlan(task)


@dataclass(frozen=True)
class _DensePlan(Plan):
    task: Task

    def log_density(self, X: Variable, noise: Variable, residual: Variable) -> Variable:
        covariance = self.task.covariance
        return DenseLogDensity(covariance.program)(*covariance.operands(X), noise, residual.T)[0]

    def factorize(self, draw: Draw) -> Factorization:
        return _Cholesky(self.task, draw)


class _Cholesky(Factorization):
    def __init__(self, task: Task, draw: Draw) -> None:
        super().__init__(draw)
        self._X, self._covariance = task.data.X, task.covariance
        self._solved = draw.residual.T.copy()
        self._squares = lapack.solve_rows(self._factor, self._solved)

    @cached_property
    def _factor(self) -> np.ndarray:
        factor = self._covariance.triangle(self.draw.values, self._X)
        self._log_determinant = lapack.cholesky(factor, plain(self.draw.noise))
        require_definite(self._log_determinant)
        return factor

    def terms(self) -> tuple[float, float]:
        return self._squares / 2, len(self._solved) * self._log_determinant / 2

    def solved(self) -> np.ndarray:
        return self._solved.T

    def inverse_diagonal(self) -> np.ndarray:
        inverse = self._factor
        del self._factor  # Inverting it in place saves a second matrix. Any later use factorises again.
        lapack.invert_factor(inverse)
        return lapack.row_squares(inverse)

    def _blocks(self, target: Target, X: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Some of the points at a time, with their covariances with the rows."""
        for start in range(0, len(X), _BLOCK_POINTS):
            block = slice(start, start + _BLOCK_POINTS)
            yield block, target.cross.matrix(self.draw.values, X[block], self._X)

    def mean(self, target: Target, X: np.ndarray) -> np.ndarray:
        return np.vstack([cross @ self._solved.T for _, cross in self._blocks(target, X)])

    def conditional(self, target: Target, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, explained = np.empty((len(X), len(self._solved))), np.empty(len(X))
        for block, cross in self._blocks(target, X):
            mean[block] = cross @ self._solved.T
            lapack.whiten_by_substitution(self._factor, cross)
            explained[block] = np.vecdot(cross, cross)
        return mean, unexplained(target.prior.diagonal(self.draw.values, X), explained)

    def joint(self, target: Target, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cross = target.cross.matrix(self.draw.values, X, self._X)
        mean = cross @ self._solved.T
        lapack.whiten_by_substitution(self._factor, cross)
        return mean, target.prior.matrix(self.draw.values, X) - cross @ cross.T

"""The exact solver for any kernel: one Cholesky factorisation of the whole matrix."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pytensor.graph import Variable

from bayesgp.hyperparameters import Registry
from bayesgp.ops import lapack
from bayesgp.ops.backend import plain
from bayesgp.ops.dense import DenseLogDensity
from bayesgp.solvers.base import Draw, Factorization, Plan, Solver, Target, Task, require_definite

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
        self._X = task.data.X
        self._factor = task.covariance.triangle(draw.values, self._X)
        self._log_determinant = lapack.cholesky(self._factor, plain(draw.noise))
        require_definite(self._log_determinant)
        self._solved = draw.residual.T.copy()
        self._squares = lapack.solve_rows(self._factor, self._solved)

    @cached_property
    def _inverse(self) -> np.ndarray:
        """U⁻¹, in the factor's own memory."""
        lapack.invert_factor(self._factor)
        return self._factor

    def terms(self) -> tuple[float, float]:
        return self._squares / 2, len(self._solved) * self._log_determinant / 2

    def solved(self) -> np.ndarray:
        return self._solved.T

    def inverse_diagonal(self) -> np.ndarray:
        return lapack.row_squares(self._inverse)

    def _project(self, target: Target, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cross = target.cross.matrix(self.draw.values, X, self._X)
        mean = cross @ self._solved.T
        lapack.whiten_rows(self._inverse, cross)
        return mean, cross

    def conditional(self, target: Target, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = np.empty((len(X), len(self._solved))), target.prior.diagonal(self.draw.values, X)
        for start in range(0, len(X), _BLOCK_POINTS):
            block = slice(start, start + _BLOCK_POINTS)
            mean[block], whitened = self._project(target, X[block])
            variance[block] -= np.vecdot(whitened, whitened)
        return mean, variance

    def joint(self, target: Target, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, whitened = self._project(target, X)
        return mean, target.prior.matrix(self.draw.values, X) - whitened @ whitened.T

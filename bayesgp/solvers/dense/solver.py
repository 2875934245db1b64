"""The exact solver for any kernel: one Cholesky factorisation of the whole matrix."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from pytensor.graph import Variable

from bayesgp._compiler import lapack
from bayesgp._compiler.backend import plain
from bayesgp._compiler.graph import Values
from bayesgp._utils.blocks import slices
from bayesgp._utils.errors import require_memory
from bayesgp.kernels.structure import leaves
from bayesgp.solvers.base import (
    CompiledSolve,
    Factorization,
    Plan,
    PlanWithFeatures,
    Solver,
    System,
    Target,
    from_precision,
    require_definite,
    stacked,
    unexplained,
)
from bayesgp.solvers.dense import packed
from bayesgp.solvers.dense.ops import DenseLogDensity, DenseSolve

_BLOCK_POINTS = 512  # New points at a time: enough for BLAS, and few enough to stay in the cache.
_BOOKKEEPING_BYTES = 4000


@dataclass(frozen=True)
class Dense(Solver):
    """Exact, for any kernel and any inputs. Time grows as rows³, and memory as rows².

    Examples
    --------
    >>> gp = bg.GP(bg.Matern52(), solver=bg.Dense())
    """

    def cost(self, system: System) -> tuple[float, float]:
        n, parts = system.data.rows, len(list(leaves(system.kernel, range(system.function.columns))))
        to_fill = n**2 * (1 + parts) / 4e8
        seconds = to_fill + n**3 / 7e10 + n**2 * system.outputs / 1e10
        return seconds, 8.0 * n * (n + _BLOCK_POINTS + 8 * system.outputs)

    def kept_bytes(self, system: System) -> float:
        n = system.data.rows
        factor = n * n if system.coefficients else 4 * packed.size(n)  # Under covariates it stays square.
        return 8.0 * (factor + n * (system.function.columns + 2 * system.outputs + 10)) + _BOOKKEEPING_BYTES

    def prepare(self, system: System) -> Plan:
        return _DensePlan(system)


@dataclass(frozen=True)
class _DensePlan(PlanWithFeatures):
    system: System

    def log_density_with(
        self, X: Variable, noise: Variable, residual: Variable, features: Sequence[Variable]
    ) -> Variable:
        covariance = self.system.covariance
        op = DenseLogDensity(covariance.program, self.system.data.y.shape[1], bool(features))
        return op(*covariance.operands(X), noise, stacked(residual.T, *features))[0]

    def factorize(self, values: Values, noise: np.ndarray) -> Factorization:
        return _Cholesky(self.system, values, noise)

    def compiled_solve(self, X: Variable) -> tuple[CompiledSolve, Sequence[Variable]]:
        return DenseSolve(self.system.covariance.program), self.system.covariance.operands(X)


def _blocks(
    target: Target, values: Values, X: np.ndarray, rows: np.ndarray
) -> Iterator[tuple[slice, np.ndarray]]:
    """Some of the points at a time, with their covariances with the rows."""
    for block in slices(len(X), _BLOCK_POINTS):
        yield block, target.cross.matrix(values, X[block], rows)


class _Cholesky(Factorization):
    def __init__(self, system: System, values: Values, noise: np.ndarray) -> None:
        super().__init__(system, values, noise)
        self._square = system.covariance.triangle(values, system.data.X)
        self._log_determinant = lapack.cholesky(self._square, plain(noise))
        require_definite(self._log_determinant)

    @property
    def _factor(self) -> np.ndarray:
        return self._square

    def compact(self) -> Factorization:
        return PackedCholesky(self)

    def terms(self, rhs: np.ndarray) -> tuple[float, float]:
        return lapack.solve_rows(self._factor, rhs.T.copy()) / 2, rhs.shape[1] * self._log_determinant / 2

    def solve(self, rhs: np.ndarray) -> np.ndarray:
        solved = rhs.T.copy()
        lapack.solve_rows(self._factor, solved)
        return solved.T

    def leave_one_out(self, rhs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        require_memory(8 * len(rhs) ** 2, "Leaving out each row")
        inverse = self._factor.copy()
        lapack.invert_factor(inverse)
        return from_precision(self.solve(rhs), lapack.row_squares(inverse))

    def mean_function(self, target: Target, rhs: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        values, rows, solved = self.values, self.system.data.X, self.solve(rhs)
        return lambda X: np.vstack([cross @ solved for _, cross in _blocks(target, values, X, rows)])

    def mean(self, target: Target, X: np.ndarray, rhs: np.ndarray) -> np.ndarray:
        return self.mean_function(target, rhs)(X)

    def conditional(self, target: Target, X: np.ndarray, rhs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        solved, factor = self.solve(rhs), self._factor
        mean = np.empty((len(X), rhs.shape[1]))
        explained = np.empty(len(X))
        for block, cross in _blocks(target, self.values, X, self.system.data.X):
            mean[block] = cross @ solved
            lapack.whiten_by_substitution(factor, cross)
            explained[block] = np.vecdot(cross, cross)
        return mean, unexplained(target.prior.diagonal(self.values, X), explained)

    def joint(self, target: Target, X: np.ndarray, rhs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cross = target.cross.matrix(self.values, X, self.system.data.X)
        mean = cross @ self.solve(rhs)
        lapack.whiten_by_substitution(self._factor, cross)
        return mean, target.prior.matrix(self.values, X) - cross @ cross.T


class PackedCholesky(_Cholesky):
    """A factorisation that is kept between calls. A `Stack` reads its `streams`, and other work unpacks them."""

    def __init__(self, whole: _Cholesky) -> None:
        Factorization.__init__(self, whole.system, whole.values, whole.noise)
        self.streams, self._log_determinant = packed.pack(whole._factor), whole._log_determinant

    @property
    def _factor(self) -> np.ndarray:
        return packed.unpack(self.streams, self.system.data.rows)

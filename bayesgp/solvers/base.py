"""What a solver has to provide. S is the covariance of the observations: kernel plus noise.

Everything that crosses this interface is in the user's row order; a solver hides its own.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph import Variable
from scipy.linalg.lapack import dpotrf, dpstrf

from bayesgp._compiler.graph import Values
from bayesgp._utils.blocks import slices
from bayesgp._utils.errors import require_memory
from bayesgp.data import Data
from bayesgp.kernels.base import Kernel
from bayesgp.kernels.covariance import Covariance
from bayesgp.priors.hyperparameters import Registry

_BLOCK_ENTRIES = 4_000_000  # New points × rows at a time.
_SINGULAR = 1e-12  # A pivot below this, relative to the variance, may be round-off.


@dataclass(frozen=True, eq=False)
class Target:
    """A function to predict: that of a bound kernel, or its slope along the column at position `derivative`.

    The kernel may be one additive part of the model's. `with_kernel` and `with_mean` say whether its function and
    the model's mean go into the result. If there is a `centre`, the caller takes off the average over those points.
    """

    kernel: Kernel
    columns: int
    derivative: int | None = None
    with_kernel: bool = True
    with_mean: bool = True
    centre: np.ndarray | None = None
    is_part: bool = False  # Whether it was asked for by its components.

    @property
    def is_whole(self) -> bool:
        """Whether it is the function itself, and so has observations."""
        return not self.is_part and self.derivative is None and self.centre is None

    def with_centre(self, X: np.ndarray) -> np.ndarray:
        return X if self.centre is None else np.vstack([X, self.centre])

    def centred(self, values: np.ndarray) -> np.ndarray:
        """From values at `with_centre(X)`, whose points are along the last axis but one."""
        if self.centre is None:
            return values
        own, at_centre = np.split(values, [-len(self.centre)], axis=-2)
        return own - at_centre.mean(axis=-2, keepdims=True)

    def _slope(self, value: Variable, x: Variable) -> Variable:
        if self.derivative is None:
            return value
        return pytensor.grad(pt.sum(value), x, disconnected_inputs="ignore")[:, self.derivative]

    @cached_property
    def cross(self) -> Covariance:
        """Between the target at the left points and the model's function at the right points."""
        return Covariance(lambda x1, x2, same: self._slope(self.kernel.pair(x1, x2, same), x1), self.columns)

    @cached_property
    def prior(self) -> Covariance:
        """Of the target with itself."""
        if self.derivative is None:
            return self.cross
        return Covariance(
            lambda x1, x2, same: self._slope(self._slope(self.kernel.pair(x1, x2, same), x1), x2),
            self.columns,
        )


@dataclass(frozen=True, eq=False)
class System:
    """S before its hyperparameters have values: the data, and the model's function on them."""

    data: Data
    function: Target
    noise_varies: bool  # Whether rows can differ in their noise.
    registry: Registry
    # Whether the rows are pseudo-observations of a latent function, from a likelihood that is not Gaussian. Their
    # noise differs by orders of magnitude, and may be far larger than the kernel.
    latent: bool = False
    coefficients: int = 0  # Of the mean, which are integrated out.

    @property
    def outputs(self) -> int:
        """The columns of a right-hand side: those of y, and one for each coefficient."""
        return self.data.y.shape[1] + self.coefficients

    @property
    def kernel(self) -> Kernel:
        """The kernel, with positions for columns and symbols for hyperparameters."""
        return self.function.kernel

    @property
    def covariance(self) -> Covariance:
        return self.function.cross


def require_definite(*terms: float) -> None:
    if not math.isfinite(sum(terms)):
        raise np.linalg.LinAlgError("The covariance matrix is not positive definite.")


def unexplained(prior: np.ndarray, explained: np.ndarray) -> np.ndarray:
    """The variance that is left. Where the subtraction cannot resolve it, it is the round-off, not zero."""
    return np.maximum(prior - explained, np.finfo(float).eps * prior)


class Factorization(ABC):
    """S for one set of hyperparameters, as operations.

    `noise` is one variance, or one for each row, and is always positive. A right-hand side `rhs` has a row for
    each row of the data and any number of columns. Conditionals take each column as observations of a function
    of mean zero.
    """

    # Whether it holds a part of the model's mean, and so predicts a target without the kernel.
    has_mean = False

    def __init__(self, system: System, values: Values, noise: np.ndarray) -> None:
        self.system, self.values, self.noise = system, values, noise

    @abstractmethod
    def terms(self, rhs: np.ndarray) -> tuple[float, float]:
        """The data fit ½ eᵀS⁻¹e and the complexity ½ log|S|, summed over the columns e."""

    @abstractmethod
    def solve(self, rhs: np.ndarray) -> np.ndarray:
        """S⁻¹ rhs."""

    @abstractmethod
    def leave_one_out(self, rhs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each entry less its mean given the other rows, and each row's variance given them, noise included."""

    # The conditionals need only `solve`, as written here. A solver replaces those for which it has a faster way.

    def _with_rows(self, target: Target, X: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """The covariance of the target with the rows: at each point, or for each weighted sum of the points."""
        return target.cross.weighted(self.values, X, self.system.data.X, weights)

    def _prior_of_sums(self, target: Target, X: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The variance of each weighted sum of the target at the points, before any conditioning."""
        return target.prior.of_sums(self.values, X, weights)

    def conditional(self, target: Target, X: np.ndarray, rhs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean (points × columns) and the variance (points), in bounded memory."""
        solved, mean, explained = self.solve(rhs), np.empty((len(X), rhs.shape[1])), np.empty(len(X))
        for block in slices(len(X), max(_BLOCK_ENTRIES // len(rhs), 1)):
            cross = self._with_rows(target, X[block])
            mean[block], explained[block] = cross @ solved, np.vecdot(cross, self.solve(cross.T).T)
        return mean, unexplained(target.prior.diagonal(self.values, X), explained)

    def sums(
        self, target: Target, X: np.ndarray, weights: np.ndarray, rhs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `conditional`, for weighted sums of the target at the points. `weights` is sums × points."""
        cross = self._with_rows(target, X, weights)
        explained = np.vecdot(cross, self.solve(cross.T).T)
        return cross @ self.solve(rhs), unexplained(self._prior_of_sums(target, X, weights), explained)

    def mean(self, target: Target, X: np.ndarray, rhs: np.ndarray) -> np.ndarray:
        """The mean alone, which can be far cheaper."""
        return self.conditional(target, X, rhs)[0]

    def joint(self, target: Target, X: np.ndarray, rhs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the full covariance (points × points)."""
        require_memory(
            32 * len(X) * len(rhs), f"A joint distribution over {len(X):,} points", "Use fewer points."
        )
        cross = self._with_rows(target, X)
        return cross @ self.solve(rhs), target.prior.matrix(self.values, X) - cross @ self.solve(cross.T)

    def sample(
        self, target: Target, X: np.ndarray, rhs: np.ndarray, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Joint draws: count × points × columns."""
        require_joint_memory(len(X))
        return gaussian_draws(*self.joint(target, X, rhs), count, rng)

    def mean_function(self, target: Target, rhs: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """`mean` as a function of the points, which holds no more than it needs."""
        return partial(self.mean, target, rhs=rhs)

    def compact(self) -> "Factorization":
        """The same, in the form to keep between calls."""
        return self

    def refined_solver(self, rhs: np.ndarray) -> "Solver | None":
        """An approximate solver better adapted to these hyperparameters, if that is worth a second search."""
        return None

    def approximation_error(self, rhs: np.ndarray) -> "ApproximationError":
        """How far an approximate solver is from exact here."""
        return ApproximationError(0.0, "The solver is exact.")


def from_precision(solved: np.ndarray, inverse_diagonal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`leave_one_out` from S⁻¹e and the diagonal of S⁻¹ (Sundararajan and Keerthi 2001)."""
    return solved / inverse_diagonal[:, None], 1 / inverse_diagonal


@dataclass(frozen=True)
class CompiledSolve(ABC):
    """S⁻¹e and the diagonal of S⁻¹ as a routine, for a compiled loop that tries one noise after another.

    Its `repr` must identify the routine.
    """

    @abstractmethod
    def routine(self) -> Callable:
        """A `jit` function `f(noise, rhs, inverse_diagonal, *operands)`, where `rhs` is columns × rows.

        It overwrites each e in `rhs` with S⁻¹e, fills in the diagonal, and returns whether S is positive definite.
        """


class Plan(ABC):
    """A solver, prepared for one system. Threads share it."""

    # Where the log density is a sum of terms that can be evaluated apart: the registry's array that lists them.
    # With a slice of that array in its place, the graph gives the sum of just those terms.
    summands: Variable | None = None

    @abstractmethod
    def log_density(self, X: Variable, noise: Variable, residual: Variable) -> Variable:
        """log N(residual | 0, S), differentiable, and -inf where S is not positive definite.

        `noise` is a vector with one entry or one for each row; `residual` is rows × outputs. The
        graph must not depend on the number of rows: arrays go through `Registry.array`.
        """

    def products(self, X: Variable, noise: Variable, rhs: Variable) -> Variable:
        """rhsᵀS⁻¹rhs, which need not be differentiable."""
        rhs = rhs.copy()  # A variable of its own, so that the gradient takes no other path.
        return -rhs.T @ pytensor.grad(self.log_density(X, noise, rhs), rhs)

    @abstractmethod
    def factorize(self, values: Values, noise: np.ndarray) -> Factorization:
        """This, or the first use of the result, raises `LinAlgError` where S is not positive definite."""

    def compiled_solve(self, X: Variable) -> tuple[CompiledSolve, Sequence[Variable]]:
        """For a `latent` system: the routine and its operands. It must describe the same S as `log_density`."""
        raise NotImplementedError(f"{type(self).__name__} takes Gaussian observations only.")


class PlanWithFeatures(Plan):
    """A plan that can itself integrate out the coefficients of some features, with one factorisation of S."""

    @abstractmethod
    def log_density_with(
        self, X: Variable, noise: Variable, residual: Variable, features: Sequence[Variable]
    ) -> Variable:
        """As `log_density`, with FᵀF added to S for each of the `features` F, which is features × rows."""

    def log_density(self, X: Variable, noise: Variable, residual: Variable) -> Variable:
        return self.log_density_with(X, noise, residual, [])


def stacked(*matrices: Variable) -> Variable:
    """One above another."""
    return matrices[0] if len(matrices) == 1 else pt.concatenate(matrices)


@dataclass(frozen=True)
class ApproximationError:
    """A measure of an approximation's error, what it means, and what to do if it is too large."""

    value: float
    meaning: str
    advice: str | None = None


@dataclass(frozen=True)
class Solver(ABC):
    """A way to do the linear algebra, as an immutable value."""

    exact: ClassVar[bool] = True

    def settled(self, system: System) -> "Solver":
        """This solver, with the settings that depend on the model filled in."""
        return self

    def objection(self, system: System) -> str | None:
        """Why this solver does not apply, or None if it does."""
        return None

    @abstractmethod
    def cost(self, system: System) -> tuple[float, float]:
        """Rough seconds on one core, and bytes, for one value and gradient."""

    def kept_bytes(self, system: System) -> float:
        """At most what a compact factorisation holds."""
        return self.cost(system)[1]

    @abstractmethod
    def prepare(self, system: System) -> Plan:
        """Do once what does not depend on the hyperparameters."""


def require_joint_memory(points: int) -> None:
    require_memory(32 * points**2, f"A joint distribution over {points:,} points", "Use fewer points.")


def gaussian_draws(
    mean: np.ndarray, covariance: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """count × points × outputs. Pivoting copes with a singular covariance, and needs no jitter."""
    root, failed = dpotrf(covariance.T, lower=1)
    if failed or root.diagonal().min() ** 2 < _SINGULAR * covariance.diagonal().max():
        # Pivoting is several times slower, unless the rank is low, so it is the second choice.
        factor, pivots, rank, _ = dpstrf(covariance.T, lower=1)
        root = np.empty((len(mean), rank))
        root[pivots - 1] = np.tril(factor[:, :rank])
    normal = rng.standard_normal((root.shape[1], count * mean.shape[1]))
    return mean + (root @ normal).reshape(len(mean), count, -1).swapaxes(0, 1)

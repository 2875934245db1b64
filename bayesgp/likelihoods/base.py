"""What a likelihood has to provide, once it has met its data."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from pytensor.graph import Variable

from bayesgp._compiler.graph import Values
from bayesgp.solvers.base import Factorization, Plan, Target


@dataclass(frozen=True, eq=False)
class Conditional:
    """The function less its mean, given the data, at one set of hyperparameters.

    It is a Gaussian regression on `residual`, whose columns are in the units `scale`. Results are in y's units.
    """

    factorization: Factorization
    residual: np.ndarray
    scale: np.ndarray
    jitter: float  # The floor under the noise variance.

    @property
    def values(self) -> Values:
        return self.factorization.values

    def mean(self, target: Target, X: np.ndarray) -> np.ndarray:
        """points × outputs."""
        if not target.with_kernel:
            return np.zeros((len(X), len(self.scale)))
        return self.scale * self.factorization.mean(target, X, self.residual)

    def moments(self, target: Target, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the variance, each points × outputs."""
        if not target.with_kernel:
            return self.mean(target, X), np.zeros((len(X), len(self.scale)))
        mean, variance = self.factorization.conditional(target, X, self.residual)
        return self.scale * mean, self.scale**2 * np.maximum(variance, 0.0)[:, None]

    def joint(self, target: Target, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean, and the covariance as outputs × points × points."""
        if not target.with_kernel:
            return self.mean(target, X), np.zeros((len(self.scale), len(X), len(X)))
        mean, covariance = self.factorization.joint(target, X, self.residual)
        return self.scale * mean, self.scale[:, None, None] ** 2 * covariance

    def sample(self, target: Target, X: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """count × points × outputs."""
        if not target.with_kernel:
            return np.zeros((count, len(X), len(self.scale)))
        return self.scale * self.factorization.sample(target, X, self.residual, count, rng)


class Predictive(Protocol):
    """Independent distributions for observations, as a named tuple of arrays that broadcast together."""

    @property
    def mean(self) -> np.ndarray: ...

    @property
    def variance(self) -> np.ndarray: ...

    def log_density(self, y: np.ndarray) -> np.ndarray: ...

    def cdf(self, y: np.ndarray) -> np.ndarray: ...

    def survival(self, y: np.ndarray | float) -> np.ndarray: ...

    def random(self, rng: np.random.Generator) -> np.ndarray: ...

    def mixture(self, weights: np.ndarray, prob: float) -> np.ndarray:
        """The mean, the sd and the ends of the central interval of the mixture along the first axis."""


class Likelihood(ABC):
    """How y follows from the function. It owns its hyperparameters, and whatever the rows bring besides X and y.

    `mean` is the model's mean on the rows, and `jitter` the least noise variance that a solver needs.
    """

    rough_residual: np.ndarray  # A first guess at the function less its mean, to scale default priors by.
    rough_variance: float
    noise_varies: bool  # Whether rows can differ in the noise that the solver sees.
    scale: Variable  # The unit of each output's function.
    inputs: list[Variable]  # The expressions that it reads.
    noise_terms: list[Variable]  # Those that equal rows would pull to zero.
    extends: bool  # Whether it is known at new points, and not only on the rows.
    flat: bool  # Whether y is constant, and so gives default priors no scale.
    noise_free: bool
    constant: float  # The part of -log p(y) that no hyperparameter changes.

    @abstractmethod
    def check(self, kernel_columns: list[int], has_white: bool) -> None:
        """Refuse rows that cannot be fitted by a kernel that reads these columns."""

    @abstractmethod
    def log_marginal(self, plan: Plan, y: Variable, mean: Variable, jitter: Variable) -> Variable:
        """log p(y | hyperparameters), with the function integrated out."""

    @abstractmethod
    def random(self, mean: Variable, covariance: Variable, jitter: Variable) -> Variable:
        """y as a PyMC random expression, from the kernel's matrix."""

    @abstractmethod
    def condition(self, plan: Plan, values: Values, mean: np.ndarray, jitter: float) -> Conditional: ...

    @abstractmethod
    def terms(self, conditional: Conditional) -> dict[str, float]:
        """The parts of -log p(y | hyperparameters), by name."""

    @abstractmethod
    def leave_one_out(self, conditional: Conditional) -> Predictive:
        """Each row's observation given the other rows."""

    @abstractmethod
    def unknown_at_new_rows(self, yerr: np.ndarray | None) -> str | None:
        """Why new rows with these row data have no predictive distribution, or None if they have one."""

    @abstractmethod
    def predictive(
        self,
        conditional: Conditional,
        X: np.ndarray,
        yerr: np.ndarray | None,
        mean: np.ndarray,
        variance: np.ndarray,
        floored: bool = False,
    ) -> Predictive:
        """New observations, where the function has this mean and variance. A density needs them `floored`."""

    @abstractmethod
    def notes(self, values: Values, jitter: float, conditional: Conditional | None) -> list[str]:
        """Warnings about a fit, at a typical draw. An exact fit that is `noise_free` brings its `conditional`."""

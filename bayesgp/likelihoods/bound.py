"""What a likelihood has to provide, once it has met its data."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from pytensor.graph import Variable

from bayesgp._compiler.graph import Values
from bayesgp._utils.blocks import slices
from bayesgp.data import RowData
from bayesgp.likelihoods.links import Link
from bayesgp.solvers.base import Factorization, Plan, Target

_CENTRED_POINTS = 400  # At a time. They need their covariances with the points of the centre.


@dataclass(frozen=True, eq=False)
class Conditional:
    """The function less its mean, given the data, at one set of hyperparameters.

    It is a Gaussian regression on `residual`, whose columns are in the units `scale`. Results are on the GP's own
    scale. Under a likelihood that is not Gaussian, the residual is that of the pseudo-observations.
    """

    factorization: Factorization
    residual: np.ndarray
    scale: np.ndarray
    jitter: float  # The floor under the noise variance.

    @property
    def values(self) -> Values:
        return self.factorization.values

    def compact(self) -> Self:
        """The same, in the form to keep between calls."""
        return replace(self, factorization=self.factorization.compact())

    def _is_known(self, target: Target) -> bool:
        """Whether the hyperparameters leave nothing of it open."""
        return not target.with_kernel and not self.factorization.has_mean

    def mean(self, target: Target, X: np.ndarray) -> np.ndarray:
        """points × outputs."""
        if self._is_known(target):
            return np.zeros((len(X), len(self.scale)))
        mean = self.factorization.mean(target, target.with_centre(X), self.residual)
        return self.scale * target.centred(mean)

    def moments(self, target: Target, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the variance, each points × outputs."""
        if self._is_known(target):
            return self.mean(target, X), np.zeros((len(X), len(self.scale)))
        if target.centre is not None:
            parts = [self.joint(target, X[block]) for block in slices(len(X), _CENTRED_POINTS)]
            variances = [covariance.diagonal(axis1=1, axis2=2).T for _, covariance in parts]
            return np.vstack([mean for mean, _ in parts]), np.maximum(np.vstack(variances), 0.0)
        return self._in_units(*self.factorization.conditional(target, X, self.residual))

    def sums(self, target: Target, X: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `moments`, of weighted sums. `weights` is sums × points."""
        if self._is_known(target):
            return self.moments(target, X[np.zeros(len(weights), dtype=int)])
        return self._in_units(*self.factorization.sums(target, X, weights, self.residual))

    def _in_units(self, mean: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.scale * mean, self.scale**2 * np.maximum(variance, 0.0)[:, None]

    def joint(self, target: Target, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean, and the covariance as outputs × points × points."""
        if self._is_known(target):
            return self.mean(target, X), np.zeros((len(self.scale), len(X), len(X)))
        mean, covariance = self.factorization.joint(target, target.with_centre(X), self.residual)
        covariance = target.centred(target.centred(covariance).T)
        return self.scale * target.centred(mean), self.scale[:, None, None] ** 2 * covariance

    def sample(self, target: Target, X: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """count × points × outputs."""
        if self._is_known(target):
            return np.zeros((count, len(X), len(self.scale)))
        drawn = self.factorization.sample(target, target.with_centre(X), self.residual, count, rng)
        return self.scale * target.centred(drawn)


class Predictive(ABC):
    """Independent distributions for observations, in arrays that broadcast to points × outputs.

    Over a posterior the arrays have a first axis for the draws, and `weights` mix the distributions along it. They
    have the same three axes, of which the last two may have length one.
    """

    @property
    @abstractmethod
    def arrays(self) -> Sequence[np.ndarray]: ...

    @abstractmethod
    def like(self, arrays: Sequence[np.ndarray]) -> Self:
        """The same kind of distribution, from other arrays."""

    @property
    def points(self) -> int:
        return max(array.shape[-2] for array in self.arrays)

    def of_draws(self, draws: np.ndarray) -> Self:
        return self.like([array[draws] for array in self.arrays])

    def of_points(self, points: np.ndarray | slice) -> Self:
        count = self.points
        return self.like(
            [array[..., points, :] if array.shape[-2] == count else array for array in self.arrays]
        )

    @abstractmethod
    def log_density(self, y: np.ndarray) -> np.ndarray:
        """Under each draw."""

    @abstractmethod
    def random(self, draws: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """One value for each point, under each of these draws."""

    @abstractmethod
    def moments(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mixture's mean and sd."""

    @abstractmethod
    def quantiles(self, weights: np.ndarray, levels: Sequence[float]) -> np.ndarray:
        """The mixture's, as levels × points × outputs. All points have the same weights."""

    @abstractmethod
    def survival(self, weights: np.ndarray, level: float) -> np.ndarray:
        """The mixture's chance of a value above a level."""

    @abstractmethod
    def pit(self, weights: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The mixture's CDF at y. For a count or a censored row, it is uniform over the probability that y stands for."""


def mixed_moments(
    weights: np.ndarray, mean: np.ndarray, variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the sd of a mixture along the first axis."""
    centre = np.sum(weights * mean, axis=0)
    return centre, np.sqrt(np.sum(weights * (variance + (mean - centre) ** 2), axis=0))


@dataclass(frozen=True)
class Shortcuts:
    """Other values for some of the registry's arrays, by name, which make evaluations near one point cheaper."""

    for_gradients: dict[str, np.ndarray] = field(default_factory=dict)
    for_values: dict[str, np.ndarray] = field(default_factory=dict)


class BoundLikelihood(ABC):
    """A likelihood that has met its data. It owns its hyperparameters and the row data, and integrates the function out.

    `mean` is the model's mean on the rows, and `jitter` the least noise variance that a solver needs.
    """

    observed = True  # Whether y holds observations, and so has a likelihood here.
    link: Link
    exact: bool  # Whether the function integrates out in closed form.
    sweeps: float  # Roughly the solver's gradients that one gradient of the marginal likelihood costs.
    seconds: float  # What it takes besides.
    rough_residual: np.ndarray  # A first guess at the function less its mean, to scale default priors by.
    rough_variance: float
    noise_varies: bool  # Whether rows can differ in the noise that the solver sees.
    scale: Variable  # The unit of each output's function.
    inputs: list[Variable]  # The expressions that it reads.
    # Those of them that equal rows would pull to an extreme. Empty if rows may well be equal.
    noise_terms: list[Variable]
    extends: bool  # Whether it is known at new points, and not only on the rows.
    flat: bool  # Whether y is constant, and so gives default priors no scale.
    noise_free: bool
    constant: float  # The part of -log p(y) that no hyperparameter changes.

    def link_at(self, values: Values) -> Link:
        """The link, where it has hyperparameters of its own."""
        return self.link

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
    def condition(
        self, plan: Plan, values: Values, mean: np.ndarray, jitter: float, near: Conditional | None = None
    ) -> Conditional:
        """`near` is the conditional at like hyperparameters, from which an iteration may start."""

    def shortcuts(self, near: Conditional) -> Shortcuts:
        """For a sampler, whose points all lie around this one."""
        return Shortcuts()

    def following(self, rows: int, nats: float) -> dict[str, np.ndarray]:
        """Arrays in place of the registry's, for one run of an optimiser on so many rows, to within so many nats.

        Each evaluation then starts any iteration from where the last one ended.
        """
        return {}

    @abstractmethod
    def terms(self, conditional: Conditional) -> dict[str, float]:
        """The parts of -log p(y | hyperparameters): "data_fit", "complexity" and "constant"."""

    def log_marginal_at(self, conditional: Conditional) -> float:
        """`log_marginal` as a number."""
        return -sum(self.terms(conditional).values())

    def log_correction(self, conditional: Conditional) -> float:
        """An estimate of the true log marginal likelihood, less the one that `terms` gives."""
        return 0.0

    @abstractmethod
    def leave_one_out(self, conditional: Conditional) -> Predictive:
        """Each row's observation given the other rows."""

    @abstractmethod
    def unknown_at_new_rows(self, row_data: RowData) -> str | None:
        """Why new rows with these row data have no predictive distribution, or None if they have one."""

    @abstractmethod
    def predictive(
        self,
        conditional: Conditional,
        X: np.ndarray,
        row_data: RowData,
        mean: np.ndarray,
        variance: np.ndarray,
        floored: bool = False,
    ) -> Predictive:
        """New observations, where the function has this mean and variance. A density needs them `floored`."""

    @abstractmethod
    def notes(self, values: Values, jitter: float, conditional: Conditional | None) -> list[str]:
        """Warnings about a fit, at a typical draw. One that is `noise_free` or not `exact` brings its `conditional`."""

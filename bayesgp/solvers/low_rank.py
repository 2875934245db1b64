"""A few features with standard normal coefficients, added to any solver's S. The coefficients are integrated out.

With the features H and A = I + HᵀS⁻¹H, the coefficients have the mean A⁻¹HᵀS⁻¹e and the covariance A⁻¹ (Rasmussen and
Williams 2006, section 2.7). The solver underneath only ever sees more columns on its right-hand side.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from pytensor.graph import Variable

from bayesgp._compiler import lapack
from bayesgp._compiler.backend import FAST_MATH, jit
from bayesgp._compiler.graph import Values
from bayesgp._utils.blocks import slices
from bayesgp.solvers.base import (
    ApproximationError,
    CompiledSolve,
    Factorization,
    Plan,
    PlanWithFeatures,
    Solver,
    System,
    Target,
    require_definite,
    stacked,
)

_BLOCK_ENTRIES = 4_000_000  # New points × features at a time.


class Features(ABC):
    """Either those of a mean, or those that span a part of the kernel, which the solver underneath then leaves out."""

    of_mean: bool

    @abstractmethod
    def symbolic(self, X: Variable) -> tuple[Variable, Variable | None]:
        """Features × rows, and any variance that they miss in each row, which joins its noise."""

    @abstractmethod
    def on_rows(self, values: Values) -> tuple[np.ndarray, np.ndarray | float]:
        """The same in numbers, as rows × features."""

    @abstractmethod
    def at(self, target: Target, values: Values, X: np.ndarray) -> np.ndarray:
        """The target's part in them: points × features."""


def _with_missed(noise: Variable, missed: Variable | None) -> Variable:
    return noise if missed is None else noise + missed


def _in_two_passes(plan: Plan, X: Variable, noise: Variable, residual: Variable, H: Variable) -> Variable:
    """The log density with the features H, rows × features, under any plan. The first pass finds β and A.

    It is the plan's density of e - Hβ, less ½ (βᵀβ + log|A|), and is stationary in β. The gradient of log|A| is that
    of tr(GᵀS⁻¹G), for G = HA^(-1/2) with A held fixed. So G's columns join the residual's. All are scaled such that
    the plan's density counts log|S| only once for each output.
    """
    products = plan.products(X, *map(disconnected_grad, (noise, _beside(residual, H))))
    first, identity = residual.type.shape[1] or residual.shape[1], pt.eye(H.shape[1])
    products = disconnected_grad(products)[first:]
    root = pt.linalg.cholesky(identity + products[:, first:])
    inverse_root = pt.linalg.solve_triangular(root, identity, lower=True)
    coefficients = inverse_root.T @ (inverse_root @ products[:, :first])

    outputs, count = (pt.cast(part.shape[1], "float64") for part in (residual, H))
    columns = _beside(residual - H @ coefficients, pt.sqrt(outputs) * (H @ inverse_root.T))
    ratio = 1 + count / outputs
    density = plan.log_density(X, noise, pt.sqrt(ratio) * columns) / ratio
    trace = count - pt.sum(inverse_root**2)
    per_output = trace / 2 + pt.sum(pt.log(pt.diagonal(inverse_root)))
    return density + outputs * per_output - pt.sum(coefficients**2) / 2


@dataclass(frozen=True, eq=False)
class LowRankPlan(PlanWithFeatures):
    inner: Plan
    features: Features
    system: System

    def log_density_with(
        self, X: Variable, noise: Variable, residual: Variable, features: Sequence[Variable]
    ) -> Variable:
        own, missed = self.features.symbolic(X)
        noise, features = _with_missed(noise, missed), [*features, own]
        if isinstance(self.inner, PlanWithFeatures):
            return self.inner.log_density_with(X, noise, residual, features)
        return _in_two_passes(self.inner, X, noise, residual, stacked(*features).T)

    def compiled_solve(self, X: Variable) -> tuple[CompiledSolve, Sequence[Variable]]:
        inner, operands = self.inner.compiled_solve(X)
        own, missed = self.features.symbolic(X)
        return _LowRankSolve(inner), [own, _with_missed(pt.zeros(X.shape[:1], "float64"), missed), *operands]

    def factorize(self, values: Values, noise: np.ndarray) -> Factorization:
        return LowRankUpdate(self, values, noise)


def _beside(left: Variable, right: Variable) -> Variable:
    return pt.concatenate([left, right], axis=1)


@jit(fastmath=FAST_MATH)
def _downdate(H: Any, solved: Any, rhs: Any, inverse_diagonal: Any) -> bool:
    """By Woodbury's identity. Each row of `solved` is S⁻¹ times one of `rhs`, and then one of H."""
    count, rows, first = len(H), H.shape[1], len(rhs)
    A, W, projected = np.empty((count, count)), np.empty((rows, count)), np.empty((first, count))
    lapack.multiply(A, 0.0, H, False, solved[first:], True, (count, rows, count))
    if math.isnan(lapack.cholesky(A, np.ones(1))):
        return False
    for i in range(rows):
        for j in range(count):
            W[i, j] = solved[first + j, i]
    lapack.whiten_by_substitution(A, W)
    lapack.multiply(projected, 0.0, rhs, False, W, False, (first, rows, count))
    lapack.multiply(rhs, 0.0, projected, False, W, True, (first, count, rows))
    for i in range(rows):
        for k in range(first):
            rhs[k, i] = solved[k, i] - rhs[k, i]
        for j in range(count):
            inverse_diagonal[i] -= W[i, j] ** 2
    return True


@dataclass(frozen=True)
class _LowRankSolve(CompiledSolve):
    """Its operands are the features, one in each row, the variance that they miss, and then the inner ones."""

    inner: CompiledSolve

    def routine(self) -> Callable:
        inner = self.inner.routine()

        def low_rank_solve(
            noise: Any, rhs: Any, inverse_diagonal: Any, H: Any, missed: Any, *operands: Any
        ) -> bool:
            solved, total_noise = np.empty((len(rhs) + len(H), len(noise))), np.empty(len(noise))
            for i in range(len(noise)):
                total_noise[i] = noise[i] + missed[i]
            for k in range(len(solved)):
                row = rhs[k] if k < len(rhs) else H[k - len(rhs)]
                for i in range(len(noise)):
                    solved[k, i] = row[i]
            return inner(total_noise, solved, inverse_diagonal, *operands) and _downdate(
                H, solved, rhs, inverse_diagonal
            )

        return jit(self)(low_rank_solve)


class LowRankUpdate(Factorization):
    """A conditional is the inner one of e - Hβ, plus the features times β. Its error gains that of β."""

    def __init__(self, plan: LowRankPlan, values: Values, noise: np.ndarray) -> None:
        super().__init__(plan.system, values, noise)
        self._features, self.has_mean = plan.features, plan.features.of_mean
        self._H, self.missed = plan.features.on_rows(values)
        self._inner = plan.inner.factorize(values, noise + self.missed)
        self._solved = self._inner.solve(self._H)
        factor = self._H.T @ self._solved
        self._log_determinant = lapack.cholesky(factor, np.ones(1))
        require_definite(self._log_determinant)
        lapack.invert_factor(factor)
        self.root = np.triu(factor)  # R, such that RRᵀ is the coefficients' covariance.

    def coefficients(self, rhs: np.ndarray) -> np.ndarray:
        """Their mean: features × columns."""
        return self.root @ (self.root.T @ (self._solved.T @ rhs))

    def _left_over(self, rhs: np.ndarray) -> np.ndarray:
        return rhs - self._H @ self.coefficients(rhs)

    def terms(self, rhs: np.ndarray) -> tuple[float, float]:
        data_fit, complexity = self._inner.terms(self._left_over(rhs))
        squares = float(np.sum(self.coefficients(rhs) ** 2))
        return data_fit + squares / 2, complexity + rhs.shape[1] * self._log_determinant / 2

    def solve(self, rhs: np.ndarray) -> np.ndarray:
        return self._inner.solve(self._left_over(rhs))

    def leave_one_out(self, rhs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        errors, variances = self._inner.leave_one_out(np.hstack([self._left_over(rhs), self._H]))
        errors, of_features = np.hsplit(errors, [rhs.shape[1]])
        of_features = of_features @ self.root
        # As in linear regression, leaving a row out divides its residual by one less its leverage.
        divisor = np.maximum(1 - np.vecdot(of_features, self._solved @ self.root), 1e-16)
        return errors / divisor[:, None], variances + np.vecdot(of_features, of_features) / divisor

    def _predicted(
        self, inner: Callable[[np.ndarray], tuple], target: Target, features: np.ndarray, rhs: np.ndarray
    ) -> tuple[np.ndarray, Any, np.ndarray]:
        """The mean, the inner spread, and a root of the covariance that the coefficients add."""
        mean = features @ self.coefficients(rhs)
        if not target.with_kernel:
            return mean, 0.0, features @ self.root
        means, spread = inner(np.hstack([self._left_over(rhs), self._H]))
        own, explained = np.hsplit(means, [rhs.shape[1]])
        return mean + own, spread, (features - explained) @ self.root

    def _marginals(
        self, inner: Callable[[np.ndarray], tuple], target: Target, features: np.ndarray, rhs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        mean, variance, root = self._predicted(inner, target, features, rhs)
        # The inner variance starts from the whole kernel's, and so includes that of any features that span a part of it.
        spanned = 0.0 if self.has_mean else np.vecdot(features, features)
        return mean, variance - spanned + np.vecdot(root, root)

    def _blocks(self, X: np.ndarray) -> list[slice]:
        return slices(len(X), _BLOCK_ENTRIES // len(self.root))

    def mean(self, target: Target, X: np.ndarray, rhs: np.ndarray) -> np.ndarray:
        coefficients = self.coefficients(rhs)
        parts = [self._features.at(target, self.values, X[b]) @ coefficients for b in self._blocks(X)]
        mean = np.vstack(parts)
        return mean + self._inner.mean(target, X, self._left_over(rhs)) if target.with_kernel else mean

    def conditional(self, target: Target, X: np.ndarray, rhs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = np.empty((len(X), rhs.shape[1])), np.empty(len(X))
        for block in self._blocks(X):
            inner = partial(self._inner.conditional, target, X[block])
            features = self._features.at(target, self.values, X[block])
            mean[block], variance[block] = self._marginals(inner, target, features, rhs)
        return mean, variance

    def sums(
        self, target: Target, X: np.ndarray, weights: np.ndarray, rhs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        parts = [weights[:, b] @ self._features.at(target, self.values, X[b]) for b in self._blocks(X)]
        features = np.sum(parts, axis=0)
        return self._marginals(partial(self._inner.sums, target, X, weights), target, features, rhs)

    def joint(self, target: Target, X: np.ndarray, rhs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        features = self._features.at(target, self.values, X)
        mean, covariance, root = self._predicted(partial(self._inner.joint, target, X), target, features, rhs)
        return mean, covariance + root @ root.T - (0.0 if self.has_mean else features @ features.T)

    def sample(
        self, target: Target, X: np.ndarray, rhs: np.ndarray, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        if not self.has_mean:
            return super().sample(target, X, rhs, count, rng)
        features = self._features.at(target, self.values, X)
        draws = features @ self.coefficients(rhs)
        if target.with_kernel:
            draws = draws + self._inner.sample(target, X, self._left_over(rhs), count, rng)
            features = features - self._inner.mean(target, X, self._H)
        return draws + features @ (self.root @ rng.standard_normal((count, len(self.root), rhs.shape[1])))

    def refined_solver(self, rhs: np.ndarray) -> Solver | None:
        return self._inner.refined_solver(self._left_over(rhs))

    def approximation_error(self, rhs: np.ndarray) -> ApproximationError:
        return self._inner.approximation_error(self._left_over(rhs))

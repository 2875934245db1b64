"""The conditionals of many draws at a few points, with their gradients and little work outside compiled loops."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from bayesgp._compiler import loops
from bayesgp._compiler.program import Program
from bayesgp.solvers.base import unexplained
from bayesgp.solvers.dense import packed
from bayesgp.solvers.dense.solver import PackedCholesky

# The means (draws × points × columns of the right-hand side), the variances (draws × points), and the covariances
# with some reference points (draws × points × references).
type Moments = tuple[np.ndarray, np.ndarray, np.ndarray]
# From a weight for each entry of the moments to the gradient of their weighted sum: points × input columns.
type Pullback = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


class Stack:
    """One factorisation and one right-hand side for each draw. It never changes, so threads can share it."""

    def __init__(
        self, factors: Sequence[PackedCholesky], rhs: Sequence[np.ndarray], references: np.ndarray
    ) -> None:
        self._factors, X = factors, factors[0].system.data.X
        self._covariance = covariance = factors[0].system.covariance
        self._fill, self._fill_pairs = loops.block(covariance.program), loops.pairs(covariance.program)
        self._thetas = [covariance.theta(factor.values, X) for factor in factors]
        self._rows = self._sides("right", X)
        self._solved = np.array([factor.solve(own) for factor, own in zip(factors, rhs, strict=True)])
        self._references = self._sides("right", references) if len(references) else None
        self._whitened_references = np.empty((len(factors), 0, len(X)))
        if len(references):
            self._whitened_references = self._matrices(self._sides("left", references), self._rows)
            self._in_place(packed.whiten, self._whitened_references)

    def _sides(self, part: str, X: np.ndarray) -> list[np.ndarray]:
        """For each draw, the points as the kernel's loops take them."""
        if not self._covariance.has_features:
            return [np.array(X.T, order="C")] * len(self._factors)
        return [self._covariance.side(part, factor.values, X) for factor in self._factors]

    def _matrices(self, lefts: list[np.ndarray], rights: list[np.ndarray]) -> np.ndarray:
        matrices = np.empty((len(lefts), lefts[0].shape[1], rights[0].shape[1]))
        for arguments in zip(matrices, lefts, rights, self._thetas, strict=True):
            self._fill(*arguments, False)
        return matrices

    def _in_place(self, solve: Callable, matrices: np.ndarray) -> None:
        for factor, matrix in zip(self._factors, matrices, strict=True):
            solve(factor.streams, matrix)

    @cached_property
    def _along_left(self) -> Program:
        """The kernel's program, in which the left point alone varies."""
        program = self._covariance.program
        return replace(program, varying=tuple(step for step in program.steps if step[0] == "left"))

    def linearize(self, X: np.ndarray) -> tuple[Moments, Pullback]:
        lefts, rights, same = self._sides("left", X), self._sides("right", X), np.ones(len(X))
        prior = np.empty((len(lefts), len(X)))
        for arguments in zip(prior, lefts, rights, self._thetas, strict=True):
            self._fill_pairs(*arguments, same)
        cross = self._matrices(lefts, self._rows)
        mean = cross @ self._solved
        self._in_place(packed.whiten, cross)
        covariance = np.empty((*prior.shape, 0))
        if self._references is not None:
            covariance = self._matrices(lefts, self._references) - cross @ self._whitened_references.mT

        def pullback(d_mean: np.ndarray, d_variance: np.ndarray, d_covariance: np.ndarray) -> np.ndarray:
            d_cross = -2 * d_variance[..., None] * cross - d_covariance @ self._whitened_references
            self._in_place(packed.whiten_pullback, d_cross)
            d_cross += d_mean @ self._solved.mT
            # A kernel is symmetric, so k(x, x) changes twice as fast as it does through its left point alone.
            d_prior, d_covariance = np.array(2 * d_variance, order="C"), np.array(d_covariance, order="C")
            pull, pull_pairs = loops.block_pullback(self._along_left), loops.pairs_pullback(self._along_left)
            d_lefts = np.zeros((len(lefts), *lefts[0].shape))
            for k, (left, theta, d_left) in enumerate(zip(lefts, self._thetas, d_lefts, strict=True)):
                outputs = d_left, d_left, theta  # Nothing else varies, so the last two are never written.
                pull(d_cross[k], left, self._rows[k], theta, False, *outputs)
                pull_pairs(d_prior[k], left, rights[k], theta, same, *outputs)
                if self._references is not None:
                    pull(d_covariance[k], left, self._references[k], theta, False, *outputs)
            if not self._covariance.has_features:
                return d_lefts.sum(axis=0).T
            each = zip(self._factors, d_lefts, strict=True)
            return np.sum([self._covariance.left_pullback(f.values, X, d_left) for f, d_left in each], axis=0)

        return (mean, unexplained(prior, np.vecdot(cross, cross)), covariance), pullback

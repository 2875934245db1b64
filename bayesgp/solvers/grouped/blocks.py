"""The terms that stay within groups, whose S is block-diagonal."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from pytensor.graph import Variable

from bayesgp._compiler.backend import plain
from bayesgp._compiler.graph import Values
from bayesgp.kernels.base import Kernel
from bayesgp.kernels.covariance import Covariance
from bayesgp.kernels.structure import columns_read, part_within
from bayesgp.solvers.base import (
    CompiledSolve,
    Factorization,
    PlanWithFeatures,
    System,
    Target,
    from_precision,
    require_definite,
    stacked,
)
from bayesgp.solvers.grouped import ops
from bayesgp.solvers.grouped.structure import Split

_BATCH_POINTS = 256


def _target_within(target: Target, terms: Kernel) -> Target | None:
    part = part_within(target.kernel, terms)
    return None if part is None else replace(target, kernel=part)


def cross_within(target: Target, terms: Kernel) -> Covariance | None:
    """Between a target and the function of some of the model's terms, or None if it has no part in them."""
    part = _target_within(target, terms)
    return None if part is None else part.cross


class BlockPlan(PlanWithFeatures):
    def __init__(self, system: System, split: Split) -> None:
        self.system, self.split = system, split
        self.cross = cache(lambda target: cross_within(target, split.within))
        self.part = cache(_target_within)
        self.covariance = Target(split.within, system.function.columns).cross
        self.codes = np.flatnonzero(split.sizes)  # Of the groups that have rows.
        self.order = np.argsort(system.data.X[:, split.column], kind="stable")
        self.starts = np.append(0, split.sizes[self.codes].cumsum())
        registry = system.registry
        self._layout = registry.array("group_order", self.order), registry.array("group_starts", self.starts)

    def log_density_with(
        self, X: Variable, noise: Variable, residual: Variable, features: Sequence[Variable]
    ) -> Variable:
        op = ops.GroupedLogDensity(self.covariance.program, self.system.data.y.shape[1], bool(features))
        return op(*self.covariance.operands(X), noise, stacked(residual.T, *features), *self._layout)[0]

    def compiled_solve(self, X: Variable) -> tuple[CompiledSolve, Sequence[Variable]]:
        return ops.GroupedSolve(self.covariance.program), [*self.covariance.operands(X), *self._layout]

    def factorize(self, values: Values, noise: np.ndarray) -> Factorization:
        return _Blocks(self, values, noise)

    def by_group(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `order` and `starts`, for those of some new points whose groups have rows."""
        data, column = self.system.data, self.split.column
        for k in self.split.nested:
            enclosing = np.full(int(max(data.X[:, k].max(), X[:, k].max())) + 1, -1.0)
            enclosing[data.X[:, k].astype(int)] = data.X[:, column]
            expected = enclosing[X[:, k].astype(int)]
            if (moved := (expected >= 0) & (expected != X[:, column])).any():
                inner, outer = data.inputs.names[k], data.inputs.names[column]
                raise ValueError(
                    f"In the data each {inner!r} belongs to one {outer!r}, and new point {moved.argmax()} puts a known "
                    f"one in another. Give it a new {inner!r}, or fit with solver=bg.Dense()."
                )
        known = np.flatnonzero(np.isin(X[:, column], self.codes))
        points = known[np.argsort(X[known, column], kind="stable")]
        return points, np.searchsorted(X[points, column], np.append(self.codes, np.inf))

    def batches(self, X: np.ndarray) -> list[np.ndarray]:
        """Some new points by their positions, in runs of whole groups, between which the terms within groups are zero."""
        codes = X[:, self.split.column]
        order = np.argsort(codes, kind="stable")
        # A label that the data lack may come with several enclosing groups, and then ties them together.
        if any(pd.Series(codes).groupby(X[:, k]).nunique().max() > 1 for k in self.split.nested):
            return [order]
        cuts = np.unique(np.searchsorted(codes[order], codes[order[::_BATCH_POINTS]]))
        return np.split(order, cuts[1:])


class _Blocks(Factorization):
    """A conditional starts from the target's whole prior, and the rows explain only its terms within groups.

    `LowRankUpdate` then corrects it for the shared terms.
    """

    def __init__(self, plan: BlockPlan, values: Values, noise: np.ndarray) -> None:
        super().__init__(plan.system, values, noise)
        self._plan, X = plan, plan.system.data.X
        factorize, arrays = ops.factorizer(plan.covariance.program), plan.covariance.arrays(values, X, X)
        factors, self._log_determinant = factorize(*arrays, plain(noise), plan.order, plan.starts)
        require_definite(self._log_determinant)
        self._blocks = factors, plan.order, plan.starts

    def terms(self, rhs: np.ndarray) -> tuple[float, float]:
        return ops.solve(*self._blocks, rhs.T.copy()) / 2, rhs.shape[1] * self._log_determinant / 2

    def solve(self, rhs: np.ndarray) -> np.ndarray:
        solved = rhs.T.copy()
        ops.solve(*self._blocks, solved)
        return solved.T

    def leave_one_out(self, rhs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        diagonal = np.empty(len(rhs))
        ops.fill_inverse_diagonal(*self._blocks, diagonal)
        return from_precision(self.solve(rhs), diagonal)

    def conditional(self, target: Target, X: np.ndarray, rhs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, explained = np.zeros((rhs.shape[1], len(X))), np.zeros(len(X))
        if (cross := self._plan.cross(target)) is not None:
            arrays = cross.arrays(self.values, X, self.system.data.X)
            predict = ops.predictor(cross.program)
            predict(*self._blocks, self.solve(rhs).T, *self._plan.by_group(X), *arrays, mean, explained)
        return mean.T, target.prior.diagonal(self.values, X) - explained

    def _with_rows(self, target: Target, X: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        if (cross := self._plan.cross(target)) is None:
            return np.zeros((len(X if weights is None else weights), self.system.data.rows))
        self._plan.by_group(X)  # It refuses points that would straddle two blocks.
        plan, rows_X = self._plan, self.system.data.X
        if weights is None:
            return cross.matrix(self.values, X, rows_X)
        result = np.zeros((len(weights), len(rows_X)))
        for batch in plan.batches(X):
            codes = X[batch, plan.split.column]
            first, last = plan.starts[np.searchsorted(plan.codes, [codes.min(), codes.max() + 1])]
            rows = plan.order[first:last]
            result[:, rows] = cross.weighted(self.values, X[batch], rows_X[rows], weights[:, batch])
        return result

    def _prior_of_sums(self, target: Target, X: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Term by term, which spares the pairs of points in different groups."""
        plan, total = self._plan, np.zeros(len(weights))
        if (within := plan.part(target, plan.split.within)) is not None:
            total += sum(within.prior.of_sums(self.values, X[b], weights[:, b]) for b in plan.batches(X))
        for shared in plan.split.shared:
            if (part := plan.part(target, shared.kernel)) is not None:
                # Points that differ only in columns that the term does not read count as one.
                read = sorted(columns_read(shared.kernel, range(X.shape[1])))
                _, first, places = np.unique(X[:, read], axis=0, return_index=True, return_inverse=True)
                merged = np.array([np.bincount(places.ravel(), row) for row in weights])
                total += part.prior.of_sums(self.values, X[first], merged)
        return total

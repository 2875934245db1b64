"""Draws that keep their factorisations, and give the function at new points under all of them at once."""

import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt

from bayesgp._compiler.graph import Evaluator, sources
from bayesgp._utils.blocks import slices
from bayesgp._utils.errors import has_memory
from bayesgp._utils.progress import Reporter
from bayesgp.likelihoods.bound import Conditional
from bayesgp.results.draws import Draws
from bayesgp.solvers.dense.solver import PackedCholesky
from bayesgp.solvers.dense.stack import Moments, Pullback, Stack

SHARED_MEMORY = 5e8  # Bytes that `predict` keeps, over all fits.
_FEW_POINTS = 64  # For more, a thread for each draw is faster than a `Stack`.
_STACK_ENTRIES = 4_000_000  # Draws × points × rows at a time.
_JOINT_POINTS = 256
_STEP = 1e-4  # Of central differences, as a fraction of the spacing of the rows.


@dataclass(frozen=True, eq=False)
class Ensemble(Draws):
    """It keeps as many conditionals as fit in `memory` bytes. The others are factorised again at each use."""

    memory: float = SHARED_MEMORY
    _kept: dict[int, Conditional] = field(default_factory=dict)

    @classmethod
    def keeping(cls, draws: Draws, memory: float = SHARED_MEMORY) -> "Ensemble":
        return cls(draws.problem, draws.points, draws.index, draws.log_weights, memory)

    @cached_property
    def bytes_each(self) -> float:
        return self.problem.solver.kept_bytes(self.problem.system)

    @cached_property
    def room(self) -> int:
        """How many it keeps."""
        count = int(min(len(self.points), self.memory // self.bytes_each))
        return count if has_memory(2 * count * self.bytes_each + self.problem.cost[1]) else 0

    def conditional(self, k: int) -> Conditional:
        if k >= self.room:
            return super().conditional(k)
        if k not in self._kept:
            self._kept[k] = super().conditional(k).compact()
        return self._kept[k]

    def fill(self, reporter: Reporter) -> None:
        if missing := [k for k in range(self.room) if k not in self._kept]:
            reporter.stage("Factorising", len(missing))
            self.each(lambda *_: None, reporter, only=missing)

    def stacks(self, points: int = 0) -> bool:
        """Whether a `Stack` applies, and for so many points is faster than going draw by draw."""
        if points > _FEW_POINTS or self.room < len(self.points):
            return False
        return isinstance(self.conditional(0).factorization, PackedCholesky)

    @cached_property
    def function(self) -> "Function":
        # It gets a copy with the same store, since a cycle of references would delay freeing the memory.
        return Function(replace(self))


_recent: weakref.WeakKeyDictionary[Draws, tuple[int | None, Ensemble]] = weakref.WeakKeyDictionary()
_recent_lock = threading.Lock()


def shared(draws: Draws, count: int | None, thinned: Callable[[int | None], Draws]) -> Ensemble:
    """`thinned(count)`, kept for the next call with these `draws`. The longest unused give way to new ones."""
    with _recent_lock:
        found = _recent.pop(draws, None)
        if found is not None and found[0] == count:
            _recent[draws] = found
            return found[1]
        ensemble = Ensemble.keeping(thinned(count))
        _recent[draws], total = (count, ensemble), 0.0
        for key, (_, other) in reversed(list(_recent.items())):
            total += other.room * other.bytes_each
            if total > SHARED_MEMORY:
                del _recent[key]
        return ensemble


class Function:
    """The function on the GP's own scale: its `Moments` under each draw, with any `references`, and their gradients.

    Means are in the units of y. Variances and covariances are to be multiplied by the squares of `scales`, which is
    draws × outputs. A `Stack` has exact gradients, and any other solver gets central differences.
    """

    def __init__(self, ensemble: Ensemble, references: np.ndarray | None = None) -> None:
        problem = ensemble.problem
        self._ensemble, self._problem = ensemble, problem
        self._references = problem.data.X[:0] if references is None else references
        self.values = [problem.values(point) for point in ensemble.points]
        scale = Evaluator([problem.likelihood.scale])
        self.scales = np.array([scale(values)[0] for values in self.values])
        problem.mean.check_extends()
        self._levels: np.ndarray | None = (
            None  # The mean function under each draw, if it is the same everywhere.
        )
        if problem.X not in sources([problem.row_mean]):
            self._levels = self._mean_function(problem.data.X[:1])
        ensemble.fill(Reporter())
        self._stack = None
        if ensemble.stacks():
            kept: list[Any] = [ensemble.conditional(k) for k in range(ensemble.room)]
            rhs = [conditional.residual * conditional.scale for conditional in kept]
            self._stack = Stack([conditional.factorization for conditional in kept], rhs, self._references)
        self._block = max(_STACK_ENTRIES // (len(self.values) * problem.data.rows), 1)

    def _mean_function(self, X: np.ndarray) -> np.ndarray:
        if self._levels is not None:
            return self._levels
        return np.array([self._problem.mean_at(self._problem.function, values, X) for values in self.values])

    def _draw_by_draw(self, X: np.ndarray) -> Moments:
        target, count, shape = self._problem.function, len(self._references), (len(self.values), len(X))
        mean, variance = np.empty((*shape, self.scales.shape[1])), np.empty(shape)
        covariance = np.empty((*shape, count))

        def work(k: int, conditional: Conditional) -> None:
            factorization, rhs = conditional.factorization, conditional.residual * conditional.scale
            if not count:
                mean[k], variance[k] = factorization.conditional(target, X, rhs)
                return
            for block in slices(len(X), _JOINT_POINTS):
                means, matrix = factorization.joint(target, np.vstack([self._references, X[block]]), rhs)
                mean[k, block], variance[k, block] = means[count:], matrix.diagonal()[count:]
                covariance[k, block] = matrix[count:, :count]

        self._ensemble.each(work, Reporter())
        return mean + self._mean_function(X), np.maximum(variance, 0.0), covariance

    def moments(self, X: np.ndarray) -> Moments:
        if self._stack is None or (len(X) > _FEW_POINTS and not len(self._references)):
            return self._draw_by_draw(X)
        if len(X) <= self._block:
            return self.linearize(X)[0]
        parts = [self.moments(X[block]) for block in slices(len(X), self._block)]
        mean, variance, covariance = (np.concatenate(arrays, axis=1) for arrays in zip(*parts, strict=True))
        return mean, variance, covariance

    def linearize(self, X: np.ndarray) -> tuple[Moments, Pullback]:
        """It holds arrays of draws × points × rows, so it is for few points."""
        if self._stack is None:
            return self._by_differences(X)
        (mean, variance, covariance), of_kernel = self._stack.linearize(X)

        def pullback(d_mean: np.ndarray, d_variance: np.ndarray, d_covariance: np.ndarray) -> np.ndarray:
            gradient = of_kernel(d_mean, d_variance, d_covariance)
            if self._levels is None:
                weights, evaluator = self._mean_pullback
                for values, own in zip(self.values, d_mean, strict=True):
                    gradient += evaluator({**values, self._problem.X: X, weights: own})[0]
            return gradient

        return (mean + self._mean_function(X), variance, covariance), pullback

    @cached_property
    def _mean_pullback(self) -> tuple[pt.TensorVariable, Evaluator]:
        weights, problem = pt.dmatrix(), self._problem
        total = pt.sum(weights * problem.row_mean)
        return weights, Evaluator([pytensor.grad(total, problem.X, disconnected_inputs="ignore")])

    def _by_differences(self, X: np.ndarray) -> tuple[Moments, Pullback]:
        data = self._problem.data
        moved = data.inputs.quantities
        points = np.tile(X, (1 + 2 * len(moved), 1, 1))
        for place, k in enumerate(moved):
            span = X[:, k] if data.inputs.columns[k].role == "positive" else np.ptp(data.X[:, k]) or 1.0
            step = np.maximum(_STEP * span / data.rows ** (1 / len(moved)), 4 * np.spacing(np.abs(X[:, k])))
            points[1 + 2 * place, :, k] += step
            points[2 + 2 * place, :, k] -= step
        flat = self._draw_by_draw(points.reshape(-1, X.shape[1]))
        mean, variance, covariance = (a.reshape(len(a), *points.shape[:2], *a.shape[2:]) for a in flat)

        def pullback(d_mean: np.ndarray, d_variance: np.ndarray, d_covariance: np.ndarray) -> np.ndarray:
            gradient = np.zeros(X.shape)
            for place, k in enumerate(moved):
                up, down = 1 + 2 * place, 2 + 2 * place
                change = np.vecdot(d_mean, mean[:, up] - mean[:, down])
                change += d_variance * (variance[:, up] - variance[:, down])
                change += np.vecdot(d_covariance, covariance[:, up] - covariance[:, down])
                gradient[:, k] = change.sum(axis=0) / (points[up, :, k] - points[down, :, k])
            return gradient

        return (mean[:, 0], variance[:, 0], covariance[:, 0]), pullback

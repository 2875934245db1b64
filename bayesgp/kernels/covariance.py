"""A traced kernel formula as matrices: symbolic for the model, numeric for one posterior draw."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import combinations_with_replacement, product
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph import Apply, Variable, graph_replace

from bayesgp._compiler import loops
from bayesgp._compiler.arrays import mirror
from bayesgp._compiler.backend import CompiledOp, Pullback
from bayesgp._compiler.features import Features
from bayesgp._compiler.graph import Evaluator, Values, sources
from bayesgp._compiler.program import Program
from bayesgp._compiler.trace import Formula, Trace, trace, trace_features
from bayesgp._utils.blocks import slices

_TILE_POINTS = 512


class KernelMatrix(CompiledOp):
    """(left, right, theta) -> the matrix. `symmetric` says that both sides are the same rows."""

    __props__ = ("program", "symmetric")
    program: Program
    symmetric: bool
    output_ndims = (2,)

    def routine(self) -> Callable:
        fill, symmetric = loops.block(self.program), self.symmetric

        def kernel_matrix(left: np.ndarray, right: np.ndarray, theta: np.ndarray) -> np.ndarray:
            matrix = np.empty((left.shape[1], right.shape[1]))
            fill(matrix, left, right, theta, symmetric)
            if symmetric:
                mirror(matrix)
            return matrix

        return kernel_matrix

    def perform_jax(self, *inputs: Any) -> Any:
        return loops.jax_block(self.program, self.symmetric, *inputs)

    def infer_shape(self, node: Apply, shapes: Any) -> list[tuple]:
        return [(shapes[0][1], shapes[1][1])]

    def pullback(self, inputs: Sequence[Variable], outputs: Sequence[Variable], cotangents: Any) -> Any:
        return _KernelMatrixPullback(self.program, self.symmetric)(cotangents[0], *inputs)


class _KernelMatrixPullback(Pullback):
    __props__ = ("program", "symmetric")
    program: Program
    symmetric: bool
    of = slice(1, None)

    def routine(self) -> Callable:
        pull, symmetric = loops.block_pullback(self.program), self.symmetric

        def kernel_pullback(
            cotangent: np.ndarray, left: np.ndarray, right: np.ndarray, theta: np.ndarray
        ) -> Any:
            weights = cotangent.copy()
            if symmetric:  # The loop visits only the upper triangle, so that takes the lower's weights too.
                for i in range(len(weights)):
                    for j in range(i):
                        weights[j, i] += weights[i, j]
            d_left, d_right, d_theta = np.zeros(left.shape), np.zeros(right.shape), np.zeros(theta.shape)
            pull(weights, left, right, theta, symmetric, d_left, d_right, d_theta)
            return d_left, d_right, d_theta

        return kernel_pullback

    def perform_jax(self, *inputs: Any) -> Any:
        import jax

        return jax.vjp(partial(loops.jax_block, self.program, self.symmetric), *inputs[1:])[1](inputs[0])


class Covariance:
    """A formula on points with so many columns, traced once.

    Leaving out the second set of points means the first against itself: only then does a row meet
    itself, which is what `White` responds to.
    """

    def __init__(self, formula: Formula, columns: int, varying_points: bool = False) -> None:
        self._trace = trace(formula, columns, varying_points)
        self.program = self._trace.program

    @property
    def sources(self) -> list[Variable]:
        """The hyperparameters and other variables that the formula reads."""
        found = sources([*self._trace.left, *self._trace.right, *self._trace.theta])
        return [v for v in found if v not in self._trace.arguments]

    @property
    def columns(self) -> list[int]:
        """The columns that the formula may read."""
        everything = list(range(self._trace.arguments[0].type.shape[1]))
        if self._trace.left:  # A feature, such as a warp, may read any of them.
            return everything
        read = [k for k in everything if ("left", k) in self.program.steps]
        return read or everything

    def _on(self, outputs: list[Variable], X: Variable) -> list[Variable]:
        """Parts of the formula that read at most one of the two points, at the points X."""
        x1, x2, same = self._trace.arguments
        X = pt.specify_shape(X, x1.type.shape)
        return graph_replace(outputs, {x1: X, x2: X, same: X[:, 0]}, strict=False) if outputs else []

    def _stacked(self, features: list[Variable], X: Variable) -> Variable:
        """The columns of X and then the features, one in each row."""
        if not features:
            return X.T
        blocks = [v[:, None] if v.ndim == 1 else v.flatten(2) for v in self._on(features, X)]
        return pt.concatenate([X, *blocks], axis=1).T

    def _theta(self, traced: Trace, X: Variable) -> Variable:
        """The values that depend on neither point, as one vector."""
        parameters = self._on(traced.theta, X[:1])
        theta = pt.concatenate([v.ravel() for v in parameters]) if parameters else pt.zeros(0)
        return pt.specify_shape(theta.astype("float64"), [traced.theta_size])

    def _features(self, features: list[Variable], X: Variable) -> Variable:
        """As `_stacked`, but from one loop if there is arithmetic for it: PyTensor compiles each feature apart."""
        rows = trace_features(self._trace, features) if features else None
        if rows is None or all(isinstance(head, str) for head, *_ in rows.program.steps):
            return self._stacked(features, X)
        return Features(rows.program)(self._stacked(rows.left, X), self._theta(rows, X))

    def operands(self, X: Variable, X2: Variable | None = None) -> tuple[Variable, Variable, Variable]:
        """The symbolic `left`, `right` and `theta` that the program's loops take."""
        left = self._features(self._trace.left, X)
        right = self._features(self._trace.right, X if X2 is None else X2)
        return left, right, self._theta(self._trace, X)

    def symbolic(self, X: Variable, X2: Variable | None = None) -> Variable:
        """The covariance matrix as a differentiable PyTensor expression."""
        return KernelMatrix(self.program, X2 is None)(*self.operands(X, X2))

    @cached_property
    def _evaluators(self) -> dict[str, Evaluator]:
        parts = {"left": self._trace.left, "right": self._trace.right, "theta": self._trace.theta}
        return {name: Evaluator(outputs) for name, outputs in parts.items()}

    def _evaluate(self, part: str, values: Values, X: np.ndarray) -> list[np.ndarray]:
        x1, x2, same = self._trace.arguments
        evaluator = self._evaluators[part]
        return evaluator({**values, x1: X, x2: X, same: X[:, 0]}) if evaluator.outputs else []

    def side(self, part: str, values: Values, X: np.ndarray) -> np.ndarray:
        """The numeric "left" or "right": the columns of X and then the features, one in each row."""
        blocks = [v.reshape(len(X), -1).T for v in self._evaluate(part, values, X)]
        return np.ascontiguousarray(np.concatenate([X.T, *blocks]))

    def arrays(self, values: Values, X: np.ndarray, X2: np.ndarray) -> tuple[np.ndarray, ...]:
        """The numeric `left`, `right` and `theta` for one set of hyperparameter values."""
        return self.side("left", values, X), self.side("right", values, X2), self.theta(values, X)

    def theta(self, values: Values, X: np.ndarray) -> np.ndarray:
        return np.concatenate([np.zeros(0), *self._evaluate("theta", values, X[:1])], axis=None)

    @property
    def has_features(self) -> bool:
        return bool(self._trace.left or self._trace.right)

    @cached_property
    def _left_pullback(self) -> tuple[Variable, Evaluator]:
        weights, x1 = pt.dmatrix(), self._trace.arguments[0]
        blocks = [v[:, None] if v.ndim == 1 else v.flatten(2) for v in (x1, *self._trace.left)]
        return weights, Evaluator([pytensor.grad(pt.sum(weights.T * pt.concatenate(blocks, axis=1)), x1)])

    def left_pullback(self, values: Values, X: np.ndarray, d_left: np.ndarray) -> np.ndarray:
        """The gradient for the points X, from that for their `left`."""
        (x1, x2, same), (weights, evaluator) = self._trace.arguments, self._left_pullback
        return evaluator({**values, x1: X, x2: X, same: X[:, 0], weights: d_left})[0]

    def triangle(self, values: Values, X: np.ndarray) -> np.ndarray:
        """The matrix of X against itself, with only its upper triangle set."""
        result = np.empty((len(X), len(X)))
        loops.block(self.program)(result, *self.arrays(values, X, X), True)
        return result

    def matrix(self, values: Values, X: np.ndarray, X2: np.ndarray | None = None) -> np.ndarray:
        if X2 is None:
            result = self.triangle(values, X)
            mirror(result)
        else:
            result = np.empty((len(X), len(X2)))
            loops.block(self.program)(result, *self.arrays(values, X, X2), False)
        return result

    def weighted(
        self, values: Values, X: np.ndarray, X2: np.ndarray, weights: np.ndarray | None
    ) -> np.ndarray:
        """`weights` times the matrix, which is made a tile at a time. Without weights, the matrix itself."""
        if weights is None:
            return self.matrix(values, X, X2)
        (left, right, theta), result = self.arrays(values, X, X2), np.zeros((len(weights), len(X2)))
        for a, b in product(slices(len(X), _TILE_POINTS), slices(len(X2), _TILE_POINTS)):
            result[:, b] += weights[:, a] @ self._tile(left[:, a], right[:, b], theta, False)
        return result

    def of_sums(self, values: Values, X: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The variance of each weighted sum of the points, a tile at a time."""
        (left, right, theta), result = self.arrays(values, X, X), np.zeros(len(weights))
        for a, b in combinations_with_replacement(slices(len(X), _TILE_POINTS), 2):
            tile = self._tile(left[:, a], right[:, b], theta, a == b)
            result += (1 if a == b else 2) * np.vecdot(weights[:, a] @ tile, weights[:, b])
        return result

    def _tile(self, left: np.ndarray, right: np.ndarray, theta: np.ndarray, symmetric: bool) -> np.ndarray:
        return KernelMatrix(self.program, symmetric).evaluate(left, right, theta)

    def diagonal(self, values: Values, X: np.ndarray) -> np.ndarray:
        result = np.empty(len(X))
        loops.pairs(self.program)(result, *self.arrays(values, X, X), np.ones(len(X)))
        return result

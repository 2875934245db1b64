"""A shared term's features from its covariances, as an Op."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pytensor.graph import Apply, Variable

from bayesgp._compiler import lapack
from bayesgp._compiler.arrays import rescale
from bayesgp._compiler.backend import CompiledOp, Pullback, jit
from bayesgp.solvers.neighbors.pivots import JITTER


@jit(forceinline=False)
def whiten(matrix: Any, cross: Any) -> tuple:
    """U⁻ᵀ`cross` and U, where UᵀU is the `matrix` with a little jitter. They are NaN if there is no such U."""
    factor, features, jitter = matrix.copy(), cross.copy(), np.full(1, 1e-300)
    for i in range(len(matrix)):
        jitter[0] += JITTER * matrix[i, i] / len(matrix)
    if math.isnan(lapack.cholesky(factor, jitter)):
        rescale(factor, np.nan)
    lapack.substitute_columns(factor, True, features)
    return features, factor


class Whitened(CompiledOp):
    """(k(Z, Z), k(Z, X)) -> (F, U), as `whiten`. Its gradient holds for functions of FᵀF, which is all that S needs."""

    output_ndims = (2, 2)

    def routine(self) -> Callable:
        def whitened(matrix: Any, cross: Any) -> Any:
            return whiten(matrix, cross)

        return whitened

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True, False], [True, False]]

    def pullback(self, inputs: Sequence[Variable], outputs: Sequence[Variable], cotangents: Any) -> Any:
        return _WhitenedPullback()(cotangents[0], *outputs, *inputs)


class _WhitenedPullback(Pullback):
    """With G the gradient in F, that in k(Z, X) is U⁻¹G, and that in k(Z, Z) is -½ U⁻¹FGᵀU⁻ᵀ."""

    of = slice(3, None)

    def routine(self) -> Callable:
        def whitened_pullback(cotangent: Any, features: Any, factor: Any, matrix: Any, cross: Any) -> Any:
            count, rows = features.shape
            d_matrix, d_cross = np.empty((count, count)), cotangent.copy()
            lapack.substitute_columns(factor, False, d_cross)
            lapack.multiply(d_matrix, 0.0, features, False, d_cross, True, (count, rows, count))
            lapack.substitute_columns(factor, False, d_matrix)
            rescale(d_matrix, -0.5)
            return d_matrix, d_cross

        return whitened_pullback

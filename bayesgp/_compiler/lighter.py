"""Stand-ins for those of PyTensor's Ops that take numba seconds to compile: sums, matrix products and splits."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

import numpy as np
from pytensor.graph import Apply, Variable
from pytensor.tensor.basic import Split
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Dot, Sum

from bayesgp._compiler import lapack
from bayesgp._compiler.arrays import total
from bayesgp._compiler.backend import CompiledOp, jit
from bayesgp._compiler.lapack import NO, YES

_gemv = lapack.routine("blas", "dgemv")


class _Total(CompiledOp):
    """The sum of all entries."""

    __props__ = ("ndim",)
    ndim: int

    def output_shapes(self, inputs: Sequence[Variable]) -> Sequence[tuple]:
        return [(1,) * self.ndim]

    def routine(self) -> Callable:
        shape = (1,) * self.ndim

        def sum_of_all(values: np.ndarray) -> np.ndarray:
            result = np.empty(shape)
            result.flat[0] = total(values)
            return result

        return sum_of_all


class _Product(CompiledOp):
    """(a, b) -> the matrix product. A flipped matrix is given as its transpose, which saves a copy."""

    __props__ = ("flip_a", "flip_b")
    flip_a: bool
    flip_b: bool

    def output_shapes(self, inputs: Sequence[Variable]) -> Sequence[tuple]:
        a, b = (matrix.type.shape for matrix in inputs)
        return [(a[1] if self.flip_a else a[0], b[0] if self.flip_b else b[1])]

    def routine(self) -> Callable:
        flip_a, flip_b = self.flip_a, self.flip_b

        def product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
            return _product(a, flip_a, b, flip_b)

        return product


@jit()
def _product(a: np.ndarray, flip_a: bool, b: np.ndarray, flip_b: bool) -> np.ndarray:
    m, k = a.shape[::-1] if flip_a else a.shape
    inner, n = b.shape[::-1] if flip_b else b.shape
    if inner != k:
        raise ValueError("The shapes in a matrix product do not match.")
    if m * k * n == 0:
        return np.zeros((m, n))
    result = np.empty((m, n))
    # Fortran sees each matrix transposed. With a vector, the routine for matrices would first copy the matrix.
    if n == 1:
        _gemv((NO if flip_a else YES, a.shape[1], len(a), 1.0, a, a.shape[1], b, 1, 0.0, result, 1))
    elif m == 1:
        _gemv((YES if flip_b else NO, b.shape[1], len(b), 1.0, b, b.shape[1], a, 1, 0.0, result, 1))
    else:
        lapack.multiply(result, 0.0, a, flip_a, b, flip_b, (m, k, n))
    return result


def _unflipped(matrix: Variable) -> tuple[Variable, bool]:
    """The matrix, or that of which it is the transpose, and whether it is the latter."""
    if matrix.owner and isinstance(matrix.owner.op, DimShuffle) and matrix.owner.op.is_matrix_transpose:
        return matrix.owner.inputs[0], True
    return matrix, False


def lighter(node: Apply, inputs: Sequence[Variable]) -> list[Variable]:
    """The node's outputs for other inputs, from a stand-in if there is one."""
    op, first = node.op.core_op if isinstance(node.op, Blockwise) else node.op, node.outputs[0]
    if isinstance(op, Sum) and all(first.broadcastable) and inputs[0].dtype == first.dtype == "float64":
        return [_Total(first.ndim)(*inputs)]
    if isinstance(op, Dot) and all(v.ndim == 2 and v.dtype == "float64" for v in inputs):
        (a, flip_a), (b, flip_b) = map(_unflipped, inputs)
        return [_Product(flip_a, flip_b)(a, b)]
    if isinstance(node.op, Split):
        whole, sizes = inputs[0], getattr(inputs[1], "data", inputs[1])
        ends = accumulate((sizes[k] for k in range(len(node.outputs))), initial=0)
        parts = [whole[(slice(None),) * op.axis + (slice(*span),)] for span in pairwise(ends)]
        if all(old.broadcastable == new.broadcastable for old, new in zip(node.outputs, parts, strict=True)):
            return parts
    return node.clone_with_new_inputs(inputs, strict=False).outputs

"""Run PyTensor's Ops on small arrays whose entries are the steps of a program."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph import Apply, Variable
from pytensor.tensor import basic, subtensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Reshape, SpecifyShape

from bayesgp._compiler.graph import perform
from bayesgp._compiler.program import Draft

# Ops that only move entries about.
_MOVE_FIRST_INPUT = (
    *(DimShuffle, Reshape, SpecifyShape, basic.Alloc, basic.Split, TypeCastingOp),
    *(subtensor.Subtensor, subtensor.AdvancedSubtensor),
)
_MOVE_ALL_INPUTS = (basic.MakeVector, basic.Join)
_INCREMENTS = (subtensor.IncSubtensor, subtensor.AdvancedIncSubtensor)
_LOGIC = {ps.AND: ps.minimum, ps.OR: ps.maximum, ps.XOR: ps.neq}  # On truth values as floats.


def each(function: Callable[..., int], *arrays: Any) -> np.ndarray:
    """The steps that `function` gives for the entries of these arrays, broadcast."""
    spread = np.broadcast_arrays(*arrays)
    steps = map(function, *(array.ravel().tolist() for array in spread))
    return np.array(list(steps), dtype=int).reshape(spread[0].shape)


def moves(node: Apply) -> bool:
    return isinstance(node.op, _MOVE_FIRST_INPUT + _MOVE_ALL_INPUTS)


def _core(node: Apply) -> Any:
    return node.op.core_op if isinstance(node.op, Blockwise) else node.op


def operands(node: Apply) -> int | None:
    """How many of a node's inputs hold entries, or None if it cannot be unrolled.

    The later ones are shapes and indices, which have to be known numbers.
    """
    op = _core(node)
    if isinstance(op, Elemwise | CAReduce):
        bitwise = isinstance(op.scalar_op, (*_LOGIC, ps.Invert)) and node.outputs[0].dtype != "bool"
        composite = hasattr(op.scalar_op, "fgraph")
        return None if bitwise or composite else len(node.inputs)
    if isinstance(op, Dot) or isinstance(node.op, _INCREMENTS):
        return 2
    if isinstance(node.op, _MOVE_FIRST_INPUT):
        return 1
    if isinstance(node.op, _MOVE_ALL_INPUTS):
        return len(node.inputs)
    return None


def unroll(
    draft: Draft, node: Apply, entries: Callable[[Variable], np.ndarray], number: Callable[[Variable], Any]
) -> list[np.ndarray]:
    """The entries of a node's outputs, from the `entries` of its `operands` and the `number` of the others."""
    count, op = operands(node), _core(node)
    arrays = [entries(variable) for variable in node.inputs[:count]]
    numbers = [number(variable) for variable in node.inputs[count:]]
    if isinstance(op, Elemwise):
        if isinstance(op.scalar_op, ps.Add) and node.outputs[0].dtype == "bool":  # As in NumPy, that is "or".
            return [_reduce(draft, ps.or_, np.stack(np.broadcast_arrays(*arrays)), (0,))]
        return [each(_scalar(draft, op.scalar_op), *arrays)]
    if isinstance(op, CAReduce):
        return [_reduce(draft, op.scalar_op, arrays[0], op.axis)]
    if isinstance(op, Dot):
        products = each(_scalar(draft, ps.mul), arrays[0][..., None], arrays[1][..., None, :, :])
        return [_reduce(draft, ps.add, products, (-2,))]
    if isinstance(op, _INCREMENTS):
        return [_increment(draft, node, arrays[0], arrays[1], numbers)]
    # The Op may cast what it moves to the node's own type, so it is made again for integers.
    held = [basic.as_tensor_variable(array).type() for array in arrays]
    if isinstance(op, basic.MakeVector):
        op = basic.MakeVector("int64")
    on_steps = op.make_node(*held, *node.inputs[count:])
    return [np.array(steps) for steps in perform(on_steps, arrays + numbers)]


def _scalar(draft: Draft, op: Any) -> Callable[..., int]:
    if isinstance(op, ps.Invert):
        return functools.partial(draft.apply, ps.eq, draft.constant(0))
    return functools.partial(draft.apply, _LOGIC.get(type(op), op))


def _reduce(draft: Draft, op: Any, array: np.ndarray, axes: tuple[int, ...] | None) -> np.ndarray:
    axes = tuple(range(array.ndim)) if axes is None else axes
    moved = np.moveaxis(array, axes, range(len(axes)))
    layers = list(moved.reshape(-1, *moved.shape[len(axes) :]))
    return each(lambda *steps: functools.reduce(_scalar(draft, op), steps), *layers)


def _increment(draft: Draft, node: Apply, base: np.ndarray, added: np.ndarray, indices: list) -> np.ndarray:
    """`set_subtensor` or `inc_subtensor`. Running the Op on a unit array shows where each added entry lands."""
    result = base.copy()
    for step, unit in zip(added.ravel().tolist(), np.eye(added.size), strict=True):
        (counts,) = perform(node, [np.zeros(base.shape), unit.reshape(added.shape), *indices])
        for place in map(tuple, np.argwhere(counts)):
            if node.op.set_instead_of_inc:
                terms = [step]
            else:  # An index that is repeated adds the entry several times.
                terms = [int(result[place])] + [step] * int(counts[place])
            result[place] = draft.apply(ps.add, *terms)
    return result

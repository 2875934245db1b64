"""Split a kernel's PyTensor formula by how often each part has to run.

What depends on both points becomes a scalar `Program`, fused into one loop over the pairs. What
depends on one point, such as a warp, stays in PyTensor and runs once per row, as a feature.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph import Apply, Constant, Variable
from pytensor.tensor import basic, subtensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape

from bayesgp.ops.graph import Evaluator, stand_ins
from bayesgp.ops.program import Program, Step, linearize

# (points, points, same) -> covariances. The points are matrices, paired row by row.
type Formula = Callable[[Variable, Variable, Variable], Variable]

_LEFT, _RIGHT, _PARAMETER = 1, 2, 4
_BOTH = _LEFT | _RIGHT

# Ops that only move entries about, with the inputs that hold the entries.
_MOVES = {
    (DimShuffle, Reshape, SpecifyShape, basic.Alloc, basic.Split, TypeCastingOp): slice(1),
    (subtensor.Subtensor, subtensor.AdvancedSubtensor): slice(1),
    (basic.MakeVector, basic.Join): slice(None),
}
_INCREMENTS = (subtensor.IncSubtensor, subtensor.AdvancedIncSubtensor)


@dataclass(frozen=True)
class Trace:
    """A program and the graphs of its inputs. Each side's features follow that point's own columns."""

    program: Program
    arguments: tuple[Variable, Variable, Variable]
    left: list[Variable]
    right: list[Variable]
    theta: list[Variable]


def trace(formula: Formula, columns: int, varying_points: bool = False) -> Trace:
    """Trace a formula on points with so many columns; `varying_points` asks for their gradient too."""
    x1, x2 = (pt.tensor(name, dtype="float64", shape=(None, columns)) for name in ("x1", "x2"))
    same = pt.dvector("same")
    result = pt.as_tensor(formula(x1, x2, same))
    tracer = _Tracer(result, x1, x2, same, varying_points)
    program = linearize([tracer.entries(result).item()], tracer.inputs, tracer.varying)
    return Trace(program, (x1, x2, same), *(tracer.hoisted[side] for side in ("left", "right", "theta")))


def _each(function: Callable, *arrays: np.ndarray) -> np.ndarray:
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    result = np.empty(shape, dtype=object)
    spread = [np.broadcast_to(array, shape) for array in arrays]
    for position in np.ndindex(shape):
        result[position] = function(*(array[position] for array in spread))
    return result


def _constant(value: float) -> Variable:
    return ps.constant(np.float64(value))


def _reduce(op: Callable, array: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    moved = np.moveaxis(array, axes, range(-len(axes), 0))
    result = np.empty(moved.shape[: array.ndim - len(axes)], dtype=object)
    for position in np.ndindex(result.shape):
        result[position] = functools.reduce(op, moved[(*position, ...)].ravel())
    return result


class _Tracer:
    """Runs the graph for one pair, on arrays whose entries are scalar variables."""

    def __init__(self, result: Variable, x1: Variable, x2: Variable, same: Variable, varying: bool) -> None:
        self.inputs: dict[Variable, Step] = {}
        self.varying: list[Step] = []
        self.hoisted: dict[str, list[Variable]] = {"left": [], "right": [], "theta": []}
        self.counts = dict.fromkeys(("left", "right", "theta", "same"), 0)
        row = (1, x1.type.shape[1])
        self.known = {
            x1: self._new_inputs("left", row, varying),
            x2: self._new_inputs("right", row, varying),
            same: self._new_inputs("same", (1,), False),
        }
        # A run on dummy numbers gives every shape and index.
        evaluator = Evaluator([result])
        self.sample = evaluator.run(stand_ins([result]))
        self.depends = dict.fromkeys(evaluator.sources, _PARAMETER) | {x1: _LEFT, x2: _RIGHT, same: _BOTH}
        for node in evaluator.nodes:
            flags = functools.reduce(int.__or__, (self.depends.get(v, 0) for v in self._read(node)), 0)
            self.depends.update(dict.fromkeys(node.outputs, flags))
        self.nodes = set(evaluator.nodes)
        # Forward order keeps the recursion shallow for the part that depends on both points.
        for node in evaluator.nodes:
            if self.depends[node.outputs[0]] & _BOTH == _BOTH:
                self.entries(node.outputs[0])

    @staticmethod
    def _read(node: Apply) -> list[Variable]:
        """The inputs whose values matter, and not just their shapes."""
        if isinstance(node.op, Shape | Shape_i):
            return []
        fills = isinstance(node.op, Elemwise) and isinstance(node.op.scalar_op, ps.Second)
        return node.inputs[1:] if fills else node.inputs

    def _number(self, variable: Variable) -> np.ndarray:
        return variable.data if isinstance(variable, Constant) else self.sample[variable]

    def _new_inputs(self, side: str, size: tuple[int, ...], varying: bool) -> np.ndarray:
        entries = _each(lambda _: ps.float64(), np.empty(size))
        for entry in entries.flat:
            self.inputs[entry] = (side, self.counts[side])
            self.counts[side] += 1
            if varying:
                self.varying.append(self.inputs[entry])
        return entries

    def entries(self, variable: Variable) -> np.ndarray:
        if variable not in self.known:
            self.known[variable] = self._build(variable)
        return self.known[variable]

    def _build(self, variable: Variable) -> np.ndarray:
        flags, node, size = self.depends.get(variable, 0), variable.owner, np.shape(self._number(variable))
        points = flags & _BOTH
        if node in self.nodes:
            if (moved := self._move(variable)) is not None:
                return moved
            if isinstance(node.op, Elemwise):
                if self._read(node) != node.inputs:
                    return np.broadcast_to(self.entries(node.inputs[1]), size)
                if points in (0, _BOTH):
                    return _each(node.op.scalar_op, *map(self.entries, node.inputs))
        if not flags:
            return _each(_constant, np.asarray(self._number(variable)))
        if points == _BOTH:
            return self._combine(node)
        side = ("theta", "left", "right")[points]
        if points and size[:1] != (1,):
            raise ValueError("A kernel's formula must keep the points along the first axis.")
        self.hoisted[side].append(variable)
        return self._new_inputs(side, size, bool(flags & _PARAMETER) or ("left", 0) in self.varying)

    def _move(self, variable: Variable) -> np.ndarray | None:
        """Run an Op that only rearranges on the entries' numbers, and look the entries up again."""
        node = variable.owner
        held = next((node.inputs[part] for ops, part in _MOVES.items() if isinstance(node.op, ops)), None)
        if held is None or any(self.depends.get(v) for v in node.inputs[len(held) :]):
            return None
        table: list[Variable] = []
        arguments = [self._number(v) for v in node.inputs]
        for position, entries in enumerate(map(self.entries, held)):
            arguments[position] = len(table) + np.arange(entries.size, dtype=float).reshape(entries.shape)
            table.extend(entries.flat)
        cells: list[list] = [[None] for _ in node.outputs]
        node.op.perform(node, arguments, cells)
        return _each(lambda number: table[int(number)], np.asarray(cells[variable.index][0]))

    def _combine(self, node: Apply) -> np.ndarray:
        op = node.op.core_op if isinstance(node.op, Blockwise) else node.op
        if isinstance(op, CAReduce):
            array = self.entries(node.inputs[0])
            return _reduce(op.scalar_op, array, tuple(range(array.ndim)) if op.axis is None else op.axis)
        if isinstance(op, Dot):
            a, b = map(self.entries, node.inputs)
            products = _each(ps.mul, a[..., None], b[..., None, :, :])
            return _reduce(ps.add, products, (products.ndim - 2,))
        if isinstance(op, _INCREMENTS) and not any(self.depends.get(v) for v in node.inputs[2:]):
            return self._increment(node)
        raise NotImplementedError(
            f"A kernel's formula combines its two points with {node.op}, which bayesgp cannot compile. "
            "Combine them with elementwise functions, indexing, sums, products and matrix products."
        )

    def _increment(self, node: Apply) -> np.ndarray:
        result, added = self.entries(node.inputs[0]).copy(), self.entries(node.inputs[1])
        indices = [self._number(v) for v in node.inputs[2:]]
        for entry, unit in zip(added.flat, np.eye(added.size), strict=True):
            cells: list[list] = [[None]]
            node.op.perform(node, [np.zeros(result.shape), unit.reshape(added.shape), *indices], cells)
            for position in map(tuple, np.argwhere(cells[0][0])):
                result[position] = entry if node.op.set_instead_of_inc else result[position] + entry
        return result

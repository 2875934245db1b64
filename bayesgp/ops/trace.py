"""Split a kernel's PyTensor formula by how often each part has to run.

What depends on both points becomes a scalar `Program`, fused into one loop over the pairs. What
depends on one point, such as a warp, stays in PyTensor and runs once per row, as a feature.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import Apply, Constant, Variable
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.shape import Shape, Shape_i

from bayesgp.ops.graph import Evaluator, stand_ins
from bayesgp.ops.program import Draft, Program, Step
from bayesgp.ops.unroll import each, moves, operands, unroll

# (points, points, same) -> covariances. The points are matrices, paired row by row.
type Formula = Callable[[Variable, Variable, Variable], Variable]

_LEFT, _RIGHT, _PARAMETER = 1, 2, 4
_BOTH = _LEFT | _RIGHT


@dataclass(frozen=True)
class Trace:
    """A program and the graphs of its inputs. Each side's features follow that point's own columns."""

    program: Program
    arguments: tuple[Variable, Variable, Variable]
    left: list[Variable]
    right: list[Variable]
    theta: list[Variable]
    theta_size: int


def trace(formula: Formula, columns: int, varying_points: bool = False) -> Trace:
    """Trace a formula on points with so many columns; `varying_points` asks for their gradient too."""
    x1, x2 = (pt.tensor(name, dtype="float64", shape=(None, columns)) for name in ("x1", "x2"))
    same = pt.dvector("same")
    result = pt.as_tensor(formula(x1, x2, same))
    tracer = _Tracer(result, x1, x2, same, varying_points)
    program = tracer.draft.finish([tracer.entries(result).item()], tracer.varying)
    left, right, theta = tracer.hoisted.values()
    return Trace(program, (x1, x2, same), left, right, theta, tracer.counts["theta"])


def _fills(node: Apply) -> bool:
    return isinstance(node.op, Elemwise) and isinstance(node.op.scalar_op, ps.Second)


def _read(node: Apply) -> list[Variable]:
    """The inputs whose values matter, and not just their shapes."""
    return [] if isinstance(node.op, Shape | Shape_i) else node.inputs[_fills(node) :]


class _Tracer:
    """Runs the graph for one pair, on arrays whose entries are steps."""

    def __init__(self, result: Variable, x1: Variable, x2: Variable, same: Variable, varying: bool) -> None:
        self.draft = Draft()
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
            flags = functools.reduce(int.__or__, (self.depends.get(v, 0) for v in _read(node)), 0)
            self.depends.update(dict.fromkeys(node.outputs, flags))
        self.nodes = set(evaluator.nodes)
        # Forward order keeps the recursion shallow for the part that depends on both points.
        for node in evaluator.nodes:
            if self.depends[node.outputs[0]] & _BOTH == _BOTH:
                self.entries(node.outputs[0])

    def _number(self, variable: Variable) -> np.ndarray:
        return variable.data if isinstance(variable, Constant) else self.sample[variable]

    def _new_inputs(self, side: str, size: tuple[int, ...], varying: bool) -> np.ndarray:
        places = self.counts[side] + np.arange(math.prod(size)).reshape(size)
        self.counts[side] += places.size
        self.varying += [(side, k) for k in places.ravel().tolist() if varying]
        return each(functools.partial(self.draft.add, side), places)

    def entries(self, variable: Variable) -> np.ndarray:
        if variable not in self.known:
            self.known[variable] = self._build(variable)
        return self.known[variable]

    def _build(self, variable: Variable) -> np.ndarray:
        flags, node, size = self.depends.get(variable, 0), variable.owner, np.shape(self._number(variable))
        points = flags & _BOTH
        if not flags:
            return each(self.draft.constant, self._number(variable))
        if node in self.nodes:
            if _fills(node):
                return np.broadcast_to(self.entries(node.inputs[1]), size)
            count = operands(node)
            possible = count is not None and not any(self.depends.get(v) for v in node.inputs[count:])
            if possible and (
                points == _BOTH or moves(node) or (not points and isinstance(node.op, Elemwise))
            ):
                return unroll(self.draft, node, self.entries, self._number)[variable.index]
        if points == _BOTH:
            raise NotImplementedError(
                f"A kernel's formula combines its two points with {node.op}, which bayesgp cannot compile. "
                "Combine them with elementwise functions, indexing, sums, products and matrix products."
            )
        side = ("theta", "left", "right")[points]
        if points and size[:1] != (1,):
            raise ValueError("A kernel's formula must keep the points along the first axis.")
        self.hoisted[side].append(variable)
        return self._new_inputs(side, size, bool(flags & _PARAMETER) or ("left", 0) in self.varying)

"""Split a kernel's PyTensor formula by how often each part has to run.

What depends on both points becomes a scalar `Program`, fused into one loop over the pairs. What
depends on one point, such as a warp, runs once per row, as a feature. The features' last steps can be
traced in turn, into one loop over the rows. The rest stays in PyTensor.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Apply, Constant, Variable, graph_replace
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.shape import Shape, Shape_i

from bayesgp._compiler.graph import Evaluator, stand_ins
from bayesgp._compiler.program import Draft, Program, Step
from bayesgp._compiler.unroll import each, moves, operands, unroll

# (points, points, same) -> covariances. The points are matrices, paired row by row.
type Formula = Callable[[Variable, Variable, Variable], Variable]

# What a variable depends on, as bit flags.
_LEFT, _RIGHT, _PARAMETER = 1, 2, 4
_BOTH = _LEFT | _RIGHT
_SIDES = {0: "theta", _LEFT: "left", _RIGHT: "right"}
# What a loop over rows takes over from PyTensor. The gradients of some other Ops are not straight-line code.
_ROW_OPS = (
    *(ps.Add, ps.Sub, ps.Mul, ps.TrueDiv, ps.Neg, ps.Sqr, ps.Reciprocal, ps.Pow, ps.Sqrt, ps.Abs),
    *(ps.Exp, ps.Expm1, ps.Log, ps.Log1p, ps.Sigmoid, ps.Sin, ps.Cos, ps.Tanh),
)


@dataclass(frozen=True)
class Trace:
    """A program and the graphs of its inputs. Each side's features follow that point's own columns."""

    program: Program
    arguments: tuple[Variable, Variable, Variable]
    left: list[Variable]
    right: list[Variable]
    theta: list[Variable]
    theta_size: int
    varying_points: bool


def trace(formula: Formula, columns: int, varying_points: bool = False) -> Trace:
    """Trace a formula on points with so many columns; `varying_points` asks for their gradient too."""
    x1, x2 = (pt.tensor(name, dtype="float64", shape=(None, columns)) for name in ("x1", "x2"))
    same = pt.dvector("same")
    result = pt.as_tensor(formula(x1, x2, same))
    tracer = _Tracer([result], x1, x2, same, varying_points)
    return tracer.finish([tracer.entries(result).item()])


def trace_features(pair: Trace, features: list[Variable]) -> Trace:
    """Trace one side's features. The program reads a left point, and gives its columns and then the features."""
    x1, x2, same = pair.arguments
    outputs = [x1, *graph_replace(features, {x2: x1}, strict=False)]
    tracer = _RowTracer(outputs, x1, x2, same, pair.varying_points)
    return tracer.finish(np.concatenate([tracer.entries(v) for v in outputs], axis=None).tolist())


def trace_scalars(outputs: Sequence[Variable], x: Variable, theta: Sequence[Variable]) -> Program:
    """A formula on scalars as a program for `loops.along`, in which x varies and `theta` stays."""
    draft = Draft()
    steps = {variable: draft.add("theta", k) for k, variable in enumerate(theta)}
    return draft.finish(_scalar_steps(draft, outputs, steps | {x: draft.add("right", 0)}))


def _scalar_steps(draft: Draft, outputs: Sequence[Variable], steps: dict[Variable, int]) -> list[int]:
    """Add the steps that lead to the outputs. `steps` has those of the inputs, and gains the rest."""

    def step(variable: Variable) -> int:
        if isinstance(variable, Constant):
            return draft.constant(variable.data.item())
        if variable not in steps:
            raise NotImplementedError(f"it reads {variable}, which is not one of its inputs")
        return steps[variable]

    for node in toposort(outputs):
        if isinstance(node.op, OpFromGraph):  # Such as `pt.logaddexp`.
            given = dict(zip(node.op.inner_inputs, map(step, node.inputs), strict=True))
            steps.update(zip(node.outputs, _scalar_steps(draft, node.op.inner_outputs, given), strict=True))
        elif isinstance(node.op, Elemwise) and not node.outputs[0].ndim:
            steps[node.outputs[0]] = draft.apply(node.op.scalar_op, *map(step, node.inputs))
        else:
            raise NotImplementedError(f"{node.op} is not an elementwise function of scalars")
    return [step(output) for output in outputs]


def _fills(node: Apply) -> bool:
    """Whether the node is `pt.fill`, which broadcasts its second input to the shape of its first."""
    return isinstance(node.op, Elemwise) and isinstance(node.op.scalar_op, ps.Second)


def _read(node: Apply) -> list[Variable]:
    """The inputs whose values matter, and not just their shapes."""
    if isinstance(node.op, Shape | Shape_i):
        return []
    if _fills(node):
        return node.inputs[1:]
    return node.inputs


class _Tracer:
    """Runs the graph for one pair, on arrays whose entries are steps."""

    def __init__(
        self, outputs: list[Variable], x1: Variable, x2: Variable, same: Variable, varying: bool
    ) -> None:
        self.arguments, self.varying_points = (x1, x2, same), varying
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
        evaluator = Evaluator(outputs)
        self.sample = evaluator.run(stand_ins(outputs))
        self.depends = dict.fromkeys(evaluator.sources, _PARAMETER) | {x1: _LEFT, x2: _RIGHT, same: _BOTH}
        for node in evaluator.nodes:
            flags = 0
            for variable in _read(node):
                flags |= self.depends.get(variable, 0)
            self.depends.update(dict.fromkeys(node.outputs, flags))
        self.nodes = set(evaluator.nodes)
        # Forward order keeps the recursion shallow for the part that depends on both points.
        for node in evaluator.nodes:
            if self.depends[node.outputs[0]] & _BOTH == _BOTH:
                self.entries(node.outputs[0])

    def finish(self, results: list[int]) -> Trace:
        program = self.draft.finish(results, self.varying)
        left, right, theta = self.hoisted["left"], self.hoisted["right"], self.hoisted["theta"]
        return Trace(program, self.arguments, left, right, theta, self.counts["theta"], self.varying_points)

    def _takes(self, node: Apply, flags: int) -> bool:
        """Whether a node that can be unrolled, and has these dependencies, belongs in the program."""
        points = flags & _BOTH
        return points == _BOTH or moves(node) or (not points and isinstance(node.op, Elemwise))

    def _number(self, variable: Variable) -> np.ndarray:
        return variable.data if isinstance(variable, Constant) else self.sample[variable]

    def _new_inputs(self, side: str, size: tuple[int, ...], varying: bool) -> np.ndarray:
        places = self.counts[side] + np.arange(math.prod(size)).reshape(size)
        self.counts[side] += places.size
        if varying:
            self.varying += [(side, k) for k in places.ravel().tolist()]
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
            if possible and self._takes(node, flags):
                return unroll(self.draft, node, self.entries, self._number)[variable.index]
        if points == _BOTH:
            raise NotImplementedError(
                f"A kernel's formula combines its two points with {node.op}, which bayesgp cannot compile. "
                "Combine them with elementwise functions, indexing, sums, products and matrix products."
            )
        side = _SIDES[points]
        if points and size[:1] != (1,):
            raise ValueError("A kernel's formula must keep the points along the first axis.")
        self.hoisted[side].append(variable)
        return self._new_inputs(side, size, bool(flags & _PARAMETER) or self.varying_points)


class _RowTracer(_Tracer):
    """Takes the arithmetic that joins a point with the parameters. What follows from the data alone is left
    to PyTensor, which need not compute it again for other parameters."""

    def _takes(self, node: Apply, flags: int) -> bool:
        # Any input may have to become a feature, so it must have one row for each point.
        shapes = [getattr(v.type, "shape", ()) for v in node.inputs if self.depends.get(v, 0) & _BOTH]
        if not all(shape[:1] == (None,) and None not in shape[1:] for shape in shapes):
            return False
        if isinstance(node.op, Elemwise) and node.outputs[0].dtype == "float64":
            return bool(flags & _PARAMETER) and isinstance(node.op.scalar_op, _ROW_OPS)
        return moves(node)

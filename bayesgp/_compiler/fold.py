"""Fold the arithmetic on a graph's small arrays into a few programs, before PyTensor compiles it.

Priors, transforms and their gradients are hundreds of Ops on a handful of numbers. numba would compile each
of them apart, for seconds in all. What is as long as the data, or cannot be unrolled, stays as it is.
"""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.graph import Apply, Constant, FunctionGraph, Variable
from pytensor.graph.rewriting.basic import graph_rewriter
from pytensor.graph.traversal import toposort
from pytensor.tensor.shape import Shape, Shape_i

from bayesgp._compiler.backend import CompiledOp, Pullback, array_type
from bayesgp._compiler.emit import Array, Writer, written
from bayesgp._compiler.graph import perform
from bayesgp._compiler.lighter import lighter
from bayesgp._compiler.program import Draft, Program
from bayesgp._compiler.unroll import each, moves, operands, unroll

_MOST_ENTRIES = 300  # Beyond this, PyTensor's loops compile faster than straight-line code.
_MOST_USERS_ENTRIES = 32  # A user's model may have long chains of arithmetic on arrays of any length.
_MOST_MOVED = 10_000
# What priors and transforms mostly use. For some others, PyTensor has only a version that calls Python.
_SCALAR_OPS = (
    *(ps.Add, ps.Sub, ps.Mul, ps.TrueDiv, ps.Neg, ps.Sqr, ps.Reciprocal, ps.Pow, ps.Sqrt, ps.Abs, ps.Sign),
    *(ps.Exp, ps.Expm1, ps.Log, ps.Log1p, ps.Sigmoid, ps.Softplus, ps.GammaLn, ps.Erfc, ps.Erfcx),
    *(ps.Sin, ps.Cos, ps.Sinh, ps.Cosh, ps.Tanh, ps.Maximum, ps.Minimum, ps.Clip, ps.Switch),
    *(ps.LogicalComparison, ps.AND, ps.OR, ps.Invert, ps.Second, ps.Identity, ps.Cast),
)
_registering = threading.Lock()


class _Folded(CompiledOp):
    """A program that reads ("entry", (input, *place)), and whose results fill arrays of these `shapes`.

    It runs under numba alone.
    """

    __props__ = ("program", "shapes")
    program: Program
    shapes: tuple[tuple[int, ...], ...]

    def output_shapes(self, inputs: Sequence[Variable]) -> Sequence[tuple]:
        return self.shapes

    def routine(self) -> Callable:
        kinds = [array_type(len(shape)) for shape in self.shapes]
        returns = numba.types.Tuple(kinds) if len(kinds) > 1 else kinds[0]

        def write(code: Writer, *inputs: Array) -> Any:
            code.steps(entry=lambda where: inputs[where[0]].read(*where[1:]))
            outputs, results = [code.empty(shape) for shape in self.shapes], iter(code.results)
            for output, shape in zip(outputs, self.shapes, strict=True):
                for place in np.ndindex(shape):
                    code.builder.store(next(results), output.pointer(*place))
            values = [output.value for output in outputs]
            return code.make_tuple(returns, values) if len(values) > 1 else values[0]

        body = written(write, self.program, vectorised=False, returns=returns)

        def folded(*inputs: Any) -> Any:
            return body(inputs)

        return folded


class _Folder:
    """Each variable is a known number, has entries that are steps, or is left to PyTensor.

    Its depth is the most nodes that are left to PyTensor on any path to it. One program serves each depth.
    """

    def __init__(self, most_entries: int) -> None:
        self.most_entries = most_entries
        self.draft = Draft()
        self.numbers: dict[Variable, Any] = {}
        self.unrolled: dict[Variable, np.ndarray] = {}
        self.read: dict[Variable, np.ndarray] = {}  # What the steps take from PyTensor.
        self.depths: dict[Variable, int] = defaultdict(int)
        self.nodes: dict[int, list[Apply]] = defaultdict(list)
        self.wanted: dict[int, list[Variable]] = defaultdict(list)
        self.new: dict[Variable, Variable] = {}

    def shape(self, variable: Variable) -> tuple:
        if variable in self.numbers:
            return np.shape(self.numbers[variable])
        if variable in self.unrolled:
            return self.unrolled[variable].shape
        return variable.type.shape if isinstance(variable.type, pt.TensorType) else (None,)

    def size(self, variable: Variable) -> float:
        """Infinite if it is not known."""
        shape = self.shape(variable)
        return math.inf if None in shape else math.prod(shape)

    def entries(self, variable: Variable) -> np.ndarray:
        if variable in self.unrolled:
            return self.unrolled[variable]
        if variable in self.numbers:
            return each(self.draft.constant, self.numbers[variable])
        if variable not in self.read:
            number, shape = len(self.read), self.shape(variable)
            steps = [self.draft.add("entry", (number, *place)) for place in np.ndindex(shape)]
            self.read[variable] = np.reshape(steps, shape)
        return self.read[variable]

    def unrolls(self, node: Apply) -> bool:
        """Whether its Op can be written as steps, and takes and gives small arrays."""
        count = operands(node)
        if count is None:
            return False
        if hasattr(node.op, "scalar_op") and not isinstance(node.op.scalar_op, _SCALAR_OPS):
            return False
        # Moving entries takes no steps, so it may cut small arrays from a long one, or join many of them.
        most_read = _MOST_MOVED if moves(node) else self.most_entries
        if not all(0 < self.size(v) <= most_read for v in node.inputs[:count]):
            return False
        if not all(v in self.numbers for v in node.inputs[count:]):
            return False
        trial = [np.ones(self.shape(v), v.dtype) for v in node.inputs[:count]]
        with np.errstate(all="ignore"):
            results = perform(node, trial + [self.numbers[v] for v in node.inputs[count:]])
        most_made = self.most_entries * count if moves(node) else self.most_entries
        return all(isinstance(result, np.ndarray) and result.size <= most_made for result in results)

    def visit(self, node: Apply) -> None:
        self.numbers |= {v: v.data for v in node.inputs if isinstance(v, Constant)}
        depth = max((self.depths[v] for v in node.inputs), default=0)
        if isinstance(node.op, Shape | Shape_i) and None not in (shape := self.shape(node.inputs[0])):
            self.numbers[node.outputs[0]] = perform(node, [np.broadcast_to(0, shape)])[0]
        elif not isinstance(node.op, CompiledOp) and all(v in self.numbers for v in node.inputs):
            results = perform(node, [self.numbers[v] for v in node.inputs])
            self.numbers.update(zip(node.outputs, results, strict=True))
        elif self.unrolls(node):
            arrays = unroll(self.draft, node, self.entries, self.numbers.get)
            for variable, steps in zip(node.outputs, arrays, strict=True):
                values = [self.draft.value(step) for step in steps.flat]
                if None in values:
                    self.unrolled[variable], self.depths[variable] = steps, depth
                else:
                    self.numbers[variable] = np.array(values, variable.dtype).reshape(steps.shape)
        else:
            for variable in node.inputs:
                self.want(variable, self.depths[variable])
            self.nodes[depth + 1].append(node)
            self.depths.update(dict.fromkeys(node.outputs, depth + 1))

    def want(self, variable: Variable, depth: int) -> None:
        """Note that PyTensor reads the variable, so the program at this depth has to give it."""
        if variable in self.numbers:
            self.new[variable] = variable.type.make_constant(self.numbers[variable])
        elif variable in self.unrolled and variable not in self.wanted[depth]:
            self.wanted[depth].append(variable)

    def build(self, depth: int) -> None:
        """Copy PyTensor's nodes at this depth into the new graph, and add the program that follows them."""
        for node in self.nodes[depth]:
            copies = lighter(node, [self.new.get(v, v) for v in node.inputs])
            self.new.update(zip(node.outputs, copies, strict=True))
        if wanted := self.wanted[depth]:
            arrays = [self.unrolled[variable] for variable in wanted]
            program, read = _renumbered(self.draft.finish(np.concatenate(arrays, axis=None).tolist()))
            op = _Folded(program, tuple(array.shape for array in arrays))
            variables = list(self.read)
            results = op(*(self.new.get(variables[k], variables[k]) for k in read), return_list=True)
            self.new.update({old: new.astype(old.dtype) for old, new in zip(wanted, results, strict=True)})


def _renumbered(program: Program) -> tuple[Program, list[int]]:
    """With the arrays that it reads numbered from 0, and their former numbers."""
    read = sorted({where[0] for head, where, *_ in program.steps if head == "entry"})
    steps = []
    for step in program.steps:
        if step[0] == "entry":
            array, *place = step[1]
            step = ("entry", (read.index(array), *place))
        steps.append(step)
    return Program(tuple(steps), program.results), read


def fold(outputs: Sequence[Variable], most_entries: int = _MOST_ENTRIES) -> list[Variable]:
    """The same outputs from the same inputs."""
    folder = _Folder(most_entries)
    for node in toposort(outputs):
        folder.visit(node)
    last = max(folder.nodes, default=0)
    for output in outputs:
        folder.want(output, last)
    for depth in range(last + 1):
        folder.build(depth)
    return [folder.new.get(output, output) for output in outputs]


@graph_rewriter
def _fold_gradients(fgraph: FunctionGraph) -> None:
    ops = [node.op for node in fgraph.apply_nodes]
    if any(isinstance(op, Pullback) for op in ops) and not any(isinstance(op, _Folded) for op in ops):
        outputs = list(fgraph.outputs)
        fgraph.replace_all(zip(outputs, fold(outputs, _MOST_USERS_ENTRIES), strict=True), reason="fold")


def fold_users_gradients() -> None:
    """From now on, PyTensor's numba mode folds every graph that has the gradient of one of our Ops."""
    with _registering:
        if "bayesgp_fold" not in optdb:  # It comes after the rewrites that stabilise, which are at 1.5.
            optdb.register("bayesgp_fold", _fold_gradients, "numba", position=1.55)

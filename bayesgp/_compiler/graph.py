"""Small PyTensor graphs run through NumPy, where compiling them would take longer than running them."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from functools import partial, reduce

import numpy as np
import pytensor.scalar as ps
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pymc.distributions.distribution import support_point
from pymc.logprob.abstract import MeasurableOp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph import Apply, Constant, Variable, graph_replace
from pytensor.graph.traversal import toposort, walk
from pytensor.tensor import TensorType
from pytensor.tensor.elemwise import Elemwise

type Values = Mapping[Variable, np.ndarray]

_CHAINS = {ps.Add: np.add, ps.Mul: np.multiply}


def is_random(variable: Variable) -> bool:
    return variable.owner is not None and isinstance(variable.owner.op, MeasurableOp)


def is_flat(variable: Variable) -> bool:
    """Whether a random variable has an improper prior."""
    return isinstance(variable.owner.op, FlatRV | HalfFlatRV)


def sources(outputs: Iterable[Variable]) -> list[Variable]:
    """The inputs, shared variables and nearest random variables that `outputs` depend on."""
    reached = walk(outputs, lambda v: v.owner.inputs if v.owner and not is_random(v) else None)
    return [v for v in reached if is_random(v) or (v.owner is None and not isinstance(v, Constant))]


def _is_float_array(variable: Variable) -> bool:
    return isinstance(variable.type, TensorType) and variable.dtype == "float64" and variable.ndim > 0


def data_only_outputs(outputs: Sequence[Variable], data: Collection[Variable]) -> list[Variable]:
    """The outputs of the subgraph that depends on `data` and constants alone, which can be computed beforehand.

    They are the last such float arrays on the way to `outputs`. Shapes are not among them.
    """
    data_only = set(data)
    found: dict[Variable, None] = {}  # A set that keeps its order.
    for node in toposort(outputs):
        read = [v for v in node.inputs if v in data_only]
        reads_nothing_else = all(v in data_only or isinstance(v, Constant) for v in node.inputs)
        if read and reads_nothing_else and all(map(_is_float_array, node.outputs)):
            data_only.update(node.outputs)
        else:
            found |= dict.fromkeys(read)
    return list(found)


def substitute(output: Variable, replacements: Mapping[Variable, Variable]) -> Variable:
    """`output` with some of its sources replaced. The random variables in it keep their identity."""
    if output in replacements:
        return replacements[output]
    return graph_replace(output, dict(replacements), strict=False)


def perform(node: Apply, inputs: list) -> list:
    """The values of one node's outputs."""
    if isinstance(node.op, Elemwise) and type(node.op.scalar_op) in _CHAINS and len(inputs) > 2:
        # PyTensor merges sums and products into nodes of any length, but itself runs none over 31.
        first = np.asarray(inputs[0], node.outputs[0].dtype)
        return [np.asarray(reduce(_CHAINS[type(node.op.scalar_op)], inputs[1:], first), first.dtype)]
    cells: list[list] = [[None] for _ in node.outputs]
    node.op.perform(node, inputs, cells)
    return [cell[0] for cell in cells]


def _step(node: Apply) -> Callable[[list], list]:
    """As `perform`. Arithmetic in double precision goes straight to NumPy: PyTensor's checks take ten times as long."""
    kinds = [getattr(v, "dtype", None) for v in (*node.inputs, *node.outputs)]
    if isinstance(node.op, Elemwise) and "float64" in kinds[:-1] and kinds[-1] == "float64":
        name, arity, _ = getattr(node.op.scalar_op, "nfunc_spec", None) or ("", 0, 0)
        if arity == len(node.inputs) and (ufunc := getattr(np, name, None)):
            return lambda inputs: [np.asarray(ufunc(*inputs), float)]
    return partial(perform, node)


class Evaluator:
    """Evaluates a graph, from any thread. A random variable without a value takes a central one."""

    def __init__(self, outputs: Sequence[Variable]) -> None:
        self.outputs = list(outputs)
        self.sources = sources(outputs)
        self.nodes = list(toposort(outputs, blockers=self.sources))
        self._steps = [(_step(node), node.inputs, node.outputs) for node in self.nodes]
        read = (*self.outputs, *(v for node in self.nodes for v in node.inputs))
        self._constants = {v: v.data for v in read if isinstance(v, Constant)}

    def run(self, given: Values) -> dict[Variable, np.ndarray]:
        """The value of every variable in the graph."""
        values = self._constants.copy()
        for source in self.sources:
            if source in given:
                values[source] = given[source]
            elif isinstance(source, SharedVariable):
                values[source] = source.get_value(borrow=True)
            elif is_random(source):
                values[source] = evaluate(support_point(source), given)
            else:
                raise ValueError(f"The symbolic input {source} has no value.")
        if self._steps:
            with np.errstate(all="ignore"):
                for step, inputs, outputs in self._steps:
                    values.update(zip(outputs, step([values[v] for v in inputs]), strict=True))
        return values

    def __call__(self, given: Values) -> list[np.ndarray]:
        values = self.run(given)
        return [values[v] for v in self.outputs]


def stand_ins(outputs: Sequence[Variable]) -> dict[Variable, np.ndarray]:
    """Ones for the free inputs of a graph, with unknown lengths 1: enough to learn its shapes."""
    free = [v for v in sources(outputs) if v.owner is None and not isinstance(v, SharedVariable)]
    return {v: np.ones([size or 1 for size in v.type.shape], v.dtype) for v in free}


def evaluate(output: Variable, given: Values | None = None) -> np.ndarray:
    return Evaluator([output])(given or {})[0]


def fingerprint(outputs: Sequence[Variable], labels: Mapping[Variable, Hashable]) -> Hashable:
    """Equal for graphs that compute the same from the labelled inputs; other sources count by identity."""
    known: dict[Variable, Hashable] = {v: (labels[v], v.type) if v in labels else v for v in sources(outputs)}

    def name(v: Variable) -> Hashable:
        return v.signature() if isinstance(v, Constant) else known[v]

    steps: list[Hashable] = []
    for node in toposort(outputs, blockers=list(known)):
        steps.append((node.op, *map(name, node.inputs)))
        known.update((v, (len(steps), v.index)) for v in node.outputs)
    return (*steps, *map(name, outputs))

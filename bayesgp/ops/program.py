"""A function of one pair of points as straight-line scalar code, and its derivatives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import pytensor
import pytensor.scalar as ps
from pytensor.graph import Constant, Variable
from pytensor.graph.traversal import toposort

from bayesgp.ops.backend import digest

# A step is (scalar Op, earlier step, ...), ("constant", number), or an input: ("left", k) and
# ("right", k) are features of the two points, ("theta", k) is a parameter, ("same", 0) is 1 for a
# row paired with itself, and ("weight", 0) is the cotangent.
type Step = tuple[Any, ...]


@dataclass(frozen=True, repr=False)
class Program:
    """Steps, the steps that are its results, and the inputs whose gradient is wanted."""

    steps: tuple[Step, ...]
    results: tuple[int, ...]
    varying: tuple[Step, ...] = ()

    @cached_property
    def key(self) -> str:
        names = [(type(head).__qualname__, str(head), *rest) for head, *rest in self.steps]
        return digest(names, self.results, self.varying)

    def __repr__(self) -> str:
        return f"Program({self.key})"

    def __hash__(self) -> int:
        return hash(self.key)


def linearize(
    results: Sequence[Variable], inputs: Mapping[Variable, Step], varying: Sequence[Step]
) -> Program:
    """Flatten a scalar graph, folding constants and merging repeated steps."""
    index: dict[Step, int] = {}
    constants: dict[int, float] = {}
    placed: dict[Variable, int] = {}

    def constant(value: Any) -> int:
        step = index.setdefault(("constant", float(value)), len(index))
        constants[step] = float(value)
        return step

    def place(variable: Variable) -> int:
        if isinstance(variable, Constant):
            return constant(variable.data)
        return placed[variable] if variable in placed else index.setdefault(inputs[variable], len(index))

    for node in toposort(results):
        arguments = [place(v) for v in node.inputs]
        if isinstance(node.op, ps.Second | ps.Identity) or node.op == ps.convert_to_float64:
            step = arguments[-1]
        elif all(a in constants for a in arguments):
            step = constant(node.op.impl(*(np.float64(constants[a]) for a in arguments)))
        else:
            step = index.setdefault((node.op, *arguments), len(index))
        placed[node.outputs[0]] = step
    placed_results = tuple(map(place, results))
    return Program(tuple(index), placed_results, tuple(step for step in varying if step in index))


@cache
def pullback(program: Program) -> Program:
    """The program for weight × gradient, with one result for each of the varying inputs."""
    inputs: dict[Variable, Step] = {}
    values: list[Variable] = []
    for step in (*program.steps, ("weight", 0)):
        head, *rest = step
        if head == "constant":
            values.append(ps.constant(np.float64(rest[0])))
        elif isinstance(head, str):
            values.append(ps.float64())
            inputs[values[-1]] = step
        else:
            values.append(head(*(values[k] for k in rest)))
    gradients = pytensor.grad(
        None,
        [values[program.steps.index(step)] for step in program.varying],
        known_grads={ps.cast(values[program.results[0]], "float64"): values[-1]},
        disconnected_inputs="ignore",
    )
    return linearize(gradients, inputs, ())

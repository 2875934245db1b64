"""Straight-line scalar code, such as a kernel's value for one pair of points, and its derivatives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import pytensor
import pytensor.scalar as ps
from pytensor.graph import Constant, Variable
from pytensor.graph.traversal import toposort

from bayesgp._compiler.backend import scalar_for_jax
from bayesgp._compiler.cache import digest

# A step is (scalar Op, earlier step, ...), ("constant", number), or an input. For a kernel, ("left", k)
# and ("right", k) are features of the two points, ("theta", k) is a parameter, ("same", 0) is 1 for a
# row paired with itself, and ("weight", 0) is the cotangent. Every value is a float, a truth value too.
type Step = tuple[Any, ...]

_NEUTRAL = {ps.Add: 0.0, ps.Mul: 1.0}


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

    def run[T](self, read: Callable[[str, Any], T], apply: Callable[..., T]) -> list[T]:
        """The results, where `read` gives the inputs and constants, and `apply(op, *values)` the rest."""
        values: list[T] = []
        for head, *rest in self.steps:
            if isinstance(head, str):
                values.append(read(head, rest[0]))
            else:
                values.append(apply(head, *(values[k] for k in rest)))
        return [values[k] for k in self.results]

    def in_jax(self, **inputs: Any) -> list:
        """The results, from a JAX array for each kind of input, whose first axis is indexed."""
        return self.run(
            lambda head, k: k if head == "constant" else inputs[head][k],
            lambda op, *values: scalar_for_jax(op, len(values))(*values),
        )


class Draft:
    """A program as it is written. Steps go by number; constants are folded, and repeats merged."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._numbers: dict[Step, int] = {}

    def add(self, *step: Any) -> int:
        if step not in self._numbers:
            self._numbers[step] = len(self.steps)
            self.steps.append(step)
        return self._numbers[step]

    def constant(self, value: Any) -> int:
        return self.add("constant", float(value))

    def value(self, step: int) -> float | None:
        """None unless the step is a constant."""
        head, *rest = self.steps[step]
        return rest[0] if isinstance(head, str) and head == "constant" else None

    def apply(self, op: Any, *arguments: int) -> int:
        values = [self.value(step) for step in arguments]
        if isinstance(op, ps.Second | ps.Identity) or op == ps.convert_to_float64:
            return arguments[-1]
        if None not in values:
            with np.errstate(all="ignore"):
                return self.constant(op.impl(*map(np.float64, values)))
        if isinstance(op, ps.Clip):  # Its own gradient takes truth values.
            return self.apply(ps.minimum, self.apply(ps.maximum, *arguments[:2]), arguments[2])
        if isinstance(op, ps.Switch) and values[0] is not None:
            _, if_true, if_false = arguments
            return if_true if values[0] else if_false
        if isinstance(op, ps.Pow) and values[1] is not None and values[1].is_integer():
            return self._whole_power(arguments[0], int(values[1]))
        if type(op) in _NEUTRAL:
            arguments = tuple(a for a, v in zip(arguments, values, strict=True) if v != _NEUTRAL[type(op)])
            if len(arguments) == 1:
                return arguments[0]
        return self.add(op, *arguments)

    def _whole_power(self, base: int, exponent: int) -> int:
        """By repeated squaring."""
        power = self.constant(1)
        for bit in f"{abs(exponent):b}":
            power = self.apply(ps.sqr, power)
            if bit == "1":
                power = self.apply(ps.mul, power, base)
        return self.apply(ps.reciprocal, power) if exponent < 0 else power

    def weighted_sum(self, steps: Sequence[int]) -> int:
        """The sum of the steps, each times one right feature. Its pullback is theirs, with those as cotangents."""
        terms = [self.apply(ps.mul, self.add("right", k), step) for k, step in enumerate(steps)]
        return self.apply(ps.add, *terms)

    def finish(self, results: Sequence[int], varying: Sequence[Step] = ()) -> Program:
        """The steps that these results need."""
        needed = set(results)
        for k in range(max(results), -1, -1):
            if k in needed and not isinstance(self.steps[k][0], str):
                needed.update(self.steps[k][1:])
        places = {old: new for new, old in enumerate(sorted(needed))}
        steps = []
        for k in places:
            head, *rest = self.steps[k]
            if not isinstance(head, str):
                rest = [places[argument] for argument in rest]
            steps.append((head, *rest))
        used = [step for step in varying if self._numbers[step] in needed]
        return Program(tuple(steps), tuple(places[k] for k in results), tuple(used))


def _differentiable(op: Any, *values: Variable) -> Variable:
    """One step as a PyTensor scalar."""
    if isinstance(op, ps.Pow):
        # For y < 1, PyTensor's slope of x^y at x = 0 is infinite or NaN, which spoils a whole gradient.
        # A base of zero, such as a point's distance from itself, mostly stays zero, so it counts as fixed.
        base, exponent = values
        fixed_at = ps.switch(ps.lt(exponent, 1), 0, np.nan)  # Nothing equals NaN.
        values = ps.switch(ps.eq(base, fixed_at), 0, base), exponent
    if isinstance(op, ps.Mul):
        # PyTensor's scalar gradient of x * x drops both factors, so a repeated one gets a variable of its own.
        values = tuple(ps.identity(value) if value in values[:k] else value for k, value in enumerate(values))
    return ps.cast(op(*values), "float64")


@cache
def pullback(program: Program) -> Program:
    """The program for weight × gradient, with one result for each of the varying inputs."""
    inputs = {step: ps.float64() for step in (*program.steps, ("weight", 0)) if isinstance(step[0], str)}
    (result,) = program.run(
        lambda *step: ps.constant(np.float64(step[1])) if step[0] == "constant" else inputs[step],
        _differentiable,
    )
    gradients = pytensor.grad(
        None,
        [inputs[step] for step in program.varying],
        known_grads={result: inputs["weight", 0]},
        disconnected_inputs="ignore",
    )
    draft = Draft()
    placed = {variable: draft.add(*step) for step, variable in inputs.items()}

    def place(variable: Variable) -> int:
        return draft.constant(variable.data) if isinstance(variable, Constant) else placed[variable]

    for node in toposort(gradients):
        placed[node.outputs[0]] = draft.apply(node.op, *map(place, node.inputs))
    return draft.finish([place(gradient) for gradient in gradients])

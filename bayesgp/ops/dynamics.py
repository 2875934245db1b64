"""How a state moves over a gap: a sparse matrix A(gap), whose entries are compiled formulas."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import Constant, Variable
from pytensor.graph.traversal import toposort

from bayesgp.ops import loops
from bayesgp.ops.backend import FAST_MATH, jit
from bayesgp.ops.emit import Array, Writer, index, written
from bayesgp.ops.program import Draft, Program, Step

BLOCK = 224  # Rows at a time. A power of two would put every entry of a row in the same cache set.
_GAP: Step = ("left", 0)


@dataclass(frozen=True)
class Dynamics:
    """The covariance hᵀ A(gap) g, for a vector g, the gain, and a vector h that is 1 at `heads`.

    `entries` gives A at `rows` and `columns`. `weighted` is the sum of the entries, each times one right
    feature, so that its pullback is theirs. The gap is the left feature of both.
    """

    entries: Program
    weighted: Program
    rows: tuple[int, ...]
    columns: tuple[int, ...]
    heads: tuple[int, ...]
    size: int

    def slope(self, theta: np.ndarray) -> np.ndarray:
        """The derivative of A at a gap of zero."""
        count, result = len(self.rows), np.zeros((self.size, self.size))
        gaps, found, ones = np.zeros((1, count)), np.zeros((1, count)), np.ones(count)
        if _GAP in self.weighted.steps:
            pull = loops.pairs_pullback(replace(self.weighted, varying=(_GAP,)))
            pull(ones, gaps, np.eye(count), theta, ones, found, found, theta)
        result[self.rows, self.columns] = found[0]
        return result


def trace_dynamics(
    gap: Variable, entries: Mapping[tuple[int, int], Variable], heads: Sequence[int]
) -> tuple[Dynamics, Variable]:
    """From scalar expressions in `gap`. What they read besides comes back as the vector theta."""
    draft = Draft()
    steps = {gap: draft.add(*_GAP)}
    theta: dict[Variable, Step] = {}

    def step(variable: Variable) -> int:
        if isinstance(variable, Constant):
            return draft.constant(variable.data)
        if variable in steps:
            return steps[variable]
        return draft.add(*theta.setdefault(variable, ("theta", len(theta))))

    for node in toposort(entries.values()):
        if any(variable in steps for variable in node.inputs):
            steps[node.outputs[0]] = draft.apply(node.op.scalar_op, *map(step, node.inputs))
    results = [step(entry) for entry in entries.values()]
    terms = [draft.apply(ps.mul, draft.add("right", k), result) for k, result in enumerate(results)]
    weighted = draft.finish([draft.apply(ps.add, *terms)], list(theta.values()))
    rows, columns = zip(*entries, strict=True)
    dynamics = Dynamics(draft.finish(results), weighted, rows, columns, tuple(heads), max(rows) + 1)
    return dynamics, pt.stack([v.astype("float64") for v in theta]) if theta else pt.zeros(0)


@cache
def transitions(program: Program) -> Any:
    """`f(entries, gaps, theta)` sets entries[k * BLOCK + j] to result k at gaps[j], for one block."""

    def write(code: Writer, entries: Array, gaps: Array, theta: Array) -> None:
        code.steps(theta=theta.read)
        with code.loop(0, BLOCK) as j:
            code.steps(left=lambda _: gaps.read(j))
            for k, result in enumerate(code.results):
                code.builder.store(result, entries.pointer(code.builder.add(j, index(k * BLOCK))))

    body = written(write, program)

    def transition_loop(*arguments: Any) -> None:
        body(arguments)

    return jit(program.key, fastmath=FAST_MATH, no_cpython_wrapper=True)(transition_loop)


def jax_transition(dynamics: Dynamics, gap: Any, theta: Any) -> Any:
    """The whole matrix A in JAX."""
    import jax.numpy as jnp

    entries = jnp.array(dynamics.entries.in_jax(left=[gap], theta=theta))
    return (
        jnp.zeros((dynamics.size,) * 2).at[np.array(dynamics.rows), np.array(dynamics.columns)].set(entries)
    )

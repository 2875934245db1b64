"""How a state moves over a gap: the sparse matrices A(gap) and Q(gap), whose entries are compiled formulas."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import Constant, Variable
from pytensor.graph.traversal import toposort

from bayesgp._compiler import loops
from bayesgp._compiler._compat import NO_WRAPPERS
from bayesgp._compiler.backend import FAST_MATH, jit
from bayesgp._compiler.emit import Array, Writer, written
from bayesgp._compiler.instructions import index
from bayesgp._compiler.program import Draft, Program, Step

type Place = tuple[int, int]
type Entries = dict[Place, Variable]  # Of a matrix: those that are not always zero.
type _Steps = dict[Place, int]  # The same, as the steps of a draft.

BLOCK = 224  # Rows at a time. A power of two would put every entry of a row in the same cache set.
_GAP: Step = ("left", 0)


@dataclass(frozen=True)
class Dynamics:
    """Over a gap, the state x becomes Ax plus process noise of covariance Q. It starts at zero.

    The function is the sum of the states at `heads`, which begin with 0. `entries` gives A at the places
    `transition`, and then the upper triangle of Q at the places `process_noise`. `weighted` is the sum of the
    entries, each times one right feature, so that its pullback is theirs. The gap is the left feature of both.
    """

    entries: Program
    weighted: Program
    transition: tuple[Place, ...]
    process_noise: tuple[Place, ...]
    heads: tuple[int, ...]

    @cached_property
    def size(self) -> int:
        return 1 + max(row for row, _ in self.transition)

    def slope(self, theta: np.ndarray) -> np.ndarray:
        """The derivative of A at a gap of zero."""
        count = len(self.transition)
        # One pair for each entry of A, whose right features pick that entry. Only the gap gets a gradient.
        pick = np.eye(len(self.entries.results), count)
        gaps, d_gaps = np.zeros((1, count)), np.zeros((1, count))
        ones = np.ones(count)
        pull = loops.pairs_pullback(replace(self.weighted, varying=(_GAP,)))
        pull(ones, gaps, pick, theta, ones, d_gaps, d_gaps, theta)
        result = np.zeros((self.size, self.size))
        result[*np.transpose(self.transition)] = d_gaps[0]
        return result

    def with_function_first(self) -> "Dynamics":
        """The same process, with the function in place of the first state: TAT⁻¹ and TQTᵀ.

        Precise data can pin down a sum and leave its terms uncertain. The variance of the sum is then a
        small difference of large covariances, unless the sum has an entry of its own.
        """
        others = self.heads[1:]
        if not others:
            return self
        draft = Draft()
        results = self.entries.run(draft.add, draft.apply)
        count = len(self.transition)
        transition = dict(zip(self.transition, results[:count], strict=True))
        upper = dict(zip(self.process_noise, results[count:], strict=True))

        def summed(matrix: _Steps, extra: list[tuple[Place, int]]) -> _Steps:
            terms = defaultdict(list)
            for place, step in (*matrix.items(), *extra):
                terms[place].append(step)
            return {place: draft.apply(ps.add, *steps) for place, steps in terms.items()}

        def add_to_first_row(matrix: _Steps) -> _Steps:
            """T times the matrix."""
            return summed(matrix, [((0, j), step) for (i, j), step in matrix.items() if i in others])

        transition = add_to_first_row(transition)
        # T⁻¹ on the right subtracts the first column from those of the other heads.
        first_column = [(i, draft.apply(ps.neg, step)) for (i, j), step in transition.items() if j == 0]
        transition = summed(transition, [((i, j), step) for i, step in first_column for j in others])
        # Column by column, so that the filter's many sums into the first row do not wait for each other.
        transition = {(i, j): transition[i, j] for j, i in sorted(_transposed(transition))}
        process_noise = add_to_first_row(_transposed(add_to_first_row(upper | _transposed(upper))))
        upper = {(i, j): process_noise[i, j] for i, j in (*upper, *process_noise) if i <= j}
        return _finish(draft, transition, upper, heads=(0,))


def _transposed(matrix: _Steps) -> _Steps:
    return {(j, i): step for (i, j), step in matrix.items()}


def _finish(draft: Draft, transition: _Steps, process_noise: _Steps, heads: Sequence[int]) -> Dynamics:
    results = [*transition.values(), *process_noise.values()]
    theta = [step for step in draft.steps if step[0] == "theta"]
    weighted = draft.finish([draft.weighted_sum(results)], theta)
    return Dynamics(draft.finish(results), weighted, tuple(transition), tuple(process_noise), tuple(heads))


def trace_dynamics(
    gap: Variable, transition: Entries, process_noise: Entries, heads: Sequence[int]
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

    for node in toposort([*transition.values(), *process_noise.values()]):
        if any(variable in steps for variable in node.inputs):
            steps[node.outputs[0]] = draft.apply(node.op.scalar_op, *map(step, node.inputs))
    A, Q = ({place: step(entry) for place, entry in matrix.items()} for matrix in (transition, process_noise))
    return _finish(draft, A, Q, heads), pt.stack([v.astype("float64") for v in theta])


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

    return jit(program.key, fastmath=FAST_MATH, **NO_WRAPPERS)(transition_loop)


def jax_matrices(dynamics: Dynamics, gap: Any, theta: Any) -> tuple[Any, Any]:
    """The whole of A and the upper triangle of Q, in JAX."""
    import jax.numpy as jnp

    entries = jnp.array(dynamics.entries.in_jax(left=[gap], theta=theta))
    count = len(dynamics.transition)
    zeros = jnp.zeros((dynamics.size, dynamics.size))
    return (
        zeros.at[*np.transpose(dynamics.transition)].set(entries[:count]),
        zeros.at[*np.transpose(dynamics.process_noise)].set(entries[count:]),
    )

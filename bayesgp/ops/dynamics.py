"""How a state moves over a gap: a sparse matrix A(gap), whose entries are compiled formulas."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import Constant, Variable
from pytensor.graph.traversal import toposort

from bayesgp.ops import loops
from bayesgp.ops.backend import jit_source, scalar_for_jax, scalar_for_numba
from bayesgp.ops.program import Program, Step, linearize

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
    scalars = {gap: ps.float64()}
    inputs: dict[Variable, Step] = {scalars[gap]: _GAP}
    theta: dict[Variable, Variable] = {}

    def scalar(variable: Variable) -> Variable:
        if isinstance(variable, Constant):
            return ps.constant(np.float64(variable.data))
        if variable not in scalars and variable not in theta:
            theta[variable] = ps.float64()
            inputs[theta[variable]] = ("theta", len(theta) - 1)
        return scalars[variable] if variable in scalars else theta[variable]

    for node in toposort(entries.values()):
        if any(variable in scalars for variable in node.inputs):
            scalars[node.outputs[0]] = node.op.scalar_op(*map(scalar, node.inputs))
    results, weights = [scalar(entry) for entry in entries.values()], [ps.float64() for _ in entries]
    inputs |= {weight: ("right", k) for k, weight in enumerate(weights)}
    total = ps.add(*map(ps.mul, weights, results))
    weighted = linearize([total], inputs, [inputs[parameter] for parameter in theta.values()])
    rows, columns = zip(*entries, strict=True)
    dynamics = Dynamics(linearize(results, inputs, ()), weighted, rows, columns, tuple(heads), max(rows) + 1)
    return dynamics, pt.stack([v.astype("float64") for v in theta]) if theta else pt.zeros(0)


@cache
def transitions(program: Program) -> Any:
    """`f(entries, gaps, theta)` sets entries[k * BLOCK + j] to result k at gaps[j], for one block."""
    setup, body, calls = loops._statements(program, {"left": "gaps[j]"})
    body += [f"entries[unsigned({k * BLOCK}) + j] = v{result}" for k, result in enumerate(program.results)]
    loop = [f"for j in range(unsigned({BLOCK})):", *loops._indent(body)]
    source = "\n".join(["def transitions(entries, gaps, theta):", *loops._indent(setup + loop)])
    names = {f: loops._VECTORISED.get(type(op)) or scalar_for_numba(op, n) for f, (op, n) in calls.items()}
    return jit_source(source, "transitions", names | {"unsigned": np.uint64}, program.key)


def jax_transitions(dynamics: Dynamics) -> Callable:
    """`f(gap, theta)` gives the whole matrix A in JAX."""
    import jax.numpy as jnp

    setup, body, calls = loops._statements(dynamics.entries, {"left": "gap"})
    last = f"return [{', '.join(f'v{result}' for result in dynamics.entries.results)}]"
    namespace: dict[str, Any] = {f: scalar_for_jax(*call) for f, call in calls.items()}
    exec("\n".join(["def entries(gap, theta):", *loops._indent([*setup, *body, last])]), namespace)
    empty, places = jnp.zeros((dynamics.size,) * 2), (np.array(dynamics.rows), np.array(dynamics.columns))
    return lambda gap, theta: empty.at[places].set(jnp.array(namespace["entries"](gap, theta)))

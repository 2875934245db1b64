"""Turn a pair program into vectorised numba loops, or into a JAX function.

`left` and `right` hold one feature per row and one point per column. Every array is C-ordered float64.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pytensor.scalar as ps

from bayesgp.ops import vector_math
from bayesgp.ops.backend import jit_source, scalar_for_jax, scalar_for_numba
from bayesgp.ops.program import Program, pullback

_OPERATORS = {ps.Add: " + ", ps.Sub: " - ", ps.Mul: " * ", ps.TrueDiv: " / "}
_PATTERNS = {ps.Neg: "-{0}", ps.Sqr: "{0} * {0}", ps.Reciprocal: "1.0 / {0}"}
_VECTORISED = {
    ps.Exp: vector_math.exp,
    ps.Log: vector_math.log,
    ps.Log1p: vector_math.log1p,
    ps.Pow: vector_math.power,
    ps.Sigmoid: vector_math.sigmoid,
    ps.Sin: vector_math.sin,
    ps.Cos: vector_math.cos,
    ps.Sqrt: np.sqrt,
}


def _statements(program: Program, reads: dict[str, str]) -> tuple[list[str], list[str], dict[str, tuple]]:
    """Lines that read the parameters, lines for one pair, and the scalar Ops that they call."""
    setup, body, calls = [], [], {}
    for k, (head, *rest) in enumerate(program.steps):
        names = [f"v{argument}" for argument in rest]
        if head in ("constant", "theta"):
            setup.append(f"v{k} = " + (f"theta[{rest[0]}]" if head == "theta" else repr(rest[0])))
            continue
        if isinstance(head, str):
            text = reads[head].format(rest[0])
        elif type(head) in _OPERATORS:
            text = _OPERATORS[type(head)].join(names)
        elif type(head) in _PATTERNS:
            text = _PATTERNS[type(head)].format(*names)
        elif isinstance(head, ps.Pow) and (power := _whole_number(program, rest[1])) is not None:
            text = ("1.0 / " if power < 0 else "") + f"({' * '.join(names[:1] * abs(power)) or 1.0})"
        else:
            calls[f"f{k}"] = (head, len(rest))
            text = f"f{k}({', '.join(names)})"
        body.append(f"v{k} = {text}")
    return setup, body, calls


def _whole_number(program: Program, step: int) -> int | None:
    head, value, *_ = program.steps[step]
    return int(value) if head == "constant" and value.is_integer() else None


def _indent(lines: list[str]) -> list[str]:
    return ["    " + line for line in lines]


def _compile(program: Program, paired: bool, backward: bool) -> Any:
    """One loop nest. The inner loop runs over the right points, and is the one that vectorises."""
    here = "j" if paired else "i"
    entry = "values[j]" if paired else "values[i, j]"
    reads = {
        "left": f"left[{{}}, {here}]",
        "right": "right[{}, j]",
        "same": "same[j]" if paired else "1.0 if i + symmetric == j + one and symmetric else 0.0",
        "weight": entry,
    }
    code = pullback(program) if backward and program.varying else program
    setup, body, calls = _statements(code, reads)
    before, after = [], []
    if not backward:
        body.append(f"{entry} = v{code.results[0]}")
    for (side, k), result in zip(program.varying if backward else (), code.results, strict=False):
        if side == "right" or (side == "left" and paired):
            body.append(f"d_{side}[{k}, j] += v{result}")
        else:
            before.append(f"{side}{k} = 0.0")
            body.append(f"{side}{k} += v{result}")
            after.append(f"d_{side}[{k}{', i' if side == 'left' else ''}] += {side}{k}")
    # Unsigned indices need no check for wrapping around, which would stop vectorisation.
    first = "unsigned(0)" if paired else "i * symmetric"
    loop = [*before, f"for j in range({first}, unsigned(right.shape[1])):", *_indent(body), *after]
    if not paired:
        setup += ["one, symmetric = unsigned(1), unsigned(same)"]
        loop = ["for i in range(unsigned(left.shape[1])):", *_indent(loop)]
    name = ("pairs" if paired else "block") + ("_pullback" if backward else "")
    header = f"def {name}(values, left, right, theta, same{', d_left, d_right, d_theta' * backward}):"
    namespace = {f: _VECTORISED.get(type(op)) or scalar_for_numba(op, n) for f, (op, n) in calls.items()}
    namespace |= {"unsigned": np.uint64, "inf": np.inf, "nan": np.nan}
    return jit_source("\n".join([header, *_indent(setup + loop)]), name, namespace, program.key)


@cache
def block(program: Program) -> Any:
    """`f(values, left, right, theta, same)` sets values[i, j] = k(left i, right j).

    With `same` true the two sides are the same rows, and only j ≥ i is written.
    """
    return _compile(program, paired=False, backward=False)


@cache
def block_pullback(program: Program) -> Any:
    """`f(values, left, right, theta, same, d_left, d_right, d_theta)` adds the gradient of Σ values × k."""
    return _compile(program, paired=False, backward=True)


@cache
def pairs(program: Program) -> Any:
    """`f(values, left, right, theta, same)` sets values[j] = k(left j, right j); same[j] is 0.0 or 1.0."""
    return _compile(program, paired=True, backward=False)


@cache
def pairs_pullback(program: Program) -> Any:
    """As `block_pullback`, for `pairs`."""
    return _compile(program, paired=True, backward=True)


def jax_block(program: Program, symmetric: bool) -> Callable:
    """`f(left, right, theta)` gives the whole matrix in JAX."""
    import jax.numpy as jnp

    reads = {"left": "left[{}][:, None]", "right": "right[{}]", "same": "same"}
    setup, body, calls = _statements(program, reads)
    lines = [
        "def entries(left, right, theta, same):",
        *_indent([*setup, *body, f"return v{program.results[0]}"]),
    ]
    namespace: dict[str, Any] = {f: scalar_for_jax(*call) for f, call in calls.items()}
    exec("\n".join(lines), namespace := namespace | {"inf": np.inf, "nan": np.nan})

    def matrix(left: Any, right: Any, theta: Any) -> Any:
        size = (left.shape[1], right.shape[1])
        return jnp.zeros(size) + namespace["entries"](left, right, theta, jnp.eye(*size) * symmetric)

    return matrix

"""How large a kernel may be. At each limit the first fit compiles for about a minute, and beyond it for far longer."""

from typing import Any

from bayesgp._compiler.emit import operations
from bayesgp._compiler.program import Program

MOST_TERMS = 256
MOST_DEPTH = 50
MOST_DEGREE = 10_000
MOST_OPERATIONS = 15_000
MOST_GRADIENT_WORK = 12_500_000  # Operations × hyperparameters, which the time to compile a gradient follows.


def check_tree(kernel: Any) -> None:
    """Refuse a kernel with too many terms, or nested too deeply. It stops counting at the limit."""
    terms = 0
    for path, node in kernel.walk():
        terms += node.own_terms
        if terms > MOST_TERMS:
            raise ValueError(
                f"A kernel may have at most {MOST_TERMS} terms, since more would take too long to compile. Each "
                "kernel, changepoint, warp and non-zero coefficient of a polynomial counts, every time that it "
                "is used. One kernel can read many columns, with a length scale for each."
            )
        if len(path) > MOST_DEPTH:
            raise ValueError(
                f"Kernels may be nested at most {MOST_DEPTH} deep, since more would take too long to compile."
            )


def check_degree(degree: int) -> None:
    if degree > MOST_DEGREE:
        raise ValueError(f"A power of a kernel may be at most {MOST_DEGREE:,}, not {degree:,}.")


def check_formula(program: Program, gradient: bool) -> None:
    """Refuse a kernel whose formula, written out for the data's columns, is too long."""
    size, values = operations(program), len(program.varying)
    advice = "Use fewer terms, components or columns, or give each term only the `columns` that it needs."
    if size > MOST_OPERATIONS:
        raise ValueError(
            f"The kernel would take too long to compile: on these columns it has {size:,} operations for each "
            f"pair of points, and the limit is {MOST_OPERATIONS:,}. {advice}"
        )
    if gradient and size * values > MOST_GRADIENT_WORK:
        raise ValueError(
            f"The kernel's gradient would take too long to compile: on these columns it has {size:,} operations "
            f"and {values:,} hyperparameter values, whose product may be at most {MOST_GRADIENT_WORK:,}. {advice} "
            "With isotropic=True, the columns share their hyperparameters."
        )

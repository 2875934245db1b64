"""What a bound kernel is made of, and which of the data's columns each part reads."""

from collections.abc import Iterator, Sequence

from bayesgp.data import Schema
from bayesgp.kernels.base import Kernel, Product, Sum


def own_columns(kernel: Kernel, given: Sequence[int]) -> tuple[int, ...]:
    """The data's columns that a bound kernel selects from those that it is given."""
    return tuple(given if kernel.columns is None else (given[int(k)] for k in kernel.columns))


def leaves(kernel: Kernel, given: Sequence[int]) -> Iterator[tuple[Kernel, tuple[int, ...]]]:
    """What its sums and products are made of, each with the columns that matter to it."""
    own = own_columns(kernel, given)
    if type(kernel) in (Sum, Product):
        for child in kernel.children:
            yield from leaves(child, own)
    else:
        yield kernel, own if kernel.reads_columns else ()


def columns_read(kernel: Kernel, given: Sequence[int]) -> set[int]:
    return {column for _, own in leaves(kernel, given) for column in own}


def _terms(kernel: Kernel) -> Iterator[Kernel]:
    if type(kernel) is Sum:
        for child in kernel.children:
            yield from _terms(child)
    else:
        yield kernel


def output_columns(kernel: Kernel, schema: Schema) -> list[int]:
    """The columns whose categories are outputs of their own, by position, for a kernel that is not yet bound.

    The kernel reads them as a factor beside other inputs, and has no term that gives each category an offset.
    """
    as_factor: set[int] = set()
    as_offset: set[int] = set()
    for term in _terms(kernel):
        categorical = {schema.position(column) for column in term.categorical_columns()}
        single_kernels = [node for _, node in term.walk() if not node.children]
        if any(node.reads_columns and not node.categorical for node in single_kernels):
            as_factor |= categorical
        else:
            as_offset |= categorical
    return sorted(as_factor - as_offset)


def component_names(kernel: Kernel) -> list[str]:
    """The names that stand for an additive part of a kernel."""
    return [node.name for _, node in kernel.walk() if node.name and kernel.component(node.name)]

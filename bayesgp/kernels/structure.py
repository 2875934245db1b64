"""What a bound kernel is made of, and which of the data's columns each part reads."""

from collections.abc import Iterator, Sequence

from bayesgp.data import Schema
from bayesgp.kernels.base import Kernel, Product, Sum, Warped
from bayesgp.kernels.coregion import Coregion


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


def innermost_columns(kernel: Kernel, given: Sequence[int]) -> set[int]:
    """The columns that the innermost kernels read.

    `columns_read` would add those of a scaling function or a changepoint around them.
    """
    own = own_columns(kernel, given)
    if not kernel.children or isinstance(kernel, Warped):
        return set(own)
    return {column for child in kernel.children for column in innermost_columns(child, own)}


def terms(kernel: Kernel) -> Iterator[Kernel]:
    if type(kernel) is Sum:
        for child in kernel.children:
            yield from terms(child)
    else:
        yield kernel


def part_within(kernel: Kernel, whole: Kernel) -> Kernel | None:
    """The terms of a bound kernel, or of a component, that are made of nothing but single kernels of `whole`."""
    if type(kernel) is Sum:
        parts = [part for child in kernel.children if (part := part_within(child, whole)) is not None]
        return kernel._with(children=tuple(parts)) if parts else None
    allowed = {node for _, node in whole.walk()}
    return kernel if all(node in allowed for _, node in kernel.walk() if not node.children) else None


def output_columns(kernel: Kernel, schema: Schema) -> list[int]:
    """The columns whose categories are outputs of their own, by position, for a kernel that is not yet bound.

    The kernel reads them as a factor beside other inputs, and has no term that gives each category an offset.
    """
    as_factor: set[int] = set()
    as_offset: set[int] = set()
    for term in terms(kernel):
        single_kernels = [node for _, node in term.walk() if not node.children]
        if any(node.reads_columns and not node.categorical for node in single_kernels):
            coregions = [node for node in single_kernels if isinstance(node, Coregion)]
            as_factor |= {schema.position(column) for node in coregions for column in node.columns or ()}
        else:
            as_offset |= {schema.position(column) for column in term.categorical_columns()}
    return sorted(as_factor - as_offset)


def component_names(kernel: Kernel) -> list[str]:
    """The names that stand for an additive part of a kernel."""
    return [node.name for _, node in kernel.walk() if node.name and kernel.component(node.name)]

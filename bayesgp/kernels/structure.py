"""What a bound kernel is made of, and which of the data's columns each part reads."""

from collections.abc import Iterator, Sequence

from bayesgp.kernels.base import Kernel
from bayesgp.kernels.basic import Constant, White
from bayesgp.kernels.rules import Product, Sum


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
        yield kernel, () if type(kernel) in (Constant, White) else own


def columns_read(kernel: Kernel, given: Sequence[int]) -> set[int]:
    return {column for _, own in leaves(kernel, given) for column in own}

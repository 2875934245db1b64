"""Recognise a complete grid in a long table, and split a kernel into one factor for each of its axes."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytensor.tensor as pt

from bayesgp.kernels.base import Kernel, Product, Sum
from bayesgp.kernels.basic import Constant
from bayesgp.kernels.oscillator import SHO
from bayesgp.kernels.periodic import Cosine, Periodic
from bayesgp.kernels.stationary import ExpQuad
from bayesgp.kernels.structure import columns_read, own_columns

_SEPARABLE = (ExpQuad, Periodic, Cosine, SHO)  # Each is a product over its own columns.
_ONE = pt.constant(np.float64(1.0))


def _factors(kernel: Kernel, columns: Sequence[int]) -> Iterator[Kernel]:
    """The finest factors of a bound kernel. Their `columns` are positions in the data."""
    own = own_columns(kernel, columns)
    if type(kernel) is Product or (type(kernel) is Sum and len(kernel.children) == 1):
        for child in kernel.children:
            yield from _factors(child, own)
    elif type(kernel) in _SEPARABLE and not getattr(kernel, "metric", None):
        for k, column in enumerate(own):
            settings = {key: v[k] for key, v in kernel.settings.items() if getattr(v, "ndim", 0)}  # type: ignore[index]
            if k > 0:  # The first factor has all the variance.
                settings["variance"] = _ONE
            yield kernel._with(settings, columns=(column,))
    else:
        yield kernel._with(columns=own)


def column_groups(kernel: Kernel, count: int) -> list[list[int]]:
    """The smallest groups of columns that a bound kernel is a product over."""
    groups: list[set[int]] = []
    for factor in _factors(kernel, range(count)):
        if own := columns_read(factor, range(count)):
            overlapping = [group for group in groups if group & own]
            others = [group for group in groups if not group & own]
            groups = [*others, own.union(*overlapping)]
    return sorted(map(sorted, groups))


def split(kernel: Kernel, count: int, groups: Sequence[Sequence[int]]) -> list[Kernel]:
    """One kernel for each group of columns, whose product is `kernel`."""
    parts: list[list[Kernel]] = [[] for _ in groups]
    for factor in _factors(kernel, range(count)):
        own = columns_read(factor, range(count))
        position = next(k for k, group in enumerate(groups) if own <= set(group))
        parts[position].append(factor)
    unit = Constant()._with({"variance": _ONE})
    return [Product(*part) if part else unit for part in parts]


def labels(columns: Iterable[np.ndarray]) -> np.ndarray:
    """A number for each row, from 0 up, that is the same for rows that are equal in these columns."""
    result, *others = [pd.factorize(column, sort=True)[0] for column in columns]
    for codes in others:
        result = pd.factorize(result * (codes.max() + 1) + codes, sort=True)[0]
    return result


@dataclass(frozen=True, eq=False)
class Grid:
    """Each axis has a group of columns, and one row of the data for each of its places.

    `order` lists the rows cell by cell. Repeats of the whole grid make a last axis, with no columns.
    """

    groups: list[list[int]]
    rows: list[np.ndarray]
    order: np.ndarray


def _is_balanced(codes: np.ndarray) -> bool:
    """Whether every code from 0 up to the largest occurs equally often."""
    return not np.ptp(np.bincount(codes))


def _find_axes(codes: list[np.ndarray]) -> list[list[int]]:
    """From the `labels` of each group of columns, the groups on each axis. Empty if the rows are no grid."""
    balanced = [k for k, own in enumerate(codes) if own.any() and _is_balanced(own)]
    if not balanced:
        return []
    cells = labels(codes).max() + 1

    def crosses_the_rest(k: int) -> bool:
        """Whether each of its values occurs with each combination of the other groups' values."""
        size = codes[k].max() + 1
        return size < cells and cells == size * (labels(codes[:k] + codes[k + 1 :]).max() + 1)

    axes = [[k] for k in balanced if crosses_the_rest(k)]
    if not axes:
        return []
    rest = [k for k in range(len(codes)) if [k] not in axes]
    if any(codes[k].any() for k in rest):
        axes.append(rest)
    else:
        axes[-1] += rest  # Constant columns need no axis of their own.
    return axes


def find_grid(X: np.ndarray, groups: list[list[int]]) -> Grid | None:
    """The finest grid of two or more axes that keeps each group whole, if the rows fill one evenly.

    Columns that vary together, such as the coordinates of stations, lie on one axis.
    """
    codes = [labels(X.T[group]) for group in groups]
    axes = _find_axes(codes)
    if not axes:
        return None
    places = [labels([codes[k] for k in axis]) for axis in axes]
    sizes = [int(own.max()) + 1 for own in places]
    cell = np.ravel_multi_index(places, sizes)
    if not _is_balanced(np.asarray(cell)):
        return None
    columns = [sorted(column for k in axis for column in groups[k]) for axis in axes]
    repeats = len(X) // math.prod(sizes)
    if repeats > 1:
        columns.append([])
        sizes.append(repeats)
    order = np.argsort(cell, kind="stable")
    rows = [
        np.moveaxis(order.reshape(sizes), k, 0).reshape(size, -1)[:, 0].copy() for k, size in enumerate(sizes)
    ]
    return Grid(columns, rows, order)

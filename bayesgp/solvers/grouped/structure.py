"""Split a kernel into the terms that stay within groups, and those that the groups share."""

from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from scipy.linalg import qr

from bayesgp.kernels.base import Kernel, Logarithmic, OnCalendar, Product, Scaled, Sum
from bayesgp.kernels.basic import White
from bayesgp.kernels.categories import Group
from bayesgp.kernels.dot_product import Linear
from bayesgp.kernels.structure import columns_read, own_columns, part_within, terms
from bayesgp.solvers.base import System

_EVERY_ROW = -1  # Stands for a column in which each row has a label of its own.


@dataclass(frozen=True, eq=False)
class Shared:
    """A term, and rows at which its values determine those at all the others."""

    kernel: Kernel
    rows: np.ndarray


@dataclass(frozen=True, eq=False)
class Split:
    """`within` is zero between the groups in `column`. The groups of each `nested` column lie within those."""

    column: int
    nested: list[int]
    within: Kernel
    shared: list[Shared]
    sizes: np.ndarray  # Of the groups, by their codes.

    def cost(self, most_features: float, outputs: int) -> tuple[float, float]:
        """Seconds and bytes."""
        features = sum(min(len(term.rows), most_features) for term in self.shared)
        sizes, width = self.sizes.astype(float), features + outputs
        seconds = np.sum(3e-6 + sizes**3 / 3e10 + sizes**2 * (2e-8 + 2e-10 * width))
        seconds += sizes.sum() * width * (2e-8 + width / 4e9) + features**3 / 5e9
        return float(seconds), 8.0 * (3 * np.sum(sizes**2) + 12 * width * (sizes.sum() + width))


def _separating(kernel: Kernel, given: Sequence[int]) -> set[int]:
    """The columns between whose labels the kernel is zero."""
    own = own_columns(kernel, given)
    if type(kernel) in (Group, White):
        return {_EVERY_ROW} if type(kernel) is White else set(own)
    if type(kernel) not in (Sum, Product, Scaled, Logarithmic, OnCalendar):
        return set()
    parts = [_separating(child, own) for child in kernel.children]
    return set.intersection(*parts) if type(kernel) is Sum else set.union(*parts)


def _spanning_rows(term: Kernel, X: np.ndarray) -> np.ndarray:
    X = X[:, sorted(columns_read(term, range(X.shape[1])))]
    if type(next(terms(term))) is Linear:  # A plane is known from one point more than it has columns.
        design = np.column_stack([np.ones(len(X)), (X - X.mean(axis=0)) / (X.std(axis=0) + 1e-300)])
        return qr(design.T, mode="r", pivoting=True)[1][: design.shape[1]]
    return np.flatnonzero(~pd.DataFrame(X).duplicated()) if X.size else np.zeros(1, int)


def _splits(system: System) -> list[Split]:
    X, everything = system.data.X, range(system.function.columns)
    parts = [part_within(system.kernel, term) for term in terms(system.kernel)]
    separating = {part: _separating(part, everything) for part in parts if part is not None}
    columns, found = sorted(set().union(*separating.values()) - {_EVERY_ROW}), []
    for column in columns:
        nested = [k for k in columns if pd.Series(X[:, column]).groupby(X[:, k]).nunique().max() == 1]
        within = [part for part, own in separating.items() if own & {_EVERY_ROW, *nested}]
        shared = [part for part in separating if part not in within]
        if not any(part.has(White) for part in shared):
            own = part_within(system.kernel, Sum(*within))
            assert own is not None
            sizes = np.bincount(X[:, column].astype(int))
            found.append(Split(column, nested, own, [Shared(k, _spanning_rows(k, X)) for k in shared], sizes))
    return found


_found: WeakKeyDictionary[System, list[Split]] = WeakKeyDictionary()


def best_split(system: System, most_features: float) -> Split | None:
    """The cheapest, if each shared term is to have at most so many features."""
    if system not in _found:
        _found[system] = _splits(system) if system.kernel.has(Group) else []
    return min(_found[system], key=lambda split: split.cost(most_features, 1)[0], default=None)

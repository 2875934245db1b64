"""Nested dissection (George 1973): an order of the unknowns in which a sparse Cholesky factor stays sparse.

A separator cuts the unknowns in two halves that share no equation. It is eliminated after both, and each half is cut
again. That gives a tree of fronts: dense matrices over a separator's own unknowns, and the later ones that they touch.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

_LEAF_SIZE = 64

# The columns of `Tree.fronts`. A front has `SIZE` unknowns, of which the first `OWN` are eliminated in it.
OWN, SIZE, PARENT, FIRST_ENTRY, FIRST_UNKNOWN, FIRST_EQUATION, EQUATIONS = range(7)


class Tree(NamedTuple):
    """Children come before their parents. Unknowns are numbered in the order of their elimination."""

    fronts: np.ndarray
    unknowns: (
        np.ndarray
    )  # Those of each front in turn, ascending: each one's number, and its place in the parent.
    equations: (
        np.ndarray
    )  # Those of each front in turn: each one's number, and its unknowns' places there, or -1.


def _vertex_cover(edges: sparse.csr_array) -> np.ndarray:
    """The fewest rows and columns that hold all the entries, as a mask over both (König's theorem)."""
    rows, columns = edges.shape
    partners = csgraph.maximum_bipartite_matching(edges, "column")
    matched, source = np.flatnonzero(partners >= 0), rows + columns
    unmatched, entries = np.flatnonzero(partners < 0), edges.tocoo()
    # Paths from the unmatched rows, out along any edge and back along a matched one.
    starts = np.concatenate([entries.row, rows + partners[matched], np.full(len(unmatched), source)])
    ends = np.concatenate([rows + entries.col, matched, unmatched])
    paths = sparse.csr_array((np.ones(len(starts)), (starts, ends)), (source + 1, source + 1))
    reached = np.zeros(source + 1, bool)
    reached[csgraph.breadth_first_order(paths, source, return_predecessors=False)] = True
    return np.append(~reached[:rows], reached[rows:source])


def _separators(graph: sparse.csr_array, points: np.ndarray) -> tuple[list[np.ndarray], list[list[int]]]:
    """Each front's own unknowns, and its children."""
    groups: list[np.ndarray] = []
    children: list[list[int]] = []

    def dissect(part: np.ndarray) -> int:
        below = []
        if len(part) > _LEAF_SIZE:
            part = part[np.argsort(points[part, points[part].std(axis=0).argmax()], kind="stable")]
            left = np.arange(len(part)) < len(part) // 2
            cover = _vertex_cover(graph[part[left]][:, part[~left]])
            cover[0] |= not cover.any()  # No front is empty.
            below = [dissect(half) for side in (left, ~left) if len(half := part[side & ~cover])]
            part = part[cover]
        groups.append(part)
        children.append(below)
        return len(groups) - 1

    dissect(np.arange(len(points)))
    return groups, children


def dissect(members: np.ndarray, points: np.ndarray) -> tuple[Tree, np.ndarray]:
    """`members` has each equation's unknowns, or -1, and `points` their places in space. Also returns their numbers."""
    equation, slot = np.nonzero(members >= 0)
    incidence = sparse.csr_array((np.ones(len(slot), bool), (equation, members[equation, slot])))
    graph = (incidence.T @ incidence).tocsr()
    groups, children = _separators(graph, points)
    numbers = np.argsort(np.concatenate(groups))
    ends = np.cumsum([len(group) for group in groups])

    unknowns: list[np.ndarray] = []
    parents = np.full(len(groups), -1)
    for k, group in enumerate(groups):
        touched = np.unique(
            np.concatenate([numbers[graph[group].indices], *(unknowns[c] for c in children[k])])
        )
        unknowns.append(touched[touched >= ends[k] - len(group)])
        parents[children[k]] = k
    in_parent = [
        np.searchsorted(unknowns[parent], own) for own, parent in zip(unknowns, parents, strict=True)
    ]

    # An equation belongs to the front that eliminates the first of its unknowns.
    numbered = np.where(members >= 0, numbers[members], len(points))
    front_of = np.searchsorted(ends, numbered.min(axis=1), side="right")
    order, counts = np.argsort(front_of, kind="stable"), np.bincount(front_of, minlength=len(groups))
    blocks = np.split(numbered[order], counts.cumsum()[:-1])
    places = np.vstack([np.searchsorted(own, block) for own, block in zip(unknowns, blocks, strict=True)])

    sizes = np.array([len(own) for own in unknowns])
    firsts = [lengths.cumsum() - lengths for lengths in (sizes**2, sizes, counts)]
    tree = Tree(
        np.column_stack([np.diff(ends, prepend=0), sizes, parents, *firsts, counts]),
        np.column_stack([np.concatenate(unknowns), np.concatenate(in_parent)]).astype(np.int32),
        np.column_stack([order, np.where(members[order] >= 0, places, -1)]).astype(np.int32),
    )
    return tree, numbers

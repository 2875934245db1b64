"""Equal values of y, which a continuous model would take as proof that there is no noise.

They arise in two ways. A record may be copied, and then it says nothing new. Or y is rounded, and then each
value has a rounding error, however small the noise was.
"""

import numpy as np
import pandas as pd

# Of rounded replicates, at most this many pairs tie for each pair that is one step apart, unless the noise is
# under a sixth of a step. Then they share their rounding error, and are as good as copies.
_TIES_BY_CHANCE = 5
_NEARLY = 2e-4  # In sds of a column: the difference up to which two values may be one, written twice.
_HARMLESS = 0.1  # So few ties among pairs of replicates hardly move the noise.


def _groups(*columns: np.ndarray) -> np.ndarray:
    """A number for each row, from 0 up in order of appearance, that is the same for equal rows."""
    codes = np.zeros(len(columns[0]), int)
    for column in columns:
        own, distinct = pd.factorize(column)
        codes = pd.factorize(codes * len(distinct) + own)[0]
        if len(distinct) == len(codes):
            break
    return codes


def _first_of_each(groups: np.ndarray) -> np.ndarray:
    return np.unique(groups, return_index=True)[1]


def _pairs(groups: np.ndarray) -> float:
    """How many pairs of rows share a group."""
    sizes = np.bincount(groups)
    return float(sizes @ (sizes - 1)) / 2


def _pairs_one_step_apart(sites: np.ndarray, y: np.ndarray) -> float:
    """How many pairs of rows at one site differ by the smallest difference that y shows anywhere."""
    records = pd.DataFrame({"site": sites, "y": y}).value_counts().sort_index()
    site, value = (records.index.get_level_values(level).to_numpy() for level in (0, 1))
    step = np.diff(np.unique(y)).min(initial=np.inf)
    adjacent = (np.diff(site) == 0) & (np.diff(value) < 1.5 * step)
    counts = records.to_numpy()
    return float(np.sum(counts[1:] * counts[:-1] * adjacent))


def _snapped(table: np.ndarray, reach: float) -> np.ndarray:
    """With the values of each column that lie within so many tolerances of each other made equal."""
    result = np.empty_like(table)
    for k, column in enumerate(table.T):
        values, places = np.unique(column, return_inverse=True)
        tolerance = min(_NEARLY * column.std(), 0.05 * np.ptp(values) / len(values))
        starts = np.append(True, np.diff(values) > reach * tolerance)
        result[:, k] = values[starts][starts.cumsum() - 1][places]
    return result


def _with_near_copies_equal(X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A copy that went through float32 or through text differs in its last digits.

    Rows that are close by chance are at least ten times as many within ten times the tolerance. Copies are not.
    """
    table = np.hstack([X, y])

    def repeats(rows: np.ndarray) -> int:
        return len(rows) - 1 - _groups(*rows.T).max()

    exact, near = repeats(table), repeats(snapped := _snapped(table, 1))
    if near - exact < 2 or repeats(_snapped(table, 10)) - exact > 1.5 * (near - exact):
        return X, y
    return snapped[:, : X.shape[1]], snapped[:, X.shape[1] :]


def find_originals(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """For each row, the first row of which it is a copy, or itself. X holds all else that describes a row.

    Equal rows are copies unless they are replicates that tie by chance, which the other replicates show.
    """
    rows, (X, y) = np.arange(len(y)), _with_near_copies_equal(X, y)
    sites = _groups(*X.T) if X.shape[1] else np.zeros(len(y), int)
    records = _groups(sites, *y.T)
    ties, values = _pairs(records), _groups(*y.T)
    if not ties or values.max() < 2:  # Two values are classes, and bound to tie.
        return rows
    near_ties = _pairs_one_step_apart(sites, y[:, 0])
    if ties <= _TIES_BY_CHANCE * near_ties + _HARMLESS * _pairs(sites):
        return rows
    # A value that is common everywhere, such as no rain, is real where other replicates differ from it.
    first = _first_of_each(records)
    common = np.bincount(values[first])[values] > 1
    varied = np.bincount(sites[first])[sites] > 1
    return np.where(common & varied, rows, first[records])


def rounding_variance(X: np.ndarray, y: np.ndarray) -> float:
    """step² / 12 if a column y is rounded so coarsely that it ties at different inputs, and otherwise 0."""
    gaps = np.diff(np.unique(y))
    if not len(gaps) or len(gaps) + 1 == len(y) or np.median(gaps) > 1.5 * gaps.min():
        return 0.0
    tied = _groups(*X.T, y).max() > len(gaps)
    return float(gaps.min() ** 2 / 12) if tied else 0.0

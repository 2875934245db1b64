"""Which rows each fold trains on, and which it scores. Rows are numbered as the user gave them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesgp._utils.checks import check_count, is_integer
from bayesgp._utils.days import is_timed, to_days
from bayesgp.data import require_one_order
from bayesgp.data.schema import read_table
from bayesgp.kernels.structure import columns_read
from bayesgp.results.draws import Draws
from bayesgp.solvers.neighbors import geometry

_GROUP_FOLDS, _ORIGINS = 10, 5


@dataclass(frozen=True, eq=False)
class Fold:
    """`train` and `test` mark rows. For a forecast, `steps` says how far each row lies beyond the origin."""

    label: Any
    train: np.ndarray
    test: np.ndarray
    steps: np.ndarray | None = None


def _leaving_out(codes: np.ndarray, labels: list) -> list[Fold]:
    return [Fold(labels[k], codes != k, codes == k) for k in np.unique(codes)]


def _by_label(codes: np.ndarray, labels: list, most: int) -> list[Fold]:
    """More groups than `most` are dealt out to so many folds."""
    present, codes = np.unique(codes, return_inverse=True)
    if len(present) < 2:
        raise ValueError("There is only one group, so leaving it out leaves no rows.")
    if len(present) <= most:
        return _leaving_out(codes, [labels[k] for k in present])
    dealt = np.random.default_rng(0).permutation(len(present)) % most
    return _leaving_out(dealt[codes], list(range(most)))


def _blocks(points: np.ndarray, count: int) -> np.ndarray:
    """A number for each point: compact blocks of like size, from cuts across the widest column. Ties stay together."""
    values = points[:, points.std(axis=0).argmax()]
    if count == 1 or not np.ptp(values):
        return np.zeros(len(points), dtype=int)
    first, codes = count // 2, np.empty(len(points), dtype=int)
    cut = np.quantile(values, first / count)
    low = values <= cut if cut < values.max() else values < cut
    codes[low], codes[~low] = _blocks(points[low], first), first + _blocks(points[~low], count - first)
    return codes


def _quantities(draws: Draws) -> list[int]:
    """The columns along which the kernel varies."""
    problem = draws.problem
    read = columns_read(problem.kernel, range(problem.data.X.shape[1]))
    return [k for k in problem.data.inputs.quantities if k in read]


def _by_block(draws: Draws, count: int, most: int) -> list[Fold]:
    problem, data, along = draws.problem, draws.problem.observations, _quantities(draws)
    if not along or not 2 <= count <= data.rows:
        raise ValueError(
            f"Blocks need a kernel along numbers or dates, and 2 to {data.rows} of them, not {count}."
        )
    weights = geometry.column_weights(problem.system, problem.values(draws.middle))
    space = geometry.Space(data.X, weights * np.isin(np.arange(len(weights)), along), data.inputs)
    return _by_label(_blocks(space(data.X), count), list(range(count)), most)


def _by_origin(draws: Draws, horizon: Any, count: int) -> list[Fold]:
    """The last origin lies one horizon before the end. None lies in the first half of the times, unless that one does."""
    data, along = draws.problem.observations, _quantities(draws)
    along = [k for k in along if data.inputs.columns[k].kind == "date"] or along
    if len(along) != 1:
        raise ValueError(
            "A horizon needs a kernel along one column of dates, or along only one column of numbers."
        )
    column = data.inputs.columns[along[0]]
    times, ranks = np.unique(data.X[:, along[0]], return_inverse=True)
    if is_timed(horizon):
        if column.kind == "number":
            raise ValueError(
                f"{column.name!r} holds plain numbers, so give the horizon as a number of steps."
            )
        clock, length = times, to_days(horizon)
    else:
        check_count(horizon, "horizon")
        clock, length = np.arange(len(times)), horizon
    last = np.searchsorted(clock, clock[-1] - length, side="right") - 1
    if not 2 <= last < len(times) - 1:
        raise ValueError(
            f"A horizon of {horizon} leaves too few of the {len(times)} times to fit to, or none to score."
        )
    first = min(max(len(times) // 2, last - (count - 1) * (len(times) - 1 - last)), last)
    folds = []
    for origin in np.unique(np.linspace(last, first, count).round().astype(int)):
        test = (ranks > origin) & (clock[ranks] <= clock[origin] + length)
        if test.any():
            folds.append(Fold(column.decode(times[[origin]])[0], ranks <= origin, test, ranks - origin))
    return folds


def make_folds(draws: Draws, groups: Any, horizon: Any, folds: int | None) -> list[Fold]:
    """See `Fit.cross_validate`."""
    check_count(folds, "folds")
    data = draws.problem.observations
    if (groups is None) == (horizon is None):
        raise ValueError("Give either groups or horizon. To leave out one row at a time, use fit.loo().")
    if horizon is not None:
        return _by_origin(draws, horizon, folds or _ORIGINS)
    if folds == 1:
        raise ValueError("One fold would leave no rows to fit to.")
    if is_integer(groups):
        return _by_block(draws, groups, folds or groups)
    if isinstance(groups, str):
        position = data.inputs.position(groups)
        codes, values = pd.factorize(data.X[:, position], sort=True)
        return _by_label(codes, list(data.inputs.columns[position].decode(values)), folds or _GROUP_FOLDS)
    if data.row_labels is not None:
        require_one_order(X=pd.Series(0, data.row_labels), groups=groups)
    table, schema = read_table(groups, "groups", categorical=[0])
    if table.shape != (data.rows, 1):
        raise ValueError(
            f"groups has shape {table.shape}; it takes one label for each of the {data.rows} rows."
        )
    return _by_label(table[:, 0].astype(int), list(schema.columns[0].categories), folds or _GROUP_FOLDS)

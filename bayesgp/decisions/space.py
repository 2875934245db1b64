"""The values that each column may take, as a map from the unit cube."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from bayesgp._utils.errors import warn
from bayesgp.data import Column, Data, Schema

_TAIL = 1e-3  # The mass that a search leaves out of an unbounded tail.
_GRID = (np.arange(1024) + 0.5) / 1024
_FORMS = (
    "(low, high), (low, high, 'log'), (low, high, 'int'), a list of values, one value or a SciPy distribution"
)


@dataclass(frozen=True)
class Margin:
    """One column's distribution, by its quantile function. `values` are all that it takes, if they were listed."""

    quantile: Callable[[np.ndarray], np.ndarray]
    discrete: bool = False
    whole: bool = False
    logarithmic: bool = False
    values: np.ndarray | None = None

    def bounded(self) -> "Margin":
        """Without the far end of any unbounded tail."""
        low, high = np.where(np.isfinite(self.quantile(np.array([0.0, 1.0]))), [0, 1], [_TAIL, 1 - _TAIL])
        if (low, high) == (0, 1):
            return self
        return replace(self, quantile=lambda u: self.quantile(low + (high - low) * u))

    def contains(self, x: np.ndarray) -> np.ndarray:
        if self.values is not None:
            return np.isin(x, self.values)
        low, high = self.quantile(np.array([0.0, 1.0]))
        return (low <= x) & (x <= high)

    def level(self, x: np.ndarray) -> np.ndarray:
        """Roughly the inverse of `quantile`."""
        values, first, counts = np.unique(self.quantile(_GRID), return_index=True, return_counts=True)
        return np.interp(x, values, (first + counts / 2) / len(_GRID))


def _between(low: float, high: float, u: np.ndarray) -> np.ndarray:
    return np.minimum(low * (1 - u) + high * u, high)


def _one_of(values: np.ndarray) -> Margin:
    values = np.sort(values)

    def quantile(u: np.ndarray) -> np.ndarray:
        return values[np.minimum((u * len(values)).astype(int), len(values) - 1)]

    return Margin(quantile, discrete=True, values=values)


def _range(low: float, high: float, scale: str | None, where: str) -> Margin:
    if low > high:
        raise ValueError(f"{where} has a lower bound above its upper bound.")
    if scale == "int":
        if low % 1 or high % 1:
            raise ValueError(f"{where} is for whole numbers, so its bounds must be whole.")
        return Margin(
            lambda u: np.minimum(np.floor(low + u * (high - low + 1)), high), discrete=True, whole=True
        )
    if scale == "log":
        if low <= 0:
            raise ValueError(f"{where} is on a log scale, so its bounds must be above zero.")
        return Margin(lambda u: np.clip(low ** (1 - u) * high**u, low, high), logarithmic=True)
    if scale is not None:
        raise ValueError(f"{where} has {scale!r} after its bounds, where it takes 'log' or 'int'.")
    return Margin(partial(_between, low, high)) if low < high else _one_of(np.array([low]))


def _distribution(given: Any, column: Column, where: str) -> Margin:
    if column.kind != "number":
        raise ValueError(f"{where} is a distribution of numbers, and the column holds {column.kind} values.")
    if isinstance(given, stats.rv_continuous | stats.rv_discrete) and given.numargs:
        raise ValueError(f"{where} is a family of distributions. Give its parameters, as in stats.gamma(2).")
    inverse, least = getattr(given, "ppf", None) or given.icdf, given.support()[0]
    if np.ndim(least) or not np.isfinite(quantiles := inverse(_GRID)).all():
        raise ValueError(f"{where} must be one distribution, with valid parameters.")
    column.check(quantiles, where)
    whole = not np.any(quantiles % 1)
    return Margin(lambda u: np.maximum(inverse(u), least), discrete=whole, whole=whole)


def _is_range(given: Any, column: Column, observed: np.ndarray) -> bool:
    """A list of two is a range as well, unless the column holds just those two values."""
    if column.kind == "category" or not isinstance(given, tuple | list | np.ndarray):
        return False
    if len(given) == 3:
        return isinstance(given[2], str) and given[2].isalpha()
    return len(given) == 2 and (isinstance(given, tuple) or set(observed) != set(given))


def _read_margin(given: Any, column: Column, observed: np.ndarray) -> tuple[Margin, Column]:
    """The column comes back with any new groups."""
    where = f"inputs[{column.name!r}]"
    if hasattr(given, "ppf") or hasattr(given, "icdf"):
        return _distribution(given, column, where), column
    if given is None or callable(given) or isinstance(given, Mapping) or np.ndim(given) > 1:
        raise TypeError(f"{where} must be {_FORMS}, not {given!r}.")
    is_range = _is_range(given, column, observed)
    if isinstance(given, tuple) and column.kind != "category" and not is_range:
        raise ValueError(f"{where} must be {_FORMS}, not {given!r}.")
    entries = list(given) if pd.api.types.is_list_like(given) else [given]
    if not entries:
        raise ValueError(f"{where} has no values.")
    scale = entries[2] if is_range and len(entries) == 3 else None
    if is_range and column == Column(column.name) and all(isinstance(end, Real) for end in entries[:2]):
        if not np.isfinite(entries[:2]).all():
            raise ValueError(f"{where} needs finite bounds, not {given!r}.")
        return _range(float(entries[0]), float(entries[1]), scale, where), column
    series = pd.Series(entries[:2] if is_range else entries)
    schema = Schema((column,), named=False).including(series, where)
    values = schema.read(series, where)[:, 0]
    if is_range:
        if scale and column.kind != "number":
            raise ValueError(f"{where} takes plain bounds, since the column holds {column.kind}s.")
        return _range(values[0], values[1], scale, where), column
    whole = column.kind == "number" and series.dtype.kind in "iu"
    return replace(_one_of(np.unique(values)), whole=whole), schema.columns[0]


def warn_if_unexplored(space: "Space", data: Data, least: float) -> None:
    """Where the rows' range along a column holds no more than this share of the column's distribution."""
    for column, margin, x in zip(data.inputs.columns, space.margins, data.X.T, strict=True):
        values, slack = margin.quantile(_GRID), 0.1 * np.ptp(x)
        inside = np.mean((x.min() - slack <= values) & (values <= x.max() + slack))
        if column.kind != "category" and data.rows >= 5 and inside <= least and np.ptp(values):
            low, high = column.decode(np.array([x.min(), x.max()]))
            warn(
                f"The rows have {column.name!r} from {low} to {high}, and {1 - inside:.0%} of its range in `inputs` lies "
                "beyond that, where the fit knows little. Check the units, or make some runs there."
            )


def _as_in_data(column: Column, values: np.ndarray) -> Margin:
    """That of a design which fills its range evenly is taken to be uniform."""
    count = len(values)
    if column.kind != "category" and len(np.unique(values)) >= max(10, count / 2):
        margin = np.ptp(values) / (count - 1) if column.role is None else 0.0
        low, high = values.min() - margin, values.max() + margin
        if stats.ks_1samp(values, stats.uniform(low, high - low).cdf).pvalue > 1e-3:
            return Margin(partial(_between, low, high))
    return _one_of(values)


@dataclass(frozen=True)
class Space:
    """Independent columns. `inputs` are the fit's, with any new groups."""

    inputs: Schema
    margins: tuple[Margin, ...]

    @classmethod
    def read(cls, given: Any, data: Data) -> "Space":
        """`given` maps each column to its values. With None, each varies as it does in the data."""
        inputs = data.inputs
        if given is None:
            return cls(inputs, tuple(map(_as_in_data, inputs.columns, data.X.T)))
        if not isinstance(given, Mapping):
            raise TypeError(f"inputs must be a dictionary that gives each of {inputs.names} {_FORMS}.")
        by_position = {inputs.position(key): value for key, value in given.items()}
        if len(by_position) < len(given):
            raise ValueError("inputs has a column twice, by its name and by its position.")
        if missing := [name for k, name in enumerate(inputs.names) if k not in by_position]:
            raise ValueError(
                f"inputs lacks the columns {missing}. To hold one fixed, give it a single value."
            )
        parts = [_read_margin(by_position[k], c, data.X[:, k]) for k, c in enumerate(inputs.columns)]
        margins, columns = zip(*parts, strict=True)
        return cls(replace(inputs, columns=columns), margins)

    def bounded(self) -> "Space":
        return replace(self, margins=tuple(margin.bounded() for margin in self.margins))

    @property
    def discrete(self) -> np.ndarray:
        return np.array([margin.discrete for margin in self.margins])

    def at(self, levels: np.ndarray) -> np.ndarray:
        """Points of the unit cube as the fit's numbers. The last axis has the columns."""
        points = np.empty(levels.shape)
        for k, margin in enumerate(self.margins):
            points[..., k] = margin.quantile(levels[..., k])
        return points

    def levels(self, X: np.ndarray) -> np.ndarray:
        return np.column_stack([margin.level(x) for margin, x in zip(self.margins, X.T, strict=True)])

    def contains(self, X: np.ndarray) -> np.ndarray:
        return np.all([margin.contains(x) for margin, x in zip(self.margins, X.T, strict=True)], axis=0)

    def table(self, X: np.ndarray) -> pd.DataFrame:
        """Points in the user's terms."""
        whole = [k for k, margin in enumerate(self.margins) if margin.whole and not np.any(X[:, k] % 1)]
        return as_table(self.inputs, X, whole)


def as_table(inputs: Schema, X: np.ndarray, whole: Any = ()) -> pd.DataFrame:
    """`whole` has the positions of the columns to give as integers."""
    columns = {}
    for k, column in enumerate(inputs.columns):
        columns[column.name] = X[:, k].astype(np.int64) if k in whole else column.decode_with_zone(X[:, k])
    return pd.DataFrame(columns)

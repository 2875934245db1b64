"""The best allowed point of an acquisition function, in a space or in a table."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.stats import qmc

from bayesgp.data import Schema
from bayesgp.decisions.acquisition import Acquisition
from bayesgp.decisions.space import Space, as_table

_SPREAD_POINTS, _MOST_TRIED, _NEAR_POINTS = 512, 2**17, 256
_STARTS = 4  # From the spread points, and as many again from those near the best rows.
_ITERATIONS = 40
_RANDOM_ROUNDS, _BISECTIONS = 12, 16
_EXHAUSTED = "No point is left that is feasible, and not pending or suggested already. Ask for fewer."


def _among(X: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Whether each point is one of the others."""
    found = np.isin(X[:, 0], others[:, 0])
    if found.any():
        known = set(map(tuple, others))
        found[found] = [tuple(point) in known for point in X[found]]
    return found


def _ask(feasible: Callable, table: pd.DataFrame) -> np.ndarray:
    """The user's function takes a table, or failing that, one row."""
    try:
        answer = feasible(table)
    except (ValueError, TypeError):  # What `and`, `if` and `math` raise for a whole column.
        answer = np.empty(0)
    by_column = isinstance(answer, pd.Series) and answer.index.equals(table.columns)  # As from x.sum().
    if by_column or np.shape(answer) != (len(table),):
        answer = [feasible(row) for _, row in table.iterrows()]
    answer = np.asarray(answer)
    if answer.shape != (len(table),) or pd.api.types.infer_dtype(answer) != "boolean":
        raise TypeError(
            "feasible must give True or False for each row, as in lambda x: x['a'] + x['b'] <= 1."
        )
    return answer.astype(bool)


class Domain(ABC):
    """Where runs may be. `inputs` has the fit's columns with any new groups, and `spread` points that fill it evenly."""

    inputs: Schema
    spread: np.ndarray

    @abstractmethod
    def contains(self, X: np.ndarray) -> np.ndarray:
        """Whether each point counts as a run in it."""

    @abstractmethod
    def best(self, acquisition: Acquisition, promising: np.ndarray, taken: np.ndarray) -> np.ndarray:
        """One point that is not `taken`. The search looks closely around the `promising` ones."""

    @abstractmethod
    def table(self, X: np.ndarray) -> pd.DataFrame:
        """Points from `best`, in the user's terms."""


class Candidates(Domain):
    """The rows of a table."""

    def __init__(
        self, given: Any, inputs: Schema, feasible: Callable | None, rng: np.random.Generator
    ) -> None:
        self.inputs, self._feasible = inputs.including(given, "inputs"), feasible
        X = self.inputs.read(given, "inputs")
        table = given if isinstance(given, pd.DataFrame) else as_table(self.inputs, X)
        allowed = np.ones(len(X), bool) if feasible is None else _ask(feasible, table)
        if not allowed.any():
            raise ValueError("None of the candidates is feasible.")
        self._X, self._table = X[allowed], table[allowed]
        self.spread = rng.permutation(self._X)

    def contains(self, X: np.ndarray) -> np.ndarray:
        if self._feasible is None:
            return np.ones(len(X), bool)
        try:
            return _ask(self._feasible, as_table(self.inputs, X))
        except (KeyError, AttributeError):  # It reads a column that only the candidates have.
            return _among(X, self._X)

    def best(self, acquisition: Acquisition, promising: np.ndarray, taken: np.ndarray) -> np.ndarray:
        free = self._X[~_among(self._X, taken)]
        if not len(free):
            raise ValueError(_EXHAUSTED)
        return free[acquisition(free).argmax()]

    def table(self, X: np.ndarray) -> pd.DataFrame:
        return self._table.iloc[[(point == self._X).all(axis=1).argmax() for point in X]]


class Box(Domain):
    """A space, searched in the unit cube: by L-BFGS-B, and where gradients cannot lead, by random steps."""

    def __init__(self, space: Space, feasible: Callable | None, rng: np.random.Generator) -> None:
        self._space, self.inputs, self._feasible, self._rng = space.bounded(), space.inputs, feasible, rng
        self._discrete, engine = space.discrete, qmc.Sobol(len(space.margins), rng=rng)
        found = np.empty((0, len(space.margins)))
        while len(found) < _SPREAD_POINTS and engine.num_generated < _MOST_TRIED:
            levels = engine.random(engine.num_generated or _SPREAD_POINTS)
            found = np.vstack([found, levels[self._is_feasible(self._space.at(levels))]])
        if not len(found):
            raise ValueError(
                f"None of {_MOST_TRIED:,} points within inputs is feasible. Narrow the bounds. An equality, such as "
                "shares that add up to 1, needs a table of candidates, or a fit without one of its columns."
            )
        self._spread_levels, self.spread = found, self._space.at(found)

    def _is_feasible(self, X: np.ndarray) -> np.ndarray:
        if self._feasible is None or not len(X):
            return np.ones(len(X), bool)
        return _ask(self._feasible, self._space.table(X))

    def contains(self, X: np.ndarray) -> np.ndarray:
        inside = self._space.contains(X)
        inside[inside] = self._is_feasible(X[inside])
        return inside

    def table(self, X: np.ndarray) -> pd.DataFrame:
        return self._space.table(X)

    def _neighbors(self, levels: np.ndarray, count: int) -> np.ndarray:
        """Points × count × columns. Each moves some of the columns, by steps from a thousandth of the range to a third."""
        rng, shape = self._rng, (len(levels), count, levels.shape[1])
        steps = 10 ** rng.uniform(-3, -0.5, (*shape[:2], 1)) * rng.standard_normal(shape)
        moved = np.clip(levels[:, None] + steps, 0, 1)
        moved = np.where(self._discrete & (rng.random(shape) < 0.5), rng.random(shape), moved)
        chances = rng.random(shape)
        changed = chances <= np.maximum(rng.random((*shape[:2], 1)), chances.min(axis=-1, keepdims=True))
        return np.where(changed, moved, levels[:, None])

    def _maximize(self, acquisition: Acquisition, starts: np.ndarray) -> np.ndarray:
        """L-BFGS-B from all the starts, as one problem. A run that leaves the feasible set goes back along a line to its edge."""
        free, space = ~self._discrete, self._space
        if not free.any():
            return starts
        levels = starts.copy()

        def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
            levels[:, free] = flat.reshape(len(levels), -1)
            around = np.clip(levels + np.array([0, -1e-4, 1e-4])[:, None, None], 0, 1)
            X, below, above = space.at(around)
            values, gradient = acquisition.with_gradient(X)
            return -values.sum(), -(gradient * (above - below) / (around[2] - around[1]))[:, free].ravel()

        first = starts[:, free].ravel()
        bounds = [(0, 1)] * len(first)
        options = {"maxiter": _ITERATIONS, "maxfun": 2 * _ITERATIONS, "ftol": 1e-6}
        found = minimize(loss, first, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        levels[:, free] = found.x.reshape(len(levels), -1)
        if (outside := ~self._is_feasible(space.at(levels))).any():
            good, bad = starts[outside], levels[outside]
            for _ in range(_BISECTIONS):
                middle = (good + bad) / 2
                inside = self._is_feasible(space.at(middle))[:, None]
                good, bad = np.where(inside, middle, good), np.where(inside, bad, middle)
            levels[outside] = good
        return levels

    def best(self, acquisition: Acquisition, promising: np.ndarray, taken: np.ndarray) -> np.ndarray:
        def scores(levels: np.ndarray) -> np.ndarray:
            X = self._space.at(levels.reshape(-1, levels.shape[-1]))
            allowed, result = self._is_feasible(X) & ~_among(X, taken), np.full(len(X), -np.inf)
            if allowed.any():
                result[allowed] = acquisition(X[allowed])
            return np.nan_to_num(result, nan=-np.inf, neginf=-np.inf).reshape(levels.shape[:-1])

        def leading(levels: np.ndarray) -> np.ndarray:
            values = scores(levels)
            return levels[np.argsort(-values)[: min(_STARTS, np.isfinite(values).sum())]]

        def better(levels: np.ndarray, rivals: np.ndarray) -> np.ndarray:
            """`rivals` is points × count × columns."""
            both = np.concatenate([levels[:, None], rivals], axis=1)
            return both[np.arange(len(both)), scores(both).argmax(axis=1)]

        near = self._neighbors(self._space.levels(promising), _NEAR_POINTS // len(promising))
        levels = np.vstack([leading(self._spread_levels), leading(np.concatenate(near))])
        if not len(levels):
            raise ValueError(_EXHAUSTED)
        levels = better(levels, self._maximize(acquisition, levels)[:, None])
        if self._feasible is not None or self._discrete.any():
            for _ in range(_RANDOM_ROUNDS):
                levels = better(levels, self._neighbors(levels, _NEAR_POINTS // len(levels)))
        levels = leading(levels)[:1]
        return self._space.at(better(levels, self._maximize(acquisition, levels)[:, None]))[0]

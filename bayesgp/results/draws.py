"""The posterior as a weighted set of distinct hyperparameter values."""

import re
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import softmax

from bayesgp._utils.days import is_timed
from bayesgp._utils.parallel import thread_map, usable_cores
from bayesgp._utils.progress import Reporter
from bayesgp.likelihoods.bound import Conditional, Predictive
from bayesgp.model.problem import Problem
from bayesgp.priors.hyperparameters import Hyperparameter
from bayesgp.results.outcome import Points, per_output

_ENTRIES_AT_A_TIME = 5_000_000


def flatten(posterior: Any) -> Points:
    """A posterior's arrays, with the chains end to end."""
    return {name: v.values.reshape(-1, *v.shape[2:]) for name, v in posterior.data_vars.items()}


@dataclass(frozen=True, eq=False)
class Draws:
    """Equal draws, as after a rejected proposal, are kept once. `index` maps chain × draw to them."""

    problem: Problem
    points: list[dict[str, np.ndarray]]
    index: np.ndarray
    log_weights: np.ndarray | None = None  # Of each entry of `index`, if they are not all equal.

    @classmethod
    def of(cls, problem: Problem, posterior: Any, most: int | None = None) -> "Draws":
        """With `most`, at most so many draws, evenly spaced along the chains."""
        shape = (posterior.sizes["chain"], posterior.sizes["draw"])
        total = shape[0] * shape[1]
        chosen = np.arange(total)
        if most is not None and most < total:
            chosen, shape = np.linspace(0, total - 1, most).round().astype(int), (1, most)
        flat = {
            name: values[chosen] for name, values in flatten(posterior).items() if name in problem.unknowns
        }
        table = np.column_stack([np.zeros(len(chosen)), *(v.reshape(len(chosen), -1) for v in flat.values())])
        _, first, index = np.unique(table, axis=0, return_index=True, return_inverse=True)
        return cls(problem, [{name: v[k] for name, v in flat.items()} for k in first], index.reshape(shape))

    @cached_property
    def weights(self) -> np.ndarray:
        each = None if self.log_weights is None else softmax(self.log_weights, axis=None).ravel()
        totals = np.bincount(self.index.ravel(), each)
        return totals / totals.sum()

    @cached_property
    def middle(self) -> dict[str, np.ndarray]:
        """The draw nearest to the medians."""
        table = np.array([np.concatenate([np.zeros(1), *point.values()], axis=None) for point in self.points])
        ranks = table.argsort(axis=0).argsort(axis=0)[:, 1:]
        return self.points[int(np.abs(ranks - len(table) / 2).sum(axis=1).argmin())]

    @property
    def seconds(self) -> float:
        """Roughly how long it takes to factorise at all of them."""
        return len(self.points) * self.problem.cost[0]

    @cached_property
    def _near(self) -> Conditional | None:
        """Where the function is found by iteration, each draw's starts from that at the middle."""
        if self.problem.likelihood.exact or len(self.points) < 3:
            return None
        return self.problem.condition(self.middle)

    def conditional(self, k: int) -> Conditional:
        return self.problem.condition(self.points[k], self._near)

    def each(self, work: Callable[[int, Conditional], None], reporter: Reporter, only: Any = None) -> None:
        """Call `work` with the number and the conditional of each distinct draw, on all cores."""
        _ = self._near  # Before the threads start, so that it is found only once.

        def run(k: int) -> None:
            work(k, self.conditional(k))
            reporter.advance()

        chosen = range(len(self.points)) if only is None else only
        thread_map(run, chosen, usable_cores(None, self.problem.cost[1]) if len(chosen) > 1 else 1)

    def stack(
        self, of: Callable[[int, Conditional], list[Predictive]], reporter: Reporter
    ) -> list[Predictive]:
        """`of` gives distributions for one draw. Returns them with a first axis for the distinct draws."""
        stacks: list[Predictive] = []
        lock = threading.Lock()

        def work(k: int, conditional: Conditional) -> None:
            results = of(k, conditional)
            with lock:  # The first result shows the shapes.
                for result in results[len(stacks) :]:
                    empty = [np.empty((len(self.points), *array.shape)) for array in result.arrays]
                    stacks.append(result.like(empty))
            for stacked, result in zip(stacks, results, strict=True):
                for whole, array in zip(stacked.arrays, result.arrays, strict=True):
                    whole[k] = array

        self.each(work, reporter)
        return stacks

    def log_likelihoods(self, reporter: Reporter) -> np.ndarray:
        """log p(y | hyperparameters), in the shape of `index`."""
        values = np.empty(len(self.points))

        def work(k: int, conditional: Conditional) -> None:
            values[k] = self.problem.likelihood.log_marginal_at(conditional)

        self.each(work, reporter)
        return values[self.index]

    def average(self, of: Callable[[Conditional], np.ndarray], size: int, reporter: Reporter) -> Any:
        """The posterior mean of arrays of this size. Summing in order keeps it reproducible."""
        total, weights, batch = 0.0, self.weights, max(usable_cores(), _ENTRIES_AT_A_TIME // size)
        parts: dict[int, np.ndarray] = {}

        def work(k: int, conditional: Conditional) -> None:
            parts[k] = weights[k] * of(conditional)

        for start in range(0, len(weights), batch):
            self.each(work, reporter, only=range(start, min(start + batch, len(weights))))
            for k in sorted(parts):
                total += parts.pop(k)
        return total


def _stored_names(problem: Problem, tree: Any, posterior: Any) -> dict[str, str]:
    """The names of the GP's own variables in a larger model, which may have put a prefix on them.

    Where several GPs there would fit, the observed y tells which is meant.
    """
    own, y = [problem.label(h.name) for h in problem.learned], problem.label("y")
    observed: Any = tree.children.get("observed_data", {}) if isinstance(tree, xr.DataTree) else {}
    pattern = re.compile(rf"((?:.+::)?)((?:gp\d+_)?)(?:{'|'.join(map(re.escape, [y, *own]))})")
    prefixes = {match.groups() for name in (*posterior, *observed) if (match := pattern.fullmatch(name))}
    options = {}  # By the name of each GP's observed variable.
    for scope, number in prefixes:
        # Only the names that were taken already have the GP's number.
        names = {n: scope + number + n if scope + number + n in posterior else scope + n for n in own}
        if all(name in posterior for name in names.values()):
            options[scope + number + y] = names
    if len({tuple(names.values()) for names in options.values()}) > 1:
        values = per_output(problem.data.y)
        options = {key: names for key, names in options.items() if np.array_equal(observed.get(key), values)}
        if len(options) != 1:
            raise ValueError(
                "The posterior holds several GPs. Name each when you build it: bg.GP(..., name='first')."
            )
    return next(iter(options.values()), {})


def _are_shifted(found: Sequence, wanted: Sequence) -> bool:
    """Whether matching by position would give the draws of one name to another that the draws have elsewhere."""
    if not all(isinstance(label, str) for label in (*found, *wanted)):
        return False  # A file may hold other labels as text.
    known = set(found)
    return any(own != other and own in known for own, other in zip(wanted, found, strict=False))


def _shaped(name: str, array: xr.DataArray, h: Hyperparameter | None) -> np.ndarray:
    array = array.transpose("chain", "draw", ...)
    for dim, (own_dim, labels) in zip(array.dims[2:], h.coords.items() if h else (), strict=False):
        if dim not in array.coords:
            continue
        found = array[dim].values.tolist()
        if set(found) == set(labels):
            array = array.isel({dim: [found.index(label) for label in labels]})
        elif str(dim).endswith(own_dim) and _are_shifted(found, labels):
            raise ValueError(
                f"The draws of {name} are for {found[:10]}, and these data have {list(labels)[:10]}."
            )
    values = array.values.astype(float)
    if h is not None:
        if np.prod(values.shape[2:]) != np.prod(h.shape):
            raise ValueError(f"{name} has shape {values.shape[2:]} in each draw, and the GP needs {h.shape}.")
        values = values.reshape(*values.shape[:2], *h.shape)
    if not np.isfinite(values).all() or (h is not None and h.default.positive and (values < 0).any()):
        raise ValueError(f"Some draws of {name} are negative or not finite.")
    return values


def read_statistics(tree: xr.DataTree) -> Points:
    """The numbers in a tree's `sample_stats`, at the chains and draws of its posterior."""
    if not {"posterior", "sample_stats"} <= set(tree.children):
        return {}
    posterior, statistics = tree["posterior"].to_dataset(), tree["sample_stats"].to_dataset()
    for dim in ("chain", "draw"):
        if dim not in statistics.dims or not np.isin(posterior[dim], statistics[dim]).all():
            return {}
        if not np.array_equal(posterior[dim], statistics[dim]):  # The posterior alone was thinned.
            statistics = statistics.sel({dim: posterior[dim].values})
    return {
        str(name): array.transpose("chain", "draw", ...).values.copy()
        for name, array in statistics.data_vars.items()
        if {"chain", "draw"} <= set(array.dims) and array.dtype.kind in "biuf"
    }


def _same_numbers(a: Any, b: Any) -> bool:
    """One number stands for any count of equal ones."""
    a, b = np.ravel(a), np.ravel(b)
    return (a.size == b.size or 1 in (a.size, b.size)) and bool(np.all(a == b))


def ignored_values(problem: Problem, values: Mapping[str, Any]) -> list[str]:
    """The hyperparameters that the model fixes, and for which these values have other numbers."""
    fixed = {name: h.typical for name, h in problem.by_label.items() if not h.learned}
    shared = [name for name in fixed if name in values and name not in problem.unknowns]
    return [name for name in shared if not _same_numbers(values[name], fixed[name])]


def read_posterior(problem: Problem, tree: Any) -> Points:
    """The draws that a problem needs, from a DataTree, its posterior group, or a dictionary of one draw."""
    if isinstance(tree, dict):
        if any(map(is_timed, tree.values())):
            raise TypeError(
                "posterior takes plain numbers, as a fit reports them. Along dates, they are in days."
            )
        values = {name: np.asarray(value)[None, None] for name, value in tree.items()}
        tree = xr.Dataset(
            {k: (["chain", "draw", *(f"{k}{a}" for a in range(v.ndim - 2))], v) for k, v in values.items()}
        )
    posterior = tree["posterior"] if isinstance(tree, xr.DataTree) and "posterior" in tree.children else tree
    if not isinstance(posterior, xr.DataTree | xr.Dataset) or not {"chain", "draw"} <= set(posterior.dims):
        raise TypeError(
            "posterior must be a DataTree of draws, with chain and draw dimensions, as from pm.sample."
        )
    own: Mapping[str, Hyperparameter] = {problem.label(h.name): h for h in problem.learned}
    stored = {name: name for name in problem.unknowns} | _stored_names(problem, tree, posterior)
    if missing := [name for name in stored.values() if name not in posterior]:
        raise ValueError(f"The posterior lacks {missing}; it has {list(posterior.data_vars)}.")
    return {name: _shaped(name, posterior[key], own.get(name)) for name, key in stored.items()}  # type: ignore[arg-type]

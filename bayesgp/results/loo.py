"""Leave-one-out distributions. For given hyperparameters they need no refit."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import xarray as xr

from bayesgp._utils.progress import Reporter
from bayesgp.likelihoods.bound import Conditional, Predictive
from bayesgp.results.draws import Draws
from bayesgp.results.outcome import per_output, row_dims

MOST_ENTRIES = 20_000_000  # Rows × draws held at a time, and the most that `fit.idata` stores.
BYTES_TO_SAVE = 80  # For each entry: the terms, ArviZ's groups, and the file in memory.


class Terms(NamedTuple):
    """At each distinct draw."""

    rows: Predictive  # Of each row given the others: draws × rows × outputs.
    joint: np.ndarray  # log p(y | hyperparameters), which the same factorisations give.


def left_out(draws: Draws, rows: slice, reporter: Reporter) -> Terms:
    """A row is left out together with its copies."""
    problem, joint = draws.problem, np.empty(len(draws.points))
    counted = problem.observations.with_copies(np.arange(problem.data.rows))[rows]

    def of(k: int, conditional: Conditional) -> list[Predictive]:
        joint[k] = -sum(problem.likelihood.terms(conditional).values())
        return [problem.likelihood.leave_one_out(conditional).of_points(counted)]

    return Terms(draws.stack(of, reporter)[0], joint)


def groups(draws: Draws, distribution: Predictive) -> dict[str, xr.Dataset]:
    """What ArviZ needs for LOO and LOO-PIT. The predictive draws, too, are each given the other rows."""
    dims, coords = row_dims(draws.problem)
    coords = coords | {"chain": np.arange(len(draws.index)), "draw": np.arange(draws.index.shape[1])}
    arrays = {
        "posterior_predictive": distribution.random(draws.index, np.random.default_rng(0)),
        "log_likelihood": distribution.log_density(draws.problem.observations.y)[draws.index],
    }
    return {
        name: xr.Dataset({"y": (("chain", "draw", *dims), per_output(values))}, coords)
        for name, values in sorted(arrays.items())
    }


def blocks(draws: Draws, reporter: Reporter) -> Iterator[Predictive]:
    """The distributions of `left_out`, for as many rows at a time as the memory bound allows."""
    y = draws.problem.observations.y
    size = max(1, MOST_ENTRIES // (draws.index.size * y.shape[1]))
    reporter.stage("Leaving out each row", len(draws.points) * -(-len(y) // size))
    for start in range(0, len(y), size):
        yield left_out(draws, slice(start, start + size), reporter).rows

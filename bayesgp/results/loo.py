"""Leave-one-out distributions. For given hyperparameters they need no refit."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import xarray as xr

from bayesgp._utils.blocks import slices
from bayesgp._utils.progress import Reporter
from bayesgp.likelihoods.bound import Conditional, Predictive
from bayesgp.results.draws import Draws
from bayesgp.results.outcome import per_output, row_dims

MOST_ENTRIES = 20_000_000  # Rows × draws held at a time, and the most that `fit.idata` stores.
BYTES_TO_SAVE = 80  # For each entry: the terms, ArviZ's groups, and the file in memory.


class Terms(NamedTuple):
    rows: Predictive  # Of each row given the others: distinct draws × rows × outputs.
    joint: np.ndarray | None  # log p(y | hyperparameters) by chain and draw, if it was asked for.


def left_out(draws: Draws, rows: slice, reporter: Reporter, with_joint: bool = False) -> Terms:
    """A row is left out together with its copies. The joint likelihood comes from the same factorisations."""
    problem, joint = draws.problem, np.empty(len(draws.points))
    counted = problem.observations.with_copies(np.arange(problem.data.rows))[rows]

    def of(k: int, conditional: Conditional) -> list[Predictive]:
        if with_joint:
            joint[k] = problem.likelihood.log_marginal_at(conditional)
        return [problem.likelihood.leave_one_out(conditional).of_points(counted)]

    (distribution,) = draws.stack(of, reporter)
    return Terms(distribution, joint[draws.index] if with_joint else None)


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
    parts = slices(len(y), size)
    reporter.stage("Leaving out each row", len(draws.points) * len(parts))
    for rows in parts:
        yield left_out(draws, rows, reporter).rows

"""Leave-one-out terms. For given hyperparameters they are exact."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from bayesgp._compiler.arrays import LOG_TWO_PI
from bayesgp._utils.progress import Reporter
from bayesgp.results.draws import Draws
from bayesgp.results.outcome import per_output, row_dims
from bayesgp.solvers.base import Factorization

MOST_ENTRIES = 20_000_000  # Rows × draws held at a time, and the most that `fit.idata` stores.
BYTES_TO_SAVE = 80  # For each entry: the terms, ArviZ's groups, and the file in memory.


def conditionals(draws: Draws, rows: slice, reporter: Reporter) -> tuple[np.ndarray, np.ndarray]:
    """For each distinct draw and row, y less its mean given the other rows, and the sd of that.

    A row is left out together with its copies.
    """
    observations = draws.problem.observations
    counted = observations.with_copies(np.arange(draws.problem.data.rows))[rows]
    scaled_outputs = 1 if draws.problem.scale is None else observations.y.shape[1]
    errors = np.empty((len(draws.points), len(counted), observations.y.shape[1]))
    sds = np.empty((len(draws.points), len(counted), scaled_outputs))

    def work(k: int, factorization: Factorization) -> None:
        precision, scale = factorization.inverse_diagonal()[counted, None], factorization.draw.scale
        errors[k] = scale * factorization.solved()[counted] / precision
        sds[k] = scale[:scaled_outputs] / np.sqrt(precision)

    draws.each(work, reporter)
    return errors, sds


def log_densities_of(errors: np.ndarray, sds: np.ndarray) -> np.ndarray:
    return -0.5 * ((errors / sds) ** 2 + LOG_TWO_PI) - np.log(sds)


def groups(draws: Draws, terms: tuple[np.ndarray, np.ndarray]) -> dict[str, xr.Dataset]:
    """What ArviZ needs for LOO and LOO-PIT. The predictive draws, too, are each given the other rows."""
    (errors, sds), (dims, coords) = terms, row_dims(draws.problem)
    coords = coords | {"chain": np.arange(len(draws.index)), "draw": np.arange(draws.index.shape[1])}
    replicates = np.random.default_rng(0).standard_normal((*draws.index.shape, *errors.shape[1:]))
    replicates *= sds[draws.index]
    replicates += (draws.problem.observations.y - errors)[draws.index]
    arrays = {
        "log_likelihood": log_densities_of(errors, sds)[draws.index],
        "posterior_predictive": replicates,
    }
    return {
        name: xr.Dataset({"y": (("chain", "draw", *dims), per_output(v))}, coords)
        for name, v in arrays.items()
    }


def blocks(draws: Draws, reporter: Reporter) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """`conditionals` for as many rows at a time as the memory bound allows."""
    y = draws.problem.observations.y
    size = max(1, MOST_ENTRIES // (draws.index.size * y.shape[1]))
    reporter.stage("Leaving out each row", len(draws.points) * -(-len(y) // size))
    for start in range(0, len(y), size):
        yield conditionals(draws, slice(start, start + size), reporter)

"""What a worker is sent, what it does, and what it sends back."""

import pickle
import warnings
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import pandas as pd
import xarray as xr

from bayesgp._utils.errors import FitWarning
from bayesgp._utils.parallel import one_blas_thread
from bayesgp.data import Data
from bayesgp.methods import fit_by
from bayesgp.model.anchors import Anchors
from bayesgp.storage.encoding import encode_specification

# One copy of the specification in each worker, so that PyMC variables in it keep their compiled code.
_specification = lru_cache(maxsize=8)(pickle.loads)


@dataclass(frozen=True, eq=False)
class Job:
    """One group's fit. `gp` is pickled by value, so that lambdas and classes from a notebook reach any executor."""

    gp: bytes
    method: str
    X: pd.DataFrame
    y: pd.DataFrame
    options: dict[str, Any]
    stamp: str | None = None  # If given, the worker also returns the fit as a file that bears this stamp.


@dataclass(frozen=True, eq=False)
class Result:
    """A fit without its specification, which the caller has. The caller writes `file`, so workers need no shared disk."""

    data: Data
    anchors: Anchors
    tree: xr.DataTree
    file: bytes | None
    chosen: dict[str, Any] | None  # The encoded specification, where `bg.auto` chose it.


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def work(job: Job) -> Result | str:
    """Fit one group. A failure comes back as text, since not every exception can be pickled."""
    try:
        with one_blas_thread, warnings.catch_warnings(action="ignore", category=FitWarning):
            fit = fit_by(job.method, _specification(job.gp), job.X, job.y, **job.options)
            if fit.interrupted:
                return "The worker was interrupted."
            file = None
            if job.stamp is not None:
                fit._tree.attrs["stamp"] = job.stamp
                file = fit._to_bytes()
        chosen = encode_specification(fit.gp) if fit.choices else None
        return Result(fit.data, fit._anchors, fit._tree, file, chosen)
    except Exception as error:
        return describe(error)

"""`fit_many`, and the `Fits` that it returns."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cloudpickle
import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from bayesgp._utils.checks import check_count
from bayesgp._utils.errors import FitWarning, suggestion, warn
from bayesgp._utils.files import write_atomically
from bayesgp._utils.parallel import usable_cores
from bayesgp._utils.progress import reporting
from bayesgp.fit import Fit
from bayesgp.gp import GP
from bayesgp.many import folder, scheduling
from bayesgp.many.jobs import Job, Result, describe, work
from bayesgp.methods import check_method
from bayesgp.results import summary
from bayesgp.storage.encoding import encode_specification, externals

_WORKER_BYTES = 5e8  # A process with PyMC and numba loaded.
_FEW_ROWS, _FEW_GROUPS = 1000, 20


@dataclass(frozen=True, eq=False, repr=False)
class Fits(Mapping):
    """The fit of each group that succeeded, by the group's label, in the table's order.

    `failures` gives the reason for each of the others, `paths` the saved files, and `reused` the
    groups that an earlier run had finished.
    """

    _fits: dict[Any, Fit]
    _labels: pd.Index
    failures: dict[Any, str]
    paths: dict[Any, Path]
    reused: list[Any]

    def __getitem__(self, key: Any) -> Fit:
        if key in self.failures:
            raise KeyError(f"The group {key!r} failed. {self.failures[key]}")
        return self._fits[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._fits)

    def __len__(self) -> int:
        return len(self._fits)

    def summary(self) -> pd.DataFrame:
        """A row for every group: its estimates, or posterior means and sds, and its notes or its error."""
        estimates, remarks = [], []
        for key in self._labels:
            row: dict[str, Any] = {}
            remark = {"converged": False, "notes": "", "error": self.failures.get(key, "")}
            if (fit := self._fits.get(key)) is not None:
                for name, values in summary.columns(fit.posterior, 2).items():
                    row |= {name: values.mean()} | ({f"sd({name})": values.std()} if values.size > 1 else {})
                remark |= {"converged": fit.converged, "notes": " ".join(fit.notes)}
            estimates.append(row)
            remarks.append(remark)
        return pd.concat([pd.DataFrame(rows, self._labels) for rows in (estimates, remarks)], axis=1)

    def __repr__(self) -> str:
        return f"<Fits: {len(self)} fitted ({len(self.reused)} reused), {len(self.failures)} failed>"


def _names(columns: Any, table: pd.DataFrame) -> list:
    names = list(columns) if isinstance(columns, list | tuple | pd.Index) else [columns]
    for name in names:
        if name not in table.columns:
            known = [str(column) for column in table.columns]
            raise ValueError(
                f"The table has no column {name!r}; it has {known}.{suggestion(str(name), known)}"
            )
    return names


def _groups(table: pd.DataFrame, by: list) -> dict[Any, pd.DataFrame]:
    if not len(table):
        raise ValueError("The table has no rows.")
    if (unlabelled := table[by].isna().any(axis=1).to_numpy()).any():
        raise ValueError(
            f"{unlabelled.sum()} row(s) have no value in {by}, from row {unlabelled.argmax()} on."
        )
    return dict(iter(table.groupby(by if len(by) > 1 else by[0], sort=False, observed=True)))


def fit_many(
    gp: GP,
    table: Any,
    x: str | Sequence[str],
    y: str | Sequence[str],
    by: str | Sequence[str],
    *,
    yerr: str | None = None,
    method: str = "auto",
    executor: Any = None,
    out: str | os.PathLike | None = None,
    cores: int | None = None,
    random_seed: int | None = 0,
    progressbar: bool = True,
    **options: Any,
) -> Fits:
    """Fit `gp` to each group of rows in a pandas or Polars table. A group that fails does not stop the rest.

    Parameters
    ----------
    x, y, by, yerr
        The names of the columns with the inputs, the outputs, the group labels and the known errors.
    method
        A sampler of `GP.sample` ("auto", "nuts" or "independence"), "map", or "ml" (type-II maximum likelihood).
    executor
        Any `concurrent.futures` executor, or a Dask client. By default, a local process on each of `cores`;
        a few small point fits run in this process.
    out
        A folder. Each fit is saved there as it ends, and a rerun reuses those whose data, specification,
        method, options and seed are unchanged.
    random_seed
        A group's own seed depends on this and on its label alone.
    options
        More keywords for `GP.sample` or `GP.find_MAP`.
    """
    if not isinstance(gp, GP):
        raise TypeError(f"gp must be a bg.GP, such as bg.GP(bg.Matern52()), not {gp!r}.")
    if random_seed is not None and not isinstance(random_seed, int | np.integer):
        raise TypeError(f"random_seed must be a whole number or None, not {random_seed!r}.")
    method = check_method(method, options)
    check_count(cores, "cores")
    if not isinstance(table, pd.DataFrame):
        table = (
            pd.DataFrame(table)
            if isinstance(table, dict)
            else nw.from_native(table, eager_only=True).to_pandas()
        )
    x, y, by, errors = (_names(columns, table) for columns in (x, y, by, [] if yerr is None else yerr))
    groups, pickled = _groups(table[list(dict.fromkeys(x + y + by + errors))], by), cloudpickle.dumps(gp)
    if out is not None:
        (out := Path(out).expanduser()).mkdir(parents=True, exist_ok=True)

    jobs: dict[Any, Job] = {}
    results: dict[Any, Fit | str] = {}
    paths: dict[Any, Path] = {}

    def plan(key: Any, rows: pd.DataFrame) -> None:
        seed = None if random_seed is None else int(folder.digest([random_seed, key])[:16], 16)
        own = {
            "yerr": rows[errors] if errors else None,
            "random_seed": seed,
            "cores": 1,
            "progressbar": False,
        }
        job = Job(pickled, method, rows[x], rows[y], options | own)
        if out is not None:
            try:
                stamp = folder.stamp(gp, key, job)
            except Exception as error:
                results[key] = describe(error)
                return
            job, paths[key] = replace(job, stamp=stamp), Path(out, folder.file_name(key, stamp))
            if (earlier := folder.reuse(paths[key], stamp, gp)) is not None:
                results[key] = earlier
                return
        jobs[key] = job

    def finish(key: Any, result: Result | str) -> None:
        if isinstance(result, Result) and result.file is not None:
            write_atomically(paths[key], result.file)
        results[key] = (
            result if isinstance(result, str) else Fit._unbuilt(gp, result.data, result.anchors, result.tree)
        )
        reporter.advance()

    # Threads that change the warning filters side by side can leave them changed; this puts them back.
    with reporting(progressbar) as reporter, warnings.catch_warnings(action="ignore", category=FitWarning):
        reporter.stage(f"Preparing {len(groups):,} groups", len(groups))
        for key, rows in groups.items():
            plan(key, rows)
            reporter.advance()
        reused = [key for key, result in results.items() if isinstance(result, Fit)]
        reporter.stage(
            f"Fitting {len(jobs):,} groups" + f" ({len(reused):,} more are saved)" * bool(reused), len(jobs)
        )
        executor = executor.get_executor(pure=False) if hasattr(executor, "get_executor") else executor
        workers = usable_cores(cores, bytes_each=_WORKER_BYTES)
        own_code = any(externals(encode_specification(gp)))
        quick = (
            method in ("ml", "map")
            and sum(map(len, groups.values())) <= _FEW_ROWS
            and len(groups) <= _FEW_GROUPS
        )
        if executor is None and quick and not own_code:  # These end before a worker would have started.
            for key, job in jobs.items():
                finish(key, work(job))
            broke = False
        else:
            broke = scheduling.run(work, jobs, executor, min(workers, len(groups)), finish, fresh=own_code)

    fits = {key: result for key in groups if isinstance(result := results[key], Fit)}
    failures = {key: result for key in groups if isinstance(result := results[key], str)}
    _warn(fits, failures, broke)
    labels = pd.Index(list(groups)).set_names(by)
    return Fits(fits, labels, failures, {key: paths[key] for key in fits if key in paths}, reused)


def _warn(fits: dict[Any, Fit], failures: dict[Any, str], broke: bool) -> None:
    if broke:
        warn("A worker died and broke the executor, so local processes fitted the remaining groups.")
    if failures:
        key, reason = next(iter(failures.items()))
        warn(f"{len(failures)} group(s) failed; see `.failures`. The first is {key!r}. {reason}")
    if noted := [key for key, fit in fits.items() if fit.notes]:
        warn(
            f"{len(noted)} fit(s) have notes; see `.summary()`. The first is {noted[0]!r}. {fits[noted[0]].notes[0]}"
        )

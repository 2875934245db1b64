"""`fit_many`, and the `Fits` that it returns."""

import copy
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import cloudpickle
import narwhals.stable.v2 as nw
import pandas as pd

from bayesgp._utils.checks import check_count, is_integer
from bayesgp._utils.errors import FitWarning, suggestion, warn
from bayesgp._utils.files import write_atomically
from bayesgp._utils.parallel import usable_cores
from bayesgp._utils.progress import Reporter, reporting
from bayesgp.automatic.search import Auto, split_options
from bayesgp.fit import Fit
from bayesgp.gp import GP
from bayesgp.many import folder, scheduling
from bayesgp.many.jobs import Job, Result, describe, work
from bayesgp.methods import check_method
from bayesgp.results import summary
from bayesgp.storage.encoding import encode_specification, externals

_WORKER_BYTES = 5e8  # A process with PyMC and numba loaded.
# Point fits of no more rows and groups than these, in all, end before a worker would have started.
_FEW_ROWS, _FEW_GROUPS = 1000, 20


@dataclass(frozen=True, eq=False, repr=False)
class Fits(Mapping):
    """What `fit_many` returns: a mapping from each group's label to its `Fit`, in the table's order.

    Attributes
    ----------
    failures : dict
        The reason for each group that failed, and so has no fit.
    paths : dict
        The saved file of each group.
    reused : list
        The groups that an earlier run had finished.

    Examples
    --------
    >>> nile = bg.datasets.nile().assign(half=["early"] * 50 + ["late"] * 50)
    >>> fits = bg.fit_many(bg.GP(bg.Matern52()), nile, "year", "volume", "half", method="map")
    >>> fits["late"].data.rows, fits.failures
    (50, {})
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

    def forecast(self, steps: int, prob: float = 0.95, **options: Any) -> pd.DataFrame:
        """Forecast every group that was fitted.

        Parameters
        ----------
        steps : int
            How many steps past each group's last row.
        prob, **options
            As in `Fit.predict`.

        Returns
        -------
        pandas.DataFrame
            One table, indexed by the group's label.

        Examples
        --------
        >>> nile = bg.datasets.nile().assign(half=["early"] * 50 + ["late"] * 50)
        >>> fits = bg.fit_many(bg.GP(bg.Matern52()), nile, "year", "volume", "half", method="map")
        >>> fits.forecast(1)["year"].to_dict()
        {'early': 1921.0, 'late': 1971.0}
        """
        if not self._fits:
            raise ValueError("No group has a fit to forecast from. `summary()` says why each one failed.")
        # A copy, or thousands of fits would each keep the graph that it builds.
        parts = [copy.copy(fit).forecast(steps, prob, **options).to_dataframe() for fit in self.values()]
        labels = self._labels[[key in self._fits for key in self._labels]]
        return pd.concat(parts).set_axis(labels.repeat([len(part) for part in parts]))

    def summary(self) -> pd.DataFrame:
        """A table with a row for every group, including those that failed.

        Returns
        -------
        pandas.DataFrame
            The estimates, or posterior means and sds, and then `converged`, `notes` and `error`.

        Examples
        --------
        >>> nile = bg.datasets.nile().assign(half=["early"] * 50 + ["late"] * 50)
        >>> fits = bg.fit_many(bg.GP(bg.Matern52()), nile, "year", "volume", "half", method="map")
        >>> fits.summary()["converged"].to_dict()
        {'early': True, 'late': True}
        """
        estimates, remarks = [], []
        for key in self._labels:
            row: dict[str, Any] = {}
            remark = {"converged": False, "notes": "", "error": self.failures.get(key, "")}
            if (fit := self._fits.get(key)) is not None:
                for name, values in summary.columns(fit.posterior, 2).items():
                    row[name] = values.mean()
                    if values.size > 1:
                        row[f"sd({name})"] = values.std()
                remark |= {"converged": fit.converged, "notes": " ".join(fit.notes)}
            estimates.append(row)
            remarks.append(remark)
        return pd.concat([pd.DataFrame(rows, self._labels) for rows in (estimates, remarks)], axis=1)

    def __repr__(self) -> str:
        return f"<Fits: {len(self)} fitted ({len(self.reused)} reused), {len(self.failures)} failed>"


def _as_pandas(table: Any) -> pd.DataFrame:
    if isinstance(table, pd.DataFrame):
        return table
    if isinstance(table, dict):
        return pd.DataFrame(table)
    return nw.from_native(table, eager_only=True).to_pandas()


def _names(columns: Any, table: pd.DataFrame) -> list:
    names = list(columns) if isinstance(columns, list | tuple | pd.Index) else [columns]
    for name in names:
        if name not in table.columns:
            known = [str(column) for column in table.columns]
            raise ValueError(
                f"The table has no column {name!r}; it has {known}.{suggestion(str(name), known)}"
            )
    return names


def split_groups(table: pd.DataFrame, by: list) -> dict[Any, pd.DataFrame]:
    """The rows of each group, in the table's order. With several columns in `by`, a label is a tuple."""
    if not len(table):
        raise ValueError("The table has no rows.")
    unlabelled = table[by].isna().any(axis=1).to_numpy()
    if unlabelled.any():
        raise ValueError(
            f"{unlabelled.sum()} row(s) have no value in {by}, from row {unlabelled.argmax()} on."
        )
    return dict(iter(table.groupby(by if len(by) > 1 else by[0], sort=False, observed=True)))


def _seed_of_group(random_seed: int | None, key: Any) -> int | None:
    if random_seed is None:
        return None
    return int(folder.digest([random_seed, key])[:16], 16)  # 64 bits.


def _known_part(model: GP | Auto) -> GP:
    """The model, or one with the settings that `Auto` is not to choose."""
    return model if isinstance(model, GP) else model.stand_in


class _Batch:
    """The groups of one call of `fit_many`: the jobs to run, and the fit or the failure of each as it ends."""

    def __init__(self, gp: GP | Auto, out: Path | None, reporter: Reporter) -> None:
        self._gp, self._out, self._reporter = gp, out, reporter
        self.jobs: dict[Any, Job] = {}
        self.fits: dict[Any, Fit] = {}
        self.failures: dict[Any, str] = {}
        self.paths: dict[Any, Path] = {}

    def add(self, key: Any, job: Job) -> None:
        """Queue a group's job, unless an earlier run has saved its fit."""
        if self._out is None:
            self.jobs[key] = job
            return
        try:
            stamp = folder.stamp(self._gp, key, job)
        except Exception as error:  # The stamp reads the group's data, which may be faulty.
            self.failures[key] = describe(error)
            return
        self.paths[key] = self._out / folder.file_name(key, stamp)
        earlier = folder.reuse(self.paths[key], stamp, self._gp)
        if earlier is None:
            self.jobs[key] = replace(job, stamp=stamp)
        else:
            self.fits[key] = earlier

    def run(self, executor: Any, workers: int, quick: bool) -> bool:
        """Run the queued jobs: in this process if they are `quick`. Returns whether the user's executor broke."""
        if hasattr(executor, "get_executor"):  # A Dask client.
            executor = executor.get_executor(pure=False)
        has_user_code = any(externals(encode_specification(_known_part(self._gp))))
        if executor is None and quick and not has_user_code:
            for key, job in self.jobs.items():
                self._finish(key, work(job))
            return False
        return scheduling.run(work, self.jobs, executor, workers, self._finish, fresh=has_user_code)

    def _finish(self, key: Any, result: Result | str) -> None:
        if isinstance(result, str):
            self.failures[key] = result
        else:
            if result.file is not None:
                write_atomically(self.paths[key], result.file)
            gp = self._gp if isinstance(self._gp, GP) else self._gp.chosen(result.chosen or {})
            self.fits[key] = Fit._unbuilt(gp, result.data, result.anchors, result.tree)
        self._reporter.advance()


def fit_many(
    gp: GP | Auto | str,
    table: Any,
    x: str | Sequence[str],
    y: str | Sequence[str],
    by: str | Sequence[str],
    *,
    yerr: str | None = None,
    exposure: str | None = None,
    trials: str | None = None,
    censored: str | None = None,
    method: str = "auto",
    executor: Any = None,
    out: str | os.PathLike | None = None,
    cores: int | None = None,
    random_seed: int | None = 0,
    progressbar: bool = True,
    **options: Any,
) -> Fits:
    """Fit a model to each group of rows in a table. A group that fails does not stop the rest.

    Parameters
    ----------
    gp : GP or "auto"
        The model, or "auto" to choose one for each group, as `bg.auto` does.
    table : pandas or Polars table
        The rows of all the groups.
    x, y, by : str or list of str
        The names of the columns with the inputs, the outputs and the group labels.
    yerr, exposure, trials, censored : str, optional
        The name of the column with each, as `GP` describes them.
    method : str
        A sampler of `GP.sample` ("auto", "nuts" or "independence"), "map", or "ml" (type-II maximum
        likelihood).
    executor : optional
        Any `concurrent.futures` executor, or a Dask client. By default, local processes; a few small point
        fits run in this process.
    out : str or path, optional
        A folder. Each fit is saved there as it ends, and a rerun reuses those whose data, specification,
        method, options and seed are unchanged.
    cores : int, optional
        The most local processes. By default, one for each core.
    random_seed : int, optional
        A group's own seed depends on this and on its label alone.
    progressbar : bool
        Whether to show progress.
    **options
        More keywords for `GP.sample` or `GP.find_MAP`, or for `bg.auto`.

    Returns
    -------
    Fits
        Each group's `Fit`, by its label.

    Examples
    --------
    >>> nile = bg.datasets.nile().assign(half=["early"] * 50 + ["late"] * 50)
    >>> bg.fit_many(bg.GP(bg.Matern52()), nile, x="year", y="volume", by="half", method="map")
    <Fits: 2 fitted (0 reused), 0 failed>
    """
    model: Any = gp
    if gp == "auto":
        model, options = split_options(options)
    if not isinstance(model, GP | Auto):
        raise TypeError(f"gp must be a bg.GP, such as bg.GP(bg.Matern52()), or 'auto', not {gp!r}.")
    if random_seed is not None and not is_integer(random_seed):
        raise TypeError(f"random_seed must be a whole number or None, not {random_seed!r}.")
    method = check_method(method, options)
    check_count(cores, "cores")
    table = _as_pandas(table)
    x, y, by = _names(x, table), _names(y, table), _names(by, table)
    given = {"yerr": yerr, "exposure": exposure, "trials": trials, "censored": censored}
    row_columns = {kind: _names(name, table) for kind, name in given.items() if name is not None}
    used = list(dict.fromkeys(chain(x, y, by, *row_columns.values())))
    table = table[used]
    if isinstance(model, Auto) and model.takes_classes(table[y], bool(row_columns)):
        model = Auto({"likelihood": "bernoulli", **model.held})
    # A group that has only one class must still know which of the two it is.
    if _known_part(model).likelihood.classes:
        table = table.astype(dict.fromkeys(y, "category"))
    groups = split_groups(table, by)
    pickled = cloudpickle.dumps(model)
    if out is not None:
        out = Path(out).expanduser()
        out.mkdir(parents=True, exist_ok=True)

    # Threads that change the warning filters side by side can leave them changed; this puts them back.
    with reporting(progressbar) as reporter, warnings.catch_warnings(action="ignore", category=FitWarning):
        batch = _Batch(model, out, reporter)
        reporter.stage(f"Preparing {len(groups):,} groups", len(groups))
        for key, rows in groups.items():
            group_options = {
                **{kind: rows[names] for kind, names in row_columns.items()},
                "random_seed": _seed_of_group(random_seed, key),
                "cores": 1,
                "progressbar": False,
            }
            batch.add(key, Job(pickled, method, rows[x], rows[y], options | group_options))
            reporter.advance()
        reused = list(batch.fits)

        stage = f"Fitting {len(batch.jobs):,} groups"
        if reused:
            stage += f" ({len(reused):,} more are saved)"
        reporter.stage(stage, len(batch.jobs))
        workers = min(usable_cores(cores, bytes_each=_WORKER_BYTES), len(groups))
        quick = method in ("ml", "map") and len(table) <= _FEW_ROWS and len(groups) <= _FEW_GROUPS
        broke = batch.run(executor, workers, quick)

    # The jobs end in any order, and the results are in the table's.
    fits = {key: batch.fits[key] for key in groups if key in batch.fits}
    failures = {key: batch.failures[key] for key in groups if key in batch.failures}
    paths = {key: batch.paths[key] for key in fits if key in batch.paths}
    _warn(fits, failures, broke)
    return Fits(fits, pd.Index(list(groups)).set_names(by), failures, paths, reused)


def _warn(fits: dict[Any, Fit], failures: dict[Any, str], broke: bool) -> None:
    if broke:
        warn("A worker died and broke the executor, so local processes fitted the remaining groups.")
    if failures:
        key, reason = next(iter(failures.items()))
        warn(f"{len(failures)} group(s) failed; see `.failures`. The first is {key!r}. {reason}")
    if noted := [key for key, fit in fits.items() if fit._warnings]:
        warn(
            f"{len(noted)} fit(s) have notes; see `.summary()`. The first is {noted[0]!r}. {fits[noted[0]].notes[0]}"
        )

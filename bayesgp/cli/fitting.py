"""`bayesgp fit`: from a file to a folder of results."""

import copy
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from bayesgp._utils.checks import check_prob
from bayesgp._utils.errors import FitWarning
from bayesgp._utils.files import write_atomically
from bayesgp._utils.progress import reporting
from bayesgp.automatic.search import Auto
from bayesgp.cli import output, report
from bayesgp.cli.expressions import parse
from bayesgp.cli.reading.layout import Kind, Layout
from bayesgp.cli.reading.tables import read_table
from bayesgp.data import is_among
from bayesgp.gp import GP
from bayesgp.likelihoods.families import BY_NAME
from bayesgp.likelihoods.transformed import TRANSFORMS
from bayesgp.many.folder import digest
from bayesgp.many.groups import Fits, fit_many, split_groups
from bayesgp.methods import check_method, fit_by
from bayesgp.model.means import covariate_names
from bayesgp.storage.encoding import encode_specification

_WORDS = {
    "mean": ("constant", "linear"),
    "solver": ("auto",),
    "likelihood": tuple(BY_NAME),
    "transform": (*TRANSFORMS, "none"),
}

_FOLLOWING_FILES = ("predictions.csv", "coefficients.csv", "report.html")  # They follow from the fits.


def specification(
    x: list[str], kernel: str | None, covariates: list[str], texts: dict[str, str]
) -> tuple[GP | Auto, list[str]]:
    """The model, and all its input columns. `texts` has the options that were given for keywords of `GP`.

    The kernel leaves out the covariates that are not among `x`.
    """
    if covariates and "mean" in texts:
        raise ValueError("--covariate sets the mean, so it does not go with --mean.")
    settings = {
        key: parse(text, f"--{key.replace('_', '-')}", _WORDS.get(key, ())) for key, text in texts.items()
    }
    settings |= {"mean": covariates} if covariates else {}
    if settings.get("transform") == "none":
        settings["transform"] = None
    if kernel is None or kernel.strip().lower() == "auto":
        auto = Auto(settings)
        return auto, [*x, *(name for name in covariate_names(auto.stand_in.mean) if name not in x)]
    gp = GP(parse(kernel, "--kernel"), **settings)
    labels = sorted(name for name in gp.kernel.categorical_columns() if isinstance(name, str))
    read = x + [name for name in labels if name not in x]
    others = [name for name in covariate_names(gp.mean) if name not in read]
    if others and gp.kernel.columns is None and gp.kernel.reads_columns:
        own = [name for name in read if name in x or gp.kernel.children]
        gp = replace(gp, kernel=gp.kernel._with(columns=tuple(own)))
    return gp, read + others


@dataclass(frozen=True, eq=False)
class Request:
    """What `bayesgp fit` is asked to read and to fit."""

    data: Path
    layout: Layout
    model: GP | Auto
    x: list[str]
    y: str
    row_columns: dict[str, str]  # The column for each kind of row data, such as yerr.
    by: list[str]
    categories: list[str]
    method: str
    options: dict[str, Any]
    prob: float

    def __post_init__(self) -> None:
        check_method(self.method, self.options)
        check_prob(self.prob, "--prob")
        names = [*self.by, *self.x, self.y, *self.row_columns.values()]
        if unknown := [name for name in self.categories if name not in self.x]:
            raise ValueError(f"--category {unknown[0]!r} is not among the inputs, {self.x}.")
        for name in names:
            if names.count(name) > 1:
                options = ", ".join(f"--{key}" for key in ("x", "y", *self.row_columns))
                raise ValueError(f"The column {name!r} is given twice among {options} and --by.")

    @property
    def gp(self) -> GP:
        """As much of the model as is known before it is fitted."""
        return self.model if isinstance(self.model, GP) else self.model.stand_in

    @property
    def title(self) -> str:
        title = f"{self.y} against {', '.join(self.x)}"
        return f"{title}, by {', '.join(self.by)}" if self.by else title

    @property
    def _kind_of_y(self) -> Kind:
        if self.gp.likelihood.classes:
            return "category"
        if isinstance(self.model, Auto) and "likelihood" not in self.model.held:
            return "number or class"
        return "number"

    def read(self) -> tuple[pd.DataFrame, list[str]]:
        """The table, and the notes from reading it."""
        categorical = self.gp.kernel.categorical_columns()
        kinds: dict[str, Kind] = dict.fromkeys(self.by, "category")
        for k, name in enumerate(self.x):
            kinds[name] = "category" if is_among(categorical, name, k, len(self.x)) else "quantity"
        kinds |= dict.fromkeys(self.categories, "category")
        kinds[self.y] = self._kind_of_y
        kinds |= dict.fromkeys(self.row_columns.values(), "number")
        table, notes = read_table(self.data, kinds, self.layout)
        for name in self.categories:
            numbers = pd.to_numeric(table[name], errors="coerce")  # As numbers, 2 comes before 10.
            faithful = numbers.notna().all() and (numbers.astype(str) == table[name].astype(str)).all()
            table[name] = (numbers if faithful else table[name]).astype("category")
        if self.gp.likelihood.classes or table[self.y].dtype == "category":
            table[self.y] = _classes(table[self.y])
        return table, notes


def _classes(labels: pd.Series) -> pd.Series:
    """Labels as they are, unless all are spellings of 0 and 1. A group with one class then still says which it is."""
    numbers = pd.to_numeric(
        labels.astype(str).str.lower().replace({"false": "0", "true": "1"}), errors="coerce"
    )
    return numbers if numbers.isin([0, 1]).all() else labels


def run(request: Request, out: Path, overwrite: bool, cores: int | None) -> None:
    table, notes = request.read()
    record = out / "fits" / "request.txt"  # Holds the stamp of the last run by groups.
    stamp = _stamp(request, table) if request.by else None
    main_result = "summary.csv" if request.by else "fit.nc"
    results = [out / name for name in (main_result, *_FOLLOWING_FILES)]

    def may_replace() -> bool:
        resumes = record.exists() and record.read_text() == stamp
        return overwrite or resumes

    with (
        output.reserved(results, may_replace, inputs=[request.data]),
        warnings.catch_warnings(action="ignore", category=FitWarning),  # The summary prints them as notes.
    ):
        for note in notes:
            output.tell(note)
        if stamp is None:
            record.unlink(missing_ok=True)
            _fit_table(request, table, notes, out, cores)
        else:
            _fit_groups(request, table, notes, out, cores, record, stamp)


def _stamp(request: Request, table: pd.DataFrame) -> str:
    """Equal for runs that give the same results, so that the later may replace the earlier unasked."""
    contents = pd.util.hash_pandas_object(table).to_numpy().sum()
    names = [request.x, request.y, request.row_columns, request.by, *request.categories]
    model = [encode_specification(request.gp), type(request.model).__name__]
    return digest([contents, names, *model, request.method, request.options, request.prob])


def _remove_stale_files(out: Path) -> None:
    for name in _FOLLOWING_FILES:
        (out / name).unlink(missing_ok=True)


def _fit_table(request: Request, table: pd.DataFrame, notes: list[str], out: Path, cores: int | None) -> None:
    row_data = {key: table[name] for key, name in request.row_columns.items()}
    options = request.options | row_data | {"cores": cores, "progressbar": True}
    fit = fit_by(request.method, request.model, table[request.x], table[request.y], **options)
    if fit.interrupted and (out / "fit.nc").exists():
        raise KeyboardInterrupt  # A part of a run does not replace a whole one.
    fit.save(out / "fit.nc")
    _remove_stale_files(out)
    print(fit._for_command_line(repr(fit.summary(request.prob))), flush=True)
    if fit.interrupted:
        output.tell(f"Wrote the draws so far to {out / 'fit.nc'}.")
        raise KeyboardInterrupt
    if covariate_names(fit.gp.mean):
        effects = fit.coefficients(request.prob)
        print("\n" + effects.to_string(float_format="{:.4g}".format), flush=True)
        output.write(effects.reset_index(names="effect"), out / "coefficients.csv")
    output.tell("Predicting, and drawing the report")
    predictions = output.predictions(fit, table, request.row_columns, prob=request.prob)
    output.write(predictions, out / "predictions.csv")
    page = report.of_fit(fit, request.title, notes, request.prob, request.data.name, out)
    write_atomically(out / "report.html", page.encode())
    output.tell(f"Wrote fit.nc, predictions.csv and report.html to {out}.")


def _predict_groups(request: Request, table: pd.DataFrame, fits: Fits) -> pd.DataFrame:
    """At the rows of every group that was fitted, in the table's order."""
    parts = []
    with reporting(True) as reporter:
        reporter.stage("Predicting, and drawing the report", len(fits))
        for key, rows in split_groups(table, request.by).items():
            if key in fits.paths:
                fit = copy.copy(fits[key])  # Or thousands of fits would each keep the graph that it builds.
                part = output.predictions(fit, rows, request.row_columns, prob=request.prob)
                parts.append(part.set_axis(rows.index))
                reporter.advance()
    return pd.concat(parts).sort_index() if parts else table[:0]


def _fit_groups(
    request: Request,
    table: pd.DataFrame,
    notes: list[str],
    out: Path,
    cores: int | None,
    record: Path,
    stamp: str,
) -> None:
    options: dict[str, Any] = {"method": request.method, "cores": cores}
    options |= request.options | request.row_columns
    fits = fit_many(request.model, table, request.x, request.y, request.by, out=record.parent, **options)
    summary = fits.summary()
    summary["notes"] = [
        fits[key]._for_command_line(text) if key in fits.paths else text
        for key, text in summary["notes"].items()
    ]
    summary["file"] = [f"fits/{fits.paths[key].name}" if key in fits.paths else "" for key in summary.index]
    summary = output.beside(summary.index.to_frame(), summary)
    write_atomically(record, stamp.encode())
    _remove_stale_files(out)
    output.write(summary, out / "summary.csv")
    output.write(_predict_groups(request, table, fits), out / "predictions.csv")
    if covariate_names(request.gp.mean) and fits:
        effects = {key: copy.copy(fit).coefficients(request.prob) for key, fit in fits.items()}
        output.write(
            pd.concat(effects, names=[*request.by, "effect"]).reset_index(), out / "coefficients.csv"
        )
    page = report.of_groups(fits, summary, request.title, notes, request.prob, request.data.name, request.by)
    write_atomically(out / "report.html", page.encode())
    noted = sum(1 for fit in fits.values() if fit._warnings)
    print(
        f"{len(fits)} groups fitted, {len(fits.reused)} of them by an earlier run; {noted} with notes in summary.csv."
    )
    output.tell(f"Wrote fits/, summary.csv, predictions.csv and report.html to {out}.")
    if fits.failures:
        key, reason = next(iter(fits.failures.items()))
        raise ValueError(
            f"{len(fits.failures)} group(s) failed; see summary.csv. The first is {key!r}. {reason}"
        )

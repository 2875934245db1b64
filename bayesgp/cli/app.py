"""The commands' options, and errors as one line."""

import io
import os
import sys
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

app = typer.Typer(
    help="Fully Bayesian Gaussian-process regression on CSV, Excel and Parquet files.",
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


class Method(StrEnum):
    auto = "auto"
    nuts = "nuts"
    independence = "independence"
    map = "map"
    ml = "ml"


def _option(text: str, metavar: str | None = None, **more: Any) -> Any:
    return typer.Option(help=text, metavar=metavar, **more)


def _file(text: str) -> Any:
    return typer.Argument(help=text, exists=True, dir_okay=False)


def _given(**options: Any) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


Errors = Annotated[str | None, _option("The column of known standard deviations of y.", "COLUMN")]
Exposure = Annotated[str | None, _option("The column by which the mean of a count is multiplied.", "COLUMN")]
Trials = Annotated[str | None, _option("The column of the numbers of binomial trials.", "COLUMN")]
Prob = Annotated[float, _option("The mass of the predictive intervals.")]
Output = Annotated[Path | None, _option("A CSV file to write, in place of standard output.", dir_okay=False)]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier results.")]
Sep = Annotated[str | None, _option("The separator, or 'tab'. By default, the header shows it.", "CHAR")]
Decimal = Annotated[str | None, _option("The decimal mark: '.' or ','.", "CHAR")]
Thousands = Annotated[str | None, _option("The mark between groups of digits.", "CHAR")]
DateFormat = Annotated[str | None, _option("The form of dates, such as '%d/%m/%Y'.", "FORMAT")]
Encoding = Annotated[str, _option("The text encoding, such as cp1252 or utf-16.", "NAME")]
SkipRows = Annotated[int, _option("Lines to ignore at the top of the file.", "N", min=0)]
DropMissing = Annotated[bool, typer.Option("--drop-missing", help="Leave out rows with missing values.")]
Sheet = Annotated[str | None, _option("The workbook's sheet. By default, the one with the columns.", "NAME")]
Missing = Annotated[
    list[str] | None,
    _option("Leave out rows with this code, such as -9999. Repeat it for more.", "[COLUMN=]VALUE"),
]
Real = Annotated[
    list[str] | None, _option("Keep this number, though it looks like a code.", "[COLUMN=]VALUE")
]
Groups = Annotated[str | None, _option("Leave out each group of this input column.", "COLUMN")]
Blocks = Annotated[int | None, _option("Leave out each of so many compact regions.", "N", min=2)]
Horizon = Annotated[int | None, _option("Forecast so many steps, from rolling origins.", "N", min=1)]
Folds = Annotated[int | None, _option("The most folds or origins.", "N", min=1)]


def _design(
    groups: str | None, blocks: int | None, horizon: int | None, folds: int | None, required: bool
) -> dict[str, Any]:
    """The keywords of a cross-validation."""
    chosen = _given(groups=groups, blocks=blocks, horizon=horizon)
    if len(chosen) > 1 or (not chosen and (required or folds)):
        raise typer.BadParameter("Give one of --groups, --blocks and --horizon.")
    return _given(groups=groups or blocks, horizon=horizon, folds=folds)


@app.command()
def fit(
    data: Annotated[Path, _file("A CSV, .xlsx or Parquet file.")],
    x: Annotated[
        list[str], _option("An input column, of numbers, dates or labels. Repeat it for more.", "COLUMN")
    ],
    y: Annotated[str, _option("The column to predict.", "COLUMN")],
    out: Annotated[Path, _option("The folder for fit.nc, predictions.csv and report.html.", file_okay=False)],
    kernel: Annotated[
        str | None,
        _option(
            'Such as "Matern52() + Periodic(period=365.25)". By default, the model is chosen from the data.',
            "EXPR",
        ),
    ] = None,
    method: Annotated[Method, _option("A sampler, MAP, or type-II ML.", case_sensitive=False)] = Method.auto,
    solver: Annotated[str | None, _option('Such as "Dense()" or "Vecchia(neighbors=20)".', "EXPR")] = None,
    mean: Annotated[str | None, _option("constant, linear, a number or a Prior.", "EXPR")] = None,
    covariate: Annotated[
        list[str] | None, _option("A column with a linear effect. Repeat it for more.", "COLUMN")
    ] = None,
    category: Annotated[list[str] | None, _option("An input whose numbers are labels.", "COLUMN")] = None,
    transform: Annotated[
        str | None, _option("log or boxcox, for a positive and skewed y; or none.", "NAME")
    ] = None,
    noise_sd: Annotated[
        str | None, _option("A number, a Prior or VaryingNoise(). By default, learned.", "EXPR")
    ] = None,
    likelihood: Annotated[
        str | None, _option('Such as gaussian, poisson, bernoulli or "StudentT(nu=4)".', "EXPR")
    ] = None,
    yerr: Errors = None,
    exposure: Exposure = None,
    trials: Trials = None,
    censored: Annotated[
        str | None,
        _option("The column with -1 where the true value is below y, 1 where above, else 0.", "COLUMN"),
    ] = None,
    by: Annotated[
        list[str] | None, _option("Fit each group with the same value in this column.", "COLUMN")
    ] = None,
    seed: Annotated[int, _option("The random seed.", "N", min=0)] = 0,
    draws: Annotated[
        int | None, _option("Draws a chain. By default, until they suffice.", "N", min=1)
    ] = None,
    max_draws: Annotated[int | None, _option("The most draws a chain, without --draws.", "N", min=1)] = None,
    target_accept: Annotated[float | None, _option("The acceptance rate that NUTS aims for.")] = None,
    starts: Annotated[int | None, _option("Starts in the search for optima.", "N", min=1)] = None,
    maxiter: Annotated[
        int | None, _option("The most iterations from a start, for ML and MAP.", "N", min=1)
    ] = None,
    cores: Annotated[int | None, _option("Cores to fit on. By default, all.", "N", min=1)] = None,
    prob: Prob = 0.95,
    overwrite: Overwrite = False,
    sep: Sep = None,
    decimal: Decimal = None,
    thousands: Thousands = None,
    date_format: DateFormat = None,
    encoding: Encoding = "utf-8",
    skip_rows: SkipRows = 0,
    sheet: Sheet = None,
    drop_missing: DropMissing = False,
    missing: Missing = None,
    real: Real = None,
) -> None:
    """Fit a GP, and write the fit, its predictions and a report."""
    from bayesgp.cli import fitting
    from bayesgp.cli.reading.layout import Layout
    from bayesgp.cli.reading.spelling import Spelling

    texts = _given(mean=mean, noise_sd=noise_sd, solver=solver, likelihood=likelihood, transform=transform)
    gp, x = fitting.specification(x, kernel, covariate or [], texts)
    options = _given(
        draws=draws,
        max_draws=max_draws,
        target_accept=target_accept,
        starts=starts,
        maxiter=maxiter,
        random_seed=seed,
    )
    spelling = Spelling(decimal, thousands, date_format)
    layout = Layout(sep, encoding, skip_rows, drop_missing, spelling, sheet, missing or (), real or ())
    row_columns = _given(yerr=yerr, exposure=exposure, trials=trials, censored=censored)
    request = fitting.Request(
        data, layout, gp, x, y, row_columns, by or [], category or [], method.value, options, prob
    )
    fitting.run(request, out, overwrite, cores)


@app.command()
def predict(
    fit: Annotated[Path, _file("A saved fit.")],
    data: Annotated[Path | None, _file("A CSV, .xlsx or Parquet file with the fit's input columns.")] = None,
    ahead: Annotated[
        int | None, _option("In place of a file: so many steps beyond the data.", "N", min=1)
    ] = None,
    out: Output = None,
    prob: Prob = 0.95,
    yerr: Errors = None,
    exposure: Exposure = None,
    trials: Trials = None,
    component: Annotated[
        list[str] | None, _option("Predict this named term alone. Repeat it for a sum.", "NAME")
    ] = None,
    centered: Annotated[
        bool, typer.Option("--centered", help="Take off the average over the fit's rows.")
    ] = False,
    average: Annotated[
        bool, typer.Option("--average", help="Give one row: the function's mean over the rows.")
    ] = False,
    weights: Annotated[
        str | None, _option("Give one row: the function's sum under this column of weights.", "COLUMN")
    ] = None,
    threshold: Annotated[float | None, _option("Add the chances of exceeding this level.")] = None,
    derivative: Annotated[str | None, _option("Predict the slope along this column.", "COLUMN")] = None,
    overwrite: Overwrite = False,
    sep: Sep = None,
    decimal: Decimal = None,
    thousands: Thousands = None,
    date_format: DateFormat = None,
    encoding: Encoding = "utf-8",
    skip_rows: SkipRows = 0,
    sheet: Sheet = None,
    drop_missing: DropMissing = False,
    missing: Missing = None,
    real: Real = None,
) -> None:
    """Predict at new rows from a saved fit, as CSV."""
    from bayesgp.cli import output, saved
    from bayesgp.cli.reading.layout import Layout
    from bayesgp.cli.reading.spelling import Spelling

    rows = data or ahead
    if rows is None or (data and ahead):
        raise typer.BadParameter("Give either a file of new rows or --ahead.")
    spelling = Spelling(decimal, thousands, date_format)
    layout = Layout(sep, encoding, skip_rows, drop_missing, spelling, sheet, missing or (), real or ())
    options = _given(
        prob=prob, component=component, derivative=derivative, threshold=threshold, centered=centered or None
    )
    columns = _given(yerr=yerr, exposure=exposure, trials=trials, weights=weights)
    inputs = [fit] if data is None else [fit, data]
    with output.reserved([out] if out else [], lambda: overwrite, inputs):
        output.write(saved.predict(fit, rows, layout, columns, average or bool(weights), **options), out)


@app.command()
def validate(
    fit: Annotated[Path, _file("A saved fit.")],
    groups: Groups = None,
    blocks: Blocks = None,
    horizon: Horizon = None,
    folds: Folds = None,
    out: Annotated[Path | None, _option("A CSV file for the held-out rows.", dir_okay=False)] = None,
    overwrite: Overwrite = False,
) -> None:
    """Score a saved fit on held-out groups or blocks, or on forecasts."""
    from bayesgp.cli import output
    from bayesgp.loading import load

    design = _design(groups, blocks, horizon, folds, required=True)
    with output.reserved([out] if out else [], lambda: overwrite, inputs=[fit]):
        print(result := load(fit).cross_validate(**design))
        if out:
            output.write(result.rows, out)


@app.command()
def compare(
    fits: Annotated[
        list[Path], typer.Argument(help="Saved fits to the same data.", exists=True, dir_okay=False)
    ],
    evidence: Annotated[bool, _option("Also integrate each model's evidence.")] = True,
    groups: Groups = None,
    blocks: Blocks = None,
    horizon: Horizon = None,
    folds: Folds = None,
    out: Output = None,
    overwrite: Overwrite = False,
) -> None:
    """Rank saved fits by a held-out score, by default leave-one-out, and by their evidence."""
    from bayesgp.cli import output, saved

    design = _design(groups, blocks, horizon, folds, required=False)
    if out is None:
        print(saved.compare(fits, evidence, **design).to_string(index=False, float_format="{:.2f}".format))
        return
    with output.reserved([out], lambda: overwrite, inputs=fits):
        output.write(saved.compare(fits, evidence, **design), out)


@app.command()
def suggest(
    fit: Annotated[Path, _file("A saved fit.")],
    goal: Annotated[str, _option("minimize, maximize or learn.", "GOAL")] = "minimize",
    count: Annotated[int, _option("The number of runs.", "N", min=1)] = 1,
    input: Annotated[
        list[str] | None,
        _option(
            "Such as speed=0..5, rate=0.01..1:log, n=1..8:int or alloy=a,b. By default, as in the data.",
            "SPEC",
        ),
    ] = None,
    candidates: Annotated[Path | None, _option("A file of rows to choose from.", exists=True)] = None,
    pending: Annotated[Path | None, _option("A file of runs that have no result yet.", exists=True)] = None,
    y: Annotated[str | None, _option("Which output, if the fit has several.", "COLUMN")] = None,
    seed: Annotated[int, _option("The random seed.", "N", min=0)] = 0,
    out: Output = None,
    overwrite: Overwrite = False,
    sep: Sep = None,
    decimal: Decimal = None,
    date_format: DateFormat = None,
    encoding: Encoding = "utf-8",
    sheet: Sheet = None,
) -> None:
    """Write the runs to make next, as CSV."""
    from bayesgp.cli import output, suggest
    from bayesgp.cli.reading.layout import Layout
    from bayesgp.cli.reading.spelling import Spelling

    layout = Layout(sep, encoding, spelling=Spelling(decimal, None, date_format), sheet=sheet)
    settings = {"goal": goal, "count": count, "output": y, "random_seed": seed}
    inputs = [path for path in (fit, candidates, pending) if path]
    with output.reserved([out] if out else [], lambda: overwrite, inputs):
        output.write(suggest.suggest(fit, input or [], candidates, pending, layout, **settings), out)


def _fail(message: str, status: int = 1) -> int:
    """Print the error on one line, and return the exit status."""
    print("Error:", " ".join(message.split()), file=sys.stderr)
    return status


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status: 2 for wrong options, 1 for any other fault, and 130 after Ctrl-C."""
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # As in the files, whatever the locale.
    try:
        return app(arguments, prog_name="bayesgp", standalone_mode=False) or 0
    except typer.TyperException as error:
        return _fail(error.format_message(), error.exit_code)
    except OSError as error:
        return _fail(f"{os.fsdecode(error.filename)}: {error.strerror}." if error.filename else str(error))
    except MemoryError as error:
        return _fail(str(error) or "There is not enough memory.")
    except (ValueError, TypeError, NotImplementedError) as error:
        return _fail(str(error))

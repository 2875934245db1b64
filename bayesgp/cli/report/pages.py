"""What stands on each page, in order."""

import copy
import shlex
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesgp import plot
from bayesgp.cli.report import words
from bayesgp.cli.report.markup import banner, command, folded, items, page, picture, table, text
from bayesgp.cli.report.words import Verdict
from bayesgp.fit import Fit
from bayesgp.kernels.structure import component_names
from bayesgp.kernels.walks import Walk
from bayesgp.many.groups import Fits
from bayesgp.results.display import number
from bayesgp.results.future import future_rows
from bayesgp.results.summary import columns

_GROUPS_DRAWN, _GROUPS_LISTED = 12, 500
_MOST_STEPS, _STEPS_LISTED = 60, 12
_LOO_DRAWS = 1000


def _steps_ahead(fit: Fit) -> int:
    """For one series, a fifth of its length. For anything else, 0."""
    inputs = fit.data.inputs.columns
    one_series = len(inputs) == 1 and (inputs[0].kind == "date" or fit.gp.kernel.has(Walk))
    if not one_series or fit.data.row_data.keys() & {"exposure", "trials"}:
        return 0
    return min(len(np.unique(fit.data.X)) // 5, _MOST_STEPS)


def _verdict(fit: Fit, notes: list[str], out: Path) -> str:
    verdict, saved = Verdict.of(fit), shlex.quote(str(out / "fit.nc"))
    if verdict.good:
        step = _steps_ahead(fit)
        after = [
            text("p", "To forecast:" if step else "To predict at the rows of another file:"),
            command(f"bayesgp predict {saved} {f'--ahead {step}' if step else 'new.csv'}"),
        ]
    elif not fit.converged:
        after = [
            text("p", "Run the same command again, with these options added:"),
            command(f"{'--maxiter 10000' if fit.is_point else '--max-draws 20000'} --overwrite"),
        ]
    else:
        without_kernel = "" if fit.choices else " Without --kernel, the model is chosen from the data."
        after = [
            text(
                "p",
                f"Run the same command with those changes and --out better.{without_kernel} Then compare the two:",
            ),
            command(f"bayesgp compare {saved} better/fit.nc"),
        ]
    remarks = notes + fit.notes[len(fit._warnings) :]
    shown = banner(verdict.good, verdict.headline, items(verdict.problems), *after)
    return shown + folded("Notes", items(remarks)) if remarks else shown


def _picture_of_fit(fit: Fit, prob: float) -> str:
    limits = None
    if steps := _steps_ahead(fit):
        times = future_rows(fit.data, steps).iloc[:, 0]
        first = pd.Series(fit.data.inputs.columns[0].decode_with_zone(fit.data.X.min(axis=0)))
        limits = first.iloc[0], times.iloc[-1]
    return picture(plot.fit, fit, "The data and the fitted function", prob=prob, limits=limits)


def _forecast(fit: Fit, steps: int, prob: float) -> list[str]:
    found = fit.forecast(steps, prob).to_dataframe()
    shown = "y" if "y_lower" in found else "f"
    headings = {f"{shown}_mean": "expected", f"{shown}_lower": "from", f"{shown}_upper": "to"}
    rows = found[list(headings)].rename(columns=headings)
    times = future_rows(fit.data, steps).iloc[:, 0]
    labels = times.astype(str) if times.dtype.kind in "Mm" else times.map(number)
    meaning = f"The next values of {fit.data.output_name(0)}, with {100 * prob:g}% intervals."
    return [text("h2", "Forecast"), text("p", meaning), table(rows.set_axis(labels.tolist()))]


def _effects(fit: Fit, prob: float) -> list[str]:
    meaning = (
        f"The change for one unit of a column, or against its first category, with {100 * prob:g}% intervals."
    )
    if fit._problem.likelihood.link.lower == 0:
        meaning += " They are on the model's own scale: under a logarithm, 0.1 is about 10%."
    return [text("h2", "Effects"), text("p", meaning), table(fit.coefficients(prob))]


def _function(fit: Fit, prob: float) -> list[str]:
    percent = f"{100 * prob:g}%"
    parts = [
        text("h2", "The fit"),
        _picture_of_fit(fit, prob),
        text(
            "p",
            f"A line is the best estimate of the underlying function. With a chance of {percent}, the function lies in the darker "
            f"band, and a new observation in the lighter one. On a map, the first panel is the estimate, and the second its standard error.",
        ),
    ]
    if steps := _steps_ahead(fit):
        parts += _forecast(fit, min(steps, _STEPS_LISTED), prob)
    if fit._problem.mean.covariates:
        parts += _effects(fit, prob)
    if len(component_names(fit._problem.kernel)) > 1:
        parts += [
            text("h2", "Components"),
            text(
                "p",
                "The function is the sum of these parts, on the model's own scale. Each is drawn about its own average.",
            ),
            picture(plot.components, fit, "The components of the function", prob=prob, centered=True),
        ]
    return parts


def _derived(fit: Fit, prob: float) -> str:
    """A table of what reads more easily than the hyperparameters behind it, such as the date of a change."""
    levels = {"estimate": 0.5}
    if not fit.is_point:
        levels = {"lower": (1 - prob) / 2, "median": 0.5, "upper": (1 + prob) / 2}
    rows = {}
    for name, values in columns(fit.derived, 2).items():
        quantiles = pd.Series(values.ravel()).quantile(list(levels.values()))
        rows[name] = [f"{q:%Y-%m-%d %H:%M}" if isinstance(q, pd.Timestamp) else number(q) for q in quantiles]
    return table(pd.DataFrame.from_dict(rows, "index", columns=list(levels))) if rows else ""


def _accuracy(fit: Fit, prob: float) -> list[str]:
    parts = [
        text("h2", "How well it predicts"),
        items(words.accuracy(fit, fit.loo_predictive(_LOO_DRAWS), prob)),
        picture(plot.residuals, fit, "Each row's error when it is left out"),
        text(
            "p",
            "Each dot is one row's error when it is left out. About 95% should lie in the grey band, in no pattern.",
        ),
    ]
    if fit.gp.likelihood.classes or "trials" in fit.data.row_data:
        parts.append(picture(plot.reliability, fit, "Observed frequencies against predicted probabilities"))
    return parts


def _details(fit: Fit, prob: float) -> list[str]:
    summary = fit.summary(prob)
    learned = ""
    if len(summary):
        learned = picture(plot.hyperparameters, fit, "The prior and the posterior of each hyperparameter")
    priors = "Priors (type-II ML takes only its starts from them)" if fit.method == "ML" else "Priors"
    return [
        text("h2", "What the model learned"),
        items(words.hyperparameters(fit, prob)),
        _derived(fit, prob),
        text("h2", "For specialists"),
        folded("The model as Python code", command(repr(fit.gp))),
        folded(
            "Estimates" if fit.is_point else "Posterior",
            table(summary.drop(columns=["mcse_mean", "mcse_sd"], errors="ignore")),
            learned,
        ),
        folded(priors, table(fit.priors)),
        folded("Diagnostics", items(words.diagnostics(fit, summary))),
    ]


def of_fit(fit: Fit, title: str, notes: list[str], prob: float, source: str, out: Path) -> str:
    """`source` names the file of data, and `out` the folder of results."""
    what = [text("h2", "What was fitted"), items(words.model(fit)), text("p", words.method(fit, source))]
    results = [*_function(fit, prob), *_accuracy(fit, prob), *_details(fit, prob)]
    return page(title, [_verdict(fit, notes, out), *what, *results])


def of_groups(
    fits: Fits, summary: pd.DataFrame, title: str, notes: list[str], prob: float, source: str, by: list[str]
) -> str:
    def name(key: Any) -> str:
        return ", ".join(
            f"{column} = {label}" for column, label in zip(by, key if len(by) > 1 else [key], strict=True)
        )

    # Copies, so that the graphs that they build are freed with them.
    drawn = {key: copy.copy(fits[key]) for key in list(fits)[:_GROUPS_DRAWN]}
    verdicts = {key: Verdict.of(drawn.get(key, fit), thorough=key in drawn) for key, fit in fits.items()}
    faults = [f"{name(key)} failed. {reason}" for key, reason in fits.failures.items()]
    faults += [
        f"{name(key)}: {' '.join(verdict.problems)}" for key, verdict in verdicts.items() if not verdict.good
    ]
    headline = (
        f"{len(fits):,} groups of {source} were fitted, and {len(faults) - len(fits.failures):,} of them need a second look. "
        f"{len(fits.failures):,} failed."
    )
    overview = pd.DataFrame(
        {
            "rows": [fit.data.rows for fit in fits.values()],
            "verdict": ["good" if verdict.good else "look again" for verdict in verdicts.values()],
        },
        index=[name(key) for key in fits],
    )
    parts = [banner(not faults, headline, items(faults[:_GROUPS_LISTED])), items(notes)]
    parts.append(text("h2", "What was fitted"))
    first = next(iter(drawn.values()), None)
    if first is None or first.choices:
        parts.append(text("p", "Each group has a model of its own, chosen from its rows."))
    else:
        parts += [text("p", words.model(first)[0]), command(repr(first.gp))]
    parts.append(table(overview.head(_GROUPS_LISTED)))
    if len(summary) > _GROUPS_LISTED:
        parts.append(text("p", f"These are the first {_GROUPS_LISTED}; summary.csv has all."))
    estimates = summary.drop(columns=["notes", "error", "file"]).head(_GROUPS_LISTED)
    parts.append(folded("Estimates", table(estimates, index=False)))
    parts.append(
        text("h2", f"The first {_GROUPS_DRAWN} groups" if len(fits) > _GROUPS_DRAWN else "Each group")
    )
    for key, fit in drawn.items():
        parts += [
            text("h3", f"{name(key)} ({fit.data.rows:,} rows)"),
            banner(verdicts[key].good, verdicts[key].headline, items(verdicts[key].problems)),
            _picture_of_fit(fit, prob),
            items([*fit.choices, words.coverage(fit.loo_predictive(_LOO_DRAWS), prob)]),
        ]
    return page(title, parts)

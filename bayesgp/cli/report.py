"""One self-contained HTML page about a fit, or about the fits of many groups."""

import base64
import copy
import io
from collections.abc import Callable
from html import escape
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

import bayesgp
from bayesgp._utils.pareto import MAX_PARETO_K
from bayesgp.fit import Fit
from bayesgp.many.groups import Fits
from bayesgp.results.outcome import METHODS
from bayesgp.results.summary import columns

_GROUPS_DRAWN, _GROUPS_LISTED = 12, 500
_READING_CALIBRATION = (
    "The curve of a calibrated fit stays in the grey band. High on the left and low on the right, it means "
    "that the intervals are too narrow; the other way round, too wide."
)
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
h1, h3, p, li { overflow-wrap: anywhere } h2 { margin-top: 2.2rem; border-bottom: 1px solid #d8dde5 }
img { max-width: 100% } .table { overflow-x: auto; margin: 1rem 0 } footer { margin: 3rem 0; color: #667 }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .7rem; border-bottom: 1px solid #e4e8ee; text-align: right; vertical-align: top }
tbody th, thead th:first-child { text-align: left }
.good, .bad { padding: .6rem 1rem; border-left: 4px solid #2e8555; background: #eef8f1 }
.bad { border-color: #c2410c; background: #fff4ec }
"""


def _text(tag: str, text: Any, css_class: str = "") -> str:
    opening = f"{tag} class={css_class}" if css_class else tag
    return f"<{opening}>{escape(str(text))}</{tag}>"


def _list(items: list[str]) -> str:
    return f"<ul>{''.join(_text('li', item) for item in items)}</ul>" if items else ""


def _table(table: pd.DataFrame, index: bool = True) -> str:
    html = pd.DataFrame(table).to_html(border=0, index=index, na_rep="", float_format=_number)
    return f"<div class=table>{html}</div>"


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.4g}"


def _picture(draw: Callable[..., Any], fit: Fit, description: str, **options: Any) -> str:
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    figure: Figure = np.ravel(draw(fit, **options))[0].figure
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110, bbox_inches="tight")
    pyplot.close(figure)
    encoded = base64.b64encode(buffer.getvalue()).decode()
    return f'<img alt="{escape(description)}" src="data:image/png;base64,{encoded}">'


def _page(title: str, parts: list[str]) -> str:
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">{_text("title", title)}<style>{_STYLE}</style>'
    )
    body = "\n".join([_text("h1", title), *parts, _text("footer", f"Made by bayesgp {version('bayesgp')}.")])
    return f'<!doctype html>\n<html lang="en"><head>{head}</head>\n<body>\n{body}\n</body></html>\n'


def _derived(fit: Fit, prob: float) -> str:
    """A table of what reads more easily than the hyperparameters behind it, such as the date of a change."""
    levels = {"lower": (1 - prob) / 2, "median": 0.5, "upper": (1 + prob) / 2}
    if fit.is_point:
        levels = {"estimate": 0.5}
    rows = {}
    for name, values in columns(fit.derived, 2).items():
        quantiles = pd.Series(values.ravel()).quantile(list(levels.values()))
        rows[name] = [f"{q:%Y-%m-%d %H:%M}" if isinstance(q, pd.Timestamp) else _number(q) for q in quantiles]
    return _table(pd.DataFrame.from_dict(rows, "index", columns=list(levels))) if rows else ""


def _diagnostics(fit: Fit, summary: pd.DataFrame) -> list[str]:
    if fit.is_point:
        return [
            f"The optimiser {'converged' if fit.converged else 'did not converge'}, at a log marginal likelihood of "
            f"{fit.log_marginal_likelihood:.2f}. Its starts led to {max(len(fit.modes), 1)} distinct optimum(s).",
            "A point estimate ignores the uncertainty of the hyperparameters, so its intervals tend to be too "
            "narrow, most of all on small data. --method auto averages over them.",
        ]
    found = [f"{fit.posterior.sizes['chain']} chains made {fit.posterior.sizes['draw']:,} draws each."]
    if "r_hat" in summary:
        found += [
            f"The largest R-hat is {summary['r_hat'].max():.3f}. At 1.01 or less, the chains agree with each other.",
            f"The draws are worth at least {summary[['ess_bulk', 'ess_tail']].min(axis=None):,.0f} independent ones "
            "(the effective sample size). From 400 up, means and intervals are reliable.",
        ]
    if fit.method == "NUTS":
        divergences = int(fit.idata["sample_stats"]["diverging"].sum())
        found.append(
            f"{divergences or 'No'} steps diverged. A divergence marks a region that the sampler cannot follow."
        )
    if len(fit.modes) > 1:
        found.append(
            f"The search found {len(fit.modes)} modes; the largest holds {fit.modes['mass'].max():.0%} of the mass."
        )
    return found


def _coverage(left_out: xr.Dataset, prob: float) -> str:
    """How many rows fall inside their leave-one-out intervals, and whether that is as it should be."""
    count = left_out["pit"].size
    inside = float((abs(left_out["pit"] - 0.5) <= prob / 2).mean())
    # 2.5 binomial standard errors, with a continuity correction of half a row.
    by_chance = 2.5 * np.sqrt(prob * (1 - prob) / count) + 0.5 / count
    verdict = "That is within what chance allows."
    if abs(inside - prob) > by_chance:
        fault = "wide" if inside > prob else "narrow"
        verdict = f"The intervals are too {fault}: try another kernel or noise model."
    return f"Predicting each row from all the others, {inside:.1%} fall inside their {100 * prob:g}% interval. {verdict}"


def _calibration(fit: Fit, prob: float) -> list[str]:
    left_out = fit.loo_predictive()
    rmse = float(np.sqrt((left_out["residual"] ** 2).mean()))
    elpd = float(left_out["log_density"].sum())
    found = [
        _coverage(left_out, prob),
        f"The root-mean-square error of those predictions is {_number(rmse)}, "
        f"beside a standard deviation of {_number(fit.data.y.std())} in the data.",
        f"Their summed log density (elpd_loo) is {elpd:.1f}. Between models of the same data, higher is better.",
    ]
    if influential := int((left_out["pareto_k"] > MAX_PARETO_K).sum()):
        found.append(
            f"{influential} row(s) sway the posterior so much (Pareto k above {MAX_PARETO_K}) that their part in "
            "this is unreliable."
        )
    return found


def _overview(fit: Fit, notes: list[str]) -> list[str]:
    exactness = "exact" if fit.solver.exact else "an approximation"
    how = (
        f"{fit.data.rows:,} rows, fitted by {METHODS[fit.method]}. The solver, {fit.solver}, is {exactness}."
    )
    if not fit._problem.likelihood.exact:
        how += " The likelihood is approximated by expectation propagation."
    if fit.data.outputs.columns[0].categories:
        how += f" The function is {fit.data.output_name(0)}."
    verdict = (
        "The fit converged." if fit.converged else "The fit has not converged, so do not rely on it yet."
    )
    if notes or fit.notes:
        verdict += " Read these notes."
    return [
        _text("p", how),
        f"<p>{_text('code', fit.gp)}</p>",
        _text("p", verdict, "good" if fit.converged and not fit._warnings else "bad"),
        _list(notes + fit.notes),
    ]


def _hyperparameters(fit: Fit, summary: pd.DataFrame, prob: float) -> list[str]:
    units = picture = ""
    if any(column.kind == "date" for column in fit.data.inputs.columns):
        units = _text("p", "Length scales and periods along dates are in days.")
    if len(summary):
        description = "The prior and the posterior of each hyperparameter"
        picture = _picture(bayesgp.plot.hyperparameters, fit, description)
    priors = "Priors (type-II ML takes only its starts from them)" if fit.method == "ML" else "Priors"
    return [
        _text("h2", "Estimates" if fit.is_point else "Posterior"),
        units,
        _table(summary.drop(columns=["mcse_mean", "mcse_sd"], errors="ignore")),
        _derived(fit, prob),
        picture,
        _text("h3", priors),
        _table(fit.priors),
    ]


def _picture_of_fit(fit: Fit, prob: float) -> str:
    return _picture(bayesgp.plot.fit, fit, "The data and the fitted function", prob=prob)


def of_fit(fit: Fit, title: str, notes: list[str], prob: float) -> str:
    summary = fit.summary(prob)
    parts = [
        *_overview(fit, notes),
        _text("h2", "Fit"),
        _picture_of_fit(fit, prob),
        *_hyperparameters(fit, summary, prob),
        _text("h2", "Diagnostics"),
        _list(_diagnostics(fit, summary)),
        _text("h2", "Calibration"),
        _list(_calibration(fit, prob)),
        _picture(bayesgp.plot.calibration, fit, "The calibration of leave-one-out predictions"),
        _text("p", _READING_CALIBRATION),
    ]
    if fit.gp.likelihood.classes or "trials" in fit.data.row_data:
        parts.append(
            _picture(bayesgp.plot.reliability, fit, "Observed frequencies against predicted probabilities")
        )
    return _page(title, parts)


def of_groups(fits: Fits, summary: pd.DataFrame, title: str, notes: list[str], prob: float) -> str:
    noted = [key for key, fit in fits.items() if fit._warnings]
    faults = [f"{key} failed. {reason}" for key, reason in fits.failures.items()]
    faults += [f"{key}: {' '.join(fits[key].notes)}" for key in noted]
    verdict = (
        f"{len(fits):,} groups were fitted, {len(noted):,} of them with notes. {len(fits.failures):,} failed."
    )
    cut_short = ""
    if len(summary) > _GROUPS_LISTED:
        cut_short = _text("p", f"These are the first {_GROUPS_LISTED}; summary.csv has all.")
    parts = [
        _text("p", verdict, "bad" if faults else "good"),
        _list(notes + faults[:_GROUPS_LISTED]),
        _text("h2", "Estimates"),
        cut_short,
        _table(summary.drop(columns=["notes", "error", "file"]).head(_GROUPS_LISTED), index=False),
        _text("h2", f"Fits (the first {_GROUPS_DRAWN})" if len(fits) > _GROUPS_DRAWN else "Fits"),
    ]
    for key in list(fits)[:_GROUPS_DRAWN]:
        fit = copy.copy(fits[key])  # The graph that it builds goes with the copy.
        parts += [
            _text("h3", key),
            _picture_of_fit(fit, prob),
            _list([_coverage(fit.loo_predictive(), prob)]),
        ]
    return _page(title, parts)

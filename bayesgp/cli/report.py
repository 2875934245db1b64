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
from matplotlib.figure import Figure

import bayesgp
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


def _text(tag: str, text: Any, kind: str = "") -> str:
    opening = f"{tag} class={kind}" if kind else tag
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
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=110, bbox_inches="tight")
    pyplot.close(figure)
    return f'<img alt="{escape(description)}" src="data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}">'


def _page(title: str, parts: list[str]) -> str:
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">{_text("title", title)}<style>{_STYLE}</style>'
    )
    body = "\n".join([_text("h1", title), *parts, _text("footer", f"Made by bayesgp {version('bayesgp')}.")])
    return f'<!doctype html>\n<html lang="en"><head>{head}</head>\n<body>\n{body}\n</body></html>\n'


def _derived(fit: Fit, prob: float) -> str:
    """What reads more easily than the hyperparameters behind it, such as the date of a change."""
    levels = (
        {"estimate": 0.5}
        if fit.is_point
        else {"lower": (1 - prob) / 2, "median": 0.5, "upper": (1 + prob) / 2}
    )
    rows = {
        name: [
            f"{v:%Y-%m-%d %H:%M}" if isinstance(v, pd.Timestamp) else _number(v)
            for v in pd.Series(values.ravel()).quantile([*levels.values()])
        ]
        for name, values in columns(fit.derived, 2).items()
    }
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


def _calibration(fit: Fit, prob: float) -> list[str]:
    rows = fit.loo_predictive()
    count, inside = rows["pit"].size, float((abs(rows["pit"] - 0.5) <= prob / 2).mean())
    chance = 2.5 * np.sqrt(prob * (1 - prob) / count) + 0.5 / count
    verdict = "That is within what chance allows."
    if abs(inside - prob) > chance:
        verdict = f"The intervals are too {'wide' if inside > prob else 'narrow'}: try another kernel or noise model."
    found = [
        f"Predicting each row from all the others, {inside:.1%} fall inside their {100 * prob:g}% interval. {verdict}",
        f"The root-mean-square error of those predictions is {_number(float(np.sqrt((rows['residual'] ** 2).mean())))}, "
        f"beside a standard deviation of {_number(fit.data.y.std())} in the data.",
        f"Their summed log density (elpd_loo) is {float(rows['log_density'].sum()):.1f}. Between models of the same data, "
        "higher is better.",
    ]
    if swaying := int((rows["pareto_k"] > 0.7).sum()):
        found.append(
            f"{swaying} row(s) sway the posterior so much (Pareto k above 0.7) that their part in this is unreliable."
        )
    return found


def of_fit(fit: Fit, title: str, notes: list[str], prob: float) -> str:
    summary, plot = fit.summary(prob), bayesgp.plot
    dated = any(column.kind == "date" for column in fit.data.inputs.columns)
    exactness = "exact" if fit.solver.exact else "an approximation"
    verdict = (
        "The fit converged." if fit.converged else "The fit has not converged, so do not rely on it yet."
    )
    if notes or fit.notes:
        verdict += " Read these notes."
    priors = "Priors (type-II ML takes only its starts from them)" if fit.method == "ML" else "Priors"
    return _page(
        title,
        [
            _text(
                "p",
                f"{fit.data.rows:,} rows, fitted by {METHODS[fit.method]}. The solver, {fit.solver}, is {exactness}.",
            ),
            f"<p>{_text('code', fit.gp)}</p>",
            _text("p", verdict, "good" if fit.converged and not fit.notes else "bad"),
            _list(notes + fit.notes),
            _text("h2", "Fit"),
            _picture(plot.fit, fit, "The data and the fitted function", prob=prob),
            _text("h2", "Estimates" if fit.is_point else "Posterior"),
            _text("p", "Length scales and periods along dates are in days.") if dated else "",
            _table(summary.drop(columns=["mcse_mean", "mcse_sd"], errors="ignore")),
            _derived(fit, prob),
            _picture(plot.hyperparameters, fit, "The prior and the posterior of each hyperparameter")
            if len(summary)
            else "",
            _text("h3", priors),
            _table(fit.priors),
            _text("h2", "Diagnostics"),
            _list(_diagnostics(fit, summary)),
            _text("h2", "Calibration"),
            _list(_calibration(fit, prob)),
            _picture(plot.calibration, fit, "The calibration of leave-one-out predictions"),
            _text("p", _READING_CALIBRATION),
        ],
    )


def of_groups(fits: Fits, summary: pd.DataFrame, title: str, notes: list[str], prob: float) -> str:
    noted = [key for key, fit in fits.items() if fit.notes]
    faults = [f"{key} failed. {reason}" for key, reason in fits.failures.items()]
    faults += [f"{key}: {' '.join(fits[key].notes)}" for key in noted]
    verdict = (
        f"{len(fits):,} groups were fitted, {len(noted):,} of them with notes. {len(fits.failures):,} failed."
    )
    parts = [
        _text("p", verdict, "bad" if faults else "good"),
        _list(notes + faults[:_GROUPS_LISTED]),
        _text("h2", "Estimates"),
        _text("p", f"These are the first {_GROUPS_LISTED}; summary.csv has all.")
        if len(summary) > _GROUPS_LISTED
        else "",
        _table(summary.drop(columns=["notes", "error", "file"]).head(_GROUPS_LISTED), index=False),
        _text("h2", f"Fits (the first {_GROUPS_DRAWN})" if len(fits) > _GROUPS_DRAWN else "Fits"),
    ]
    for key in list(fits)[:_GROUPS_DRAWN]:
        fit = copy.copy(fits[key])
        picture = _picture(bayesgp.plot.fit, fit, "The data and the fitted function", prob=prob)
        parts += [_text("h3", key), picture, _list(_calibration(fit, prob)[:1])]
    return _page(title, parts)

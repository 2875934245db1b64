"""Rank fits to the same data."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.data import Data
from bayesgp.fit import Fit
from bayesgp.inference.validation.folds import make_folds


def compare(
    fits: Mapping[str, Fit],
    evidence: bool = True,
    *,
    groups: Any = None,
    horizon: Any = None,
    folds: int | None = None,
) -> pd.DataFrame:
    """Rank fits to the same data, best held-out score first.

    Parameters
    ----------
    fits : dict
        The fits, by the names that they are to have in the table.
    evidence : bool
        Whether to add `log_evidence`, which integrates over the priors, whatever the method. It is the slower
        half.
    groups, horizon, folds : optional
        As in `Fit.cross_validate`, to score all the fits on the same folds. `elpd_cv`, `rmse` and `coverage`
        then take the place of `elpd_loo`, and the standard errors are over folds.

    Returns
    -------
    pandas.DataFrame
        A row for each fit. `elpd_loo` is the summed leave-one-out log density, and `elpd_diff` and `diff_se`
        set it against the best. A point fit's is optimistic, as its hyperparameters have seen every row, so
        `kind` labels it.

    Examples
    --------
    >>> nile = bg.datasets.nile()
    >>> fit = bg.GP(bg.Matern52()).find_MAP(nile[["year"]], nile["volume"])
    >>> flat = bg.GP(bg.Matern52(lengthscale=1000)).find_MAP(nile[["year"]], nile["volume"])
    >>> bg.compare({"flat": flat, "learned": fit}, evidence=False).index.tolist()
    ['learned', 'flat']
    """
    _check_comparable(fits)
    if groups is not None or horizon is not None:
        name = "elpd_cv"
        terms, columns = _cross_validated(fits, groups, horizon, folds)
    elif folds is not None:
        raise ValueError("folds needs groups or a horizon. Without those, one row is left out at a time.")
    else:
        name = "elpd_loo"
        terms, columns = _left_out(fits)
    best, rows = max(terms.values(), key=np.sum), {}
    for key, fit in fits.items():
        rows[key] = {
            "kind": "point" if fit.is_point else "posterior",
            "method": fit.method,
            "solver": "exact" if fit._problem.exact else "approximate",
            name: terms[key].sum(),
            "se": _standard_error(terms[key]),
            "elpd_diff": np.sum(terms[key] - best),
            "diff_se": _standard_error(terms[key] - best),
            **columns[key],
        }
        if evidence:
            integral = fit.evidence()
            rows[key] |= {"log_evidence": integral.value, "evidence_error": integral.error}
    table = pd.DataFrame.from_dict(rows, orient="index").sort_values(name, ascending=False)
    table.insert(0, "rank", np.arange(len(table)))
    if evidence:
        table["evidence_rank"] = table["log_evidence"].rank(ascending=False, method="min").astype(int) - 1
    return table


def _standard_error(terms: np.ndarray) -> float:
    """Of their sum."""
    return float(np.sqrt(terms.size * terms.var(ddof=int(terms.size > 1))))


def _left_out(fits: Mapping[str, Fit]) -> tuple[dict, dict]:
    """For each fit, the terms of its score, and its further columns."""
    scores = {key: fit.loo() for key, fit in fits.items()}
    terms = {key: score.elpd_i.values for key, score in scores.items()}
    return terms, {key: {"loo_warning": score.warning} for key, score in scores.items()}


def _cross_validated(
    fits: Mapping[str, Fit], groups: Any, horizon: Any, count: int | None
) -> tuple[dict, dict]:
    """As `_left_out`. The folds come from the first fit, or from the first that has the column of groups."""
    having = [fit for fit in fits.values() if isinstance(groups, str) and groups in fit.data.inputs.names]
    folds = make_folds([*having, *fits.values()][0]._draws, groups, horizon, count)
    scores = {key: fit._scored(folds) for key, fit in fits.items()}
    if len({len(score.rows) for score in scores.values()}) > 1:
        raise ValueError(
            "Some fits count copies of rows once and others do not, so drop the copies to compare them."
        )
    terms = {
        key: (score.folds["log_density"] * score.folds["rows"]).to_numpy() for key, score in scores.items()
    }
    return terms, {key: {"rmse": score.rmse, "coverage": score.coverage} for key, score in scores.items()}


def _same_column(a: Data, b: Data, name: str) -> bool:
    """One fit may take as categories what another takes as numbers."""
    first, second = (data.X[:, data.inputs.position(name)] for data in (a, b))
    if any(data.inputs.columns[data.inputs.position(name)].categories for data in (a, b)):
        first, second = pd.factorize(first)[0], pd.factorize(second)[0]
    return np.array_equal(first, second)


def _check_comparable(fits: Mapping[str, Fit]) -> None:
    if not isinstance(fits, Mapping) or not fits or not all(isinstance(fit, Fit) for fit in fits.values()):
        raise TypeError("compare takes a dictionary of fits: bg.compare({'smooth': fit1, 'rough': fit2}).")
    (first, reference), *_ = fits.items()
    for name, fit in fits.items():
        # Models may use different columns, but a column that two share must hold the same values.
        a, b = fit.data, reference.data
        shared = [column for column in a.inputs.names if column in b.inputs.names]
        shared = shared if (a.inputs.named and b.inputs.named) or a.X.shape == b.X.shape else []
        if not np.array_equal(a.y, b.y) or not all(_same_column(a, b, name) for name in shared):
            raise ValueError(
                f"{name!r} and {first!r} were fitted to different data, so their scores do not compare."
            )
        if np.any(a.row_data.get("censored", 0) != b.row_data.get("censored", 0)):
            raise ValueError(
                f"{name!r} and {first!r} have different censoring, so their scores do not compare."
            )
        if fit.gp.likelihood.discrete != reference.gp.likelihood.discrete:
            raise ValueError(
                f"Of {name!r} and {first!r}, one gives y a probability and the other a density, so their scores "
                "do not compare."
            )

"""Rank fits to the same data."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from bayesgp.fit import Fit


def compare(fits: Mapping[str, Fit], evidence: bool = True) -> pd.DataFrame:
    """A table of fits, best leave-one-out score first.

    `elpd_loo` is the summed leave-one-out log density; `elpd_diff` and `diff_se` set it against the best.
    A point fit's is optimistic, as its hyperparameters have seen every row, so `kind` labels it.
    `log_evidence` integrates over the priors, whatever the method. `evidence=False` skips it.
    """
    if not isinstance(fits, Mapping) or not fits or not all(isinstance(fit, Fit) for fit in fits.values()):
        raise TypeError("compare takes a dictionary of fits: bg.compare({'smooth': fit1, 'rough': fit2}).")
    (first, reference), *_ = fits.items()
    for name, fit in fits.items():
        # Models may use different columns, but a column that two share must hold the same values.
        a, b = fit.data, reference.data
        shared = [column for column in a.inputs.names if column in b.inputs.names]
        shared = shared if (a.inputs.named and b.inputs.named) or a.X.shape == b.X.shape else []
        same = (np.array_equal(a.X[:, a.inputs.position(c)], b.X[:, b.inputs.position(c)]) for c in shared)
        if not np.array_equal(a.y, b.y) or not all(same):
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
    scores = {name: fit.loo() for name, fit in fits.items()}
    best = max(scores.values(), key=lambda score: score.elpd)
    rows = {}
    for name, fit in fits.items():
        score, gaps = scores[name], scores[name].elpd_i.values - best.elpd_i.values
        rows[name] = {
            "kind": "point" if fit.is_point else "posterior",
            "method": fit.method,
            "solver": "exact" if fit._problem.exact else "approximate",
            "elpd_loo": score.elpd,
            "se": score.se,
            "elpd_diff": gaps.sum(),
            "diff_se": np.sqrt(gaps.size * gaps.var(ddof=int(gaps.size > 1))),
            "loo_warning": score.warning,
        }
        if evidence:
            integral = fit.evidence()
            rows[name] |= {"log_evidence": integral.value, "evidence_error": integral.error}
    table = pd.DataFrame.from_dict(rows, orient="index").sort_values("elpd_loo", ascending=False)
    table.insert(0, "rank", np.arange(len(table)))
    if evidence:
        table["evidence_rank"] = table["log_evidence"].rank(ascending=False, method="min").astype(int) - 1
    return table

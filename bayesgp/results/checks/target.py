"""Checks of y as a whole."""

import numpy as np

from bayesgp.results.checks.finding import Finding
from bayesgp.results.checks.residuals import Residuals

_IMPOSSIBLE = 0.1  # The share of rows whose intervals may reach below zero.
_FEWEST_ROWS = 30


def kind_of_y(r: Residuals) -> Finding | None:
    """Classes, counts or a positive quantity, under a likelihood for any real number."""
    spec, y = r.problem.spec, r.y
    if spec.likelihood.link != "identity" or spec.transform or not r.gaussian or y.min() < 0:
        return None
    if np.isin(y, [0, 1]).all() and y.min() < y.max():
        problem = f"{r.name} holds two classes, and this model predicts values outside 0 to 1"
        return Finding("classes", problem, "use likelihood='bernoulli'", "pass --likelihood bernoulli")
    scale = r.conditional.scale[r.output]
    share = np.mean(y - scale * (r.errors + 1.96 * np.sqrt(r.variances)) < 0)
    if share < _IMPOSSIBLE or share * len(y) < 6 or r.problem.likelihood.noise_free:
        return None
    negative = f"and {share:.0%} of the rows have intervals that reach below zero"
    if not np.any(y % 1) and (y.min() == 0 or np.median(y) < 30):
        problem = f"{r.name} holds counts, {negative}"
        return Finding(
            "counts", problem, "use likelihood='negative_binomial'", "pass --likelihood negative_binomial"
        )
    # The bulk is far from zero, so outliers have widened the intervals.
    if np.quantile(y, 0.1) > 0.6 * np.median(y):
        return None
    if y.min() > 0:
        return Finding(
            "skewed",
            f"{r.name} is positive and skewed, {negative}",
            "use transform='log'",
            "pass --transform log",
        )
    return Finding(
        "zeros",
        f"{r.name} is never negative, {negative}",
        "if its zeros stand for values below a limit, pass censored=-1 for them, or else fit its square root",
        "if its zeros stand for values below a limit, mark them by --censored, or else fit its square root",
    )


def nothing_predicted(r: Residuals) -> Finding | None:
    """The rows predict each other no better than their average does, but for what fitting gains by chance."""
    if r.problem.spec.likelihood.has_noise and not r.gaussian:
        return None
    weights = np.ones(len(r.y)) if r.gaussian and not r.problem.system.noise_varies else 1 / r.variances
    spread = weights @ (r.residual - np.average(r.residual, weights=weights)) ** 2
    mean = r.problem.mean
    has_pattern_in_mean = (
        np.ptp(mean.rough, axis=0).any() and mean.covariates is None if np.ndim(mean.rough) > 1 else False
    )
    if len(r.y) < _FEWEST_ROWS or has_pattern_in_mean or not r.problem.learned:
        return None
    if weights @ r.errors**2 < (1 - min(5 / len(r.y), 0.08)) * spread:
        return None
    return Finding(
        "nothing",
        f"The inputs predict nothing of {r.name}, whose plain average does as well on rows that are left out",
        "look for other inputs, or report that average",
        "try other --x columns, or report that average",
    )

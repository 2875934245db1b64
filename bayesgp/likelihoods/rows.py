"""Whether rows suit a likelihood, and a first guess at the function from them."""

from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt

from bayesgp._compiler.graph import Evaluator
from bayesgp.data import Data, RowData
from bayesgp.data.columns import refuse_rows
from bayesgp.likelihoods.base import Likelihood
from bayesgp.likelihoods.families import Gaussian
from bayesgp.likelihoods.links import LINKS, Sigmoid
from bayesgp.priors.scales import without_strays

_WHERE_TAKEN = {
    "yerr": "It goes with the Gaussian and Student t likelihoods.",
    "exposure": "It goes with the Poisson and negative binomial likelihoods.",
    "trials": "It goes with likelihood='binomial'.",
    "censored": "It goes with the Gaussian, Student t and gamma likelihoods, and others that have a log_tail.",
}


def is_conjugate(likelihood: Likelihood, data: Data) -> bool:
    """Whether the function integrates out in closed form."""
    return type(likelihood) is Gaussian and not np.any(data.row_data.get("censored"))


def sizes(likelihood: Likelihood, row_data: RowData, rows: int) -> np.ndarray:
    """Each row's exposure or trials, or else 1."""
    return row_data.get(likelihood.size_name or "", np.ones(rows))


def check_row_data(likelihood: Likelihood, row_data: RowData) -> None:
    taken = [likelihood.size_name]
    if likelihood.has_noise:
        taken.append("yerr")
    if type(likelihood).log_tail is not Likelihood.log_tail and not likelihood.discrete:
        taken.append("censored")
    for name in row_data:
        if name not in taken:
            raise ValueError(
                f"The {type(likelihood).__name__} likelihood takes no `{name}`. {_WHERE_TAKEN[name]}"
            )


def check_rows(likelihood: Likelihood, data: Data) -> None:
    """Refuse values of y that the likelihood rules out."""
    check_row_data(likelihood, data.row_data)
    if is_conjugate(likelihood, data):
        return
    name, link = type(likelihood).__name__, LINKS[likelihood.link]
    if data.y.shape[1] > 1:
        raise ValueError(
            f"y has {data.y.shape[1]} columns, and several need a Gaussian likelihood without censoring. Stack them "
            "in one column, with a bg.Coregion kernel over a column that tells them apart."
        )
    if likelihood.size_name == "trials" and "trials" not in data.row_data:
        raise ValueError(
            f"The {name} likelihood needs `trials=`. For two classes, use likelihood='bernoulli'."
        )
    y, size = pd.Series(data.y[:, 0]), sizes(likelihood, data.row_data, data.rows)
    advice = f"The {name} likelihood does not allow it."
    if likelihood.classes:
        refuse_rows(~y.isin([0, 1]), y, "y", "a value that is neither 0 nor 1", advice)
    elif likelihood.discrete:
        refuse_rows(y < link.lower, y, "y", "a negative count", advice)
        refuse_rows(
            y % 1 != 0, y, "y", "a count that is not a whole number", f"{advice} Pass counts, not rates."
        )
        if isinstance(link, Sigmoid):
            refuse_rows(y > size, y, "y", "more successes than `trials`")
        refuse_rows((size == 0) & (y > 0), y, "y", "a count above 0 with an `exposure` of 0")
    else:
        refuse_rows(y <= link.lower, y, "y", "a value that is not positive", advice)
        refuse_rows(y >= link.upper, y, "y", "a value of 1 or more", advice)


def _beyond_limits(values: np.ndarray, censored: Any) -> tuple[np.ndarray, float]:
    """A limit is not a value. Fit one normal to all the rows, and give each censored row its mean beyond its limit.

    Returns the values as a column, and that normal's variance, raised since few values fix it poorly.
    """
    from scipy import stats  # It is slow to import, and only censored rows need it.

    centre, unit = values.mean(), values.std()
    if censored.all() or not unit:  # No normal fits best.
        return values[:, None], float(3 * unit) ** 2
    z = (values - centre) / unit
    rows = stats.CensoredData(uncensored=z[censored == 0], left=z[censored < 0], right=z[censored > 0])
    mean, sd = stats.norm.fit(rows)
    limits = censored * (z - mean) / sd  # In sds, towards the censored side.
    beyond = mean + censored * sd * np.exp(stats.norm.logpdf(limits) - stats.norm.logsf(limits))
    filled = centre + unit * np.where(censored, beyond, z)
    variance = (unit * sd) ** 2 / np.mean(censored == 0) ** 0.5
    return filled[:, None], float(variance)


def rough_function(likelihood: Likelihood, data: Data) -> tuple[np.ndarray, float]:
    """A first guess at the function on the rows, and the least variance that default priors should expect of it.

    Single counts and classes are so noisy that the function can vary as much as they do, and hardly show.
    """
    if is_conjugate(likelihood, data):
        return data.y, 0.0
    y, size = data.y, sizes(likelihood, data.row_data, data.rows)[:, None]
    peak = LINKS[likelihood.link].peak(pt.constant(y), pt.constant(size), likelihood.discrete)
    values, widths = Evaluator([pt.as_tensor(part) for part in peak])({})
    if likelihood.size_name == "exposure":  # The half count that was added comes with its share of exposure.
        values = values - np.log(size + 0.5 * (size.sum() or 1.0) / (y.sum() + 0.5))
    if not likelihood.log_concave:  # Heavy tails are there for outliers, which must not set the scale.
        values = without_strays(values)
    if np.any(censored := data.row_data.get("censored", 0)):
        return _beyond_limits(values[:, 0], censored)
    return values, float(np.mean(np.square(widths))) if likelihood.discrete else 0.0


def stand_in_rows(likelihood: Likelihood, rows: int) -> tuple[np.ndarray, RowData]:
    """A y and its row data for default priors to scale to where there is none: f is about 1 and -1 in turn."""
    f = np.resize([1.0, -1.0], rows)
    y = LINKS[likelihood.link].inverse((f - f.mean()) / (f.std() or 1.0))
    row_data = {"trials": np.ones(rows)} if likelihood.size_name == "trials" else {}
    return np.round(y) if likelihood.discrete else y, row_data

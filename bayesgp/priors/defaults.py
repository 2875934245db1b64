"""Every default prior.

They are normal on the scale that the sampler works on, so they add no skew to the posterior, and they shift
and stretch with the data.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import polygamma

from bayesgp._utils.checks import as_vector, show
from bayesgp.priors.scales import Scales, bulk, without_strays


@dataclass(frozen=True, eq=False)
class Default:
    """Normal(mu, sigma), on the logarithm where the hyperparameter is positive.

    A positive one may have a `lower` limit, and the logarithm is then that of its excess over the limit.
    """

    mu: Any
    sigma: Any
    positive: bool = True
    lower: float = 0.0

    @property
    def name(self) -> str:
        return "LogNormal" if self.positive else "Normal"

    def at(self, z: Any) -> np.ndarray:
        """The value z standard deviations from the middle."""
        value = self.mu + self.sigma * np.asarray(z)
        return self.lower + np.exp(value) if self.positive else value

    def of_square_root(self) -> "Default":
        return Default(self.mu / 2, self.sigma / 2, lower=np.sqrt(self.lower))

    def __repr__(self) -> str:
        prior = f"Prior({self.name!r}, mu={show(np.asarray(self.mu))}, sigma={show(np.asarray(self.sigma))})"
        return f"{self.lower:.4g} + {prior}" if self.lower else prior


@dataclass(frozen=True)
class Around:
    """A log-normal prior in the form of the defaults, for a positive hyperparameter whose rough size you know.

    Unlike under `Prior("LogNormal", ...)`, `find_MAP` takes the mode of its logarithm, which is the median.

    Parameters
    ----------
    median
        In the data's units.
    factor
        Two thirds of the prior lie within this factor of the median, and 95% within its square.

    Examples
    --------
    >>> bg.Matern32(lengthscale=bg.Around(30, factor=2))
    Matern32(lengthscale=Around(30, factor=2))
    """

    median: float
    factor: float = 3.0

    def __post_init__(self) -> None:
        for name, least in (("median", 0), ("factor", 1)):
            value = float(as_vector(getattr(self, name), 1, f"{name} of Around")[0])
            if not value > least:
                raise ValueError(f"{name} of Around must be above {least}, not {value}.")
            object.__setattr__(self, name, value)

    @property
    def default(self) -> Default:
        return Default(np.log(self.median), np.log(self.factor))

    def __repr__(self) -> str:
        return f"Around({self.median:.12g}, factor={self.factor:.12g})"


def _between(low: np.ndarray, high: np.ndarray) -> Default:
    """95% of the mass between two positive limits, or a factor e each way if they are closer than that."""
    return Default(np.log(low * high) / 2, np.maximum(np.log(high / low) / 4, 0.5))


def lengthscale(scales: Scales) -> Default:
    """From the nearest neighbour to the span. Distances grow as √columns, and a column may not matter at all.

    Beside a factor that repeats, it is how long the pattern lasts: many rows, and maybe far beyond the data.
    """
    far = scales.span
    near = np.minimum(scales.neighbor_distance, far)
    beside_cycle = all(scales.beside_cycle) if scales.shared else scales.beside_cycle
    low = np.where(beside_cycle, np.sqrt(near * far), near)
    high = np.where(beside_cycle, 20 * far, far)
    base = _between(low, high)
    growth = np.log(scales.X.shape[1]) / 2
    return Default(base.mu + growth, base.sigma + growth)


def persistence(scales: Scales) -> Default:
    """For how long a trend's slope lasts: from a few rows to far beyond the data."""
    return _between(np.sqrt(scales.spacing * scales.span), 30 * scales.span)


def period(scales: Scales) -> Default:
    """From the shortest that the rows resolve to one cycle in the span."""
    return _between(scales.shortest_period, scales.span)


def shape_parameter(_: Scales) -> Default:
    """For a hyperparameter without units: within a factor of seven of 1."""
    return Default(0.0, 1.0)


def input_weight(scales: Scales) -> Default:
    """For the variance of a weight on the inputs: about one over their variance, taking four sds as the span."""
    return Default(-2 * np.log(scales.span / 4), 2.0)


def input_offset(scales: Scales) -> Default:
    """For the variance of a bias beside such weights, which must be able to move the data to zero."""
    return Default(np.log1p(np.sum((scales.X.mean(axis=0) / (scales.span / 4)) ** 2)), 2.0)


def change_location(scales: Scales) -> Default:
    return Default(np.mean(bulk(scales.X[:, 0])), scales.span / 4, positive=False)


def change_width(scales: Scales) -> Default:
    """About the spacing: the data cannot tell a sharper change from that."""
    return Default(np.log(np.maximum(scales.spacing, scales.span / 200)), 1.0)


def quality(_: Scales) -> Default:
    """From overdamped to a few dozen cycles that stay in phase."""
    return Default(np.log(2.0), 1.5)


def coupling(scales: Scales) -> Default:
    """For Coregion's atanh of partial correlations, with the variances that they have under LKJ(η = 1).

    All correlation matrices are then about equally likely.
    """
    if scales.shared:
        return Default(np.log(0.7), 1.0)
    count = int(scales.X.max()) + 1
    conditioned_on = np.tril_indices(count, -1)[1]  # For each pair, how many categories come before both.
    return Default(0.0, np.sqrt(polygamma(1, (count - conditioned_on) / 2) / 2), positive=False)


def category_distance(columns: int) -> Default:
    """The functions of two categories have the correlation exp(-distance²): most likely 0.8, and maybe any."""
    return Default(np.log(0.5 / np.sqrt(columns)), 1.2)


def stretch(_: Scales) -> Default:
    """For a rotated metric. The long axis is most likely three times the short one, and rarely fifteen."""
    return Default(0.0, 0.6, positive=False)


def power() -> Default:
    """Of a Box-Cox transform: between the reciprocal and none."""
    return Default(0.3, 0.6, positive=False)


def relative_sd(scales: Scales) -> Default:
    """For the sd of each further category over that of the first: around that ratio in the data."""
    variances = category_variances(scales.X[:, 0], scales.residual)
    return Default(np.log(variances[1:] / variances[0]) / 2, 1.0)


def ascending_periods(scales: Scales, count: int) -> tuple[Default, Default]:
    """For the shortest of `count` periods, and for the fraction by which each next one is longer.

    In the middle of these priors, the periods are evenly spread over the central 95% of one period's prior.
    """
    single = period(scales)
    gap = 4 * single.sigma / (count + 1)
    return Default(single.mu - 2 * single.sigma + gap, single.sigma), Default(np.log(np.expm1(gap)), 1.5)


def coherence(scales: Scales) -> Default:
    """For the length scale of a spectral line. An oscillation has to last a while to be one."""
    return Default(np.log(scales.span / 3), lengthscale(scales).sigma + 0.5)


def ratio(middle: Any = 1.0, sigma: float = 2.0) -> Default:
    """For one variance over another."""
    return Default(np.log(middle), sigma)


def variance(expected: float, terms: int = 1) -> Default:
    """Around the part of the variance of y that the kernel is expected to explain.

    It is wider for one of several `terms` of a sum, which can differ by orders of magnitude.
    """
    return Default(np.log(expected), 2.0 if terms == 1 else 3.5)


def noise_variance(total: float, rounding: float = 0.0) -> Default:
    """The noise sd is most likely a fifth of the sd of y, and may be a hundredth of it, or all.

    It is never less than the variance that comes from rounding y.
    """
    return Default(np.log(total / 25), 2.5, lower=rounding)


def degrees_of_freedom(_: Scales) -> Default:
    """Most likely 2.3 to 35. Above 2, the noise has a variance."""
    return Default(np.log(3.0), 1.2, lower=2.0)


def inverse_dispersion(scales: Scales) -> Default:
    """For the inverse of a variance on the log scale, such as a gamma shape. It acts much as a noise variance does."""
    return Default(np.log(10 / (np.mean(scales.residual**2) or 1.0)), 2.2)


def output_scale(relative_sds: np.ndarray) -> Default:
    """For the unit of each further column of y, over that of the first."""
    return Default(np.log(relative_sds), 1.0)


def noise_weights(columns: int) -> Default:
    """For log variances at the knots of varying noise: the sd may change by a factor of ten either way."""
    return Default(0.0, 2.5 / np.sqrt(columns), positive=False)


def category_variances(codes: np.ndarray, y: np.ndarray, count: int = 0) -> np.ndarray:
    """The variance of y within each category. Where there are too few rows to tell, a typical one."""
    sizes = np.bincount(codes.astype(int), minlength=count)
    by_category = pd.DataFrame(y).groupby(codes.astype(int)).var().mean(axis=1)
    variances = by_category.reindex(range(len(sizes))).to_numpy()
    known = (sizes >= 4) & (variances > 0)
    return np.where(known, variances, np.median(variances[known]) if known.any() else 1.0)


def level(centre: np.ndarray, spread: np.ndarray) -> Default:
    """Around the mean of y, where `spread` is its sd."""
    return Default(centre, 2 * spread, positive=False)


def covariate_sds(spread: float, noisy: bool) -> tuple[float, float]:
    """The prior sds of the level, and of the effect of one sd of a covariate or of another category.

    Effects are all but free, as in generalised least squares. `noisy` rows, such as classes, may separate, and then
    need a prior that keeps them finite.
    """
    return 2 * spread, (2.5 if noisy else 10.0) * spread


def slope(X: np.ndarray, spread: np.ndarray) -> Default:
    """Any one column may explain all of y. The result has an axis for the columns before those of `spread`."""
    sd = without_strays(X).std(axis=0)
    return Default(0.0, 2 * np.multiply.outer(1 / np.where(sd > 0, sd, 1.0), spread), positive=False)

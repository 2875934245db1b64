"""`Prior`, and every default prior.

The defaults are normal on the scale that the sampler works on, so they add no skew to the
posterior, and they shift and stretch with the data.
"""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.utils import ParameterValueError
from pytensor.graph import Variable
from scipy.special import polygamma

from bayesgp.checks import as_numbers, show
from bayesgp.errors import suggestion
from bayesgp.ops.graph import evaluate


class Prior:
    """Any continuous PyMC distribution, by name, read in the data's units: `Prior("Gamma", alpha=2, beta=1)`.

    On a hyperparameter that must be positive, a distribution that reaches below zero is truncated there.
    """

    def __init__(self, name: str, /, **params: Any) -> None:
        known = [k for k, v in vars(pm).items() if isinstance(v, type) and issubclass(v, pm.Continuous)]
        known += pm.distributions.continuous.__all__  # A few are built from others, without that base class.
        if name not in known:
            raise ValueError(f"PyMC has no continuous distribution {name!r}.{suggestion(str(name), known)}")
        # PyMC itself lets a misspelt keyword pass, and goes on with its default.
        signature = inspect.signature(getattr(pm, name).dist).parameters.values()
        takes = [p.name for p in signature if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        for key in params.keys() - takes:
            raise TypeError(f"{name} has no parameter {key!r}; it takes {takes}.{suggestion(key, takes)}")
        self._name = name
        self._params = {
            key: value if isinstance(value, Variable) else as_numbers(value, f"{key} of Prior({name!r})")
            for key, value in params.items()
            if value is not None
        }
        try:
            variable = self.dist()
            valid = np.isfinite(evaluate(pm.logp(variable, evaluate(variable)))).all()
        except (TypeError, ValueError, ParameterValueError) as error:
            raise ValueError(f"{self} is not valid: {error}") from error
        if not valid:
            raise ValueError(f"{self} is not valid: its parameters are out of range.")

    @property
    def name(self) -> str:
        return self._name

    @property
    def params(self) -> Mapping[str, Any]:
        return MappingProxyType(self._params)

    def dist(self, **options: Any) -> Variable:
        """The distribution as a PyMC variable outside any model."""
        return getattr(pm, self.name).dist(**self._params, **options)

    @cached_property
    def reaches_below_zero(self) -> bool:
        variable = self.dist()
        return bool(np.any(evaluate(pm.logp(variable, pt.full(variable.shape, -1e-100))) > -np.inf))

    def __repr__(self) -> str:
        return f"Prior({', '.join([repr(self.name), *(f'{k}={show(v)}' for k, v in self._params.items())])})"


@dataclass(frozen=True, eq=False)
class Default:
    """A default prior: Normal(mu, sigma), on the logarithm where the hyperparameter is positive."""

    mu: Any
    sigma: Any
    positive: bool = True

    @property
    def name(self) -> str:
        return "LogNormal" if self.positive else "Normal"

    def at(self, z: Any) -> np.ndarray:
        """The value z standard deviations from the middle."""
        value = self.mu + self.sigma * np.asarray(z)
        return np.exp(value) if self.positive else value

    def of_square_root(self) -> "Default":
        return Default(self.mu / 2, self.sigma / 2)

    def __repr__(self) -> str:
        return f"Prior({self.name!r}, mu={show(np.asarray(self.mu))}, sigma={show(np.asarray(self.sigma))})"


@dataclass(frozen=True, eq=False)
class Scales:
    """What a default prior may look at: a kernel's own columns, and y less a rough mean."""

    X: np.ndarray
    residual: np.ndarray
    shared: bool = False  # Whether one value serves all columns.
    beside_cycle: Sequence[bool] = (False,)  # For each column, whether another factor repeats along it.

    @cached_property
    def _extent(self) -> np.ndarray:
        gaps = [np.diff(np.unique(column)) for column in self.X.T]
        extent = np.array([(np.median(g), g.sum()) if len(g) else (np.nan, np.nan) for g in gaps])
        if self.shared and not np.isnan(extent).all():
            extent = np.sqrt(np.nanmean(extent**2, axis=0, keepdims=True))
        return np.nan_to_num(extent[:1] if self.shared else extent, nan=1.0).T

    @property
    def spacing(self) -> np.ndarray:
        """The median gap between distinct values in each column; 1 for a constant column."""
        return self._extent[0]

    @property
    def span(self) -> np.ndarray:
        """The range of each column; 1 for a constant column."""
        return self._extent[1]


def _between(low: np.ndarray, high: np.ndarray) -> Default:
    """95% of the mass between two positive limits, or a factor e each way if they are closer than that."""
    return Default(np.log(low * high) / 2, np.maximum(np.log(high / low) / 4, 0.5))


def lengthscale(scales: Scales) -> Default:
    """From the spacing to the span. Distances grow as √columns, and a column may not matter at all.

    Beside a factor that repeats, it is how long the pattern lasts: many rows, and maybe far beyond the data.
    """
    rows, columns = scales.X.shape
    spacing = (
        scales.spacing if columns == 1 else np.maximum(scales.spacing, scales.span / rows ** (1 / columns))
    )
    lasting = all(scales.beside_cycle) if scales.shared else scales.beside_cycle
    ends = np.where(lasting, [np.sqrt(spacing * scales.span), 20 * scales.span], [spacing, scales.span])
    base, growth = _between(*ends), np.log(columns) / 2
    return Default(base.mu + growth, base.sigma + growth)


def period(scales: Scales) -> Default:
    """From two samples a cycle to one cycle in the span."""
    return _between(np.minimum(2 * scales.spacing, scales.span), scales.span)


def shape_parameter(_: Scales) -> Default:
    """For a hyperparameter without units: within a factor of seven of 1."""
    return Default(0.0, 1.0)


def input_weight(scales: Scales) -> Default:
    """For the variance of a weight on the inputs: about one over their variance."""
    return Default(-2 * np.log(scales.span / 4), 2.0)


def input_offset(scales: Scales) -> Default:
    """For the variance of a bias beside such weights, which must be able to move the data to zero."""
    return Default(np.log1p(np.sum((scales.X.mean(axis=0) / (scales.span / 4)) ** 2)), 2.0)


def change_location(scales: Scales) -> Default:
    return Default(scales.X.min() + scales.span / 2, scales.span / 4, positive=False)


def change_width(scales: Scales) -> Default:
    """About the spacing: the data cannot tell a sharper change from that."""
    return Default(np.log(np.maximum(scales.spacing, scales.span / 200)), 1.0)


def quality(_: Scales) -> Default:
    """From overdamped to a few dozen cycles that stay in phase."""
    return Default(np.log(2.0), 1.5)


def coupling(scales: Scales) -> Default:
    """With the variances that make all correlation matrices about equally likely (LKJ with η = 1)."""
    if scales.shared:
        return Default(np.log(0.7), 1.0)
    count = int(scales.X.max()) + 1
    given = np.tril_indices(count, -1)[1]
    return Default(0.0, np.sqrt(polygamma(1, (count - given) / 2) / 2), positive=False)


def relative_sd(scales: Scales) -> Default:
    variances = category_variances(scales.X[:, 0], scales.residual)
    return Default(np.log(variances[1:] / variances[0]) / 2, 1.0)


def ascending_periods(scales: Scales, count: int) -> tuple[Default, Default]:
    """For the shortest of so many periods, and the fraction by which each next one is longer: they are evenly
    spread over the range of one period's prior."""
    whole = period(scales)
    gap = 4 * whole.sigma / (count + 1)
    return Default(whole.mu - 2 * whole.sigma + gap, whole.sigma), Default(np.log(np.expm1(gap)), 1.5)


def coherence(scales: Scales) -> Default:
    """For the length scale of a spectral line. An oscillation has to last a while to be one."""
    return Default(np.log(scales.span / 3), lengthscale(scales).sigma + 0.5)


def ratio(middle: Any = 1.0, sigma: float = 2.0) -> Default:
    """For one variance over another."""
    return Default(np.log(middle), sigma)


def variance(share: float, terms: int = 1) -> Default:
    """Around the kernel's share of the variance of y. The terms of a sum can differ by orders of magnitude."""
    return Default(np.log(share), 2.0 if terms == 1 else 3.5)


def noise_variance(total: float) -> Default:
    """The noise sd is most likely a fifth of the sd of y, and may be a hundredth of it, or all."""
    return Default(np.log(total / 25), 2.5)


def noise_weights(columns: int) -> Default:
    """For log variances at the knots of varying noise: the sd may change by a factor of ten either way."""
    return Default(0.0, 2.5 / np.sqrt(columns), positive=False)


def category_variances(codes: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The variance of y within each category. Where there are too few rows to tell, a typical one."""
    groups = pd.DataFrame(y).groupby(codes)
    variances = groups.var().mean(axis=1).to_numpy()
    known = (groups.size().to_numpy() >= 4) & (variances > 0)
    return np.where(known, variances, np.median(variances[known]) if known.any() else 1.0)


def mean(y: np.ndarray, spread: np.ndarray) -> Default:
    return Default(y.mean(axis=0), 2 * spread, positive=False)


def slope(X: np.ndarray, spread: np.ndarray) -> Default:
    """Any one column may explain all of y."""
    sd = X.std(axis=0)
    return Default(0.0, 2 * spread / np.where(sd > 0, sd, 1.0)[:, None], positive=False)

"""`Prior`, and every default prior.

The defaults are normal on the scale that the sampler works on, so they add no skew to the
posterior, and they shift and stretch with the data.
"""

import inspect
from collections.abc import Mapping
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

from bayesgp.data import to_days
from bayesgp.errors import suggestion
from bayesgp.ops.graph import evaluate


def show(value: Any) -> str:
    """A short form of a hyperparameter's setting."""
    if isinstance(value, np.ndarray):
        return np.array2string(value, separator=", ", threshold=12, formatter={"all": "{:.4g}".format})
    if isinstance(value, Variable):
        return f"<{value.name or 'PyMC expression'}>"
    return getattr(value, "__name__", None) or repr(value)


def as_numbers(value: Any, what: str) -> np.ndarray:
    """A read-only float64 copy, with dates and durations in days."""
    array = np.asarray(to_days(value))
    if array.dtype.kind not in "fiu":
        raise TypeError(f"{what} must be a number, an array, a bg.Prior or a PyMC variable, not {value!r}.")
    array = array.astype(float)
    array.flags.writeable = False
    return array


def as_covariance(value: Any, what: str) -> np.ndarray:
    """A symmetric, positive semi-definite matrix, judged by its correlations so that units play no part."""
    matrix = np.atleast_2d(as_numbers(value, what))
    if matrix.shape == (len(matrix),) * 2 and np.isfinite(matrix).all():
        sd = np.sqrt(np.maximum(np.abs(matrix.diagonal()), 1e-300))
        unit = matrix / sd / sd[:, None]
        if np.abs(unit - unit.T).max() <= 1e-9 and np.linalg.eigvalsh(unit)[0] >= -1e-9 * len(unit):
            return matrix
    raise ValueError(f"{what} must be a symmetric, positive semi-definite matrix.")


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
    """From the spacing to the span. Distances grow as √columns, and a column may not matter at all."""
    rows, columns = scales.X.shape
    spacing = (
        scales.spacing if columns == 1 else np.maximum(scales.spacing, scales.span / rows ** (1 / columns))
    )
    base, growth = _between(spacing, scales.span), np.log(columns) / 2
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


def variance(share: float, terms: int = 1) -> Default:
    """Around the kernel's share of the variance of y. The terms of a sum can differ by orders of magnitude."""
    return Default(np.log(share), 2.0 + min(np.log(terms), 1.5))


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

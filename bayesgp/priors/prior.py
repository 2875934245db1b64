"""`Prior`: a PyMC distribution by name, which needs no model yet."""

import inspect
from collections.abc import Iterable, Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.logprob.utils import ParameterValueError
from pytensor.compile.mode import Mode
from pytensor.graph import Variable

from bayesgp._compiler.graph import evaluate
from bayesgp._utils.checks import as_numbers, show
from bayesgp._utils.errors import suggestion

_QUADRATURE_POINTS = 5000


def draw_uncompiled(variables: Any, count: int, rng: np.random.Generator) -> Any:
    """As `pm.draw`, through NumPy, and always with a leading axis for the draws."""
    # For a single draw, PyMC would leave that axis out.
    with pytensor.config.change_flags(cxx=""):  # The loop of a truncated prior would otherwise compile C.
        drawn = pm.draw(variables, draws=max(count, 2), random_seed=rng, mode=Mode("py", None))
    return [values[:count] for values in drawn] if isinstance(variables, list) else drawn[:count]


def _check_names(name: str, keywords: Iterable[str]) -> None:
    """Refuse a distribution that PyMC lacks, and a misspelt keyword, for which PyMC would use its default."""
    known = [k for k, v in vars(pm).items() if isinstance(v, type) and issubclass(v, pm.Continuous)]
    known += pm.distributions.continuous.__all__  # A few are built from others, without that base class.
    if name not in known:
        raise ValueError(f"PyMC has no continuous distribution {name!r}.{suggestion(str(name), known)}")
    signature = inspect.signature(getattr(pm, name).dist).parameters.values()
    takes = [p.name for p in signature if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    for key in keywords:
        if key not in takes:
            raise TypeError(f"{name} has no parameter {key!r}; it takes {takes}.{suggestion(key, takes)}")


class Prior:
    """Any continuous PyMC distribution as the prior of a hyperparameter, in the data's units.

    It needs no PyMC model. On a hyperparameter that must be positive, a distribution that reaches below zero
    is truncated there.

    Parameters
    ----------
    name : str
        The distribution's name in PyMC, such as "Gamma".
    **params
        Its parameters, as PyMC names them.

    Examples
    --------
    >>> bg.Matern52(lengthscale=bg.Prior("Gamma", mu=20, sigma=10))
    Matern52(lengthscale=Prior('Gamma', mu=20, sigma=10))
    """

    def __init__(self, name: str, /, **params: Any) -> None:
        _check_names(name, params)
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

    @property
    def numbers(self) -> dict[str, np.ndarray]:
        """The parameters that can change without a change in the distribution's graph."""
        if self.name == "Interpolated":  # It builds a spline from them.
            return {}
        return {
            key: np.squeeze(value) if value.size == 1 else value
            for key, value in self._params.items()
            if isinstance(value, np.ndarray) and np.isfinite(value).all()
        }

    def dist(self, **options: Any) -> Variable:
        """The distribution as a PyMC variable outside any model. `options` may replace its parameters."""
        return getattr(pm, self.name).dist(**(self._params | options))

    @cached_property
    def reaches_below_zero(self) -> bool:
        variable = self.dist()
        if np.any(evaluate(variable) < 0):
            return True
        just_below_zero = pt.full(variable.shape, -1e-100)
        return bool(np.any(evaluate(pm.logp(variable, just_below_zero)) > -np.inf))

    @cached_property
    def has_cdf(self) -> bool:
        try:
            pm.logcdf(self.dist(), 0.0)
        except NotImplementedError:
            return False
        return True

    @cached_property
    def log_mass_above_zero(self) -> np.ndarray:
        """By the trapezoid rule between sorted draws, for a distribution whose CDF PyMC does not have."""
        if any(isinstance(value, Variable) for value in self._params.values()):
            raise ValueError(
                f"{self} reaches below zero, and cannot be truncated there, since PyMC has no CDF for it and "
                "its parameters are variables. Give them as numbers, or take a positive distribution."
            )
        variable = self.dist(**self.numbers)
        grid = np.sort(draw_uncompiled(variable, _QUADRATURE_POINTS, np.random.default_rng(0)), axis=0)

        def mass(x: np.ndarray) -> np.ndarray:
            return np.trapezoid(np.exp(evaluate(pm.logp(variable, x))), x, axis=0)

        return np.log(np.maximum(mass(grid.clip(min=0)) / mass(grid), 1e-300))

    def __repr__(self) -> str:
        keywords = [f"{key}={show(value)}" for key, value in self._params.items()]
        return f"Prior({', '.join([repr(self.name), *keywords])})"

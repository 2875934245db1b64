"""`from_pymc`: the kernel that has the same matrix as a tree of `pm.gp.cov` objects."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.gp import cov as pymc_cov
from pytensor.graph import Variable

from bayesgp._compiler.graph import evaluate, sources, stand_ins
from bayesgp.kernels.base import Constant, Kernel, Product, Scaled, Sum, Warped
from bayesgp.kernels.basic import White
from bayesgp.kernels.coregion import Coregion
from bayesgp.kernels.dot_product import Linear
from bayesgp.kernels.periodic import Cosine, Periodic
from bayesgp.kernels.stationary import ExpQuad, Matern12, Matern32, Matern52, RatQuad

type Shown = list[int] | None  # The columns that a factor of `Kron` is shown. None stands for all.

# PyMC's functions of distance, each with our class and our length scale for a length scale of 1 in PyMC.
_RADIAL: dict[type, tuple[type[Kernel], float]] = {
    pymc_cov.ExpQuad: (ExpQuad, 1.0),
    pymc_cov.Matern12: (Matern12, 1.0),
    pymc_cov.Matern32: (Matern32, 1.0),
    pymc_cov.Matern52: (Matern52, 1.0),
    pymc_cov.RatQuad: (RatQuad, 1.0),
    pymc_cov.Exponential: (Matern12, 2.0),  # exp(-r / 2)
}


def from_pymc(cov: Any) -> Kernel:
    """The kernel that has the same matrix as a covariance function from `pm.gp.cov`.

    Numbers stay fixed and PyMC variables are used as they are, so the kernel learns nothing under default
    priors. What no kernel can express, such as `Gibbs` or a subclass of your own, is refused by name.

    Parameters
    ----------
    cov : pm.gp.cov.Covariance
        One of PyMC's covariance functions, or sums, products, multiples and whole powers of them.

    Returns
    -------
    Kernel
        With the hyperparameters converted to the conventions here.

    Examples
    --------
    >>> import pymc as pm
    >>> bg.from_pymc(pm.gp.cov.Periodic(1, period=12, ls=0.5))
    Periodic(period=12, lengthscale=1, variance=1, columns=[0])
    """
    if not isinstance(cov, pymc_cov.BaseCovariance):
        raise TypeError(
            f"from_pymc takes a covariance function, such as pm.gp.cov.ExpQuad(1, 2.0), not {cov!r}."
        )
    return _convert(cov, None)


def _convert(cov: Any, shown: Shown) -> Kernel:
    if isinstance(cov, Kernel):
        return cov if shown is None else Product(cov, columns=shown)
    # A subclass may have any formula, so only the class itself counts.
    if type(cov) not in _CONVERTERS:
        raise _refusal(cov, "no kernel has its formula. Write it as a subclass of bg.Kernel")
    return _CONVERTERS[type(cov)](cov, shown)


def _refusal(cov: Any, reason: str) -> ValueError:
    return ValueError(f"PyMC's {type(cov).__name__} cannot be converted: {reason}.")


def _setting(value: Any) -> Any:
    """PyMC keeps numbers as tensors. They become numbers again, which a file can hold."""
    if isinstance(value, list | tuple):
        value = (
            pt.as_tensor(value) if any(isinstance(entry, Variable) for entry in value) else np.array(value)
        )
    if isinstance(value, Variable) and sources([value]):
        return value
    return np.asarray(evaluate(value) if isinstance(value, Variable) else value, dtype=float)


def _times(multiple: float, value: Any) -> Any:
    return _setting(value) if multiple == 1 else multiple * _setting(value)


def _columns(cov: Any, shown: Shown) -> list[int]:
    dims = cov.active_dims.tolist()
    return dims if shown is None else [shown[k] for k in dims]


def _whole_power(cov: Any, kernel: Kernel, power: Any) -> Kernel:
    power = _setting(power)
    if isinstance(power, Variable) or power.size != 1 or power < 1 or power % 1:
        raise _refusal(cov, "its power must be a fixed whole number of 1 or more")
    return kernel ** int(power.item())


# Single kernels


def _radial_with(cov: Any, lengthscale: Any, columns: list[int] | None) -> Kernel:
    kind, multiple = _RADIAL[type(cov)]
    shape = {"alpha": _setting(cov.alpha)} if kind is RatQuad else {}
    return kind(lengthscale=_times(multiple, lengthscale), variance=1.0, columns=columns, **shape)


def _radial(cov: Any, shown: Shown) -> Kernel:
    return _radial_with(cov, cov.ls, _columns(cov, shown))


def _periodic(cov: Any, shown: Shown) -> Kernel:
    period, lengthscale = _setting(cov.period), _times(2.0, cov.ls)
    return Periodic(period=period, lengthscale=lengthscale, variance=1.0, columns=_columns(cov, shown))


def _cosine(cov: Any, shown: Shown) -> Kernel:
    if cov.n_dims > 1:
        raise _refusal(cov, "on several columns, the cosine of a distance is not a valid covariance")
    return Cosine(period=_setting(cov.ls), variance=1.0, columns=_columns(cov, shown))


@dataclass(frozen=True, eq=False, repr=False)
class Shift:
    """Moves the origin. It is a class, and not a closure, so that a file can hold it."""

    origin: Any

    def __call__(self, x: Variable) -> Variable:
        return x - self.origin

    def __repr__(self) -> str:
        return "shift"


def _linear(cov: Any, shown: Shown) -> Kernel:
    origin, columns = _setting(cov.c), _columns(cov, shown)
    if isinstance(origin, np.ndarray) and not origin.any():
        return Linear(variance=1.0, columns=columns)
    return Warped(Linear(variance=1.0), Shift(origin), columns=columns)


def _polynomial(cov: Any, shown: Shown) -> Kernel:
    return _whole_power(cov, _linear(cov, shown) + Constant(variance=_setting(cov.offset)), cov.d)


def _constant(cov: Any, shown: Shown) -> Kernel:
    return Constant(variance=_setting(cov.c))


def _white_noise(cov: Any, shown: Shown) -> Kernel:
    return White(sd=_setting(cov.sigma))


def _coregion(cov: Any, shown: Shown) -> Kernel:
    return Coregion(_columns(cov, shown), B=_setting(cov.B))


# Kernels of kernels


def _parts(cov: Any) -> list:
    return cov._factor_list  # PyMC has no public way to the parts of a sum or a product.


def _is_array(value: Any) -> bool:
    """A symbolic input of unknown length counts as an array."""
    if not isinstance(value, Variable):
        return value.size != 1
    if stand_ins([value]):
        return any(length != 1 for length in value.type.shape)
    return evaluate(value).size != 1


def _operands(cov: Any, shown: Shown) -> list[Kernel]:
    kernels = []
    for part in _parts(cov):
        if isinstance(part, pymc_cov.BaseCovariance):
            kernels.append(_convert(part, shown))
            continue
        value = _setting(part)
        if _is_array(value):
            raise _refusal(cov, "it holds an array, which has no values at new points")
        kernels.append(Constant(variance=value))
    return kernels


def _sum(cov: Any, shown: Shown) -> Kernel:
    return Sum.of(*_operands(cov, shown))


def _product(cov: Any, shown: Shown) -> Kernel:
    return Product.of(*_operands(cov, shown))


def _power(cov: Any, shown: Shown) -> Kernel:
    return _whole_power(cov, _convert(cov.kernel, shown), cov.power)


def _kronecker(cov: Any, shown: Shown) -> Kernel:
    """Each factor is shown the next so many columns."""
    factors, remaining = [], _columns(cov, shown)
    for part in _parts(cov):
        factors.append(_convert(part, remaining[: part.input_dim]))
        remaining = remaining[part.input_dim :]
    return Product.of(*factors)


def _warped_input(cov: Any, shown: Shown) -> Kernel:
    def warp_func(x: Variable) -> Variable:
        return cov.w(x, cov.args)

    return Warped(_convert(cov.cov_func, None), warp_func, columns=_columns(cov, shown))


def _scaled(cov: Any, shown: Shown) -> Kernel:
    def scaling_func(x: Variable) -> Variable:
        return cov.scaling_func(x, cov.args)

    return Scaled(_convert(cov.cov_func, None), scaling_func, columns=_columns(cov, shown))


@dataclass(frozen=True, eq=False, repr=False)
class OntoCircles:
    """Wraps each column round a circle, on which points a lag d apart are |sin(π d / period)| / ls apart."""

    period: Any
    ls: Any

    def __call__(self, x: Variable) -> Variable:
        angle, radius = 2 * np.pi * x / self.period, 0.5 / self.ls
        return pt.concatenate([radius * pt.cos(angle), radius * pt.sin(angle)], axis=1)

    def __repr__(self) -> str:
        return "onto_circles"


def _wrapped_periodic(cov: Any, shown: Shown) -> Kernel:
    inner = cov.cov_func
    if type(inner) not in _RADIAL:
        raise _refusal(cov, f"no kernel has its formula for {type(inner).__name__}")
    warp = OntoCircles(_setting(cov.period), _setting(inner.ls))
    return Warped(_radial_with(inner, 1.0, None), warp, columns=_columns(cov, shown))


_CONVERTERS: dict[type, Callable[[Any, Shown], Kernel]] = {
    **dict.fromkeys(_RADIAL, _radial),
    pymc_cov.Periodic: _periodic,
    pymc_cov.Cosine: _cosine,
    pymc_cov.Linear: _linear,
    pymc_cov.Polynomial: _polynomial,
    pymc_cov.Constant: _constant,
    pymc_cov.WhiteNoise: _white_noise,
    pymc_cov.Coregion: _coregion,
    pymc_cov.Add: _sum,
    pymc_cov.Prod: _product,
    pymc_cov.Exponentiated: _power,
    pymc_cov.Kron: _kronecker,
    pymc_cov.WarpedInput: _warped_input,
    pymc_cov.ScaledCov: _scaled,
    pymc_cov.WrappedPeriodic: _wrapped_periodic,
}

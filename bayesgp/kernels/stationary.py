"""Kernels of the distance r = |(x - x') / lengthscale|."""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from bayesgp.data import Schema
from bayesgp.data.columns import Role
from bayesgp.kernels import metrics
from bayesgp.kernels.base import Kernel
from bayesgp.kernels.binding import Context
from bayesgp.priors import defaults
from bayesgp.priors.hyperparameters import Coords, Derived, Parameter


class Stationary(Kernel):
    """The base of the kernels that depend on distance alone. For one of your own, write `profile`.

    ::

        k(x, x') = variance × profile(r²),   r = |(x - x') / lengthscale|

    Parameters
    ----------
    lengthscale : hyperparameter, optional
        The distance over which the function changes, in the units of each column. A number fixes it.
    metric : {"sphere", "rotated"}, optional
        "sphere" takes a longitude and a latitude in degrees. Distances are chords on a sphere of 6,371 km,
        and the length scale is in km. "rotated" learns a direction in the plane of two columns, along which
        the function is drawn out. The length scale is then the geometric mean of the two axes, which
        `fit.derived` has.
    stretch : hyperparameter, optional
        Of a rotated metric: (a, b), where the distance is that of [[c + a, b], [b, c - a]] (x - x'), for c² =
        1 + a² + b².
    variance, sd : hyperparameter, optional
        The factor in front of the formula, or its square root. Give at most one.
    columns : str, int or list, optional
        The columns to read, by name or position. All by default.
    by : str or int, optional
        A column of labels. Each group then gets an independent function.
    isotropic : bool
        Whether the columns share each hyperparameter, in place of having one each.
    name : str, optional
        Prefixes the hyperparameters, and names the term as a component.

    Examples
    --------
    >>> class Cauchy(bg.Stationary):
    ...     def profile(self, r2):
    ...         return 1 / (1 + r2)
    >>> Cauchy(lengthscale=2)([0], [2]).eval()
    array([[0.5]])
    """

    lengthscale = Parameter(defaults.lengthscale, per_column=True, role="lengthscale")
    stretch = Parameter(defaults.stretch, domain="real")
    metric: str | None = None
    round_off = 1.0
    decays = True

    def __init__(self, lengthscale: Any = None, *, metric: str | None = None, **keywords: Any) -> None:
        super().__init__(lengthscale=lengthscale, **keywords)
        if metric not in (None, "sphere", "rotated"):
            raise ValueError(f"metric must be 'sphere' or 'rotated', not {metric!r}.")
        if metric != "rotated" and self.stretch is not None:
            raise ValueError("stretch goes with metric='rotated'.")
        self._set(metric=metric, isotropic=self.isotropic or metric is not None)

    def _unused(self) -> list[str]:
        return [] if self.metric == "rotated" else ["stretch"]

    def _arguments(self) -> list[str]:
        shown = super()._arguments()
        return [f"metric={self.metric!r}" if self.metric and a == "isotropic=True" else a for a in shown]

    def positions(self, schema: Schema) -> list[int]:
        positions = super().positions(schema)
        return positions if self.metric is None else metrics.plane(self.metric, schema, positions)

    def roles(self, schema: Schema) -> dict[str, Role]:
        if self.metric != "sphere":
            return {}
        longitude, latitude = schema.subset(self.positions(schema)).names
        return {longitude: "longitude", latitude: "latitude"}

    def coords(self, key: str, context: Context) -> Coords:
        if key == "stretch":
            return {f"{context.prefix}stretch_part": ["a", "b"]}
        return super().coords(key, context)

    def _bind_parameters(self, context: Context) -> Self:
        if self.metric == "sphere":
            context = replace(context, X=metrics.on_sphere(context.X))
        bound = super()._bind_parameters(context)
        if self.metric == "rotated":
            for name, value in metrics.axes(bound.lengthscale, bound.stretch + pt.zeros(2)).items():
                context.registry.derived[context.prefix + name] = Derived(value)
        return bound

    def profile(self, r2: Variable) -> Variable:
        """The kernel at unit variance, from the squared distance r²."""
        raise NotImplementedError(f"{type(self).__name__} needs a `profile(self, r2)` method.")

    @staticmethod
    def distance(r2: Variable) -> Variable:
        """r, in a form whose gradient is finite at zero."""
        return pt.sqrt(r2 + 1e-100)

    def formula(self, x1: Variable, x2: Variable) -> Variable:
        if self.metric == "sphere":
            x1, x2 = metrics.on_sphere(x1, pt), metrics.on_sphere(x2, pt)
        gap = metrics.stretched(x1 - x2, self.stretch + pt.zeros(2)) if self.metric == "rotated" else x1 - x2
        return self.profile(pt.sum(pt.sqr(gap) * pt.sqr(1 / self.lengthscale), axis=-1))

    def level(self, x: Variable) -> Variable:
        return self.variance * self.profile(pt.zeros(()))

    def _scaled_frequency(self, omega: Variable) -> tuple[Variable, Variable]:
        """|omega × lengthscale|², and the product of the length scales, by which a spectrum is multiplied."""
        if self.metric:
            raise NotImplementedError(f"There is no power spectral density under metric={self.metric!r}.")
        lengthscales = self.lengthscale * pt.ones(omega.type.shape[1])
        return pt.sum(pt.sqr(omega * lengthscales), axis=-1), pt.prod(lengthscales, no_zeros_in_input=True)

    def _matern_spectrum(self, omega: Variable, nu: float) -> Variable:
        """Rasmussen and Williams (2006), equation 4.15, in angular frequency."""
        s2, volume = self._scaled_frequency(omega)
        half = omega.type.shape[1] / 2
        at_zero = (2 * np.pi / nu) ** half * math.gamma(nu + half) / math.gamma(nu)
        return at_zero * volume * (1 + s2 / (2 * nu)) ** -(nu + half)


def _smooth_distance(r2: Variable) -> Variable:
    """r for a profile that is flat at zero. The offset moves the value by less than round-off, and
    balances the cancellation in the second derivative there."""
    return pt.sqrt(r2 + 1e-16)


class ExpQuad(Stationary):
    """Infinitely smooth functions. It is also called the squared exponential, or RBF.

    ::

        k(x, x') = variance × exp(-r²/2),   r = |(x - x') / lengthscale|

    Parameters
    ----------
    lengthscale : hyperparameter, optional
        The distance over which the function changes, in the units of each column. A number fixes it.
    metric : {"sphere", "rotated"}, optional
        Distances on the globe, or in a plane that is drawn out along a learned direction. See `Stationary`.
    stretch : hyperparameter, optional
        The shape of a rotated metric.
    variance, sd : hyperparameter, optional
        The factor in front of the formula, or its square root. Give at most one.
    columns : str, int or list, optional
        The columns to read, by name or position. All by default.
    by : str or int, optional
        A column of labels. Each group then gets an independent function.
    isotropic : bool
        Whether the columns share each hyperparameter, in place of having one each.
    name : str, optional
        Prefixes the hyperparameters, and names the term as a component.

    Examples
    --------
    >>> bg.ExpQuad(lengthscale=bg.Around(50), name="trend")
    ExpQuad(lengthscale=Around(50, factor=3), name='trend')
    """

    def profile(self, r2: Variable) -> Variable:
        return pt.exp(-0.5 * r2)

    def spectrum(self, omega: Variable) -> Variable:
        s2, volume = self._scaled_frequency(omega)
        return (2 * np.pi) ** (omega.type.shape[1] / 2) * volume * pt.exp(-0.5 * s2)


class Matern12(Stationary):
    """Continuous but rough functions, without a slope. It is also called the exponential kernel.

    ::

        k(x, x') = variance × exp(-r),   r = |(x - x') / lengthscale|

    Parameters
    ----------
    lengthscale : hyperparameter, optional
        The distance over which the function changes, in the units of each column. A number fixes it.
    metric : {"sphere", "rotated"}, optional
        Distances on the globe, or in a plane that is drawn out along a learned direction. See `Stationary`.
    stretch : hyperparameter, optional
        The shape of a rotated metric.
    variance, sd : hyperparameter, optional
        The factor in front of the formula, or its square root. Give at most one.
    columns : str, int or list, optional
        The columns to read, by name or position. All by default.
    by : str or int, optional
        A column of labels. Each group then gets an independent function.
    isotropic : bool
        Whether the columns share each hyperparameter, in place of having one each.
    name : str, optional
        Prefixes the hyperparameters, and names the term as a component.

    Examples
    --------
    >>> memory = bg.Matern12(lengthscale=pd.Timedelta(weeks=2))
    """

    def profile(self, r2: Variable) -> Variable:
        return pt.exp(-self.distance(r2))

    def spectrum(self, omega: Variable) -> Variable:
        return self._matern_spectrum(omega, nu=0.5)


class Matern32(Stationary):
    """Rather rough functions, with one derivative. It suits many fields and series in nature.

    ::

        k(x, x') = variance × (1 + √3 r) exp(-√3 r),   r = |(x - x') / lengthscale|

    Parameters
    ----------
    lengthscale : hyperparameter, optional
        The distance over which the function changes, in the units of each column. A number fixes it.
    metric : {"sphere", "rotated"}, optional
        Distances on the globe, or in a plane that is drawn out along a learned direction. See `Stationary`.
    stretch : hyperparameter, optional
        The shape of a rotated metric.
    variance, sd : hyperparameter, optional
        The factor in front of the formula, or its square root. Give at most one.
    columns : str, int or list, optional
        The columns to read, by name or position. All by default.
    by : str or int, optional
        A column of labels. Each group then gets an independent function.
    isotropic : bool
        Whether the columns share each hyperparameter, in place of having one each.
    name : str, optional
        Prefixes the hyperparameters, and names the term as a component.

    Examples
    --------
    >>> field = bg.Matern32(columns=["lon", "lat"], metric="sphere")
    """

    def profile(self, r2: Variable) -> Variable:
        s = _smooth_distance(3 * r2)
        return (1 + s) * pt.exp(-s)

    def spectrum(self, omega: Variable) -> Variable:
        return self._matern_spectrum(omega, nu=1.5)


class Matern52(Stationary):
    """Smooth functions, with two derivatives. It is a good first choice.

    ::

        k(x, x') = variance × (1 + √5 r + 5r²/3) exp(-√5 r),   r = |(x - x') / lengthscale|

    Parameters
    ----------
    lengthscale : hyperparameter, optional
        The distance over which the function changes, in the units of each column. A number fixes it.
    metric : {"sphere", "rotated"}, optional
        Distances on the globe, or in a plane that is drawn out along a learned direction. See `Stationary`.
    stretch : hyperparameter, optional
        The shape of a rotated metric.
    variance, sd : hyperparameter, optional
        The factor in front of the formula, or its square root. Give at most one.
    columns : str, int or list, optional
        The columns to read, by name or position. All by default.
    by : str or int, optional
        A column of labels. Each group then gets an independent function.
    isotropic : bool
        Whether the columns share each hyperparameter, in place of having one each.
    name : str, optional
        Prefixes the hyperparameters, and names the term as a component.

    Examples
    --------
    >>> learned = bg.Matern52()
    >>> fixed = bg.Matern52(lengthscale=2, variance=1)
    >>> fixed([0], [1, 2, 4]).eval().round(2)
    array([[0.83, 0.52, 0.14]])
    """

    def profile(self, r2: Variable) -> Variable:
        s = _smooth_distance(5 * r2)
        return (1 + s + 5 / 3 * r2) * pt.exp(-s)

    def spectrum(self, omega: Variable) -> Variable:
        return self._matern_spectrum(omega, nu=2.5)


class RatQuad(Stationary):
    """Smooth functions that vary on several length scales at once: the rational quadratic.

    ::

        k(x, x') = variance × (1 + r² / (2 alpha))^(-alpha),   r = |(x - x') / lengthscale|

    Parameters
    ----------
    lengthscale : hyperparameter, optional
        The distance over which the function changes, in the units of each column. A number fixes it.
    metric : {"sphere", "rotated"}, optional
        Distances on the globe, or in a plane that is drawn out along a learned direction. See `Stationary`.
    stretch : hyperparameter, optional
        The shape of a rotated metric.
    alpha : hyperparameter, optional
        The smaller it is, the wider the mixture of length scales. As it grows, the kernel tends to `ExpQuad`.
    variance, sd : hyperparameter, optional
        The factor in front of the formula, or its square root. Give at most one.
    columns : str, int or list, optional
        The columns to read, by name or position. All by default.
    by : str or int, optional
        A column of labels. Each group then gets an independent function.
    isotropic : bool
        Whether the columns share each hyperparameter, in place of having one each.
    name : str, optional
        Prefixes the hyperparameters, and names the term as a component.

    Examples
    --------
    >>> irregular = bg.RatQuad(alpha=0.5, name="irregular")
    """

    alpha = Parameter()

    def profile(self, r2: Variable) -> Variable:
        return pt.exp(-self.alpha * pt.log1p(r2 / (2 * self.alpha)))

    def spectrum(self, omega: Variable) -> Variable:
        """ExpQuad's, averaged over a gamma distribution of 1 / lengthscale², which gives a Bessel function."""
        s2, volume = self._scaled_frequency(omega)
        half = omega.type.shape[1] / 2
        order, at_zero = self.alpha - half, pt.eq(s2, 0)
        z = pt.sqrt(2 * self.alpha * pt.switch(at_zero, 1.0, s2))
        limit = pt.switch(order > 0, pt.gammaln(order), np.inf)
        elsewhere = np.log(2) + order * pt.log(z / 2) + pt.log(pt.kve(order, z)) - z
        logarithm = pt.switch(at_zero, limit, elsewhere)
        return (2 * np.pi * self.alpha) ** half * volume * pt.exp(logarithm - pt.gammaln(self.alpha))

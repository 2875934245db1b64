"""Kernels whose functions wander for ever, so that a forecast's band never stops widening."""

from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from bayesgp.data import Schema
from bayesgp.kernels.base import Kernel
from bayesgp.kernels.binding import Context
from bayesgp.priors import defaults
from bayesgp.priors.hyperparameters import Parameter


class Walk(Kernel):
    """A function of one column that is zero at the data's first value, the `origin`, and has stationary increments."""

    origin: Variable | float = 0.0
    first: float  # The origin's value, once bound.
    reach: Variable  # The rows' mean distance from it, once bound.

    def semivariogram(self, lag: Variable) -> Variable:
        """Half the variance of an increment, at unit variance."""
        raise NotImplementedError

    def formula(self, x1: Variable, x2: Variable) -> Variable:
        first, second = x1[..., 0] - self.origin, x2[..., 0] - self.origin
        return self.semivariogram(first) + self.semivariogram(second) - self.semivariogram((x1 - x2)[..., 0])

    def level(self, x: Variable) -> Variable:
        """At a typical row. The mean over all of them would be slow to compile."""
        return 2 * self.variance * self.semivariogram(self.reach)

    def positions(self, schema: Schema) -> list[int]:
        positions = super().positions(schema)
        if len(positions) != 1:
            names = schema.subset(positions).names
            raise ValueError(
                f"{type(self).__name__} runs along one column, and it reads {names}. Give it `columns`."
            )
        return positions

    def _bind(self, context: Context) -> Self:
        name = "_".join(["walk_origin", *map(str, context.path)])
        first = np.asarray(context.registry.anchor(name, context.X.min(axis=0)))
        reach = context.registry.array(f"{name}_reach", np.abs(context.X - first).mean())
        started = self._with(
            origin=context.registry.array(name, first[0]), first=float(first[0]), reach=reach
        )
        return started._bind_parameters(context)._bind_variance(context)


class RandomWalk(Walk):
    """A level that moves at random and stays where it has got to: Brownian motion.

    ::

        k(x, x') = variance × min(x, x'),   with x measured from the data's first value

    Before the first row it runs backwards.

    Parameters
    ----------
    variance, sd : hyperparameter, optional
        Of the change over one unit of the column, which along dates is a day. Give at most one.
    columns : str or int, optional
        The one column to run along, if there are several.
    by : str or int, optional
        A column of labels. Each group then gets an independent function.
    name : str, optional
        Prefixes the hyperparameters, and names the term as a component.

    Examples
    --------
    >>> nile = bg.datasets.nile()
    >>> forecast = bg.GP(bg.RandomWalk()).find_MAP(nile[["year"]], nile["volume"]).forecast(50)
    >>> bool((forecast["f_sd"].diff("point") > 0).all())  # The band never stops widening.
    True
    """

    def semivariogram(self, lag: Variable) -> Variable:
        return abs(lag) / 2


class IntegratedRandomWalk(Walk):
    """A trend whose slope wanders, so that a forecast carries the recent slope on.

    ::

        k(x, x') = variance × (g(x) + g(x') - g(x - x')),   with x measured from the data's first value
        g(d) = ℓ|d| - ℓ²(1 - exp(-|d|/ℓ)),   for the length scale ℓ

    The slope is drawn back towards zero over the length scale, so a forecast levels off in the end: a damped
    trend.

    Parameters
    ----------
    lengthscale : hyperparameter, optional
        How long a slope lasts. A long one gives a straight line.
    variance, sd : hyperparameter, optional
        Of the slope, for one unit of the column. Give at most one.
    columns : str or int, optional
        The one column to run along, if there are several.
    by : str or int, optional
        A column of labels. Each group then gets an independent function.
    name : str, optional
        Prefixes the hyperparameters, and names the term as a component.

    Examples
    --------
    >>> x = np.arange(40.0)
    >>> y = 0.5 * x + np.random.default_rng(0).normal(0, 0.1, 40)
    >>> forecast = bg.GP(bg.IntegratedRandomWalk()).find_MAP(x, y).forecast(5)
    >>> round(forecast["f_mean"][-1].item())
    22
    """

    lengthscale = Parameter(defaults.persistence)

    def __init__(self, lengthscale: Any = None, **keywords: Any) -> None:
        super().__init__(lengthscale=lengthscale, **keywords)

    def semivariogram(self, lag: Variable) -> Variable:
        # The offset is far below round-off in the value. It gives the slope its variance, which |lag| would make zero.
        u = pt.sqrt(pt.sqr(lag * (1 / self.lengthscale)) + 1e-21)
        return pt.sqr(self.lengthscale) * (u + pt.expm1(-u))

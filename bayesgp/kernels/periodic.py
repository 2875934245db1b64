"""Kernels that repeat."""

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from bayesgp.kernels.base import Kernel
from bayesgp.priors import defaults
from bayesgp.priors.hyperparameters import Parameter


class Periodic(Kernel):
    """Any shape that repeats exactly. For one that slowly changes, multiply it with a Matérn kernel.

    ::

        k(x, x') = variance × exp(-2 Σ sin²(π (x - x') / period) / lengthscale²),   Σ over the columns

    Parameters
    ----------
    period : hyperparameter, optional
        In the units of each column, and so in days along dates.
    lengthscale : hyperparameter, optional
        The smaller it is, the more detail within a period. It has no unit. It is scikit-learn's, and twice
        PyMC's.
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
    >>> bg.Periodic(period=12, lengthscale=1)([0], [3, 6, 12]).eval().round(2)
    array([[0.37, 0.14, 1.  ]])
    """

    repeats = True
    period = Parameter(defaults.period, per_column=True, role="period")
    lengthscale = Parameter(per_column=True)

    def formula(self, x1: Variable, x2: Variable) -> Variable:
        wave = pt.sin((x1 - x2) * (np.pi / self.period))
        return pt.exp(-2 * pt.sum(pt.sqr(wave) * pt.sqr(1 / self.lengthscale), axis=-1))

    def level(self, x: Variable) -> Variable:
        return self.variance


class Cosine(Kernel):
    """One sinusoid, of unknown amplitude and phase.

    ::

        k(x, x') = variance × Π cos(2π (x - x') / period),   Π over the columns

    Parameters
    ----------
    period : hyperparameter, optional
        In the units of each column, and so in days along dates.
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
    >>> tide = bg.Cosine(period=pd.Timedelta(hours=12.42))
    """

    repeats = True
    period = Parameter(defaults.period, per_column=True, role="period")

    def formula(self, x1: Variable, x2: Variable) -> Variable:
        return pt.prod(pt.cos((x1 - x2) * (2 * np.pi / self.period)), axis=-1, no_zeros_in_input=True)

    def level(self, x: Variable) -> Variable:
        return self.variance

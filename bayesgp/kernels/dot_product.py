"""Kernels of the inner product of two points."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from bayesgp._utils.checks import as_covariance, show
from bayesgp.kernels.base import Kernel
from bayesgp.kernels.binding import Context
from bayesgp.priors import Default, defaults
from bayesgp.priors.hyperparameters import Parameter, is_learned
from bayesgp.priors.scales import without_strays


class _DotProduct(Kernel):
    """Its formula depends on where the inputs have their zero, which is mostly a convention, as for years.

    So while its variance and the GP's mean are both learned, it measures the inputs from their centre.
    """

    origin: Variable | None = None

    def _pair(self, x1: Variable, x2: Variable, same: Variable) -> Variable:
        if self.origin is not None:
            x1, x2 = x1 - self.origin, x2 - self.origin
        return super()._pair(x1, x2, same)

    def _bind(self, context: Context) -> Self:
        registry, name = context.registry, "_".join(["origin", *map(str, context.path)])
        scale_learned = is_learned(self.settings["variance"]) and is_learned(self.settings["sd"])
        if not (scale_learned and context.mean_learned and registry.anchor("centre_dot_products", True)):
            return super()._bind(context)
        X = without_strays(context.X)
        sds = np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1.0)
        moments = np.array(registry.anchor(name, np.array([X.mean(axis=0), sds])))
        centred = self._centred(context, registry.array(name, moments, static=[0, 1]))
        bound = centred._bind_parameters(replace(context, X=context.X - moments[0]))
        return bound._bind_variance(context)

    def _centred(self, context: Context, moments: Variable) -> Self:
        """`moments` has the mean and the sd of each column."""
        return self._with(origin=moments[0])


class Linear(_DotProduct):
    """Lines and planes.

    ::

        k(x, x') = variance × xᵀx',   or variance × xᵀAx'

    While its variance and the GP's mean are both learned, x is measured from the centre of the data, columns
    without an `A` are weighed by their inverse variances, and as a factor it has an intercept too. Otherwise
    its functions pass through the origin.

    Parameters
    ----------
    A : matrix, optional
        A fixed positive semi-definite matrix of columns × columns.
    variance, sd : hyperparameter, optional
        The factor in front of the formula, or its square root. Give at most one.
    columns : str, int or list, optional
        The columns to read, by name or position. All by default.
    by : str or int, optional
        A column of labels, for a line in each group: a random intercept and slope with any correlation. It
        then also learns the `pivot`, where the lines are closest together, and their spread there, as
        `intercept_ratio`.
    name : str, optional
        Prefixes the hyperparameters, and names the term as a component.

    Examples
    --------
    >>> lines = bg.Linear(columns="week", by="subject")
    """

    round_off = 1.0
    weights: Variable | None = None  # The variance of each column's slope, over `variance`.
    intercept: Variable | None = None  # Likewise, that of a line's value at the origin.

    def __init__(self, *, A: Any = None, **keywords: Any) -> None:
        super().__init__(**keywords)
        self.A = A if A is None or isinstance(A, Variable) else as_covariance(A, "A of Linear")

    def formula(self, x1: Variable, x2: Variable) -> Variable:
        if self.A is not None:
            x1 = x1 @ self.A
        value = pt.sum(x1 * x2 if self.weights is None else self.weights * x1 * x2, axis=-1)
        return value if self.intercept is None else self.intercept + value

    def _centred(self, context: Context, moments: Variable) -> Self:
        centred = super()._centred(context, moments)
        variances = pt.sqr(moments[1])  # What each column adds to the variance of a line within the data.
        if self.A is not None:
            variances = variances * pt.diagonal(pt.as_tensor(self.A))
        elif len(context.schema.names) > 1:  # Any column may explain as much as any other, whatever its unit.
            geometric_mean = pt.exp(pt.mean(pt.log(variances)))
            centred = centred._with(weights=geometric_mean / variances)
            variances = geometric_mean * pt.ones_like(variances)
        if context.within_groups:  # With these two, intercepts and slopes may have any covariance.
            X, add = without_strays(context.X), context.registry.add
            around = Default(X.mean(axis=0), 2 * X.std(axis=0) + 1e-300, positive=False)
            pivot = add(f"{context.prefix}pivot", None, around, context.column_coords)
            ratio = add(f"{context.prefix}intercept_ratio", None, defaults.ratio(0.5))
            return centred._with(origin=pivot, intercept=ratio * pt.sum(variances))
        if context.added_to_mean:  # The mean is its intercept.
            return centred
        # A line may be as far from zero at the centre as it moves within the data.
        return centred._with(intercept=pt.sum(variances))

    def _bind(self, context: Context) -> Self:
        if isinstance(self.A, np.ndarray) and len(self.A) != context.X.shape[1]:
            raise ValueError(f"A of Linear has {len(self.A)} rows, for {context.X.shape[1]} columns.")
        return super()._bind(context)

    def _arguments(self) -> list[str]:
        matrix = [] if self.A is None else [f"A={show(self.A)}"]
        return matrix + super()._arguments()


class NeuralNetwork(_DotProduct):
    """Steps and ramps: an infinitely wide layer of sigmoids (Williams 1998).

    ::

        k(x, x') = variance × (2/π) asin(2uᵀΣu' / √((1 + 2uᵀΣu)(1 + 2u'ᵀΣu'))),   u = (1, x)

    While its variance and the GP's mean are both learned, x is measured from the centre of the data.

    Parameters
    ----------
    bias_variance : hyperparameter, optional
        The first entry of the diagonal matrix Σ. It sets how far from the origin the steps may lie.
    weight_variance : hyperparameter, optional
        The other entries, one for each column. They set how steep the steps are.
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
    >>> steep = bg.NeuralNetwork(weight_variance=100)
    """

    bias_variance = Parameter(defaults.input_offset, domain="non-negative")
    weight_variance = Parameter(defaults.input_weight, per_column=True, domain="non-negative")

    def formula(self, x1: Variable, x2: Variable) -> Variable:
        def inner(a: Variable, b: Variable) -> Variable:
            return 2 * (self.bias_variance + pt.sum(a * b * self.weight_variance, axis=-1))

        cosine = inner(x1, x2) * (1 + inner(x1, x1)) ** -0.5 * (1 + inner(x2, x2)) ** -0.5
        return 2 / np.pi * pt.arcsin(cosine)

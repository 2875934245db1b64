"""The covariance between categories, which may be the outputs of a table in long form."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph import Variable

from bayesgp._compiler.graph import evaluate, stand_ins
from bayesgp._utils.checks import as_covariance, show
from bayesgp.kernels.base import Kernel
from bayesgp.kernels.binding import Context
from bayesgp.kernels.categories import same_label
from bayesgp.priors import defaults
from bayesgp.priors.hyperparameters import Coords, Derived, Parameter, check_setting

_MOST_CATEGORIES = 20  # 190 correlations.


def _correlation(coupling: Variable, count: int) -> Variable:
    """The correlation matrix from the Fisher transforms of partial correlations, through its Cholesky factor.

    Any values give a valid matrix, and no two give the same (Lewandowski, Kurowicka and Joe 2009).
    """
    pairs = count * (count - 1) // 2
    # z has the couplings below its diagonal. Every other entry picks the zero that is put before them.
    place = np.zeros((count, count), dtype=int)
    place[np.tril_indices(count, -1)] = 1 + np.arange(pairs)
    z = pt.concatenate([pt.zeros(1), coupling + pt.zeros(pairs)])[place]
    # The length that the earlier entries of a row leave: the product of their √(1 - tanh²) = 1 / cosh.
    unexplained = pt.exp(-pt.dot(pt.log(pt.cosh(z)), np.triu(np.ones((count, count)), 1)))
    factor = (pt.tanh(z) + np.eye(count)) * unexplained
    return pt.dot(factor, factor.T)


class Coregion(Kernel):
    """A covariance between categories, such as several outputs. Multiply it with another kernel.

    ::

        k(x, x') = variance × B[c, c'],   for the points' categories c and c', in sorted order

    B is learned as a full matrix, with no rotation, sign or scale left over. `fit.derived` has its
    correlations.

    Parameters
    ----------
    columns : str or int
        The one column of categories. Other kernels skip it.
    B : matrix or PyMC expression, optional
        The matrix itself, in place of `relative_sd` and `coupling`. A variance that is left out is then 1.
    relative_sd : hyperparameter, optional
        The sd of each further category, over that of the first.
    coupling : hyperparameter, optional
        For each pair, atanh of their correlation, given the categories that come before both.
    variance, sd : hyperparameter, optional
        Those of the first category. Give at most one.
    by : str or int, optional
        A column of labels. Each group then gets an independent function.
    isotropic : bool
        Whether there is just one variance and one correlation, tanh(coupling) ≥ 0. That allows any number of
        categories, where a full matrix allows 20.
    name : str, optional
        Prefixes the hyperparameters, and names the term as a component.

    Examples
    --------
    >>> metals = bg.Matern32(columns=["east", "north"]) * bg.Coregion("metal")
    """

    categorical = can_be_isotropic = True
    round_off = 1.0
    relative_sd = Parameter(defaults.relative_sd)
    coupling = Parameter(defaults.coupling, domain="real")
    matrix: Variable  # B at unit variance, once bound.
    count: int  # Of the categories, once bound.

    def __init__(self, columns: Sequence[str | int] | str | int, *, B: Any = None, **keywords: Any) -> None:
        if B is not None and keywords.get("sd") is None and keywords.get("variance") is None:
            keywords["variance"] = 1.0
        super().__init__(columns=columns, **keywords)
        if len(self.columns or ()) != 1:
            raise ValueError(
                f"Coregion reads one column of categories, not {columns!r}. Multiply one for each."
            )
        if isinstance(B, pd.DataFrame):
            B = B.sort_index(axis=0).sort_index(axis=1)
        self.B = B if B is None or isinstance(B, Variable) else as_covariance(B, "B of Coregion")
        for key in self._unused():
            if self.settings[key] is not None:
                raise ValueError(
                    f"Coregion has no {key} when it is {'isotropic' if B is None else 'given B'}."
                )
        if self.isotropic:
            check_setting(self.coupling, "coupling of an isotropic Coregion", "non-negative")

    def _unused(self) -> list[str]:
        if self.B is not None:
            return ["relative_sd", "coupling"]
        return ["relative_sd"] if self.isotropic else []

    def _category_count(self) -> int | None:
        if isinstance(self.B, Variable):
            return len(evaluate(self.B, stand_ins([self.B])))
        return None if self.B is None else len(self.B)

    def coords(self, key: str, context: Context) -> Coords:
        names = context.schema.columns[0].categories
        if key in self._unused() or self.isotropic:
            return {}
        if key == "relative_sd":
            return {f"{context.prefix}level": names[1:]}
        return {
            f"{context.prefix}pair": [f"{names[j]} & {names[i]}" for i in range(len(names)) for j in range(i)]
        }

    def _bind_parameters(self, context: Context) -> Self:
        column = context.schema.columns[0]
        count, where = len(column.categories), f"Column {column.name!r}"
        if self.B is not None:
            if (shape := np.shape(context.registry.typical(pt.as_tensor(self.B)))) != (count, count):
                raise ValueError(f"{where} has {count} categories, and B of Coregion has shape {shape}.")
            return self._with(matrix=pt.as_tensor(self.B).astype("float64"), count=count)
        if count < 2:
            raise ValueError(f"{where} has only one category, so Coregion has nothing to learn.")
        if self.isotropic:
            bound = super()._bind_parameters(context)
            context.registry.derived[f"{context.prefix}correlation"] = Derived(pt.tanh(bound.coupling))
            return bound
        if count > _MOST_CATEGORIES:
            raise ValueError(
                f"{where} has {count} categories, and Coregion learns a full matrix for at most "
                f"{_MOST_CATEGORIES}. Use isotropic=True, or give B."
            )
        bound = super()._bind_parameters(context)
        correlation = _correlation(bound.coupling, count)
        sds = pt.concatenate([pt.ones(1), bound.relative_sd + pt.zeros(count - 1)])
        coords = {f"{context.prefix}{dim}": column.categories for dim in ("category", "other_category")}
        context.registry.derived[f"{context.prefix}correlation"] = Derived(correlation, coords)
        return bound._with(matrix=sds[:, None] * correlation * sds, count=count)

    def formula(self, x1: Variable, x2: Variable) -> Variable:
        if self.isotropic and self.B is None:
            equal = same_label(x1, x2)[..., 0]
            return equal + (1 - equal) * pt.tanh(self.coupling)
        codes = np.arange(float(self.count))
        first, second = (pt.eq(x, codes).astype("float64") for x in (x1, x2))  # One-hot rows pick from B.
        return pt.sum(pt.dot(first, self.matrix) * second, axis=-1)

    def _arguments(self) -> list[str]:
        matrix = [] if self.B is None else [f"B={show(self.B)}"]
        return matrix + super()._arguments()

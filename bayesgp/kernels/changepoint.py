"""One kernel before a point, and another after it."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from bayesgp.data import Schema
from bayesgp.kernels.base import Composite, Kernel
from bayesgp.kernels.binding import Context
from bayesgp.priors import Scales, defaults
from bayesgp.priors.hyperparameters import Derived, Parameter


def _location_guesses(scales: Scales) -> np.ndarray:
    """Where the level of y changes most, where its roughness does, and places spread over the range."""
    order = np.argsort(scales.X[:, 0], kind="stable")
    x, y = scales.X[order, 0], scales.residual[order, 0]
    roughness = np.abs(np.diff(y, append=y[-1]))
    # A cumulative sum about the mean is furthest from zero where the mean shifts (CUSUM).
    splits = [np.abs(np.cumsum(signal - signal.mean())).argmax() for signal in (y, roughness)]
    return np.concatenate([x[splits] + scales.spacing / 2, np.quantile(x, [0.5, 0.25, 0.75, 0.1, 0.9])])


class Changepoint(Composite):
    """One function before a point, and an independent one after it.

    ::

        k(x, x') = (1 - s(x)) before(x, x') (1 - s(x')) + s(x) after(x, x') s(x')
        s(x) = sigmoid((x - location) / width)

    Parameters
    ----------
    before, after : Kernel
        The two sides. A side that has a name is a component.
    along : str or int, optional
        The column in which the change happens, if there are several.
    location : hyperparameter, optional
        Where it happens. On a column of dates, it may be a date.
    width : hyperparameter, optional
        How gradual it is. On a column of dates, it may be a duration.
    columns : str, int or list, optional
        The columns to read, by name or position. All by default.
    by : str or int, optional
        A column of labels. Each group then gets an independent function.
    name : str, optional
        Prefixes the hyperparameters, and names the term as a component.

    Examples
    --------
    >>> step = bg.Changepoint(bg.Constant(), bg.Constant(), width=0.5)
    """

    location = Parameter(defaults.change_location, domain="real", guesses=_location_guesses)
    width = Parameter(defaults.change_width)
    additive = True

    def __init__(
        self, before: Kernel, after: Kernel, *, along: str | int | None = None, **keywords: Any
    ) -> None:
        super().__init__(before, after, **keywords)
        self.along = along
        self.signs = (-1.0, 1.0)  # Of each child's sigmoid. A named side, as a component, keeps only its own.

    def component(self, *names: str) -> Kernel | None:
        if self.name in names:
            return self
        sides = zip(self.signs, self.children, strict=True)
        parts = {sign: part for sign, child in sides if (part := child.component(*names)) is not None}
        return self._with(children=tuple(parts.values()), signs=tuple(parts)) if parts else None

    def _position(self, schema: Schema) -> int:
        options = schema.quantities
        chosen = options if self.along is None else [schema.position(self.along)]
        if len(chosen) != 1 or chosen[0] not in options:
            raise ValueError(
                f"Changepoint needs `along`, the column in which the change happens: one of {[schema.names[k] for k in options]}."
            )
        return chosen[0]

    def _bind(self, context: Context) -> Self:
        along = self._position(context.schema)
        bound = self._bind_parameters(replace(context, X=context.X[:, [along]]))
        if (column := context.schema.columns[along]).kind == "date":
            context.registry.derived[f"{context.prefix}location"] = Derived(bound.location, column=column)
        return bound._with(children=self._bind_terms(context, context.expected_variance), along=along)

    def _pair(self, x1: Variable, x2: Variable, same: Variable) -> Variable:
        first, second = ((x[..., self.along] - self.location) / self.width for x in (x1, x2))
        return sum(
            pt.sigmoid(sign * first) * child.pair(x1, x2, same) * pt.sigmoid(sign * second)
            for sign, child in zip(self.signs, self.children, strict=True)
        )

    def level(self, x: Variable) -> Variable:
        """That of the larger side, which bounds it. The sigmoids would be slow to compile here."""
        return pt.stack([child.level(self.select(x)) for child in self.children]).max()

    def _arguments(self) -> list[str]:
        arguments = super()._arguments()
        if self.along is not None:
            arguments.append(f"along={self.along!r}")
        return arguments

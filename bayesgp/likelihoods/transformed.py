"""A likelihood for the logarithm of y, or for its Box-Cox transform, as a likelihood for y itself."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph import Variable

from bayesgp._compiler.graph import Values
from bayesgp._utils.errors import suggestion
from bayesgp.data import Data, RowData
from bayesgp.data.columns import refuse_rows
from bayesgp.likelihoods.base import Likelihood
from bayesgp.likelihoods.bound import BoundLikelihood, Conditional, Predictive, Shortcuts
from bayesgp.likelihoods.linked import linked
from bayesgp.likelihoods.links import LINKS, BoxCox, Link
from bayesgp.priors import defaults
from bayesgp.priors.hyperparameters import Registry
from bayesgp.solvers.base import Plan

TRANSFORMS = ("log", "boxcox")


def check_transform(transform: Any, likelihood: Likelihood) -> str | None:
    if transform is None:
        return None
    name = str(transform).lower().replace("-", "")
    if name not in TRANSFORMS:
        raise ValueError(
            f"transform must be 'log' or 'boxcox', not {transform!r}.{suggestion(name, TRANSFORMS)}"
        )
    if likelihood.link != "identity" or not likelihood.has_noise:
        raise ValueError(
            f"A transform goes with the Gaussian and Student t likelihoods. {type(likelihood).__name__} has a link in its place."
        )
    return name


def check_transformable(transform: str | None, data: Data) -> None:
    if transform is None:
        return
    if transform == "boxcox" and data.yerr is not None:
        raise ValueError(
            "Known errors do not go with a learned power. Use transform='log', or leave out yerr."
        )
    advice = (
        "A transform needs y above zero. For counts use likelihood='negative_binomial', and for values below a "
        "detection limit, give the limit as y, with censored=-1."
    )
    for y in data.y.T:
        refuse_rows(y <= 0, pd.Series(y), "y", "a value that is not positive", advice)


def _relative_errors(row_data: RowData, y: np.ndarray) -> Mapping[str, np.ndarray]:
    """To first order, an error e in y is one of e / y in its logarithm."""
    if "yerr" not in row_data:
        return row_data
    if y.shape[1] > 1:
        raise ValueError("Under a transform, yerr needs a y of one column.")
    return {**row_data, "yerr": row_data["yerr"] / y[:, 0]}


def on_log_scale(data: Data) -> Data:
    return replace(data, y=np.log(data.y), row_data=_relative_errors(data.row_data, data.y))


class TransformedLikelihood(BoundLikelihood):
    """`inner` is bound to log y. It depends on y less the mean alone, so a power's change to y is taken off the mean."""

    link = LINKS["log"]

    def __init__(self, inner: BoundLikelihood, transform: str, data: Data, registry: Registry) -> None:
        self._inner, self._log_y = inner, np.log(data.y)
        self.exact, self.sweeps, self.seconds = inner.exact, inner.sweeps, inner.seconds
        self.rough_residual, self.rough_variance = inner.rough_residual, inner.rough_variance
        self.scale, self.inputs, self.noise_terms = inner.scale, inner.inputs, inner.noise_terms
        self.noise_varies, self.noise_free = inner.noise_varies, inner.noise_free
        self.extends, self.flat = inner.extends, inner.flat
        # A censored row has a probability, and so no Jacobian.
        self._measured = 1.0 * (data.row_data.get("censored", np.zeros(data.rows)) == 0)[:, None]
        censored = not self._measured.all()
        self._measured_symbol = registry.array("measured", self._measured, static=[1]) if censored else 1.0
        self.constant = inner.constant + float(np.sum(self._measured * self._log_y))
        self._symbolic: BoxCox | None = None
        if transform == "boxcox":
            extent = np.array([summary(self._log_y, axis=0) for summary in (np.mean, np.min, np.max)])
            self._extent = registry.anchor("power_extent", extent)
            self._power = registry.add("power", None, defaults.power(), {"output": data.outputs.names})
            extent_symbol = registry.array("power_extent", self._extent, static=[0, 1])
            self._symbolic = BoxCox(self._power, extent_symbol, pt)
            self.inputs = [*inner.inputs, self._power]

    def link_at(self, values: Values) -> Link:
        if self._symbolic is None:
            return self.link
        return BoxCox(np.reshape(values[self._power], (1, -1)), self._extent)

    def _change(self, values: Values) -> tuple[np.ndarray | float, np.ndarray | float]:
        """The transform less log y on the rows, and the logarithm of its slope in log y."""
        link = self.link_at(values)
        if not isinstance(link, BoxCox):
            return 0.0, 0.0
        z, log_slope = link.from_logarithm(self._log_y)
        return z - self._log_y, log_slope

    def check(self, kernel_columns: list[int], has_white: bool) -> None:
        self._inner.check(kernel_columns, has_white)

    def log_marginal(self, plan: Plan, y: Variable, mean: Variable, jitter: Variable) -> Variable:
        log_y = pt.log(y)
        log_jacobian = -pt.sum(self._measured_symbol * log_y)
        if self._symbolic is not None:
            z, log_slope = self._symbolic.from_logarithm(log_y)
            mean, log_jacobian = mean - (z - log_y), log_jacobian + pt.sum(self._measured_symbol * log_slope)
        return self._inner.log_marginal(plan, log_y, mean, jitter) + log_jacobian

    def random(self, mean: Variable, covariance: Variable, jitter: Variable) -> Variable:
        z = self._inner.random(mean, covariance, jitter)
        return pt.exp(z if self._symbolic is None else self._symbolic.to_logarithm(z))

    def condition(
        self, plan: Plan, values: Values, mean: np.ndarray, jitter: float, near: Conditional | None = None
    ) -> Conditional:
        return self._inner.condition(plan, values, mean - self._change(values)[0], jitter, near)

    def shortcuts(self, near: Conditional) -> Shortcuts:
        return self._inner.shortcuts(near)

    def following(self, rows: int, nats: float) -> dict[str, np.ndarray]:
        return self._inner.following(rows, nats)

    def terms(self, conditional: Conditional) -> dict[str, float]:
        terms, log_slope = self._inner.terms(conditional), self._change(conditional.values)[1]
        return terms | {
            "data_fit": terms["data_fit"] - float(np.sum(self._measured * log_slope)),
            "constant": self.constant,
        }

    def log_correction(self, conditional: Conditional) -> float:
        return self._inner.log_correction(conditional)

    def leave_one_out(self, conditional: Conditional) -> Predictive:
        inner: Any = self._inner.leave_one_out(conditional)
        shift, _ = self._change(conditional.values)
        return linked(inner.affine(shift, 1.0), self.link_at(conditional.values))

    def unknown_at_new_rows(self, row_data: RowData) -> str | None:
        if self._symbolic is not None and "yerr" in row_data:
            raise ValueError("Known errors do not go with a learned power. Leave out yerr.")
        return self._inner.unknown_at_new_rows(row_data)

    def predictive(
        self,
        conditional: Conditional,
        X: np.ndarray,
        row_data: RowData,
        mean: np.ndarray,
        variance: np.ndarray,
        floored: bool = False,
    ) -> Predictive:
        row_data = _relative_errors(row_data, self.link.inverse(mean))
        inner = self._inner.predictive(conditional, X, row_data, mean, variance, floored)
        return linked(inner, self.link_at(conditional.values))

    def notes(self, values: Values, jitter: float, conditional: Conditional | None) -> list[str]:
        return [f"On the log scale: {note}" for note in self._inner.notes(values, jitter, conditional)]

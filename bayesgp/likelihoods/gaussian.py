"""y = scale × (function + Gaussian noise), for which the function integrates out exactly."""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

from bayesgp._compiler.arrays import LOG_TWO_PI
from bayesgp._compiler.graph import Evaluator, Values
from bayesgp.data import Data, RowData, first_repeat, ties
from bayesgp.likelihoods.bound import BoundLikelihood, Conditional, Predictive
from bayesgp.likelihoods.families import Gaussian
from bayesgp.likelihoods.formulas import Formulas
from bayesgp.likelihoods.links import LINKS
from bayesgp.likelihoods.noise import VaryingNoise, bind_noise
from bayesgp.likelihoods.normal import Normal
from bayesgp.likelihoods.observations import Observations
from bayesgp.priors import defaults
from bayesgp.priors.hyperparameters import Registry
from bayesgp.solvers.base import Plan

_OTHER_UNITS = 2.0  # Categories whose sds differ by more than this factor get a noise variance each.
_UNLIKE = 5.0  # Columns of y whose sds differ by more than this factor cannot share a stated variance.


@cache
def _formulas() -> Formulas:
    return Formulas(Gaussian())


class GaussianLikelihood(BoundLikelihood):
    """`X` is the symbol for the rows, and `residual` is y less a rough mean.

    `output_columns` hold categories that may each need their own noise. `default_scale` says that nothing in
    the kernel was set in the units of y. Default priors expect y to have at least the `least_variance`.
    """

    link, exact, sweeps, seconds = LINKS["identity"], True, 1.0, 0.0

    def __init__(
        self,
        noise_variance: Any,
        noise_sd: Any,
        data: Data,
        X: Variable,
        residual: np.ndarray,
        registry: Registry,
        output_columns: Sequence[int],
        default_scale: bool,
        least_variance: float = 0.0,
    ) -> None:
        self._data, self._X, self._registry = data, X, registry
        setting = noise_variance if noise_sd is None else noise_sd
        self._sds = np.sqrt(np.mean(residual**2, axis=0))
        constant = self._sds <= 1e-14 * np.abs(data.y).max(axis=0)
        self.flat, self.constant = bool(constant.all()), data.y.size * LOG_TWO_PI / 2

        # Each column of y has its own unit, unless something that the user set is in the unit of them all.
        no_noise = isinstance(setting, np.ndarray) and not setting.any()
        unitless = (setting is None or isinstance(setting, VaryingNoise) or no_noise) and data.yerr is None
        several = len(constant) > 1 and not self.flat
        self._scaled = several and registry.anchor("scale_outputs", unitless and default_scale)
        if self._scaled and constant.any():
            raise ValueError(
                f"y, column {data.outputs.names[constant.argmax()]!r}, is constant. Leave it out."
            )
        rough_scale = self._sds / self._sds[0] if self._scaled else np.ones(len(constant))
        self.rough_residual = residual / rough_scale
        mean_square = float(np.mean(self.rough_residual**2))
        self.rough_variance = 1.0 if self.flat else max(mean_square, least_variance)

        if setting is None:
            with_own_noise = registry.anchor("noise_columns", self._in_other_units(output_columns))
            if with_own_noise:
                noise_variance = VaryingNoise(columns=[data.inputs.names[k] for k in with_own_noise])
        rounding = self._rounding_variance(rough_scale)
        self.noise = bind_noise(noise_variance, noise_sd, data, registry, self.rough_variance, rounding)
        self.row_noise = self.noise.at(X)
        if data.yerr is not None:
            errors = data.yerr if np.ptp(data.yerr) else data.yerr[0]  # Some solvers need equal noise.
            self.row_noise += registry.array("yerr_squared", errors**2)
        self.noise_varies = self.row_noise.ndim > 0

        self.scale = pt.constant(rough_scale)
        if self._scaled:
            coords = {"later_output": data.outputs.names[1:]}
            later = registry.add("output_scale", None, defaults.output_scale(rough_scale[1:]), coords)
            self.scale = pt.concatenate([pt.ones(1), later.ravel()])
        self.inputs, self.noise_terms = [self.row_noise, self.scale], [self.row_noise]
        self.extends, self.noise_free = self.noise.extends, self.noise.zero

    def _in_other_units(self, columns: Sequence[int]) -> list[int]:
        variances = {k: defaults.category_variances(self._data.X[:, k], self.rough_residual) for k in columns}
        return [k for k, each in variances.items() if each.max() > _OTHER_UNITS**2 * each.min()]

    def _rounding_variance(self, scale: np.ndarray) -> float:
        """The least noise that the rounding of y implies. Known errors include it already."""
        if self._data.yerr is not None:
            return 0.0
        return float(min([ties.rounding_variance(self._data.X, y) for y in self._data.y.T] / scale**2))

    def check(self, kernel_columns: list[int], has_white: bool) -> None:
        data = self._data
        if not self.noise.zero or has_white:
            return
        exact = np.arange(data.rows) if data.yerr is None else np.flatnonzero(data.yerr == 0)
        if len(exact) and (rows := first_repeat(data.X[exact][:, kernel_columns])):
            raise ValueError(
                f"Rows {exact[rows[0]]} and {exact[rows[1]]} of X are equal in the columns that the kernel reads, "
                "which a model without noise cannot fit. Remove one, or allow for noise."
            )

    # In the PyMC model

    def floored_noise(self, jitter: Variable) -> Variable:
        """√(noise² + jitter²), which leaves noise of any ordinary size alone."""
        both = self.row_noise + jitter  # Dividing by it keeps the squares in range, in any units.
        return pt.atleast_1d(both * pt.sqrt(pt.sqr(self.row_noise / both) + pt.sqr(jitter / both)))

    def log_marginal(self, plan: Plan, y: Variable, mean: Variable, jitter: Variable) -> Variable:
        noise = self.floored_noise(jitter)
        # A single output goes as a vector, which leaves no transposes to compile.
        if self._data.y.shape[1] == 1:
            residual = y.squeeze(1) - (mean[..., 0] if mean.ndim else mean)
            return plan.log_density(self._X, noise, residual[:, None])
        if not self._scaled:
            return plan.log_density(self._X, noise, y - mean)
        log_jacobian = -y.shape[0] * pt.sum(pt.log(self.scale))
        return plan.log_density(self._X, noise, (y - mean) / self.scale) + log_jacobian

    def random(self, mean: Variable, covariance: Variable, jitter: Variable) -> Variable:
        rows = covariance.shape[0]
        root = pt.linalg.cholesky(covariance + pt.diag(self.floored_noise(jitter) + pt.zeros([rows])))
        return mean + self.scale * (root @ pm.Normal.dist(shape=(rows, self._data.y.shape[1])))

    # At one set of hyperparameters

    @cached_property
    def _on_rows(self) -> Evaluator:
        return Evaluator([self.row_noise, self.scale])

    @cached_property
    def _at_new_points(self) -> Evaluator:
        return Evaluator([self.noise.at(self._X)])

    def condition(
        self, plan: Plan, values: Values, mean: np.ndarray, jitter: float, near: Conditional | None = None
    ) -> Conditional:
        noise, scale = self._on_rows(values)
        factorization = plan.factorize(values, np.atleast_1d(np.hypot(noise, jitter)))
        return Conditional(factorization, (self._data.y - mean) / scale, scale, jitter)

    def terms(self, conditional: Conditional) -> dict[str, float]:
        data_fit, complexity = conditional.factorization.terms(conditional.residual)
        complexity += self._data.rows * float(np.log(conditional.scale).sum())
        return {"data_fit": data_fit, "complexity": complexity, "constant": self.constant}

    def leave_one_out(self, conditional: Conditional) -> Normal:
        errors, variances = conditional.factorization.leave_one_out(conditional.residual)
        return Normal(self._data.y - conditional.scale * errors, conditional.scale**2 * variances[:, None])

    def unknown_at_new_rows(self, row_data: RowData) -> str | None:
        reason = "The noise of the new rows is unknown, since that of the data was given row by row."
        if not self.noise.extends:
            return f"{reason} Give the noise as a function of the inputs."
        if self._data.yerr is not None and "yerr" not in row_data:
            return f"{reason} Pass `yerr` for them."
        return None

    def noise_at(
        self, conditional: Conditional, X: np.ndarray, row_data: RowData, floored: bool
    ) -> np.ndarray:
        """The noise variance of new rows, in an array that broadcasts to points × outputs."""
        (noise,) = self._at_new_points({**conditional.values, self._X: X})
        noise = conditional.scale**2 * noise.reshape(-1, 1)
        if "yerr" in row_data:
            noise = noise + row_data["yerr"][:, None] ** 2
        return np.hypot(noise, conditional.scale**2 * conditional.jitter) if floored else noise

    def predictive(
        self,
        conditional: Conditional,
        X: np.ndarray,
        row_data: RowData,
        mean: np.ndarray,
        variance: np.ndarray,
        floored: bool = False,
    ) -> Predictive:
        noise = self.noise_at(conditional, X, row_data, floored)
        if "censored" not in row_data:
            return Normal(mean, variance + noise)
        return Observations(
            _formulas(), mean, variance, np.ones((1, 1)), row_data["censored"][:, None], [noise]
        )

    def notes(self, values: Values, jitter: float, conditional: Conditional | None) -> list[str]:
        data, names, notes = self._data, self._data.outputs.names, []
        learned = [h for h in self._registry.hyperparameters if h.learned]
        stated = self._on_rows(values)[0]
        # Learned noise sinks to the floor on noise-free data, which is as it should be.
        sunk = any(h.role == "noise" for h in learned) and jitter < 1e-5 * data.y[:, 0].var()
        if np.any((stated > 0) & (stated < 3 * jitter)) and not sunk:
            notes.append(
                f"The noise variance is raised to a floor (jitter) of {jitter:.2g}, which round-off calls for "
                "beside the kernel's variance. If the kernel is far larger than y, centre or rescale the inputs."
            )
        if conditional is not None and data.yerr is None:
            misses = np.abs(jitter * conditional.factorization.solve(conditional.residual)).max(axis=1)
            if misses.max() > 1e-2 * np.abs(conditional.residual).max():
                notes.append(
                    f"The model has no noise, yet misses row {misses.argmax()} by {misses.max():.3g}: this kernel "
                    "cannot pass through the data. Allow for noise, or use a rougher kernel."
                )
        if learned and not self._scaled and self._sds.max() > _UNLIKE * self._sds.min():
            notes.append(
                f"The columns {names[self._sds.argmax()]!r} and {names[self._sds.argmin()]!r} of y differ in scale, "
                "yet share the variance or noise that was set. Leave both out, and each gets a scale of its own."
            )
        return notes

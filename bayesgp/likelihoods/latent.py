"""A likelihood under which the function does not integrate out in closed form, bound to its data."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from pytensor.graph import Variable

from bayesgp._compiler.arrays import LOG_TWO_PI
from bayesgp._compiler.graph import Evaluator, Values
from bayesgp.data import Data, RowData
from bayesgp.likelihoods import expansion
from bayesgp.likelihoods.base import Likelihood
from bayesgp.likelihoods.bound import BoundLikelihood, Conditional, Predictive, Shortcuts
from bayesgp.likelihoods.families import Gaussian
from bayesgp.likelihoods.formulas import Formulas
from bayesgp.likelihoods.gaussian import GaussianLikelihood
from bayesgp.likelihoods.observations import Observations
from bayesgp.likelihoods.propagation import Propagation
from bayesgp.likelihoods.quadrature import NOISE, VARIANCE
from bayesgp.likelihoods.rows import sizes
from bayesgp.priors.hyperparameters import Registry
from bayesgp.priors.scales import Scales
from bayesgp.solvers.base import Plan

# How close to a fixed point the sites must come. The error of a gradient is about this, and that of a value its square.
_TIGHT, _FOR_SAMPLED_GRADIENTS, _FOR_SAMPLED_VALUES, _FOR_DRAWS = 1e-5, 2e-3, 0.05, 5e-3
_MOST_UNDERSTATED = 1.5  # The true sd at a row, over that of the approximation.
_MOST_CENSORED = 0.8
_REFLECTION = 0.02
_SWEEPS, _SECONDS_A_ROW = 3.5, 1.2e-6


@dataclass(frozen=True, eq=False)
class LatentConditional(Conditional):
    """With what expectation propagation found. `table` has the quadrature's numbers for each row."""

    sites: np.ndarray
    cavities: np.ndarray
    site_terms: float
    table: np.ndarray


class LatentLikelihood(BoundLikelihood):
    """The marginal likelihood and the conditionals are those of expectation propagation.

    `rough` is a first guess at the function, and `residual` that less a rough mean. `noise` is the Gaussian
    likelihood on the same rows, whose noise variance a likelihood that `has_noise` reads.
    """

    exact, noise_varies, noise_free, constant = False, True, False, 0.0

    def __init__(
        self,
        likelihood: Likelihood,
        data: Data,
        X: Variable,
        rough: np.ndarray,
        residual: np.ndarray,
        least_variance: float,
        noise: GaussianLikelihood | None,
        registry: Registry,
    ) -> None:
        self._likelihood, self._data, self._X, self._noise = likelihood, data, X, noise
        self._formulas = Formulas(likelihood)
        self.link = self._formulas.link
        self.sweeps = _SWEEPS if likelihood.log_concave else 2 * _SWEEPS
        self.seconds = _SECONDS_A_ROW * data.rows * self.sweeps / _SWEEPS

        variance = float(np.mean(residual**2))
        self.flat = not least_variance and variance <= (1e-14 * np.abs(rough).max()) ** 2
        self.rough_variance = 1.0 if self.flat else max(variance, least_variance)
        self.rough_residual = residual * np.sqrt(self.rough_variance / variance) if variance else residual
        scales = Scales(data.X, self.rough_residual)
        parameters = likelihood.parameters()
        self._settings = [
            registry.add(name, setting, parameters[name].default(scales))
            for name, setting in likelihood.settings.items()
        ]
        self._row_noise = pt.constant(1.0, dtype="float64") if noise is None else noise.row_noise
        self.scale, self.inputs = pt.ones(1, dtype="float64"), [self._row_noise, *self._settings]
        self.noise_terms = [] if likelihood.discrete else self.inputs
        self.extends = noise is None or noise.extends

        self._censored = data.row_data.get("censored", np.zeros(data.rows))
        self.quadrature = self._formulas.quadrature(self._censored)
        self._row_values = np.column_stack(
            [sizes(likelihood, data.row_data, data.rows), self._censored, rough]
        )
        self._rows = registry.array("row_data", self._row_values, static=[1])
        self._start = registry.array("first_sites", np.zeros((data.rows, 2)), static=[1])
        # For the run that gives the value, and for that which completes the gradient.
        self._tolerances = registry.array("tolerances", np.full(2, _TIGHT), static=[0])
        self._follow = registry.array("follow_sites", 0.0)
        self._least_scales = (
            *[None] * NOISE,
            0.0 if likelihood.has_noise else None,
            *(1.0 if parameters[name].domain == "real" else 1e-100 for name in likelihood.settings),
        )
        self._numbers = Evaluator([pt.as_tensor(value).astype("float64") for value in self.inputs])
        self._evaluators: dict[Plan, tuple[list[Variable], Evaluator]] = {}

    def check(self, kernel_columns: list[int], has_white: bool) -> None:
        if self._noise is not None and self._noise.noise_free and not np.all(self._data.yerr):
            cause = (
                "Censored rows need" if self._censored.any() else f"{type(self._likelihood).__name__} needs"
            )
            raise ValueError(f"{cause} a noise above zero. Leave it out, and it is learned.")

    # In the PyMC model

    def _propagate(
        self, plan: Plan, y: Variable, mean: Variable, jitter: Variable, start: Variable, reflected: bool
    ) -> list[Variable]:
        solver, operands = plan.compiled_solve(self._X)
        noise = pt.ones(1) if self._noise is None else self._noise.floored_noise(jitter)
        theta = pt.stack(self._settings) if self._settings else pt.zeros(0)
        if reflected:
            settings = pt.stack([self._tolerances[1], _REFLECTION, jitter, 0.0])
        else:
            settings = pt.stack([self._tolerances[0], 0.0, jitter, self._follow])
        rows, means = pt.concatenate([y, self._rows], axis=1), (mean + pt.zeros_like(y))[:, 0]
        kinds = tuple((operand.ndim, operand.dtype) for operand in map(pt.as_tensor, operands))
        op = Propagation(self.quadrature.integrand, solver, kinds, self._least_scales)
        return op(noise, theta, means, rows, start, settings, *operands)

    def log_marginal(self, plan: Plan, y: Variable, mean: Variable, jitter: Variable) -> Variable:
        def run(start: Variable, reflected: bool) -> tuple[Variable, Variable]:
            terms, sites, _ = self._propagate(plan, y, mean, jitter, start, reflected)
            sites = disconnected_grad(sites)
            return terms + plan.log_density(self._X, sites[:, 1], sites[:, :1] - mean), sites

        value, sites = run(self._start, reflected=False)
        if self._likelihood.log_concave:
            return value
        # Where sites were denied a negative precision, the value is not stationary in them, and the gradient lacks
        # the change that those precisions would make to it. That is the opposite of the change from giving the
        # sites a small positive part of them, which a second run finds.
        change = (value - run(sites, reflected=True)[0]) / _REFLECTION
        return value + (change - disconnected_grad(change))

    def random(self, mean: Variable, covariance: Variable, jitter: Variable) -> Variable:
        rows, size = covariance.shape[0], self._rows[:, :1]
        root = pt.linalg.cholesky(covariance + 1e3 * jitter * pt.eye(rows))
        f = mean + root @ pm.Normal.dist(shape=(rows, 1)) + self._formulas.offset(size)
        noise = self._row_noise[:, None] if self._row_noise.ndim else self._row_noise
        return self._formulas.on_row(size, [noise, *self._settings]).dist(f).astype("float64")

    # At one set of hyperparameters

    def condition(
        self, plan: Plan, values: Values, mean: np.ndarray, jitter: float, near: Conditional | None = None
    ) -> LatentConditional:
        if plan not in self._evaluators:
            y_symbol, mean_symbol = (pt.tensor(dtype="float64", shape=(None, 1)) for _ in range(2))
            jitter_symbol = pt.dscalar()
            outputs = self._propagate(
                plan, y_symbol, mean_symbol, jitter_symbol, self._start, reflected=False
            )
            self._evaluators[plan] = [y_symbol, mean_symbol, jitter_symbol], Evaluator(outputs)
        (symbols, evaluator), y = self._evaluators[plan], self._data.y
        mean = mean + np.zeros_like(y)
        given = dict(zip(symbols, [y, mean, np.asarray(jitter)], strict=True))
        if isinstance(near, LatentConditional):
            given |= {self._start: near.sites, self._tolerances: np.full(2, _FOR_DRAWS)}
        terms, sites, cavities = evaluator({**values, **given})
        if not np.isfinite(terms):
            raise NotConverged("Expectation propagation does not converge")
        noise, *settings = self._numbers(values)
        table = np.array(
            np.broadcast_arrays(y[:, 0], *self._row_values.T[:2], np.hypot(noise, jitter), *settings)
        )
        factorization, residual = plan.factorize(values, sites[:, 1].copy()), sites[:, :1] - mean
        return LatentConditional(
            factorization, residual, np.ones(1), jitter, sites, cavities, float(terms), table
        )

    def shortcuts(self, near: Conditional) -> Shortcuts:
        assert isinstance(near, LatentConditional)
        # The gradient's second run enters by a small difference.
        tolerance = _FOR_SAMPLED_GRADIENTS * (1.0 if self._likelihood.log_concave else 0.2)
        start = {self._start.name: near.sites}
        return Shortcuts(
            start | {self._tolerances.name: np.full(2, tolerance)},
            start | {self._tolerances.name: np.array([_FOR_SAMPLED_VALUES, np.inf])},
        )

    def following(self, rows: int, nats: float) -> dict[str, np.ndarray]:
        tolerance = max(np.sqrt(nats), _TIGHT) * (1.0 if self._likelihood.log_concave else 0.1)
        return {
            self._start.name: np.zeros((rows, 2)),
            self._follow.name: np.ones(()),
            self._tolerances.name: np.full(2, tolerance),
        }

    def terms(self, conditional: Conditional) -> dict[str, float]:
        """The complexity is ½ log|I + K/noise| for the sites' noise, and the data fit is all the rest."""
        assert isinstance(conditional, LatentConditional)
        squares, half_log_determinant = conditional.factorization.terms(conditional.residual)
        total = squares + half_log_determinant + self._data.rows * LOG_TWO_PI / 2 - conditional.site_terms
        complexity = half_log_determinant - float(np.log(conditional.sites[:, 1]).sum()) / 2
        return {"data_fit": total - complexity, "complexity": complexity, "constant": self.constant}

    def log_correction(self, conditional: Conditional) -> float:
        assert isinstance(conditional, LatentConditional)
        tilted = self.quadrature.moments(conditional.table, *conditional.cavities)
        return expansion.log_correction(conditional.factorization, conditional.cavities[1], tilted)

    def _observations(
        self, values: Values, mean: np.ndarray, variance: np.ndarray, noise: np.ndarray, row_data: RowData
    ) -> Observations:
        size = row_data.get(self._likelihood.size_name or "", np.ones(1))
        settings = self._numbers(values)[1:]
        arrays = [
            np.reshape(array, (-1, 1)) for array in (size, row_data.get("censored", 0.0), noise, *settings)
        ]
        return Observations(self._formulas, mean, variance, arrays[0], arrays[1], arrays[2:])

    def leave_one_out(self, conditional: Conditional) -> Observations:
        """Each row's cavity is its latent value given the other rows (Vehtari et al. 2016)."""
        assert isinstance(conditional, LatentConditional)
        mean, variance = conditional.cavities[:, :, None]
        noise = conditional.table[NOISE, : None if self._row_noise.ndim else 1]
        return self._observations(conditional.values, mean, variance, noise, self._data.row_data)

    def unknown_at_new_rows(self, row_data: RowData) -> str | None:
        name = self._likelihood.size_name
        if name in self._data.row_data and name not in row_data:
            return f"The data came with `{name}`, so new rows need theirs."
        return None if self._noise is None else self._noise.unknown_at_new_rows(row_data)

    def predictive(
        self,
        conditional: Conditional,
        X: np.ndarray,
        row_data: RowData,
        mean: np.ndarray,
        variance: np.ndarray,
        floored: bool = False,
    ) -> Predictive:
        noise = np.ones(1)
        if self._noise is not None:
            if type(self._likelihood) is Gaussian:
                return self._noise.predictive(conditional, X, row_data, mean, variance, floored)
            noise = self._noise.noise_at(conditional, X, row_data, floored=True)
        return self._observations(conditional.values, mean, variance, noise, row_data)

    def notes(self, values: Values, jitter: float, conditional: Conditional | None) -> list[str]:
        assert isinstance(conditional, LatentConditional)
        notes = [] if self._noise is None else self._noise.notes(values, jitter, None)
        if (share := np.mean(self._censored != 0)) > _MOST_CENSORED:
            notes.append(
                f"{share:.0%} of the rows are censored, so results beyond the limits rest mostly on the priors and on "
                "the likelihood's tail. Check `fit.priors`, and set your own."
            )
        values_seen, counts = np.unique(self._data.y[self._censored == 0], return_counts=True)
        if not self._likelihood.discrete and counts.max(initial=0) > max(self._data.rows / 2, 2):
            notes.append(
                f"{counts.max() / self._data.rows:.0%} of the rows have y = {values_seen[counts.argmax()]:.4g}, which a "
                "continuous likelihood takes as proof that there is little noise, so intervals are too narrow. If that "
                "value is a limit, pass `censored`."
            )
        cavity_variance = conditional.cavities[1]
        tilted_variance = self.quadrature.moments(conditional.table, *conditional.cavities)[VARIANCE]
        ratios = np.sqrt(tilted_variance * (1 / cavity_variance + 1 / conditional.sites[:, 1]))
        if ratios.max() > _MOST_UNDERSTATED:
            rows = np.flatnonzero(ratios > _MOST_UNDERSTATED)
            notes.append(
                f"The data leave open whether {len(rows)} row(s), such as the one with y = {self._data.y[ratios.argmax(), 0]:.4g}, are "
                f"outliers. Near them the function's band is too narrow, by a factor of up to {ratios.max():.1f}."
            )
        return notes


class NotConverged(np.linalg.LinAlgError):
    """There is no conditional at these hyperparameters."""

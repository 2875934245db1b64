"""Bayesian linear regression in weight space, and the same model in its dual form, which is a GP."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr
from scipy.linalg import solve_triangular

from bayesgp._utils.checks import as_covariance, as_numbers, as_vector, generator
from bayesgp.data import Data, read_inputs
from bayesgp.fit import Fit
from bayesgp.gp import GP
from bayesgp.kernels.dot_product import Linear
from bayesgp.results.prediction import normal_prediction
from bayesgp.solvers.dense.solver import Dense
from bayesgp.textbook.gaussian import Gaussian


class Dual(NamedTuple):
    """`coefficients` a = (K + λI)⁻¹y, the `weights` AΦᵀa that they imply, and the GP's `fit` on the features."""

    coefficients: np.ndarray
    weights: np.ndarray
    fit: Fit


class BayesianLinearRegression:
    """Linear regression with a normal prior on the weights, and a known noise.

    ::

        y = φ(x)ᵀw + noise,   w ~ N(prior_mean, A),   noise ~ N(0, λ)

    It is immutable: `update` returns the model after more rows.

    Parameters
    ----------
    prior_variance : number or array
        A, as one number for all weights, one for each, or a matrix.
    noise_variance : float
        λ, a positive number.
    prior_mean : number or array
        Of the weights.
    features : callable, optional
        φ, from a NumPy matrix of rows × columns to one of rows × weights. By default, the columns themselves.
    intercept : bool
        Whether to put a constant feature first.

    Examples
    --------
    >>> model = bg.BayesianLinearRegression(100, noise_variance=0.01, intercept=True)
    >>> model.update([0, 1, 2], [1, 3, 5]).posterior.mean.round(2)
    array([1., 2.])
    """

    def __init__(
        self,
        prior_variance: Any = 1.0,
        noise_variance: float = 1.0,
        *,
        prior_mean: Any = 0.0,
        features: Callable[[np.ndarray], Any] | None = None,
        intercept: bool = False,
    ) -> None:
        self._variance = as_numbers(prior_variance, "prior_variance")
        self._mean = as_numbers(prior_mean, "prior_mean")
        self._noise = float(as_vector(noise_variance, 1, "noise_variance")[0])
        if self._noise <= 0:
            raise ValueError(f"noise_variance must be positive, not {noise_variance!r}.")
        self._features, self._intercept = features, intercept
        # The number of weights. If the prior does not show it, the first rows will.
        self._size = next((len(given) for given in (self._variance, self._mean) if given.ndim), None)
        self._prior(self._size or 1)  # Refuses a prior that is not valid.
        self._batches: tuple[Data, ...] = ()
        # The state of a square-root information filter. With w = prior_mean + Lu and LLᵀ = A, it is the triangle
        # [R z; 0 ρ] of a QR factorisation of [I 0; ΦL/σ e/σ], where e is y less its prior mean. Then u has the
        # posterior N(R⁻¹z, R⁻¹R⁻ᵀ), and ρ²/2 is the data fit.
        self._triangle: np.ndarray | None = None

    def _prior(self, size: int | None) -> Gaussian:
        if size is None:
            raise ValueError(
                "The number of weights is not known yet. Give prior_variance for each, or call update."
            )
        given = self._variance
        matrix = given if given.ndim == 2 else np.diag(as_vector(given, size, "prior_variance"))
        return Gaussian(as_vector(self._mean, size, "prior_mean"), as_covariance(matrix, "prior_variance"))

    def _read(self, X: Any) -> tuple[np.ndarray, Any]:
        """The points and their schema, which is that of the first rows if there are any."""
        if not self._batches:
            return read_inputs(X)
        inputs = self._batches[0].inputs
        return inputs.read(X, "X"), inputs

    def _design(self, X: np.ndarray) -> np.ndarray:
        design = X if self._features is None else read_inputs(self._features(X.copy()))[0]
        if len(design) != len(X):
            raise ValueError(f"features gave {len(design)} rows for {len(X)}.")
        if self._intercept:
            design = np.column_stack([np.ones(len(X)), design])
        if self._size not in (None, design.shape[1]):
            raise ValueError(f"There are {design.shape[1]} features, and {self._size} weights.")
        return design

    def _weights(self, size: int | None) -> tuple[np.ndarray, np.ndarray]:
        """The mean, and a square root of the covariance."""
        prior = self._prior(size)
        root = prior.root
        if self._triangle is None:
            return prior.mean, root
        root = solve_triangular(self._triangle[:-1, :-1], root.T, trans="T").T
        return prior.mean + root @ self._triangle[:-1, -1], root

    def update(self, X: Any, y: Any) -> Self:
        """The model after these rows as well. One at a time or all at once, the result is the same."""
        data = self._batches[0].like(X, y) if self._batches else Data.read(X, y)
        if data.y.shape[1] > 1:
            raise ValueError(f"y has {data.y.shape[1]} columns; linear regression takes one.")
        for column in data.inputs.columns:
            if len(column.categories) > 2 and self._features is None:
                raise ValueError(
                    f"X, column {column.name!r}, holds categories, whose codes have no slope. Give a column of "
                    "0 and 1 for each, as from pd.get_dummies."
                )
        design = self._design(data.X)
        prior = self._prior(design.shape[1])
        residual = data.y[:, 0] - design @ prior.mean
        rows = np.column_stack([design @ prior.root, residual]) / np.sqrt(self._noise)
        before = self._triangle
        if before is None:
            before = np.diag(np.r_[np.ones(design.shape[1]), 0.0])
        after = copy.copy(self)
        after._triangle = np.linalg.qr(np.vstack([rows, before]), mode="r")
        after._size = design.shape[1]
        after._batches = (*self._batches, data)
        return after

    @property
    def prior(self) -> Gaussian:
        """Of the weights."""
        return self._prior(self._size)

    @property
    def posterior(self) -> Gaussian:
        """Of the weights, given the rows so far. `posterior.draw(n)` draws from it."""
        mean, root = self._weights(self._size)
        return Gaussian(mean, root @ root.T)

    @property
    def log_evidence(self) -> float:
        """log p(y | X) of the rows so far, with the weights integrated out."""
        if self._triangle is None:
            return 0.0
        *diagonal, misfit = np.abs(self._triangle.diagonal())
        constant = sum(data.rows for data in self._batches) * np.log(2 * np.pi * self._noise) / 2
        return -float(misfit**2 / 2 + np.log(diagonal).sum() + constant)

    def predict(self, X_new: Any, prob: float = 0.95) -> xr.Dataset:
        """The predictive distribution, in the form that `Fit.predict` gives."""
        X, inputs = self._read(X_new)
        design = self._design(X)
        mean, root = self._weights(design.shape[1])
        return normal_prediction(
            inputs, X, design @ mean, np.sum((design @ root) ** 2, axis=1), self._noise, prob
        )

    def draw(self, X_new: Any, draws: int = 1, *, random_seed: Any = None) -> np.ndarray:
        """Functions, as an array of draws × points."""
        design = self._design(self._read(X_new)[0])
        mean, root = self._weights(design.shape[1])
        weights = mean + generator(random_seed).standard_normal((draws, len(mean))) @ root.T
        return weights @ design.T

    def dual(self) -> Dual:
        """The same posterior from the rows' side, with K = ΦAΦᵀ and y less its prior mean."""
        if not self._batches:
            raise ValueError(
                "The dual form has one coefficient for each row, and there are none. Call update."
            )
        design = self._design(np.vstack([data.X for data in self._batches]))
        y = np.vstack([data.y for data in self._batches])
        prior = self.prior
        kernel = Linear(A=prior.covariance, variance=1.0)
        mean = (lambda points: points @ prior.mean) if prior.mean.any() else 0.0
        fit = GP(kernel, mean, self._noise, Dense()).condition(design, y)

        conditional = fit._problem.condition({})
        coefficients = conditional.factorization.solve(conditional.residual)[:, 0]
        return Dual(coefficients, prior.mean + prior.covariance @ design.T @ coefficients, fit)

    def __repr__(self) -> str:
        rows = sum(data.rows for data in self._batches)
        return f"<BayesianLinearRegression: {self._size or 'unknown'} weights, {rows:,} rows>"

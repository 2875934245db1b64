"""A scikit-learn regressor. It needs the `sklearn` extra."""

from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from bayesgp.gp import GP
from bayesgp.kernels.base import Kernel
from bayesgp.kernels.stationary import Matern52
from bayesgp.methods import fit_by


def _seed(random_state: Any) -> int:
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31))


def _has_names(X: Any) -> bool:
    """Such a table goes to the GP as it is, with its dates and categories."""
    return nw.dependencies.is_into_dataframe(X) and all(isinstance(name, str) for name in X.columns)


class GPRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Gaussian-process regression. The noise and the mean are learned, and neither X nor y needs scaling.

    Parameters
    ----------
    kernel
        A bayesgp kernel. By default `Matern52()`, with a length scale for each column.
    mean, noise_variance, noise_sd, solver
        As for `bg.GP`.
    method
        "map", "ml" (type-II maximum likelihood), or for the full posterior, "auto", "nuts" or "independence".
    options
        More keywords for `GP.find_MAP` or `GP.sample`, such as `{"starts": 4}`.
    random_state
        Seeds the starts and the sampler.

    Attributes
    ----------
    fit_
        The `bg.Fit`.
    """

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        mean: Any = "constant",
        noise_variance: Any = None,
        noise_sd: Any = None,
        solver: Any = "auto",
        method: str = "map",
        options: dict[str, Any] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.kernel = kernel
        self.mean = mean
        self.noise_variance = noise_variance
        self.noise_sd = noise_sd
        self.solver = solver
        self.method = method
        self.options = options
        self.random_state = random_state

    def fit(self, X: Any, y: Any, yerr: Any = None) -> Self:
        """`yerr` gives known standard deviations for the rows, on top of the noise."""
        kernel = Matern52() if self.kernel is None else self.kernel
        gp = GP(kernel, self.mean, self.noise_variance, self.solver, noise_sd=self.noise_sd)
        X, y = validate_data(self, X, y, skip_check_array=_has_names(X), multi_output=True, y_numeric=True)
        options = {"progressbar": False, "random_seed": _seed(self.random_state)} | (self.options or {})
        self.fit_ = fit_by(self.method, gp, X, y, yerr=yerr, **options)
        return self

    def _inputs(self, X: Any) -> Any:
        check_is_fitted(self)
        return validate_data(self, X, reset=False, skip_check_array=_has_names(X))

    def predict(
        self, X: Any, return_std: bool = False, return_cov: bool = False, include_noise: bool = False
    ) -> Any:
        """The predictive mean, and on request the standard deviation or the covariance.

        These are of the function; with `include_noise`, of new observations. Several outputs go last.
        """
        if return_std and return_cov:
            raise ValueError("Ask for return_std or return_cov, not both.")
        X = self._inputs(X)
        result = self.fit_.predict(X, covariance=return_cov)
        mean = result["f_mean"].values
        if not (return_std or return_cov):
            return mean
        if include_noise and "y_sd" not in result:
            raise ValueError(
                "The noise was given row by row, so at new rows use `fit_.predict(X, yerr=...)`."
            )
        sd = result["y_sd" if include_noise else "f_sd"].values
        if return_std:
            return mean, sd
        covariance = result["f_cov"].transpose("point", "other_point", ...).values
        covariance[np.diag_indices(len(mean))] = sd**2
        return mean, covariance

    def sample_y(self, X: Any, n_samples: int = 1, random_state: Any = 0) -> np.ndarray:
        """Joint draws of the function: rows (× outputs) × n_samples."""
        X = self._inputs(X)
        return np.moveaxis(self.fit_.draw(X, n_samples, random_seed=_seed(random_state)), 0, -1)

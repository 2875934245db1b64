"""A scikit-learn regressor and classifier. They need the `sklearn` extra."""

from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from bayesgp.data import require_one_order
from bayesgp.decisions.predictor import Predictor
from bayesgp.gp import GP
from bayesgp.kernels.base import Kernel
from bayesgp.kernels.stationary import Matern52
from bayesgp.likelihoods import Bernoulli
from bayesgp.methods import fit_by


def _seed(random_state: Any) -> int:
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31))


def _has_names(X: Any) -> bool:
    """Such a table goes to the GP as it is, with its dates and categories."""
    return nw.dependencies.is_into_dataframe(X) and all(isinstance(name, str) for name in X.columns)


def _new_inputs(estimator: BaseEstimator, X: Any) -> Any:
    check_is_fitted(estimator)
    return validate_data(estimator, X, reset=False, skip_check_array=_has_names(X))


def _fit_options(estimator: Any) -> dict[str, Any]:
    return {"progressbar": False, "random_seed": _seed(estimator.random_state)} | (estimator.options or {})


class GPRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Gaussian-process regression. The noise and the mean are learned, and neither X nor y needs scaling.

    Parameters
    ----------
    kernel
        A bayesgp kernel. By default `Matern52()`, with a length scale for each column.
    mean, noise_variance, noise_sd, solver, likelihood
        As for `bg.GP`.
    transform_y
        The `transform` of `bg.GP`. scikit-learn takes anything with an attribute of that name for a transformer.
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

    Examples
    --------
    >>> from bayesgp.sklearn import GPRegressor
    >>> nile = bg.datasets.nile()
    >>> model = GPRegressor().fit(nile[["year"]], nile["volume"])
    >>> mean, sd = model.predict(nile[["year"]], return_std=True)
    """

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        mean: Any = "constant",
        noise_variance: Any = None,
        noise_sd: Any = None,
        solver: Any = "auto",
        likelihood: Any = "gaussian",
        transform_y: str | None = None,
        method: str = "map",
        options: dict[str, Any] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.kernel = kernel
        self.likelihood = likelihood
        self.transform_y = transform_y
        self.mean = mean
        self.noise_variance = noise_variance
        self.noise_sd = noise_sd
        self.solver = solver
        self.method = method
        self.options = options
        self.random_state = random_state

    def fit(self, X: Any, y: Any, yerr: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X, y : table or array
            The inputs, as rows × columns, and the observations.
        yerr : number or array, optional
            Known standard deviations for the rows, on top of the noise.

        Returns
        -------
        GPRegressor
            Itself.
        """
        kernel = Matern52() if self.kernel is None else self.kernel
        gp = GP(
            kernel,
            self.mean,
            self.noise_variance,
            self.solver,
            noise_sd=self.noise_sd,
            likelihood=self.likelihood,
            transform=self.transform_y,
        )
        X, y = validate_data(self, X, y, skip_check_array=_has_names(X), multi_output=True, y_numeric=True)
        self.fit_ = fit_by(self.method, gp, X, y, yerr=yerr, **_fit_options(self))
        return self

    def predict(
        self, X: Any, return_std: bool = False, return_cov: bool = False, include_noise: bool = False
    ) -> Any:
        """Predict the mean, and on request the standard deviation or the covariance.

        Parameters
        ----------
        X : table or array
            The points.
        return_std, return_cov : bool
            Whether to return that too. Ask for at most one.
        include_noise : bool
            Whether they are those of new observations, and not of the function.

        Returns
        -------
        array, or a pair of arrays
            Several outputs go last.
        """
        if return_std and return_cov:
            raise ValueError("Ask for return_std or return_cov, not both.")
        X = _new_inputs(self, X)
        if not (return_cov or include_noise or self.transform_y):
            mean, sd = Predictor(self.fit_._kept())(X)
            return (mean, sd) if return_std else mean
        result = self.fit_.predict(X, covariance=return_cov)
        if return_cov and "f_cov" not in result:
            raise ValueError(
                "After a link or a transform, use `fit_.predict(X, covariance=True)` or `sample_y`."
            )
        mean = result["y_mean" if self.transform_y and "y_mean" in result else "f_mean"].values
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
        X = _new_inputs(self, X)
        return np.moveaxis(self.fit_.draw(X, n_samples, random_seed=_seed(random_state)), 0, -1)


class GPClassifier(ClassifierMixin, BaseEstimator):
    """Gaussian-process classification, by expectation propagation. Several classes are each fitted against the rest.

    Parameters
    ----------
    kernel, mean, solver, method, options, random_state
        As for `GPRegressor`.
    link
        "logit" or "probit".

    Attributes
    ----------
    classes_
        The labels, sorted.
    fits_
        A `bg.Fit` for each class, or with two classes, one for the second.

    Examples
    --------
    >>> from bayesgp.sklearn import GPClassifier
    >>> nile = bg.datasets.nile()
    >>> model = GPClassifier().fit(nile[["year"]], np.where(nile["volume"] > 900, "wet", "dry"))
    >>> model.predict(pd.DataFrame({"year": [1880, 1930]})).tolist()
    ['wet', 'dry']
    """

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        link: str = "logit",
        mean: Any = "constant",
        solver: Any = "auto",
        method: str = "map",
        options: dict[str, Any] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.kernel = kernel
        self.link = link
        self.mean = mean
        self.solver = solver
        self.method = method
        self.options = options
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """y holds a label for each row."""
        kernel = Matern52() if self.kernel is None else self.kernel
        gp = GP(kernel, self.mean, solver=self.solver, likelihood=Bernoulli(self.link))
        X, y = validate_data(self, X, y, skip_check_array=_has_names(X))
        require_one_order(X=X, y=y)
        check_classification_targets(y)
        self.classes_, codes = np.unique(column_or_1d(y, warn=True), return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y has only one class, {self.classes_[0]!r}.")
        fitted = [1] if len(self.classes_) == 2 else range(len(self.classes_))
        self.fits_ = [fit_by(self.method, gp, X, codes == k, **_fit_options(self)) for k in fitted]
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """rows × classes. With more than two, each class's probability against the rest is divided by their sum."""
        X = _new_inputs(self, X)
        chances = np.column_stack([Predictor(fit._kept())(X)[0] for fit in self.fits_])
        if len(self.fits_) == 1:
            return np.column_stack([1 - chances, chances])
        return chances / chances.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

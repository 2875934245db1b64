"""The predictive mean and sd as a plain function of arrays, with their gradients."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bayesgp._utils.blocks import slices
from bayesgp.decisions.points import PointReader
from bayesgp.likelihoods.bound import mixed_moments
from bayesgp.likelihoods.links import LINKS, Link
from bayesgp.results.ensemble import Ensemble
from bayesgp.results.outcome import per_output

_ENTRIES = 2_000_000  # Of an array over draws and points, at a time.
# The trapezoidal rule for a standard normal. The nodes are close, since a sigmoid of a wide normal is nearly a step.
_NODES = np.linspace(-12, 12, 385)
_NODE_WEIGHTS = np.exp(-(_NODES**2) / 2) / np.exp(-(_NODES**2) / 2).sum()


def _linked_slopes(
    link: Link, mean: np.ndarray, variance: np.ndarray, centre: np.ndarray
) -> list[np.ndarray]:
    """The slopes of E g(f) and of E (g(f) - centre)² / 2, each along the mean and then the variance of a normal f."""
    sd = np.sqrt(variance) + 1e-150
    f = mean + sd * _NODES[:, None, None]
    slope = link.slope(f)
    slopes = []
    for derivative in (slope, slope * (link.inverse(f) - centre)):
        slopes.append(np.tensordot(_NODE_WEIGHTS, derivative, 1))
        slopes.append(np.tensordot(_NODE_WEIGHTS * _NODES, derivative, 1) / (2 * sd))
    return slopes


class Predictor:
    """What `fit.predictor()` returns. Threads can share it.

    Attributes
    ----------
    nbytes
        The memory that its factorisations take.
    """

    def __init__(self, ensemble: Ensemble, latent: bool = False) -> None:
        problem = ensemble.problem
        self._function, self._read = ensemble.function, PointReader(problem.data.inputs)
        self._weights = ensemble.weights[:, None, None]
        self._squared_scales = self._function.scales[:, None] ** 2
        self._links = []
        if not latent and problem.likelihood.link is not LINKS["identity"]:
            self._links = [problem.likelihood.link_at(values) for values in self._function.values]
        self._categories = [column.kind == "category" for column in problem.data.inputs.columns]
        self._rows = problem.data.rows
        self.nbytes = int(ensemble.room * ensemble.bytes_each)

    def __repr__(self) -> str:
        return f"<Predictor of {len(self._weights):,} distinct draw(s), in {self.nbytes / 1e6:,.1f} MB>"

    def _in_blocks(self, method: Callable, X_new: Any, entries_each: int) -> tuple[np.ndarray, np.ndarray]:
        X, size = self._read(X_new), max(_ENTRIES // (self._squared_scales.size * entries_each), 1)
        if len(X) <= size:
            first, second = method(X)
        else:
            parts = [method(X[block]) for block in slices(len(X), size)]
            first, second = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
        return per_output(first), per_output(second)

    def _mixed(self, mean: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self._links:
            each = zip(self._links, mean, variance, strict=True)
            mean, variance = np.stack([link.moments(*own) for link, *own in each], axis=1)
        return mixed_moments(self._weights, mean, variance)

    def _moments(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, variance, _ = self._function.moments(X)
        return self._mixed(mean, self._squared_scales * variance[..., None])

    def _gradients(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (mean, variance, no_references), pullback = self._function.linearize(X)
        variance = self._squared_scales * variance[..., None]
        centre, sd = self._mixed(mean, variance)
        slopes: Any = [np.ones(mean.shape), np.zeros(mean.shape), mean - centre, np.full(mean.shape, 0.5)]
        if self._links:
            each = zip(self._links, mean, variance, strict=True)
            slopes = np.stack([_linked_slopes(*own, centre) for own in each], axis=1)

        def gradient(d_mean: np.ndarray, d_variance: np.ndarray) -> np.ndarray:
            d_mean, d_variance = self._weights * d_mean, self._weights * self._squared_scales * d_variance
            outputs = [pullback(d_mean * one, d_variance @ one, no_references) for one in np.eye(sd.shape[1])]
            result = np.stack(outputs, axis=-1)
            result[:, self._categories] = np.nan
            return result

        return gradient(*slopes[:2]), gradient(*slopes[2:]) / np.where(sd > 0, sd, np.inf)[:, None]

    def __call__(self, X_new: Any) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the sd, each of points (× outputs, if there are several)."""
        return self._in_blocks(self._moments, X_new, 1)

    def gradient(self, X_new: Any) -> tuple[np.ndarray, np.ndarray]:
        """The gradients of the mean and of the sd, along all columns.

        Parameters
        ----------
        X_new
            The points, as for a call.

        Returns
        -------
        tuple of numpy.ndarray
            Each is points × columns (× outputs), in units of y for one unit of the column, or for one day. Along a
            column of categories they are NaN.

        Examples
        --------
        >>> x = np.linspace(0, 6, 30)
        >>> predictor = bg.GP(bg.Matern52(), noise_sd=0.01).find_MAP(x, np.sin(x)).predictor()
        >>> of_mean, of_sd = predictor.gradient([np.pi])
        >>> of_mean.round(1)
        array([[-1.]])
        """
        return self._in_blocks(self._gradients, X_new, min(self._rows, 2000))

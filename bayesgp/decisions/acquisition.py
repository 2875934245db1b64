"""What a run at a point is worth, on a log scale and averaged over the draws, with its gradient."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from scipy.special import erfcx, ndtri
from scipy.stats import qmc

from bayesgp._compiler.arrays import LOG_TWO_PI
from bayesgp._utils.blocks import slices
from bayesgp.results.ensemble import Ensemble, Function
from bayesgp.solvers.dense.stack import Moments

_BLOCK_POINTS = 512
_ROUND_OFF = 1e-13  # Of the kernel's variance. A posterior variance below it counts as zero.
_FANTASIES, _FEWEST_FANTASIES = 64, 8  # Over all draws, and for each.


def log_improvement(t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """log E max(t - z, 0) for a standard normal z, and its slope. Neither underflows (Ament et al. 2023)."""
    size = np.abs(t)
    log_density, mills = -(size**2 + LOG_TWO_PI) / 2, np.sqrt(np.pi / 2) * erfcx(size / np.sqrt(2))
    # The expectation at -|t| is the density times this, and that at |t| is larger by |t|.
    ratio = np.where(size < 1e4, 1 - size * mills, 1 / (size**2 + 3))
    density, positive = np.exp(log_density), t > 0
    rest = np.where(positive, size + density * ratio, ratio)
    logarithm = np.log(rest) + np.where(positive, 0.0, log_density)
    slope = np.where(positive, 1 - density * mills, mills) / rest
    return logarithm, slope


class Acquisition(ABC):
    """It depends on the function's covariances with some `references`, and concerns one `output`.

    A `White` term of the kernel counts as noise, since no run can pin it down.
    """

    def __init__(self, ensemble: Ensemble, references: np.ndarray, output: int) -> None:
        self._function, self._output = Function(ensemble, references), output
        self._log_weights, self._scales = np.log(ensemble.weights), self._function.scales[:, output]
        self._at_references = self._function.moments(references)
        covariance, first = ensemble.problem.system.covariance, references[:1]
        smooth = np.array([covariance.matrix(values, first, first)[0] for values in self._function.values])
        whole = np.array([covariance.diagonal(values, first) for values in self._function.values])
        self._white = whole - smooth
        self._floor = _ROUND_OFF * smooth + 1e-300  # Like `_white`, it is draws × 1.

    def _eigen(self, covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each draw, a root R of the matrix RRᵀ, and the transpose of its pseudo-inverse."""
        variances, axes = np.linalg.eigh(covariance)
        resolved = variances > self._floor * variances.shape[-1]
        sds = np.sqrt(np.where(resolved, variances, 1.0))
        return axes * (resolved * sds)[:, None], axes * (resolved / sds)[:, None]

    @abstractmethod
    def _terms(self, moments: Moments) -> tuple[np.ndarray, Callable[[np.ndarray], Moments]]:
        """The logarithms of the terms of a sum, as draws × points × terms, and their pullback to the moments."""

    def _total(self, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The logarithm of the sum at each point, and each term's share in it."""
        terms = terms + self._log_weights[:, None, None]
        largest = terms.max(axis=(0, 2), keepdims=True)
        sizes = np.exp(terms - largest)
        total = sizes.sum(axis=(0, 2), keepdims=True)
        return (largest + np.log(total)).ravel(), sizes / total

    def __call__(self, X: np.ndarray) -> np.ndarray:
        values = np.empty(len(X))
        for block in slices(len(X), _BLOCK_POINTS):
            terms, _ = self._terms(self._function.moments(X[block]))
            values[block], _ = self._total(terms)
        return values

    def with_gradient(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        moments, to_points = self._function.linearize(X)
        terms, to_moments = self._terms(moments)
        values, shares = self._total(terms)
        return values, to_points(*to_moments(shares))


class Improvement(Acquisition):
    """The expected improvement of the function on its best value at the references, on the GP's own scale.

    Under noise, and at pending runs, those values are not known. So it averages over joint draws of them, for each of
    which the expectation has a closed form (Letham et al. 2019). `sign` is 1 to minimise, and -1 to maximise.
    """

    def __init__(
        self, ensemble: Ensemble, references: np.ndarray, output: int, sign: float, rng: np.random.Generator
    ) -> None:
        super().__init__(ensemble, references, output)
        self._factor = sign / self._scales[:, None]
        mean, _, covariance = self._at_references
        root, self._whitener = self._eigen(covariance)
        count = max(_FANTASIES // len(mean), _FEWEST_FANTASIES)
        levels = qmc.Sobol(len(references), rng=rng).random_base2(int(np.ceil(np.log2(count * len(mean)))))
        # The first dimensions of the sequence are the most even, and the last eigenvalues the largest.
        normal = ndtri(levels[: count * len(mean), ::-1] + 2.0**-31)
        self._normal = np.ascontiguousarray(normal.reshape(len(mean), count, -1).mT)
        self._best = np.min((self._factor * mean[..., output])[..., None] + root @ self._normal, axis=1)
        self._log_weights = self._log_weights + np.log(self._scales / count)

    def _terms(self, moments: Moments) -> tuple[np.ndarray, Callable[[np.ndarray], Moments]]:
        mean, variance, covariance = moments
        loadings = covariance @ self._whitener
        left = variance - self._white - np.vecdot(loadings, loadings)
        sd = np.sqrt(np.maximum(left, self._floor))[..., None]
        expected = (self._factor * mean[..., self._output])[..., None] + loadings @ self._normal
        t = (self._best[:, None] - expected) / sd
        logarithm, slope = log_improvement(t)

        def pullback(shares: np.ndarray) -> Moments:
            d_expected, d_mean = -shares * slope / sd, np.zeros(mean.shape)
            d_mean[..., self._output] = self._factor * d_expected.sum(axis=-1)
            d_left = (left > self._floor) * np.vecdot(shares, 1 - slope * t) / (2 * sd[..., 0] ** 2)
            d_loadings = d_expected @ self._normal.mT - 2 * d_left[..., None] * loadings
            return d_mean, d_left, d_loadings @ self._whitener.mT

        return np.log(sd) + logarithm, pullback


class VarianceReduction(Acquisition):
    """By how much a run lowers the function's variance, averaged over the points of a `region` (Cohn 1996).

    The `pending` runs count as made. Each run has the median noise of the data's rows.
    """

    def __init__(self, ensemble: Ensemble, pending: np.ndarray, region: np.ndarray, output: int) -> None:
        super().__init__(ensemble, np.vstack([pending, region]), output)
        self._pending = count = len(pending)
        noise = [np.median(ensemble.conditional(k).factorization.noise) for k in range(len(ensemble.points))]
        self._noise, covariance = np.array(noise)[:, None], self._at_references[2]
        observed = covariance[:, :count, :count] + (self._noise + self._white)[..., None] * np.eye(count)
        self._whitener = self._eigen(observed)[1]
        self._explained = self._whitener.mT @ covariance[:, :count, count:]
        self._log_weights = self._log_weights + np.log(self._scales**2 / len(region))

    def _terms(self, moments: Moments) -> tuple[np.ndarray, Callable[[np.ndarray], Moments]]:
        mean, variance, covariance = moments
        loadings = covariance[..., : self._pending] @ self._whitener
        with_region = covariance[..., self._pending :] - loadings @ self._explained
        squares = np.vecdot(with_region, with_region)[..., None] + 1e-300
        left = np.maximum(variance - np.vecdot(loadings, loadings), self._floor)
        observed = (left + self._noise)[..., None]

        def pullback(shares: np.ndarray) -> Moments:
            d_region, d_observed = 2 * shares * (with_region / squares), -shares / observed
            d_loadings = -2 * d_observed * loadings - d_region @ self._explained.mT
            d_covariance = np.concatenate([d_loadings @ self._whitener.mT, d_region], axis=-1)
            return np.zeros(mean.shape), d_observed[..., 0], d_covariance

        return np.log(squares) - np.log(observed), pullback

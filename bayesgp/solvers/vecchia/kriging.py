"""Predictions at new points, each from the rows near it."""

import numpy as np
from scipy import sparse

from bayesgp._compiler.graph import Values
from bayesgp.kernels.covariance import Covariance
from bayesgp.solvers.base import Target, gaussian_draws
from bayesgp.solvers.neighbors import local
from bayesgp.solvers.vecchia.neighborhoods import Neighborhoods

BLOCK_POINTS = 8192
_FEWEST_DRAW_NEIGHBORS = 20
_BLOCK_ENTRIES = 4_000_000
_MOST_JOINT_ROWS = 100_000


class Kriging:
    """The rows have this covariance plus the `noise`. The methods are those of a `Factorization`."""

    def __init__(
        self, near: Neighborhoods, covariance: Covariance, values: Values, noise: np.ndarray
    ) -> None:
        self._near, self._X, self._covariance = near, near.X, covariance
        self.values, self.noise = values, noise

    def variance_left(self, sets: np.ndarray) -> np.ndarray:
        """Of the last row of each set, given the others."""
        return local.regress(sets, self.row_parts(np.arange(len(self._X)), sets.shape[1]))[1]

    def row_parts(self, rows: np.ndarray, size: int) -> list[local.Assemble]:
        """S within the first `size` slots, which index these rows."""
        X = self._X[rows]
        slots = slice(0, size)
        noise = self.noise[rows] if len(self.noise) > 1 else self.noise.copy()
        return [
            local.kernel_part(self._covariance, self.values, X, X, slots, slots),
            local.noise_part(noise, slots),
        ]

    def _regress(
        self, target: Target, X: np.ndarray, rows: np.ndarray, sets: np.ndarray, own: np.ndarray, prior: list
    ) -> tuple[np.ndarray, np.ndarray]:
        """Regress on `sets` of these rows and on the `own` sets of new points, which `prior` assembles."""
        size = sets.shape[1]
        end = size + own.shape[1]
        cross = local.kernel_part(
            target.cross, self.values, X, self._X[rows], slice(size, end), slice(0, size)
        )
        parts = [*self.row_parts(rows, size), cross, *prior]
        return local.regress(np.hstack([sets, own]), parts)

    def weights(self, target: Target, X: np.ndarray) -> tuple[np.ndarray, sparse.csr_array, np.ndarray]:
        """The rows in use, the sparse weights of each point on them, and its variance."""
        rows, sets = self._near.prediction_sets(X)
        last = slice(sets.shape[1], sets.shape[1] + 1)
        prior = local.kernel_part(target.prior, self.values, X, X, last, last)
        weights, variance = self._regress(target, X, rows, sets, np.arange(len(X))[:, None], [prior])
        if not np.all(variance >= -1e-6 * target.prior.diagonal(self.values, X)):
            raise not_positive_definite()
        return rows, local.weight_matrix(weights, sets, len(rows)), variance

    def conditional(self, target: Target, X: np.ndarray, rhs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = np.empty((len(X), rhs.shape[1])), np.empty(len(X))
        for start in range(0, len(X), BLOCK_POINTS):
            block = slice(start, start + BLOCK_POINTS)
            rows, weights, variance[block] = self.weights(target, X[block])
            mean[block] = weights @ rhs[rows]
        return mean, variance

    def sums(
        self, target: Target, X: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows in use, each sum's weights on them, and the variance of its error, as in `joint`."""
        on_rows = np.zeros((len(weights), len(self._X)))
        for start in range(0, len(X), BLOCK_POINTS):
            rows, own, _ = self.weights(target, X[start : start + BLOCK_POINTS])
            on_rows[:, rows] += weights[:, start : start + BLOCK_POINTS] @ own
        rows = np.flatnonzero(on_rows.any(axis=0))
        on_rows, values = on_rows[:, rows], self.values
        variances = (
            target.prior.of_sums(values, X, weights) + on_rows**2 @ np.resize(self.noise, len(self._X))[rows]
        )
        if len(rows):
            variances += self._covariance.of_sums(values, self._X[rows], on_rows)
            variances -= 2 * np.vecdot(target.cross.weighted(values, X, self._X[rows], weights), on_rows)
        return rows, on_rows, variances

    def joint(self, target: Target, X: np.ndarray, rhs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The covariance of the errors of `conditional`'s means, so its diagonal holds their variances.

        For the weights W it is k(X, X) - 2 W k(rows, X) + W S Wᵀ, made symmetric.
        """
        rows, weights, _ = self.weights(target, X)
        values = self.values
        if len(rows) > _MOST_JOINT_ROWS:
            raise ValueError(
                f"The covariance of these {len(X):,} points rests on {len(rows):,} rows, and Vecchia takes at "
                f"most {_MOST_JOINT_ROWS:,}. Use fewer points, `fit.draw`, or bg.Inducing()."
            )
        points = self._X[rows]
        kernel = self._covariance
        by_column = weights.tocsc()
        diagonal = kernel.diagonal(values, points) + np.resize(self.noise, len(self._X))[rows]
        total = target.prior.matrix(values, X)
        step = _BLOCK_ENTRIES // max(len(rows), len(X))
        for start in range(0, len(rows), step):
            block = slice(start, start + step)
            S = kernel.matrix(values, points, points[block])
            np.fill_diagonal(S[block], diagonal[block])
            total += by_column[:, block] @ (weights @ S - 2 * target.cross.matrix(values, X, points[block])).T
        return weights @ rhs[rows], (total + total.T) / 2

    def sample(
        self, target: Target, X: np.ndarray, rhs: np.ndarray, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        if len(X) <= local.FEW_POINTS and len(self._near.prediction_sets(X)[0]) <= local.FEW_POINTS:
            return gaussian_draws(*self.joint(target, X, rhs), count, rng)
        path = local.Path(
            target,
            X,
            self._near.inputs,
            self._near.weights,
            max(self._near.neighbors, _FEWEST_DRAW_NEIGHBORS),
        )
        weights = np.empty(path.sets[:, 1:].shape)  # Of each point on the new points before it.
        variances = np.empty(len(path.X))
        prior = None
        for start in range(0, len(path.X), BLOCK_POINTS):
            block = slice(start, start + BLOCK_POINTS)
            rows, sets = self._near.prediction_sets(path.X[block])
            if prior is None:
                prior = path.prior_parts(self.values, sets.shape[1])
            found, variances[block] = self._regress(target, path.X, rows, sets, path.sets[block], prior)
            weights[block] = found[:, sets.shape[1] :]
        mean = self.conditional(target, path.X, rhs)[0]
        draws = path.draw(weights, variances, count * mean.shape[1], rng)
        return path.restore(draws + np.tile(mean, count), count)


def not_positive_definite() -> np.linalg.LinAlgError:
    return np.linalg.LinAlgError(
        "The covariance matrix of a set of neighbours is not positive definite. Check that the kernel is a "
        "valid covariance, or allow for more noise."
    )

"""Predict many points, each from a small set of others, and draw a function one point after another."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve_triangular

from bayesgp._compiler.graph import Values
from bayesgp.data import Schema
from bayesgp.kernels.basic import White
from bayesgp.kernels.covariance import Covariance
from bayesgp.solvers.base import Target
from bayesgp.solvers.neighbors import lanes
from bayesgp.solvers.neighbors.geometry import Space, build_tree, coarse_to_fine, earlier_neighbors, separated

FEW_POINTS = 2000  # Up to so many new points are drawn from their full covariance, and more in sequence.
_JITTER = 1e-10  # Of the prior variance, on the values that later points of a draw are conditioned on.

# Given matrices and their slots, sets the covariances of the sets.
type Assemble = Callable[[np.ndarray, np.ndarray], None]


def kernel_part(
    covariance: Covariance, values: Values, X: np.ndarray, X2: np.ndarray, rows: slice, columns: slice
) -> Assemble:
    """Sets the kernel between some slots, which index X, and others, which index X2."""
    left, right, theta = covariance.arrays(values, X, X2)
    fill = lanes.fill(covariance.program)
    same = lanes.same_flags()

    def assemble(matrices: np.ndarray, slots: np.ndarray) -> None:
        sides = lanes.gather(left, slots[rows]), lanes.gather(right, slots[columns])
        fill(matrices, *sides, theta, same, rows.start, columns.start)

    return assemble


def noise_part(noise: np.ndarray, rows: slice) -> Assemble:
    return lambda matrices, slots: lanes.add_noise(matrices, slots[rows], noise, rows.start)


def regress(sets: np.ndarray, parts: list[Assemble]) -> tuple[np.ndarray, np.ndarray]:
    """The weights that predict the last point of each set from the others, and the variance that is left."""
    packed = lanes.pack(sets)
    size = sets.shape[1]
    matrices = lanes.workspace(size)
    contrasts, variances = np.empty(packed.shape), np.empty((len(packed), lanes.LANES))
    for slots, contrast, variance in zip(packed, contrasts, variances, strict=True):
        for part in parts:
            part(matrices, slots)
        lanes.regress(matrices, contrast, variance)
    weights = np.negative(contrasts[:, :-1].swapaxes(1, 2), order="C").reshape(-1, size - 1)
    return weights[: len(sets)], variances.ravel()[: len(sets)]


def weight_matrix(weights: np.ndarray, sets: np.ndarray, columns: int) -> sparse.csr_array:
    """Each row's weights at the positions of its set. An empty slot has a weight of 0."""
    starts = np.arange(len(sets) + 1) * sets.shape[1]
    return sparse.csr_array((weights.ravel(), np.maximum(sets, 0).ravel(), starts), (len(sets), columns))


class Path:
    """New points in the order in which a draw visits them, each with its nearest earlier ones as `sets`."""

    def __init__(
        self, target: Target, X: np.ndarray, inputs: Schema, weights: np.ndarray, neighbors: int
    ) -> None:
        self._target = target
        places = np.arange(len(X))
        if not target.kernel.has(White):  # Equal points then have equal values, and are drawn once.
            X, places = np.unique(X, axis=0, return_inverse=True)
        points = Space(X, weights, inputs)(X)
        order = coarse_to_fine(points)
        self.X = X[order]
        self._places = np.argsort(order)[places]  # Of the caller's points, in this order.
        self._points = separated(points[order])
        self.sets = earlier_neighbors(self._points, neighbors)

    def nearby_order(self) -> np.ndarray:
        """Another order of the points, in which consecutive ones are close together."""
        return build_tree(self._points).indices

    def prior_parts(self, values: Values, start: int) -> list[Assemble]:
        """The target's covariance within the sets, which begin at this slot."""
        prior = self._target.prior
        end = start + self.sets.shape[1]
        return [
            kernel_part(prior, values, self.X, self.X, slice(start, end), slice(start, end)),
            noise_part(_JITTER * prior.diagonal(values, self.X), slice(start, end - 1)),
        ]

    def draw(
        self, weights: np.ndarray, variances: np.ndarray, columns: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Draws with mean zero, as points × columns, from each point's regression on its set."""
        size = len(self.X)
        system = sparse.eye_array(size, format="csr") - weight_matrix(weights, self.sets[:, :-1], size)
        steps = np.sqrt(np.maximum(variances, 0.0))[:, None] * rng.standard_normal((size, columns))
        return spsolve_triangular(system, steps, unit_diagonal=True, overwrite_b=True)

    def restore(self, draws: np.ndarray, count: int) -> np.ndarray:
        """From points × (count · outputs) in this order to count × points × outputs in the caller's."""
        return draws.reshape(len(draws), count, -1)[self._places].swapaxes(0, 1)

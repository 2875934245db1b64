"""Follow the posterior's ridges away from a mode, to find tails that random proposals would miss.

A variance that can fall to zero while another term takes over makes such a tail: thin, and bent.
"""

import threading
from dataclasses import replace

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.interpolate import PchipInterpolator

from bayesgp._utils.parallel import thread_map
from bayesgp.inference.optimize.local import Optimum, Search

_STOPS = 2.5 * 1.6 ** np.arange(7)  # In sds of the coordinate.
_DEEPEST = 9.0  # Nats below the mode.
_HEAVY = 1.5  # Nats above a normal tail.
_SLICE_STEPS, _SLICE_POWER, _QUANTILES = 9, 0.7, 300


def ridge_points(search: Search, mode: Optimum, covariance: np.ndarray) -> list[Optimum]:
    """Each coordinate is stepped out both ways, and the others are optimised. These are the stops in heavy tails."""
    brief, root, stop = replace(search, maxiter=15), np.linalg.cholesky(covariance), threading.Event()

    def walk(way: tuple[int, int]) -> list[Optimum]:
        k, sign = way
        axes = root - np.outer(covariance[k] / covariance[k, k], root[k])  # None of them moves coordinate k.
        here, reached, found = mode.point, 0.0, []
        heading = sign * covariance[k] / np.sqrt(covariance[k, k])
        for distance in _STOPS:
            guess = here + (distance - reached) * heading
            if (value := search.objective.value(guess)) == -np.inf:
                break
            top = brief.maximize(Optimum(guess, value, 0, False, axes=axes), 0.2, stop)
            if mode.value - top.value > min(_DEEPEST, distance**2 / 2):
                break
            if mode.value - top.value < distance**2 / 2 - _HEAVY:
                found.append(top)
            here, reached, heading = top.point, distance, (top.point - here) / (distance - reached)
        return found

    ways = [(k, sign) for k in range(len(covariance)) for sign in (-1, 1)]
    return [point for found in thread_map(walk, ways, search.objective.cores, stop) for point in found]


def slice_quantiles(search: Search, mode: Optimum, covariance: np.ndarray) -> np.ndarray:
    """Evenly spaced quantiles of each coordinate while the others stay at the mode: quantiles × coordinates.

    The others would make up for some of a coordinate's move, so the density is taken to a power below 1.
    """
    size = len(covariance)
    first_step = 0.7 / np.sqrt(np.linalg.inv(covariance).diagonal())
    outward = np.geomspace(first_step, 5 * search.scale, _SLICE_STEPS)
    offsets = np.sort(np.vstack([-outward, np.zeros(size), outward]), axis=0)
    points = mode.point + offsets[:, :, None] * np.eye(size)
    heights = search.objective.values(points.reshape(-1, size)).reshape(-1, size)
    levels, result = (np.arange(_QUANTILES) + 0.5) / _QUANTILES, np.empty((_QUANTILES, size))
    for k in range(size):
        grid = np.interp(np.linspace(0, len(offsets) - 1, 400), range(len(offsets)), offsets[:, k])
        curve = PchipInterpolator(offsets[:, k], np.maximum(heights[:, k] - mode.value, -100.0))
        mass = cumulative_trapezoid(np.exp(_SLICE_POWER * curve(grid)), grid, initial=0)
        result[:, k] = mode.point[k] + np.interp(levels * mass[-1], mass, grid)
    return result

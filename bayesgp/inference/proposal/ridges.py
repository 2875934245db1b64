"""Follow the posterior's ridges away from a mode, to find tails that random proposals would miss.

A variance that can fall to zero while another term takes over makes such a tail: thin, and bent.
"""

import threading
from dataclasses import replace

import numpy as np

from bayesgp._utils.parallel import thread_map
from bayesgp.inference.optimize.local import Optimum, Search

_STOPS = 2.5 * 1.6 ** np.arange(7)  # In sds of the coordinate.
_DEEPEST = 9.0  # Nats below the mode.
_HEAVY = 1.5  # Nats above a normal tail.


def ridge_points(search: Search, mode: Optimum, covariance: np.ndarray) -> list[Optimum]:
    """Each coordinate is stepped out both ways, and the others climb. These are the stops in heavy tails."""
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
            top = brief.climb(Optimum(guess, value, 0, False, axes=axes), 0.2, stop)
            if mode.value - top.value > min(_DEEPEST, distance**2 / 2):
                break
            found += [top] * bool(mode.value - top.value < distance**2 / 2 - _HEAVY)
            here, reached, heading = top.point, distance, (top.point - here) / (distance - reached)
        return found

    ways = [(k, sign) for k in range(len(covariance)) for sign in (-1, 1)]
    return [point for found in thread_map(walk, ways, search.objective.cores, stop) for point in found]

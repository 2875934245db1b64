"""Standard functions to minimise (Surjanovic and Bingham's library). No box has its optimum at the centre."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Function(NamedTuple):
    formula: Callable
    bounds: list
    minimum: float

    def __call__(self, unit):
        """At one point of the unit cube."""
        low, high = np.transpose(self.bounds)
        return float(self.formula(low + (high - low) * np.asarray(unit)))


def branin(x):
    valley = x[1] - 5.1 * x[0] ** 2 / (4 * np.pi**2) + 5 * x[0] / np.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(x[0]) + 10


def hartmann(x):
    A = [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
    P = [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
    return -np.dot([1, 1.2, 3, 3.2], np.exp(-np.sum(A * (x - np.divide(P, 1e4)) ** 2, axis=1)))


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (x[:-1] - 1) ** 2)


def ackley(x):
    return 20 + np.e - 20 * np.exp(-0.2 * np.sqrt(np.mean(x**2))) - np.exp(np.mean(np.cos(2 * np.pi * x)))


def camel(x):
    return (4 - 2.1 * x[0] ** 2 + x[0] ** 4 / 3) * x[0] ** 2 + x[0] * x[1] + 4 * (x[1] ** 2 - 1) * x[1] ** 2


def styblinski_tang(x):
    return np.sum(x**4 - 16 * x**2 + 5 * x) / 2


def levy(x):
    w = 1 + (x - 1) / 4
    middle = np.sum((w[:-1] - 1) ** 2 * (1 + 10 * np.sin(np.pi * w[:-1] + 1) ** 2))
    return np.sin(np.pi * w[0]) ** 2 + middle + (w[-1] - 1) ** 2 * (1 + np.sin(2 * np.pi * w[-1]) ** 2)


def griewank(x):
    return 1 + np.sum(x**2) / 4000 - np.prod(np.cos(x / np.sqrt(np.arange(1, len(x) + 1))))


TUNING = {
    "Branin 2": Function(branin, [(-5, 10), (0, 15)], 0.397887),
    "Rosenbrock 4": Function(rosenbrock, [(-2.048, 2.048)] * 4, 0.0),
    "Hartmann 6": Function(hartmann, [(0, 1)] * 6, -3.32237),
    "Ackley 12": Function(ackley, [(-5, 10)] * 12, 0.0),
}
HELD_OUT = {
    "Camel 2": Function(camel, [(-3, 3), (-2, 2)], -1.0316285),
    "Styblinski-Tang 4": Function(styblinski_tang, [(-5, 5)] * 4, -4 * 39.166166),
    "Levy 8": Function(levy, [(-10, 10)] * 8, 0.0),
    "Griewank 20": Function(griewank, [(-300, 600)] * 20, 0.0),
}

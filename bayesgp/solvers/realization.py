"""Kernels of one column in state-space form: k(gap) = hᵀ A(gap) g, where A(s + t) = A(s) A(t).

A sum stacks its terms' states, and a product takes the Kronecker product of its factors' states.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable
from scipy.special import ive

from bayesgp.kernels.base import Kernel
from bayesgp.kernels.basic import Constant, White
from bayesgp.kernels.oscillator import SHO, oscillation
from bayesgp.kernels.periodic import Cosine, Periodic
from bayesgp.kernels.rules import Sum
from bayesgp.kernels.stationary import Matern12, Matern32, Matern52

type Entries = dict[tuple[int, int], Variable]

# g, for the basis in which A is exp(-u) times uᵏ/k! on the kth diagonal.
_MATERN: dict[type, tuple[float, ...]] = {Matern12: (1.0,), Matern32: (1.0, 1.0), Matern52: (1.0, 1.0, 2 / 3)}
COVERED = (*_MATERN, SHO, Cosine, Periodic, Constant, White)
_MOST_HARMONICS = 1000


@dataclass(frozen=True, eq=False)
class Realization:
    """`entries` are those of A that are not always zero. For each state, `heads` says whether h is 1, and
    `origins` holds the kernels that it comes from. `white` is the variance that no two rows share."""

    entries: Entries
    heads: list[bool]
    origins: list[frozenset[Kernel]]
    gain: Variable
    variance: Variable
    white: Variable | float = 0.0

    def __add__(self, other: "Realization") -> "Realization":
        size = len(self.heads)
        return Realization(
            self.entries | {(size + i, size + j): entry for (i, j), entry in other.entries.items()},
            self.heads + other.heads,
            self.origins + other.origins,
            pt.concatenate([self.gain, other.gain]),
            self.variance + other.variance,
            self.white + other.white,
        )

    def __mul__(self, other: "Realization") -> "Realization":
        size = len(other.heads)
        cross = [(self.white, other.variance), (other.white, self.variance), (self.white, other.white)]
        return Realization(
            {
                (i * size + k, j * size + m): a * b
                for (i, j), a in self.entries.items()
                for (k, m), b in other.entries.items()
            },
            [a and b for a in self.heads for b in other.heads],
            [a | b for a in self.origins for b in other.origins],
            (self.gain[:, None] * other.gain).ravel(),
            self.variance * other.variance,
            sum((a * b for a, b in cross if isinstance(a, Variable)), 0.0),
        )


def extent(kernel: Kernel, harmonics: int) -> tuple[int, int]:
    """The size of the state and the number of entries in A, without building either."""
    if kernel.children:
        combine = sum if type(kernel) is Sum else math.prod
        sizes, counts = zip(*(extent(child, harmonics) for child in kernel.children), strict=True)
        return combine(sizes), combine(counts)
    if size := len(_MATERN.get(type(kernel), ())):
        return size, size * (size + 1) // 2
    others = {White: (0, 0), Constant: (1, 1), Periodic: (2 * harmonics + 1, 4 * harmonics + 1)}
    return others.get(type(kernel), (2, 4))


def realize(kernel: Kernel, gap: Variable, harmonics: int) -> Realization:
    """A bound kernel whose leaves are all `COVERED`. Each Periodic has so many harmonics."""
    kind = type(kernel)
    if kernel.children:
        parts = [realize(child, gap, harmonics) for child in kernel.children]
        return functools.reduce(Realization.__add__ if kind is Sum else Realization.__mul__, parts)
    if kind is White:
        return Realization({}, [], [], pt.zeros(0), pt.zeros(()), kernel.variance)
    entries, heads, gain = _unit(kernel, gap, harmonics)
    origins = [frozenset([kernel])] * len(heads)
    return Realization(entries, heads, origins, kernel.variance * pt.as_tensor(gain), kernel.variance)


def _rotation(cosine: Variable, sine: Variable, first: int = 0, square: Variable | None = None) -> Entries:
    i, j = first, first + 1
    return {(i, i): cosine, (i, j): sine, (j, i): -sine if square is None else -square * sine, (j, j): cosine}


def _unit(kernel: Kernel, gap: Variable, harmonics: int) -> tuple[Entries, list[bool], Variable | np.ndarray]:
    """A, h and g of a single kernel at unit variance."""
    kind, settings, one = type(kernel), kernel.settings, pt.constant(np.float64(1.0))
    if kind is Constant:
        return {(0, 0): one}, [True], np.ones(1)
    if kind in _MATERN:
        size = len(_MATERN[kind])
        u = gap * (np.sqrt(2 * size - 1) / settings["lengthscale"])
        diagonals = [pt.exp(-u)]
        for k in range(1, size):
            diagonals.append(diagonals[-1] * u * np.float64(1 / k))
        entries = {(i, j): diagonals[j - i] for i in range(size) for j in range(i, size)}
        return entries, [k == 0 for k in range(size)], np.array(_MATERN[kind])
    phase = gap * (2 * np.pi / settings["period"])  # type: ignore[operator]
    if kind is SHO:
        damping = 0.5 / settings["quality"]  # type: ignore[operator]
        entries = _rotation(*oscillation(phase, damping), square=(1 - damping) * (1 + damping))
        return entries, [True, False], pt.stack([one, damping])
    if kind is Cosine:
        return _rotation(pt.cos(phase), pt.sin(phase)), [True, False], np.array([1.0, 0.0])
    entries = {(0, 0): one}
    for k in range(1, harmonics + 1):
        entries |= _rotation(pt.cos(np.float64(k) * phase), pt.sin(np.float64(k) * phase), 2 * k - 1)
    # The series that meets the kernel at evenly spaced lags. Its weights are positive, and sum to one.
    size = 2 * harmonics + 1
    angles, heads = 2 * np.pi * np.arange(size) / size, [k == 0 or k % 2 == 1 for k in range(size)]
    numbers = (np.arange(size) + 1) // 2
    transform = np.cos(np.outer(numbers, angles)) * (np.where(numbers, 2, 1) * heads / size)[:, None]
    samples = pt.exp((np.cos(angles) - 1) / pt.sqr(settings["lengthscale"]))
    return entries, heads, pt.sum(transform * samples, axis=1)


def series_errors(lengthscale: float) -> np.ndarray:
    """For 0, 1, 2, ... harmonics, a bound on the error of Periodic's series at unit variance."""
    weights = np.nan_to_num(ive(np.arange(_MOST_HARMONICS + 1), min(lengthscale**-2.0, 1e8)))
    weights[1:] *= 2
    beyond = max(1 - weights.sum(), 0.0) if weights[-1] > 1e-30 else 0.0
    return 2 * (np.append(np.cumsum(weights[:0:-1])[::-1], 0.0) + beyond)

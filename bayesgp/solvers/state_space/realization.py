"""Kernels of one column in state-space form.

Over a gap, the state x becomes A(gap) x plus independent process noise of covariance Q(gap). The function is
hᵀx. A sum stacks its terms' states, and a product takes the Kronecker product of its factors' states.

Q equals P - APAᵀ for the stationary covariance P, but over a short gap that subtraction would leave only
round-off. The formulas here keep about twelve digits of Q, however small it is.
"""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable
from scipy.linalg import block_diag
from scipy.special import ive

from bayesgp.kernels.base import Kernel, Sum
from bayesgp.kernels.basic import Constant, White
from bayesgp.kernels.oscillator import SHO, Oscillation, oscillation, polynomial
from bayesgp.kernels.periodic import Cosine, Periodic
from bayesgp.kernels.stationary import Matern12, Matern32, Matern52
from bayesgp.kernels.walks import IntegratedRandomWalk, RandomWalk, Walk
from bayesgp.solvers.state_space.dynamics import Dynamics, Entries, trace_dynamics

_MATERN: dict[type, int] = {Matern12: 1, Matern32: 2, Matern52: 3}  # The size of the state.
COVERED = (*_MATERN, SHO, Cosine, Periodic, Constant, White, RandomWalk, IntegratedRandomWalk)
_MOST_HARMONICS = 1000
_SERIES_TERMS = 11  # Of a Poisson tail. Where the series is used, the rest is below round-off.

type Lags = Mapping[Kernel, int]  # For each Periodic, at how many evenly spaced lags its series is exact.


@dataclass(frozen=True, eq=False)
class Realization:
    """`transition` is A. Row i of Q is `scales[i]` times that of `process_noise`, and likewise for P and
    `stationary`. States that are correlated have the same scale.

    For each state, `heads` says whether h is 1 or 0, and `origins` holds the kernels that it comes from.
    `variance` is that of hᵀx, and `white` is the further variance of `White` kernels, which has no state.
    """

    transition: Entries
    process_noise: Entries
    stationary: np.ndarray
    scales: list[Variable]
    heads: list[bool]
    origins: list[frozenset[Kernel]]
    variance: Variable
    white: Variable | float = 0.0

    def __add__(self, other: "Realization") -> "Realization":
        size = len(self.heads)
        return Realization(
            self.transition | _shifted(other.transition, size),
            self.process_noise | _shifted(other.process_noise, size),
            block_diag(self.stationary, other.stationary),
            self.scales + other.scales,
            self.heads + other.heads,
            self.origins + other.origins,
            self.variance + other.variance,
            self.white + other.white,
        )

    def __mul__(self, other: "Realization") -> "Realization":
        size = len(other.heads)
        multiply = functools.cache(pt.mul)  # Equal products of scales become one variable.
        # Q = P₁ ⊗ Q₂ + Q₁ ⊗ (P₂ - Q₂). Where the difference loses digits, the first term outweighs them.
        retained = _sum(_entries(other.stationary), {at: -q for at, q in other.process_noise.items()})
        process_noise = _sum(
            _kronecker(_entries(self.stationary), other.process_noise, size),
            _kronecker(self.process_noise, retained, size),
        )
        # (k₁ + w₁)(k₂ + w₂) has three white terms. A white part that is not a variable is zero.
        cross = [(self.white, other.variance), (other.white, self.variance), (self.white, other.white)]
        return Realization(
            _kronecker(self.transition, other.transition, size),
            process_noise,
            np.kron(self.stationary, other.stationary),
            [multiply(a, b) for a in self.scales for b in other.scales],
            [a and b for a in self.heads for b in other.heads],
            [a | b for a in self.origins for b in other.origins],
            self.variance * other.variance,
            sum((a * b for a, b in cross if isinstance(a, Variable)), 0.0),
        )


def _entries(matrix: np.ndarray) -> Entries:
    return {(i, j): pt.constant(matrix[i, j], dtype="float64") for i, j in np.argwhere(matrix).tolist()}


def _shifted(matrix: Entries, places: int) -> Entries:
    return {(i + places, j + places): entry for (i, j), entry in matrix.items()}


def _sum(left: Entries, right: Entries) -> Entries:
    return left | {at: left[at] + entry if at in left else entry for at, entry in right.items()}


def _kronecker(left: Entries, right: Entries, size: int) -> Entries:
    """`size` is that of the right matrix."""
    return {(i * size + k, j * size + m): a * b for (i, j), a in left.items() for (k, m), b in right.items()}


def state_size(kernel: Kernel, lags: Lags) -> tuple[int, int]:
    """The size of the state and the number of entries in A, without building either."""
    if kernel.children:
        combine = sum if type(kernel) is Sum else math.prod
        sizes, counts = zip(*(state_size(child, lags) for child in kernel.children), strict=True)
        return combine(sizes), combine(counts)
    if size := _MATERN.get(type(kernel)):
        return size, size * (size + 1) // 2
    harmonics = lags.get(kernel, 1) // 2
    others = {
        White: (0, 0),
        Constant: (1, 1),
        RandomWalk: (1, 1),
        Periodic: (2 * harmonics + 1, 4 * harmonics + 1),
    }
    return others.get(type(kernel), (2, 4))  # The others have a position and a velocity.


def compile_form(
    kernel: Kernel, lags: Lags, start: Variable | float = 0.0
) -> tuple[Realization, Dynamics, Variable]:
    """The realization of a kernel, its dynamics, and the vector theta that those read.

    The gap before the first row is infinite. Over it, the process noise is the stationary covariance.
    A walk has none. In its place stands its covariance at `start`, the time of the first row.
    """
    gap = pt.dscalar("gap")
    first = gap > np.finfo(float).max
    form = realize(kernel, pt.switch(first, 0.0, gap), lags, first, start)
    initial = {at: pt.switch(first, entry, 0.0) for at, entry in _entries(form.stationary).items()}
    unscaled = _sum(form.process_noise, initial)
    process_noise = {(i, j): form.scales[i] * entry for (i, j), entry in unscaled.items() if i <= j}
    return form, *trace_dynamics(gap, form.transition, process_noise, np.flatnonzero(form.heads).tolist())


def realize(
    kernel: Kernel, gap: Variable, lags: Lags, first: Variable | bool = False, start: Variable | float = 0.0
) -> Realization:
    """A bound kernel whose leaves are all `COVERED`. For the `first` row, a walk runs from its origin to `start`."""
    kind, settings = type(kernel), kernel.settings
    if kernel.children:
        parts = [realize(child, gap, lags, first, start) for child in kernel.children]
        return functools.reduce(Realization.__add__ if kind is Sum else Realization.__mul__, parts)
    if kind is White:
        return Realization({}, {}, np.zeros((0, 0)), [], [], [], pt.zeros(()), kernel.variance)
    if kind is Constant:
        return _single(kernel, _entries(np.eye(1)), {}, np.eye(1))
    if isinstance(kernel, Walk):
        return _walk(kernel, pt.switch(first, start - kernel.origin, gap), first)
    if size := _MATERN.get(kind):
        return _single(kernel, *_matern(gap * (np.sqrt(2 * size - 1) / settings["lengthscale"]), size))
    phase = gap * (2 * np.pi / settings["period"])  # type: ignore[operator]
    if kind is SHO:
        return _single(kernel, *_oscillator(phase, 0.5 / settings["quality"]), np.eye(2))  # type: ignore[operator]
    if kind is Cosine:
        return _single(kernel, _rotation(phase), {}, np.eye(2))
    return _periodic(kernel, phase, lags.get(kernel, 1))


def _walk(kernel: Walk, gap: Variable, first: Variable | bool) -> Realization:
    if type(kernel) is RandomWalk:
        return _single(kernel, _entries(np.eye(1)), {(0, 0): gap}, np.zeros((1, 1)))
    transition, process_noise = _damped_trend(gap, kernel.settings["lengthscale"])
    # At the origin the level is 0 and the slope has variance 1, which the transition carries to the first row.
    carried = {(i, j): pt.switch(first, transition[i, 1] * transition[j, 1], 0.0) for i, j in process_noise}
    return _single(kernel, transition, _sum(process_noise, carried), np.zeros((2, 2)))


def _single(
    kernel: Kernel, transition: Entries, process_noise: Entries, stationary: np.ndarray
) -> Realization:
    """From matrices at unit variance, for a state that starts with the function."""
    size = len(stationary)
    scales = [kernel.variance] * size
    heads = [k == 0 for k in range(size)]
    origins = [frozenset([kernel])] * size
    return Realization(transition, process_noise, stationary, scales, heads, origins, kernel.variance)


def _rotation(angle: Variable) -> Entries:
    cosine, sine = pt.cos(angle), pt.sin(angle)
    return {(0, 0): cosine, (0, 1): sine, (1, 0): -sine, (1, 1): cosine}


def _poisson_masses(mean: Variable, at_zero: Variable, count: int) -> list[Variable]:
    """exp(-mean) meanᵏ / k! for k < count, from `at_zero`, which is exp(-mean)."""
    masses = [at_zero]
    for k in range(1, count):
        masses.append(masses[-1] * mean * np.float64(1 / k))
    return masses


def _poisson_tails(mean: Variable, at_zero: Variable, count: int) -> list[Variable]:
    """The chance that a Poisson variable exceeds k, for k < count. It is an incomplete gamma function."""
    *masses, next_mass = _poisson_masses(mean, at_zero, count + 1)
    small = mean < np.float64(count / 10)  # There, one less the masses would lose its digits.
    ratios = [1 / math.perm(count + k, k) for k in range(_SERIES_TERMS)]
    series = next_mass * polynomial(ratios, pt.switch(small, mean, 0.0))
    tails = [pt.switch(small, series, 1 - pt.add(*masses))]
    for mass in reversed(masses[1:]):
        tails.insert(0, tails[0] + mass)
    return tails


def _matern(u: Variable, size: int) -> tuple[Entries, Entries, np.ndarray]:
    """A, Q and P for a chain of first-order filters: white noise drives the last, and each the one before.

    An impulse reaches the state k places from the end as exp(-u) uᵏ / k!. Q integrates products of those.
    """
    decay = pt.exp(-u)
    depths = range(size - 1, -1, -1)  # The k of each state.
    diagonals = _poisson_masses(u, decay, size)
    tails = _poisson_tails(2 * u, pt.sqr(decay), 2 * size - 1)
    stationary = np.array([[math.comb(k + m, k) / 2 ** (k + m) for m in depths] for k in depths])
    stationary /= stationary[0, 0]
    transition = {(i, j): diagonals[j - i] for i in range(size) for j in range(i, size)}
    process_noise = {(i, j): p * tails[depths[i] + depths[j]] for (i, j), p in _entries(stationary).items()}
    return transition, process_noise, stationary


def _damped_trend(gap: Variable, lengthscale: Variable) -> tuple[Entries, Entries]:
    """A and Q for a level, and its slope, which is an Ornstein-Uhlenbeck process of variance 1."""
    u = gap * (1 / lengthscale)
    decay = pt.exp(-u)
    (once,) = _poisson_tails(u, decay, 1)  # 1 - decay
    # The level's noise is 2u - 3 + 4 decay - decay², which starts at u³.
    coefficients = [(-1) ** k * (2 ** (k + 3) - 4) / math.factorial(k + 3) for k in range(9)]
    small = u < 0.0625
    series = u * u * u * polynomial(coefficients, pt.switch(small, u, 0.0))
    level = pt.switch(small, series, 2 * (u - once) - once * once)
    transition = _entries(np.diag([1.0, 0.0])) | {(0, 1): lengthscale * once, (1, 1): decay}
    cross, slope = lengthscale * once * once, once * (1 + decay)
    return transition, {(0, 0): pt.sqr(lengthscale) * level, (0, 1): cross, (1, 0): cross, (1, 1): slope}


def _oscillator(phase: Variable, damping: Variable) -> tuple[Entries, Entries]:
    """A and Q for the position and the velocity, whose stationary covariance is the identity."""
    motion = oscillation(phase, damping)
    correlation, response = motion.correlation, motion.response
    damped = 2 * damping * response
    transition = {(0, 0): correlation, (0, 1): response, (1, 0): -response, (1, 1): correlation - damped}
    position = _position_noise(phase, damping, motion)
    cross = damped * response
    velocity = position + damped * (2 * correlation - damped)
    return transition, {(0, 0): position, (0, 1): cross, (1, 0): cross, (1, 1): velocity}


def _position_noise(phase: Variable, damping: Variable, motion: Oscillation) -> Variable:
    """4a ∫ response², for the damping a. Its closed form cancels at a small phase, where a series serves."""
    (faded,) = _poisson_tails(phase * (2 * motion.rate), pt.sqr(motion.envelope), 1)  # 1 - envelope²
    closed = faded - 2 * motion.rate * motion.response * (motion.cosine + damping * motion.response)

    # response² = u² exp(x) Σ 2²ʲ⁺¹ yʲ / (2j + 2)!, for x = -2au and y = (a² - 1) u². Integrate term by term.
    small = phase * (1 + 2 * damping) < 0.0625
    u = pt.switch(small, phase, 0.0)
    x = u * (-2 * damping)
    y = pt.sqr(0.5 * x) - pt.sqr(u)

    def coefficient(j: int, k: int) -> float:
        return 2 ** (2 * j + 1) / (math.factorial(2 * j + 2) * math.factorial(k) * (2 * j + k + 3))

    in_y = [polynomial([coefficient(j, k) for k in range(8 - 2 * j)], x) for j in range(4)]
    return pt.switch(small, -2 * x * pt.sqr(u) * polynomial(in_y, y), closed)


def _periodic(kernel: Kernel, phase: Variable, lags: int) -> Realization:
    """A constant and one rotation for each harmonic: the cosine series that meets the kernel at evenly spaced lags.

    Its weights are the discrete Fourier transform of the kernel there. They are positive, and sum to one.
    """
    harmonics, size = lags // 2, lags // 2 * 2 + 1
    angles = 2 * np.pi * np.arange(lags) / lags
    numbers = np.arange(harmonics + 1)
    transform = np.cos(np.outer(numbers, angles)) * (np.where(2 * numbers % lags, 2, 1) / lags)[:, None]
    samples = pt.exp((np.cos(angles) - 1) / pt.sqr(kernel.settings["lengthscale"]))
    weights = kernel.variance * pt.sum(transform * samples, axis=1)
    transition = _entries(np.eye(1))
    scales = [weights[0]]
    heads = [True]
    for k in range(1, harmonics + 1):
        transition |= _shifted(_rotation(np.float64(k) * phase), len(heads))
        scales += [weights[k]] * 2
        heads += [True, False]
    origins = [frozenset([kernel])] * size
    return Realization(transition, {}, np.eye(size), scales, heads, origins, kernel.variance)


def series_errors(lengthscale: float) -> np.ndarray:
    """For 0, 1, 2, ... harmonics, a bound on the error of Periodic's series at unit variance.

    The exact weight of harmonic k is 2 exp(-x) Iₖ(x) for x = 1 / lengthscale², and half that for k = 0. The
    weights that are left out count twice: they are missing, and they are aliased onto those that are kept.
    """
    weights = np.nan_to_num(ive(np.arange(_MOST_HARMONICS + 1), min(lengthscale**-2.0, 1e8)))
    weights[1:] *= 2
    beyond = max(1 - weights.sum(), 0.0) if weights[-1] > 1e-30 else 0.0  # The weight past `_MOST_HARMONICS`.
    tails = np.append(np.cumsum(weights[:0:-1])[::-1], 0.0)  # For each k, the sum of the weights after it.
    return 2 * (tails + beyond)

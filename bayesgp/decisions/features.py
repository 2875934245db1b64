"""Random functions that have a kernel's covariance, and can be evaluated anywhere.

Independent random functions add and multiply as their kernels do, so only single kernels need a method of their own:
Fourier features where there is a spectrum (Rahimi and Recht 2007), a hash for labels, and for any other kernel a
pivoted Cholesky factor on landmark points, which is exact where its rank is finite.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf
from scipy.special import ndtri
from scipy.stats import qmc

from bayesgp._compiler import vector_math
from bayesgp._compiler.backend import jit, plain
from bayesgp._compiler.graph import Evaluator, Values
from bayesgp.data import Data
from bayesgp.decisions import spectra
from bayesgp.kernels import base, metrics
from bayesgp.kernels.basic import White
from bayesgp.kernels.categories import Group
from bayesgp.kernels.changepoint import Changepoint
from bayesgp.kernels.covariance import Covariance
from bayesgp.kernels.stationary import Stationary

# (points, tags) -> points × functions. A tag is 0 at a new point, and tells the data's rows apart.
type Field = Callable[[np.ndarray, np.ndarray], np.ndarray]
type Warp = Callable[[Variable], Variable]  # From the data's columns to those that a kernel is given.

# Near the data, only high frequencies are left open. So the k-th of n frequencies has the share (k / n)^5 of the
# variance above it, and not k / n, and a smaller amplitude to match.
_TAIL_POWER = 5
_LANDMARK_ROWS, _LANDMARKS_IN_BOX = 512, 256
_BOX_WIDTHS = (1.2, 2.0, 7.0)  # Times the data's own.
_LEAST_PIVOT = 1e-12


class Term(ABC):
    """`normal` says that its functions are Gaussian as they are. Otherwise it takes a random sum of many."""

    normal = False

    @abstractmethod
    def draw(self, values: Values, count: int, rng: np.random.Generator) -> Field:
        """So many functions of mean zero, whose products f(x) f(x') average to the kernel."""


@jit(fastmath={"contract"})
def _waves(points: np.ndarray, frequencies: np.ndarray, phases: np.ndarray, amplitudes: np.ndarray) -> Any:
    waves = np.empty((len(points), len(phases)))
    for i in range(len(points)):
        row = waves[i]
        for j in range(len(row)):
            row[j] = phases[j]
        for k in range(points.shape[1]):
            coordinate, along = points[i, k], frequencies[k]
            for j in range(len(row)):
                row[j] += coordinate * along[j]
        for j in range(len(row)):
            row[j] = amplitudes[j] * vector_math.cos(row[j])
    return waves


def _signs(rng: np.random.Generator, shape: Any) -> np.ndarray:
    return rng.choice([-1.0, 1.0], shape)


def _scrambled(bits: np.ndarray) -> np.ndarray:
    """The output function of the generator SplitMix64."""
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> 31)


@dataclass
class _Hashed(Term):
    """Of variance 1, and independent for each distinct `key` of the points. `of_rows`, it tells equal rows apart too."""

    key: Callable[[Values, np.ndarray], np.ndarray]
    of_rows: bool
    at_new_points: bool
    normal: bool

    def draw(self, values: Values, count: int, rng: np.random.Generator) -> Field:
        seeds = rng.integers(2**64, size=count, dtype=np.uint64)

        def field(X: np.ndarray, tags: np.ndarray) -> np.ndarray:
            bits = _scrambled(tags * np.uint64(self.of_rows) + np.uint64(1))
            for column in self.key(values, X).T:
                bits = _scrambled(bits ^ (column + 0.0).view(np.uint64))
            distinct, places = np.unique(bits, return_inverse=True)
            uniform = ((_scrambled(distinct[:, None] ^ seeds) >> 12) + 0.5) / 2**52
            result = (ndtri(uniform) if self.normal else np.sign(uniform - 0.5))[places]
            return result if self.at_new_points else result * (tags > 0)[:, None]

        return field


@dataclass
class _Scaled(Term):
    factor: Callable[[Values, np.ndarray], np.ndarray]
    term: Term

    def __post_init__(self) -> None:
        self.normal = self.term.normal

    def draw(self, values: Values, count: int, rng: np.random.Generator) -> Field:
        field = self.term.draw(values, count, rng)
        return lambda X, tags: self.factor(values, X).reshape(-1, 1) * field(X, tags)


@dataclass
class _Product(Term):
    """Each factor is a sum of terms. With no factors, it is a constant."""

    factors: Sequence[Sequence[Term]]

    def draw(self, values: Values, count: int, rng: np.random.Generator) -> Field:
        signs, fields = _signs(rng, count), [[t.draw(values, count, rng) for t in f] for f in self.factors]

        def field(X: np.ndarray, tags: np.ndarray) -> np.ndarray:
            sums = (reduce(np.add, (term(X, tags) for term in factor)) for factor in fields)
            return reduce(np.multiply, sums, np.broadcast_to(signs, (len(X), count)))

        return field


@dataclass
class _Fourier(Term):
    """A stationary kernel on the points that `embed` gives. `origin` is a row of the data."""

    embed: Callable[[Values, np.ndarray], np.ndarray]
    origin: np.ndarray
    spectrum: spectra.Spectrum
    variance: Callable[[Values, np.ndarray], np.ndarray]

    def draw(self, values: Values, count: int, rng: np.random.Generator) -> Field:
        if (radii := self.spectrum(values)) is None:
            raise ValueError(
                "The kernel's spectrum cannot be found at some of the posterior's draws, so there are no paths. "
                "fit.draw gives joint draws at fixed points."
            )
        origin, strata = self.embed(values, self.origin), rng.permutation(count)
        low, high = (strata / count) ** _TAIL_POWER, ((strata + 1) / count) ** _TAIL_POWER
        directions = rng.standard_normal((origin.shape[1], count))
        sizes = radii.exceeded_by(rng.uniform(low, high))
        frequencies = directions * sizes / np.linalg.norm(directions, axis=0)
        phases = rng.uniform(0, 2 * np.pi, count)
        amplitudes = np.sqrt(2 * count * (high - low) * self.variance(values, self.origin))
        return lambda X, _: _waves(plain(self.embed(values, X) - origin), frequencies, phases, amplitudes)


@dataclass
class _Nystrom(Term):
    """The part of a kernel that its values at the landmarks explain (Nyström's approximation)."""

    covariance: Covariance
    landmarks: np.ndarray
    normal: bool

    def _basis(self, values: Values) -> tuple[np.ndarray, np.ndarray]:
        """The landmarks that are needed, and the lower Cholesky factor of their matrix."""
        variances = self.covariance.diagonal(values, self.landmarks)
        usable = np.isfinite(variances) & (variances > 0)
        landmarks, sds = self.landmarks[usable], np.sqrt(variances[usable])
        correlation = self.covariance.matrix(values, landmarks, landmarks) / sds / sds[:, None]
        factor, pivots, rank, _ = dpstrf(correlation.T, tol=_LEAST_PIVOT, lower=1, overwrite_a=1)
        chosen = pivots[:rank] - 1
        return landmarks[chosen], sds[chosen, None] * np.tril(factor[:rank, :rank])

    def draw(self, values: Values, count: int, rng: np.random.Generator) -> Field:
        landmarks, root = self._basis(values)
        shape = len(landmarks), count
        independent = rng.standard_normal(shape) if self.normal else _signs(rng, shape)
        weights = solve_triangular(root, independent, lower=True, trans="T")
        return lambda X, _: self.covariance.matrix(values, X, landmarks) @ weights

    def missed(self, values: Values) -> Callable[[np.ndarray], np.ndarray]:
        """A function of points, for the share of the kernel's variance that is not explained there."""
        landmarks, root = self._basis(values)

        def share(X: np.ndarray) -> np.ndarray:
            features = solve_triangular(root, self.covariance.matrix(values, X, landmarks).T, lower=True)
            variances = self.covariance.diagonal(values, X)
            return (variances - np.sum(features**2, axis=0)) / (variances + 1e-300)

        return share


class Expansion:
    """A bound kernel as a sum of `terms`. `on_landmarks` has those among their parts that rest on landmarks.

    `typical` values decide how each part is treated. Without `white`, a `White` term is on the rows alone, as noise is.
    """

    def __init__(self, kernel: base.Kernel, data: Data, typical: Values, white: bool = True) -> None:
        self._data, self._typical, self._white = data, typical, white
        self._X = pt.tensor(dtype="float64", shape=(None, data.X.shape[1]))
        self.on_landmarks: list[_Nystrom] = []
        self.terms = self._expand(kernel, lambda x: x, normal=True)

    def _numeric(self, expression: Variable) -> Callable[[Values, np.ndarray], np.ndarray]:
        evaluator, symbol = Evaluator([pt.as_tensor(expression)]), self._X
        return lambda values, X: evaluator({**values, symbol: X})[0]

    def _times(self, factor: Variable, terms: Sequence[Term]) -> list[Term]:
        return [_Scaled(self._numeric(factor), term) for term in terms]

    def _expand(self, kernel: Any, warp: Warp, normal: bool) -> list[Term]:
        """`normal` is false inside a product, where functions of even size average out faster than Gaussian ones."""
        kind, x = type(kernel), kernel.select(warp(self._X))

        def inner(child: base.Kernel, normal: bool = normal) -> list[Term]:
            return self._expand(child, lambda points: kernel.select(warp(points)), normal)

        if kind is base.Sum:
            return [term for child in kernel.children for term in inner(child)]
        if kind is base.Product:
            return [_Product([inner(child, False) for child in kernel.children])]
        if kind is base.Polynomial:
            child = inner(kernel.children[0], False)
            powers = [(k, c) for k, c in enumerate(kernel.coefficients) if c]
            return [term for k, c in powers for term in self._times(np.sqrt(c), [_Product([child] * k)])]
        if kind is base.Scaled:
            return self._times(kernel._factor(x), inner(kernel.children[0]))
        if kind is Changepoint:
            side = (x[:, kernel.along] - kernel.location) / kernel.width
            sides = zip(kernel.signs, kernel.children, strict=True)
            return [
                term for sign, child in sides for term in self._times(pt.sigmoid(sign * side), inner(child))
            ]
        if kind in (base.Warped, base.Logarithmic, base.OnCalendar):
            return self._expand(kernel.children[0], lambda p: kernel._warp(kernel.select(warp(p))), normal)
        if kind is base.Constant:
            return self._times(pt.sqrt(kernel.variance), [_Product([])])
        if kind in (White, Group):
            key = self._numeric(x if kind is Group else self._X)
            hashed = _Hashed(key, kind is White, kind is Group or self._white, normal)
            return self._times(pt.sqrt(kernel.variance), [hashed])
        if fourier := self._fourier(kernel, x):
            return [fourier]
        covariance = Covariance(lambda a, b, same: kernel.pair(warp(a), warp(b), same), self._data.X.shape[1])
        self.on_landmarks.append(_Nystrom(covariance, self._landmarks, normal))
        return [self.on_landmarks[-1]]

    def _fourier(self, kernel: Any, x: Variable) -> Term | None:
        if kernel.children:
            return None
        points = self._numeric(x)(self._typical, self._data.X)
        if isinstance(kernel, Stationary) and type(kernel).formula is Stationary.formula:
            if kernel.metric == "sphere":
                x = metrics.on_sphere(x, pt)
            elif kernel.metric == "rotated":
                x = metrics.stretched(x, kernel.stretch + pt.zeros(2))
            x = x / kernel.lengthscale
            spectrum = spectra.radial(kernel, 3 if kernel.metric == "sphere" else points.shape[1])
        elif points.shape[1] == 1:
            spectrum = spectra.on_a_line(kernel, float(np.ptp(points)) or 1.0)
        else:
            return None
        if spectrum(self._typical) is None:
            return None
        return _Fourier(self._numeric(x), self._data.X[:1], spectrum, self._numeric(kernel.variance))

    @cached_property
    def _landmarks(self) -> np.ndarray:
        """Some of the rows, and points that fill ever wider boxes around them, with every category."""
        X, rng = self._data.X, np.random.default_rng(0)
        low, high = X.min(axis=0), X.max(axis=0)
        span = np.where(high > low, high - low, 1.0)
        levels = qmc.Sobol(X.shape[1], rng=rng).random(_LANDMARKS_IN_BOX)
        boxes = np.vstack([(low + high) / 2 + width * span * (levels - 0.5) for width in _BOX_WIDTHS])
        for k, column in enumerate(self._data.inputs.columns):
            if column.kind == "category":
                boxes[:, k] = rng.permutation(len(boxes)) % len(column.categories)
        return np.vstack([X[rng.permutation(len(X))[:_LANDMARK_ROWS]], boxes])

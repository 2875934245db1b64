"""The distribution of the size of a stationary kernel's frequencies, on a grid."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable
from scipy.optimize import nnls

from bayesgp._compiler.graph import Evaluator, Values
from bayesgp.kernels.base import Kernel
from bayesgp.kernels.stationary import Stationary

_TOLERANCE = 1e-3  # Of the kernel's variance.
_SMOOTH_GRID = np.geomspace(1e-7, 1e8, 3000)  # Times the inverse length scale.
_FINE_GRID = np.geomspace(1e-6, 1e9, 60_000)  # Times the inverse span. It resolves spectral lines.
_DISTANCES, _PRECISIONS = np.append(0, np.geomspace(1e-4, 1e3, 300)), np.geomspace(1e-4, 1e5, 120)


@dataclass(frozen=True)
class Radii:
    """`masses` are the shares of the variance in cells around the `grid`. What they lack is at its low end."""

    grid: np.ndarray
    masses: np.ndarray

    def exceeded_by(self, shares: np.ndarray) -> np.ndarray:
        """The radii above which these shares of the variance lie."""
        lower_edges = self.grid / math.sqrt(self.grid[1] / self.grid[0])
        return np.interp(shares, np.cumsum(self.masses[::-1]), lower_edges[::-1])


type Spectrum = Callable[[Values], Radii | None]  # None where the kernel cannot be matched.


def _defines_both(kernel: Kernel, method: str) -> bool:
    """Whether its `spectrum` was written for this method, and not inherited from a kernel with another."""
    owners = [
        next(kind for kind in type(kernel).__mro__ if name in vars(kind)) for name in (method, "spectrum")
    ]
    return owners[0] is owners[1]


def _from_density(density: Variable, grid: np.ndarray, columns: int, least: float) -> Spectrum:
    """`density` is the power spectrum on the grid, which must hold at least so much of the variance."""
    evaluator, half = Evaluator([density]), columns / 2
    log_sphere = math.log(2) + half * math.log(math.pi) - math.lgamma(half)
    log_cells = log_sphere + columns * np.log(grid / (2 * np.pi)) + math.log(math.log(grid[1] / grid[0]))

    def spectrum(values: Values) -> Radii | None:
        with np.errstate(all="ignore"):
            masses = np.exp(np.log(evaluator(values)[0]) + log_cells)
        return Radii(grid, masses) if least <= masses.sum() <= 1 + _TOLERANCE else None

    return spectrum


def _from_profile(kernel: Stationary, columns: int) -> Spectrum:
    """A profile that is valid in any dimension is a mixture of Gaussians (Schoenberg 1938). This finds the weights."""
    evaluator = Evaluator([kernel.profile(pt.constant(_DISTANCES**2))])
    gaussians = np.exp(-(np.outer(_DISTANCES, _PRECISIONS) ** 2) / 2)
    scaled = _SMOOTH_GRID[:, None] / _PRECISIONS
    log_chi = columns * np.log(scaled) - scaled**2 / 2
    each = np.exp(log_chi - log_chi.max(axis=0))
    each /= each.sum(axis=0)

    def spectrum(values: Values) -> Radii | None:
        (profile,) = evaluator(values)
        if not np.isfinite(profile).all() or abs(profile[0] - 1) > _TOLERANCE:
            return None
        weights = nnls(gaussians, profile, maxiter=10_000)[0]
        misfit = np.abs(gaussians @ weights - profile).max()
        return Radii(_SMOOTH_GRID, each @ weights) if misfit < _TOLERANCE else None

    return spectrum


def radial(kernel: Stationary, columns: int) -> Spectrum:
    """At a length scale of 1."""
    if not _defines_both(kernel, "profile"):
        return _from_profile(kernel, columns)
    omega = pt.constant(np.outer(_SMOOTH_GRID, np.eye(columns)[0]))
    unit = kernel._with({"lengthscale": pt.constant(np.ones(columns))}, metric=None)
    exact = _from_density(unit.spectrum(omega), _SMOOTH_GRID, columns, least=0.5)
    return lambda values: exact(values) or _from_profile(kernel, columns)(values)


def on_a_line(kernel: Kernel, span: float) -> Spectrum:
    """Of any kernel along one column, if it has a `spectrum`."""
    if not _defines_both(kernel, "formula") or type(kernel).spectrum is Kernel.spectrum:
        return lambda _: None
    grid = _FINE_GRID / span
    return _from_density(kernel.spectrum(pt.constant(grid[:, None])), grid, 1, least=1 - _TOLERANCE)

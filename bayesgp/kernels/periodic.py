"""Kernels that repeat, and the periodogram that suggests their periods."""

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from bayesgp import priors
from bayesgp.hyperparameters import Parameter
from bayesgp.kernels.base import Kernel
from bayesgp.priors import Scales

_PEAKS = 4
_OVERSAMPLING = 10
_MAX_GRID = 2**22


def strongest_periods(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The highest peaks of the periodogram of y, less its cubic trend, at irregular times x."""
    gaps = np.diff(np.unique(x))
    if len(gaps) < 4:
        return np.ones(_PEAKS) * (np.ptp(x) or 1.0)
    y = y - np.polynomial.Polynomial.fit(x, y, 3)(x)
    # Rounding the times to a fine grid turns the sum over rows into one FFT.
    step = max(np.median(gaps) / 16, _OVERSAMPLING * gaps.sum() / _MAX_GRID)
    binned = np.bincount(np.round((x - x.min()) / step).astype(int), weights=y)
    size = 2 ** int(np.ceil(np.log2(_OVERSAMPLING * len(binned))))
    frequency = np.fft.rfftfreq(size, step)
    power = np.abs(np.fft.rfft(binned, size))[frequency <= 0.5 / np.median(gaps)]
    peaks = 1 + np.flatnonzero((power[1:-1] >= power[:-2]) & (power[1:-1] >= power[2:]))
    best = peaks[np.argsort(-power[peaks], kind="stable")] if len(peaks) else np.array([len(power) - 1])
    return np.resize(1 / frequency[best], _PEAKS)


def period_guesses(scales: Scales) -> np.ndarray:
    """Periodogram peaks, then multiples of the highest, which may be an overtone."""
    peaks = np.column_stack([strongest_periods(x, scales.residual[:, 0]) for x in scales.X.T])
    guesses = np.vstack([peaks[:2], 2 * peaks[0], peaks[2:], 3 * peaks[0]])
    return guesses.reshape(-1, 1) if scales.shared else guesses


class Periodic(Kernel):
    """exp(-2 Σ sin²(π d / period) / lengthscale²), summed over columns: any shape that repeats exactly.

    The length scale has no unit. It is scikit-learn's, and twice PyMC's.
    """

    repeats = True
    period = Parameter(priors.period, per_column=True, guesses=period_guesses)
    lengthscale = Parameter(per_column=True)

    def formula(self, x1: Variable, x2: Variable) -> Variable:
        wave = pt.sin((x1 - x2) * (np.pi / self.period))
        return pt.exp(-2 * pt.sum(pt.sqr(wave) * pt.sqr(1 / self.lengthscale), axis=-1))

    def level(self, x: Variable) -> Variable:
        return self.variance


class Cosine(Kernel):
    """Π cos(2π d / period), multiplied over columns: a sinusoid of unknown amplitude and phase."""

    repeats = True
    period = Parameter(priors.period, per_column=True, guesses=period_guesses)

    def formula(self, x1: Variable, x2: Variable) -> Variable:
        return pt.prod(pt.cos((x1 - x2) * (2 * np.pi / self.period)), axis=-1, no_zeros_in_input=True)

    def level(self, x: Variable) -> Variable:
        return self.variance

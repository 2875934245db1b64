"""The periodogram of rows at irregular times, which suggests periods."""

from typing import NamedTuple

import numpy as np
from scipy import fft

_OVERSAMPLING = 5  # Frequencies for each one that the span resolves.
_BINS_PER_CYCLE = 8
_BAND = 2**15  # Resolved frequencies in one FFT.
_MOST_BANDS = 32


class Peaks(NamedTuple):
    """`power` is the fraction of y's sum of squares that a sinusoid of that frequency explains."""

    frequency: np.ndarray
    power: np.ndarray


def _band(x: np.ndarray, y: np.ndarray, low: float, high: float) -> Peaks:
    """The band is shifted to zero, and the times are rounded to a grid, which turns the sums into one FFT."""
    centre, resolution = (low + high) / 2, 1 / (_OVERSAMPLING * x.max())
    reach = (high - low) / 2 + 2 * resolution
    step = 1 / (_BINS_PER_CYCLE * max(reach, 4 / x.max()))
    bins, shifted = np.round(x / step).astype(int), y * np.exp(-2j * np.pi * centre * x)
    size = fft.next_fast_len(int(1 / (resolution * step)))
    binned = np.bincount(bins, shifted.real) + 1j * np.bincount(bins, shifted.imag)
    sums = fft.fft(binned, size)
    places = np.arange(-int(reach * size * step), int(reach * size * step) + 1)
    offsets = places / (size * step)
    height = np.abs(sums[places]) / np.sinc(offsets * step)  # Rounding the times damps the band's edges.

    # A parabola through each peak and its two neighbours gives its top.
    top = 1 + np.flatnonzero((height[1:-1] > height[:-2]) & (height[1:-1] >= height[2:]))
    before, at, after = height[top - 1], height[top], height[top + 1]
    shift = (after - before) / (2 * (2 * at - before - after))
    frequency = centre + offsets[top] + shift / (size * step)
    power = 2 * (at + shift * (after - before) / 4) ** 2 / (len(y) * (y @ y))
    inside = (frequency >= low) & (frequency <= high)
    return Peaks(frequency[inside], power[inside])


def peaks(x: np.ndarray, y: np.ndarray, low: float, high: float) -> Peaks:
    """Every peak between two frequencies, the highest first, up to a million cycles in the span above `low`."""
    x = x - x.min()
    if not (x.any() and y.any() and low < high):
        return Peaks(np.empty(0), np.empty(0))
    width = _BAND / x.max()
    starts = np.arange(low, min(high, low + _MOST_BANDS * width), width)
    frequency, power = np.hstack([_band(x, y, start, min(start + width, high)) for start in starts])
    order = np.argsort(-power, kind="stable")
    return Peaks(frequency[order], power[order])


def explained(x: np.ndarray, y: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """The fraction of y's variance that a sinusoid and a level explain (Zechmeister and Kürster 2009).

    The heights of `peaks` come close to this only where the times cover all phases evenly.
    """
    y, fractions = y - y.mean(), []
    for frequency in frequencies:
        phase = 2 * np.pi * frequency * (x - x.min())
        design = np.array([np.cos(phase), np.sin(phase)])
        design -= design.mean(axis=1, keepdims=True)
        projection = design @ y
        gram = design @ design.T + 1e-9 * len(y) * np.eye(2)
        fractions.append(projection @ np.linalg.solve(gram, projection) / (y @ y))
    return np.array(fractions)


def without_trend(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """y less a cubic, whose power would otherwise leak into every frequency."""
    if len(np.unique(x)) < 8:
        return y - y.mean()
    design = np.polynomial.legendre.legvander(2 * (x - x.min()) / np.ptp(x) - 1, 3)
    return y - design @ np.linalg.lstsq(design, y)[0]

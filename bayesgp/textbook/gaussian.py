"""Marginalising and conditioning a joint Gaussian: the two steps of which a GP is made."""

from typing import Any, NamedTuple

import numpy as np

from bayesgp._utils.checks import as_covariance, as_vector, generator

_ZERO_EIGENVALUE = 1e-15  # For each entry, as a fraction of the largest eigenvalue.
_TIE_TOLERANCE = 1e-5  # In sds: how far values may stray along a direction that has no variance.


class Gaussian(NamedTuple):
    """A multivariate normal distribution. It unpacks as `mean, covariance`, and has `sd` and `draw`.

    Parameters
    ----------
    mean : numpy.ndarray
        A vector.
    covariance : numpy.ndarray
        A matrix, which may be singular.

    Examples
    --------
    >>> bg.Gaussian(np.zeros(2), np.diag([1.0, 4.0])).sd
    array([1., 2.])
    """

    mean: np.ndarray
    covariance: np.ndarray

    @property
    def sd(self) -> np.ndarray:
        return np.sqrt(np.maximum(self.covariance.diagonal(), 0.0))

    @property
    def root(self) -> np.ndarray:
        """A matrix L with LLᵀ equal to the covariance, which may be singular."""
        scale = _scale(self.covariance)
        eigenvalues, eigenvectors = np.linalg.eigh(self.covariance / np.outer(scale, scale))
        return scale[:, None] * eigenvectors * np.sqrt(np.maximum(eigenvalues, 0.0))

    def draw(self, draws: int = 1, random_seed: Any = None) -> np.ndarray:
        """An array of draws × entries."""
        return self.mean + generator(random_seed).standard_normal((draws, len(self.mean))) @ self.root.T


def _scale(covariance: np.ndarray) -> np.ndarray:
    """The sds, by which to divide so that no entry's units decide what counts as zero."""
    return np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), 1.0))


def _read(mean: Any, covariance: Any, entries: Any, what: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean and the covariance as arrays, and the positions that `entries` picks."""
    matrix = as_covariance(covariance, "covariance")
    given = np.atleast_1d(entries)
    try:
        chosen = np.arange(len(matrix))[given if given.size else []]
    except IndexError as error:
        raise ValueError(f"{what} must be positions among {len(matrix)} entries, not {entries!r}.") from error
    if chosen.ndim > 1 or len(set(chosen)) < len(chosen):
        raise ValueError(f"{what} must list each entry at most once, not {entries!r}.")
    return as_vector(mean, len(matrix), "mean"), matrix, chosen


def marginalize_gaussian(mean: Any, covariance: Any, keep: Any) -> Gaussian:
    """The distribution of some entries of a joint Gaussian.

    Parameters
    ----------
    mean, covariance : array
        Those of the joint distribution.
    keep : list of int
        The positions of the entries to keep.

    Returns
    -------
    Gaussian
        Of those entries, in that order.

    Examples
    --------
    >>> bg.marginalize_gaussian([0, 3], [[1, 0.5], [0.5, 4]], keep=[1])
    Gaussian(mean=array([3.]), covariance=array([[4.]]))
    """
    mean, covariance, keep = _read(mean, covariance, keep, "keep")
    return Gaussian(mean[keep], covariance[np.ix_(keep, keep)])


def condition_gaussian(mean: Any, covariance: Any, observed: Any, values: Any) -> Gaussian:
    """The distribution of the entries a of a joint Gaussian, once the entries b are known.

    ::

        mean = μ_a + Σ_ab Σ_bb⁻¹ (values - μ_b),   covariance = Σ_aa - Σ_ab Σ_bb⁻¹ Σ_ba

    Parameters
    ----------
    mean, covariance : array
        Those of the joint distribution. The covariance may be singular.
    observed : list of int
        The positions of b.
    values : array
        What they are known to be.

    Returns
    -------
    Gaussian
        Of all the other entries.

    Examples
    --------
    >>> bg.condition_gaussian([0, 0], [[1, 0.5], [0.5, 1]], observed=[0], values=[2])
    Gaussian(mean=array([1.]), covariance=array([[0.75]]))
    """
    mean, covariance, b = _read(mean, covariance, observed, "observed")
    a = np.setdiff1d(np.arange(len(mean)), b)
    scale = _scale(covariance)[b]
    deviation = (as_vector(values, len(b), "values") - mean[b]) / scale
    cross = covariance[np.ix_(a, b)] / scale
    # Σ_bb may be singular, so it is inverted only along the directions in which b is free to vary.
    eigenvalues, eigenvectors = np.linalg.eigh(covariance[np.ix_(b, b)] / np.outer(scale, scale))
    free = eigenvalues > _ZERO_EIGENVALUE * len(b) * eigenvalues.max(initial=0.0)
    if np.abs(deviation @ eigenvectors[:, ~free]).max(initial=0.0) > _TIE_TOLERANCE:
        raise ValueError("The covariance ties the observed entries together, and the values break that tie.")
    whiten = eigenvectors[:, free] / np.sqrt(eigenvalues[free])
    cross = cross @ whiten
    return Gaussian(mean[a] + cross @ (deviation @ whiten), covariance[np.ix_(a, a)] - cross @ cross.T)

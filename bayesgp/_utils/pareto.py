"""Pareto-smoothed importance weights (Vehtari, Simpson, Gelman, Yao and Gabry 2024), through ArviZ."""

import warnings
from contextlib import suppress

import numpy as np

MAX_PARETO_K = 0.7  # Above this, averages under importance weights are unreliable.
_FEWEST_WEIGHTS = 50  # No tail is fitted to fewer.


def pareto_smoothed(log_weights: np.ndarray, relative_ess: float = 1.0) -> tuple[np.ndarray, float]:
    """The smoothed log weights, and the shape k of their tail.

    Where no tail can be fitted, as when many draws are equal, the weights stay and k is infinite.
    """
    from arviz_stats.base import array_stats  # Slow to import, and point fits do without.

    if len(log_weights) >= _FEWEST_WEIGHTS:
        if np.ptp(log_weights) < 1e-9:
            return log_weights, 0.0
        with warnings.catch_warnings(action="ignore"), suppress(ValueError):
            # It takes log likelihoods, and negates them.
            smoothed, k = array_stats.psislw(-log_weights, r_eff=relative_ess)
            if not (np.isnan(k) or np.isnan(smoothed).any()):
                return smoothed, float(k)
    return log_weights, np.inf


def pareto_k(log_weights: np.ndarray) -> float:
    return pareto_smoothed(log_weights[np.isfinite(log_weights)])[1]

"""How far expectation propagation's marginal likelihood is from the true one (Opper, Paquet and Winther 2013).

Let q be EP's Gaussian, and rᵢ(fᵢ) the ratio of row i's tilted distribution to its marginal under q. The true marginal
likelihood is EP's times E[Π rᵢ] under q. Each rᵢ has mean one, so the first correction comes from pairs of rows:

    log E[Π rᵢ] ≈ Σᵢ<ⱼ Σₖ hᵢₖ hⱼₖ ρᵢⱼᵏ / k!

Here ρ is the correlation under q, and hᵢₖ the tilted mean of the kth Hermite polynomial of the standardised fᵢ. EP matches
the means, so the sum starts at k = 2, and that term is zero too except where a site was denied a negative precision.
"""

import numpy as np

from bayesgp.likelihoods.quadrature import KURTOSIS, SKEWNESS, VARIANCE
from bayesgp.solvers.base import Factorization

MOST_ROWS = 2000  # On more rows, the sum is estimated from some of them, each paired with all.
_FEWEST_ROWS = 40


def log_correction(factorization: Factorization, cavity_variance: np.ndarray, tilted: np.ndarray) -> float:
    """The factorisation is that of the sites, and `tilted` has the moments that quadrature gives for each row."""
    noise, rows = factorization.noise, len(cavity_variance)
    variance = 1 / (1 / cavity_variance + 1 / noise)
    ratio = tilted[VARIANCE] / variance
    hermite = {
        2: (ratio - 1) / np.sqrt(2),
        3: tilted[SKEWNESS] * ratio**1.5 / np.sqrt(6),
        4: (tilted[KURTOSIS] * ratio**2 - 6 * ratio + 3) / np.sqrt(24),
    }

    count = min(rows, max(_FEWEST_ROWS, MOST_ROWS**2 // rows))
    chosen = np.random.default_rng(0).choice(rows, count, replace=False)
    # Off its diagonal, q's covariance is -noise S⁻¹ noise.
    scale, columns = noise / np.sqrt(variance), np.zeros((rows, count))
    columns[chosen, np.arange(count)] = scale[chosen]
    correlation = -scale[:, None] * factorization.solve(columns)
    correlation[chosen, np.arange(count)] = 0.0

    total, power = 0.0, correlation.copy()
    for h in hermite.values():
        power *= correlation
        total += h @ power @ h[chosen]
    return float(total) * rows / count / 2

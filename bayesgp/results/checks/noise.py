"""Checks of how the rows scatter about the function."""

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from scipy.special import bdtr, bdtrc, chdtrc, ndtri

from bayesgp.kernels.basic import White
from bayesgp.kernels.structure import columns_read
from bayesgp.likelihoods import Poisson
from bayesgp.likelihoods.noise import VaryingNoise
from bayesgp.model.means import covariate_names
from bayesgp.results.checks.finding import Finding, quoted
from bayesgp.results.checks.residuals import ALARM, Residuals
from bayesgp.solvers.neighbors import geometry

_MOST_ROWS = 5000  # Tests of a pattern take an even sample of so many.
_BINS, _MOST_BINS, _NOISE_RATIO = 4, 12, 2.5
_SITES, _FLATTERED = 20, 5.0
_ROWS_ALONG = 15  # Each column.
_UNPREDICTED = 0.25  # The fraction of a rough function's variance that the other rows leave at a row.
_EXCESS_VARIANCE = 1.0  # As a multiple of the Poisson variance.


def outliers(r: Residuals) -> Finding | None:
    found, _ = r.wild_rows
    if not found:
        return None
    rows = r.problem.observations.counted_rows[found].tolist()
    first = f"{rows[0]} ({r.name} = {r.y[found[0]]:.6g})"
    which = f"Row {first} lies" if len(rows) == 1 else f"Rows {first}, {', '.join(map(str, rows[1:]))} lie"
    return Finding(
        "outliers",
        f"{which} far from what the others predict, counting rows from 0",
        "correct any mistake, or allow for outliers with likelihood='student_t'",
        "correct any mistake, or allow for outliers with --likelihood student_t",
        rows=rows,
    )


def _spread_by(codes: np.ndarray, z: np.ndarray) -> tuple[float, float]:
    """The p-value of a rank test that |z| is alike in all bins (Kruskal and Wallis), and the ratio of their sds."""
    sizes = np.bincount(codes)
    used = sizes >= 5
    if used.sum() < 2:
        return 1.0, 1.0
    ranks = (np.abs(z).argsort().argsort() + 0.5) / len(z) - 0.5
    statistic = 12 * np.sum(np.bincount(codes, ranks)[used] ** 2 / sizes[used])
    spreads = np.bincount(codes, np.abs(z))[used] / sizes[used]
    return float(chdtrc(used.sum() - 1, statistic)), float(spreads.max() / (spreads.min() + 1e-300))


def _bins(values: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.unique(np.quantile(values, np.arange(1, _BINS) / _BINS)), values)


def varying_noise(r: Residuals) -> Finding | None:
    if not (r.problem.spec.likelihood.has_noise and r.learns_noise):
        return None
    if any(
        isinstance(setting, VaryingNoise)
        for setting in (r.problem.spec.noise_sd, r.problem.spec.noise_variance)
    ):
        return None
    rows, z = r.standardized
    wild, without_them = r.wild_rows
    if wild and np.sum(without_them**2) < 0.2 * np.sum(
        z**2
    ):  # The outliers have made the fit, and all its residuals.
        return None
    if wild:
        rows, z = np.delete(rows, wild), np.delete(without_them, wild)
    rows, z = (values[:: 1 + len(values) // _MOST_ROWS] for values in (rows, z))
    tests = {}
    for k, column in enumerate(r.columns):
        if len(column.categories) <= _MOST_BINS:
            tests[column.name] = _spread_by(
                r.X[rows, k].astype(int) if column.categories else _bins(r.X[rows, k]), z
            )
    along = [
        name
        for name, (chance, ratio) in tests.items()
        if chance < ALARM / len(tests) and ratio > _NOISE_RATIO
    ]
    if not along:
        return None
    along = sorted(along, key=lambda name: tests[name][0])[:3]
    noise = f"VaryingNoise(columns={along!r})"
    return Finding(
        "noise",
        f"The scatter of {r.name} varies {tests[along[0]][1]:.0f}-fold with {along[0]}, so bands are too wide in places and too narrow in others",
        f"use noise_sd=bg.{noise}",
        f"pass --noise-sd {quoted(noise)}",
        columns=along,
    )


def calibration(r: Residuals) -> Finding | None:
    _, z = r.standardized
    # A simulator's smooth output is often predicted better than the kernel expects, and no harm comes of that.
    noisy = np.median(r.conditional.factorization.noise / r.variances) > 0.3
    may_be_too_wide = noisy and (r.learns_noise or r.problem.data.yerr is not None)
    outside, far_from_middle = int(np.sum(np.abs(z) > 1.96)), int(np.sum(np.abs(z) > 0.674))
    if outside > 0.12 * len(z) and bdtrc(outside - 1, len(z), 0.05) < ALARM / 4:
        problem = f"The intervals are too narrow, as only {1 - outside / len(z):.0%} of the rows fall inside their 95% intervals when left out"
    elif (
        far_from_middle < 0.2 * len(z) and bdtr(far_from_middle, len(z), 0.5) < ALARM / 20 and may_be_too_wide
    ):
        problem = f"The intervals are too wide, as {1 - far_from_middle / len(z):.0%} of the rows fall inside their 50% intervals when left out"
    else:
        return None
    if type(r.problem.spec.likelihood) is Poisson:
        return Finding(
            "calibration",
            problem,
            "use likelihood='negative_binomial'",
            "pass --likelihood negative_binomial",
        )
    if not r.learns_noise and r.problem.spec.likelihood.has_noise:
        return Finding(
            "calibration",
            problem,
            "leave the noise and the kernel's variance out, so that they are learned",
            "leave out --noise-sd, so that it is learned",
        )
    return Finding(
        "calibration", problem, "try another kernel or likelihood", "try another --kernel or --likelihood"
    )


def overdispersion(r: Residuals) -> Finding | None:
    """Poisson counts that scatter too much. The function then turns rough to follow them, so no residual shows it."""
    # On sparse rows, even a smooth function is hardly predicted by the others.
    rows_are_close = len(r.y) >= 2 * _ROWS_ALONG ** len(r.quantities)
    if type(r.problem.spec.likelihood) is not Poisson or not (r.quantities and rows_are_close):
        return None
    read = sorted(columns_read(r.problem.kernel, range(len(r.columns))))
    if any(r.columns[k].role == "group" for k in read) or r.problem.kernel.has(White):
        return None
    # The function's variance at each row, given the others and given none.
    left_out = r.variances - r.conditional.factorization.noise
    prior = r.problem.function.prior.diagonal(r.conditional.values, r.X)
    is_rough = np.median(left_out / prior) > _UNPREDICTED
    if not (is_rough and np.mean(left_out * r.y) > _EXCESS_VARIANCE):
        return None
    return Finding(
        "overdispersion",
        f"{r.name} scatters more than Poisson counts do, and the function follows that scatter from row to row",
        "use likelihood='negative_binomial'",
        "pass --likelihood negative_binomial",
    )


def replicates(r: Residuals) -> Finding | None:
    """Rows with equal inputs agree far better than such a set of them is predicted by the other sets."""
    read = sorted(columns_read(r.problem.kernel, range(len(r.columns))))
    if not (r.gaussian and r.learns_noise and r.quantities) or any(
        r.columns[k].role == "group" for k in read
    ):
        return None
    sites = pd.DataFrame(r.X[:, read]).groupby(list(range(len(read))), sort=False).ngroup().to_numpy()
    sizes = np.bincount(sites)
    if np.mean(sizes[sites] > 1) < 0.5 or len(sizes) < 8 or r.problem.kernel.component("replicates"):
        return None
    chosen = np.random.default_rng(0).permutation(np.flatnonzero((sizes > 1) & (sizes <= 10)))[:_SITES]
    rows = np.flatnonzero(np.isin(sites, chosen))
    if not len(rows):
        return None
    within = r.precision_columns(rows)[rows] * (sites[rows, None] == sites[rows])
    ratio = np.linalg.solve(within, (r.errors / r.variances)[rows]).std() / (r.errors[rows].std() + 1e-300)
    if ratio < _FLATTERED:
        return None
    return Finding(
        "replicates",
        f"Replicates at equal inputs predict each other {ratio:.0f} times better than new inputs are predicted, which flatters leave-one-out scores and makes the noise too small",
        "fit the mean of each set of replicates, or give each set a label for bg.Group",
        "fit the mean of each set of replicates, or give each set a label for Group in --kernel",
    )


def correlation(r: Residuals) -> Finding | None:
    """If the model is right, the residuals of neighbours are not positively correlated."""
    rows, z = r.standardized
    along = [k for k, column in enumerate(r.columns) if column.kind != "category"]
    # Among many covariates no row is near another, and the search for neighbours has to try every pair.
    covariates = covariate_names(r.problem.spec.mean)
    along = [k for k in along if k in r.quantities or r.columns[k].name not in covariates] or along
    if not along:
        return None
    points = geometry.Space.of_ranges(r.X[:, along])(r.X[rows][:, along])
    chosen = np.arange(len(rows))[:: 1 + len(rows) // _MOST_ROWS]
    nearest = KDTree(points).query(points[chosen], 2)[1]
    pairs = np.unique(
        np.sort([chosen, np.where(nearest[:, 0] == chosen, nearest[:, 1], nearest[:, 0])], axis=0), axis=1
    )
    found = np.mean(z[pairs[0]] * z[pairs[1]]) / np.mean(z**2)
    if not found > max(0.2, -ndtri(ALARM) / np.sqrt(pairs.shape[1])):
        return None
    return Finding(
        "correlation",
        f"The errors of neighbouring rows have a correlation of {min(found, 1):.2f}, so the model misses detail and is too sure",
        "add a rough term to the kernel, such as bg.Matern12()",
        "add a rough term to --kernel, such as Matern12()",
    )

"""Expectation propagation (Minka 2001), for any likelihood and any solver.

Each row's likelihood is replaced by a site: a Gaussian pseudo-observation with a noise of its own. A solver gives each
row's cavity, its latent value given the other sites. The site is then set so that cavity × site has the mean and the
variance of cavity × likelihood. All sites move at once, with Anderson's (1965) acceleration.

A site is held as its precision τ and its shift ν = τ × (pseudo-observation - mean). A likelihood with heavy tails asks
for negative precisions, which no solver takes. Those sites get none, and match the mean alone.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numba
import numpy as np
from pytensor.gradient import disconnected_type
from pytensor.graph import Apply, Variable

from bayesgp._compiler import lapack, loops
from bayesgp._compiler.arrays import LOG_TWO_PI
from bayesgp._compiler.backend import FAST_MATH, CompiledOp, Pullback, array_type, compile_once, jit
from bayesgp._compiler.cache import digest
from bayesgp.likelihoods.quadrature import LOG_MASS, MEAN, NOISE, PARAMETERS, VARIANCE, Integrand, quadrature
from bayesgp.solvers.base import CompiledSolve

type _Kinds = tuple[tuple[int, str], ...]  # Each array's number of dimensions and its dtype.

TAU, NU = 0, 1
TOLERANCE, REFLECTION, LEAST_NOISE, FOLLOW = range(4)
ROUGH = 3
_LEAST_PRECISION = (
    1e-6  # Of the cavity's. Below it, the solver could not resolve the cavity beside the site's noise.
)
_MEMORY = 4  # Earlier sweeps from which Anderson's method extrapolates.
_SHORTEST_STEP = 0.01
# The distance of the sites from a fixed point is the length of a vector in sds. Its square is the error in nats.
_ROUND_OFF = 3e-6  # For each row.
_ACCEPTABLE, _PATIENCE = 0.05, 30  # After so many sweeps, this distance will do.
_MOST_SWEEPS = 120
# A run from the given start. If that fails, or there is none, one from the data; and then one with shorter steps.
_LONGEST_STEPS = (1.0, 1.0, 0.25)


@jit()
def _table(rows: Any, noise: Any, theta: Any) -> Any:
    """See `quadrature`. `rows` has each row's y, size and censoring, and `noise` one entry or one a row."""
    table = np.empty((PARAMETERS + len(theta), len(rows)))
    for i in range(len(rows)):
        for k in range(NOISE):
            table[k, i] = rows[i, k]
        table[NOISE, i] = noise[min(i, len(noise) - 1)]
        for k in range(len(theta)):
            table[PARAMETERS + k, i] = theta[k]
    return table


@jit()
def _pseudo_observations(sites: Any, noise: Any, residual: Any) -> None:
    for i in range(len(noise)):
        noise[i] = 1.0 / sites[TAU, i]
        residual[i] = sites[NU, i] * noise[i]


@jit()
def _update_cavities(
    sites: Any, solved: Any, inverse_diagonal: Any, mean: Any, tolerance: float, cavities: Any, moved: Any
) -> bool:
    """Set the mean and variance of the cavities that have moved, and `moved` to their variance, or else to NaN.

    Returns whether all are proper.
    """
    for i in range(len(mean)):
        noise = 1.0 / sites[TAU, i]
        variance = 1.0 / inverse_diagonal[i] - noise
        if not variance > -1e-12 * noise:
            return False
        variance = max(variance, 1e-12 * noise)
        centre = mean[i] + sites[NU, i] * noise - solved[i] / inverse_diagonal[i]
        moved[i] = np.nan
        if (
            not (centre - cavities[0, i]) ** 2 / variance + (cavities[1, i] / variance - 1) ** 2
            < tolerance**2
        ):
            cavities[0, i], cavities[1, i], moved[i] = centre, variance, variance
    return True


@jit()
def _changes(
    sites: Any, cavities: Any, tilted: Any, mean: Any, settings: Any, changes: Any, marginals: Any
) -> None:
    """The change in each site that matches the moments, and the mean and sd by which to judge its size.

    A negative precision becomes its size times the `REFLECTION`, which is zero except in a run for the gradient.
    """
    for i in range(len(mean)):
        precision, centre = 1.0 / cavities[1, i], cavities[0, i] - mean[i]
        tau = 1.0 / tilted[VARIANCE, i] - precision
        tau = max(tau, -settings[REFLECTION] * tau, _LEAST_PRECISION * precision)
        tau = min(tau, 1.0 / settings[LEAST_NOISE])
        gap = tilted[MEAN, i] - cavities[0, i]
        changes[TAU, i] = tau - sites[TAU, i]
        changes[NU, i] = tau * (centre + gap) + precision * gap - sites[NU, i]
        marginals[0, i] = (precision * centre + sites[NU, i]) / (precision + sites[TAU, i])
        marginals[1, i] = 1.0 / math.sqrt(precision + max(tau, sites[TAU, i]))


@jit(fastmath=FAST_MATH)
def _in_sds(changes: Any, marginals: Any, scaled: Any) -> float:
    """What changes of the sites do to the marginals' variances and means. Returns the length of all that."""
    total = 0.0
    for i in range(np.uint64(changes.shape[1])):
        sd = marginals[1, i]
        scaled[0, i] = changes[TAU, i] * sd * sd * math.sqrt(0.5)
        scaled[1, i] = (changes[NU, i] - changes[TAU, i] * marginals[0, i]) * sd
        total += scaled[0, i] ** 2 + scaled[1, i] ** 2
    return math.sqrt(total)


@jit(fastmath=FAST_MATH)
def _dot(a: Any, b: Any) -> float:
    total = 0.0
    for i in range(np.uint64(a.shape[1])):
        total += a[0, i] * b[0, i] + a[1, i] * b[1, i]
    return total


@jit(fastmath=FAST_MATH)
def _adapt_steps(scaled: Any, earlier: Any, longest: float, steps: Any) -> None:
    """A site that swings back takes shorter steps, and any other longer ones. Then remember the changes."""
    for i in range(np.uint64(len(steps))):
        repeat = scaled[0, i] * earlier[0, i] + scaled[1, i] * earlier[1, i]
        repeat /= earlier[0, i] ** 2 + earlier[1, i] ** 2 + 1e-30
        factor = 1.3 if repeat > -0.3 else 1.0 / min(1.0 - repeat, 2.0)
        steps[i] = min(max(steps[i] * factor, _SHORTEST_STEP), longest)
        earlier[0, i], earlier[1, i] = scaled[0, i], scaled[1, i]


@jit(fastmath=FAST_MATH)
def _advance(sites: Any, changes: Any, marginals: Any, steps: Any, history: Any, sweeps: int) -> None:
    """Move the sites. `history` holds the sites and the changes of the last few of so many earlier sweeps.

    Anderson's method steps from the combination of them whose change is least.
    """
    count, rows = min(sweeps, _MEMORY), sites.shape[1]
    scaled, gram, weights = np.empty((count + 1, 2, rows)), np.empty((count, count)), np.empty((1, count))
    distance = _in_sds(changes, marginals, scaled[count])
    for a in range(count):
        _in_sds(history[a, 1], marginals, scaled[a])
        for k in range(2):
            for i in range(np.uint64(rows)):
                scaled[a, k, i] = scaled[count, k, i] - scaled[a, k, i]
        weights[0, a] = _dot(scaled[a], scaled[count])
        for b in range(a + 1):
            gram[b, a] = _dot(scaled[a], scaled[b])
    if count:
        lapack.cholesky(gram, np.full(1, 1e-4 * distance**2))
        lapack.solve_rows(gram, weights)

    latest = history[sweeps % _MEMORY]
    for i in range(np.uint64(rows)):
        plain_tau = tau = sites[TAU, i] + steps[i] * changes[TAU, i]
        plain_nu = nu = sites[NU, i] + steps[i] * changes[NU, i]
        for a in range(count):
            tau += weights[0, a] * (history[a, 0, TAU, i] + steps[i] * history[a, 1, TAU, i] - plain_tau)
            nu += weights[0, a] * (history[a, 0, NU, i] + steps[i] * history[a, 1, NU, i] - plain_nu)
        for k in range(2):
            latest[0, k, i], latest[1, k, i] = sites[k, i], changes[k, i]
        # Extrapolation must leave the precision positive. What is added to it leaves the mean where it is.
        sites[TAU, i] = max(tau, 0.3 * plain_tau)
        sites[NU, i] = nu + (sites[TAU, i] - tau) * marginals[0, i]


@jit()
def _finish(sites: Any, changes: Any, cavities: Any, tilted: Any, mean: Any, found: Any) -> float:
    """Leave each row's pseudo-observation and noise in `found`, after the last change.

    Returns what the likelihood adds to their Gaussian log density: each row's log mass, less that of its site.
    """
    total = 0.0
    for i in range(len(mean)):
        noise = 1.0 / (sites[TAU, i] + changes[TAU, i])
        residual = (sites[NU, i] + changes[NU, i]) * noise
        found[i, 0], found[i, 1] = mean[i] + residual, noise
        spread, gap = cavities[1, i] + noise, residual - (cavities[0, i] - mean[i])
        total += tilted[LOG_MASS, i] + 0.5 * (gap**2 / spread + math.log(spread) + LOG_TWO_PI)
    return total


def _sweeps(integrand: Integrand, solver: CompiledSolve, operand_kinds: _Kinds) -> Callable:
    tilt, solve = quadrature(integrand).tilt, solver.routine()
    vector, matrix = array_type(1), array_type(2)
    advance = compile_once(_advance, [matrix, matrix, matrix, vector, array_type(4), numba.int64], "advance")

    def sweeps(
        sites: Any,
        mean: Any,
        table: Any,
        step: float,
        settings: Any,
        found: Any,
        cavities: Any,
        operands: Any,
    ) -> float:
        """Run from these sites to a fixed point. Returns what `_finish` does, or NaN if none is reached."""
        rows = len(mean)
        tolerance = max(settings[TOLERANCE], _ROUND_OFF * math.sqrt(rows))
        noise, solved, inverse_diagonal, moved = (
            np.empty(rows),
            np.empty(rows),
            np.empty(rows),
            np.empty(rows),
        )
        changes, scaled, earlier = np.empty((2, rows)), np.empty((2, rows)), np.zeros((2, rows))
        marginals, tilted, steps = np.empty((2, rows)), np.empty((5, rows)), np.full(rows, step)
        history, remembered, last_distance = np.empty((_MEMORY, 2, 2, rows)), 0, np.inf
        cavities[:] = np.nan
        for sweep in range(_MOST_SWEEPS):
            _pseudo_observations(sites, noise, solved)
            if not solve(noise, solved.reshape(1, -1), inverse_diagonal, *operands):
                break
            # Quadrature is the costly part on long data, so rows that have settled go without.
            settled = 0.1 * tolerance / math.sqrt(rows)
            if not _update_cavities(sites, solved, inverse_diagonal, mean, settled, cavities, moved):
                break
            tilt(table, cavities[0], moved, tilted)
            _changes(sites, cavities, tilted, mean, settings, changes, marginals)
            distance = _in_sds(changes, marginals, scaled)
            if distance < tolerance or (sweep >= _PATIENCE and distance < _ACCEPTABLE):
                return _finish(sites, changes, cavities, tilted, mean, found)
            if not distance < np.inf:
                break
            if distance > 3 * last_distance:  # The extrapolation went wrong.
                remembered = 0
            _adapt_steps(scaled, earlier, step, steps)
            advance(sites, changes, marginals, steps, history, remembered)
            remembered, last_distance = remembered + 1, distance
        return np.nan

    key = digest("sweeps", integrand, solver, operand_kinds)
    operands = numba.types.Tuple([array_type(*kind) for kind in operand_kinds])
    kinds = [matrix, vector, matrix, numba.float64, vector, matrix, matrix, operands]
    return compile_once(jit(key)(sweeps), kinds, key)


def _first_sites(integrand: Integrand) -> Callable:
    peak = loops.along(integrand.peak)

    def first_sites(table: Any, rows: Any, start: Any, given: bool, mean: Any, least_noise: float) -> Any:
        """From the `given` start, or else from each row's rough value and the width of its likelihood's peak."""
        sites, numbers, found = np.empty((2, len(mean))), np.empty(len(table)), np.empty(2)
        for i in range(len(mean)):
            value, noise = start[i, 0], start[i, 1]
            if not given:
                for k in range(len(numbers)):
                    numbers[k] = table[k, i]
                peak(found, numbers, numbers, 1)
                value, noise = rows[i, ROUGH], found[1] ** 2
            sites[TAU, i] = 1.0 / max(noise, least_noise)
            sites[NU, i] = sites[TAU, i] * (value - mean[i])
        return sites

    return jit(integrand)(first_sites)


class Propagation(CompiledOp):
    """(noise, theta, mean, rows, start, settings, *the solver's operands) -> (site terms, sites, cavities).

    `noise` and `theta` are the likelihood's hyperparameters. `rows` has each row's y, size, censoring and rough latent
    value. The sites, and the `start`, have its pseudo-observation and their noise; a start of zeros is none. The
    cavities are a row of means and a row of variances. `settings` are indexed by `TOLERANCE`, `REFLECTION`,
    `LEAST_NOISE` and `FOLLOW`. An infinite tolerance returns the start as it is. To follow is to overwrite the start
    with the sites that were found, for the next call.

    The log marginal likelihood is the Gaussian log density of the sites, plus the site terms, which are -inf where EP
    fails. At a fixed point that sum is stationary in the sites and the cavities, so they count as constants in
    its gradient (Seeger 2005).

    `least_scales` has an entry for each row of the quadrature's table: None if it needs no gradient, and else the
    least scale on which it varies, which is zero for a positive number.
    """

    __props__ = ("integrand", "solver", "operand_kinds", "least_scales")
    integrand: Integrand
    solver: CompiledSolve
    operand_kinds: _Kinds
    least_scales: tuple[float | None, ...]
    output_ndims = (0, 2, 2)

    def routine(self) -> Callable:
        return _routine(self.integrand, self.solver, self.operand_kinds)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        learns = any(scale is not None for scale in self.least_scales)
        return [[learns and k < 2, False, False] for k in range(len(node.inputs))]

    def pullback(self, inputs: Sequence[Variable], outputs: Sequence[Variable], cotangents: Any) -> Any:
        op = _PropagationPullback(self.integrand, self.least_scales)
        gradients = op(cotangents[0], *inputs[:2], inputs[3], outputs[0], outputs[2])
        return [*gradients, *(disconnected_type() for _ in inputs[2:])]


@cache
def _routine(integrand: Integrand, solver: CompiledSolve, operand_kinds: _Kinds) -> Callable:
    sweeps, first_sites = _sweeps(integrand, solver, operand_kinds), _first_sites(integrand)

    def propagate(
        noise: Any, theta: Any, mean: Any, rows: Any, start: Any, settings: Any, *operands: Any
    ) -> Any:
        found, cavities, terms = np.ones(start.shape), np.empty((2, len(mean))), np.nan
        if settings[TOLERANCE] == np.inf:
            return np.asarray(0.0), start.copy(), cavities
        table = _table(rows, noise, theta)
        for attempt in range(0 if start[0, 1] > 0.0 else 1, len(_LONGEST_STEPS)):
            sites = first_sites(table, rows, start, attempt == 0, mean, settings[LEAST_NOISE])
            terms = sweeps(sites, mean, table, _LONGEST_STEPS[attempt], settings, found, cavities, operands)
            if math.isfinite(terms):
                for i in range(len(start) if settings[FOLLOW] else 0):
                    start[i, 0], start[i, 1] = found[i, 0], found[i, 1]
                return np.asarray(terms), found, cavities
        return np.asarray(-np.inf), np.ones(start.shape), cavities

    return propagate


class _PropagationPullback(Pullback):
    __props__ = ("integrand", "least_scales")
    integrand: Integrand
    least_scales: tuple[float | None, ...]
    of = slice(1, 3)

    def routine(self) -> Callable:
        differentiate = quadrature(self.integrand).differentiate
        least_scales = np.array(self.least_scales, dtype=float)

        def propagation_pullback(
            cotangent: Any, noise: Any, theta: Any, rows: Any, terms: Any, cavities: Any
        ) -> Any:
            d_noise, d_theta = np.zeros(len(noise)), np.zeros(len(theta))
            if cotangent.item() != 0.0 and terms.item() > -np.inf:
                table = _table(rows, noise, theta)
                d_table = np.zeros(table.shape)
                differentiate(table, cavities[0], cavities[1], least_scales.copy(), d_table)
                for i in range(len(rows)):
                    d_noise[min(i, len(noise) - 1)] += cotangent.item() * d_table[NOISE, i]
                    for k in range(len(theta)):
                        d_theta[k] += cotangent.item() * d_table[PARAMETERS + k, i]
            return d_noise, d_theta

        return propagation_pullback

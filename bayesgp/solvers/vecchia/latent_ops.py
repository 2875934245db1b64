"""The Ops of Vecchia's approximation of a latent function: the regressions on the neighbours, and the log density."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pytensor.gradient import DisconnectedType, disconnected_type
from pytensor.graph import Apply, Variable

from bayesgp._compiler.arrays import sum_of_logs
from bayesgp._compiler.backend import FAST_MATH, CompiledOp, Pullback, jit
from bayesgp._compiler.program import Program
from bayesgp.solvers.base import CompiledSolve
from bayesgp.solvers.density import log_density
from bayesgp.solvers.neighbors import lanes
from bayesgp.solvers.neighbors.lanes import LANES, add_noise, gather, regress, same_flags, scatter, workspace
from bayesgp.solvers.vecchia import multifrontal
from bayesgp.solvers.vecchia.dissection import EQUATIONS, FIRST_EQUATION, FIRST_UNKNOWN


@jit()
def _store(slots: Any, u: Any, variance: Any, failed: bool, contrasts: Any, variances: Any) -> None:
    for lane in range(LANES):
        row = slots[-1, lane]
        if row >= 0:
            variances[row] = np.nan if failed else variance[lane]
            for a in range(len(slots)):
                contrasts[row, a] = u[a, lane]


@jit(fastmath=FAST_MATH)
def _pull_chunk(factor: Any, slots: Any, u: Any, d_contrasts: Any, d_variances: Any, g: Any) -> float:
    """Set g such that the gradient in each set's covariance is ½(ugᵀ + guᵀ). Returns that in the nugget."""
    last, total = len(slots) - 1, 0.0
    for a in range(last + 1):
        for lane in range(LANES):
            g[a, lane] = -d_contrasts[slots[last, lane], a] if a < last and slots[a, lane] >= 0 else 0.0
    lanes.forward(factor, g, last)
    lanes.backward(factor, g, last)
    for a in range(last + 1):
        for lane in range(LANES):
            g[a, lane] += d_variances[slots[last, lane]] * u[a, lane] if slots[last, lane] >= 0 else 0.0
            total += u[a, lane] * g[a, lane]
    return total


class Regressions(CompiledOp):
    """(left, right, theta, nugget, sets) -> (contrasts, variances), each with an entry for every row.

    A row's contrast times the values in its set is its error given its neighbours, which has that variance.
    """

    __props__ = ("program",)
    program: Program
    output_ndims = (2, 1)

    def routine(self) -> Callable:
        fill = lanes.fill(self.program)

        def regressions(left: Any, right: Any, theta: Any, nugget: Any, sets: Any) -> Any:
            rows, size = left.shape[1], sets.shape[1]
            contrasts, variances = np.empty((rows, size)), np.empty(rows)
            matrices, same, u, variance = (
                workspace(size),
                same_flags(),
                np.empty((size, LANES)),
                np.empty(LANES),
            )
            for c in range(len(sets)):
                fill(matrices, gather(left, sets[c]), gather(right, sets[c]), theta, same, 0, 0)
                add_noise(matrices, sets[c], nugget, 0)
                failed = not regress(matrices, u, variance)
                _store(sets[c], u, variance, failed, contrasts, variances)
            return contrasts, variances

        return regressions

    def pullback(self, inputs: Sequence[Variable], outputs: Sequence[Variable], cotangents: Any) -> Any:
        given = [
            output.zeros_like() if isinstance(cotangent.type, DisconnectedType) else cotangent
            for output, cotangent in zip(outputs, cotangents, strict=True)
        ]
        return [*_RegressionsPullback(self.program)(*given, *inputs), disconnected_type()]


class _RegressionsPullback(Pullback):
    __props__ = ("program",)
    program: Program
    of = slice(2, 6)

    def routine(self) -> Callable:
        fill, pull = lanes.fill(self.program), lanes.pull(self.program)
        features_vary = any(side != "theta" for side, _ in self.program.varying)

        def regressions_pullback(
            d_contrasts: Any, d_variances: Any, left: Any, right: Any, theta: Any, nugget: Any, sets: Any
        ) -> Any:
            d_left, d_right, d_theta = np.zeros(left.shape), np.zeros(right.shape), np.zeros(theta.shape)
            d_nugget, size = np.zeros(1), sets.shape[1]
            matrices, same, scratch = workspace(size), same_flags(), np.empty(LANES)
            u, g = np.empty((size, LANES)), np.empty((size, LANES))
            for c in range(len(sets) if d_variances.any() else 0):
                a, b = gather(left, sets[c]), gather(right, sets[c])
                fill(matrices, a, b, theta, same, 0, 0)
                add_noise(matrices, sets[c], nugget, 0)
                regress(matrices, u, scratch)
                d_nugget[0] += _pull_chunk(matrices, sets[c], u, d_contrasts, d_variances, g)
                d_a, d_b = np.zeros(a.shape), np.zeros(b.shape)
                pull(u, g, a, b, theta, same, (d_a, d_b, d_theta), scratch)
                if features_vary:
                    scatter(d_a, sets[c], d_left)
                    scatter(d_b, sets[c], d_right)
            return d_left, d_right, d_theta, d_nugget

        return regressions_pullback


@jit()
def log_terms(residuals: Any, variances: Any) -> tuple[float, float]:
    """The equations' squared residuals over their variances, and their log variances, each summed."""
    squares = 0.0
    for k in range(len(variances)):
        for j in range(residuals.shape[1]):
            squares += residuals[k, j] ** 2 / variances[k]
    return squares, sum_of_logs(variances, 0.0)


class SparseLogDensity(CompiledOp):
    """(coefficients, variances, targets, *tree) -> (log density, factor, mean, residuals). See `multifrontal`.

    It is the density of the targets, with the unknowns integrated out.
    """

    output_ndims = (0, 1, 2, 2)

    def routine(self) -> Callable:
        def sparse_density(
            coefficients: Any, variances: Any, targets: Any, fronts: Any, unknowns: Any, equations: Any
        ) -> Any:
            factor, log_determinant = multifrontal.factorize(
                coefficients, variances, fronts, unknowns, equations
            )
            mean, residuals = multifrontal.solve(
                factor, coefficients, variances, targets, fronts, unknowns, equations
            )
            squares, logs = log_terms(residuals, variances)
            return (
                log_density(squares, targets.shape[1] * (logs + log_determinant), targets.size - mean.size),
                factor,
                mean,
                residuals,
            )

        return sparse_density

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[value.dtype == "float64", False, False, False] for value in node.inputs]

    def pullback(self, inputs: Sequence[Variable], outputs: Sequence[Variable], cotangents: Any) -> Any:
        return [
            *_SparsePullback()(cotangents[0], *outputs, *inputs),
            *(disconnected_type() for _ in range(3)),
        ]


class _SparsePullback(Pullback):
    of = slice(5, 8)

    def routine(self) -> Callable:
        def sparse_pullback(
            cotangent: Any,
            density: Any,
            factor: Any,
            mean: Any,
            residuals: Any,
            coefficients: Any,
            variances: Any,
            targets: Any,
            fronts: Any,
            unknowns: Any,
            equations: Any,
        ) -> Any:
            d_variances, d_targets, scale = (
                np.zeros(len(variances)),
                np.zeros(targets.shape),
                cotangent.item(),
            )
            if scale == 0.0 or not density.item() > -np.inf:
                return np.zeros(coefficients.shape), d_variances, d_targets
            inverse = factor.copy()
            multifrontal.invert(inverse, fronts, unknowns)
            d_coefficients, spreads = multifrontal.covariances(inverse, coefficients, fronts, equations)
            for front in fronts:
                for equation in equations[front[FIRST_EQUATION] :][: front[EQUATIONS]]:
                    k = equation[0]
                    weight, columns = scale / variances[k], targets.shape[1]
                    squares = columns * spreads[k]
                    for j in range(columns):
                        d_targets[k, j] = -weight * residuals[k, j]
                        squares += residuals[k, j] ** 2
                    d_variances[k] = 0.5 * weight * (squares / variances[k] - columns)
                    for slot, place in enumerate(equation[1:]):
                        if place >= 0:
                            total, unknown = (
                                columns * d_coefficients[k, slot],
                                unknowns[front[FIRST_UNKNOWN] + place, 0],
                            )
                            for j in range(columns):
                                total += residuals[k, j] * mean[unknown, j]
                            d_coefficients[k, slot] = -weight * total
            return d_coefficients, d_variances, d_targets

        return sparse_pullback


@jit()
def _sparse_solve(
    noise: Any,
    rhs: Any,
    inverse_diagonal: Any,
    coefficients: Any,
    own_variances: Any,
    fronts: Any,
    unknowns: Any,
    equations: Any,
) -> bool:
    variances, targets = own_variances.copy(), np.zeros((len(own_variances), len(rhs)))
    for i in range(len(noise)):
        variances[i] += noise[i]
        for k in range(len(rhs)):
            targets[i, k] = rhs[k, i]
    buffer, log_determinant = multifrontal.factorize(coefficients, variances, fronts, unknowns, equations)
    if not math.isfinite(log_determinant):
        return False
    residuals = multifrontal.solve(buffer, coefficients, variances, targets, fronts, unknowns, equations)[1]
    multifrontal.invert(buffer, fronts, unknowns)
    spreads = multifrontal.covariances(buffer, coefficients, fronts, equations)[1]
    for i in range(len(noise)):
        inverse_diagonal[i] = (1.0 - spreads[i] / variances[i]) / variances[i]
        for k in range(len(rhs)):
            rhs[k, i] = residuals[i, k] / variances[i]
    return True


@dataclass(frozen=True)
class SparseSolve(CompiledSolve):
    """Its operands are the coefficients, the variances before the noise is added, and the tree."""

    def routine(self) -> Callable:
        return _sparse_solve

"""The Gaussian log density of independent groups, and its gradient: a small dense matrix for each.

`order` lists the rows group by group, and `starts` has where each group begins in it, and then its length. The
groups' Cholesky factors lie one after another in `factors`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from pytensor.gradient import disconnected_type
from pytensor.graph import Apply, Variable

from bayesgp._compiler import lapack, loops
from bayesgp._compiler.arrays import rescale
from bayesgp._compiler.backend import CompiledOp, Pullback, jit
from bayesgp._compiler.program import Program
from bayesgp.solvers.base import CompiledSolve
from bayesgp.solvers.density import gradient_with_features, log_density, terms_with_features, to_weights
from bayesgp.solvers.grouped import small


@jit()
def _take(table: Any, columns: Any) -> Any:
    part = np.empty((len(table), len(columns)))
    for k in range(len(table)):
        for j in range(len(columns)):
            part[k, j] = table[k, columns[j]]
    return part


@jit()
def _put(table: Any, columns: Any, part: Any) -> None:
    for k in range(len(table)):
        for j in range(len(columns)):
            table[k, columns[j]] = part[k, j]


@jit()
def _offsets(starts: Any) -> Any:
    """Where each group's factor begins, and then where the last one ends."""
    offsets = np.zeros(len(starts), np.int64)
    for g in range(len(starts) - 1):
        offsets[g + 1] = offsets[g] + (starts[g + 1] - starts[g]) ** 2
    return offsets


@jit()
def _group(g: int, factors: Any, offsets: Any, order: Any, starts: Any) -> tuple:
    """Its rows and its factor."""
    rows = order[starts[g] : starts[g + 1]]
    return rows, factors[offsets[g] : offsets[g + 1]].reshape(len(rows), len(rows))


@cache
def factorizer(program: Program) -> Any:
    """`f(left, right, theta, noise, order, starts)` gives the factors, and log|S| or NaN."""
    fill = loops.block(program)

    def factorize(left: Any, right: Any, theta: Any, noise: Any, order: Any, starts: Any) -> tuple:
        offsets = _offsets(starts)
        factors, log_determinant = np.empty(offsets[-1]), 0.0
        for g in range(len(starts) - 1):
            rows, matrix = _group(g, factors, offsets, order, starts)
            fill(matrix, _take(left, rows), _take(right, rows), theta, True)
            if len(rows) <= small.MOST_ROWS:
                log_determinant += small.cholesky(matrix, noise, rows)
            else:
                own_noise = noise if len(noise) == 1 else _take(noise[None], rows)[0]
                log_determinant += lapack.cholesky(matrix, own_noise)
        return factors, log_determinant

    return jit(program.key)(factorize)


@jit()
def solve(factors: Any, order: Any, starts: Any, rhs: Any) -> float:
    """Overwrite each row e of `rhs` with S⁻¹e. Returns the sum of eᵀS⁻¹e."""
    offsets, squares = _offsets(starts), 0.0
    for g in range(len(starts) - 1):
        rows, factor = _group(g, factors, offsets, order, starts)
        if len(rows) <= small.MOST_ROWS:
            squares += small.solve_rows(factor, rhs, rows)
        else:
            part = _take(rhs, rows)
            squares += lapack.solve_rows(factor, part)
            _put(rhs, rows, part)
    return squares


@jit()
def fill_inverse_diagonal(factors: Any, order: Any, starts: Any, diagonal: Any) -> None:
    offsets = _offsets(starts)
    for g in range(len(starts) - 1):
        rows, factor = _group(g, factors, offsets, order, starts)
        inverse = factor.copy()
        if len(rows) <= small.MOST_ROWS:
            small.invert(factor, inverse)
        else:
            lapack.invert_factor(inverse)
            lapack.square_inverse(inverse)
        for j in range(len(rows)):
            diagonal[rows[j]] = inverse[j, j]


@cache
def predictor(program: Program) -> Any:
    """`f(factors, order, starts, solved, points, point_starts, left, right, theta, mean, explained)`.

    `points` lists the new points group by group. It sets their means, columns × points, and explained variances.
    """
    fill = loops.block(program)

    def predict(
        factors: Any,
        order: Any,
        starts: Any,
        solved: Any,
        points: Any,
        point_starts: Any,
        left: Any,
        right: Any,
        theta: Any,
        mean: Any,
        explained: Any,
    ) -> None:
        offsets = _offsets(starts)
        for g in range(len(starts) - 1):
            rows, factor = _group(g, factors, offsets, order, starts)
            for first in range(point_starts[g], point_starts[g + 1], 512):
                own = points[first : min(first + 512, point_starts[g + 1])]
                cross, part = np.empty((len(own), len(rows))), np.empty((len(solved), len(own)))
                fill(cross, _take(left, own), _take(right, rows), theta, False)
                lapack.multiply(
                    part, 0.0, _take(solved, rows), False, cross, True, (len(part), len(rows), len(own))
                )
                _put(mean, own, part)
                lapack.whiten_by_substitution(factor, cross)
                for a in range(len(own)):
                    for b in range(len(rows)):
                        explained[own[a]] += cross[a, b] ** 2

    return jit(program.key)(predict)


class GroupedLogDensity(CompiledOp):
    """(left, right, theta, noise, rhs, order, starts) -> (log density, factors, solved rows).

    `noise` and `rhs` are as in `DenseLogDensity`.
    """

    __props__ = ("program", "outputs", "with_features")
    program: Program
    outputs: int
    with_features: bool
    output_ndims = (0, 1, 2)

    def routine(self) -> Callable:
        factorize, outputs, with_features = factorizer(self.program), self.outputs, self.with_features

        def grouped(left: Any, right: Any, theta: Any, noise: Any, rhs: Any, order: Any, starts: Any) -> Any:
            factors, log_determinant = factorize(left, right, theta, noise, order, starts)
            solved = rhs.copy()
            squares = solve(factors, order, starts, solved)
            if with_features:
                squares, of_features = terms_with_features(rhs, solved, outputs)
                log_determinant += of_features
            return log_density(squares, outputs * log_determinant, outputs * len(order)), factors, solved

        return grouped

    def perform_jax(self, *inputs: Any) -> Any:
        raise NotImplementedError(f"{self} does not run under JAX; use solver=bg.Dense().")

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[value.dtype == "float64", False, False] for value in node.inputs]

    def pullback(self, inputs: Sequence[Variable], outputs: Sequence[Variable], cotangents: Any) -> Any:
        op = _GroupedPullback(self.program, self.outputs, self.with_features)
        return [*op(cotangents[0], *outputs, *inputs), disconnected_type(), disconnected_type()]


class _GroupedPullback(Pullback):
    __props__ = GroupedLogDensity.__props__
    program: Program
    outputs: int
    with_features: bool
    of = slice(4, 9)

    def routine(self) -> Callable:
        pull, outputs, with_features = loops.block_pullback(self.program), self.outputs, self.with_features

        def grouped_pullback(
            cotangent: Any,
            density: Any,
            factors: Any,
            solved: Any,
            left: Any,
            right: Any,
            theta: Any,
            noise: Any,
            rhs: Any,
            order: Any,
            starts: Any,
        ) -> Any:
            d_left, d_right, d_theta = np.zeros(left.shape), np.zeros(right.shape), np.zeros(theta.shape)
            d_noise, d_rhs, scale = np.zeros(noise.shape), np.zeros(solved.shape), cotangent.item()
            if scale != 0.0 and density.item() > -np.inf:
                offsets, directions, descent = _offsets(starts), solved, solved
                if with_features:
                    directions, descent = gradient_with_features(rhs, solved, outputs)
                for g in range(len(starts) - 1):
                    rows, factor = _group(g, factors, offsets, order, starts)
                    weights, a, b = factor.copy(), _take(left, rows), _take(right, rows)
                    d_a, d_b = np.zeros(a.shape), np.zeros(b.shape)
                    if len(rows) <= small.MOST_ROWS:
                        small.fill_weights(factor, directions, rows, outputs, weights)
                    else:
                        to_weights(weights, _take(directions, rows), outputs)
                    pull(weights, a, b, theta, True, d_a, d_b, d_theta)
                    _put(d_left, rows, d_a)
                    _put(d_right, rows, d_b)
                    for j in range(len(rows)):  # One entry of the noise may serve all rows.
                        d_noise[min(rows[j], len(noise) - 1)] += scale * weights[j, j]
                d_rhs = descent.copy()
                rescale(d_rhs, -scale)
                rescale(d_left, scale)
                rescale(d_right, scale)
                rescale(d_theta, scale)
            return d_left, d_right, d_theta, d_noise, d_rhs

        return grouped_pullback


@dataclass(frozen=True)
class GroupedSolve(CompiledSolve):
    """Its operands are left, right, theta, order and starts."""

    program: Program

    def routine(self) -> Callable:
        factorize = factorizer(self.program)

        def grouped_solve(
            noise: Any,
            rhs: Any,
            inverse_diagonal: Any,
            left: Any,
            right: Any,
            theta: Any,
            order: Any,
            starts: Any,
        ) -> bool:
            factors, log_determinant = factorize(left, right, theta, noise, order, starts)
            solve(factors, order, starts, rhs)
            fill_inverse_diagonal(factors, order, starts, inverse_diagonal)
            return math.isfinite(log_determinant)

        return jit(self)(grouped_solve)

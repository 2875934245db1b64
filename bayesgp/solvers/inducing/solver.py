"""Inducing points: the function is summarised by its values at a few hundred places."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from pytensor.graph import Variable

from bayesgp._compiler import lapack
from bayesgp._compiler.graph import Values
from bayesgp._utils.checks import is_count
from bayesgp.data import read_inputs
from bayesgp.kernels.basic import White
from bayesgp.solvers.base import (
    ApproximationError,
    CompiledSolve,
    Factorization,
    Plan,
    Solver,
    System,
    Target,
    require_definite,
)
from bayesgp.solvers.inducing import latent
from bayesgp.solvers.inducing.ops import BLOCK_ROWS, InducingBound
from bayesgp.solvers.neighbors import geometry, local
from bayesgp.solvers.neighbors.pivots import greedy_points

_TOLERANCE = 0.1  # The variance that the points may miss, as a fraction of the noise.
_WORTH_REFINING = 1.0  # Nats by which new points must raise the bound to replace the old.
_CHECKED_ROWS = 2000  # Their residuals are compared with their neighbours'.
_MOST_CORRELATION = 0.1  # Between those residuals.
_DRAW_NEIGHBORS = 30


@dataclass(frozen=True, eq=False, repr=False)
class Inducing(Solver):
    """Approximate, for smooth functions of many columns: the collapsed variational bound of Titsias (2009).

    Time grows as rows × points², and memory as rows + points². The likelihood is a lower bound. Under a
    likelihood that is not Gaussian it is FITC, and memory grows as rows × points.

    Parameters
    ----------
    points : int, array or table
        How many rows to choose as inducing points, by greedy variance reduction, and again at the optimum. Or
        the points themselves, as an array or a table like X, which then stay as they are.
    chosen, names
        The points that a fit chose, and the columns of a given table. Leave them out.

    Examples
    --------
    >>> gp = bg.GP(bg.ExpQuad(), solver=bg.Inducing(points=300))
    """

    exact: ClassVar[bool] = False
    points: Any = 500
    chosen: np.ndarray | None = field(default=None, kw_only=True)  # What a fit chose for a count.
    names: tuple[str, ...] | None = field(default=None, kw_only=True)  # The columns of a given table.

    def __post_init__(self) -> None:
        points, names = self.points, self.names
        if is_count(points) and not isinstance(points, bool):
            points = int(points)
        elif np.isscalar(points) or points is None:
            raise ValueError(
                f"points must be a whole number of 1 or more, or a table like X, not {points!r}."
            )
        else:
            try:
                points, schema = read_inputs(points)
            except ValueError as error:
                raise ValueError(
                    f"points must be a count, or a table like X. Read as such, {error}"
                ) from error
            if schema.named:
                names = tuple(schema.names)
        chosen = None if self.chosen is None else np.array(self.chosen, dtype=float)
        vars(self).update(points=points, chosen=chosen, names=None if names is None else tuple(names))

    @property
    def count(self) -> int:
        return self.points if isinstance(self.points, int) else len(self.points)

    def _key(self) -> tuple:
        arrays = (np.asarray(v) for v in (self.points, self.chosen) if v is not None)
        return self.names, *((array.shape, array.tobytes()) for array in arrays)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Inducing) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        if isinstance(self.points, int):
            return f"Inducing(points={self.count})"
        return f"Inducing(points=<{self.count} given>)"

    def _names_to_match(self, system: System) -> tuple[str, ...]:
        """The names of the given points' columns, if those are matched to X's by name and not by position."""
        if self.names and len(self.names) > 1 and system.data.inputs.named:
            return self.names
        return ()

    def objection(self, system: System) -> str | None:
        inputs = system.data.inputs
        given = self.chosen if isinstance(self.points, int) else self.points
        if given is not None and given.shape[1] != len(inputs.columns):
            return f"its points have {given.shape[1]} column(s), and X has {len(inputs.columns)}"
        names = self._names_to_match(system)
        if names and set(names) != set(inputs.names):
            return f"its points have the columns {list(names)}, and X has {inputs.names}"
        if not isinstance(self.points, int) and any(column.kind == "category" for column in inputs.columns):
            return "X has a categorical column, so `points` must be a count"
        return None

    def cost(self, system: System) -> tuple[float, float]:
        rows, columns = system.data.X.shape
        size = min(self.count, rows) if isinstance(self.points, int) else self.count
        # Seconds for a row and a point: the matrix products, and the kernel.
        per_pair = 5 * size / 9e10 + len(system.covariance.program.steps) / 1e10
        memory = 8 * size * (10 * size + 3 * BLOCK_ROWS) + 64 * rows * (columns + system.outputs)
        if system.latent:  # It holds the rows' features, and their gradients.
            memory += 8 * 8 * rows * size
        return (rows + 2 * size) * size * per_pair, memory

    def _locations(self, system: System) -> np.ndarray:
        """The inducing points, with their columns in X's order."""
        if isinstance(self.points, int):
            if self.chosen is not None:
                return self.chosen
            return greedy_points(system, geometry.typical_values(system.registry), self.points)
        if names := self._names_to_match(system):
            return self.points[:, [names.index(name) for name in system.data.inputs.names]]
        return self.points

    def prepare(self, system: System) -> Plan:
        _require_noise(system)
        Z = np.ascontiguousarray(self._locations(system))
        return _InducingPlan(self, system, Z, system.registry.array("inducing_points", Z, static=[1]))


def _require_noise(system: System) -> None:
    settings = [h.setting for h in system.registry.hyperparameters if h.role == "noise"]
    fixed_at_zero = any(isinstance(setting, np.ndarray) and not setting.any() for setting in settings)
    errors_in_every_row = system.data.yerr is not None and system.data.yerr.all()
    if fixed_at_zero and not errors_in_every_row and not system.kernel.has(White):
        raise ValueError(
            "Inducing needs noise in every row, since its bound divides by the noise variance. "
            "bg.Vecchia() and bg.Dense() fit data without noise."
        )


@dataclass(frozen=True, eq=False)
class _InducingPlan(Plan):
    solver: Inducing
    system: System
    Z: np.ndarray
    symbol: Variable

    def log_density(self, X: Variable, noise: Variable, residual: Variable) -> Variable:
        if self.system.latent:
            A, missed = latent.features(self.system, X, self.symbol)
            return latent.log_density(A, noise + missed, residual)
        covariance = self.system.covariance
        operands = *covariance.operands(X), *covariance.operands(self.symbol)[:2], noise, residual.T
        return InducingBound(covariance.program)(*operands)[0]

    def factorize(self, values: Values, noise: np.ndarray) -> Factorization:
        return _LowRank(self.solver, self.system, self.Z, values, noise)

    def compiled_solve(self, X: Variable) -> tuple[CompiledSolve, Sequence[Variable]]:
        return latent.LowRankSolve(), latent.features(self.system, X, self.symbol)


class _LowRank(Factorization):
    """S is AAᵀ + Λ, for the rows' features A and their noise Λ, which includes any `White` part.

    The complexity includes the bound's penalty for the variance that the points miss, and predictions and
    leave-one-out count that variance too. For a `latent` system it is part of Λ, and there is no penalty.
    """

    def __init__(
        self, solver: Inducing, system: System, Z: np.ndarray, values: Values, noise: np.ndarray
    ) -> None:
        super().__init__(system, values, noise)
        self._solver, self._Z = solver, Z
        covariance, X = system.covariance, system.data.X
        operands = *covariance.arrays(values, X, X), *covariance.arrays(values, Z, Z)[:2]
        op, zeros = InducingBound(covariance.program), np.zeros((1, len(X)))
        state = op.evaluate(*operands, noise, zeros)
        require_definite(state[0])
        if system.latent:
            state = op.evaluate(*operands, noise + np.maximum(state[-1], 0.0), zeros)
        _, (_, complexity), whitener, _, factor, _, total_noise, missed = state
        if system.latent:
            complexity -= np.sum(missed / total_noise) / 2
        lapack.invert_factor(factor)
        self._complexity = complexity
        self._whitener = whitener  # U⁻¹, where UᵀU = k(Z, Z).
        self._root = factor  # R⁻¹, where RᵀR = I + AᵀΛ⁻¹A.
        self._total_noise = total_noise
        self._missed = np.maximum(missed, 0.0)

    def _row_blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Some of the rows at a time, with their covariances with the inducing points."""
        X = self.system.data.X
        for start in range(0, len(X), BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            yield block, self.system.covariance.matrix(self.values, X[block], self._Z)

    def _whitened_projection(self, rhs: np.ndarray) -> np.ndarray:
        """R⁻ᵀAᵀΛ⁻¹ rhs, transposed."""
        weighted = rhs / self._total_noise[:, None]
        projected = np.zeros((rhs.shape[1], len(self._Z)))
        for block, cross in self._row_blocks():
            projected += weighted[block].T @ cross
        lapack.whiten_rows(self._whitener, projected)
        return self._posterior_root(projected)

    def _coefficients(self, rhs: np.ndarray) -> np.ndarray:
        """The posterior mean of the features' coefficients: points × columns."""
        return np.triu(self._root) @ self._whitened_projection(rhs).T

    def terms(self, rhs: np.ndarray) -> tuple[float, float]:
        squares = np.sum(rhs**2 / self._total_noise[:, None]) - np.sum(self._whitened_projection(rhs) ** 2)
        return float(squares) / 2, rhs.shape[1] * float(self._complexity)

    def solve(self, rhs: np.ndarray) -> np.ndarray:
        weights = np.triu(self._whitener) @ self._coefficients(rhs)
        fitted = np.vstack([cross @ weights for _, cross in self._row_blocks()])
        return (rhs - fitted) / self._total_noise[:, None]

    def leave_one_out(self, rhs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, _, after = self._project(self.system.function, self.system.data.X, rhs)
        # As in linear regression, leaving a row out divides its residual by one less its leverage.
        leverage = after / self._total_noise
        divisor = np.maximum(1 - leverage, 1e-16)
        return (rhs - mean) / divisor[:, None], self._total_noise / divisor + self._missed

    def refined_solver(self, rhs: np.ndarray) -> Solver | None:
        if not isinstance(self._solver.points, int):
            return None
        Z = greedy_points(self.system, self.values, self._solver.points)
        other = _LowRank(self._solver, self.system, Z, self.values, self.noise)
        gain = sum(self.terms(rhs)) - sum(other.terms(rhs))
        return replace(self._solver, chosen=Z) if gain > _WORTH_REFINING else None

    def approximation_error(self, rhs: np.ndarray) -> ApproximationError:
        count = len(self._Z)
        missed = float(np.mean(self._missed / self._total_noise))
        meaning = f"The {count} inducing points miss a variance of {missed:.2g} times the noise's."
        remedy = f"try bg.Inducing(points={2 * count}), or bg.Vecchia() for a rough function of few columns."
        if missed > _TOLERANCE:
            return ApproximationError(missed, meaning, f"That is above {_TOLERANCE}: {remedy}")
        # With far too few points, the optimum is a smooth function that they do cover, and much noise.
        correlation = self._residual_correlation(rhs)
        if correlation > _MOST_CORRELATION:
            advice = f"Yet neighbouring rows have like residuals (correlation {correlation:.2f}), so detail may be passing for noise: "
            return ApproximationError(missed, meaning, advice + remedy)
        return ApproximationError(missed, meaning)

    def _residual_correlation(self, rhs: np.ndarray) -> float:
        """The correlation between the residuals of rows and of their nearest rows, or 0 if chance explains it."""
        X = self.system.data.X
        if len(X) <= len(self._Z):
            return 0.0
        points = geometry.separated(geometry.Space.of_ranges(X)(X))
        rows = np.linspace(0, len(X) - 1, min(len(X), _CHECKED_ROWS)).astype(int)
        others = geometry.nearest(geometry.build_tree(points), points[rows], 2)[:, 1]
        if self.system.latent:  # The sign of a residual may be just the row's class.
            residuals = self.solve(rhs)[:, 0] * np.sqrt(self._total_noise)
            correlation = float(np.corrcoef(residuals[rows], residuals[others])[0, 1])
            return correlation if correlation > 5 / np.sqrt(len(rows)) else 0.0
        signs = np.sign(self.solve(rhs))  # Outliers do not sway them.
        agreement = float(np.mean(signs[rows] * signs[others]))
        if agreement > 5 / np.sqrt(len(rows)):  # Five standard errors.
            return float(np.sin(np.pi / 2 * agreement))  # For normal pairs, agreement = (2/π) arcsin ρ.
        return 0.0

    def _features(self, target: Target, X: np.ndarray) -> np.ndarray:
        features = target.cross.matrix(self.values, X, self._Z)
        lapack.whiten_rows(self._whitener, features)
        return features

    def _posterior_root(self, features: np.ndarray) -> np.ndarray:
        """Overwrite features with a root of the posterior covariance of the function that they span."""
        lapack.whiten_rows(self._root, features)
        return features

    def _project(
        self, target: Target, X: np.ndarray, rhs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mean, and the variance of the part that the points span, before and after the data."""
        coefficients = self._coefficients(rhs)
        mean = np.empty((len(X), rhs.shape[1]))
        before, after = np.empty(len(X)), np.empty(len(X))
        for start in range(0, len(X), BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            features = self._features(target, X[block])
            mean[block] = features @ coefficients
            before[block] = np.vecdot(features, features)
            root = self._posterior_root(features)
            after[block] = np.vecdot(root, root)
        return mean, before, after

    def conditional(self, target: Target, X: np.ndarray, rhs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, before, after = self._project(target, X, rhs)
        return mean, target.prior.diagonal(self.values, X) - before + after

    def sums(
        self, target: Target, X: np.ndarray, weights: np.ndarray, rhs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        features = target.cross.weighted(self.values, X, self._Z, weights)
        lapack.whiten_rows(self._whitener, features)
        mean = features @ self._coefficients(rhs)
        missed = target.prior.of_sums(self.values, X, weights) - np.vecdot(features, features)
        root = self._posterior_root(features)
        return mean, missed + np.vecdot(root, root)

    def joint(self, target: Target, X: np.ndarray, rhs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        features = self._features(target, X)
        mean = features @ self._coefficients(rhs)
        missed = target.prior.matrix(self.values, X) - features @ features.T
        root = self._posterior_root(features)
        return mean, missed + root @ root.T

    def sample(
        self, target: Target, X: np.ndarray, rhs: np.ndarray, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """On many points, the part that the inducing points miss is drawn from each point's neighbours."""
        if len(X) <= local.FEW_POINTS:
            return super().sample(target, X, rhs, count, rng)
        values = self.values
        path = local.Path(
            target, X, self.system.data.inputs, geometry.column_weights(self.system, values), _DRAW_NEIGHBORS
        )

        def subtract_spanned(matrices: np.ndarray, slots: np.ndarray) -> None:
            points, places = np.unique(slots.T, return_inverse=True)
            features = self._features(target, path.X[np.maximum(points, 0)])[places]
            matrices -= np.moveaxis(features @ features.mT, 0, -1)

        # In a tree's order, the sets of a chunk have most of their points in common.
        order = path.nearby_order()
        parts = [*path.prior_parts(values, 0), subtract_spanned]
        with np.errstate(all="ignore"):  # The upper triangles hold anything.
            weights, variances = local.regress(path.sets[order], parts)
        in_path_order = np.argsort(order)
        draws = path.draw(weights[in_path_order], variances[in_path_order], count * rhs.shape[1], rng)
        normal = rng.standard_normal((len(self._Z), draws.shape[1]))
        coefficients = np.tile(self._coefficients(rhs), count) + np.triu(self._root) @ normal
        for start in range(0, len(draws), BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            draws[block] += self._features(target, path.X[block]) @ coefficients
        return path.restore(draws, count)

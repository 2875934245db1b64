"""Posterior functions, by Matheron's rule (Wilson et al. 2020).

A path is a function from the prior, plus the conditional mean of what that function and fresh noise miss on the rows.
"""

import math
from typing import Any

import numpy as np

from bayesgp._utils.blocks import slices
from bayesgp._utils.errors import require_memory, warn
from bayesgp._utils.parallel import thread_map, usable_cores
from bayesgp._utils.progress import Reporter
from bayesgp.decisions.features import Expansion
from bayesgp.decisions.points import PointReader
from bayesgp.likelihoods.bound import Conditional
from bayesgp.model.problem import Problem
from bayesgp.results.draws import Draws
from bayesgp.results.outcome import per_output
from bayesgp.solvers.dense.solver import Dense

_FEATURES, _FEWEST_FEATURES = 16_384, 256  # Over all sets, and in each.
# Sets of features. The paths of one set share its error, and its hyperparameters.
_FEWEST_SETS, _MOST_SETS = 16, 100
_BLOCK_POINTS, _CHECKED_POINTS = 256, 4096  # At a time.
_MOST_MISSED = 0.1  # Of the posterior variance.
_TRIAL_PATHS, _TRIAL_POINTS = 4096, 256


class _Set:
    """Paths that have the same hyperparameters and the same features, each with its own weights."""

    def __init__(
        self,
        problem: Problem,
        conditional: Conditional,
        expansion: Expansion,
        features: int,
        count: int,
        rng: np.random.Generator,
    ) -> None:
        self._problem, self.values, self._scale = problem, conditional.values, conditional.scale
        self._columns = columns = count * len(self._scale)
        self._fields: list[tuple[Any, np.ndarray | None]] = []
        for term in expansion.terms:
            weights = None if term.normal else rng.standard_normal((features, columns)) / np.sqrt(features)
            self._fields.append((term.draw(self.values, columns if term.normal else features, rng), weights))
        if (covariates := problem.mean.covariates) is not None:
            coefficients = rng.standard_normal((len(covariates), columns))
            self._fields.append((lambda X, _: covariates.of(X), coefficients))
        rows, factorization = problem.data.rows, conditional.factorization
        observed = self._prior(problem.data.X, np.arange(1, rows + 1, dtype=np.uint64))
        observed += np.sqrt(factorization.noise)[:, None] * rng.standard_normal(observed.shape)
        missed = np.tile(conditional.residual, count) - observed
        self._correction = factorization.mean_function(problem.function, missed)

    def _prior(self, X: np.ndarray, tags: np.ndarray) -> np.ndarray:
        total = np.zeros((len(X), self._columns))
        for block in slices(len(X), _BLOCK_POINTS):
            for field, weights in self._fields:
                features = field(X[block], tags[block])
                total[block] += features if weights is None else features @ weights
        return total

    def __call__(self, X: np.ndarray, latent: bool) -> np.ndarray:
        """Paths × points × outputs."""
        problem, deviations = self._problem, self._prior(X, np.zeros(len(X), np.uint64)) + self._correction(X)
        values = self._scale * deviations.reshape(len(X), -1, len(self._scale)).swapaxes(0, 1)
        values += problem.mean_at(problem.function, self.values, X)
        return values if latent else problem.likelihood.link_at(self.values).inverse(values)


class Paths:
    """What `fit.paths()` returns. Threads can share it."""

    def __init__(
        self,
        draws: Draws,
        count: int,
        rng: np.random.Generator,
        reporter: Reporter,
        latent: bool = False,
        white: bool = True,
    ) -> None:
        self._problem = problem = draws.problem
        self._count, self._latent, self._read = count, latent, PointReader(problem.data.inputs)
        self._typical = draws.middle
        typical, outputs = problem.values(self._typical), problem.data.y.shape[1]
        problem.mean.check_extends()
        self._expansion = Expansion(problem.kernel, problem.data, typical, white)
        self._missed = [term.missed(typical) for term in self._expansion.on_landmarks]
        sets = min(count, max(_FEWEST_SETS, min(len(draws.points), _MOST_SETS)))
        self._features = max(_FEATURES // max(sets, _FEWEST_SETS), _FEWEST_FEATURES)
        entries = count * outputs * (problem.data.rows + self._features * len(self._expansion.terms))
        needs_factors = problem.solver != Dense() or problem.mean.covariates is not None
        held = sets * problem.solver.kept_bytes(problem.system) if needs_factors else 0.0
        require_memory(16 * entries + held, f"{count:,} paths", "Draw fewer.")

        # A systematic sample of the draws, in random order, so that any part of the paths is a fair sample too.
        picked = draws.index.ravel()[((np.arange(sets) + rng.random()) * draws.index.size / sets).astype(int)]
        self._points = [draws.points[k] for k in picked]
        self._rows = np.array_split(rng.permutation(count), sets)
        streams, made = rng.spawn(sets), {}

        def work(k: int, conditional: Conditional) -> None:
            for s in np.flatnonzero(picked == k):
                made[int(s)] = _Set(
                    problem, conditional, self._expansion, self._features, len(self._rows[s]), streams[s]
                )

        reporter.stage("Drawing functions", len(np.unique(picked)))
        draws.each(work, reporter, only=np.unique(picked).tolist())
        self._sets = [made[s] for s in range(sets)]

    def __len__(self) -> int:
        return self._count

    def __repr__(self) -> str:
        return f"<{self._count:,} posterior paths>"

    def __call__(self, X_new: Any) -> np.ndarray:
        """Paths × points (× outputs, if there are several)."""
        X = self._read(X_new)
        self.check(X)
        return per_output(self.at(X))

    def at(self, X: np.ndarray) -> np.ndarray:
        """Paths × points × outputs, at points that are numbers already."""
        shape = self._count, len(X), self._problem.data.y.shape[1]
        require_memory(12 * math.prod(shape), f"{self._count:,} paths at {len(X):,} points", "Go in parts.")
        result = np.empty(shape)

        def work(s: int) -> None:
            result[self._rows[s]] = self._sets[s](X, self._latent)

        thread_map(work, range(len(self._sets)), usable_cores() if len(X) > _BLOCK_POINTS else 1)
        return result

    def check(self, X: np.ndarray) -> None:
        """Warn if a part of the kernel that rests on landmarks misses much of the variance that the data leave."""
        if not self._missed:
            return
        shares = np.empty(len(X))
        for block in slices(len(X), _CHECKED_POINTS):
            shares[block] = np.max([missed(X[block]) for missed in self._missed], axis=0)
        if shares.max() < 1e-8:
            return
        problem, worst = self._problem, X[[shares.argmax()]]
        conditional = problem.condition(self._typical)
        left = conditional.factorization.conditional(problem.function, worst, conditional.residual)[1]
        prior = problem.function.prior.diagonal(conditional.values, worst)
        if shares.max() * prior[0] > _MOST_MISSED * left[0]:
            warn(
                f"The paths may vary too little at some of these points, such as point {shares.argmax()}, where they "
                f"miss {shares.max():.1%} of the variance of a part of the kernel. Measure it with paths.error(points), "
                "or use fit.draw."
            )

    def error(self, X_new: Any) -> float:
        """The relative error of the paths' sd at these points, as a root mean square.

        It draws 4,096 more paths in the same way, and compares them with the exact conditional distributions at up to
        256 of the points. Chance alone gives about 0.01.

        Parameters
        ----------
        X_new
            The points, as for a call.

        Returns
        -------
        float

        Examples
        --------
        >>> x = np.linspace(0, 6, 30)
        >>> paths = bg.GP(bg.Matern52(), noise_sd=0.1).find_MAP(x, np.sin(x)).paths(100, random_seed=1)
        >>> paths.error(np.linspace(-2, 8, 50)) < 0.05
        True
        """
        problem, rng = self._problem, np.random.default_rng(0)
        X, squares = rng.permutation(self._read(X_new))[:_TRIAL_POINTS], []
        paths_each = math.ceil(_TRIAL_PATHS / len(self._sets))
        for point in self._points:
            conditional = problem.condition(point)
            trial = _Set(problem, conditional, self._expansion, self._features, paths_each, rng)
            mean, variance = conditional.moments(problem.function, X)
            gaps = trial(X, latent=True) - mean - problem.mean_at(problem.function, conditional.values, X)
            squares.append((np.mean(gaps**2, axis=0) + 1e-300) / (variance + 1e-300))
        return float(np.sqrt(np.mean((np.sqrt(np.mean(squares, axis=0)) - 1) ** 2)))

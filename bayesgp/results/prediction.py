"""Predictions at new points: the mixture, over the draws, of each draw's Gaussian conditional."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytensor
import pytensor.tensor as pt
import xarray as xr
from scipy.special import logsumexp, ndtri

from bayesgp.data import Schema
from bayesgp.errors import require_memory, suggestion
from bayesgp.kernels.base import Kernel
from bayesgp.ops.graph import Evaluator, Values
from bayesgp.ops.quantiles import mixture_quantiles
from bayesgp.parallel import thread_map, usable_cores
from bayesgp.problem import Problem
from bayesgp.progress import Reporter
from bayesgp.results.draws import Draws
from bayesgp.results.outcome import per_output
from bayesgp.solvers.base import Factorization, Target, require_joint_memory

_CHUNK_ENTRIES = 6_000_000  # Points × draws held at a time.


def component_names(kernel: Kernel) -> list[str]:
    """The names that stand for an additive part of a kernel."""
    return [node.name for _, node in kernel.walk() if node.name and kernel.component(node.name)]


@dataclass(frozen=True, eq=False)
class Quantity:
    """What to predict: the function, one named component of it or its mean, or the slope of either."""

    problem: Problem
    component: str | None = None
    derivative: int | None = None

    @cached_property
    def target(self) -> Target | None:
        """None for the mean function alone."""
        kernel, function = self.problem.kernel, self.problem.task.function
        if self.component is None:
            return function if self.derivative is None else Target(kernel, function.columns, self.derivative)
        if (part := kernel.component(self.component)) is not None:
            return Target(part, function.columns, self.derivative)
        if self.component == "mean":
            return None
        names = [*component_names(kernel), "mean"]
        raise ValueError(
            f"No term of a sum is named {self.component!r}; the components are {names}."
            + suggestion(str(self.component), names)
        )

    @cached_property
    def _mean(self) -> Evaluator:
        problem = self.problem
        if self.component is not None and self.target is not None:
            return Evaluator([pt.zeros(())])
        if not problem.mean.extends:
            raise ValueError(
                "The mean was given row by row, so it is unknown at new points. Give it as a function."
            )
        mean = problem.row_mean
        if self.derivative is not None:
            mean = mean + pt.zeros((problem.X.shape[0], problem.data.y.shape[1]))
            outputs = [mean[:, k].sum() for k in range(problem.data.y.shape[1])]
            slopes = [pytensor.grad(output, problem.X, disconnected_inputs="ignore") for output in outputs]
            mean = pt.stack([slope[:, self.derivative] for slope in slopes], axis=1)
        return Evaluator([mean])

    @cached_property
    def _noise(self) -> Evaluator:
        return Evaluator([self.problem.noise.at(self.problem.X)])

    def mean(self, values: Values, X: np.ndarray) -> np.ndarray:
        return self._mean({**values, self.problem.X: X})[0] + np.zeros((len(X), self.problem.data.y.shape[1]))

    def noise(self, values: Values, X: np.ndarray) -> np.ndarray:
        return self._noise({**values, self.problem.X: X})[0]

    def noise_known(self, yerr: np.ndarray | None) -> bool:
        """The training rows' own errors say nothing of new rows."""
        whole = self.component is None and self.derivative is None
        return whole and self.problem.noise.extends and (self.problem.data.yerr is None or yerr is not None)

    def check_slope(self, values: Values, X_new: np.ndarray) -> None:
        """A function has a slope if the variance of its increments shrinks as the square of the step."""
        if self.derivative is None:
            return
        X, column = self.problem.data.X, self.problem.data.inputs.columns[self.derivative]
        if column.kind == "category":
            raise ValueError(f"Column {column.name!r} holds categories, so there is no slope along it.")
        if self.target is None:
            return
        function, span = Target(self.target.kernel, X.shape[1]).cross, np.ptp(X[:, self.derivative]) or 1.0
        points = np.repeat(X[len(X) // 2][None], 16, axis=0)
        points[1:, self.derivative] += span * 0.7 * 10.0 ** -np.arange(-1, 14)
        matrix = function.matrix(values, points)
        increments = (matrix[0, 0] + matrix.diagonal() - 2 * matrix[0])[1:]
        last = np.flatnonzero(increments > 1e-11 * matrix[0, 0])[-1:]
        # A kink that lies elsewhere, or beside a far larger term, shows as a slope of absurd variance.
        everywhere = np.vstack([X, X_new])
        steepest = np.abs(self.target.prior.diagonal(values, everywhere)).max() * span**2
        kinked = not steepest <= 1e24 * function.diagonal(values, everywhere).max(initial=1e-300)
        if kinked or (last.size and last[0] > 0 and increments[last[0] - 1] < 50 * increments[last[0]]):
            raise ValueError(
                f"The kernel is too rough to have a slope along {column.name!r}, as Matern12 and White are. "
                "Use Matern32 or a smoother kernel, or ask for a smooth `component`."
            )


def _chunks(
    draws: Draws, quantity: Quantity, X: np.ndarray, noisy: bool, reporter: Reporter
) -> Iterator[tuple[slice, np.ndarray, np.ndarray, np.ndarray]]:
    """Rows of X, with each draw's means (draws × points × outputs), variances and noise variances."""
    count, outputs = len(draws.points), draws.problem.data.y.shape[1]
    size = max(1, _CHUNK_ENTRIES // (count * outputs))
    reporter.stage(f"Predicting at {len(X):,} points from {count:,} draws", count * -(-len(X) // size))
    for start in range(0, len(X), size):
        points = X[start : start + size]
        means, (variances, noises) = (
            np.empty((count, len(points), outputs)),
            np.zeros((2, count, len(points))),
        )

        def work(k: int, factorization: Factorization, points=points, out=(means, variances, noises)) -> None:  # type: ignore[no-untyped-def]
            values = factorization.draw.values
            out[0][k] = quantity.mean(values, points)
            if quantity.target is not None:
                mean, variance = factorization.conditional(quantity.target, points)
                out[0][k] += mean
                out[1][k] = np.maximum(variance, 0.0)
            if noisy:
                out[2][k] = quantity.noise(values, points)

        draws.each(work, reporter)
        yield slice(start, start + size), means, variances, noises


def _summarize(weights: np.ndarray, means: np.ndarray, variances: np.ndarray, prob: float) -> np.ndarray:
    """The mean, sd, lower and upper quantile of the mixture: 4 × points × outputs."""
    z = ndtri((1 + prob) / 2)
    if len(weights) == 1:
        sd = np.sqrt(variances[0])[:, None] + np.zeros_like(means[0])
        return np.array([means[0], sd, means[0] - z * sd, means[0] + z * sd])

    def block(start: int) -> np.ndarray:
        part = means[:, start : start + 128]
        centres = np.ascontiguousarray(part.reshape(len(weights), -1).T)
        spreads = np.ascontiguousarray(np.repeat(variances[:, start : start + 128].T, part.shape[2], axis=0))
        mean = centres @ weights
        centres = centres - mean[:, None]
        sd, sds = np.sqrt((spreads + centres**2) @ weights), np.sqrt(spreads)
        ends = [
            mixture_quantiles(weights, centres, sds, (1 + s * prob) / 2, s * z, s * z * sd) for s in (-1, 1)
        ]
        return np.reshape([mean, sd, *(mean + end for end in ends)], (4, *part.shape[1:]))

    return np.concatenate(thread_map(block, range(0, means.shape[1], 128), usable_cores()), axis=1)


def predict(
    draws: Draws, quantity: Quantity, X: np.ndarray, yerr: np.ndarray | None, prob: float, reporter: Reporter
) -> xr.Dataset:
    _check_prob(prob)
    data, noisy, weights = draws.problem.data, quantity.noise_known(yerr), draws.weights
    quantity.check_slope(draws.problem.values(draws.points[0]), X)
    results = np.empty((2, 4, len(X), data.y.shape[1]))
    for rows, means, variances, noises in _chunks(draws, quantity, X, noisy, reporter):
        results[0, :, rows] = _summarize(weights, means, variances, prob)
        if noisy:
            noises += variances + (0.0 if yerr is None else yerr[rows] ** 2)
            results[1, :, rows] = _summarize(weights, means, noises, prob)
    return _dataset(results[: 1 + noisy], data.inputs, data.outputs.names, X, prob)


def normal_prediction(
    inputs: Schema, X: np.ndarray, mean: np.ndarray, variance: np.ndarray, noise: float, prob: float
) -> xr.Dataset:
    """One Gaussian at each point, in the form of `predict`."""
    _check_prob(prob)
    results = [
        _summarize(np.ones(1), mean[None, :, None], variance[None] + more, prob) for more in (0, noise)
    ]
    return _dataset(np.array(results), inputs, ["y"], X, prob)


def _check_prob(prob: float) -> None:
    if not 0 < prob < 1:
        raise ValueError(f"prob must lie between 0 and 1, not {prob!r}.")


def _dataset(
    results: np.ndarray, inputs: Schema, outputs: list[str], X: np.ndarray, prob: float
) -> xr.Dataset:
    """`results` has the summary of the function, and may have that of an observation."""
    named = dict(zip(("f_mean", "f_sd", "f_lower", "f_upper"), results[0], strict=True))
    named |= (
        dict(zip(("y_sd", "y_lower", "y_upper"), results[1, 1:], strict=True)) if len(results) > 1 else {}
    )
    dims = ("point", "output") if len(outputs) > 1 else ("point",)
    coords: dict = {"output": outputs} if len(dims) > 1 else {}
    for k, column in enumerate(inputs.columns):
        taken = column.name in (*named, *dims, "f_cov", "other_point")
        coords[f"{column.name}_input" if taken else column.name] = ("point", column.decode(X[:, k]))
    return xr.Dataset(
        {name: (dims, per_output(values)) for name, values in named.items()}, coords, {"prob": prob}
    )


def covariance(
    draws: Draws, quantity: Quantity, X: np.ndarray, centre: np.ndarray, reporter: Reporter
) -> np.ndarray:
    """The covariance of the mixture about its mean `centre`: outputs × points × points."""
    require_joint_memory(int(len(X) * np.sqrt(centre.shape[1] + usable_cores())))
    reporter.stage("Predicting the covariance", len(draws.points))
    total, weights = np.zeros((centre.shape[1], len(X), len(X))), draws.weights
    parts: dict[int, np.ndarray] = {}

    def work(k: int, factorization: Factorization) -> None:
        mean, own = factorization.joint(quantity.target, X) if quantity.target else (0.0, 0.0)
        gap = (mean + quantity.mean(factorization.draw.values, X) - centre).T
        parts[k] = weights[k] * (own + gap[:, :, None] * gap[:, None])

    batch = max(usable_cores(), _CHUNK_ENTRIES // total.size)
    for start in range(0, len(weights), batch):  # Summing in order keeps the result reproducible.
        draws.each(work, reporter, only=range(start, min(start + batch, len(weights))))
        for k in sorted(parts):
            total += parts.pop(k)
    return total


def log_density(
    draws: Draws,
    quantity: Quantity,
    X: np.ndarray,
    y: np.ndarray,
    yerr: np.ndarray | None,
    reporter: Reporter,
) -> np.ndarray:
    if not quantity.noise_known(yerr):
        fix = (
            "Pass `yerr` for them."
            if draws.problem.noise.extends
            else "Give the noise as a function of the inputs."
        )
        raise ValueError(
            f"The noise of the new rows is unknown, since that of the data was given row by row. {fix}"
        )
    result, log_weights = np.empty(y.shape), np.log(draws.weights)[:, None, None]
    floor = np.array([draws.problem.jitter(point) for point in draws.points])[:, None]
    for rows, means, variances, noises in _chunks(draws, quantity, X, True, reporter):
        total = (variances + np.hypot(noises + (0.0 if yerr is None else yerr[rows] ** 2), floor))[..., None]
        result[rows] = logsumexp(
            log_weights - (np.log(2 * np.pi * total) + (y[rows] - means) ** 2 / total) / 2, axis=0
        )
    return per_output(result)


def draw_functions(
    draws: Draws, quantity: Quantity, X: np.ndarray, count: int, rng: np.random.Generator, reporter: Reporter
) -> np.ndarray:
    """count × points (× outputs). Each function comes from a posterior draw picked at random."""
    outputs = draws.problem.data.y.shape[1]
    require_memory(16 * count * len(X) * outputs, f"{count:,} draws at {len(X):,} points")
    quantity.check_slope(draws.problem.values(draws.points[0]), X)
    picked = rng.choice(draws.index.ravel(), count)
    streams = dict(zip(needed := np.unique(picked), rng.spawn(len(needed)), strict=True))
    reporter.stage("Drawing functions", len(needed))
    result = np.empty((count, len(X), outputs))

    def work(k: int, factorization: Factorization) -> None:
        rows = np.flatnonzero(picked == k)
        result[rows] = quantity.mean(factorization.draw.values, X)
        if quantity.target is not None:
            result[rows] += factorization.sample(quantity.target, X, len(rows), streams[k])

    draws.each(work, reporter, only=list(needed))
    return per_output(result)

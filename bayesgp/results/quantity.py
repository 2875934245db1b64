"""What to predict: the function, one part of it, or a slope, with its mean and its noise."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytensor
import pytensor.tensor as pt

from bayesgp._compiler.graph import Evaluator, Values
from bayesgp._utils.errors import suggestion
from bayesgp.kernels.base import Kernel
from bayesgp.model.problem import Problem
from bayesgp.solvers.base import Target


def component_names(kernel: Kernel) -> list[str]:
    """The names that stand for an additive part of a kernel."""
    return [node.name for _, node in kernel.walk() if node.name and kernel.component(node.name)]


@dataclass(frozen=True, eq=False)
class Quantity:
    """The function, one named component of it or its mean, or the slope of either."""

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

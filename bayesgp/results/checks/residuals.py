"""What the checks look at: each row given the others, and tests for a pattern that the model lacks."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import fdtrc, ndtri, stdtrit

from bayesgp.data import Column
from bayesgp.kernels.structure import columns_read
from bayesgp.likelihoods.bound import Conditional
from bayesgp.model.problem import Problem

ALARM = 0.002  # Each check's chance of a finding where the model is right.
_MOST_QUANTILE_ROWS = 5000
_MOST_OUTLIERS = 10


@dataclass(frozen=True, eq=False)
class Residuals:
    """Of one output, on the rows that count. `errors` and `variances` are each row's given the others.

    They are on the GP's own scale, and under expectation propagation they are those of the pseudo-observations.
    """

    problem: Problem
    conditional: Conditional
    output: int
    errors: np.ndarray
    variances: np.ndarray

    @classmethod
    def of_outputs(cls, problem: Problem, conditional: Conditional) -> list["Residuals"]:
        errors, variances = conditional.factorization.leave_one_out(conditional.residual)
        return [cls(problem, conditional, k, column, variances) for k, column in enumerate(errors.T)]

    @property
    def X(self) -> np.ndarray:
        return self.problem.data.X

    @property
    def y(self) -> np.ndarray:
        return self.problem.data.y[:, self.output]

    @property
    def name(self) -> str:
        return self.problem.data.outputs.names[self.output]

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.problem.data.inputs.columns

    @property
    def residual(self) -> np.ndarray:
        """The rows less the mean."""
        return self.conditional.residual[:, self.output]

    @property
    def gaussian(self) -> bool:
        return self.problem.likelihood.exact

    @property
    def learns_noise(self) -> bool:
        return any(h.role == "noise" for h in self.problem.learned)

    @cached_property
    def quantities(self) -> list[int]:
        """The columns of numbers or dates that the kernel reads, and that vary."""
        read = sorted(columns_read(self.problem.kernel, range(len(self.columns))))
        return [k for k in read if self.columns[k].kind != "category" and np.ptp(self.X[:, k])]

    @cached_property
    def standardized(self) -> tuple[np.ndarray, np.ndarray]:
        """Rows, and their residuals, which are standard normal if the model is right."""
        rows = np.arange(len(self.y))
        if self.gaussian:
            return rows, self.errors / np.sqrt(self.variances)
        rng = np.random.default_rng(0)
        rows = np.sort(rng.permutation(rows)[:_MOST_QUANTILE_ROWS])
        left_out = self.problem.likelihood.leave_one_out(self.conditional).of_points(rows)
        left_out = left_out.like([array[None] for array in left_out.arrays])  # As a posterior of one draw.
        pit = left_out.pit(np.ones((1, 1, 1)), self.problem.data.y[rows], rng)[:, 0]
        return rows, ndtri(np.clip(pit, 1e-12, 1 - 1e-12))

    @cached_property
    def wild_rows(self) -> tuple[list[int], np.ndarray]:
        """The outliers, worst first, and the standardised residuals once they are left out.

        Each is left out before the next is sought, since a wild row makes its neighbours look wild too.
        """
        solved, diagonal, count = self.errors / self.variances, 1 / self.variances, len(self.y)
        limit, total = -stdtrit(count - 2, ALARM / (2 * count)), self.residual @ solved
        most = min(_MOST_OUTLIERS, count // 6) if self.gaussian and self.learns_noise else 0
        found: list[int] = []
        removed: list[np.ndarray] = []
        while True:
            z = solved / np.sqrt(np.maximum(diagonal, 1e-6 / self.variances))
            z[found] = 0.0
            row = int(np.abs(z).argmax())
            total -= z[row] ** 2
            # A wild row inflates the fitted variances, so it is measured against what the others leave.
            if len(found) == most or z[row] ** 2 < max(limit**2 * total / (count - len(found) - 1), 9.0):
                return found, z
            column = self.precision_columns(np.array([row]))[:, 0] - sum(
                earlier * earlier[row] for earlier in removed
            )
            removed.append(column / np.sqrt(diagonal[row]))
            solved, diagonal = solved - column * solved[row] / diagonal[row], diagonal - removed[-1] ** 2
            found.append(row)

    def solve(self, rhs: np.ndarray) -> np.ndarray:
        return self.conditional.factorization.solve(rhs)

    def precision_columns(self, rows: np.ndarray) -> np.ndarray:
        units = np.zeros((len(self.y), len(rows)))
        units[rows, np.arange(len(rows))] = 1.0
        return self.solve(units)

    def chance_of_pattern(self, basis: np.ndarray) -> float:
        """The p-value of an F test, by generalised least squares, for adding these functions to the mean."""
        solved = self.errors / self.variances
        basis = np.column_stack([np.ones(len(solved)), basis])
        products, gram = basis.T @ solved, basis.T @ self.solve(basis)
        # The level is taken out first, since a learned mean is not in the covariance.
        level = gram[1:, 0] / gram[0, 0]
        total = self.residual @ solved - products[0] ** 2 / gram[0, 0]
        weights, _, count, _ = np.linalg.lstsq(
            gram[1:, 1:] - np.outer(level, gram[0, 1:]), products[1:] - level * products[0], 1e-9
        )
        explained, left = weights @ (products[1:] - level * products[0]), len(solved) - count - 1
        if not count or left < 4 or not explained > 0:
            return 1.0
        # Where rows are closer to the fit than the model expects, that is no reason to look harder.
        return float(fdtrc(count, left, explained / count / max((total - explained) / left, 0.05)))

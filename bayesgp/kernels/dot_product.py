"""Kernels of the inner product of two points. They depend on where the inputs have their zero."""

from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from bayesgp import priors
from bayesgp.checks import as_covariance, show
from bayesgp.hyperparameters import Parameter
from bayesgp.kernels.base import Context, Kernel


class Linear(Kernel):
    """xᵀx', or xᵀAx' for a fixed positive semi-definite matrix `A`: linear functions through the origin."""

    def __init__(self, *, A: Any = None, **keywords: Any) -> None:
        super().__init__(**keywords)
        self.A = A if A is None or isinstance(A, Variable) else as_covariance(A, "A of Linear")

    def formula(self, x1: Variable, x2: Variable) -> Variable:
        return pt.sum((x1 if self.A is None else x1 @ self.A) * x2, axis=-1)

    def _bind(self, context: Context) -> Self:
        if isinstance(self.A, np.ndarray) and len(self.A) != context.X.shape[1]:
            raise ValueError(f"A of Linear has {len(self.A)} rows, for {context.X.shape[1]} columns.")
        return super()._bind(context)

    def _arguments(self) -> list[str]:
        return [f"A={show(self.A)}"] * (self.A is not None) + super()._arguments()


class NeuralNetwork(Kernel):
    """(2/π) asin(2uᵀΣu' / √((1 + 2uᵀΣu)(1 + 2u'ᵀΣu'))) with u = (1, x): an infinitely wide layer of
    sigmoids (Williams 1998). Σ is diagonal: `bias_variance`, then `weight_variance` for each column."""

    bias_variance = Parameter(priors.input_offset, domain="non-negative")
    weight_variance = Parameter(priors.input_weight, per_column=True, domain="non-negative")

    def formula(self, x1: Variable, x2: Variable) -> Variable:
        def inner(a: Variable, b: Variable) -> Variable:
            return 2 * (self.bias_variance + pt.sum(a * b * self.weight_variance, axis=-1))

        cosine = inner(x1, x2) * (1 + inner(x1, x1)) ** -0.5 * (1 + inner(x2, x2)) ** -0.5
        return 2 / np.pi * pt.arcsin(cosine)

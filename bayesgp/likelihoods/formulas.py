"""A `Likelihood`'s formulas, made ready for quadrature."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt

from bayesgp._compiler.graph import Evaluator
from bayesgp._compiler.trace import trace_scalars
from bayesgp.likelihoods.base import Likelihood
from bayesgp.likelihoods.links import LINKS
from bayesgp.likelihoods.quadrature import Integrand, Quadrature, quadrature

_LEAST_EXPOSURE = 1e-200  # Stands for none, whose logarithm is not finite.


class Formulas:
    """Its methods take a row's `size`, which is its exposure or trials, and its `numbers`: the noise variance, and then
    the likelihood's settings."""

    def __init__(self, likelihood: Likelihood) -> None:
        self.likelihood, self.link = likelihood, LINKS[likelihood.link]
        self._uncensored = quadrature(self._integrand(censored=False))

    def on_row(self, size: Any, numbers: Sequence) -> Likelihood:
        noise, *settings = numbers
        return self.likelihood.given(size, noise, dict(zip(self.likelihood.settings, settings, strict=True)))

    def offset(self, size: Any) -> Any:
        """What is added to f."""
        return pt.log(pt.maximum(size, _LEAST_EXPOSURE)) if self.likelihood.size_name == "exposure" else 0.0

    def _integrand(self, censored: bool) -> Integrand:
        f, y, size, side, *numbers = (pt.dscalar() for _ in range(5 + len(self.likelihood.settings)))
        row, offset = self.on_row(size, numbers), self.offset(size)
        density = row.log_density(y, f + offset)
        tail = row.log_tail(y, f + offset, side > 0) if censored else density
        centre, width = row.peak(y)
        parts = [density], [tail], [pt.as_tensor(centre - offset), pt.as_tensor(width)]
        try:
            return Integrand(*(trace_scalars(part, f, [y, size, side, *numbers]) for part in parts))
        except NotImplementedError as error:
            raise NotImplementedError(
                f"{type(row).__name__} cannot be compiled: {error}. Write it with elementwise functions of y, f and "
                "its declared hyperparameters."
            ) from None

    @cached_property
    def _censored(self) -> Quadrature:
        return quadrature(self._integrand(censored=True))

    def quadrature(self, censored: np.ndarray) -> Quadrature:
        """For rows with these flags. One that covers censored rows takes longer to compile."""
        return self._censored if censored.any() else self._uncensored

    @cached_property
    def _width(self) -> tuple[list, Evaluator]:
        y, size, *numbers = symbols = [pt.dvector() for _ in range(3 + len(self.likelihood.settings))]
        return symbols, Evaluator([self.on_row(size, numbers).peak(y)[1] + pt.zeros_like(y)])

    def width(self, y: np.ndarray, size: np.ndarray, numbers: Sequence[np.ndarray]) -> np.ndarray:
        """Of the likelihood's peak."""
        (symbols, evaluator), full = self._width, np.broadcast_arrays(y, size, *numbers)
        return evaluator(dict(zip(symbols, map(np.ravel, full), strict=True)))[0].reshape(full[0].shape)

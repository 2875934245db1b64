"""The function's values on the rows as draws from the user's own model, which stand in for observations."""

from typing import Any, NoReturn

import numpy as np
import pytensor.tensor as pt

from bayesgp._compiler.graph import Values
from bayesgp.data import Data, RowData
from bayesgp.likelihoods.base import Likelihood
from bayesgp.likelihoods.bound import BoundLikelihood, Conditional
from bayesgp.likelihoods.links import LINKS
from bayesgp.priors import Default
from bayesgp.priors.hyperparameters import Registry
from bayesgp.solvers.base import Plan

VALUES = "latent"  # Their name among the hyperparameters.
_NO_LIKELIHOOD = (
    "The fit is of draws from gp.build_latent, and their likelihood is in your own model. Use that model."
)


class FunctionValues(Likelihood):
    """What `gp.condition_latent` puts in the likelihood's place. Only the link is kept."""

    def __init__(self, link: str = "identity") -> None:
        self.link = link
        super().__init__()


class KnownFunction(BoundLikelihood):
    """Each draw has its own values, through which the function passes. Default priors take it to have variance 1."""

    exact, sweeps, seconds, constant, rough_variance = True, 1.0, 0.0, 0.0, 1.0
    observed = noise_varies = flat = noise_free = False
    extends = True

    def __init__(
        self, likelihood: FunctionValues, data: Data, residual: np.ndarray, registry: Registry
    ) -> None:
        self.link, self.rough_residual = LINKS[likelihood.link], residual
        self.scale, self.inputs, self.noise_terms = pt.ones(1, dtype="float64"), [], []
        anything = Default(0.0, 1.0, positive=False)
        self._values = registry.add(VALUES, None, anything, {f"{VALUES}_row": range(data.rows)})

    def check(self, kernel_columns: list[int], has_white: bool) -> None:
        """The jitter lets rows repeat."""

    def condition(
        self, plan: Plan, values: Values, mean: np.ndarray, jitter: float, near: Conditional | None = None
    ) -> Conditional:
        residual = np.reshape(values[self._values], (-1, 1)) - mean
        return Conditional(plan.factorize(values, np.array([jitter])), residual, np.ones(1), jitter)

    def unknown_at_new_rows(self, row_data: RowData) -> str:
        return _NO_LIKELIHOOD

    def notes(self, values: Values, jitter: float, conditional: Conditional | None) -> list[str]:
        return []

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise ValueError(_NO_LIKELIHOOD)

    log_marginal = random = terms = leave_one_out = predictive = _refuse

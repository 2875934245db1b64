"""Which `BoundLikelihood` a specification and its data call for."""

from collections.abc import Sequence

import numpy as np
from pytensor.graph import Variable

from bayesgp.data import Data
from bayesgp.likelihoods.bound import BoundLikelihood
from bayesgp.likelihoods.gaussian import GaussianLikelihood
from bayesgp.likelihoods.known import FunctionValues, KnownFunction
from bayesgp.likelihoods.latent import LatentLikelihood
from bayesgp.likelihoods.rows import is_conjugate
from bayesgp.model.specification import Specification
from bayesgp.priors.hyperparameters import Registry
from bayesgp.solvers.kronecker.solver import Kronecker


def bind_likelihood(
    spec: Specification,
    data: Data,
    X: Variable,
    registry: Registry,
    rough_function: np.ndarray,
    rough_mean: np.ndarray,
    least_variance: float,
    output_columns: Sequence[int],
) -> BoundLikelihood:
    """`data` is after any transform, and `X` is the symbol for its rows. The rough values scale the default priors."""
    residual = rough_function - rough_mean
    if isinstance(spec.likelihood, FunctionValues):
        return KnownFunction(spec.likelihood, data, residual, registry)
    gaussian = None
    if spec.likelihood.has_noise:
        gaussian = GaussianLikelihood(
            spec.noise_variance,
            spec.noise_sd,
            data,
            X,
            residual,
            registry,
            () if isinstance(spec.solver, Kronecker) else output_columns,  # Kronecker needs equal noise.
            spec.kernel.has_default_scale(),
            least_variance,
        )
        if is_conjugate(spec.likelihood, data):
            return gaussian
    return LatentLikelihood(
        spec.likelihood, data, X, rough_function, residual, least_variance, gaussian, registry
    )

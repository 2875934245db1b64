"""How observations follow from the function: `bg.GP(kernel, likelihood=bg.likelihoods.StudentT(nu=4))`."""

from bayesgp.likelihoods.base import Likelihood
from bayesgp.likelihoods.families import (
    Bernoulli,
    Binomial,
    Gamma,
    Gaussian,
    NegativeBinomial,
    Poisson,
    StudentT,
)

__all__ = [
    "Bernoulli",
    "Binomial",
    "Gamma",
    "Gaussian",
    "Likelihood",
    "NegativeBinomial",
    "Poisson",
    "StudentT",
]

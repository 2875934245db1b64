"""The built-in likelihoods."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

from bayesgp._compiler.arrays import LOG_TWO_PI
from bayesgp._utils.errors import suggestion
from bayesgp.likelihoods.base import Likelihood
from bayesgp.likelihoods.links import LINKS, Sigmoid
from bayesgp.likelihoods.special import log_gamma_variate, log_normal_cdf, log_rising, softplus
from bayesgp.priors import defaults
from bayesgp.priors.hyperparameters import Parameter


class Gaussian(Likelihood):
    """y = f + Gaussian noise, whose size is the GP's noise setting. It is the default.

    Without censored rows, inference is exact.

    Examples
    --------
    >>> gp = bg.GP(bg.Matern52(), likelihood=bg.likelihoods.Gaussian(), noise_sd=0.1)
    """

    has_noise = log_concave = True

    def log_density(self, y: Variable, f: Variable) -> Variable:
        return -0.5 * ((y - f) ** 2 / self.noise_variance + pt.log(self.noise_variance) + LOG_TWO_PI)

    def log_tail(self, y: Variable, f: Variable, above: Variable) -> Variable:
        return log_normal_cdf(pt.switch(above, f - y, y - f) / pt.sqrt(self.noise_variance))

    def variance(self, mean: np.ndarray, mean_square: np.ndarray) -> np.ndarray:
        return self.noise_variance

    def dist(self, f: Variable) -> Variable:
        return pm.Normal.dist(f, pt.sqrt(self.noise_variance))


class StudentT(Likelihood):
    """y = f + noise with heavy tails, which outliers hardly sway. Its scale is the GP's noise setting.

    Parameters
    ----------
    nu
        The degrees of freedom. Left out, they are learned, and stay above 2.

    Examples
    --------
    >>> gp = bg.GP(bg.Matern52(), likelihood=bg.likelihoods.StudentT(nu=4))
    """

    has_noise = True
    nu = Parameter(defaults.degrees_of_freedom)

    def __init__(self, nu: Any = None) -> None:
        super().__init__(nu=nu)

    def log_density(self, y: Variable, f: Variable) -> Variable:
        nu, scale = self.nu, self.noise_variance
        constant = log_rising(nu / 2, 0.5) - 0.5 * (pt.log(scale) + LOG_TWO_PI)
        return constant - (nu + 1) / 2 * pt.log1p((y - f) ** 2 * (1 / (nu * scale)))

    def log_tail(self, y: Variable, f: Variable, above: Variable) -> Variable:
        inside = pt.switch(above, f - y, y - f)
        beyond = 0.5 * pt.betainc(self.nu / 2, 0.5, 1 / (1 + inside**2 / (self.nu * self.noise_variance)))
        return pt.log(pt.switch(inside < 0, beyond, 1 - beyond))

    def variance(self, mean: np.ndarray, mean_square: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return self.noise_variance * self.nu / np.maximum(self.nu - 2, 0.0)

    def dist(self, f: Variable) -> Variable:
        return pm.StudentT.dist(self.nu, mu=f, sigma=pt.sqrt(self.noise_variance))


class Binomial(Likelihood):
    """y successes out of `trials=`, each with the probability that the inverse link gives.

    Parameters
    ----------
    link
        "logit" or "probit".

    Examples
    --------
    >>> gp = bg.GP(bg.Matern52(), likelihood=bg.likelihoods.Binomial(link="probit"))
    """

    link = "logit"
    discrete = log_concave = True

    def __init__(self, link: str = "logit") -> None:
        if not isinstance(LINKS.get(link), Sigmoid):
            raise ValueError(f"The link of {type(self).__name__} must be 'logit' or 'probit', not {link!r}.")
        self.link = link
        super().__init__()

    def _log_probability(self, f: Variable) -> Variable:
        return LINKS[self.link].log_inverse(f)  # type: ignore[attr-defined]

    def log_density(self, y: Variable, f: Variable) -> Variable:
        failures = self.trials - y
        ways = pt.gammaln(self.trials + 1) - pt.gammaln(y + 1) - pt.gammaln(failures + 1)
        return ways + y * self._log_probability(f) + failures * self._log_probability(-f)

    def variance(self, mean: np.ndarray, mean_square: np.ndarray) -> np.ndarray:
        return mean - mean_square / np.maximum(self.trials, 1)

    def dist(self, f: Variable) -> Variable:
        return pm.Binomial.dist(pt.cast(self.trials, "int64"), pt.exp(self._log_probability(f)))


class Bernoulli(Binomial):
    """Two classes: 0 and 1, booleans, or two labels. The function gives the probability of the later in sorted order.

    Parameters
    ----------
    link
        "logit" or "probit".

    Examples
    --------
    >>> gp = bg.GP(bg.Matern52(), likelihood=bg.likelihoods.Bernoulli(link="probit"))
    """

    classes = True

    def log_density(self, y: Variable, f: Variable) -> Variable:
        return self._log_probability((2 * y - 1) * f)


class Poisson(Likelihood):
    """Counts with the mean exp(f), times any `exposure=`.

    Examples
    --------
    >>> cases = [2, 1, 4, 3, 7, 9, 8, 14]
    >>> gp = bg.GP(bg.Matern52(), likelihood=bg.likelihoods.Poisson())
    >>> fit = gp.find_MAP(np.arange(8), cases, exposure=1000)
    >>> round(fit.predict([7])["f_mean"].item(), 2)  # The rate for one person.
    0.01
    """

    link = "log"
    discrete = log_concave = True

    def log_density(self, y: Variable, f: Variable) -> Variable:
        # y f - eᶠ - log y!, in a form that keeps its digits for large counts.
        some = y + 1
        return log_gamma_variate(some, f - pt.log(some)) - f

    def variance(self, mean: np.ndarray, mean_square: np.ndarray) -> np.ndarray:
        return mean

    def dist(self, f: Variable) -> Variable:
        return pm.Poisson.dist(pt.exp(f))


class NegativeBinomial(Likelihood):
    """Counts with the mean μ = exp(f), times any `exposure=`, and the variance μ + μ²/alpha.

    Parameters
    ----------
    alpha
        As in PyMC: the smaller it is, the more the counts vary. Left out, it is learned.

    Examples
    --------
    >>> counts = bg.likelihoods.NegativeBinomial(alpha=bg.Around(10))
    >>> gp = bg.GP(bg.Matern52(), likelihood=counts)
    """

    link = "log"
    discrete = log_concave = True
    alpha = Parameter(defaults.inverse_dispersion)

    def __init__(self, alpha: Any = None) -> None:
        super().__init__(alpha=alpha)

    def log_density(self, y: Variable, f: Variable) -> Variable:
        constant = log_rising(self.alpha, y) - pt.gammaln(y + 1)
        return constant + y * f - (y + self.alpha) * softplus(f - pt.log(self.alpha))

    def peak(self, y: Variable) -> tuple[Variable, Variable]:
        return pt.log(y + 0.5), pt.sqrt(pt.minimum(1 / (y + 0.5) + 1 / self.alpha, 2.0))

    def variance(self, mean: np.ndarray, mean_square: np.ndarray) -> np.ndarray:
        return mean + mean_square / self.alpha

    def dist(self, f: Variable) -> Variable:
        return pm.NegativeBinomial.dist(mu=pt.exp(f), alpha=self.alpha)


class Gamma(Likelihood):
    """Positive values with the mean μ = exp(f), and the variance μ²/alpha.

    Parameters
    ----------
    alpha
        The shape, as in PyMC. Left out, it is learned.

    Examples
    --------
    >>> waiting_times = bg.likelihoods.Gamma(alpha=1)  # The exponential distribution.
    >>> gp = bg.GP(bg.Matern52(), likelihood=waiting_times)
    """

    link = "log"
    log_concave = True
    alpha = Parameter(defaults.inverse_dispersion)

    def __init__(self, alpha: Any = None) -> None:
        super().__init__(alpha=alpha)

    def log_density(self, y: Variable, f: Variable) -> Variable:
        return log_gamma_variate(self.alpha, pt.log(y) - f) - pt.log(y)

    def log_tail(self, y: Variable, f: Variable, above: Variable) -> Variable:
        x = self.alpha * y * pt.exp(-f)
        return pt.log(pt.switch(above, pt.gammaincc(self.alpha, x), pt.gammainc(self.alpha, x)))

    def peak(self, y: Variable) -> tuple[Variable, Variable]:
        return pt.log(y), 1 / pt.sqrt(pt.maximum(self.alpha, 0.5))

    def variance(self, mean: np.ndarray, mean_square: np.ndarray) -> np.ndarray:
        return mean_square / self.alpha

    def dist(self, f: Variable) -> Variable:
        return pm.Gamma.dist(self.alpha, self.alpha * pt.exp(-f))


BY_NAME: dict[str, type[Likelihood]] = {
    "gaussian": Gaussian,
    "bernoulli": Bernoulli,
    "binomial": Binomial,
    "poisson": Poisson,
    "negative_binomial": NegativeBinomial,
    "gamma": Gamma,
    "student_t": StudentT,
}


def check_likelihood(likelihood: Any) -> Likelihood:
    """An object, from itself or from its name."""
    if isinstance(likelihood, Likelihood):
        return likelihood
    if not isinstance(likelihood, str):
        raise TypeError(
            f"likelihood must be a name, or an object such as bg.likelihoods.StudentT(nu=4), not {likelihood!r}."
        )
    if likelihood.lower() not in BY_NAME:
        raise ValueError(
            f"likelihood must be one of {list(BY_NAME)}, not {likelihood!r}.{suggestion(likelihood, BY_NAME)}"
        )
    return BY_NAME[likelihood.lower()]()

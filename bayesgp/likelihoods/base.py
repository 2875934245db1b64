"""`Likelihood`: how an observation follows from the function's value, as the user specifies it."""

import copy
import inspect
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.raise_op import CheckAndRaise

from bayesgp._utils.checks import show
from bayesgp._utils.errors import suggestion
from bayesgp.likelihoods.links import LINKS
from bayesgp.priors.hyperparameters import Parameter, check_setting


class Likelihood:
    """The base of all likelihoods. For one of your own, write `log_density`; quadrature gives the rest.

    Declare its hyperparameters as a kernel's are, with `bg.Parameter`, and set those of the attributes that
    differ.

    Parameters
    ----------
    **settings
        Each hyperparameter is left out, and so learned, or a number, a `Prior` or a PyMC variable.

    Attributes
    ----------
    link : str
        "identity" for any real y, "log" for a positive one or a count, and "logit" or "probit" for a
        proportion or for successes out of `self.trials`. `fit.predict` reports the function after the inverse
        link.
    discrete : bool
        Whether y is a whole number. Counts take `exposure=`, whose logarithm is added to f, and successes
        `trials=`.
    has_noise : bool
        Whether it reads `self.noise_variance`: the GP's noise setting, plus the square of any `yerr`.
    log_concave : bool
        Whether the log density is concave in f. Saying so makes gradients faster.

    Examples
    --------
    >>> import pytensor.tensor as pt
    >>> class Logistic(bg.likelihoods.Likelihood):
    ...     width = bg.Parameter()
    ...
    ...     def log_density(self, y, f):
    ...         z = pt.abs(y - f) / self.width
    ...         return -z - 2 * pt.log1p(pt.exp(-z)) - pt.log(self.width)
    >>> gp = bg.GP(bg.Matern52(), likelihood=Logistic())
    """

    link: str = "identity"
    discrete: ClassVar[bool] = False
    has_noise: ClassVar[bool] = False
    log_concave: ClassVar[bool] = False
    classes: ClassVar[bool] = False  # Whether y may be two labels.

    # In the methods below, the row's own numbers.
    trials: Any
    noise_variance: Any

    __signature__: ClassVar[inspect.Signature | None]

    def __init_subclass__(cls) -> None:
        """Have `help` show the hyperparameters in place of `**settings`."""
        super().__init_subclass__()
        keywords = [
            inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=None) for key in cls.parameters()
        ]
        cls.__signature__ = inspect.Signature(keywords) if cls.__init__ is Likelihood.__init__ else None

    def __init__(self, **settings: Any) -> None:
        """Each hyperparameter is left out, and so learned, or a number, a `Prior` or a PyMC variable."""
        name, parameters = type(self).__name__, self.parameters()
        for key in settings:
            if key not in parameters:
                raise TypeError(f"{name} has no keyword {key!r}.{suggestion(key, parameters)}")
        if self.link not in LINKS:
            raise ValueError(f"The link of {name} must be one of {list(LINKS)}, not {self.link!r}.")
        self.settings = {
            key: check_setting(settings.get(key), f"{key} of {name}", parameter.domain)
            for key, parameter in parameters.items()
        }

    # What a subclass writes

    def log_density(self, y: Variable, f: Variable) -> Variable:
        """log p(y | f) for one row, by elementwise PyTensor functions of scalars."""
        raise NotImplementedError(f"{type(self).__name__} needs a method log_density(self, y, f).")

    def log_tail(self, y: Variable, f: Variable, above: Variable) -> Variable | None:
        """The log probability of a value above y, or else below it. Without it, rows cannot be censored."""
        return None

    def peak(self, y: Variable) -> tuple[Variable, Variable | float]:
        """The f at which the density of y peaks or changes most, and roughly over what width. It guides quadrature."""
        centre, width = LINKS[self.link].peak(y, self.trials, self.discrete)
        if self.has_noise:
            return centre, pt.sqrt(self.noise_variance)
        if self.discrete:
            return centre, width
        # The sd of a normal density that is as high.
        return centre, width * pt.exp(-self.log_density(y, centre)) / np.sqrt(2 * np.pi)

    def variance(self, mean: np.ndarray, mean_square: np.ndarray) -> np.ndarray | None:
        """The mean of Var(y | f), given the first two moments of E(y | f), where that is the inverse link of f.

        Without it, the predictive mean and sd are found by quadrature too.
        """
        return None

    def dist(self, f: Variable) -> Variable:
        """y as a PyMC distribution. Only `pm.sample_prior_predictive` and its like need it, on a built model."""
        message = f"To simulate y, {type(self).__name__} needs a method dist(self, f)."
        return CheckAndRaise(NotImplementedError, message)(f, pt.isnan(f).all())

    # What follows from that

    @classmethod
    def parameters(cls) -> dict[str, Parameter]:
        declared = {key: value for base in reversed(cls.__mro__) for key, value in vars(base).items()}
        return {key: value for key, value in declared.items() if isinstance(value, Parameter)}

    @property
    def size_name(self) -> str | None:
        """The row data by which the mean is multiplied."""
        if not self.discrete or self.classes:
            return None
        return {"log": "exposure", "logit": "trials", "probit": "trials"}.get(self.link)

    def given(self, trials: Any, noise_variance: Any, settings: Mapping[str, Any]) -> Self:
        """A copy whose attributes are these symbols or arrays."""
        other = copy.copy(self)
        other.trials, other.noise_variance, other.settings = trials, noise_variance, dict(settings)
        return other

    def __repr__(self) -> str:
        shown = [f"{key}={show(value)}" for key, value in self.settings.items() if value is not None]
        if self.link != type(self).link:
            shown.append(f"link={self.link!r}")
        return f"{type(self).__name__}({', '.join(shown)})"

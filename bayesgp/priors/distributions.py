"""Priors as variables of a PyMC model."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import implicit_size_from_params, rv_size_is_none
from pymc.distributions.transforms import CircularTransform, Interval, Transform
from pymc.pytensorf import normalize_rng_param
from pytensor.graph import Variable
from pytensor.tensor.random.utils import normalize_size_param

from bayesgp.priors.prior import Prior


class _Standardize(Transform):
    """Work on a Normal variable in units of its prior, so that no result depends on the units of y."""

    name = "standardized"
    ndim_supp = 0

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        *_, mu, sigma = inputs
        return (value - mu) / sigma

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        *_, mu, sigma = inputs
        return mu + sigma * value

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        *_, sigma = inputs
        return pt.zeros_like(value) + pt.log(sigma)


class _LogScale(Transform):
    """The logarithm of the excess over the lower limit. `LogScaleNormal` has its density on that scale already."""

    name = "log"
    ndim_supp = 0

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        *_, lower = inputs
        return pt.log(value - lower)

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        *_, lower = inputs
        return lower + pt.exp(value)

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        return pt.zeros_like(value)


class LogScaleNormalRV(pm.SymbolicRandomVariable):
    name = "log_scale_normal"
    extended_signature = "[rng],[size],(),(),()->[rng],()"
    _print_name = ("LogNormal", "\\operatorname{LogNormal}")

    @classmethod
    def rv_op(cls, mu: Any, sigma: Any, lower: Any, *, size: Any = None, rng: Any = None) -> Variable:
        params = [pt.as_tensor(value) for value in (mu, sigma, lower)]
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        if rv_size_is_none(size):
            size = implicit_size_from_params(*params, ndims_params=cls.ndims_params)
        next_rng, logs = pt.random.normal(*params[:2], size=size, rng=rng, return_next_rng=True)
        inputs = [rng, size, *params]
        return cls(inputs=inputs, outputs=[next_rng, params[2] + pt.exp(logs)])(*inputs)


class LogScaleNormal(pm.Continuous):
    """lower + LogNormal(mu, sigma), with its density taken on the log scale.

    Draws and posteriors are those of a log-normal prior. Only the mode differs: `pm.find_MAP` leaves out the
    transform's Jacobian, which would put an ordinary log-normal's at exp(mu - sigma²), far in its lower tail.
    Here it is at exp(mu).
    """

    rv_type = LogScaleNormalRV
    rv_op = LogScaleNormalRV.rv_op

    @classmethod
    def dist(cls, mu: Any, sigma: Any, lower: Any, **options: Any) -> Variable:
        return super().dist([mu, sigma, lower], **options)

    def support_point(rv: Any, size: Variable, mu: Variable, sigma: Variable, lower: Variable) -> Variable:
        return pt.full(size, lower + pt.exp(mu))

    def logp(value: Any, mu: Variable, sigma: Variable, lower: Variable) -> Variable:
        return -0.5 * (pt.sqr((pt.log(value - lower) - mu) / sigma) + np.log(2 * np.pi)) - pt.log(sigma)


def add_default(name: str, positive: bool, params: dict[str, Variable], **options: Any) -> Variable:
    """Add a default prior to the current model. `params` are the `mu`, `sigma` and `lower` of a `Default`."""
    if positive:
        return LogScaleNormal(name, **params, default_transform=_LogScale(), **options)
    return pm.Normal(name, params["mu"], params["sigma"], default_transform=_Standardize(), **options)


def add_own(name: str, prior: Prior, positive: bool, params: dict[str, Variable], **options: Any) -> Variable:
    """Add a user's prior to the current model, cut off at zero if the hyperparameter has to be `positive`.

    `params` holds a variable for each entry of `numbers_of`.
    """
    params = dict(prior.params) | params
    log_mass = params.pop("log_mass", None)
    distribution = getattr(pm, prior.name)
    if not (positive and prior.reaches_below_zero):
        return distribution(name, **params, **options)
    if prior.name == "Flat":
        return pm.HalfFlat(name, **options)
    upper = _upper_limit(distribution, params)
    if log_mass is None:
        return pm.Truncated(name, distribution.dist(**params), lower=0.0, upper=upper, **options)
    return _add_truncated_without_cdf(name, distribution, params, log_mass, upper, **options)


def _add_truncated_without_cdf(
    name: str, distribution: Any, params: dict[str, Any], log_mass: Variable, upper: Any, **options: Any
) -> Variable:
    """Without a CDF, `pm.Truncated` can draw but has no density. This one divides by the mass above zero."""
    symbolic = [key for key, value in params.items() if isinstance(value, Variable)]

    def untruncated(values: tuple, **size: Any) -> Variable:
        return distribution.dist(**(params | dict(zip(symbolic, values, strict=False))), **size)

    def logp(value: Variable, log_mass: Variable, *values: Variable) -> Variable:
        return pt.switch(value >= 0, pm.logp(untruncated(values), value) - log_mass, -np.inf)

    def dist(_: Variable, *values: Variable) -> Variable:  # PyMC passes the size last.
        return pm.Truncated.dist(untruncated(values), lower=0.0, size=values[-1])

    transform = pm.distributions.transforms.log if upper is None else Interval(0.0, float(upper))
    inputs = [log_mass, *(params[key] for key in symbolic)]
    return pm.CustomDist(name, *inputs, logp=logp, dist=dist, default_transform=transform, **options)


def numbers_of(prior: Prior, positive: bool) -> dict[str, np.ndarray]:
    """All that `add_own` takes as data, so that other numbers need no new compilation."""
    if positive and prior.reaches_below_zero and not prior.has_cdf:
        return prior.numbers | {"log_mass": prior.log_mass_above_zero}
    return prior.numbers


def _upper_limit(distribution: Any, params: dict[str, Any]) -> Any:
    """The upper end of a distribution's support, as its transform in PyMC has it; None if there is none."""
    with pm.Model(model=None) as scratch:
        variable = distribution("x", **params)
    transform = scratch.rvs_to_transforms[variable]
    if isinstance(transform, CircularTransform):
        return np.pi
    return transform.args_fn(*variable.owner.inputs)[1] if isinstance(transform, Interval) else None

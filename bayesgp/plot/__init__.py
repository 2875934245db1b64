"""Matplotlib pictures of kernels and fits.

Each function takes `ax` and returns it. A picture with several panels takes one Axes for each, or a
single Axes whose place it divides among them. Without `ax` it makes a figure, and returns its Axes,
or an array of them if there are several.
"""

from bayesgp.plot.checks import calibration, reliability, residuals
from bayesgp.plot.draws import posterior_draws, prior_draws
from bayesgp.plot.folding import folded
from bayesgp.plot.functions import bands, fit
from bayesgp.plot.kernels import covariance, kernel
from bayesgp.plot.likelihood import hyperparameters, profile, surface
from bayesgp.plot.sensitivity import main_effects, sensitivity
from bayesgp.plot.terms import components

__all__ = [
    "bands",
    "calibration",
    "components",
    "covariance",
    "fit",
    "folded",
    "hyperparameters",
    "kernel",
    "main_effects",
    "posterior_draws",
    "prior_draws",
    "profile",
    "reliability",
    "residuals",
    "sensitivity",
    "surface",
]

"""Hyperparameters and their priors: the user's own, and defaults that follow the data."""

from bayesgp.priors.defaults import Around, Default
from bayesgp.priors.prior import Prior
from bayesgp.priors.scales import Scales

__all__ = ["Around", "Default", "Prior", "Scales"]

"""Fast, fully Bayesian Gaussian-process regression. The public names are listed in `__init__.pyi`."""

import lazy_loader

# Names load on first use, so importing the package is instant and changes no global state.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

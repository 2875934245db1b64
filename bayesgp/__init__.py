"""Fast, fully Bayesian Gaussian-process regression. The public names are listed in `__init__.pyi`."""

from typing import Any

import lazy_loader

from bayesgp._utils.interrupts import deferred

# Names load on first use, so importing the package is instant and changes no global state.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    with deferred():  # PyMC and pandas stay broken if Ctrl-C stops their import halfway.
        return _load(name)

"""The ways to fit, by name, for the fronts that take the method as an option."""

import inspect
from typing import Any

from bayesgp._utils.errors import suggestion
from bayesgp.fit import Fit
from bayesgp.gp import GP

_METHODS: dict[str, tuple[str, dict[str, Any]]] = {
    "ml": ("find_MAP", {"priors": False}),
    "map": ("find_MAP", {"priors": True}),
    "auto": ("sample", {"sampler": "auto"}),
    "nuts": ("sample", {"sampler": "nuts"}),
    "independence": ("sample", {"sampler": "independence"}),
}


def check_method(method: str, options: dict[str, Any]) -> str:
    """The method in lower case, if it exists and takes these options."""
    name = str(method).lower()
    if name not in _METHODS:
        raise ValueError(
            f"method must be one of {list(_METHODS)}, not {method!r}.{suggestion(name, _METHODS)}"
        )
    parameters = inspect.signature(getattr(GP, _METHODS[name][0])).parameters.values()
    known = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]
    for key in options.keys() - set(known):
        raise TypeError(f"The method {name!r} has no option {key!r}.{suggestion(key, known)}")
    return name


def fit_by(method: str, gp: Any, X: Any, y: Any, **options: Any) -> Fit:
    """`gp` is a `GP`, or stands in for one that is chosen as it is fitted."""
    name = check_method(method, options)
    if not isinstance(gp, GP):
        return gp.fit(X, y, name, **options)
    function, fixed = _METHODS[name]
    return getattr(gp, function)(X, y, **fixed, **options)

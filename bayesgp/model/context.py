"""What the user's own PyMC model says about its variables, which the variables themselves do not know."""

import gc
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cloudpickle
import pymc as pm
from pymc.distributions.transforms import Ordered
from pytensor.graph import Variable

from bayesgp._utils.errors import warn


def mark_as_gp(observed: Variable) -> None:
    """Tell the observed variable that `gp.build` adds from the user's own."""
    observed.tag.is_gp = True


def restricted_variables(model: pm.Model) -> list[str]:
    """The free variables that an `ordered` transform, alone or in a chain, keeps out of part of their prior."""
    found = []
    for variable in model.free_RVs:
        transform = model.rvs_to_transforms[variable]
        if any(isinstance(step, Ordered) for step in getattr(transform, "transform_list", [transform])):
            found.append(variable.name)
    return found


@dataclass(frozen=True)
class Origin:
    """The transforms of a model's free variables by name, and whether it has data or potentials besides GPs."""

    transforms: dict[str, Any]
    has_other_terms: bool

    @classmethod
    def of(cls, model: pm.Model, count_gps: bool = False) -> "Origin":
        observed = [v for v in model.observed_RVs if count_gps or not getattr(v.tag, "is_gp", False)]
        transforms = {v.name: model.rvs_to_transforms[v] for v in model.free_RVs}
        return cls(transforms, bool(observed or model.potentials))


class ModelContext:
    """Remembers the model in whose `with` block a GP was made, so that a later fit treats its variables alike."""

    def __init__(self) -> None:
        self._model = pm.Model.get_context(error_if_none=False)
        self._copied: Origin | None = None  # Stands in for the model in a copy or in another process.

    def origin_of(self, variable: Variable) -> Origin | None:
        """None if no model is known to have the variable."""
        current = pm.Model.get_context(error_if_none=False)
        if current is not None and variable in current.rvs_to_transforms:
            return Origin.of(current, count_gps=True)
        if self._copied is not None and variable.name in self._copied.transforms:
            return self._copied
        if self._model is None or variable not in self._model.rvs_to_transforms:
            # The GP was made after the block had ended. A variable has no link to its model, so search for it.
            models = (found for found in gc.get_objects() if issubclass(type(found), pm.Model))
            self._model = next((model for model in models if variable in model.rvs_to_transforms), None)
        return None if self._model is None else Origin.of(self._model)

    def check_standalone(self, variables: Sequence[Variable]) -> None:
        """Whether the GP can be fitted by itself, with these variables of the user's and nothing else of their model."""
        origins = [self.origin_of(variable) for variable in variables]
        if any(origin is not None and origin.has_other_terms for origin in origins):
            raise ValueError(
                "The GP reads variables of a model that has other data or potentials, which this fit would "
                "ignore. Use gp.build, pm.sample and gp.condition."
            )
        if None in origins:
            warn(
                f"The model of {variables[origins.index(None)].name!r} no longer exists, so any transform, "
                "potential or other data that it had is ignored. Keep it, by `with pm.Model() as model:`."
            )

    def __getstate__(self) -> bytes:
        """Some transforms are closures, which `pickle` alone refuses."""
        return cloudpickle.dumps(self._copied if self._model is None else Origin.of(self._model))

    def __setstate__(self, state: bytes) -> None:
        self._model, self._copied = None, cloudpickle.loads(state)

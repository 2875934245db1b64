"""What a user says about a GP, before there are any data."""

import copy
import re
import sys
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, Self

import numpy as np
from pymc.gp.cov import BaseCovariance

from bayesgp._utils.checks import show
from bayesgp._utils.errors import suggestion
from bayesgp.data import Data, count_rows
from bayesgp.kernels.base import Kernel
from bayesgp.kernels.categories import column_roles
from bayesgp.kernels.conversion import from_pymc
from bayesgp.likelihoods.base import Likelihood
from bayesgp.likelihoods.families import BY_NAME, check_likelihood
from bayesgp.likelihoods.noise import check_noise
from bayesgp.likelihoods.rows import stand_in_rows
from bayesgp.likelihoods.transformed import check_transform
from bayesgp.model.context import ModelContext
from bayesgp.model.means import check_mean, covariate_names
from bayesgp.solvers.base import Solver

_TEXT_OR_CLASS = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\b([A-Z]\w*)\("""


def _qualified(match: re.Match) -> str:
    """A call of one of the package's classes, with its module."""
    if match[1] in (kind.__name__ for kind in BY_NAME.values()):
        return f"bg.likelihoods.{match[0]}"
    return f"bg.{match[0]}" if match[1] in sys.modules["bayesgp"].__all__ else match[0]


@dataclass(frozen=True, eq=False, repr=False)
class Specification:
    kernel: Kernel
    mean: Any = "constant"
    noise_variance: Any = None
    solver: Solver | str = "auto"
    _: KW_ONLY
    noise_sd: Any = None
    name: str | None = None
    likelihood: Any = "gaussian"
    transform: str | None = None

    def __new__(cls, *_: Any, **keywords: Any) -> Self:
        known = [field.name for field in fields(cls)]
        if unknown := [key for key in keywords if key not in known]:
            hint = suggestion(unknown[0], known)
            raise TypeError(f"GP has no keyword {unknown[0]!r}; it takes {', '.join(known)}.{hint}")
        return super().__new__(cls)

    def __post_init__(self) -> None:
        if isinstance(self.kernel, BaseCovariance):
            object.__setattr__(self, "kernel", from_pymc(self.kernel))
        if not isinstance(self.kernel, Kernel):
            raise TypeError(f"kernel must be a kernel, such as bg.Matern52(), not {self.kernel!r}.")
        if not isinstance(self.solver, Solver) and self.solver != "auto":
            raise TypeError(f"solver must be 'auto' or a solver, such as bg.Dense(), not {self.solver!r}.")
        if self.noise_variance is not None and self.noise_sd is not None:
            raise ValueError("Give either noise_variance or noise_sd, not both.")
        object.__setattr__(self, "likelihood", check_likelihood(self.likelihood))
        if not self.likelihood.has_noise and (self.noise_variance is not None or self.noise_sd is not None):
            raise ValueError(
                f"The {type(self.likelihood).__name__} likelihood has no noise setting. For variation from row to "
                "row beyond the likelihood's own, add bg.White() to the kernel."
            )
        object.__setattr__(self, "transform", check_transform(self.transform, self.likelihood))
        self.kernel.prefixes()  # It refuses two kernels of one name.
        object.__setattr__(self, "_context", ModelContext())
        object.__setattr__(self, "mean", check_mean(self.mean))
        for key in ("noise_variance", "noise_sd"):
            object.__setattr__(self, key, check_noise(getattr(self, key), key))

    @property
    def context(self) -> ModelContext:
        return vars(self)["_context"]

    def _with_likelihood(self, likelihood: Likelihood) -> Self:
        """A copy that still knows the model in which this one was made."""
        other = copy.copy(self)
        object.__setattr__(other, "likelihood", likelihood)
        return other

    def _read(self, X: Any, y: Any, row_data: Mapping[str, Any] | None = None) -> Data:
        """With the columns that the kernel or the likelihood takes as categories."""
        return self._with_roles(
            Data.read(X, y, row_data, self.kernel.categorical_columns(), self.likelihood.classes)
        )

    def _with_roles(self, data: Data) -> Data:
        roles, covariates = column_roles(self.kernel, data.inputs), covariate_names(self.mean)
        # A new label has no coefficient.
        roles = {name: role for name, role in roles.items() if role != "group" or name not in covariates}
        return replace(data, inputs=data.inputs.with_roles(roles, data.X))

    def _stand_in(self, X: Any) -> tuple[np.ndarray, Mapping[str, Any]]:
        """A y and its row data for default priors to scale to, such that the function has mean 0 and variance 1."""
        y, row_data = stand_in_rows(self.likelihood, count_rows(X, self.kernel.categorical_columns()))
        return np.exp(y) if self.transform else y, row_data

    def __repr__(self) -> str:
        """As code, for `import bayesgp as bg`. What has its default is left out."""
        defaults = {"mean": "'constant'", "solver": "'auto'", "likelihood": "Gaussian()"}
        parts = [repr(self.kernel)]
        for key in ("mean", "noise_variance", "noise_sd", "solver", "name", "likelihood", "transform"):
            value = getattr(self, key)
            text = show(list(value) if isinstance(value, tuple) else value)
            if value is not None and text != defaults.get(key):
                parts.append(f"{key}={text}")
        return re.sub(_TEXT_OR_CLASS, _qualified, f"GP({', '.join(parts)})")

"""What a prediction is of: the function, some of its components, or a slope."""

from collections.abc import Sequence

import numpy as np

from bayesgp._utils.errors import suggestion
from bayesgp.kernels.base import Kernel
from bayesgp.kernels.structure import component_names
from bayesgp.solvers.base import Target

_CENTRE_ROWS = 200  # The most over which a centred component averages to zero.


def read_components(component: str | Sequence[str] | None) -> tuple[str, ...]:
    """Their names. There are none for the whole function."""
    if component is None:
        return ()
    if not np.size(component):
        raise ValueError("component is an empty list. Leave it out for the whole function.")
    return tuple(np.atleast_1d(component).tolist())


def _typical_rows(X: np.ndarray) -> np.ndarray:
    """All, or one at random from each of some equal runs of the sorted rows."""
    runs = np.array_split(X[np.lexsort(X.T[::-1])], min(len(X), _CENTRE_ROWS))
    rng = np.random.default_rng(0)
    return np.array([rng.choice(run) for run in runs])


def make_target(
    kernel: Kernel, X: np.ndarray, names: Sequence[str], derivative: int | None, centered: bool
) -> Target:
    """Of a kernel that is bound to the rows X. "mean" is the mean function, unless a term has that name."""
    of_kernel = component_names(kernel)
    known = [*of_kernel, "mean"]
    for name in names:
        if name not in known:
            hint = suggestion(str(name), known)
            raise ValueError(f"No term of a sum is named {name!r}; the components are {known}.{hint}")
    part = kernel.component(*names) if names else kernel
    return Target(
        part or kernel,
        X.shape[1],
        derivative,
        with_kernel=part is not None,
        with_mean=not names or ("mean" in names and "mean" not in of_kernel),
        centre=_typical_rows(X) if centered else None,
        is_part=bool(names),
    )

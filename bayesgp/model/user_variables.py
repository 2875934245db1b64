"""The user's own PyMC variables and `pm.Data` behind some expressions."""

from collections.abc import Sequence

import numpy as np
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.sharedvar import TensorSharedVariable

from bayesgp._compiler.graph import is_random, sources


def random_variables(expressions: list[Variable]) -> list[Variable]:
    """Those that the expressions read directly."""
    return list(dict.fromkeys(filter(is_random, sources(expressions))))


def ancestry(in_likelihood: list[Variable], in_priors: list[Variable]) -> list[Variable]:
    """These random variables and all their ancestors, parents first."""
    found: dict[Variable, None] = {}

    def visit(variable: Variable) -> None:
        for parent in sources(variable.owner.inputs):
            if parent.owner is not None:
                visit(parent)
        # The other unnamed ones are parts of a distribution, as in a mixture.
        if variable.name or variable in in_likelihood:
            found[variable] = None

    for variable in (*in_likelihood, *in_priors):
        visit(variable)
    return list(found)


def copy_shared_values(
    expressions: list[Variable], earlier: Sequence[np.ndarray]
) -> dict[Variable, np.ndarray]:
    """The values of the `pm.Data` that they read, so that a later `pm.set_data` leaves a fit alone.

    The `earlier` values stand, if there is one for each.
    """
    shared = [variable for variable in ancestors(expressions) if isinstance(variable, TensorSharedVariable)]
    if len(earlier) != len(shared):
        earlier = [variable.get_value() for variable in shared]
    return dict(zip(shared, earlier, strict=True))

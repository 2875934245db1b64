"""X and y as `pm.Data`, whose values `pm.set_data` may replace after the model is built."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.raise_op import CheckAndRaise

from bayesgp._compiler.graph import evaluate, is_random, sources, stand_ins
from bayesgp.data import Data, Schema
from bayesgp.model import anchors
from bayesgp.model.anchors import Anchors
from bayesgp.model.problem import Problem
from bayesgp.model.specification import Specification
from bayesgp.solvers.dense.solver import Dense
from bayesgp.solvers.inducing.solver import Inducing

# Their densities hold for any X. The other solvers prepare an order, a grid or neighbours from its rows.
_FOR_ANY_ROWS = (Dense, Inducing)

# For each GP and the variables that it was built on, the data that they held then and what followed from those.
# Draws bring neither categories nor default priors, and a dictionary of values brings no anchors at all.
_built: WeakKeyDictionary[Specification, dict["Variables", tuple[Data, Anchors]]] = WeakKeyDictionary()


def require(value: Variable, condition: Variable, message: str) -> Variable:
    """`value`, which raises a ValueError when it is computed unless the condition holds."""
    return CheckAndRaise(ValueError, message)(value, condition)


def _current(value: Any, name: str) -> Any:
    """The numbers that a variable has now. Anything else passes."""
    if not isinstance(value, Variable):
        return value
    if stand_ins([value]) or any(map(is_random, sources([value]))):
        raise TypeError(
            f"{name} must have known values, as a table, an array or pm.Data has, and {value} has none."
        )
    return evaluate(value)


def _as_matrix(variable: Variable, columns: int) -> Variable:
    matrix = variable[:, None] if variable.ndim == 1 else variable
    return pt.specify_shape(matrix.astype("float64"), (None, columns))


def _with_codes(X: Variable, schema: Schema) -> Variable:
    """With the place of each label among its column's categories, as `Schema.read` gives it."""
    for position, column in enumerate(schema.columns):
        if column.kind == "category":
            matches = pt.eq(X[:, position, None], np.array(column.categories, dtype=float))
            message = f"Column {position} of X has a category that is not one of {list(column.categories)}."
            codes = require(pt.argmax(matches, axis=1), matches.any(axis=1).all(), message)
            X = X[:, position].set(codes)
    return X


@dataclass(frozen=True)
class Variables:
    """The user's own variables for X and y. Each is None where it was given as numbers."""

    X: Variable | None = None
    y: Variable | None = None

    @classmethod
    def among(cls, X: Any, y: Any) -> "Variables":
        return cls(X if isinstance(X, Variable) else None, y if isinstance(y, Variable) else None)

    def __bool__(self) -> bool:
        return self.X is not None or self.y is not None

    def in_place_of_arrays(self, problem: Problem) -> dict[Variable, Variable]:
        """What stands for the problem's symbols of X and y."""
        data, found = problem.data, {}
        if self.X is not None:
            found[problem.X] = _with_codes(_as_matrix(self.X, data.X.shape[1]), data.inputs)
        if self.y is not None:
            found[problem.y] = _as_matrix(self.y, data.y.shape[1])
        return found


def _read(spec: Specification, X: Any, y: Any, row_data: Mapping[str, Any], like: Data | None = None) -> Data:
    for name, values in row_data.items():
        if isinstance(values, Variable):
            advice = (
                " For errors in pm.Data, give the GP a `noise_sd` that reads them." if name == "yerr" else ""
            )
            raise TypeError(f"{name} must be numbers.{advice}")
    X, y = _current(X, "X"), _current(y, "y")
    return spec._read(X, y, row_data) if like is None else like.like(X, y, row_data)


def problem_to_build(spec: Specification, X: Any, y: Any, row_data: Mapping[str, Any]) -> Problem:
    """With pm.Data, every row counts, since other rows may take the place of any that are copies."""
    variables, solver = Variables.among(X, y), None
    if variables.X is not None and spec.solver == "auto":
        solver = Dense()
    elif variables.X is not None and not isinstance(spec.solver, _FOR_ANY_ROWS):
        raise ValueError(
            f"{spec.solver} prepares itself from the rows of X, so it cannot follow pm.set_data. Pass X as an "
            "array, or use bg.Dense() or bg.Inducing()."
        )
    problem = Problem.to_fit(spec, _read(spec, X, y, row_data), Anchors(solver), merge_copies=not variables)
    if variables:
        kept = Anchors(choices=problem.anchors.choices, defaults=problem.anchors.defaults)
        _built.setdefault(spec, {})[variables] = problem.data, kept
    return problem


def problem_to_condition(
    spec: Specification, X: Any, y: Any, row_data: Mapping[str, Any], draws: Any
) -> Problem:
    """Hyperparameters mean what they did where the draws were made, whatever the rows are by now."""
    variables = Variables.among(X, y)
    first_data, kept = _built.get(spec, {}).get(variables, (None, Anchors()))
    data = _read(spec, X, y, row_data, first_data)
    observed = data.y[:, 0] if data.y.shape[1] == 1 else data.y
    of_draws = anchors.of_draws(draws, f"{spec.name}_y" if spec.name else "y", observed)
    kept = replace(kept, choices={**kept.choices, **of_draws})
    return Problem.to_fit(spec, data, kept, merge_copies=not variables)

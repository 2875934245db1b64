"""A kernel outside a `GP`: called for its matrix, or as the covariance function of one of PyMC's GPs.

Nothing is learned there. A variance that is left out counts as 1, and any other hyperparameter needs a value.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.gp.cov import BaseCovariance
from pytensor.graph import Variable

from bayesgp._compiler.graph import evaluate, stand_ins, substitute
from bayesgp.data import Column, Schema, read_inputs
from bayesgp.kernels.binding import Bindable, Context
from bayesgp.kernels.covariance import Covariance
from bayesgp.priors.hyperparameters import Registry


def _bind(kernel: Bindable, points: np.ndarray, schema: Schema) -> tuple[Bindable, dict[Variable, Variable]]:
    """The bound kernel, and a constant for each symbol that binding made."""
    registry = Registry()
    if any(node.by is not None for _, node in kernel.walk()):
        raise ValueError("Outside a bg.GP, multiply the kernel by bg.Group(column) in place of `by=`.")
    bound = kernel.bind(Context(registry, points, schema, np.zeros((len(points), 1)), 1.0, kernel.prefixes()))
    values: dict[Variable, Any] = dict(registry.arrays)
    for hyperparameter in registry.hyperparameters:
        if not hyperparameter.learned:
            values[hyperparameter.symbol] = hyperparameter.setting
        elif hyperparameter.setting is None and hyperparameter.role == "variance":
            values[hyperparameter.symbol] = np.float64(1.0)
        else:
            raise ValueError(
                f"{hyperparameter.name} has no value yet. Give it a number or a PyMC variable, or fit a bg.GP."
            )
    return bound, {symbol: pt.constant(value) for symbol, value in values.items()}


def _as_matrix(points: Variable) -> Variable:
    return (points[:, None] if points.ndim == 1 else points).astype("float64")


def _width(points: Variable) -> int:
    """The number of columns of a symbolic matrix."""
    return points.type.shape[1] or evaluate(points).shape[1]


def _plain_schema(width: int) -> Schema:
    return Schema(tuple(Column(f"x{k}") for k in range(width)), named=False)


def _with_numbered_categories(kernel: Bindable, schema: Schema, symbolic: bool) -> Schema:
    """Where a kernel knows its number of categories, whole numbers from 0 stand for them, as in PyMC.

    Points then need not have every category. Symbolic points can give categories in no other way.
    """
    columns = list(schema.columns)
    for _, node in kernel.walk():
        if not node.categorical:
            continue
        count, position = node._category_count(), schema.position(node.columns[0])
        if count is not None and set(columns[position].categories) <= set(range(count)):
            columns[position] = replace(columns[position], kind="category", categories=tuple(range(count)))
        elif symbolic:
            raise ValueError(
                f"{type(node).__name__} cannot tell its categories from symbolic points. Give it `B`, and "
                "number the categories from 0."
            )
    return replace(schema, columns=tuple(columns))


def _read_points(kernel: Bindable, X: Any) -> tuple[np.ndarray, Schema]:
    """Numbers to bind the kernel to. For symbolic points, those that they have now, or else ones."""
    if not isinstance(X, Variable):
        schema = read_inputs(X, kernel.categorical_columns())[1]
        schema = _with_numbered_categories(kernel, schema, symbolic=False)
        return schema.read(X, "X"), schema
    X = _as_matrix(X)
    points = np.ones((1, _width(X))) if stand_ins([X]) else evaluate(X)
    return points, _with_numbered_categories(kernel, _plain_schema(points.shape[1]), symbolic=True)


def _implied_width(kernel: Bindable) -> int:
    """How many columns the settings call for, where `columns` is left out: one for each length scale."""
    sizes = [1]
    for _, node in kernel.walk():
        for key, parameter in node.parameters().items():
            setting = node.settings[key]
            if parameter.per_column and isinstance(setting, Variable):
                sizes.append(np.size(evaluate(setting, stand_ins([setting]))))
            elif parameter.per_column and isinstance(setting, np.ndarray):
                sizes.append(setting.size)
    return max(sizes)


def _columns_of_leaves(kernel: Bindable, given: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    own = given if kernel.columns is None else tuple(given[int(k)] for k in kernel.columns)
    if kernel.reads_columns and not kernel.children:
        yield own
    for child in kernel.children:
        yield from _columns_of_leaves(child, own)


def _least_width(kernel: Bindable) -> int:
    """The fewest columns that points for this kernel can have."""
    listed = [column for _, node in kernel.walk() for column in node.columns or ()]
    if not all(isinstance(column, int) and column >= 0 for column in listed):
        raise ValueError(f"PyMC's points have no names, so give `columns` as positions from 0, not {listed}.")
    return max([_implied_width(kernel), *(int(column) + 1 for column in listed)])


def _active_dims(kernel: Bindable, width: int) -> np.ndarray:
    """The columns that every part of the kernel reads, among so many."""
    found = set(_columns_of_leaves(kernel, tuple(range(width))))
    if len(found) != 1:
        raise ValueError(f"For a power spectral density, all parts of {kernel} must read the same columns.")
    return np.array(found.pop())


class Standalone(Bindable, BaseCovariance):
    """The part of a `Kernel` that makes it one of PyMC's covariance functions."""

    def __call__(self, X: Any, X2: Any = None, diag: bool = False) -> Variable:
        """The covariance matrix, as a PyTensor expression.

        Nothing is learned here. A variance that is left out counts as 1, and any other hyperparameter needs a
        value.

        Parameters
        ----------
        X : table, array or PyTensor matrix
            The points of the matrix's rows.
        X2 : table, array or PyTensor matrix, optional
            Those of its columns. By default, X again.
        diag : bool
            Whether to give the diagonal alone.

        Returns
        -------
        pytensor.tensor.TensorVariable
            Its `eval()` gives the numbers.

        Examples
        --------
        >>> bg.Matern52(lengthscale=2)([0, 1]).eval().round(2)
        array([[1.  , 0.83],
               [0.83, 1.  ]])
        """
        points, schema = _read_points(self, X)
        bound, constants = _bind(self, points, schema)
        left = _as_matrix(X) if isinstance(X, Variable) else pt.constant(points)
        if diag:
            left = pt.specify_shape(left, (None, points.shape[1]))
            ones = pt.ones(left.shape[:1])
            return substitute(bound.pair(left, left, ones) * ones, constants)
        if X2 is None:
            right = None
        elif isinstance(X2, Variable):
            right = _as_matrix(X2)
        else:
            right = pt.constant(schema.read(X2, "X2"))
        varying_points = isinstance(X, Variable) or isinstance(X2, Variable)
        traced = Covariance(bound.pair, points.shape[1], varying_points)
        return substitute(traced.symbolic(left, right), constants)

    def full(self, X: Any, Xs: Any = None) -> Variable:
        return self(X, Xs)

    def diag(self, X: Any) -> Variable:
        return self(X, diag=True)

    def power_spectral_density(self, omega: Any) -> Variable:
        """At angular frequencies × columns, in PyMC's convention, as `pm.gp.HSGP` needs it."""
        width = _least_width(self)
        frequencies = pt.specify_shape(_as_matrix(pt.as_tensor(omega)), (None, self.n_dims))
        bound, constants = _bind(self, np.ones((1, width)), _plain_schema(width))
        return substitute(bound._spectral_density(frequencies), constants)

    @property
    def active_dims(self) -> np.ndarray:
        return _active_dims(self, _least_width(self))

    @property
    def n_dims(self) -> int:
        return len(self.active_dims)

    def _slice(self, X: Any) -> tuple[Variable, None]:
        """The active columns of X. `pm.gp.HSGP` has asked for their number before it shows X, so the two must agree."""
        points, assumed = _as_matrix(pt.as_tensor(X)), self.active_dims
        width = _width(points)
        if width <= assumed.max() or not np.array_equal(_active_dims(self, width), assumed):
            raise ValueError(
                f"X has {width} column(s), and {self} was taken to read those at {assumed.tolist()}. Give it "
                "`columns`, or a length scale for each column."
            )
        return points[:, assumed], None

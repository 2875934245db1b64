"""How a kernel meets the data. A bound kernel has positions for columns and symbols for hyperparameters."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, ClassVar, Self

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from bayesgp.data import Schema
from bayesgp.data.columns import Role
from bayesgp.kernels.tree import Node, Path
from bayesgp.priors import Scales, defaults
from bayesgp.priors.hyperparameters import Coords, Registry
from bayesgp.priors.scales import without_strays

_SAMPLE_ROWS = 500  # Enough to tell a kernel's order of magnitude.


class Amplitude(IntEnum):
    """How a kernel's overall variance is set. The factor of a product that ranks highest carries its variance."""

    FIXED = 0
    DEFAULT = 1  # Left out, and so learned under a default prior.
    SUM = 2  # A sum of terms whose variances are all left out.
    PRIOR = 3  # Learned under the user's own prior.


@dataclass(frozen=True)
class Context:
    """What a kernel sees as it binds."""

    registry: Registry
    X: np.ndarray
    schema: Schema
    residual: np.ndarray  # y less a rough mean.
    expected_variance: float  # Of this kernel's function. The default prior of its variance centres there.
    prefixes: Mapping[Path, str]
    path: Path = ()
    terms: int = 1  # How many terms the sums around it have.
    unit_variance: bool = False  # Whether a variance that is left out is 1, as another factor carries it.
    periodic_columns: frozenset[str] = frozenset()  # The columns along which another factor repeats.
    mean_learned: bool = False
    within_groups: bool = False  # Whether each group has a function of its own.
    added_to_mean: bool = True  # Whether it is a plain term of the model, and not multiplied by anything.

    @property
    def prefix(self) -> str:
        return self.prefixes[self.path]

    @property
    def column_coords(self) -> dict[str, Any]:
        """The dimension of a hyperparameter with a value for each column. ArviZ reserves the name "column"."""
        return {f"{self.prefix or 'x_'}column": self.schema.names}

    def child(self, index: int, *, added_to_mean: bool = False, **changes: Any) -> "Context":
        return replace(self, path=(*self.path, index), added_to_mean=added_to_mean, **changes)

    def typical_variance(self, kernel: "Bindable") -> float:
        """Of a bound kernel on these points, with its hyperparameters in the middle of their priors."""
        step = math.ceil(len(self.X) / _SAMPLE_ROWS)
        sample = pt.constant(without_strays(self.X[::step]))
        variance = float(self.registry.typical(kernel.level(sample)))
        return variance if 0 < variance < np.inf else 1.0


class Bindable(Node):
    """The part of a `Kernel` that binds to data, and then gives symbolic covariances."""

    categorical: ClassVar[bool] = False  # Whether its columns hold labels, not quantities.
    repeats: ClassVar[bool] = False  # Whether it is exactly periodic.
    decays: ClassVar[bool] = False  # Whether it is a function of distance, which fades over a length scale.
    # The error of its formula, in units in the last place. Oscillations and arcsines amplify round-off.
    round_off: ClassVar[float] = 100.0

    # Before binding

    def categorical_columns(self) -> set[str | int]:
        """Those that a part of it names as holding labels."""
        nodes = [node for _, node in self.walk()]
        listed = {column for node in nodes if node.categorical for column in node.columns or ()}
        return listed | {node.by for node in nodes if node.by is not None}

    def roles(self, schema: Schema) -> dict[str, Role]:
        """What this node makes of columns, by name, where that limits the values of new rows."""
        return {}

    def _category_count(self) -> int | None:
        """How many categories it has, if that is known without data."""
        return None

    def _amplitude(self) -> Amplitude:
        given = self.settings["variance"] if self.settings["sd"] is None else self.settings["sd"]
        if given is None:
            return Amplitude.DEFAULT
        return Amplitude.FIXED if isinstance(given, np.ndarray) else Amplitude.PRIOR

    def has_default_scale(self) -> bool:
        """Whether the size of its functions is learned under default priors alone."""
        return self._amplitude() in (Amplitude.DEFAULT, Amplitude.SUM)

    def positions(self, schema: Schema) -> list[int]:
        """Of the columns that it reads."""
        readable = [
            position
            for position, column in enumerate(schema.columns)
            if self.children or (column.kind == "category") == self.categorical
        ]
        if self.columns is None:
            return readable
        kind, positions = type(self).__name__, [schema.position(column) for column in self.columns]
        if not set(positions) <= set(readable):
            raise ValueError(f"{kind} cannot read the categorical column among {list(self.columns)}.")
        if len(set(positions)) < len(positions):
            raise ValueError(f"{kind} lists a column twice: {list(self.columns)}.")
        return positions

    def coords(self, key: str, context: Context) -> Coords:
        """The dimensions of one hyperparameter, with their labels."""
        per_column = self.parameters()[key].per_column and not self.isotropic
        return context.column_coords if per_column else {}

    # Binding

    def bind(self, context: Context) -> Self:
        """A copy whose columns are positions and whose hyperparameters are symbols in the registry."""
        positions = self.positions(context.schema)
        own = context.schema.subset(positions)
        if self._timed and not any(column.kind in ("date", "duration") for column in own.columns):
            raise ValueError(
                f"{self._timed[0]} of {type(self).__name__} is a date or a duration, but {own.names} hold plain "
                "numbers, of an unknown unit. Give it as a number in that unit, or give the column as dates."
            )
        bound = self._with(columns=None)._bind(replace(context, X=context.X[:, positions], schema=own))
        return bound._with(columns=tuple(positions))

    def _bind(self, context: Context) -> Self:
        """`context` has only this kernel's columns."""
        return self._bind_parameters(context)._bind_variance(context)

    def _bind_parameters(self, context: Context) -> Self:
        """All but the variance, whose default prior depends on the others."""
        beside_cycle = [name in context.periodic_columns for name in context.schema.names]
        scales = Scales(context.X, context.residual, self.isotropic, beside_cycle)
        skipped = ["variance", *self._unused()]
        parameters = {key: value for key, value in self.parameters().items() if key not in skipped}
        symbols = {
            key: context.registry.add(
                context.prefix + key,
                self.settings[key],
                parameter.default(scales),
                self.coords(key, context),
                parameter.role,
                scales,
                parameter.guesses,
            )
            for key, parameter in parameters.items()
        }
        return self._with(symbols)

    def _bind_variance(self, context: Context) -> Self:
        unit = self._with({"variance": pt.constant(np.float64(1.0)), "sd": None})
        if context.unit_variance and self._amplitude() is Amplitude.DEFAULT:
            return unit
        default = defaults.variance(context.expected_variance / context.typical_variance(unit), context.terms)
        variance = context.registry.add_variance(context.prefix, self.variance, self.settings["sd"], default)
        return unit._with({"variance": variance})

    # Once bound

    def formula(self, x1: Variable, x2: Variable) -> Variable:
        """k(x1, x2) at unit variance. Write this method in a kernel of your own.

        Parameters
        ----------
        x1, x2 : PyTensor tensors
            Paired points. The last axis holds the columns, and the others broadcast.

        Returns
        -------
        pytensor.tensor.TensorVariable
            One value for each pair, so without the last axis.

        Examples
        --------
        >>> class Quadratic(bg.Kernel):
        ...     offset = bg.Parameter()
        ...
        ...     def formula(self, x1, x2):
        ...         return (self.offset + (x1 * x2).sum(axis=-1)) ** 2
        >>> Quadratic(offset=1)
        Quadratic(offset=1)
        """
        raise NotImplementedError(f"{type(self).__name__} needs a `formula(self, x1, x2)` method.")

    def spectrum(self, omega: Variable) -> Variable:
        """The Fourier transform of `formula`, at angular frequencies × columns. Only `pm.gp.HSGP` needs it."""
        raise NotImplementedError(
            f"{type(self).__name__} has no power spectral density. A stationary kernel of your own gets one from "
            "a `spectrum(self, omega)` method."
        )

    def select(self, x: Variable) -> Variable:
        """This kernel's columns of x."""
        width = x.type.shape[-1]
        if self.columns is None or self.columns == tuple(range(width or 0)):
            return x
        return x[..., np.array(self.columns)]

    def pair(self, x1: Variable, x2: Variable, same: Variable) -> Variable:
        """The covariance of paired rows. `same` is 1 where a row is paired with itself."""
        return self._pair(self.select(x1), self.select(x2), same)

    def _pair(self, x1: Variable, x2: Variable, same: Variable) -> Variable:
        value = pt.as_tensor(self.formula(x1, x2))
        if value.ndim > 1:
            raise ValueError(
                f"The formula of {type(self).__name__} must reduce the last axis, as `.sum(-1)` does."
            )
        return self.variance * value

    def _spectral_density(self, omega: Variable) -> Variable:
        density = self.spectrum(omega)
        return self.variance * density

    def level(self, x: Variable) -> Variable:
        """The prior variance, averaged over the rows of x."""
        return pt.mean(self.pair(x, x, pt.ones(x.shape[:1])))

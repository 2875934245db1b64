"""How hyperparameters are declared, checked, and turned into symbols once the data are known."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from bayesgp._compiler.graph import evaluate, is_random, sources, stand_ins
from bayesgp._utils.checks import as_numbers, show
from bayesgp.data import Column
from bayesgp.priors.defaults import Around, Default, shape_parameter
from bayesgp.priors.prior import Prior
from bayesgp.priors.scales import Scales

type Domain = Literal["positive", "non-negative", "real"]
type Role = Literal["variance", "lengthscale", "period", "noise", "other"]
type Setting = None | np.ndarray | Prior | Around | Variable
type Coords = Mapping[str, Sequence]


def check_setting(value: Any, what: str, domain: Domain) -> Setting:
    """None, a Prior and a PyMC variable pass as they are. Numbers must lie in the domain, and become an array."""
    if isinstance(value, Around) and domain == "real":
        raise ValueError(f"{what} may be negative, so give it a bg.Prior, not {value}.")
    if value is None or isinstance(value, Prior | Around | Variable):
        return value
    array = as_numbers(value, what)
    allowed = {"positive": array > 0, "non-negative": array >= 0, "real": True}[domain]
    if not array.size or not np.all(np.isfinite(array) & allowed):
        raise ValueError(f"{what} must be finite and {domain}, not {show(array)}.")
    return array


def is_learned(setting: Any) -> bool:
    """Whether a setting leaves its value to the data. A Python function does not count, whatever it reads."""
    if isinstance(setting, Variable):
        return any(map(is_random, sources([setting])))
    return setting is None or isinstance(setting, Prior | Around)


@dataclass(frozen=True)
class Parameter:
    """Declares a hyperparameter as a class attribute of a kernel: `alpha = bg.Parameter()`.

    In the kernel's formula, `self.alpha` is then its symbolic value.

    Parameters
    ----------
    default
        Gives the default prior from the scales of the data. Without it: LogNormal(0, 1).
    per_column
        Whether it has one value for each column, unless the kernel is isotropic.
    domain
        The values that it may take.
    guesses
        Gives promising values to start a search from, best first, one in each row.
    role
        "lengthscale" has the search try every distance in the data, and "period" the peaks of a
        periodogram, with their multiples and aliases.

    Examples
    --------
    >>> class Powered(bg.Stationary):
    ...     alpha = bg.Parameter()
    ...
    ...     def profile(self, r2):
    ...         return (1 + r2) ** -self.alpha
    >>> list(Powered().hyperparameters)
    ['alpha', 'lengthscale', 'variance']
    """

    default: Callable[[Scales], Default] = shape_parameter
    per_column: bool = False
    domain: Domain = "positive"
    guesses: Callable[[Scales], np.ndarray] | None = None
    role: Role = "other"

    def __set_name__(self, owner: type, name: str) -> None:
        object.__setattr__(self, "_name", name)

    def __get__(self, kernel: Any, owner: type | None = None) -> Any:
        return self if kernel is None else kernel.settings[vars(self)["_name"]]


@dataclass(frozen=True, eq=False)
class Hyperparameter:
    """One hyperparameter of a model on given data. It is learned unless `setting` holds numbers."""

    name: str
    symbol: Variable
    setting: None | np.ndarray | Prior
    default: Default
    coords: Coords
    role: Role = "other"
    scales: Scales | None = None  # Of the columns that its kernel reads.
    guesses: Callable[[Scales], np.ndarray] | None = None

    @property
    def learned(self) -> bool:
        return not isinstance(self.setting, np.ndarray)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.symbol.type.shape

    @property
    def typical(self) -> np.ndarray:
        """The fixed value, or the middle of the prior."""
        if isinstance(self.setting, Prior):
            middle = evaluate(self.setting.dist())
            usable = middle > 0 if self.default.positive else True
            return np.broadcast_to(np.where(usable, middle, self.default.at(0.0)), self.shape)
        if self.setting is None:
            return np.broadcast_to(self.default.at(0.0), self.shape)
        return self.setting


@dataclass(frozen=True, eq=False)
class Derived:
    """A function of the hyperparameters that is easier to read than they are. `column` gives it its kind."""

    expression: Variable
    coords: Coords = field(default_factory=dict)
    column: Column | None = None


def _shape(coords: Coords) -> tuple[int, ...]:
    return tuple(len(labels) for labels in coords.values())


def _check_shape(name: str, given: tuple[int, ...], coords: Coords) -> None:
    if np.prod(given) == 1 or given == _shape(coords):
        return
    message = f"{name} has {' × '.join(map(str, given))} values, but takes one"
    if coords:
        # A dimension's name ends in what it counts, as "lengthscale_column" does.
        wanted = " × ".join(f"{len(labels)} {dim.split('_')[-1]}s" for dim, labels in coords.items())
        message += f", or one for each of {wanted}"
    raise ValueError(f"{message}.")


def _as_float_tensor(expression: Variable, shape: tuple[int, ...]) -> Variable:
    """With its shape known to PyTensor. A single value becomes a scalar."""
    value = expression.astype("float64")
    if np.prod(shape) > 1:
        return pt.specify_shape(value, shape)
    return value.reshape(()) if shape else value


def _broadcast(default: Default, shape: tuple[int, ...]) -> Default:
    # The product turns a read-only view into floats of their own.
    mu, sigma = (np.broadcast_to(np.squeeze(value), shape) * 1.0 for value in (default.mu, default.sigma))
    return replace(default, mu=mu, sigma=sigma)


@dataclass
class Registry:
    """Collects the hyperparameters of a model, and the arrays that its graph reads.

    `anchors` and `defaults` may come filled in from an earlier fit, whose model is then built again as it was.
    The hyperparameters named in `free` are learned, whatever numbers they were given.
    """

    hyperparameters: list[Hyperparameter] = field(default_factory=list)
    arrays: dict[Variable, np.ndarray] = field(default_factory=dict)
    derived: dict[str, Derived] = field(default_factory=dict)
    periods: dict[Variable, Scales] = field(default_factory=dict)  # By symbol, or by the user's expression.
    anchors: dict[str, Any] = field(default_factory=dict)
    defaults: Mapping[str, Default] = field(default_factory=dict)
    free: Collection[str] = ()

    def anchor[T](self, name: str, value: T) -> T:
        """A choice made from the data that fixes what hyperparameters mean, such as the centre of a slope.

        An earlier fit's choice under this name stands.
        """
        return self.anchors.setdefault(name, value)

    def add(
        self,
        name: str,
        setting: Setting,
        default: Default,
        coords: Coords | None = None,
        role: Role = "other",
        scales: Scales | None = None,
        guesses: Callable[[Scales], np.ndarray] | None = None,
    ) -> Variable:
        """The symbol for a hyperparameter with these dimensions. A fixed number serves for all entries.

        The user's own expression is not collected: it stands for itself.
        """
        coords = {dim: labels for dim, labels in (coords or {}).items() if len(labels) > 1}
        if isinstance(setting, Around):
            default = replace(setting.default, lower=default.lower)
            setting = None
        given_shape = self._shape_of(setting)
        _check_shape(name, given_shape, coords)
        if isinstance(setting, Variable):
            self._note_period(setting, role, scales)
            return _as_float_tensor(setting, given_shape)

        if isinstance(setting, np.ndarray) and setting.size == 1:
            setting = setting.reshape(())
            coords = {}
            default = replace(default, mu=np.mean(default.mu), sigma=np.mean(default.sigma))
            guesses = None
        else:
            default = self.defaults.get(name) or _broadcast(default, _shape(coords))
        if name in self.free:
            setting = None
        if any(name == other.name for other in self.hyperparameters):
            raise ValueError(f"Two hyperparameters are named {name!r}; give their kernels different names.")
        symbol = pt.tensor(name, dtype="float64", shape=_shape(coords))
        self.hyperparameters.append(
            Hyperparameter(name, symbol, setting, default, coords, role, scales, guesses)
        )
        self._note_period(symbol, role, scales)
        return symbol

    def _shape_of(self, setting: None | np.ndarray | Prior | Variable) -> tuple[int, ...]:
        if setting is None:
            return ()
        if isinstance(setting, np.ndarray):
            return setting.shape
        return self.typical(setting.dist() if isinstance(setting, Prior) else setting).shape

    def _note_period(self, variable: Variable, role: Role, scales: Scales | None) -> None:
        if role == "period" and scales is not None:
            self.periods[variable] = scales

    def add_variance(
        self, prefix: str, variance: Setting, sd: Setting, default: Default, role: Role = "variance"
    ) -> Variable:
        """A variance, under the name and on the scale that the user chose."""
        if sd is None:
            return self.add(f"{prefix}variance", variance, default, role=role)
        return pt.sqr(self.add(f"{prefix}sd", sd, default.of_square_root(), role=role))

    def array(self, name: str, value: np.ndarray | float, static: Sequence[int] = ()) -> Variable:
        """A symbol for numbers taken from the data. Only the lengths of `static` axes enter the graph."""
        value = np.asarray(value)
        shape = [size if axis in static else None for axis, size in enumerate(value.shape)]
        symbol = pt.tensor(name, dtype=value.dtype.name, shape=shape)
        self.arrays[symbol] = value
        return symbol

    def typical(self, expression: Variable) -> np.ndarray:
        """The value of an expression with every hyperparameter in the middle of its prior."""
        given = stand_ins([expression])
        given |= {h.symbol: h.typical for h in self.hyperparameters if h.symbol in given}
        return evaluate(expression, given | self.arrays)

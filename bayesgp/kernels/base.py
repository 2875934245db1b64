"""The kernel tree: what every kernel can do, and how a single kernel meets the data."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any, ClassVar, Self

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from bayesgp._compiler.graph import evaluate, substitute
from bayesgp._utils.checks import show
from bayesgp._utils.days import is_timed
from bayesgp._utils.errors import suggestion
from bayesgp.data import Column, Schema, read_inputs
from bayesgp.kernels.covariance import Covariance
from bayesgp.kernels.limits import check_degree
from bayesgp.priors import Prior, Scales, defaults
from bayesgp.priors.hyperparameters import Coords, Parameter, Registry, Setting, check_setting
from bayesgp.priors.scales import without_strays

_SAMPLE_ROWS = 500  # Enough to tell a kernel's order of magnitude.


@dataclass(frozen=True)
class Context:
    """What a kernel sees as it binds. `share` is the variance that it is expected to have."""

    registry: Registry
    X: np.ndarray
    schema: Schema
    residual: np.ndarray
    share: float
    prefixes: Mapping[tuple[int, ...], str]
    path: tuple[int, ...] = ()
    terms: int = 1
    pinned: bool = False  # Whether another factor already carries the scale.
    cycles: frozenset[str] = frozenset()  # The columns along which another factor repeats.
    mean_learned: bool = False
    beside_mean: bool = True  # Whether it is simply added to the mean, and not multiplied by anything.

    @property
    def prefix(self) -> str:
        return self.prefixes[self.path]

    @property
    def column_coords(self) -> dict[str, Any]:
        """The dimension of a hyperparameter with a value for each column. ArviZ reserves the name "column"."""
        return {f"{self.prefix or 'x_'}column": self.schema.names}

    def child(self, index: int, **changes: Any) -> "Context":
        changes.setdefault("beside_mean", False)
        return replace(self, path=(*self.path, index), **changes)

    def size(self, kernel: "Kernel") -> float:
        """The typical variance of a bound kernel on these points, whose columns it selects itself."""
        sample = without_strays(self.X[:: -(-len(self.X) // _SAMPLE_ROWS)])
        size = float(self.registry.typical(kernel.level(pt.constant(sample))))
        return size if 0 < size < np.inf else 1.0


class Kernel:
    """An immutable covariance function. Subclass it and write `formula` to make your own.

    Each hyperparameter is left out (learned under a default prior), a number or an array (fixed),
    a `Prior`, or a PyMC variable.

    Parameters
    ----------
    variance, sd
        The factor in front of the formula, or its square root.
    columns
        The names or positions of the columns that it reads. All by default.
    isotropic
        Whether the columns share one length scale, and likewise one of each other per-column value.
    name
        Prefixes its hyperparameters in the posterior, and names it as a component.
    """

    variance = Parameter(domain="non-negative")
    children: tuple["Kernel", ...] = ()
    own_terms = 1  # What it counts towards the limit on a kernel's terms, without its children.
    categorical: ClassVar[bool] = False  # Whether its columns hold labels, not quantities.
    repeats: ClassVar[bool] = False  # Whether it is exactly periodic.
    reads_columns: ClassVar[bool] = True
    can_be_isotropic: ClassVar[bool] = False  # It also can if it has a parameter for each column.
    # The error of its formula, in units in the last place. Oscillations and arcsines amplify round-off.
    round_off: ClassVar[float] = 100.0
    _timed: tuple[str, ...] = ()  # The settings that were given as dates or durations.
    __array_ufunc__ = None  # NumPy numbers on the left defer to our operators.

    columns: tuple[str | int, ...] | None
    isotropic: bool
    name: str | None

    def __init__(
        self,
        *,
        columns: Sequence[str | int] | str | int | None = None,
        name: str | None = None,
        isotropic: bool = False,
        **settings: Any,
    ) -> None:
        kind, declared = type(self).__name__, self.parameters()
        if "variance" in declared:
            declared["sd"] = declared["variance"]
        for key in settings.keys() - declared.keys():
            options = [*declared, "columns", "isotropic", "name"]
            raise TypeError(
                f"{kind} has no keyword {key!r}; it takes {', '.join(options)}.{suggestion(key, options)}"
            )
        if settings.get("sd") is not None and settings.get("variance") is not None:
            raise ValueError(f"Give {kind} either variance or sd, not both.")
        chosen = None if columns is None else tuple(np.atleast_1d(np.array(columns, dtype=object)).tolist())
        if chosen == ():
            raise ValueError(f"{kind} needs at least one column.")
        if chosen and not self.reads_columns:
            raise TypeError(f"{kind} does not look at the inputs, so it takes no `columns`.")
        if isotropic and not (self.can_be_isotropic or any(p.per_column for p in declared.values())):
            raise TypeError(f"{kind} has no value for each column, so `isotropic` would do nothing.")
        checked = {k: check_setting(settings.get(k), f"{k} of {kind}", p.domain) for k, p in declared.items()}
        vars(self).update(_settings=checked, columns=chosen, name=_check_name(name), isotropic=isotropic)
        vars(self)["_timed"] = tuple(key for key, value in settings.items() if is_timed(value))

    def formula(self, x1: Variable, x2: Variable) -> Variable:
        """k(x1, x2) at unit variance. The last axis holds the columns, and the others broadcast."""
        raise NotImplementedError(f"{type(self).__name__} needs a `formula(self, x1, x2)` method.")

    # The tree

    @property
    def settings(self) -> Mapping[str, Setting]:
        """This node's hyperparameters as the user set them; None where left out."""
        return MappingProxyType(vars(self)["_settings"])

    @classmethod
    def parameters(cls) -> dict[str, Parameter]:
        names = dict.fromkeys(name for base in cls.__mro__ for name in vars(base))
        return {name: found for name in names if isinstance(found := getattr(cls, name, None), Parameter)}

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self) or hasattr(type(self), name):
            raise AttributeError(
                f"A kernel is immutable; use `kernel.replace({name}=...)` for a changed copy."
            )
        vars(self)[name] = value

    def _with(self, settings: Mapping[str, Any] | None = None, **attributes: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).update(attributes, _settings={**self.settings, **(settings or {})})
        return changed

    def walk(self, path: tuple[int, ...] = ()) -> Iterator[tuple[tuple[int, ...], "Kernel"]]:
        """Every kernel in the tree, with the child numbers that lead to it."""
        yield path, self
        for index, child in enumerate(self.children):
            yield from child.walk((*path, index))

    def prefixes(self) -> dict[tuple[int, ...], str]:
        """Each node's prefix in the posterior: its nearest name, then its class where that is ambiguous."""
        scopes: dict[tuple[int, ...], str] = {}
        for path, node in self.walk():
            if node.name and f"{node.name}_" in scopes.values():
                raise ValueError(f"Two kernels are named {node.name!r}.")
            scopes[path] = f"{node.name}_" if node.name else scopes.get(path[:-1], "")
        nodes = [(path, node) for path, node in self.walk() if node.settings and not node.name]
        result = dict(scopes)
        for path, node in nodes:
            rivals = [(p, other) for p, other in nodes if p != path and scopes[p] == scopes[path]]
            if any(other._learns() for _, other in rivals) or (rivals and not node._learns()):
                twins = sorted([path, *(p for p, other in rivals if type(other) is type(node))])
                number = twins.index(path) + 1 if len(twins) > 1 else ""
                result[path] += f"{type(node).__name__.lower()}{number}_"
        return result

    def _active_settings(self) -> dict[str, Setting]:
        unused = "variance" if self.settings.get("sd") is not None else "sd"
        return {key: value for key, value in self.settings.items() if key != unused}

    def _learns(self) -> bool:
        return any(value is None or isinstance(value, Prior) for value in self._active_settings().values())

    @property
    def hyperparameters(self) -> dict[str, Setting]:
        """Every setting in the tree, by its name in the posterior."""
        prefixes = self.prefixes()
        return {
            prefixes[p] + key: value
            for p, node in self.walk()
            for key, value in node._active_settings().items()
        }

    def replace(self, **settings: Any) -> Self:
        """A copy with other settings, given by their names in `hyperparameters`."""
        prefixes, left = self.prefixes(), dict(settings)

        def rebuild(node: Any, path: tuple[int, ...]) -> Any:
            own = {key: left.pop(name) for key in node.settings if (name := prefixes[path] + key) in left}
            timed = [key for key in node._timed if key not in own] + [
                k for k, v in own.items() if is_timed(v)
            ]
            domains = {key: p.domain for key, p in node.parameters().items()}
            own = {
                key: check_setting(value, key, domains.get(key, "non-negative")) for key, value in own.items()
            }
            cleared = {"variance": None, "sd": None} if own.keys() & {"variance", "sd"} else {}
            children = tuple(rebuild(child, (*path, k)) for k, child in enumerate(node.children))
            return node._with(cleared | own, children=children, _timed=tuple(timed))

        result = rebuild(self, ())
        for key in left:
            raise ValueError(
                f"The kernel has no hyperparameter {key!r}; it has {list(self.hyperparameters)}."
            )
        return result

    def named(self, name: str) -> Self:
        """A copy under this name. Sums and products can have one too."""
        return self._with(name=_check_name(name))

    def has(self, kind: type) -> bool:
        return any(isinstance(node, kind) for _, node in self.walk())

    def categorical_columns(self) -> set[str | int]:
        return {column for _, node in self.walk() if node.categorical for column in node.columns or (0,)}

    def component(self, name: str) -> "Kernel | None":
        """The additive part that goes by this name: a named term, or the term that has such a factor."""
        return self if self.name == name else None

    # Symbolic evaluation, of a kernel that is bound

    def select(self, x: Variable) -> Variable:
        """This kernel's columns of x."""
        whole = self.columns is None or self.columns == tuple(range(x.type.shape[-1] or 0))
        return x if whole else x[..., np.array(self.columns)]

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

    def level(self, x: Variable) -> Variable:
        """The prior variance, averaged over the rows of x."""
        return pt.mean(self.pair(x, x, pt.ones(x.shape[:1])))

    # Meeting the data

    def carries_scale(self) -> int:
        """As a factor: 0 if its variance is fixed, 1 if left out, 2 for a sum of such, 3 if given a prior."""
        given = next((v for k in ("sd", "variance") if (v := self.settings[k]) is not None), None)
        return 1 if given is None else 0 if isinstance(given, np.ndarray) else 3

    def has_default_scale(self) -> bool:
        """Whether the size of its functions is learned under default priors alone."""
        return self.carries_scale() in (1, 2)

    def positions(self, schema: Schema) -> list[int]:
        """Of the columns that it reads."""
        kind, labels = type(self).__name__, [column.kind == "category" for column in schema.columns]
        everything = [k for k, label in enumerate(labels) if self.children or label == self.categorical]
        positions = everything if self.columns is None else [schema.position(c) for c in self.columns]
        if not self.children and not set(positions) <= set(everything):
            raise ValueError(f"{kind} cannot read the categorical column among {list(self.columns or ())}.")
        if len(set(positions)) < len(positions):
            raise ValueError(f"{kind} lists a column twice: {list(self.columns or ())}.")
        return positions

    def bind(self, context: Context) -> Self:
        """A copy whose columns are positions and whose hyperparameters are symbols in the registry."""
        positions = self.positions(context.schema)
        own = Schema(tuple(context.schema.columns[k] for k in positions), context.schema.named)
        if self._timed and not any(column.kind in ("date", "duration") for column in own.columns):
            raise ValueError(
                f"{self._timed[0]} of {type(self).__name__} is a date or a duration, but {own.names} hold plain "
                "numbers, of an unknown unit. Give it as a number in that unit, or give the column as dates."
            )
        bound = self._with(columns=None)._bind(replace(context, X=context.X[:, positions], schema=own))
        return bound._with(columns=tuple(positions))

    def coords(self, key: str, context: Context) -> Coords:
        """The dimensions of one hyperparameter, with their labels."""
        per_column = self.parameters()[key].per_column and not self.isotropic
        return context.column_coords if per_column else {}

    def _bind_parameters(self, context: Context) -> Self:
        beside_cycle = [name in context.cycles for name in context.schema.names]
        scales = Scales(context.X, context.residual, self.isotropic, beside_cycle)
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
            for key, parameter in self.parameters().items()
            if key != "variance"
        }
        return self._with(symbols)

    def _bind(self, context: Context) -> Self:
        return self._bind_parameters(context)._bind_variance(context)

    def _bind_variance(self, context: Context) -> Self:
        unit = self._with({"variance": pt.constant(np.float64(1.0)), "sd": None})
        if context.pinned and self.carries_scale() == 1:
            return unit
        default = defaults.variance(context.share / context.size(unit), context.terms)
        variance = context.registry.add_variance(context.prefix, self.variance, self.settings["sd"], default)
        return unit._with({"variance": variance})

    def __call__(self, X: Any, X2: Any = None) -> Variable:
        """The covariance matrix as a PyTensor expression. A variance that is left out counts as 1 here."""
        symbolic = isinstance(X, Variable) or isinstance(X2, Variable)
        if isinstance(X, Variable):
            width = 1 if X.ndim == 1 else X.type.shape[1] or evaluate(X).shape[1]
            points, schema = np.ones((1, width)), Schema(tuple(Column(f"x{k}") for k in range(width)), False)
        else:
            points, schema = read_inputs(X, self.categorical_columns())
        registry = Registry()
        bound = self.bind(Context(registry, points, schema, np.zeros((len(points), 1)), 1.0, self.prefixes()))
        for h in registry.hyperparameters:
            if isinstance(h.setting, Prior) or (h.learned and h.name not in self._variance_names()):
                raise ValueError(
                    f"{h.name} has no value yet. Give it a number or a PyMC variable, or fit a bg.GP."
                )

        def matrix(table: Any) -> Variable:
            if isinstance(table, Variable):
                return (table[:, None] if table.ndim == 1 else table).astype("float64")
            return pt.constant(schema.read(table, "X2"))

        result = Covariance(bound.pair, points.shape[1], symbolic).symbolic(
            matrix(X), None if X2 is None else matrix(X2)
        )
        values = {h.symbol: np.float64(1.0) if h.learned else h.setting for h in registry.hyperparameters}
        return substitute(result, {s: pt.constant(v) for s, v in (values | registry.arrays).items()})

    def _variance_names(self) -> set[str]:
        return {f"{prefix}variance" for prefix in self.prefixes().values()}

    # The building rules

    def __add__(self, other: Any) -> "Kernel":
        return self if isinstance(other, int) and other == 0 else _rules().Sum.of(self, other)

    def __radd__(self, other: Any) -> "Kernel":
        return self if isinstance(other, int) and other == 0 else _rules().Sum.of(other, self)

    def __mul__(self, other: Any) -> "Kernel":
        return _rules().Product.of(self, other)

    def __rmul__(self, other: Any) -> "Kernel":
        return _rules().Product.of(other, self)

    def __pow__(self, degree: int) -> "Kernel":
        if not isinstance(degree, int | np.integer) or degree < 1:
            raise ValueError(f"Only a whole power of 1 or more keeps a kernel valid, not {degree!r}.")
        check_degree(degree)
        return self.polynomial([0] * degree + [1])

    def polynomial(self, coefficients: Sequence[float]) -> "Kernel":
        """c0 + c1 k + c2 k² + ..., for fixed coefficients that are not negative."""
        return _rules().Polynomial(self, coefficients)

    def exp(self) -> "Kernel":
        """exp(k(x, x'))."""
        return _rules().Exp(self)

    def scale(self, function: Callable[[Variable], Variable]) -> "Kernel":
        """f(x) k(x, x') f(x'), where f maps a PyTensor matrix of points to one number a row."""
        return _rules().Scaled(self, function)

    def warp(self, function: Callable[[Variable], Variable]) -> "Kernel":
        """k(φ(x), φ(x')), where φ maps a PyTensor matrix of points to new points, row by row."""
        return _rules().Warped(self, function)

    def _arguments(self) -> list[str]:
        """How this kernel prints between its brackets."""
        shown = [f"{key}={show(value)}" for key, value in self.settings.items() if value is not None]
        extras = {
            "columns": self.columns and list(self.columns),
            "isotropic": self.isotropic,
            "name": self.name,
        }
        return shown + [f"{key}={value!r}" for key, value in extras.items() if value]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self._arguments())})"


def _check_name(name: str | None) -> str | None:
    if name is not None and (not isinstance(name, str) or not name or set(name) & set("/:")):
        raise ValueError(f"A kernel's name must be text without '/' or ':', not {name!r}.")
    return name


def _rules() -> Any:
    from bayesgp.kernels import rules  # The rules are kernels themselves.

    return rules

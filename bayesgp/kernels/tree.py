"""A kernel as an immutable tree: each node's settings, and the names that they have in the posterior."""

import copy
import inspect
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, ClassVar, Self

import numpy as np

from bayesgp._utils.checks import as_columns, show
from bayesgp._utils.days import is_timed
from bayesgp._utils.errors import suggestion
from bayesgp.priors import Around, Prior
from bayesgp.priors.hyperparameters import Parameter, Setting, check_setting

type Path = tuple[int, ...]  # The child numbers that lead from the root to a node.


class _Signature:
    """A kernel class's signature, for `help` and `inspect`, with each keyword that its `**keywords` takes."""

    def __get__(self, kernel: Any, owner: Any) -> inspect.Signature:
        if kernel is not None:  # A kernel itself is callable, and has the signature of that call.
            raise AttributeError("__signature__")
        _, *own = inspect.signature(owner.__init__).parameters.values()
        shown = {p.name: p.replace(annotation=p.empty) for p in own if p.kind is not p.VAR_KEYWORD}
        if len(shown) == len(own):
            return inspect.Signature(list(shown.values()))
        if owner.__init__ is Node.__init__:
            shown = {}
        declared = owner._keywords()
        defaults = dict.fromkeys([*declared, "columns", "by"]) | {"isotropic": False, "name": None}
        if not owner.reads_columns:
            del defaults["columns"]
        if not (owner.can_be_isotropic or any(p.per_column for p in declared.values())):
            del defaults["isotropic"]
        for key, default in defaults.items():
            shown.setdefault(key, inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=default))
        return inspect.Signature(list(shown.values()))


class Node:
    """The part of a `Kernel` that needs no data."""

    __signature__ = _Signature()
    variance = Parameter(domain="non-negative")
    children: tuple[Any, ...] = ()
    own_terms = 1  # What it counts towards the limit on a kernel's terms, without its children.
    reads_columns: ClassVar[bool] = True
    can_be_isotropic: ClassVar[bool] = False  # It also can if it has a parameter for each column.
    _timed: tuple[str, ...] = ()  # The settings that were given as dates or durations.

    columns: tuple[str | int, ...] | None
    isotropic: bool
    name: str | None
    by: str | int | None = None

    def __init__(
        self,
        *,
        columns: Sequence[str | int] | str | int | None = None,
        name: str | None = None,
        isotropic: bool = False,
        by: str | int | None = None,
        **settings: Any,
    ) -> None:
        kind, declared = type(self).__name__, self._keywords()
        if unknown := [key for key in settings if key not in declared]:
            options = [*declared, "columns", "by", "isotropic", "name"]
            hint = suggestion(unknown[0], options)
            raise TypeError(f"{kind} has no keyword {unknown[0]!r}; it takes {', '.join(options)}.{hint}")
        if settings.get("sd") is not None and settings.get("variance") is not None:
            raise ValueError(f"Give {kind} either variance or sd, not both.")
        chosen = None if columns is None else as_columns(columns)
        if chosen == ():
            raise ValueError(f"{kind} needs at least one column.")
        if chosen and not self.reads_columns:
            raise TypeError(f"{kind} does not look at the inputs, so it takes no `columns`.")
        if isotropic and not (self.can_be_isotropic or any(p.per_column for p in declared.values())):
            raise TypeError(f"{kind} has no value for each column, so `isotropic` would do nothing.")
        if not isinstance(by, str | int | np.integer | None):
            raise TypeError(f"by takes one column, not {by!r}. For their combinations, multiply by bg.Group.")
        checked = {
            key: check_setting(settings.get(key), f"{key} of {kind}", parameter.domain)
            for key, parameter in declared.items()
        }
        timed = tuple(key for key, value in settings.items() if is_timed(value))
        self._set(
            _settings=checked,
            columns=chosen,
            name=_check_name(name),
            isotropic=isotropic,
            by=by,
            _timed=timed,
        )

    # Settings

    @classmethod
    def parameters(cls) -> dict[str, Parameter]:
        """The hyperparameters that the class declares or inherits."""
        names = dict.fromkeys(name for base in cls.__mro__ for name in vars(base) if name != "__signature__")
        members = {name: getattr(cls, name, None) for name in names}
        return {name: member for name, member in members.items() if isinstance(member, Parameter)}

    @classmethod
    def _keywords(cls) -> dict[str, Parameter]:
        """The parameters, and `sd`, which may be given in place of the variance."""
        declared = cls.parameters()
        if "variance" in declared:
            declared["sd"] = declared["variance"]
        return declared

    @property
    def settings(self) -> Mapping[str, Setting]:
        """This node's hyperparameters as the user set them; None where left out."""
        return MappingProxyType(vars(self)["_settings"])

    def _unused(self) -> list[str]:
        """The hyperparameters that this form of the kernel does not have."""
        return []

    def _active_settings(self) -> dict[str, Setting]:
        """Without those that play no part, as the variance does where the sd is given."""
        unused = ["variance" if self.settings.get("sd") is not None else "sd", *self._unused()]
        return {key: value for key, value in self.settings.items() if key not in unused}

    def _learns(self) -> bool:
        return any(
            value is None or isinstance(value, Prior | Around) for value in self._active_settings().values()
        )

    # Changed copies

    def __setattr__(self, name: str, value: Any) -> None:
        """A subclass may set each attribute of its own once."""
        if name in vars(self) or hasattr(type(self), name):
            raise AttributeError(
                f"A kernel is immutable; use `kernel.replace({name}=...)` for a changed copy."
            )
        vars(self)[name] = value

    def _set(self, **attributes: Any) -> None:
        """Only for a node that is still being made."""
        vars(self).update(attributes)

    def _with(self, settings: Mapping[str, Any] | None = None, **attributes: Any) -> Self:
        """A copy with these changes, which are not checked."""
        changed = copy.copy(self)
        changed._set(_settings={**self.settings, **(settings or {})}, **attributes)
        return changed

    @classmethod
    def from_parts(cls, settings: Mapping[str, Any], children: tuple, attributes: Mapping[str, Any]) -> Self:
        """The node that had these parts when it was saved. A setting that is not among them is left out."""
        node = cls.__new__(cls)
        node._set(_settings=dict.fromkeys(cls._keywords()) | dict(settings), children=children, **attributes)
        return node

    def attributes(self) -> dict[str, Any]:
        """All that this node holds besides its settings and its children."""
        parts = ("_settings", "_timed", "children")
        return {name: value for name, value in vars(self).items() if name not in parts}

    def named(self, name: str) -> Self:
        """A copy under a name, by which `Fit.predict` and the plots can pick it out as a component.

        Parameters
        ----------
        name : str
            It also prefixes the hyperparameters. A whole sum or product can have one.

        Returns
        -------
        Kernel
            A copy.

        Examples
        --------
        >>> season = (bg.Periodic(period=12) * bg.Matern52()).named("season")
        >>> season.name
        'season'
        """
        return self._with(name=_check_name(name))

    def replace(self, **settings: Any) -> Self:
        """A copy with other settings.

        Parameters
        ----------
        **settings
            The new ones, by their names in `hyperparameters`. None has a hyperparameter learned again.

        Returns
        -------
        Kernel
            A copy.

        Examples
        --------
        >>> bg.Matern52(name="trend").replace(trend_lengthscale=50)
        Matern52(lengthscale=50, name='trend')
        """
        prefixes = self.prefixes()
        known = {prefixes[path] + key for path, node in self.walk() for key in node.settings}
        if unknown := [name for name in settings if name not in known]:
            raise ValueError(
                f"The kernel has no hyperparameter {unknown[0]!r}; it has {list(self.hyperparameters)}."
            )
        return self._replaced(dict(settings), prefixes, ())

    def _replaced(self, remaining: dict[str, Any], prefixes: Mapping[Path, str], path: Path) -> Self:
        """Takes the settings of this node, and then those of its descendants, out of `remaining`."""
        changes: dict[str, Setting] = {}
        timed = list(self._timed)
        for key, parameter in self._keywords().items():
            if prefixes[path] + key not in remaining:
                continue
            value = remaining.pop(prefixes[path] + key)
            changes[key] = check_setting(value, key, parameter.domain)
            timed = [other for other in timed if other != key]
            if is_timed(value):
                timed.append(key)
        if "variance" in changes or "sd" in changes:  # Either one replaces the other.
            changes = {"variance": None, "sd": None} | changes
        children = [child._replaced(remaining, prefixes, (*path, k)) for k, child in enumerate(self.children)]
        return self._with(changes, children=tuple(children), _timed=tuple(timed))

    # The whole tree

    def walk(self, path: Path = ()) -> Iterator[tuple[Path, Any]]:
        """Every kernel in the tree with its path, parents first."""
        yield path, self
        for index, child in enumerate(self.children):
            yield from child.walk((*path, index))

    def has(self, kind: type) -> bool:
        return any(isinstance(node, kind) for _, node in self.walk())

    def _name_prefixes(self) -> dict[Path, str]:
        """For each node, the prefix from its own name, or else from that of its nearest named ancestor."""
        prefixes: dict[Path, str] = {}
        names = set()
        for path, node in self.walk():
            if node.name in names:
                raise ValueError(f"Two kernels are named {node.name!r}.")
            if node.name:
                names.add(node.name)
                prefixes[path] = f"{node.name}_"
            else:
                prefixes[path] = prefixes.get(path[:-1], "")
        return prefixes

    def prefixes(self) -> dict[Path, str]:
        """Each node's prefix in the posterior: its nearest name, then its class where that is ambiguous."""
        from_names = self._name_prefixes()
        unnamed = {path: node for path, node in self.walk() if node.settings and not node.name}
        prefixes = dict(from_names)
        for path, node in unnamed.items():
            group = {p: other for p, other in unnamed.items() if from_names[p] == from_names[path]}
            learning = [p for p, other in group.items() if other._learns()]
            if len(group) == 1 or learning == [path]:  # No other node can put these names in the posterior.
                continue
            same_class = [p for p, other in group.items() if type(other) is type(node)]
            number = same_class.index(path) + 1 if len(same_class) > 1 else ""
            prefixes[path] += f"{type(node).__name__.lower()}{number}_"
        return prefixes

    @property
    def hyperparameters(self) -> dict[str, Setting]:
        """Every setting in the tree, by its name in the posterior."""
        prefixes = self.prefixes()
        return {
            prefixes[path] + key: value
            for path, node in self.walk()
            for key, value in node._active_settings().items()
        }

    def _variance_names(self) -> set[str]:
        """The names that the nodes' own variances have in the posterior."""
        return {f"{prefix}variance" for prefix in self.prefixes().values()}

    # Printing

    def _arguments(self) -> list[str]:
        """How this kernel prints between its brackets."""
        shown = [f"{key}={show(value)}" for key, value in self.settings.items() if value is not None]
        if self.columns:
            shown.append(f"columns={list(self.columns)!r}")
        if self.by is not None:
            shown.append(f"by={self.by!r}")
        if self.isotropic:
            shown.append(f"isotropic={self.isotropic!r}")
        if self.name:
            shown.append(f"name={self.name!r}")
        return shown

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self._arguments())})"


def _check_name(name: str | None) -> str | None:
    if name is not None and (not isinstance(name, str) or not name or "/" in name or ":" in name):
        raise ValueError(f"A kernel's name must be text without '/' or ':', not {name!r}.")
    return name

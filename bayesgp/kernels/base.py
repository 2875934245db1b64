"""`Kernel`, and the rules that build kernels from kernels.

The rules are subclasses of `Kernel`, and its operators make them, so two modules would have to import each other.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pytensor.tensor as pt
from pymc.gp.cov import BaseCovariance
from pytensor.graph import Variable

from bayesgp._utils.checks import as_columns, as_numbers, show
from bayesgp.data import Column, Schema, clock
from bayesgp.data.columns import Kind, Role
from bayesgp.kernels.binding import Amplitude, Context
from bayesgp.kernels.functions import per_row, try_on_data
from bayesgp.kernels.limits import check_degree, check_tree
from bayesgp.kernels.standalone import Standalone


class Kernel(Standalone):
    """The base of all kernels: an immutable covariance function.

    A kernel says which functions are plausible: how large, how smooth, whether they repeat. Add kernels for a
    sum of independent functions, and multiply them for one that modulates another. For a kernel of your own,
    subclass this and write `formula`.

    Every hyperparameter of every kernel may be

    - left out, to learn it under a default prior that is scaled to the data;
    - a number, an array or a `pd.Timedelta`, to fix it;
    - a `Prior` or an `Around`, to learn it under that prior;
    - a PyMC variable, which is used as it is.

    Parameters
    ----------
    variance, sd : hyperparameter, optional
        The factor in front of the formula, or its square root. Give at most one.
    columns : str, int or list, optional
        The columns to read, by name or position. All by default.
    by : str or int, optional
        A column of labels. Each group then gets an independent function.
    name : str, optional
        Prefixes the hyperparameters, and names the term as a component.

    Examples
    --------
    >>> kernel = bg.Matern52(name="trend") + bg.Periodic(period=12, name="season")
    >>> list(kernel.hyperparameters)
    ['trend_lengthscale', 'trend_variance', 'season_period', 'season_lengthscale', 'season_variance']
    """

    children: tuple["Kernel", ...]
    __array_ufunc__ = None  # NumPy numbers on the left defer to our operators.

    def component(self, *names: str) -> "Kernel | None":
        """The additive part that goes by these names: each a named term, or the term that has such a factor."""
        return self if self.name in names else None

    def __add__(self, other: Any) -> "Kernel":
        if isinstance(other, int) and other == 0:
            return self
        return Sum.of(self, other)

    def __radd__(self, other: Any) -> "Kernel":
        if isinstance(other, int) and other == 0:  # The built-in `sum` starts from 0.
            return self
        return Sum.of(other, self)

    def __mul__(self, other: Any) -> "Kernel":
        return Product.of(self, other)

    def __rmul__(self, other: Any) -> "Kernel":
        return Product.of(other, self)

    def __pow__(self, degree: int) -> "Kernel":
        if not isinstance(degree, int | np.integer) or degree < 1:
            raise ValueError(f"Only a whole power of 1 or more keeps a kernel valid, not {degree!r}.")
        check_degree(degree)
        return self.polynomial([0] * degree + [1])

    def polynomial(self, coefficients: Sequence[float]) -> "Kernel":
        """The kernel c0 + c1 k + c2 k² + ...

        Parameters
        ----------
        coefficients : list of float
            c0, c1, c2 and so on. They are fixed, and none may be negative.

        Returns
        -------
        Kernel
            A new one.

        Examples
        --------
        >>> quadratic = bg.Linear().polynomial([1, 2, 1])  # (1 + k)²
        """
        return Polynomial(self, coefficients)

    def exp(self) -> "Kernel":
        """The kernel exp(k(x, x')).

        Returns
        -------
        Kernel
            A new one.

        Examples
        --------
        >>> kernel = bg.Cosine(period=12).exp()
        """
        return Exp(self)

    def scale(self, function: Callable[[Variable], Variable]) -> "Kernel":
        """The kernel f(x) k(x, x') f(x'), for a function whose amplitude varies with the inputs.

        Parameters
        ----------
        function : callable
            f, from a PyTensor matrix of rows × columns to one number a row. It may use PyMC variables.

        Returns
        -------
        Kernel
            A new one.

        Examples
        --------
        >>> growing = bg.Periodic(period=12).scale(lambda x: 1 + x[:, 0] / 100)
        """
        return Scaled(self, function)

    def warp(self, function: Callable[[Variable], Variable] | str, columns: Any = None) -> "Kernel":
        """The kernel k(φ(x), φ(x')), which measures its distances after a change of the inputs.

        Parameters
        ----------
        function : "log", "local_time", "months" or callable
            φ. "log" takes natural logarithms, and length scales are then in logarithms too. "local_time" reads
            dates by the clock of their time zone, summer time included. "months" counts them in calendar months.
            A function maps a PyTensor matrix of points to new points, row by row, and cannot be saved.
        columns : str, int or list, optional
            With "log", the columns to take the logarithm of. By default, all that hold numbers.

        Returns
        -------
        Kernel
            A new one.

        Examples
        --------
        >>> bg.Matern52().warp("log", columns="dose")
        Matern52().warp('log', columns=['dose'])
        """
        if isinstance(function, str) and function not in ("log", "local_time", "months"):
            raise ValueError(
                f"A warp is 'log', 'local_time', 'months' or a function of the inputs, not {function!r}."
            )
        if function == "log":
            return Logarithmic(self, columns)
        if columns is not None:
            raise TypeError("columns goes with the warp 'log' alone.")
        if isinstance(function, str):
            return OnCalendar(self, function)
        return Warped(self, function)


class Constant(Kernel):
    """One unknown number: an offset in a sum, or a scale in a product.

    ::

        k(x, x') = variance

    Parameters
    ----------
    variance, sd : hyperparameter, optional
        The factor in front of the formula, or its square root. Give at most one.
    by : str or int, optional
        A column of labels. Each group then gets an independent function.
    name : str, optional
        Prefixes the hyperparameters, and names the term as a component.

    Examples
    --------
    >>> step = bg.Changepoint(bg.Constant(name="before"), bg.Constant(name="after"))
    """

    reads_columns = False
    round_off = 1.0

    def formula(self, x1: Variable, x2: Variable) -> Variable:
        return pt.ones(())

    def level(self, x: Variable) -> Variable:
        return self.variance


class Composite(Kernel):
    """A kernel made of others. It has no variance of its own."""

    variance: Any = None
    round_off = 1.0
    additive: ClassVar[bool] = False  # Whether its children are added, so that each needs a variance.

    def __init__(self, *children: Kernel, **keywords: Any) -> None:
        super().__init__(**keywords)
        if not children or not all(isinstance(child, Kernel) for child in children):
            raise TypeError(f"{type(self).__name__} takes kernels, not {children!r}.")
        self._set(children=children)
        check_tree(self)

    def _amplitude(self) -> Amplitude:
        amplitudes = [child._amplitude() for child in self.children]
        if not self.additive:
            return max(amplitudes)
        return Amplitude.FIXED if Amplitude.FIXED in amplitudes else max(*amplitudes, Amplitude.SUM)

    def _bind_terms(self, context: Context, variance: float, **changes: Any) -> tuple[Kernel, ...]:
        """Bind children that are added, each with this expected variance.

        Where another factor carries the variance, the terms have one too many. Unless one of them is fixed
        already, one is held at 1.
        """
        amplitudes, held = [child._amplitude() for child in self.children], None
        if context.unit_variance and Amplitude.FIXED not in amplitudes:
            held = amplitudes.index(Amplitude.DEFAULT) if Amplitude.DEFAULT in amplitudes else 0
        changes["expected_variance"] = 1.0 if context.unit_variance else variance
        return tuple(
            child.bind(context.child(k, unit_variance=k == held, **changes))
            for k, child in enumerate(self.children)
        )

    def _bind_only_child(self, context: Context, **changes: Any) -> Self:
        return self._with(children=(self.children[0].bind(context.child(0, **changes)),))

    def component(self, *names: str) -> Kernel | None:
        """For a rule that is linear in each child: the same rule, with that child's component in its place."""
        if self.name in names:
            return self
        parts = {
            k: part for k, child in enumerate(self.children) if (part := child.component(*names)) is not None
        }
        if len(parts) > 1:
            raise ValueError(
                f"Some of the components {list(names)} are factors of one term, so they do not add up."
            )
        if not parts:
            return None
        return self._with(children=tuple(parts.get(k, child) for k, child in enumerate(self.children)))

    def _arguments(self) -> list[str]:
        return [*map(repr, self.children), *super()._arguments()]


class _Operation(Composite):
    """Any number of kernels under one arithmetic operator."""

    combine: ClassVar[Callable]
    sign: ClassVar[str]
    own_terms = 0

    @property
    def _is_plain(self) -> bool:
        return self.name is None and self.columns is None and self.by is None

    @classmethod
    def of(cls, *operands: Any) -> Kernel:
        """Join kernels. A number, a Prior or a PyMC variable stands for a Constant."""
        children: list[Kernel] = []
        for operand in operands:
            if type(operand) is cls and operand._is_plain:
                children.extend(operand.children)
            elif isinstance(operand, Kernel):
                children.append(operand)
            elif isinstance(operand, BaseCovariance):
                raise TypeError("Convert PyMC's covariance function with bg.from_pymc before you combine it.")
            else:
                children.append(Constant(variance=operand))
        return cls(*children)

    def _pair(self, x1: Variable, x2: Variable, same: Variable) -> Variable:
        return functools.reduce(type(self).combine, (child.pair(x1, x2, same) for child in self.children))

    def level(self, x: Variable) -> Variable:
        return functools.reduce(type(self).combine, (child.level(self.select(x)) for child in self.children))

    def __repr__(self) -> str:
        if not self._is_plain:
            return super().__repr__()
        return self.sign.join(
            f"({child!r})" if isinstance(child, Sum) and child._is_plain else repr(child)
            for child in self.children
        )


class Sum(_Operation):
    """Independent functions, added. `k1 + k2` makes one.

    ::

        k(x, x') = k1(x, x') + k2(x, x') + ...

    Parameters
    ----------
    *children : Kernel
        The terms.
    columns : str, int or list, optional
        The columns to read, by name or position. All by default.
    by : str or int, optional
        A column of labels. Each group then gets an independent function.
    name : str, optional
        Prefixes the hyperparameters, and names the term as a component.

    Examples
    --------
    >>> bg.Sum(bg.Matern52(), bg.Periodic(period=12))
    Matern52() + Periodic(period=12)
    """

    combine, sign = operator.add, " + "
    additive = True

    def component(self, *names: str) -> Kernel | None:
        if self.name in names:
            return self
        parts = [part for child in self.children if (part := child.component(*names)) is not None]
        return self._with(children=tuple(parts)) if parts else None

    def _bind(self, context: Context) -> Self:
        count = len(self.children)
        variance, terms = context.expected_variance / count**2, context.terms * count
        children = self._bind_terms(context, variance, terms=terms, added_to_mean=context.added_to_mean)
        return self._with(children=children)

    def _spectral_density(self, omega: Variable) -> Variable:
        return sum(child._spectral_density(omega) for child in self.children)


class Product(_Operation):
    """Kernels that modulate each other, as a season that slowly changes. `k1 * k2` makes one.

    ::

        k(x, x') = k1(x, x') × k2(x, x') × ...

    One factor carries the variance, and the other variances that are left out are 1.

    Parameters
    ----------
    *children : Kernel
        The factors.
    columns : str, int or list, optional
        The columns to read, by name or position. All by default.
    by : str or int, optional
        A column of labels. Each group then gets an independent function.
    name : str, optional
        Prefixes the hyperparameters, and names the term as a component.

    Examples
    --------
    >>> bg.Product(bg.Periodic(period=12), bg.Matern52())
    Periodic(period=12) * Matern52()
    """

    combine, sign = operator.mul, " * "

    def _bind(self, context: Context) -> Self:
        amplitudes = [child._amplitude() for child in self.children]
        carrier = amplitudes.index(max(amplitudes))
        schema, repeating = context.schema, [child for child in self.children if child.repeats]
        periodic = {schema.names[k] for child in repeating for k in child.positions(schema)}
        context = replace(context, periodic_columns=context.periodic_columns | periodic)

        # The carrier binds last, since its default prior makes up for the variance of the other factors.
        others = [
            child.bind(context.child(k, unit_variance=True))
            for k, child in enumerate(self.children)
            if k != carrier
        ]
        variance = context.expected_variance / np.prod([context.typical_variance(other) for other in others])
        if periodic and not context.unit_variance and any(child.decays for child in self.children):
            variance *= context.terms**2  # A pattern that outlasts the data shows only part of its variance.
        bound = self.children[carrier].bind(context.child(carrier, expected_variance=variance))
        return self._with(children=(*others[:carrier], bound, *others[carrier:]))

    def _spectral_density(self, omega: Variable) -> Variable:
        others = [child for child in self.children if not isinstance(child, Constant)]
        if len(others) != 1:
            raise NotImplementedError(
                "A product has a power spectral density only as a multiple of one kernel."
            )
        multiples = [child.variance for child in self.children if isinstance(child, Constant)]
        return functools.reduce(operator.mul, multiples, others[0]._spectral_density(omega))


class _Nonlinear(Composite):
    """A function of one kernel's value. It has no additive parts, and cannot carry a product's variance."""

    def outer(self, value: Variable) -> Variable:
        raise NotImplementedError

    def _amplitude(self) -> Amplitude:
        return Amplitude.FIXED

    def component(self, *names: str) -> Kernel | None:
        return self if self.name in names else None

    def _pair(self, x1: Variable, x2: Variable, same: Variable) -> Variable:
        return self.outer(self.children[0].pair(x1, x2, same))


class Exp(_Nonlinear):
    """exp(k)."""

    def outer(self, value: Variable) -> Variable:
        return pt.exp(value)

    def _bind(self, context: Context) -> Self:
        return self._bind_only_child(context, expected_variance=0.5, unit_variance=False)


class Polynomial(_Nonlinear):
    """c0 + c1 k + c2 k² + ..., for fixed coefficients that are not negative."""

    def __init__(self, kernel: Kernel, coefficients: Sequence[float], **keywords: Any) -> None:
        values = np.trim_zeros(np.ravel(as_numbers(coefficients, "coefficients")), "b")
        if len(values) < 2 or not np.all((values >= 0) & np.isfinite(values)):
            raise ValueError(
                f"Coefficients must be non-negative, with a power of k among them: {coefficients!r}."
            )
        check_degree(len(values) - 1)
        self.coefficients = values
        super().__init__(kernel, **keywords)

    @property
    def own_terms(self) -> int:  # type: ignore[override]
        return int(np.count_nonzero(self.coefficients))

    def outer(self, value: Variable) -> Variable:
        """Horner's rule, in which one power steps over each run of zero coefficients."""
        total, degree = self.coefficients[-1], len(self.coefficients) - 1
        for lower in reversed(np.flatnonzero(self.coefficients[:-1]).tolist()):
            total = total * value ** (degree - lower) + self.coefficients[lower]
            degree = lower
        return total * value**degree

    def _amplitude(self) -> Amplitude:
        is_power = self.own_terms == 1  # Only then does scaling the kernel scale the whole.
        return self.children[0]._amplitude() if is_power else Amplitude.FIXED

    def _bind(self, context: Context) -> Self:
        if context.unit_variance:
            held = self._amplitude() is not Amplitude.FIXED
            return self._bind_only_child(context, expected_variance=1.0, unit_variance=held)
        degree = len(self.coefficients) - 1
        variance = (context.expected_variance / self.coefficients[-1]) ** (1 / degree)
        return self._bind_only_child(context, expected_variance=variance)

    def _arguments(self) -> list[str]:
        kernel, *rest = super()._arguments()
        return [kernel, show(self.coefficients), *rest]


class _WithFunction(Composite):
    def __init__(self, kernel: Kernel, function: Callable[[Variable], Variable], **keywords: Any) -> None:
        super().__init__(kernel, **keywords)
        if not callable(function):
            raise TypeError(f"{type(self).__name__} takes a function of the inputs, not {function!r}.")
        self.function = function

    def _arguments(self) -> list[str]:
        kernel, *rest = super()._arguments()
        return [kernel, show(self.function), *rest]


class Scaled(_WithFunction):
    """f(x) k(x, x') f(x'): a function whose amplitude varies with the inputs."""

    def _factor(self, x: Variable) -> Variable:
        return per_row(self.function, x)

    def _pair(self, x1: Variable, x2: Variable, same: Variable) -> Variable:
        return self._factor(x1) * self.children[0].pair(x1, x2, same) * self._factor(x2)

    def level(self, x: Variable) -> Variable:
        x = self.select(x)
        return pt.mean(pt.sqr(self._factor(x))) * self.children[0].level(x)

    def _bind(self, context: Context) -> Self:
        factors = try_on_data(self.function, self._factor, context.X, context.registry)
        mean_square = np.mean(factors**2) or 1.0
        return self._bind_only_child(context, expected_variance=context.expected_variance / mean_square)


class _OnWarpedInputs(Composite):
    """One kernel, on the points that `_warp` makes of the inputs."""

    def _warp(self, x: Variable) -> Variable:
        raise NotImplementedError

    def _pair(self, x1: Variable, x2: Variable, same: Variable) -> Variable:
        return self.children[0].pair(self._warp(x1), self._warp(x2), same)

    def level(self, x: Variable) -> Variable:
        return self.children[0].level(self._warp(self.select(x)))

    def _as_call(self, arguments: str) -> str:
        (child,) = self.children
        kernel = f"({child!r})" if isinstance(child, _Operation) else repr(child)
        named = f".named({self.name!r})" if self.name else ""
        return f"{kernel}.warp({arguments}){named}"


class Warped(_WithFunction, _OnWarpedInputs):
    """k(φ(x), φ(x')). The default priors of k are scaled to the warped inputs."""

    def _warp(self, x: Variable) -> Variable:
        points = pt.as_tensor(self.function(x)).astype("float64")
        return points[:, None] if points.ndim == 1 else points

    def _bind(self, context: Context) -> Self:
        X = try_on_data(self.function, self._warp, context.X, context.registry)
        schema = Schema(tuple(Column(f"feature{k}") for k in range(X.shape[1])), named=False)
        return self._bind_only_child(context, X=X, schema=schema)


class Logarithmic(_OnWarpedInputs):
    """A kernel on the logarithms of the columns `along`, and on the other columns as they are."""

    def __init__(self, kernel: Kernel, along: Any = None, **keywords: Any) -> None:
        super().__init__(kernel, **keywords)
        self.along = None if along is None else as_columns(along)

    def _logged(self, schema: Schema) -> list[int]:
        numbers = [k for k, column in enumerate(schema.columns) if column.kind == "number"]
        if self.along is None:
            read = self.children[0].columns
            return [k for k in numbers if read is None or k in map(schema.position, read)]
        chosen = [schema.position(column) for column in self.along]
        if not set(chosen) <= set(numbers):
            raise ValueError(f"Only plain numbers have a logarithm, and {list(self.along)} holds others.")
        return chosen

    def roles(self, schema: Schema) -> dict[str, Role]:
        return {schema.names[k]: "positive" for k in self._logged(schema)}

    def _warp(self, x: Variable) -> Variable:
        logged = np.array(self.along, dtype=float)  # Once bound, it has a flag for each column.
        return logged * pt.log(logged * x + (1 - logged)) + (1 - logged) * x

    def _bind(self, context: Context) -> Self:
        logged, X = self._logged(context.schema), context.X.copy()
        X[:, logged] = np.log(X[:, logged])
        bound = self._bind_only_child(context, X=X, added_to_mean=context.added_to_mean)
        return bound._with(along=tuple(k in logged for k in range(X.shape[1])))

    def __repr__(self) -> str:
        return self._as_call("'log'" if self.along is None else f"'log', columns={list(self.along)!r}")


class OnCalendar(_OnWarpedInputs):
    """A kernel on dates in this `unit`, "local_time" or "months", and on the other columns as they are."""

    schema: Schema  # Of the columns that it is given, once bound.

    def __init__(self, kernel: Kernel, unit: str, **keywords: Any) -> None:
        super().__init__(kernel, **keywords)
        self.unit = unit

    def _converted(self, points: Any, schema: Schema) -> list:
        """Each column of an array or of a PyTensor matrix."""
        converted = []
        for k, column in enumerate(schema.columns):
            x = points[:, k]
            if column.kind == "date":
                x = clock.local_time(column.timezone)(x)
                x = clock.months()(x) if self.unit == "months" else x
            converted.append(x)
        return converted

    def _warp(self, x: Variable) -> Variable:
        return pt.stack(self._converted(x, self.schema), axis=1)

    def _bind(self, context: Context) -> Self:
        schema = context.schema
        if all(column.kind != "date" for column in schema.columns):
            raise ValueError(f"The warp {self.unit!r} needs a column of dates, and {schema.names} has none.")
        kind: Kind = "number" if self.unit == "months" else "date"
        columns = tuple(Column(c.name, kind) if c.kind == "date" else c for c in schema.columns)
        X = np.column_stack(self._converted(context.X, schema))
        bound = self._bind_only_child(
            context, X=X, schema=replace(schema, columns=columns), added_to_mean=context.added_to_mean
        )
        return bound._with(schema=schema)

    def __repr__(self) -> str:
        return self._as_call(repr(self.unit))

"""The rules that build kernels from kernels."""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from bayesgp._utils.checks import as_numbers, show
from bayesgp.data import Column, Schema
from bayesgp.kernels.base import Context, Kernel
from bayesgp.kernels.basic import Constant
from bayesgp.kernels.functions import per_row, try_on_data
from bayesgp.kernels.limits import check_degree, check_tree
from bayesgp.kernels.stationary import Stationary


class Composite(Kernel):
    """A kernel made of others. It has no variance of its own."""

    variance: Any = None
    round_off = 1.0
    additive: ClassVar[bool] = False  # Whether its children are added, so that each needs a scale.

    def __init__(self, *children: Kernel, **keywords: Any) -> None:
        super().__init__(**keywords)
        if not children or not all(isinstance(child, Kernel) for child in children):
            raise TypeError(f"{type(self).__name__} takes kernels, not {children!r}.")
        vars(self)["children"] = children
        check_tree(self)

    def carries_scale(self) -> int:
        ranks = [child.carries_scale() for child in self.children]
        if self.additive:
            return max(*ranks, 2) if all(ranks) else 0
        return max(ranks)

    def component(self, name: str) -> Kernel | None:
        """Right for a rule that is linear in each of its children."""
        if self.name == name:
            return self
        for k, child in enumerate(self.children):
            if (part := child.component(name)) is not None:
                return self._with(children=(*self.children[:k], part, *self.children[k + 1 :]))
        return None

    def _arguments(self) -> list[str]:
        return [*map(repr, self.children), *super()._arguments()]


class _Chain(Composite):
    combine: ClassVar[Callable]
    sign: ClassVar[str]
    own_terms = 0

    @classmethod
    def of(cls, *operands: Any) -> Kernel:
        """Join kernels. A number, a Prior or a PyMC variable stands for a Constant."""
        children: list[Kernel] = []
        for operand in operands:
            plain = type(operand) is cls and operand.name is None and operand.columns is None
            kernel = operand if isinstance(operand, Kernel) else Constant(variance=operand)
            children.extend(kernel.children if plain else [kernel])
        return cls(*children)

    def _pair(self, x1: Variable, x2: Variable, same: Variable) -> Variable:
        return functools.reduce(type(self).combine, (child.pair(x1, x2, same) for child in self.children))

    def level(self, x: Variable) -> Variable:
        return functools.reduce(type(self).combine, (child.level(self.select(x)) for child in self.children))

    def __repr__(self) -> str:
        if self.name or self.columns:
            return super().__repr__()
        return self.sign.join(
            f"({c!r})" if isinstance(c, Sum) and not c.name else repr(c) for c in self.children
        )


class Sum(_Chain):
    """k1 + k2 + ...: independent functions, added."""

    combine, sign = operator.add, " + "
    additive = True

    def component(self, name: str) -> Kernel | None:
        if self.name == name:
            return self
        parts = [part for child in self.children if (part := child.component(name)) is not None]
        return self._with(children=tuple(parts)) if parts else None

    def _bind(self, context: Context) -> Self:
        count, ranks = len(self.children), [child.carries_scale() for child in self.children]
        # Under another factor's scale, holding one term at 1 removes the redundancy.
        held = ranks.index(1) if context.pinned and all(ranks) and 1 in ranks else 0
        shared: dict[str, Any] = {"share": context.share / count**2, "terms": context.terms * count}
        if context.pinned:
            shared["share"] = 1.0
        pins = [context.pinned and all(ranks) and k == held for k in range(count)]
        shared["beside_mean"] = context.beside_mean
        children = [c.bind(context.child(k, pinned=pins[k], **shared)) for k, c in enumerate(self.children)]
        return self._with(children=tuple(children))


class Product(_Chain):
    """k1 × k2 × ...: one factor carries the scale, and other variances that are left out are 1."""

    combine, sign = operator.mul, " * "

    def _bind(self, context: Context) -> Self:
        ranks = [child.carries_scale() for child in self.children]
        carrier, names = ranks.index(max(ranks)), context.schema.names
        cycles = {
            names[k] for child in self.children if child.repeats for k in child.positions(context.schema)
        }
        context = replace(context, cycles=context.cycles | cycles)
        bound = {
            k: c.bind(context.child(k, pinned=True)) for k, c in enumerate(self.children) if k != carrier
        }
        share = context.share / np.prod([context.size(other) for other in bound.values()])
        if cycles and not context.pinned and any(isinstance(c, Stationary) for c in self.children):
            share *= context.terms**2  # A pattern that outlasts the data shows only part of its variance.
        bound[carrier] = self.children[carrier].bind(context.child(carrier, share=share))
        return self._with(children=tuple(bound[k] for k in sorted(bound)))


class _Nonlinear(Composite):
    """A function of one kernel's value. It has no additive parts, and no scale to give away."""

    def outer(self, value: Variable) -> Variable:
        raise NotImplementedError

    def carries_scale(self) -> int:
        return 0

    def component(self, name: str) -> Kernel | None:
        return self if self.name == name else None

    def _pair(self, x1: Variable, x2: Variable, same: Variable) -> Variable:
        return self.outer(self.children[0].pair(x1, x2, same))


class Exp(_Nonlinear):
    """exp(k)."""

    def outer(self, value: Variable) -> Variable:
        return pt.exp(value)

    def _bind(self, context: Context) -> Self:
        return self._with(children=(self.children[0].bind(context.child(0, share=0.5, pinned=False)),))


class Polynomial(_Nonlinear):
    """c0 + c1 k + c2 k² + ..., for fixed coefficients that are not negative."""

    def __init__(self, kernel: Kernel, coefficients: Sequence[float], **keywords: Any) -> None:
        self.coefficients = np.trim_zeros(np.ravel(as_numbers(coefficients, "coefficients")), "b")
        if len(self.coefficients) < 2 or not np.all(
            (self.coefficients >= 0) & np.isfinite(self.coefficients)
        ):
            raise ValueError(
                f"Coefficients must be non-negative, with a power of k among them: {coefficients!r}."
            )
        check_degree(len(self.coefficients) - 1)
        super().__init__(kernel, **keywords)

    @property
    def own_terms(self) -> int:  # type: ignore[override]
        return int(np.count_nonzero(self.coefficients))

    def outer(self, value: Variable) -> Variable:
        """Horner's rule, in which one power steps over each run of zero coefficients."""
        total, degree = self.coefficients[-1], len(self.coefficients) - 1
        for lower in np.flatnonzero(self.coefficients[:-1])[::-1].tolist():
            total, degree = total * value ** (degree - lower) + self.coefficients[lower], lower
        return total * value**degree

    def carries_scale(self) -> int:
        return self.children[0].carries_scale() if np.count_nonzero(self.coefficients) == 1 else 0

    def _bind(self, context: Context) -> Self:
        pinned = context.pinned and self.carries_scale() > 0
        share = (
            1.0
            if context.pinned
            else (context.share / self.coefficients[-1]) ** (1 / (len(self.coefficients) - 1))
        )
        return self._with(children=(self.children[0].bind(context.child(0, share=share, pinned=pinned)),))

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

    def _pair(self, x1: Variable, x2: Variable, same: Variable) -> Variable:
        return per_row(self.function, x1) * self.children[0].pair(x1, x2, same) * per_row(self.function, x2)

    def level(self, x: Variable) -> Variable:
        x = self.select(x)
        return pt.mean(pt.sqr(per_row(self.function, x))) * self.children[0].level(x)

    def _bind(self, context: Context) -> Self:
        size = np.mean(
            try_on_data(self.function, functools.partial(per_row, self.function), context.X, context.registry)
            ** 2
        )
        return self._with(
            children=(self.children[0].bind(context.child(0, share=context.share / (size or 1.0))),)
        )


class Warped(_WithFunction):
    """k(φ(x), φ(x')). The default priors of k are scaled to the warped inputs."""

    def _warp(self, x: Variable) -> Variable:
        points = pt.as_tensor(self.function(x)).astype("float64")
        return points[:, None] if points.ndim == 1 else points

    def _pair(self, x1: Variable, x2: Variable, same: Variable) -> Variable:
        return self.children[0].pair(self._warp(x1), self._warp(x2), same)

    def level(self, x: Variable) -> Variable:
        return self.children[0].level(self._warp(self.select(x)))

    def _bind(self, context: Context) -> Self:
        X = try_on_data(self.function, self._warp, context.X, context.registry)
        schema = Schema(tuple(Column(f"feature{k}") for k in range(X.shape[1])), named=False)
        return self._with(children=(self.children[0].bind(context.child(0, X=X, schema=schema)),))

"""Kernels on labels: `Group`, and what `by=` and a column of categories make of any other kernel."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import pytensor.tensor as pt
from pytensor.graph import Variable

from bayesgp.data import Schema
from bayesgp.data.columns import Role
from bayesgp.kernels.base import Composite, Constant, Kernel, Product, Sum, Warped
from bayesgp.kernels.binding import Context
from bayesgp.priors import defaults

OFFSETS = "categories"  # The name of the component that holds the categories' own offsets.
_UNIT = {"variance": pt.constant(1.0, dtype="float64")}


def same_label(x1: Variable, x2: Variable) -> Variable:
    """1 or 0 for each column of codes, which are whole numbers."""
    return pt.maximum(1 - pt.sqr(x1 - x2), 0.0)


class Group(Kernel):
    """An independent level for each label in one column, such as a subject or a site: a random intercept.

    ::

        k(x, x') = variance where the two labels are equal, and otherwise 0

    In prediction, a label that the data lack is a new group. For a whole function in each group, give any
    kernel `by=`.

    Parameters
    ----------
    columns : str or int
        The one column of labels.
    variance, sd : hyperparameter, optional
        The variance between the groups' levels, or its square root. Give at most one.
    by : str or int, optional
        A column of labels. Each group then gets an independent function.
    name : str, optional
        Prefixes the hyperparameters, and names the term as a component.

    Examples
    --------
    >>> bg.Matern52(columns="week") + bg.Group("subject")
    Matern52(columns=['week']) + Group(columns=['subject'])
    """

    categorical = True
    round_off = 1.0

    def __init__(self, columns: str | int, **keywords: Any) -> None:
        super().__init__(columns=columns, **keywords)
        if len(self.columns or ()) != 1:
            raise ValueError(
                f"Group reads one column of labels, not {columns!r}. Add one for each for crossed groups, or multiply them for nested ones."
            )

    def formula(self, x1: Variable, x2: Variable) -> Variable:
        return same_label(x1, x2)[..., 0]

    def level(self, x: Variable) -> Variable:
        return self.variance


class _Related(Kernel):
    """exp(-Σ distance²), over the columns in which two points have different categories. It is made bound."""

    categorical = True
    round_off = 1.0
    distance: Variable

    def formula(self, x1: Variable, x2: Variable) -> Variable:
        return pt.exp(pt.sum((same_label(x1, x2) - 1) * pt.sqr(self.distance), axis=-1))

    def level(self, x: Variable) -> Variable:
        return self.variance


class _Offsets(Kernel):
    """A level for each category of each column, with one of the `variances` for each column. It is made bound."""

    categorical = True
    round_off = 1.0
    variances: Variable

    def formula(self, x1: Variable, x2: Variable) -> Variable:
        return pt.sum(same_label(x1, x2) * self.variances, axis=-1)

    def level(self, x: Variable) -> Variable:
        return pt.sum(self.variances)


class _Labelled(Composite):
    """Stands for its child until they are bound. Then it multiplies that by a factor for `by`, and one for `related`."""

    related: Sequence[int]

    def positions(self, schema: Schema) -> list[int]:
        return self.children[0].positions(schema)

    def bind(self, context: Context) -> Any:
        within_groups = context.within_groups or self.by is not None
        factors = [self.children[0].bind(replace(context, added_to_mean=False, within_groups=within_groups))]
        if self.by is not None:
            factors.append(Group(0)._with(_UNIT, columns=(context.schema.position(self.by),)))
        if self.related:
            coords = {f"{context.prefix}category_column": context.schema.subset(self.related).names}
            default = defaults.category_distance(len(self.related))
            distance = context.registry.add(f"{context.prefix}category_distance", None, default, coords)
            factors.append(_Related()._with(_UNIT, columns=tuple(self.related), distance=distance))
        return Product(*factors)


def _expanded(kernel: Kernel, schema: Schema, reserved: Collection[str], related: set[str]) -> Kernel:
    """With `_Labelled` around each part that has `by` or reads categories, whose names are added to `related`."""
    part, labels = kernel._with(by=None), []
    if kernel.children and not isinstance(kernel, Warped):
        own = schema.subset(kernel.positions(schema))
        part = part._with(
            children=tuple(_expanded(child, own, reserved, related) for child in kernel.children)
        )
    elif isinstance(kernel, Warped):
        if kernel.children[0].categorical_columns():
            raise ValueError(
                "A warp's function leaves no labels to read. Multiply or add them outside the warp."
            )
    elif kernel.reads_columns and not kernel.categorical:
        read = [k for k, name in enumerate(schema.names) if name not in reserved]
        if kernel.columns is not None:
            read = [schema.position(column) for column in kernel.columns]
        labels = [k for k in read if schema.columns[k].kind == "category"]
        if len(labels) == len(read):  # Nothing else is left for it to vary along.
            part = Constant(name=kernel.name)._with({key: kernel.settings[key] for key in ("variance", "sd")})
        elif labels and kernel.columns is not None:
            part = part._with(columns=tuple(schema.names[k] for k in read if k not in labels))
        labels = [k for k in labels if len(schema.columns[k].categories) > 1]
        related.update(schema.names[k] for k in labels)
    if kernel.by is None and not labels:
        return part
    return _Labelled(part)._with(by=kernel.by, related=labels, repeats=part.repeats, decays=part.decays)


def bind_with_labels(kernel: Kernel, context: Context, covariates: Collection[str] = ()) -> Kernel:
    """`kernel.bind`, in which the categories that it reads get related functions, and offsets of their own.

    Unless they are among its `columns`, a kernel leaves alone those that another part names, and the `covariates`.
    """
    schema, related = context.schema, set[str]()
    named = {schema.names[schema.position(column)] for column in kernel.categorical_columns()}
    named |= {name for name in covariates if schema.columns[schema.position(name)].kind == "category"}
    bound = _expanded(kernel, schema, named, related).bind(context)
    if not (columns := [k for k, name in enumerate(schema.names) if name in related - named]):
        return bound
    default = defaults.variance(context.expected_variance / (4 * len(columns)), terms=2)
    coords = {"category_column": schema.subset(columns).names}
    variances = context.registry.add("category_variance", None, default, coords, "variance")
    return Sum(bound, _Offsets(name=OFFSETS)._with(_UNIT, columns=tuple(columns), variances=variances))


def column_roles(kernel: Kernel, schema: Schema) -> dict[str, Role]:
    """Of all its parts. A column holds groups if nothing but `Group` and `by` name it."""
    nodes = [node for _, node in kernel.walk()]
    closed = {c for node in nodes if node.categorical and type(node) is not Group for c in node.columns}
    roles: dict[str, Role] = {
        schema.names[schema.position(c)]: "group" for c in kernel.categorical_columns() - closed
    }

    def visit(node: Kernel, given: Schema) -> None:
        if node.children:
            given = given.subset(node.positions(given))
        roles.update(node.roles(given))
        for child in () if isinstance(node, Warped) else node.children:
            visit(child, given)

    visit(kernel, schema)
    return roles

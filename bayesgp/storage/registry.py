"""The classes that a file can hold, and the fields that it keeps of each.

The names in quotes are the file format, and never change. To save

- a new class, give it a line;
- a new attribute, add `Field("by", default=None)`, which files that lack it then take;
- an attribute that was renamed, write `Field("old_name", attribute="new_name")`.

A kernel or a likelihood also saves a setting for each `Parameter` that it declares, and a kernel its children.
"""

from dataclasses import dataclass
from typing import Any

from bayesgp.data import Column, Schema
from bayesgp.kernels.base import (
    Constant,
    Exp,
    Kernel,
    Logarithmic,
    OnCalendar,
    Polynomial,
    Product,
    Scaled,
    Sum,
    Warped,
)
from bayesgp.kernels.basic import White
from bayesgp.kernels.categories import Group
from bayesgp.kernels.changepoint import Changepoint
from bayesgp.kernels.conversion import OntoCircles, Shift
from bayesgp.kernels.coregion import Coregion
from bayesgp.kernels.dot_product import Linear, NeuralNetwork
from bayesgp.kernels.oscillator import SHO
from bayesgp.kernels.periodic import Cosine, Periodic
from bayesgp.kernels.spectral import SpectralMixture
from bayesgp.kernels.stationary import ExpQuad, Matern12, Matern32, Matern52, RatQuad, Stationary
from bayesgp.kernels.walks import IntegratedRandomWalk, RandomWalk
from bayesgp.likelihoods.families import (
    Bernoulli,
    Binomial,
    Gamma,
    Gaussian,
    NegativeBinomial,
    Poisson,
    StudentT,
)
from bayesgp.likelihoods.known import FunctionValues
from bayesgp.likelihoods.noise import VaryingNoise
from bayesgp.model.specification import Specification
from bayesgp.priors import Around, Default
from bayesgp.solvers.dense.solver import Dense
from bayesgp.solvers.grouped.solver import Grouped
from bayesgp.solvers.inducing.solver import Inducing
from bayesgp.solvers.kronecker.solver import Kronecker
from bayesgp.solvers.state_space.solver import StateSpace
from bayesgp.solvers.vecchia.solver import Vecchia

NO_DEFAULT = object()


@dataclass
class Field:
    """A value under `key` in the file, which the object holds as `attribute`, by default of the same name.

    A field that has its `default` is not written, so an object that does not use it is saved as it always was.
    """

    key: str
    attribute: str = ""
    default: Any = NO_DEFAULT

    def __post_init__(self) -> None:
        self.attribute = self.attribute or self.key


class Saved:
    """A class, its name in a file, and its fields. A field that is only a name is always written."""

    def __init__(self, name: str, kind: Any, *fields: str | Field) -> None:
        self.name, self.kind = name, kind
        self.fields = [Field(field) if isinstance(field, str) else field for field in fields]


_KERNEL = ("columns", "name", "isotropic", Field("by", default=None))
_STATIONARY = (*_KERNEL, Field("metric", default=None))

KERNELS = [
    Saved("Kernel", Kernel, *_KERNEL),  # Users' own classes are described by the nearest base class here.
    Saved("Stationary", Stationary, *_STATIONARY),
    Saved("ExpQuad", ExpQuad, *_STATIONARY),
    Saved("Matern12", Matern12, *_STATIONARY),
    Saved("Matern32", Matern32, *_STATIONARY),
    Saved("Matern52", Matern52, *_STATIONARY),
    Saved("RatQuad", RatQuad, *_STATIONARY),
    Saved("Periodic", Periodic, *_KERNEL),
    Saved("Cosine", Cosine, *_KERNEL),
    Saved("SHO", SHO, *_KERNEL),
    Saved("SpectralMixture", SpectralMixture, *_KERNEL, "components"),
    Saved("Linear", Linear, *_KERNEL, "A"),
    Saved("NeuralNetwork", NeuralNetwork, *_KERNEL),
    Saved("RandomWalk", RandomWalk, *_KERNEL),
    Saved("IntegratedRandomWalk", IntegratedRandomWalk, *_KERNEL),
    Saved("Constant", Constant, *_KERNEL),
    Saved("White", White, *_KERNEL),
    Saved("Coregion", Coregion, *_KERNEL, "B"),
    Saved("Group", Group, *_KERNEL),
    Saved("Logarithmic", Logarithmic, *_KERNEL, "along"),
    Saved("OnCalendar", OnCalendar, *_KERNEL, "unit"),
    Saved("Changepoint", Changepoint, *_KERNEL, "along", "signs"),
    Saved("Sum", Sum, *_KERNEL),
    Saved("Product", Product, *_KERNEL),
    Saved("Exp", Exp, *_KERNEL),
    Saved("Polynomial", Polynomial, *_KERNEL, "coefficients"),
    Saved("Scaled", Scaled, *_KERNEL, "function"),
    Saved("Warped", Warped, *_KERNEL, "function"),
]

LIKELIHOODS = [
    Saved("Gaussian", Gaussian),
    Saved("StudentT", StudentT),
    Saved("Bernoulli", Bernoulli, "link"),
    Saved("Binomial", Binomial, "link"),
    Saved("Poisson", Poisson),
    Saved("NegativeBinomial", NegativeBinomial),
    Saved("Gamma", Gamma),
    Saved("FunctionValues", FunctionValues, "link"),
]

# These are built again by calling the class, with each attribute as a keyword.
RECORDS = [
    Saved("Column", Column, "name", "kind", "categories", "timezone", Field("role", default=None)),
    Saved("Schema", Schema, "columns", "named"),
    Saved("Default", Default, "mu", "sigma", "positive", "lower"),
    Saved("Around", Around, "median", "factor"),
    Saved("Shift", Shift, "origin"),
    Saved("OntoCircles", OntoCircles, "period", "ls"),
    Saved("VaryingNoise", VaryingNoise, "knots", "columns"),
    Saved("Dense", Dense),
    Saved("StateSpace", StateSpace, "tolerance", "harmonics"),
    Saved("Grouped", Grouped, "points", "chosen"),
    Saved("Kronecker", Kronecker),
    Saved("Vecchia", Vecchia, "neighbors", "weights", "adapt", Field("knots", default=None)),
    Saved("Inducing", Inducing, "points", "chosen", "names"),
]

SPECIFICATION = Saved(
    "GP",
    Specification,
    "kernel",
    "mean",
    "noise_variance",
    "solver",
    "noise_sd",
    "name",
    Field("likelihood", default=Gaussian()),
    Field("transform", default=None),
)

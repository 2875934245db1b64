"""A specification that has met its data: symbols for the hyperparameters, and graphs over them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.sharedvar import TensorSharedVariable

from bayesgp._compiler.arrays import LOG_TWO_PI
from bayesgp._compiler.graph import Evaluator, Values, is_random, sources
from bayesgp.data import Data, first_repeat, ties
from bayesgp.kernels.base import Context
from bayesgp.kernels.basic import White
from bayesgp.kernels.limits import check_formula
from bayesgp.kernels.structure import columns_read, output_columns
from bayesgp.likelihoods.noise import VaryingNoise, bind_noise
from bayesgp.model.means import bind_mean, learns_level
from bayesgp.model.specification import Specification
from bayesgp.priors import Default, Prior, defaults
from bayesgp.priors.hyperparameters import Hyperparameter, Registry
from bayesgp.solvers.base import Draw, Factorization, Plan, Solver, Target, Task
from bayesgp.solvers.choice import choose
from bayesgp.solvers.kronecker.solver import Kronecker

# The noise variance has a floor: this fraction of the kernel's variance for each row, which is ten times the
# round-off of a factorisation. It enters as √(noise² + floor²), so noise of any ordinary size is left alone.
_JITTER_PER_ROW, _MOST_JITTER = 10 * np.finfo(float).eps, 1e-10
_MOST_LEVELS = 20  # More categories than this are groups that share a mean, and not outputs.
_OTHER_UNITS = 2.0  # Outputs whose sds differ by more than this factor cannot share one noise variance.


def _first_output(mean: Variable) -> Variable:
    return mean[..., 0] if mean.ndim else mean


@dataclass(frozen=True)
class Anchors:
    """What a model took from its surroundings when it was first bound, and keeps when it is built again.

    Whatever is left out is taken afresh.
    """

    choices: Mapping[str, Any] = field(default_factory=dict)  # See `Registry.anchor`.
    defaults: Mapping[str, Default] = field(default_factory=dict)
    jitter: float | None = None  # As a fraction of the kernel's variance.
    user_data: Sequence[np.ndarray] = ()  # The values of the `pm.Data` that the model reads.


class Problem:
    """Holds no PyMC model, and compiles nothing.

    `observations` has all the user's rows, and `data` those that count: copies are left out.
    """

    def __init__(
        self,
        spec: Specification,
        observations: Data,
        solver: Solver | None = None,
        anchors: Anchors | None = None,
    ) -> None:
        anchors = anchors or Anchors()
        data = observations.without_copies()
        self.spec, self.observations, self.data = spec, observations, data
        self.registry = Registry(anchors=dict(anchors.choices), defaults=anchors.defaults)
        self.renamed: dict[str, str] = {}  # Where a larger model already uses a name.
        self._wanted = solver or spec.solver
        self.X = self.registry.array("X", data.X, static=[1])
        self.y = self.registry.array("y_values", data.y, static=[1])

        found = output_columns(spec.kernel, data.inputs)
        few = [k for k in found if 1 < len(data.inputs.columns[k].categories) <= _MOST_LEVELS]
        levels = self.registry.anchor("output_columns", few)
        self.mean = bind_mean(spec.mean, data, self.registry, levels)
        residual = data.y - self.mean.rough
        self.scale, rough_scale = self._bind_output_scale(residual)
        self.registry.hyperparameters, of_outputs = [], self.registry.hyperparameters

        self.flat = not np.abs(residual).max() > 1e-14 * np.abs(data.y).max()
        residual = residual / rough_scale
        total = 1.0 if self.flat else float(np.mean(residual**2))
        prefixes, mean_learned = spec.kernel.prefixes(), learns_level(spec.mean)
        context = Context(
            self.registry, data.X, data.inputs, residual, total, prefixes, mean_learned=mean_learned
        )
        self.kernel = spec.kernel.bind(context)
        self.noise = bind_noise(
            *self._noise_setting(levels, residual), data, self.registry, total, self._rounding(rough_scale)
        )
        self.registry.hyperparameters += of_outputs

        round_off = max(node.round_off for _, node in self.kernel.walk())
        self.relative_jitter = anchors.jitter or min(_JITTER_PER_ROW * data.rows * round_off, _MOST_JITTER)
        self.floor = self.registry.array("jitter", self.relative_jitter) * self.kernel.level(self.X)
        self.stated_noise = self.noise.at(self.X)
        if data.yerr is not None:
            errors = data.yerr if np.ptp(data.yerr) else data.yerr[0]  # Some solvers need equal noise.
            self.stated_noise += self.registry.array("yerr_squared", errors**2)
        both = self.stated_noise + self.floor  # Dividing by it keeps the squares in range, in any units.
        self.row_noise = pt.atleast_1d(
            both * pt.sqrt(pt.sqr(self.stated_noise / both) + pt.sqr(self.floor / both))
        )
        self.row_mean = self.mean.at(self.X)
        self.task = Task(data, Target(self.kernel, data.X.shape[1]), noise_varies=self.stated_noise.ndim > 0)
        self.user_data = self._frozen_user_data(anchors.user_data)

    @classmethod
    def to_fit(
        cls, spec: Specification, data: Data, solver: Solver | None = None, anchors: Anchors | None = None
    ) -> "Problem":
        """A checked problem, in which copies of rows count once if they would pull a learned noise to zero."""
        problem = cls(spec, data, solver, anchors)
        if (originals := problem._originals()) is not None:
            problem = cls(spec, replace(data, originals=originals), solver, anchors)
        return problem.check()

    @property
    def anchors(self) -> Anchors:
        priors = {h.name: h.default for h in self.learned}
        return Anchors(self.registry.anchors, priors, self.relative_jitter, list(self.user_data.values()))

    def with_solver(self, solver: Solver) -> "Problem":
        return Problem(self.spec, self.observations, solver, self.anchors)

    def _bind_output_scale(self, residual: np.ndarray) -> tuple[Variable | None, np.ndarray]:
        """The unit of each column of y, over that of the first, and a first guess at it.

        It is learned unless something that the user set is in the units of y, and so serves all columns.
        """
        spec, data, names = self.spec, self.data, self.data.outputs.names
        noise = spec.noise_variance if spec.noise_sd is None else spec.noise_sd
        noise_free = isinstance(noise, np.ndarray) and not noise.any()
        unitless = noise is None or isinstance(noise, VaryingNoise) or noise_free
        unitless = unitless and data.yerr is None and spec.kernel.has_default_scale()
        sds = np.sqrt(np.mean(residual**2, axis=0))
        constant = sds <= 1e-14 * np.abs(data.y).max(axis=0)
        if len(names) == 1 or constant.all() or not self.registry.anchor("scale_outputs", unitless):
            return None, np.ones(len(names))
        if constant.any():
            raise ValueError(f"y, column {names[constant.argmax()]!r}, is constant. Leave it out.")
        default = defaults.output_scale(sds[1:] / sds[0])
        later = self.registry.add("output_scale", None, default, {"later_output": names[1:]})
        return pt.concatenate([pt.ones(1), later.ravel()]), sds / sds[0]

    def _noise_setting(self, levels: Sequence[int], residual: np.ndarray) -> tuple[Any, Any]:
        """The noise variance and sd as set. Left out, outputs in different units each get their own."""
        spec, own = self.spec, []
        if spec.noise_variance is None and spec.noise_sd is None and not isinstance(spec.solver, Kronecker):
            variances = {k: defaults.category_variances(self.data.X[:, k], residual) for k in levels}
            unlike = [k for k, each in variances.items() if each.max() > _OTHER_UNITS**2 * each.min()]
            own = self.registry.anchor("noise_columns", unlike)
        if own:
            return VaryingNoise(columns=[self.data.inputs.names[k] for k in own]), None
        return spec.noise_variance, spec.noise_sd

    def _rounding(self, scale: np.ndarray) -> float:
        """The least noise that the rounding of y implies. Known errors include it already."""
        if self.data.yerr is not None:
            return 0.0
        return float(min([ties.rounding_variance(self.data.X, y) for y in self.data.y.T] / scale**2))

    def _originals(self) -> np.ndarray | None:
        """See `Data.originals`."""
        data, independent = (
            self.data,
            [node.variance for _, node in self.kernel.walk() if type(node) is White],
        )
        read = sources([self.stated_noise, *independent])
        learns_noise = any(is_random(v) for v in read) or any(h.symbol in read for h in self.learned)
        if not (learns_noise and self.mean.extends and self.noise.extends):
            return None
        columns = range(data.X.shape[1])
        if self.X not in sources([self.row_mean, self.stated_noise]):
            columns = sorted(columns_read(self.kernel, columns))  # type: ignore[assignment]
        known = data.X[:, columns] if data.yerr is None else np.column_stack([data.X[:, columns], data.yerr])
        originals = ties.find_originals(known, data.y)
        return None if np.array_equal(originals, np.arange(data.rows)) else originals

    def _frozen_user_data(self, earlier: Sequence[np.ndarray]) -> dict[Variable, np.ndarray]:
        """Copies of the `pm.Data` behind the model, so that a later `pm.set_data` leaves a fit alone."""
        read = ancestors([*self.task.covariance.sources, self.row_mean, self.row_noise, *self._prior_inputs])
        shared = [v for v in read if isinstance(v, TensorSharedVariable)]
        if len(earlier) != len(shared):
            earlier = [v.get_value() for v in shared]
        return dict(zip(shared, earlier, strict=True))

    def check(self) -> "Problem":
        """Refuse what cannot give a sound fit, before anything compiles."""
        if self.flat and any(h.setting is None and h.role in ("variance", "noise") for h in self.learned):
            cause = "There is only one row (1 sample)" if self.data.rows == 1 else "y is constant"
            raise ValueError(
                f"{cause}, so default priors have no scale. Give the variances priors or fixed values."
            )
        if self.noise.zero and not self.kernel.has(White):
            exact = np.flatnonzero(np.ones(self.data.rows) if self.data.yerr is None else self.data.yerr == 0)
            if len(exact) and (rows := first_repeat(self.data.X[exact][:, self.task.covariance.columns])):
                raise ValueError(
                    f"Rows {exact[rows[0]]} and {exact[rows[1]]} of X are equal in the columns that the kernel reads, which a model without noise "
                    "cannot fit. Remove one, or allow for noise."
                )
        check_formula(self.task.covariance.program, gradient=bool(self.unknowns))
        _ = self.plan
        return self

    @property
    def hyperparameters(self) -> list[Hyperparameter]:
        return self.registry.hyperparameters

    @property
    def learned(self) -> list[Hyperparameter]:
        return [h for h in self.hyperparameters if h.learned]

    @cached_property
    def solver(self) -> Solver:
        return choose(self._wanted, self.task, self.registry, learns=bool(self.unknowns))

    @cached_property
    def plan(self) -> Plan:
        return self.solver.prepare(self.task, self.registry)

    @cached_property
    def log_likelihood(self) -> Variable:
        # A single output goes as a vector, which leaves no transposes to compile.
        if self.data.y.shape[1] == 1:
            residual = (self.y.squeeze(1) - _first_output(self.row_mean))[:, None]
        else:
            residual = self.y - self.row_mean
        if self.scale is None:
            return self.plan.log_density(self.X, self.row_noise, residual)
        log_jacobian = -self.y.shape[0] * pt.sum(pt.log(self.scale))
        return self.plan.log_density(self.X, self.row_noise, residual / self.scale) + log_jacobian

    @cached_property
    def foreign(self) -> list[Variable]:
        """The user's own PyMC random variables that the likelihood reads."""
        found = [*self.task.covariance.sources, *sources([self.row_mean, self.row_noise])]
        return list(dict.fromkeys(filter(is_random, found)))

    @property
    def _prior_inputs(self) -> list[Variable]:
        params = [v for h in self.learned if isinstance(h.setting, Prior) for v in h.setting.params.values()]
        return [v for v in params if isinstance(v, Variable)]

    @property
    def foreign_in_priors(self) -> list[Variable]:
        return list(filter(is_random, sources(self._prior_inputs)))

    @cached_property
    def fixed(self) -> dict[Variable, np.ndarray]:
        """The value of every symbol that is not learned."""
        _ = self.plan  # It adds arrays of its own.
        settings = {h.symbol: h.setting for h in self.hyperparameters if isinstance(h.setting, np.ndarray)}
        return self.registry.arrays | settings

    @property
    def constant(self) -> float:
        """The third term of -log p(y), after the data fit and the complexity."""
        return self.data.y.size * LOG_TWO_PI / 2

    def label(self, name: str) -> str:
        """The name in the model and the posterior."""
        name = f"{self.spec.name}_{name}" if self.spec.name else name
        return self.renamed.get(name, name)

    @cached_property
    def unknowns(self) -> dict[str, Variable]:
        """What a posterior must hold for the GP to be determined, by name."""
        own = {self.label(h.name): h.symbol for h in self.learned}
        if both := [v.name for v in self.foreign if v.name in own]:
            raise ValueError(
                f"Your PyMC variable and the GP both use the name {both[0]!r}. Give the GP a `name`."
            )
        return own | {v.name: v for v in self.foreign}

    def values(self, point: Mapping[str, np.ndarray]) -> Values:
        learned = {variable: np.asarray(point[name]) for name, variable in self.unknowns.items()}
        return self.fixed | self.user_data | learned

    @cached_property
    def output_scale(self) -> Variable:
        return pt.constant(np.ones(self.data.y.shape[1])) if self.scale is None else self.scale

    @cached_property
    def _on_rows(self) -> Evaluator:
        return Evaluator([self.row_noise, self.row_mean, self.output_scale])

    def draw(self, point: Mapping[str, np.ndarray]) -> Draw:
        values = self.values(point)
        noise, mean, scale = self._on_rows(values)
        return Draw(values, noise, (self.data.y - mean) / scale, scale)

    @cached_property
    def _floor_and_noise(self) -> tuple[Evaluator, Evaluator]:
        return Evaluator([self.floor * pt.sqr(self.output_scale)]), Evaluator([self.stated_noise])

    def jitter(self, point: Mapping[str, np.ndarray]) -> np.ndarray:
        """The floor under the noise variance of each output."""
        return self._floor_and_noise[0](self.values(point))[0]

    def stated_noise_at(self, point: Mapping[str, np.ndarray]) -> np.ndarray:
        """The noise variance before the floor."""
        return self._floor_and_noise[1](self.values(point))[0]

    def terms(self, factorization: Factorization) -> tuple[float, float]:
        """The data fit and the complexity, with each column of y in its own unit."""
        data_fit, complexity = factorization.terms()
        return data_fit, complexity + self.data.rows * float(np.log(factorization.draw.scale).sum())

    def factorize(self, point: Mapping[str, np.ndarray]) -> Factorization:
        try:
            return self.plan.factorize(self.draw(point))
        except np.linalg.LinAlgError as error:
            at = ", ".join(f"{name} = {point[name]}" for name in self.unknowns) or "the fixed hyperparameters"
            raise np.linalg.LinAlgError(
                f"The covariance matrix is not positive definite at {at}. Check that the kernel is a valid "
                "covariance, or allow for more noise."
            ) from error

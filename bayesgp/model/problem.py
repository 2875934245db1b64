"""A specification that has met its data: symbols for the hyperparameters, and graphs over them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.sharedvar import TensorSharedVariable

from bayesgp._compiler.graph import Evaluator, Values, is_random, sources
from bayesgp._utils.errors import suggestion
from bayesgp.data import Data, ties
from bayesgp.kernels.basic import White
from bayesgp.kernels.binding import Context
from bayesgp.kernels.categories import bind_with_labels
from bayesgp.kernels.limits import check_formula
from bayesgp.kernels.structure import columns_read, component_names, output_columns
from bayesgp.likelihoods.bound import BoundLikelihood, Conditional
from bayesgp.likelihoods.gaussian import GaussianLikelihood
from bayesgp.likelihoods.known import FunctionValues, KnownFunction
from bayesgp.likelihoods.latent import LatentLikelihood, NotConverged
from bayesgp.likelihoods.rows import check_rows, is_conjugate, rough_function
from bayesgp.likelihoods.transformed import TransformedLikelihood, check_transformable, on_log_scale
from bayesgp.model.means import bind_mean, covariate_names, learns_level
from bayesgp.model.specification import Specification
from bayesgp.priors import Default, Prior
from bayesgp.priors.hyperparameters import Hyperparameter, Registry
from bayesgp.solvers.base import Plan, Solver, System, Target
from bayesgp.solvers.choice import choose
from bayesgp.solvers.kronecker.solver import Kronecker
from bayesgp.solvers.low_rank import LowRankPlan

type Point = Mapping[str, np.ndarray]  # One value for each hyperparameter, by its name in the posterior.

# The noise variance has a floor: this fraction of the kernel's variance for each row, which is ten times the
# round-off of a factorisation.
_JITTER_PER_ROW, _MOST_JITTER = 10 * np.finfo(float).eps, 1e-10
_CENTRE_ROWS = 200  # The most over which a centred component averages to zero.
_WITH_COVARIATES = 1.6  # The cost of a gradient grows by one solve, which finds their coefficients.
_MOST_LEVELS = 20  # More categories than this are groups that share a mean, and not outputs.


@dataclass(frozen=True)
class Anchors:
    """What a model settled on when it was first bound, and keeps when it is built again from a copy or a file.

    Whatever is left out is chosen afresh.
    """

    solver: Solver | str | None = None
    choices: Mapping[str, Any] = field(default_factory=dict)  # See `Registry.anchor`.
    defaults: Mapping[str, Default] = field(default_factory=dict)
    jitter: float | None = None  # As a fraction of the kernel's variance.
    shared_values: Sequence[np.ndarray] = ()  # Of the `pm.Data` that the model reads.


class Problem:
    """Holds no PyMC model, compiles nothing, and never changes.

    `observations` has all the user's rows, and `data` those that count: copies are left out. The hyperparameters
    named in `free` are learned, although the specification fixes them.
    """

    def __init__(
        self,
        spec: Specification,
        observations: Data,
        anchors: Anchors | None = None,
        free: Collection[str] = (),
    ) -> None:
        check_rows(spec.likelihood, observations)
        check_transformable(spec.transform, observations)
        anchors, data = anchors or Anchors(), observations.without_copies()
        self.spec, self.observations, self.data = spec, observations, data
        self._wanted_solver = anchors.solver or spec.solver
        self.registry = registry = Registry(
            anchors=dict(anchors.choices), defaults=anchors.defaults, free=free
        )
        self.X = registry.array("X", data.X, static=[1])
        self.y = registry.array("y_values", data.y, static=[1])

        found = output_columns(spec.kernel, data.inputs)
        few = [k for k in found if 1 < len(data.inputs.columns[k].categories) <= _MOST_LEVELS]
        levels = registry.anchor("output_columns", few)
        modelled = on_log_scale(data) if spec.transform else data
        rough, least_variance = rough_function(spec.likelihood, modelled)
        self.mean = bind_mean(spec.mean, replace(data, y=rough), registry, levels, np.sqrt(least_variance))
        of_mean = list(registry.hyperparameters)

        self.likelihood = self._bind_likelihood(modelled, rough, least_variance, levels)
        if spec.transform:
            self.likelihood = TransformedLikelihood(self.likelihood, spec.transform, data, registry)
        of_likelihood = registry.hyperparameters[len(of_mean) :]

        residual, variance = self.likelihood.rough_residual, self.likelihood.rough_variance
        context = Context(registry, data.X, data.inputs, residual, variance, spec.kernel.prefixes())
        context = replace(context, mean_learned=learns_level(spec.mean))
        self.kernel = bind_with_labels(spec.kernel, context, covariate_names(spec.mean))
        of_kernel = registry.hyperparameters[len(of_mean) + len(of_likelihood) :]
        self.hyperparameters = of_kernel + of_likelihood + of_mean
        self.learned = [h for h in self.hyperparameters if h.learned]

        round_off = max(node.round_off for _, node in self.kernel.walk())
        self._relative_jitter = anchors.jitter or min(_JITTER_PER_ROW * data.rows * round_off, _MOST_JITTER)
        self.jitter = registry.array("jitter", self._relative_jitter) * self.kernel.level(self.X)
        self.row_mean = self.mean.at(self.X)
        self.function = Target(self.kernel, data.X.shape[1])
        latent, coefficients = not self.likelihood.exact, len(self.mean.covariates or ())
        self.system = System(
            data, self.function, self.likelihood.noise_varies, registry, latent, coefficients
        )
        self.shared_values = self._copy_shared_values(anchors.shared_values)
        self._targets: dict[tuple, Target] = {((), None, False): self.function}

    def _bind_likelihood(
        self, data: Data, rough: np.ndarray, least_variance: float, levels: Sequence[int]
    ) -> BoundLikelihood:
        spec, residual = self.spec, rough - self.mean.rough
        if isinstance(spec.likelihood, FunctionValues):
            return KnownFunction(spec.likelihood, data, residual, self.registry)
        gaussian = None
        if spec.likelihood.has_noise:
            gaussian = GaussianLikelihood(
                spec.noise_variance,
                spec.noise_sd,
                data,
                self.X,
                residual,
                self.registry,
                () if isinstance(spec.solver, Kronecker) else levels,  # Kronecker needs equal noise.
                spec.kernel.has_default_scale(),
                least_variance,
            )
            if is_conjugate(spec.likelihood, data):
                return gaussian
        return LatentLikelihood(
            spec.likelihood, data, self.X, rough, residual, least_variance, gaussian, self.registry
        )

    @classmethod
    def to_fit(
        cls, spec: Specification, data: Data, anchors: Anchors | None = None, merge_copies: bool = True
    ) -> "Problem":
        """A checked problem, in which copies of rows count once if they would pull a learned noise to zero."""
        problem = cls(spec, data, anchors)
        if merge_copies and (originals := problem._find_originals()) is not None:
            problem = cls(spec, replace(data, originals=originals), anchors)
        problem._check()
        return problem

    @property
    def anchors(self) -> Anchors:
        priors, shared = {h.name: h.default for h in self.learned}, list(self.shared_values.values())
        return Anchors(self.solver, self.registry.anchors, priors, self._relative_jitter, shared)

    def with_solver(self, solver: Solver) -> "Problem":
        return Problem(self.spec, self.observations, replace(self.anchors, solver=solver), self.registry.free)

    def freeing(self, labels: Collection[str]) -> "Problem":
        """The same model, in which these fixed hyperparameters are learned."""
        names = [h.name for h in self.hyperparameters if not h.learned and self.label(h.name) in labels]
        return Problem(self.spec, self.observations, self.anchors, names) if names else self

    def _find_originals(self) -> np.ndarray | None:
        """See `Data.originals`."""
        data, noises = self.data, self.likelihood.noise_terms
        independent = [node.variance for _, node in self.kernel.walk() if type(node) is White]
        read = sources([*noises, *independent])
        learns_noise = any(map(is_random, read)) or any(h.symbol in read for h in self.learned)
        if not (noises and learns_noise and self.mean.extends and self.likelihood.extends):
            return None
        columns = list(range(data.X.shape[1]))
        if self.X not in sources([self.row_mean, *noises]):
            of_mean = self.mean.covariates.columns.tolist() if self.mean.covariates else []
            columns = sorted({*columns_read(self.kernel, columns), *of_mean})
        # Rows below one detection limit are equal, and yet no copies.
        censored_rows = np.arange(1, data.rows + 1) * data.row_data.get("censored", 0)
        known = np.column_stack([data.X[:, columns], *data.row_data.values(), censored_rows])
        originals = ties.find_originals(known, self.likelihood.link(data.y))
        return None if np.array_equal(originals, np.arange(data.rows)) else originals

    def _check(self) -> None:
        """Refuse what cannot give a sound fit, before anything compiles."""
        if self.likelihood.flat and any(
            h.setting is None and h.role in ("variance", "noise") for h in self.learned
        ):
            cause = "There is only one row (1 sample)" if self.data.rows == 1 else "y is constant"
            raise ValueError(
                f"{cause}, so default priors have no scale. Give the variances priors or fixed values."
            )
        self.likelihood.check(self.system.covariance.columns, self.kernel.has(White))
        check_formula(self.system.covariance.program, gradient=bool(self.unknowns))
        _ = self.plan  # Choosing the solver refuses what is too large.

    # The solver

    @cached_property
    def solver(self) -> Solver:
        return choose(self._wanted_solver, self.system, learns=bool(self.unknowns))

    @cached_property
    def plan(self) -> Plan:
        plan, covariates = self.solver.prepare(self.system), self.mean.covariates
        return plan if covariates is None else LowRankPlan(plan, covariates, self.system)

    @cached_property
    def cost(self) -> tuple[float, float]:
        """Rough seconds on one core, and bytes, for one value and gradient."""
        seconds, memory = self.solver.cost(self.system)
        if self.mean.covariates:
            seconds = _WITH_COVARIATES * seconds + self.data.rows * self.system.coefficients**2 / 5e9
        return self.likelihood.sweeps * seconds + self.likelihood.seconds, memory

    @property
    def exact(self) -> bool:
        return self.solver.exact and self.likelihood.exact

    @cached_property
    def log_likelihood(self) -> Variable:
        return self.likelihood.log_marginal(self.plan, self.y, self.row_mean, self.jitter)

    @property
    def prior_covariance(self) -> Variable:
        """Of the function on the rows: the kernel's, and that of any covariates' effects."""
        matrix = self.system.covariance.symbolic(self.X)
        if self.mean.covariates is None:
            return matrix
        features, _ = self.mean.covariates.symbolic(self.X)
        return matrix + features.T @ features

    def prior_covariance_at(self, values: Values, X: np.ndarray) -> np.ndarray:
        matrix = self.system.covariance.matrix(values, X)
        if self.mean.covariates is None:
            return matrix
        features = self.mean.covariates.of(X)
        return matrix + features @ features.T

    # The user's own PyMC variables

    @property
    def _expressions(self) -> list[Variable]:
        return [*self.system.covariance.sources, self.row_mean, *self.likelihood.inputs]

    @property
    def prior_inputs(self) -> list[Variable]:
        """The parameters of the user's priors that are expressions, and not numbers."""
        params = [v for h in self.learned if isinstance(h.setting, Prior) for v in h.setting.params.values()]
        return [v for v in params if isinstance(v, Variable)]

    def _copy_shared_values(self, earlier: Sequence[np.ndarray]) -> dict[Variable, np.ndarray]:
        """Of the `pm.Data` behind the model, so that a later `pm.set_data` leaves a fit alone."""
        read = ancestors([*self._expressions, *self.prior_inputs])
        shared = [v for v in read if isinstance(v, TensorSharedVariable)]
        if len(earlier) != len(shared):
            earlier = [v.get_value() for v in shared]
        return dict(zip(shared, earlier, strict=True))

    @cached_property
    def user_variables(self) -> list[Variable]:
        """The random variables that the likelihood reads."""
        return list(dict.fromkeys(filter(is_random, sources(self._expressions))))

    @cached_property
    def user_ancestry(self) -> list[Variable]:
        """Those, the ones in the priors, and all their ancestors, parents first."""
        found: dict[Variable, None] = {}

        def visit(variable: Variable) -> None:
            for parent in sources(variable.owner.inputs):
                if parent.owner is not None:
                    visit(parent)
            # The other unnamed ones are parts of a distribution, as in a mixture.
            if variable.name or variable in self.user_variables:
                found[variable] = None

        for variable in (*self.user_variables, *filter(is_random, sources(self.prior_inputs))):
            visit(variable)
        return list(found)

    # Names and values

    def label(self, name: str) -> str:
        """The name in the model and the posterior."""
        return f"{self.spec.name}_{name}" if self.spec.name else name

    @cached_property
    def by_label(self) -> dict[str, Hyperparameter]:
        return {self.label(h.name): h for h in self.hyperparameters}

    @cached_property
    def unknowns(self) -> dict[str, Variable]:
        """What a posterior must hold for the GP to be determined, by name."""
        own = {self.label(h.name): h.symbol for h in self.learned}
        if both := [v.name for v in self.user_variables if v.name in own]:
            raise ValueError(
                f"Your PyMC variable and the GP both use the name {both[0]!r}. Give the GP a `name`."
            )
        return own | {v.name: v for v in self.user_variables}

    @cached_property
    def fixed(self) -> dict[Variable, np.ndarray]:
        """The value of every symbol that is not learned."""
        _ = self.plan  # It adds arrays of its own.
        settings = {h.symbol: h.setting for h in self.hyperparameters if isinstance(h.setting, np.ndarray)}
        return self.registry.arrays | settings

    @cached_property
    def symbols(self) -> dict[str, Variable]:
        """The unknowns and the fixed hyperparameters, by name."""
        return {label: h.symbol for label, h in self.by_label.items()} | self.unknowns

    def values(self, point: Point) -> Values:
        """`point` has the unknowns. It may also give other values for fixed hyperparameters."""
        given = {symbol: np.asarray(point[name]) for name, symbol in self.symbols.items() if name in point}
        return self.fixed | self.shared_values | given

    # At one set of hyperparameters

    @cached_property
    def _on_rows(self) -> Evaluator:
        return Evaluator([self.row_mean, self.jitter])

    def condition(self, point: Point, near: Conditional | None = None) -> Conditional:
        """`near` is the conditional at a like point, from which an iteration may start."""
        values = self.values(point)
        mean, jitter = self._on_rows(values)
        try:
            return self.likelihood.condition(self.plan, values, mean, float(jitter), near)
        except np.linalg.LinAlgError as error:
            at = ", ".join(f"{name} = {point[name]}" for name in self.unknowns) or "the fixed hyperparameters"
            if isinstance(error, NotConverged):
                raise NotConverged(
                    f"{error} at {at}. Check that the kernel is a valid covariance, and that these values suit the data."
                ) from None
            raise np.linalg.LinAlgError(
                f"The covariance matrix is not positive definite at {at}. Check that the kernel is a valid "
                "covariance, or allow for more noise."
            ) from error

    def target(
        self,
        component: str | Sequence[str] | None = None,
        derivative: int | None = None,
        centered: bool = False,
    ) -> Target:
        """The function or the sum of some components, of which "mean" is one; or the slope of that."""
        if component is not None and not np.size(component):
            raise ValueError("component is an empty list. Leave it out for the whole function.")
        names = () if component is None else tuple(np.atleast_1d(component).tolist())
        key = names, derivative, centered and derivative is None
        if key not in self._targets:
            known = [*component_names(self.kernel), "mean"]
            for name in names:
                if name not in known:
                    raise ValueError(
                        f"No term of a sum is named {name!r}; the components are {known}.{suggestion(str(name), known)}"
                    )
            part = self.kernel.component(*names) if names else self.kernel
            with_mean = not names or ("mean" in names and "mean" not in known[:-1])
            self._targets[key] = Target(
                part or self.kernel,
                self.data.X.shape[1],
                derivative,
                part is not None,
                with_mean,
                self._typical_rows if key[2] else None,
                is_part=bool(names),
            )
        return self._targets[key]

    @cached_property
    def _typical_rows(self) -> np.ndarray:
        """All, or one at random from each of some equal runs of the sorted rows."""
        X = self.data.X[np.lexsort(self.data.X.T[::-1])]
        runs, rng = np.array_split(X, min(len(X), _CENTRE_ROWS)), np.random.default_rng(0)
        return np.array([rng.choice(run) for run in runs])

    def mean_at(self, target: Target, values: Values, X: np.ndarray) -> np.ndarray:
        """The mean function's part in a target: points × outputs."""
        outputs, points = self.data.y.shape[1], target.with_centre(X)
        if not target.with_mean:
            return np.zeros((len(X), outputs))
        evaluator = self.mean.evaluator(self.X, outputs, target.derivative)
        return target.centred(np.zeros((len(points), outputs)) + evaluator({**values, self.X: points})[0])

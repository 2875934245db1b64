"""A specification that has met its data: symbols for the hyperparameters, and graphs over them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from pytensor.graph import Variable

from bayesgp._compiler.graph import Evaluator, Values, is_random, sources
from bayesgp.data import Data, ties
from bayesgp.kernels.base import Kernel
from bayesgp.kernels.basic import White
from bayesgp.kernels.binding import Context
from bayesgp.kernels.categories import bind_with_labels
from bayesgp.kernels.limits import check_formula
from bayesgp.kernels.structure import columns_read, output_columns
from bayesgp.likelihoods.bound import BoundLikelihood, Conditional
from bayesgp.likelihoods.latent import NotConverged
from bayesgp.likelihoods.rows import check_rows, rough_function
from bayesgp.likelihoods.transformed import TransformedLikelihood, check_transformable, on_log_scale
from bayesgp.model import targets
from bayesgp.model.anchors import Anchors
from bayesgp.model.likelihood import bind_likelihood
from bayesgp.model.means import BoundMean, bind_mean, covariate_names, learns_level
from bayesgp.model.specification import Specification
from bayesgp.model.user_variables import ancestry, copy_shared_values, random_variables
from bayesgp.priors import Prior
from bayesgp.priors.hyperparameters import Hyperparameter, Registry
from bayesgp.solvers.base import Plan, Solver, System, Target
from bayesgp.solvers.choice import choose
from bayesgp.solvers.low_rank import LowRankPlan

type Point = Mapping[str, np.ndarray]  # One value for each hyperparameter, by its name in the posterior.

# The noise variance has a floor: this fraction of the kernel's variance for each row, which is ten times the
# round-off of a factorisation.
_JITTER_PER_ROW, _MOST_JITTER = 10 * np.finfo(float).eps, 1e-10
_WITH_COVARIATES = 1.6  # The cost of a gradient grows by one solve, which finds their coefficients.
_MOST_OUTPUTS = 20  # More categories than this are groups that share a mean, and not outputs.


class Problem:
    """Holds no PyMC model, compiles nothing, and never changes.

    `observations` has all the user's rows, and `data` those that count: copies are left out. The hyperparameters
    named in `free` are learned, although the specification fixes them.
    """

    mean: BoundMean
    likelihood: BoundLikelihood
    kernel: Kernel
    hyperparameters: list[Hyperparameter]
    learned: list[Hyperparameter]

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
        registry = Registry(anchors=dict(anchors.choices), defaults=anchors.defaults, free=free)
        self.registry = registry
        self.X = registry.array("X", data.X, static=[1])
        self.y = registry.array("y_values", data.y, static=[1])

        self._bind_parts()

        round_off = max(node.round_off for _, node in self.kernel.walk())
        self._relative_jitter = anchors.jitter or min(_JITTER_PER_ROW * data.rows * round_off, _MOST_JITTER)
        self.jitter = registry.array("jitter", self._relative_jitter) * self.kernel.level(self.X)
        self.row_mean = self.mean.at(self.X)
        self.function = Target(self.kernel, data.X.shape[1])
        latent, coefficients = not self.likelihood.exact, len(self.mean.covariates or ())
        self.system = System(
            data, self.function, self.likelihood.noise_varies, registry, latent, coefficients
        )
        self.shared_values = copy_shared_values(
            [*self._expressions, *self.prior_inputs], anchors.shared_values
        )
        self._targets: dict[tuple, Target] = {((), None, False): self.function}

    def _bind_parts(self) -> None:
        """The mean, the likelihood and the kernel. Each scales its default priors to what those before it leave."""
        spec, data, registry = self.spec, self.data, self.registry
        found = output_columns(spec.kernel, data.inputs)
        few = [k for k in found if 1 < len(data.inputs.columns[k].categories) <= _MOST_OUTPUTS]
        outputs = registry.anchor("output_columns", few)
        modelled = on_log_scale(data) if spec.transform else data
        rough, least_variance = rough_function(spec.likelihood, modelled)

        self.mean = bind_mean(spec.mean, replace(data, y=rough), registry, outputs, np.sqrt(least_variance))
        of_mean = list(registry.hyperparameters)

        self.likelihood = bind_likelihood(
            spec, modelled, self.X, registry, rough, self.mean.rough, least_variance, outputs
        )
        if spec.transform:
            self.likelihood = TransformedLikelihood(self.likelihood, spec.transform, data, registry)
        of_likelihood = registry.hyperparameters[len(of_mean) :]

        context = Context(
            registry,
            data.X,
            data.inputs,
            self.likelihood.rough_residual,
            self.likelihood.rough_variance,
            spec.kernel.prefixes(),
            mean_learned=learns_level(spec.mean),
        )
        self.kernel = bind_with_labels(spec.kernel, context, covariate_names(spec.mean))
        of_kernel = registry.hyperparameters[len(of_mean) + len(of_likelihood) :]

        self.hyperparameters = of_kernel + of_likelihood + of_mean
        self.learned = [h for h in self.hyperparameters if h.learned]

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
        """`Data.originals`, or None if no row is a copy or the model has no learned noise for copies to mislead."""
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
        needs_scale = any(h.setting is None and h.role in ("variance", "noise") for h in self.learned)
        if self.likelihood.flat and needs_scale:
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

    @cached_property
    def user_variables(self) -> list[Variable]:
        """The random variables that the likelihood reads."""
        return random_variables(self._expressions)

    @cached_property
    def user_ancestry(self) -> list[Variable]:
        """Those, the ones in the priors, and all their ancestors, parents first."""
        return ancestry(self.user_variables, random_variables(self.prior_inputs))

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
        names = targets.read_components(component)
        centered = centered and derivative is None  # A slope has no level to take off.
        key = names, derivative, centered
        if key not in self._targets:  # Each one traces its kernel, so it is made only once.
            self._targets[key] = targets.make_target(self.kernel, self.data.X, names, derivative, centered)
        return self._targets[key]

    def mean_at(self, target: Target, values: Values, X: np.ndarray) -> np.ndarray:
        """The mean function's part in a target: points × outputs."""
        outputs, points = self.data.y.shape[1], target.with_centre(X)
        if not target.with_mean:
            return np.zeros((len(X), outputs))
        evaluator = self.mean.evaluator(self.X, outputs, target.derivative)
        return target.centred(np.zeros((len(points), outputs)) + evaluator({**values, self.X: points})[0])

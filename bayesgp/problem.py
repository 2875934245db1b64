"""A specification that has met its data: symbols for the hyperparameters, and graphs over them."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from bayesgp.data import Data, first_repeat
from bayesgp.hyperparameters import Hyperparameter, Registry
from bayesgp.kernels.base import Context
from bayesgp.kernels.basic import White
from bayesgp.kernels.limits import check_formula
from bayesgp.means import bind_mean
from bayesgp.noise import bind_noise
from bayesgp.ops.arrays import LOG_TWO_PI
from bayesgp.ops.graph import Evaluator, Values, is_random, sources
from bayesgp.priors import Prior
from bayesgp.solvers.base import Draw, Factorization, Plan, Solver, Target, Task
from bayesgp.solvers.choice import choose
from bayesgp.specification import Specification

# The noise variance is never below this fraction of the kernel's. The floor enters as
# √(noise² + floor²), so noise of any ordinary size is left alone.
JITTER = 1e-10


def _first_output(mean: Variable) -> Variable:
    return mean[..., 0] if mean.ndim else mean


class Problem:
    """Holds no PyMC model, and compiles nothing."""

    def __init__(self, spec: Specification, data: Data, solver: Solver | None = None) -> None:
        self.spec, self.data, self.registry = spec, data, Registry()
        self.renamed: dict[str, str] = {}  # Where a larger model already uses a name.
        self._wanted = solver or spec.solver
        self.X = self.registry.array("X", data.X, static=[1])
        self.y = self.registry.array("y_values", data.y, static=[1])
        self.mean = bind_mean(spec.mean, data, self.registry)
        self.registry.hyperparameters, of_mean = [], self.registry.hyperparameters
        residual = data.y - self.mean.rough
        self.flat = not np.abs(residual).max() > 1e-14 * np.abs(data.y).max()
        total = 1.0 if self.flat else float(np.mean(residual**2))
        context = Context(self.registry, data.X, data.inputs, residual, total, spec.kernel.prefixes())
        self.kernel = spec.kernel.bind(context)
        self.noise = bind_noise(spec.noise_variance, spec.noise_sd, data, self.registry, total)
        self.registry.hyperparameters += of_mean

        self.floor = JITTER * self.kernel.level(self.X)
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

    def check(self) -> "Problem":
        """Refuse what cannot give a sound fit, before anything compiles."""
        if self.flat and any(h.setting is None and h.name.endswith(("variance", "sd")) for h in self.learned):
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
        single = self.data.y.shape[1] == 1
        residual = (
            (self.y.squeeze(1) - _first_output(self.row_mean))[:, None] if single else self.y - self.row_mean
        )
        return self.plan.log_density(self.X, self.row_noise, residual)

    @cached_property
    def foreign(self) -> list[Variable]:
        """The user's own PyMC random variables that the likelihood reads."""
        found = [*self.task.covariance.sources, *sources([self.row_mean, self.row_noise])]
        return list(dict.fromkeys(filter(is_random, found)))

    @property
    def foreign_in_priors(self) -> list[Variable]:
        params = [v for h in self.learned if isinstance(h.setting, Prior) for v in h.setting.params.values()]
        return list(filter(is_random, sources(v for v in params if isinstance(v, Variable))))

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
        return self.fixed | {variable: np.asarray(point[name]) for name, variable in self.unknowns.items()}

    @cached_property
    def _on_rows(self) -> Evaluator:
        return Evaluator([self.row_noise, self.row_mean])

    def draw(self, point: Mapping[str, np.ndarray]) -> Draw:
        values = self.values(point)
        noise, mean = self._on_rows(values)
        return Draw(values, noise, self.data.y - mean)

    @cached_property
    def _floor_and_noise(self) -> tuple[Evaluator, Evaluator]:
        return Evaluator([self.floor]), Evaluator([self.stated_noise])

    def jitter(self, point: Mapping[str, np.ndarray]) -> float:
        """The floor under the noise variance."""
        return float(self._floor_and_noise[0](self.values(point))[0])

    def stated_noise_at(self, point: Mapping[str, np.ndarray]) -> np.ndarray:
        """The noise variance before the floor."""
        return self._floor_and_noise[1](self.values(point))[0]

    def factorize(self, point: Mapping[str, np.ndarray]) -> Factorization:
        try:
            return self.plan.factorize(self.draw(point))
        except np.linalg.LinAlgError as error:
            at = ", ".join(f"{name} = {point[name]}" for name in self.unknowns) or "the fixed hyperparameters"
            raise np.linalg.LinAlgError(
                f"The covariance matrix is not positive definite at {at}. Check that the kernel is a valid "
                "covariance, or allow for more noise."
            ) from error

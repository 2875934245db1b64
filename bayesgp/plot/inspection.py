"""A fit as plots and the explorer see it: at encoded points, and at other hyperparameter values."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from pymc.distributions.continuous import PositiveContinuous

from bayesgp._compiler.graph import evaluate, is_random
from bayesgp._utils.days import to_days
from bayesgp._utils.errors import suggestion
from bayesgp._utils.parallel import thread_map, usable_cores
from bayesgp._utils.progress import Reporter, reporting
from bayesgp.data import Column, Data, Schema
from bayesgp.fit import Fit
from bayesgp.inference.optimize.multistart import find_optima
from bayesgp.kernels.structure import component_names
from bayesgp.model.problem import Problem
from bayesgp.plot.axes import encode
from bayesgp.priors import Default
from bayesgp.results import prediction, prior
from bayesgp.results.draws import Draws, flatten
from bayesgp.results.outcome import Outcome, Points, to_tree
from bayesgp.solvers.base import Target
from bayesgp.solvers.dense.solver import Dense
from bayesgp.solvers.state_space.solver import StateSpace

_SECONDS = 4.0  # What a picture may spend on factorisations before it thins its draws or its grid.
_PROGRESS_SECONDS = 24.0  # Longer work shows its progress.
_THREAD_SECONDS = 1e-3  # Quicker evaluations gain nothing from threads.
_OPTIMA_NATS = 20.0  # Optima further below the best are not shown.


@dataclass(frozen=True, eq=False)
class Entry:
    """One number in a hyperparameter. A user's own PyMC variable has no `default`."""

    name: str
    index: tuple[int, ...]
    positive: bool
    learned: bool
    default: Default | None
    column: Column  # Its label, and whether it is a date.

    def of(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        """This entry of one point, or of many."""
        where: Any = (..., *self.index)
        return np.asarray(arrays[self.name])[where]

    def read_ends(self, ends: Sequence, argument: str) -> list[float]:
        """The user's ends of a range, as numbers. Those of a date may be text."""
        if self.column.kind == "date" and any(isinstance(end, str) for end in ends):
            return encode(self.column, ends, argument).tolist()
        return to_days(list(ends))


def _entry_of(default: Default, index: tuple[int, ...]) -> Default:
    return replace(default, mu=np.asarray(default.mu)[index], sigma=np.asarray(default.sigma)[index])


@dataclass(frozen=True)
class Shown:
    """What a picture shows: the function, a component of it, or the slope of either along a column."""

    component: str | Sequence[str] | None = None
    derivative: str | int | None = None
    centered: bool = False

    @property
    def is_whole(self) -> bool:
        """Whether it is the function itself, and so can be drawn with the data."""
        return self.component is None and self.derivative is None and not self.centered

    def name(self, data: Data, output: int) -> str:
        name = data.output_name(output)
        if self.component:
            part = " + ".join(np.atleast_1d(self.component))
            name = f"{part} of {name}" if data.y.shape[1] > 1 else part
        if self.derivative is None:
            return name
        column = data.inputs.names[data.inputs.position(self.derivative)]
        return f"d {name} / d {column}"


class Inspection:
    """All that a picture asks of a fit. Nothing here compiles a new model, except `maximum_likelihood`."""

    def __init__(self, fit: Fit) -> None:
        if not isinstance(fit, Fit):
            raise TypeError(
                f"This takes a fit, from gp.sample, gp.find_MAP or gp.condition, not {type(fit).__name__}."
            )
        self.fit, self.data, self.problem = fit, fit.data, fit._problem

    @classmethod
    def before_fitting(cls, problem: Problem) -> "Inspection":
        """With each unknown in the middle of its prior."""
        middles = {name: problem.registry.typical(symbol) for name, symbol in problem.unknowns.items()}
        posterior = {name: np.asarray(value)[None, None] for name, value in middles.items()}
        return cls(Fit(problem, to_tree(problem, Outcome("given", posterior))))

    # Hyperparameters

    @cached_property
    def point(self) -> Points:
        """Every hyperparameter, the fixed ones too, at the estimate or at a typical draw."""
        fixed = {name: h.typical for name, h in self.problem.by_label.items() if not h.learned}
        return fixed | self.fit._draws.middle

    @cached_property
    def entries(self) -> dict[str, Entry]:
        """By their labels in `fit.summary()`, such as lengthscale[depth]."""
        # A hyperparameter that is also reported as a derived quantity, such as a date, has that one's kind.
        columns = {derived.expression: derived.column for derived in self.problem.registry.derived.values()}
        entries = {}
        for name, symbol in self.problem.symbols.items():
            shape = np.shape(self.point[name])
            h = None if is_random(symbol) else self.problem.by_label[name]
            coords = list(h.coords.values()) if h else [range(size) for size in shape]
            for index in np.ndindex(shape):
                inside = ", ".join(str(along[k]) for along, k in zip(coords, index, strict=True))
                label = f"{name}[{inside}]" if index else name
                default = _entry_of(h.default, index) if h else None
                positive = default.positive if default else isinstance(symbol.owner.op, PositiveContinuous)
                column = replace(columns.get(symbol) or Column(label), name=label)
                entries[label] = Entry(name, index, positive, name in self.problem.unknowns, default, column)
        return entries

    def entry(self, label: str) -> Entry:
        if label not in self.entries:
            raise ValueError(
                f"There is no hyperparameter {label!r}; there are {list(self.entries)}."
                + suggestion(str(label), self.entries)
            )
        return self.entries[label]

    def at_point(self, expression: Any) -> np.ndarray:
        """The value at `point` of an expression in the hyperparameters."""
        return evaluate(expression, self.problem.values(self.point))

    def point_with(self, changes: Mapping[str, float]) -> Points:
        """`point`, with some entries changed."""
        point = {name: np.array(value, dtype=float) for name, value in self.point.items()}
        for label, value in changes.items():
            entry = self.entry(label)
            point[entry.name][entry.index] = value
        return point

    @cached_property
    def posterior(self) -> Points:
        """All the draws, along the first axis."""
        return flatten(self.fit.posterior)

    @property
    def optima(self) -> Points:
        """The optima that are near the best, along the first axis; empty if there was no search."""
        found = self.fit._tree.children.get("modes")
        if found is None:
            return {}
        log_density = np.asarray(found["log_density"])
        near = log_density > log_density.max() - _OPTIMA_NATS
        return {name: np.asarray(found[name])[near] for name in self.problem.unknowns}

    def prior_draws(self, count: int) -> Points:
        """Of everything that is learned under a proper prior."""
        return prior.draw_hyperparameters(self.problem, count, np.random.default_rng(0))

    def maximum_likelihood(self, names: Collection[str] = ()) -> Points:
        """The type-II ML estimate of the unknowns, and of these fixed hyperparameters."""
        problem = self.problem.freeing(names)
        rng = np.random.default_rng(0)
        search, optima = find_optima(problem, "likelihood", None, rng, Reporter(), adapt_solver=False)
        found = search.objective.constrain(optima[0].point[None])
        return self.point | {name: values[0] for name, values in found.items()}

    # The likelihood

    def affordable(self, least: int, most: int, points: int = 0) -> int:
        """How many factorisations, each with predictions at so many points, a picture has time for."""
        # The solver's cost includes a gradient, which is about half of it.
        seconds = self.problem.cost[0] * (1 + points / self.data.rows) / 2
        return int(np.clip(_SECONDS / max(seconds, 1e-9), least, most))

    @cached_property
    def _dense_problem(self) -> Problem:
        return self.problem.with_solver(Dense())

    def _problem_for(self, points: Sequence[Points]) -> Problem:
        """The fit's own, unless a fixed period is varied, which StateSpace has built into its state."""
        problem = self.problem
        periods = [name for name, h in problem.by_label.items() if h.role == "period" and not h.learned]
        varied = any(
            np.any(p.get(name, self.point[name]) != self.point[name]) for p in points for name in periods
        )
        return self._dense_problem if varied and isinstance(problem.solver, StateSpace) else problem

    def terms(self, points: Sequence[Points]) -> np.ndarray:
        """The data fit and the complexity at each point; NaN where the covariance is singular."""
        problem = self._problem_for(points)
        seconds, memory = problem.cost

        def work(point: Points) -> tuple[float, float]:
            reporter.advance()
            try:
                terms = problem.likelihood.terms(problem.condition(point))
                return terms["data_fit"], terms["complexity"]
            except np.linalg.LinAlgError:
                return np.nan, np.nan

        cores = usable_cores(bytes_each=memory) if seconds > _THREAD_SECONDS else 1
        with reporting(len(points) > 1 and seconds * len(points) > _PROGRESS_SECONDS) as reporter:
            reporter.stage("Evaluating the likelihood", len(points))
            return np.array(thread_map(work, points, cores))

    # The function, at points that are already encoded as numbers

    @property
    def components(self) -> list[str]:
        return component_names(self.problem.kernel)

    def predict(self, X: np.ndarray, prob: float, shown: Shown, inputs: Schema | None = None) -> xr.Dataset:
        target = self.fit._target(shown.component, shown.derivative, shown.centered)
        return self.predict_target(target, X, prob, inputs)

    def predict_target(
        self, target: Target, X: np.ndarray, prob: float, inputs: Schema | None = None
    ) -> xr.Dataset:
        """Averaged over as many evenly spaced draws as a picture needs."""
        chosen = self.fit._thinned(self.affordable(least=20, most=400, points=len(X)))
        with self.fit._reporting(chosen, len(X)) as reporter:
            inputs = inputs or self.data.inputs.with_new_group()
            return self._for_picture(prediction.predict(chosen, target, X, {}, prob, reporter, inputs=inputs))

    def predict_at(self, point: Points, X: np.ndarray, prob: float) -> xr.Dataset:
        problem = self._problem_for([point])
        one = Draws(problem, [point], np.zeros((1, 1), dtype=int))
        inputs = self.data.inputs.with_new_group()
        return self._for_picture(
            prediction.predict(one, problem.function, X, {}, prob, Reporter(), inputs=inputs)
        )

    def _for_picture(self, result: xr.Dataset) -> xr.Dataset:
        """A band for one of two classes would only fill the panel."""
        if self.problem.spec.likelihood.classes:
            return result.drop_vars(["y_lower", "y_upper"], errors="ignore")
        return result

    def draw(self, X: np.ndarray, count: int, rng: np.random.Generator, from_prior: bool) -> np.ndarray:
        if from_prior:
            return prior.draw_prior(self.problem, count, rng, X)
        return prediction.draw_functions(self.fit._draws, self.fit._target(), X, count, rng, Reporter())

    def covariance(self, point: Points, X: np.ndarray, X2: np.ndarray | None = None) -> np.ndarray:
        """The kernel's own matrix, before any conditioning."""
        return self.problem.system.covariance.matrix(self.problem.values(point), X, X2)

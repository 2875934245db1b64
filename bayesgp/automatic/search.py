"""Choose a model by its evidence, one remedy at a time, and then fit it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesgp._utils.checks import check_count, generator
from bayesgp._utils.parallel import one_blas_thread, usable_cores
from bayesgp._utils.progress import Reporter, reporting
from bayesgp.automatic.proposals import first_recipe, has_two_classes, proposals
from bayesgp.automatic.recipe import Recipe
from bayesgp.automatic.series import DENSE_ROWS
from bayesgp.data import ROW_DATA, Data
from bayesgp.fit import Fit
from bayesgp.gp import GP
from bayesgp.inference.mcmc import sampling
from bayesgp.inference.mcmc.settings import Settings
from bayesgp.inference.optimize import point
from bayesgp.inference.optimize.local import Optimum, Search
from bayesgp.inference.optimize.multistart import find_optima
from bayesgp.inference.proposal.adaptation import Adaptation
from bayesgp.inference.update import POINT_KINDS
from bayesgp.kernels.stationary import Matern52
from bayesgp.likelihoods.families import check_likelihood
from bayesgp.methods import check_method
from bayesgp.model.problem import Problem
from bayesgp.results.checks import noise
from bayesgp.results.checks.residuals import Residuals
from bayesgp.solvers.choice import affordable
from bayesgp.storage.encoding import decode_specification

_SETTINGS = ("mean", "noise_variance", "noise_sd", "solver", "likelihood", "transform")
_TRIAL_ROWS, _TRIAL_SERIES_ROWS = 600, 3000  # Models are compared on no more rows than these.
_MOST_ROUNDS = 10
_DECISIVE, _HEAVY_TAILS_HURDLE = 30.0, 6.0  # In nats of log evidence.
_TARGET_ESS = 400
_MOST_SECONDS = 0.25  # For one exact gradient. Beyond that, an approximate solver takes over.


@dataclass(frozen=True, eq=False)
class _Trial:
    """A recipe at its posterior modes, with Laplace's approximation of its log evidence."""

    recipe: Recipe
    search: Search
    optima: list[Optimum]
    evidence: float

    @classmethod
    def of(cls, recipe: Recipe, data: Data, rng: np.random.Generator, cores: int | None) -> "_Trial":
        gp = recipe.gp(data)
        problem = Problem.to_fit(gp, gp._with_roles(data))
        # The priors of a series, and of any period in it, are firm enough for one start to find its mode.
        simple = recipe.time and not recipe.columns(data)[0]
        search, optima = find_optima(problem, "posterior", 1 if simple else 4, rng, Reporter(), cores)
        volume = np.linalg.slogdet(2 * np.pi * search.covariance(optima[0].point))[1] / 2
        return cls(recipe, search, optima, optima[0].value + volume)

    @property
    def problem(self) -> Problem:
        return self.search.objective.problem

    @cached_property
    def residuals(self) -> Residuals:
        point = self.search.objective.named(self.optima[0].point)
        return Residuals.of_outputs(self.problem, self.problem.condition(point))[0]

    def gain_over(self, other: "_Trial") -> float:
        """Evidences do not compare if only one model counts copies of rows once. That one is then of values, not counts."""
        copies = self.problem.data.rows - other.problem.data.rows
        return np.sign(copies) * np.inf if copies else self.evidence - other.evidence


def _trial_rows(data: Data, recipe: Recipe) -> Data:
    """The latest rows of a long series, or a random sample of a large table."""
    is_one_series = recipe.time is not None and data.X.shape[1] == 1
    # Seasons in local time have no state-space form.
    latest = DENSE_ROWS if recipe.local_time else _TRIAL_SERIES_ROWS
    if data.rows <= (latest if is_one_series else _TRIAL_ROWS):
        return data
    if is_one_series:
        return data.subset(np.argsort(data.X[:, 0], kind="stable")[-latest:])
    return data.subset(np.sort(np.random.default_rng(0).choice(data.rows, _TRIAL_ROWS, replace=False)))


def _improved(recipe: Recipe, data: Data, rng: np.random.Generator, cores: int | None) -> _Trial:
    """Each round takes the first proposal that is decisively better, or else the one that most exceeds its hurdle.

    One that fell well short is not tried again.
    """
    best, tried = _Trial.of(recipe, data, rng, cores), [recipe]
    rejected: list[dict] = []
    for _ in range(_MOST_ROUNDS):
        margins = {}
        for proposal in proposals(best.recipe, best.residuals):
            recipe = replace(best.recipe, **proposal.changes)
            if recipe not in tried and proposal.changes not in rejected:
                tried.append(recipe)
                trial = _Trial.of(recipe, data, rng, cores)
                margins[trial] = trial.gain_over(best) - proposal.hurdle
                if margins[trial] < -5 and "transform" not in proposal.changes:
                    rejected.append(proposal.changes)
                if margins[trial] > _DECISIVE:
                    break
        if not margins or not max(margins.values()) > 0:
            break
        best = max(margins, key=margins.__getitem__)
    return best


def _choose(recipe: Recipe, data: Data, rng: np.random.Generator, cores: int | None) -> _Trial:
    """Outliers distort every other choice. So those are made again without them, and then given heavy tails."""
    best = _improved(recipe, data, rng, cores)
    outliers = noise.outliers(best.residuals)
    if outliers is None or "likelihood" in recipe.held or data.y.shape[1] > 1:
        return best
    others = data.subset(np.delete(np.arange(data.rows), outliers.details["rows"]))
    robust = replace(_improved(recipe, others, rng, cores).recipe, likelihood="student_t")
    if robust.transform and data.y.min() <= 0:
        robust = replace(robust, transform=None)
    trial = _Trial.of(robust, data, rng, cores)
    return trial if trial.gain_over(best) > _HEAVY_TAILS_HURDLE else best


@dataclass(frozen=True, eq=False)
class Auto:
    """Stands in for a `GP` that is yet to be chosen. `held` has the keywords of `GP` that the user set."""

    held: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _ = self.stand_in  # It checks them.

    @property
    def stand_in(self) -> GP:
        """A model with the held settings, for what must be known before the choice."""
        return GP(Matern52(), **self.held)

    def chosen(self, encoded: Mapping[str, Any]) -> GP:
        """From the encoded specification of one of its fits. A held setting may be the user's own code."""
        return GP(**decode_specification(encoded) | dict(self.held))

    def takes_classes(self, y: Any, has_sizes: bool) -> bool:
        if "likelihood" in self.held:
            return check_likelihood(self.held["likelihood"]).classes
        return (
            not has_sizes
            and not self.held.keys() & {"noise_sd", "noise_variance", "transform"}
            and has_two_classes(y)
        )

    def fit(self, X: Any, y: Any, method: str, **options: Any) -> Fit:
        """The options are those of `GP.sample` or of `GP.find_MAP`."""
        row_data = {name: options.pop(name) for name in ROW_DATA if options.get(name) is not None}
        classes, cores = self.takes_classes(y, bool(row_data)), options.get("cores")
        for name in ("cores", "starts", "maxiter"):
            check_count(options.get(name), name)
        data, rng = Data.read(X, y, row_data, (), classes), generator(options.get("random_seed"))
        keywords = {name: options[name] for name in Settings.__dataclass_fields__ if name in options}
        settings = (
            None if method in ("map", "ml") else Settings(method, **{"target_ess": _TARGET_ESS, **keywords})
        )
        with reporting(options.get("progressbar", True)) as reporter, one_blas_thread:
            recipe = first_recipe(data, classes, self.held)
            reporter.stage("Choosing a model")
            trial = _choose(recipe, _trial_rows(data, recipe), rng, cores)
            search, optima, choices = trial.search, trial.optima, trial.recipe.describe(data)
            if settings is None or trial.problem.observations.rows < data.rows or "starts" in options:
                problem = _whole_problem(trial, data, choices)
                kind = POINT_KINDS.get(method.upper(), "posterior")
                same = _hyperparameters(problem) == _hyperparameters(trial.problem)
                resume = search.objective.constrain(optima[0].point[None]) if same else None
                starts, maxiter = options.get("starts", 1), options.get("maxiter", 1000)
                search, optima = find_optima(
                    problem, kind, starts, rng, reporter, cores, maxiter, resume=resume
                )
            if settings is None:
                outcome = point.estimate(search, optima)
            else:
                seconds, memory = search.objective.problem.cost
                reporter.expect(
                    seconds * settings.gradients(search.objective.size) / usable_cores(cores, memory)
                )
                outcome = sampling.sample(Adaptation(search, optima, rng, reporter), settings, rng, reporter)
        fit = Fit._of(search.objective.problem, replace(outcome, starts=options.get("starts")), chosen=True)
        fit._tree.attrs["choices"] = json.dumps(choices)
        return fit


def _hyperparameters(problem: Problem) -> list[tuple]:
    return [(h.name, h.shape) for h in problem.learned]


def _whole_problem(trial: _Trial, data: Data, choices: list[str]) -> Problem:
    """The chosen model on all the rows, with an approximate solver if no exact one is quick enough."""
    if trial.problem.observations.rows == data.rows:
        return trial.problem
    recipe = trial.recipe if data.y.min() > 0 else replace(trial.recipe, transform=None)
    gp = recipe.gp(data)
    data = gp._with_roles(data)
    if (
        "solver" not in recipe.held
        and not (solver := affordable(Problem(gp, data).system, _MOST_SECONDS)).exact
    ):
        gp = replace(gp, solver=solver)
        choices.append(f"{data.rows:,} rows are too many for a quick exact fit, so {solver} approximates it.")
    return Problem.to_fit(gp, data)


def auto(
    X: Any, y: Any, method: str = "auto", random_seed: Any = None, progressbar: bool = True, **options: Any
) -> Fit:
    """Choose a model from the data, and fit it. This is the place to start.

    It chooses the likelihood, the transform, the treatment of each column, the kernel and the noise. A series
    gets a level, a trend, short-term memory, its seasons and any shifts.

    Parameters
    ----------
    X : table or array
        The inputs, as rows × columns of numbers, dates or categories. One column may be a vector.
    y : array
        The observations: numbers, counts or two labels.
    method : str
        For the posterior, "auto", "nuts" or "independence". For a quicker point estimate, "map" or "ml".
    random_seed : int, optional
        Seeds the search and the sampler.
    progressbar : bool
        Whether to show progress.
    **options
        Row data such as `exposure`; other keywords of `GP.sample` or `GP.find_MAP`, where `target_ess` is 400
        by default; and any of `mean`, `noise_sd`, `noise_variance`, `solver`, `likelihood` and `transform`,
        to settle it yourself.

    Returns
    -------
    Fit
        Its `choices` say what was found, and its `gp` prints as code.

    Examples
    --------
    >>> nile = bg.datasets.nile()
    >>> fit = bg.auto(nile[["year"]], nile["volume"], method="map", progressbar=False)
    >>> fit.forecast(3)["year"].values.tolist()
    [1971.0, 1972.0, 1973.0]
    """
    model, options = split_options(options)
    return model.fit(
        X, y, check_method(method, options), random_seed=random_seed, progressbar=progressbar, **options
    )


def split_options(options: Mapping[str, Any]) -> tuple[Auto, dict[str, Any]]:
    """Those that settle a part of the model, and the rest."""
    held = {key: value for key, value in options.items() if key in _SETTINGS}
    return Auto(held), {key: value for key, value in options.items() if key not in held}

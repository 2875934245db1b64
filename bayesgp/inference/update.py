"""Bring a fit up to date with more rows: reweight its draws if that is safe, or go on from its optima."""

from dataclasses import replace

import numpy as np
import xarray as xr
from scipy.special import softmax

from bayesgp._utils.parallel import one_blas_thread
from bayesgp._utils.progress import Reporter
from bayesgp.data import Data
from bayesgp.inference.mcmc import sampling
from bayesgp.inference.mcmc.diagnostics import diagnose, divergence_note
from bayesgp.inference.mcmc.resampling import PoorWeights, resample
from bayesgp.inference.mcmc.settings import Settings
from bayesgp.inference.objective.objective import Kind
from bayesgp.inference.optimize import point
from bayesgp.inference.optimize.local import DEPTH, Optimum, Search, within_reach
from bayesgp.inference.optimize.multistart import find_optima, with_adapted_solver
from bayesgp.inference.proposal.adaptation import Adaptation, laplace_mixture
from bayesgp.model.anchors import Anchors
from bayesgp.model.problem import Problem
from bayesgp.priors import Prior
from bayesgp.results.draws import Draws, flatten
from bayesgp.results.outcome import Outcome, Points

POINT_KINDS: dict[str, Kind] = {"ML": "likelihood", "MAP": "map"}
_NOTABLE = 0.01  # Of the mass: a mode that has more must have draws.


def _arrays(tree: xr.DataTree, group: str) -> Points:
    return {str(k): v.values for k, v in tree[group].data_vars.items()} if group in tree.children else {}


def _resample(
    tree: xr.DataTree, log_weights: np.ndarray, lp: Points, rng: np.random.Generator
) -> Outcome | str:
    """The reweighted draws, or why they will not do."""
    try:
        posterior, statistics, quality = resample(
            _arrays(tree, "posterior"), _arrays(tree, "sample_stats") | lp, log_weights, rng
        )
    except PoorWeights as reason:
        return str(reason)
    warnings = diagnose(posterior).notes(None)
    if divergences := int(np.sum(statistics.get("diverging", 0))):
        warnings.append(divergence_note(divergences, log_weights.size))
    remarks = [f"The earlier draws were reweighted for the new rows ({quality})."]
    corrected = bool(tree.attrs.get("corrected"))
    return Outcome(
        tree.attrs["method"], posterior, statistics, {}, warnings, remarks, not warnings, corrected=corrected
    )


def _same_hyperparameters(old: Problem, new: Problem) -> bool:
    return [(h.name, h.shape) for h in old.learned] == [(h.name, h.shape) for h in new.learned]


def _lower_limits(problem: Problem) -> list[float]:
    """Those of the default priors. The noise has one where y is rounded, and it moves with the step of y."""
    return [h.default.lower for h in problem.learned if not isinstance(h.setting, Prior)]


def update(
    old: Draws,
    tree: xr.DataTree,
    data: Data,
    rng: np.random.Generator,
    reporter: Reporter,
    starts: int | None = None,
) -> tuple[Problem, Outcome]:
    """`data` has the old rows and the new."""
    before, method = old.problem, tree.attrs["method"]
    anchors = before.anchors
    solver = None if before.solver.exact else before.solver  # An exact one is chosen afresh.
    if method in ("fixed", "given"):  # These values must go on meaning what they meant.
        problem = Problem.to_fit(before.spec, data, replace(anchors, solver=solver, jitter=None))
        return problem, _update_given(old, tree, problem, rng, reporter)

    # Default priors follow the data, as they would in a fresh fit, and so does the search.
    problem = Problem.to_fit(before.spec, data, Anchors(solver, shared_values=anchors.shared_values))
    modes = _arrays(tree, "modes") if _same_hyperparameters(before, problem) else {}
    resume = None
    if modes:
        close = modes["log_density"] > modes["log_density"].max() - DEPTH
        resume = {name: values[close] for name, values in modes.items()}
    kind = POINT_KINDS.get(method, "posterior")
    search, optima = find_optima(
        problem, kind, starts, rng, reporter, adapt_solver=kind != "posterior", resume=resume
    )
    if kind != "posterior":
        return search.objective.problem, point.estimate(search, optima)

    optima = within_reach(optima, DEPTH)
    result: Outcome | str
    if not modes:
        result = "the model has other hyperparameters now"
    elif not np.allclose(_lower_limits(before), _lower_limits(problem), rtol=1e-3, atol=0):
        # No draws lie below the old limit, and the two log densities are in different coordinates.
        result = "the rounding of y sets another lower limit for the noise now"
    else:
        result = _reweight(search, optima, tree, rng, reporter)
    if not isinstance(result, str):
        return problem, result
    with one_blas_thread:
        search, optima = with_adapted_solver(search, optima, reporter)
        settings = Settings(chains=max(len(old.index), 2))
        outcome = sampling.sample(Adaptation(search, optima, rng, reporter), settings, rng, reporter)
    remark = f"The earlier draws could not be reweighted, as {result}, so the posterior was sampled again."
    return search.objective.problem, replace(outcome, remarks=[remark, *outcome.remarks])


def _update_given(
    old: Draws, tree: xr.DataTree, problem: Problem, rng: np.random.Generator, reporter: Reporter
) -> Outcome:
    """For values that the user gave. Their priors stay as they were, so the weights are ratios of likelihoods."""
    if old.index.size == 1:
        return Outcome(tree.attrs["method"], _arrays(tree, "posterior"))
    reporter.stage("Reweighting the draws")
    gain = replace(old, problem=problem).log_likelihoods(reporter) - old.log_likelihoods(reporter)
    if isinstance(result := _resample(tree, gain, {}, rng), str):
        raise ValueError(f"The given draws cannot be reweighted, as {result}. Sample your model again.")
    return result


def _reweight(
    search: Search, optima: list[Optimum], tree: xr.DataTree, rng: np.random.Generator, reporter: Reporter
) -> Outcome | str:
    """The ratio of whole posteriors also covers the default priors, which move with the data."""
    reporter.stage("Reweighting the draws")
    objective, old_lp = search.objective, _arrays(tree, "sample_stats")["lp"]
    draws = objective.unconstrain(flatten(tree["posterior"]))
    if not np.isfinite(draws).all():
        return "the new priors rule some of them out"
    distinct, index = np.unique(draws, axis=0, return_inverse=True)
    lp = objective.values(distinct)[index].reshape(old_lp.shape)
    if isinstance(result := _resample(tree, lp - old_lp, {"lp": lp}, rng), str):
        return result

    # No weights can move draws to a mode where there are none.
    mixture = laplace_mixture(search, optima)
    masses, shares = np.zeros(len(optima)), np.zeros(len(optima))  # By Laplace, and of the weighted draws.
    masses[mixture.modes] = mixture.weights
    shares[mixture.modes] = mixture.responsibilities(draws) @ softmax(lp - old_lp, axis=None).ravel()
    # A posterior's draws lie about size / 2 nats below its top, so the best of them must come near it.
    far_below_top = lp.max() < optima[0].value - objective.size - 3
    if far_below_top or np.any((masses > _NOTABLE) & (shares < masses / 3)):
        return "the new rows have brought up a mode that they miss"
    modes = objective.constrain(np.array([optimum.point for optimum in optima]))
    return replace(result, modes=modes | {"log_density": np.array([o.value for o in optima]), "mass": shares})

"""Bring a fit up to date with more rows: reweight its draws if that is safe, or go on from its optima."""

from dataclasses import replace

import numpy as np
import xarray as xr
from scipy.special import softmax

from bayesgp.inference import point, sampling
from bayesgp.inference.diagnostics import MAX_RHAT, MIN_ESS, diagnose, divergence_note
from bayesgp.inference.importance import MAX_PARETO_K, pareto_k
from bayesgp.inference.landscape import explore
from bayesgp.inference.objective import Kind, Objective
from bayesgp.inference.optima import find_optima
from bayesgp.inference.optimize import DEPTH
from bayesgp.parallel import one_blas_thread
from bayesgp.problem import Problem
from bayesgp.progress import Reporter
from bayesgp.results.draws import Draws, flatten
from bayesgp.results.outcome import Outcome, Points

_FEW = 1.1  # Growth in rows up to which a point fit needs no fresh starts.


def _arrays(tree: xr.DataTree, group: str) -> Points:
    return {str(k): v.values for k, v in tree[group].data_vars.items()} if group in tree.children else {}


def _resample(
    tree: xr.DataTree, log_weights: np.ndarray, lp: Points, rng: np.random.Generator
) -> Outcome | str:
    """The reweighted draws, or why they will not do.

    Each chain is resampled in order, so repeats lie side by side, where ESS and R-hat see them.
    """
    if not (k := pareto_k(log_weights.ravel())) <= MAX_PARETO_K:
        return f"the Pareto k of their weights is {k:.2f}"
    chains, draws = log_weights.shape
    marks = (np.arange(draws) + rng.random((chains, 1))) / draws
    totals = softmax(log_weights, axis=1).cumsum(axis=1)
    picked = np.minimum(
        [total.searchsorted(mark) for total, mark in zip(totals, marks, strict=True)], draws - 1
    )

    def take(arrays: Points) -> Points:
        return {name: values[np.arange(chains)[:, None], picked] for name, values in arrays.items()}

    before = _arrays(tree, "posterior")
    old, new = diagnose(before), diagnose(posterior := take(before))
    if new.ess < (MIN_ESS if old.ess >= MIN_ESS else old.ess / 2) or new.rhat > max(
        MAX_RHAT, old.rhat + 0.01
    ):
        return f"that leaves an ESS of {new.ess:.0f} and an R-hat of {new.rhat:.3f}"
    warnings = new.notes(None)
    statistics = take(_arrays(tree, "sample_stats") | lp)
    if divergences := int(np.sum(statistics.get("diverging", 0))):
        warnings.append(divergence_note(divergences, picked.size))
    remark = f"The earlier draws were reweighted for the new rows (Pareto k {k:.2f}, ESS {new.ess:.0f})."
    return Outcome(tree.attrs["method"], posterior, statistics, {}, warnings, [remark], not warnings)


def _log_likelihoods(draws: Draws, reporter: Reporter) -> np.ndarray:
    values = np.empty(len(draws.points))
    draws.each(lambda k, factorization: values.__setitem__(k, -sum(factorization.terms())), reporter)
    return values[draws.index]


def update(
    old: Draws, tree: xr.DataTree, problem: Problem, rng: np.random.Generator, reporter: Reporter
) -> tuple[Problem, Outcome]:
    """`problem` has the old rows and the new."""
    method, modes = tree.attrs["method"], _arrays(tree, "modes")
    if method == "fixed" or (method == "given" and old.index.size == 1):
        return problem, Outcome(method, _arrays(tree, "posterior"))
    if method in ("ML", "MAP"):
        close = modes["log_density"] > modes["log_density"][0] - DEPTH
        fresh = 0 if problem.data.rows <= _FEW * old.problem.data.rows else None
        kind: Kind = "likelihood" if method == "ML" else "map"
        resume = {name: values[close] for name, values in modes.items()}
        search, optima = find_optima(problem, kind, fresh, rng, reporter, resume=resume)
        return search.objective.problem, point.estimate(search, optima)

    reporter.stage("Reweighting the draws")
    if method == "given":  # Their priors are the user's own affair, and stay as they were.
        gain = _log_likelihoods(replace(old, problem=problem), reporter) - _log_likelihoods(old, reporter)
        if isinstance(result := _resample(tree, gain, {}, rng), str):
            raise ValueError(f"The given draws cannot be reweighted, as {result}. Sample your model again.")
        return problem, result

    # The ratio of whole posteriors also covers the default priors, which move with the data.
    objective, draws = Objective(problem, "posterior"), flatten(tree["posterior"])
    points, index = np.unique(objective.unconstrain(draws), axis=0, return_inverse=True)
    lp = objective.values(points)[index].reshape(old.index.shape)
    if not isinstance(
        result := _resample(tree, lp - tree["sample_stats"]["lp"].values, {"lp": lp}, rng), str
    ):
        return problem, replace(result, modes={k: v for k, v in modes.items() if k != "mass"})
    with one_blas_thread:
        landscape = explore(problem, None, rng, reporter, resume=modes)
        settings = sampling.Settings(method.lower(), chains=max(len(old.index), 2))
        outcome = sampling.sample(landscape, settings, rng, reporter)
    remark = f"The earlier draws could not be reweighted, as {result}, so the posterior was sampled again."
    return landscape.objective.problem, replace(outcome, remarks=[remark, *outcome.remarks])

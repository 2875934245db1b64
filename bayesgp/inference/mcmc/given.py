"""Draws that the user made elsewhere, diagnosed as those of our own samplers are."""

from typing import Any

import numpy as np
import xarray as xr

from bayesgp.inference.mcmc.diagnostics import FEWEST_DRAWS, diagnose, divergence_note
from bayesgp.model.problem import Problem
from bayesgp.results.draws import read_posterior, read_statistics
from bayesgp.results.outcome import Outcome, Points


def _statistics(tree: Any) -> Points:
    """Those of `idata.posterior` are in the group beside it."""
    if not isinstance(tree, xr.DataTree):
        return {}
    if tree.name == "posterior" and tree.parent is not None:
        return read_statistics(tree.parent)
    return read_statistics(tree)


def given_outcome(problem: Problem, tree: Any) -> Outcome:
    """`tree` is as for `read_posterior`. A single draw is a point that the user chose, with nothing to diagnose."""
    if not problem.unknowns:
        return Outcome("fixed", {})
    posterior = read_posterior(problem, tree)
    statistics = _statistics(tree)
    chains, draws = next(iter(posterior.values())).shape[:2]
    if chains * draws == 1:
        return Outcome("given", posterior, statistics)

    if draws < FEWEST_DRAWS:
        warnings = [f"{draws} draw(s) in each chain are too few to tell whether the sampler converged."]
    else:
        warnings = diagnose(posterior).notes(None)
    remarks = []
    if "diverging" not in statistics:
        remarks.append("The draws came without a record of divergences, so only R-hat and ESS were checked.")
    elif divergences := int(np.sum(statistics["diverging"])):
        warnings.append(divergence_note(divergences, chains * draws))
    return Outcome("given", posterior, statistics, warnings=warnings, remarks=remarks, converged=not warnings)

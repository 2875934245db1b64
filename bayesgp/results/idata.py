"""`fit.idata`: a fit's own groups, with those that ArviZ needs for cross-validation and for checks of the prior.

ArviZ reads the `log_likelihood` group in two ways. `az.loo` takes its one variable as the density of each row
given the others. `az.psense` adds up all its variables, and takes the sum as the joint density. A GP's rows are
not independent, so the two differ. The group therefore has a second variable, the `REMAINDER`, which brings the
sum to the joint density.
"""

from typing import Any

import numpy as np
import xarray as xr

from bayesgp.results import prior
from bayesgp.results.draws import Draws, flatten
from bayesgp.results.outcome import to_dataset

REMAINDER = "joint_remainder"


class FitTree(xr.DataTree):
    """A DataTree that leaves the remainder out of `data_vars`, so that `az.loo` need not be told its variable.

    A plain DataTree of the same contents is just as right. There, `az.loo` asks for `var_name="y"`.
    """

    @property
    def data_vars(self) -> Any:
        return self.to_dataset().drop_vars(REMAINDER, errors="ignore").data_vars


def for_arviz(tree: xr.DataTree, draws: Draws, joint: np.ndarray | None) -> xr.DataTree:
    """`tree` has the leave-one-out groups if there is a `joint` log likelihood, by chain and draw."""
    if draws.index.size == 1:  # One draw can be neither reweighted nor compared with its prior.
        return tree
    problem, groups = draws.problem, {name: node.to_dataset() for name, node in tree.children.items()}
    if joint is not None:
        terms = groups["log_likelihood"]
        total = terms["y"].values.reshape(*draws.index.shape, -1).sum(axis=-1)
        groups["log_likelihood"] = terms.assign({REMAINDER: (("chain", "draw"), joint - total)})

    # The user's variables may have met other data in their own model, and then no check of the prior holds.
    posterior, sizes = groups["posterior"], dict(zip(("chain", "draw"), draws.index.shape, strict=True))
    whole = tree.attrs["method"] != "given" or not problem.user_ancestry
    names = [str(name) for name in posterior.data_vars]
    of_prior = {
        "log_prior": prior.log_prior(problem, flatten(posterior)) if whole else {},
        "prior": prior.draw_for_comparison(problem, names, draws.index.size, np.random.default_rng(0)),
    }
    for path, flat in of_prior.items():
        if flat:
            arrays = {
                name: values.reshape(*draws.index.shape, *values.shape[1:]) for name, values in flat.items()
            }
            groups[path] = to_dataset(problem, arrays, sizes)
    # `az.plot_lm` draws along the last dimension of X, with a panel for each entry of the others.
    groups["constant_data"] = groups["constant_data"].transpose("input", "row")
    for name, group in groups.items():
        if "component" in group.dims:  # A SpectralMixture's. `az.psense_summary` needs that name for itself.
            groups[name] = group.rename(component="spectral_component")
    return FitTree.from_dict({"/": xr.Dataset(attrs=tree.attrs), **groups})

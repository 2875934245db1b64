"""`load`: a saved fit, back as a `Fit`."""

import os

import numpy as np

from bayesgp.fit import Fit
from bayesgp.gp import GP
from bayesgp.model import anchors
from bayesgp.model.problem import Problem
from bayesgp.results.draws import read_posterior
from bayesgp.results.outcome import with_labels
from bayesgp.storage import netcdf
from bayesgp.storage.encoding import agree, decode, decode_specification, encode_specification, externals


def load(path: str | os.PathLike, gp: GP | None = None) -> Fit:
    """Open a fit that `Fit.save` wrote. Nothing in the file is run as code.

    Parameters
    ----------
    path : str or path
        The file.
    gp : GP, optional
        The model, if it has functions, kernel or likelihood classes of your own or PyMC variables, which a
        file cannot hold. It is checked against what the file records of it.

    Returns
    -------
    Fit
        It predicts as the saved one did.

    Examples
    --------
    >>> nile = bg.datasets.nile()
    >>> fit = bg.GP(bg.Matern52()).find_MAP(nile[["year"]], nile["volume"])
    >>> fit.save("nile.nc")
    >>> bg.load("nile.nc").gp
    bg.GP(bg.Matern52())
    """
    if gp is not None and not isinstance(gp, GP):
        raise TypeError(f"gp must be a bg.GP, not {gp!r}.")
    stored = netcdf.read(path)
    with netcdf.reading(path):
        saved = stored.description["specification"]
        missing = list(dict.fromkeys(externals(saved)))
    if gp is None and missing:
        raise ValueError(
            f"The specification in {path} has {' and '.join(missing)}, which a file cannot hold. Its draws "
            "and data are there: pass the same specification, as in bg.load(path, gp=gp)."
        )
    if gp is not None:
        given = encode_specification(gp)
        compared = [key for key in saved | given if key != "solver"]
        if different := [key for key in compared if not agree(saved.get(key), given.get(key))]:
            raise ValueError(f"gp is not the specification in {path}: it differs in {', '.join(different)}.")
        needed = Problem(gp, stored.data, stored.anchors()).unknowns
        if lacking := sorted(needed.keys() - stored.tree["posterior"].data_vars.keys()):
            raise ValueError(f"gp is not the specification in {path}, which has no draws of {lacking}.")
    with netcdf.reading(path):
        spec = gp or GP(**decode_specification(saved))
        problem = Problem(spec, stored.data, stored.anchors())
        read_posterior(problem, stored.tree)
    if missing:
        found = netcdf.probe(problem, stored.tree["posterior"])
        tolerance = 1e-7 if problem.likelihood.exact else 1e-3  # An iteration stops near its answer.
        parts, recorded = ("kernel", "noise or likelihood", "mean"), decode(stored.description["probe"])
        for part, a, b in zip(parts, recorded, found, strict=True):
            if a.shape != b.shape or not np.allclose(a, b, rtol=tolerance, atol=1e-9 * np.abs(a).max()):
                raise ValueError(f"gp is not the specification in {path}: its {part} gives other values.")
    stored.tree["posterior"].attrs |= anchors.as_attributes(problem.registry.anchors)  # Format 1 has none.
    return Fit(problem, with_labels(problem, stored.tree))

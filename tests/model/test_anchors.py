"""Draws mean the same beside other rows."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import bayesgp as bg

X = np.arange(1960.0, 2020.0)
Y = 0.5 * (X - 1960) + np.random.default_rng(0).normal(size=60)
GP = bg.GP(bg.Matern52(2, variance=0.01), "linear", noise_sd=1)
NEW = [1990.0, 2030.0]


@pytest.mark.parametrize("part", ["idata", "posterior"])
def test_a_fits_draws_keep_the_centre_of_their_slope(part):
    fit = GP.find_MAP(X[:20], Y[:20])
    again = GP.condition(X, Y, getattr(fit, part))
    assert_allclose(*(each.predict(NEW, component="mean").f_mean for each in (again, fit)))


def test_a_built_models_draws_do_too():
    with pm.Model() as model:
        GP.build(pm.Data("x", X[:20]), pm.Data("level", Y[:20]))
        pm.set_data({"x": X, "level": Y})
    idata = pm.to_inference_data(prior={"mean": np.zeros(1)}, model=model)
    point = {"mean": 4.75, "slope": 0.5}  # The line through 4.75 at the centre of the first 20 rows.
    idata["posterior"] = xr.Dataset({name: (("chain", "draw"), [[value]]) for name, value in point.items()})
    for draws in (idata, idata["posterior"]):
        assert_allclose(GP.condition(X, Y, draws).predict(NEW, component="mean").f_mean, [15, 35])

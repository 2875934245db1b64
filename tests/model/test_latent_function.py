import numpy as np
import pymc as pm
import pytest
import reference
import xarray as xr
from numpy.testing import assert_allclose
from reference import B_X, B_Y

import bayesgp as bg

pytestmark = pytest.mark.filterwarnings("ignore::bayesgp.FitWarning")


def test_the_function_is_its_mean_plus_a_cholesky_factor_times_normals():
    with pm.Model() as model:
        f = bg.GP(bg.Matern52()).build_latent(B_X)
        bg.GP(bg.ExpQuad(), mean=0).build_latent(B_X, "g")
    assert {v.name for v in model.free_RVs} == {
        *("lengthscale", "variance", "mean", "f_whitened"),
        *("g_lengthscale", "g_variance", "g_whitened"),
    }
    given = {"lengthscale": 1.5, "variance": 2.0, "mean": 3.0, "f_whitened": B_Y}
    found = f.eval({model[name]: value for name, value in given.items()}, mode="FAST_COMPILE")
    assert_allclose(found, 3 + np.linalg.cholesky(reference.matern52(B_X, B_X, 1.5, 2)) @ B_Y, rtol=1e-6)


@pytest.fixture(scope="module")
def draws():
    values = {
        "lengthscale": (("chain", "draw"), [[9.0, 9.0]]),
        "g_lengthscale": (("chain", "draw"), [[0.8, 2.0]]),
    }
    return xr.DataTree.from_dict(
        {"posterior": xr.Dataset(values | {"g": (("chain", "draw", "row"), [[B_Y, -B_Y]])})}
    )


def test_predictions_mix_each_draws_interpolation(draws, tmp_path):
    fit = bg.GP(bg.Matern52(variance=1), 0, likelihood="poisson").condition_latent(B_X, draws, "g")
    parts = [
        reference.conditional(
            *(reference.matern52(a, b, length) for a, b in ((B_X, B_X), ([3], B_X), ([3], [3]))), f
        )
        for length, f in ((0.8, B_Y), (2.0, -B_Y))
    ]
    found = fit.predict([3])
    assert found.latent_mean.item() == pytest.approx(np.mean([mean for mean, _ in parts]), abs=1e-6)
    assert found.f_mean.item() == pytest.approx(
        np.mean([np.exp(mean + v / 2) for mean, v in parts]), rel=1e-6
    )
    assert "y_mean" not in found and "latent[4]" in repr(fit)
    fit.save(tmp_path / "fit.nc")
    xr.testing.assert_identical(bg.load(tmp_path / "fit.nc").predict([3]), found)
    for refused in (fit.loo, fit.evidence, lambda: fit.log_density([3], [1])):
        with pytest.raises(ValueError, match="in your own model"):
            refused()


def test_rows_in_another_order_are_refused():
    f = np.linalg.cholesky(reference.matern52(B_X, B_X, 1.5)) @ B_Y
    posterior = xr.Dataset(
        {"f": (("chain", "draw", "row"), [[f]]), "f_whitened": (("chain", "draw", "row"), [[B_Y]])}
    )
    gp, draws = bg.GP(bg.Matern52(1.5, variance=1), 0), xr.DataTree.from_dict({"posterior": posterior})
    assert_allclose(gp.condition_latent(B_X, draws).predict(B_X).f_mean, f, atol=1e-6)
    with pytest.raises(ValueError, match="in the same order"):
        gp.condition_latent(B_X[::-1], draws)


def test_mistakes_are_named(draws):
    gp = bg.GP(bg.Matern52(variance=1), 0)
    with pytest.raises(TypeError, match="inside `with pm.Model"):
        gp.build_latent(B_X)
    with pytest.raises(ValueError, match="no 'f'"):
        gp.condition_latent(B_X, draws)
    with pytest.raises(ValueError, match="Pass the X that it was built on"):
        gp.condition_latent(B_X[:4], draws, "g")

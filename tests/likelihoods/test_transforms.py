"""Log and Box-Cox transforms, against fits to the transformed y and SciPy."""

import numpy as np
import pytest
from scipy import special, stats

import bayesgp as bg

rng = np.random.default_rng(0)
x = np.linspace(0, 10, 50)
y = np.exp(1 + np.sin(x) + 0.3 * rng.standard_normal(50))
NEW, KERNEL = [0.5, 4.0, 11.0], bg.Matern52(1.5, variance=1.0)


@pytest.mark.parametrize("likelihood", ["gaussian", bg.likelihoods.StudentT(nu=4)], ids=["gaussian", "t"])
def test_log_is_a_fit_to_the_logarithm_in_the_units_of_y(likelihood):
    fit = bg.GP(KERNEL, 1.0, 0.09, likelihood=likelihood, transform="log").condition(x, y)
    plain = bg.GP(KERNEL, 1.0, 0.09, likelihood=likelihood).condition(x, np.log(y))
    assert fit.log_marginal_likelihood == pytest.approx(plain.log_marginal_likelihood - np.log(y).sum())
    np.testing.assert_allclose(fit.loo().elpd_i, plain.loo().elpd_i - np.log(y))
    np.testing.assert_allclose(fit.log_density(x, y), plain.log_density(x, np.log(y)) - np.log(y))
    a, b = fit.predict(NEW, threshold=2.0), plain.predict(NEW, threshold=np.log(2.0))
    for name in ("f_lower", "y_median", "y_upper"):
        np.testing.assert_allclose(a[name], np.exp(b[name]))
    np.testing.assert_allclose(a["y_above"], b["y_above"])
    np.testing.assert_allclose(
        a["y_mean"], stats.lognorm.mean(np.sqrt(b["f_sd"] ** 2 + 0.09), scale=np.exp(b["f_mean"]))
    )


@pytest.mark.parametrize("power", [-0.4, 0.0, 0.5])
def test_box_cox_is_scipys(power):
    g = stats.gmean(y)
    fit = bg.GP(KERNEL, 1.0, 0.09, transform="boxcox").condition(x, y, {"power": power})
    plain = bg.GP(KERNEL, 1.0, 0.09).condition(x, special.boxcox(y / g, power) + np.log(g))
    log_jacobian = power * np.log(y / g) - np.log(y)
    assert fit.log_marginal_likelihood == pytest.approx(
        plain.log_marginal_likelihood + log_jacobian.sum(), abs=1e-4
    )
    np.testing.assert_allclose(fit.loo().elpd_i, plain.loo().elpd_i + log_jacobian, atol=1e-5)
    median = g * special.inv_boxcox(plain.predict(NEW)["y_median"] - np.log(g), power)
    np.testing.assert_allclose(fit.predict(NEW)["y_median"], median, rtol=1e-5)


def test_a_learned_power_gives_one_distribution_by_every_route(tmp_path):
    squares = (4 + 2 * np.sin(x) + 0.3 * np.random.default_rng(1).standard_normal(50)) ** 2
    gp = bg.GP(bg.Matern52(), transform="boxcox")
    gp.sample(x, squares, target_ess=200, random_seed=0, progressbar=False).save(tmp_path / "fit.nc")
    fit = bg.load(tmp_path / "fit.nc")
    assert fit.posterior["power"].mean().item() == pytest.approx(0.5, abs=0.25)
    grid = np.linspace(1e-3, 300, 6000)
    density = np.exp(fit.log_density(np.full(6000, 10.5), grid, draws=40))
    cdf, found = np.cumsum(density) * (grid[1] - grid[0]), fit.predict([10.5], draws=40, threshold=9.0)
    assert cdf[-1] == pytest.approx(1, abs=1e-3)
    ends = [found[name].item() for name in ("y_lower", "y_median", "y_upper")]
    np.testing.assert_allclose(
        np.interp([*ends, 9.0], grid, cdf), [0.025, 0.5, 0.975, 1 - found["y_above"].item()], atol=4e-3
    )
    assert found["y_mean"].item() == pytest.approx(np.trapezoid(grid * density, grid), rel=2e-3)
    assert fit.draw([10.5], 3000, random_seed=0).mean() == pytest.approx(
        fit.predict([10.5])["f_mean"].item(), rel=0.03
    )
    assert fit.idata["posterior_predictive"]["y"].min() > 0


def test_censored_rows_have_no_jacobian():
    censored, limited = -1 * (y < 1.5), np.maximum(y, 1.5)
    fit = bg.GP(KERNEL, 1.0, 0.09, transform="log").condition(x, limited, censored=censored)
    plain = bg.GP(KERNEL, 1.0, 0.09).condition(x, np.log(limited), censored=censored)
    np.testing.assert_allclose(fit.loo().elpd_i, plain.loo().elpd_i - np.log(y) * (censored == 0))


def test_what_has_no_transform_is_refused():
    with pytest.raises(ValueError, match="not positive in row 3"):
        bg.GP(KERNEL, transform="log").find_MAP(x, np.where(np.arange(50) == 3, 0, y))
    with pytest.raises(ValueError, match="Poisson has a link"):
        bg.GP(KERNEL, likelihood="poisson", transform="log")
    with pytest.raises(ValueError, match="learned power"):
        bg.GP(KERNEL, transform="boxcox").find_MAP(x, y, yerr=0.1)

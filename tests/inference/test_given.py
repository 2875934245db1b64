"""`gp.condition` keeps the statistics of the draws that it is given, and diagnoses them."""

import warnings

import arviz as az
import numpy as np
import pytest
import xarray as xr
from reference import B_X, B_Y

import bayesgp as bg

GP = bg.GP(bg.Matern52(variance=1), mean=0, noise_sd=0.2)
RNG = np.random.default_rng(0)
LENGTHS = np.exp(0.1 * RNG.normal(size=(4, 250)))
ENERGY = RNG.normal(size=(4, 250))


def tree(lengths=LENGTHS, diverging=()):
    flags = np.zeros(lengths.shape, bool)
    flags[0, list(diverging)] = True
    statistics = {"diverging": flags, "energy": ENERGY[: len(lengths), : lengths.shape[1]]}
    return az.from_dict({"posterior": {"lengthscale": lengths}, "sample_stats": statistics})


def quietly(posterior):
    with warnings.catch_warnings(action="error", category=bg.FitWarning):
        return GP.condition(B_X, B_Y, posterior)


def with_warning(posterior, message):
    with pytest.warns(bg.FitWarning) as caught:
        fit = GP.condition(B_X, B_Y, posterior)
    assert any(message in str(warning.message) for warning in caught)
    assert not fit.converged
    assert "NOT converged" in repr(fit)
    assert message in repr(fit)
    return fit


def test_sound_draws_converge_and_keep_their_statistics():
    fit = quietly(tree())
    assert fit.converged
    assert not fit.notes
    xr.testing.assert_equal(fit.idata["sample_stats"].to_dataset(), tree()["sample_stats"].to_dataset())


def test_chains_that_disagree():
    apart = tree(LENGTHS * np.array([[1], [1], [1], [1.3]]))
    with_warning(apart, f"disagree about lengthscale (R-hat {az.rhat(apart)['lengthscale'].item():.3f}")


def test_one_chain_that_drifts():
    with_warning(tree(LENGTHS[:1] * np.linspace(1, 1.5, 250)), "disagree about lengthscale")


def test_divergences_are_counted_and_saved(tmp_path):
    with_warning(tree(diverging=[3, 4, 100]), "3 of 1000 steps diverged").save(tmp_path / "fit.nc")
    loaded = bg.load(tmp_path / "fit.nc")
    assert not loaded.converged
    assert loaded.idata["sample_stats"]["diverging"].sum() == 3


def test_too_few_draws():
    with_warning(tree(LENGTHS[:, :5]), "too few to tell")
    short = tree(LENGTHS[:, :50])
    ess = min(az.ess(short)["lengthscale"], az.ess(short, method="tail", prob=(0.05, 0.95))["lengthscale"])
    with_warning(short, f"(ESS) of {ess.item():.0f}")


def test_statistics_follow_a_posterior_that_was_cut():
    given = tree(diverging=[3, 100])
    given["posterior"] = given["posterior"].sel(draw=slice(50, None))
    fit = with_warning(given, "1 of 800 steps diverged")
    np.testing.assert_array_equal(fit.idata["sample_stats"]["energy"], ENERGY[:, 50:])


def test_the_posterior_group_of_a_tree_still_has_its_divergences():
    with_warning(tree(diverging=[3]).posterior, "1 of 1000 steps diverged")


def test_draws_without_statistics_say_so():
    fit = quietly(tree()["posterior"].to_dataset())
    assert fit.converged
    assert "without a record of divergences" in fit.notes[0]


def test_one_point_has_nothing_to_diagnose():
    fit = quietly({"lengthscale": 1.2})
    assert not fit.notes
    assert "onverged" not in repr(fit)

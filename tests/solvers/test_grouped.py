"""Groups and categories, against plain NumPy, the dense solver and statsmodels."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesgp as bg
from bayesgp.inference.objective.objective import Objective
from bayesgp.kernels.covariance import Covariance


def trial(subjects=24, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"id": np.repeat(np.arange(subjects), 5), "week": np.tile([0.0, 1, 2, 4, 8], subjects)})
    X = X.assign(arm=np.where(X["id"] % 2, "drug", "placebo"), site=X["id"] // 4).sample(
        frac=0.85, random_state=seed
    )
    y = (
        rng.normal(size=subjects)[X["id"]]
        + np.sqrt(X["week"])
        + (X["arm"] == "drug")
        + 0.4 * rng.standard_normal(len(X))
    )
    return X, y


SHARED = bg.Matern52(3.0, variance=1.0, columns="week", name="shared")
OWN = bg.Matern32(4.0, variance=0.2, columns="week", by="id", name="own")
KERNELS = {
    "levels": SHARED + bg.Group("id", variance=0.8),
    "functions": SHARED + OWN + bg.Group("id", variance=0.8),
    "nested": SHARED + OWN + bg.Group("site", variance=0.3),
    "crossed": SHARED + bg.Group("id", variance=0.8) + bg.Group("arm", variance=0.5),
    "line": bg.Linear(variance=0.1, columns="week", name="shared") + OWN,
}
NEW = pd.DataFrame(
    {"id": [3, 3, 99, 99, 98], "week": [1.0, 5, 0, 3, 3], "arm": "drug", "site": [0, 0, 1, 1, 77]}
)


def test_a_level_for_each_group_is_the_textbook_covariance():
    X, y = trial()
    fit = bg.GP(bg.Group("id", variance=0.8), 1.0, 0.2, bg.Grouped()).condition(X[["id"]], y)
    S = 0.8 * np.equal.outer(*[X["id"].to_numpy()] * 2) + 0.2 * np.eye(len(X))
    assert fit.log_marginal_likelihood == pytest.approx(stats.multivariate_normal.logpdf(y - 1, cov=S))
    new = fit.predict({"id": ["someone new"]})
    assert (new["f_mean"].item(), new["y_sd"].item(), new["id"].item()) == (
        1.0,
        pytest.approx(1.0),
        "someone new",
    )


@pytest.mark.parametrize("name", KERNELS)
def test_blocks_agree_with_the_dense_solver(name):
    X, y = trial()
    mean = ["arm"] if name != "crossed" else 0.0
    dense, blocks = (bg.GP(KERNELS[name], mean, 0.16, s).condition(X, y) for s in (bg.Dense(), bg.Grouped()))
    assert blocks.log_marginal_likelihood == pytest.approx(dense.log_marginal_likelihood, abs=1e-6)
    for options in ({"covariance": True}, {"component": "shared", "centered": True}, {"derivative": "week"}):
        a, b = (fit.predict(NEW, **options) for fit in (dense, blocks))
        for key in {"f_mean", "f_sd", "f_cov"} & set(a):
            np.testing.assert_allclose(b[key], a[key], atol=1e-6)
    np.testing.assert_allclose(
        blocks.loo_predictive()["log_density"], dense.loo_predictive()["log_density"], atol=1e-6
    )
    pd.testing.assert_frame_equal(blocks.average(NEW), dense.average(NEW), atol=1e-6)


def test_both_solvers_reach_one_optimum_for_counts():
    X, y = trial()
    y = np.random.default_rng(0).poisson(np.exp(y / 2))
    kernel = bg.Matern52(columns="week") + bg.Group("id")
    dense, blocks = (
        bg.GP(kernel, ["arm"], solver=s, likelihood="poisson").find_MAP(X, y, starts=2)
        for s in (bg.Dense(), bg.Grouped())
    )
    np.testing.assert_allclose(blocks.summary()["estimate"], dense.summary()["estimate"], rtol=5e-3)


def test_the_compiled_gradient_holds_for_small_and_large_groups_and_two_outputs():
    rng = np.random.default_rng(0)
    ids = rng.permutation(np.repeat(np.arange(6), [1, 2, 5, 10, 11, 30]))
    X = pd.DataFrame({"id": ids, "week": rng.integers(0, 6, len(ids)).astype(float)})
    y = rng.normal(size=(6, 2))[ids] + np.sin(X[["week"]].to_numpy()) + rng.normal(size=(len(ids), 2))
    kernel = bg.Matern52(columns="week") + bg.Matern32(columns="week", by="id")
    dense, blocks = (
        Objective(bg.GP(kernel, solver=s)._problem_to_fit(X, y), "posterior")
        for s in (bg.Dense(), bg.Grouped())
    )
    point = rng.normal(0, 0.3, dense.size)
    for found, expected in zip(
        blocks.value_and_gradient(point), dense.value_and_gradient(point), strict=True
    ):
        np.testing.assert_allclose(found, expected, rtol=1e-7)


def test_it_is_the_mixed_model_of_statsmodels():
    formula = pytest.importorskip("statsmodels.formula.api")
    X, y = trial(80)
    peer = formula.mixedlm("y ~ week + arm", X.assign(y=y), groups="id").fit(reml=True)
    fit = bg.GP(bg.Group("id"), ["week", "arm"]).find_MAP(X, y, priors=False)
    assert fit.solver == bg.Grouped()
    np.testing.assert_allclose(fit.summary()["estimate"], [peer.cov_re.iloc[0, 0], peer.scale], rtol=2e-3)
    np.testing.assert_allclose(
        fit.coefficients()["mean"], peer.fe_params[["week", "arm[T.placebo]"]], rtol=2e-3
    )
    np.testing.assert_allclose(fit.coefficients()["sd"], peer.bse_fe[["week", "arm[T.placebo]"]], rtol=5e-3)


def test_new_groups_join_by_update_and_survive_a_file(tmp_path):
    X, y = trial()
    gp, old = bg.GP(KERNELS["functions"], ["arm"], 0.16, bg.Grouped()), X["id"] < 20
    gp.condition(X[old], y[old]).update(X[~old], y[~old]).save(tmp_path / "fit.nc")
    fits = bg.load(tmp_path / "fit.nc"), gp.condition(X, y)
    np.testing.assert_allclose(*(fit.predict(NEW)["f_mean"] for fit in fits), atol=0.01)


def test_irregular_times_need_a_named_approximation_which_measures_itself():
    X, y = trial()
    X = X.assign(week=X["week"] + np.random.default_rng(0).random(len(X)))
    dense, few = (
        bg.GP(KERNELS["levels"], 0.0, 0.16, s).condition(X, y) for s in (bg.Dense(), bg.Grouped(points=20))
    )
    assert not few.solver.exact and "inducing points miss" in few.notes[0]
    np.testing.assert_allclose(few.predict(NEW)["f_mean"], dense.predict(NEW)["f_mean"], atol=0.02)


@pytest.mark.parametrize(
    "labels",
    [["low", "high"], [False, True], pd.Categorical([10, 30])],
    ids=["text", "boolean", "categorical"],
)
def test_categories_get_related_functions_and_offsets(labels):
    rng = np.random.default_rng(0)
    codes, t = np.arange(80) % 2, rng.uniform(0, 10, 80)
    t = np.where(codes, t / 2, t)  # The second category has rows on only half of the range.
    X = pd.DataFrame({"t": t, "kind": pd.Series(labels).iloc[codes].reset_index(drop=True)})
    fit = bg.GP(bg.Matern52()).find_MAP(X, np.sin(t) + 3 * codes + 0.05 * rng.standard_normal(80))
    assert fit.data.inputs.columns[1].kind == "category"
    beyond = fit.predict(pd.DataFrame({"unused": 0, "kind": [labels[1]], "t": 8.0}))
    assert beyond["f_mean"].item() == pytest.approx(np.sin(8) + 3, abs=0.2)


def test_a_line_for_each_group_may_fan_out_from_a_baseline():
    rng, who = np.random.default_rng(0), np.repeat(np.arange(60), 4)
    X = pd.DataFrame({"id": who, "t": np.tile([0.0, 3, 6, 10], 60)})
    level, slope = rng.normal(0, 0.3, (2, 60))
    y = level[who] + slope[who] * X["t"] + 0.1 * rng.standard_normal(240)
    fit = bg.GP(bg.Linear(columns="t", by="id"), ["t"]).find_MAP(X, y, starts=2)
    found = fit.predict({"id": ["new", "new"], "t": [0, 10]})["f_sd"]
    np.testing.assert_allclose(found, [level.std(), (level + 10 * slope).std()], rtol=0.12)


def test_a_label_in_another_spelling_is_never_a_new_group():
    gp, y = bg.GP(bg.Group("id", variance=1.0), 0.0, 0.1), [1.0, 1.1, -1.0, -1.1]
    days = gp.condition({"id": pd.to_datetime(["2020-01-04"] * 2 + ["2020-01-05"] * 2)}, y)
    assert days.predict({"id": ["2020-01-04"]})["f_mean"].item() == pytest.approx(1.0)
    with pytest.raises(ValueError, match="the fit has '003'"):
        gp.condition({"id": ["003", "003", "004", "004"]}, y).predict({"id": [3]})


@pytest.mark.parametrize("name", ["functions", "nested", "crossed"])
def test_an_average_over_many_groups_spares_the_pairs_between_them(name, monkeypatch):
    X, y = trial(80)
    new = trial(1500, seed=1)[0]
    weights = np.random.default_rng(0).normal(size=(2, len(new)))
    dense, grouped = (bg.GP(KERNELS[name], 1.0, 0.2, s).condition(X, y) for s in (bg.Dense(), bg.Grouped()))
    expected, pairs, tile = dense.average(new, weights), [], Covariance._tile

    def counted(covariance, left, right, *others):
        pairs.append(left.shape[1] * right.shape[1])
        return tile(covariance, left, right, *others)

    monkeypatch.setattr(Covariance, "_tile", counted)
    np.testing.assert_allclose(grouped.average(new, weights), expected, rtol=1e-6)
    assert 0 < sum(pairs) < 500 * len(new)

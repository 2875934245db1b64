"""`fit.suggest`, its acquisition functions, and `bayesgp suggest`."""

import io

import numpy as np
import pandas as pd
import pytest
import reference
import xarray as xr
from numba.core import event
from scipy import integrate, stats

import bayesgp as bg
from bayesgp.cli.app import main
from bayesgp.decisions.acquisition import Improvement, VarianceReduction, log_improvement
from bayesgp.results.ensemble import Ensemble

pytestmark = pytest.mark.filterwarnings("ignore::bayesgp.FitWarning")
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.random((14, 2)), columns=["a", "b"])
Y = 4 * ((X.a - 0.7) ** 2 + (X.b - 0.6) ** 2).to_numpy()
BOX, LENGTHSCALES = {"a": (0, 1), "b": (0, 1)}, np.array([[0.4, 0.6], [0.9, 0.5]])
GRID = np.stack(np.meshgrid(*[np.linspace(0, 1, 41)] * 2), -1).reshape(-1, 2)


def given(y=Y, noise_sd=0.1):
    posterior = xr.Dataset({"lengthscale": (("chain", "draw", "k"), LENGTHSCALES[None])})
    return bg.GP(bg.Matern52(variance=1.3), mean=0.5, noise_sd=noise_sd).condition(X, y, posterior)


def conditionals(points, noise_sd=0.1):
    for lengthscale in LENGTHSCALES:
        pairs = [(X.values, X.values), (points, X.values), (points, points)]
        S, cross, prior = (reference.matern52(a, b, lengthscale, 1.3) for a, b in pairs)
        mean, covariance = reference.conditional(S + noise_sd**2 * np.eye(len(S)), cross, prior, Y - 0.5)
        yield mean + 0.5, covariance


def plain_improvement(points):
    """Without noise, it has a closed form."""
    total = 0
    for mean, covariance in conditionals(points, 1e-6):
        sd = np.sqrt(covariance.diagonal())
        t = (Y.min() - mean) / sd
        total += sd * (stats.norm.pdf(t) + t * stats.norm.cdf(t)) / 2
    return total


@pytest.mark.parametrize("t", [-1e6, -300, -30, -1, 0, 2, 50])
def test_the_logarithm_of_the_improvement(t):
    if t >= -1:
        expected = np.log(stats.norm.pdf(t) + t * stats.norm.cdf(t))
    else:
        area = integrate.quad(lambda u: u * np.exp(-u - u**2 / (2 * t**2)), 0, np.inf)[0]
        expected = stats.norm.logpdf(t) + np.log(area / t**2)
    step = 1e-5 * max(abs(t), 1)
    values, slopes = log_improvement(np.array([t, t - step, t + step]))
    assert values[0] == pytest.approx(expected, rel=1e-9)
    assert slopes[0] == pytest.approx((values[2] - values[1]) / (2 * step), rel=1e-6)


def test_improvement_under_noise_matches_a_simulation():
    points, ensemble = np.array([[0.7, 0.6], [0.95, 0.4], [0.55, 0.75]]), Ensemble.keeping(given()._draws)
    runs = [Improvement(ensemble, X.values, 0, 1.0, np.random.default_rng(k))(points) for k in range(40)]
    simulated = []
    for mean, covariance in conditionals(np.vstack([points, X.values])):
        f = RNG.multivariate_normal(mean, covariance, 200_000)
        simulated.append(np.maximum(f[:, 3:].min(axis=1, keepdims=True) - f[:, :3], 0).mean(axis=0))
    np.testing.assert_allclose(np.exp(runs).mean(axis=0), np.mean(simulated, axis=0), rtol=0.04)


def test_variance_reduction_matches_conditioning_again():
    region, pending, point, falls = GRID[::50], np.array([[0.1, 0.9]]), np.array([[0.2, 0.8]]), []
    for _, C in conditionals(np.vstack([pending, point, region])):
        explained = [
            np.trace(C[2:, :k] @ np.linalg.solve(C[:k, :k] + 0.01 * np.eye(k), C[:k, 2:])) for k in (1, 2)
        ]
        falls.append((explained[1] - explained[0]) / len(region))
    acquisition = VarianceReduction(Ensemble.keeping(given()._draws), pending, region, 0)
    assert np.exp(acquisition(point)[0]) == pytest.approx(np.mean(falls), rel=1e-8)


@pytest.mark.parametrize("memory", [1e9, 0], ids=["exact", "by differences"])
def test_the_gradients_of_both(memory):
    ensemble, point = Ensemble.keeping(given()._draws, memory), np.array([0.33, 0.48])
    both = (
        Improvement(ensemble, X.values[:5], 0, -1.0, RNG),
        VarianceReduction(ensemble, GRID[:2], GRID[::50], 0),
    )
    for acquisition in both:
        expected = reference.differences(lambda x, a=acquisition: a(x[None])[0], point)
        np.testing.assert_allclose(acquisition.with_gradient(point[None])[1][0], expected, rtol=1e-4)


@pytest.mark.parametrize(("sign", "goal"), [(1, "minimize"), (-1, "maximize")])
def test_it_finds_the_largest_expected_improvement(sign, goal):
    row = given(0.5 + sign * (Y - 0.5), noise_sd=1e-6).suggest(BOX, goal=goal, random_seed=1)
    assert list(row) == ["a", "b"]
    assert plain_improvement(row.values)[0] >= 0.999 * plain_improvement(GRID).max()


@pytest.mark.parametrize(
    "feasible", [lambda x: x["a"] + x["b"] <= 1, lambda x: x.a < 2 and x.a + x.b <= 1, lambda x: x.sum() <= 1]
)
def test_a_constraint_for_a_table_or_for_one_row(feasible):
    rows = given().suggest(BOX, count=2, feasible=feasible, random_seed=1)
    assert (rows.sum(axis=1) <= 1).all() and rows.sum(axis=1)[0] > 0.99


@pytest.mark.parametrize("goal", ["minimize", "learn"])
def test_batches_spread_out_and_keep_clear_of_pending_runs(goal):
    fit = given(noise_sd=1e-3)
    batch = fit.suggest(BOX, count=3, goal=goal, random_seed=1)
    pd.testing.assert_frame_equal(batch, fit.suggest(BOX, count=3, goal=goal, random_seed=1))
    rows = np.vstack([batch, fit.suggest(BOX, goal=goal, pending=batch, random_seed=2)])
    assert reference.distance(rows, rows, 1)[np.triu_indices(4, 1)].min() > 0.04


def test_a_table_of_candidates_comes_back_with_its_index_and_other_columns():
    table = pd.DataFrame(GRID[::7], columns=["a", "b"]).assign(cost=1.0).rename(index="run {}".format)
    rows = given(noise_sd=1e-6).suggest(table, count=2, feasible=lambda x: x["cost"] > 0, pending=table[:0])
    assert list(rows) == ["a", "b", "cost"] and rows.index.is_unique
    best = given(noise_sd=1e-6).suggest(table, random_seed=1)
    assert best.index[0] == table.index[plain_improvement(GRID[::7]).argmax()]
    with pytest.raises(ValueError, match="No point is left"):
        given().suggest(table[:2], count=2, pending=table[:1])


@pytest.fixture(scope="module")
def mixed():
    rng = np.random.default_rng(1)
    runs = pd.DataFrame(
        {
            "rate": 10 ** rng.uniform(-4, 0, 60),
            "layers": rng.integers(1, 9, 60),
            "alloy": rng.choice(["a", "b", "c"], 60),
            "day": pd.Timestamp("2024-01-01", tz="Europe/Paris") + pd.to_timedelta(rng.random(60) * 30, "D"),
        }
    )
    y = (np.log10(runs.rate) + 3) ** 2 + (runs.layers - 5) ** 2 / 4 + 2 * (runs.alloy != "b")
    gp = bg.GP(bg.ExpQuad([8, 8, 1e4], sd=10).warp("log", columns="rate"), mean=5, noise_sd=0.01)
    return gp.condition(runs, y, {"category_distance": [0.01], "category_variance": [2.0]})


def test_columns_of_every_kind(mixed):
    days = pd.Timestamp("2024-01-05", tz="Europe/Paris"), pd.Timestamp("2024-01-09", tz="Europe/Paris")
    inputs = {"rate": (1e-4, 1, "log"), "layers": (1, 8, "int"), "alloy": ["a", "b", "c"], "day": days}
    row = mixed.suggest(inputs, random_seed=1)
    assert (row.alloy[0], row.layers[0], row.layers.dtype.kind) == ("b", 5, "i")
    assert np.log10(row.rate[0]) == pytest.approx(-3, abs=0.1) and days[0] <= row.day[0] <= days[1]
    assert mixed.update(row, [0.0]).data.rows == 61
    assert np.isnan(mixed.predictor().gradient(row)[0]).tolist() == [[False, False, True, False]]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"inputs": {"a": (0, 1)}}, r"lacks the columns \['b'\]"),
        ({"inputs": BOX | {"c": (0, 1)}}, "no column 'c'"),
        ({"inputs": BOX | {"a": (1, 0)}}, "lower bound above"),
        ({"inputs": BOX | {"a": (0, np.inf)}}, "finite"),
        ({"inputs": BOX | {"a": (0, 1, "log")}}, "above zero"),
        ({"inputs": BOX | {"a": (0, 1, 2)}}, "must be"),
        ({"inputs": BOX | {"a": ["x", "y"]}}, "text"),
        ({"inputs": BOX | {"a": stats.norm(0, -1)}}, "valid parameters"),
        ({"inputs": [(0, 1), (0, 1)]}, "dictionary"),
        ({"goal": "minimise"}, "Did you mean 'minimize'"),
        ({"count": 0}, "count"),
        ({"feasible": lambda x: x["a"] - 1}, "True or False"),
        ({"feasible": lambda x: x["a"] > 2}, "is feasible"),
        ({"inputs": {"a": {0, 1}, "b": 0.5}, "count": 3}, "No point is left"),
    ],
)
def test_bad_arguments_name_their_cause(arguments, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        given().suggest(**{"inputs": BOX} | arguments)


def test_rounds_find_the_minimum_and_compile_nothing_after_the_first():
    def round_(fit, seed):
        row = fit.suggest(BOX, random_seed=seed)
        return fit.update(row, 4 * ((row.a - 0.7) ** 2 + (row.b - 0.6) ** 2), starts=1, random_seed=seed)

    fit = round_(bg.GP(bg.Matern52()).find_MAP(X[:5], Y[:5]), 0)
    with event.install_recorder("numba:compiler_lock") as recorder:
        for seed in range(1, 15):
            fit = round_(fit, seed)
    assert not recorder.buffer
    assert fit.data.y.min() < 1e-3


def test_the_command(mixed, tmp_path, capsys):
    mixed.save(path := tmp_path / "fit.nc")
    assert (
        main(["suggest", str(path), "--input", "layers=1..8:int", "--out", str(out := tmp_path / "next.csv")])
        == 0
    )
    assert "to minimize" in capsys.readouterr().err
    assert pd.read_csv(out)[["layers", "alloy"]].values.tolist() == [[5, "b"]]
    options = [
        "--input",
        "alloy=a,c",
        "--input",
        "layers=2",
        "--input",
        "day=2024-01-05..2024-01-06",
        "--count",
        "2",
    ]
    assert main(["suggest", str(path), *options, "--pending", str(out), "--goal", "learn"]) == 0
    rows = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert rows.layers.tolist() == [2, 2] and set(rows.alloy) <= {"a", "c"}
    assert main(["suggest", str(path), "--input", "layers=1-8"]) == 1
    assert "LOW..HIGH" in capsys.readouterr().err

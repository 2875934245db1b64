import os
import signal
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pymc as pm
import pytest
import xarray as xr

import bayesgp as bg
from bayesgp.inference.objective import compiled
from bayesgp.many import scheduling

GP = bg.GP(bg.Matern52())
LABELS = ["a", "../b", "A", "=c"]
pytestmark = pytest.mark.filterwarnings("ignore::bayesgp.FitWarning")


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 120)
    y = np.sin(x) + 0.2 * rng.normal(size=120)
    return pd.DataFrame({"id": rng.choice(LABELS, 120), "t": x, "v": y})


@pytest.fixture(scope="module")
def threads():
    with ThreadPoolExecutor(2) as executor:
        yield executor


@pytest.fixture(scope="module")
def expected(table, threads):
    return run(table, threads)


def run(table, executor, gp=GP, **options):
    options = {"method": "ml", "progressbar": False} | options
    return bg.fit_many(gp, table, x="t", y="v", by="id", executor=executor, **options)


def assert_same(fits, expected):
    assert set(fits) == set(expected)
    for key in fits:
        xr.testing.assert_identical(fits[key].posterior, expected[key].posterior)


def test_each_group_gets_its_own_fit(table, expected):
    assert list(expected) == list(table["id"].unique())
    for key, rows in table.groupby("id"):
        alone = GP.find_MAP(rows[["t"]], rows["v"], priors=False)
        assert expected[key].gp is GP
        assert expected[key].log_marginal_likelihood == pytest.approx(alone.log_marginal_likelihood, abs=1e-5)
        assert expected.summary().loc[key, "lengthscale"] == expected[key].posterior["lengthscale"].item()


def test_further_groups_compile_nothing(table, threads, expected, monkeypatch):
    monkeypatch.setattr(compiled, "CompiledModel", None)
    assert len(run(table[:-9], threads)) == 4


def test_draws_depend_on_the_seed_and_the_label_alone(table, threads):
    options = {"method": "nuts", "draws": 20, "chains": 1}
    twins = pd.concat([table[:30].assign(id=label) for label in "pqr"])
    fits = run(twins, threads, **options)
    xr.testing.assert_identical(run(twins[60:], threads, **options)["r"].posterior, fits["r"].posterior)
    assert not fits["p"].posterior.equals(fits["q"].posterior)
    assert not run(twins[60:], threads, random_seed=1, **options)["r"].posterior.equals(fits["r"].posterior)
    assert "sd(lengthscale)" in fits.summary()


@pytest.mark.parametrize("saving", [False, True])
def test_a_failing_group_does_not_stop_the_rest(table, threads, expected, tmp_path, saving):
    bad = pd.DataFrame({"id": ["flat"] * 3 + ["gap"] * 3, "t": [1, 2, 3] * 2, "v": [1, 1, 1, 1, np.nan, 2]})
    with pytest.warns(bg.FitWarning, match="2 group.s. failed"):
        fits = run(pd.concat([bad, table]), threads, out=tmp_path if saving else None)
    assert_same(fits, expected)
    assert "y is constant" in fits.failures["flat"]
    assert "missing value" in fits.summary().loc["gap", "error"]
    with pytest.raises(KeyError, match="y is constant"):
        fits["flat"]


def test_a_rerun_reuses_only_what_is_unchanged(table, threads, expected, tmp_path):
    first = run(table, threads, out=tmp_path)
    assert not first.reused
    assert sorted(tmp_path.iterdir()) == sorted(first.paths.values())
    assert_same({key: bg.load(path) for key, path in first.paths.items()}, expected)

    first.paths["a"].write_bytes(first.paths["a"].read_bytes()[:900])
    first.paths["A"].write_bytes(first.paths["=c"].read_bytes())
    second = run(table, threads, out=tmp_path)
    assert set(second.reused) == {"../b", "=c"}
    assert_same(second, expected)

    changed = table.assign(v=table["v"] + 1e-9 * (table["id"] == "a"))
    assert set(run(changed, threads, out=tmp_path).reused) == set(LABELS) - {"a"}
    one = table[table["id"] == "a"]
    for change in (
        {"method": "map"},
        {"starts": 3},
        {"random_seed": 1},
        {"gp": bg.GP(bg.Matern52(), name="n")},
    ):
        assert not run(one, threads, out=tmp_path, **change).reused
    assert run(one, threads, out=tmp_path).reused == ["a"]


def test_a_rerun_looks_inside_the_users_functions(table, threads, tmp_path):
    def reused(slope):
        gp = bg.GP(bg.Matern52(1.0, variance=1), mean=lambda x: slope * x[:, 0], noise_sd=0.2)
        return len(run(table, threads, gp, out=tmp_path).reused)

    assert [reused(0.1), reused(0.1), reused(0.2)] == [0, 4, 0]


def test_the_stamp_sees_the_priors_of_pymc_variables(table):
    from bayesgp.many import folder, jobs

    def stamp(sigma):
        with pm.Model():
            gp = bg.GP(
                bg.Matern52(pm.Truncated("scale", pm.Gamma.dist(2, pm.HalfNormal("rate", sigma)), lower=1))
            )
        return folder.stamp(gp, "a", jobs.Job(b"", "map", table[["t"]], table[["v"]], {"yerr": None}))

    assert stamp(1.0) == stamp(1.0) != stamp(2.0)


def test_polars_error_columns_and_several_labels(table, threads):
    table = table.assign(side=np.where(table["t"] > 5, 1, 2), e=0.1)
    gp = bg.GP(bg.Matern52(1.0, variance=1), mean=0, noise_sd=0.2)
    fits = bg.fit_many(
        gp, pl.from_pandas(table), "t", "v", ["id", "side"], yerr="e", method="ml", executor=threads
    )
    assert fits.summary().index.names == ["id", "side"]
    assert fits["a", 1].data.X.min() > 5
    assert set(fits["a", 1].data.yerr) == {0.1}


def test_mistakes_are_refused_before_any_fit(table):
    with pytest.raises(ValueError, match="no column 'id'"):
        run(table.rename(columns={"id": "ID"}), None)
    with pytest.raises(ValueError, match="1 row.s. have no value"):
        run(table.assign(id=table["id"].mask(table.index == 5)), None)
    with pytest.raises(ValueError, match="Did you mean 'nuts'"):
        run(table, None, method="nut")
    with pytest.raises(TypeError, match="no option 'draws'"):
        run(table, None, draws=5)


def deadly_once(marker):
    """A mean of zero, which ends the first worker process that uses it."""
    parent = os.getpid()

    def mean(_):
        if os.getpid() != parent:
            try:
                marker.touch(exist_ok=False)
            except FileExistsError:
                return 0.0
            os.kill(os.getpid(), signal.SIGKILL)
        return 0.0

    return bg.GP(bg.Matern52(1.0, variance=1), mean=mean, noise_sd=0.2)


def test_local_processes_give_the_same_fits_and_outlive_a_death(table, expected, tmp_path):
    fits = run(table, None, deadly_once(tmp_path / "died"), cores=2)
    assert (tmp_path / "died").exists()
    assert (len(fits), fits.failures) == (4, {})
    assert_same(run(table, None, cores=2), expected)


def test_a_dask_cluster_gives_the_same_fits_and_outlives_a_death(table, expected, tmp_path):
    from distributed import Client, LocalCluster

    settings = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(processes=True, **settings) as cluster, Client(cluster) as client:
        assert_same(run(table, client, out=tmp_path / "fits"), expected)
        fits = run(table, client.get_executor(), deadly_once(tmp_path / "died"))
    assert (tmp_path / "died").exists()
    assert (len(fits), fits.failures) == (4, {})
    assert len(list(Path(tmp_path, "fits").iterdir())) == 4


@pytest.mark.parametrize("own_pool", [False, True])
def test_a_job_that_always_kills_its_worker_fails_alone(own_pool):
    jobs, results = {k: signal.SIGKILL if k == 2 else signal.SIGWINCH for k in range(8)}, {}
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        broke = scheduling.run(signal.raise_signal, jobs, pool if own_pool else None, 2, results.__setitem__)
    assert broke == own_pool
    assert "died each time" in results.pop(2)
    assert results == dict.fromkeys([0, 1, 3, 4, 5, 6, 7])

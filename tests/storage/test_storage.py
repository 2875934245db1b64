import copy
import datetime
import errno
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import arviz as az
import h5py
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from reference import B_X, B_Y, conditional, matern52

import bayesgp as bg
from bayesgp.data import Column
from bayesgp.priors import defaults
from bayesgp.storage import encoding

NEW = [3.0, 5.0]
FORMAT_1 = Path(__file__).parent / "saved" / "format1.nc"


def given_draws(rng, **centres):
    draws = {k: (("chain", "draw"), c * np.exp(0.1 * rng.normal(size=(2, 60)))) for k, c in centres.items()}
    return xr.Dataset(draws)


@pytest.fixture(scope="module")
def dated():
    rng = np.random.default_rng(0)
    days = np.sort(rng.uniform(0, 60, 25))
    X = pd.DataFrame({"día/$x$": pd.Timestamp("2024-03-01", tz="Europe/Paris") + pd.to_timedelta(days, "D")})
    y = pd.Series(np.sin(days / 6) + 0.2 * rng.normal(size=25), name="=level")
    gp = bg.GP(bg.Matern52(name="tide"), noise_sd=bg.Prior("HalfNormal", sigma=0.5))
    draws = given_draws(rng, tide_lengthscale=10, tide_variance=1, noise_sd=0.2, mean=0.1)
    return gp.condition(X, y, draws, yerr=rng.uniform(0.05, 0.1, 25)), X


@pytest.fixture(scope="module")
def saved(dated, tmp_path_factory):
    dated[0].save(path := tmp_path_factory.mktemp("saved") / "fit.nc")
    return path


def edited(saved, tmp_path, change):
    (path := tmp_path / "edited.nc").write_bytes(saved.read_bytes())
    with h5py.File(path, "r+") as file:
        change(file)
    return path


def test_a_loaded_fit_is_the_saved_one(dated, saved):
    (fit, X), loaded = dated, bg.load(saved)
    xr.testing.assert_identical(loaded.predict(X, yerr=0.1), fit.predict(X, yerr=0.1))
    xr.testing.assert_identical(loaded.idata, fit.idata)
    assert repr(loaded) == repr(fit)
    assert (loaded.data.inputs, loaded.data.outputs) == (fit.data.inputs, fit.data.outputs)


def test_a_new_process_predicts_identically(dated, saved, tmp_path):
    fit, X = dated
    X.to_parquet(tmp_path / "X.parquet")
    code = "import sys, pandas, bayesgp; print(bayesgp.load(sys.argv[1]).predict(pandas.read_parquet(sys.argv[2])).f_upper.values.tolist())"
    arguments = [sys.executable, "-c", code, saved, tmp_path / "X.parquet"]
    printed = subprocess.run(arguments, capture_output=True, text=True, check=True, cwd=FORMAT_1.parents[2])
    assert json.loads(printed.stdout) == fit.predict(X).f_upper.values.tolist()


def test_arviz_opens_the_file_as_it_is(dated, saved):
    with az.from_netcdf(saved) as tree:
        assert az.loo(tree).elpd == pytest.approx(dated[0].loo().elpd)
        assert "tide_lengthscale" in az.summary(tree).index


def test_the_first_format_still_opens():
    """The file is never written again: it stands for those that users hold."""
    fit = bg.load(FORMAT_1)
    assert fit.data.inputs.columns == (Column("day", "date"),)
    assert fit.data.outputs.names == ["level"]
    assert fit.method == "ML"
    assert fit.priors.loc["tide_lengthscale", "prior"] == "LogNormal(mu=1.099, sigma=0.5)"
    np.testing.assert_array_equal(fit.data.y[:, 0], B_Y)
    length, variance, sd = (
        fit.posterior[k].item() for k in ("tide_lengthscale", "tide_variance", "noise_sd")
    )
    S = matern52(B_X, B_X, length, variance) + 0.25 + (sd**2 + 0.01) * np.eye(5)
    expected = conditional(S, matern52(NEW, B_X, length, variance) + 0.25, 0, B_Y - 0.5)[0] + 0.5
    np.testing.assert_allclose(fit.predict(pd.to_datetime(["2024-01-04", "2024-01-06"])).f_mean, expected)


BINS = pd.cut(np.cos(9 * np.linspace(2000, 2010, 12)), 2)


@pytest.mark.parametrize(
    ("name", "new", "f_mean", "y_sd", "likelihood"),
    [
        (
            "format1_long",  # A line through the year 0, one level for two outputs, a stray knot, and copies.
            {"year": [1999, 2003.3], "depth": [-0.95, -0.14], "bin": BINS[:2]},
            [-0.5487375320662936, -1.3903268334963885],
            [0.3371624533599729, 0.09302640490760195],
            -13.785320225210688,
        ),
        (
            "format1_wide",  # Two outputs on one scale, and no noise.
            [[2003.3, 0.2]],
            [[0.9841483468107375, -1.7757732724837636]],
            [[0.002605435955930341, 0.002605435955930341]],
            52.061583766231934,
        ),
        (
            "format2",
            {"year": [1999, 2003.3], "bin": BINS[:2]},
            [[50.794741172372554, 508.07586229904325], [47.766573639204225, 478.1717110702086]],
            [[0.7362371366538766, 7.188289806033051], [0.15498472347382194, 1.5132014569396546]],
            -55.20192567365436,
        ),
    ],
)
def test_saved_files_predict_what_they_did_when_they_were_written(
    name, new, f_mean, y_sd, likelihood, tmp_path
):
    bg.load(FORMAT_1.with_stem(name)).save(tmp_path / "again.nc")
    for path in (FORMAT_1.with_stem(name), tmp_path / "again.nc"):
        fit = bg.load(path)
        np.testing.assert_allclose(
            [fit.predict(new).f_mean, fit.predict(new).y_sd], [f_mean, y_sd], rtol=1e-6
        )
        assert fit.log_marginal_likelihood == pytest.approx(likelihood, rel=1e-6)


def test_other_default_priors_leave_a_saved_fit_as_it_was(dated, saved, monkeypatch):
    monkeypatch.setattr(defaults, "variance", lambda *_: defaults.Default(7.0, 0.1))
    fit, X = dated
    assert not fit.gp.priors(X, fit.data.y).equals(fit.priors)
    pd.testing.assert_frame_equal(bg.load(saved).priors, fit.priors)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_fits_and_specifications_can_be_copied(dated, clone):
    fit, X = dated
    expected = fit.predict(X)
    assert fit.model is not None
    xr.testing.assert_identical(clone(clone(fit)).predict(X), expected)
    again = clone(fit.gp).condition(X, fit.data.y, fit.posterior, yerr=fit.data.yerr)
    xr.testing.assert_identical(again.predict(X), expected)


def test_several_outputs_and_fixed_settings(tmp_path):
    gp = bg.GP(bg.Matern52(1.5, variance=1), mean=[0, 1], noise_variance=np.linspace(0.1, 0.2, 5))
    fit = gp.condition(B_X, pd.DataFrame({"a": B_Y, "b": -B_Y}))
    fit.save(tmp_path / "fit.nc")
    loaded = bg.load(tmp_path / "fit.nc")
    loaded.save(tmp_path / "fit.nc")
    xr.testing.assert_identical(bg.load(tmp_path / "fit.nc").predict(NEW), fit.predict(NEW))


@pytest.mark.parametrize("seed", range(20))
def test_random_kernels_survive_encoding(seed):
    rng = np.random.default_rng(seed)
    leaves = [
        bg.RatQuad(rng.uniform(1, 2, 2), sd=0.3, columns=["a", 1]),
        bg.Periodic(period=pd.Timedelta(hours=7), isotropic=True),
        bg.Linear(A=np.eye(2) * rng.uniform()),
        bg.ExpQuad(bg.Prior("Gamma", alpha=[2, 3], beta=rng.uniform())),
        bg.White(),
    ]

    def grow(depth):
        if not depth:
            return leaves[rng.integers(len(leaves))]
        a, b = grow(depth - 1), grow(depth - 1)
        return [a + b, a * b, a.exp(), a.polynomial([1, 0, 2]), 3 * a][rng.integers(5)]

    encoded = encoding.encode(kernel := grow(3))
    decoded = encoding.decode(json.loads(json.dumps(encoded)))
    assert not any(encoding.externals(encoded))
    assert (repr(decoded), encoding.encode(decoded)) == (repr(kernel), encoded)


@pytest.mark.parametrize(
    "value",
    [
        Column(
            "k", "category", ("a", 1, 2.5, True, datetime.date(2020, 1, 2), pd.Timestamp("2020-01-02 03:04Z"))
        ),
        Column("k", "category", (pd.Timedelta(minutes=90),)),
        bg.VaryingNoise(4, ["a", 1]),
    ],
)
def test_values_survive_encoding(value):
    assert encoding.decode(json.loads(json.dumps(encoding.encode(value)))) == value


class Matern52(bg.Stationary):
    """A user's class that has the name of one of ours."""

    def profile(self, r2):
        return 1 / (1 + r2)


def with_function(slope=0.1):
    return bg.GP(bg.Matern52(1.5, variance=1), mean=lambda x: slope * pt.sin(x[:, 0]), noise_sd=0.2)


def with_class():
    return bg.GP(Matern52(1.5, variance=1), mean=0, noise_sd=0.2)


def with_variable(name="scale"):
    with pm.Model():
        return bg.GP(bg.Matern52(2 * pm.LogNormal(name), variance=1), mean=0, noise_sd=0.2)


@pytest.mark.parametrize(
    ("make", "named", "wrong", "fault"),
    [
        (with_function, "the function <lambda>", lambda: with_function(0.11), "its mean gives other values"),
        (with_class, "the kernel Matern52", with_function, "differs in kernel, mean"),
        (with_variable, "the PyMC variable", lambda: with_variable("other"), "no draws of"),
    ],
)
def test_the_users_own_code_is_taken_back_and_checked(make, named, wrong, fault, tmp_path):
    fit = make().condition(B_X, B_Y, given_draws(np.random.default_rng(0), scale=1))
    fit.save(path := tmp_path / "fit.nc")
    with pytest.raises(ValueError, match=f"{named}.*gp=gp"):
        bg.load(path)
    xr.testing.assert_identical(bg.load(path, gp=make()).predict(NEW), fit.predict(NEW))
    with pytest.raises(ValueError, match=fault):
        bg.load(path, gp=wrong())


def test_a_full_disk_leaves_the_earlier_file(dated, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (path := tmp_path / "fit.nc").write_bytes(b"earlier")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space left.*fit.nc"):
        dated[0].save(path)
    assert path.read_bytes() == b"earlier"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("share", [0, 0.001, 0.3, 0.9, 0.9999])
def test_a_truncated_file_is_named(saved, tmp_path, share):
    content = saved.read_bytes()
    (path := tmp_path / "cut.nc").write_bytes(content[: int(share * len(content))])
    with pytest.raises(ValueError, match="cut.nc is (damaged, cut short|not a saved fit)"):
        bg.load(path)


def test_foreign_newer_and_altered_files_are_refused(dated, saved, tmp_path):
    def alter(file):
        file["observed_data/y"][3] += 1

    def rename_kernel(file):
        file.attrs["bayesgp"] = file.attrs["bayesgp"].replace("Matern52", "Popen")

    dated[0].idata.to_netcdf(tmp_path / "arviz.nc")
    with pytest.raises(ValueError, match="not written by `fit.save`"):
        bg.load(tmp_path / "arviz.nc")
    with pytest.raises(FileNotFoundError):
        bg.load(tmp_path / "absent.nc")
    with pytest.raises(ValueError, match="format 99, from a newer bayesgp"):
        bg.load(edited(saved, tmp_path, lambda file: file.attrs.modify("bayesgp_format", 99)))
    with pytest.raises(ValueError, match="checksum"):
        bg.load(edited(saved, tmp_path, alter))
    with pytest.raises(ValueError, match="has no 'Popen'"):
        bg.load(edited(saved, tmp_path, rename_kernel))

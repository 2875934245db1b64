"""A fit gives the right answer when the compile cache is contested or damaged, and stops cleanly on Ctrl-C
or for lack of memory."""

import _thread
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from reference import B_X, B_Y

import bayesgp as bg
from bayesgp._compiler.graph import evaluate
from bayesgp._utils import errors, interrupts, progress
from bayesgp.inference.objective import compiled

SCRIPT = f"""
import numba.core.caching, numba.core.dispatcher
import bayesgp as bg
gp, data = bg.GP(bg.ExpQuad(1.5), mean=0, noise_sd=0.2), ({B_X.tolist()}, {B_Y.tolist()})
fit = gp.find_MAP(*data, priors=False)
draws = gp.sample(*data, "nuts", draws=10, tune=10, chains=1, random_seed=0, progressbar=False)
print(fit.log_marginal_likelihood, fit.posterior["variance"].item(), *draws.posterior["variance"].values.flat)
assert numba.core.dispatcher.FunctionCache is numba.core.caching.FunctionCache
"""

DAMAGE = [
    lambda content: content[:1024] + bytes(1024) + content[2048:],
    lambda content: content[:3000] + bytes([content[3000] ^ 1]) + content[3001:],
    lambda content: content[:100],
    lambda content: b"",
]


def test_two_processes_compile_at_once_and_a_damaged_cache_is_rebuilt(tmp_path):
    def start(**settings):
        flags = {"PYTENSOR_FLAGS": f"base_compiledir={tmp_path}"}
        return subprocess.Popen(
            [sys.executable, "-c", SCRIPT], env=os.environ | flags | settings, stdout=subprocess.PIPE
        )

    def answers(*processes):
        printed = [process.communicate()[0] for process in processes]
        assert not any(process.returncode for process in processes)
        return [[*map(float, text.split())] for text in printed]

    variances = np.geomspace(0.3, 3, 2000)[:, None]
    values, vectors = np.linalg.eigh(np.exp(-(((B_X[:, None] - B_X) / 1.5) ** 2) / 2))
    spectra = variances * values + 0.04
    expected = -0.5 * ((B_Y @ vectors) ** 2 / spectra + np.log(2 * np.pi * spectra)).sum(axis=1).min()
    # numba's settings for its own cache play no part.
    elsewhere = {
        "NUMBA_CACHE_DIR": str(tmp_path / "unused"),
        "NUMBA_CACHE_LOCATOR_CLASSES": "InTreeCacheLocator",
    }
    cold = answers(start(), start(**elsewhere))
    assert cold[0][0] == pytest.approx(expected, abs=1e-6)
    assert cold[0] == cold[1] == answers(start())[0]  # To the last bit, also from the cache.

    files = {file: file.read_bytes() for file in sorted((tmp_path / "numba").iterdir())}
    assert len(files) > 10
    for k, (file, content) in enumerate(files.items()):
        file.write_bytes(DAMAGE[k % len(DAMAGE)](content))
    damaged = {file: file.read_bytes() for file in files}
    assert answers(start())[0] == cold[0]
    assert sorted((tmp_path / "numba").iterdir()) == list(files)
    assert all(file.read_bytes() != content for file, content in damaged.items())


@pytest.mark.parametrize("phase", ["Compiling", "Optimising", "Measuring", "Fitting a mixture", "NUTS"])
def test_ctrl_c_before_the_first_draw_stops_everything(phase, monkeypatch):
    X = np.random.default_rng(0).uniform(0, 5, (50, 2))
    y, gp, threads = (
        np.sin(X).sum(axis=1) + np.cos(99 * X[:, 0]) / 5,
        bg.GP(bg.Matern52()),
        threading.active_count(),
    )
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            progress.Reporter, "stage", lambda _, text, total=0: phase in text and _thread.interrupt_main()
        )
        gp.sample(X, y, random_seed=0, progressbar=False)
    assert threading.active_count() <= threads
    assert gp.find_MAP(X, y).converged


def test_a_cache_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "numba").write_text("A file, where the folder should go.")
    flags = {"PYTENSOR_FLAGS": f"base_compiledir={tmp_path}"}
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], env=os.environ | flags, capture_output=True, text=True
    )
    assert "base_compiledir=FOLDER" in done.stderr.splitlines()[-1]


def test_turning_numbas_compiler_off_is_named():
    settings = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    done = subprocess.run([sys.executable, "-c", SCRIPT], env=settings, capture_output=True, text=True)
    assert done.stderr.splitlines()[-1].endswith("Unset the environment variable NUMBA_DISABLE_JIT.")


def test_a_read_only_cache_still_compiles_a_new_model(monkeypatch):
    def refuse(*_):
        raise PermissionError("Read-only file system")

    tiny = np.random.default_rng().uniform(1e-15, 2e-15)  # A constant that no cache has seen.
    gp = bg.GP(bg.ExpQuad(1.5), lambda x: tiny * x[:, 0], noise_sd=0.2)
    expected = bg.GP(bg.ExpQuad(1.5), 0, noise_sd=0.2).find_MAP(B_X, B_Y)
    monkeypatch.setattr("pathlib.Path.write_bytes", refuse)
    monkeypatch.setattr(compiled, "_cache", {})
    assert gp.find_MAP(B_X, B_Y).log_marginal_likelihood == pytest.approx(expected.log_marginal_likelihood)


def test_ctrl_c_inside_compiled_code_keeps_the_draws(monkeypatch):
    X = np.random.default_rng(0).uniform(0, 5, (200, 2))

    def stage(_, text, total=0):
        if text.startswith("independence: 5,000"):
            threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()

    monkeypatch.setattr(progress.Reporter, "stage", stage)
    with pytest.warns(bg.FitWarning, match="interrupted"):
        fit = bg.GP(bg.Matern52()).sample(
            X,
            np.sin(X).sum(axis=1) + np.cos(99 * X[:, 0]) / 5,
            "independence",
            draws=5000,
            cores=1,
            random_seed=0,
        )
    assert 100 <= fit.posterior.sizes["draw"] < 5000


def test_ctrl_c_waits_for_an_import_to_end():
    steps = []
    with pytest.raises(KeyboardInterrupt), interrupts.deferred():
        signal.raise_signal(signal.SIGINT)
        steps.append("imported")
    assert steps == ["imported"]


def test_work_that_memory_has_no_room_for_is_refused_or_left_out(monkeypatch, tmp_path):
    gp, x = bg.GP(bg.Matern32(sd=1.0), 0.0, noise_sd=0.2), np.linspace(0, 50, 2000)
    fit = gp.condition(x, np.sin(x), xr.Dataset({"lengthscale": (("chain", "draw"), np.ones((2, 100)))}))
    monkeypatch.setattr(errors, "free_memory", lambda: 2e7)
    with pytest.raises(MemoryError, match="4 chains of 10,000,000 draws"):
        gp.sample(B_X, B_Y, draws=10**7)
    with pytest.raises(MemoryError, match="10,000,000 draws at 5 points"):
        gp.draw_prior(B_X, 10**7)
    with pytest.warns(bg.FitWarning, match="Memory is too short"):
        fit.save(tmp_path / "fit.nc")
    assert bg.load(tmp_path / "fit.nc").posterior.equals(fit.posterior)


def test_kernels_never_share_cached_code_when_pytensors_cache_is_off():
    class Stretched(bg.Stationary):
        def profile(self, r2):
            return pt.exp(-rate * r2)

    with pytensor.config.change_flags(numba__cache=False):
        for rate in np.random.default_rng().uniform(1, 2, 2):  # Constants that no cache has seen.
            np.testing.assert_allclose(evaluate(Stretched(1.0)([0.0, 1.0]))[0, 1], np.exp(-rate))

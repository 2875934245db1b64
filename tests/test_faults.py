"""A fit gives the right answer when the compile cache is contested or damaged, and stops cleanly."""

import _thread
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from reference import B_X, B_Y

import bayesgp as bg
from bayesgp import progress

SCRIPT = f"""
import bayesgp as bg
fit = bg.GP(bg.ExpQuad(1.5), mean=0, noise_sd=0.2).find_MAP({B_X.tolist()}, {B_Y.tolist()}, priors=False)
print(fit.log_marginal_likelihood, fit.posterior["variance"].item())
"""


def test_two_processes_compile_at_once_and_a_damaged_cache_is_rebuilt(tmp_path):
    def start():
        flags = {"PYTENSOR_FLAGS": f"base_compiledir={tmp_path}"}
        return subprocess.Popen(
            [sys.executable, "-c", SCRIPT], env=os.environ | flags, stdout=subprocess.PIPE
        )

    def answers(*processes):
        return [[*map(float, process.communicate()[0].split())] for process in processes]

    variances = np.geomspace(0.3, 3, 2000)[:, None]
    values, vectors = np.linalg.eigh(np.exp(-(((B_X[:, None] - B_X) / 1.5) ** 2) / 2))
    spectra = variances * values + 0.04
    expected = -0.5 * ((B_Y @ vectors) ** 2 / spectra + np.log(2 * np.pi * spectra)).sum(axis=1).min()
    cold = answers(start(), start())
    assert cold[0][0] == pytest.approx(expected, abs=1e-6)
    assert cold[0] == cold[1] == answers(start())[0]  # To the last bit, also from the cache.

    files = sorted((tmp_path / "numba").glob("*.nb?"))
    assert len(files) > 10
    for k, file in enumerate(files):
        file.write_bytes([b"", b"not a cache", file.read_bytes()[:100]][k % 3])
    assert answers(start())[0] == cold[0]


@pytest.mark.parametrize("phase", ["Climbing", "Measuring", "NUTS"])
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

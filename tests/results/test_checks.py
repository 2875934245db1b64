"""`fit.check` names each kind of misfit, and leaves sound fits alone."""

import numpy as np
import pytest
from misfits import misfit

import bayesgp as bg

pytestmark = pytest.mark.filterwarnings("ignore::bayesgp._utils.errors.FitWarning")
GP = bg.GP(bg.Matern52())


KINDS = [
    "outliers",
    "trend",
    "replicates",
    "skewed",
    "counts",
    "classes",
    "season",
    "noise",
    "decades",
    "longitudes",
    "nothing",
]


@pytest.mark.parametrize("kind", KINDS)
def test_each_misfit_is_named_first(kind):
    fit = GP.find_MAP(*misfit(kind))
    finding = fit.check()[0]
    assert finding.kind == kind and "bg." not in finding.for_command_line
    assert (finding in fit.notes) == (kind not in ("season", "decades"))


def test_the_wild_row_is_named_without_its_neighbours():
    with pytest.warns(bg.FitWarning, match=r"Row 40 \(y = 200\) lies"):
        assert len(GP.find_MAP(*misfit("outliers")).check()) == 1


def test_a_noise_that_is_set_too_low_and_a_kernel_that_is_too_stiff_are_found():
    x, y = misfit("noise")[0], np.sin(3 * misfit("noise")[0])
    kinds = [
        finding.kind for finding in bg.GP(bg.Matern52(30.0, variance=1.0), 0.0, 0.01).condition(x, y).check()
    ]
    assert kinds[0] == "calibration" and {"correlation", "season"} & set(kinds)


def test_data_from_the_model_itself_rarely_get_a_finding():
    rng, found = np.random.default_rng(0), 0
    for _ in range(60):
        X = rng.uniform(0, 10, (rng.integers(20, 120), rng.integers(1, 3)))
        s = np.sqrt(5 * np.sum((X[:, None] - X) ** 2, axis=2)) / rng.uniform(1, 4)
        S = (1 + s + s**2 / 3) * np.exp(-s) + 10 ** rng.uniform(-3, -0.7) * np.eye(len(X))
        found += bool(GP.find_MAP(X, rng.multivariate_normal(np.zeros(len(X)), S), starts=3).check())
    assert found <= 3

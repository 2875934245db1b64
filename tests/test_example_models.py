"""The scripts in models/, run as a user would, but in this process so that they share compiled code."""

import sys

import pytest
import xarray as xr

from models import kriging, nile, relevance, six_point_sine, sunspots, trial

pytestmark = pytest.mark.filterwarnings("ignore::bayesgp._utils.errors.FitWarning")


@pytest.fixture
def run(monkeypatch, tmp_path):
    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", ["script", "--out", str(tmp_path), *arguments])
        monkeypatch.setattr(sys, "path", [*sys.path])
        script.main()
        assert (tmp_path / "fit.png").stat().st_size > 10_000
        return xr.load_datatree(tmp_path / "fit.nc")["posterior"]

    return run


def test_six_point_sine(run):
    posterior = run(six_point_sine, "--draws", "100", "--seed", "3")
    assert dict(posterior.sizes) == {"chain": 4, "draw": 100}


def test_sunspots_have_an_eleven_year_cycle(run):
    assert run(sunspots, "--method", "map")["cycle_period"].item() == pytest.approx(10.8, abs=0.5)


def test_the_nile_fell_after_1898(run):
    assert run(nile, "--method", "ml")["location"].item() == pytest.approx(1898.5, abs=1)


def test_the_five_columns_that_matter_rank_first(run, capsys):
    run(relevance, "--method", "map")
    lines = capsys.readouterr().out.split("lengthscale / sd\n")[1].splitlines()
    assert {line.split()[0] for line in lines[:5]} == {"x1", "x2", "x3", "x4", "x5"}


@pytest.mark.parametrize(
    ("script", "effect", "truth"), [(kriging, "distance", -2.0), (trial, "weeks_on_drug", -0.25)]
)
def test_the_simulated_effect_is_found(run, capsys, script, effect, truth):
    run(script, "--method", "map")
    line = next(line for line in capsys.readouterr().out.splitlines() if line.startswith(effect))
    mean, sd = map(float, line.split()[1:3])
    assert abs(mean - truth) < 3 * sd < abs(truth) / 2

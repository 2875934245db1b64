"""Covariates, labels, groups and transforms on the command line."""

import io

import numpy as np
import pandas as pd
import pytest

import bayesgp as bg
from bayesgp.cli.app import main
from models import trial

KERNEL = "Matern52(columns='week') + Group('id')"


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = trial.simulate(np.random.default_rng(0), 16).reset_index(drop=True)
    rows = rows.assign(arm=np.where(rows["id"] % 2, "drug", "None"), id="s" + rows["id"].astype(str))
    rows.to_csv("data.csv", index=False)
    return rows


def fit(*more):
    return main(
        [
            "fit",
            "data.csv",
            "--x",
            "week",
            "--y",
            "score",
            "--out",
            "run",
            "--method",
            "map",
            "--kernel",
            KERNEL,
            *more,
        ]
    )


@pytest.mark.filterwarnings("ignore::bayesgp._utils.errors.FitWarning")
def test_a_trial_gives_what_python_does(table, capsys):
    assert fit("--covariate", "arm", "--covariate", "age", "--transform", "log") == 0
    assert "Read column 'arm' as 2 categories: None, drug." in capsys.readouterr().err
    gp = bg.GP(bg.Matern52(columns="week") + bg.Group("id"), ["arm", "age"], transform="log")
    expected = gp.find_MAP(table[["week", "id", "arm", "age"]], table["score"])
    np.testing.assert_allclose(
        pd.read_csv("run/coefficients.csv", index_col=0), expected.coefficients(), rtol=1e-4
    )

    new = table[:3].assign(id="unseen", share=[1, 0, -1])
    new.to_csv("new.csv", index=False)
    assert main(["predict", "run/fit.nc", "new.csv", "--weights", "share"]) == 0
    found = pd.read_csv(io.StringIO(capsys.readouterr().out))
    np.testing.assert_allclose(found, expected.average(new, new["share"]), rtol=1e-3)

    assert main(["validate", "run/fit.nc", "--groups", "id", "--folds", "2", "--out", "held.csv"]) == 0
    assert len(pd.read_csv("held.csv")) == len(table)


def test_labels_that_differ_in_case_are_refused(table, capsys):
    table.assign(arm=table["arm"].mask(table.index == 6, "Drug")).to_csv("data.csv", index=False)
    assert fit("--covariate", "arm") == 1
    assert "only in its letter case" in capsys.readouterr().err

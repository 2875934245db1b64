import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from misfits import misfit

import bayesgp as bg
from bayesgp._utils.files import claimed
from bayesgp.cli.app import main
from bayesgp.cli.expressions import parse
from bayesgp.storage.encoding import encode

LEVEL = "=<script>$x_$"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("cli")
    level = np.sin(np.arange(40) / 4) + 0.2 * rng.normal(size=40)
    table = pd.DataFrame(
        {"day": pd.date_range("2024-01-01", periods=40), LEVEL: level, "site": ["=a", "b"] * 20}
    )
    table.to_csv(folder / "data.csv", index=False)
    (folder / "new.csv").write_text("note;Day\nx;2024-02-11\ny;2024-01-05\n")
    assert fit(folder, "run", "--draws", "150") == 0
    return folder


def fit(folder, out, *options, data="data.csv"):
    columns = ["--x", "day", "--y", LEVEL, "--kernel", "Matern52()"]
    return main(["fit", str(folder / data), *columns, "--out", str(folder / out), *options])


def error(capsys):
    (line,) = capsys.readouterr().err.splitlines()
    return line


def test_fit_writes_the_fit_its_predictions_and_a_report(folder):
    saved, table = (
        bg.load(folder / "run/fit.nc"),
        pd.read_csv(folder / "run/predictions.csv", parse_dates=["day"]),
    )
    assert (saved.method, saved.data.outputs.names, saved.posterior.sizes["draw"]) == ("NUTS", [LEVEL], 150)
    np.testing.assert_allclose(table["y_upper"], saved.predict(table[["day"]]).y_upper)
    assert table.columns[1] == f"'{LEVEL}"
    page = (folder / "run/report.html").read_text()
    assert re.findall("<h2>(.*)</h2>", page) == [
        "What was fitted",
        "The fit",
        "Forecast",
        "How well it predicts",
        "What the model learned",
        "For specialists",
    ]
    assert "40 rows of data.csv" in page
    assert re.findall('(?:src|href)="(.{10})', page) == ["data:image"] * 3
    assert "<script" not in page
    assert "&lt;script&gt;$x_$" in page


def test_without_a_kernel_the_model_is_chosen_and_with_one_it_is_checked(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    x, y = misfit("trend")
    pd.DataFrame({"x": x, "y": y}).to_csv("line.csv", index=False)
    arguments = ["fit", "line.csv", "--x", "x", "--y", "y", "--method", "map"]
    assert main([*arguments, "--out", "chosen"]) == 0
    assert (
        bg.load("chosen/fit.nc").choices
        and "<div class=good>" in (tmp_path / "chosen/report.html").read_text()
    )
    assert main([*arguments, "--out", "plain", "--kernel", "Matern52()"]) == 0
    page = (tmp_path / "plain/report.html").read_text()
    assert (
        "<div class=bad>" in page
        and "pass --mean linear" in page
        and "pass --mean linear" in capsys.readouterr().out
    )


def test_predict(folder, capsys):
    arguments = ["predict", str(folder / "run/fit.nc"), str(folder / "new.csv"), "--prob", "0.5"]
    assert main(arguments) == 0
    printed = capsys.readouterr().out
    assert main([*arguments, "--out", str(folder / "new/out.csv")]) == 0
    assert (folder / "new/out.csv").read_text() == printed
    expected = bg.load(folder / "run/fit.nc").predict(pd.to_datetime(["2024-02-11", "2024-01-05"]), 0.5)
    np.testing.assert_allclose(pd.read_csv(folder / "new/out.csv")["f_lower"], expected.f_lower)
    capsys.readouterr()
    assert main([*arguments, "--out", str(folder / "new.csv"), "--overwrite"]) == 1
    assert "also an input" in error(capsys)


@pytest.mark.filterwarnings("ignore::bayesgp.FitWarning")
def test_options_reach_the_fit_and_compare_ranks_it(folder, capsys):
    assert fit(folder, "ml", "--method", "ML", "--solver", "dense", "--seed", "3", "--starts", "2") == 0
    table = pd.read_csv(folder / "data.csv", parse_dates=["day"], converters={LEVEL: float})
    expected = bg.GP(bg.Matern52(), solver=bg.Dense()).find_MAP(
        table[["day"]], table[LEVEL], False, starts=2, random_seed=3
    )
    assert bg.load(folder / "ml/fit.nc").posterior.equals(expected.posterior)
    poor = bg.GP(bg.Matern52(0.01, variance=1), mean=0, noise_sd=1).condition(table[["day"]], table[LEVEL])
    poor.save(folder / "poor.nc")
    assert (
        main(
            ["compare", str(folder / "poor.nc"), str(folder / "ml/fit.nc"), "--out", str(folder / "rank.csv")]
        )
        == 0
    )
    ranking = pd.read_csv(folder / "rank.csv")
    assert ranking["method"].tolist() == ["ML", "fixed"]
    assert ranking["log_evidence"][1] == pytest.approx(poor.log_marginal_likelihood)


def test_error_columns_fixed_settings_and_dropped_rows(folder):
    (folder / "errors.csv").write_text(f"day,{LEVEL},e\n0,1,0.1\n1,,0.1\n2,3,0.3\n")
    options = [
        "--kernel",
        "Matern52(2, sd=1)",
        "--mean",
        "2",
        "--noise-sd",
        "0",
        "--method",
        "map",
        "--yerr",
        "e",
    ]
    assert fit(folder, "errors", *options, "--drop-missing", data="errors.csv") == 0
    assert bg.load(folder / "errors/fit.nc").data.yerr.tolist() == [0.1, 0.3]
    assert "Left out 1 row" in (folder / "errors/report.html").read_text()


def test_codes_are_declared_alike_for_fit_and_predict(folder, capsys):
    (folder / "coded.csv").write_text(f"day,{LEVEL}\n0,1\n1,-200\n2,3\n3,-200\n4,2\n")
    options = ["--kernel", "Matern52(2, sd=1)", "--mean", "2", "--noise-sd", "1", "--method", "map"]
    assert fit(folder, "coded", *options, data="coded.csv") == 1
    assert "--missing -200" in error(capsys)
    assert fit(folder, "coded", *options, "--missing", "-200", data="coded.csv") == 0
    assert pd.read_csv(folder / "coded/predictions.csv")["day"].tolist() == [0, 2, 4]
    (folder / "coded_new.csv").write_text("day\n-9999\n-9999\n")
    predict = ["predict", str(folder / "coded/fit.nc"), str(folder / "coded_new.csv")]
    capsys.readouterr()
    assert main(predict) == 1
    assert "--real -9999" in error(capsys)
    assert main([*predict, "--real", "-9999"]) == 0


def test_the_report_gives_a_changepoint_as_a_date(folder):
    kernel = "Changepoint(Constant(sd=1), Constant(sd=1), location=19740.5, width=1)"
    assert fit(folder, "change", "--kernel", kernel, "--mean", "0", "--noise-sd", "1", "--method", "ml") == 0
    assert "2024-01-18 12:00" in (folder / "change/report.html").read_text()


def test_groups_resume_and_a_failure_sets_the_status(folder, capsys):
    (folder / "groups.csv").write_text((folder / "data.csv").read_text() + "2024-01-01,1,lone\n")
    options = ["--by", "site", "--method", "ml", "--cores", "1"]
    for reused in (0, 2):
        assert fit(folder, "groups", *options, data="groups.csv") == 1
        printed = capsys.readouterr()
        assert f"2 groups fitted, {reused} of them by an earlier run" in printed.out
        assert "1 group(s) failed" in printed.err
    summary = pd.read_csv(folder / "groups/summary.csv", index_col="site")
    assert summary.index.tolist() == ["'=a", "b", "lone"]
    assert "one row" in summary.loc["lone", "error"]
    table = pd.read_csv(folder / "groups/predictions.csv", parse_dates=["day"])[1::2]
    np.testing.assert_allclose(
        table["f_mean"], bg.load(folder / "groups" / summary.loc["b", "file"]).predict(table["day"]).f_mean
    )
    assert fit(folder, "groups", *options, "--seed", "1", data="groups.csv") == 1
    assert "--overwrite" in error(capsys)


@pytest.mark.parametrize(
    ("out", "options", "status", "message"),
    [
        ("run", [], 1, "exists. Choose another --out, or pass --overwrite"),
        ("none", ["--x", "dy"], 1, "Did you mean 'day'"),
        ("none", ["--x", "site"], 1, "line 2: '=a' in column 'site' is not a number"),
        ("none", ["--x", LEVEL], 1, "given twice"),
        ("none", ["--kernel", "Matern25()"], 1, "Did you mean"),
        ("none", ["--kernel", "3"], 1, "kernel must be a kernel"),
        ("none", ["--method", "best"], 2, "not one of"),
        ("none", ["--method", "ml", "--draws", "5"], 1, "no option 'draws'"),
        ("none", ["--prob", "95"], 1, "between 0 and 1"),
        ("none", ["--colour"], 2, "No such option"),
        ("data.csv/run", [], 1, "Not a directory"),
    ],
)
def test_a_mistake_gives_one_line_and_changes_nothing(folder, capsys, out, options, status, message):
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    assert fit(folder, out, *options) == status
    assert message in error(capsys)
    assert {path: path.stat().st_mtime_ns for path in folder.rglob("*")} == before


def test_help_loads_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "bayesgp", "fit", "--help"]
    result = subprocess.run(
        command, capture_output=True, text=True, check=True, cwd=Path(__file__).parents[2]
    )
    assert "--kernel" in result.stdout
    assert "numpy" not in result.stderr


def test_expressions_give_what_python_gives():
    text = 'Matern52(Prior("Normal", mu=-1, sigma=2)) + 2 * bg.Periodic(period=[1/4, 7], columns=["a", 1]) * (White + Linear())'
    expected = bg.Matern52(bg.Prior("Normal", mu=-1, sigma=2)) + 2 * bg.Periodic(
        period=[0.25, 7], columns=["a", 1]
    ) * (bg.White() + bg.Linear())
    assert encode(parse(text, "--kernel")) == encode(expected)
    assert parse("Vecchia(neighbors=5)", "--solver") == bg.Vecchia(5)


@pytest.mark.parametrize(
    "text",
    [
        "print(1)",
        "load('fit.nc')",
        "GP(White())",
        "White().name",
        "White(**{})",
        "[1] * 3",
        "2 ** 3",
        "1 / 0",
        "lambda: 1",
        "White(",
        "",
    ],
)
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError, match="--kernel"):
        parse(text, "--kernel")


@pytest.mark.parametrize(
    "dates",
    [
        *(
            pd.date_range("2023-01-01", periods=15, freq=each)
            for each in ("D", "MS", "ME", "QS", "YS", "30D", "h")
        ),
        pd.date_range("2020-03-28", periods=15, freq=pd.DateOffset(months=1)),
        pd.date_range("2020-03-17", periods=15, tz="Europe/Berlin"),
    ],
)
def test_predict_ahead_goes_on_along_the_calendar(dates, tmp_path):
    gp = bg.GP(bg.Matern52(50.0, sd=1.0), 0.0, noise_sd=0.1)
    saved = gp.condition(pd.DataFrame({"day": dates[:12].delete(4)}), np.cos(np.arange(11)))
    saved.save(tmp_path / "fit.nc")
    options = ["--ahead", "3", "--threshold", "0", "--out", str(tmp_path / "out.csv")]
    assert main(["predict", str(tmp_path / "fit.nc"), *options]) == 0
    table = pd.read_csv(tmp_path / "out.csv")
    assert [*map(pd.Timestamp, table["day"])] == list(dates[12:])
    np.testing.assert_allclose(table["y_above"], saved.predict(dates[12:], threshold=0).y_above)


@pytest.mark.parametrize(
    "command",
    [
        "fit data.csv --x day --y level --out .",
        "fit data.csv --x day --y level --out link --by site --overwrite",
        "predict fit.nc --ahead 1 --out predictions.csv",
        "compare fit.nc --out link/predictions.csv",
    ],
)
def test_a_second_command_on_the_same_out_is_refused(command, folder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("data.csv").write_text("day,level,site\n1,2,a\n2,3,a\n")
    Path("link").symlink_to(tmp_path)
    with claimed("predictions.csv"):
        assert (
            main([str(folder / "run/fit.nc") if word == "fit.nc" else word for word in command.split()]) == 1
        )
    assert "Another command is writing" in error(capsys)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.csv", "link"]

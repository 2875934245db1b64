"""Numbers that stand for a missing value, and honest numbers that resemble them."""

import numpy as np
import pandas as pd
import pytest

from bayesgp.cli.reading.layout import Layout
from bayesgp.cli.reading.missing import find_codes
from bayesgp.cli.reading.tables import read_table

KINDS = {"x": "quantity", "y": "number", "e": "number"}


def between(low, high, count=60):
    return np.linspace(low, high, count).round(2).tolist()


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (between(347, 353), [-999.99]),
        (between(-2, 44), [-200]),
        (between(-40, -10), [-200]),
        (between(2, 1479), [-200]),
        (between(0, 360), [999.9]),
        (between(0, 3000), [-32768]),
        (between(10, 12), [5000]),
        (between(10, 12), [9.96921e36]),
        (between(10, 12), [-9999, -8888, 9999]),
        ([0] * 50 + between(0, 300), [-99.9]),
        ([1, 2, 3, 4, 5] * 9, [99]),
        ([100, 300, 700], [-999]),
        ([0.1] * 9, [-9999]),
    ],
)
def test_codes_are_found(values, codes):
    assert sorted(find_codes(pd.Series(values + codes * 3, dtype=float))) == codes


@pytest.mark.parametrize(
    "values",
    [
        [0] * 90 + between(20, 21),
        [0, 1] * 9,
        [-100, 100] * 9,
        [1, 10, 1000] * 9,
        [0, 0.01, 0.1, 1, 10, 10000] * 3,
        [0, -1, -10, -1000] * 9,
        [-30, 0, 1, 2, 4, 8] * 9,
        [9.99, 19.99, 29.99, 99.99] * 9,
        between(40, 80) + [100] * 9,
        between(985, 990) + [999] * 9,
        between(0, 950) + [999] * 9,
        between(10, 12) + [5000],
        between(13.0, 13.5) + [-122.33] * 9,
        list(range(-2000, 2001, 100)) * 2,
        [-999] * 9,
    ],
)
def test_honest_values_pass(values):
    assert find_codes(pd.Series(values, dtype=float)) == []


def test_a_value_that_the_fit_has_seen_is_real():
    assert find_codes(pd.Series([1.0, 2, 999, 999]), trusted=np.arange(2000)) == []


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
@pytest.mark.parametrize("name", KINDS)
def test_a_code_stops_the_reading_until_it_is_declared(tmp_path, suffix, name):
    table, path = pd.DataFrame(dict.fromkeys(KINDS, [1.0, 2, 3, 4, 5])), tmp_path / f"data.{suffix}"
    table.loc[[1, 3], name] = -999.99
    if suffix == "csv":
        table.to_csv(path, index=False, sep=";", decimal=",")
    elif suffix == "parquet":
        table.astype("float32").to_parquet(path)
    else:
        table.to_excel(path, index=False)
    with pytest.raises(ValueError, match=f"column '{name}'.*2 row.*--missing -999.99 .*--real -999.99 "):
        read_table(path, KINDS, Layout())
    kept, notes = read_table(path, KINDS, Layout(missing=["-999.99"]))
    assert kept[name].tolist() == [1, 3, 5]
    assert "Left out 2 row" in notes[-1]
    np.testing.assert_allclose(read_table(path, KINDS, Layout(real=["-999.99"]))[0], table)


@pytest.mark.parametrize("writer", ["to_csv", "to_parquet", "to_excel"])
def test_a_placeholder_date_can_be_declared(tmp_path, writer):
    path = tmp_path / f"data.{writer.removeprefix('to_').replace('excel', 'xlsx')}"
    getattr(pd.DataFrame({"x": pd.to_datetime(["1970-01-01", "2024-05-06"])}), writer)(path, index=False)
    table, _ = read_table(path, {"x": "date"}, Layout(missing=["1970-01-01"]))
    assert table["x"].tolist() == [pd.Timestamp("2024-05-06")]


def test_the_advice_spares_a_column_in_which_the_number_is_real(tmp_path):
    (path := tmp_path / "data.csv").write_text("x,y,e\n997,999,1\n998,999,1\n999,1,1\n1000,2,--\n1001,3,1\n")
    with pytest.raises(ValueError, match="--missing y=999 "):
        read_table(path, KINDS, Layout(missing=["--"]))
    assert read_table(path, KINDS, Layout(missing=["--", "y=999"]))[0]["x"].tolist() == [999, 1001]
    with pytest.raises(ValueError, match="'z' is not among the columns"):
        read_table(path, KINDS, Layout(missing=["z=999"]))

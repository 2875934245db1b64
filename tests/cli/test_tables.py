"""Files as people save them."""

import numpy as np
import pandas as pd
import pytest

from bayesgp.cli.output import to_csv
from bayesgp.cli.reading.layout import Layout
from bayesgp.cli.reading.spelling import Spelling
from bayesgp.cli.reading.tables import read_table

CLEAN = "day,water level\n2024-01-02,1.5\n2024-02-03,-2.25\n2024-03-04,1000\n"
KINDS = {"day": "quantity", "water level": "number"}


@pytest.fixture
def read(tmp_path):
    def read(content, kinds=KINDS, **options):
        (path := tmp_path / "data.csv").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        spelling = Spelling(*(options.pop(key, None) for key in ("decimal", "thousands", "date_format")))
        return read_table(path, kinds, Layout(**options, spelling=spelling))

    return read


def assert_clean(result):
    table, notes = result
    assert list(table) == list(KINDS)
    assert table["day"].tolist() == pd.to_datetime(["2024-01-02", "2024-02-03", "2024-03-04"]).tolist()
    assert (table["water level"].tolist(), notes) == ([1.5, -2.25, 1000], [])


def dated(*dates):
    return "day,water level\n" + "".join(
        f'"{d}",{v}\n' for d, v in zip(dates, (1.5, -2.25, 1000), strict=True)
    )


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        *(CLEAN.replace(",", sep) for sep in (";", "\t", "|", " , ")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\n\n", "\n,\n", ",,\n")),
        "\ufeff" + CLEAN,
        "\n,\n" + CLEAN.rstrip(),
        CLEAN.replace("day,water level", ' DAY ,"Water_Level"'),
        CLEAN.replace("-2.25", "−2.25\u00a0").replace("1000", "1E+03"),
        CLEAN.replace("level", 'level,"note; or, so"').replace("1.5", '1.5,"a\nb"'),
        dated("2024/01/02", "2024/02/03", "2024/03/04"),
        dated("2024-01-02T00:00", "2024-02-03 00:00:00", "2024-03-04"),
        dated("2 Jan 2024", "3 Feb 2024", "4 Mar 2024"),
        dated("January 2, 2024", "February 3, 2024", "March 4, 2024"),
    ],
)
def test_other_ways_to_save_give_the_same_table(read, content):
    assert_clean(read(content))


@pytest.mark.parametrize(
    ("content", "message", "options"),
    [
        (CLEAN.replace("1000", '"1,000"'), "line 4: '1,000'.*--thousands", {"thousands": ","}),
        ("2023-01-01,7\n" + CLEAN, "line 1: this looks like data.*--skip-rows 1", {"skip_rows": 1}),
        (CLEAN.encode("utf-16"), "--encoding", {"encoding": "utf-16"}),
        (CLEAN.encode("utf-16-le"), "--encoding", {"encoding": "utf-16-le"}),
        (CLEAN.replace("level", "level,°C").encode("cp1252"), "--encoding", {"encoding": "cp1252"}),
        (
            dated("02/01/2024", "03/02/2024", "04/03/2024"),
            "month first.*'%d/%m/%Y'",
            {"date_format": "%d/%m/%Y"},
        ),
        (dated("1/2/24", "2/3/24", "3/4/24"), "--date-format", {"date_format": "%m/%d/%y"}),
        (dated(20240102, 20240203, 20240304), "a date or a number", {"date_format": "%Y%m%d"}),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(read, content, message, options):
    with pytest.raises(ValueError, match=message):
        read(content)
    assert_clean(read(content, **options))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("day,water level\n", "no rows"),
        (CLEAN.replace("water level", "water levl"), "Did you mean 'water levl'"),
        (CLEAN.replace("water level", "water level,day"), "2 columns named 'day'"),
        (CLEAN.replace("1.5", "1,5"), "line 2: there are more cells"),
        (CLEAN.replace("1.5", '"1.5'), "unclosed quote"),
        (CLEAN.replace("1.5", "inf"), "line 2: 'inf'"),
        (CLEAN + "Total,999.25\n", "line 5: 'Total'"),
        (CLEAN + "-9999,1\n", "line 5: '-9999'.*--missing"),
        (CLEAN + "2024-04-01,--\n", "line 5: '--'.*--missing"),
        (CLEAN.replace("1.5", "high"), "line 2: 'high'"),
        (CLEAN.replace("\n2024-02", '\n# a,"b\n2024-01-03,1\n# c"\n2024-02'), "line 3"),
        ("day;water level\n1;1,234\n2;2,345\n", "line 2.*--decimal"),
        ("day;water level\n1;1.5\n2;2,5\n", "line 3.*--decimal"),
        ("day;water level\n1.000;1,5\n2.000;2,5\n", "line 2.*grouped thousands"),
        (CLEAN + "today,1\n", "line 5: 'today'"),
        (CLEAN + "2024-03-05T00:00Z,1\n", "line 5.*time zone"),
        (dated("13/01/2024", "01/14/2024", "01/15/2024"), "line 3"),
        ("day;water level\n1;987\n2;1.234\n", "line 3.*grouped thousands"),
    ],
)
def test_a_faulty_file_is_refused_with_the_place(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("Gauge 7\nMarch, 2024\n\n" + CLEAN, "Skipped 2 row(s) of title"),
        ('The day and water_level, "by gauge\n' + CLEAN, "Skipped 1 row(s) of title"),
        ("# day, water level, and so on\n" * 300 + CLEAN, "Skipped 300 row(s) of title"),
        ("sep=;\n" + CLEAN.replace(",", ";"), "Skipped 1 row(s) of title"),
        ("# " + CLEAN, "names of the columns from the comment"),
        ("#\t" + CLEAN.replace(",", "\t"), "names of the columns from the comment"),
        ("%  " + CLEAN.replace(" ", "_").replace(",", "  "), "names of the columns from the comment"),
        (CLEAN.replace("level\n", "level\n# water level, day\n") + "#2024-05-06,9\n", "Skipped 2 comment(s)"),
        (CLEAN.replace("level\n", "level\nYYYY-MM-DD,10^6 m3\n"), "line 2 as units: YYYY-MM-DD, 10^6 m3"),
        (CLEAN.replace("level\n", "level\n,m3/s\n"), "line 2 as units"),
        (CLEAN.replace(",", ";").replace(".", ","), "'water level' with decimal commas"),
        (CLEAN.replace("1.5", '"1,5"').replace("-2.25", '"-2,25"'), "with decimal commas"),
        (CLEAN.replace(",", ";").replace(".", ",").replace("1000", "1.000,0"), "points between thousands"),
        (
            CLEAN.replace(",", ";").replace(".", ",").replace("1000", "1\u00a0000,0"),
            "spaces between thousands",
        ),
        (CLEAN.replace("1000", '"1,000.0"'), "commas between thousands"),
    ],
)
def test_the_only_possible_reading_is_taken_and_named(read, content, note):
    table, (told,) = read(content)
    assert_clean((table, []))
    assert note in told


def test_another_column_shows_what_a_comma_means(read):
    assert read("day;water level;rain\n1;1,234;0,5\n2;2,345;1\n")[0]["water level"].tolist() == [1.234, 2.345]


@pytest.mark.parametrize(
    "content",
    [
        "#  a  b  c\n1960 1 1960.04 316\n",
        "% a b c\n1960 1 1960.04 316\n",
        "#\ta\tb\tc\n1960\t1\t1960.04\t316\n1960\t2\t1960.12\t317\n",
        "a,b,c\nrow1,1,2,3\n",
        "site number a b c\n7 1 2 3\n",
        "a   b   c\n1   2   3\n4       6\n",
        "a b c\n0 1.25 4\n1  3\n",
    ],
)
def test_columns_are_never_read_shifted(read, content):
    with pytest.raises(ValueError, match="cells.*which"):
        read(content, {"a": "quantity", "b": "number"}, drop_missing=True)


@pytest.mark.parametrize(
    "content",
    [
        "#,a,b\n1,5,6\n2,7,8\n",
        "#\ta\tb\n1\t5\t6\n2\t7\t8\n",
        "id,a,b\n#1,5,6\n#2,7,8\n",
        "a b (m)\n5 6\n7 8\n",
        "a  b  note\n5  6  wet\n7  8\n",
        "a and b at sea\na b\n5 6\n# 1 2\n7 8\n",
        "a b\n5\t6\n7\t8\n",
    ],
)
def test_hashes_and_short_rows_that_leave_no_doubt(read, content):
    assert read(content, {"a": "quantity", "b": "number"})[0].values.tolist() == [[5, 6], [7, 8]]


def test_a_day_above_twelve_settles_the_order(read):
    for dates in (("02.01.2024", "13.01.2024", "1.2.2024"), ("1/2/2024", "1/13/2024", "2/1/2024")):
        assert read(dated(*dates))[0]["day"].dt.day_of_year.tolist() == [2, 13, 32]


def test_offsets_that_change_with_summer_time(read):
    table = read(dated("2024-03-31T01:00+01:00", "2024-03-31T03:00+02:00", "2024-03-31T02:00Z"))[0]
    assert table["day"].dt.hour.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "row",
    [
        *("2024-04-01", ",3", "NaN,3", "#REF!,3", "#N/A,#N/A", "########,3"),
        *(
            f"2024-04-01,{cell}"
            for cell in ("", "#N/A", "***", "*****", "#DIV/0!", "#NAME?", "#WERT!", "Err:502")
        ),
    ],
)
def test_missing_values_are_dropped_only_on_request(read, row):
    with pytest.raises(ValueError, match="line 5.*1 row.*--drop-missing"):
        read(CLEAN + row)
    table, (note,) = read(CLEAN + row, drop_missing=True)
    assert_clean((table, []))
    assert "Left out 1 row" in note


def test_labels_stay_as_written(read):
    assert read("id,v\n007,1\nNA,2\n7,3\n", {"id": "category"})[0]["id"].tolist() == ["007", "NA", "7"]


def test_numbers_come_back_exactly(read):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=500) * 10.0 ** rng.integers(-30, 30, 500)})
    assert read("".join(to_csv(table)), {"x": "quantity"})[0].equals(table)


def test_parquet_with_the_dates_in_its_index(read, tmp_path):
    read(CLEAN)[0].rename(columns=str.upper).set_index("DAY").to_parquet(tmp_path / "data.parquet")
    assert_clean(read_table(tmp_path / "data.parquet", KINDS, Layout()))


def test_text_never_becomes_a_formula():
    assert "".join(to_csv(pd.DataFrame({"=a": ["@b", "c"], "d": [-1, 2]}))) == "'=a,d\n'@b,-1\nc,2\n"


def test_months_as_six_digits_are_refused_and_points_that_may_group_get_a_note(tmp_path):
    (path := tmp_path / "data.csv").write_text(
        "day;level\n" + "".join(f"20240{k};1{k}.012\n" for k in range(1, 9))
    )
    with pytest.raises(ValueError, match="--date-format '%Y%m'"):
        read_table(path, {"day": "quantity"}, Layout())
    table, notes = read_table(path, {"level": "number"}, Layout())
    assert table["level"][0] == 11.012 and "--thousands '.'" in notes[0]

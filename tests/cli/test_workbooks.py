"""Excel workbooks as people keep them."""

import re
import zipfile
from datetime import date, datetime

import openpyxl
import pytest

from bayesgp.cli.reading.layout import Layout
from bayesgp.cli.reading.spelling import Spelling
from bayesgp.cli.reading.tables import read_table

KINDS = {"day": "quantity", "level": "number"}
ROWS = [["day", "level"], [date(2024, 1, 2), 1.234], [datetime(2024, 2, 3, 12, 30), 7]]
VALUES = [[datetime(2024, 1, 2), 1.234], [datetime(2024, 2, 3, 12, 30), 7]]


@pytest.fixture
def save(tmp_path):
    def save(**sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            sheet.sheet_state = "hidden" if name == "hidden" else "visible"
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return save


def read(path, **options):
    table, notes = read_table(path, KINDS, Layout(**options))
    return table.values.tolist(), " ".join(notes)


def test_a_table_among_a_title_units_remarks_and_other_sheets(save):
    rows = [["Gauge 7"], [], ROWS[0], [None, "m"], [*ROWS[1], "checked"], ROWS[2]]
    values, notes = read(
        save(about=[["Read me"]], hidden=ROWS, data=[[None, *row] for row in rows], empty=[])
    )
    assert values == VALUES
    assert "sheet 'data'" in notes
    assert "header, which is" in notes
    assert "row 4 as units" in notes


def test_two_sheets_with_the_columns_need_a_choice(save):
    path = save(north=ROWS[:2], south=ROWS)
    with pytest.raises(ValueError, match="'north', 'south'.*--sheet"):
        read(path)
    with pytest.raises(ValueError, match="no sheet 'east'"):
        read(path, sheet="east")
    assert read(path, sheet="South") == (VALUES, "")


def test_spelling_concerns_text_cells_alone(save):
    path, expected = save(data=[*ROWS, ["04/03/2024", "2,5"]]), [*VALUES, [datetime(2024, 3, 4), 2.5]]
    with pytest.raises(ValueError, match="row 4: '04/03/2024'"):
        read(path)
    assert read(path, spelling=Spelling(date_format="%d/%m/%Y"))[0] == expected
    assert read(path, spelling=Spelling(",", ".", "%d/%m/%Y"))[0] == expected


def test_formulas_give_their_saved_values_and_errors_are_missing(save, tmp_path):
    path = save(data=[*ROWS[:2], [ROWS[2][0], "=3+4"], [date(2024, 3, 4), "#DIV/0!"]])
    with pytest.raises(ValueError, match="row 3.*2 row.*formula"):
        read(path)
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(tmp_path / "saved.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub(rb"</f><v ?(/>|></v>)", b"</f><v>7</v>", old.read(name)))
    assert read(tmp_path / "saved.xlsx", drop_missing=True)[0] == VALUES


def test_whole_numbers_as_labels_have_no_decimals(save):
    table, _ = read_table(save(data=ROWS), {"level": "category"}, Layout())
    assert table["level"].tolist() == ["1.234", "7"]


def test_shifted_and_damaged_workbooks_are_refused(save):
    path = save(data=[ROWS[0], [1, 2, 3], [2, 3, 4]])
    with pytest.raises(ValueError, match="more cells than the header"):
        read(path)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(ValueError, match="cannot be read as an Excel workbook"):
        read(path)

"""Layouts and spellings of real systems, with invented values."""

import io
from datetime import UTC, date, datetime
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from salvage.errors import InputError
from tests.ingest.read.test_formats import saved, xlsx

EXPORTS = Path(__file__).with_name("exports")
READINGS = [20.5 + row for row in range(12)]


@pytest.mark.parametrize(
    ("name", "column", "values"),
    [
        ("settings_block.txt", "Flow", [1.5, 1.6, 1.7, 1.8, 1.9]),
        ("settings_block_short_rows.txt", "Speed", [7.0, 7.1, 7.2, 7.3, 7.4]),
        ("serial_row.csv", "1", [1.5, 1.6, 1.7]),
        ("serial_row_time_first.csv", "Flow", [1.5, 1.6, 1.7]),
        ("flux_narrow.csv", "_value", [1.5, 1.6]),
        ("flux_two_blocks.csv", "_value", [1.5, 1.5, 61, 61]),
        ("nul_run.csv", "flow", [1.5, 1.6, 1.7]),
        ("unit_cells.csv", "oven", [12.5, 12.8, 13.1]),
        ("spaced_sign.csv", "oven", [20.5, -1.5, 22.5]),
        ("msvc_nan.csv", "flow", [1.5, None, 1.7, 1.8]),
        ("zone_letters.csv", "Timestamp", [datetime(2024, 3, 13, 10, minute, tzinfo=UTC) for minute in (0, 15, 30)]),
        ("sjis.csv", "年月日", [date(2024, 3, 13), date(2024, 3, 14)]),
    ],
)
def test_exports(read, name, column, values):
    found = read(EXPORTS / name)
    assert found.cells[column] == values
    assert bool(found.reading.notes) == name.startswith(("nul_run", "serial_row"))


@pytest.mark.parametrize(
    "text",
    [
        "Kind;Sweep;Sweep\nStart;0;0\nStep;1;1\nTime;Flow;Level\n06:00;1,5;7\n07:00;2,5;8\n",
        "Time,Flow,Level\nSerial,4711,4712\nAbout,Feed,Tank\nGain,1,1\n06:00,1.5,7\n07:00,2.5,8\n",
        "Time,Flow,Level\n,4711,4712\n06:00,1.5,7.0\n07:00,2.5,8.0\n",
        "Time,Flow,Level\nCH1 span,10,20\n06:00,1.5\0\0,7\n07:00,2.5,8\n",
        "Time,Flow,Level\nS/N,4711,4712\n0,1.5,7\n1,2.5,8\n",
        "Report\nTime,Flow,Level\n,kg,%\n06:00,1.5,7\nReport\nTime,Flow,Level\n,kg,%\n07:00,2.5,8\n",
        "Time,Flow,Level\n06:00,1.5,7\n# logger restarted\n07:00,2.5,8\n",
    ],
)
def test_the_data_is_where_the_types_are_steady(read, text):
    cells = read(text).cells
    assert (list(cells), cells["Flow"], cells["Level"]) == (["Time", "Flow", "Level"], [1.5, 2.5], [7, 8])


def test_a_second_table_is_noticed_anywhere(read, small_blocks):
    with pytest.raises(InputError, match="'level,flow' looks like the names of another table"):
        read("flow,level\n" + "1.5,60.5\n" * 2000 + "level,flow\n" + "60.5,1.5\n" * 2000)


def test_last_rows_that_are_categories_are_no_totals(read, small_blocks):
    modes = ["Auto"] * 300 + ["Min", "Max"] + ["Auto"] * 3000 + ["Min", "Max"]
    text = "n,mode,x\n" + "".join(f",{mode},1.5\n" for mode in modes)
    assert read(text).cells["mode"] == modes
    assert read(text + ",Total,9.5\n").cells["mode"] == modes


@pytest.mark.parametrize(
    ("others", "odd", "is_gap"),
    [
        (READINGS, "offline", True),
        (READINGS, "-9999", True),
        (READINGS, "-999.25", True),
        (READINGS, "32767", True),
        (READINGS, "3.402823e38", True),
        (READINGS, "<0.5", False),
        (READINGS, "n.d.", False),
        (READINGS, "1000", False),
        (READINGS, "-150", False),
        (READINGS[:3], "offline", False),
        ([0, 50, 100] * 4, "-100", False),
        ([990.5, 1020.5] * 6, "999", False),
    ],
)
def test_what_is_taken_for_a_gap(read, others, odd, is_gap):
    column = read("n,x\n" + "".join(f"1,{cell}\n" for cell in [*others, odd, odd])).table["x"]
    assert column.null_count == 2 * is_gap


def test_statistics_and_modes_that_occur_only_at_the_end_are_kept(read):
    assert read("stat,x\nMean,1\nMin,2\nMax,3\n").cells["x"] == [1, 2, 3]
    assert read("mode,x\n" + "Auto,4\n" * 5 + "Max,5\n").cells["mode"][-1] == "Max"


def test_accents_that_macos_split_off_are_joined(read):
    assert read("n,state\n1,Sto\u0308rung\n2,Störung\n").cells["state"] == ["Störung"] * 2


def test_numbers_with_different_units_stay_text(read):
    assert read("n,x\n1,900 W\n2,1.2 kW\n").cells["x"] == ["900 W", "1.2 kW"]


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        (45364.25, datetime(2024, 3, 13, 6)),
        (1710309600, datetime(2024, 3, 13, 6, tzinfo=UTC)),
        (1710309600250, datetime(2024, 3, 13, 6, 0, 0, 250_000, tzinfo=UTC)),
        (2024031306, 2024031306),
        (3600, 3600),
    ],
)
def test_a_time_column_of_numbers_is_times_where_one_reading_fits(read, cell, value):
    assert (
        read(f"t,x\n{cell},1\n", time="t").cells["t"] == read(pa.table({"t": [cell]}), time="t").cells["t"] == [value]
    )
    assert read(f"t,x\n{cell},1\n").cells["t"] == [cell]


def test_int96_times_are_instants_as_written(read):
    moments = [datetime(9999, 12, 31), datetime(2024, 3, 13, 6)]
    pq.write_table(pa.table({"t": moments}), file := io.BytesIO(), use_deprecated_int96_timestamps=True)
    assert read(file.getvalue()).cells["t"] == moments
    assert read(file.getvalue(), timezone="Europe/Berlin").cells["t"] == [t.replace(tzinfo=UTC) for t in moments]


def test_sheets_with_the_same_names_are_one_table(read):
    book = xlsx(
        January=[["n", "flow"], *([n, 1.5] for n in range(744))],
        February=[["flow", "n", "new"], *([2.5, n, 7] for n in range(744, 750))],
        About=[["Plant", "North"]],
    )
    found = read(book)
    assert found.cells["n"] == list(range(750))
    assert (found.cells["flow"][743:745], found.cells["new"][743:745]) == ([1.5, 2.5], [None, 7])
    assert found.reading.notes == ["the small sheet 'About' has other columns, and is left out"]


def test_a_small_sheet_with_some_of_the_names_is_never_left_out(read):
    january = [["n", "a", "b"], *([n, 1, 2] for n in range(300))]
    assert len(read(xlsx(January=january, February=[["n", "a", "c"], [300, 1, 2]])).table) == 301
    with pytest.raises(InputError, match="set sheet"):
        read(xlsx(January=january, February=[["n", "a", "c", "d"], [300, 1, 2, 3]]))


def test_a_stray_far_cell_on_another_sheet_does_not_matter(read):
    book = openpyxl.load_workbook(io.BytesIO(xlsx(data=[["a", "b"], [1, 2]], junk=[["x"]])))
    book["junk"]["XFD1048576"] = 1
    assert read(saved(book.save), sheet="data").cells == {"a": [1], "b": [2]}
    with pytest.raises(InputError, match="'junk' is nearly empty"):
        read(saved(book.save))

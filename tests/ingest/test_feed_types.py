"""Types, date orders, decimal marks and gaps are decided for a feed, however its rows are cut into files."""

import random
import shutil
from datetime import date, datetime, timedelta

import pytest

from salvage.errors import InputError
from salvage.ingest.cache import parsing
from tests.ingest.plant import at

ROWS = 60
READINGS = [20.25 + row / 2 for row in range(ROWS)]


def among(usual, odd, rows=(30, 31, 32)):
    return [odd if row in rows else cell for row, cell in enumerate(usual)]


def spelled(spelling, start=datetime(2024, 1, 9), step=timedelta(hours=3)):
    moments = [start + row * step for row in range(ROWS)]
    return [f"{moment:{spelling}}" for moment in moments], moments


TEXTS = [f"{value:.3f}" for value in READINGS[:-1]] + [str(READINGS[-1])]
COLUMNS = {
    "stray word": (among(READINGS, "offline"), among(READINGS, None)),
    "limit": (among(TEXTS, "<0.5"), among(TEXTS, "<0.5")),
    "gap code": (among(READINGS, -200), among(READINGS, None)),
    "lone codes": (among(READINGS, "1e30", (3, 50)), among(READINGS, None, (3, 50))),
    "round readings": (among(range(-300, 300, 10), -200), among(range(-300, 300, 10), -200)),
    "decimal comma": ([text.replace(".", ",") for text in TEXTS], READINGS),
    "thousands": (among(["1.250"] * ROWS, "0,5", (59,)), among([1250.0] * ROWS, 0.5, (59,))),
    "serials": (among(map(str, range(ROWS)), "007", (59,)), among(map(str, range(ROWS)), "007", (59,))),
    "category": (among(["Good"] * ROWS, "Bad"), among(["Good"] * ROWS, "Bad")),
    "grades": (among(["1", "2", "3"] * 20, "U"), among(["1", "2", "3"] * 20, "U")),
    "month first": spelled("%m/%d/%Y %H:%M"),
    "month first with dots": spelled("%m.%d.%Y %H:%M"),
    "day first": spelled("%d/%m/%y %H:%M"),
    "year first": spelled("%y/%m/%d %H:%M"),
}


def export_cut(plant, cells, cuts):
    shutil.rmtree(plant.drop)
    lines = [f"{at(row)};{cell}\n" for row, cell in enumerate(cells)]
    for start, end in zip([0, *cuts], [*cuts, len(lines)], strict=True):
        plant.export(f"{start}.csv", "time;x\n" + "".join(lines[start:end]))


@pytest.mark.parametrize(("cells", "values"), COLUMNS.values(), ids=COLUMNS)
def test_cutting_the_rows_into_other_files_changes_nothing(plant, cells, values):
    reports = []
    for cuts in [], list(range(3, ROWS, 3)), sorted(random.Random(0).sample(range(1, ROWS), 7)):
        export_cut(plant, cells, cuts)
        assert plant.ingest(time="time")["x"] == values
        reports.append((plant.table.schema, plant.found.markers, plant.found.words, plant.found.notes))
    assert reports[0] == reports[1] == reports[2]


@pytest.mark.parametrize(
    ("odd", "line", "rules", "kept"),
    [("offline", "text: true", {"text": True}, "offline"), (-9999, "keep: [-9999]", {"keep": [-9999]}, -9999)],
)
def test_a_cell_taken_for_a_gap_is_reported_and_can_be_kept(plant, odd, line, rules, kept):
    export_cut(plant, among(READINGS, odd), [30, 33])
    plant.ingest()
    assert plant.found.markers == {"x": {str(odd): 3}}
    [note] = plant.found.notes
    assert "is read as missing in 3 cell(s) of 'x'" in note
    assert note.endswith(f'columns: {{"x": {{{line}}}}}')
    assert plant.ingest(columns={"x": rules})["x"][30] == kept


def test_a_stray_word_never_leaves_a_target_a_key_or_a_filter_unseen(plant):
    export_cut(plant, among(READINGS, "pending"), [20])
    with pytest.raises(InputError, match="holds 'pending' among numbers"):
        plant.ingest(target="x")
    assert plant.ingest(group="x")["x"][30] == "pending"
    assert len(plant.ingest(filter={"x": {"one_of": "pending"}})["x"]) == 3


def test_dates_with_slashes_prove_nothing_about_dates_with_dots(plant):
    export_cut(plant, ["02.03.2024"] * 210 + ["03/14/2024"], list(range(1, 211)))
    assert plant.ingest(time="time")["x"] == [date(2024, 3, 2)] * 210 + [date(2024, 3, 14)]
    export_cut(plant, ["02.03.2024", "03/14/2024"], [])
    assert plant.ingest(time="time")["x"] == [date(2024, 3, 2), date(2024, 3, 14)]


def test_files_of_two_locales_keep_their_own_and_settle_no_other(plant):
    export_cut(plant, ["1.5", "2,5", "1,243"], [1, 2])
    assert plant.ingest(time="time")["x"] == [1.5, 2.5]
    assert [file.name for file in plant.found.skipped] == ["2.csv"]
    export_cut(plant, ["01.31.2024", "02.01.2024", "30.01.2024"], [1, 2])
    assert plant.ingest(time="time")["x"] == [date(2024, 1, 31), date(2024, 1, 30)]
    assert [file.name for file in plant.found.skipped] == ["1.csv"]


def test_a_lone_day_with_a_short_year_is_refused(plant):
    export_cut(plant, ["24/01/15 06:00", "24/01/15 07:00"], [1])
    with pytest.raises(InputError, match="could start with its year"):
        plant.ingest()


def test_a_new_file_is_the_only_one_parsed(plant):
    cells, values = COLUMNS["month first"]
    export_cut(plant, cells[:-3], list(range(3, ROWS - 3, 3)))
    plant.ingest(time="time")
    export_cut(plant, cells, list(range(3, ROWS, 3)))
    assert plant.ingest(time="time")["x"] == values
    assert plant.parsed == ["57.csv"]
    assert all(part.path.endswith(".parquet") for part in plant.found.table.parts)


def test_parquet_files_take_part_in_the_search_for_codes(plant):
    plant.export("1.parquet", x=READINGS)
    plant.export("2.parquet", x=[9999.0, 21.0])
    assert plant.ingest()["x"][-2:] == [9999, 21]
    plant.export("3.csv", x=[9999, 22])
    assert plant.ingest()["x"][-4:] == [None, 21, None, 22]


def test_empty_fills_blank_cells_but_no_marker_and_no_role(plant):
    plant.export("1.csv", a=[1.5, None, "Bad"], b=[None] * 3, c=["x", None, "y"], y=[1, None, 0], n=[1, 2, 3])
    plant.export("2.parquet", a=[None, 2.5], b=[1, None], c=[None, "z"], y=[None, 1], n=[4, 5])
    assert plant.ingest(empty=0, target="y", columns={"c": {"empty": "none"}}) == {
        "a": [1.5, 0, None, 0, 2.5],
        "b": [0, 0, 0, 1, 0],
        "c": ["x", "none", "y", "none", "z"],
        "y": [1, None, 0, None, 1],
        "n": [1, 2, 3, 4, 5],
    }


def test_files_read_in_turns_give_what_they_give_alone(plant, monkeypatch):
    for number, (cells, _) in enumerate(COLUMNS.values()):
        lines = [f"{at(number * ROWS + row)};{cell}\n" for row, cell in enumerate(cells)]
        plant.export(f"{number}.csv", f"time;x{number}\n" + "".join(lines))
    plant.export("3b.csv", 'time;x\n2024-01-01;"never closed\n')
    plant.export("5b.parquet", time=[datetime(2023, 1, 1)], y=[1.5])
    results = []
    for together in 1, 100:
        monkeypatch.setattr(parsing, "FILES_IN_TURN", together)
        shutil.rmtree(plant.out, ignore_errors=True)
        results.append((plant.ingest(time="time"), plant.found.model_dump(exclude={"table"})))
        assert len(plant.parsed) == len(COLUMNS) + 1
        assert [file.name for file in plant.found.skipped] == ["3b.csv"]
    assert results[0] == results[1]


@pytest.mark.parametrize("seed", range(40))
def test_files_split_together_give_what_they_give_alone(plant, monkeypatch, seed):
    chance = random.Random(seed)
    odd_rows = ["\n", ",,\n", "c,1.5\n", "c,1.5,2.5\rd,3.5,4.5\n", '"c\nd",1.5,2.5\n', '5" pipe,0.0,-0.0\n']
    odd_rows += ["c,NaN,Bad\n", "c,-9999,\r\n", "\ufeffc,1.5,2.5\n", "name,x,y\n", "c,1.5,2.5", '"c,1.5,2.5\n']
    odd_rows = chance.sample(odd_rows, 2)
    for number in range(5):
        rows = [f"a{row},{chance.uniform(-5, 50):.2f},{chance.choice(['', 1.5, 2.25])}\n" for row in range(20)]
        rows[chance.choice([0, 1, 19])] = chance.choice(odd_rows + rows[:6])
        plant.export(f"{number}.csv", "".join(["name,x,y\n", *rows]))
    results = []
    for together in 1, 100:
        monkeypatch.setattr(parsing, "FILES_IN_TURN", together)
        shutil.rmtree(plant.out, ignore_errors=True)
        results.append((plant.ingest(), plant.found.model_dump(exclude={"table"}), plant.found.table.fingerprint))
    assert results[0] == results[1]

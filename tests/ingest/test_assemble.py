import tempfile
from datetime import UTC, datetime

import pyarrow as pa
import pytest

import salvage
from salvage.core.parts import IngestedTable
from salvage.errors import InputError
from salvage.ingest import Ingested, ingest
from tests.ingest.plant import at, hours


def test_files_stand_in_time_order(plant):
    plant.export("a.csv", time=hours(0, day=20), a=[2])
    plant.export("b.csv", time=hours(0, day=19), a=[1])
    assert plant.ingest(time="time")["a"] == plant.ingest()["a"] == [1, 2]


def test_sensors_that_come_go_and_change_type_are_aligned_and_reported(plant):
    plant.export("1.csv", time=hours(0), old=[1], flow=[1], ph=[7.5], note=[None], sampled=[None])
    plant.export("2.csv", flow=[2.5], time=hours(1), ph=["Maint"], note=["ok"], sampled=hours(5), new=[3])
    assert plant.ingest(time="time") == {
        "time": hours(0, 1),
        "old": [1, None],
        "flow": [1.0, 2.5],
        "ph": ["7.5", "Maint"],
        "note": [None, "ok"],
        "sampled": [None, at(5)],
        "new": [None, 3],
    }
    changes = {(change.column, change.change, change.file) for change in plant.found.schema_changes}
    assert changes == {("old", "vanished", "2.csv"), ("new", "appeared", "2.csv")}
    assert Ingested.model_validate_json(plant.found.to_bytes()) == plant.found


def test_long_ids_survive_a_change_of_type(plant):
    plant.export("1.parquet", id=[9007199254740993], a=[9007199254740993])
    plant.export("2.parquet", id=[7.0], a=[0.5])
    assert plant.ingest(id="id") == {"id": ["9007199254740993", "7"], "a": [9007199254740992.0, 0.5]}


def test_a_day_of_nothing_but_a_status_word_stays_a_category(plant):
    plant.export("1.csv", grade=["Good", "Bad"], a=[1, 2])
    plant.export("2.csv", grade=["Bad", "Bad"], a=["Bad", "Bad"])
    plant.export("3.csv", grade=["Good", "Good"], a=[3, 4])
    assert plant.ingest() == {"grade": ["Good", "Bad", "Bad", "Bad", "Good", "Good"], "a": [1, 2, None, None, 3, 4]}


def test_markers_and_words_add_up_over_files(plant):
    plant.export("1.csv", a=[0, 1, 2, 3, "Maint"], b=["Bad", 1, 2, 3, 4])
    plant.export("2.csv", a=["Maint"], b=["Bad"])
    plant.ingest()
    assert plant.found.markers == {"b": {"Bad": 2}}
    [words] = plant.found.words
    assert (words.counts, words.line) == ({"Maint": 2}, 'columns: {"a": {missing: ["Maint"]}}')


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("x.csv", ""),
        ("x.csv", "time,a\n"),
        ("x.csv", "other,table\n1,2\n"),
        ("x.parquet", "PAR1 cut"),
        ("x.csv", "time,a\n1,1\n"),
        ("x.csv", "time,a\n2024-03-05T00:00:00Z,1\n"),
    ],
)
def test_an_unreadable_file_is_skipped_by_name(plant, name, text):
    plant.export("a.csv", time=hours(0), a=[1])
    plant.export(name, text)
    plant.export("z.csv", time=hours(1), a=[2])
    for _ in range(2):
        assert plant.ingest(time="time")["a"] == [1, 2]
        [skipped] = plant.found.skipped
        assert skipped.name == name
        assert skipped.reason.startswith(f"{name}: ")


def test_a_stray_note_does_not_join_the_table(plant):
    plant.export("a.csv", a=[1, 2], b=[3, 4])
    plant.export("README.txt", "Exports\nAsk the shift lead\n")
    assert plant.ingest() == {"a": [1, 2], "b": [3, 4]}
    assert [file.name for file in plant.found.skipped] == ["README.txt"]


def test_many_small_files_become_few_parts_that_outlast_a_moving_window(plant):
    for hour in range(300):
        plant.export(f"{hour}.parquet", time=hours(hour), a=[hour])
    assert plant.ingest(time="time", window="290h")["a"] == list(range(10, 300))
    before = {part.path for part in plant.found.table.parts}
    plant.export("300.parquet", time=hours(300), a=[300])
    assert plant.ingest(time="time", window="290h")["a"] == list(range(11, 301))
    assert len({part.path for part in plant.found.table.parts} - before) <= 2 < len(before) < 30


def test_a_source_of_nothing_readable_is_refused(plant):
    plant.export("a.csv", "time,a\n")
    with pytest.raises(InputError, match=r"^a\.csv: .*no rows"):
        plant.ingest()
    plant.export("b.csv", "")
    with pytest.raises(InputError, match="none of the 2 files"):
        plant.ingest()


def test_siblings_settle_the_order_of_day_and_month_only_where_they_agree(plant):
    plant.export("1.csv", time=["02/03/2024 10:00"], a=[1])
    with pytest.raises(InputError, match="day_first"):
        plant.ingest(time="time")
    plant.export("2.csv", time=["13/03/2024 10:00"], a=[2])
    assert plant.ingest(time="time")["time"] == [at(10, day=2), at(10, day=13)]
    plant.export("3.csv", time=["03/14/2024 10:00"], a=[3])
    assert plant.ingest(time="time")["a"] == [2, 3]
    assert [file.name for file in plant.found.skipped] == ["1.csv"]


@pytest.mark.parametrize(
    "settings",
    [{role: "flw"} for role in ("time", "id", "group", "target", "ignore")]
    + [{"columns": {"flw": {"range": [0, 1]}}}, {"filter": {"flw": {"min": 1}}}],
)
def test_a_named_column_must_exist(plant, settings):
    plant.export("a.csv", flow=[1], level=[2])
    with pytest.raises(InputError, match="no column 'flw'; the nearest is 'flow'"):
        plant.ingest(**settings)


def test_scoring_may_lack_a_sensor_that_has_rules(plant):
    plant.export("a.csv", flow=[1], level=[2])
    source = plant.source(columns={"ph": {"range": [0, 14]}})
    assert ingest(source, plant.root, plant.connections, allow_absent=True).table.parts[0].rows == 1


def test_a_window_ends_at_the_newest_row_and_a_backfill_reproduces_it(plant):
    for day in (1, 2, 3):
        plant.export(f"{day}.csv", time=hours(0, 12, day=day), **{f"only_{day}": [1, 2]})
    assert plant.ingest(time="time", window="36h")["time"] == [at(12, 2), at(0, 3), at(12, 3)]
    then = plant.found
    assert "only_1" not in plant.table.column_names
    assert (then.window, then.dropped_rows) == ((at(0, 2), at(12, 3)), {"outside the window": 3})
    plant.export("4.csv", time=hours(0, 12, day=4), only_4=[1, 2])
    plant.ingest(time="time", window="36h", until=then.window[1])
    assert plant.found.table.fingerprint == then.table.fingerprint


@pytest.mark.parametrize("until", ["2024-03-01T02:00", datetime(2024, 3, 1, 1, tzinfo=UTC)])
def test_until_is_read_on_the_plants_clock(plant, until):
    plant.export("a.csv", time=[*hours(1, 2, 3), None], a=[1, 2, 3, 4])
    assert plant.ingest(time="time", timezone="Europe/Berlin", until=until)["a"] == [1, 2]


@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize("stray", [datetime(2099, 1, 1), datetime(2024, 12, 1)])
def test_a_stray_time_does_not_move_the_window(plant, stray, alone):
    plant.export("a.csv", time=hours(*range(20)) + [stray] * (not alone), a=range(21 - alone))
    if alone:
        plant.export("b.csv", time=[stray], a=[20])
    assert plant.ingest(time="time", window="2h")["a"] == [18, 19]
    [found] = plant.found.stray_times
    assert (found.file, found.time, found.rows) == ("b.csv" if alone else "a.csv", str(stray), 1)
    whole = ingest(plant.source(time="time", window="2h"), plant.root, plant.connections, whole_history=True)
    assert (IngestedTable(plant.root, whole.table).rows, whole.window) == (21, (at(17), at(19)))


def test_rows_that_are_all_far_apart_or_all_ahead_are_no_strays(plant):
    plant.export("a.csv", time=[datetime(year, 1, 1) for year in (2010, 2014, 2018)], a=[1, 2, 3])
    assert plant.ingest(time="time", window="2h")["a"] == [3]
    plant.export("a.csv", time=[datetime(2099, 1, day) for day in (1, 10, 20)], a=[1, 2, 3])
    assert plant.ingest(time="time", window="2h")["a"] == [3]
    assert not plant.found.stray_times


@pytest.mark.parametrize("stray", [datetime(1970, 1, 1), datetime(2099, 1, 1)])
def test_a_stray_reading_adds_one_row_to_a_grid(plant, stray):
    times = [stray, *(at(minute / 60) for minute in range(0, 1440, 10))]
    plant.export("a.csv", time=times, tag=[f"t{n % 100}" for n in range(145)], value=range(145))
    table = plant.ingest(time="time", long={"tag": "tag", "value": "value", "grid": "5min", "aggregate": "mean"})
    assert len(table["time"]) == 1 + 287
    assert [found.time for found in plant.found.stray_times] == [str(stray)]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"window": "1d"}, "need time"),
        ({"time": "a", "window": "1d"}, "need time"),
        ({"stuck": "1h"}, "needs time"),
        ({"time": "time", "until": "2020-01-01"}, "no row .* is left .outside the window: 2"),
        ({"filter": {"a": {"above": 5}}}, "no row .* is left .filter on a: 2"),
    ],
)
def test_settings_that_the_data_cannot_meet_are_refused(plant, settings, message):
    plant.export("a.csv", time=hours(0, 1), a=[1, 2])
    with pytest.raises(InputError, match=message):
        plant.ingest(**settings)


def test_read_gives_real_nulls_and_leaves_no_file(plant, monkeypatch):
    plant.out.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(plant.out))
    file = plant.export("a.parquet", a=[1, float("nan"), None, float("inf")], b=pa.array([1, 2, None, 4], pa.int8()))
    assert salvage.read(file).to_pydict() == {"a": [1, None, None, None], "b": [1, 2, None, 4]}
    plant.export("b.csv", "")
    with pytest.warns(UserWarning, match=r"skipped b\.csv"):
        salvage.read(plant.drop)
    assert not list(plant.out.iterdir())


def test_daily_slices_of_a_real_export_give_the_whole(plant, shared):
    file = shared / "data/files/wastewater_historian.txt"
    header, *lines = file.read_text().splitlines(keepends=True)
    for first in range(0, len(lines), 288):
        plant.export(f"{first}.txt", "".join([header, *lines[first : first + 300]]))
    assert plant.ingest(time="Time") == salvage.read(file).to_pydict()
    assert plant.found.dropped_rows == {"in more than one file": 29 * 12}


def test_grades_may_mix_digits_and_letters(plant):
    plant.export("1.csv", a=range(4), y=[1, 3, "U", 3], z=[0, 1, "pending", 1])
    assert plant.ingest(target="y")["y"] == ["1", "3", "U", "3"]
    with pytest.raises(InputError, match="holds 'pending' among numbers"):
        plant.ingest(target="z")


@pytest.mark.parametrize("later", [[2.5, "pending"], ["pending", "pending"]])
def test_a_word_does_not_turn_a_numeric_target_into_classes(plant, later):
    plant.export("1.csv", a=[1, 2], y=[0.5, 1.5])
    plant.export("2.csv", a=[3, 4], y=later)
    with pytest.raises(InputError, match="target 'y' holds 'pending' among numbers"):
        plant.ingest(target="y")
    assert plant.ingest(target="y", columns={"y": {"missing": ["pending"]}})["y"][1::2] == [1.5, None]
    assert plant.ingest(target="y", columns={"y": {"text": True}})["y"][1::2] == ["1.5", "pending"]


def test_read_warns_of_a_word_that_it_takes_for_a_gap(plant):
    file = plant.export("a.csv", a=[*(n + 0.5 for n in range(200)), "kaputt"], b=range(201))
    with pytest.warns(UserWarning, match="'kaputt' is read as missing in 1 cell"):
        assert salvage.read(file)["a"].null_count == 1

import tempfile
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from salvage.core import parts
from salvage.errors import InputError
from tests.ingest.plant import Plant, at, hours

CELLS = st.dictionaries(st.integers(0, 6), st.sampled_from([None, 0.5, 0.5, 0.5, 1.5]), min_size=1)


@settings(max_examples=60)
@given(
    st.lists(st.tuples(CELLS, st.sets(st.sampled_from("ab"), min_size=1)), min_size=2, max_size=4),
    st.sampled_from(["auto", "replace"]),
)
def test_a_cell_comes_from_the_newest_file_that_has_a_value_or_the_run_is_refused(exports, overlap):
    expected = {}
    disagree = False
    with tempfile.TemporaryDirectory() as folder:
        plant = Plant(Path(folder))
        for number, (cells, names) in enumerate(exports):
            columns = {name: list(cells.values()) for name in sorted(names)}
            plant.export(f"{9 - number}.parquet", time=hours(*cells), **columns, **{f"own{number}": [1] * len(cells)})
            for hour, cell in cells.items():
                row = expected.setdefault(at(hour), {})
                row[f"own{number}"] = 1
                for name in names if cell else ():
                    disagree |= row.get(name, cell) != cell
                    row[name] = cell
        if disagree and overlap == "auto":
            with pytest.raises(InputError, match=r"\d.parquet and \d.parquet disagree .* is \d.5 in one and \d.5 in"):
                plant.ingest(time="time")
            return
        plant.ingest(time="time", overlap=overlap)
    rows = plant.table.to_pylist()
    assert len(rows) == len(expected)
    assert {row.pop("time"): {k: v for k, v in row.items() if v is not None} for row in rows} == expected


def test_a_correction_is_refused_until_it_is_declared(plant):
    plant.export("week.csv", time=hours(0, 1, 2, 3), a=[0.5, 1.5, 2.5, 3.5], state=["run", "run", "run", "stop"])
    plant.export("fix.csv", time=hours(1, 2), a=[None, 9.5], state=["run", "wash"])
    message = "week.csv and fix.csv disagree at time 2024-03-01 02:00:00: 'a' is 2.5 in one and 9.5 in the other"
    for _ in range(2):
        with pytest.raises(InputError, match=f"{message}.*`overlap: replace`"):
            plant.ingest(time="time")
    table = plant.ingest(time="time", overlap="replace")
    assert table == {"time": hours(0, 1, 2, 3), "a": [0.5, 1.5, 9.5, 3.5], "state": ["run", "run", "wash", "stop"]}
    assert len(plant.ingest(time="time", overlap="keep")["a"]) == 6


def test_the_refusal_names_the_two_files_that_disagree_among_three(plant):
    for name, cell in [("a", None), ("b", 1.5), ("c", 2.5)]:
        plant.export(f"{name}.csv", time=hours(0), x=[cell], y=[1])
    with pytest.raises(InputError, match=r"^b\.csv and c\.csv disagree"):
        plant.ingest(time="time")


@pytest.mark.parametrize("step", [1, -1])
def test_a_correction_larger_than_a_batch(plant, monkeypatch, step):
    monkeypatch.setattr(parts, "BATCH_CELLS", 1)
    plant.export("a.parquet", time=range(5000), a=[0.5] * 5000)
    plant.export("b.parquet", time=range(100, 4000)[::step], a=[n / 2 for n in range(100, 4000)][::step])
    table = plant.ingest(time="time", overlap="replace")
    assert table["a"] == [n / 2 if 100 <= n < 4000 else 0.5 for n in range(5000)]


@pytest.mark.parametrize("names", ["AB", (1, 2)])
def test_the_refusal_suggests_the_column_that_names_the_machine(plant, names):
    for number, name in enumerate(names):
        plant.export(f"{name}.csv", time=hours(0, 1), a=[number + 0.1, number + 0.2], press=[name] * 2)
    with pytest.raises(InputError, match="add `group: press`"):
        plant.ingest(time="time")
    assert plant.ingest(time="time", group="press")["a"] == [0.1, 0.2, 1.1, 1.2]


@pytest.mark.parametrize("roles", [{"time": "time"}, {"time": "time", "id": "part"}, {"id": "part"}])
def test_two_presses_are_refused_until_folders_name_them(plant, roles):
    columns = {"time": hours(0, 1), "part": [1, 2], "hall": [20.5, 21.5]}
    for number, name in enumerate("AB"):
        plant.export(f"flat/{name}.csv", **columns, force=[number + 0.1, number + 0.2])
        plant.export(f"named/press={name}/day.csv", **columns, force=[number + 0.1, number + 0.2])
    with pytest.raises(InputError, match="folder such as machine=A"):
        plant.ingest(source=plant.drop / "flat", **roles)
    assert plant.ingest(source=plant.drop / "named", **roles)["press"] == list("AABB")
    assert plant.found.row_key.machine == ["press"]


@pytest.mark.parametrize("overlap", ["auto", "replace"])
def test_a_machine_that_is_off_erases_no_reading(plant, overlap):
    plant.export("press_A.csv", time=hours(*range(24)), force=[n + 0.5 for n in range(24)])
    plant.export("press_B.csv", time=hours(*range(24)), force=["Shutdown"] * 24)
    assert plant.ingest(time="time", overlap=overlap)["force"] == [n + 0.5 for n in range(24)]


def test_a_changed_status_replaces_its_row(plant):
    plant.export("1.csv", batch=[1, 2], time=hours(0, 1), status=["open", "open"])
    plant.export("2.csv", batch=[1, 2], time=hours(0, 1), status=["closed", "closed"])
    assert plant.ingest(id="batch", time="time", overlap="replace")["status"] == ["closed", "closed"]


def test_a_key_does_not_depend_on_a_files_types(plant):
    plant.export("1.parquet", batch=[1002], time=[at(0).date()], a=[1.5])
    plant.export("2.parquet", batch=[1002.0], time=[at(0)], b=[2.5])
    plant.export("3.parquet", batch=["1002"], time=[at(0)], a=[1.5], c=[3.5])
    assert plant.ingest(id="batch", time="time") == {
        "batch": ["1002"],
        "time": [at(0)],
        "a": [1.5],
        "b": [2.5],
        "c": [3.5],
    }


def test_an_ignored_column_may_differ(plant):
    plant.export("1.csv", time=hours(0, 1), line_number=[1, 2], a=[0.5, 1.5])
    plant.export("2.csv", time=hours(1, 2), line_number=[1, 2], a=[1.5, 2.5])
    assert plant.ingest(time="time", ignore="line_number")["a"] == [0.5, 1.5, 2.5]


def test_a_date_folder_names_no_machine_unless_the_rows_need_it(plant):
    plant.export("date=2024-03-01/a.csv", time=hours(23, 24), part=[1, 2], a=[0.5, 1.5])
    plant.export("date=2024-03-02/a.csv", time=hours(24, 25), part=[1, 2], a=[1.5, 2.5])
    assert plant.ingest(time="time", ignore="part")["a"] == [0.5, 1.5, 2.5]
    assert plant.ingest(id="part")["a"] == [0.5, 1.5, 1.5, 2.5]


def test_rows_of_one_time_are_matched_by_their_values_if_one_file_has_them_all(plant):
    plant.export("a.csv", time=hours(0, 1, 1, 1), a=[0.1, 1.1, 1.2, 1.3])
    plant.export("b.csv", time=hours(1, 1, 2), a=[1.3, 1.2, 2.1])
    assert plant.ingest(time="time")["a"] == [0.1, 1.1, 1.2, 1.3, 2.1]
    plant.export("b.csv", time=hours(1, 1, 2), a=[1.4, 1.5, 2.1])
    with pytest.raises(InputError, match="`overlap: keep`"):
        plant.ingest(time="time")


@pytest.mark.parametrize(("end", "start"), [(3, 3), (5, 3), (3, 1), (5, 1), (4, 2)])
def test_a_repeated_daylight_saving_hour_is_kept_wherever_files_end(plant, end, start):
    clock = [(1, 30), (2, 0), (2, 30), (2, 0), (2, 30), (3, 0)]
    times = [datetime(2024, 10, 27, *time) for time in clock]
    values = [n + 0.5 for n in range(6)]
    plant.export("a.csv", time=times[:end], a=values[:end])
    plant.export("b.csv", time=times[start:], a=values[start:])
    assert sorted(plant.ingest(time="time", timezone="Europe/Berlin")["a"]) == values


@pytest.mark.parametrize("overlap", ["auto", "keep"])
def test_hourly_files_of_the_repeated_hour_each_get_their_own_pass(plant, overlap):
    times = [datetime(2024, 10, 27, 2, minute) for minute in (0, 30)]
    for number, (name, line) in enumerate([("z", "A"), ("y", "B"), ("x", "A"), ("w", "B")]):
        plant.export(f"{name}.csv", time=times, line=[line] * 2, a=[number + 0.1, number + 0.2])
    table = plant.ingest(time="time", group="line", timezone="Europe/Berlin", overlap=overlap)
    first = datetime(2024, 10, 27, tzinfo=UTC)
    minutes = {
        a: (time.astimezone(UTC) - first) / timedelta(minutes=1)
        for a, time in zip(table["a"], table["time"], strict=True)
    }
    assert minutes == {0.1: 0, 0.2: 30, 1.1: 0, 1.2: 30, 2.1: 60, 2.2: 90, 3.1: 60, 3.2: 90}
    with pytest.raises(InputError, match="set `timezone`"):
        plant.ingest(time="time", group="line")


@pytest.mark.parametrize("name", ["b.csv", "b.parquet"])
def test_a_correction_within_the_repeated_hour_must_say_which_pass_it_means(plant, name):
    times = [datetime(2024, 10, 27, 2, minute) for minute in (10, 20)]
    settings = {"time": "time", "timezone": "Europe/Berlin", "overlap": "replace"}
    plant.export("a.csv", time=times, a=[0.5, 1.5])
    plant.export(name, time=times, a=[2.5, 3.5])
    with pytest.raises(InputError, match=rf"{name} .* may correct a\.csv .* with their offset"):
        plant.ingest(**settings)
    for offset, expected in [(2, [2.5, 3.5]), (1, [0.5, 1.5, 2.5, 3.5])]:
        zone = timezone(timedelta(hours=offset))
        plant.export(name, time=[time.replace(tzinfo=zone) for time in times], a=[2.5, 3.5])
        assert plant.ingest(**settings)["a"] == expected


def test_the_day_that_repeats_an_hour_can_be_corrected(plant):
    times = [datetime(2024, 10, 27, hour) for hour in (0, 1, 2, 2, 3)]
    plant.export("a.csv", time=times, a=[0.5] * 5)
    plant.export("b.csv", time=times, a=[1.5, 2.5, 3.5, 4.5, 5.5])
    assert plant.ingest(time="time", overlap="replace") == {"time": times, "a": [1.5, 2.5, 3.5, 4.5, 5.5]}


def test_without_a_time_role_only_equal_rows_are_merged(plant):
    plant.export("a.csv", time=hours(0, 1, 2), a=[0.5, 1.5, 2.5])
    plant.export("b.csv", time=hours(1, 2, 3), a=[1.5, 9.5, 3.5])
    assert plant.ingest()["a"] == [0.5, 1.5, 2.5, 9.5, 3.5]
    assert "set time" in plant.found.notes[-1]


def test_without_time_an_id_decides_and_rows_without_one_all_stay(plant):
    plant.export("a.csv", id=["x", "y", None], a=[0.5, 1.5, 2.5])
    plant.export("b.csv", id=["y", "z", None], a=[9.5, 3.5, 4.5])
    assert plant.ingest(id="id", overlap="replace")["a"] == [0.5, 9.5, 2.5, 3.5, 4.5]


def test_a_renamed_sensor_carries_on(plant):
    plant.export("1.csv", time=hours(0, 1), TI_101=[1, 2])
    plant.export("2.csv", time=hours(1, 2), TI_101=[2, None], TI101_NEW=[None, 3.5])
    plant.export("3.csv", time=hours(3, 4), TI101_NEW=[555, 4.5])
    columns = {"TI_101": {"aliases": ["TI101_NEW"], "missing": [555]}}
    assert plant.ingest(time="time", columns=columns) == {"time": hours(*range(5)), "TI_101": [1, 2, 3.5, None, 4.5]}
    assert not plant.found.schema_changes
    plant.export("4.csv", time=hours(5), TI_101=[1], TI101_NEW=[2])
    with pytest.raises(InputError, match=r"4\.csv: 'TI_101' and 'TI101_NEW' differ"):
        plant.ingest(time="time", columns=columns)


def test_a_renamed_tag_carries_on(plant):
    plant.export("1.csv", time=hours(0, 0, 1), tag=["old", "b", "new"], value=[1.5, 2.5, 3.5])
    long = {"tag": "tag", "value": "value"}
    table = plant.ingest(time="time", long=long, columns={"new": {"aliases": "old"}})
    assert table == {"time": hours(0, 1), "new": [1.5, 3.5], "b": [2.5, None]}

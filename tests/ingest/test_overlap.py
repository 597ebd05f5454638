import tempfile
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from salvage.core import parts
from tests.ingest.plant import Plant, at, hours


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(st.lists(st.integers(0, 9), min_size=1, unique=True), st.sets(st.sampled_from("abc"), min_size=1)),
        min_size=2,
        max_size=4,
    )
)
def test_each_cell_comes_from_the_newest_file_that_has_its_row_and_column(exports):
    with tempfile.TemporaryDirectory() as folder:
        plant, expected = Plant(Path(folder)), {}
        for number, (times, names) in enumerate(exports):
            columns = {name: [number + hour / 10 for hour in times] for name in sorted(names)}
            plant.export(f"{9 - number}.parquet", time=hours(*times), **columns)
            for row, hour in enumerate(times):
                expected.setdefault(at(hour), {}).update({name: cells[row] for name, cells in columns.items()})
        plant.ingest(time="time", overlap="replace")
    rows = plant.table.to_pylist()
    assert len(rows) == len(expected)
    assert {row.pop("time"): {k: v for k, v in row.items() if v is not None} for row in rows} == expected


def test_a_correction_takes_the_place_of_its_rows(plant):
    plant.export("week.csv", time=hours(0, 1, 2, 3), a=[0.5, 1.5, 2.5, 3.5], state=["run", "run", "run", "stop"])
    plant.export("fix.csv", time=hours(1, 2), a=[None, 9.5], state=["run", "wash"])
    table = plant.ingest(time="time")
    assert table == {"time": hours(0, 1, 2, 3), "a": [0.5, None, 9.5, 3.5], "state": ["run", "run", "wash", "stop"]}
    assert plant.found.notes == ["fix.csv replaces 2 row(s) of week.csv"]
    assert len(plant.ingest(time="time", overlap="keep")["a"]) == 6


@pytest.mark.parametrize("step", [1, -1])
def test_a_correction_larger_than_a_batch(plant, monkeypatch, step):
    monkeypatch.setattr(parts, "BATCH_CELLS", 1)
    plant.export("a.parquet", time=range(5000), a=[0.5] * 5000)
    plant.export("b.parquet", time=range(100, 4000)[::step], a=[n / 2 for n in range(100, 4000)][::step])
    assert plant.ingest(time="time")["a"] == [n / 2 if 100 <= n < 4000 else 0.5 for n in range(5000)]


@pytest.mark.parametrize("roles", [{}, {"group": "machine"}, {"id": "machine"}])
@pytest.mark.parametrize("names", ["AB", (1, 2)])
def test_machines_in_files_of_their_own_are_all_kept(plant, roles, names):
    for number, name in enumerate(names):
        plant.export(f"{name}.csv", time=hours(0, 1), machine=[name] * 2, a=[number + 0.1, number + 0.2])
    plant.export("fix.csv", time=hours(0, 1), machine=[names[0]] * 2, a=[0.1, 9.9])
    assert sorted(plant.ingest(time="time", **roles)["a"]) == [0.1, 1.1, 1.2, 9.9]


@pytest.mark.parametrize("names", ["AB", (1, 2)])
def test_machines_in_one_file_are_corrected_apart(plant, names):
    plant.export("a.csv", time=hours(0, 0, 1, 1), machine=[*names, *names], a=[0.1, 1.1, 0.2, 1.2])
    plant.export("b.csv", time=hours(1, 2), machine=[names[1]] * 2, a=[9.9, 1.3])
    assert plant.ingest(time="time")["a"] == [0.1, 1.1, 0.2, 9.9, 1.3]


def readings(seed, rows=24, sensors="abc"):
    """Coarse readings of one machine, beside a setpoint and a counter that every machine has."""
    rng = np.random.default_rng(seed)
    noisy = {name: rng.normal(20, 1, rows).round(1) for name in sensors}
    return noisy | {"setpoint": [20.0] * rows, "total": rng.uniform(1, 2, rows).cumsum().round(2)}


@pytest.mark.parametrize(("rows", "sensors"), [(24, "abc"), (2000, "a"), (1, "abcdefghijklmnopqrstuvwxyz")])
@pytest.mark.parametrize("late", [0, 0.75])
def test_machines_that_nothing_names_are_all_kept(plant, rows, sensors, late):
    for seed in range(3):
        first = seed * int(late * rows)
        plant.export(f"{seed}.csv", time=hours(*range(first, first + rows)), **readings(seed, rows, sensors))
    assert len(plant.ingest(time="time")["a"]) == 3 * rows
    assert "0.csv and 1.csv have the same times but other readings" in plant.found.notes[-1]
    assert len(plant.ingest(time="time", overlap="replace")["a"]) == rows + 2 * int(late * rows)


def test_a_machine_that_is_off_replaces_no_other(plant):
    plant.export("a.csv", time=hours(*range(24)), **readings(0))
    plant.export("b.csv", time=hours(*range(24)), **dict.fromkeys(readings(0), [0] * 24))
    assert len(plant.ingest(time="time")["a"]) == 48


@pytest.mark.parametrize(
    "correct",
    [
        lambda old: old | {"a": readings(1)["a"], "b": readings(1)["b"]},
        lambda old: {name: np.round(np.multiply(cells, 1.8) + 32, 1) for name, cells in old.items()},
        lambda old: {name: np.r_[readings(1)[name][:12], cells[12:]] for name, cells in old.items()},
    ],
)
def test_a_large_correction_is_no_other_machine(plant, correct):
    plant.export("a.csv", time=hours(*range(24)), **readings(0))
    plant.export("b.csv", time=hours(*range(24)), **correct(readings(0)))
    assert plant.ingest(time="time")["a"] == correct(readings(0))["a"].tolist()


def test_an_unfinished_last_row_is_replaced(plant):
    sensors = "abcdefghijklmnopqrstuvwxyz"
    plant.export("a.csv", time=hours(0, 1, 2), **readings(0, 3, sensors))
    plant.export("b.csv", time=hours(2, 3, 4), **readings(1, 3, sensors))
    assert plant.ingest(time="time")["a"][2:] == readings(1, 3, sensors)["a"].tolist()


def test_a_corrected_setpoint_is_no_machine(plant):
    plant.export("a.csv", time=hours(0, 1), setpoint=[1, 1], a=[0.5, 1.5])
    plant.export("b.csv", time=hours(0, 1), setpoint=[2, 2], a=[0.5, 1.5])
    assert plant.ingest(time="time")["setpoint"] == [2, 2]


def test_a_repeated_time_divided_between_files_loses_no_row(plant):
    plant.export("a.csv", time=hours(0, 0, 0, 0, 1, 1), a=[0.1, 0.2, 0.3, 0.4, 1.1, 1.2])
    plant.export("b.csv", time=hours(1, 1, 2, 2, 2, 2), a=[1.3, 1.4, 2.1, 2.2, 2.3, 2.4])
    assert len(plant.ingest(time="time")["a"]) == 12


@pytest.mark.parametrize("zone", [{}, {"timezone": "Europe/Berlin"}])
@pytest.mark.parametrize(("end", "start"), [(3, 3), (5, 3), (3, 1), (5, 1), (4, 2)])
def test_a_repeated_daylight_saving_hour_is_kept_wherever_files_end(plant, zone, end, start):
    clock = [(1, 30), (2, 0), (2, 30), (2, 0), (2, 30), (3, 0)]
    times, values = [datetime(2024, 10, 27, *time) for time in clock], [n + 0.5 for n in range(6)]
    plant.export("a.csv", time=times[:end], a=values[:end])
    plant.export("b.csv", time=times[start:], a=values[start:])
    assert sorted(plant.ingest(time="time", **zone)["a"]) == values


def test_the_day_that_repeats_an_hour_can_be_corrected(plant):
    times = [datetime(2024, 10, 27, hour) for hour in (0, 1, 2, 2, 3)]
    plant.export("a.csv", time=times, a=[0.5] * 5)
    plant.export("b.csv", time=times, a=[1.5, 2.5, 3.5, 4.5, 5.5])
    assert plant.ingest(time="time") == {"time": times, "a": [1.5, 2.5, 3.5, 4.5, 5.5]}


def test_without_a_time_role_only_equal_rows_are_dropped(plant):
    plant.export("a.csv", time=hours(0, 1, 2), a=[0.5, 1.5, 2.5])
    plant.export("b.csv", time=hours(1, 2, 3), a=[1.5, 9.5, 3.5])
    assert plant.ingest()["a"] == [0.5, 1.5, 2.5, 9.5, 3.5]
    assert "set time" in plant.found.notes[-1]


def test_without_time_an_id_decides_unless_it_names_many_rows(plant):
    plant.export("a.csv", id=["x", "y", None], batch=[1, 1, 1], a=[0.5, 1.5, 2.5])
    plant.export("b.csv", id=["y", "z", None], batch=[1, 1, 1], a=[9.5, 3.5, 4.5])
    assert plant.ingest(id="id")["a"] == [0.5, 9.5, 2.5, 3.5, 4.5]
    assert len(plant.ingest(id="batch", ignore="id")["a"]) == 6


def test_the_pieces_of_a_parquet_table_do_not_correct_one_another(plant):
    plant.export("part-0.parquet", time=hours(0, 1), a=[0.5, 1.5])
    plant.export("part-1.parquet", time=hours(0, 1), a=[2.5, 3.5])
    assert plant.ingest(time="time")["a"] == [0.5, 1.5, 2.5, 3.5]

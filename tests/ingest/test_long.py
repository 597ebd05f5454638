import tempfile
from datetime import datetime
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import salvage
from salvage.errors import InputError
from salvage.ingest.transform import resample
from tests.ingest.plant import Plant, at, hours


def pivot(plant, settings=None, **options):
    return plant.ingest(time="time", long={"tag": "tag", "value": "value", **options}, **settings or {})


@pytest.mark.parametrize(("name", "shape", "missing"), [("wincc_es", (439, 48), 908), ("wincc_us", (66, 8), 3)])
def test_wincc_logs_need_no_options(shared, name, shape, missing):
    table = salvage.read(shared / f"data/files/{name}.csv")
    assert (table.shape, sum(column.null_count for column in table.columns)) == (shape, missing)


def test_a_wincc_log_cut_anywhere_gives_the_same_table(plant, shared):
    file = shared / "data/files/wincc_es.csv"
    header, *lines = file.read_text().splitlines(keepends=True)
    for first in range(0, len(lines), 3001):
        plant.export(f"{first}.csv", "".join([header, *lines[first : first + 3100]]))
    assert plant.ingest() == salvage.read(file).to_pydict()
    assert plant.found.time == ["TimeString"]
    assert sum(counts.get("bad quality", 0) for counts in plant.found.markers.values()) == 908


@settings(max_examples=40)
@given(
    st.dictionaries(st.tuples(st.integers(0, 40), st.sampled_from("abc")), st.integers(0, 9), min_size=1, max_size=30),
    st.sampled_from(["mean", "min", "max", "sum", "first", "last"]),
    st.integers(0, 7),
    st.integers(2, 12),
)
def test_a_grid_agrees_with_pandas_however_files_and_stretches_fall(readings, aggregate, hold, size):
    frame = pd.DataFrame(
        [(at(hour), tag, value / 2) for (hour, tag), value in readings.items()], columns=["time", "tag", "value"]
    )
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(resample, "STRETCH_ROWS", size)
        plant = Plant(Path(folder))
        for first in range(0, len(frame), 11):
            plant.export(f"{first}.parquet", **frame[first : first + 11])
        table = pd.DataFrame(pivot(plant, grid="3h", aggregate=aggregate, hold=f"{hold}h" if hold else None))
    grid, held = pd.date_range(frame.time.min().floor("3h"), frame.time.max(), freq="3h"), 0
    assert list(table.time) == list(grid)
    for tag, own in frame.set_index("time").sort_index().groupby("tag").value:
        measured = own.groupby(own.index.floor("3h")).agg(aggregate).reindex(grid)
        expected = measured.fillna(own.reindex(grid, method="ffill", tolerance=pd.Timedelta(hours=hold)))
        assert list(table[tag].fillna(-1)) == pytest.approx(list(expected.fillna(-1)))
        held += expected.count() - measured.count()
    assert plant.found.held_cells == held


def test_a_hold_is_bounded_and_ends_at_a_bad_reading(plant):
    rows = [(hour, "clock", 0, "Good") for hour in range(7)] + [
        (0, "a", 1, "good"),
        (4, "a", 2, "GOOD"),
        (5, "a", 3, "Bad"),
    ]
    times, tags, values, flags = zip(*rows, strict=True)
    plant.export("a.csv", time=hours(*times), tag=tags, value=values, q=flags)
    assert pivot(plant, quality="q", hold={"a": "2h"})["a"] == [1, 1, 1, None, 2, None, None]
    assert (plant.found.held_cells, plant.found.markers) == (2, {"a": {"bad quality": 1}})
    assert pivot(plant, {"window": "5h"}, quality="q", hold="2h")["a"] == [1, None, 2, None, None]
    assert plant.found.held_cells == 1


def test_rules_take_readings_before_they_are_averaged(plant):
    plant.export("a.csv", time=hours(0, 1, 2) * 2, tag=list("aaabbb"), value=[1, 3, -9999, 5, 7, 555])
    rules = {"columns": {"a": {"range": [0, 9]}, "b": {"missing": [555]}}}
    assert pivot(plant, rules, grid="1d", aggregate="mean") == {"time": hours(0), "a": [2], "b": [6]}
    assert plant.found.markers == {"a": {"out of range": 1}, "b": {"555": 1}}


def test_each_tag_has_its_own_type(plant):
    lines = [
        f"{at(hour)};{tag};{value}"
        for hour, tag, value in [
            (0, "007", "1,5"),
            (0, "valve", "Open"),
            (1, "007", "Bad"),
            (1, "valve", "Shut"),
            (2, "007", "1,250"),
        ]
    ]
    plant.export("a.csv", "\n".join(["time;tag;value", *lines, ""]))
    assert pivot(plant) == {"time": hours(0, 1, 2), "007": [1.5, None, 1.25], "valve": ["Open", "Shut", None]}
    assert pivot(plant, grid="1d", aggregate="max") == {"time": hours(0), "007": [1.5], "valve": ["Shut"]}


def test_a_repeated_time_gets_a_row_of_its_own_and_a_newer_file_corrects(plant):
    plant.export("a.csv", time=hours(0, 1, 1, 1, 2), tag=list("aabaa"), value=[1, 2, 3, 4, 5])
    plant.export("b.csv", time=hours(2, 2), tag=list("ab"), value=[9, 6])
    assert pivot(plant, {"overlap": "replace"}) == {
        "time": hours(0, 1, 1, 2),
        "a": [1, 2, 4, 9],
        "b": [None, 3, None, 6],
    }


def test_groups_are_pivoted_and_held_apart(plant):
    plant.export("a.csv", time=hours(0, 0, 1, 5), line=list("ABBA"), tag=list("abba"), value=[1, 2, 3, 4])
    assert pivot(plant, {"group": "line"}, grid="1h", aggregate="last", hold="1h") == {
        "time": hours(0, 0, 1, 1, 2, 5),
        "line": list("ABABBA"),
        "a": [1, None, 1, None, None, 4],
        "b": [None, 2, None, 3, 3, None],
    }


def test_a_date_and_time_pair_becomes_one_column(plant):
    plant.export("a.csv", date=["2024-03-01"] * 2, clock=["01:00:00", "02:00:00"], tag=["a", "a"], value=[1, 2])
    table = plant.ingest(time=["date", "clock"], long={"tag": "tag", "value": "value"})
    assert (table, plant.found.time) == ({"date": hours(1, 2), "a": [1, 2]}, ["date"])


def test_flags_that_are_never_good_are_refused(plant):
    plant.export("a.csv", time=hours(0, 1), tag=["a", "a"], value=[1, 2], status=[0, 1])
    with pytest.raises(InputError, match="list the good flags"):
        pivot(plant, quality="status")
    assert pivot(plant, quality="status", good=0)["a"] == [1, None]


def test_a_pivot_past_a_limit_is_refused(plant):
    plant.export("a.parquet", time=pa.repeat(at(0), 20_001), tag=[f"t{n}" for n in range(20_001)], value=range(20_001))
    with pytest.raises(InputError, match="more than 20,000 tags"):
        pivot(plant)
    plant.export("a.parquet", time=[datetime(2024, 1, 1), at(0)], tag=["a", "a"], value=[1, 2])
    with pytest.raises(InputError, match="coarser"):
        pivot(plant, grid="1ms", aggregate="mean")

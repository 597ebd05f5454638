"""Gaps of alignment. Each line of advice is followed, and must bring what it promised."""

from datetime import timedelta
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import salvage
from salvage.core.mask import pack, unpack
from salvage.pipeline import describe
from salvage.profile.alignment import with_hold
from salvage.profile.outages import TimeAxis
from salvage.sample import plant
from tests.prepared import start

START = pd.Timestamp("2026-03-01")


def minute_sensors(rows=1200):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(rows, 3)), columns=["flow", "level", "analyser"])
    table["analyser"] = table["analyser"].where(table.index % 60 == 7)
    table.loc[300:400, "level"] = np.nan
    return table.assign(time=pd.date_range(START, periods=rows, freq="min"))


def follow(tmp_path, source, **settings):
    """Return the first advice, the run that follows it, and the cells that its first sub-set gained."""
    runs = []
    for name in ("before", "after"):
        (tmp_path / name).mkdir()
        changes = yaml.safe_load(runs[0].profile.advice[0].line) if runs else {}
        source = changes.pop("source", source)
        runs.append(start(tmp_path / name, source, "maximize", **settings | changes))
    before, after = runs
    return before.profile.advice[0], after, after.plan.subsets[0].cells - before.plan.subsets[0].cells


@pytest.mark.parametrize("roles", [{"time": "time"}, {}])
def test_a_slow_sensor_is_held(tmp_path, roles):
    advice, after, gained = follow(tmp_path, pa.table(minute_sensors()), **roles)
    assert (advice.kind, advice.columns) == ("hold", ["analyser"])
    assert advice.line.endswith('columns: {"analyser": {hold: 1h}}')
    assert advice.cells_gained == max(0, gained)
    assert after.profile.advice == []
    analyser = after.profile.to_pandas().set_index("name").loc["analyser"]
    assert (analyser["measured"], analyser["held"], analyser["missing"]) == (20, 1173, 7)
    assert "  3,519 cells are measured, and 1,173 repeat a held reading" in describe.profiled(after.profile)


def test_the_lab_of_the_sample_plant_is_held_within_each_line(tmp_path):
    advice, _, gained = follow(tmp_path, plant(3000), time="time", id="batch", group="line", target="off_spec")
    assert advice.kind == "hold"
    assert 0 < advice.cells_gained <= gained  # a new search may also change the other columns


def test_sensors_with_rows_of_their_own_get_a_grid(tmp_path):
    random = np.random.default_rng(0)
    clocks = {"a": (60, 3), "b": (60, 17), "c": (60, 41), "lab": (1800, 0)}
    tables = [
        pd.DataFrame({"time": START + pd.to_timedelta(np.arange(offset, 36_000, period), "s")}).assign(
            **{name: lambda table: random.normal(size=len(table))}
        )
        for name, (period, offset) in clocks.items()
    ]
    advice, _, gained = follow(tmp_path, pa.table(pd.concat(tables, ignore_index=True)), time="time")
    assert advice.line == 'grid: 1min\naggregate: mean\ncolumns: {"lab": {hold: 30min}}'
    assert advice.cells_gained == gained == 3 * 600


@pytest.mark.parametrize("glob", ["", "/*.csv"])
def test_stacked_stations_are_joined(tmp_path, glob):
    random = np.random.default_rng(0)
    (tmp_path / "data").mkdir()
    for day in (1, 2):
        parts = pd.DataFrame({"part": [f"P{day}{number:03}" for number in range(150)]})
        for station, names, kept in ("press", ["force", "stroke"], 1), ("oven", ["minutes", "peak"], 0.9):
            readings = pd.DataFrame(random.normal(size=(150, 2)), columns=names)
            table = parts.join(readings).sample(frac=kept, random_state=0)
            table.to_csv(tmp_path / f"data/{station}_2026-03-0{day}.csv", index=False)
    advice, after, gained = follow(tmp_path, f"{tmp_path}/data{glob}")
    assert advice.kind == "join"
    assert advice.cells_gained == gained > 0
    assert [(join.name, join.rows, join.matched_rows) for join in after.profile.joins] == [("oven", 300, 270)]
    assert [(each.kind, each.columns) for each in after.profile.advice] == [("skipped", ["oven.minutes", "oven.peak"])]
    assert after.profile.outages == []


def test_only_the_missed_readings_of_a_slow_sensor_are_an_outage():
    table = minute_sensors()
    table.loc[600:900, "analyser"] = np.nan
    profile = salvage.missingness(table, time="time")
    assert profile.to_pandas()["gap_kind"].fillna("").tolist() == ["", "outage", "slow", ""]
    assert [(outage.columns, outage.rows) for outage in profile.outages] == [(["analyser"], 359), (["level"], 101)]


@pytest.mark.parametrize("share", [0.02, 0.3, 0.6, 0.9, 0.98])
def test_gaps_that_fall_at_random_get_no_advice(share):
    values = np.where(np.random.default_rng(0).random((3000, 20)) < share, np.nan, 1)
    table = pd.DataFrame(values).assign(time=pd.date_range(START, periods=3000, freq="min"))
    assert salvage.missingness(table, time="time").advice == []


def test_a_station_that_parts_skip_is_no_outage():
    table = pd.DataFrame(np.ones((1000, 4)), columns=["wash a", "wash b", "gateway a", "gateway b"])
    table.iloc[np.random.default_rng(0).random(1000) < 0.3, :2] = np.nan
    table.iloc[np.arange(1000) % 80 < 15, 2:] = np.nan
    profile = salvage.missingness(table)
    assert [column.gap_kind for column in profile.by_column] == ["skipped", "skipped", "outage", "outage"]
    assert [(advice.kind, advice.line) for advice in profile.advice] == [("skipped", None)]


@given(st.integers(0, 999), st.integers(1, 90), st.integers(0, 9))
def test_a_hold_is_what_pandas_gives(seed, rows, hours):
    random = np.random.default_rng(seed)
    table = pd.DataFrame({"time": START + pd.to_timedelta(random.permutation(200)[:rows], "h")})
    table = table.assign(machine=random.integers(3, size=rows), is_read=random.random(rows) < 0.3)
    ordered = table.sort_values("time")
    last_read = ordered["time"].where(ordered["is_read"]).groupby(ordered["machine"]).ffill()
    expected = table["time"] - last_read <= timedelta(hours=hours)
    axis = TimeAxis.of(rows, pa.array(table["time"]), pa.array(table["machine"]))
    held = with_hold(pack(table["is_read"].to_numpy()), axis, timedelta(hours=hours), rows)
    assert unpack(held, rows).tolist() == expected.sort_index().tolist()


@pytest.mark.parametrize("convert", [pd.DataFrame, pa.table, pl.from_pandas])
def test_a_table_in_memory_has_the_profile_of_its_file(tmp_path, convert):
    table = plant(600).to_pandas()
    table.to_parquet(tmp_path / "plant.parquet")
    roles = {"time": "time", "id": "batch", "group": "line", "target": "off_spec"}
    profiles = [salvage.missingness(source, **roles) for source in (convert(table), tmp_path / "plant.parquet")]
    in_memory, of_file = (profile.model_dump(exclude={"by_column": {"__all__": {"type"}}}) for profile in profiles)
    assert in_memory == of_file


@pytest.mark.parametrize(
    ("options", "message"),
    [({"tiem": "time"}, "nearest is 'time'"), ({"time": "Time"}, "nearest is 'time'"), ({"missing": 0}, "its path")],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(salvage.SalvageError, match=message):
        salvage.missingness(minute_sensors(), **options)


def test_a_profile_draws_itself_with_names_as_text():
    profile = salvage.missingness(minute_sensors().rename(columns={"analyser": "<b>gc"}), time="time")
    page = ElementTree.fromstring(f"<div>{profile._repr_html_()}</div>")
    assert [text.text for text in page.findall(".//{*}text")][1:] == ["<b>gc", "98.3%", "level", "8.4%"]
    assert "hold: 1h" in page.findall("p")[-1].text

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import salvage
from salvage.ingest.read import clean
from salvage.profile.ranges import Ranges
from salvage.profile.suspects import find_suspects
from salvage.settings.reading import Reading

pytestmark = pytest.mark.filterwarnings("error")
ROWS = 2000


def suspects_of(columns, sampled=slice(None)):
    table = pa.table(columns)
    return find_suspects(table[sampled], table.column_names, Ranges.of(table.column_names, table.columns))


def sensor(seed=0, mean=50.0, kind=np.float64):
    return np.random.default_rng(seed).normal(mean, 5, ROWS).astype(kind)


def planted(readings, value, rows=slice(0, None, 40)):
    readings[rows] = value
    return readings


@pytest.mark.parametrize("kind", [np.float32, np.float64])
@pytest.mark.parametrize("code", [-1, -200, -9999, -999.9, 999, 32767, 1e30, -3.4e38])
def test_the_line_removes_the_sentinel_and_nothing_else(code, kind):
    columns = {"flow": planted(sensor(kind=kind), code), "level": sensor(1)}
    (found,) = suspects_of(columns).sentinels
    assert (found.columns, found.value) == (["flow"], code)
    assert found.message.endswith(found.line)
    table, _ = clean(pa.table(columns), Reading.parse(yaml.safe_load(found.line)))
    assert (table["flow"].null_count, table["level"].null_count) == (50, 0)


@pytest.mark.parametrize("code", [-9999, 1e30])
def test_a_sentinel_outside_the_sample_is_found_by_the_range(code):
    (found,) = suspects_of({"flow": planted(sensor(), code, 0)}, sampled=slice(1, None)).sentinels
    assert found.value == code


@pytest.mark.parametrize("codes", [(-9999, -999), (999, 9999), (-9999, 9999), (9998, 9999)])
def test_one_sentinel_does_not_hide_another(codes):
    readings = planted(planted(sensor(mean=0), codes[0]), codes[1], slice(1, None, 40))
    assert tuple(found.value for found in suspects_of({"flow": readings}).sentinels) == codes


def test_odd_huge_values_get_a_range():
    (found,) = suspects_of({"steam": planted(sensor(), np.linspace(4e29, 8.123e29, 50))}).sentinels
    assert yaml.safe_load(found.line) == {"columns": {"steam": {"range": [-1e20, 1e20]}}}


@given(st.text(min_size=1))
def test_a_code_that_is_valid_elsewhere_is_declared_for_its_column(name):
    (found,) = suspects_of({name: planted(sensor(), 999), f"{name}2": sensor(mean=1000)}).sentinels
    assert yaml.safe_load(found.line) == {"columns": {name: {"missing": [999]}}}
    assert len(found.line.splitlines()) == 1


@pytest.mark.parametrize(
    "readings",
    [
        np.arange(1000),
        np.arange(100).repeat(10),
        np.tile([-1, 0, 1], 300),
        np.tile(np.arange(-1, 12), 50),
        np.tile([0, 65535], 300),
        np.clip(sensor(mean=0), -5, None),
        np.logspace(15, 25, 500),
        planted(sensor(), 0),
        planted(sensor(), np.inf),
    ],
)
def test_ordinary_ends_of_a_range_are_no_sentinels(readings):
    assert suspects_of({"a": readings}).sentinels == []


def test_sensors_that_freeze_together():
    columns = {name: planted(sensor(seed), 50 + seed, slice(300, 700)) for seed, name in enumerate("abc")}
    (found,) = suspects_of(columns | {"d": sensor(9), "off": np.zeros(ROWS)}).flatlines
    assert (found.columns, found.share) == (["a", "b", "c"], 0.2)
    assert yaml.safe_load(found.line) == {
        "columns": {"a": {"missing": [50]}, "b": {"missing": [51]}, "c": {"missing": [52]}}
    }


def sun(days):
    return np.maximum(0, -np.cos(np.linspace(0, 2 * np.pi * days, ROWS)))


@pytest.mark.parametrize(
    "column",
    [
        pytest.param(lambda seed: sun(1) * sensor(seed), id="one night"),
        pytest.param(lambda seed: (sun(10) > 0) * sensor(seed), id="voltage every night"),
        pytest.param(lambda seed: (sensor() > 50) * sensor(seed + 1), id="scattered zeros"),
        pytest.param(lambda seed: (np.arange(ROWS) // 500 == 3).astype(int), id="switches"),
        pytest.param(lambda seed: sensor(seed)[:40].repeat(50), id="held lab results"),
        pytest.param(lambda seed: planted(sensor(seed), 0, slice(seed * 400, seed * 400 + 300)), id="at other times"),
    ],
)
def test_what_rests_by_nature_or_alone_is_no_joint_flatline(column):
    assert suspects_of({f"s{seed}": column(seed) for seed in range(4)}).flatlines == []


def test_the_marker_of_air_quality(shared):
    names = (shared / "data/files/air_quality.csv").read_text().partition("\n")[0].split(";")
    kept = {name: {"keep": -200} for name in names if name}
    found = suspects_of(salvage.read(shared / "data/files/air_quality.csv", columns=kept))
    assert [(each.line, len(each.columns)) for each in found.sentinels] == [("missing: [-200]", 13)]
    assert found.flatlines == []


@pytest.mark.parametrize("step", [1, 8])
def test_the_analysers_of_wastewater_historian(shared, step):
    table = pq.read_table(shared / "data/tables/wastewater_historian.parquet")
    (found,) = suspects_of(table, sampled=slice(None, None, step)).flatlines
    assert len(found.columns) == 14
    assert found.share == pytest.approx(0.28, abs=0.015)
    assert "read exactly 0 together" in found.message


def test_the_real_tables_raise_few_alarms(shared):
    alarms = set()
    for file in (shared / "data/tables").iterdir():
        found = suspects_of(pq.read_table(file))
        alarms |= {(file.stem, each.columns[0]) for each in found.sentinels + found.flatlines}
    # 99 days a week is a survey's code, and four of SECOM's sensors hold one value for nearly half of the rows.
    assert alarms == {("nhanes_raw", "PhysActiveDays"), ("secom", "542"), ("wastewater_historian", "TSS_line3")}

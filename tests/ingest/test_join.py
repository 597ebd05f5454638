import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import salvage
from salvage.core import parts
from salvage.errors import InputError
from salvage.ingest import ingest
from salvage.ingest.transform import resample
from tests.ingest.plant import Plant, at, hours

AGGREGATES = ["mean", "min", "max", "sum", "std", "count", "first", "last"]


def readings(rng, rows, **columns):
    """Rows of two lines at distinct random minutes, whose sensors have gaps."""
    minutes = np.sort(rng.choice(600, rows, replace=False))
    frame = pd.DataFrame({"time": at(0) + pd.to_timedelta(minutes, "min"), "line": rng.choice(["A", "B"], rows)})
    frame["time"] = frame["time"].astype("datetime64[us]")
    for name, gaps in columns.items():
        frame[name] = np.where(rng.random(rows) < gaps, np.nan, rng.normal(20, 3, rows).round(2))
    return frame


def export(plant, rng, folder, frame):
    """Cut the rows into files at random, in time order or not."""
    frame = frame.sample(frac=1, random_state=rng) if rng.random() < 0.5 else frame
    for number, rows in enumerate(np.array_split(np.arange(len(frame)), rng.integers(1, 5))):
        plant.export(f"{folder}/{number}.parquet", **frame.iloc[rows].reset_index(drop=True))
    return plant.drop / folder


def assert_same(plant, expected, by):
    def tidy(frame):
        frame = frame[list(expected)].sort_values(by).reset_index(drop=True)
        return frame.astype(
            {name: float for name in frame if name not in ("time", "line")} | {"time": "datetime64[us]"}
        )

    assert set(plant.table.column_names) == set(expected)
    pd.testing.assert_frame_equal(tidy(plant.table.to_pandas()), tidy(expected), check_dtype=False, atol=1e-6)


def combined(values, how):
    values = values.dropna()
    if how in ("first", "last", "sum") and values.empty:
        return np.nan
    return values.iloc[0] if how == "first" else values.iloc[-1] if how == "last" else values.agg(how)


@pytest.fixture(params=range(8))
def rng(request, monkeypatch):
    monkeypatch.setattr(parts, "BATCH_CELLS", 1)
    monkeypatch.setattr(resample, "STRETCH_ROWS", 15 + 30 * request.param)
    return np.random.default_rng(request.param)


def test_a_join_by_time_agrees_with_merge_asof(plant, rng):
    rows = readings(rng, 150, a=0.1)
    slow = readings(rng, 40, x=0.2)
    join = {"name": "gc", "source": export(plant, rng, "gc", slow), "tolerance": "25min"}
    plant.ingest(source=export(plant, rng, "rows", rows), time="time", group="line", join=[join])
    slow = slow.rename(columns={"x": "gc.x"}).assign(found=1)
    expected = pd.merge_asof(rows, slow, on="time", by="line", tolerance=pd.Timedelta("25min"))
    assert plant.found.joins[0].matched_rows == expected.pop("found").sum()
    assert_same(plant, expected, "time")


def test_aggregates_by_time_take_the_readings_within_the_tolerance(plant, rng):
    rows = readings(rng, 40, a=0.1)
    fast = readings(rng, 200, x=0.3)
    join = {"name": "f", "source": export(plant, rng, "fast", fast), "tolerance": "12min", "aggregate": AGGREGATES}
    plant.ingest(source=export(plant, rng, "rows", rows), time="time", group="line", join=[join])
    near = [
        fast.x[(fast.line == row.line) & fast.time.between(row.time - pd.Timedelta("12min"), row.time)]
        for row in rows.itertuples()
    ]
    expected = {f"f.x.{how}": [combined(x, how) if len(x) else np.nan for x in near] for how in AGGREGATES}
    assert_same(plant, rows.assign(**expected), "time")


def test_a_join_by_id_agrees_with_groupby_and_merge(plant, rng):
    rows = readings(rng, 40, a=0.1).assign(part=lambda frame: frame.groupby("line").cumcount())
    oven = readings(rng, 100, x=0.3).assign(part=rng.integers(3, 25, 100))
    join = {"name": "oven", "source": export(plant, rng, "oven", oven), "aggregate": AGGREGATES}
    plant.ingest(source=export(plant, rng, "rows", rows), time="time", id="part", group="line", join=[join])
    groups = oven.groupby(["line", "part"]).x
    wide = pd.DataFrame({f"oven.x.{how}": groups.apply(combined, how) for how in AGGREGATES}).reset_index()
    assert_same(plant, rows.merge(wide, how="left"), "time")


@pytest.mark.parametrize("long", [False, True])
def test_a_grid_with_holds_agrees_with_pandas(plant, rng, long):
    rows = readings(rng, 200, a=0.1, slow=0.9).drop(columns="line").dropna(subset=["a", "slow"], how="all")
    how = AGGREGATES[rng.integers(8)]
    given = rows.melt("time", var_name="tag").dropna() if long else rows
    settings = {"long": {"tag": "tag", "value": "value"}} if long else {}
    columns = {"slow": {"hold": "40min", "aggregate": "max"}}
    source = export(plant, rng, "rows", given)
    plant.ingest(source=source, time="time", grid="7min", aggregate=how, columns=columns, **settings)
    steps = rows.set_index("time").resample("7min", origin="epoch")
    expected = pd.DataFrame({"a": steps.a.apply(combined, how), "slow": steps.slow.max()})
    latest = rows.set_index("time").slow.dropna().reindex(expected.index, method="ffill", tolerance="40min")
    assert plant.found.held == {"slow": (expected.slow.isna() & latest.notna()).sum()}
    assert plant.found.open_step == expected.index[-1]
    assert_same(plant, expected.assign(slow=expected.slow.fillna(latest)).reset_index(), "time")


def test_a_hold_without_a_grid_agrees_with_a_limited_forward_fill(plant, rng):
    rows = readings(rng, 200, a=0.3, slow=0.9)
    source = export(plant, rng, "rows", rows)
    plant.ingest(source=source, time="time", group="line", columns={"slow": {"hold": "1h"}})
    age = rows.time - rows.time.where(rows.slow.notna()).groupby(rows.line).ffill()
    assert_same(plant, rows.assign(slow=rows.groupby("line").slow.ffill().where(age <= "1h")), "time")


def test_later_data_changes_no_closed_row(rng):
    rows = readings(rng, 200, a=0.1, slow=0.9)
    gc = readings(rng, 40, x=0.1)
    tables = []
    for end in (at(rng.uniform(4, 8)), at(10)):
        with tempfile.TemporaryDirectory() as folder:
            plant = Plant(Path(folder))
            join = {"name": "gc", "source": export(plant, rng, "gc", gc[gc.time < end]), "tolerance": "1h"}
            source = export(plant, rng, "rows", rows[rows.time < end])
            settings = {"grid": "10min", "aggregate": "mean", "columns": {"slow": {"hold": "1h"}}}
            plant.ingest(source=source, time="time", group="line", join=[join], **settings)
            tables.append((plant.table.to_pandas(), plant.found.open_step))
    (early, open_step), (late, _) = tables
    pd.testing.assert_frame_equal(early[early.time < open_step], late[late.time < open_step])


def test_two_stations_keep_their_own_columns_and_a_part_without_a_match_stays(plant):
    plant.export("press.csv", part=["001", "002", "003"], temp=[20, 21, 22])
    plant.export("oven.csv", Serial=[3.0, 1.0, 9.0], temp=[183, 181, 189], added=[None, 5, None])
    join = [{"name": "oven", "source": plant.drop / "oven.csv", "id": "Serial"}]
    settings = {"source": plant.drop / "press.csv", "id": "part", "join": join}
    assert plant.ingest(**settings) == {
        "part": ["001", "002", "003"],
        "temp": [20, 21, 22],
        "oven.temp": [181, None, 183],
        "oven.added": [5, None, None],
    }
    [match] = plant.found.joins
    assert (match.rows, match.matched_rows, match.keys, match.unmatched_keys) == (3, 2, 3, 1)
    rules = {"columns": {"oven.added": {"empty": 0}}, "filter": {"oven.temp": {"below": 182, "keep_missing": True}}}
    assert plant.ingest(**settings, **rules)["oven.added"] == [5, 0]


def test_several_rows_for_an_id_need_an_aggregate(plant):
    plant.export("rows.csv", heat=[1, 2], a=[1, 2])
    plant.export("arc.csv", heat=[1, 1], on=hours(0, 2), off=hours(1, 4), power=[1, 2], tap=["low", "high"])
    arc = {"name": "arc", "source": plant.drop / "arc.csv"}

    def joined(**settings):
        return plant.ingest(source=plant.drop / "rows.csv", id="heat", ignore="a", join=[arc | settings])

    with pytest.raises(InputError, match=r"several rows for heat 1; .*aggregate"):
        joined()
    assert joined(aggregate="sum", duration=["on", "off"]) == {
        "heat": ["1", "2"],
        "a": [1, 2],
        "arc.power.sum": [3, None],
        "arc.tap.last": ["high", None],
        "arc.duration.sum": [10_800, None],
    }
    assert list(joined(aggregate={"power": ["min", "max"]}))[2:] == ["arc.power.min", "arc.power.max"]
    with pytest.raises(InputError, match="no column 'powr'; the nearest is 'power'"):
        joined(aggregate={"powr": "max"})


def test_overlapping_exports_of_a_joined_source_are_not_summed_twice(plant):
    plant.export("rows.csv", heat=[1], a=[1])
    plant.export("adds/1.csv", heat=[1, 1], kg=[10, 20])
    plant.export("adds/2.csv", heat=[1, 1], kg=[20, 30])
    join = [{"name": "adds", "source": plant.drop / "adds", "aggregate": "sum"}]
    assert plant.ingest(source=plant.drop / "rows.csv", id="heat", join=join)["adds.kg.sum"] == [60]


def test_aggregate_without_a_grid_gives_a_row_for_each_id(plant):
    plant.export("1.csv", heat=[1, 2, 1], time=hours(2, 1, 0), temp=[1600, 1500, 9999.5])
    plant.export("2.csv", heat=[1, 3], time=hours(3, 4), temp=[1620, 1400])
    columns = {"temp": {"range": [0, 2000], "aggregate": ["first", "sum"]}}
    assert plant.ingest(id="heat", time="time", aggregate="mean", columns=columns) == {
        "time": hours(1, 0, 4),
        "heat": ["2", "1", "3"],
        "temp.first": [1500, 1600, 1400],
        "temp.sum": [1500, 3220, 1400],
    }


def test_a_wide_hold_ends_at_a_bad_reading_and_keeps_rows_without_a_time(plant):
    plant.export("a.csv", time=[*hours(0, 1, 2, 3), None], part=range(5), a=[1, None, 500, None, 7])
    table = plant.ingest(time="time", id="part", hold="9h", range=[0, 9])
    assert (table["a"], plant.found.held) == ([1, 1, None, None, 7], {"a": 1})


def test_a_hold_fills_a_gap_that_is_stored_as_nan(plant):
    plant.export("a.parquet", time=hours(0, 1), a=[1.5, float("nan")])
    assert plant.ingest(time="time", hold="9h")["a"] == [1.5, 1.5]


@pytest.mark.parametrize("settings", [{"grid": "1d"}, {"id": "part"}])
@pytest.mark.parametrize(("bad", "good", "how"), [(1, 0, "max"), ("scrap", "fine", "first")])
def test_rows_that_become_one_lose_no_class(plant, settings, bad, good, how):
    settings = settings | {"time": "time", "target": "y", "aggregate": "mean"}
    columns = {"time": hours(0, 1, 2), "part": [1] * 3, "a": [1, 2, 6], "state": ["on", "on", "off"]}
    plant.export("a.csv", **columns, y=[bad, None, bad])
    table = plant.ingest(**settings)
    assert (table["a"], table["state"], table["y"]) == ([3], ["off"], [bad])
    plant.export("a.csv", **columns, y=[bad, None, good])
    with pytest.raises(InputError, match=r"'y' has different values .*`columns: \{y: \{aggregate: max"):
        plant.ingest(**settings)
    assert plant.ingest(**settings, columns={"y": {"aggregate": how}})["y"] == [bad]


@pytest.mark.parametrize("how", [{"tolerance": "2h"}, {"aggregate": "mean"}])
def test_a_new_day_leaves_the_parts_of_earlier_days_alone(plant, how):
    join = [{"name": "gc", "source": plant.drop / "gc"} | how]
    seen = []
    for day in range(1, 6):
        for folder in ("rows", "gc"):
            ids = range(24 * day, 24 * day + 24)
            plant.export(f"{folder}/{day}.csv", time=hours(*range(24), day=day), id=ids, a=[n / 7 for n in ids])
        plant.ingest(source=plant.drop / "rows", time="time", id="id", join=join)
        assert plant.found.table.parts[:-1] == seen
        seen = plant.found.table.parts


def test_scoring_reads_a_joined_category_as_text(plant):
    plant.export("rows/a.csv", part=[1], a=[1])
    plant.export("oven.csv", part=[1], recipe=["1.10"])
    join = [{"name": "oven", "source": plant.drop / "oven.csv"}]
    source = plant.source(source=plant.drop / "rows", id="part", target="y", join=join)
    found = ingest(source, plant.root, plant.connections, allow_absent=True, text=["oven.recipe"])
    assert parts.IngestedTable(plant.root, found.table).read()["oven.recipe"].to_pylist() == ["1.10"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"grid": "1h"}, "needs aggregate"),
        ({"aggregate": "mean"}, "needs grid"),
        ({"grid": "1h", "aggregate": "mean"}, "need time"),
        ({"hold": "1h"}, "need time"),
        ({"join": [{"name": "x", "source": "x.csv"}]}, "by id, or by time"),
        ({"join": [{"name": "x", "source": "x.csv", "tolerance": "1h"}]}, "tolerance needs time"),
        ({"id": "a", "join": [{"name": "x", "source": "x.csv"}] * 2}, "name 'x' is taken"),
        ({"id": "a", "join": [{"name": "x", "source": "x.csv"}]}, "no file at x.csv"),
    ],
)
def test_settings_that_cannot_align_are_refused(plant, settings, message):
    plant.export("a.csv", a=[1, 2], b=[3, 4])
    with pytest.raises(InputError, match=message):
        plant.ingest(**settings)


def test_a_batch_that_is_followed_over_time_does_not_see_its_later_readings(plant):
    plant.export("rows.csv", batch=[1, 1, 1], time=hours(0, 1, 2), a=[1, 2, 3])
    plant.export("adds.csv", batch=[2, 1, 1], time=hours(0, 1, 2), kg=[5, 10, 20])
    settings = {"source": plant.drop / "rows.csv", "id": "batch", "time": "time"}
    join = {"name": "adds", "source": plant.drop / "adds.csv", "aggregate": "sum"}
    with pytest.raises(InputError, match=r"batch 1 would see later readings .* add `id: batch` and a tolerance"):
        plant.ingest(**settings, join=[join])
    assert plant.ingest(**settings, join=[join | {"id": "batch", "tolerance": "1d"}])["adds.kg.sum"] == [None, 10, 30]


def test_a_single_later_row_is_not_joined_to_the_moments_of_a_batch_unless_it_is_known_beforehand(plant):
    plant.export("rows.csv", batch=[1, 1, 1], time=hours(0, 1, 2), a=[1, 2, 3])
    plant.export("log.csv", batch=[1], closed=hours(3), kg=[5])
    settings = {"source": plant.drop / "rows.csv", "id": "batch", "time": "time"}
    join = {"name": "log", "source": plant.drop / "log.csv"}
    with pytest.raises(InputError, match=r"batch 1 would see later readings .* 'closed' under the join's `ignore`"):
        plant.ingest(**settings, join=[join])
    assert plant.ingest(**settings, join=[join | {"ignore": "closed"}])["log.kg"] == [5, 5, 5]


def test_a_part_that_is_measured_twice_takes_a_later_station_but_none_between_its_rows(plant):
    plant.export("rows.csv", part=[1, 2, 2], time=hours(0, 1, 3), a=[1, 2, 3])
    join = [{"name": "oven", "source": plant.drop / "oven.csv", "aggregate": "max"}]
    settings = {"source": plant.drop / "rows.csv", "id": "part", "time": "time", "join": join}
    plant.export("oven.csv", part=[1, 2], time=hours(4, 5), temp=[180, 190])
    assert plant.ingest(**settings)["oven.temp.max"] == [180, 190, 190]
    plant.export("oven.csv", part=[1, 2], time=hours(4, 2), temp=[180, 190])
    with pytest.raises(InputError, match="part 2 would see later readings"):
        plant.ingest(**settings)


def test_the_watcher_and_the_runs_key_follow_a_joined_source(plant):
    plant.export("rows.csv", part=[1], a=[1])
    settings = {"id": "part", "join": [{"name": "oven", "source": plant.drop / "oven.csv"}]}
    states = set()
    tables = set()
    for temp in (180, 181):
        plant.export("oven.csv", part=[1], temp=[temp])
        assert plant.ingest(**settings) == {"part": ["1"], "a": [1], "oven.temp": [temp]}
        states.add(plant.look(**settings).state)
        tables.add(plant.found.table.fingerprint)
    assert len(states) == len(tables) == 2


@pytest.mark.parametrize("in_folders", [False, True])
def test_a_joined_source_names_its_machines_as_the_rows_do(plant, in_folders):
    plant.export("rows.csv", line=["10", "2", "1.50"], time=hours(1, 1, 1), a=[1, 2, 3])
    for line in ("10", "2") if in_folders else ("10", "1.50"):
        columns = {} if in_folders else {"line": [line]}
        plant.export(f"gc/line={line}/a.csv" if in_folders else f"gc/{line}.csv", **columns, time=hours(0), x=[line])
    join = [{"name": "gc", "source": plant.drop / "gc", "tolerance": "1h"}]
    table = plant.ingest(source=plant.drop / "rows.csv", time="time", group="line", join=join)
    assert table["gc.x"] == ([10, 2, None] if in_folders else [10, None, 1.5])


def test_a_row_is_scored_again_when_its_match_arrives(plant):
    temps = np.random.default_rng(0).normal(180, 5, 101).round(1)
    plant.export("press.csv", part=range(101), force=np.arange(101) % 7, y=[*temps[:100] / 2, None])
    plant.export("oven/1.csv", part=range(100), temp=temps[:100])
    join = [{"name": "oven", "source": plant.drop / "oven"}]
    settings = {"id": "part", "target": "y", "join": join, "training": {"estimator": "Ridge"}}
    dataset = salvage.Dataset(source=plant.drop / "press.csv", output=plant.out, **settings)
    salvage.prepare(dataset)
    salvage.train(dataset, force=True)
    assert salvage.score(dataset).rows == 101
    plant.export("oven/2.csv", part=[100], temp=[186])
    assert salvage.score(dataset).rows == 1
    last = salvage.load_scores(plant.out).set_index("part").loc["100"]
    assert (last.prediction, last.confidence) == (pytest.approx(93, abs=0.5), 100)


def test_each_tag_of_a_long_joined_source_gives_its_own_latest_reading(plant):
    plant.export("rows.csv", time=hours(1, 2, 5), a=[1, 2, 3])
    plant.export("gc.csv", time=hours(0, 1, 2), tag=list("xyx"), value=[1, 2, 3])
    join = {"name": "gc", "source": plant.drop / "gc.csv", "tolerance": "3h", "long": {"tag": "tag", "value": "value"}}
    table = plant.ingest(source=plant.drop / "rows.csv", time="time", join=[join])
    assert (table["gc.x"], table["gc.y"]) == ([1, 3, 3], [2, 2, None])


def test_no_row_gets_the_reading_of_whichever_machine_comes_last(plant):
    plant.export("rows.csv", time=hours(2), line=["A"], a=[1])
    plant.export("one/gc.csv", time=hours(0, 0), Unit=["A", "B"], x=[1, 2])
    for hour, unit in enumerate("AB"):
        plant.export(f"folders/Unit={unit}/gc.csv", time=hours(hour), x=[hour + 1])
    settings = {"source": plant.drop / "rows.csv", "time": "time", "group": "line"}
    for folder in ("one", "folders"):
        join = {"name": "gc", "source": plant.drop / folder, "tolerance": "3h"}
        with pytest.raises(InputError, match=r"several (rows|machines) .*`group`"):
            plant.ingest(**settings, join=[join])
        assert plant.ingest(**settings, join=[join | {"group": "Unit"}])["gc.x"] == [1]
        assert plant.ingest(**settings, join=[join | {"filter": {"Unit": {"one_of": "A"}}}])["gc.x"] == [1]


def test_a_window_cuts_no_id_in_two(plant):
    plant.export("1.csv", heat=[1], time=hours(0), kg=[10])
    plant.export("2.csv", heat=[1, 2, 2], time=hours(5, 6, 7), kg=[20, 1, 2])
    settings = {"id": "heat", "time": "time", "aggregate": "sum"}
    assert plant.ingest(**settings, window="4h")["kg"] == [3]
    assert plant.ingest(**settings, until=at(6))["kg"] == [30, 1]

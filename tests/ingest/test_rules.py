import pytest

from tests.ingest.plant import hours


def test_ranges_apply_to_number_features_unless_a_column_has_its_own(plant):
    plant.export("a.csv", y=[-1, 2, 300], a=[-1, 0, 101], b=[-1.5, 100, 900], ph=["15", "7", "Maint"])
    table = plant.ingest(target="y", range=[0, 100], columns={"b": {"range": [0, None]}, "ph": {"range": [0, 14]}})
    assert table == {"y": [-1, 2, 300], "a": [None, 0, None], "b": [None, 100, 900], "ph": [None, "7", "Maint"]}
    assert {name: counts["out of range"] for name, counts in plant.found.markers.items()} == {"a": 2, "b": 1, "ph": 1}


@pytest.mark.parametrize("way", ["plain", "held", "long"])
def test_the_sources_range_takes_numbers_that_stand_among_words_but_no_codes(plant, way):
    columns = {"ph": ["15", "7", "Maint"], "recipe": ["0150", "007", "007"]}
    settings = {"hold": "1ms"} if way == "held" else {}
    if way == "long":
        columns = {"tag": ["ph"] * 3, "value": columns["ph"]}
        settings = {"long": {"tag": "tag", "value": "value"}}
    plant.export("a.csv", time=hours(0, 1, 2), **columns)
    table = plant.ingest(time="time", range=[0, 14], **settings)
    assert (table["ph"], table.get("recipe")) == ([None, "7", "Maint"], columns.get("recipe"))
    assert plant.found.markers == {"ph": {"out of range": 1}}


def test_with_a_target_later_readings_make_no_earlier_one_stuck(plant):
    join = [{"name": "gc", "source": plant.drop / "a.csv", "tolerance": "1ms", "stuck": "2h"}]
    for rows in (2, 3, 4):
        plant.export("a.csv", time=hours(*range(rows)), a=[5.5] * rows, y=range(rows))
        table = plant.ingest(source=plant.drop / "a.csv", time="time", target="y", stuck="2h", join=join)
        assert table["a"] == table["gc.a"] == [5.5, 5.5, None, None][:rows]


def test_a_sensor_is_stuck_across_files_and_gaps_in_its_readings(plant):
    plant.export("1.csv", time=hours(0, 1, 2), a=[1, 5, 5], setpoint=[7, 7, 7])
    plant.export("2.csv", time=hours(6, 5, 4, 3), a=[2, 2, 5, None], setpoint=[7, 7, 7, 7])
    settings = {"time": "time", "stuck": "3h", "columns": {"setpoint": {"stuck": "0s"}}}
    assert plant.ingest(**settings)["a"] == [1, 5, None, 2, 2, None, None]
    assert plant.found.markers == {"a": {"stuck": 2}}
    assert plant.ingest(**settings, window="3h")["a"] == [2, 2, None]


def test_each_group_is_stuck_on_its_own_and_an_outage_proves_nothing(plant):
    plant.export("a.csv", time=hours(0, 0, 1, 1, 2, 9), line=list("ABABAB"), a=[1, 3, 1, 2, 1, 2])
    assert plant.ingest(time="time", group="line", stuck="2h")["a"] == [1, 3, None, 2, None, 2]


@pytest.mark.parametrize(
    ("conditions", "rows"),
    [
        ({"flow": {"above": 0}}, [2, 3]),
        ({"flow": {"min": 0, "below": 9, "keep_missing": True}}, [1, 2, 4]),
        ({"flow": {"max": 5}, "state": {"none_of": "Shutdown"}}, [2]),
        ({"flow": {"one_of": [0, 9]}}, [1, 3]),
        ({"row": {"one_of": [2.0, 4]}}, [2, 4]),
        ({"state": {"one_of": ["Run", True]}}, [2, 3, 4]),
        ({"running": {"one_of": True}}, [2, 3]),
    ],
)
def test_a_filter_keeps_the_rows_that_meet_every_condition(plant, conditions, rows):
    states, running = ["shutdown", "Run", "On", "Run"], [False, True, True, None]
    plant.export("a.parquet", row=[1, 2, 3, 4], flow=[0.0, 5, 9, None], state=states, running=running)
    assert plant.ingest(filter=conditions)["row"] == rows
    assert sum(plant.found.dropped_rows.values()) == 4 - len(rows)


def test_the_filter_sees_readings_that_a_rule_takes(plant):
    plant.export("a.csv", time=hours(0, 1, 2, 3), flow=[-1, 0, 0, 500])
    settings = {"range": [0, 100], "stuck": "1h", "filter": {"flow": {"above": 0, "keep_missing": True}}}
    assert plant.ingest(time="time", **settings) == {"time": hours(3), "flow": [None]}
    assert plant.found.markers == {"flow": {"out of range": 1}}

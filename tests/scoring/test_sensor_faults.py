import json

import numpy as np
import pandas as pd
import pytest
import yaml

from salvage import GuardError, load_model
from salvage.store.attempt import Skipped
from tests.scoring.mill import WEEK, failures, simulate, week

FAULTS = {
    "fahrenheit": (lambda rows: rows.assign(temp=rows["temp"] * 1.8 + 32), "shifted_sensors", "shifted_sensor"),
    "stuck": (lambda rows: rows.assign(temp=70.12), "stuck_sensors", "stuck_sensor"),
    "dead": (lambda rows: rows.assign(temp=np.nan), "dead_model_sensors", "dead_sensor"),
    "absent": (lambda rows: rows.drop(columns="temp"), "absent_sensors", "dead_sensor"),
}


def test_a_normal_week_catches_its_failures_and_raises_nothing(mill):
    batch = mill.score("0.csv", week(0))
    scores = mill.scores()
    assert scores["missing"].str.contains("humidity|spare").sum() > 20
    assert (batch.review_rows, mill.warnings(), mill.problems()) == (0, {}, {})
    assert scores["prediction"][failures(0) == 1].mean() > 0.8
    alarms = scores[scores["prediction"] == 1]
    assert alarms["drivers"].str.startswith("temp +").mean() > 0.8
    assert batch.alarm_rows == len(alarms)
    assert [row.time for row in batch.alarms] == alarms["time"][::-1].tolist()[:50]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_of_the_main_sensor_flags_the_rows_and_stays_open_until_it_ends(mill, fault):
    spoil, check, kind = FAULTS[fault]
    mill.score("0.csv", week(0))
    mill.score("1.csv", spoil(week(1)))
    scores = mill.scores(after=1)
    assert scores["review"].all()
    assert scores["review_reason"].str.startswith("temp ").all()
    assert scores["missing"].str.contains("temp").all()
    assert list(mill.warnings()) == [check]
    since = mill.problems()[f"{kind}:temp"].since

    mill.score("2.csv", spoil(week(2))[:2])
    mill.score("late.csv", week(-1))
    assert mill.problems()[f"{kind}:temp"].since == since
    assert mill.score("3.csv", week(3)).review_rows == 0
    assert mill.problems() == {}


def test_a_stuck_sensor_stays_an_open_problem_after_a_training_on_its_frozen_readings(mill):
    mill.score("0.csv", week(0).assign(temp=70.12))
    since = mill.problems()["stuck_sensor:temp"].since
    mill.write("history/first.csv", simulate(0, 3).drop(columns="strength").assign(temp=70.12))
    mill.train()
    assert not load_model(mill.root).features.count("temp")
    assert mill.problems()["stuck_sensor:temp"].since == since
    mill.score("1.csv", week(1).assign(temp=70.12))
    assert mill.problems()["stuck_sensor:temp"].since == since
    mill.score("2.csv", week(2))
    assert "stuck_sensor:temp" not in mill.problems()


def test_a_fault_of_a_sensor_that_hardly_counts_flags_nothing(mill):
    batch = mill.score("0.csv", week(0).assign(spare=1e6, humidity=np.nan))
    assert (batch.review_rows, mill.warnings(), mill.problems()) == (0, {}, {})


@pytest.mark.parametrize("factor", [1000, 10, 0.1, 0.001])
def test_a_new_unit_is_noticed_also_around_zero(strength_model, factor):
    rows = week(0)
    rescaled = rows.assign(temp=70 + (rows["temp"] - 70) * factor)
    assert strength_model.score(rescaled)["review"].mean() > 0.9


def test_a_distrusted_reading_is_answered_as_a_gap(strength_model):
    rows = week(0)
    without = strength_model.predict(rows.drop(columns="temp"))
    assert strength_model.predict(rows.assign(temp=70.0)) == pytest.approx(without)
    one = strength_model.score(rows[:1].assign(temp=700))
    assert one["review_reason"].tolist() == ["temp is far outside its training range"]
    assert one["prediction"][0] == pytest.approx(without[0])


def test_history_shows_a_stuck_sensor_to_a_single_row(strength_model):
    rows = week(0).assign(temp=70.0)
    assert strength_model.score(rows[-1:], history=rows[:-1])["review_reason"].tolist() == ["temp is stuck"]


def test_a_renamed_tag_gets_its_alias_suggested_and_is_scored_again_with_it(mill):
    mill.score("0.csv", week(0))
    renamed = week(1).rename(columns={"temp": "TI_101"}).assign(counter=np.arange(WEEK) + 1000)
    mill.score("1.csv", renamed)
    line = mill.problems()["dead_sensor:temp"].setting
    assert yaml.safe_load(line) == {"columns": {"temp": {"aliases": ["TI_101"]}}}
    assert line in mill.warnings()["absent_sensors"]
    batch = mill.score(**yaml.safe_load(line))
    assert (batch.rows, batch.rescored_rows, batch.review_rows, mill.problems()) == (WEEK, WEEK, 0, {})


def test_slow_drift_raises_no_warning_even_when_it_leaves_the_training_range(mill):
    for number in range(8):
        rows = week(number)
        rows["temp"] += 4 * (number + np.arange(WEEK) / WEEK)
        batch = mill.score(f"{number}.csv", rows)
        assert mill.warnings() == {}
    assert batch.review_rows == WEEK
    assert {key: problem.severity for key, problem in mill.problems().items()} == {"drifted_sensor:temp": "warning"}
    assert batch.sensors[0].drift == pytest.approx(7.5, abs=1)


def test_a_new_pattern_of_gaps_warns(mill):
    rows = week(0)
    rows.loc[::2, "temp"] = np.nan
    assert mill.score("0.csv", rows).review_rows == WEEK / 2
    assert mill.warnings()["gap_patterns"].endswith("most lack temp")


def test_each_machine_has_its_own_faults_and_sensors(mill):
    mill.root.remove()
    (mill.folder / "history/first.csv").unlink()
    for line, seed in ("A", 0), ("B", 50):
        rows = simulate(seed, 4).drop(columns="strength").assign(time=simulate(0, 4)["time"])
        mill.write(f"history/line={line}/0.csv", rows.drop(columns="pressure") if line == "B" else rows)
    mill.train()
    mill.write("live/line=B/0.csv", week(0).drop(columns="pressure"))
    mill.score("line=A/0.csv", week(0).assign(temp=70.0))
    assert mill.scores().groupby("line")["review"].mean().to_dict() == {"A": 1, "B": 0}
    mill.score("line=B/1.csv", week(1).drop(columns="pressure"))
    [problem] = mill.problems().values()
    assert problem.cause.startswith("temp of line=A is stuck at 70.")


def suite(mill, scope, *expectations):
    file = mill.folder / "suite.json"
    file.write_text(json.dumps({"expectations": [{"type": kind, "kwargs": kwargs} for kind, kwargs in expectations]}))
    return {"suites": {scope: str(file)}}


def test_the_users_source_suite_holds_back_new_rows_that_fail_it(mill):
    mill.score("0.csv", week(0).assign(flow=500))
    guards = suite(
        mill,
        "source",
        ("expect_column_values_to_be_between", {"column": "flow", "max_value": 200}),
        ("expect_column_to_exist", {"column": "flow"}),
        ("expect_column_values_to_not_be_null", {"column": "fail"}),
        ("expect_table_row_count_to_be_between", {"min_value": 1000}),
    )
    with pytest.raises(GuardError, match="new rows, expect_column_values_to_be_between"):
        mill.score("1.csv", week(1).assign(flow=week(1)["flow"] * 60), guards=guards)
    assert len(mill.scores()) == WEEK
    assert mill.score("1.csv", week(1), guards=guards).rows == WEEK


def test_a_rule_on_the_whole_table_sees_only_the_window(mill):
    guards = suite(mill, "source", ("expect_column_max_to_be_between", {"column": "flow", "max_value": 200}))
    mill.score("0.csv", week(0).assign(flow=500))
    with pytest.raises(GuardError, match="source, expect_column_max_to_be_between"):
        mill.score("1.csv", week(1), guards=guards, window="10d")
    assert mill.score("2.csv", week(2), guards=guards, window="10d").rows == 2 * WEEK


def test_a_users_own_expectation_on_sensors_can_stop_a_batch(mill):
    guards = suite(mill, "scores", ("expect_no_stuck_sensors", {"columns": ["pressure"], "max_reliance": 0}))
    assert not isinstance(mill.score("0.csv", week(0).assign(temp=70.0), guards=guards), Skipped)
    with pytest.raises(GuardError, match="pressure is stuck at 3"):
        mill.score("1.csv", week(1).assign(pressure=3.0), guards=guards)


def test_a_word_among_numbers_is_a_gap_and_is_reported(mill):
    rows = week(0)[:3].astype({"temp": object})
    rows.loc[1, "temp"] = "Não Realizado"
    with pytest.warns(UserWarning, match="'temp' holds words among its numbers, such as 'Não Realizado'"):
        scores = load_model(mill.root).score(rows)
    assert scores["review"].tolist() == [False, True, False]
    assert pd.isna(scores["review_reason"][0])


def test_a_new_unit_inside_the_training_range_is_told_by_the_sensors_peers(mill):
    """Five thermometers follow one slow swing. The model needs the first, which is the most exact."""
    random = np.random.default_rng(0)
    swing = 60 + 40 * np.sin(np.arange(6 * WEEK) / 100)
    rows = pd.DataFrame({f"t{number}": swing + random.normal(0, 2, len(swing)) for number in range(5)})
    rows = rows.assign(time=simulate(0, 6)["time"], fail=rows["t0"] + random.normal(0, 0.1, len(swing)))
    mill.root.remove()
    mill.write("history/first.csv", rows)
    mill.train(training={"estimator": "LinearRegression"})
    model = load_model(mill.root)
    cool = rows[swing < 35][:40]
    assert model.score(cool.assign(t0=cool["t0"] * 1.8 + 32))["review_reason"].str.startswith("t0 has shifted").all()
    assert not model.score(cool.assign(t1=cool["t1"] * 1.8 + 32))["review"].any()

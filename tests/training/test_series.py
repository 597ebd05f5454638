"""Trailing statistics, and corrections from known labels. All data is simulated."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from salvage import InputError, load_model, load_scores
from salvage.core.parts import IngestedTable
from salvage.core.tables import named_columns
from salvage.pipeline import train
from salvage.store import registry
from salvage.training.correction import Correction, Points
from salvage.training.data import TrainingData
from salvage.training.series import Clock
from salvage.training.trailing import Derived, derive
from tests.trained import Plant


def rmse(scores, frame):
    return np.sqrt(((scores["prediction"] - frame["y"]) ** 2).mean())


def lagged_lines(rows, lines=3):
    """On each line, `y` follows `a` of four to seven rows ago, `b` now, and a drift that no sensor shows."""
    rng = np.random.default_rng(0)
    parts = []
    for line in range(lines):
        part = pd.DataFrame(rng.standard_normal((rows, 2)), columns=["a", "b"])
        drift = np.sin(np.arange(rows) / 25 + line)
        part["y"] = 3 * part["a"].rolling(4).mean().shift(4) + part["b"] + drift + rng.normal(0, 0.1, rows)
        part["a"] = part["a"].mask(rng.random(rows) < 0.02)
        parts.append(part.assign(line=f"L{line}", time=pd.date_range("2026-01-01", periods=rows, freq="min", tz="CET")))
    return pd.concat(parts).sort_values("time", kind="stable", ignore_index=True)


@pytest.fixture(scope="module")
def lines(tmp_path_factory):
    plant = Plant(tmp_path_factory.mktemp("lines"))
    frame = lagged_lines(900)
    labelled = frame.assign(y=frame["y"].where(frame.index // 3 % 4 == 0))
    settings = {"target": "y", "id": None, "group": "line", "imputation": {}, "training": {"label_delay": "2min"}}
    plant.train(pa.table(labelled[:2100]), **settings)
    return plant, load_model(plant.root), labelled[:2100], labelled[2100:], frame[2100:], settings


def test_trailing_means_agree_with_pandas_in_any_row_order():
    frame = lagged_lines(100).sample(frac=1, random_state=0)
    columns = named_columns(frame)
    clock = Clock(["time"], ["line"])
    derived = [Derived("mean", "a", 4, 4), Derived("mean", "a", 0, 16), Derived("latest", "a", length=2)]
    found = derive(derived, lambda name: frame[name].to_numpy(), clock, clock.sort([columns]), np.arange(300))
    by_line = frame.sort_values("time").groupby("line")["a"]
    expected = [
        by_line.transform(lambda a: a.rolling(4, min_periods=1).mean().shift(4)),
        by_line.transform(lambda a: a.rolling(16, min_periods=4).mean()),
        by_line.ffill(limit=1),
    ]
    assert found == pytest.approx(pd.concat(expected, axis=1).loc[frame.index].to_numpy(), nan_ok=True)


def test_a_long_pause_starts_a_new_series():
    clock = Clock(["time"], [], is_calendar=False, step=1)
    series = clock.sort([{"time": pa.array([1, 2, 3, 1000, 1001, None])}])
    assert series.depth.tolist() == [0, 1, 2, 0, 1, 0]


def test_history_and_known_labels_each_lower_the_error(lines):
    plant, model, past, new, truth, _ = lines
    board = registry.current(plant.root).leaderboard
    assert ("a" in board.trailing, board.corrected) == (True, True)
    alone = pd.concat([model.score(new[at : at + 1].drop(columns="y")) for at in range(0, 600, 10)])
    unlabelled = model.score(new.drop(columns="y"), history=past.drop(columns="y"))
    assert rmse(alone, truth) == pytest.approx(np.sqrt(9 / 4 + 1 / 2), rel=0.25)
    assert rmse(unlabelled, truth) == pytest.approx(np.sqrt(1 / 2), rel=0.25)
    assert rmse(model.score(new, history=past), truth) < 0.55


def test_scores_are_the_same_one_by_one_together_and_shuffled(lines):
    _, model, past, new, _, _ = lines
    together = model.score(new, history=past)["prediction"]
    for at in 0, 1, 13, 300, 599:
        one = model.score(new[at : at + 1], history=pd.concat([past, new[:at]]))
        assert one["prediction"].item() == pytest.approx(together.iloc[at], rel=1e-9)
    shuffled = model.score(new.sample(frac=1, random_state=0), history=past.sample(frac=1, random_state=0))
    assert shuffled["prediction"].sort_index().tolist() == pytest.approx(together.tolist(), rel=1e-9)


def test_a_table_read_in_windows_gives_the_same_scores_in_any_order(lines, plant, monkeypatch):
    _, model, past, new, _, settings = lines
    frame = pd.concat([past, new]).sample(frac=1, random_state=0)
    table = IngestedTable(
        plant.root, plant.publish(pa.Table.from_pandas(frame, preserve_index=False), **settings).table
    )
    monkeypatch.setattr("salvage.core.rows._MAX_WINDOW_ROWS", 600)
    wanted = np.arange(table.rows) % 50 == 0
    pieces = [answers.values for _, answers in model.fitted.answer_rows(table, wanted, [])]
    assert len(pieces) > 2
    assert np.vstack(pieces) == pytest.approx(model.fitted.answer(named_columns(table.read()), wanted).values)


@pytest.mark.parametrize("change", ["corrected", "late"])
def test_a_changed_row_rescores_the_later_rows_that_read_it(lines, plant, change):
    trained, model, _, new, _, settings = lines
    plant.root.fs.copy(trained.root.path, plant.root.path, recursive=True)
    new = new.drop(columns="y").reset_index(drop=True)
    first = new.drop(index=300) if change == "late" else new.assign(a=new["a"].mask(new.index == 300, 2.5))
    plant.score(pa.Table.from_pandas(first, preserve_index=False), **settings)
    batch = plant.score(pa.table(new), **settings)
    assert load_scores(plant.root).sort_values(["time", "line"])["prediction"].tolist() == pytest.approx(
        model.predict(new).tolist()
    )
    again = load_scores(plant.root, after=1)
    assert batch.rescored_rows > 4
    assert (set(again["line"]), again["time"].min()) == ({"L0"}, new["time"][300])


def test_no_label_or_reading_counts_before_it_is_known(lines):
    _, model, past, new, _, _ = lines
    moment = new["time"][new["y"].notna()].iloc[30]
    minutes = (new["time"] - moment) / pd.Timedelta("1min")
    changed = new.assign(y=new["y"] + 5 * (minutes >= 0), a=new["a"] + 5 * (minutes >= 3))
    moved = (model.score(changed, history=past)["prediction"] - model.score(new, history=past)["prediction"]).abs()
    assert moved[minutes < 2].max() < 1e-9
    assert moved[minutes == 2].min() > 1


def test_without_a_delay_a_label_still_never_corrects_its_own_row():
    points = Points(np.arange(3), np.arange(3), np.array([0.0, 1, 1]), np.zeros(3))
    shifts = Correction("y", 0, 10, 100, 0.9, 0.05, 0).shifts(points, points, np.array([1.0, 50, 50]))
    assert shifts == pytest.approx([0, 0.94, 0.94], abs=0.01)


def test_history_that_does_not_help_is_left_out_and_no_label_is_an_input(learn, sensors, plant):
    frame = sensors(600)
    frame["y"] = frame["a"] + 0.5 * sensors(600, seed=1)["a"]
    _, card = learn(frame)
    assert (card.leaderboard.trailing, card.leaderboard.corrected) == ([], False)
    assert "y" not in load_model(plant.root).fitted.columns


def test_no_fold_learns_from_a_result_that_was_stamped_after_it_starts(plant, sensors):
    frame = sensors(200)
    frame.assign(time=frame["time"] + pd.Timedelta("30min"), y=frame["a"])[["time", "y"]].to_csv(
        plant.folder / "lab.csv", index=False
    )
    labels = {"source": plant.folder / "lab.csv", "lag": "30min", "tolerance": "1s"}
    run = plant.publish(pa.table(frame), target="y", id=None, labels=labels, training={})
    train.plan(attempt := train.start(plant.root, run.key))
    folds = TrainingData.of(attempt).folds
    assert folds.start[folds.fold == 0].min() - folds.start[folds.learns[0]].max() == 30 * 60e6


def test_label_delay_needs_times(learn, sensors):
    with pytest.raises(InputError, match="label_delay needs `time`"):
        learn(sensors(50).drop(columns="time").rename(columns={"c": "y"}), training={"label_delay": "1h"})


@pytest.mark.parametrize("training", [{}, {"estimator": "Ridge"}])
def test_an_analyser_that_reports_once_an_hour_is_carried_on(learn, sensors, plant, training):
    frame = sensors(4800)
    level = np.repeat(np.random.default_rng(1).standard_normal(80), 60)
    frame["analyser"] = np.where(frame.index % 60 == 0, level, np.nan)
    frame["y"] = level + 0.5 * frame["a"] + 0.3 * frame.pop("c")
    _, card = learn(frame[:3600], training=training)
    live = load_model(plant.root).score(frame[3600:].drop(columns="y"), history=frame[:3600])
    assert card.validated_score.value > 0.8
    assert rmse(live, frame[3600:]) < 0.4


def test_validation_sees_no_later_reading_even_with_interpolate(learn, sensors, plant):
    frame = sensors(1500, 2)
    smooth = frame["a"].rolling(12, min_periods=1).sum() / np.sqrt(12)
    frame = frame.assign(a=smooth.where(frame.index % 6 == 0), y=smooth + 0.2 * frame.pop("b"))
    _, card = learn(frame[:1200], imputation={"method": "interpolate"}, training={"estimator": "Ridge"})
    model = load_model(plant.root)
    live = pd.concat([model.score(frame[at : at + 1], history=frame[:at]) for at in range(1200, 1500, 5)])
    assert live["prediction"].tolist() == pytest.approx(
        model.score(frame[1200:], history=frame[:1200])["prediction"][::5].tolist()
    )
    # Holding a reading for up to five rows explains 0.6 of this target. Interpolating would explain 0.8.
    assert max(entry.reporting.value or 0 for entry in card.leaderboard.entries) < 0.7

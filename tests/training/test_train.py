import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from salvage import InputError, load_model
from salvage.pipeline import train
from salvage.store import registry
from salvage.store.attempt import Skipped
from salvage.store.manifest import Manifest
from salvage.store.training_records import Leaderboard, ModelCard, TrainingPlan
from salvage.training import members
from salvage.training.data import TrainingData
from salvage.training.preparation import sample


def replaced(table, **columns):
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | columns)


def test_every_candidate_is_judged_and_the_ensemble_is_stored_with_its_lineage(trained):
    card = registry.current(trained.root)
    entries = {entry.name: entry for entry in card.leaderboard.entries}
    assert set(entries) == {
        *("subset_1", "subset_2", "ensemble"),
        *("row_deletion", "column_deletion", "impute_everything", "nan_native_boosting"),
    }
    score = card.validated_score
    assert 0.8 < score.low < score.value <= score.high <= 1
    assert entries["column_deletion"].lead.high < 0
    assert (card.plan.training_rows, card.trained_on.rows, entries["column_deletion"].columns) == (400, 400, 1)
    assert set(card.features) <= {"a", "b", "twin", "noise", "valve"}
    assert card.reliance["a"] > 3 * card.reliance.get("noise", 0)
    assert registry.protected_runs(trained.root) == {Manifest.of_run(trained.root).key} == {card.run}
    assert not (trained.attempt.folder / "work").children()


@pytest.mark.parametrize("training", [{}, {"estimator": "LinearDiscriminantAnalysis"}])
def test_no_estimator_answers_a_fold_with_knowledge_of_later_rows(plant, training):
    table = plant.simulate()
    other = pa.concat_tables([table[:240], plant.simulate(160, seed=9, start=240, sign=-1)])
    answers = []
    for rows in table, other:
        manifest = plant.publish(rows, training=training)
        data = TrainingData(plant.propose(manifest.key, force=True), manifest)
        answers.append([data.array(name)[:80] for name in ("impute_everything", "nan_native_boosting", "row_deletion")])
    assert all(map(np.array_equal, *answers))


@pytest.mark.parametrize("training", [{}, {"estimator": "LinearDiscriminantAnalysis"}])
def test_no_served_member_learns_from_an_invented_value(plant, training, monkeypatch):
    table = plant.simulate()
    learnt = []
    fit_estimator = members.fit_estimator

    def recorded(learner, values, target, *, is_category, **options):
        learnt.append(values[:, ~is_category].ravel())
        return fit_estimator(learner, values, target, is_category=is_category, **options)

    monkeypatch.setattr(members, "fit_estimator", recorded)
    plant.publish(table.drop(["time"]), time=None, training=training)
    train.plan(attempt := train.start(plant.root))
    train.fit_candidate(attempt, "ensemble")
    real = table.select(["a", "b", "twin", "noise"]).to_pandas().to_numpy()
    assert set(pd.Series(np.concatenate(learnt)).dropna()) <= set(real.ravel())
    train.fit_candidate(attempt, "impute_everything")
    assert not set(learnt[-1]) <= set(real.ravel())


def test_the_served_model_has_learnt_from_the_newest_rows(learn, sensors, plant):
    frame = sensors(1000).assign(grade=np.where(np.arange(1000) < 900, "old", "new"))
    frame["y"] = 5 * frame["a"] + 4 * (frame["grade"] == "new") + 0.3 * frame.pop("c")
    learn(frame)
    scores = load_model(plant.root).score(pd.DataFrame({"a": 0.0, "b": 0.0, "grade": ["old", "new"]}))
    assert scores["prediction"].tolist() == pytest.approx([0, 4], abs=0.6)


@pytest.mark.parametrize("training", [{}, {"estimator": "lightgbm.LGBMRegressor"}, {"estimator": "Ridge"}])
def test_without_its_main_sensor_it_is_as_good_as_a_model_that_never_had_it(learn, sensors, plant, training):
    frame = sensors(2500, 4).drop(columns="time")
    frame["twin"] = frame["a"] + 0.4 * frame.pop("c")
    frame["y"] = 3 * frame["a"] + np.abs(frame["b"]) + 0.3 * frame.pop("d")
    errors = []
    for ignore in [], ["a"]:
        learn(frame[:1500], ignore=ignore, training=training)
        scores = load_model(plant.root).score(frame[1500:].drop(columns="a"))
        errors.append(np.sqrt(((scores["prediction"] - frame["y"][1500:]) ** 2).mean()))
    assert errors[0] < 1.1 * errors[1]


def test_each_station_is_answered_by_a_member_that_learnt_from_it(learn, plant):
    rng = np.random.default_rng(0)
    target = rng.standard_normal(900)
    station = rng.choice(3, 900, p=[0.7, 0.2, 0.1])
    readings = np.where(np.arange(6) // 2 == station[:, None], target[:, None] + rng.normal(0, 0.2, (900, 6)), np.nan)
    frame = pd.DataFrame(readings).add_prefix("gauge_").assign(y=target)
    learn(frame, training={"estimator": "Ridge"})
    assert (load_model(plant.root).score(frame)["prediction"] - target)[station == 2].std() < 0.25


def test_three_classes_with_the_default_learners(learn, sensors, plant):
    frame = sensors(900)
    frame["y"] = np.array(["low", "mid", "high"])[np.digitize(frame["a"] + frame["b"] + 0.3 * frame.pop("c"), [-1, 1])]
    _, card = learn(frame[:600])
    assert card.leaderboard.alarms is None
    assert (load_model(plant.root).score(frame[600:])["prediction"] == frame["y"][600:]).mean() > 0.83


def test_regression_with_text_gaps_in_the_target_and_groups(plant):
    table = plant.simulate()
    quantity = table["a"].to_numpy() + 3 * (table["valve"].to_numpy() == "open")
    table = replaced(table, bad=pa.array(quantity, mask=np.arange(400) % 5 == 0), line=np.arange(400) % 40)
    plant.train(table.drop(["time"]), time=None, group="line", training={"estimator": "Ridge"})
    card = registry.current(plant.root)
    assert (card.plan.task, card.plan.split, card.plan.labelled_rows) == (
        "regression",
        "folds of whole groups, by line",
        320,
    )
    scores = load_model(plant.root).score(pa.table({"a": [1.0, 1.0], "valve": ["open", "shut"]}))
    assert scores["prediction"].to_pylist() == pytest.approx([4, 1], abs=0.5)


def test_without_a_target_training_is_skipped(plant):
    plant.publish(plant.simulate(), target=None)
    assert train.plan(train.start(plant.root)) == Skipped(reason="plant has no target, so there is nothing to learn")


def test_a_sensor_that_has_just_died_is_left_out_and_counts_against_the_subsets_that_need_it(plant):
    table = plant.simulate()
    attempt = plant.train(replaced(table, a=pa.array(table["a"].to_numpy(), mask=np.arange(400) >= 375)))
    entries = {entry.name: entry for entry in attempt.load(Leaderboard).entries}
    assert attempt.load(TrainingPlan).dead == entries["subset_1"].dead == ["a"]
    assert entries["subset_1"].reporting.value < 0.93
    assert "a" not in attempt.load(ModelCard).features


def test_mapped_tasks_give_the_same_leaderboard(trained):
    attempt = train.start(trained.root)
    for candidate in train.plan(attempt).candidates[::-1]:
        train.fit_candidate(attempt, candidate.name)
    train.compare(attempt)
    assert attempt.load(Leaderboard) == trained.attempt.load(Leaderboard)


def test_changed_files_and_newer_formats_are_refused(trained):
    card = trained.attempt.load(ModelCard)
    for file in Manifest.of_run(trained.root).subsets[0].files[0], registry.current(trained.root).file:
        with open((trained.root / file.path).path, "ab") as opened:
            opened.write(b" ")
    with pytest.raises(InputError, match=r"subset-1.* has changed"):
        train.plan(train.start(trained.root))
    with pytest.raises(InputError, match="zip has changed"):
        load_model(trained.root)
    path = Path(registry.card_file(trained.root, card.id).path)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    with pytest.raises(InputError, match="format 99"):
        load_model(trained.root)


def test_an_estimator_that_fits_nothing_is_an_error_and_no_win_for_the_baseline(trained):
    with pytest.raises(InputError, match=r"LinearDiscriminantAnalysis refused it.*'solver'"):
        trained.propose(parameters={"solver": "none"})


def test_a_run_key_cannot_lead_outside_the_output(trained):
    with pytest.raises(InputError, match="leads outside"):
        train.start(trained.root, "../../elsewhere")


def test_a_sample_keeps_a_rare_class():
    target = (np.arange(100_000) < 3).astype(float)
    rows = sample(np.arange(100_000) < 90_000, target, True, 500)
    assert (rows.sum(), target[rows].sum(), rows[90_000:].any()) == (503, 3, False)

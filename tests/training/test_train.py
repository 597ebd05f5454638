import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from salvage import InputError, load_model
from salvage.pipeline import train
from salvage.store import registry
from salvage.store.attempt import Skipped
from salvage.store.manifest import Manifest
from salvage.store.training_records import Decision, Leaderboard, ModelCard, TrainingPlan
from salvage.training.data import TrainingData
from salvage.training.preparation import sample


def replaced(table, **columns):
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | columns)


def test_every_candidate_is_judged_and_the_best_is_stored_with_its_lineage(trained):
    card = registry.current(trained.root)
    entries = {entry.name: entry for entry in card.leaderboard.entries}
    assert set(entries) == {
        *("subset_1", "subset_2", "ensemble", "ensemble_filled"),
        *("row_deletion", "column_deletion", "impute_everything", "nan_native_boosting"),
    }
    chosen = entries[card.candidate]
    assert chosen.kind != "baseline"
    assert 0.8 < chosen.reporting.low < chosen.reporting.value <= chosen.reporting.high <= 1
    assert (entries["impute_everything"].rows, entries["column_deletion"].columns) == (280, 1)
    assert set(card.features) <= {"a", "b", "twin", "noise", "valve"}
    assert card.reliance["a"] > 3 * card.reliance.get("noise", 0)
    assert registry.protected_runs(trained.root) == {Manifest.of_run(trained.root).key} == {card.run}
    assert not (trained.attempt.folder / "work").children()


def test_nothing_fitted_depends_on_the_held_out_rows(plant):
    table, fitted = plant.simulate(), []
    other = pa.concat_tables([table[:280], plant.simulate(120, seed=9, start=280, sign=-1)])
    for rows in table, other:
        manifest = plant.publish(rows)
        material = TrainingData(plant.propose(manifest.key, force=True), manifest)
        raw, filled = material.array("training_raw"), material.array("training_filled")
        fitted.append([filled, material.fitted("impute_everything").predict_raw_or_filled(raw, filled)])
    assert all(map(np.array_equal, *fitted))


def test_regression_with_text_gaps_in_the_target_and_groups(plant):
    table = plant.simulate()
    quantity = table["a"].to_numpy() + 3 * (table["valve"].to_numpy() == "open")
    table = replaced(table, bad=pa.array(quantity, mask=np.arange(400) % 5 == 0), line=np.arange(400) % 40)
    plant.train(table.drop(["time"]), time=None, group="line", training={"estimator": "Ridge"})
    card = registry.current(plant.root)
    assert (card.plan.task, card.plan.split, card.plan.labelled_rows) == (
        "regression",
        "a stratified split by line",
        320,
    )
    scores = load_model(plant.root).score(pa.table({"a": [1.0, 1.0], "valve": ["open", "shut"]}))
    assert scores["prediction"].to_pylist() == pytest.approx([4, 1], abs=0.5)


def test_without_a_target_training_is_skipped(plant):
    plant.publish(plant.simulate(), target=None)
    assert train.plan(train.start(plant.root)) == Skipped(reason="dataset has no target, so there is nothing to learn")


def test_a_model_that_has_not_seen_a_class_is_never_promoted(plant):
    table = plant.simulate()
    attempt = plant.train(replaced(table, bad=np.where(np.arange(400) > 390, 2, table["bad"])))
    assert "has not seen the class 2" in attempt.load(Decision).reason
    assert registry.current(plant.root) is None


def test_a_sensor_that_has_just_died_counts_against_the_models_that_need_it(plant):
    table = plant.simulate()
    attempt = plant.train(replaced(table, a=pa.array(table["a"].to_numpy(), mask=np.arange(400) >= 375)))
    entries = {entry.name: entry for entry in attempt.load(Leaderboard).entries}
    assert attempt.load(TrainingPlan).dead == entries["subset_1"].dead == ["a"]
    assert entries["subset_1"].reporting.value < 0.93


def test_a_clearly_worse_model_is_kept_out_unless_forced_and_can_be_rolled_back(trained):
    first = trained.attempt.id
    mislabelled = [trained.simulate(1000, seed=1, sign=-1), trained.simulate(430, seed=2, start=1000)]
    decision = trained.train(pa.concat_tables(mislabelled)).load(Decision)
    assert (decision.outcome, decision.current) == ("kept", first)
    assert decision.gain.high < 0
    forced = trained.propose(force=True)
    assert train.promote(forced).outcome == "promoted"
    assert registry.rollback(trained.root).model == load_model(trained.root).id == first
    assert train.promote(forced).outcome == "promoted"  # a cleared task does not undo the rollback
    with pytest.raises(InputError, match="no earlier model"):
        registry.rollback(trained.root)
    assert registry.rollback(trained.root, forced.id).model == registry.current(trained.root).id == forced.id


def test_the_model_in_service_is_not_judged_on_rows_that_it_learnt_from(trained):
    assert trained.train(trained.simulate()[:320]).load(Decision).compared_rows == 40


def test_a_backfill_does_not_displace_a_newer_model(trained):
    decision = trained.train(trained.simulate(), until="2026-01-01T06:00").load(Decision)
    assert (decision.outcome, "backfill" in decision.reason) == ("kept", True)


def test_approval(trained):
    unasked, rejected, approved = (trained.propose(approval=True) for _ in range(3))
    train.keep_current(rejected, "rejected")
    train.approve(approved, "expert")
    assert [train.promote(one).outcome for one in (unasked, rejected, approved)] == ["kept", "kept", "promoted"]
    assert [entry.approved_by for entry in registry.history(trained.root)] == [None, "expert"]


def test_of_two_promotions_at_once_the_later_is_judged_against_the_earlier(trained):
    attempts = [trained.propose(), trained.propose()]
    with ThreadPoolExecutor() as pool:
        decisions = list(pool.map(train.promote, attempts))
    first, second, _ = (entry.model for entry in registry.history(trained.root))
    assert {decision.current for decision in decisions} == {first, second}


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

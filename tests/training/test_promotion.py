"""What may go into service. All data is simulated, but for SECOM."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import salvage
from salvage import InputError, load_model
from salvage.core.storage import Connections
from salvage.dataset import settings_from_yaml
from salvage.pipeline import prepare, train
from salvage.store import registry
from salvage.store.attempt import Attempt
from salvage.store.training_records import Decision

QUICK = {"estimator": "LinearDiscriminantAnalysis"}


def open_problems(plant, **settings):
    return {problem.kind: problem for problem in salvage.status(plant.dataset(**settings))}


@pytest.fixture
def failures(sensors):
    frame = sensors(600)
    return frame.assign(y=(frame["a"] + 0.5 * sensors(600, seed=1)["a"] > 1.2).astype(int))


def test_noise_is_not_promoted_unless_forced(learn, sensors, plant):
    decision, _ = learn(sensors(600).assign(y=np.random.default_rng(1).integers(2, size=600)))
    assert (decision.outcome, decision.cause, registry.current(plant.root)) == ("kept", "guessing", None)
    assert "not clearly better than guessing" in open_problems(plant)["no_model"].cause
    assert "forced, although it is not clearly better" in train.promote(plant.propose(force=True)).reason
    assert "no_model" not in open_problems(plant)


def test_secom_in_time_order_is_not_promoted(learn, shared):
    frame = pd.read_parquet(shared / "data/tables/secom.parquet").rename(columns={"Time": "time", "Pass/Fail": "y"})
    assert learn(frame[:700], training=QUICK)[0].cause == "guessing"


@pytest.mark.parametrize("seed", range(3))
def test_random_walks_beside_sorted_timestamps_are_judged_on_later_rows(learn, sensors, seed):
    frame = sensors(900, 5, seed).set_index("time").cumsum().reset_index().rename(columns={"time": "stamp", "e": "y"})
    decision, card = learn(frame)
    assert (card.plan.split, decision.cause) == ("forward folds in time", "guessing")
    assert card.validated_score.value < 0


def test_a_handful_of_labels_is_too_few(learn, failures):
    assert learn(failures[:25], training=QUICK)[0].cause == "too_few_labels"


def test_min_score(learn, failures):
    assert learn(failures, training=QUICK | {"min_score": 0.999})[0].cause == "min_score"
    assert learn(failures, training=QUICK | {"min_score": 0.8})[0].outcome == "promoted"


def test_a_class_that_only_the_newest_rows_have_is_not_promoted(learn, failures):
    decision, _ = learn(failures.assign(y=failures["y"].mask(failures.index > 590, 2)), training=QUICK)
    assert "only the newest rows have the class 2" in decision.reason


LEAKS = {
    "above 0 only in failures": lambda y, noise: y * np.exp(noise),
    "above 0 in most failures": lambda y, noise: y * (noise > -0.7) * np.exp(noise),
    "above 0 only in failures, with gaps": lambda y, noise: (y * np.exp(noise)).mask(noise.abs() < 0.3),
    "filled in only for failures": lambda y, noise: noise.where(y == 1),
    "filled in only for good parts": lambda y, noise: noise.where(y == 0),
    "a code": lambda y, noise: np.where(y, np.where(noise > 0, "crack", "dent"), np.where(noise > 0, "ship", "stock")),
    "the measurement behind the label": lambda y, noise: np.where(y, 1, -1) * noise.abs(),
}


@pytest.mark.parametrize("leak", LEAKS)
def test_a_column_that_gives_a_class_away_is_named(learn, failures, sensors, leak):
    decision, _ = learn(failures.assign(scrap_kg=LEAKS[leak](failures["y"], sensors(600, seed=2)["a"])))
    assert (decision.outcome, decision.cause, decision.setting) == ("kept", "leak", "ignore: [scrap_kg]")


def test_a_copy_of_a_quantity_is_named_and_the_line_that_accepts_it_works(learn, sensors):
    frame = sensors(300).rename(columns={"c": "y"})
    frame["lab, °F"] = (1.8 * frame["y"] + 32).round(2)
    decision, _ = learn(frame, training={"estimator": "Ridge"})
    accept = settings_from_yaml(decision.reason.split("`")[-2])["training"]
    assert (decision.cause, accept) == ("leak", {"accept": ["lab, °F"]})
    assert learn(frame, training={"estimator": "Ridge"} | accept)[0].outcome == "promoted"


def test_a_model_that_reads_an_ignored_column_is_replaced(learn, failures, plant):
    frame = failures.assign(scrap_kg=failures["y"] * 3.5)
    learn(frame[:400], training={"accept": ["scrap_kg"]})
    assert "scrap_kg" in open_problems(plant, target="y", ignore=["scrap_kg"])["ignored_feature"].cause
    decision, card = learn(frame, ignore=["scrap_kg"])
    assert (decision.outcome, "scrap_kg" in card.features) == ("promoted", False)
    assert "ignored_feature" not in open_problems(plant, target="y", ignore=["scrap_kg"])


def test_a_clearly_worse_model_is_kept_out_unless_forced(trained):
    later = trained.simulate(1500, seed=1, start=400)
    decision = trained.train(
        later, training={"estimator": "DecisionTreeClassifier", "parameters": {"max_depth": 1}}
    ).load(Decision)
    assert (decision.outcome, decision.cause, decision.current) == ("kept", "worse", trained.attempt.id)
    assert train.promote(trained.propose(force=True)).outcome == "promoted"


def test_the_model_in_service_is_judged_only_on_rows_that_it_has_not_learnt_from(trained):
    table = pa.concat_tables([trained.simulate(), trained.simulate(70, seed=1, start=400)])
    assert trained.train(table).load(Decision).compared_rows == 70


def test_a_new_model_does_not_lose_because_its_folds_know_less(learn, sensors):
    """The process changed after the last fold's training rows, and the model in service has seen some of that."""
    frame = sensors(1500)
    frame["y"] = frame["a"] + 3 * frame["b"] * (frame.index > 1200) + 0.2 * frame.pop("c")
    frame["mode"] = np.where(frame.index > 1200, "new", "old")
    assert learn(frame[:1400], training={"estimator": "lightgbm.LGBMRegressor"})[0].outcome == "promoted"
    decision, _ = learn(frame, training={"estimator": "lightgbm.LGBMRegressor"})
    assert (decision.outcome, decision.compared_rows) == ("promoted", 50)


@pytest.mark.parametrize("release", ["force", "approve"])
def test_a_rollback_holds_until_someone_forces_or_approves(trained, release):
    removed = trained.propose()
    train.promote(removed)
    assert registry.rollback(trained.root).model == load_model(trained.root).id == trained.attempt.id
    assert train.promote(removed).outcome == "promoted"  # a cleared task does not undo the rollback
    assert trained.train(trained.simulate(405)).load(Decision).cause == "rollback"
    assert registry.current(trained.root).id == trained.attempt.id
    assert "rollback" in open_problems(trained)
    assert salvage.train(trained.root.path, **{release: True}).outcome == "promoted"
    assert "rollback" not in open_problems(trained)
    assert train.promote(trained.propose()).outcome == "promoted"


def test_an_approval_from_before_a_rollback_does_not_end_it(trained):
    train.promote(trained.propose())
    waiting = trained.propose(approval=True)
    train.approve(waiting, "expert")
    registry.rollback(trained.root)
    assert train.promote(waiting).cause == "rollback"
    with pytest.raises(InputError, match="no earlier model"):
        registry.rollback(trained.root)


def test_a_backfill_does_not_displace_a_newer_model(trained):
    assert trained.train(trained.simulate(), until="2026-01-01T06:00").load(Decision).cause == "backfill"


def test_a_narrowed_manual_run_does_not_replace_production(trained):
    pq.write_table(trained.simulate(200, seed=1, start=400), trained.folder / "day.parquet")
    narrowed = Attempt.start(
        trained.root, "prepare", trained.dataset(source=trained.folder / "day.parquet"), is_narrowed=True
    )
    prepare.ingest(narrowed, Connections())
    decision = train.promote(trained.propose(prepare.publish(narrowed).key))
    assert (decision.cause, registry.current(trained.root).id) == ("backfill", trained.attempt.id)


def test_approval(trained):
    unasked, rejected, approved = (trained.propose(approval=True) for _ in range(3))
    assert "approval" in open_problems(trained, training=QUICK | {"approval": True})
    train.keep_current(rejected, "rejected")
    train.approve(approved, "expert")
    assert [train.promote(one).outcome for one in (unasked, rejected, approved)] == ["kept", "kept", "promoted"]
    assert [entry.approved_by for entry in registry.history(trained.root)] == [None, "expert"]
    assert "approval" not in open_problems(trained, training=QUICK | {"approval": True})


def test_of_two_promotions_at_once_the_later_is_judged_against_the_earlier(trained):
    attempts = [trained.propose(), trained.propose()]
    with ThreadPoolExecutor() as pool:
        decisions = list(pool.map(train.promote, attempts))
    first, second, _ = (entry.model for entry in registry.history(trained.root))
    assert {decision.current for decision in decisions} == {first, second}

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from salvage import GuardError, InputError, load_model
from salvage.core import rows
from salvage.core.storage import Connections
from salvage.pipeline import score, verifying
from salvage.pipeline.impute import impute
from salvage.store import score_log, watermark
from salvage.store.attempt import Skipped
from salvage.store.publishing import faults
from salvage.store.score_log import load_scores
from salvage.store.scoring_records import ScoringPlan


@pytest.fixture
def new(plant):
    return plant.simulate(200, seed=5, start=400).drop(["bad"])


def test_each_row_gets_a_prediction_and_its_confidence(trained, new):
    batch = trained.score(new, {"floor": 70})
    model = load_model(trained.root)
    scores = load_scores(trained.root)
    gaps = new.to_pandas()[model.features].isna()
    assert scores["part"].tolist() == new["part"].to_pylist()
    assert (scores["prediction"] == trained.simulate(200, seed=5)["bad"].to_numpy()).mean() > 0.8
    assert scores["confidence"].tolist() == pytest.approx(100 * (1 - gaps.mean(axis=1)))
    assert scores["missing"].tolist() == [", ".join(gaps.columns[row]) for row in gaps.to_numpy()]
    for filled, missing in zip(scores["filled"], scores["missing"], strict=True):
        assert set(filled.split(", ")) <= {"", *missing.split(", ")}
    assert scores["review"][scores["confidence"] < 70].all()
    assert scores["review"].tolist() == scores["review_reason"].notna().tolist()
    assert (batch.rows, batch.review_rows, set(scores["model"])) == (200, scores["review"].sum(), {model.id})


def test_a_gap_costs_more_weighted_confidence_where_the_model_needs_the_sensor(trained):
    whole = {"a": 1.0, "b": 1.0, "twin": 1.0, "noise": 0.0, "valve": "open"}
    table = pd.DataFrame([whole, whole | {"noise": None}, whole | {"a": None}], index=[7, 8, 9])
    model = load_model(trained.root)
    scores = model.score(table[table.columns[::-1]])
    assert (
        100 == scores["weighted_confidence"][7] >= scores["weighted_confidence"][8] > scores["weighted_confidence"][9]
    )
    pd.testing.assert_frame_equal(model.score(table[:1]), scores[:1])
    assert len(model.score(table[:0])) == 0
    with pytest.raises(InputError, match="none of the model's features"):
        model.score(pd.DataFrame({"other": [1]}))


def test_late_rows_are_scored_and_corrected_ones_are_scored_again(trained, new):
    assert trained.score(new[100:]).rows == 100
    corrected = new.set_column(2, "a", [new["a"].to_numpy() + 1])
    batch = trained.score(corrected)
    assert (batch.rows, batch.rescored_rows) == (200, 100)
    assert trained.score(corrected) == Skipped(reason="no row is new: all 200 have been scored")
    assert sorted(load_scores(trained.root)["part"]) == new["part"].to_pylist()
    assert len(load_scores(trained.root, replaced=True)) == 300


def test_rows_without_time_or_id_are_known_by_their_values(trained, new):
    bare = new.drop(["time", "part"])
    roles = {"time": None, "id": None}
    assert trained.score(bare[:50], **roles).rows == 50
    grown = pa.concat_tables([bare[50:60], bare[:50], bare[:1]]).append_column("bad", [np.ones(61)])
    trained.score(grown.append_column("added", pa.nulls(61, pa.float64())), **roles)
    assert load_scores(trained.root, after=1)["_row"].tolist() == [*range(10), 60]


def test_an_absent_sensor_is_missing_though_it_has_rules(trained, new):
    attempt = trained.plan_scoring(new.drop(["a"]), columns={"a": {"range": [-9, 9]}})
    assert score.publish(attempt).missing["a"] == 200
    assert "a is no longer a column of the source" in score.summary(attempt)[-1]


@pytest.mark.parametrize("limits", [{"min_mean_confidence": 99}, {"floor": 100, "max_review_share": 0.1}])
def test_a_batch_that_fails_is_not_published_and_its_rows_stay_new(trained, new, limits):
    with pytest.raises(GuardError, match=r"mean_confidence|review_share"):
        trained.score(new, limits)
    assert score_log.published(trained.root) == []
    assert trained.score(new).rows == 200


def test_without_a_model_scoring_is_skipped(plant, new):
    assert plant.score(new) == Skipped(reason="no model of plant is promoted yet")


def test_runs_at_once_and_retries_score_each_row_once(trained, new):
    attempts = [trained.plan_scoring(new[:length]) for length in (120, 200, 200)]
    for attempt in attempts:
        score.guard(attempt)
    first = score.publish(attempts[0])
    with ThreadPoolExecutor() as pool:
        later = list(pool.map(score.publish, attempts[1:]))
    assert sorted(getattr(ending, "rows", 0) for ending in later) == [0, 80]
    assert score.publish(attempts[0]) == first
    assert load_scores(trained.root)["part"].tolist() == new["part"].to_pylist()


def test_shards_give_the_same_scores(trained, monkeypatch):
    monkeypatch.setattr(rows, "_WINDOW_CELLS", 1)
    table = trained.simulate(2000, seed=3, start=400)
    found = []
    for cells in 10**9, 4000:
        (trained.root / "scores").remove()
        attempt = trained.plan_scoring(table, cells_per_task=cells)
        shards = len(attempt.load(ScoringPlan).shards)
        score.score_shard(attempt, shards - 1)
        assert len(score.publish(attempt).files) == shards
        found.append(load_scores(trained.root))
    assert shards == 3
    pd.testing.assert_frame_equal(*found, check_exact=True)


def test_rows_that_the_model_learnt_from_are_marked_wherever_they_stand(trained):
    later = trained.simulate(50, start=400)
    attempt = trained.plan_scoring(pa.concat_tables([later, trained.simulate()[100:]]))
    assert score.publish(attempt).trained_rows == 300
    scores = load_scores(trained.root)
    assert scores["part"][scores["trained_on"]].tolist() == [f"P{number}" for number in range(100, 400)]
    assert "was trained on 300 of them" in " ".join(score.summary(attempt))


def test_trained_rows_are_known_by_the_roles_of_the_training(trained):
    assert trained.score(trained.simulate(), id=None).trained_rows == 400
    trained.score(trained.simulate().drop(["time", "part"]), time=None, id=None)
    assert load_scores(trained.root, after=1)["trained_on"].isna().all()


def test_trained_rows_without_time_or_id_are_known_by_their_values(plant):
    table = plant.simulate().drop(["time", "part"])
    roles = {"time": None, "id": None}
    plant.train(table[:300], **roles)
    plant.score(table.drop(["bad"])[100:], **roles)
    assert load_scores(plant.root)["trained_on"].tolist() == [row < 300 for row in range(100, 400)]


def test_the_watermark_stays_in_few_files_and_leaves_no_others(trained, new):
    for stop in range(10, 90, 10):
        batch = trained.score(new[:stop])
        assert batch.rows == 10
    left = [file.relative_to(trained.root) for file in (trained.root / "scores/watermark").children()]
    assert left == [file.path for file in batch.watermark]
    assert len(left) <= 3
    assert verifying.verify_output(trained.root)[1] == []


def test_trimming_spares_the_watermark_of_a_batch_about_to_be_published(trained, new):
    trained.score(new[:10])
    entries = score_log.load_watermark(trained.root).entries
    lost, coming = (watermark.extend(trained.root, [], entries, number)[-1] for number in (1, 2))
    score_log.remove_leftovers(trained.root)
    assert faults(trained.root, [lost, coming]) == [f"{lost.path} is missing"]


@pytest.fixture
def overtake(trained, new, monkeypatch):
    """Has another run publish rows 10 to 50, and so replace the watermark, just before a function's next call."""
    trained.score(new[:10])
    other = trained.plan_scoring(new[:50])

    def before(module, name):
        def overtaken(*arguments):
            monkeypatch.undo()
            score.publish(other)
            return getattr(module, name)(*arguments)

        monkeypatch.setattr(module, name, overtaken)

    return before


@pytest.mark.parametrize("has_planned", [False, True])
def test_a_run_whose_watermark_is_removed_under_it_scores_what_is_left(trained, new, overtake, has_planned):
    attempt = trained.plan_scoring(new) if has_planned else None
    overtake(watermark, "load")
    assert score.publish(attempt or trained.plan_scoring(new)).rows == 150
    assert load_scores(trained.root)["part"].tolist() == new["part"].to_pylist()


def test_verifying_tells_a_replaced_watermark_from_a_lost_one(trained, new, overtake):
    overtake(verifying, "faults")
    assert verifying.verify_output(trained.root)[1] == []
    (trained.root / "scores/watermark").remove()
    assert len(verifying.verify_output(trained.root)[1]) == 1
    with pytest.raises(InputError, match=r"watermark.* is missing"):
        trained.score(new)


def test_imputing_a_source_flags_what_it_fills_and_the_imputer_serves_later_batches(plant):
    table = plant.simulate().append_column("dead", pa.nulls(400, pa.float64()))
    pq.write_table(table, plant.folder / "plant.parquet")
    first = impute(plant.dataset(), plant.root, Connections())
    filled = pd.read_parquet((plant.root / first.file.path).path)
    source = table.to_pandas()
    assert (first.unfilled, first.filled_cells) == (["dead"], source.isna().sum().sum() - 400)
    assert not filled.drop(columns="dead").isna().any().any()
    assert filled["b"].where(source["b"].notna()).equals(source["b"])
    assert [("b" in names) for names in filled["_filled"]] == source["b"].isna().tolist()

    pq.write_table(table[:1].drop(["b"]).set_column(3, "twin", [[2.0]]), plant.folder / "plant.parquet")
    later = impute(plant.dataset(), plant.root, Connections(), first.id)
    assert pq.read_table((plant.root / later.file.path).path)["b"][0].as_py() == pytest.approx(1.6, abs=0.3)


def test_labels_written_as_decimals_rename_no_column(trained):
    trained.score(trained.simulate(20, start=400))
    table = trained.simulate()
    trained.train(table.drop(["bad"]).append_column("bad", table["bad"].cast(pa.float64())), top_k=1)
    trained.score(trained.simulate(20, start=420))
    scores = load_scores(trained.root)
    assert scores["model"].nunique() == 2
    assert (list(scores.filter(like="probability")), scores["prediction"].dtype) == (
        ["probability_0", "probability_1"],
        int,
    )

import pytest

from salvage.core.storage import Connections
from salvage.errors import GuardError
from salvage.pipeline import score, train
from salvage.report import write_report
from salvage.sample import plant
from salvage.store.attempt import Attempt
from salvage.store.training_records import Leaderboard
from tests.prepared import publish
from tests.report.reading import words

SETTINGS = {"time": "time", "top_k": 1, "informative": False}
COLUMNS = ["time", "line", "feed_flow", "steam_flow", "pump_vibration", "infrared_conversion", "reactor_temp"]


def compared(root, **training):
    attempt = train.start(root, estimator="Ridge", **training)
    train.plan(attempt)
    train.compare(attempt)
    return attempt


def scoring(trained, **settings):
    attempt = Attempt.start(trained.root, "score", trained.dataset.updated(scoring=settings))
    score.plan(attempt, Connections())
    return attempt


@pytest.fixture
def root(tmp_path):
    publish(tmp_path, plant(600).select(COLUMNS), target="reactor_temp", **SETTINGS)
    return Connections().locate(tmp_path / "out")


def test_training_and_scoring(root):
    trained = compared(root)
    train.promote(trained)
    board, text = trained.load(Leaderboard), words(trained)
    assert f"Promoted the model {board.chosen}." in text
    assert all(entry.name in text for entry in board.entries)
    assert all(part in text for part in ("95% interval", "Error by confidence", "than the mean", "filled right"))

    refused = scoring(trained, min_mean_confidence=100)
    with pytest.raises(GuardError):
        score.publish(refused)
    assert "A guard failed, so no scores were published." in words(refused)
    assert "Rows by confidence" in words(refused)

    batch = score.publish(scored := scoring(trained, floor=90))
    assert f"Scored 600 new rows, of which {batch.review_rows} need review." in words(scored)
    assert "There was nothing to do. No row is new" in words(scoring(trained))
    assert [write_report(each).name for each in (trained, scored)] == ["train-report.html", "score-report.html"]


def test_a_model_that_waits_for_approval_and_is_rejected(root):
    attempt = compared(root, approval=True)
    assert "awaits approval" in words(attempt, has_ended=False)
    assert "so no model was promoted" in words(attempt)
    train.keep_current(attempt, "admin rejected it")
    assert "It was not promoted: admin rejected it." in words(attempt)


def test_too_few_rows_to_judge_a_model(tmp_path):
    publish(tmp_path, plant(25).select(COLUMNS), target="reactor_temp", **SETTINGS)
    train.promote(attempt := compared(Connections().locate(tmp_path / "out")))
    assert "too little data for an interval" in words(attempt)

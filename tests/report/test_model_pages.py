import numpy as np
import pyarrow as pa
import pytest

from salvage.core.storage import Connections
from salvage.errors import GuardError
from salvage.pipeline import health, score, train
from salvage.report import write_report
from salvage.report.overview import DatasetView, dataset_page, overview_page
from salvage.report.page import attempt_page
from salvage.report.rendering import Link, notice_page
from salvage.report.training import approval_text
from salvage.store import registry
from salvage.store.attempt import Attempt
from salvage.store.training_records import Leaderboard
from salvage.wording import model_name
from tests.report.browsing import assert_usable, chromium, watched_page
from tests.report.reading import text_of, words
from tests.trained import Plant, simulate

MINUTES_IN_A_WEEK = 7 * 24 * 60


@pytest.fixture
def plant(tmp_path):
    return Plant(tmp_path)


def with_column(table, name, values):
    return table.set_column(table.column_names.index(name), name, pa.array(values, table[name].type))


def health_page(plant):
    return dataset_page(DatasetView(health.refresh(plant.root), "", "/", lambda *_: "/"), plant.root)


def test_the_verdict_counts_hits_and_false_alarms_beside_guessing(plant):
    attempt = plant.train(simulate())
    board = attempt.load(Leaderboard)
    alarms = board.alarms
    text = words(attempt)
    assert "Promoted a new model. It is clearly better than guessing." in text
    assert (
        f"catches {alarms.hits} of {alarms.hits + alarms.misses} rows of the class 1, with {alarms.false_alarms} false"
        in text
    )
    assert all(part in text for part in ("where guessing gives 0.5", "Brier score, the mean", "than the mean"))
    assert "roc_auc" not in text
    leaderboard = text[text.index("Leaderboard") :]
    scored = sorted((entry for entry in board.entries if entry.members), key=lambda entry: -entry.reporting.value)
    places = [leaderboard.index(model_name(entry.name)) for entry in scored]
    assert places == sorted(places)
    assert write_report(attempt).name == "train-report.html"


def test_noise_is_never_green_even_if_forced(plant):
    plant.publish(with_column(simulate(), "bad", np.random.default_rng(1).integers(0, 2, 400)))
    for force, headline in (False, "No model was promoted."), (True, "Promoted a new model."):
        attempt = plant.propose(force=force)
        train.promote(attempt)
        assert f"{headline} It is not clearly better than guessing." in words(attempt)
        assert health.refresh(plant.root).last_run("train").state.tone == "warning"


def test_two_waiting_models_a_rejection_and_a_rollback(plant):
    plant.publish(with_column(simulate(), "twin", [*range(300), *[None] * 100]))
    first, second, third = (plant.propose(approval=True) for _ in range(3))
    assert "awaits approval" in words(first, has_ended=False)
    assert "No model is in service" in words(second, has_ended=False)
    assert "so no model was promoted" in words(first)
    request = approval_text(first, "the/tab")
    assert all(part in request for part in ("It catches", "must do without\\: twin", "(the/tab)"))

    train.approve(first, "admin")
    train.promote(first)
    text = words(second, has_ended=False)
    assert "No model is in service" not in text
    assert "In service now" in text
    assert "an approved model is first compared with it" in text

    train.keep_current(third, "admin rejected it")
    assert "It was not promoted: admin rejected it." in words(third)
    train.approve(second, "admin")
    train.promote(second)
    assert health.refresh(plant.root).model.id == second.id
    registry.rollback(plant.root)
    assert health.refresh(plant.root).model.id == first.id
    assert "no longer in service" in words(second)


def test_scoring_names_its_rows_and_its_report_outlasts_a_run_with_nothing_new(plant):
    plant.train(simulate())
    later = simulate(60, seed=1, start=400)
    later = with_column(later, "a", [*later["a"][:59].to_pylist(), None])
    refused = plant.plan_scoring(later, {"min_mean_confidence": 100})
    with pytest.raises(GuardError):
        score.publish(refused)
    assert "A guard failed, so no scores were published." in words(refused)

    batch = plant.score(later)
    text = words(Attempt(plant.root, batch.attempt))
    assert "Scored 60 new rows" in text
    assert "2026-01-01 07:39:00 P459" in text[text.index("Rows for review") :]
    assert batch.reviews[0].review_reason in text
    assert batch.alarms[0].drivers in text[text.index("Alarms") :]

    again = Attempt.start(plant.root, "score", Attempt(plant.root, batch.attempt).dataset)
    score.plan(again, Connections())
    text = text_of(write_report(again).read().decode())
    assert all(part in text for part in ("had nothing to do", "Scored 60 new rows", "P459"))


@pytest.fixture
def watched(plant):
    """A model that scores three weeks, whose labels arrive afterwards. In the last, they turn against it."""
    plant.attempt = plant.train(simulate())
    weeks = [
        simulate(150, seed=week, start=week * MINUTES_IN_A_WEEK, sign=sign) for week, sign in enumerate([1, 1, -1], 1)
    ]
    for count in range(1, 4):
        plant.batch = plant.score(pa.concat_tables(weeks[:count]).drop(["bad"]))
    plant.score(pa.concat_tables(weeks))
    return plant


def test_the_datasets_page_shows_live_accuracy_review_and_drift_over_time(watched):
    page = health_page(watched)
    for section, points in {"accuracy": 3, "review": 3}.items():
        assert page.split(f'id="{section}"')[1].split("</section>")[0].count('class="dot"') == points
    text = text_of(page)
    assert "needs attention. The model does clearly worse than in validation" in text
    assert "live, on 150 labelled rows" in text
    assert "So far the model in service catches" in text
    assert " a: " in text[text.index("Drift of the sensors") :]


@pytest.mark.server
def test_every_kind_of_page_is_accessible(watched, tmp_path):
    view = DatasetView(health.refresh(watched.root), str(watched.root), "/", lambda *_: "/")
    pages = {
        "overview": overview_page([view]),
        "dataset": health_page(watched),
        "train": attempt_page(watched.attempt, has_ended=True),
        "score": attempt_page(Attempt(watched.root, watched.batch.attempt), has_ended=True),
        "notice": notice_page("Your login has expired", "Log in again.", [Link("Log in", "/")]),
    }
    with chromium() as browser, watched_page(browser, tmp_path.as_uri()) as page:
        for name, content in pages.items():
            (tmp_path / f"{name}.html").write_text(content)
            page.goto((tmp_path / f"{name}.html").as_uri())
            page.wait_for_selector("body[data-ready]")
            assert_usable(page)

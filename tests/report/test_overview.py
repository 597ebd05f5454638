from datetime import UTC, datetime

from salvage.report.overview import DatasetView, dataset_page, overview_page
from salvage.store.problems import Problem
from salvage.store.status import RunState, RunSummary, Status
from tests.report.reading import text_of

NEW_YEAR = datetime(2026, 1, 1, tzinfo=UTC)


def view(name, *runs, severity=None):
    """From runs given oldest first."""
    problems = (
        [Problem(kind="any", severity=severity, cause="<b>It is wrong.", fix="Mend it.", since=NEW_YEAR)]
        if severity
        else []
    )
    status = Status(dataset=name, checked=NEW_YEAR, problems=problems, runs=runs[::-1])
    return DatasetView(status, "/out", "/page", lambda *_: "/report")


def run(kind="prepare", is_partial=False, metric=None, **figures):
    state = RunState(phase="finished", tone="good", label="Done", figures=figures, metric=metric)
    return RunSummary(attempt="id", kind=kind, started=NEW_YEAR, is_partial=is_partial, state=state)


def test_errors_come_first_with_cause_fix_and_time():
    text = text_of(overview_page([view("a", run()), view("b", severity="warning"), view("c", severity="error")]))
    assert "3 datasets, of which 2 need attention. c 1 open problem" in text
    assert "<b>It is wrong. Mend it. Error since 2026-01-01 00:00 UTC" in text
    assert text.index("b 1 open problem") < text.index("a No open problem")


def test_a_trend_ends_at_the_newest_full_run():
    runs = [run(missing_share=share) for share in (0.1, 0.3, 0.2)]
    text = text_of(overview_page([view("a", *runs, run(), run(is_partial=True, missing_share=0.9))]))
    assert "Missing share 20% Low 10%, high 30%" in text


def test_scores_of_different_metrics_do_not_share_a_trend():
    trained = view("a", run("train", metric="r2", score=0.9), run("train", metric="neg_mean_squared_error", score=-4.0))
    assert [trend.values for trend in trained.trends] == [[4.0]]
    assert "Mean squared error of promoted models 4 One run so far" in text_of(dataset_page(trained, None))


def test_no_dataset():
    assert "There is no dataset yet" in text_of(overview_page([]))

from datetime import UTC, datetime

from salvage.report.overview import Listed, overview_page
from salvage.report.status import Standing
from tests.report.reading import text_of

FAILED = Standing("bad", "Failed")


def overview(*runs):
    """From (dataset, kind, standing), a day apart. The page is given them newest first."""
    listed = [
        Listed(name, "/out", kind, datetime(2026, 1, day, tzinfo=UTC), standing, "run", "/page")
        for day, (name, kind, standing) in enumerate(runs, 1)
    ]
    return text_of(overview_page(reversed(listed)))


def published(share):
    return Standing("good", "Published", {"missing_share": share})


def test_only_the_last_attempt_of_each_kind_calls_for_attention_and_those_come_first():
    mended = [("mended", "prepare", FAILED), ("mended", "prepare", published(0.1))]
    text = overview(*mended, ("sick", "train", FAILED), ("sick", "prepare", published(0.1)))
    assert "2 datasets, of which 1 needs attention. sick" in text


def test_a_trend_ends_at_the_newest_value_and_skips_failures():
    text = overview(
        *(("a", "prepare", standing) for standing in (published(0.1), published(0.3), published(0.2), FAILED))
    )
    assert "Missing share 20% Low 10%, high 30%" in text


def test_scores_of_different_metrics_do_not_share_a_trend():
    scores = [("r2", 0.9), ("neg_mean_squared_error", -4.0)]
    text = overview(
        *(("a", "train", Standing("good", "Promoted", {"score": score}, metric)) for metric, score in scores)
    )
    assert "Model score (neg_mean_squared_error) -4 One run so far" in text


def test_no_dataset():
    assert "No dataset has run yet" in overview()

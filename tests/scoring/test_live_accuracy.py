import pytest
from sklearn.metrics import roc_auc_score

from salvage.pipeline import describe_scoring
from salvage.store.attempt import Skipped
from salvage.store.scoring_records import LiveAccuracy
from salvage.wording import percent
from tests.scoring.mill import WEEK, Mill, failures, simulate, week


def measured(mill):
    [accuracy] = LiveAccuracy.of(mill.root).models
    return accuracy


def test_labels_that_arrive_later_are_compared_with_the_scores(mill):
    labels = {"labels": {"source": mill.folder / "lab", "tolerance": "1min"}}
    mill.score("0.csv", week(0), **labels)
    assert LiveAccuracy.of(mill.root).models == []
    mill.write("lab/0.csv", week(0)[["time"]].assign(fail=failures(0)))
    assert isinstance(mill.score(**labels), Skipped)

    scores = mill.scores()
    accuracy = measured(mill)
    [period] = accuracy.periods
    is_alarm = scores["prediction"] == 1
    is_failure = failures(0) == 1
    assert period.score.value == pytest.approx(roc_auc_score(failures(0), scores["probability_1"]))
    assert period.score.low < period.score.value < period.score.high
    expected = [(is_alarm & is_failure).sum(), (~is_alarm & is_failure).sum(), (is_alarm & ~is_failure).sum()]
    assert [period.hits, period.misses, period.false_alarms] == expected
    assert (period.rows, period.start.date(), accuracy.has_fallen) == (WEEK, week(0)["time"][0].date(), False)


def test_a_clear_fall_is_an_open_problem_until_the_accuracy_returns(mill):
    mill.score("0.csv", week(0))
    mill.write("history/0.csv", week(0).assign(fail=failures(7)))
    mill.prepare()
    [problem] = mill.problems().values()
    assert (problem.kind, problem.severity) == ("falling_accuracy", "error")
    mill.score("1.csv", week(1).assign(fail=failures(1)))
    assert mill.problems() == {}
    assert [period.score.value > 0.9 for period in measured(mill).periods] == [False, True]


def test_a_fall_shows_though_each_model_is_replaced_before_its_labels_come(mill):
    quick = {"training": {"estimator": "LinearDiscriminantAnalysis"}, "imputation": {"method": "mean"}}
    mill.score("0.csv", week(0))
    mill.write("history/0.csv", week(0).assign(fail=failures(7)))
    mill.train(**quick)
    [problem] = mill.problems().values()
    assert (problem.kind, problem.severity) == ("falling_accuracy", "warning")
    mill.score("1.csv", week(1).assign(fail=failures(1)))
    assert mill.problems() == {}


def test_a_fall_stays_open_though_each_training_lowers_the_validated_score(mill):
    quick = {"training": {"estimator": "LinearDiscriminantAnalysis"}, "imputation": {"method": "mean"}}
    noise = week(0).assign(fail=failures(7))
    mill.score("0.csv", noise[:130].drop(columns="fail"))
    mill.write("history/0.csv", noise[:130])
    (mill.folder / "history/first.csv").unlink()
    mill.train(**quick)
    mill.score("1.csv", noise[130:])
    first, second = LiveAccuracy.of(mill.root).models
    assert second.validated.value < 0.7 < first.validated.value
    [problem] = (problem for problem in mill.problems().values() if problem.kind == "falling_accuracy")
    assert str(first.validated) in problem.cause


def test_a_score_made_after_its_label_changes_no_figure_but_a_corrected_label_does(mill):
    rows = week(0).assign(temp=week(3)["temp"])
    mill.score("0.csv", rows)
    assert mill.score("0.csv", week(0).assign(fail=failures(0))).rescored_rows > 150
    before = measured(mill).overall
    assert before.score.value < 0.8
    mill.score("0.csv", week(0).assign(fail=1 - failures(0)))
    assert measured(mill).overall.score.value == pytest.approx(1 - before.score.value)


def test_rows_that_the_model_learnt_from_do_not_count(mill):
    mill.write("history/0.csv", week(0).assign(fail=failures(0)))
    assert mill.score(scoring={}).trained_rows > 1000
    assert measured(mill).overall.rows == WEEK


def test_the_live_accuracy_of_a_quantity_tells_how_many_labels_lay_inside_the_intervals(tmp_path):
    mill = Mill(tmp_path)
    rows = simulate(0, 2).drop(columns="fail")
    mill.write("history/first.csv", rows[:WEEK])
    mill.train(target="strength", training={"estimator": "Ridge"}, imputation={"method": "mean"})
    drifted = rows[WEEK:].assign(strength=rows["strength"][WEEK:] + 2)
    mill.score("0.csv", drifted, target="strength")
    scores = mill.scores()
    is_inside = drifted["strength"].reset_index(drop=True).between(scores["prediction_low"], scores["prediction_high"])
    assert 0 < is_inside.mean() < 0.9
    [line] = describe_scoring.accuracy(measured(mill))
    assert f"with {percent(is_inside.mean())} inside their 90% intervals" in line

"""Decisions for rare defects, on simulated data."""

import numpy as np
import pytest

from salvage import InputError, load_model
from salvage.settings.training import Training
from salvage.training.alarms import make_metric
from salvage.training.metrics import Metric


@pytest.fixture
def parts(sensors):
    """Pass is 1 and fail is 0. `risk` is the true probability of failing."""
    frame = sensors(6000)
    risk = 1 / (1 + np.exp(4 - 2 * frame["a"]))
    return frame.assign(y=(np.random.default_rng(1).random(6000) > risk).astype(int)), risk


def test_the_rarer_class_is_the_positive_one(learn, sensors):
    frame = sensors(1000).assign(y=(np.random.default_rng(1).random(1000) > 0.05).astype(int))
    decision, card = learn(frame, training={"metric": "average_precision", "estimator": "GaussianNB"})
    assert (decision.cause, card.leaderboard.alarms.positive) == ("guessing", 0)
    assert card.validated_score.value < 0.15


def test_costs_set_the_threshold_on_calibrated_probabilities(learn, parts, plant):
    frame, risk = parts
    _, card = learn(frame[:3000], training={"costs": {"miss": 19, "false_alarm": 1}})
    scores = load_model(plant.root).score(frame[3000:])
    alarms = card.leaderboard.alarms
    assert (alarms.threshold, alarms.threshold_from) == (0.05, "costs")
    assert ((scores["prediction"] == 0) == (scores["probability_0"] >= 0.05)).all()
    assert (scores["probability_0"] - risk[3000:]).abs().mean() < 0.025
    assert alarms.hits + alarms.misses == (frame["y"][1200:3000] == 0).sum()
    assert alarms.hits + alarms.misses + alarms.false_alarms + alarms.correct_rejections == 1800
    assert (alarms.recall, alarms.precision) == pytest.approx((0.83, 0.2), abs=0.08)
    assert all(abs(one.predicted - one.observed) < 0.06 for one in card.leaderboard.calibration if one.rows > 100)
    assert Metric.of_card(card).threshold == 0.05


def test_alarm_share_holds_on_new_rows(learn, parts, plant):
    frame, _ = parts
    learn(frame[:3000], training={"alarm_share": 0.1, "estimator": "LogisticRegression"})
    assert (load_model(plant.root).score(frame[3000:])["prediction"] == 0).mean() == pytest.approx(0.1, abs=0.025)


@pytest.mark.parametrize(
    ("classes", "positive", "position"),
    [([0, 1], 0, 0), ([0, 1], "1.0", 1), (["1", "x"], 1, 0), ([False, True], False, 0), (["a", "b", "c"], "b", 1)],
)
def test_the_positive_class_is_found_however_yaml_typed_it(classes, positive, position):
    metric = make_metric(Training(positive=positive, threshold=0.2), classes, np.arange(12.0) % len(classes))
    answers = np.where(np.arange(len(classes)) == position, [[0.2], [0.19]], 0.4)
    assert (metric.positive, (metric.predict(answers) == position).tolist()) == (position, [True, False])


@pytest.mark.parametrize(
    ("settings", "classes", "message"),
    [
        ({"positive": "fial"}, ["pass", "fail"], "nearest is 'fail'"),
        ({"threshold": 0.3}, [], "threshold is for classes"),
        ({"threshold": 0.3, "alarm_share": 0.1}, [0, 1], "keep one"),
    ],
)
def test_settings_that_cannot_apply_are_refused(settings, classes, message):
    with pytest.raises(InputError, match=message):
        make_metric(Training.parse(settings), classes, np.arange(10.0) % 2)

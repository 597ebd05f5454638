import numpy as np
import pytest
from sklearn import metrics

from salvage import InputError
from salvage.training.leaderboard import bands
from salvage.training.metrics import Metric, Trial

RMSE = Metric("neg_root_mean_squared_error", np.empty(0))


def test_scores_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    target, answers, shares = rng.integers(3, size=200), rng.dirichlet([1, 1, 1], 200).round(12), np.full(3, 1 / 3)
    expected = {
        "roc_auc_ovr": metrics.roc_auc_score(target, answers, multi_class="ovr"),
        "neg_log_loss": -metrics.log_loss(target, answers),
        "f1_macro": metrics.f1_score(target, answers.argmax(axis=1), average="macro"),
    }
    assert {name: Metric(name, shares)(target, answers) for name in expected} == pytest.approx(expected)
    assert np.isfinite(Metric("neg_log_loss", shares)(target[target > 0], answers[target > 0]))


@pytest.mark.parametrize(
    ("name", "classes", "message"),
    [("rocauc", 2, "nearest is 'roc_auc'"), ("f1", 3, "not suit 3 classes"), ("accuracy", 0, "not suit regression")],
)
def test_an_unfit_metric_is_refused(name, classes, message):
    with pytest.raises(InputError, match=message):
        Metric(name, np.ones(classes) / 3).check()


def test_a_rare_class_is_predicted_unless_the_metric_is_accuracy():
    answers, shares = np.array([[0.7, 0.3], [0.99, 0.01]]), np.array([0.98, 0.02])
    assert Metric("roc_auc", shares).predict(answers).tolist() == [1, 0]
    assert Metric("accuracy", shares).predict(answers).tolist() == [0, 0]


def test_intervals_cover_the_truth_though_errors_come_in_runs():
    rng, blocks, hits = np.random.default_rng(0), np.arange(400) // 20, 0
    for _ in range(60):
        errors = rng.normal(0, 0.6, 40).repeat(10) + rng.normal(0, 0.8, 400)
        trial = Trial(RMSE, errors, blocks, np.ones(400, bool))
        found = trial.score(trial.replicates(np.zeros((400, 1))))
        hits += found.low <= -1 <= found.high
    assert hits >= 53


@pytest.mark.parametrize("name", ["r2", "roc_auc"])
def test_knowing_only_each_folds_level_earns_nothing(name):
    folds = np.arange(300) // 100
    level = np.array([0.1, 0.5, 0.9])[folds]
    target = (np.arange(300) % 10 < 10 * level).astype(float)
    answers = level[:, None] if name == "r2" else np.column_stack([1 - level, level])
    metric = Metric(name, np.empty(0) if name == "r2" else np.full(2, 0.5))
    trial = Trial(metric, target, np.arange(300) // 10, np.ones(300, bool), folds)
    assert trial.replicates(answers)[0] == pytest.approx(0 if name == "r2" else 0.5)


def test_bands_keep_equal_confidence_together():
    confidence = np.repeat([20.0, 50, 100], [10, 10, 80])
    found = bands(confidence, np.zeros(100), (100 - confidence)[:, None], RMSE)
    assert [(band.low, band.high, band.rows) for band in found] == [(20, 50, 20), (100, 100, 80)]
    assert found[1].error == 0

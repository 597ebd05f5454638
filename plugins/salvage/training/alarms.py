"""Deciding when a probability becomes an alarm, and counting how that turns out."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from salvage.errors import InputError, unknown_name
from salvage.settings.training import Training
from salvage.store.training_records import Alarms, CalibrationBin, Label
from salvage.training.features import Matrix
from salvage.training.metrics import Metric, default_metric

_CALIBRATION_EDGES = [0.01, 0.03, 0.1, 0.2, 0.4, 0.6, 0.8, 0.95]
"""Finer near 0, where the probabilities of a rare defect lie."""


def make_metric(settings: Training, classes: list[Label], target: Matrix) -> Metric:
    """Return the metric, with the positive class and its threshold. `alarm_share` sets that later, from answers."""
    has_decision = settings.positive is not None or settings.threshold_from is not None
    if has_decision and not classes:
        name = settings.threshold_from or "positive"
        raise InputError(
            f"training.{name} is for classes, but the target is a quantity; remove it, or set training.task"
        )
    shares = np.bincount(target.astype(int), minlength=len(classes)) / len(target) if classes else np.empty(0)
    metric = Metric(settings.metric or default_metric(len(classes)), shares)
    if has_decision or len(classes) == 2:
        rarest = len(classes) - 1 - int(shares[::-1].argmin())  # of equally rare classes, the last
        metric.positive = rarest if settings.positive is None else _position(settings.positive, classes)
        metric.threshold = float(metric.leaning[metric.positive] / metric.leaning.sum())
        if settings.threshold is not None:
            metric.threshold = settings.threshold
        if settings.costs:  # from here on, an alarm is expected to cost less than silence
            metric.threshold = settings.costs.false_alarm / (settings.costs.false_alarm + settings.costs.miss)
    metric.check()
    return metric


def with_alarm_share(metric: Metric, settings: Training, answers: Matrix) -> Metric:
    """Return the metric with the lowest threshold that at most `alarm_share` of these answers reach."""
    if settings.alarm_share is None:
        return metric
    highest_quiet = np.quantile(answers[:, metric.positive], 1 - settings.alarm_share, method="higher")
    return replace(metric, threshold=float(np.nextafter(highest_quiet, np.inf)))


def count_alarms(
    metric: Metric, settings: Training, classes: list[Label], target: Matrix, answers: Matrix
) -> Alarms | None:
    if metric.positive is None or metric.threshold is None:
        return None
    is_alarm = metric.predict(answers) == metric.positive
    is_positive = target == metric.positive
    return Alarms(
        positive=classes[metric.positive],
        threshold=metric.threshold,
        threshold_from=settings.threshold_from or "default",
        hits=(is_alarm & is_positive).sum(),
        misses=(~is_alarm & is_positive).sum(),
        false_alarms=(is_alarm & ~is_positive).sum(),
        correct_rejections=(~is_alarm & ~is_positive).sum(),
    )


def calibration(metric: Metric, target: Matrix, answers: Matrix) -> list[CalibrationBin]:
    """Compare the probability of the positive class, or without one of the likeliest, with how often it came true."""
    if not len(metric.shares):
        return []
    labels = answers.argmax(axis=1) if metric.positive is None else np.full(len(target), metric.positive)
    predicted = answers[np.arange(len(target)), labels]
    bins = np.digitize(predicted, _CALIBRATION_EDGES)
    return [
        CalibrationBin(predicted=predicted[rows].mean(), observed=(target == labels)[rows].mean(), rows=rows.sum())
        for rows in (bins == number for number in np.unique(bins))
    ]


def _position(given: Label, classes: list[Label]) -> int:
    """YAML does not know the target's type, so 1, "1" and "1.0" all name the class 1."""
    spellings: list[Label] = [given, str(given), str(given).lower(), str(given).capitalize()]
    with suppress(ValueError):
        spellings.append(float(given))
    for spelling in spellings:
        if spelling in classes:
            return classes.index(spelling)
    raise InputError(f"training.positive: {unknown_name('class', str(given), list(map(str, classes)))}")

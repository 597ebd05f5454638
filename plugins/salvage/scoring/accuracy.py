"""Live accuracy: how well a model's scores match the labels that came after them."""

from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salvage.core.rows import Rows
from salvage.scoring.model import alarm_flags
from salvage.scoring.uncertainty import COVERAGE
from salvage.store.scoring_records import RECENT_ROWS, Accuracy, ModelAccuracy, PooledAccuracy
from salvage.store.training_records import Estimate, ModelCard
from salvage.training.metrics import Metric, Trial

_DAY = 86_400_000_000
_WEEK = 7 * _DAY
_FIRST_MONDAY = 4 * _DAY
_MAX_PERIODS = 104
_BLOCKS = 10
_RECENT_CLASS_ROWS = 10
_MAX_ROWS = 100_000
"""More rows would sharpen no figure, so they are thinned. The counts are always of all."""
_FALL_SHARE = 0.1
"""A fall counts once it is this share of the validated score, however sure a smaller one is."""
_FALLEN_COVERAGE = COVERAGE - 0.15
_Z = 1.96


def measure(card: ModelCard, labelled: pa.Table, before: ModelAccuracy | None, changed: Rows) -> ModelAccuracy:
    """`labelled` holds the model's scores that have a label. Periods without any of the `changed` times are kept."""
    labelled = labelled.sort_by("time")
    metric = Metric.of_card(card)
    times = np.asarray(labelled["time"])
    weeks = (times - _FIRST_MONDAY) // _WEEK
    changed_weeks = set(np.unique((changed - _FIRST_MONDAY) // _WEEK).tolist())
    kept = {period.start: period for period in before.periods} if before else {}
    periods = []
    for week in np.unique(weeks)[-_MAX_PERIODS:].tolist():
        start = _FIRST_MONDAY + week * _WEEK
        period = None if week in changed_weeks else kept.get(_moment(start))
        first, stop = np.searchsorted(weeks, [week, week + 1])
        periods.append(period or _accuracy(metric, labelled[first:stop], start, start + _WEEK))
    recent = _recent(metric, labelled)
    return ModelAccuracy(
        model=card.id,
        metric=metric.name,
        validated=card.validated_score,
        overall=_accuracy(metric, labelled, times[0], times[-1]),
        recent=recent,
        periods=periods,
        has_fallen=_has_fallen(card, recent, card.validated_score),
        predicts=card.predicts,
    )


def measure_pooled(card: ModelCard, labelled: pa.Table, models: list[ModelAccuracy]) -> PooledAccuracy:
    """`labelled` holds the scores of this model, and of those earlier `models` that predict the same.

    Each training on labels that no model can predict lowers the validated score, until it meets the live one. So the
    scores are held against the best that any of their models showed.
    """
    metric = Metric.of_card(card)
    recent = _recent(metric, labelled.sort_by("time"))
    earlier = [
        model.validated
        for model in models
        if (model.predicts, model.metric) == (card.predicts, metric.name) and model.overall.end >= recent.start
    ]
    validated = max([card.validated_score, *earlier], key=lambda score: -np.inf if score.low is None else score.low)
    return PooledAccuracy(
        predicts=card.predicts,
        metric=metric.name,
        validated=validated,
        recent=recent,
        has_fallen=_has_fallen(card, recent, validated),
    )


def _recent(metric: Metric, labelled: pa.Table) -> Accuracy:
    recent = labelled[_recent_start(labelled, bool(len(metric.shares))) :]
    return _accuracy(metric, recent, recent["time"][0].as_py(), recent["time"][-1].as_py())


def _moment(microseconds: int) -> datetime:
    return pa.scalar(int(microseconds), pa.timestamp("us")).as_py().replace(tzinfo=UTC)


def _recent_start(labelled: pa.Table, has_classes: bool) -> int:
    """Return the first of the last week's rows, or an earlier one if they are too few to judge by."""
    times = np.asarray(labelled["time"])
    # The newest few may have a wrong date.
    newest = times[max(0, len(times) - _RECENT_CLASS_ROWS)]
    start = min(int(np.searchsorted(times, newest - _WEEK + _DAY / 2)), len(times) - RECENT_ROWS)
    if has_classes:
        target = np.asarray(labelled["target"])
        uncommon = np.flatnonzero(target != np.bincount(target.astype(int)).argmax())
        start = min(start, uncommon[-_RECENT_CLASS_ROWS] if len(uncommon) >= _RECENT_CLASS_ROWS else 0)
    return max(0, start)


def _accuracy(metric: Metric, labelled: pa.Table, start: int, end: int) -> Accuracy:
    target = np.asarray(labelled["target"])
    answers = np.asarray(pc.list_flatten(labelled["answers"])).reshape(len(target), -1)
    sample = slice(None, None, -(-len(target) // _MAX_ROWS))
    rows = len(target[sample])
    # Blocks are stretches of time, since rows that lie together err together.
    trial = Trial(metric, target[sample], np.arange(rows) * _BLOCKS // rows, np.ones(rows, bool))
    score = trial.score(trial.replicates(answers[sample]))
    accuracy = Accuracy(start=_moment(start), end=_moment(end), rows=len(target), score=score)
    accuracy.coverage = pc.mean(labelled["is_inside"]).as_py()
    if len(metric.shares):
        predicted = np.asarray(labelled["predicted"])
        is_positive = alarm_flags(metric, target)
        is_alarm = alarm_flags(metric, predicted)
        accuracy.hits = hits = int(np.sum(is_positive & is_alarm))
        accuracy.misses = int(is_positive.sum()) - hits
        accuracy.false_alarms = int(is_alarm.sum()) - hits
        accuracy.recall = _share(hits, int(is_positive.sum()))
        accuracy.precision = _share(hits, int(is_alarm.sum()))
    return accuracy


def _share(count: int, total: int) -> Estimate:
    """Return the share with Wilson's 95% interval."""
    if not total:
        return Estimate()
    center = (count + _Z**2 / 2) / (total + _Z**2)
    margin = _Z * np.sqrt(count * (total - count) / total + _Z**2 / 4) / (total + _Z**2)
    return Estimate(value=count / total, low=max(0, center - margin), high=min(1, center + margin))


def _has_fallen(card: ModelCard, recent: Accuracy, validated: Estimate) -> bool:
    """The ranking of rows can hold while the alarms stop, so for classes the recall counts too."""
    # A calm week lowers r² although the errors are as small as ever.
    if recent.coverage is not None and recent.coverage > _FALLEN_COVERAGE:
        return False
    alarms = card.leaderboard.alarms
    recall = _share(alarms.hits, alarms.hits + alarms.misses) if alarms else Estimate()
    return _is_clearly_below(recent.score, validated) or _is_clearly_below(recent.recall, recall)


def _is_clearly_below(live: Estimate, validated: Estimate) -> bool:
    if live.value is None or live.high is None or validated.value is None:
        return False
    low = validated.value if validated.low is None else validated.low
    return live.high < low and validated.value - live.value > _FALL_SHARE * abs(validated.value)

"""Scoring every candidate on the same out-of-fold rows, and describing the served model."""

import numpy as np

from salvage.store.training_records import Band, Entry, Estimate, Leaderboard, MemberWeight
from salvage.training.alarms import calibration, count_alarms
from salvage.training.data import TrainingData
from salvage.training.features import Matrix
from salvage.training.leaks import find_leaks
from salvage.training.metrics import Metric, default_metric, estimate
from salvage.training.model import FittedModel

SERVED = "ensemble"
_BANDS = 5
_RECENT_SHARES = (1, 0.25, 0.05, 0.01)
"""In a series, the average of the latest labels is a guess too."""
_WEIGHED_ROWS = 2_000


def make_leaderboard(data: TrainingData, entries: list[Entry], model: FittedModel) -> Leaderboard:
    metric = model.metric
    target = data.target[data.judged]
    answers = data.array(SERVED)
    trial = data.trial(metric)
    served = trial.replicates(answers)
    chosen_by_labels = {candidate.name for candidate in data.plan.candidates if candidate.chosen_by_labels}
    for entry in entries:
        if entry.name == SERVED:
            entry.reporting = trial.score(served)
        elif entry.members and entry.name in chosen_by_labels:
            # Its columns were chosen by the labels of all other rows.
            held_out = data.trial(metric, data.is_held_out[data.rows[data.judged]])
            replicates = held_out.replicates(data.array(entry.name))
            entry.reporting = held_out.score(replicates)
            entry.lead = estimate(replicates - held_out.replicates(answers))
        elif entry.members:
            replicates = trial.replicates(data.array(entry.name))
            entry.reporting = trial.score(replicates)
            entry.lead = estimate(replicates - served)
    guesses = _guesses(data)
    missing = np.isnan(data.as_judged(data.judged))[:, data.encoder.positions(model.features)]
    confidence, weighted_confidence = model.confidences(missing)
    ahead = [entry.name for entry in entries if (entry.lead.low or 0) > 0]
    return Leaderboard(
        metric=metric.name,
        entries=sorted(entries, key=lambda entry: np.inf if entry.reporting.value is None else -entry.reporting.value),
        chosen=SERVED,
        reason="its members learn from real values only, and are weighed on rows that they have not learnt from",
        notes=[f"Clearly ahead of it: {', '.join(ahead)}."] if ahead else [],
        error_name="Brier score" if data.classes else "RMSE",
        by_confidence=bands(confidence, target, answers, metric),
        by_weighted_confidence=bands(weighted_confidence, target, answers, metric),
        skill=_skill(data, metric, answers, guesses),
        guess=trial.score(trial.replicates(guesses)),
        members=_member_weights(data, model),
        trailing=list(dict.fromkeys(column.sensor for column in model.derived if column.sensor)),
        corrected=model.correction is not None,
        leaks=find_leaks(data, dict(zip(model.features, model.reliance, strict=True))),
        alarms=count_alarms(metric, data.attempt.dataset.training, model.classes, target, answers),
        calibration=calibration(metric, target, answers),
    )


def _guesses(data: TrainingData) -> Matrix:
    """Return the answers of always guessing the average that each fold knew. In a series, take the best such guess."""
    if data.classes:
        return np.tile(data.plan.class_shares, (len(data.judged), 1))
    options = []
    for share in _RECENT_SHARES if data.folds.is_forward else (1,):
        learnt = [data.target[rows] for rows in data.folds.learns]
        means = np.array([labels[-max(1, round(share * len(labels))) :].mean() for labels in learnt])
        options.append(means[data.folds.fold[data.judged]])
    return min(options, key=lambda guesses: ((guesses - data.target[data.judged]) ** 2).sum())[:, None]


def _skill(data: TrainingData, metric: Metric, answers: Matrix, guesses: Matrix) -> Estimate:
    """Whatever the user's metric, this is 0 for guessing and 1 for perfect answers."""
    trial = data.trial(Metric(default_metric(data.classes), metric.shares))
    if data.classes:
        return estimate(2 * trial.replicates(answers) - 1)
    errors = (answers[:, 0] - trial.target) ** 2
    guessing_errors = (guesses[:, 0] - trial.target) ** 2
    with np.errstate(divide="ignore", invalid="ignore"):
        return estimate(np.array([1 - errors[rows].sum() / guessing_errors[rows].sum() for rows in trial.samples]))


def _member_weights(data: TrainingData, model: FittedModel) -> list[MemberWeight]:
    width = len(data.encoder.names)
    columns = [*data.encoder.positions(model.features), *(width + data.derived.index(one) for one in model.derived)]
    rows = data.judged[:: 1 + len(data.judged) // _WEIGHED_ROWS]
    weights = model.predictor.weights(np.isnan(data.as_judged(rows))[:, columns]).mean(axis=0)
    members = [
        MemberWeight(name=member.name, rows=member.rows, columns=len(member.columns), weight=weight)
        for member, weight in zip(model.predictor.members, weights, strict=True)
    ]
    return sorted(members, key=lambda member: -member.weight)


def bands(confidence: Matrix, target: Matrix, answers: Matrix, metric: Metric) -> list[Band]:
    """Return the error in each fifth of the rows by confidence. Rows of equal confidence stay together."""
    ordered = np.sort(confidence)
    edges = ordered[len(ordered) * np.arange(1, _BANDS) // _BANDS]
    band = np.searchsorted(edges, confidence, "left") + np.searchsorted(edges, confidence, "right")
    wide = np.flatnonzero(np.bincount(band) >= len(band) / 20)  # a narrow band joins the next
    band = wide[np.searchsorted(wide, band).clip(max=len(wide) - 1)]
    return [
        Band(
            low=confidence[rows].min(),
            high=confidence[rows].max(),
            rows=rows.sum(),
            error=metric.error(target[rows], answers[rows]),
            score=estimate(np.array([metric(target[rows], answers[rows])])).value,
        )
        for rows in (band == number for number in np.unique(band))
    ]

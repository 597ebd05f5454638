"""Choosing among the candidates, and judging the choice against the model in service."""

import numpy as np

from salvage.core.keys import is_among
from salvage.store.keys import load_keys
from salvage.store.training_records import (
    Band,
    Decision,
    Entry,
    Estimate,
    ImputerFit,
    Leaderboard,
    ModelCard,
    require_a_feature,
)
from salvage.training.data import TrainingData
from salvage.training.features import Matrix
from salvage.training.metrics import Metric, Trial, estimate
from salvage.training.model import FittedModel
from salvage.training.model_files import open_fitted
from salvage.training.predictor import Predictor

_BANDS = 5
_RELIANCE_ROWS, _RELIANCE_CELLS, _RELIANCE_GROUPS = 100, 10_000_000, 500


def rank(entries: list[Entry], answers: dict[str, Matrix], choosing: Trial, reporting: Trial) -> Leaderboard:
    """The choice rests on the choosing rows alone, so the figures from the reporting rows are not flattered by it."""
    on_choosing = {name: choosing.replicates(given) for name, given in answers.items()}
    on_reporting = {name: reporting.replicates(given) for name, given in answers.items()}
    for entry in (entry for entry in entries if entry.name in answers):
        entry.choosing = choosing.score(on_choosing[entry.name])
        entry.reporting = reporting.score(on_reporting[entry.name])
    ranked = sorted(entries, key=lambda entry: np.inf if entry.choosing.value is None else -entry.choosing.value)
    # On a handful of rows the ranking is chance, and the ensemble, which is listed first, is the safer choice.
    eligible = [entry for entry in (ranked if choosing.is_enough else entries) if not entry.barred]
    chosen, reason = _choose(eligible, on_choosing)
    if chosen is None:
        reason = f"no candidate can be promoted; of {entries[0].name}, {entries[0].barred}"
        if entries[0].members:  # it was fitted, so it lacks a class
            reason += ". Wait for more rows of it, or list it under `missing` if it stands for no label"
    for entry in ranked:
        if chosen and entry is not chosen and entry.name in answers:
            entry.lead = estimate(on_reporting[entry.name] - on_reporting[chosen.name])
    return Leaderboard(
        metric=choosing.metric.name,
        entries=ranked,
        chosen=chosen.name if chosen else None,
        reason=reason,
        notes=_notes(ranked, chosen, reporting, on_reporting[chosen.name]) if chosen else [],
        error_name="Brier score" if len(choosing.metric.shares) else "RMSE",
    )


def _choose(eligible: list[Entry], replicates: dict[str, Matrix]) -> tuple[Entry | None, str]:
    real = next((entry for entry in eligible if entry.kind != "baseline"), None)
    if real is None:
        return next(iter(eligible), None), "it is the best baseline, and no sub-set model can be promoted"
    for baseline in (entry for entry in eligible if entry.kind == "baseline"):
        lead = estimate(replicates[baseline.name] - replicates[real.name])
        if lead.low is not None and lead.low > 0:
            return baseline, f"this baseline is clearly better than {real.name}, the best on real values, by {lead}"
    if real.choosing.low is None:
        return real, "it is trained on real values, and there is too little data to tell whether another is better"
    return real, "it is the best model trained on real values, and no baseline is clearly better"


def _notes(ranked: list[Entry], chosen: Entry, reporting: Trial, replicates: Matrix) -> list[str]:
    if chosen.reporting.low is None:
        return [f"The {reporting.rows.sum():,} reporting rows are too little data to tell how good any model is."]
    notes, metric = [], reporting.metric
    guess = metric.shares if len(metric.shares) else reporting.target[reporting.rows].mean(keepdims=True)
    over_guess = estimate(replicates - reporting.replicates(np.tile(guess, (len(reporting.target), 1))))
    if over_guess.low is not None and over_guess.low <= 0:
        notes.append(f"On the reporting rows, {chosen.name} is not clearly better than one answer for all rows.")
    if ahead := [entry.name for entry in ranked if (entry.lead.low or 0) > 0]:
        notes.append(f"Clearly ahead of it on the reporting rows: {', '.join(ahead)}.")
    if level := [entry.name for entry in ranked if entry.lead.low is not None and entry.lead.spans_zero]:
        notes.append(f"There is too little data to tell it from {', '.join(level)}.")
    return notes


def bands(confidence: Matrix, target: Matrix, answers: Matrix, metric: Metric) -> list[Band]:
    """The error in each fifth of the rows by confidence. Rows of equal confidence stay together."""
    ordered = np.sort(confidence)
    edges = ordered[len(ordered) * np.arange(1, _BANDS) // _BANDS] if len(ordered) else ordered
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


def assemble(material: TrainingData, name: str, fit: ImputerFit) -> FittedModel:
    """The model keeps only the features that its predictor reads."""
    predictor, badness = material.fitted(name), {column["name"]: column["badness"] for column in fit.columns}
    raw, filled = (material.array(f"training_{kind}")[:, predictor.columns] for kind in ("raw", "filled"))
    encoder, predictor = material.encoder.select(predictor.columns), predictor.narrowed()
    return FittedModel(
        encoder=encoder,
        imputer=material.fitted("imputer"),
        predictor=predictor,
        metric=material.fitted("metric"),
        classes=material.plan.classes,
        reliance=_reliance(predictor, raw, filled),
        imputation_error=np.array([badness.get(feature, 1.0) for feature in encoder.names]),
    )


def _reliance(predictor: Predictor, raw: Matrix, filled: Matrix) -> Matrix:
    """How far the answers move when a column takes another of its observed values. Very many columns move in groups."""
    random, width = np.random.default_rng(0), raw.shape[1]
    groups = np.array_split(np.arange(width), min(width, _RELIANCE_GROUPS))
    length = int(np.clip(_RELIANCE_CELLS // (len(groups) * width), 4, _RELIANCE_ROWS))
    trials = np.tile(filled[random.integers(len(raw), size=length)], (len(groups) + 1, 1, 1))
    for trial, group in zip(trials, groups, strict=False):
        for at in group:
            trial[:, at] = random.choice(raw[~np.isnan(raw[:, at]), at], length)
    values = trials.reshape(-1, width)
    answers = predictor.predict_raw_or_filled(values, values).reshape(len(trials), length, -1)
    reliance = np.zeros(width)
    for moved, group in zip(np.abs(answers - answers[-1]).mean(axis=(1, 2)), groups, strict=False):
        reliance[group] = moved / len(group)
    reliance += not reliance.any()
    return reliance / reliance.sum()


def challenge(material: TrainingData, new: ModelCard, current: ModelCard | None) -> Decision:
    """Whether the new model may replace the one in service."""
    if current is None:
        return Decision(outcome="proposed", reason="no model is in service")
    decision = Decision(outcome="kept", reason="", current=current.id)
    if new.as_of < current.as_of:
        decision.reason = "its run is a backfill, or older than that of the model in service"
    elif (new.target, new.plan.task) != (current.target, current.plan.task):
        decision.outcome, decision.reason = "proposed", "the model in service has another target or task"
    elif lost := [label for label in current.plan.classes if label not in new.plan.classes]:
        decision.reason = f"it lacks the class {lost[0]!r} of the model in service; train with force if that is meant"
    else:
        decision.gain, decision.compared_rows = gain, rows = _gain(material, new, current)
        if gain.high is None:
            reason = "there is too little data to tell it from the model in service"
        else:
            verdict = "level with" if gain.spans_zero else "clearly worse than" if gain.high < 0 else "better than"
            reason = f"it is {verdict} the model in service: {new.plan.metric} differs by {gain} on {rows:,} rows"
        decision.outcome, decision.reason = "kept" if (gain.high or 0) < 0 else "proposed", reason
    return decision


def _gain(material: TrainingData, new: ModelCard, current: ModelCard) -> tuple[Estimate, int]:
    """On the held-out rows that the model in service was not trained on either."""
    root, numbers, classes = material.attempt.root, material.array("held_rows"), new.plan.classes
    require_a_feature(current.features, material.table.schema.names, f"the run {new.run}")
    model, answers = open_fitted(root, current), material.array(new.candidate)
    unseen = ~is_among(material.array("held_keys"), load_keys(root, [current.trained_on]))
    wanted, theirs = np.zeros(material.table.rows, bool), np.zeros_like(answers)
    wanted[numbers[unseen]] = True
    places = np.array([classes.index(label) for label in model.classes] or [0])
    for rows, given in model.answer_rows(material.table, wanted, material.plan.dead):
        theirs[np.ix_(np.searchsorted(numbers, rows), places)] = given.values
    trial = Trial(material.fitted("metric"), material.array("held_target"), material.array("held_blocks"), unseen)
    return estimate(trial.replicates(answers) - trial.replicates(theirs)), int(unseen.sum())

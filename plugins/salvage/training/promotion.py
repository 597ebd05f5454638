"""Whether a new model is good enough to serve, and whether it may replace the one in service."""

import json
from dataclasses import replace
from functools import partial

import numpy as np

from salvage.core.tables import Flags
from salvage.errors import InputError
from salvage.store.training_records import Decision, Estimate, ModelCard, require_a_feature
from salvage.training.assembly import assemble
from salvage.training.data import TrainingData
from salvage.training.ensemble import Ensemble, refit
from salvage.training.features import Matrix
from salvage.training.leaderboard import SERVED
from salvage.training.learners import FitError
from salvage.training.members import Fitter
from salvage.training.metrics import Metric, Trial, estimate
from salvage.training.model import FittedModel
from salvage.training.model_files import open_fitted
from salvage.training.trained_rows import trained_flags
from salvage.wording import metric_name

_STANDARD_ERRORS = 2
_YAML_WORDS = ("true", "false", "null")


def refusal(data: TrainingData, card: ModelCard) -> Decision | None:
    """Return why the model is not fit to serve, whatever is in service."""
    dataset = data.attempt.dataset
    board = card.leaderboard
    minimum = dataset.training.min_score
    if board.leaks:
        columns = [leak.column for leak in board.leaks]
        ignore = f"ignore: {_yaml_list([*dataset.ignore, *columns])}"
        accept = f"training: {{accept: {_yaml_list([*dataset.training.accept, *columns])}}}"
        reason = (
            f"the column {columns[0]!r} gives the target away: {board.leaks[0].evidence}. If it is not known at the "
            f"time of scoring, set `{ignore}`. If it is, set `{accept}`"
        )
        return Decision(outcome="kept", cause="leak", reason=reason, setting=ignore)
    learnt = data.target[data.folds.learns.any(axis=0)]
    unseen = [label for at, label in enumerate(card.plan.classes) if at not in learnt]
    if unseen:
        reason = (
            f"only the newest rows have the class {unseen[0]!r}, so no fold can test it. Wait for more rows of it, "
            "or list it under `missing` if it stands for no label"
        )
        return Decision(outcome="kept", cause="unseen_class", reason=reason)
    if board.skill.low is None:
        reason = f"{card.plan.labelled_rows:,} labelled rows are too few to tell it from guessing; label more"
        if card.plan.classes or data.folds.shares_labels:
            reason += ", of each class" if card.plan.classes else " ids"
        return Decision(outcome="kept", cause="too_few_labels", reason=reason)
    score = card.validated_score
    metric = metric_name(card.plan.metric)
    if board.skill.low <= 0:
        reason = (
            f"it is not clearly better than guessing: on rows that it had not seen, it scores {score} in {metric}, "
            f"and always guessing the average scores {Estimate(value=board.guess.value)}"
        )
        return Decision(outcome="kept", cause="guessing", reason=reason)
    if _only_drifts_along(data):
        reason = (
            "it is not clearly better than guessing: on later rows it is worse than each period's own average, and "
            "does not follow the target's changes, so it may only have drifted the same way by chance"
        )
        return Decision(outcome="kept", cause="guessing", reason=reason)
    if minimum is not None and (score.value is None or score.value < minimum):
        reason = f"it scores {score} in {metric}, below the training.min_score of {minimum:g}"
        return Decision(outcome="kept", cause="min_score", reason=reason)
    return None


def _only_drifts_along(data: TrainingData) -> bool:
    """Unrelated series may drift together for months, which no interval allows for. Their steps stay unrelated."""
    if data.classes or not data.folds.is_forward:
        return False
    answers = data.array(SERVED)
    trial = data.trial(Metric("r2", np.empty(0)))
    if trial.replicates(answers)[0] > 0:
        return False
    is_one_fold = np.diff(data.folds.fold[data.judged]) == 0
    agreement = (np.diff(answers[:, 0]) * np.diff(trial.target))[is_one_fold]
    return bool(agreement.sum() <= _STANDARD_ERRORS * np.sqrt((agreement**2).sum()))


def challenge(data: TrainingData, new: ModelCard, current: ModelCard | None) -> Decision:
    """Return whether the new model may replace the one in service."""
    if current is None:
        return Decision(outcome="proposed", reason="it is the first usable model")
    kept = partial(Decision, outcome="kept", current=current.id)
    proposed = partial(Decision, outcome="proposed", current=current.id)
    if new.is_narrowed:
        return kept(cause="backfill", reason="its run was narrowed to a part of the source")
    if new.as_of < current.as_of:
        return kept(cause="backfill", reason="its run is a backfill, or older than that of the model in service")
    if (new.target, new.plan.task) != (current.target, current.plan.task):
        return proposed(reason="the model in service has another target or task")
    barred = current.barred_features(data.attempt.dataset)
    if barred:
        return proposed(reason=f"the model in service reads {barred[0]!r}, which is no longer a feature")
    lost = [label for label in current.plan.classes if label not in new.plan.classes]
    if lost:
        reason = f"it lacks the class {lost[0]!r} of the model in service; train with force if that is meant"
        return kept(cause="lost_class", reason=reason)
    gain, rows = _gain(data, current)
    if gain.high is None:
        reason = "there is too little data to tell it from the model in service"
    else:
        verdict = "level with" if gain.spans_zero else "clearly worse than" if gain.high < 0 else "better than"
        reason = (
            f"it is {verdict} the model in service: {metric_name(new.plan.metric)} differs by {gain} on {rows:,} rows"
        )
    if (gain.high or 0) < 0:
        return kept(cause="worse", reason=reason, gain=gain, compared_rows=rows)
    return proposed(reason=reason, gain=gain, compared_rows=rows)


def _yaml_list(names: list[str]) -> str:
    items = [name if name.isidentifier() and name not in _YAML_WORDS else json.dumps(name) for name in names]
    return f"[{', '.join(items)}]"


def _gain(data: TrainingData, current: ModelCard) -> tuple[Estimate, int]:
    """Return the new model's lead on rows that neither has learnt from, and their number."""
    root = data.attempt.root
    require_a_feature(current.features, data.table.schema.names, f"the run {data.manifest.key}")
    trained = trained_flags(root, current, data.table, data.row_key)
    if trained is None:
        raise InputError("the run lacks the columns by which that model knows its rows")
    # A label that the model in service learnt from one row of an id is no news in another.
    blocks = data.folds.blocks[data.judged]
    is_seen = trained[data.rows[data.judged]]
    if data.folds.shares_labels:
        labels = data.folds.labels[data.judged]
        is_seen = np.isin(labels, labels[is_seen])
    model = data.fitted("model")
    theirs = _answers(data, open_fitted(root, current), ~is_seen)
    trial = replace(data.trial(model.metric, ~is_seen), blocks=_finer_blocks(data, ~is_seen))
    gain = estimate(trial.replicates(data.array(SERVED)) - trial.replicates(theirs))
    if (gain.high or 0) >= 0:
        return gain, int((~is_seen).sum())
    # A fold learns from fewer rows than the model in service did, so it may lose for that reason alone.
    # Judge again on half of the new rows, after learning from all the others.
    unseen = np.flatnonzero(~is_seen)
    if data.folds.is_forward:
        starts = data.folds.start[data.judged]
        is_tested = ~is_seen & (starts >= np.median(starts[unseen]))
    else:
        is_tested = ~is_seen & (blocks % 2 == 0)
    trial = Trial(trial.metric, trial.target, _finer_blocks(data, is_tested), is_tested)
    if not trial.is_enough:
        return Estimate(), int(is_tested.sum())
    judged = np.zeros(len(data.target), bool)
    judged[data.judged[is_tested]] = True
    ensemble = Ensemble.load(data)
    try:
        predictor = refit(Fitter(data), ensemble, data.folds.allowed_for(judged))
    except FitError:
        return gain, len(unseen)
    again = assemble(data, ensemble, predictor, metric=model.metric, imputer=model.imputer, correction=model.correction)
    gain = estimate(trial.replicates(_answers(data, again, is_tested)) - trial.replicates(theirs))
    return gain, int(is_tested.sum())


def _finer_blocks(data: TrainingData, rows: Flags, count: int = 10) -> np.ndarray:
    """The new rows of a series may all lie in one block, so cut them afresh."""
    if not data.folds.is_forward:
        return data.folds.blocks[data.judged]
    starts = data.folds.start[data.judged]
    return np.searchsorted(np.sort(starts[rows]), starts) * count // max(1, rows.sum())


def _answers(data: TrainingData, model: FittedModel, wanted: Flags) -> Matrix:
    """Return a model's answers for some of the judged rows, with a column for each class of the new model."""
    numbers = data.rows[data.judged]
    order = np.argsort(numbers)
    answers = np.zeros((len(numbers), max(1, data.classes)))
    columns = np.array([data.plan.classes.index(label) for label in model.classes] or [0])
    for rows, given in model.answer_rows(data.table, data.table_flags(data.judged[wanted]), data.plan.dead):
        answers[np.ix_(order[np.searchsorted(numbers[order], rows)], columns)] = given.values
    return answers

"""Problems of training, and of the model in service."""

from collections.abc import Iterator
from functools import partial

from salvage.pipeline.health.records import Records
from salvage.store.problems import Problem
from salvage.store.training_records import UNUSABLE, Decision
from salvage.wording import some

_FIXES = {
    "guessing": "Look for sensors that bear on the target, and check that each label is on its own row.",
    "too_few_labels": "Label more rows.",
    "min_score": "Add rows or sensors, or lower training.min_score.",
    "leak": "Ignore the column, or accept it if it is truly known when a row is scored.",
    "unseen_class": "Wait for more labels, or list the word under `missing`.",
}


def problems(records: Records) -> Iterator[Problem]:
    if records.dataset.target:
        yield from _last_training(records)
        yield from _ignored_features(records)
        yield from _waiting_approvals(records)


def _last_training(records: Records) -> Iterator[Problem]:
    """Report why the newest training that ended did not promote, if a person should know."""
    decisions = ((attempt, attempt.find(Decision)) for attempt in records.attempts("train"))
    for attempt, decision in decisions:
        if decision is None or decision.outcome == "proposed" or decision.cause == "backfill":
            continue
        problem = partial(Problem, since=attempt.started, attempt=attempt.id, setting=decision.setting)
        fix = _FIXES.get(decision.cause or "", "Read the training report, and train again.")
        if decision.outcome == "promoted":
            return
        if records.model is None:
            cause = f"No model is in service, so no row is scored. The last one was not promoted: {decision.reason}."
            yield problem(kind="no_model", severity="error", cause=cause, fix=fix)
        elif decision.cause in (*UNUSABLE, "lost_class"):
            cause = f"An older model stays in service, as the last one was not promoted: {decision.reason}."
            yield problem(kind="no_new_model", severity="warning", cause=cause, fix=fix)
        elif decision.cause == "rollback":
            cause = "A rollback keeps new models out of service."
            fix = "Once its cause is gone, run `salvage train --approve`, or trigger salvage_train with force."
            yield problem(kind="rollback", severity="warning", cause=cause, fix=fix)
        return


def _ignored_features(records: Records) -> Iterator[Problem]:
    card = records.model
    barred = card.barred_features(records.dataset) if card else []
    if card and barred:
        yield Problem(
            kind="ignored_feature",
            severity="warning",
            cause=f"The model in service reads {some(barred)}, which the Dataset no longer counts as a feature.",
            fix="Prepare and train again. The next usable model replaces it.",
            since=records.now,
            attempt=card.id,
        )


def _waiting_approvals(records: Records) -> Iterator[Problem]:
    settings = records.dataset.training
    if not settings.approval:
        return
    for attempt in records.attempts("train"):
        if records.now - attempt.started > settings.approval_timeout:
            return
        decision = attempt.find(Decision)
        if decision and decision.outcome == "proposed" and not decision.approved_by:
            yield Problem(
                kind="approval",
                subject=attempt.id,
                severity="warning",
                cause="A new model waits for approval.",
                fix="Approve or reject it under Required Actions in Airflow.",
                since=attempt.started,
                attempt=attempt.id,
            )

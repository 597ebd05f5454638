"""Problems of training, and of the model in service."""

from collections.abc import Iterator

from salvage.pipeline.health.records import Records
from salvage.store.problems import Problem
from salvage.store.training_records import Decision


def problems(records: Records) -> Iterator[Problem]:
    yield from _no_model(records)
    yield from _waiting_approvals(records)


def _no_model(records: Records) -> Iterator[Problem]:
    if records.model is not None or not records.dataset.target:
        return
    found = records.newest("train", Decision)
    if found is None:
        return
    attempt, decision = found
    if decision.outcome == "kept":
        yield Problem(
            kind="no_model",
            severity="error",
            cause=f"No model is in service, so no row is scored. The last one was not promoted: {decision.reason}",
            fix="Read the training report, and train again.",
            since=attempt.started,
            attempt=attempt.id,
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

"""The last attempts of a dataset, and the problems of those that failed."""

from collections.abc import Callable, Iterator
from datetime import timedelta

from salvage.core.display import sentence
from salvage.errors import SalvageError
from salvage.pipeline.health.records import RUNS_PER_KIND, Records
from salvage.pipeline.health.run_state import guard_results, state_of
from salvage.store.attempt import Attempt, Request
from salvage.store.problems import Problem
from salvage.store.status import RunState, RunSummary

LONGEST_RUN = timedelta(days=1)
"""An attempt that has no result after this long is taken to have been killed, where nothing else can tell."""
_ACTIVITIES = {"prepare": "Preparing", "train": "Training", "score": "Scoring"}

HasEnded = Callable[[Attempt, dict[str, str]], bool | None]
"""Given an attempt and its origin, says whether all work on it has ended. None if that is not known."""


def summarize_runs(records: Records, has_ended: HasEnded, changed: str | None) -> list[RunSummary]:
    """Return the last attempts of each kind, newest first. Only those that may have changed are read again."""
    previous = records.previous
    known = {run.attempt: run for run in previous.runs} if previous else {}
    runs = []
    for kind in _ACTIVITIES:
        last = previous.last_run(kind) if previous else None
        for attempt in _last_attempts(records, kind, last):
            run = known.get(attempt.id)
            may_be_cleared = run is last and run is not None and run.state.phase != "finished"
            if run is None or run.state.is_active or may_be_cleared or attempt.id == changed:
                run = _summarize(records, attempt, run, has_ended)
            if run:
                runs.append(run)
    return sorted(runs, key=lambda run: run.attempt, reverse=True)


def problems(records: Records, runs: list[RunSummary]) -> Iterator[Problem]:
    """A failure is open until a later attempt of its kind has a result. One that is still running closes nothing."""
    for kind in _ACTIVITIES if records.dataset.target else ["prepare"]:
        failures = []
        for run in runs:
            if run.kind != kind or run.is_partial:
                continue
            if run.state.has_result:
                break
            if run.failure:
                failures.append(run.failure)
        if failures:
            newest = failures[0]
            yield newest.model_copy(update={"since": min(each.since for each in failures if each.key == newest.key)})


def _last_attempts(records: Records, kind: str, last_full: RunSummary | None) -> list[Attempt]:
    """Return the newest few, and the last full run however many backfills have followed it."""
    attempts = [attempt for attempt in records.recent_attempts if attempt.kind == kind]
    older = [attempt for attempt in attempts[RUNS_PER_KIND:] if last_full and attempt.id == last_full.attempt]
    return attempts[:RUNS_PER_KIND] + older


def _summarize(records: Records, attempt: Attempt, before: RunSummary | None, has_ended: HasEnded) -> RunSummary | None:
    try:
        request = attempt.find(Request)
        if request is None:  # it is being started or removed
            return None
        state = state_of(attempt, has_ended=False)
        if state.is_active and _was_killed(records, attempt, state, before, has_ended(attempt, request.origin)):
            state = state_of(attempt, has_ended=True)
        failure = None
        if state.phase == "running":
            failure = before.failure if before else None
        elif not state.has_result:
            failure = _failure(attempt, state)
        return RunSummary(
            attempt=attempt.id,
            kind=attempt.kind,
            started=attempt.started,
            dag_id=request.origin.get("dag_id"),
            run_id=request.origin.get("run_id"),
            is_partial=not records.is_current(attempt),
            state=state,
            failure=failure,
        )
    except SalvageError as error:
        state = RunState(phase="failed", tone="bad", label="Unreadable")
        failure = _problem(attempt, sentence(f"The last run cannot be read: {error}"), "Run it again.")
        return RunSummary(attempt=attempt.id, kind=attempt.kind, started=attempt.started, state=state, failure=failure)


def _was_killed(
    records: Records, attempt: Attempt, state: RunState, before: RunSummary | None, has_ended: bool | None
) -> bool:
    if has_ended is not None:
        return has_ended
    if before and before.state.phase == "stopped":
        return True
    allowed = LONGEST_RUN
    if state.phase == "waiting":
        allowed += attempt.dataset.training.approval_timeout
    return records.now - attempt.started > allowed


def _failure(attempt: Attempt, state: RunState) -> Problem:
    activity = _ACTIVITIES[attempt.kind]
    if state.phase == "stopped":
        cause = f"{activity} stopped without a reason: it was killed or timed out, or a task beside it failed."
        return _problem(attempt, cause, "Read the log of the run, then run it again.")
    failed_checks = [check for result in guard_results(attempt) for check in result.failures]
    if failed_checks:
        check = failed_checks[0]
        return Problem(
            kind="failed_guard",
            subject=f"{attempt.kind}: {check.name}",
            severity="error",
            cause=sentence(f"A guard failed, so nothing new is published: {check}"),
            fix="Mend the data, or relax the check.",
            setting=check.setting,
            since=attempt.started,
            attempt=attempt.id,
        )
    stage = attempt.stages[-1]
    cause = sentence(f"{activity} failed in the {stage.stage} stage: {stage.error}")
    return _problem(attempt, cause, "Mend the cause, then run it again.")


def _problem(attempt: Attempt, cause: str, fix: str) -> Problem:
    return Problem(
        kind="failed_run",
        subject=attempt.kind,
        severity="error",
        cause=cause,
        fix=fix,
        since=attempt.started,
        attempt=attempt.id,
    )

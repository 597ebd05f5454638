"""Sensors that have stopped reporting."""

import json
from collections.abc import Iterator

from salvage.pipeline.health.records import Records
from salvage.pipeline.health.run_state import publisher
from salvage.pipeline.run import Run
from salvage.profile.summary import Profile
from salvage.store.attempt import Attempt
from salvage.store.problems import Problem

KIND = "dead_sensor"


def problems(records: Records) -> Iterator[Problem]:
    """A sensor is named from the run in which it goes silent until it reports again or is excluded."""
    found = _newest_profile(records)
    if found is None:
        return
    attempt, profile = found
    relied_on = {name for name, share in records.model.reliance.items() if share > 0} if records.model else set()
    still_open = {each.subject for each in records.previous.problems if each.kind == KIND} if records.previous else ()
    was_reporting = _reporting_before(attempt)
    for column in profile.by_column:
        name = column.name
        if not column.is_feature or not column.is_silent or name in records.dataset.exclude:
            continue
        # Without a time column, the last rows of a table need not be its newest.
        has_stopped = column.missing < profile.rows and profile.last_time is not None
        if has_stopped or name in was_reporting or name in still_open:
            reliance = ", and the model in service relies on it" if name in relied_on else ""
            yield Problem(
                kind=KIND,
                subject=name,
                severity="warning",
                cause=f"The sensor {name} has stopped reporting{reliance}.",
                fix="Check the sensor and its export. If it is gone for good, exclude it.",
                setting=f"exclude: {json.dumps([*records.dataset.exclude, name], ensure_ascii=False)}",
                since=attempt.started,
                attempt=attempt.id,
            )


def _newest_profile(records: Records) -> tuple[Attempt, Profile] | None:
    for attempt in records.attempts("prepare"):
        original = publisher(attempt)
        profile = original.find(Profile)
        if profile:
            return original, profile
    return None


def _reporting_before(attempt: Attempt) -> set[str]:
    previous = Run(attempt).previous
    if previous is None:
        return set()
    _, profile = previous
    return {column.name for column in profile.by_column if not column.is_silent}

"""Sensors that have stopped reporting."""

import json
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import product

from salvage.pipeline.health.records import Records
from salvage.pipeline.health.run_state import publisher
from salvage.pipeline.run import Run
from salvage.profile.outages import Outage
from salvage.profile.summary import ColumnProfile, Profile
from salvage.store.attempt import Attempt
from salvage.store.problems import Problem, alias_line

KIND = "dead_sensor"
_MIN_SHARED_RANGE = 0.1
"""Low, since a day under the new name covers only a part of what months did under the old."""
_MAX_PAIRS = 10_000
"""With more, the names would take long to compare, and a likeness would prove little."""


def problems(records: Records) -> Iterator[Problem]:
    """A sensor is named from the run in which it goes silent until it reports again or is excluded."""
    found = _newest_profile(records)
    if found is None:
        return
    attempt, profile = found
    relied_on = {name for name, share in records.model.reliance.items() if share > 0} if records.model else set()
    still_open = {each.subject for each in records.previous.problems if each.kind == KIND} if records.previous else ()
    was_reporting = _reporting_before(attempt)
    successors = _successors(profile)
    for column in profile.by_column:
        name = column.name
        if not column.is_feature or not column.is_silent or name in records.dataset.exclude:
            continue
        # Without a time column, the last rows of a table need not be its newest.
        has_stopped = column.missing < profile.rows and profile.last_time is not None
        if has_stopped or name in was_reporting or name in still_open:
            reliance = ", and the model in service relies on it" if name in relied_on else ""
            fix = "Check the sensor and its export. If it is gone for good, exclude it."
            setting = f"exclude: {json.dumps([*records.dataset.exclude, name], ensure_ascii=False)}"
            successor = successors.get(name)
            if successor:
                fix = f"{successor} appeared in its place. If it is the same sensor, add this line; if not, exclude it."
                setting = alias_line(name, successor)
            yield Problem(
                kind=KIND,
                subject=name,
                severity="warning",
                cause=f"The sensor {name} has stopped reporting{reliance}.",
                fix=fix,
                setting=setting,
                since=attempt.started,
                attempt=attempt.id,
            )


def _successors(profile: Profile) -> dict[str, str]:
    """Pair silent sensors with the columns that may be their new names, the most alike first.

    Scoring suggests a new name too, but only until a model is trained without the sensor.
    """
    features = [column for column in profile.by_column if column.is_feature]
    silent = [column for column in features if column.is_silent]
    starts = [
        (column, outage)
        for column in features
        for outage in column.outages
        if outage.start == profile.first_time and not column.is_silent
    ]
    if len(silent) * len(starts) > _MAX_PAIRS:
        return {}
    pairs = []
    for old, (new, wait) in product(silent, starts):
        overlap = _shared_range(old, new)
        if overlap >= _MIN_SHARED_RANGE and _has_stopped_during(old, wait):
            likeness = overlap + SequenceMatcher(None, old.name.lower(), new.name.lower()).ratio()
            pairs.append((likeness, old.name, new.name))
    successors: dict[str, str] = {}
    for _, old_name, new_name in sorted(pairs, reverse=True):
        if new_name not in successors.values():
            successors.setdefault(old_name, new_name)
    return successors


def _has_stopped_during(column: ColumnProfile, wait: Outage) -> bool:
    stops = (outage.start for outage in column.outages if outage.ongoing and outage.machine == wait.machine)
    stop = next(stops, None)
    return stop is not None and wait.end is not None and stop <= wait.end


def _shared_range(one: ColumnProfile, other: ColumnProfile) -> float:
    """Return the share of their joint range that both columns cover. It is negative for ranges that lie apart."""
    if one.low is None or one.high is None or other.low is None or other.high is None:
        return 0
    joint = max(one.high, other.high) - min(one.low, other.low)
    return (min(one.high, other.high) - max(one.low, other.low)) / joint if joint else 1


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

"""A dataset's health: the problems that are open now, told from small stored records.

The overview, `salvage status` and the watcher's alert all show what `assess` returns. It is stored after each attempt
and each look of the watcher, so that the overview reads one file for each dataset.
"""

import logging
from collections.abc import Callable, Iterable
from datetime import UTC, datetime

from salvage.core.display import sentence
from salvage.core.storage import Connections, Location
from salvage.dataset import Dataset
from salvage.errors import InputError, SalvageError
from salvage.ingest import look
from salvage.pipeline.health import exports, feed, runs, scoring, sensors, source, training
from salvage.pipeline.health.model import served_model
from salvage.pipeline.health.records import MAX_ATTEMPTS, Records, recent_attempts
from salvage.pipeline.health.run_state import PUBLISHED, state_of
from salvage.pipeline.health.runs import HasEnded
from salvage.store.attempt import Attempt
from salvage.store.manifest import Manifest
from salvage.store.problems import Problem
from salvage.store.status import RunSummary, Status

log = logging.getLogger(__name__)


def _not_known(attempt: Attempt, origin: dict[str, str]) -> None:
    return None


def assess(
    dataset: Dataset,
    root: Location,
    *,
    feed_problems: list[Problem] | None = None,
    has_ended: HasEnded = _not_known,
    changed: str | None = None,
) -> Status:
    """Return the dataset's status. Nothing is written.

    :param feed_problems: what a look at the source has just found. With None, the last look's findings stand.
    :param has_ended: tells an attempt that was killed from one that is running.
    :param changed: the id of an attempt that must be read again, because it has just been worked on.
    """
    now = datetime.now(UTC)
    previous = Status.stored(root)
    records = Records(dataset, root, now, previous, trusts_previous=changed is not None)
    status = Status(dataset=dataset.name, checked=now, runs=runs.summarize_runs(records, has_ended, changed))
    if feed_problems is not None:
        status.source_checked = now
    elif previous:
        status.source_checked = previous.source_checked
        feed_problems = _last_feed_problems(previous, status.runs)

    def describe_model(records: Records) -> list[Problem]:
        status.model = served_model(records.root)
        return []

    # Of two problems with one key, the later stands.
    found = [*(feed_problems or []), *runs.problems(records, status.runs), *_unless_damaged(describe_model, records)]
    for find in source.problems, sensors.problems, training.problems, scoring.problems, exports.problems:
        found += _unless_damaged(find, records)
    stopped = {run.attempt for run in status.runs if run.state.phase == "stopped"}
    found = [problem for problem in found if not (problem.kind == "approval" and problem.attempt in stopped)]

    opened = {problem.key: problem.since for problem in previous.at(now).problems} if previous else {}
    for problem in {problem.key: problem for problem in found}.values():
        if problem.kind == "silent_feed":
            status.upcoming.append(problem)
        else:
            since = min(problem.since, opened.get(problem.key, problem.since))
            status.problems.append(problem.model_copy(update={"since": since}))
    return status.at(now)


def store(status: Status, root: Location) -> Status:
    """Save the status for the overview. A folder that may only be read still has a status, so this never fails."""
    try:
        status.save(Status.location(root))
    except OSError:
        log.warning("Could not save the status of %s in %s", status.dataset, root, exc_info=True)
    return status


def check(
    dataset: Dataset,
    root: Location,
    connections: Connections,
    *,
    look_at: Callable[[str, Dataset], list[Problem]] | None = None,
    has_ended: HasEnded = _not_known,
) -> Status:
    """Look at the dataset's sources, then assess and store its status.

    :param look_at: replaces the look. It is given the kind of run and its source, and returns the feed's problems.
    """

    def look_once(kind: str, watched: Dataset) -> list[Problem]:
        return feed.problems(watched, look(watched, root, connections), datetime.now(UTC))

    shared = feed.shared_output(dataset, root)
    if shared:
        return Status.of_problem(dataset.name, shared)
    found: list[Problem] = []
    for kind, watched in feed.watched_sources(dataset, root).items():
        try:
            found += (look_at or look_once)(kind, watched)
        except Exception as error:
            found.append(feed.unreadable("source", watched.title, error))
    return store(assess(dataset, root, feed_problems=found, has_ended=has_ended), root)


def refresh(root: Location) -> Status:
    """Assess and store the status of an output folder, with the settings of its newest run."""
    return store(assess(last_settings(root), root), root)


def refresh_after(attempt: Attempt, has_ended: bool) -> None:
    """Store the status if the attempt has a result or has failed. This never raises, so it hides no other error."""
    try:
        if state_of(attempt, has_ended).phase == "running":
            return
        status = assess(
            last_settings(attempt.root),
            attempt.root,
            has_ended=lambda other, origin: has_ended if other.id == attempt.id else None,
            changed=attempt.id,
        )
        store(status, attempt.root)
    except Exception:
        log.warning("Could not update the status in %s", attempt.root, exc_info=True)


def last_settings(root: Location) -> Dataset:
    """Return the Dataset of the newest full prepare run or, without one, of the newest attempt."""
    attempts = recent_attempts(root, Status.stored(root))
    if not attempts:
        return Dataset.parse(Manifest.of_run(root).settings)
    prepared = [attempt for attempt in attempts if attempt.kind == "prepare"][:MAX_ATTEMPTS]
    for attempt in prepared:
        try:
            if not attempt.is_backfill:
                return attempt.dataset
        except InputError:
            continue  # it is being started or removed
    return attempts[0].dataset


def _last_feed_problems(previous: Status, summaries: list[RunSummary]) -> list[Problem]:
    """What the last look found stands, unless a run has published new data since."""
    looked = previous.source_checked
    for run in summaries:
        if looked and run.started > looked and not run.is_partial and run.state.label.startswith(PUBLISHED):
            return []
    return [problem for problem in previous.problems + previous.upcoming if problem.kind in feed.KINDS]


def _unless_damaged(find: Callable[[Records], Iterable[Problem]], records: Records) -> list[Problem]:
    """A record that cannot be read is a problem of its own, and must not hide the others."""
    try:
        return list(find(records))
    except SalvageError as error:
        return [
            Problem(
                kind="damaged_record",
                severity="error",
                cause=sentence(f"A stored record cannot be read: {error}"),
                fix="Run `salvage verify`, and restore what it names.",
                since=records.now,
            )
        ]

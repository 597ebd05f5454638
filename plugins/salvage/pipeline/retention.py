"""Removing old runs and abandoned attempts.

Nothing is deleted for being absent from a list. A file goes only if its name is one that Salvage gives, and no kept
run, promoted model or running attempt needs it. All of that is read first, so an unreadable record deletes nothing.
"""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from salvage.core.storage import Location
from salvage.ingest import Ingested, prune_parts
from salvage.pipeline.run import Previous, Run
from salvage.store.attempt import Attempt
from salvage.store.manifest import KEY_PATTERN, Manifest
from salvage.store.publishing import Outcome, published_runs
from salvage.store.registry import protected_runs
from salvage.store.training_records import Decision, TrainingRequest

GRACE = timedelta(days=1)
"""An unfinished attempt that is younger than this may still be running, however short the retention."""

_RUN_FILE = re.compile(
    f"runs/(?P<key>{KEY_PATTERN})/"
    r"""
    ( held-out-[0-9a-f]{12}\.parquet
    | subset-\d+-[0-9a-f]{12}\.parquet (/\d{5}-[0-9a-f]{12}\.parquet)?  # one file, or a folder of shards
    | \.[0-9a-f]{12}\.draft )""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class _Needed:
    """What must stay."""

    runs: dict[str, Manifest]
    whole_folders: set[str]
    """The keys of runs whose files no manifest lists: they are being written, or their manifest was lost."""
    attempts: set[str]
    parts: set[str]


def prune(root: Location, retention: timedelta | None, now: datetime | None = None) -> None:
    """Keep what is younger than `retention`, the newest run, and the runs that promoted models came from."""
    if retention is None:
        return
    now = now or datetime.now(UTC)
    # In this order, a file that a concurrent run writes is always seen with its attempt or its manifest.
    run_files = _run_files(root)
    attempts = Attempt.newest_first(root)
    recent = [attempt for attempt in attempts if now - attempt.started <= max(retention, _time_to_finish(attempt))]
    unfinished = [attempt for attempt in recent if not attempt.find(Outcome)]
    runs = published_runs(root)
    needed = _find_needed(root, runs, recent, unfinished, now - retention)

    # A manifest goes before its files, so that no reader meets half a run.
    for run in runs:
        if run.key not in needed.runs:
            _remove_file(Manifest.location(root, run.key))
    listed = {file.path for run in needed.runs.values() for file in run.files}
    for path, key in run_files.items():
        if key not in needed.whole_folders and path not in listed:
            _remove_file(root / path)
    for attempt in attempts:
        if attempt.id not in needed.attempts:
            attempt.folder.remove()
    prune_parts(root, needed.parts, now - max(retention, GRACE))


def _run_files(root: Location) -> dict[str, str]:
    """Return the run's key for each data file that Salvage wrote under `runs`."""
    root.fs.invalidate_cache()
    paths = (Location(root.fs, path).relative_to(root) for path in root.fs.find((root / "runs").path))
    return {match[0]: match["key"] for match in map(_RUN_FILE.fullmatch, paths) if match}


def _find_needed(
    root: Location, runs: list[Manifest], recent: list[Attempt], unfinished: list[Attempt], oldest: datetime
) -> _Needed:
    keys = protected_runs(root) | set(filter(None, map(_run_used_by, recent)))
    kept = {run.key: run for run in runs if run.key in keys or run.published >= oldest}
    newest = Manifest.find(Manifest.location(root))
    if newest:
        kept[newest.key] = newest
    writing = {Run(attempt).key for attempt in unfinished if attempt.kind == "prepare" and attempt.is_done("ingest")}
    ingested = filter(None, (attempt.find(Ingested) for attempt in unfinished))
    tables = [found.table for found in ingested] + [run.table for run in kept.values()]
    return _Needed(
        runs=kept,
        whole_folders=writing | (keys - kept.keys()),
        attempts={attempt.id for attempt in recent} | {run.attempt for run in kept.values()},
        parts={part.path for table in tables for part in table.parts},
    )


def _time_to_finish(attempt: Attempt) -> timedelta:
    decision = attempt.find(Decision) if attempt.kind == "train" else None
    if decision and decision.outcome == "proposed":
        return GRACE + attempt.dataset.training.approval_timeout
    return timedelta(0) if attempt.find(Outcome) else GRACE


def _run_used_by(attempt: Attempt) -> str | None:
    request = attempt.find(TrainingRequest)
    if request:
        return request.run
    found = attempt.find(Outcome) or attempt.find(Previous)
    return found.key if found else None


def _remove_file(file: Location) -> None:
    """Remove one file, and on a disk the folders that this leaves empty."""
    with suppress(FileNotFoundError):
        file.fs.rm_file(file.path)
    folder = file.parent
    with suppress(OSError):  # the folder still holds something
        while file.is_local and folder.name != "runs":
            os.rmdir(folder.path)
            folder = folder.parent

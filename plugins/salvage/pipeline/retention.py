"""Removing old runs and abandoned attempts.

Nothing is deleted for being absent from a list. A file goes only if its name is one that Salvage gives, and no kept
run, promoted model or running attempt needs it. All of that is read first, so an unreadable record deletes nothing.

That reading costs as much as the history is long. So a sweep is made only SWEEPS times in each period of `retention`,
and its cost for each run is the same however many runs that period holds.
"""

import logging
import os
import re
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Self, TypeVar

from salvage.core.storage import Location
from salvage.errors import InputError
from salvage.ingest import Ingested, prune_parts
from salvage.ingest.cache.parts import each
from salvage.pipeline.health import last_settings
from salvage.pipeline.run import Previous, Run
from salvage.store.attempt import Attempt
from salvage.store.manifest import KEY_PATTERN, Manifest
from salvage.store.publishing import Outcome, run_keys
from salvage.store.registry import protected_runs
from salvage.store.sweep import Sweep, last_sweep
from salvage.store.training_records import Decision, TrainingRequest

log = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")

SWEEPS = 20
"""What is due stays for at most a twentieth of `retention` longer, until the first publish after that."""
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


_DRAFT = re.compile(r"\.[0-9a-f]{12}\.draft")
_FOLDERS_OF_RECORDS = ("", "state", "scores", "scores/batches", "scores/upgrades", "models/history")


@dataclass(frozen=True)
class _Run:
    """What a sweep needs of a manifest. Thousands of whole ones, each naming every source file, would fill memory."""

    key: str
    attempt: str
    published: datetime
    files: list[str]

    @classmethod
    def find(cls, root: Location, key: str | None) -> Self | None:
        manifest = Manifest.find(Manifest.location(root, key))
        if manifest is None:
            return None
        files = [sys.intern(file.path) for file in manifest.files]  # runs share most of their parts
        return cls(manifest.key, manifest.attempt, manifest.published, files)


@dataclass(frozen=True)
class _Use:
    """What an attempt needs, for as long as it is kept."""

    attempt: Attempt
    run: str | None
    """The run that it published, repeated, compares with or trains on."""
    may_be_running: bool = False
    writing: str | None = None
    """The run whose files it may be writing."""
    parts: list[str] = field(default_factory=list)


def prune(root: Location, retention: timedelta | None, now: datetime | None = None) -> None:
    """Sweep, unless the last sweep is recent. One that is dated far ahead came from a wrong clock."""
    if retention is None:
        return
    started = now or datetime.now(UTC)
    last = last_sweep(root)
    if last is None or abs(started - last) >= retention / SWEEPS:
        _sweep(root, retention, started)
        Sweep(ended=now or datetime.now(UTC)).save(Sweep.location(root))


def prune_after_scoring(attempt: Attempt) -> None:
    """Scoring can go on for years without a new prepare run, so it prunes too.

    Its Dataset may differ from the one that prepares. Then only what both would remove goes.
    """
    own = attempt.dataset.retention
    if own is None:
        return
    try:
        prepared = last_settings(attempt.root).retention
        if prepared is not None:
            prune(attempt.root, max(own, prepared))
    except InputError as error:
        # A damaged old run must not stop new scores. `salvage verify` reports it.
        log.warning("Retention removes nothing: %s", error)


def _sweep(root: Location, retention: timedelta, now: datetime) -> None:
    """Keep what is younger than `retention`, the newest run, and the runs that promoted models came from."""
    find_use = partial(_find_use, retention=retention, now=now)
    # In this order, a file that a concurrent run writes is always seen with its attempt or its manifest.
    run_files = _run_files(root)
    attempts = Attempt.newest_first(root)
    uses = _each(root, find_use, attempts)
    runs = _each(root, partial(_Run.find, root), run_keys(root))
    # That takes a while, in which an attempt may have taken up an old run again.
    started_since = set(Attempt.newest_first(root)) - set(attempts)
    uses += _each(root, find_use, started_since | {use.attempt for use in uses if use.may_be_running})

    keys = protected_runs(root) | {key for use in uses for key in (use.run, use.writing) if key}
    kept = {run.key: run for run in runs if run.key in keys or run.published >= now - retention}
    newest = _Run.find(root, None)
    if newest:
        kept[newest.key] = newest
    # No manifest lists the files of these runs: they are being written, or their manifest was lost.
    whole_folders = {use.writing for use in uses} | (keys - kept.keys())
    needed = {path for run in kept.values() for path in run.files} | {path for use in uses for path in use.parts}
    kept_attempts = {use.attempt.id for use in uses} | {run.attempt for run in kept.values()}

    # A manifest goes before its files, so that no reader meets half a run.
    _each(root, _remove_file, [Manifest.location(root, run.key) for run in runs if run.key not in kept])
    unneeded = [path for path, key in run_files.items() if key not in whole_folders and path not in needed]
    _each(root, _remove_file, [root / path for path in unneeded])
    _each(root, Location.remove, [attempt.folder for attempt in attempts if attempt.id not in kept_attempts])
    prune_parts(root, needed, now - max(retention, GRACE))
    _remove_drafts(root, now - GRACE)


def _each(root: Location, function: Callable[[T], R | None], items: Iterable[T]) -> list[R]:
    """Return the results that are not None, with as many requests at once as the store takes."""
    return [result for result in each(function, list(items), root.max_requests) if result is not None]


def _run_files(root: Location) -> dict[str, str]:
    """Return the run's key for each data file that Salvage wrote under `runs`."""
    root.fs.invalidate_cache()
    paths = (Location(root.fs, path).relative_to(root) for path in root.fs.find((root / "runs").path))
    return {match[0]: match["key"] for match in map(_RUN_FILE.fullmatch, paths) if match}


def _find_use(attempt: Attempt, retention: timedelta, now: datetime) -> _Use | None:
    """Return None for an attempt that is not kept for its own sake."""
    age = now - attempt.started
    outcome = attempt.find(Outcome) if attempt.kind == "prepare" else None
    if outcome:
        return _Use(attempt, outcome.key) if age <= retention else None
    if age > retention and age > _time_to_finish(attempt):
        return None
    is_young = age <= GRACE
    if attempt.kind == "train":
        request = attempt.find(TrainingRequest)
        return _Use(attempt, request.run if request else None, is_young)
    previous = attempt.find(Previous) if attempt.kind == "prepare" else None
    writing = Run(attempt).key if attempt.kind == "prepare" and attempt.is_done("ingest") else None
    ingested = attempt.find(Ingested)
    parts = [sys.intern(part.path) for part in ingested.table.parts] if ingested else []
    return _Use(attempt, previous.key if previous else None, is_young, writing, parts)


def _time_to_finish(attempt: Attempt) -> timedelta:
    decision = attempt.find(Decision) if attempt.kind == "train" else None
    if decision and decision.outcome == "proposed":
        return GRACE + attempt.dataset.training.approval_timeout
    return GRACE


def _remove_drafts(root: Location, older_than: datetime) -> None:
    """On a disk, a process that is killed while it writes a record leaves the draft of it."""
    for folder in _FOLDERS_OF_RECORDS if root.is_local else ():
        for file in (root / folder).children():
            with suppress(FileNotFoundError):
                if _DRAFT.fullmatch(file.name) and os.path.getmtime(file.path) < older_than.timestamp():
                    os.remove(file.path)


def _remove_file(file: Location) -> None:
    """Remove one file, and on a disk the folders that this leaves empty."""
    with suppress(FileNotFoundError):
        file.fs.rm_file(file.path)
    folder = file.parent
    with suppress(OSError):  # the folder still holds something
        while file.is_local and folder.name != "runs":
            os.rmdir(folder.path)
            folder = folder.parent

"""Removing old runs and abandoned attempts."""

from datetime import UTC, datetime, timedelta

from salvage.core.storage import Location
from salvage.ingest import Ingested, prune_parts
from salvage.pipeline.run import Previous, Run
from salvage.store.attempt import Attempt
from salvage.store.manifest import Manifest
from salvage.store.publishing import Outcome, published_runs
from salvage.store.registry import protected_runs
from salvage.store.training_records import Decision, TrainingRequest

GRACE = timedelta(days=1)
"""An unfinished attempt that is younger than this may still be running, however short the retention."""


def prune(root: Location, retention: timedelta | None, now: datetime | None = None) -> None:
    """Keep what is younger than `retention`, the newest run, and the runs that promoted models came from."""
    if retention is None:
        return
    now = now or datetime.now(UTC)
    # In this order, a folder that a concurrent run writes to is always seen with its attempt or its manifest.
    folders, attempts = (root / "runs").children(), Attempt.newest_first(root)
    recent = [attempt for attempt in attempts if now - attempt.started <= max(retention, _time_to_finish(attempt))]
    unfinished = [attempt for attempt in recent if not attempt.find(Outcome)]
    runs, newest = published_runs(root), Manifest.find(Manifest.location(root))
    keys = protected_runs(root) | {_run_used_by(attempt) for attempt in recent}
    kept = {run.key: run for run in runs if run.key in keys or run == newest or now - run.published <= retention}

    for run in runs:
        if run.key not in kept:
            Manifest.location(root, run.key).remove()  # first, so that no reader meets half a run
    in_progress = {Run(a).key for a in unfinished if a.kind == "prepare" and a.is_done("ingest")}
    for folder in folders:
        if folder.name not in in_progress:
            _clean(root, folder, kept.get(folder.name))
    needed = {attempt.id for attempt in recent} | {run.attempt for run in kept.values()}
    for attempt in attempts:
        if attempt.id not in needed:
            attempt.folder.remove()
    tables = [run.table for run in kept.values()] + [found.table for a in unfinished if (found := a.find(Ingested))]
    prune_parts(root, {part.path for table in tables for part in table.parts}, now - max(retention, GRACE))


def _time_to_finish(attempt: Attempt) -> timedelta:
    if attempt.kind == "train" and (decision := attempt.find(Decision)) and decision.outcome == "proposed":
        return GRACE + attempt.dataset.training.approval_timeout
    return timedelta(0) if attempt.find(Outcome) else GRACE


def _run_used_by(attempt: Attempt) -> str | None:
    if request := attempt.find(TrainingRequest):
        return request.run
    found = attempt.find(Outcome) or attempt.find(Previous)
    return found.key if found else None


def _clean(root: Location, folder: Location, manifest: Manifest | None) -> None:
    """Remove all that the manifest does not name."""
    if manifest is None:
        folder.remove()
        return
    named = {file.path for file in manifest.files} | {subset.path for subset in manifest.subsets}
    for found in folder.children():
        if found.name != "manifest.json" and found.relative_to(root) not in named:
            found.remove()

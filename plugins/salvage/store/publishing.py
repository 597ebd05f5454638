"""Making a run visible, and checking that it is still as it was published."""

import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from salvage.core.records import Record, StoredFile
from salvage.core.storage import Location
from salvage.errors import InputError
from salvage.store.attempt import Attempt
from salvage.store.manifest import KEY_PATTERN, Manifest


class Outcome(Record):
    """The published run that an attempt ended in: its own, or an earlier one of the same data and settings."""

    stored_as = "outcome"

    key: str
    is_backfill: bool


def publish(attempt: Attempt, manifest: Manifest) -> Manifest:
    """Publish unless a run with this key is published already, and return the one that stands."""
    file = Manifest.location(attempt.root, manifest.key)
    for data in manifest.files:
        (attempt.root / data.path).sync()
    if file.create(manifest.to_bytes()):
        file.parent.sync()
    attempt.save(Outcome(key=manifest.key, is_backfill=attempt.is_backfill))
    _mirror_newest(attempt)
    return Manifest.load(file)


def _mirror_newest(publisher: Attempt) -> None:
    # Each publisher looks again after writing, so whatever order they write in, the last one leaves it right.
    mirror = Manifest.location(publisher.root)
    newest = _newest_manifest(publisher)
    while newest and newest != mirror.read():
        mirror.replace(newest)
        newest = _newest_manifest(publisher)


def _newest_manifest(publisher: Attempt) -> bytes | None:
    """Return the manifest of the attempt that started last, since it saw the latest state of the data.

    Attempts before this publisher do not matter: it has overtaken them or, as a backfill, leaves the mirror to them.
    """
    for attempt in Attempt.newest_first(publisher.root, "prepare", oldest=publisher.id):
        outcome = attempt.find(Outcome)
        if outcome and not outcome.is_backfill:
            return Manifest.location(publisher.root, outcome.key).read()
    return None


def run_keys(root: Location) -> list[str]:
    """Return the key of each run's folder, whether or not the run is published."""
    return [folder.name for folder in (root / "runs").children() if re.fullmatch(KEY_PATTERN, folder.name)]


def published_runs(root: Location) -> list[Manifest]:
    """Return the manifest of each published run, oldest first."""
    found = (Manifest.find(Manifest.location(root, key)) for key in run_keys(root))
    return sorted(filter(None, found), key=lambda manifest: manifest.published)


def faults(root: Location, files: Iterable[StoredFile]) -> list[str]:
    """Name each file that is missing or has changed."""

    def fault(file: StoredFile) -> str | None:
        try:
            return None if (root / file.path).checksum() == file.checksum else f"{file.path} has changed"
        except FileNotFoundError:
            return f"{file.path} is missing"

    with ThreadPoolExecutor(4) as pool:
        return list(filter(None, pool.map(fault, files)))


def require_intact(root: Location, files: Iterable[StoredFile]) -> None:
    found = faults(root, files)
    if found:
        more = f" (and {len(found) - 3} more)" if len(found) > 3 else ""
        way_out = "restore from a backup, or delete the run's folder and prepare it again"
        raise InputError(f"in {root}, {'; '.join(found[:3])}{more}; {way_out}")

"""The content of a source's files, known without parsing them and, while they lie unchanged, without reading them."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from salvage.core.records import Record
from salvage.core.storage import Connections, Location, digest
from salvage.ingest.cache.parts import FOLDER, each, recall
from salvage.ingest.discover.listing import Listed, list_files
from salvage.ingest.discover.sql import save_query
from salvage.ingest.results import Look, SkippedFile
from salvage.settings.source import Feed, Source

CLOCK_STEP = 2
"""Seconds. On the coarsest filesystems, two writes this close get the same time."""


class Seen(Record):
    stamp: str
    fingerprint: str
    arrived: float
    """When this content was written, as first seen. Touching the file does not make it newer than its correction."""
    settled: bool


class Memo(Record):
    files: dict[str, Seen]


@dataclass(frozen=True)
class Version:
    """One content of one file."""

    file: Listed
    fingerprint: str
    arrived: float
    rank: int
    """Its place among the names, which decides between files that arrived at the same moment."""
    on_disk: bool
    """False while the file is being overwritten: until that has settled, this earlier content stands."""

    @property
    def content(self) -> str:
        return f"{self.fingerprint} {self.file.partition}"


@dataclass
class Survey:
    listed: list[Listed]
    versions: list[Version] = field(default_factory=list)
    waiting: list[str] = field(default_factory=list)
    skipped: list[SkippedFile] = field(default_factory=list)


def look(source: Source, root: Location, connections: Connections) -> Look:
    """Tell the state of the data. Only new and changed files are read, to hash them; a query is run."""
    found = []
    for feed in source.feeds:
        with survey(feed, root, connections, source.settle, settled_only=True) as seen:
            found.append(seen)
    state = digest(str([sorted({version.content for version in seen.versions}) for seen in found]))
    newest = max((version.arrived for version in found[0].versions), default=0)
    return Look(
        state=state if all(seen.versions for seen in found) else None,
        waiting=[name for seen in found for name in seen.waiting],
        newest=datetime.fromtimestamp(newest, UTC) if newest else None,
    )


@contextmanager
def survey(
    feed: Feed, root: Location, connections: Connections, settle: timedelta, settled_only: bool
) -> Iterator[Survey]:
    """A query's result counts as one file, which lasts as long as the context."""
    memo = root / f"{FOLDER}/seen/{digest(str([feed.source, feed.conn_id, feed.query]))}.json"
    if feed.source is None:
        with tempfile.TemporaryDirectory() as scratch:
            result = Connections().locate(scratch) / "query.parquet"
            save_query(feed, connections, result)
            yield _fingerprint([replace(list_files(result, root)[0], name=feed.title)], memo, 0, settled_only)
        return
    files = list_files(connections.locate(feed.source, feed.conn_id), root)
    # Labels and joined files may arrive in the same folder, or be the source's one file.
    for other in feed.feeds[1:] if isinstance(feed, Source) else ():
        theirs = list_files(connections.locate(other.source, other.conn_id), root) if other.source else []
        taken = {str(file.location) for file in theirs}
        files = [file for file in files if str(file.location) not in taken] or (
            files if files == theirs or len(files) == 1 else []
        )
    yield _fingerprint(files, memo, settle.total_seconds(), settled_only)


def _fingerprint(files: list[Listed], memo_file: Location, settle: float, settled_only: bool) -> Survey:
    memo = recall(Memo, memo_file) or Memo(files={})
    arrivals = {seen.fingerprint: seen.arrived for seen in memo.files.values()}
    now = time.time()
    found = Survey(files)
    kept = {}

    def see(file: Listed) -> Seen | str | None:
        """Return what the file holds, or why it cannot be read, or None while it is being written."""
        age = abs(now - file.modified)  # a file from a clock that runs ahead must not wait for days
        known = memo.files.get(file.name)
        if file.outside:
            return "it is a link that leads outside the source; copy the file in, or name its folder as the source"
        if settled_only and age < settle:
            return None
        try:
            same = known and file.stamp and known.stamp == file.stamp
            fingerprint = known.fingerprint if known and same else file.location.checksum()
        except PermissionError:
            if not file.location.is_local:  # there it is the connection that has failed, not the file
                raise
            return "permission to read it is denied"
        stamp = file.stamp if age >= CLOCK_STEP else ""
        arrived = arrivals.get(fingerprint, file.modified)
        return Seen(stamp=stamp, fingerprint=fingerprint, arrived=arrived, settled=age >= settle)

    threads = files[0].location.max_requests if files else 1
    for file, seen in zip(files, each(see, files, threads), strict=True):
        if isinstance(seen, str):
            found.skipped.append(SkippedFile(name=file.name, reason=f"{file.name}: {seen}"))
        elif seen:
            kept[file.name] = seen
            arrivals[seen.fingerprint] = min(seen.arrived, arrivals.get(seen.fingerprint, seen.arrived))
        else:
            found.waiting.append(file.name)
            known = memo.files.get(file.name)
            if known and known.settled:
                kept[file.name] = known.model_copy()
    waiting = set(found.waiting)
    for rank, file in enumerate(files):
        known = kept.get(file.name)
        if known:
            known.arrived = arrivals[known.fingerprint]
            found.versions.append(Version(file, known.fingerprint, known.arrived, rank, file.name not in waiting))
    if kept != memo.files:
        Memo(files=kept).save(memo_file)
    return found

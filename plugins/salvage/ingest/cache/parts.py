"""Parts, each made once and kept under a key that names all that went into it.

A part is written under a name of its own, and then a record, replaced atomically, points the key at it. A killed or
concurrent writer therefore leaves at worst a file that nothing names, which retention removes.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import Field

from salvage.core.parts import IngestedTable, PartList, Span, conform, open_parquet
from salvage.core.records import Record, StoredFile
from salvage.core.storage import Location, digest, token
from salvage.errors import InputError
from salvage.ingest.discover.listing import modified_at, stamp_now
from salvage.ingest.results import Counts

FOLDER = "parts"
BATCH = "batch"
"""Starts the key of a batch."""
HELD_BYTES = 256 << 20
VERSION = 1
"""Raise this when the same input would give another part or record."""

R = TypeVar("R", bound=Record)


class Member(Record):
    """What sets one file of a batch apart from the others."""

    file: StoredFile
    first_row: int
    start: float
    end: float
    empty: list[str]


class Part(Record):
    file: StoredFile
    arrow_schema: str
    stamp: str = ""
    empty: list[str] = Field(default=[])
    """Columns without any value, whose type means nothing."""
    time: list[str] = Field(default=[])
    start: float | None = None
    end: float | None = None
    undated: int = 0
    untagged: int = 0
    tags: list[str] = Field(default=[])
    marks: list[float] = Field(default=[])
    """In a long part, times that split the readings into equal shares."""
    how: str = ""
    day_first: bool | None = None
    markers: Counts = Field(default={})
    words: Counts = Field(default={})
    renamed: dict[str, str] = Field(default={})
    held: int = 0
    members: list[Member] = Field(default=[])
    """The files of a batch."""
    first_row: int | None = None
    """Set in a member, which is only some rows of its file and has its own key in place of a checksum."""

    def split(self) -> list["Part"]:
        return [self.model_copy(update=vars(member) | {"members": []}) for member in self.members]


class Refusal(Record):
    """Kept so that an unreadable file is not tried at every run."""

    name: str
    reason: str
    ambiguous_dates: bool = False


class Entry(Record):
    outcome: Part | Refusal


class InUse(Record):
    """What the last run with some settings needed."""

    keys: list[str]
    table: list[str]


def each(function: Callable[[Any], Any], items: Sequence[Any], threads: int) -> Iterator[Any]:
    """`map`, several items at a time."""
    if min(threads, len(items)) <= 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(function, items)


def requests(place: Location) -> int:
    """How many to have in flight. On a disk, threads cost more than the waits that they hide."""
    return 1 if place.is_local else 16


def cores() -> int:
    """Each takes memory, so not all of a large machine's."""
    return min(pa.cpu_count(), 4)


def recall(kind: type[R], file: Location) -> R | None:
    """A damaged record is as good as none, since all here can be made again."""
    try:
        return kind.find(file)
    except InputError:
        return None


def remember(record: Record, file: Location) -> None:
    """Like `Record.save`, without waiting for the disk: thousands of files would take minutes."""
    content = record.model_dump_json(exclude_defaults=True).encode()
    if not file.is_local:
        file.replace(content)
        return
    draft = f"{file.path}.{token()}"
    file.make_parents()
    try:
        with open(draft, "wb") as stream:
            stream.write(content)
        os.replace(draft, file.path)
    except BaseException:
        discard(Location(file.fs, draft))
        raise


def discard(file: Location) -> None:
    with suppress(OSError):  # retention takes what is left, and the fault that led here is the one to report
        file.fs.rm_file(file.path)


def write_tables(file: Location, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    # Dictionaries cost more time than they save space on sensor readings.
    repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
    with file.fs.open(file.path, "wb") as stream, pq.ParquetWriter(stream, schema, use_dictionary=repeating) as writer:
        for table in tables:
            if len(table):
                writer.write_table(table)


@dataclass(frozen=True)
class _Table(IngestedTable):
    """Also reads the members of batches, which are named as in `batch.parquet#first row`."""

    held: dict[str, pa.Table]

    def _read(self, span: Span, schema: pa.Schema, size: int) -> Iterator[pa.Table]:
        path, _, first = span.path.partition("#")
        if not first:
            return super()._read(span, schema, size)
        if (batch := self.held.get(path)) is None:
            if sum(table.get_total_buffer_size() for table in list(self.held.values())) > HELD_BYTES:
                self.held.clear()
            with open_parquet(self.root / path) as file:
                batch = self.held[path] = file.read(use_threads=False)
        return iter([conform(batch.slice(int(first), span.rows), schema)])


@dataclass
class Cache:
    root: Location
    used: set[str] = field(default_factory=set)
    held: dict[str, pa.Table] = field(default_factory=dict)

    def key(self, *ingredients: object, prefix: str = "") -> str:
        key = prefix + digest(repr((VERSION, *ingredients)))
        self.used.add(key)
        return key

    def find(self, key: str) -> Part | Refusal | None:
        entry = recall(Entry, self.root / f"{FOLDER}/{key}.json")
        outcome = entry.outcome if entry else None
        if not isinstance(outcome, Part):
            return outcome
        file = self.root / outcome.file.path
        try:
            if (stamp := stamp_now(file)) and stamp == outcome.stamp:
                return outcome
            if file.checksum() != outcome.file.checksum:
                return None
        except FileNotFoundError:
            return None
        outcome.stamp = stamp  # the folder was copied or restored
        self.keep(key, outcome)
        return outcome

    def keep(self, key: str, outcome: Part | Refusal) -> None:
        remember(Entry(outcome=outcome), self.root / f"{FOLDER}/{key}.json")

    def make(self, key: str, write: Callable[[Location], Part]) -> Part:
        file = self.root / f"{FOLDER}/{key}-{token()}.parquet"
        file.make_parents()
        try:
            part = write(file)
            part.stamp = stamp_now(file)
        except BaseException:
            discard(file)
            raise
        self.keep(key, part)
        return part

    def get(self, key: str, write: Callable[[Location], Part]) -> Part:
        found = self.find(key)
        return found if isinstance(found, Part) else self.make(key, write)

    def table(self, schema: pa.Schema, parts: Iterable[Part]) -> IngestedTable:
        files, following = list[StoredFile](), None
        for part in parts:
            file, first = part.file, part.first_row
            if first is not None and (file.path, first) == following:
                files[-1].rows += file.rows
            else:
                files.append(file if first is None else file.model_copy(update={"path": f"{file.path}#{first}"}))
            following = None if first is None else (file.path, first + file.rows)
        return _Table(self.root, PartList.of(schema, files), self.held)

    def member(self, key: str) -> Part | None:
        """Search all batches for one file."""
        records = (file.name.partition(".") for file in (self.root / FOLDER).children())
        for name in (name for name, _, kind in records if name.startswith(BATCH) and kind == "json"):
            batch = self.find(name)
            for part in batch.split() if isinstance(batch, Part) else ():
                if part.file.checksum == key:
                    self.used.add(name)
                    return part
        return None

    def protect(self, settings: str, table: PartList) -> None:
        """Tell retention what the next run with these settings will look for."""
        in_use = InUse(keys=sorted(self.used), table=[part.path for part in table.parts])
        remember(in_use, self.root / f"{FOLDER}/used/{digest(settings)}.json")


def stored_file(cache: Cache, file: Location, rows: int, checksum: str | None = None) -> StoredFile:
    return StoredFile(path=file.relative_to(cache.root), checksum=checksum or file.checksum(), rows=rows)


def prune_parts(root: Location, keep: set[str], older_than: datetime) -> list[str]:
    """Remove the old parts that neither `keep` names nor the next run would use, and return their paths."""
    root.fs.invalidate_cache()
    ages = {path: modified_at(info) for path, info in root.fs.find((root / FOLDER).path, detail=True).items()}
    files = {Location(root.fs, path).relative_to(root): age for path, age in ages.items()}
    old = {path for path, age in files.items() if age < older_than.timestamp()}
    runs = sorted((path for path in files if path.startswith(f"{FOLDER}/used/")), key=files.__getitem__)
    needed, keys = {path for path in files if path.startswith(f"{FOLDER}/seen/") and path.endswith(".json")}, set()
    for path in runs:
        in_use = recall(InUse, root / path)
        if in_use and (path == runs[-1] or path not in old or keep.issuperset(in_use.table)):
            needed |= {path, *in_use.table, *(f"{FOLDER}/{key}.json" for key in in_use.keys)}
            keys.update(in_use.keys)
    attempts = defaultdict(list)
    for path in files:
        if path.endswith(".parquet"):
            attempts[path.removeprefix(f"{FOLDER}/").partition("-")[0]].append(path)
    for key in keys & attempts.keys():
        if len(attempts[key]) == 1:
            needed.update(attempts[key])
        elif (entry := recall(Entry, root / f"{FOLDER}/{key}.json")) and isinstance(entry.outcome, Part):
            needed.add(entry.outcome.file.path)
    removed = sorted(old - needed - keep)
    for path in removed:
        with suppress(FileNotFoundError):
            root.fs.rm_file((root / path).path)
    return [path for path in removed if path.endswith(".parquet")]

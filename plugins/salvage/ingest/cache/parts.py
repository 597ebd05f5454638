"""Parts, each made once and kept under a key that names all that went into it.

A part is written under a name of its own, and then an entry, replaced atomically, points the key at it. A killed or
concurrent writer therefore leaves at worst a file that nothing names, which retention removes. An entry is one line
of JSON. The rows of a tiny part follow that line, in Arrow's IPC form, and have no file of their own.
"""

import base64
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash
from pydantic import Field, ValidationError

from salvage.core.parts import IngestedTable, PartList, Span, conform
from salvage.core.records import Record, StoredFile
from salvage.core.storage import Location, digest, token
from salvage.errors import InputError
from salvage.ingest.discover.listing import stamp_now
from salvage.ingest.read.evidence import Evidence, Form
from salvage.ingest.results import Counts

FOLDER = "parts"
MEMORY_BYTES = 256 << 20
"""Of the rows within entries that a run keeps in memory. Others are read again when they are needed."""
VERSION = 2
"""Raise this when the same input would give another part or entry."""

R = TypeVar("R", bound=Record)


class Part(Record):
    file: StoredFile
    arrow_schema: str
    stamp: str = ""
    empty: list[str] = Field(default_factory=list)
    """Columns without any value, whose type means nothing."""
    time: list[str] = Field(default_factory=list)
    start: float | None = None
    end: float | None = None
    undated: int = 0
    untagged: int = 0
    tags: list[str] = Field(default_factory=list)
    how: str = ""
    notes: list[str] = Field(default_factory=list)
    markers: Counts = Field(default_factory=dict)
    words: Counts = Field(default_factory=dict)
    renamed: dict[str, str] = Field(default_factory=dict)
    evidence: dict[str, Evidence] = Field(default_factory=dict)
    forms: dict[str, Form] = Field(default_factory=dict)
    """Of the columns that are not plain floats."""
    doubts: dict[str, str] = Field(default_factory=dict)
    rows: bytes = Field(default=b"", exclude=True, repr=False)
    """The rows of a tiny part, while they are in memory."""

    @property
    def is_in_entry(self) -> bool:
        return not self.file.path.endswith(".parquet")


class Refusal(Record):
    """Kept so that an unreadable file is not tried at every run."""

    name: str
    reason: str


class Entry(Record):
    part: Part | None = None
    refusal: Refusal | None = None


class InUse(Record):
    """What the last run with some settings needed."""

    keys: list[str]
    table: list[str]


def each(function: Callable[[Any], Any], items: Sequence[Any], threads: int) -> Iterator[Any]:
    """Like `map`, several items at a time."""
    if min(threads, len(items)) <= 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(function, items)


def cores() -> int:
    """Return how many cores to use. Each takes memory, so not all of a large machine's."""
    return min(pa.cpu_count(), 4)


def recall(kind: type[R], file: Location) -> R | None:
    """Return a record. A damaged one is as good as none, since all here can be made again."""
    try:
        return kind.find(file)
    except InputError:
        return None


def remember(record: Record, file: Location, rows: bytes = b"") -> None:
    """Like `Record.save`, without waiting for the disk: thousands of files would take minutes."""
    content = record.model_dump_json().encode() + b"\n" + rows
    if not file.is_local:
        file.replace(content)
        return
    draft = f"{file.path}.{token()}"
    if not os.path.isdir(os.path.dirname(draft)):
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


@lru_cache(64)
def decode_schema(encoded: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(encoded)))


def held_checksum(rows: bytes, arrow_schema: str) -> str:
    return xxhash.xxh3_128_hexdigest(rows + arrow_schema.encode())


def _within(root: Location, name: str) -> Location:
    """Like `root / name` for a name of our own, without the check that would take a tenth of a small file's time."""
    return Location(root.fs, f"{root.path.rstrip('/')}/{name}")


def read_entry(root: Location, key: str) -> Part | Refusal | None:
    """Return what a key points at, or None if its entry is absent or damaged."""
    file = _within(root, f"{FOLDER}/{key}.entry")
    content = None if file.is_local and not os.path.exists(file.path) else file.read()
    record, _, rows = (content or b"").partition(b"\n")
    try:
        entry = Entry.model_validate_json(record) if record else Entry()
    except ValidationError:
        return None
    if entry.part and entry.part.is_in_entry:
        entry.part.rows = rows
        return entry.part if held_checksum(rows, entry.part.arrow_schema) == entry.part.file.checksum else None
    return entry.part or entry.refusal


@dataclass(frozen=True)
class _Table(IngestedTable):
    """Also reads the parts that lie within their entries."""

    in_entries: dict[str, Part]

    def _read(self, span: Span, schema: pa.Schema, size: int) -> Iterator[pa.Table]:
        part = self.in_entries.get(span.path)
        if part is None:
            return super()._read(span, schema, size)
        rows = part.rows or ((self.root / span.path).read() or b"").partition(b"\n")[2]
        batch = pa.ipc.read_record_batch(pa.py_buffer(rows), decode_schema(part.arrow_schema))
        return iter([conform(pa.Table.from_batches([batch]), schema)])


@dataclass
class Cache:
    root: Location
    used: set[str] = field(default_factory=set)
    bytes_in_memory: int = 0

    def key(self, *ingredients: object) -> str:
        key = digest(repr((VERSION, *ingredients)))
        self.used.add(key)
        return key

    def find(self, key: str) -> Part | Refusal | None:
        part = read_entry(self.root, key)
        if not isinstance(part, Part):
            return part
        if part.is_in_entry:
            return self._within_memory(part)
        file = self.root / part.file.path
        try:
            stamp = stamp_now(file)
            if stamp and stamp == part.stamp:
                return part
            if file.checksum() != part.file.checksum:
                return None
        except FileNotFoundError:
            return None
        part.stamp = stamp  # the folder was copied or restored
        self.keep(key, part)
        return part

    def keep(self, key: str, outcome: Part | Refusal) -> None:
        file = _within(self.root, f"{FOLDER}/{key}.entry")
        if isinstance(outcome, Part):
            remember(Entry(part=outcome), file, outcome.rows)
        else:
            remember(Entry(refusal=outcome), file)

    @contextmanager
    def draft(self, key: str) -> Iterator[Location]:
        """Give the place for a new part's file, and remove the file if writing it fails."""
        file = _within(self.root, f"{FOLDER}/{key}-{token()}.parquet")
        if not os.path.isdir(os.path.dirname(file.path)):
            file.make_parents()
        try:
            yield file
        except BaseException:
            discard(file)
            raise

    def add(self, key: str, part: Part) -> Part:
        """Point the key at a new part, which has either written its draft or holds its rows."""
        if part.rows:
            part.file.path = f"{FOLDER}/{key}.entry"
        else:
            part.stamp = stamp_now(self.root / part.file.path)
        self.keep(key, part)
        return self._within_memory(part)

    def get(self, key: str, write: Callable[[Location], Part]) -> Part:
        found = self.find(key)
        if isinstance(found, Part):
            return found
        with self.draft(key) as file:
            part = write(file)
        return self.add(key, part)

    def table(self, schema: pa.Schema, parts: Iterable[Part]) -> IngestedTable:
        parts = list(parts)
        in_entries = {part.file.path: part for part in parts if part.is_in_entry}
        return _Table(self.root, PartList.of(schema, [part.file for part in parts]), in_entries)

    def protect(self, settings: str, table: PartList) -> None:
        """Tell retention what the next run with these settings will look for."""
        in_use = InUse(keys=sorted(self.used), table=[part.path for part in table.parts])
        remember(in_use, self.root / f"{FOLDER}/used/{digest(settings)}.json")

    def _within_memory(self, part: Part) -> Part:
        self.bytes_in_memory += len(part.rows)
        if self.bytes_in_memory > MEMORY_BYTES:
            part.rows = b""
        return part


def stored_file(cache: Cache, file: Location, rows: int, checksum: str | None = None) -> StoredFile:
    return StoredFile(path=file.relative_to(cache.root), checksum=checksum or file.checksum(), rows=rows)

"""Parts, each made once and kept under a key that names all that went into it.

A part is written under a name of its own, and then an entry points the key at it. A killed or concurrent writer
therefore leaves at worst a file that nothing names, which retention removes, or a damaged entry, which counts as none.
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
from pydantic import Field

from salvage.core.parts import IngestedTable, PartList, Span, conform
from salvage.core.records import Record, StoredFile
from salvage.core.storage import Location, digest, token
from salvage.errors import InputError
from salvage.ingest.discover.listing import stamp_now
from salvage.ingest.read import FileReading

FOLDER = "parts"
VERSION = 3
"""Raise this when the same input would give another part or entry."""

R = TypeVar("R", bound=Record)


class Part(FileReading):
    """What later runs need to know of a part without opening it."""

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
    rows: str = Field(default="", repr=False)
    """The rows of a tiny part, which has no file of its own: Arrow's IPC form in base64."""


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


def recall(kind: type[R], file: Location) -> R | None:
    """Return a record. A damaged one is as good as none, since all here can be made again."""
    try:
        return kind.find(file)
    except InputError:
        return None


@lru_cache(64)
def decode_schema(encoded: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(encoded)))


@dataclass(frozen=True)
class _Table(IngestedTable):
    """Also reads the tiny parts."""

    tiny: dict[str, Part]

    def _read(self, span: Span, schema: pa.Schema, size: int) -> Iterator[pa.Table]:
        part = self.tiny.get(span.path)
        if part is None:
            return super()._read(span, schema, size)
        batch = pa.ipc.read_record_batch(pa.py_buffer(base64.b64decode(part.rows)), decode_schema(part.arrow_schema))
        return iter([conform(pa.Table.from_batches([batch]), schema)])


@dataclass
class Cache:
    root: Location
    used: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._place("entry").make_parents()

    def key(self, *ingredients: object) -> str:
        key = digest(repr((VERSION, *ingredients)))
        self.used.add(key)
        return key

    def find(self, key: str) -> Part | Refusal | None:
        """Return what a key points at, unless it is absent or damaged."""
        entry = self.entry(key)
        part = entry and entry.part
        if not part:
            return entry.refusal if entry else None
        if part.rows:
            return part if digest(part.rows + part.arrow_schema) == part.file.checksum else None
        with suppress(FileNotFoundError):
            file = self.root / part.file.path
            if part.stamp and part.stamp == stamp_now(file):
                return part
            if file.checksum() == part.file.checksum:  # the folder was copied or restored
                return self.add(key, part)
        return None

    def entry(self, key: str) -> Entry | None:
        file = self._place(f"{key}.entry")
        return None if file.is_local and not os.path.exists(file.path) else recall(Entry, file)

    def add(self, key: str, part: Part) -> Part:
        """Point the key at a part, which has either written its draft or holds its rows."""
        part.stamp = "" if part.rows else stamp_now(self.root / part.file.path)
        self.keep(key, Entry(part=part))
        return part

    def keep(self, key: str, entry: Entry) -> None:
        """Unlike `Record.save`, this does not wait for the disk: thousands of files would take minutes."""
        file = self._place(f"{key}.entry")
        with (open if file.is_local else file.fs.open)(file.path, "wb") as stream:
            stream.write(entry.model_dump_json().encode())

    @contextmanager
    def draft(self, key: str) -> Iterator[Location]:
        """Give the place for a new part's file, and remove the file if writing it fails."""
        file = self._place(f"{key}-{token()}.parquet")
        try:
            yield file
        except BaseException:
            with suppress(OSError):  # retention takes what is left, and the fault that led here is the one to report
                file.fs.rm_file(file.path)
            raise

    def table(self, schema: pa.Schema, parts: Iterable[Part]) -> IngestedTable:
        parts = list(parts)
        tiny = {part.file.path: part for part in parts if part.rows}
        return _Table(self.root, PartList.of(schema, [part.file for part in parts]), tiny)

    def protect(self, settings: str, table: PartList) -> None:
        """Tell retention what the next run with these settings will look for."""
        in_use = InUse(keys=sorted(self.used), table=[part.path for part in table.parts])
        in_use.save(self._place(f"used/{digest(settings)}.json"))

    def _place(self, name: str) -> Location:
        """Like `/` for a name of our own, without the check that would take a tenth of a small file's time."""
        return Location(self.root.fs, f"{self.root.path.rstrip('/')}/{FOLDER}/{name}")

"""Files on their way into the cache."""

import logging
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from salvage.core.storage import Connections, Location
from salvage.errors import InputError, require_columns
from salvage.ingest.cache.parts import Cache, Entry, Part, Refusal
from salvage.ingest.cache.schema import types_of
from salvage.ingest.cache.writing import PartWriter
from salvage.ingest.discover.fingerprints import Version
from salvage.ingest.discover.listing import printable, stamp_now
from salvage.ingest.discover.table_formats import save_snapshot
from salvage.ingest.read import Converter, FileReading, as_refusal, open_table
from salvage.ingest.read.evidence import Form, RulesByColumn
from salvage.ingest.read.parquet import ParquetTable
from salvage.ingest.read.small_texts import split_together
from salvage.ingest.transform.long_columns import layout_of
from salvage.settings.source import Source

LARGE_BYTES = 150_000_000

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FileJob:
    source: Source
    cache: Cache
    rules: RulesByColumn
    version: Version
    key: str
    fixed: Mapping[str, Form]
    """The forms that override the file's own."""
    constants: Mapping[str, pa.Scalar]
    """The columns that its folders add."""


def parse_in_turn(jobs: Sequence[FileJob]) -> list[Part | Refusal | None]:
    """Take each step for all files before the next, and return the outcomes. Each file is still judged alone.

    Reading a file runs more code than the processor's caches hold, so this is almost twice as fast for small files.
    """
    with ExitStack() as scratch:
        return _take_steps([_Parse(job, scratch) for job in jobs])


def _take_steps(files: list["_Parse"]) -> list[Part | Refusal | None]:
    for step in (_Parse.open, _Parse.start):
        for file in files:
            file.take(step)
    started = [file for file in files if not file.outcome]
    for place, table in split_together([(file.converter.block, file.converter.plain) for file in started]).items():
        started[place].first = table
    for step in (_Parse.survey, _Parse.decide, _Parse.write, _Parse.keep):
        for file in files:
            file.take(step)
    return [file.outcome for file in files]


class _Parse:
    def __init__(self, job: FileJob, scratch: ExitStack) -> None:
        self.job = job
        self.file = job.version.file
        self.scratch = scratch
        self.first: pa.Table | None = None
        self.outcome: Part | Refusal | None = None

    def take(self, step: Callable[["_Parse"], None]) -> None:
        """Take one step, unless the file has its outcome."""
        try:
            if not self.outcome:
                step(self)
        except Exception as error:
            self._require_unchanged()  # or a refusal would be kept against content that did not cause it
            reason = printable(str(as_refusal(error)))
            self.outcome = Refusal(name=self.file.name, reason=f"{self.file.name}: {reason}")
            # A broken transfer can look like a damaged file, and a missing extra can be installed.
            if self.file.location.is_local and self.job.cache.root.is_local and not self.file.table_format:
                self.job.cache.keep(self.job.key, Entry(refusal=self.outcome))

    def open(self) -> None:
        location = self.file.location
        if self.file.table_format:
            folder = self.scratch.enter_context(tempfile.TemporaryDirectory())
            location = save_snapshot(self.file, Connections().locate(folder))
        self.raw = open_table(location, self.job.rules.options)

    def start(self) -> None:
        job = self.job
        raw = self.raw
        if isinstance(raw, ParquetTable) and not job.constants:
            reading = raw.reading_as_it_stands(job.rules, job.fixed)
            if reading:
                checksum = None if self.file.table_format else job.version.fingerprint
                self._write(lambda draft: (self._writer(draft, raw.schema).copy(raw, checksum), reading))
                self.keep()
                return
        self.converter = Converter(raw, job.rules, job.fixed)

    def survey(self) -> None:
        self.converter.survey(self.first)

    def decide(self) -> None:
        self.converter.decide()

    def write(self) -> None:
        self._write(lambda draft: self.converter.convert(partial(self._write_tables, draft)))

    def keep(self) -> None:
        part = self.job.cache.add(self.job.key, self.part)
        how = "; ".join([part.how, *part.notes])
        log.info("Read %s: %d rows, %d columns; %s", self.file.name, part.file.rows, len(types_of(part)), how)
        self.outcome = part

    def _write(self, write: Callable[[Location], tuple[Part, FileReading]]) -> None:
        with self.job.cache.draft(self.job.key) as draft:
            part, reading = write(draft)
            self._require_unchanged()
            _require_readings(part)
        self.part = part.model_copy(update=vars(reading))

    def _write_tables(self, draft: Location, tables: Iterator[pa.Table]) -> Part:
        tables = map(self._with_constants, tables)
        first = next(tables)
        return self._writer(draft, first.schema).hold_or_write(first, tables, self.file.size > LARGE_BYTES)

    def _writer(self, draft: Location, schema: pa.Schema) -> PartWriter:
        layout = layout_of(self.job.source, schema.names)
        return PartWriter(draft, schema, layout.time if layout else self.job.source.time, layout)

    def _with_constants(self, table: pa.Table) -> pa.Table:
        for name, cell in self.job.constants.items():
            if name not in table.column_names:
                table = table.append_column(name, pa.repeat(cell, len(table)))
        return table

    def _require_unchanged(self) -> None:
        file = self.file
        if file.table_format:  # a snapshot does not change
            return
        is_stamped = stamp_now(file.location) == file.stamp
        if not (is_stamped and (file.stamp or file.location.checksum() == self.job.version.fingerprint)):
            raise OSError(f"{file.name} changed while it was read; run again once it is written")


def _require_readings(part: Part) -> None:
    if not types_of(part):
        raise InputError("it is empty; export it again")
    if not part.file.rows:
        raise InputError("it has columns but no rows; export it again")
    require_columns(part.time, types_of(part), "time")
    if part.untagged == part.file.rows:
        raise InputError("it holds no readings; export it again")

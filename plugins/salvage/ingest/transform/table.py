"""The table that one step hands to the next: cached parts, with their common schema and key."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from salvage.core.keys import Keys, RowKey, hashes
from salvage.core.parts import IngestedTable
from salvage.core.storage import Location
from salvage.core.time import timeline
from salvage.ingest.cache.describe import describe
from salvage.ingest.cache.parsing import Parsed
from salvage.ingest.cache.parts import Cache, Part, write_tables
from salvage.ingest.cache.schema import types_of, unite
from salvage.ingest.results import Counts, Findings
from salvage.ingest.transform.columns import Rows
from salvage.ingest.transform.long_columns import Layout, layout_of
from salvage.settings.source import Source

VERSION = 2
"""Raise this when a step would make another part from the same input."""
# A smaller part is read whole, without a look at its row groups.
_SEEK_ROWS = 100_000
_CALENDAR = {"year", "quarter", "month", "week", "day", "hour", "date", "dt", "ds"}


@dataclass(frozen=True)
class CachedTable:
    cache: Cache
    schema: pa.Schema
    parts: Sequence[Part]
    key: RowKey
    layout: Layout | None = None
    """Set while the table is long."""
    calendar: Sequence[str] = ()
    """The partition keys that divide time, such as `date` or `month`, and name no machine."""

    @classmethod
    def of(cls, cache: Cache, files: Sequence[Parsed], source: Source, machine: Sequence[str]) -> Self:
        """Return the files as they were parsed. Those columns of `machine` that they have join the key."""
        parts = [file.part for file in files]
        schema = unite(parts, [source.id, source.group, *machine])
        layout = layout_of(source, schema.names)
        roles = source.model_copy(update={"time": layout.time if layout else source.time})
        partitions = list(dict.fromkeys(name for file in files for name in file.version.file.partition))
        calendar = [
            name
            for name in partitions
            if name != source.group and (name.lower() in _CALENDAR or pa.types.is_date(schema.field(name).type))
        ]
        table = cls(cache, schema, parts, RowKey.of(roles), layout, calendar)
        # Beside a timestamp, a date says nothing new. Beside an id or a time of day, it may tell two rows apart.
        names = dict.fromkeys([*partitions, *(name for name in machine if name in schema.names)])
        is_dated = pa.types.is_timestamp(table.time_type) and not pa.types.is_time(schema.field(roles.time[0]).type)
        return replace(table, key=RowKey.of(roles, [name for name in names if not (is_dated and name in calendar)]))

    def without_unused(self, findings: Findings) -> Self:
        """Leave out the columns of a long table that its pivot does not read."""
        layout = self.layout
        if layout is None:
            return self
        schema = self.fields(filter(None, [*self.key.columns, layout.tag, layout.value, layout.quality]))
        unused = [name for name in self.schema.names if name not in schema.names]
        if unused:
            findings.notes.append(f"pivoting leaves out the column(s) {', '.join(unused)}")
        return replace(self, schema=schema.set(schema.get_field_index(layout.tag), pa.field(layout.tag, pa.string())))

    @cached_property
    def time_type(self) -> pa.DataType:
        """The type of the rows' times, or null without any."""
        empty = pa.table({name: pa.nulls(0, self.schema.field(name).type) for name in self.key.time})
        return timeline(empty, self.key.time).type if self.key.time else pa.null()

    @property
    def rows(self) -> int:
        return sum(part.file.rows for part in self.parts)

    @property
    def identity(self) -> list[str]:
        """The columns that name a row: its key's, and in a long table the tag."""
        return self.key.columns + ([self.layout.tag] if self.layout else [])

    def hashes(self, rows: pa.Table) -> Keys:
        """Return a number for each row that is equal where the `identity` is."""
        keys = self.key.hashes(rows)
        return keys + hashes(rows[self.layout.tag]) if self.layout else keys

    def with_parts(self, parts: Iterable[Part]) -> Self:
        return replace(self, parts=[part for part in parts if part.file.rows])

    def fields(self, names: Iterable[str]) -> pa.Schema:
        return pa.schema([self.schema.field(name) for name in dict.fromkeys(names)])

    def columns_of(self, part: Part) -> list[str]:
        """Return the table's columns that this part stores."""
        return [name for name in types_of(part) if self.schema.get_field_index(name) >= 0]

    def open(self, part: Part | None = None, names: Iterable[str] | None = None) -> IngestedTable:
        """Open one part or all, with some columns or all."""
        return self.cache.table(self.schema if names is None else self.fields(names), [part] if part else self.parts)

    def write(
        self, inputs: object, make: Callable[[], tuple[pa.Schema, Iterable[pa.Table]]], counts: Counts | None = None
    ) -> Part:
        """Return the part that `make` gives, calling it only if no run has cached one for these `inputs`.

        What `make` adds to `counts` is kept as the part's markers.
        """

        def write(file: Location) -> Part:
            write_tables(file, *make())
            part = describe(self.cache, file, self.key.time, self.layout)
            part.markers = counts or {}
            return part

        return self.cache.get(self.cache.key(VERSION, inputs, self.key.time, self.layout), write)


def fingerprint(schema: pa.Schema) -> str:
    return str(schema.serialize().hex())


class Cursor:
    """Takes rows from a table by their numbers, holding one batch. It is quickest when they come in order."""

    def __init__(self, table: IngestedTable) -> None:
        self.table = table
        self.spans = list(table.spans(_SEEK_ROWS))
        self.offsets = np.array([span.offset for span in self.spans])
        self.span = -1
        self.batches: Iterator[tuple[int, pa.Table]] = iter(())
        self.offset = 0
        self.batch = pa.table({})

    def take(self, rows: Rows) -> pa.Table:
        distinct, places = np.unique(rows, return_inverse=True)
        pieces = list(self.pieces(distinct)) or [self.table.schema.empty_table()]
        return pa.concat_tables(pieces).take(places)

    def pieces(self, rows: Rows) -> Iterator[pa.Table]:
        """Yield these rows, which must be ascending, a batch at a time."""
        while len(rows):
            self._seek(rows[0])
            count = int(np.searchsorted(rows, self.offset + len(self.batch)))
            if rows[count - 1] - rows[0] == count - 1:
                yield self.batch.slice(rows[0] - self.offset, count)
            else:
                yield self.batch.take(rows[:count] - self.offset)
            rows = rows[count:]

    def _seek(self, row: int) -> None:
        span = int(np.searchsorted(self.offsets, row, "right")) - 1
        if span != self.span or row < self.offset:
            self.span = span
            self.batches = self.table.batches(None, [self.spans[span]])
            self.offset, self.batch = next(self.batches)
        while row >= self.offset + len(self.batch):
            self.offset, self.batch = next(self.batches)

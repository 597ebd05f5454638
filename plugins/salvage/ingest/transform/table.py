"""The table that one step hands to the next: cached parts, with their common schema and key."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, starmap
from typing import Self

import numpy as np
import pyarrow as pa
import xxhash

from salvage.core.keys import RowKey
from salvage.core.parts import IngestedTable
from salvage.core.storage import Location
from salvage.core.tables import Integers
from salvage.core.time import timeline
from salvage.ingest.cache.parsing import Parsed
from salvage.ingest.cache.parts import Cache, Part
from salvage.ingest.cache.schema import types_of, unite
from salvage.ingest.cache.writing import PartWriter, cached_part
from salvage.ingest.results import Counts
from salvage.ingest.transform.long_columns import Layout, layout_of
from salvage.settings.source import Source

VERSION = 4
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
    layout: Layout | None
    """Set while the table is long."""
    calendar: Sequence[str]
    """The partition keys that divide time, such as `date` or `month`, and name no machine."""

    @classmethod
    def of(cls, cache: Cache, files: Sequence[Parsed], source: Source, machine: Sequence[str]) -> Self:
        """Return the files as they were parsed. Those columns of `machine` that they have join the key."""
        parts = [file.part for file in files]
        schema = unite(parts, [source.id, source.group, *machine])
        layout = layout_of(source, schema.names)
        roles = source.model_copy(update={"time": layout.time if layout else source.time})
        partitions = dict.fromkeys(name for file in files for name in file.version.file.partition)
        dates = [name for name in partitions if name.lower() in _CALENDAR or pa.types.is_date(schema.field(name).type)]
        table = cls(cache, schema, parts, RowKey.of(roles), layout, [name for name in dates if name != source.group])
        # Beside a timestamp, a date says nothing new. Beside an id or a time of day, it may tell two rows apart.
        is_dated = table.has_clock and not pa.types.is_time(schema.field(roles.time[0]).type)
        names = partitions | dict.fromkeys(name for name in machine if name in schema.names)
        return replace(table, key=RowKey.of(roles, [name for name in names if not (is_dated and name in dates)]))

    @cached_property
    def time_type(self) -> pa.DataType:
        """The type of the rows' times, or null without any."""
        empty = pa.table({name: pa.nulls(0, self.schema.field(name).type) for name in self.key.time})
        return timeline(empty, self.key.time).type if self.key.time else pa.null()

    @property
    def has_clock(self) -> bool:
        """Whether the rows' times are dates and times, and not numbers."""
        return bool(pa.types.is_timestamp(self.time_type))

    @cached_property
    def offsets(self) -> Integers:
        """The number of each part's first row, and lastly the number of rows."""
        return np.cumsum([0, *(part.file.rows for part in self.parts)])

    @property
    def rows(self) -> int:
        return int(self.offsets[-1])

    def part_of(self, rows: Integers) -> Integers:
        return np.searchsorted(self.offsets, rows, "right") - 1

    def with_parts(self, parts: Iterable[Part]) -> Self:
        return replace(self, parts=[part for part in parts if part.file.rows])

    def select(self, names: Iterable[str]) -> Self:
        return replace(self, schema=pa.schema([self.schema.field(name) for name in dict.fromkeys(names)]))

    def columns_of(self, part: Part) -> list[str]:
        """Return the table's columns that this part stores."""
        return [name for name in types_of(part) if self.schema.get_field_index(name) >= 0]

    def open(self, part: Part | None = None) -> IngestedTable:
        """Open one part, or all."""
        return self.cache.table(self.schema, [part] if part else self.parts)

    def write(self, tables: Iterator[pa.Table], *inputs: object, **counts: Counts) -> Part:
        """Return the part that holds `tables`, which are only made if no run has cached a part for these `inputs`.

        What is added to `counts` while they are made is kept in the part's fields of those names.
        """

        def write(file: Location) -> Part:
            first = next(tables)
            writer = PartWriter(file, first.schema, self.key.time, self.layout)
            return writer.write(chain([first], tables)).model_copy(update=counts)

        hashed = [
            xxhash.xxh3_128_hexdigest(each.tobytes()) if isinstance(each, np.ndarray) else each for each in inputs
        ]
        return cached_part(self.cache, self.cache.key(VERSION, hashed, self.key.time, self.layout), write)

    def rewrite(
        self, part: Part, edit: Callable[[int, pa.Table], pa.Table], *inputs: object, also: Iterable[str] = ()
    ) -> Part:
        """Return a part of what `edit` makes of each batch of this one, given the number of the batch's first row.

        Batches have the part's own columns, and those in `also`. `inputs` is all else that the edit depends on.
        """
        own = self.select([*self.columns_of(part), *also]).open(part)
        return self.write(starmap(edit, own.batches()), own.stored.fingerprint, *inputs)


class Cursor:
    """Takes rows from a table by their numbers, holding one batch. It is quickest when they come in order."""

    def __init__(self, table: CachedTable) -> None:
        self.table = table.open()
        self.spans = list(self.table.spans(_SEEK_ROWS))
        self.offsets = np.array([span.offset for span in self.spans])
        self.offset = -1
        self.batch = pa.table({})

    def take(self, rows: Integers) -> pa.Table:
        distinct, places = np.unique(rows, return_inverse=True)
        return pa.concat_tables(list(self.pieces(distinct)) or [self.table.schema.empty_table()]).take(places)

    def pieces(self, rows: Integers) -> Iterator[pa.Table]:
        """Yield these rows, which must be ascending, a batch at a time."""
        while len(rows):
            span = int(np.searchsorted(self.offsets, rows[0], "right")) - 1
            if rows[0] < self.offset or self.offsets[span] > self.offset + len(self.batch):
                self.batches = self.table.batches(None, self.spans[span:])
                self.offset, self.batch = next(self.batches)
            while rows[0] >= self.offset + len(self.batch):
                self.offset, self.batch = next(self.batches)
            own, rows = np.split(rows, [np.searchsorted(rows, self.offset + len(self.batch))])
            yield take_ascending(self.batch, own - self.offset)


def take_ascending(table: pa.Table, rows: Integers) -> pa.Table:
    """Take these rows, without a copy if they are neighbours."""
    is_slice = len(rows) and rows[-1] - rows[0] == len(rows) - 1
    return table.slice(rows[0], len(rows)) if is_slice else table.take(rows)

"""The ingested table: an ordered list of Parquet parts, read in bounded batches."""

import base64
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from math import log2

import pyarrow as pa
import pyarrow.parquet as pq

from salvage.core.records import Record, StoredFile
from salvage.core.storage import Location, digest
from salvage.core.tables import without_views

BATCH_CELLS = 16_000_000
"""About 128 MB of floats: enough to hide the fixed cost of each column in a batch."""
THREAD_CELLS = 100_000
"""Fewer are read sooner than a thread starts."""
MAX_SHARDS = 1000
"""Airflow maps a task over 1,024 items at most, by default."""


class PartList(Record):
    """What is stored of an ingested table. Rows are numbered from 0 through the parts in order."""

    arrow_schema: str
    """Arrow's IPC form in base64. A part may lack columns, or hold them in a type that casts to this one."""
    parts: list[StoredFile]

    @classmethod
    def of(cls, schema: pa.Schema, parts: list[StoredFile]) -> "PartList":
        return cls(arrow_schema=base64.b64encode(schema.remove_metadata().serialize()).decode(), parts=parts)

    @property
    def fingerprint(self) -> str:
        return digest(" ".join([self.arrow_schema, *(part.checksum for part in self.parts)]))


@dataclass(frozen=True)
class Span:
    """Consecutive rows of one part: all of it, or some of its row groups."""

    path: str
    offset: int
    rows: int
    row_groups: list[int] | None = None


def open_parquet(file: Location) -> pq.ParquetFile:
    file.fs.invalidate_cache()
    # Buffered reading keeps memory at a batch's size even where the file is one huge row group.
    return pq.ParquetFile(file.path, filesystem=file.fs, pre_buffer=False, buffer_size=1 << 14)


@dataclass(frozen=True)
class IngestedTable:
    root: Location
    stored: PartList

    @cached_property
    def schema(self) -> pa.Schema:
        stored = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(self.stored.arrow_schema)))
        if all(kind == without_views(kind) for kind in set(stored.types)):
            return stored
        return pa.schema(field.with_type(without_views(field.type)) for field in stored)

    @cached_property
    def rows(self) -> int:
        return sum(part.rows for part in self.stored.parts)

    def spans(self, most_rows: int | None = None) -> Iterator[Span]:
        """Cover the table in order. A part above `most_rows` is cut into its row groups."""
        offset = 0
        for part in self.stored.parts:
            if most_rows is None or part.rows <= most_rows:
                yield Span(part.path, offset, part.rows)
                offset += part.rows
                continue
            with open_parquet(self.root / part.path) as file:
                sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
            for group, rows in enumerate(sizes):
                yield Span(part.path, offset, rows, [group])
                offset += rows

    def shards(self, cells_per_task: int) -> list[list[Span]]:
        """Cut the table into runs of spans, each about one task's work."""
        rows = max(cells_per_task // max(1, len(self.schema)), self.rows // MAX_SHARDS + 1)
        if self.rows <= rows:
            return [list(self.spans())]
        return [list(spans) for _, spans in groupby(self.spans(rows), lambda span: span.offset // rows)]

    def batches(
        self, columns: Sequence[str] | None = None, spans: Sequence[Span] | None = None, in_chunks: bool = False
    ) -> Iterator[tuple[int, pa.Table]]:
        """Yield the number of each batch's first row, and the batch. The next is read while this one is used.

        With `in_chunks`, a batch of several small parts is not copied into one array for each column.
        """
        batches = (
            (offset, batch if in_chunks else batch.combine_chunks()) for offset, batch in self._joined(columns, spans)
        )
        if self.rows * len(self.schema) < THREAD_CELLS:
            yield from batches
            return
        with ThreadPoolExecutor(1) as reader:
            coming = reader.submit(next, batches, None)
            while (batch := coming.result()) is not None:
                coming = reader.submit(next, batches, None)
                yield batch

    def _joined(self, columns: Sequence[str] | None, spans: Sequence[Span] | None) -> Iterator[tuple[int, pa.Table]]:
        """Small parts are joined, since each batch costs time for every column."""
        schema = self._schema_of(columns)
        # A power of two wastes no memory.
        size = 1 << min(20, max(10, round(log2(BATCH_CELLS / max(1, len(schema))))))
        spans = list(self.spans()) if spans is None else spans
        offset = spans[0].offset if spans else 0
        waiting = []
        rows = 0
        for span in spans:
            unread = span.rows
            for batch in self._read(span, schema, size):
                waiting.append(batch)
                rows += len(batch)
                unread -= len(batch)
                # The rest of a large span goes alone, so that the next one's batches need no copying.
                if rows >= size // 2 or (not unread and span.rows >= size // 2):
                    yield offset, pa.concat_tables(waiting)
                    offset += rows
                    waiting = []
                    rows = 0
        if rows:
            yield offset, pa.concat_tables(waiting)

    def read(self, columns: Sequence[str] | None = None) -> pa.Table:
        """Return whole columns in memory."""
        return pa.concat_tables(
            [batch for _, batch in self.batches(columns)] or [self._schema_of(columns).empty_table()]
        )

    def _schema_of(self, columns: Sequence[str] | None) -> pa.Schema:
        return self.schema if columns is None else pa.schema([self.schema.field(name) for name in columns])

    def _read(self, span: Span, schema: pa.Schema, size: int) -> Iterator[pa.Table]:
        with open_parquet(self.root / span.path) as file:
            stored = file.schema_arrow.names
            present = set(stored)
            # A part without any wanted column still has rows, so some column must be read.
            names = [name for name in schema.names if name in present] or stored[:1]
            for batch in file.iter_batches(size, span.row_groups, None if names == stored else names):
                yield conform(pa.Table.from_batches([batch]), schema)


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Align columns by name: absent ones are null, and others are cast."""
    if table.schema.equals(schema):
        return table.replace_schema_metadata()
    present = dict(zip(table.column_names, table.columns, strict=True))

    def aligned(field: pa.Field) -> pa.Array | pa.ChunkedArray:
        column = present.get(field.name)
        if column is None or column.null_count == len(column):
            return pa.nulls(len(table), field.type)
        return column.cast(field.type, safe=False)  # ingest has chosen the type, and reported the change

    return pa.table(list(map(aligned, schema)), schema=schema)

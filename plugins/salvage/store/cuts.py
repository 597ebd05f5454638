"""Writing all the sub-sets of a table in one pass over it."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from salvage.core.arrays import from_numpy
from salvage.core.parts import IngestedTable, Span
from salvage.core.records import StoredFile
from salvage.core.storage import Location
from salvage.core.tables import Flags, Floats
from salvage.store.parquet.chunks import FLOAT_TYPES
from salvage.store.parquet.writer import ChunkWriter, write_row_groups
from salvage.store.subsets import CONFIDENCE, ROW

_HELD_BYTES = 220_000_000
"""Each row group repeats its columns' dictionaries, so short ones make files larger and slower to write."""
_HELD_ROWS = 1 << 19
_LONG_COLUMN = 8_000
"""In a shorter row group, few readings repeat, and the fixed cost of each column outweighs that of its cells."""
_MANY_FLOATS = 5_000_000
"""Arrow encodes fewer in less time than loading the kernels takes."""
_MAX_THREADS = 8

_RowGroups = Iterator[tuple[slice, pa.Table]]


@dataclass(frozen=True)
class Cut:
    """Some rows and columns of the ingested table, and the file they go to."""

    file: Location
    columns: list[str]
    """In the table's order."""
    keep: Flags


def write_cuts(
    table: IngestedTable, spans: Sequence[Span], cuts: Sequence[Cut], confidence: Floats, reached: Callable[[int], None]
) -> list[StoredFile]:
    """Write all the cuts in one pass over the spans."""
    wanted = {name for cut in cuts for name in cut.columns}
    names = [name for name in table.schema.names if name in wanted]
    row_groups = _row_groups(table, names, spans, confidence, reached)
    rows = sum(span.rows for span in spans)
    floats = sum(table.schema.field(name).type in FLOAT_TYPES for name in names)
    is_long = min(rows, _HELD_BYTES // (8 * len(names))) >= _LONG_COLUMN
    for cut in cuts:
        cut.file.make_parents()
    schemas = [_schema(cut, table.schema) for cut in cuts]
    with ThreadPoolExecutor(min(pa.cpu_count(), _MAX_THREADS)) as pool:
        if is_long and rows * floats >= _MANY_FLOATS:
            checksums = _write_together(cuts, schemas, row_groups, pool)
        else:
            checksums = _write_each(cuts, schemas, row_groups, pool, is_long)
    own = slice(spans[0].offset, spans[0].offset + rows) if spans else slice(0)
    return [
        StoredFile(path=cut.file.relative_to(table.root), checksum=checksum, rows=int(cut.keep[own].sum()))
        for cut, checksum in zip(cuts, checksums, strict=True)
    ]


def _row_groups(
    table: IngestedTable, names: list[str], spans: Sequence[Span], confidence: Floats, reached: Callable[[int], None]
) -> _RowGroups:
    """Yield the source rows of each row group, with their numbers and confidence added."""
    held: list[pa.Table] = []
    size = 0
    start = spans[0].offset if spans else 0
    end = start + sum(span.rows for span in spans)
    for offset, batch in table.batches(names, spans, in_chunks=True):
        held.append(batch)
        size += batch.get_total_buffer_size()
        stop = offset + len(batch)
        if size > _HELD_BYTES or stop - start >= _HELD_ROWS or stop == end:
            group = pa.concat_tables(held).append_column(ROW, from_numpy(np.arange(start, stop), pa.int64()))
            yield slice(start, stop), group.append_column(CONFIDENCE, from_numpy(confidence[start:stop], pa.float64()))
            del group
            held = []
            size = 0
            start = stop
        reached(stop)


def _write_together(cuts: Sequence[Cut], schemas: list[pa.Schema], row_groups: _RowGroups, pool: Executor) -> list[str]:
    """Encode each column of floats once for all the files. Return their checksums."""
    with ExitStack() as stack:
        writers = {}
        for cut, schema in zip(cuts, schemas, strict=True):
            stream = stack.enter_context(cut.file.fs.open(cut.file.path, "wb"))
            background = stack.enter_context(ThreadPoolExecutor(1))
            writers[ChunkWriter(stream, schema, _options(schema, is_long=True), background)] = cut
        for rows, group in row_groups:
            write_row_groups(group, {writer: cut.keep[rows] for writer, cut in writers.items()}, pool)
            del group  # before the next is read
        return [writer.finish() for writer in writers]


def _write_each(
    cuts: Sequence[Cut], schemas: list[pa.Schema], row_groups: _RowGroups, pool: Executor, is_long: bool
) -> list[str]:
    """Have Arrow write each file. Return their checksums."""

    def write(writer: pq.ParquetWriter, keep: Flags, group: pa.Table) -> None:
        if keep.any():
            writer.write_table(group.select(writer.schema.names).filter(from_numpy(keep, pa.bool_())))

    with ExitStack() as stack:
        writers = [
            stack.enter_context(pq.ParquetWriter(cut.file.path, schema, cut.file.fs, **_options(schema, is_long)))
            for cut, schema in zip(cuts, schemas, strict=True)
        ]
        for rows, group in row_groups:
            list(pool.map(write, writers, [cut.keep[rows] for cut in cuts], [group] * len(cuts)))
            del group  # before the next is read
    return [cut.file.checksum() for cut in cuts]


def _schema(cut: Cut, source: pa.Schema) -> pa.Schema:
    return pa.schema([*map(source.field, cut.columns), (ROW, pa.int64()), (CONFIDENCE, pa.float64())])


def _options(schema: pa.Schema, is_long: bool) -> dict[str, Any]:
    # Readers skip row groups by time, id or row. Statistics of readings would only slow the writing.
    keys = [field.name for field in schema if not pa.types.is_floating(field.type)]
    unique = {ROW, *(field.name for field in schema if pa.types.is_timestamp(field.type))}
    repeating = [name for name in (schema.names if is_long else keys) if name not in unique]
    return {"write_statistics": keys, "use_dictionary": repeating}

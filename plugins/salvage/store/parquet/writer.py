"""Putting chunks together as files."""

from collections.abc import Sequence
from concurrent.futures import Executor, Future
from functools import cache
from typing import IO, Any

import numpy as np
import pyarrow as pa
import xxhash

from salvage.core.arrays import from_numpy, whole
from salvage.core.tables import Flags
from salvage.store.parquet import chunks, thrift
from salvage.store.parquet.chunks import Chunk
from salvage.store.parquet.dictionary import Positions

_MAGIC = b"PAR1"


class ChunkWriter:
    """One Parquet file. `options` are Arrow's, for the columns that it encodes.

    `background` must have one thread. It stores the bytes while the next rows are read.
    """

    def __init__(self, stream: IO[bytes], schema: pa.Schema, options: dict[str, Any], background: Executor) -> None:
        self.schema = schema
        self.options = options
        self._stream = stream
        self._background = background
        self._pending: list[Future[None]] = []
        self._hasher = xxhash.xxh3_128()
        self._size = 0
        self._rows = 0
        self._row_groups: list[thrift.Struct] = []
        self._columns: list[thrift.Struct] = []
        self._write([_MAGIC])

    def add(self, chunk: Chunk) -> None:
        """Write the row group's next chunk, in the schema's order."""
        self._columns.append(chunks.column_entry(chunk, self._size))
        self._write(chunk.pieces)

    def end_row_group(self, rows: int) -> None:
        self._row_groups.append(chunks.row_group_entry(self._columns, rows))
        self._columns = []
        self._rows += rows

    def finish(self) -> str:
        """Write the footer, and return the file's checksum."""
        # Arrow describes the schema, so that every type reads back as it does from Arrow's own files.
        empty = pa.Table.from_batches([], self.schema)
        _, footer = chunks.written_by_arrow(empty, self.options)
        footer[chunks.FILE_ROWS] = (thrift.I64, self._rows)
        footer[chunks.ROW_GROUPS] = (thrift.LIST, (thrift.STRUCT, self._row_groups))
        encoded = thrift.encode(footer)
        self._write([encoded, len(encoded).to_bytes(4, "little"), _MAGIC])
        self.wait()
        return self._hasher.hexdigest()

    def wait(self) -> None:
        """Wait until all is stored, and raise any fault in doing so."""
        while self._pending:
            self._pending.pop(0).result()

    def _write(self, pieces: list[Any]) -> None:
        self._size += sum(map(len, pieces))
        self._pending.append(self._background.submit(self._store, pieces))

    def _store(self, pieces: list[Any]) -> None:
        content = b"".join(pieces)
        self._stream.write(content)
        self._hasher.update(content)


def write_row_groups(table: pa.Table, kept: dict[ChunkWriter, Flags], pool: Executor) -> None:
    """Add its kept rows of the table to each file. A file's columns must be in the table's order."""
    for writer in kept:
        writer.wait()  # so that slow storage cannot fill the memory
    rows = {writer: _positions(flags) for writer, flags in kept.items() if flags.any()}
    names = {writer: set(writer.schema.names) for writer in rows}

    @cache
    def union(writers: Sequence[ChunkWriter]) -> tuple[Positions, np.ndarray]:
        flags = np.logical_or.reduce([kept[writer] for writer in writers])
        return _positions(flags), np.packbits(flags, bitorder="little")

    def encode(field: pa.Field) -> dict[ChunkWriter, list[Chunk]]:
        writers = tuple(writer for writer in rows if field.name in names[writer])
        if writers and field.type in chunks.FLOAT_TYPES:
            column = whole(table[field.name])
            all_rows, bits = union(writers)
            if not _has_nulls(column, bits):
                encoded = chunks.float_chunks(field, column, all_rows, [rows[writer] for writer in writers])
                return {writer: [chunk] for writer, chunk in zip(writers, encoded, strict=True)}
        alone = table.select([field.name])
        return {
            writer: chunks.arrow_chunks(alone.filter(from_numpy(kept[writer], pa.bool_())), writer.options)
            for writer in writers
        }

    for encoded in pool.map(encode, table.schema):
        for writer, leaves in encoded.items():
            for chunk in leaves:
                writer.add(chunk)
    for writer, positions in rows.items():
        writer.end_row_group(len(positions))


def _positions(flags: Flags) -> Positions:
    return np.flatnonzero(flags).astype(np.uint32)


def _has_nulls(column: pa.Array, row_bits: np.ndarray) -> bool:
    if not column.null_count:
        return False
    return bool((np.frombuffer(column.is_null().buffers()[1], np.uint8, len(row_bits)) & row_bits).any())

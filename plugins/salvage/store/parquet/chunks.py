"""Column chunks: the pages of one column in one row group. Field numbers are those of parquet.thrift."""

from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from salvage.store.parquet import thrift
from salvage.store.parquet.dictionary import Positions, build_dictionary
from salvage.store.parquet.thrift import BINARY, I32, I64, LIST, STRUCT, Struct

FLOAT_TYPES = {pa.float32(): 4, pa.float64(): 5}
"""Parquet's number for each."""

_PLAIN = 0
_RLE = 3
_RLE_DICTIONARY = 8
_DATA_PAGE = 0
_DICTIONARY_PAGE = 2
_SNAPPY = 1

# Fields of FileMetaData, RowGroup, ColumnChunk and ColumnMetaData.
FILE_ROWS = 3
ROW_GROUPS = 4
_COLUMNS = 1
_METADATA = 3
_UNCOMPRESSED_SIZE = 6
_COMPRESSED_SIZE = 7
_DATA_OFFSET = 9
_DICTIONARY_OFFSET = 11


@dataclass(frozen=True)
class Chunk:
    pieces: list[Any]
    """Its bytes, as buffers."""
    metadata: Struct
    """ColumnMetaData, with offsets that count from the chunk's first byte."""


class _Page(NamedTuple):
    header: bytes
    compressed: pa.Buffer
    uncompressed_size: int

    @property
    def size(self) -> int:
        return len(self.header) + len(self.compressed)


def float_chunks(field: pa.Field, column: pa.Array, all_rows: Positions, row_sets: Sequence[Positions]) -> list[Chunk]:
    """Return a chunk for each set of rows. `all_rows` is their union, and none of these cells is null."""
    size = field.type.byte_width
    values = np.frombuffer(column.buffers()[1], f"u{size}", len(column), column.offset * size)
    dictionary = build_dictionary(values, all_rows)
    if dictionary:
        header: Struct = {1: (I32, len(dictionary.entries)), 2: (I32, _PLAIN)}
        dictionary_page = _page({1: (I32, _DICTIONARY_PAGE), 7: (STRUCT, header)}, dictionary.entries.tobytes())
    chunks = []
    for rows in row_sets:
        if dictionary and dictionary_page.size + len(rows) * dictionary.bit_width // 8 < len(rows) * size:
            bit_packed_run = thrift.varint((len(rows) + 7) // 8 << 1 | 1)
            body = [bytes([dictionary.bit_width]), bit_packed_run, dictionary.packed(rows)]
            pages = [dictionary_page, _data_page(field, len(rows), _RLE_DICTIONARY, body)]
        else:
            pages = [_data_page(field, len(rows), _PLAIN, [values.take(rows).data])]
        chunks.append(_chunk(field, len(rows), pages))
    return chunks


def arrow_chunks(table: pa.Table, options: dict[str, Any]) -> list[Chunk]:
    """Have Arrow encode the table as one row group. A nested column has a chunk for each of its leaves."""
    content, footer = written_by_arrow(table, options)
    chunks = []
    for column in _items(_items(footer, ROW_GROUPS)[0], _COLUMNS):
        metadata = column[_METADATA][1]
        start = metadata.get(_DICTIONARY_OFFSET, metadata[_DATA_OFFSET])[1]
        pages = content.slice(start, metadata[_COMPRESSED_SIZE][1])
        chunks.append(Chunk([pages], _moved(metadata, -start)))
    return chunks


def written_by_arrow(table: pa.Table, options: dict[str, Any]) -> tuple[pa.Buffer, Struct]:
    """Return the table as a Parquet file, and its footer. A page index would hold offsets that nothing here moves."""
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, row_group_size=max(1, len(table)), write_page_index=False, **options)
    content = sink.getvalue()
    footer_size = int.from_bytes(content[-8:-4], "little")
    return content, thrift.decode(BytesIO(content[-8 - footer_size : -8]))


def column_entry(chunk: Chunk, offset: int) -> Struct:
    """Return the footer's ColumnChunk for a chunk that starts at this offset of the file."""
    return {2: (I64, 0), _METADATA: (STRUCT, _moved(chunk.metadata, offset))}


def row_group_entry(columns: list[Struct], rows: int) -> Struct:
    size = sum(column[_METADATA][1][_UNCOMPRESSED_SIZE][1] for column in columns)
    return {_COLUMNS: (LIST, (STRUCT, columns)), 2: (I64, size), 3: (I64, rows)}


def _items(struct: Struct, number: int) -> list[Any]:
    _, (_, items) = struct[number]
    return items


def _moved(metadata: Struct, distance: int) -> Struct:
    offsets = [number for number in (_DATA_OFFSET, _DICTIONARY_OFFSET) if number in metadata]
    return metadata | {number: (I64, metadata[number][1] + distance) for number in offsets}


def _data_page(field: pa.Field, rows: int, encoding: int, body: list[Any]) -> _Page:
    if field.nullable:
        all_present = thrift.varint(rows << 1) + b"\1"  # the definition levels, as one run
        body = [len(all_present).to_bytes(4, "little"), all_present, *body]
    header: Struct = {1: (I32, rows), 2: (I32, encoding), 3: (I32, _RLE), 4: (I32, _RLE)}
    return _page({1: (I32, _DATA_PAGE), 5: (STRUCT, header)}, b"".join(body))


def _page(header: Struct, body: bytes) -> _Page:
    compressed = pa.compress(body, "snappy")
    return _Page(thrift.encode(header | {2: (I32, len(body)), 3: (I32, len(compressed))}), compressed, len(body))


def _chunk(field: pa.Field, rows: int, pages: list[_Page]) -> Chunk:
    has_dictionary = len(pages) > 1
    metadata: Struct = {
        1: (I32, FLOAT_TYPES[field.type]),
        2: (LIST, (I32, [_PLAIN, _RLE, _RLE_DICTIONARY] if has_dictionary else [_PLAIN, _RLE])),
        3: (LIST, (BINARY, [field.name.encode()])),
        4: (I32, _SNAPPY),
        5: (I64, rows),
        _UNCOMPRESSED_SIZE: (I64, sum(len(page.header) + page.uncompressed_size for page in pages)),
        _COMPRESSED_SIZE: (I64, sum(page.size for page in pages)),
        _DATA_OFFSET: (I64, pages[0].size if has_dictionary else 0),
    }
    if has_dictionary:
        metadata[_DICTIONARY_OFFSET] = (I64, 0)
    return Chunk([piece for page in pages for piece in (page.header, page.compressed)], metadata)

"""Masks and small tables that stages hand on, as Arrow files."""

import io
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import xxhash

from salvage.core.arrays import from_strings, whole
from salvage.core.mask import Mask, word_count
from salvage.core.storage import Location
from salvage.errors import InputError

_SMALL_MASK_BYTES = 1 << 24


def save_table(file: Location, table: pa.Table, compression: str | None = None) -> str:
    """Write the table, and return the file's checksum."""
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with io.BytesIO() as sink:  # unlike Arrow's own buffer, it grows without a second copy
        with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
            writer.write_table(table)
        content = sink.getvalue()
    file.replace(content)
    return xxhash.xxh3_128_hexdigest(content)


def load_table(file: Location) -> pa.Table:
    content = file.read()
    if content is None:
        raise InputError(f"{file} does not exist; the stage that writes it has not run, or it was removed")
    return pa.ipc.open_stream(content).read_all()


def save_mask(file: Location, mask: Mask) -> str:
    """Compress each column of a large mask alone, so that a reader pays only for those it needs."""
    is_small = 0 < mask.bits.nbytes <= _SMALL_MASK_BYTES
    if is_small:
        buffers = [None, pa.py_buffer(np.ascontiguousarray(mask.bits))]
        bits = pa.Array.from_buffers(pa.binary(mask.bits[0].nbytes), len(mask.names), buffers)
    else:
        codec = pa.Codec("zstd", 1)
        packed = bytearray()
        offsets = np.zeros(len(mask.names) + 1, np.int64)
        for position, column in enumerate(mask.bits, 1):
            packed += codec.compress(column.data, asbytes=True)
            offsets[position] = len(packed)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(packed)]
        bits = pa.Array.from_buffers(pa.large_binary(), len(mask.names), buffers)
    table = pa.table({"name": from_strings(mask.names), "bits": bits}, metadata={"rows": str(mask.rows)})
    return save_table(file, table, "zstd" if is_small else None)


def load_mask(file: Location, names: Sequence[str] | None = None) -> Mask:
    """Load these columns of a mask, or all of them."""
    table = load_table(file)
    stored = whole(table["bits"])
    position_of = {name: position for position, name in enumerate(table["name"].to_pylist())}
    rows = int(table.schema.metadata[b"rows"])
    names = list(position_of if names is None else names)
    positions = [position_of[name] for name in names]
    words = word_count(rows)
    if pa.types.is_fixed_size_binary(stored.type):
        bits = np.frombuffer(stored.buffers()[1], np.uint64, len(stored) * words).reshape(-1, words)
        return Mask(names, rows, bits[positions])
    codec = pa.Codec("zstd")
    bits = np.empty((len(names), words), np.uint64)
    for position, column in zip(positions, bits, strict=True):
        column[:] = np.frombuffer(codec.decompress(stored[position].as_buffer(), column.nbytes), np.uint64)
    return Mask(names, rows, bits)

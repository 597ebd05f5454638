"""Masks and small tables that stages hand on, as Arrow files."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from salvage.core.mask import Mask, word_count
from salvage.core.storage import Location
from salvage.errors import InputError


def save_table(file: Location, table: pa.Table) -> None:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    file.replace(sink.getvalue().to_pybytes())


def load_table(file: Location) -> pa.Table:
    content = file.read()
    if content is None:
        raise InputError(f"{file} does not exist; the stage that writes it has not run, or it was removed")
    return pa.ipc.open_stream(content).read_all()


def save_mask(file: Location, mask: Mask) -> None:
    """Compress each column alone, so that a reader pays only for those it needs."""
    codec = pa.Codec("zstd", 1)
    packed = [codec.compress(bits.data, asbytes=True) for bits in mask.bits]
    columns = {"name": pa.array(mask.names, pa.string()), "bits": pa.array(packed, pa.large_binary())}
    save_table(file, pa.table(columns, metadata={"rows": str(mask.rows)}))


def load_mask(file: Location, names: Sequence[str] | None = None) -> Mask:
    """Load these columns of a mask, or all of them."""
    table = load_table(file)
    compressed = dict(zip(table["name"].to_pylist(), table["bits"], strict=True))
    rows = int(table.schema.metadata[b"rows"])
    names = list(compressed if names is None else names)
    codec = pa.Codec("zstd")
    bits = np.empty((len(names), word_count(rows)), np.uint64)
    for name, column in zip(names, bits, strict=True):
        column[:] = np.frombuffer(codec.decompress(compressed[name].as_buffer(), column.nbytes), np.uint64)
    return Mask(names, rows, bits)

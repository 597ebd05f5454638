"""Between Arrow, numpy and Python. Arrow's own converters import pandas, which takes longer than a small file does."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salvage.core.tables import Column


def from_numpy(values: np.ndarray, kind: pa.DataType, valid: np.ndarray | None = None) -> pa.Array:
    """Wrap the values as an Arrow array, with nulls where `valid` is false."""
    data = np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    validity = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    return pa.Array.from_buffers(kind, len(values), [validity, pa.py_buffer(data)])


def to_numpy(array: pa.Array, dtype: type[np.generic] | str) -> np.ndarray:
    """Return the values as they lie in memory, with anything in the place of a null."""
    if pa.types.is_boolean(array.type):
        array = array.cast(pa.uint8())
    return np.frombuffer(array.buffers()[1] or b"", dtype, array.offset + len(array))[array.offset :]


def is_valid(array: pa.Array) -> np.ndarray:
    return to_numpy(array.is_valid(), np.bool_)


def without(array: pa.Array, gone: np.ndarray) -> pa.Array:
    """Return the array with nulls where `gone` is true."""
    if not gone.any():
        return array
    if array.offset:  # pyarrow 23 gives wrong offsets for a slice of text
        array = pa.concat_arrays([array])
    return pc.if_else(from_numpy(gone, pa.bool_()), pa.nulls(1, array.type)[0], array)


def only(text: pa.Array, kept: np.ndarray) -> pa.Array:
    """Return the text with nulls where `kept` is false, without copying it. A null must not be kept."""
    if text.offset:
        return without(text, ~kept)
    validity = pa.py_buffer(np.packbits(kept, bitorder="little"))
    return pa.Array.from_buffers(text.type, len(text), [validity, *text.buffers()[1:]])


def whole(column: Column) -> pa.Array:
    """Return the column as one array."""
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else pa.concat_arrays(column.chunks or [pa.nulls(0, column.type)])


def from_strings(cells: Sequence[str]) -> pa.Array:
    encoded = [cell.encode(errors="replace") for cell in cells]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(cells), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))


def text_buffers(text: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the offsets of the cells and their bytes. A null has no bytes."""
    if text.null_count:
        text = text.fill_null(from_strings([""])[0])
    _, offsets, data = text.buffers()
    starts = np.frombuffer(offsets, np.int32, text.offset + len(text) + 1)[text.offset :]
    return starts - starts[0], np.frombuffer(data or b"", np.uint8)[starts[0] : starts[-1]]

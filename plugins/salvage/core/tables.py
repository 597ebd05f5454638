"""Tables in memory, and the one definition of a missing cell."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from salvage.errors import InputError

Column: TypeAlias = pa.Array | pa.ChunkedArray
Array = NDArray[Any]
Flags = NDArray[np.bool_]
Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


class Table(Protocol):
    """A pandas, Arrow or Polars table, or a 2-D numpy array."""

    @property
    def shape(self) -> tuple[Any, ...]: ...


_SHORT_FRAME_ROWS = 1_000
"""Up to this length, a copy of a frame costs less than converting it column by column."""


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind))


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def value_type(kind: pa.DataType) -> pa.DataType:
    """Return the type of the cells, whether or not they are dictionary-encoded."""
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def observed(column: Column) -> Column:
    """Return True where a cell holds a value: it is not null, NaN, infinite or blank text."""
    if _only_nulls_are_missing(column):
        return pc.is_valid(column)
    if pa.types.is_dictionary(column.type):
        return observed(column.cast(column.type.value_type))
    if pa.types.is_floating(column.type):
        return pc.and_kleene(pc.is_valid(column), pc.is_finite(column))
    text = column.cast(pa.large_string())
    has_characters = pc.cast(pc.binary_length(text), pa.bool_())
    return pc.and_kleene(pc.is_valid(text), pc.and_not(has_characters, pc.utf8_is_space(text)))


def observed_bytes(column: Column) -> NDArray[np.uint8]:
    """Return `observed` at eight cells a byte, the first in the lowest bit. Bits past the last cell may be anything."""
    size = (len(column) + 7) // 8
    chunks = _nonempty_chunks(column)
    is_one_buffer = len(chunks) == 1 and not chunks[0].offset
    if is_one_buffer and _has_validity_bits(column.type) and _only_nulls_are_missing(chunks[0]):
        # Arrow has these very bits already, unless it needs none.
        if column.null_count in (0, len(column)):
            return np.full(size, 0 if column.null_count else 0xFF, np.uint8)
        return np.frombuffer(chunks[0].buffers()[0], np.uint8, size)
    if not chunks:
        return np.zeros(0, np.uint8)
    return np.frombuffer(pa.concat_arrays(list(map(observed, chunks))).buffers()[1], np.uint8, size)


def observed_flags(column: Column) -> Flags:
    """Return `observed` as a numpy array."""
    return np.unpackbits(observed_bytes(column), count=len(column), bitorder="little").view(bool)


def numbers(column: Column, dtype: type[np.floating[Any]] = np.float64) -> Floats:
    """Return a column of numbers or booleans as a new array of floats, with NaN for null. Infinities stay."""
    floats = column if pa.types.is_floating(column.type) else column.cast(pa.float64(), safe=False)
    values: Array = np.empty(len(floats), dtype)
    start = 0
    # Arrow's own `to_numpy` imports pandas, which takes longer than reading a small file.
    for chunk in _nonempty_chunks(floats):
        part = values[start : start + len(chunk)]
        part[:] = _float_buffer(chunk)
        if chunk.null_count:
            is_null = np.frombuffer(chunk.is_null().buffers()[1], np.uint8)
            np.putmask(part, np.unpackbits(is_null, count=len(chunk), bitorder="little").view(bool), np.nan)
        start += len(chunk)
    return values


def _only_nulls_are_missing(column: Column) -> bool:
    """Look through the buffers, null slots included. numpy is several times faster than Arrow's own tests."""
    kind = column.type
    if pa.types.is_floating(kind):
        return all(np.isfinite(_float_buffer(chunk)).all() for chunk in _nonempty_chunks(column))
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return all(map(_all_start_visibly, _nonempty_chunks(column)))
    return not (pa.types.is_dictionary(kind) or is_text(kind))


def _has_validity_bits(kind: pa.DataType) -> bool:
    return is_number(kind) or is_text(kind) or pa.types.is_temporal(kind)


def _all_start_visibly(text: pa.Array) -> bool:
    """Return whether each cell but the nulls starts with an ASCII character that is no space, and so is not blank."""
    validity, offsets, characters = text.buffers()
    size = 8 if pa.types.is_large_string(text.type) else 4
    starts = np.frombuffer(offsets, f"i{size}", len(text) + 1, text.offset * size)
    is_filled = starts[1:] != starts[:-1]
    if text.null_count:
        is_valid = np.unpackbits(np.frombuffer(validity, np.uint8), count=text.offset + len(text), bitorder="little")
        if (is_valid[text.offset :] > is_filled).any():
            return False
    elif not is_filled.all():
        return False
    first = np.frombuffer(characters or b"", np.int8).take(starts[:-1][is_filled])
    return bool((first > ord(" ")).all())  # bytes beyond ASCII are negative here


def _nonempty_chunks(column: Column) -> list[pa.Array]:
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    return [chunk for chunk in chunks if len(chunk)]


def _float_buffer(array: pa.Array) -> NDArray[Any]:
    """View the array's floats without copying them. The slot of a null may hold anything."""
    size = array.type.byte_width
    return np.frombuffer(array.buffers()[1], f"f{size}", count=len(array), offset=array.offset * size)


def named_columns(table: Any) -> dict[Hashable, Column]:
    """Return the columns of a pandas, Arrow or Polars table by name. Those of a 2-D array are named 0, 1, ..."""
    names: Sequence[Hashable]
    if isinstance(table, np.ndarray):
        if table.ndim != 2:
            raise InputError(f"a table has 2 dimensions, but this array has {table.ndim}")
        names = range(table.shape[1])
        columns = [_from_python(column) for column in table.T]
    elif hasattr(table, "iloc") and hasattr(table, "columns"):
        names = list(table.columns)
        columns = _from_pandas(table)
    elif hasattr(table, "__arrow_c_stream__"):
        arrow = table if isinstance(table, pa.Table) else pa.table(table)
        names = arrow.column_names
        columns = [
            column.cast(without_views(column.type)) if pa.types.is_dictionary(column.type) else column
            for column in arrow.columns
        ]
    else:
        raise InputError(f"expected a pandas, Arrow or Polars table or a 2-D array, not {type(table).__name__}")
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise InputError(f"more than one column is named {repeated[0]!r}; rename one")
    return dict(zip(names, columns, strict=True))


def row_count(columns: Mapping[Any, Column]) -> int:
    """Return the length of the columns, or 0 if there are none."""
    return len(next(iter(columns.values()), ()))


def without_views(kind: pa.DataType) -> pa.DataType:
    """Replace Arrow's view types. Polars keeps text as views, which Arrow can neither filter nor look up."""
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, without_views(kind.value_type), kind.ordered)
    if pa.types.is_binary_view(kind):
        return pa.large_binary()
    return pa.large_string() if pa.types.is_string_view(kind) else kind


def plain(column: Column) -> Column:
    """Return the same values in a type that Arrow can filter, take and compare."""
    kind = without_views(column.type)
    return column.cast(kind).cast(value_type(kind))


def with_nulls(column: Column) -> Column:
    """Return the plain column with every kind of missing cell as null."""
    column = plain(column)
    is_observed = observed(column)
    if (pc.sum(is_observed).as_py() or 0) == len(column) - column.null_count:
        return column
    if is_text(column.type):
        # pyarrow 23 gives wrong offsets for a slice of text. A copy is no slice.
        chunks = [pa.concat_arrays([chunk]) if chunk.offset else chunk for chunk in _nonempty_chunks(column)]
        column = pa.chunked_array(chunks) if isinstance(column, pa.ChunkedArray) else chunks[0]
    return pc.if_else(is_observed, column, None)


def as_labels(column: Column) -> pa.Array:
    """Return any column as text, with nulls for its missing cells."""
    text = with_nulls(column).cast(pa.large_string())
    return text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text


def _from_pandas(frame: Any) -> list[Column]:
    """Convert a short frame's floats in one call. Making a Series of each column would outlast scoring its rows."""
    rows = len(frame)
    is_float = np.array([rows <= _SHORT_FRAME_ROWS and kind == np.float64 for kind in frame.dtypes], bool)
    floats = pa.array(frame.iloc[:, is_float].to_numpy(float).ravel("F"), from_pandas=True)
    starts = (is_float.cumsum() - 1) * rows
    return [
        floats.slice(start, rows) if is_float[at] else _from_python(frame.iloc[:, at])
        for at, start in enumerate(starts.tolist())
    ]


def _from_python(values: Any) -> Column:
    try:
        return pa.array(values, from_pandas=not np.ma.isMaskedArray(values))
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):
        import pandas as pd

        # Arrow has no type for a mix of numbers and words, so such a column is text.
        cells = pd.Series(values, dtype=object)
        return pa.array(cells.mask(cells.isin([np.inf, -np.inf])).astype("string"))

"""Tables in memory, and the one definition of a missing cell."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from salvage.errors import InputError

Column: TypeAlias = pa.Array | pa.ChunkedArray
Flags = NDArray[np.bool_]


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind))


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def value_type(kind: pa.DataType) -> pa.DataType:
    """The type of the cells, whether or not they are stored through a dictionary."""
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def observed(column: Column) -> Column:
    """True where a cell holds a value: not null, NaN, infinite or blank text."""
    if pa.types.is_dictionary(column.type):
        return observed(column.cast(column.type.value_type))
    if pa.types.is_floating(column.type) and not _surely_finite(column):
        return pc.and_kleene(pc.is_valid(column), pc.is_finite(column))
    if is_text(column.type):
        text = column.cast(pa.large_string())
        filled = pc.and_not(pc.cast(pc.binary_length(text), pa.bool_()), pc.utf8_is_space(text))
        return pc.and_kleene(pc.is_valid(text), filled)
    return pc.is_valid(column)


def _surely_finite(column: Column) -> bool:
    """Whether no slot, null or not, holds NaN or infinity. numpy tells that several times faster than Arrow."""
    kind = f"f{column.type.byte_width}"
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    slots = (np.frombuffer(c.buffers()[1], kind, len(c), c.offset * column.type.byte_width) for c in chunks if len(c))
    return all(np.isfinite(values).all() for values in slots)


def named_columns(table: Any) -> dict[Hashable, Column]:
    """The columns of a pandas, Arrow or Polars table, or of a 2-D array (named 0, 1, ...)."""
    names: Sequence[Hashable]
    if isinstance(table, np.ndarray):
        if table.ndim != 2:
            raise InputError(f"a table has 2 dimensions, but this array has {table.ndim}")
        names, columns = range(table.shape[1]), [_from_python(column) for column in table.T]
    elif hasattr(table, "iloc") and hasattr(table, "columns"):
        names, columns = list(table.columns), [_from_python(column) for _, column in table.items()]
    elif hasattr(table, "__arrow_c_stream__"):
        arrow = table if isinstance(table, pa.Table) else pa.table(table)
        names, columns = (
            arrow.column_names,
            [
                column.cast(without_views(column.type)) if pa.types.is_dictionary(column.type) else column
                for column in arrow.columns
            ],
        )
    else:
        raise InputError(f"expected a pandas, Arrow or Polars table or a 2-D array, not {type(table).__name__}")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"more than one column is named {repeated[0]!r}; rename one")
    return dict(zip(names, columns, strict=True))


def without_views(kind: pa.DataType) -> pa.DataType:
    """Polars keeps text as views, in which Arrow can neither filter nor look up."""
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, without_views(kind.value_type), kind.ordered)
    if pa.types.is_binary_view(kind):
        return pa.large_binary()
    return pa.large_string() if pa.types.is_string_view(kind) else kind


def plain(column: Column) -> Column:
    """The same values, in a type that Arrow can filter, take and compare."""
    kind = without_views(column.type)
    return column.cast(kind).cast(value_type(kind))


def with_nulls(column: Column) -> Column:
    """The plain column, with every kind of missing cell as null."""
    column = plain(column)
    return pc.if_else(observed(column), column, None)


def _from_python(values: Any) -> Column:
    try:
        return pa.array(values, from_pandas=not np.ma.isMaskedArray(values))
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):
        import pandas as pd

        # Arrow has no type for a mix of numbers and words, so such a column is text.
        cells = pd.Series(values, dtype=object)
        return pa.array(cells.mask(cells.isin([np.inf, -np.inf])).astype("string"))


def observed_flags(column: Column) -> NDArray[np.bool_]:
    """Which cells hold a value."""
    return np.asarray(observed(column))

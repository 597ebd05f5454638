"""Columns as the plain arrays that ordering, matching and limits work on."""

from collections.abc import Sequence
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from salvage.core.arrays import is_valid, to_numpy, whole
from salvage.core.tables import Column, Flags, is_number
from salvage.core.time import in_microseconds, timeline

Codes = NDArray[np.int64]
Floats = NDArray[np.float64]

_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


def ticks(span: timedelta | None) -> int:
    return span // timedelta(microseconds=1) if span else 0


def moments(table: pa.Table, time: Sequence[str]) -> Floats:
    """Each row's time in microseconds, which floats hold exactly until the year 2255; NaN where it has none."""
    return numbers(in_microseconds(timeline(table, list(time))))


def time_type(schema: pa.Schema, time: Sequence[str]) -> pa.DataType:
    return timeline(
        pa.Table.from_arrays([pa.nulls(0, schema.field(name).type) for name in time], time), list(time)
    ).type


def numbers(column: Column) -> Floats:
    """NaN where a cell is no number. One stray word makes a sensor text, and its limits must still apply."""
    if not (is_number(column.type) or pa.types.is_boolean(column.type)):
        text = column.cast(pa.string())
        column = pc.if_else(pc.match_substring_regex(text, _NUMBER), text, None)
    floats = whole(column.cast(pa.float64(), safe=False))
    values = to_numpy(floats, np.float64)
    return np.where(is_valid(floats), values, np.nan) if floats.null_count else values


def outside(values: Floats, limits: tuple[float | None, float | None]) -> Flags:
    low, high = limits
    beyond = (values < (-np.inf if low is None else low)) | (values > (np.inf if high is None else high))
    return beyond & np.isfinite(values)  # infinity is missing already


def encode(column: Column) -> pa.DictionaryArray:
    """Number the distinct values, null among them, in the order of their first appearance."""
    array = whole(column)
    if not pa.types.is_dictionary(array.type):
        return array.dictionary_encode(null_encoding="encode")
    used = encode(array.indices)
    return pa.DictionaryArray.from_arrays(used.indices, array.dictionary.take(used.dictionary), safe=False)


def codes_of(*columns: Column | NDArray) -> Codes:
    """Numbers from 0 that are equal where the rows are equal in all these columns."""
    first, *others = (encode(pa.array(column) if isinstance(column, np.ndarray) else column) for column in columns)
    codes = first.indices.to_numpy().astype(np.int64)
    for other in others:
        codes = codes_of(codes * len(other.dictionary) + other.indices.to_numpy())
    return codes


def starts(*columns: NDArray) -> Flags:
    """True at each row that differs from the row before it in any of these columns."""
    flags = np.ones(len(columns[0]), bool)
    flags[1:] = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    return flags


def place_in_run(is_start: Flags) -> Codes:
    rows = np.arange(len(is_start))
    return rows - np.maximum.accumulate(np.where(is_start, rows, 0))

"""Columns as the plain arrays that ordering, matching and limits work on."""

from collections.abc import Sequence
from datetime import timedelta

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from salvage.core.grammar import parse_numbers
from salvage.core.tables import Column, Flags, Floats, numbers
from salvage.core.time import in_microseconds, timeline

Rows = NDArray[np.int64]
Range = tuple[float | None, float | None]
OUT_OF_RANGE = "out of range"


def ticks(span: timedelta | None) -> int:
    """Return a duration in microseconds, and 0 for none."""
    return span // timedelta(microseconds=1) if span else 0


def moments(table: pa.Table, time: Sequence[str]) -> Floats:
    """Return each row's time in microseconds, which floats hold exactly until the year 2255; NaN where it has none."""
    return numbers(in_microseconds(timeline(table, list(time))))


def out_of_range(column: Column, limits: Range, decimal: str | None) -> Flags:
    """Return which cells hold a number beyond the limits. Numbers among text count too."""
    values = numbers(parse_numbers(column, decimal))
    low = -np.inf if limits[0] is None else limits[0]
    high = np.inf if limits[1] is None else limits[1]
    return ((values < low) | (values > high)) & np.isfinite(values)  # infinity is missing already


def starts(*columns: NDArray) -> Flags:
    """Return which rows differ from the row before them in any of these columns."""
    flags = np.ones(len(columns[0]), bool)
    flags[1:] = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    return flags


def take_or_null(column: Column, rows: Rows) -> Column:
    """Take these rows, with a null for each negative one."""
    return column.take(pa.array(rows, mask=rows < 0))

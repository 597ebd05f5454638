"""Columns as the plain arrays that ordering and matching work on."""

from collections.abc import Sequence
from datetime import timedelta

import numpy as np
import pyarrow as pa

from salvage.core.arrays import from_numpy
from salvage.core.tables import Array, Column, Flags, Floats, Integers, numbers
from salvage.core.time import in_microseconds, timeline


def ticks(span: timedelta | None) -> int:
    """Return a duration in microseconds, and 0 for none."""
    return span // timedelta(microseconds=1) if span else 0


def moments(table: pa.Table, time: Sequence[str]) -> Floats:
    """Return each row's time in microseconds, which floats hold exactly until the year 2255; NaN where it has none."""
    return numbers(in_microseconds(timeline(table, list(time)))) if time else np.full(len(table), np.nan)


def starts(*columns: Array) -> Flags:
    """Return which rows differ from the row before them in any of these columns."""
    flags = np.ones(len(columns[0]), bool)
    flags[1:] = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    return flags


def take_or_null(cells: Column | pa.Table, rows: Integers) -> Column | pa.Table:
    """Take these rows, with a null for each negative one."""
    return cells.take(from_numpy(rows.astype(np.int64, copy=False), pa.int64(), rows >= 0))


def places_of(rows: Integers, first: int, count: int) -> Integers:
    """Return where in `rows` each of `count` rows from `first` on stands, or -1."""
    here = np.flatnonzero((rows >= first) & (rows < first + count))
    places = np.full(count, -1)
    places[rows[here] - first] = here
    return places

"""Rows in time order within their groups, and the methods that use nothing else."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salvage.core.tables import Column, Flags, is_text, observed, with_nulls
from salvage.core.time import in_microseconds, timeline
from salvage.errors import InputError, require_columns
from salvage.impute.patterns import Matrix

Columns = Mapping[Hashable, Column]
MaxGap = int | timedelta | None


def row_count(columns: Columns) -> int:
    return len(next(iter(columns.values()), ()))


@dataclass(frozen=True)
class Timeline:
    time: Matrix
    """Microseconds, the values of a numeric time column, or row numbers; ascending within a series."""
    series: Matrix
    """Which run of rows each belongs to: its group, or itself alone if it lacks a time or a group."""

    @classmethod
    def sort(cls, pieces: Sequence[Columns], time: Sequence[Hashable], group: Hashable) -> tuple[Self, Matrix]:
        """The timeline of these tables together, and which of their rows stands at each of its places."""
        rows = sum(map(row_count, pieces))
        for piece in pieces:
            require_columns(time, piece, "time")
            require_columns([] if group is None else [group], piece, "group")
        clock = np.concatenate([_ticks(piece, time) for piece in pieces]) if time else np.arange(rows, dtype=float)
        groups = np.zeros(rows)
        if group is not None:
            labels = pa.concat_arrays([as_labels(piece[group]) for piece in pieces])
            groups += labels.dictionary_encode().indices.to_numpy(zero_copy_only=False)
        order = np.lexsort((clock, groups))
        clock, groups = clock[order], groups[order] + 0 * clock[order]  # NaN, which equals nothing, without a time
        return cls(clock, np.cumsum(np.diff(groups, prepend=np.nan) != 0)), order

    def steps(self) -> Matrix:
        """The time since the row before; infinite at the start of a series."""
        return np.where(np.diff(self.series, prepend=-1) == 0, np.diff(self.time, prepend=0), np.inf)


def as_labels(column: Column) -> pa.Array:
    """Any column as text, with nulls for its missing cells."""
    text = pc.if_else(observed(column), column.cast(pa.large_string()), None)
    return text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text


def is_clock(kind: pa.DataType) -> bool:
    """Whether a time column of this type counts in real time, rather than in a unit of its own."""
    return not (pa.types.is_integer(kind) or pa.types.is_floating(kind))


def _ticks(columns: Columns, time: Sequence[Hashable]) -> Matrix:
    table = pa.table({str(name): _parse_times(name, columns[name]) for name in time})
    return with_nulls(in_microseconds(timeline(table, table.column_names)).cast(pa.float64(), safe=False)).to_numpy()


def _parse_times(name: Hashable, column: Column) -> Column:
    try:
        return as_labels(column).cast(pa.timestamp("ns")) if is_text(column.type) else column
    except pa.ArrowInvalid as error:
        raise InputError(f"time: column {name!r} holds no times ({error}); convert it to timestamps") from None


class Neighbours:
    """For each gap in one column, the readings before and after it in its series."""

    def __init__(self, values: Matrix, rows: Timeline) -> None:
        missing, series = np.isnan(values), rows.series
        self.values, self.time, self.gaps = values, rows.time, np.flatnonzero(missing)
        readings = np.concatenate([[-1], np.flatnonzero(~missing), [len(values)]])
        place = np.searchsorted(readings, self.gaps)
        first, end = (np.searchsorted(series, series[self.gaps], side) for side in ("left", "right"))
        self.has_previous, self.has_next = readings[place - 1] >= first, readings[place] < end
        self.start, self.stop = np.maximum(readings[place - 1] + 1, first), np.minimum(readings[place], end)
        self.lengths = self.stop - self.start
        # Where a side has no reading, these point at a gap.
        self.previous, self.next = self.start - self.has_previous, self.stop - ~self.has_next

    def within(self, limit: MaxGap) -> Flags:
        """Whether the whole run of gaps is short enough. One missing hourly reading is a run of one hour."""
        if limit is None:
            return np.ones(len(self.gaps), bool)
        if isinstance(limit, timedelta):
            to_last, from_first = self.time[self.stop - 1], self.time[self.start]
            length = np.where(self.has_previous, to_last - self.time[self.previous], self.time[self.next] - from_first)
            return length <= limit / timedelta(microseconds=1)
        return self.lengths <= limit

    def carry(self) -> Matrix:
        return self.values[self.previous]

    def interpolate(self, nearest: bool) -> Matrix:
        """The time-weighted average of both sides, the nearer side if `nearest`, or the only side there is."""
        before, after = self.values[self.previous], self.values[self.next]
        span = self.time[self.next] - self.time[self.previous]
        weight = np.divide(
            self.time[self.gaps] - self.time[self.previous], span, np.full(len(span), 0.5), where=span > 0
        )
        between = np.where(weight > 0.5, after, before) if nearest else before + weight * (after - before)
        return np.where(self.has_previous & self.has_next, between, np.fmax(before, after))

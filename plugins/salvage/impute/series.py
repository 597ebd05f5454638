"""Rows as time series, one for each group, and the readings on either side of a gap."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import pyarrow as pa

from salvage.core.tables import Array, Column, Flags, as_labels, is_text, numbers, row_count
from salvage.core.time import in_microseconds, timeline
from salvage.errors import InputError, require_columns

CONTEXT_ROWS = 1_000
"""How many rows beside a batch lend it their readings."""

Columns = Mapping[Hashable, Column]
MaxGap = int | timedelta | None


@dataclass(frozen=True)
class RowTimes:
    """The time and series of rows that are sorted by series, then by time."""

    time: Array
    """Microseconds, the values of a numeric time column, or row numbers."""
    series: Array
    """A number for each group. A row that lacks a time or a group is a series of its own."""

    def steps(self) -> Array:
        """Return the time since the row before, which is infinite at the start of a series."""
        same_series = np.diff(self.series, prepend=-1) == 0
        return np.where(same_series, np.diff(self.time, prepend=0), np.inf)


def sort_rows(tables: Sequence[Columns], time: Sequence[Hashable], group: Hashable) -> tuple[RowTimes, Array]:
    """Sort the stacked rows of these tables by group and time. Return their times, and the sorting order."""
    rows = sum(map(row_count, tables))
    for table in tables:
        require_columns(time, table, "time")
        if group is not None:
            require_columns([group], table, "group")
    times = np.concatenate([_read_times(table, time) for table in tables]) if time else np.arange(rows, dtype=float)
    groups = np.zeros(rows)
    if group is not None:
        labels = pa.concat_arrays([as_labels(table[group]) for table in tables])
        groups = numbers(labels.dictionary_encode().indices)
    order = np.lexsort((times, groups))
    times = times[order]
    # NaN differs from everything, so a row without a time or a group starts a series and ends it.
    groups = np.where(np.isnan(times), np.nan, groups[order])
    starts_series = np.diff(groups, prepend=np.nan) != 0
    return RowTimes(times, np.cumsum(starts_series)), order


def is_clock(kind: pa.DataType) -> bool:
    """Return whether a time column of this type holds real times, rather than numbers in a unit of its own."""
    return not (pa.types.is_integer(kind) or pa.types.is_floating(kind))


def _read_times(columns: Columns, time: Sequence[Hashable]) -> Array:
    table = pa.table({str(name): _parse_times(name, columns[name]) for name in time})
    times = numbers(in_microseconds(timeline(table, table.column_names)))
    times[np.isinf(times)] = np.nan
    return times


def _parse_times(name: Hashable, column: Column) -> Column:
    try:
        return as_labels(column).cast(pa.timestamp("ns")) if is_text(column.type) else column
    except pa.ArrowInvalid as error:
        raise InputError(f"time: column {name!r} holds no times ({error}); convert it to timestamps") from None


class Neighbours:
    """For each missing cell of one column, the readings before and after it in its series.

    Every attribute but `values` and `time` has one entry for each missing cell. With `causal`, each cell is seen as
    the newest of its series: there is no next reading, and its run of missing cells ends with it.
    """

    def __init__(self, values: Array, rows: RowTimes, *, causal: bool = False) -> None:
        missing = np.isnan(values)
        self.values = values
        self.time = rows.time
        self.gaps = np.flatnonzero(missing)

        readings = np.concatenate([[-1], np.flatnonzero(~missing), [len(values)]])
        following = np.searchsorted(readings, self.gaps)
        before = readings[following - 1]
        after = readings[following]
        series_start = np.searchsorted(rows.series, rows.series[self.gaps], "left")
        series_end = self.gaps + 1 if causal else np.searchsorted(rows.series, rows.series[self.gaps], "right")
        self.has_previous = before >= series_start
        self.has_next = after < series_end

        self.run_start = np.maximum(before + 1, series_start)
        self.run_end = np.minimum(after, series_end)
        self.run_length = self.run_end - self.run_start
        # Where a side has no reading, these point at a missing cell, so its value reads as NaN.
        self.previous = np.where(self.has_previous, before, self.run_start)
        self.next = np.where(self.has_next, after, self.run_end - 1)

    def within(self, limit: MaxGap) -> Flags:
        """Return whether each cell's run is no longer than `limit`. One missing hourly reading is a run of an hour."""
        if limit is None:
            return np.ones(len(self.gaps), bool)
        if isinstance(limit, timedelta):
            since_previous = self.time[self.run_end - 1] - self.time[self.previous]
            until_next = self.time[self.next] - self.time[self.run_start]
            return np.where(self.has_previous, since_previous, until_next) <= limit / timedelta(microseconds=1)
        return self.run_length <= limit

    def previous_values(self) -> Array:
        return self.values[self.previous]

    def interpolate(self, *, nearest: bool) -> Array:
        """Return the time-weighted average of both sides, the nearer side if `nearest`, or the only side there is."""
        before = self.values[self.previous]
        after = self.values[self.next]
        span = self.time[self.next] - self.time[self.previous]
        elapsed = self.time[self.gaps] - self.time[self.previous]
        weight = np.divide(elapsed, span, out=np.full(len(span), 0.5), where=span > 0)
        between = np.where(weight > 0.5, after, before) if nearest else before + weight * (after - before)
        return np.where(self.has_previous & self.has_next, between, np.fmax(before, after))

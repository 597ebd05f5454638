"""The time of each row, from one column or from a date and a time of day."""

import pyarrow as pa
import pyarrow.compute as pc

from salvage.core.tables import Column
from salvage.errors import InputError, require_columns


def timeline(table: pa.Table, time: list[str]) -> pa.ChunkedArray:
    """Return timestamps, or numbers where the time column holds numbers. Half of a pair is no time."""
    require_columns(time, table.column_names, "time")
    first = table[time[0]]
    kind = first.type
    if len(time) == 1 and (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        return first
    if pa.types.is_date(kind) or pa.types.is_null(kind):
        first = first.cast(pa.timestamp("us"))
    elif len(time) == 1 and (pa.types.is_time(kind) or pa.types.is_duration(kind)):
        return _elapsed(first, time[0]).cast(pa.int64()).cast(pa.timestamp("us"))
    elif not pa.types.is_timestamp(kind):
        raise InputError(f"the time column {time[0]!r} holds {kind}, not dates or times; name another")
    if len(time) == 1:
        return first
    # A date past midnight is the whole time already, as it is once ingest has given the pair a time zone.
    wall = first if first.type.tz is None else pc.local_timestamp(first)
    joined = pc.add(first, _elapsed(table[time[1]], time[1]))
    return pc.if_else(pc.equal(wall, pc.floor_temporal(wall, unit="day")), joined, first.cast(joined.type))


def in_microseconds(time: Column) -> Column:
    """Return dates and timestamps as integers from 1970. A time column of numbers stays as it is."""
    is_clock = pa.types.is_timestamp(time.type) or pa.types.is_date(time.type)
    return time.cast(pa.timestamp("us"), safe=False).cast(pa.int64()) if is_clock else time


def _elapsed(clock: pa.ChunkedArray, name: str) -> pa.ChunkedArray:
    if pa.types.is_time(clock.type):
        clock = clock.cast(pa.time64("us"), safe=False).cast(pa.int64())
    elif not pa.types.is_duration(clock.type) and not pa.types.is_null(clock.type):
        raise InputError(f"the time column {name!r} holds {clock.type}, not times of day; name another")
    return clock.cast(pa.duration("us"), safe=False)

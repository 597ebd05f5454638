"""Wall-clock times into instants, so that the hour that daylight saving repeats keeps both its readings."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salvage.core.arrays import from_numpy, is_valid, to_numpy
from salvage.core.time import timeline

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def localized(tables: Iterable[pa.Table], zone: str, time: list[str]) -> Iterator[pa.Table]:
    """Give the zone to every timestamp that has none. The date of a date and time pair becomes the whole instant."""
    held = None
    for table in tables:
        held = table if held is None else pa.concat_tables([held, table])
        clocks = _wall_clocks(held, time)
        # A repeated hour is told apart by its order, so it must be seen whole.
        if not any(len(clock) and np.not_equal(*_both_ways(clock[-1:], zone))[0] for clock in clocks.values()):
            yield _with_zone(held, zone, time)
            held = None
    if held is not None:
        yield _with_zone(held, zone, time)


def _wall_clocks(table: pa.Table, time: list[str]) -> dict[str, pa.Array]:
    clocks = {field.name: table[field.name] for field in table.schema if pa.types.is_timestamp(field.type)}
    if len(time) == 2 and set(time) <= set(table.column_names):
        clocks[time[0]] = timeline(table, time)
    return {name: clock.combine_chunks() for name, clock in clocks.items() if clock.type.tz is None}


def _with_zone(table: pa.Table, zone: str, time: list[str]) -> pa.Table:
    for name, clock in _wall_clocks(table, time).items():
        table = table.set_column(table.schema.get_field_index(name), name, _instants(clock, zone))
    return table


def _both_ways(clock: pa.Array, zone: str) -> list[np.ndarray]:
    """Return the earlier and the later instant that each time can mean."""
    return [
        to_numpy(pc.assume_timezone(clock, zone, ambiguous=way, nonexistent=way), np.int64) * is_valid(clock)
        for way in ("earliest", "latest")
    ]


def _instants(clock: pa.Array, zone: str) -> pa.Array:
    wall = to_numpy(clock, np.int64)
    valid = is_valid(clock)
    instants, later = _both_ways(clock, zone)
    # A time in the hour that spring skips comes from a clock not yet set forward: it has the day before's offset.
    skipped = later - instants == 1
    day = 86_400 * _PER_SECOND[clock.type.unit]
    instants[skipped] = _both_ways(from_numpy(wall[skipped] - day, clock.type), zone)[0] + day
    rows = np.flatnonzero(valid)
    places = np.flatnonzero(((later != instants) & ~skipped)[rows])
    for run in np.split(places, np.flatnonzero(np.diff(places) > 1) + 1) if len(places) else ():
        before = wall[rows[max(run[0] - 1, 0)]]
        after = wall[rows[min(run[-1] + 1, len(rows) - 1)]]
        newest_first = before > after and len(run) < len(rows)
        in_order = rows[run[::-1] if newest_first else run]
        oldest = rows[-1 if newest_first else 0]
        newest = rows[0 if newest_first else -1]
        second = in_order[_second_pass(wall[in_order], in_order[0] == oldest and in_order[-1] != newest) :]
        instants[second] = later[second]
    return from_numpy(instants, pa.timestamp(clock.type.unit, zone), valid)


def _second_pass(wall: np.ndarray, starts_file: bool) -> int:
    """Return where the clock goes back, among consecutive rows of the repeated hour."""
    steps = np.diff(wall)
    if (steps < 0).any():
        return int(steps.argmin()) + 1
    if not steps.any() and len(wall) % 2 == 0:  # hourly: the same time twice
        return len(wall) // 2
    return 0 if starts_file else len(wall)  # rows that run on into the next hour, with none before, are the second

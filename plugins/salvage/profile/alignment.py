"""Gaps that are no faults: those of a slow sensor, and of a station that some parts skip.

They come from sources that do not line up. This module recognises them, and works out the mask that `hold`, `grid` or
`join` would leave.
"""

from datetime import timedelta
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salvage.core.keys import key_text
from salvage.core.mask import Bits, Mask, count, pack, unpack
from salvage.core.records import Record
from salvage.core.tables import Array, Column, Flags, Integers
from salvage.profile.outages import Runs, TimeAxis

GapKind = Literal["outage", "slow", "skipped"]

_MIN_PERIODS = 4  # between the readings of a slow sensor; fewer show no rhythm
_MIN_SINGLE_SHARE = 0.8  # of its readings stand alone between two gaps
_PERIOD_SLACK = 0.5  # a period is regular within this share of the median, as lab samples are
_MIN_REGULAR_SHARE = 0.7  # gaps that fall at random reach about half of this
_HOLD_QUANTILE = 0.9  # of the regular periods, so that a late reading seldom leaves a gap
_JITTER = 0.02  # a period this much over a round duration is that duration

_MIN_SKIPS = 10  # fewer runs cannot be told from outages
_MIN_SKIPPED_SHARE = 0.05
_MAX_RUN_OVER_CHANCE = 2  # outages run far longer than gaps that fall on rows at random

_MIN_UNIQUE_SHARE = 0.9  # of a station's rows have an id of their own
_MIN_MATCHED_SHARE = 0.5  # of a station's ids are known at the other station

_ROUND_SECONDS = np.concatenate(
    [
        [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5],
        [1, 2, 5, 10, 15, 20, 30],
        60 * np.array([1, 2, 3, 5, 10, 15, 20, 30]),
        3600 * np.array([1, 2, 3, 4, 6, 8, 12]),
        86400 * np.array([1, 2, 3, 7, 14, 31, 92, 366]),
    ]
)


class Advice(Record):
    """One cause of gaps that is no outage, and the setting that would close them."""

    kind: Literal["hold", "grid", "join", "skipped"]
    columns: list[str]
    cause: str
    """One sentence."""
    line: str | None = None
    """The YAML to add to the Dataset, which may be several lines. None where no setting can close the gaps."""
    cells_gained: int = 0
    """About how many cells the first sub-set would gain."""

    def __str__(self) -> str:
        if self.line is None:
            return self.cause
        settings = " and ".join(f"`{line}`" for line in self.line.splitlines())
        if not self.cells_gained:
            return f"{self.cause} To close those gaps, set {settings}"
        return f"{self.cause} The first sub-set would gain about {self.cells_gained:,} cells with {settings}"


class JoinRows(Record):
    """How many of the table's rows a joined source matched."""

    name: str
    by: Literal["id", "time"]
    rows: int
    matched_rows: int


class Rhythm(NamedTuple):
    """The time between the readings of a slow sensor: in seconds if the axis has them, else in rows."""

    usual: float
    longest: float
    """Of the regular periods. A longer wait is late, and one of twice this is an outage."""


def find_rhythm(runs: Runs, axis: TimeAxis) -> Rhythm | None:
    """Return the rhythm of a column that has single readings at regular intervals, or else None."""
    if len(runs.starts) < _MIN_PERIODS + 1:
        return None
    # Between two runs of gaps lies a run of readings. Those at one time count as a single reading.
    is_reading = runs.stops[:-1] < runs.starts[1:]  # not where a run is cut between two machines
    first = runs.stops[:-1][is_reading]
    last = runs.starts[1:][is_reading] - 1
    times: Array = first if axis.seconds is None else axis.seconds[first]
    last_times = last if axis.seconds is None else axis.seconds[last]
    if np.count_nonzero(times == last_times) < _MIN_SINGLE_SHARE * len(times):
        return None
    periods = np.diff(times)
    on_one_machine = first[1:] < axis.machine_ends(first[:-1])
    periods = periods[(periods > 0) & on_one_machine]
    if len(periods) < _MIN_PERIODS:
        return None
    usual = float(np.median(periods))
    is_regular: Flags = np.abs(periods - usual) <= _PERIOD_SLACK * usual
    regular = periods[is_regular]
    if len(regular) < _MIN_REGULAR_SHARE * len(periods):
        return None
    return Rhythm(usual, float(np.quantile(regular, _HOLD_QUANTILE)))


def is_scattered(runs: Runs, rows: int) -> bool:
    """Return whether many gaps fall on rows as if by chance, as they do where some parts take another route."""
    if len(runs.starts) < _MIN_SKIPS:
        return False
    missing = int((runs.stops - runs.starts).sum())
    if not _MIN_SKIPPED_SHARE * rows <= missing < rows:
        return False
    length_by_chance = 1 / (1 - missing / rows)
    return missing / len(runs.starts) <= _MAX_RUN_OVER_CHANCE * length_by_chance


def round_duration(seconds: float) -> timedelta:
    """Round up to a duration that a person would write."""
    position = int(np.searchsorted(_ROUND_SECONDS, seconds / (1 + _JITTER)))
    return timedelta(seconds=float(_ROUND_SECONDS[min(position, len(_ROUND_SECONDS) - 1)]))


def with_hold(bits: Bits, axis: TimeAxis, hold: timedelta, rows: int) -> Bits:
    """Return where a column would have a value if each reading stood this long."""
    assert axis.seconds is not None
    starts, stops, _ = axis.runs(bits)
    has_reading_before = (starts > 0) & (axis.machine_ends(starts - 1) > starts)
    starts = starts[has_reading_before]
    stops = stops[has_reading_before]
    expires = axis.seconds[starts - 1] + hold.total_seconds()
    # Times ascend only within a machine, so each run is searched alone: all of them at once, by bisection.
    low = starts.copy()
    high = stops.copy()
    while (low < high).any():
        middle = (low + high) // 2
        is_held = (low < high) & (axis.seconds[np.minimum(middle, axis.rows - 1)] <= expires)
        high = np.where(is_held, high, np.maximum(middle, low))
        low = np.where(is_held, middle + 1, low)
    changes = np.zeros(axis.rows + 1, np.int8)
    changes[starts] += 1
    changes[low] -= 1
    held = np.zeros(rows, bool)
    held[slice(axis.rows) if axis.order is None else axis.order] = changes[:-1].cumsum(dtype=np.int8)
    return bits | pack(held)


def grid_steps(axis: TimeAxis, step: timedelta, rows: int) -> Integers:
    """Number each row by its machine and grid step, from 0. A row without a time gets -1."""
    assert axis.seconds is not None
    starts_step = np.diff(axis.seconds // step.total_seconds(), prepend=np.nan) != 0
    if axis.machine_starts is not None:
        starts_step[axis.machine_starts] = True
    new_rows = np.full(rows, -1)
    new_rows[slice(axis.rows) if axis.order is None else axis.order] = starts_step.cumsum() - 1
    return new_rows


def combine_rows(mask: Mask, new_rows: Integers) -> Mask:
    """Return the mask after the rows with the same number become one. Rows numbered -1 are dropped."""
    row_count = int(new_rows.max()) + 1
    combined = []
    for bits in mask.bits:
        flags = np.zeros(row_count + 1, bool)  # the last one takes the rows numbered -1
        flags[new_rows[unpack(bits, mask.rows)]] = True
        combined.append(pack(flags[:-1]))
    return Mask(mask.names, row_count, np.stack(combined))


class Station(NamedTuple):
    """Columns that are observed in some rows in which no other station's are."""

    columns: list[str]
    rows: Flags


def find_stations(mask: Mask, column_sets: list[list[str]]) -> list[Station]:
    """Return those of the sets of columns that share no row with each other, the one with the most rows first."""
    rows_of_set = [np.bitwise_or.reduce(mask.select(columns).bits) for columns in column_sets]
    taken = np.zeros(mask.bits.shape[1], np.uint64)
    stations = []
    for columns, rows in sorted(zip(column_sets, rows_of_set, strict=True), key=lambda pair: -count(pair[1])):
        if rows.any() and not (rows & taken).any():
            stations.append(Station(columns, unpack(rows, mask.rows)))
            taken |= rows
    return stations


def match_stations(ids: Column, stations: list[Station]) -> Integers | None:
    """Number each row by its id among the first station's ids, or -1. Return None if the ids do not link them."""
    ids = key_text(ids)
    first_ids = pc.unique(ids.filter(pa.array(stations[0].rows))).drop_null()
    new_rows: Integers = np.asarray(pc.index_in(ids, first_ids).fill_null(-1)).astype(np.int64)
    for station in stations:
        distinct = pc.count_distinct(ids.filter(pa.array(station.rows))).as_py()
        is_unique = distinct >= _MIN_UNIQUE_SHARE * station.rows.sum()
        if not is_unique or np.mean(new_rows[station.rows] >= 0) < _MIN_MATCHED_SHARE:
            return None
    return new_rows

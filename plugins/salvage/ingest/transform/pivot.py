"""Readings of a stretch of time, one to a row, as a table with a column for each tag."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salvage.core.tables import Flags, is_number, observed
from salvage.errors import InputError
from salvage.ingest import read as files
from salvage.ingest.results import Counts, add_counts
from salvage.ingest.transform.columns import (
    Codes,
    Floats,
    codes_of,
    encode,
    numbers,
    outside,
    place_in_run,
    starts,
    ticks,
)
from salvage.ingest.transform.long_columns import Layout
from salvage.settings.reading import Reading
from salvage.settings.source import Long, Source

BATCH_CELLS = 8_000_000
"""Small, since several stretches are pivoted at once."""
MAX_CELLS = 2_000_000_000
BAD_QUALITY = "bad quality"
OUT_OF_RANGE = "out of range"


@dataclass(frozen=True)
class _Tag:
    """One tag's readings in row order. A bad reading is a null, which also ends a hold."""

    rows: Codes
    times: Floats
    values: pa.Array
    cells: pa.Array
    """One for each row that has readings."""
    last: Codes
    """The last reading of each of those rows."""
    hold: int


class Pivot:
    """Rows are the distinct times, or steps of the grid, of each group and id, from `start` up to `stop`.

    Earlier readings only start holds. A tag that is read twice at one time, as in a repeated hour, gets a second row.
    """

    def __init__(self, readings: pa.Table, times: Floats, start: float, stop: float, layout: Layout, source: Source):
        self.layout, self.source, self.long = layout, source, source.long or Long()
        self.markers: Counts = {}
        self.words: Counts = {}
        self.held = 0
        self.carried = carried(source, readings.column_names)
        tags = encode(readings[layout.tag])
        grid = ticks(self.long.grid)
        slots = np.floor(times / grid) * grid if grid else times
        series = codes_of(*readings.select(self.carried).columns) if self.carried else np.zeros(len(times), np.int64)
        # Most exports are in time order already, and NumPy sorts 16-bit codes by radix.
        by_time = np.lexsort((times, series)) if self.carried else np.argsort(times, kind="stable")
        first = starts(series[by_time], slots[by_time])
        codes = tags.indices.to_numpy().astype(np.uint16)[by_time]
        by_tag = np.argsort(codes, kind="stable")
        order, slot, codes = by_time[by_tag], (np.cumsum(first) - 1)[by_tag], codes[by_tag]

        # A slot is one time, or step, of one series. It has `depth` rows, and `sample` is one of its readings.
        sample = by_time[first]
        turn, depth = np.zeros(len(slot), np.int64), np.ones(len(sample), np.int64)
        if grid:
            depth = self._steps(slots[sample], series[sample], stop)
        elif not (fresh := starts(codes, slot)).all():
            turn = place_in_run(fresh)
            np.maximum.at(depth, slot, turn + 1)
        if depth.sum() * len(tags.dictionary) > MAX_CELLS:
            raise InputError(
                f"{source.title}: {len(times):,} readings would be spread over {depth.sum():,} rows of "
                f"{len(tags.dictionary):,} tags; set a coarser long.grid, such as grid: 1min with aggregate: mean"
            )
        first_row = np.cumsum(depth) - depth
        self.sample = np.repeat(sample, depth)
        self.series = series[self.sample]
        self.times = slots[self.sample] + grid * (np.arange(depth.sum()) - np.repeat(first_row, depth))
        rows = np.flatnonzero(self.times >= start)
        self.rows = rows[np.argsort(self.times[rows], kind="stable")]
        self.keys = readings.select(self.carried)

        values, good = readings[layout.value].combine_chunks(), self._good(readings)
        row_of, edges = first_row[slot] + turn, np.searchsorted(codes, np.arange(len(tags.dictionary) + 1))
        self.tags = {}
        for name, low, high in zip(tags.dictionary.cast(pa.string()).to_pylist(), edges, edges[1:], strict=False):
            if layout.is_tag(name):
                own = order[low:high]
                cleaned = self._clean(name, values.take(own), good[own], times[own] >= start)
                self.tags[name] = self._tag(name, row_of[low:high], times[own], cleaned)

    def schema(self, time: pa.Field) -> pa.Schema:
        return pa.schema([time, *self.keys.schema, *((name, tag.cells.type) for name, tag in self.tags.items())])

    def batches(self, time: pa.Field) -> Iterator[pa.Table]:
        schema = self.schema(time)
        size = max(1024, min(1 << 20, BATCH_CELLS // len(schema)))
        for first in range(0, len(self.rows), size):
            rows = self.rows[first : first + size]
            times = self.times[rows].astype(np.int64) if pa.types.is_timestamp(time.type) else self.times[rows]
            keys = self.keys.take(self.sample[rows]).columns if self.carried else []
            cells = [self._cells(tag, rows) for tag in self.tags.values()]
            yield pa.table([pa.array(times).cast(time.type), *keys, *cells], schema=schema)

    def _steps(self, slots: Floats, series: Codes, stop: float) -> Codes:
        """How many steps of the grid each step with readings begins. A group or id has rows only while it is read."""
        following = np.where(np.append(series[1:] == series[:-1], False), np.roll(slots, -1), stop)
        steps = np.ceil((following - slots) / ticks(self.long.grid)).astype(np.int64)
        return np.minimum(steps, 1 + -(-longest_hold(self.long) // ticks(self.long.grid))) if self.carried else steps

    def _good(self, readings: pa.Table) -> Flags:
        if self.layout.quality is None:
            return np.ones(len(readings), bool)
        flags = encode(readings[self.layout.quality])
        good = {flag.lower() for flag in self.layout.good}
        spelled = flags.dictionary.cast(pa.string()).to_pylist()
        return np.array([str(flag).strip().lower() in good for flag in spelled], bool)[flags.indices.to_numpy()]

    def _clean(self, name: str, values: pa.Array, good: Flags, counted: Flags) -> pa.Array:
        """Apply the rules to the readings themselves: a mean would hide a bad one, and a hold would spread it."""
        if not good.all():
            values = pc.if_else(good, values, None)
        rules = self.source.columns.get(name)
        if not is_number(values.type) or (rules and (rules.missing or rules.text)):
            options = Reading(
                missing=self.source.missing, columns={name: rules} if rules else {}, decimal=self.source.decimal
            )
            given = pa.table({name: values})
            table, reading = files.clean(given, options)
            values = table[0].combine_chunks()
            if not counted.all():
                reading = files.clean(given.filter(counted), options)[1]
            add_counts(self.markers, reading.markers)
            add_counts(self.words, reading.words)
        taken = {BAD_QUALITY: int(np.count_nonzero(~good & counted))}
        valid = np.asarray(observed(values), bool)
        if limits := (rules and rules.range) or (
            is_number(values.type) and name != self.source.target and self.source.range
        ):
            beyond = outside(numbers(values), limits)
            taken[OUT_OF_RANGE] = int(np.count_nonzero(beyond & counted))
            valid = valid & ~beyond
        add_counts(self.markers, {name: taken})
        return values if np.count_nonzero(~valid) == values.null_count else pc.if_else(valid, values, None)

    def _tag(self, name: str, rows: Codes, times: Floats, values: pa.Array) -> _Tag:
        first = np.flatnonzero(starts(rows))
        last = np.append(first[1:], len(rows)) - 1
        cells = _aggregate(values, first, self.long.aggregate) if self.long.aggregate else values
        return _Tag(rows[first], times[last], values, cells, last, ticks(self.long.hold_of(name)))

    def _cells(self, tag: _Tag, rows: Codes) -> pa.Array:
        if len(tag.rows) == len(self.times):
            return tag.cells.take(rows)
        low, high = rows.min(), rows.max() + 1
        first, last = np.searchsorted(tag.rows, [low, high])
        has_reading = np.zeros(high - low, bool)
        has_reading[tag.rows[first:last] - low] = True
        read, before = has_reading[rows - low], (np.cumsum(has_reading) + (first - 1))[rows - low]
        cells = tag.cells.take(pa.array(before, mask=~read))
        if not tag.hold:
            return cells
        holds = ~read & (before >= 0) & (self.times[rows] - tag.times[before] <= tag.hold)
        holds &= self.series[rows] == self.series[tag.rows[before]]
        held = tag.values.take(pa.array(tag.last[before], mask=~holds)).cast(cells.type, safe=False)
        self.held += len(held) - held.null_count
        return pc.coalesce(cells, held)


def carried(source: Source, names: list[str]) -> list[str]:
    return [name for name in dict.fromkeys([source.group, source.id]) if name in names]


def longest_hold(long: Long | None) -> int:
    holds = [] if long is None else long.hold.values() if isinstance(long.hold, dict) else [long.hold]
    return max(map(ticks, holds), default=0)


def _aggregate(values: pa.Array, first: Codes, how: str) -> pa.Array:
    """Combine the valid readings of each step. Of states such as Open and Shut, the last stands."""
    valid = values.is_valid().to_numpy(zero_copy_only=False)
    count = np.add.reduceat(valid, first, dtype=np.int64)
    if how in ("first", "last") or not is_number(values.type):
        nth = np.cumsum(count) - (count if how == "first" else 1)
        return values.drop_null().take(pa.array(nth, mask=count == 0))
    if how in ("min", "max"):
        return pa.array((np.fmin if how == "min" else np.fmax).reduceat(numbers(values), first), mask=count == 0)
    total = np.add.reduceat(np.where(valid, numbers(values), 0), first)
    return pa.array(total / np.maximum(count, 1) if how == "mean" else total, mask=count == 0)

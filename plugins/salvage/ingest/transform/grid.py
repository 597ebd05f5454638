"""One stretch of time on its new rows: pivoted, gridded and held."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from salvage.core.tables import Column, Floats, Integers, observed_flags, with_nulls
from salvage.errors import InputError
from salvage.ingest.read import clean
from salvage.ingest.results import Counts, add_counts
from salvage.ingest.transform.columns import places_of, starts, take_or_null, ticks
from salvage.ingest.transform.frames import Output, aggregate, as_of, outputs_of, series_names
from salvage.ingest.transform.long_columns import Layout
from salvage.ingest.transform.rules import OUT_OF_RANGE, limits_of, out_of_range
from salvage.ingest.transform.table import CachedTable
from salvage.settings.reading import Reading
from salvage.settings.source import Source

BATCH_CELLS = 8_000_000
MAX_CELLS = 2_000_000_000
HELD = "held"
BAD_QUALITY = "bad quality"
_ROW_KEY = ["slot", "series", "turn"]


@dataclass
class _Sensors:
    """Sensors that are read together: the columns of a wide table, or one tag."""

    readings: Integers
    given: pa.Table
    values: dict[str, Column]
    """Those of `given` that are in range."""
    outputs: list[Output]
    rows: Integers
    cells: list[Column]
    """Of each output, for the new `rows`."""


@dataclass
class Stretch:
    """The rows from the time `low` up to `high`. It counts the `markers` and `words` that it finds in them.

    On a grid, a row is one step of one machine and id, and the steps in `periods` are rows even without a reading.
    Otherwise a wide table keeps its rows, and a long one gets a row for each time. A tag that is read twice at one
    time gets a second row.
    """

    table: CachedTable
    source: Source
    low: float
    high: float
    periods: Floats
    worded: Collection[str]
    """The columns of a wide table in which words stand among numbers."""
    markers: Counts
    words: Counts

    def batches(self, read: Callable[[], tuple[pa.Table, Floats]]) -> Iterator[pa.Table]:
        """Yield the rows. `read` gives the readings and their times, in order; those before `low` only start holds."""
        readings, times = read()
        key = self.table.key
        layout = self.table.layout
        tags = readings[layout.tag].dictionary_encode().combine_chunks() if layout else None
        self._place(readings, times, tags)
        width = readings.num_columns if tags is None else len(tags.dictionary)
        if len(self.rows) * width > MAX_CELLS:
            raise InputError(
                f"{self.source.title}: {len(times):,} readings would be spread over {len(self.rows):,} rows of "
                f"{width:,} tags; set a coarser grid, such as grid: 1min with aggregate: mean"
            )
        if layout:
            groups = list(self._by_tag(readings, layout, tags))
        else:
            groups = [self._sensors(np.arange(len(readings)), readings.drop_columns(key.columns), self.worded)]
        if self.source.step:
            self._aggregate([group for group in groups if group.outputs])
        size = max(1024, BATCH_CELLS // (width + 1))
        kind = pa.timestamp("us", self.table.time_type.tz) if self.table.has_clock else self.table.time_type
        has_new_times = layout or self.source.step
        for first in range(0, len(self.rows) or 1, size):
            rows = self.rows.slice(first, size)
            slots = rows["slot"].cast(pl.Int64) if self.table.has_clock else rows["slot"]
            columns = {key.time[0]: slots.to_arrow().cast(kind)} if has_new_times else {}
            for name in key.series if has_new_times else key.columns:
                columns[name] = readings[name].take(rows["reading"].to_arrow())
            for group in groups:
                columns.update(self._columns(group, first, rows))
            yield pa.table(columns)

    def _place(self, readings: pa.Table, times: Floats, tags: pa.DictionaryArray | None) -> None:
        """Set the `index` of the readings, the new `rows`, and `row_of`, which is each reading's row or -1."""
        key = self.table.key
        grid = ticks(self.source.step)
        # In a wide table each part may have an id of its own, and a slow sensor's reading stands for many parts.
        holder = key.machine if tags is None else key.series
        index = pl.DataFrame({"time": times, "slot": np.floor(times / grid) * grid if grid else times})
        index = index.with_columns(series=series_names(readings, key.series), holder=series_names(readings, holder))
        index = index.with_row_index("reading").with_columns(turn=pl.lit(0, pl.UInt32))
        if not grid and tags is None:
            index = index.with_columns(turn="reading", series=0)
        elif not grid and tags is not None:
            cells = index.select("slot", "series", tag=pl.Series(tags.indices)).hash_rows()
            if not starts(np.sort(cells.to_numpy())).all():
                index = index.with_columns(turn=pl.int_range(pl.len()).over(pl.lit(cells)))
        # Neighbouring readings mostly share a row, so only the last of each such run is looked up.
        lasts = index.filter(pl.any_horizontal(pl.col(name).ne_missing(pl.col(name).shift(-1)) for name in _ROW_KEY))
        rows = lasts.unique(_ROW_KEY, keep="last", maintain_order=True)
        if grid and not key.series:
            steps = [np.arange(start // grid, end // grid + 1) * grid for start, end in self.periods]
            rows = pl.concat([rows, pl.DataFrame({"slot": np.concatenate([[], *steps])})], how="diagonal")
            rows = rows.fill_null(strategy="zero").unique("slot", keep="first")
        elif grid and holder == key.series and len(self.periods):
            # A machine or id has rows only while it is read or held.
            reach = (pl.col("time") + ticks(self.source.longest_hold)).clip(upper_bound=self.periods[-1, 1])
            last = pl.min_horizontal(reach, pl.col("slot").shift(-1).over("series") - 1).clip(pl.col("slot"))
            steps_of = pl.int_ranges(pl.col("slot").cast(pl.Int64), last.cast(pl.Int64) + 1, grid)
            rows = rows.with_columns(slot=steps_of).explode("slot").cast({"slot": pl.Float64})
        rows = rows.filter(pl.col("slot").is_between(self.low, self.high, closed="left"))
        self.index = index
        self.rows = rows.sort(_ROW_KEY).with_row_index("row")
        found = lasts.join(self.rows.select("row", *_ROW_KEY), _ROW_KEY, "left", maintain_order="left")
        lengths = np.diff(lasts["reading"].cast(pl.Int64).to_numpy(), prepend=-1)
        self.row_of = np.repeat(found["row"].cast(pl.Int32).fill_null(-1).to_numpy(), lengths)

    def _by_tag(self, readings: pa.Table, layout: Layout, tags: pa.DictionaryArray) -> Iterator[_Sensors]:
        """Yield each tag's readings, in a type of its own."""
        source = self.source
        codes = tags.indices.to_numpy().astype(np.uint16)  # NumPy sorts 16-bit codes by radix
        by_tag = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes)))
        values = readings[layout.value].combine_chunks()
        if layout.quality:
            flags = pc.utf8_lower(pc.utf8_trim_whitespace(readings[layout.quality].cast(pa.string())))
            is_good = np.asarray(pc.is_in(flags, pa.array([flag.lower() for flag in layout.good], pa.string())))
            values = pc.if_else(is_good, values, None)
        for name, own in zip(tags.dictionary.to_pylist(), by_tag, strict=False):
            rules = {name: source.columns[name]} if name in source.columns else {}
            options = Reading(missing=source.missing, columns=rules, decimal=source.decimal, target=source.target)
            given = pa.table({name: values.take(own)})
            cleaned, found = clean(given, options)
            group = self._sensors(own, cleaned.rename_columns([name]), found.words)
            yield group
            is_counted = group.rows >= 0
            if (found.markers or found.words) and not is_counted.all():
                found = clean(given.filter(is_counted), options)[1]
            add_counts(self.markers, found.markers)
            add_counts(self.words, found.words)
            if layout.quality:
                add_counts(self.markers, {name: {BAD_QUALITY: int(np.count_nonzero(~is_good[own] & is_counted))}})

    def _sensors(self, readings: Integers, given: pa.Table, worded: Collection[str]) -> _Sensors:
        """Ranges take the readings themselves, since a mean would hide a bad one, and a hold would spread it."""
        source = self.source
        rows = self.row_of[readings]
        values = dict(zip(given.column_names, map(with_nulls, given.columns), strict=True))
        for name, (valid, _) in limits_of(given.schema, source, worded).items():
            if valid:
                beyond = out_of_range(values[name], valid, source.decimal)
                add_counts(self.markers, {name: {OUT_OF_RANGE: int(np.count_nonzero(beyond & (rows >= 0)))}})
                values[name] = pc.if_else(beyond, None, values[name])
        outputs = [Output.of(field.name, field, None) for field in given.schema]
        if source.step:
            is_tag = bool(self.table.layout)
            outputs = [output for field in given.schema for output in outputs_of(source, field, is_tag)]
        return _Sensors(readings, given, values, outputs, rows, list(values.values()))

    def _aggregate(self, groups: list[_Sensors]) -> None:
        """Combine the readings of each row. Tags of one type and aggregate share a call, as each has a fixed cost."""
        alike = defaultdict(list)
        for group in groups:
            alike[*group.given.schema.types, *(output.how for output in group.outputs)].append(group)
        stride = len(self.rows)
        for own in alike.values():
            keys = np.concatenate([np.int64(n * stride) + group.rows[group.rows >= 0] for n, group in enumerate(own)])
            # The readings without a row are the first.
            names = list(own[0].values)
            values = [pa.table(group.cells, names).slice(np.count_nonzero(group.rows < 0)) for group in own]
            found, cells = aggregate(pl.DataFrame({"row": keys}), pa.concat_tables(values), own[0].outputs)
            keys = found["row"].to_numpy()
            for n, group in enumerate(own):
                first, stop = np.searchsorted(keys, [n * stride, (n + 1) * stride])
                group.rows = keys[first:stop] - n * stride
                group.cells = [column[first:stop] for column in cells]

    def _columns(self, group: _Sensors, first: int, rows: pl.DataFrame) -> Iterator[tuple[str, Column]]:
        """Yield the columns of these sensors for a batch of rows, which starts at `first`."""
        places = places_of(group.rows, first, len(rows))
        for output, measured in zip(group.outputs, group.cells, strict=True):
            cells = take_or_null(measured, places)
            is_unread = places < 0
            hold = ticks(self.source.hold_of(output.column))
            if hold and cells.null_count and output.how not in ("count", "std"):
                # A bad reading is a reading too, and so ends a hold.
                read = np.flatnonzero(bool(self.table.layout) | observed_flags(group.given[output.column]))
                latest = self.index.select("time", series="holder")[group.readings[read]]
                held = as_of(rows.select(series="holder", time="slot"), latest, hold, "backward")
                held[places_of(self.row_of[group.readings[read]], first, len(rows)) >= 0] = -1
                filled = take_or_null(group.values[output.column].take(read), held)
                add_counts(self.markers, {output.name: {HELD: len(filled) - filled.null_count}})
                cells = pc.coalesce(filled.cast(output.type, safe=False), cells)
                is_unread &= held < 0
            rules = self.source.columns.get(output.column)
            empty = 0 if output.how == "count" else rules.empty if rules else None
            yield output.name, output.fill(cells, is_unread, empty)

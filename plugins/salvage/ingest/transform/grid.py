"""One stretch of time on its new rows: pivoted, gridded and held."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from salvage.core.arrays import whole
from salvage.core.tables import Column, Floats, plain, with_nulls
from salvage.errors import InputError
from salvage.ingest.results import Counts, add_counts
from salvage.ingest.transform.columns import Rows, starts, take_or_null, ticks
from salvage.ingest.transform.frames import Output, aggregate, fill_value, key_frame, series_codes
from salvage.ingest.transform.pivot import Readings, long_readings, wide_readings
from salvage.ingest.transform.table import CachedTable
from salvage.settings.source import Source

BATCH_CELLS = 8_000_000
MAX_CELLS = 2_000_000_000
HELD = "held"
_ROW_KEY = ["slot", "series", "turn"]


@dataclass(frozen=True)
class _Sensor:
    """One column of the result: its `cells`, the `rows` that they belong in, and what they were made from."""

    output: Output
    rows: Rows
    cells: Column
    readings: Readings


class Stretch:
    """The rows from `low` up to `high`, made from `readings`, which are in time order. Earlier ones only start holds.

    On a grid, a row is one step of one machine and id, and the steps in `periods` are rows even without a reading.
    Otherwise a wide table keeps its rows, and a long one gets a row for each time. A tag that is read twice at one
    time gets a second row.
    """

    def __init__(
        self,
        table: CachedTable,
        source: Source,
        readings: pa.Table,
        times: Floats,
        bounds: tuple[float, float],
        periods: Floats,
        counts: Counts,
    ) -> None:
        self.table = table
        self.source = source
        self.counts = counts
        self.grid = ticks(source.step)
        self.keeps_rows = not self.grid and not table.layout
        self.keys = readings.select(table.key.columns if self.keeps_rows else table.key.series)
        # In a wide table each part may have an id of its own, and a slow sensor's reading stands for many parts.
        self.holder = table.key.series if table.layout else table.key.machine
        self.index = pl.DataFrame(
            {
                "time": times,
                "slot": np.floor(times / self.grid) * self.grid if self.grid else times,
                "series": series_codes(readings, table.key.series),
            }
        ).with_row_index("sample")
        self.index = self.index.with_columns(turn=self._turns(readings))
        # Neighbouring readings mostly share a row, so only the last of each such run is looked up.
        is_first = starts(*(self.index[name].to_numpy() for name in _ROW_KEY))
        lasts = self.index.filter(np.roll(is_first, -1))
        self.rows = self._rows(lasts, bounds, periods)
        placed = lasts.join(self.rows.select("row", *_ROW_KEY), _ROW_KEY, "left", maintain_order="left")
        self.row_of = placed["row"].cast(pl.Int64).fill_null(-1).to_numpy()[np.cumsum(is_first) - 1]
        if table.layout:
            groups = long_readings(readings, table.layout, source, self.row_of >= 0, counts)
        else:
            groups = wide_readings(readings.drop_columns(table.key.columns), source, self.row_of >= 0, counts)
        self.sensors = self._sensors(list(groups))
        self.times = times
        self.slots = self.rows["slot"].to_numpy()
        if source.longest_hold:
            # Numbers that put readings, and the rows among them, in the order of their holder and then of time.
            holders = np.unique(series_codes(readings, self.holder), return_inverse=True)[1] * (len(times) + 1)
            self.reading_order = holders + np.arange(len(times))
            self.row_start = holders[self.rows["sample"].to_numpy()] if self.holder else np.zeros(len(self.rows), int)
            self.row_order = self.row_start + np.searchsorted(times, self.slots, "right")
        if len(self.rows) * len(self.sensors) > MAX_CELLS:
            raise InputError(
                f"{source.title}: {len(times):,} readings would be spread over {len(self.rows):,} rows of "
                f"{len(self.sensors):,} tags; set a coarser grid, such as grid: 1min with aggregate: mean"
            )

    @property
    def schema(self) -> pa.Schema:
        kind = self.table.time_type
        time = [(self.table.key.time[0], pa.timestamp("us", kind.tz) if pa.types.is_timestamp(kind) else kind)]
        sensors = [(sensor.output.name, sensor.output.type) for sensor in self.sensors]
        return pa.schema([*([] if self.keeps_rows else time), *self.keys.schema, *sensors])

    def batches(self) -> Iterator[pa.Table]:
        schema = self.schema
        size = max(1024, BATCH_CELLS // len(schema))
        for first in range(0, len(self.rows), size):
            rows = self.rows.slice(first, size)
            columns = self.keys.take(rows["sample"].to_arrow()).columns if self.keys.num_columns else []
            if not self.keeps_rows:
                slots = rows["slot"].cast(pl.Int64) if pa.types.is_timestamp(schema[0].type) else rows["slot"]
                columns.insert(0, slots.to_arrow().cast(schema[0].type))
            cells = [self._cells(sensor, first, first + len(rows)) for sensor in self.sensors]
            yield pa.table(columns + cells, schema=schema)

    def _turns(self, readings: pa.Table) -> pl.Expr:
        """Number the rows that share a time and series, and must stay apart."""
        if self.keeps_rows:
            return pl.col("sample")
        if self.table.layout and not self.grid:
            tags = pl.Series(readings[self.table.layout.tag]).hash()
            keys = self.index.select("slot", "series", tag=tags).hash_rows()
            if keys.n_unique() < len(keys):
                return pl.int_range(pl.len(), dtype=pl.UInt32).over(pl.lit(keys))
        return pl.lit(0, pl.UInt32)

    def _rows(self, readings: pl.DataFrame, bounds: tuple[float, float], periods: Floats) -> pl.DataFrame:
        rows = readings.unique(_ROW_KEY, keep="last", maintain_order=True)
        series = self.table.key.series
        if self.grid and not series:
            steps = [np.arange(start // self.grid, end // self.grid + 1) * self.grid for start, end in periods]
            empty = pl.DataFrame({"slot": np.concatenate([np.zeros(0), *steps])})
            empty = empty.with_columns(series=pl.lit(0, pl.UInt64), turn=pl.lit(0, pl.UInt32))
            rows = pl.concat([rows, empty], how="diagonal").unique(_ROW_KEY, keep="first")
        elif self.grid and self.holder == series and len(periods):
            # A machine or id has rows only while it is read or held.
            reach = (pl.col("time") + ticks(self.source.longest_hold)).clip(upper_bound=periods[-1, 1])
            last = pl.min_horizontal(reach, pl.col("slot").shift(-1).over("series") - 1).clip(pl.col("slot"))
            steps_of = pl.int_ranges(pl.col("slot").cast(pl.Int64), last.cast(pl.Int64) + 1, self.grid)
            rows = rows.with_columns(slot=steps_of).explode("slot").with_columns(pl.col("slot").cast(pl.Float64))
        rows = rows.filter(pl.col("slot").is_between(*bounds, closed="left"))
        names = key_frame(self.keys.take(rows["sample"].to_arrow()), [] if self.keeps_rows else series)
        return rows.sort("slot", *map(pl.lit, names), "turn").with_row_index("row")

    def _sensors(self, groups: list[Readings]) -> list[_Sensor]:
        """Tags of one type and aggregate are combined in one call, since each call has a fixed cost."""
        outputs = [self._outputs(group) for group in groups]
        alike = defaultdict(list)
        for number, (group, own) in enumerate(zip(groups, outputs, strict=True)):
            alike[tuple((group.values[output.column].type, output.how) for output in own)].append(number)
        sensors = {}
        stride = len(self.rows) + 1
        for numbers in alike.values():
            keys = np.concatenate([n * stride + self.row_of[groups[n].rows] + 1 for n in numbers])
            names = groups[numbers[0]].values
            columns = zip(*(groups[n].values.values() for n in numbers), strict=True)
            values = {name: _concat(pieces) for name, pieces in zip(names, columns, strict=True)}
            cells = list(values.values())
            if self.grid:
                found, cells = aggregate(pl.DataFrame({"group": keys}), values, outputs[numbers[0]])
                keys = found["group"].to_numpy()
            order = np.argsort(keys, kind="stable")
            keys = keys[order]
            cells = [plain(own).take(order) for own in cells]
            for n in numbers:
                first, stop = np.searchsorted(keys, [n * stride + 1, (n + 1) * stride])
                rows = keys[first:stop] - n * stride - 1
                pairs = zip(outputs[n], cells, strict=True)
                sensors[n] = [_Sensor(output, rows, own[first:stop], groups[n]) for output, own in pairs]
        return [sensor for number in sorted(sensors) for sensor in sensors[number]]

    def _outputs(self, group: Readings) -> list[Output]:
        fields = [pa.field(name, cells.type) for name, cells in group.values.items()]
        if not self.grid:
            return [Output.of(field.name, field, None) for field in fields]
        return [output for field in fields for output in Output.of_source(self.source, field, bool(self.table.layout))]

    def _cells(self, sensor: _Sensor, start: int, stop: int) -> Column:
        """Return one column of the rows from `start` up to `stop`."""
        output = sensor.output
        first, last = np.searchsorted(sensor.rows, [start, stop])
        cells = sensor.cells[first:last]
        places = np.full(stop - start, -1)
        places[sensor.rows[first:last] - start] = np.arange(last - first)
        is_unread = places < 0
        if is_unread.any():
            cells = take_or_null(cells, places)
        hold = ticks(self.source.hold_of(output.column))
        if hold and cells.null_count and output.how not in ("count", "std"):
            held = self._held(sensor.readings, output.column, hold, start, stop)
            filled = with_nulls(take_or_null(sensor.readings.values[output.column], held)).cast(output.type, safe=False)
            add_counts(self.counts, {output.name: {HELD: len(filled) - filled.null_count}})
            cells = pc.coalesce(filled, cells)
            is_unread &= held < 0
        rules = self.source.columns.get(output.column)
        empty = 0 if output.how == "count" else rules.empty if rules else None
        if empty is not None:
            cells = pc.if_else(is_unread, fill_value(output.name, empty, output.type), cells)
        return cells

    def _held(self, readings: Readings, name: str, hold: int, start: int, stop: int) -> Rows:
        """Return, for each of these rows that has no reading, the place of the one that stands for it, or -1."""
        places = np.flatnonzero(readings.is_reading[name])
        if not len(places):
            return np.full(stop - start, -1)
        places = places[np.argsort(self.reading_order[readings.rows[places]], kind="stable")]
        read = readings.rows[places]
        latest = np.searchsorted(self.reading_order[read], self.row_order[start:stop]) - 1
        stands = (latest >= 0) & (self.reading_order[read[latest]] >= self.row_start[start:stop])
        stands &= self.slots[start:stop] - self.times[read[latest]] <= hold
        own = self.row_of[read]
        stands[own[(own >= start) & (own < stop)] - start] = False
        return np.where(stands, places[latest], -1)


def _concat(columns: Sequence[Column]) -> Column:
    return columns[0] if len(columns) == 1 else pa.concat_arrays([whole(column) for column in columns])

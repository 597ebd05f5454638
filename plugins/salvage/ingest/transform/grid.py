"""One stretch of time on its new rows: pivoted, gridded and held."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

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
    """One column of the result: its `cells`, which belong in `rows`, and the readings that can be held."""

    output: Output
    rows: Rows
    cells: Column
    readings: pl.DataFrame | None
    values: Column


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
                "holder": series_codes(readings, self.holder),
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
        self.sensors = [sensor for group in groups for sensor in self._sensors(group)]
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
        for rows in self.rows.iter_slices(max(1024, BATCH_CELLS // len(schema))):
            columns = self.keys.take(rows["sample"].to_arrow()).columns if self.keys.num_columns else []
            if not self.keeps_rows:
                slots = rows["slot"].cast(pl.Int64) if pa.types.is_timestamp(schema[0].type) else rows["slot"]
                columns.insert(0, slots.to_arrow().cast(schema[0].type))
            yield pa.table([*columns, *(self._cells(sensor, rows) for sensor in self.sensors)], schema=schema)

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
            zero = pl.lit(0, pl.UInt64)
            empty = pl.DataFrame({"slot": np.concatenate([np.zeros(0), *steps])})
            empty = empty.with_columns(series=zero, holder=zero, turn=pl.lit(0, pl.UInt32))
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

    def _sensors(self, group: Readings) -> Iterator[_Sensor]:
        rows = self.row_of[group.rows]
        fields = [pa.field(name, cells.type) for name, cells in group.values.items()]
        outputs = [Output.of(field.name, field, None) for field in fields]
        if self.grid:
            outputs = [out for field in fields for out in Output.of_source(self.source, field, bool(self.table.layout))]
            found, cells = aggregate(pl.DataFrame({"group": rows}), group.values, outputs)
            rows = found["group"].to_numpy()
        else:
            cells = [plain(group.values[output.column]) for output in outputs]
        order = np.argsort(rows)[np.count_nonzero(rows < 0) :]
        for output, own in zip(outputs, cells, strict=True):
            values = group.values[output.column]
            readings = None
            if self.source.hold_of(output.column) and output.how not in ("count", "std"):
                is_reading = group.is_reading[output.column]
                readings = self.index.select("time", "holder")[group.rows[is_reading]]
                readings = readings.with_columns(
                    reading=np.flatnonzero(is_reading), read_in=self.row_of[group.rows[is_reading]]
                )
            yield _Sensor(output, rows[order], own.take(order), readings, values)

    def _cells(self, sensor: _Sensor, rows: pl.DataFrame) -> Column:
        output = sensor.output
        offset = rows["row"][0]
        first, last = np.searchsorted(sensor.rows, [offset, offset + len(rows)])
        cells = sensor.cells.slice(first, last - first)
        places = np.full(len(rows), -1)
        places[sensor.rows[first:last] - offset] = np.arange(last - first)
        if len(cells) < len(rows):
            cells = take_or_null(cells, places)
        is_unread = places < 0
        if sensor.readings is not None:
            latest = rows.select("slot", "holder").join_asof(
                sensor.readings,
                left_on="slot",
                right_on="time",
                by="holder" if self.holder else None,
                tolerance=ticks(self.source.hold_of(output.column)),
                check_sortedness=False,
            )
            held = latest["reading"].fill_null(-1).to_numpy().copy()
            held[rows["row"].is_in(sensor.readings["read_in"].implode()).to_numpy()] = -1
            filled = with_nulls(take_or_null(sensor.values, held)).cast(output.type, safe=False)
            add_counts(self.counts, {output.name: {HELD: len(filled) - filled.null_count}})
            cells = pc.coalesce(filled, cells)
            is_unread &= held < 0
        rules = self.source.columns.get(output.column)
        empty = 0 if output.how == "count" else rules.empty if rules else None
        if empty is not None:
            cells = pc.if_else(is_unread, fill_value(output.name, empty, output.type), cells)
        return cells

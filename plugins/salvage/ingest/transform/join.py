"""Adding the columns of other tables to each row, by id or by time. A row without a match stays, with gaps."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from salvage.core.keys import value_hashes
from salvage.core.tables import Column, Integers, observed_flags, with_nulls
from salvage.errors import InputError
from salvage.ingest.cache.schema import common_type
from salvage.ingest.results import Findings
from salvage.ingest.transform.columns import moments, take_or_null
from salvage.ingest.transform.frames import Output, aggregate, as_of, outputs_of, series_names
from salvage.ingest.transform.rules import keep_rows
from salvage.ingest.transform.table import CachedTable, Cursor
from salvage.settings.source import Source


def keys_of(table: CachedTable, on: list[str], by_id: bool) -> Iterator[pl.DataFrame]:
    """Yield the `row`, `series` and `stamp` of the rows that have the id, which is the last of `on`, or the time.

    Their `time` to match by is the stamp, or 0 by id: a join by id is a join by time in which no time passes.
    """
    for offset, batch in table.select(on + table.key.time).open().batches():
        stamps = moments(batch, table.key.time)
        keys = pl.DataFrame({"row": offset + np.arange(len(batch)), "series": series_names(batch, on), "stamp": stamps})
        keys = keys.with_columns(time=0.0 if by_id else "stamp", stamp=pl.col("stamp").fill_nan(None))
        yield keys.filter(observed_flags(batch[on[-1]]) if by_id else np.isfinite(stamps))


@dataclass
class Joiner:
    """One join. Each row of `left` matches the rows of `right` from its `first` to its `last` place in the `index`."""

    left: CachedTable
    on: list[str]
    right: CachedTable
    index: pl.DataFrame
    """The keys of the rows of `right` that can be matched."""
    outputs: list[Output]
    tolerance: int | None = None
    """In microseconds, or None to join by id."""
    empty: Mapping[str, float | str] = field(default_factory=dict)
    """By output, what stands for a missing match."""
    is_label: bool = False
    later_only: bool = False

    def __post_init__(self) -> None:
        self.index = self.index.sort("series", "time", "stamp", nulls_last=True, maintain_order=True)
        self.rows = self.index["row"].to_numpy()
        self.is_aggregated = any(output.how for output in self.outputs)
        self.cursor = Cursor(self.right.select(output.column for output in self.outputs))
        self.last = np.full(self.left.rows, -1, np.int32)
        self.first = self.last.copy() if self.is_aggregated else self.last
        for keys in keys_of(self.left, self.on, self.tolerance is None):
            self._match(keys, self.tolerance or 0)
        # A number for each joined row that changes if its cells may have.
        if self.is_label:  # labels often come as one file that is written again each day
            self.versions = value_hashes({"label": self.cursor.table.read()[0]}, self.right.rows)[self.rows]
        else:
            parts = self.right.part_of(self.rows)
            seeds = np.array([xxhash.xxh3_64_intdigest(part.file.checksum.encode()) for part in self.right.parts], "u8")
            self.versions = seeds[parts] + (self.rows - self.right.offsets[parts]).astype(np.uint64)

    def _match(self, keys: pl.DataFrame, tolerance: int) -> None:
        last = as_of(keys, self.index, tolerance, "backward")
        if self.is_label and tolerance:  # the nearest stands, and of two the earlier
            after = as_of(keys, self.index, tolerance, "forward")
            distances = np.abs(np.r_[self.index["time"], np.inf][[last, after]] - keys["time"].to_numpy())
            last = np.where(distances[1] < distances[0], after, last)
        if self.later_only:
            last = np.where(np.r_[self.index["stamp"], np.nan][last] > keys["stamp"].to_numpy(), last, -1)
        self.last[keys["row"]] = last
        if self.is_aggregated:
            earliest = keys.with_columns(pl.col("time") - tolerance)
            self.first[keys["row"]] = as_of(earliest, self.index, tolerance, "forward")

    def matches(self, start: int, stop: int) -> tuple[Integers, Integers]:
        """Return the places in the index that these rows match, and where among them each row's last is, or -1."""
        last = self.last[start:stop]
        stops = np.sort(last[last >= 0]).astype(np.int64) + 1
        firsts = np.sort(self.first[start:stop][last >= 0])
        counts = stops - np.maximum(firsts, np.r_[0, stops[:-1]])  # what two rows match counts once
        places = np.repeat(stops - np.cumsum(counts), counts) + np.arange(counts.sum())
        return places, np.where(last >= 0, np.searchsorted(places, last), -1)

    def columns(self, start: int, batch: pa.Table) -> Iterator[tuple[str, Column]]:
        """Yield the joined columns of a batch of `left`, which starts at this row."""
        places, own = self.matches(start, start + len(batch))
        values = self.cursor.take(self.rows[places])
        values = pa.table([with_nulls(column) for column in values.columns], values.column_names)
        cells = [values[output.column] for output in self.outputs]
        if self.is_aggregated:
            readings = self.index.select("series", "time")[places].with_row_index("place")
            rows = readings[own[own >= 0]].drop("place")
            if self.tolerance:
                # The rows join the readings as gaps, so that a rolling window ends at each of them.
                rows = rows.with_columns(time=moments(batch, self.left.key.time)[own >= 0])
                readings = pl.concat([readings, rows.unique()], how="diagonal").sort("time", maintain_order=True)
                values = values.take(readings["place"].to_arrow())
            keys = readings.select("series", pl.col("time").cast(pl.Int64))
            groups, cells = aggregate(keys, values, self.outputs, self.tolerance)
            own[own >= 0] = as_of(rows.cast({"time": pl.Int64}), groups, 0, "backward")
        for output, column in zip(self.outputs, cells, strict=True):
            yield output.name, output.fill(take_or_null(column, own), own < 0, self.empty.get(output.name))


def join(table: CachedTable, joiners: Sequence[Joiner]) -> CachedTable:
    """Return the table with the joined columns. Only the parts whose matches have changed are written again."""
    types = dict(zip(table.schema.names, table.schema.types, strict=True))
    completed = set()
    for joiner in joiners:
        for name, _, _, kind in joiner.outputs:
            if name in types and not joiner.is_label:
                raise InputError(f"the joined column {name!r} exists already; give the join another name")
            if name in types and any(name in table.columns_of(p) and name not in p.empty for p in table.parts):
                completed.add(name)
            types[name] = common_type(name, {kind, types[name] if name in completed else kind})
    settings = [(j.outputs, j.empty, j.tolerance, [types[name] for name in completed]) for j in joiners]

    def edit(start: int, offset: int, batch: pa.Table) -> pa.Table:
        columns = dict(zip(batch.column_names, batch.columns, strict=True))
        for joiner in joiners:
            for name, cells in joiner.columns(start + offset, batch):
                # A label replaces the source's own value of the target, and a row without one keeps its own.
                layers = [cells, columns[name]] if name in completed and name in columns else [cells]
                columns[name] = reduce(pc.coalesce, [layer.cast(types[name], safe=False) for layer in layers])
        return pa.table(columns)

    parts = []
    for start, part in zip(table.offsets, table.parts, strict=False):
        matches = []
        for joiner in joiners:
            places, own = joiner.matches(start, start + part.file.rows)
            matches += [joiner.versions[places], own]
        parts.append(table.rewrite(part, partial(edit, start), "join", settings, *matches, also=table.key.time))
    return replace(table, schema=pa.schema(types), parts=parts)


def aggregate_ids(table: CachedTable, source: Source, findings: Findings) -> CachedTable:
    """Return one row for each machine and id, at the time of its first row: a join of the table to those rows."""
    on = [name for name in table.key.series if name not in table.calendar]
    index = pl.concat(keys_of(table, on, by_id=True)).sort("stamp", nulls_last=True, maintain_order=True)
    findings.drop("no id", table.rows - len(index))
    is_first = np.zeros(table.rows, bool)
    is_first[index.unique("series", keep="first")["row"]] = True
    firsts = keep_rows(table.select(table.key.columns), is_first, {})
    fields = [field for field in table.schema if field.name not in table.key.columns]
    outputs = [output for field in fields for output in outputs_of(source, field)]
    return join(firsts, [Joiner(firsts, on, table, index, outputs)]) if outputs else firsts

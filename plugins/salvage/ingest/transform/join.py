"""Adding the columns of further sources, and the labels, to each row. A row without a match stays, with gaps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from salvage.core.keys import Keys, value_hashes
from salvage.core.tables import Column, with_nulls
from salvage.errors import InputError
from salvage.ingest.cache.parts import Part
from salvage.ingest.cache.schema import common_type
from salvage.ingest.transform.columns import Rows, take_or_null
from salvage.ingest.transform.frames import Output, aggregate, fill_value
from salvage.ingest.transform.matching import ById, ByTime, Side
from salvage.ingest.transform.table import CachedTable, Cursor, fingerprint


@dataclass
class Joiner:
    """One join: it finds each row's match, makes the `outputs` from it, and counts what has matched."""

    left: Side
    right: Side
    matcher: ById | ByTime
    outputs: list[Output]
    empty: dict[str, float | str]
    """By output, what stands for a missing match."""
    is_label: bool = False
    later_only: bool = False
    matched_rows: int = 0

    def __post_init__(self) -> None:
        self.index = self.matcher.index
        self.rows = self.index["row"].to_numpy()
        self.is_used = np.zeros(len(self.index), bool)
        self.is_aggregated = any(output.how for output in self.outputs)
        self.cursor = Cursor(self.right.table.open(names=[output.column for output in self.outputs]))
        self.identities = self._identities()[self.rows]

    def _identities(self) -> Keys:
        """Return a number for each joined row that changes if its cells may have."""
        if self.is_label:  # labels often come as one file that is written again each day
            labels = self.cursor.table.read()
            return value_hashes({"label": labels[0]}, len(labels))
        parts = [part.file for part in self.right.table.parts]
        seeds = [np.uint64(xxhash.xxh3_64_intdigest(part.checksum.encode())) for part in parts]
        return np.concatenate([np.arange(p.rows, dtype=np.uint64) + s for p, s in zip(parts, seeds, strict=True)])

    def _match(self, batch: pa.Table) -> tuple[pl.DataFrame, Rows]:
        """Return the keys of the rows that have a match, and its place in the index."""
        keys = self.left.keys(0, batch, isinstance(self.matcher, ById))
        places = self.matcher.match(keys)
        found = places >= 0
        if self.later_only and found.any():
            found &= self.index["time"].to_numpy()[places] > keys["time"].to_numpy()
        return keys.filter(found), places[found]

    def survey(self, batch: pa.Table) -> bytes:
        """Count the matches of these rows, and return bytes that change if their joined cells may have."""
        keys, places = self._match(batch)
        self.matched_rows += len(keys)
        if self.is_aggregated:
            places = self.matcher.needed(keys)
        self.is_used[places] = True
        return keys["row"].to_numpy().tobytes() + self.identities[places].tobytes()

    def columns(self, batch: pa.Table) -> Iterator[tuple[str, Column]]:
        keys, places = self._match(batch)
        if self.is_aggregated:
            cells, places = self._aggregated(keys)
        else:
            distinct, places = np.unique(self.rows[places], return_inverse=True)
            taken = self.cursor.take(distinct)
            cells = [with_nulls(taken[output.column]) for output in self.outputs]
        spread = np.full(len(batch), -1)
        spread[keys["row"].to_numpy()] = places
        for output, own in zip(self.outputs, cells, strict=True):
            column = take_or_null(own, spread)
            if output.name in self.empty:
                column = pc.if_else(spread < 0, fill_value(output.name, self.empty[output.name], own.type), column)
            yield output.name, column

    def _aggregated(self, keys: pl.DataFrame) -> tuple[list[pa.Array], Rows]:
        """Return each output's cells, and the place among them of each of these rows."""
        needed = self.index[self.matcher.needed(keys)].rename({"series": "group"})
        keys = keys.rename({"series": "group"})
        on = ["group"]
        period = None
        if isinstance(self.matcher, ByTime):
            # The rows join the readings as gaps, so that a rolling window ends at each of them.
            on = ["group", "time"]
            period = self.matcher.tolerance
            keys = keys.with_columns(pl.col("time").cast(pl.Int64))
            readings = needed.select("group", pl.col("time").cast(pl.Int64), "row")
            needed = pl.concat([readings, keys.select(on).unique()], how="diagonal").sort("time", maintain_order=True)
        distinct, places = np.unique(needed["row"].fill_null(-1).to_numpy(), return_inverse=True)
        values = self.cursor.take(distinct[distinct >= 0])
        places = places - np.count_nonzero(distinct < 0)
        columns = {name: take_or_null(values[name], places) for name in values.column_names}
        groups, cells = aggregate(needed.select(on), columns, self.outputs, period)
        groups = groups.with_row_index("place").unique(on)
        return cells, keys.join(groups, on, "left", maintain_order="left")["place"].to_numpy()


def join(table: CachedTable, joiners: Sequence[Joiner]) -> CachedTable:
    """Return the table with the joined columns. Only the parts whose matches have changed are written again."""
    types = {field.name: field.type for field in table.schema}
    added = []
    for joiner in joiners:
        for output in joiner.outputs:
            if output.name in types and not joiner.is_label:
                raise InputError(f"the joined column {output.name!r} exists already; give the join another name")
            has_own = any(output.name in table.columns_of(p) and output.name not in p.empty for p in table.parts)
            types[output.name] = common_type(output.name, {output.type, types[output.name] if has_own else output.type})
            added.append(output.name)
    joined = replace(table, schema=pa.schema(types))
    key_columns = [name for joiner in joiners for name in joiner.left.columns]
    settings = [(j.outputs, j.empty, j.left.on, j.right.on, getattr(j.matcher, "tolerance", None)) for j in joiners]

    def rewrite(part: Part) -> Part:
        schema = joined.fields([*table.columns_of(part), *key_columns, *added])
        matches = xxhash.xxh3_128()
        for _, batch in table.open(part, key_columns).batches():
            for joiner in joiners:
                matches.update(joiner.survey(batch))

        def batches() -> Iterator[pa.Table]:
            for _, batch in joined.open(part, schema.names).batches():
                columns = dict(zip(batch.column_names, batch.columns, strict=True))
                for joiner in joiners:
                    for name, cells in joiner.columns(batch):
                        # A label replaces the source's own value of the target, and a row without one keeps its own.
                        new = cells.cast(types[name], safe=False)
                        columns[name] = pc.coalesce(new, columns[name]) if joiner.is_label else new
                yield pa.table(columns, schema=schema)

        inputs = "join", part.file.checksum, fingerprint(schema), settings, matches.hexdigest()
        return table.write(inputs, lambda: (schema, batches()))

    return joined.with_parts([rewrite(part) for part in table.parts])

"""Parquet files. Most are parts as they stand, and only the columns that could need cleaning are looked at."""

import re
import shutil
from collections.abc import Iterator
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from salvage.core.parts import open_parquet
from salvage.core.storage import Location
from salvage.errors import InputError
from salvage.ingest.read import limits, markers, names
from salvage.ingest.read.convert import holds_text
from salvage.ingest.read.evidence import Rules
from salvage.ingest.read.source import Block, Source, block_of
from salvage.settings.reading import Reading

BLOCK_CELLS = 8_000_000


def sources(file: Location, options: Reading) -> tuple[Source, Source | None, pq.FileMetaData]:
    """All the cells; those that decide whether the file can be copied, unless it cannot; and its footer."""
    with open_parquet(file) as opened:
        schema, footer = opened.schema_arrow, opened.metadata
    limits.check_width(len(schema))
    # pandas stores the row labels of a filtered frame as a column. Numbers there are no readings, but times are.
    labels = {f.name for f in schema if re.fullmatch(r"__index_level_\d+__", f.name)}
    kept = [place for place, f in enumerate(schema) if not (f.name in labels and pa.types.is_integer(f.type))]
    given = [schema.field(place).name for place in kept]
    chosen, renamed = names.distinct(["index" if name in labels else name for name in given])
    renamed |= {name: old for name, old in zip(chosen, given, strict=True) if old in labels}

    def blocks(columns: list[str] | None) -> Iterator[Block]:
        size, rows = min(1 << 18, max(1024, BLOCK_CELLS // max(1, len(columns or given)))), 0
        with open_parquet(file) as opened:
            for batch in opened.iter_batches(size, columns=columns) if footer.num_rows else [opened.read(columns)]:
                table = batch if isinstance(batch, pa.Table) else pa.Table.from_batches([batch])
                rows += len(table)
                yield block_of(table if columns else table.select(kept).rename_columns(chosen))
        if rows != footer.num_rows:
            raise InputError(f"it is damaged ({rows} of {footer.num_rows} rows are there); copy or export it again")

    whole = Source(partial(blocks, None), ["Parquet"], renamed, typed=True)
    if chosen != schema.names or any(_lacks_zone(f, options) for f in schema):
        return whole, None, footer
    suspects = [f.name for f in schema if _is_suspect(f, options)]
    few = partial(blocks, suspects) if suspects else lambda: [block_of(pa.Table.from_arrays([], []))]
    return whole, Source(few, ["Parquet"], typed=True), footer


def _lacks_zone(column: pa.Field, options: Reading) -> bool:
    naive = pa.types.is_timestamp(column.type) and column.type.tz is None
    return bool(options.timezone) and (naive or column.name in options.time[1:])


def _is_suspect(column: pa.Field, options: Reading) -> bool:
    if holds_text(column.type):
        return True
    if column.name in options.time:
        return not pa.types.is_timestamp(column.type) or len(options.time) == 2
    return bool(options.missing or options.columns) and markers.has_numbers(Rules.of(column.name, options).declared)


def copy(file: Location, part: Location) -> None:
    if file.is_local and part.is_local:
        shutil.copyfile(file.path, part.path)
        return
    with file.open() as source, part.fs.open(part.path, "wb") as target:
        shutil.copyfileobj(source, target, 1 << 23)

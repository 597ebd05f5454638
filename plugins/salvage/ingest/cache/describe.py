"""What later runs need to know of a part without opening it."""

import base64
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from salvage.core.arrays import to_numpy, whole
from salvage.core.parts import PartList, open_parquet
from salvage.core.records import StoredFile
from salvage.core.storage import Location
from salvage.errors import require_columns
from salvage.ingest.cache.parts import Cache, Part, held_checksum, stored_file
from salvage.ingest.transform.columns import moments
from salvage.ingest.transform.long_columns import Layout, check_width

_MICROSECONDS = pa.timestamp("us")


def describe(
    cache: Cache, file: Location, time: Sequence[str], layout: Layout | None = None, checksum: str | None = None
) -> Part:
    """Describe a Parquet file. Without `time`, its only timestamp column is taken for it."""
    with open_parquet(file) as parquet:
        schema = parquet.schema_arrow
        rows = parquet.metadata.num_rows
        require_columns(time, schema.names, "time")
        part = Part(
            file=stored_file(cache, file, rows, checksum),
            arrow_schema=PartList.of(schema, []).arrow_schema,
            empty=_empty_columns(parquet, schema),
            time=list(time) or _only_timestamp(schema),
        )
        if not part.time or not set(part.time).isdisjoint(part.empty):
            part.undated = rows
            return part
    tags: Counter[str] = Counter()
    with layout.open(file) if layout else open_parquet(file) as parquet:
        names = [*part.time, *([layout.tag] if layout else [])]
        for batch in parquet.iter_batches(min(rows, 1 << 20), columns=names, use_threads=False):
            _add_times(part, pa.Table.from_batches([batch]))
            if layout:
                found, counts = pc.value_counts(batch[layout.tag]).flatten()
                tags.update(dict(zip(found.cast(pa.string()).to_pylist(), counts.to_pylist(), strict=True)))
                check_width(len(tags), layout)
    part.tags = sorted(tag for tag in tags if layout and layout.is_tag(tag))
    part.untagged = tags.total() - sum(tags[tag] for tag in part.tags)
    return part


def describe_held(table: pa.Table, time: Sequence[str]) -> Part:
    """Return a part that holds these few rows itself."""
    [batch] = table.combine_chunks().to_batches()
    rows = batch.serialize().to_pybytes()
    schema = base64.b64encode(batch.schema.serialize()).decode()
    names = batch.schema.names
    require_columns(time, names, "time")
    time = list(time) or _only_timestamp(batch.schema)
    empty = [name for name, column in zip(names, batch.columns, strict=True) if column.null_count == len(batch)]
    file = StoredFile(path="", checksum=held_checksum(rows, schema), rows=len(batch))
    part = Part(file=file, arrow_schema=schema, empty=empty, time=time, rows=rows)
    if time and set(time).isdisjoint(empty):
        _add_times(part, table)
    else:
        part.undated = len(batch)
    return part


def _only_timestamp(schema: pa.Schema) -> list[str]:
    stamps = [field.name for field in schema if pa.types.is_timestamp(field.type)]
    return stamps if len(stamps) == 1 else []


def _add_times(part: Part, table: pa.Table) -> None:
    column = table[part.time[0]]
    if len(part.time) == 1 and column.type == _MICROSECONDS and not column.null_count:
        times = to_numpy(whole(column), np.int64).astype(float)  # the usual case needs none of the casts
    else:
        times = moments(table, part.time)
        times = times[np.isfinite(times)]
    part.undated += len(table) - len(times)
    if len(times):
        part.start = float(times.min(initial=np.inf if part.start is None else part.start))
        part.end = float(times.max(initial=-np.inf if part.end is None else part.end))


def _empty_columns(parquet: pq.ParquetFile, schema: pa.Schema) -> list[str]:
    """Find them by the statistics, or else by reading the columns that take next to no space."""
    leaves = list(range(parquet.metadata.num_columns))
    unsure = set()
    for group in map(parquet.metadata.row_group, range(parquet.num_row_groups)):
        candidates = leaves
        leaves = []
        for leaf in candidates:
            chunk = group.column(leaf)
            if not chunk.is_stats_set and chunk.total_uncompressed_size < 100 + group.num_rows // 16:
                unsure.add(leaf)
                leaves.append(leaf)
            elif chunk.is_stats_set and chunk.statistics.null_count == group.num_rows:
                leaves.append(leaf)
    paths = {leaf: parquet.schema.column(leaf).path for leaf in leaves}
    empty = set(paths.values()).intersection(schema.names)
    names = [path for leaf, path in paths.items() if leaf in unsure and path in empty]
    if names:
        for batch in parquet.iter_batches(
            min(parquet.metadata.num_rows, 1 << 16) or 1, columns=names, use_threads=False
        ):
            empty -= {name for name in names if batch[name].null_count < len(batch)}
    return [field.name for field in schema if field.name in empty or pa.types.is_null(field.type)]

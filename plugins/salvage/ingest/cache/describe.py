"""What later runs need to know of a part without opening it."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from salvage.core.arrays import is_valid, whole
from salvage.core.parts import PartList, open_parquet
from salvage.core.records import StoredFile
from salvage.core.storage import Location
from salvage.errors import require_columns
from salvage.ingest.cache.parts import Cache, Member, Part, stored_file
from salvage.ingest.transform.columns import moments
from salvage.ingest.transform.long_columns import Layout, check_width

MARK_ROWS = 100_000


def describe(
    cache: Cache, file: Location, time: Sequence[str], layout: Layout | None = None, checksum: str | None = None
) -> Part:
    """With no `time` given, the only timestamp column, if there is just one, is taken for it."""
    with open_parquet(file) as parquet:
        schema, rows = parquet.schema_arrow, parquet.metadata.num_rows
        require_columns(time, schema.names, "time")
        stamps = [field.name for field in schema if pa.types.is_timestamp(field.type)]
        part = Part(
            file=stored_file(cache, file, rows, checksum),
            arrow_schema=PartList.of(schema, []).arrow_schema,
            empty=_empty_columns(parquet, schema),
            time=list(time) or (stamps if len(stamps) == 1 else []),
        )
        if not part.time or not set(part.time).isdisjoint(part.empty):
            part.undated = rows
            return part
    tags: Counter[str] = Counter()
    with layout.open(file) if layout else open_parquet(file) as parquet:
        names = [*part.time, *([layout.tag] if layout else [])]
        for batch in parquet.iter_batches(min(rows, 1 << 20), columns=names, use_threads=False):
            times = moments(pa.Table.from_batches([batch]), part.time)
            times = times[np.isfinite(times)]
            part.undated += len(batch) - len(times)
            if len(times):
                part.start = float(times.min(initial=np.inf if part.start is None else part.start))
                part.end = float(times.max(initial=-np.inf if part.end is None else part.end))
            if layout:
                part.marks += np.sort(times)[::MARK_ROWS].tolist()
                found, counts = pc.value_counts(batch[layout.tag]).flatten()
                tags.update(dict(zip(found.cast(pa.string()).to_pylist(), counts.to_pylist(), strict=True)))
                check_width(len(tags), layout)
    part.tags = sorted(tag for tag in tags if layout and layout.is_tag(tag))
    part.untagged = tags.total() - sum(tags[tag] for tag in part.tags)
    return part


def members(batch: Part, table: pa.Table, rows: list[int], keys: list[str]) -> list[Member]:
    """`table` has the cells of a batch, all of whose rows have a time; `rows` and `keys` are those of its files."""
    firsts, times = np.cumsum([0, *rows[:-1]]), moments(table, batch.time)
    empty: list[list[str]] = [[] for _ in rows]
    for name, column in zip(table.column_names, table.columns, strict=True):
        for number in np.flatnonzero(~np.logical_or.reduceat(is_valid(whole(column)), firsts)):
            empty[number].append(name)
    spans = firsts.tolist(), np.minimum.reduceat(times, firsts).tolist(), np.maximum.reduceat(times, firsts).tolist()
    files = (StoredFile(path=batch.file.path, checksum=key, rows=count) for key, count in zip(keys, rows, strict=True))
    return [
        Member(file=file, first_row=first, start=start, end=end, empty=names)
        for file, first, start, end, names in zip(files, *spans, empty, strict=True)
    ]


def _empty_columns(parquet: pq.ParquetFile, schema: pa.Schema) -> list[str]:
    """By the statistics; where there are none, by reading the columns that take next to no space."""
    leaves, unsure = list(range(parquet.metadata.num_columns)), set()
    for group in map(parquet.metadata.row_group, range(parquet.num_row_groups)):
        candidates, leaves = leaves, []
        for leaf in candidates:
            chunk = group.column(leaf)
            if not chunk.is_stats_set and chunk.total_uncompressed_size < 100 + group.num_rows // 16:
                unsure.add(leaf)
                leaves.append(leaf)
            elif chunk.is_stats_set and chunk.statistics.null_count == group.num_rows:
                leaves.append(leaf)
    paths = {leaf: parquet.schema.column(leaf).path for leaf in leaves}
    empty = set(paths.values()).intersection(schema.names)
    if names := [path for leaf, path in paths.items() if leaf in unsure and path in empty]:
        for batch in parquet.iter_batches(
            min(parquet.metadata.num_rows, 1 << 16) or 1, columns=names, use_threads=False
        ):
            empty -= {name for name in names if batch[name].null_count < len(batch)}
    return [field.name for field in schema if field.name in empty or pa.types.is_null(field.type)]

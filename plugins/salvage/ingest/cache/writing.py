"""Writing a part, and noting meanwhile what later runs need to know of it."""

import base64
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from salvage.core.arrays import to_numpy, whole
from salvage.core.records import StoredFile
from salvage.core.storage import Location, digest
from salvage.ingest.cache.parts import FOLDER, Cache, Part
from salvage.ingest.read.parquet import ParquetTable
from salvage.ingest.transform.columns import moments
from salvage.ingest.transform.long_columns import Layout, check_width

HELD_BYTES = 1 << 15
"""A smaller table is kept within its entry, since a Parquet file of its own would cost more than parsing it."""
ROW_GROUP_ROWS = 32_768
ROW_GROUP_BYTES = 128_000_000
"""A row group ends at either. Each costs time for every column, but a longer one costs more in fresh memory."""
_MICROSECONDS = pa.timestamp("us")


class PartWriter:
    """Makes the part whose draft is `file`. Without `time`, a table's only timestamp column is taken for it."""

    def __init__(self, file: Location, schema: pa.Schema, time: Sequence[str], layout: Layout | None = None) -> None:
        self.file = file
        self.schema = schema
        self.layout = layout
        self.time = list(time) or [field.name for field in schema if pa.types.is_timestamp(field.type)]
        if not time and len(self.time) > 1:
            self.time = []
        self.empty = schema.names
        self.ends: list[float] = []
        self.rows = 0
        self.dated = 0
        self.tags: Counter[str] = Counter()

    def write(self, tables: Iterable[pa.Table], is_large: bool = False) -> Part:
        write_tables(self.file, self.schema, map(self._note, tables), is_large)
        return self._part(self.file.checksum())

    def hold_or_write(self, first: pa.Table, later: Iterator[pa.Table], is_large: bool) -> Part:
        second = next(later, None)
        batches = first.to_batches()
        is_tiny = len(batches) == 1 and len(first) and batches[0].get_total_buffer_size() < HELD_BYTES
        if second is not None or self.layout or not is_tiny:
            return self.write(_row_groups(chain([first], [] if second is None else [second], later)), is_large)
        [batch] = batches
        self._note(first)
        part = self._part("")
        part.rows = base64.b64encode(batch.serialize()).decode()
        part.file.checksum = digest(part.rows + part.arrow_schema)
        return part

    def copy(self, source: ParquetTable, checksum: str | None) -> Part:
        if source.file.is_local and self.file.is_local:
            shutil.copyfile(source.file.path, self.file.path)
        else:
            with source.file.open() as given, self.file.fs.open(self.file.path, "wb") as target:
                shutil.copyfileobj(given, target, 1 << 23)
        # Tags are read as a dictionary, since spelling one out for each reading takes longer than the pivot.
        tag = [self.layout.tag] if self.layout else []
        self.empty = []
        with source.open(read_dictionary=tag) as parquet:
            for batch in parquet.iter_batches(1 << 20, columns=self.time + tag, use_threads=False):
                self._note(pa.Table.from_batches([batch]))
        self.empty = [name for name in source.names if name in source.empty]
        self.rows = source.footer.num_rows
        return self._part(checksum or self.file.checksum())

    def _note(self, table: pa.Table) -> pa.Table:
        self.rows += len(table)
        self.empty = [name for name in self.empty if table.column(name).null_count == len(table)]
        columns = [table.column(name) for name in self.time if self.schema.get_field_index(name) >= 0]
        if columns and len(columns) == len(self.time) and all(cells.null_count < len(table) for cells in columns):
            is_usual = len(columns) == 1 and columns[0].type == _MICROSECONDS and not columns[0].null_count
            times = to_numpy(whole(columns[0]), np.int64) if is_usual else moments(table, self.time)
            times = times if is_usual else times[np.isfinite(times)]
            self.dated += len(times)
            self.ends += [float(times.min()), float(times.max())] if len(times) else []
        if self.layout:
            found, counts = pc.value_counts(table[self.layout.tag]).flatten()
            self.tags.update(dict(zip(found.cast(pa.string()).to_pylist(), counts.to_pylist(), strict=True)))
            check_width(len(self.tags), self.layout)
        return table

    def _part(self, checksum: str) -> Part:
        tags = sorted(tag for tag in self.tags if self.layout and self.layout.is_tag(tag))
        return Part(
            file=StoredFile(path=f"{FOLDER}/{self.file.path.rpartition('/')[2]}", checksum=checksum, rows=self.rows),
            arrow_schema=base64.b64encode(self.schema.remove_metadata().serialize()).decode(),
            empty=self.empty,
            time=self.time,
            start=min(self.ends, default=None),
            end=max(self.ends, default=None),
            undated=self.rows - self.dated,
            tags=tags,
            untagged=self.tags.total() - sum(self.tags[tag] for tag in tags),
        )


def cached_part(cache: Cache, key: str, write: Callable[[Location], Part]) -> Part:
    """Return the part under this key, calling `write` with a draft only if there is none."""
    found = cache.find(key)
    if isinstance(found, Part):
        return found
    with cache.draft(key) as file:
        part = write(file)
    return cache.add(key, part)


def write_tables(file: Location, schema: pa.Schema, tables: Iterable[pa.Table], is_large: bool = False) -> None:
    # Dictionaries cost more time than they save space on sensor readings. Compressing those of a large file would take
    # as long as parsing them, which only a network repays.
    repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
    compressed = repeating if is_large and file.is_local else schema.names
    with pq.ParquetWriter(
        file.path,
        schema,
        filesystem=None if file.is_local else file.fs,
        use_dictionary=repeating,
        compression=dict.fromkeys(compressed, "snappy") or "none",
        write_statistics=compressed,
        write_batch_size=1 << 14,
    ) as writer:
        for table in filter(len, tables):
            writer.write_table(table)
            del table  # or it would be held while the next is gathered


def _row_groups(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    waiting = []
    size = 0
    for table in tables:
        waiting.append(table)
        size += table.get_total_buffer_size()
        if size >= ROW_GROUP_BYTES or sum(map(len, waiting)) >= ROW_GROUP_ROWS:
            yield pa.concat_tables(waiting)
            waiting = []
            size = 0
    if waiting:
        yield pa.concat_tables(waiting)

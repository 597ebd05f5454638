"""Writing sub-sets as Parquet, and reading them back."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from salvage.core.parts import IngestedTable, Span
from salvage.core.records import StoredFile
from salvage.core.storage import Connections, Location, Place
from salvage.errors import InputError
from salvage.store.manifest import Manifest
from salvage.store.publishing import require_intact

if TYPE_CHECKING:
    import pandas as pd

ROW, CONFIDENCE = "_row", "_confidence"
_LONG_RUN = 1000
"""Between outages, rows are kept in long runs, which all cuts can share as slices of one batch."""
_HELD_BYTES = 340_000_000
"""Each row group repeats its columns' dictionaries, so short ones make files larger and slower to write."""


@dataclass(frozen=True)
class Cut:
    """Some rows and columns of the ingested table, and the file they go to."""

    file: Location
    columns: list[str]
    keep: NDArray[np.bool_]


def write_cuts(
    table: IngestedTable,
    spans: Sequence[Span],
    cuts: Sequence[Cut],
    confidence: NDArray[np.float64],
    reached: Callable[[int], None],
) -> list[StoredFile]:
    """Write all the cuts in one pass over the spans."""
    wanted = {name for cut in cuts for name in cut.columns}
    held = 0
    with ExitStack() as stack:
        writers = [_Writer(cut, stack.enter_context(_open(cut, table.schema))) for cut in cuts]
        pool = stack.enter_context(ThreadPoolExecutor(8))
        for offset, batch in table.batches([name for name in table.schema.names if name in wanted], spans):
            rows = slice(offset, offset + len(batch))
            batch = batch.append_column(ROW, [np.arange(rows.start, rows.stop)])
            batch = batch.append_column(CONFIDENCE, [confidence[rows]])
            held += batch.get_total_buffer_size() + sum(
                pool.map(partial(_Writer.hold, batch=batch, rows=rows), writers)
            )
            if held > _HELD_BYTES:
                list(pool.map(_Writer.flush, writers))
                held = 0
            reached(rows.stop)
        return list(pool.map(lambda writer: writer.finish(table.root), writers))


def _open(cut: Cut, source: pa.Schema) -> pq.ParquetWriter:
    fields = [*map(source.field, cut.columns), (ROW, pa.int64()), (CONFIDENCE, pa.float64())]
    schema = pa.schema(fields)
    # Readers skip row groups by time, id or row. Statistics of readings would only slow the writing.
    keys = [field.name for field in schema if not pa.types.is_floating(field.type)]
    cut.file.make_parents()
    return pq.ParquetWriter(cut.file.path, schema, filesystem=cut.file.fs, write_statistics=keys)


class _Writer:
    def __init__(self, cut: Cut, parquet: pq.ParquetWriter) -> None:
        self.cut, self.parquet, self.rows = cut, parquet, 0
        self.held: list[pa.Table] = []

    def hold(self, batch: pa.Table, rows: slice) -> int:
        """Keep this cut's share of a batch for the next row group, and say how many bytes that has copied."""
        keep, table = self.cut.keep[rows], batch.select(self.parquet.schema.names)
        self.rows += int(np.count_nonzero(keep))
        edges = np.flatnonzero(np.diff(keep, prepend=False, append=False)).tolist()
        if len(edges) * _LONG_RUN <= len(keep):
            self.held += [table[start:stop] for start, stop in zip(edges[::2], edges[1::2], strict=True)]
            return 0
        self.held.append(table.filter(keep))
        return self.held[-1].get_total_buffer_size()

    def flush(self) -> None:
        if self.held:
            self.parquet.write_table(pa.concat_tables(self.held))
            self.held = []

    def finish(self, root: Location) -> StoredFile:
        self.flush()
        self.parquet.close()
        return stored(root, self.cut.file, self.rows)


def stored(root: Location, file: Location, rows: int) -> StoredFile:
    """Describe a finished file for a manifest."""
    return StoredFile(path=file.relative_to(root), checksum=file.checksum(), rows=rows)


def write_table(root: Location, file: Location, table: pa.Table) -> StoredFile:
    file.make_parents()
    pq.write_table(table, file.path, filesystem=file.fs)
    return stored(root, file, len(table))


def read_files(root: Location, files: Iterable[StoredFile], columns: list[str] | None = None) -> pa.Table:
    tables = [pq.ParquetFile((root / file.path).path, filesystem=root.fs).read(columns) for file in files]
    return pa.concat_tables(tables)


def load(out_dir: Place, rank: int = 1, run: str | None = None) -> "pd.DataFrame":
    """The sub-set of this rank from the newest published run, or the run with that key, checked by its checksum."""
    root = Connections().locate(out_dir)
    subsets = Manifest.of_run(root, run).subsets
    if not 1 <= rank <= len(subsets):
        raise InputError(f"{root} has no sub-set of rank {rank}; its ranks are 1 to {len(subsets)}")
    require_intact(root, subsets[rank - 1].files)
    return to_pandas(read_files(root, subsets[rank - 1].files))


def to_pandas(table: pa.Table) -> "pd.DataFrame":
    """Integers with gaps stay integers, where pandas would round them to floats."""
    import pandas as pd

    frame = table.to_pandas()
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_integer(column.type) and column.null_count:
            frame[name] = pd.array(column, dtype=pd.ArrowDtype(column.type))
    return frame

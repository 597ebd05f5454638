"""Writing sub-sets as Parquet, and reading them back."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from salvage.core.parts import IngestedTable, Span
from salvage.core.records import StoredFile
from salvage.core.storage import Connections, Location, Place
from salvage.core.tables import Flags
from salvage.errors import InputError
from salvage.store.manifest import HeldOut, Manifest
from salvage.store.publishing import require_intact

if TYPE_CHECKING:
    import pandas as pd

ROW = "_row"
CONFIDENCE = "_confidence"
HELD_OUT = "_held_out"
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
            copied = pool.map(partial(_Writer.hold, batch=batch, rows=rows), writers)
            held += batch.get_total_buffer_size() + sum(copied)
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
        self.cut = cut
        self.parquet = parquet
        self.rows = 0
        self.held: list[pa.Table] = []

    def hold(self, batch: pa.Table, rows: slice) -> int:
        """Keep this cut's share of a batch for the next row group, and say how many bytes that has copied."""
        keep = self.cut.keep[rows]
        table = batch.select(self.parquet.schema.names)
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


def held_out_flags(root: Location, held_out: HeldOut | None, rows: int) -> Flags:
    """Flag the held-out rows of an ingested table that has this many rows."""
    flags = np.zeros(rows, bool)
    if held_out:
        flags[read_files(root, [held_out.file])[ROW].to_numpy()] = True
    return flags


def load(
    out_dir: Place, rank: int = 1, run: str | None = None, *, held_out: Literal["keep", "drop", "mark"] = "keep"
) -> "pd.DataFrame":
    """Return a published sub-set, after checking its files against their checksums.

    Args:
        out_dir: The Dataset's output folder.
        rank: Which sub-set, from 1 for the largest.
        run: The key of a run. The default is the newest run.
        held_out: What to do with the rows whose labels the search has not seen, and on which a model can therefore
            be judged: `keep` them unmarked, `drop` them, or `mark` them in the column `_held_out`.

    Example:
        >>> rows = salvage.load("salvaged", held_out="mark")
        >>> training, test = rows[~rows["_held_out"]], rows[rows["_held_out"]]
    """
    if held_out not in ("keep", "drop", "mark"):
        raise InputError(f"held_out is 'keep', 'drop' or 'mark', not {held_out!r}")
    root = Connections().locate(out_dir)
    manifest = Manifest.of_run(root, run)
    if not 1 <= rank <= len(manifest.subsets):
        raise InputError(f"{root} has no sub-set of rank {rank}; its ranks are 1 to {len(manifest.subsets)}")
    files = manifest.subsets[rank - 1].files
    require_intact(root, files)
    table = read_files(root, files)
    if held_out == "keep":
        return to_pandas(table)
    require_intact(root, [manifest.held_out.file] if manifest.held_out else [])
    is_held_out = held_out_flags(root, manifest.held_out, manifest.source.rows)[table[ROW].to_numpy()]
    return to_pandas(table.filter(~is_held_out) if held_out == "drop" else table.append_column(HELD_OUT, [is_held_out]))


def to_pandas(table: pa.Table) -> "pd.DataFrame":
    """Integers with gaps stay integers, where pandas would round them to floats."""
    import pandas as pd

    frame = table.to_pandas()
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_integer(column.type) and column.null_count:
            frame[name] = pd.array(column, dtype=pd.ArrowDtype(column.type))
    return frame

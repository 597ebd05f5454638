"""Published sub-sets, and other tables in Parquet files."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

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

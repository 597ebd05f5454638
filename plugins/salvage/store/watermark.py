"""The watermark: for each scored row, which batch holds its standing score and what its inputs were then."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from salvage.core.keys import Keys
from salvage.core.records import StoredFile
from salvage.core.storage import Location, token
from salvage.core.tables import Column
from salvage.store.keys import last_of_each
from salvage.store.publishing import require_intact
from salvage.store.subsets import read_files, write_table

FOLDER = "scores/watermark"
UNKNOWN_INPUTS = np.uint64(1)
"""Of a row that format 1 scored, and that the table lacked at the upgrade. Such a row is never scored again."""
_SCHEMA = pa.schema({"key": pa.uint64(), "inputs": pa.uint64(), "batch": pa.int64(), "model": pa.large_string()})


def entries(keys: Keys | Column, inputs: Keys | Column, batches: pa.Array, models: pa.Array) -> pa.Table:
    """`inputs` is a hash of each row's values in the features of the model that scored it."""
    return pa.table([keys, inputs, batches, models], names=_SCHEMA.names).cast(_SCHEMA)


@dataclass(frozen=True)
class Watermark:
    after: int
    """The number of the last batch that it covers."""
    entries: pa.Table
    """One for each key."""


def load(root: Location, files: list[StoredFile]) -> pa.Table:
    """An entry of a later file replaces that of an earlier one."""
    if not files:
        return _SCHEMA.empty_table()
    require_intact(root, files)
    table = read_files(root, files)
    return table if len(files) == 1 else _standing(table)


def extend(root: Location, files: list[StoredFile], added: pa.Table, number: int) -> list[StoredFile]:
    """Return the files of the watermark for batch `number`.

    Each file stays over twice as long as the next, so they are few, and a small batch rewrites little.
    """
    files = list(files)
    while files and files[-1].rows <= 2 * len(added):
        added = _standing(pa.concat_tables([load(root, [files.pop()]), added]))
    file = root / f"{FOLDER}/{number:08}-{token()}.parquet"
    written = write_table(root, file, added)
    file.sync()
    file.parent.sync()
    return [*files, written]


def _standing(table: pa.Table) -> pa.Table:
    is_last = last_of_each(np.asarray(table["key"]))
    return table if is_last.all() else table.filter(is_last)

"""Files of row keys, and looking keys up."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salvage.core.keys import Keys
from salvage.core.records import StoredFile
from salvage.core.rows import Rows
from salvage.core.storage import Location, token
from salvage.core.tables import Column, Flags
from salvage.store.publishing import require_intact
from salvage.store.subsets import read_files, write_table


def save_keys(root: Location, folder: Location, keys: Keys) -> StoredFile:
    return write_table(root, folder / f"keys-{token()}.parquet", pa.table({"key": keys}))


def load_keys(root: Location, files: Sequence[StoredFile]) -> Keys:
    require_intact(root, files)
    return read_files(root, files)["key"].to_numpy() if files else np.empty(0, np.uint64)


def positions(keys: Keys, known: Keys | Column) -> Rows:
    """Return where each key first stands among the known ones, or -1."""
    return np.asarray(pc.index_in(keys, pa.array(np.asarray(known), pa.uint64())).fill_null(-1), np.intp)


def last_of_each(keys: Keys) -> Flags:
    """Flag the last occurrence of each key."""
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    is_last = np.ones(len(keys), bool)
    is_last[order[:-1]] = ordered[:-1] != ordered[1:]
    return is_last

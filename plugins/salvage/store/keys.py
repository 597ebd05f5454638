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

_FEW = 4


def save_keys(root: Location, folder: Location, keys: Keys) -> StoredFile:
    return write_table(root, folder / f"keys-{token()}.parquet", pa.table({"key": keys}))


def load_keys(root: Location, files: Sequence[StoredFile]) -> Keys:
    require_intact(root, files)
    return read_files(root, files)["key"].to_numpy() if files else np.empty(0, np.uint64)


def positions(keys: Keys, known: Keys | Column) -> Rows:
    """Return where each key first stands among the known ones, or -1."""
    values = pa.array(np.asarray(known), pa.uint64())
    places = np.arange(len(values))
    # Hashing many keys is slow, and looking them up among few is quick.
    if _FEW * len(keys) < len(values):
        places = np.flatnonzero(pc.is_in(values, pa.array(keys, pa.uint64())))
        values = values.take(places)
    return np.append(places, -1)[np.asarray(pc.index_in(keys, values).fill_null(-1))]


def last_of_each(keys: Keys) -> Flags:
    """Flag the last occurrence of each key."""
    # Few keys repeat, and sorting values is several times as fast as sorting their positions.
    ordered = np.sort(keys)
    repeated = np.flatnonzero(pc.is_in(keys, pa.array(ordered[1:][ordered[1:] == ordered[:-1]])))
    order = repeated[np.argsort(keys[repeated], kind="stable")]
    is_last = np.ones(len(keys), bool)
    is_last[order[:-1]] = keys[order[:-1]] != keys[order[1:]]
    return is_last

"""Files of row keys."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from salvage.core.keys import Keys
from salvage.core.records import StoredFile
from salvage.core.storage import Location, token
from salvage.store.publishing import require_intact
from salvage.store.subsets import read_files, write_table


def save_keys(root: Location, folder: Location, keys: Keys, name: str = "keys") -> StoredFile:
    return write_table(root, folder / f"{name}-{token()}.parquet", pa.table({"key": keys}))


def load_keys(root: Location, files: Sequence[StoredFile]) -> Keys:
    require_intact(root, files)
    return read_files(root, files)["key"].to_numpy() if files else np.empty(0, np.uint64)

"""A bounded sample of the rows of any number of tables, taken in one pass."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from salvage.core.tables import Array, without_views
from salvage.impute.series import Columns, sort_rows

SAMPLE_CELLS = 8_000_000  # 64 MB as floats; fitting holds a few copies
_MIN_ROWS = 1_000  # however wide the table is, the regressions need this many
_MAX_ROWS = 100_000  # more would hardly change the regressions
_STRETCHES = 64  # enough to cover the table's history, while each stays long enough to hold whole outages


class _Part(NamedTuple):
    keys: Array
    columns: Columns


class RowSample:
    """Reservoir sampling of stretches of consecutive rows, so that the rows keep their neighbours.

    Each stretch gets a random key, and the stretches with the lowest keys stay.
    """

    def __init__(self, time: Sequence[Hashable], group: Hashable, random: np.random.Generator) -> None:
        self._time = time
        self._group = group
        self._random = random
        self._parts: list[_Part] = []
        self._size = _MAX_ROWS
        self._key_limit = 1.0

    def add(self, columns: Columns) -> None:
        self._size = min(self._size, max(_MIN_ROWS, SAMPLE_CELLS // max(1, len(columns))))
        # Arrow cannot take rows from every kind of nested value or bytes, and neither is ever a feature.
        columns = {name: column for name, column in columns.items() if not _is_opaque(column.type)}
        _, order = sort_rows([columns], self._time, self._group)
        stretch = np.arange(len(order)) // (self._size // _STRETCHES)
        keys = np.empty(len(order))
        keys[order] = self._random.random(stretch.max(initial=0) + 1)[stretch]
        self._parts.append(_Part(keys, columns))
        if self._key_limit < 1 or sum(len(part.keys) for part in self._parts) > self._size:
            self._shrink()

    def tables(self) -> list[Columns]:
        return [part.columns for part in self._parts]

    def _shrink(self) -> None:
        all_keys = np.concatenate([part.keys for part in self._parts])
        if np.count_nonzero(all_keys < self._key_limit) > self._size:
            self._key_limit = np.partition(all_keys, self._size)[self._size]
        kept = []
        for part in self._parts:
            stays = part.keys < self._key_limit
            if stays.any():
                kept.append(part if stays.all() else _Part(part.keys[stays], _take(part.columns, stays.nonzero()[0])))
        self._parts = kept


def _take(columns: Columns, rows: Array) -> Columns:
    indices = pa.array(rows)
    return {name: column.cast(without_views(column.type)).take(indices) for name, column in columns.items()}


def _is_opaque(kind: pa.DataType) -> bool:
    return bool(pa.types.is_nested(kind) or pa.types.is_binary_view(kind))

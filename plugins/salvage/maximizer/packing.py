"""The mask of a table in memory. Blocks of floats are packed at the speed of memory, without passing through Arrow."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from salvage.core.jit import kernel
from salvage.core.mask import Bits, Mask, pack
from salvage.core.tables import named_columns

_ONE_FLOAT_TYPE = ({np.dtype(np.float32)}, {np.dtype(np.float64)})
_BLOCK_CELLS = 1 << 19
_THREAD_CELLS = 1 << 22


def mask_of(table: Any) -> Mask:
    """The mask's bits may be in either memory order."""
    if type(table) is np.ndarray and table.ndim == 2 and {table.dtype} in _ONE_FLOAT_TYPE:
        return Mask(range(table.shape[1]), len(table), _finite(table))
    if hasattr(table, "iloc") and table.ndim == 2 and table.columns.is_unique and set(table.dtypes) in _ONE_FLOAT_TYPE:
        return Mask(list(table.columns), len(table), _finite(table.to_numpy()))
    return Mask.of(named_columns(table))


def _finite(values: NDArray[Any]) -> Bits:
    rows, columns = values.shape
    words = -(-rows // 64)
    by_row = values.flags.c_contiguous and columns >= 8 and values.size > _BLOCK_CELLS
    bits = np.empty((columns, words), np.uint64, order="F" if by_row else "C")

    def fill(start: int, stop: int) -> None:
        if by_row:
            _pack_rows(values[start * 64 : stop * 64], bits.T[start:stop])
            return
        step = max(16, _BLOCK_CELLS // 64 // max(1, columns))
        for word in range(start, stop, step):
            end = min(word + step, stop)
            bits[:, word:end] = pack(np.isfinite(values[word * 64 : end * 64].T, order="C"))

    threads = min(pa.cpu_count(), values.size // _THREAD_CELLS, 8)
    if threads < 2:
        fill(0, words)
    else:
        edges = [words * thread // threads for thread in range(threads + 1)]
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(fill, edges, edges[1:]))
    return bits


@kernel
def _pack_rows(values: NDArray[Any], packed: Bits) -> None:
    rows, columns = values.shape
    for word in range(len(packed)):
        for column in range(columns):
            packed[word, column] = 0
        for row in range(word * 64, min(word * 64 + 64, rows)):
            shift = np.uint64(row % 64)
            for column in range(columns):
                packed[word, column] |= np.uint64(np.isfinite(values[row, column])) << shift

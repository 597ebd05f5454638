"""The mask of a table in memory. Blocks of floats are packed at the speed of memory, without passing through Arrow."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa

from salvage.core.jit import kernel
from salvage.core.mask import Bits, Mask, pack, word_count
from salvage.core.tables import Array, Integers, named_columns

_FLOAT_TYPES = (np.dtype(np.float32), np.dtype(np.float64))
_BLOCK_CELLS = 1 << 19  # a block of this size stays in the processor's cache
_MIN_BLOCK_WORDS = 16  # shorter blocks would spend their time in numpy's overhead for each column
_MIN_KERNEL_COLUMNS = 8  # the kernel works along a row, with vector instructions that need this many
_MANY_COLUMNS = 400  # the greedy loads numba for this many anyway
_MAX_COPIED_ROWS = 2_000  # copying a column this long is faster than handing it to Arrow
_THREAD_CELLS = 1 << 22  # enough to repay starting a thread
_MAX_THREADS = 8  # more would wait for memory


def mask_of(table: Any) -> Mask:
    """Return the mask of any table. Its bits may be in either memory order."""
    if type(table) is np.ndarray and table.ndim == 2 and table.dtype in _FLOAT_TYPES:
        return Mask(range(table.shape[1]), len(table), _finite_bits(table))
    if hasattr(table, "iloc") and table.ndim == 2 and table.columns.is_unique:
        return _pandas_mask(table)
    return Mask.of(named_columns(table))


def names_at(mask: Mask, positions: Integers) -> list[Any]:
    """Return the names of the columns at these positions. An array's columns are named by their positions."""
    if mask.names == range(len(mask.names)):
        return positions.tolist()
    return [mask.names[position] for position in positions.tolist()]


def _pandas_mask(table: Any) -> Mask:
    names = table.columns.tolist()
    types = table.dtypes.tolist()
    if len(set(types)) == 1 and types[0] in _FLOAT_TYPES:
        return Mask(names, len(table), _finite_bits(table.to_numpy()))
    if len(table) > _MAX_COPIED_ROWS:
        return Mask.of(named_columns(table))
    is_float = np.array([kind in _FLOAT_TYPES for kind in types], bool)
    bits = np.empty((len(names), word_count(len(table))), np.uint64)
    bits[is_float] = _finite_bits(table.iloc[:, is_float].to_numpy(float))
    if not is_float.all():
        bits[~is_float] = Mask.of(named_columns(table.iloc[:, ~is_float])).bits
    return Mask(names, len(table), bits)


def _finite_bits(values: Array) -> Bits:
    rows, columns = values.shape
    words = word_count(rows)
    repays_numba = values.size > _BLOCK_CELLS or columns >= _MANY_COLUMNS
    row_by_row = values.flags.c_contiguous and columns >= _MIN_KERNEL_COLUMNS and repays_numba
    bits = np.empty((columns, words), np.uint64, order="F" if row_by_row else "C")

    def pack_words(start: int, stop: int) -> None:
        if row_by_row:
            _pack_rows(values[start * 64 : stop * 64], bits.T[start:stop])
            return
        step = max(_MIN_BLOCK_WORDS, _BLOCK_CELLS // 64 // max(1, columns))
        for word in range(start, stop, step):
            end = min(word + step, stop)
            bits[:, word:end] = pack(np.isfinite(values[word * 64 : end * 64].T, order="C"))

    threads = min(pa.cpu_count(), values.size // _THREAD_CELLS, _MAX_THREADS)
    if threads < 2:
        pack_words(0, words)
    else:
        edges = [words * thread // threads for thread in range(threads + 1)]
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(pack_words, edges, edges[1:]))
    return bits


@kernel
def _pack_rows(values: Array, packed: Bits) -> None:
    rows, columns = values.shape
    for word in range(len(packed)):
        for column in range(columns):
            packed[word, column] = 0
        for row in range(word * 64, min(word * 64 + 64, rows)):
            shift = np.uint64(row % 64)
            for column in range(columns):
                packed[word, column] |= np.uint64(np.isfinite(values[row, column])) << shift

"""Which cells of a table hold a value, at one bit a cell."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from xxhash import xxh3_128_digest

from salvage.core.tables import Column, Flags, observed_bytes, row_count

Bits = NDArray[np.uint64]
"""A set of rows: row r is bit r % 64 of word r // 64. Bits past the last row are 0."""

_COUNTED_WORDS = 1 << 20  # counting this many at a time needs little memory
_UNPACKED_WORDS = 1 << 16  # unpacked, this many stay in the processor's cache
_SHORT_ROWS = 10_000  # copying a column this long takes about as long as the calls that it saves
_BATCH_CELLS = 1 << 17
_NUMBER_TYPES = {kind.id for kind in (pa.float32(), pa.float64(), pa.int32(), pa.int64())}


def word_count(rows: int) -> int:
    """Return how many 64-bit words hold this many rows."""
    return (rows + 63) // 64


def pack(flags: Flags) -> Bits:
    """Pack booleans into words, along the last axis."""
    words = np.zeros((*flags.shape[:-1], word_count(flags.shape[-1])), np.uint64)
    packed = np.packbits(flags, axis=-1, bitorder="little")
    words.view(np.uint8)[..., : packed.shape[-1]] = packed
    return words


def unpack(bits: Bits, rows: int) -> Flags:
    """Undo `pack`, for the first `rows` rows."""
    return np.unpackbits(np.ascontiguousarray(bits).view(np.uint8), axis=-1, count=rows, bitorder="little").view(bool)


def count(bits: Bits) -> Any:
    """Return how many rows each set holds."""
    return np.bitwise_count(bits).sum(axis=-1, dtype=np.int64)


@dataclass(frozen=True, eq=False)
class Mask:
    names: Sequence[Any]
    rows: int
    bits: Bits
    """For each column, the rows where it is observed: C-ordered, shape (columns, words)."""

    @classmethod
    def of(cls, columns: Mapping[Any, Column]) -> Self:
        rows = row_count(columns)
        bits = np.zeros((len(columns), word_count(rows)), np.uint64)
        if rows:
            values = list(columns.values())
            for positions in short_number_groups(values, rows):
                bits[positions] = _observed_bits([values[position] for position in positions], rows)
        return cls(list(columns), rows, bits)

    @classmethod
    def stack(cls, names: Sequence[Any], rows: int, pieces: Iterable["Mask"]) -> Self:
        """Join masks of consecutive rows, holding one at a time. A column that a piece lacks is missing there."""
        whole = cls(list(names), rows, np.zeros((len(names), word_count(rows)), np.uint64))
        start = 0
        for piece in pieces:
            columns = slice(None) if piece.names == whole.names else whole.positions(piece.names)
            first_word, shift = divmod(start, 64)
            end_word = first_word + piece.bits.shape[1]
            if not shift:
                whole.bits[columns, first_word:end_word] = piece.bits
            else:
                whole.bits[columns, first_word:end_word] |= piece.bits << np.uint64(shift)
                # The bits that were shifted out of each word belong in the next one.
                overflow = piece.bits[:, : whole.bits.shape[1] - first_word - 1] >> np.uint64(64 - shift)
                whole.bits[columns, first_word + 1 : end_word + 1] |= overflow
            start += piece.rows
        return whole

    @cached_property
    def _position(self) -> dict[Any, int]:
        return {name: position for position, name in enumerate(self.names)}

    def positions(self, names: Iterable[Any]) -> list[int]:
        return [self._position[name] for name in names]

    def column(self, name: Any) -> Bits:
        return self.bits[self._position[name]]

    def select(self, names: Sequence[Any]) -> "Mask":
        return Mask(list(names), self.rows, self.bits[self.positions(names)])

    def first(self, columns: int) -> "Mask":
        """Return the first columns, without copying them."""
        return Mask(self.names[:columns], self.rows, self.bits[:columns])

    def pieces(self, start: int, rows: int) -> Iterator["Mask"]:
        """Yield the masks of consecutive rows that make up these, each small enough to copy."""
        step = 64 * max(1, _COUNTED_WORDS // len(self.names))
        for first in range(start, start + rows, step):
            length = min(step, start + rows - first)
            word, shift = divmod(first, 64)
            bits = self.bits[:, word : word + word_count(length)] >> np.uint64(shift)
            if shift:
                following = self.bits[:, word + 1 : word + 1 + word_count(length)]
                bits[:, : following.shape[1]] |= following << np.uint64(64 - shift)
            _clear_padding(bits, length)
            yield Mask(self.names, length, bits)

    def complete(self, names: Iterable[Any]) -> Bits:
        """Return the rows where all these columns are observed."""
        rows = pack(np.ones(self.rows, bool))
        for name in names:
            rows &= self.column(name)
        return rows

    def observed_by_column(self) -> NDArray[np.int64]:
        blocks = np.array_split(self.bits, self.bits.size // _COUNTED_WORDS + 1)
        return np.concatenate([count(block) for block in blocks])

    def observed_by_row(self) -> NDArray[np.int32]:
        totals = np.zeros(self.rows, np.int32)
        step = max(1, _UNPACKED_WORDS // max(1, len(self.names)))
        for word in range(0, self.bits.shape[1], step):
            block = totals[word * 64 : (word + step) * 64]
            unpack(self.bits[:, word : word + step], len(block)).view(np.uint8).sum(axis=0, out=block)
        return totals


def short_number_groups(columns: list[Column], rows: int) -> Iterator[list[int]]:
    """Group short columns of one number type, since one Arrow call for each would take longer than its work."""
    by_type: dict[int, list[int]] = defaultdict(list)
    for position, column in enumerate(columns):
        type_id = column.type.id
        if rows <= _SHORT_ROWS and type_id in _NUMBER_TYPES:
            by_type[type_id].append(position)
        else:
            yield [position]
    size = max(1, _BATCH_CELLS // rows)
    for positions in by_type.values():
        for start in range(0, len(positions), size):
            yield positions[start : start + size]


def _observed_bits(columns: list[Column], rows: int) -> Bits:
    cells = rows * len(columns)
    joined = columns[0] if len(columns) == 1 else concatenate(columns)
    if len(columns) > 1:
        return pack(np.unpackbits(observed_bytes(joined), count=cells, bitorder="little").view(bool).reshape(-1, rows))
    bits = np.zeros((1, word_count(rows)), np.uint64)
    bits.view(np.uint8)[0, : (cells + 7) // 8] = observed_bytes(joined)
    _clear_padding(bits, rows)
    return bits


def _clear_padding(bits: Bits, rows: int) -> None:
    bits[:, -1] &= np.uint64((1 << (rows % 64 or 64)) - 1)


def concatenate(columns: list[Column]) -> pa.Array:
    """Return the columns' cells as one new array."""
    chunks: list[pa.Array] = []
    for column in columns:
        chunks += column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    return pa.concat_arrays(chunks)


def identical_columns(bits: Bits, columns: Iterable[int], within: Bits | None = None) -> list[list[int]]:
    """Group the columns whose gaps are the same, in all rows or only in the rows `within`."""
    groups: dict[bytes, list[int]] = {}
    for column in columns:
        observed_rows = bits[column] if within is None else bits[column] & within
        groups.setdefault(xxh3_128_digest(observed_rows.data), []).append(column)
    return list(groups.values())

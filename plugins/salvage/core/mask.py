"""Which cells of a table hold a value, at one bit a cell."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from salvage.core.tables import Column, observed

Bits = NDArray[np.uint64]
"""A set of rows: row r is bit r % 64 of word r // 64. Bits past the last row are 0."""


def pack(flags: NDArray[np.bool_]) -> Bits:
    """Pack along the last axis."""
    words = np.zeros((*flags.shape[:-1], -(-flags.shape[-1] // 64)), np.uint64)
    words.view(np.uint8)[..., : -(-flags.shape[-1] // 8)] = np.packbits(flags, axis=-1, bitorder="little")
    return words


def unpack(bits: Bits, rows: int) -> NDArray[np.bool_]:
    return np.unpackbits(np.ascontiguousarray(bits).view(np.uint8), axis=-1, count=rows, bitorder="little").view(bool)


def count(bits: Bits) -> Any:
    """How many rows each set holds."""
    return np.bitwise_count(bits).sum(axis=-1, dtype=np.int64)


@dataclass(frozen=True, eq=False)
class Mask:
    names: Sequence[Any]
    rows: int
    bits: Bits
    """For each column, the rows where it is observed: C-ordered, shape (columns, words)."""

    @classmethod
    def of(cls, columns: Mapping[Any, Column]) -> Self:
        rows = len(next(iter(columns.values()), ()))
        bits = np.zeros((len(columns), -(-rows // 64)), np.uint64)
        if rows:
            for target, column in zip(bits.view(np.uint8), columns.values(), strict=True):
                flags = observed(column)
                # Arrow keeps booleans in this same bit order; concatenating also drops any slice offset.
                whole = pa.concat_arrays(flags.chunks if isinstance(flags, pa.ChunkedArray) else [flags])
                target[: -(-rows // 8)] = np.frombuffer(whole.buffers()[1], np.uint8, -(-rows // 8))
            bits[:, -1] &= ~np.uint64(0) >> np.uint64(-rows % 64)
        return cls(list(columns), rows, bits)

    @classmethod
    def stack(cls, names: Sequence[Any], rows: int, pieces: Iterable["Mask"]) -> Self:
        """Join masks of consecutive rows, holding one at a time. A column that a piece lacks is missing there."""
        whole = cls(list(names), rows, np.zeros((len(names), -(-rows // 64)), np.uint64))
        start = 0
        for piece in pieces:
            word, shift = divmod(start, 64)
            at, end = whole.positions(piece.names), word + piece.bits.shape[1]
            whole.bits[at, word:end] |= piece.bits << np.uint64(shift)
            if shift:
                carried = piece.bits[:, : whole.bits.shape[1] - word - 1] >> np.uint64(64 - shift)
                whole.bits[at, word + 1 : end + 1] |= carried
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
        return Mask(self.names[:columns], self.rows, self.bits[:columns])

    def complete(self, names: Iterable[Any]) -> Bits:
        """The rows where all these columns are observed."""
        rows = pack(np.ones(self.rows, bool))
        for name in names:
            rows &= self.column(name)
        return rows

    def observed_by_column(self) -> NDArray[np.int64]:
        blocks = np.array_split(self.bits, self.bits.size // (1 << 20) + 1)  # so that the counts need little memory
        return np.concatenate([count(block) for block in blocks])

    def observed_by_row(self) -> NDArray[np.int32]:
        totals = np.zeros(self.rows, np.int32)
        # Words at a time, so that the unpacked block stays in cache.
        step = max(1, (1 << 16) // max(1, len(self.names)))
        for word in range(0, self.bits.shape[1], step):
            block = totals[word * 64 : (word + step) * 64]
            unpack(self.bits[:, word : word + step], len(block)).view(np.uint8).sum(axis=0, out=block)
        return totals

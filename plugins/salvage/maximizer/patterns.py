"""A mask with its equal rows merged. Sensors fail together, so a long table has few distinct patterns of gaps."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from xxhash import xxh3_128_digest

from salvage.core.mask import Bits, Mask, pack, unpack
from salvage.maximizer.quota import Quota

Integers = NDArray[np.int64]


class Tallies(NamedTuple):
    """Entries first[b] to first[b + 1] say that bit b stands for `rows` rows of `part`, which needs minimum[part]."""

    first: Integers
    part: NDArray[np.int32]
    rows: NDArray[np.int32]
    minimum: Integers


@dataclass(frozen=True, eq=False)
class Patterns:
    """Each bit of word w stands for worth[w] equal rows, so counting rows stays a matter of counting bits.

    A pattern that 5 rows share has one bit in a word worth 1 and another in a word worth 4.
    """

    bits: Bits
    worth: Integers
    everything: Bits
    tallies: Tallies

    @classmethod
    def of(cls, mask: Mask, quotas: Sequence[Quota] = ()) -> Self:
        if not _mostly_distinct(mask.bits) and (merged := cls._merged(mask, quotas)):
            return merged
        tallies = _tallies(quotas, np.arange(mask.rows), 64 * mask.bits.shape[1])
        return cls(mask.bits, np.ones(mask.bits.shape[1], np.int64), pack(np.ones(mask.rows, bool)), tallies)

    @classmethod
    def _merged(cls, mask: Mask, quotas: Sequence[Quota]) -> Self | None:
        """None unless merging at least halves the mask."""
        pattern = number_rows(mask.bits)[: mask.rows]
        sizes = np.bincount(pattern)
        planes = [np.flatnonzero(sizes >> power & 1) for power in range(int(sizes.max(initial=0)).bit_length())]
        words = np.array([-(-len(plane) // 64) for plane in planes], np.int64)
        if 2 * words.sum() >= mask.bits.shape[1]:
            return None
        pattern_at = np.concatenate([np.pad(plane, (0, -len(plane) % 64), constant_values=-1) for plane in planes])
        used = pattern_at >= 0
        bit = np.empty(len(sizes), np.int64)
        bit[pattern_at[used]] = np.flatnonzero(used)
        bits = take_rows(mask.bits, _examples(pattern)[pattern_at]) & pack(used)
        worth = np.repeat(1 << np.arange(len(planes)), words)
        return cls(bits, worth, pack(used), _tallies(quotas, bit[pattern], len(used)))

    def count(self, rows: Bits) -> Any:
        return np.bitwise_count(rows) @ self.worth

    def complete(self, columns: Iterable[int]) -> Bits:
        rows = self.everything.copy()
        for column in columns:
            rows &= self.bits[column]
        return rows

    def complete_in(self, rows: Bits, columns: Integers) -> Integers:
        """Those of the columns that have no gap in these rows."""
        for start in range(0, len(rows), 256):
            words = slice(start, start + 256)
            columns = columns[~(rows[words] & ~self.bits[columns, words]).any(axis=1)]
        return columns

    def distinct(self, bits: Bits, rows: Bits) -> tuple[Integers, NDArray[np.float64]]:
        """The patterns that these rows have in the columns `bits`: one bit of each, and its number of rows."""
        pattern = number_rows(bits)
        sizes = np.bincount(pattern, unpack(rows, len(pattern)) * np.repeat(self.worth, 64))
        return _examples(pattern)[sizes > 0], sizes[sizes > 0].astype(float)

    def surplus(self, rows: Bits) -> Integers:
        """By how many these rows exceed each quota's minimum."""
        first, part, amount, minimum = self.tallies
        if not len(minimum):
            return minimum
        present = np.repeat(unpack(rows, len(first) - 1), np.diff(first))
        return np.bincount(part, amount * present, len(minimum)).astype(np.int64) - minimum

    def twins(self, columns: Iterable[int], within: Bits) -> list[list[int]]:
        """Group the columns whose gaps are the same in these rows."""
        groups: dict[bytes, list[int]] = {}
        for column in columns:
            groups.setdefault(xxh3_128_digest(self.bits[column] & within), []).append(column)
        return list(groups.values())


def take_rows(bits: Bits, rows: Integers) -> Bits:
    taken = np.empty((len(bits), -(-len(rows) // 64)), np.uint64)
    byte, flag = rows >> 3, (1 << (rows & 7)).astype(np.uint8)
    step = max(1, (1 << 20) // max(1, len(rows)))
    for start in range(0, len(bits), step):
        taken[start : start + step] = pack(bits[start : start + step].view(np.uint8).take(byte, axis=1) & flag != 0)
    return taken


def number_rows(bits: Bits) -> NDArray[np.int32]:
    """Number the 64 rows of each word from 0, so that rows with the same gaps get the same number."""
    columns, words = bits.shape
    hashes = np.zeros((words, 64), np.uint64)
    for start in range(0, words, 512):  # a block that stays in cache
        mixed = np.zeros((64, min(512, words - start)), np.uint64)
        for column in range(0, columns, 64):
            mixed ^= _transposed(bits[column : column + 64, start : start + 512])
            for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
                mixed ^= mixed >> np.uint64(31)
                mixed *= np.uint64(multiplier)
        hashes[start : start + 512] = mixed.T
    return np.asarray(pa.array(hashes.ravel()).dictionary_encode().indices)


def _mostly_distinct(bits: Bits) -> bool:
    """Whether a sample of a long mask shows that numbering all its rows would take much memory and merge few."""
    step = bits.shape[1] // 4096
    return step > 1 and bool(number_rows(bits[:, ::step]).max() > 48 * bits[:, ::step].shape[1])


def _examples(pattern: NDArray[np.int32]) -> Integers:
    example = np.empty(pattern.max(initial=-1) + 1, np.int64)
    example[pattern] = np.arange(len(pattern))
    return example


def _transposed(block: Bits) -> Bits:
    """Bit c of result[r, w] is bit r of block[c, w]: six rounds, each swapping the corners of smaller squares."""
    result = np.zeros((64, block.shape[1]), np.uint64)
    result[: len(block)] = block
    for size in (32, 16, 8, 4, 2, 1):
        upper, lower = result.reshape(32 // size, 2, -1).swapaxes(0, 1)
        swapped = upper >> np.uint64(size)
        swapped ^= lower
        swapped &= np.uint64((2**64 - 1) // (2**size + 1))
        lower ^= swapped
        swapped <<= np.uint64(size)
        upper ^= swapped
    return result


def _tallies(quotas: Sequence[Quota], bit_of_row: Integers, bits: int) -> Tallies:
    minimum = np.concatenate([np.zeros(0, np.int64), *(quota.minimum for quota in quotas)])
    keys, offset = [np.zeros(0, np.int64)], 0
    for quota in quotas:
        keys.append((bit_of_row * len(minimum) + quota.part + offset)[quota.part >= 0])
        offset += len(quota.minimum)
    entries, rows = np.unique(np.concatenate(keys), return_counts=True)
    bit, part = np.divmod(entries, max(1, len(minimum)))
    first = np.bincount(bit + 1, minlength=bits + 1 if len(minimum) else 0).cumsum()
    return Tallies(first, part.astype(np.int32), rows.astype(np.int32), minimum)
